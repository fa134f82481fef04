//! Ascend's debug area: a block for each core, and one that SIMT threads share. Each block holds a ring of records.

mod print;
mod records;

use records::{Core, Records};

use crate::bytes::{Cause, Cursor};
use crate::{Damage, Decoder, Sink};

const MAGIC: u16 = 0xae86;
/// How many bytes of an area [`has_mark`] needs.
pub const MARK_END: usize = 18;
/// The block's head and its read offset come before the ring, and its write offset after it.
const BEFORE_RING: usize = 80;
const AFTER_RING: usize = 24;
const MAX_BLOCK: usize = 64 << 20;
const RECORD_HEAD: usize = 8;
const SKIP: u32 = 10;
/// The type of a SIMT record that is still being written.
const UNFINISHED: u32 = 0xf0a5_5a0f;

/// Whether `start` is the beginning of a debug area.
pub fn has_mark(start: &[u8]) -> bool {
    start.get(..MARK_END).is_some_and(|head| head.ends_with(&MAGIC.to_le_bytes()))
}

/// Decodes what the host has not read yet, block by block, to the text that the vendor's reader prints.
#[derive(Default)]
pub struct Area {
    offset: u64,
}

impl Decoder for Area {
    fn feed(&mut self, bytes: &[u8], is_last: bool, sink: &mut dyn Sink) -> Result<usize, Damage> {
        let mut rest = bytes;
        while rest.len() >= BEFORE_RING {
            let block = Block::parse(rest, self.offset).map_err(|cause| Damage::at(self.offset, cause))?;
            let size = BEFORE_RING + block.size + AFTER_RING;
            if rest.len() < size && !is_last {
                break;
            }
            block.decode(sink)?;
            let cause = || format!("the area ends {} bytes into a block of {size}", rest.len());
            rest = rest.get(size..).ok_or_else(|| Damage::at(self.offset + rest.len() as u64, cause()))?;
            self.offset += size as u64;
        }
        if is_last && (!rest.is_empty() || self.offset == 0) {
            return Err(Damage::at(self.offset, "the area ends inside a block's head"));
        }
        Ok(bytes.len() - rest.len())
    }
}

struct Block<'a> {
    core: Core,
    /// The ring's bytes. There are fewer than `size` if the input is truncated.
    ring: &'a [u8],
    size: usize,
    /// Where the ring is in the input.
    start: u64,
    read: u64,
    /// The write offset. It is stored after the ring, so a truncated block has none.
    write: Option<u64>,
}

impl<'a> Block<'a> {
    fn parse(bytes: &'a [u8], offset: u64) -> Result<Self, Cause> {
        let mut head = Cursor(bytes);
        let [whole, _, _, size] = head.u32s()?.map(|word| word as usize);
        let magic = head.u16()?;
        let kind = head.u16()?;
        if magic != MAGIC {
            return Err(format!("a block of an Ascend debug area has the mark {MAGIC:#x}, not {magic:#x}").into());
        }
        if size < RECORD_HEAD || whole > MAX_BLOCK || whole != BEFORE_RING + size + AFTER_RING {
            return Err(format!("no block has {whole} bytes and a ring of {size}").into());
        }
        let core = [Core::Cube, Core::Vector, Core::Simt].get(usize::from(kind));
        let core = *core.ok_or_else(|| format!("no core is of kind {kind}"))?;
        let word = |at: usize| Cursor(bytes.get(at..)?).u64().ok();
        let ring = &bytes[BEFORE_RING..bytes.len().min(BEFORE_RING + size)];
        let read = word(64).unwrap_or_default();
        Ok(Block { core, ring, size, start: offset + BEFORE_RING as u64, read, write: word(BEFORE_RING + size + 8) })
    }

    fn decode(&self, sink: &mut dyn Sink) -> Result<(), Damage> {
        let size = self.size as u64;
        let unread = match self.write {
            None => Some(size),
            Some(write) if self.core == Core::Simt => write.checked_sub(self.read).map(|unread| unread.min(size)),
            Some(write) if self.read.max(write) > size => None,
            Some(write) => Some(if write >= self.read { write - self.read } else { size - self.read + write }),
        };
        let complaint =
            || format!("the read offset is {}, and the write offset {}", self.read, self.write.unwrap_or(0));
        let mut unread = unread.ok_or_else(|| Damage::at(self.start - 16, complaint()))? as usize;
        let mut at = (self.read % size) as usize;
        let mut records = Records::new(self.core);
        let mut joined = Vec::new();
        while unread > 0 {
            let offset = self.start + at as u64;
            let to_end = self.size - at;
            let head = self.bytes(at, RECORD_HEAD, &mut joined).and_then(|head| Cursor(head).u32s().ok());
            let length = match head {
                // A core wraps to offset 0 with no skip record if there is no room for one.
                _ if self.core != Core::Simt && to_end <= RECORD_HEAD => to_end,
                Some([SKIP, _]) if self.core != Core::Simt => to_end,
                None | Some([0, 0]) if self.write.is_none() => break,
                Some([UNFINISHED | 0, _]) if self.core == Core::Simt => {
                    sink.warning(
                        offset,
                        "this record was still being written, so it and the rest of its ring are left out",
                    );
                    break;
                }
                _ => {
                    let [kind, length] = head.unwrap_or_default();
                    let length = RECORD_HEAD + length as usize;
                    if length > unread || self.core != Core::Simt && length > to_end {
                        return Err(Damage::at(
                            offset,
                            format!("a record of {length} bytes runs past what was written"),
                        ));
                    }
                    let Some(record) = self.bytes(at, length, &mut joined) else { break };
                    let body = Cursor(&record[RECORD_HEAD..]);
                    records.decode(kind, body, offset, sink).map_err(|cause| Damage::at(offset, cause))?;
                    length
                }
            };
            at = (at + length) % self.size;
            unread = unread.saturating_sub(length);
        }
        Ok(())
    }

    /// The `length` bytes at offset `at` of the ring, copied into `joined` if they wrap around its end.
    fn bytes<'b>(&'b self, at: usize, length: usize, joined: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        if at + length <= self.size {
            return self.ring.get(at..at + length);
        }
        joined.clear();
        joined.extend(self.ring.get(at..self.size)?);
        joined.extend(&self.ring[..at + length - self.size]);
        Some(joined)
    }
}
