//! Finds which bits hold which atom, from what flipping each of them does.

use lanescope_sass::{Field, Kind, Run, Value};

use crate::oracle::Answer;

/// A bit, and what the word says with that bit flipped.
pub type Flip<'a> = (u32, Answer<'a>);

pub fn has_same_frame(a: &Answer, b: &Answer) -> bool {
    (a.syntax.mnemonic, &a.syntax.shape) == (b.syntax.mnemonic, &b.syntax.shape)
}

pub fn words<'a>(answer: &Answer<'a>) -> Vec<(u8, &'a str)> {
    answer.syntax.words.iter().map(|word| (word.gap, word.text)).collect()
}

/// Whether atom `index` says the same in both, which may stand at different addresses.
pub fn has_same_atom(a: &Answer, b: &Answer, index: usize, is_relative: bool) -> bool {
    match (a.syntax.atoms[index].value, b.syntax.atoms[index].value) {
        (Value::Hex(x), Value::Hex(y)) if is_relative => x - i128::from(a.address) == y - i128::from(b.address),
        (Value::Decimal(x), Value::Decimal(y)) => x.to_bits() == y.to_bits(),
        (x, y) => x == y,
    }
}

fn kinds(letter: u8, value: Value, is_relative: bool) -> impl Iterator<Item = Kind> {
    Kind::ALL.into_iter().map(|(_, kind)| kind).filter(move |kind| match (letter, value, kind) {
        (b'R', _, kind) => *kind == Kind::Register(255),
        (b'U', _, kind) => matches!(kind, Kind::Register(63 | 255)),
        (b'P' | b'Q', _, kind) => *kind == Kind::Register(7),
        (b'B' | b'S', _, kind) => *kind == Kind::Register(u64::MAX),
        (_, Value::Hex(_), kind) if is_relative => *kind == Kind::Relative,
        (_, Value::Hex(_), kind) => matches!(kind, Kind::Unsigned | Kind::Signed),
        (_, _, kind) => matches!(kind, Kind::Real(_) | Kind::Decimal),
    })
}

/// The field that explains the most flips. Each of `flips` has the words and the shape of `base`.
pub fn find(word: u128, base: &Answer, flips: &[Flip], index: usize, is_relative: bool) -> Option<Field> {
    let (letter, _) = base.syntax.letters().nth(index)?;
    let value = |answer: &Answer<'_>| match answer.syntax.atoms[index].value {
        Value::Register(number) => Value::Register(number),
        Value::Hex(number) => Value::Hex(number),
        Value::Decimal(number) => Value::Decimal(number),
        _ => Value::Last,
    };
    let flips: Vec<_> = flips.iter().filter(|(_, flipped)| !has_same_atom(base, flipped, index, is_relative)).collect();
    let fields = kinds(letter, value(base), is_relative).filter_map(|kind| {
        let bits = kind.bits(value(base), base.address)?;
        let mut pairs: Vec<(u32, u32)> = Vec::new();
        for (from, flipped) in &flips {
            let Some(change) = kind.bits(value(flipped), flipped.address).map(|other| other ^ bits) else { continue };
            let is_sign = kind.is_signed() && change.leading_ones() + change.trailing_zeros() == 64;
            let is_new = pairs.iter().all(|&(_, to)| to != change.trailing_zeros());
            if change != 0 && is_new && (change.is_power_of_two() || is_sign) {
                pairs.push((*from, change.trailing_zeros()));
            }
        }
        // A flip that makes a NaN hides its own bit, but a float's bits lie side by side.
        if let (Kind::Real(format), Some(&(from, to))) = (kind, pairs.first())
            && pairs.len() as u32 > format.width() / 2
            && pairs.iter().all(|pair| pair.0 + to == from + pair.1)
        {
            pairs = (0..format.width()).map(|bit| (from + bit - to, bit)).collect();
        }
        let mut field = Field { kind, runs: runs(pairs), inverted: 0 };
        let kept = if kind.is_signed() && field.width() > 0 { u64::MAX >> (64 - field.width()) } else { u64::MAX };
        field.inverted = (bits ^ field.gather(word)) & kept;
        let says =
            |word, answer: &Answer| format!("{:?}", field.read(word, answer.address)) == format!("{:?}", value(answer));
        let explained = flips.iter().filter(|(bit, flipped)| says(word ^ 1 << bit, flipped)).count();
        says(word, base).then_some((explained, field))
    });
    // Of equals, the first, but URZ is 63 unless a larger number has been seen.
    let is_narrow = |field: &Field| field.kind == Kind::Register(63);
    fields
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
        .max_by_key(|(explained, field)| (*explained, is_narrow(field)))
        .map(|(_, field)| field)
}

/// From pairs of a bit in the instruction and its place in the value.
pub fn runs(pairs: impl IntoIterator<Item = (u32, u32)>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (from, to) in pairs {
        match runs.last_mut() {
            Some(last) if (last.from + last.length, last.to + last.length) == (from, to) => last.length += 1,
            _ => runs.push(Run { from, to, length: 1 }),
        }
    }
    runs
}

/// A value that no single flip turns into one that nvdisasm leaves out, such as zero, RZ or PT.
pub fn ordinary(field: &Field) -> u64 {
    let stored = field.stored();
    let lowest = stored & stored.wrapping_neg();
    match field.kind {
        Kind::Register(7) => 1,
        Kind::Register(_) => 24,
        Kind::Real(format) => format.bits(0.375).unwrap_or_default(),
        // The top bit shows whether a modifier changes the sign.
        _ => lowest << 2 | lowest << 3 | (stored & !(stored >> 1)),
    }
}
