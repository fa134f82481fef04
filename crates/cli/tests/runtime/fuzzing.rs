//! Seeded damage to what no other module of tests has at hand.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use lanescope_fuzzing::fuzz;
use lanescope_instrument::{Point, Request};
use lanescope_ptx::{Lexer, Module, TokenKind};

use crate::logging::{VALUES, place};
use crate::{HELLO, Outcome, nvcc};

fn compiled(source: &str, options: &[&str]) -> Vec<u8> {
    let output = tempfile::NamedTempFile::new().unwrap();
    Outcome::of(Command::new(nvcc()).args(options).arg(source).arg("-o").arg(output.path())).succeeds();
    fs::read(output).unwrap()
}

#[test]
fn a_damaged_fatbin_is_refused_or_read() {
    let originals = ["none", "speed", "size"].map(|mode| compiled(HELLO, &["-fatbin", "--compress-mode", mode]));
    let mut refused = 0;
    fuzz(3000, |random| {
        let mut bytes = random.choice(&originals).unwrap().clone();
        for _ in 0..random.usize(1..12) {
            let reach = bytes.len() >> random.u8(..6);
            bytes[random.usize(..reach)] = random.u8(..) >> random.u8(..8);
        }
        let all: Vec<_> = lanescope_cubin::all_ptx(&bytes).collect();
        assert!(all.iter().flatten().all(|text| text.len() <= lanescope_cubin::SIZE_LIMIT));
        refused += usize::from(lanescope_cubin::best_ptx(&bytes, 90).is_err());
    });
    assert!(refused > 100, "{refused}");
}

fn expression(random: &mut Rng, depth: u8) -> String {
    let mut one_of = |words: &'static str| random.choice(words.split(' ').collect::<Vec<_>>()).unwrap();
    let leaf = one_of(
        "t odd letter half colour stack stack.items stack.size circle circle.name circle.layer box.lid tile neighbour \
         spare weights counter cell threadIdx.x blockDim %r1 %rd1 %p1 %tid.x Colour::Green 0 1 64 -1 2.5f 1e400 \
         0xffffffffffffffff 'a' true",
    );
    let (prefix, infix) = (one_of("- ! ~ * & (char) (float) (bool) (unsigned) (short*) (void*)"), one_of(OPERATORS));
    let choice = if depth == 0 { 0 } else { random.u8(..8) };
    let mut inner = || expression(random, depth - 1);
    match choice {
        ..3 => leaf.into(),
        3 => format!("{prefix}{}", inner()),
        4 => format!("{leaf}[{}]", inner()),
        5 => format!("isnan({})", inner()),
        _ => format!("({} {infix} {})", inner(), inner()),
    }
}

const OPERATORS: &str = "+ - * / % << >> < <= == != & | ^ && ||";

#[test]
fn a_damaged_log_point_is_refused_or_gives_code_that_ptxas_accepts() {
    let module = Module::parse(String::from_utf8(compiled(VALUES, &["-ptx", "-G"])).unwrap());
    let (place, file) = (place("ready"), tempfile::NamedTempFile::with_suffix(".ptx").unwrap());
    fuzz(2, |random| {
        let point = |_| {
            let format = random.choice(["", "", "=", ":x", ":08.3f", ":>9", ":s", ":c", ":+e"]).unwrap();
            let mut text = format!("{{{}{format}}} if {}", expression(random, 3), expression(random, 1));
            if random.u8(..4) == 0 {
                text.insert(
                    random.usize(..text.len()),
                    random.choice("{}()[]:.%\"'\\\n\0é".chars().collect::<Vec<_>>()).unwrap(),
                );
            }
            Point::log(&format!("{place}: {text}")).ok()
        };
        let request = Request { points: (0..300).filter_map(point).collect(), traps_nan: false };
        let (logged, placements) = request.apply(&module).unwrap();
        assert!(placements.iter().all(|placement| (placement.sites == 0) != placement.refusals.is_empty()));
        assert!(placements.iter().filter(|placement| placement.sites > 0).count() > 20);
        fs::write(&file, logged.text()).unwrap();
        Outcome::of(Command::new(nvcc()).args(["-G", "-cubin", "-o", "/dev/null"]).arg(file.path())).succeeds();
    });
}

/// A few paragraphs of a file of instruction tests, with as many changed words as leave it valid.
fn mutant(random: &mut Rng, file: &str) -> String {
    let (start, body) = file.split_at(file.find(".entry cases").unwrap());
    let paragraphs: Vec<_> = body.trim_end().strip_suffix('}').unwrap().split("\n\n").collect();
    let lines = random.choose_multiple(&paragraphs[1..], 5).into_iter().flat_map(|paragraph| paragraph.lines());
    let mut code = lines.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n");
    let whole = |code: &str| format!("{start}{}\n{code}\n}}\n", paragraphs[0]);
    let tokens = |text| Lexer::new(text).filter(|token| token.kind != TokenKind::Comment);
    let mut words: Vec<_> = tokens(body).map(|token| &body[token.span]).collect();
    let edges = ["0", "-1", "31", "32", "64", "0x7fffffff", "0x8000000000000000", "%tid.x", "%laneid"];
    words.extend(edges.iter().cycle().take(words.len() / 2));
    for _ in 0..150 {
        let Some(token) = random.choice(Lexer::new(&code).collect::<Vec<_>>()) else { break };
        let mut changed = code.clone();
        changed.replace_range(token.span.range(), random.choice(&words).unwrap());
        if Module::parse(whole(&changed)).check().is_empty() {
            code = changed;
        }
    }
    whole(&code)
}

/// A mutant may fault, or loop for ever.
#[test]
fn damaged_but_valid_ptx_never_crashes_the_engine() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/instructions")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "ptx"));
    paths.sort();
    let (file, mut ended) = (tempfile::NamedTempFile::with_suffix(".ptx").unwrap(), 0);
    fuzz(60, |random| {
        let original = fs::read_to_string(random.choice(&paths).unwrap()).unwrap();
        let (text, lanescope) = (mutant(random, &original), env!("CARGO_BIN_EXE_lanescope"));
        fs::write(&file, &text).unwrap();
        let mut command = Command::new("timeout");
        command.args(["2", lanescope]).args(random.bool().then_some(["check", lanescope]).iter().flatten());
        command.arg("launch").arg(file.path()).args(["cases", "--grid", "2", "--block", "70"]);
        let Outcome { status, stderr, .. } = Outcome::of(command.env("LANESCOPE_JIT", "always"));
        let is_orderly = matches!(status.code(), Some(0 | 1 | 124)) && !stderr.contains("panicked");
        assert!(is_orderly, "{status}\n{stderr}\n{text}");
        ended += usize::from(status.success());
    });
    assert!(ended > 10, "{ended}");
}
