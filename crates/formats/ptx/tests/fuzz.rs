//! Seeded mutation fuzzing.

use fastrand::Rng;
use lanescope_ptx::{Lexer, Module, TokenKind, format};

const SEEDS: [&str; 2] = [include_str!("data/tour.ptx"), include_str!("data/errors.ptx")];

const ODDITIES: &str = "{ } ( ) [ ] < > , ; : :: . @ ! - + | = % \" /* */ // # _ é \0 \r \n .5 0f 0x 1e ? << \
    4294967295 4294967296 -1 18446744073709551615 WARP_SZ .v4 .source_begin @@DWARF .version .entry \u{feff}";

fn tokens(text: &str) -> Vec<String> {
    Lexer::new(text).map(|token| text[token.span].trim_end().replace('\r', "")).collect()
}

fn mutant(rng: &mut Rng, words: &[&str]) -> String {
    let seed = SEEDS[usize::from(rng.u8(..4) == 0)];
    let mut text =
        if rng.bool() { seed.to_owned() } else { rng.choice(seed.lines().collect::<Vec<_>>()).unwrap().into() };
    for _ in 0..rng.usize(1..4) {
        let Some(token) = rng.choice(Lexer::new(&text).collect::<Vec<_>>()) else { break };
        let range = token.span.range();
        let word = words[rng.usize(..words.len())];
        match rng.u8(..16) {
            0 => text.truncate(range.end),
            1..4 => text.insert_str(range.start, ["/* c */", "// c\n", "\n\n", " "][rng.usize(..4)]),
            4..7 => text.replace_range(range, ""),
            7..11 => text.insert_str(range.start, word),
            _ => text.replace_range(range, word),
        }
    }
    text
}

/// Nothing panics, spans lie in order within the text, and formatting keeps tokens and meaning and is stable.
fn exercise(text: &str) {
    for module in [Module::parse(text), Module::parse_fragment(text)] {
        assert_eq!(module.to_string(), text);
        for diagnostic in module.check() {
            assert!(text.get(diagnostic.span.range()).is_some());
            assert!(diagnostic.render("f", text).to_string().starts_with("f:"));
        }
        let spans: Vec<_> = module.statements().map(|statement| statement.span()).collect();
        assert!(spans.is_sorted_by(|a, b| a.end <= b.start));
        assert!(module.kernels().all(|(kernel, _)| kernel.is_entry()));
        for instruction in module.instructions() {
            let printed = Module::parse_fragment(instruction.to_string());
            assert_eq!(printed.instructions().next(), Some(instruction));
        }
    }
    if let Ok(formatted) = format(text) {
        assert_eq!(tokens(&formatted), tokens(text));
        assert_eq!(format(&formatted).as_ref(), Ok(&formatted));
        assert!(Module::parse_fragment(formatted).instructions().eq(Module::parse_fragment(text).instructions()));
    }
}

#[test]
fn mutants_keep_every_invariant() {
    let code = Lexer::new(SEEDS[0]).filter(|token| token.kind != TokenKind::Comment);
    let mut words: Vec<_> = code.map(|token| &SEEDS[0][token.span]).collect();
    words.extend(ODDITIES.split(' ').cycle().take(words.len()));
    lanescope_fuzzing::fuzz(1500, |rng| {
        let text = mutant(rng, &words);
        assert!(std::panic::catch_unwind(|| exercise(&text)).is_ok(), "the input was:\n{text}");
    });
}
