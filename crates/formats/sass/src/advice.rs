//! Says why an instruction cannot be encoded, and what could be.

use crate::codec::Mismatch;
use crate::syntax::{BARS, REGISTERS};
use crate::table::{Family, Token};
use crate::{Field, Form, Kind, Mistake, Syntax, Table, Value};

const MAX_SUGGESTIONS: usize = 6;
const MAX_EXAMPLES: usize = 3;

fn nearest<T: AsRef<str> + Ord>(wanted: &str, candidates: impl Iterator<Item = T>) -> String {
    // Comparing costs the product of the lengths.
    let wanted: String = wanted.to_uppercase().chars().take(64).collect();
    let mut ranked: Vec<_> =
        candidates.map(|name| (strsim::damerau_levenshtein(&wanted, name.as_ref()), name)).collect();
    ranked.sort();
    ranked.dedup();
    ranked.iter().take(MAX_SUGGESTIONS).map(|(_, name)| name.as_ref()).collect::<Vec<_>>().join(", ")
}

pub fn unknown_mnemonic(table: &Table, syntax: &Syntax) -> Mistake {
    let help = vec![format!("the nearest are {}", nearest(syntax.mnemonic, table.mnemonics()))];
    Mistake { at: syntax.at, message: format!("this architecture has no instruction `{}`", syntax.mnemonic), help }
}

fn spelled(word: &str) -> &str {
    if BARS.contains(&word) { "|" } else { word }
}

/// Explains why `syntax` has no encoding. `closest` is the form of the right shape that came nearest, with its
/// mismatch.
pub fn explain(family: &Family, syntax: &Syntax, closest: Option<(Mismatch, &Form)>) -> Mistake {
    let name = syntax.mnemonic;
    let text = |&((_, number), _): &(Token, u16)| spelled(family.words[usize::from(number)]);
    let (at, message, choices) = match closest {
        None => (
            syntax.atoms.first().map_or(syntax.at, |atom| atom.at),
            format!("`{name}` does not take these operands"),
            None,
        ),
        Some((Mismatch::Guard, form)) => {
            let kind =
                if form.has_uniform_guard { "a uniform predicate, such as UP0" } else { "a predicate such as P0" };
            return Mistake::new(0, format!("the guard of `{name}` is {kind}"));
        }
        Some((Mismatch::Atom(index), form)) => {
            let (letter, _) = syntax.letters().nth(index).unwrap_or_default();
            let atom = syntax.atoms[index];
            let field = &form.fields[index];
            if atom.has_point && !matches!(field.kind, Kind::Real(_)) {
                return Mistake::new(atom.at, "this takes an integer; write a float as its bits, such as 0x3f800000");
            }
            return Mistake::new(atom.at, range(field, letter, atom.value));
        }
        Some((Mismatch::Word(index), form)) => {
            let word = syntax.words[index];
            let tokens = form.switches.iter().flat_map(|&switch| &family.switches[switch].vocabulary);
            let choices = nearest(word.text, tokens.filter(|((gap, _), _)| *gap == word.gap).map(text));
            (word.at, format!("`{name}` with these operands takes no `{}` here", spelled(word.text)), Some(choices))
        }
        Some((Mismatch::Switch(index), _)) => {
            let switch = &family.switches[index];
            let own: Vec<_> = syntax
                .words
                .iter()
                .filter(|word| {
                    switch
                        .vocabulary
                        .iter()
                        .any(|entry @ ((gap, _), _)| *gap == word.gap && text(entry) == spelled(word.text))
                })
                .collect();
            let given: String = own.iter().map(|word| spelled(word.text)).collect();
            let options = switch.options.iter().flatten().filter(|words| !words.is_empty());
            let choices = nearest(
                &given,
                options.map(|words| words.iter().map(|&place| text(&switch.vocabulary[place])).collect::<String>()),
            );
            let message = if own.is_empty() {
                format!("`{name}` lacks a modifier")
            } else {
                format!("`{name}` has no combination `{given}`")
            };
            (own.first().map_or(syntax.at, |word| word.at), message, Some(choices))
        }
    };
    let choices = choices.filter(|list| !list.is_empty()).map(|list| format!("the nearest are {list}"));
    Mistake { at, message, help: choices.into_iter().chain(examples(family, syntax)).collect() }
}

/// Example instructions of the forms whose operands are most like those of `syntax`.
fn examples(family: &Family, syntax: &Syntax) -> Vec<String> {
    let mut forms: Vec<_> = family.forms.iter().collect();
    forms.sort_by_cached_key(|form| strsim::generic_levenshtein(&form.shape.to_vec(), &syntax.shape));
    forms.dedup_by_key(|form| form.shape);
    let examples = forms.into_iter().filter_map(|form| family.read(form, form.base, 0));
    examples.take(MAX_EXAMPLES).map(|example| format!("a valid form is `{}`", example.syntax)).collect()
}

fn range(field: &Field, letter: u8, value: Value) -> String {
    let step = 1_u64 << (field.stored().trailing_zeros() % 64);
    let most = field.stored();
    let steps = |unit: &str| if step > 1 { format!(", in steps of {unit}{step:x}") } else { String::new() };
    match field.kind {
        _ if matches!(value, Value::Expression(_)) => "an expression cannot stand here".into(),
        Kind::Register(last) => {
            let (_, prefix, name) = REGISTERS.iter().find(|(known, ..)| *known == letter).unwrap_or(&REGISTERS[0]);
            let named = if name.is_empty() { String::new() } else { format!(", and {name}") };
            format!(
                "there is no such register here: there are {prefix}0 to {prefix}{}{}{named}",
                most.min(last - 1),
                steps("")
            )
        }
        Kind::Real(crate::Format::Double) => "a double must have zeros in its low 32 bits to be an immediate".into(),
        Kind::Real(format) => format!("this does not fit a float of {} bits", format.width()),
        Kind::Relative => format!("this target is out of reach, or not a multiple of {step}"),
        Kind::Signed => format!(
            "this immediate must be from -{:#x} to {:#x}{}",
            1_u64 << (field.width().max(1) - 1),
            most >> 1 & most,
            steps("0x")
        ),
        Kind::Unsigned | Kind::Decimal => format!("this immediate must be from 0x0 to {most:#x}{}", steps("0x")),
    }
}
