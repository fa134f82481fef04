//! The bits of an instruction that hold one atom.

use crate::{Format, SIZE, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub kind: Kind,
    pub runs: Vec<Run>,
    /// The bits of the value that are stored inverted, or that are always set.
    pub inverted: u64,
}

/// A run of `length` bits, which starts at bit `from` of the instruction and at bit `to` of the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub from: u32,
    pub to: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A register. The number is that of the class's named register, such as 255 for `RZ`.
    Register(u64),
    Unsigned,
    Signed,
    /// A signed offset from the next instruction.
    Relative,
    /// An unsigned number that is printed in decimal.
    Decimal,
    Real(Format),
}

impl Kind {
    /// Every kind, with its letter in a table. Where several kinds fit, the learner prefers the first.
    pub const ALL: [(&str, Kind); 12] = [
        ("r", Kind::Register(255)),
        ("v", Kind::Register(63)),
        ("p", Kind::Register(7)),
        ("b", Kind::Register(u64::MAX)),
        ("u", Kind::Unsigned),
        ("s", Kind::Signed),
        ("j", Kind::Relative),
        ("f", Kind::Real(Format::Single)),
        ("d", Kind::Real(Format::Double)),
        ("h", Kind::Real(Format::Half)),
        ("g", Kind::Real(Format::Brain)),
        ("n", Kind::Decimal),
    ];

    pub fn is_signed(self) -> bool {
        matches!(self, Kind::Signed | Kind::Relative)
    }

    fn value(self, bits: u64, address: u64) -> Value<'static> {
        match self {
            Kind::Register(last) if bits == last => Value::Last,
            Kind::Register(_) => Value::Register(bits),
            Kind::Unsigned => Value::Hex(bits.into()),
            Kind::Signed => Value::Hex((bits as i64).into()),
            Kind::Relative => Value::Hex((bits.wrapping_add(address + SIZE) as i64).into()),
            Kind::Decimal => Value::Decimal(bits as f64),
            Kind::Real(format) => Value::Decimal(format.value(bits)),
        }
    }

    /// Encodes `value` in two's complement. For a float, a hexadecimal number gives the bits.
    pub fn bits(self, value: Value, address: u64) -> Option<u64> {
        let integer = match (self, value) {
            (Kind::Register(last), Value::Last) => return Some(last),
            (Kind::Register(last), Value::Register(number)) => return (number < last).then_some(number),
            (Kind::Register(_), _) => return None,
            (Kind::Real(format), Value::Decimal(number)) => return format.bits(number),
            (_, Value::Decimal(number)) if number.fract() == 0.0 && number.abs() < 1e15 => number as i128,
            (_, Value::Hex(number)) => number,
            _ => return None,
        };
        Some((integer as u64).wrapping_sub(if self == Kind::Relative { address + SIZE } else { 0 }))
    }
}

fn ones(length: u32) -> u64 {
    u64::MAX.checked_shr(64 - length).unwrap_or(0)
}

impl Field {
    pub fn mask(&self) -> u128 {
        self.scatter(u64::MAX)
    }

    /// The bits of a value that are stored.
    pub fn stored(&self) -> u64 {
        self.runs.iter().fold(0, |mask, run| mask | ones(run.length) << run.to)
    }

    pub fn width(&self) -> u32 {
        self.runs.iter().map(|run| run.to + run.length).max().unwrap_or(0)
    }

    pub fn gather(&self, word: u128) -> u64 {
        self.runs.iter().fold(0, |bits, run| bits | ((word >> run.from) as u64 & ones(run.length)) << run.to)
    }

    pub fn scatter(&self, bits: u64) -> u128 {
        self.runs.iter().fold(0, |word, run| word | u128::from(bits >> run.to & ones(run.length)) << run.from)
    }

    fn extend(&self, bits: u64) -> u64 {
        let unused = if self.kind.is_signed() { (64 - self.width()) % 64 } else { 0 };
        ((bits << unused) as i64 >> unused) as u64
    }

    pub fn read(&self, word: u128, address: u64) -> Value<'static> {
        self.kind.value(self.extend(self.gather(word) ^ self.inverted), address)
    }

    /// The instruction bits that encode `value`, or `None` if it does not fit.
    pub fn write(&self, value: Value, address: u64) -> Option<u128> {
        let bits = self.kind.bits(value, address)?;
        let kept = (bits ^ self.inverted) & self.stored() ^ self.inverted;
        // A whole word of 32 bits may be written with either sign.
        let is_word = matches!(self.kind, Kind::Signed | Kind::Unsigned) && self.stored() == u32::MAX.into();
        let fits = self.extend(kept) == bits || is_word && (kept == bits || kept as i32 as u64 == bits);
        fits.then(|| self.scatter(bits ^ self.inverted))
    }
}
