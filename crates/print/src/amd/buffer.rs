//! The printf buffer of OpenCL, and of HIP under `-mprintf-kind=buffered`.

use super::Formats;
use crate::bytes::{Cause, Cursor};
use crate::record::Allowance;
use crate::{Damage, Decoder, Detail, Origin, Record, Sink};

/// The bytes used, and the capacity.
const HEAD: u64 = 8;
const HAS_HASH: u32 = 2;

/// Reads OpenCL's records if `formats` are OpenCL's, and otherwise HIP's.
pub struct Buffer {
    formats: Formats,
    offset: u64,
    /// Where the records end, once the head has been read.
    end: Option<u64>,
    /// The bytes that were still free.
    room: u64,
    largest_record: u64,
    text: Vec<u8>,
}

impl Decoder for Buffer {
    fn feed(&mut self, bytes: &[u8], is_last: bool, sink: &mut dyn Sink) -> Result<usize, Damage> {
        let mut rest = bytes;
        while !self.has_ended() {
            let Some(size) = self.step(rest, sink).map_err(|cause| Damage::at(self.offset, cause))? else {
                let cause =
                    if self.end.is_some() { "the buffer ends before its records do" } else { "the buffer has no head" };
                return if is_last { Err(Damage::at(self.offset, cause)) } else { Ok(bytes.len() - rest.len()) };
            };
            rest = &rest[size as usize..];
            self.offset = self.offset + size;
            // The device refuses a record that would leave less than the head's size free.
            if self.has_ended() && self.room < self.largest_record + HEAD {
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
        Buffer { formats, offset: 0, end: None, room: 0, largest_record: 0, text: Vec::new() }
    }

    /// Decodes the head or the record that `bytes` start with, and returns its size, if it is whole.
    fn step(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<Option<u64>, Cause> {
        let mut cursor = Cursor(bytes);
        let Some(end) = self.end else {
            let Ok([used, capacity]) = cursor.u32s() else { return Ok(None) };
            let room = capacity
                .checked_sub(used)
                .ok_or_else(|| format!("the buffer claims to use {used} bytes of {capacity}"))?;
            self.end = Some(HEAD + u64::from(used));
            self.room = room.into();
            return Ok(Some(HEAD));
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
                sink.warning(self.offset, Allowance::WARNING);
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
            super::print((control.into(), format, body), &mut self.text, self.offset, sink)?;
        }
        self.largest_record = self.largest_record.max(size);
        Ok(Some(size))
    }
}
