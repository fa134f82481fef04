//! AMD's two ways to print: a buffer that is read after the kernel, and hostcall messages that are served while it
//! runs.

mod buffer;
mod formats;
mod hostcall;
mod opencl;

pub use buffer::Buffer;
pub use formats::Formats;
pub use hostcall::{Hostcall, Trace};

use crate::bytes::{Cause, Cursor, append};
use crate::record::ArgumentBudget;
use crate::{Arguments, Detail, Kind, Origin, Record, Sink, Specifier};

/// HIP's arguments: 8 bytes for each number, and each string in its place, padded to 8.
struct Words<'a> {
    bytes: Cursor<'a>,
    budget: ArgumentBudget,
}

impl Arguments for Words<'_> {
    type Error = Cause;

    fn admit(&mut self, specifier: Option<&mut Specifier>, _: &[u8]) -> bool {
        self.budget.admit(specifier.as_deref(), self.bytes.0.len() / 8)
    }

    fn next(&mut self, _: Kind) -> Result<u64, Cause> {
        self.bytes.u64()
    }

    fn string(&mut self, _: bool, limit: usize, out: &mut Vec<u8>) -> Result<bool, Cause> {
        append(self.bytes.padded_text()?, limit, out)
    }
}

/// Formats one call of HIP's printf into `text`, and passes it to `sink`. Bit 0 of `control` selects standard error.
fn print(
    control: u64,
    format: &[u8],
    bytes: Cursor,
    text: &mut Vec<u8>,
    offset: u64,
    sink: &mut dyn Sink,
) -> Result<(), Cause> {
    let mut words = Words { bytes, budget: ArgumentBudget::default() };
    text.clear();
    crate::format(format, &mut words, text)?;
    if words.budget.is_exceeded {
        sink.warning(offset, ArgumentBudget::WARNING);
    }
    let detail = if control & 1 == 0 { Detail::Print(None) } else { Detail::Error };
    sink.record(&Record { origin: Origin::default(), detail, text });
    Ok(())
}
