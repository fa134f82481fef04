//! What all decoders give, and how they are driven.

use std::str::FromStr;

use crate::bytes::Cause;
use crate::stream::Values;
use crate::{Specifier, Tensor};

/// One record formats no more arguments than this, which bounds its text.
pub const MAX_ARGUMENTS: usize = 4096;

/// Reads one buffer or stream, in pieces of any size.
pub trait Decoder {
    /// Decodes the complete records at the start of `bytes`, and returns how many bytes it consumed. The next call must
    /// pass the rest again. With `is_last` no more input will come, so an unfinished record is an error.
    fn feed(&mut self, bytes: &[u8], is_last: bool, sink: &mut dyn Sink) -> Result<usize, Damage>;

    /// Whether the input has marked its own end.
    fn has_ended(&self) -> bool {
        false
    }
}

pub trait Sink {
    fn record(&mut self, record: &Record);

    /// Reports a problem with the record at `offset` that does not stop decoding.
    fn warning(&mut self, offset: u64, message: &str);
}

/// Why decoding stopped. The sink has received every record before `offset`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("damaged at byte {offset}: {cause}")]
pub struct Damage {
    pub offset: u64,
    pub cause: String,
}

impl Damage {
    pub(crate) fn at(offset: u64, cause: impl Into<Cause>) -> Self {
        Damage { offset, cause: cause.into().into_owned() }
    }
}

pub struct Record<'a> {
    pub origin: Origin,
    pub detail: Detail<'a>,
    /// The text that is printed for the record.
    pub text: &'a [u8],
}

/// The block and thread that wrote a record, as far as the record says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub block: Option<[u32; 3]>,
    pub thread: Option<[u32; 3]>,
}

pub enum Detail<'a> {
    /// A print call, with its format and arguments if the record gives their types.
    Print(Option<Values<'a>>),
    Assert(Option<Values<'a>>),
    /// Text for standard error, which is how AMD's asserts print.
    Error,
    Tensor(Tensor<'a>),
    Timestamp {
        label: &'a [u8],
        ticks: u64,
    },
    /// This many records were lost here. The record's text says why.
    Dropped(u64),
}

/// The kinds of record that a filter can choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Print,
    Assert,
    Tensor,
    Timestamp,
}

impl Detail<'_> {
    /// The record's category. Dropped records have none, since no filter may hide them.
    pub fn category(&self) -> Option<Category> {
        match self {
            Detail::Print(_) => Some(Category::Print),
            Detail::Assert(_) | Detail::Error => Some(Category::Assert),
            Detail::Tensor(_) => Some(Category::Tensor),
            Detail::Timestamp { .. } => Some(Category::Timestamp),
            Detail::Dropped(_) => None,
        }
    }
}

impl Category {
    const ALL: [Category; 4] = [Category::Print, Category::Assert, Category::Tensor, Category::Timestamp];

    pub fn name(self) -> &'static str {
        ["print", "assert", "tensor", "timestamp"][self as usize]
    }
}

impl FromStr for Category {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|category| category.name() == name);
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// A sink that keeps all text.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Transcript {
    pub output: Vec<u8>,
    pub errors: Vec<u8>,
    /// The decoder's warnings, and its reports of dropped records.
    pub warnings: Vec<String>,
}

impl Sink for Transcript {
    fn record(&mut self, record: &Record) {
        match record.detail {
            Detail::Error => self.errors.extend(record.text),
            Detail::Dropped(_) => self.warnings.push(String::from_utf8_lossy(record.text).into_owned()),
            _ => self.output.extend(record.text),
        }
    }

    fn warning(&mut self, _: u64, message: &str) {
        self.warnings.push(message.to_owned());
    }
}

/// Keeps a format from taking more arguments than its record has.
#[derive(Default)]
pub(crate) struct ArgumentBudget {
    taken: usize,
    /// Whether some specifier was left without an argument.
    pub is_exceeded: bool,
}

impl ArgumentBudget {
    pub const WARNING: &str = "the format has more specifiers than the record has arguments";

    /// Whether `specifier` can have its arguments when `left` remain.
    #[inline]
    pub fn admit(&mut self, specifier: Option<&Specifier>, left: usize) -> bool {
        let wanted = specifier.map_or(0, Specifier::arity);
        self.taken += wanted;
        let fits = wanted == 0 || wanted <= left && self.taken <= MAX_ARGUMENTS;
        self.is_exceeded |= !fits;
        fits
    }
}
