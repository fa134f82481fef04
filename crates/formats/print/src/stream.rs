//! The stream that the ring of `<lanescope/print.h>` writes. `docs/reference/print-stream.md` defines it.

use std::io::Write;

use foldhash::HashMap;

use crate::bytes::{Cause, Cursor, append};
use crate::record::ArgumentBudget;
use crate::specifier::Style;
use crate::{Arguments, Damage, Decoder, Detail, Element, Kind, Number, Origin, Record, Sink, Specifier, Tensor};

pub const MAGIC: [u8; 8] = *b"\x89LSP\r\n\x1a\n";
pub const VERSION: u32 = 1;
/// The longest body of a record. No ring is larger.
pub const MAX_RECORD: u32 = 1 << 28;
const MAX_RANK: u32 = 32;

const FORMAT: u32 = 1;
const PRINT: u32 = 2;
const ASSERT: u32 = 3;
const TENSOR: u32 = 4;
const TIMESTAMP: u32 = 5;
const DROPPED: u32 = 6;
const END: u32 = 7;

#[derive(Default)]
pub struct Stream {
    offset: u64,
    /// Whether the decoder is between a header and its end record.
    is_open: bool,
    formats: HashMap<u64, Format>,
    text: Vec<u8>,
}

struct Format {
    /// A letter for the type of each argument.
    types: Box<[u8]>,
    text: Box<[u8]>,
}

/// A format, and an iterator over the arguments of one call.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub format: &'a [u8],
    types: &'a [u8],
    bytes: Cursor<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Number(Number),
    String(&'a [u8]),
}

impl Decoder for Stream {
    fn feed(&mut self, bytes: &[u8], is_last: bool, sink: &mut dyn Sink) -> Result<usize, Damage> {
        let mut rest = bytes;
        while let Some(size) = self.decode_next(rest, sink).map_err(|cause| Damage::at(self.offset, cause))? {
            rest = &rest[size..];
            self.offset += size as u64;
        }
        let cause = match (self.is_open, rest.is_empty()) {
            _ if !is_last || self.has_ended() && rest.is_empty() => return Ok(bytes.len() - rest.len()),
            (false, _) => "the stream ends before its header does",
            (true, false) => "the stream ends inside a record",
            (true, true) => "the stream has no end record: it was cut short, or its program was killed or still runs",
        };
        Err(Damage::at(self.offset, cause))
    }

    fn has_ended(&self) -> bool {
        self.offset > 0 && !self.is_open
    }
}

