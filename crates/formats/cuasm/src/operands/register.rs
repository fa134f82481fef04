//! Registers and predicates, and sets of them.

use std::fmt;
use std::ops::{BitOr, Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum File {
    General,
    Uniform,
    Predicate,
    UniformPredicate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Register {
    pub file: File,
    pub number: u16,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RegisterSet([u64; 6]);

impl File {
    /// The file that a letter of a shape stands for.
    pub fn of(letter: u8) -> Option<Self> {
        match letter {
            b'R' => Some(File::General),
            b'U' => Some(File::Uniform),
            b'P' => Some(File::Predicate),
            b'Q' => Some(File::UniformPredicate),
            _ => None,
        }
    }

    pub fn prefix(self) -> &'static str {
        ["R", "UR", "P", "UP"][self as usize]
    }

    pub fn is_predicate(self) -> bool {
        matches!(self, File::Predicate | File::UniformPredicate)
    }

    /// The file's bits in a [`RegisterSet`].
    fn bits(self) -> Range<u16> {
        [0..255, 256..368, 368..375, 376..383][self as usize].clone()
    }
}

impl Register {
    /// `None` for a number past the end of the file.
    fn bit(self) -> Option<usize> {
        self.file.bits().nth(self.number.into()).map(usize::from)
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.file.prefix(), self.number)
    }
}

impl RegisterSet {
    pub const ALL: Self = RegisterSet([u64::MAX; 6]);

    pub fn contains(&self, register: Register) -> bool {
        register.bit().is_some_and(|bit| self.0[bit / 64] >> (bit % 64) & 1 == 1)
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own & other != 0)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl BitOr for RegisterSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        RegisterSet(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl FromIterator<Register> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> Self {
        let mut set = Self::default();
        registers.into_iter().filter_map(Register::bit).for_each(|bit| set.0[bit / 64] |= 1 << (bit % 64));
        set
    }
}
