//! Reads the notation of the instruction table, which [`super::table`] describes, into forms.
//!
//! The table is part of the program and a test reads all of it, so a mistake in it is a panic.

use std::sync::Arc;

use super::abbreviations::ABBREVIATIONS;
use super::form::{Choice, Count, Form, Role, Selector, Slot, Spec, TypeRef, Value, signature};
use super::target::Requirement;
use crate::{Modifier, Type};

/// The forms that `row` stands for: one for each way through its alternatives.
pub(super) fn forms(row: &str) -> Vec<Form> {
    let spaced = expand(row).replace('(', " ( ").replace(')', " )");
    let mut forms = alternatives(&mut spaced.split_whitespace());
    forms.iter_mut().for_each(|form| form.slots.sort_by_key(|slot| !slot.leading));
    forms
}

fn expand(text: &str) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let found = ABBREVIATIONS.iter().find(|(name, _)| *name == &piece[..end]);
        expanded += &expand(found.unwrap_or_else(|| panic!("no abbreviation ${piece}")).1);
        expanded += &piece[end..];
    }
    expanded
}

/// Parses alternatives separated by `|`, up to the closing parenthesis or the end of the row.
fn alternatives<'a>(words: &mut impl Iterator<Item = &'a str>) -> Vec<Form> {
    let mut finished = Vec::new();
    let mut current = vec![Form::default()];
    while let Some(word) = words.next() {
        let mut part = Form::default();
        match word {
            ")" => break,
            ")?" => {
                current.insert(0, part);
                break;
            }
            "|" => finished.append(&mut std::mem::replace(&mut current, vec![part])),
            "(" => current = cross_product(&current, &alternatives(words)),
            _ => {
                let (bare, optional) = word.strip_suffix('?').map_or((word, false), |bare| (bare, true));
                match word.as_bytes()[0] {
                    mark @ (b'.' | b':') => part.slots.push(Arc::new(Slot {
                        choices: choices(&bare[1..]),
                        optional,
                        leading: mark == b':',
                    })),
                    b'@' => part.requirements.push(Arc::new(requirement(&word[1..]))),
                    _ => part.operands.push(Arc::new(spec(bare).unwrap_or_else(|| panic!("bad operand {word}")))),
                }
                part.signature =
                    signature(part.slots.iter().flat_map(|slot| &slot.choices).map(|choice| &choice.modifier));
                if optional && part.slots.is_empty() {
                    current = cross_product(&current, &[Form::default(), part]);
                } else {
                    current.iter_mut().for_each(|form| append(form, &part));
                }
            }
        }
    }
    finished.append(&mut current);
    finished
}

fn append(form: &mut Form, tail: &Form) {
    form.signature |= tail.signature;
    form.slots.extend_from_slice(&tail.slots);
    form.operands.extend_from_slice(&tail.operands);
    form.requirements.extend_from_slice(&tail.requirements);
}

fn cross_product(heads: &[Form], tails: &[Form]) -> Vec<Form> {
    let join = |head: &Form, tail| {
        let mut form = head.clone();
        append(&mut form, tail);
        form
    };
    heads.iter().flat_map(|head| tails.iter().map(move |tail| join(head, tail))).collect()
}

fn requirement(text: &str) -> Requirement {
    Requirement::parse(text).unwrap_or_else(|| panic!("bad requirement {text}"))
}

fn choices(text: &str) -> Vec<Choice> {
    let mut choices = Vec::new();
    for choice in text.split('|').map(|choice| choice.trim_start_matches('.')) {
        let (name, needs) = choice.split_once('@').map_or((choice, None), |(name, needs)| (name, Some(needs)));
        let mut add = |name: &str| match Modifier::from_name(name) {
            Modifier::Unknown(_) => panic!("unknown modifier {name}"),
            modifier => choices.push(Choice { modifier, requirement: needs.map(requirement) }),
        };
        match name.split(['<', '>']).collect::<Vec<_>>()[..] {
            [before, numbers, after] => {
                let ranges = ranges(numbers).unwrap_or_else(|| panic!("bad range {name}"));
                let numbers = ranges.into_iter().flat_map(|(range, step)| range.step_by(step as usize));
                numbers.for_each(|number| add(&format!("{before}{number}{after}")));
            }
            _ => add(name),
        }
    }
    choices
}