impl Stream {
    /// Decodes the header or the record that `bytes` start with, and returns its size, if it is whole.
    fn decode_next(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<Option<usize>, Cause> {
        if !self.is_open {
            return self.open(bytes);
        }
        let mut cursor = Cursor(bytes);
        let Ok([kind, length]) = cursor.u32s() else { return Ok(None) };
        if kind == 0 || length % 8 != 0 || length > MAX_RECORD {
            return Err(format!("no record has kind {kind} and length {length}").into());
        }
        let Ok(body) = cursor.take(length.into()).map(Cursor) else { return Ok(None) };
        self.text.clear();
        match kind {
            FORMAT => self.define(body)?,
            PRINT | ASSERT => self.print(body, kind == ASSERT, sink)?,
            TENSOR => self.tensor(body, sink)?,
            TIMESTAMP => self.timestamp(body, sink)?,
            DROPPED => dropped(body, sink)?,
            END => self.is_open = false,
            _ => sink.warning(self.offset, &format!("a record of unknown kind {kind} is left out")),
        }
        Ok(Some(8 + length as usize))
    }

    fn open(&mut self, bytes: &[u8]) -> Result<Option<usize>, Cause> {
        if !MAGIC.starts_with(&bytes[..bytes.len().min(8)]) {
            return Err(match bytes.get(..4).is_some_and(|start| MAGIC.starts_with(start)) {
                true => "the stream's line ends were converted, as if it were text".into(),
                false => "this is not the start of a lanescope stream".into(),
            });
        }
        let Ok([_, _, version, _]) = Cursor(bytes).u32s() else { return Ok(None) };
        if version != VERSION {
            return Err(format!(
                "the stream has version {version}, and this release reads {VERSION}: upgrade lanescope"
            )
            .into());
        }
        self.is_open = true;
        self.formats.clear();
        Ok(Some(16))
    }

    fn define(&mut self, mut body: Cursor) -> Result<(), Cause> {
        let id = body.u64()?;
        let types = string(&mut body)?;
        let text = string(&mut body)?;
        if let Some(letter) = types.iter().find(|letter| !b"iufps".contains(letter)) {
            return Err(format!("`{}` is not a type of argument", letter.escape_ascii()).into());
        }
        self.formats.insert(id, Format { types: types.into(), text: text.into() });
        Ok(())
    }

    #[inline]
    fn print(&mut self, mut body: Cursor, is_assert: bool, sink: &mut dyn Sink) -> Result<(), Cause> {
        let origin = origin(&mut body)?;
        let id = body.u64()?;
        let format = self.formats.get(&id).ok_or_else(|| format!("format {id:#x} has not been defined"))?;
        let values = Values { format: &format.text, types: &format.types, bytes: body };
        let mut call = Call { values, budget: ArgumentBudget::default() };
        crate::format(values.format, &mut call, &mut self.text)?;
        if call.budget.is_exceeded {
            sink.warning(self.offset, ArgumentBudget::WARNING);
        }
        let detail = if is_assert { Detail::Assert(Some(values)) } else { Detail::Print(Some(values)) };
        sink.record(&Record { origin, detail, text: &self.text });
        Ok(())
    }

    fn tensor(&mut self, mut body: Cursor, sink: &mut dyn Sink) -> Result<(), Cause> {
        let origin = origin(&mut body)?;
        let name = string(&mut body)?;
        let [code, rank] = body.u32s()?;
        let element = match (u8::try_from(code >> 8), code as u8) {
            (Ok(b'i'), size @ (1 | 2 | 4 | 8)) => Element::Signed(size),
            (Ok(b'u'), size @ (1 | 2 | 4 | 8)) => Element::Unsigned(size),
            (Ok(b'?'), 1) => Element::Bool,
            (Ok(b'b'), 2) => Element::Bf16,
            (Ok(b'f'), 2) => Element::F16,
            (Ok(b'f'), 4) => Element::F32,
            (Ok(b'f'), 8) => Element::F64,
            _ => return Err(format!("{code:#x} is not a type of element").into()),
        };
        if rank > MAX_RANK {
            return Err(format!("a tensor has {rank} dimensions, and the limit is {MAX_RANK}").into());
        }
        let shape = (0..rank).map(|_| body.u64()).collect::<Result<Vec<_>, _>>()?;
        let mut tensor = Tensor { name, element, shape: &shape, data: &[] };
        tensor.data = body.take(tensor.capacity().saturating_mul(element.size() as u64))?;
        self.text.extend(name);
        _ = writeln!(self.text, ": {}{shape:?}", element.name());
        tensor.write_nested(Style::General, b", ", &mut self.text);
        sink.record(&Record { origin, detail: Detail::Tensor(tensor), text: &self.text });
        Ok(())
    }

    fn timestamp(&mut self, mut body: Cursor, sink: &mut dyn Sink) -> Result<(), Cause> {
        let origin = origin(&mut body)?;
        let label = string(&mut body)?;
        let ticks = body.u64()?;
        self.text.extend(label);
        _ = writeln!(self.text, " at {ticks}");
        sink.record(&Record { origin, detail: Detail::Timestamp { label, ticks }, text: &self.text });
        Ok(())
    }
}

fn dropped(mut body: Cursor, sink: &mut dyn Sink) -> Result<(), Cause> {
    let count = body.u64()?;
    let reason = body.u64()?;
    let reason = if reason == 0 { "the ring was full" } else { "each was larger than the ring" };
    let text = format!("{count} {} dropped: {reason}", if count == 1 { "record was" } else { "records were" });
    sink.record(&Record { origin: Origin::default(), detail: Detail::Dropped(count), text: text.as_bytes() });
    Ok(())
}

#[inline]
fn origin(body: &mut Cursor) -> Result<Origin, Cause> {
    Ok(Origin { block: Some(body.u32s()?), thread: Some(body.u32s()?) })
}

#[inline]
fn string<'a>(body: &mut Cursor<'a>) -> Result<&'a [u8], Cause> {
    body.u64().and_then(|length| body.padded(length))
}

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        Some(Value::Number(match self.types.split_off_first()? {
            b's' => return string(&mut self.bytes).ok().map(Value::String),
            b'i' => Number::Signed(self.bytes.u64().ok()? as i64),
            b'f' => Number::Float(f64::from_bits(self.bytes.u64().ok()?)),
            _ => Number::Unsigned(self.bytes.u64().ok()?),
        }))
    }
}

struct Call<'a> {
    values: Values<'a>,
    budget: ArgumentBudget,
}

const MISMATCH: Cause = Cause::Borrowed("the arguments do not fit their format");

impl Arguments for Call<'_> {
    type Error = Cause;

    #[inline]
    fn admit(&mut self, specifier: Option<&mut Specifier>, _: &[u8]) -> bool {
        self.budget.admit(specifier.as_deref(), self.values.types.len())
    }

    #[inline]
    fn next(&mut self, kind: Kind) -> Result<u64, Cause> {
        match (self.values.next(), kind == Kind::Double) {
            (Some(Value::Number(Number::Signed(value))), false) => Ok(value as u64),
            (Some(Value::Number(Number::Unsigned(value))), false) => Ok(value),
            (Some(Value::Number(Number::Float(value))), true) => Ok(value.to_bits()),
            _ => Err(MISMATCH),
        }
    }

    #[inline]
    fn string(&mut self, _: bool, limit: usize, out: &mut Vec<u8>) -> Result<bool, Cause> {
        let Some(Value::String(text)) = self.values.next() else { return Err(MISMATCH) };
        append(text, limit, out)
    }
}
