//! NVIDIA's `vprintf(format, arguments)`: two addresses, and values at their natural alignment with no tags.
//!
//! Memory is read through `read(address, buffer)`, which works like [`std::io::Read::read`]. It fills a prefix of the
//! buffer and returns its length, which is at least 1, or fails because the byte at `address` cannot be read. So a
//! string may end where its allocation does, and a reader that fills one byte at a time is slow but right.

use crate::{Arguments, Kind, push_wide};

/// Appends one call's text to `out`, and returns what the call does: the number of arguments, or -1 for a null format.
///
/// Unlike a GPU, it formats arguments past the 32nd. After a failed read `out` is as it was.
pub fn vprintf<E>(
    format: u64,
    arguments: u64,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<usize, E>,
    out: &mut Vec<u8>,
) -> Result<i32, E> {
    if format == 0 {
        return Ok(-1);
    }
    let (text, start) = (c_string(format, &mut read)?, out.len());
    let mut block = Block { read, base: arguments, offset: 0, count: 0 };
    crate::format(&text, &mut block, out).inspect_err(|_| out.truncate(start))?;
    Ok(block.count)
}

/// The bytes from `address` up to the first NUL.
pub fn c_string<E>(address: u64, read: impl FnMut(u64, &mut [u8]) -> Result<usize, E>) -> Result<Vec<u8>, E> {
    let mut text = Vec::new();
    append_string(address, usize::MAX, read, &mut text)?;
    Ok(text)
}

fn append_string<E>(
    mut address: u64,
    mut limit: usize,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<usize, E>,
    out: &mut Vec<u8>,
) -> Result<(), E> {
    let mut buffer = [0; 64];
    while limit > 0 {
        let chunk = &mut buffer[..limit.min(64)];
        let filled = read(address, chunk)?;
        let end = chunk[..filled].iter().position(|&byte| byte == 0);
        out.extend_from_slice(&chunk[..end.unwrap_or(filled)]);
        limit = if end.is_some() { 0 } else { limit - filled };
        address = address.wrapping_add(filled as u64);
    }
    Ok(())
}

struct Block<R> {
    read: R,
    base: u64,
    offset: u64,
    count: i32,
}

impl<E, R: FnMut(u64, &mut [u8]) -> Result<usize, E>> Block<R> {
    fn load(&mut self, address: u64, size: usize) -> Result<u64, E> {
        let (mut bytes, mut filled) = ([0; 8], 0);
        while filled < size {
            filled += (self.read)(address.wrapping_add(filled as u64), &mut bytes[filled..size])?;
        }
        Ok(u64::from_le_bytes(bytes))
    }

    fn append_wide_string(&mut self, mut address: u64, limit: usize, out: &mut Vec<u8>) -> Result<(), E> {
        let end = out.len().saturating_add(limit);
        while out.len() < end {
            let (code, before) = (self.load(address, 4)?, out.len());
            push_wide(code as u32, out);
            if code == 0 || out.len() > end {
                out.truncate(before);
                break;
            }
            address = address.wrapping_add(4);
        }
        Ok(())
    }
}

impl<E, R: FnMut(u64, &mut [u8]) -> Result<usize, E>> Arguments for Block<R> {
    type Error = E;

    fn next(&mut self, kind: Kind) -> Result<u64, E> {
        let size = if kind == Kind::Int { 4 } else { 8 };
        let offset = self.offset.next_multiple_of(size);
        self.offset = offset + size;
        self.count = self.count.saturating_add(1);
        self.load(self.base.wrapping_add(offset), size as usize)
    }

    fn string(&mut self, wide: bool, limit: usize, out: &mut Vec<u8>) -> Result<bool, E> {
        match self.next(Kind::Pointer)? {
            0 => return Ok(false),
            address if wide => self.append_wide_string(address, limit, out)?,
            address => append_string(address, limit, &mut self.read, out)?,
        }
        Ok(true)
    }
}
