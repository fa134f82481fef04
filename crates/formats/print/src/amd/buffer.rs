//! The printf buffer of OpenCL, and of HIP under `-mprintf-kind=buffered`.

use super::Formats;
use crate::bytes::{Cause, Cursor};
use crate::record::ArgumentBudget;
use crate::{Damage, Decoder, Detail, Origin, Record, Sink};

/// The size of the buffer's header, which holds the number of bytes used and the capacity.
const HEADER_SIZE: u64 = 8;
const HAS_HASH: u32 = 2;

/// Decodes OpenCL's records if `formats` are OpenCL's, and otherwise HIP's.
pub struct Buffer {
    formats: Formats,
    offset: u64,
    /// Where the records end, once the head has been read.
    end: Option<u64>,
    /// The number of unused bytes in the buffer.
    free_bytes: u64,
    largest_record: u64,
    text: Vec<u8>,
}

impl Decoder for Buffer {
    fn feed(&mut self, bytes: &[u8], is_last: bool, sink: &mut dyn Sink) -> Result<usize, Damage> {
        let mut rest = bytes;
        while !self.has_ended() {
            let Some(size) = self.decode_next(rest, sink).map_err(|cause| Damage::at(self.offset, cause))? else {
                let cause =
                    if self.end.is_some() { "the buffer ends before its records do" } else { "the buffer has no head" };
                return if is_last { Err(Damage::at(self.offset, cause)) } else { Ok(bytes.len() - rest.len()) };
            };
            rest = &rest[size as usize..];
            self.offset += size;
            // The device refuses a record that would leave less than the header's size free.
            if self.has_ended() && self.free_bytes < self.largest_record + HEADER_SIZE {
                sink.warning(self.offset, "the buffer is full, so any later records were lost without a count");
            }
        }
        Ok(bytes.len())
    }

    fn has_ended(&self) -> bool {
        self.end == Some(self.offset)
    }
}

impl Buffer {
    pub fn new(formats: Formats) -> Self {
        Buffer { formats, offset: 0, end: None, free_bytes: 0, largest_record: 0, text: Vec::new() }
    }

    /// Decodes the head or the record that `bytes` start with, and returns its size, if it is whole.
    fn decode_next(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<Option<u64>, Cause> {
        let mut cursor = Cursor(bytes);
        let Some(end) = self.end else {
            let Ok([used, capacity]) = cursor.u32s() else { return Ok(None) };
            let free_bytes = capacity
                .checked_sub(used)
                .ok_or_else(|| format!("the buffer claims to use {used} bytes of {capacity}"))?;
            self.end = Some(HEADER_SIZE + u64::from(used));
            self.free_bytes = free_bytes.into();
            return Ok(Some(HEADER_SIZE));
        };
        let Ok(control) = cursor.u32() else { return Ok(None) };
        let opencl = match self.formats.opencl.get(&control) {
            None if !self.formats.opencl.is_empty() => {
                return Err(format!("the code object has no format {control}").into());
            }
            found => found,
        };
        let size = opencl.map_or(u64::from(control >> 2), |format| 4 + format.size());
        if size < 4 || size > end - self.offset {
            let hint =
                if self.formats.iter().next().is_none() { "; an OpenCL buffer needs its code object" } else { "" };
            return Err(
                format!("a record of {size} bytes does not fit the {} that are left{hint}", end - self.offset).into()
            );
        }
        let Ok(mut body) = cursor.take(size - 4).map(Cursor) else { return Ok(None) };
        if let Some(format) = opencl {
            self.text.clear();
            if !format.write(body, &mut self.text)? {
                sink.warning(self.offset, ArgumentBudget::WARNING);
            }
            sink.record(&Record { origin: Origin::default(), detail: Detail::Print(None), text: &self.text });
        } else {
            let format = if control & HAS_HASH == 0 {
                body.padded_text()?
            } else {
                let hash = body.u64()?;
                self.formats
                    .hip
                    .get(&hash)
                    .ok_or_else(|| format!("no code object was given that has the format {hash:x}"))?
            };
            super::print(control.into(), format, body, &mut self.text, self.offset, sink)?;
        }
        self.largest_record = self.largest_record.max(size);
        Ok(Some(size))
    }
}