fn ranges(text: &str) -> Option<Vec<(std::ops::RangeInclusive<i64>, i64)>> {
    let range = |text: &str| {
        let (bounds, step) = text.split_once('/').unwrap_or((text, "1"));
        let (low, high) = bounds.split_once("..").unwrap_or((bounds, bounds));
        Some((low.parse().ok()?..=high.parse().ok()?, step.parse().ok()?))
    };
    text.split_terminator(',').map(range).collect()
}

fn spec(text: &str) -> Option<Spec> {
    let inside = |open, close| text.strip_prefix(open)?.strip_suffix(close);
    Some(match text {
        "[]" => Spec::Address { unified: false },
        "[].unified" => Spec::Address { unified: true },
        "list" => Spec::List,
        "label" => Spec::Symbol(Role::Label),
        "labels" => Spec::Symbol(Role::BranchTargets),
        "function" => Spec::Symbol(Role::Function),
        "callees" => Spec::Symbol(Role::Callees),
        "texref" | "samplerref" | "surfref" => Spec::Symbol(Role::Handle(Type::from_name(text)?)),
        _ => match (text.split_once('|'), inside('[', ']'), inside('{', '}')) {
            (Some((first, second)), ..) => Spec::Pair(spec(first)?.into(), spec(second)?.into()),
            (_, Some(parts), _) => Spec::Indexed(parts.split(',').map(spec).collect::<Option<_>>()?),
            (.., Some(vector)) => {
                let (element, length) = vector.split_once('*')?;
                Spec::Vector(value(element)?, count(length)?)
            }
            _ => Spec::Value(value(text)?),
        },
    })
}

fn value(text: &str) -> Option<Value> {
    let (flags, rest) = text.split_at(text.find(|c| !"=^~!-&%_".contains(c))?);
    let (rest, constants) = rest.split_once('#').unwrap_or((rest, ""));
    let (ty, selector) = rest.split_once('.').unwrap_or((rest, ""));
    Some(Value {
        ty: match ty {
            "" => None,
            "2T" => Some(TypeRef::Wide),
            "T" | "U" | "V" | "W" => Some(TypeRef::Nth("TUVW".find(ty)?)),
            _ => Some(TypeRef::Fixed(Type::from_name(ty)?)),
        },
        written: flags.contains('='),
        register_only: flags.contains('^'),
        may_be_wider: flags.contains('~'),
        may_be_inverted: flags.contains('!'),
        may_be_negated: flags.contains('-'),
        may_be_address: flags.contains('&'),
        may_be_special: flags.contains('%'),
        may_be_sink: flags.contains('_'),
        selector: match selector {
            "" => None,
            "part" => Some(Selector::Part),

            "halves" => Some(Selector::Halves),
            "halfmask" => Some(Selector::HalfMask),
            "bytes" => Some(Selector::Bytes),
            "bytemask" => Some(Selector::ByteMask),
            _ => return None,
        },
        constants: ranges(constants)?,
    })
}

fn count(text: &str) -> Option<Count> {
    let (size, over) = text.split_once('/').unwrap_or((text, "1"));
    let dimension = |letter: &u8| b"mnk".iter().position(|dimension| dimension == letter);
    Some(match size.as_bytes() {
        b"v" => Count::Vector { lone_in_braces: true },
        b"V" => Count::Vector { lone_in_braces: false },
        b"d" => Count::Dimensions(0),
        [b'd', b'-', ..] => Count::Dimensions(size[2..].parse().ok()?),
        [.., b'x'] => Count::Repeat(size[..size.len() - 1].parse().ok()?, over.parse().ok()?),
        [rows, columns @ (b'n' | b'k')] => Count::Fragment([dimension(rows)?, dimension(columns)?], over.parse().ok()?),
        _ => Count::Fixed(text.parse().ok()?),
    })
}
