//! One conversion's text: written in place at the end of the output, then padded.

use std::fmt;
use std::io::Write;
use std::iter::repeat_n;

use crate::specifier::{Flags, Radix};

pub struct Field<'a> {
    pub out: &'a mut Vec<u8>,
    pub flags: Flags,
    width: usize,
    start: usize,
    /// Where the `0` flag pads, if it applies to this value.
    zeros_at: Option<usize>,
}

impl<'a> Field<'a> {
    pub fn open(out: &'a mut Vec<u8>, flags: Flags, width: usize) -> Self {
        Self { start: out.len(), out, flags, width, zeros_at: None }
    }

    pub fn close(mut self) {
        if self.flags.upper {
            self.out[self.start..].make_ascii_uppercase();
        }
        let (at, fill) = match self.zeros_at {
            _ if self.flags.left => (self.out.len(), b' '),
            Some(at) if self.flags.zeros => (at, b'0'),
            _ => (self.start, b' '),
        };
        self.insert(at, fill, self.width.saturating_sub(self.out.len() - self.start));
    }

    /// Makes `write!` work on a field, with no `Result` to discard.
    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        self.out.write_fmt(text).expect("a Vec takes any write");
    }

    pub fn insert(&mut self, at: usize, byte: u8, count: usize) {
        if count > 0 {
            self.out.splice(at..at, repeat_n(byte, count));
        }
    }

    pub fn sign(&mut self, negative: bool) {
        let signs = [(negative, b'-'), (self.flags.plus, b'+'), (self.flags.space, b' ')];
        self.out.extend(signs.into_iter().find_map(|(applies, sign)| applies.then_some(sign)));
    }

    /// Ends the sign and prefix, and returns where the digits start.
    pub fn begin_digits(&mut self) -> usize {
        *self.zeros_at.insert(self.out.len())
    }

    pub fn signed(&mut self, value: i64, precision: Option<usize>) {
        self.sign(value < 0);
        self.unsigned(value.unsigned_abs(), Radix::Decimal, precision);
    }

    pub fn unsigned(&mut self, value: u64, radix: Radix, precision: Option<usize>) {
        let prefixed = self.flags.alternate && value != 0;
        match radix {
            Radix::Binary if prefixed => write!(self, "0b"),
            Radix::Hexadecimal if prefixed => write!(self, "0x"),
            _ => {}
        }
        let digits = self.begin_digits();
        match radix {
            _ if value == 0 => {}
            Radix::Binary => write!(self, "{value:b}"),
            Radix::Octal => write!(self, "{value:o}"),
            Radix::Decimal => self.out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            Radix::Hexadecimal => write!(self, "{value:x}"),
        }
        let missing = precision.unwrap_or(1).saturating_sub(self.out.len() - digits);
        self.insert(digits, b'0', missing.max(usize::from(self.flags.alternate && radix == Radix::Octal)));
        self.flags.zeros &= precision.is_none();
    }

    pub fn pointer(&mut self, address: u64, precision: Option<usize>) {
        if address == 0 {
            return write!(self, "(nil)");
        }
        self.sign(false);
        self.flags.alternate = true;
        self.unsigned(address, Radix::Hexadecimal, precision);
    }
}
