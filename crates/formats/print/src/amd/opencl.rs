//! OpenCL's records: the number of a format, and then arguments of the sizes that it lists.

use super::formats::number;
use crate::bytes::{Cause, Cursor, append, integer, until_nul};
use crate::record::ArgumentBudget;
use crate::{Arguments, Element, Kind, Number, Specifier};

#[derive(Clone)]
pub struct Format {
    pub text: Vec<u8>,
    sizes: Vec<u32>,
}

impl Format {
    pub fn parse(mut entry: &[u8]) -> Option<(u32, Format)> {
        let mut field = || u32::try_from(number(&mut entry, b':', 10)?).ok();
        let id = field()?;
        let count = field()?;
        let sizes = (0..count).map(|_| field()).collect::<Option<_>>()?;
        let mut text = Vec::new();
        loop {
            let byte;
            (byte, entry) = match *entry {
                [] => break,
                [b'\\', b'7', b'2', ref rest @ ..] => (b':', rest),
                [b'\\', letter, ref rest @ ..] if b"abfnrv".contains(&letter) => {
                    (b"\x07\x08\x0c\n\r\x0b"[memchr::memchr(letter, b"abfnrv")?], rest)
                }
                [byte, ref rest @ ..] => (byte, rest),
            };
            text.push(byte);
        }
        // ROCm adds a missing final newline.
        if !text.ends_with(b"\n") {
            text.push(b'\n');
        }
        Some((id, Format { text, sizes }))
    }

    /// The total size of the format's arguments, in bytes.
    pub fn size(&self) -> u64 {
        self.sizes.iter().copied().map(u64::from).sum()
    }

    /// Appends one call's text, and returns whether there were enough arguments.
    pub fn write(&self, bytes: Cursor, out: &mut Vec<u8>) -> Result<bool, Cause> {
        let budget = ArgumentBudget::default();
        let vector = Cursor(&[]);
        let mut call = Call { sizes: &self.sizes, bytes, budget, lanes: 1, vector, element_size: 0 };
        crate::format(&self.text, &mut call, out)?;
        Ok(!call.budget.is_exceeded)
    }
}

struct Call<'a> {
    sizes: &'a [u32],
    bytes: Cursor<'a>,
    budget: ArgumentBudget,
    /// The vector length of the current specifier, or 1.
    lanes: u8,
    /// The unread elements of the current argument.
    vector: Cursor<'a>,
    element_size: u64,
}

impl<'a> Call<'a> {
    fn element(&mut self) -> Result<&'a [u8], Cause> {
        if self.vector.0.is_empty() {
            let size = u64::from(*self.sizes.split_off_first().ok_or("the arguments do not fit their format")?);
            self.vector = Cursor(self.bytes.take(size)?);
            // A vector of three elements takes the space of four.
            self.element_size = size / u64::from(self.lanes.next_power_of_two());
        }
        self.vector.take(self.element_size)
    }
}

impl Arguments for Call<'_> {
    type Error = Cause;
    const VECTORS: bool = true;

    fn admit(&mut self, specifier: Option<&mut Specifier>, _: &[u8]) -> bool {
        self.lanes = specifier.as_ref().map_or(1, |specifier| specifier.lanes);
        self.vector = Cursor(&[]);
        self.budget.admit(specifier.as_deref(), self.sizes.len())
    }

    fn next(&mut self, kind: Kind) -> Result<u64, Cause> {
        let bytes = self.element()?;
        let float = match bytes.len() {
            2 if kind == Kind::Double => Element::F16,
            4 if kind == Kind::Double => Element::F32,
            _ => return Ok(integer(bytes)),
        };
        Ok(if let Number::Float(value) = float.value(integer(bytes)) { value.to_bits() } else { 0 })
    }

    fn string(&mut self, _: bool, limit: usize, out: &mut Vec<u8>) -> Result<bool, Cause> {
        let bytes = self.element()?;
        append(until_nul(bytes).unwrap_or(bytes), limit, out)
    }
}
