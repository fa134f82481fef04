//! NVIDIA's `vprintf(format, arguments)`: two addresses, and values at their natural alignment with no tags.
//!
//! Memory is read through `read(address, buffer)`, which works like [`std::io::Read::read`]. It fills a prefix of the
//! buffer and returns its length, which is at least 1, or fails because the byte at `address` cannot be read. So a
//! string may end where its allocation does, and a reader that fills one byte at a time is slow but right.

use crate::format::push_wide;
use crate::{Arguments, Kind};

/// A GPU formats no more arguments than this.
pub const MAX_ARGUMENTS: i32 = 32;

/// The addresses that `vprintf` was given.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub format: u64,
    pub arguments: u64,
    pub stores: Stores,
}

/// What the caller stored in the first 64 words of 4 bytes at `arguments`. Each mask has a bit for each word.
#[derive(Clone, Copy, Debug)]
pub struct Stores {
    /// The words that a value of 4 bytes or fewer was stored in.
    pub narrow: u64,
    /// The words that half of an 8-byte value was stored in.
    pub wide: u64,
}

impl Stores {
    /// Marks every word as stored at both sizes, so that any format matches.
    pub const UNKNOWN: Stores = Stores { narrow: u64::MAX, wide: u64::MAX };

    /// Whether a word may hold a narrow value, and whether it may hold half of a wide one.
    fn at(self, word: u64) -> (bool, bool) {
        if word < 64 { (self.narrow >> word & 1 != 0, self.wide >> word & 1 != 0) } else { (true, true) }
    }
}

/// An argument whose size is not the one that its conversion reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// The argument's number, from 1.
    pub number: i32,
    /// The size that the conversion reads: 32 or 64 bits. The argument has the other size.
    pub wanted_bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Printed {
    /// What the call returns: the number of arguments, or -1 for a null format.
    pub count: i32,
    /// The number, from 1, of the first argument that the format wants and that was not passed, or not whole.
    pub missing: Option<i32>,
    /// The first argument of the wrong size, unless one before it is missing.
    pub misfit: Option<Misfit>,
}

/// Appends one call's text to `out`.
///
/// Unlike a GPU, this formats arguments past the 32nd. An argument that was not passed is whatever lies at its address,
/// or 0 if that cannot be read. After any other failed read, `out` is unchanged.
pub fn vprintf<E>(
    call: Call,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<usize, E>,
    out: &mut Vec<u8>,
) -> Result<Printed, E> {
    if call.format == 0 {
        return Ok(Printed { count: -1, missing: None, misfit: None });
    }
    let text = c_string(call.format, &mut read)?;
    let start = out.len();
    let call = Call { stores: if call.arguments == 0 { Stores { narrow: 0, wide: 0 } } else { call.stores }, ..call };
    let printed = Printed { count: 0, missing: None, misfit: None };
    let mut buffer = ArgumentBuffer { read, call, offset: 0, printed, words_read: 0 };
    crate::format(&text, &mut buffer, out).inspect_err(|_| out.truncate(start))?;
    // A compiler may store two 32-bit arguments as one 64-bit value, but then the format leaves no such word unread.
    let leaves_words = call.stores.wide & !call.stores.narrow & !buffer.words_read != 0;
    let misfit = buffer.printed.misfit.filter(|misfit| misfit.wanted_bits == 64 || leaves_words);
    Ok(Printed { misfit, ..buffer.printed })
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

struct ArgumentBuffer<R> {
    read: R,
    call: Call,
    offset: u64,
    printed: Printed,
    /// A mask of the words that the format has read, among the first 64.
    words_read: u64,
}

impl<E, R: FnMut(u64, &mut [u8]) -> Result<usize, E>> ArgumentBuffer<R> {
    fn load(&mut self, address: u64, size: usize) -> Result<u64, E> {
        let mut bytes = [0; 8];
        let mut filled = 0;
        while filled < size {
            filled += (self.read)(address.wrapping_add(filled as u64), &mut bytes[filled..size])?;
        }
        Ok(u64::from_le_bytes(bytes))
    }

    fn append_wide_string(&mut self, mut address: u64, limit: usize, out: &mut Vec<u8>) -> Result<(), E> {
        let end = out.len().saturating_add(limit);
        while out.len() < end {
            let code = self.load(address, 4)?;
            let before = out.len();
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

impl<E, R: FnMut(u64, &mut [u8]) -> Result<usize, E>> Arguments for ArgumentBuffer<R> {
    type Error = E;

    fn next(&mut self, kind: Kind) -> Result<u64, E> {
        let size = if kind == Kind::Int { 4 } else { 8 };
        let offset = self.offset.next_multiple_of(size);
        self.offset = offset + size;
        self.printed.count = self.printed.count.saturating_add(1);
        let value = self.load(self.call.arguments.wrapping_add(offset), size as usize);
        let words = offset / 4..self.offset / 4;
        self.words_read |= words.clone().filter(|&word| word < 64).fold(0, |mask, word| mask | 1 << word);
        let stored = words.map(|word| self.call.stores.at(word));
        if stored.clone().all(|(narrow, wide)| narrow || wide) {
            let fits = stored.clone().all(|(narrow, wide)| if size == 4 { narrow } else { wide });
            if !fits && self.printed.missing.is_none() {
                self.printed.misfit.get_or_insert(Misfit { number: self.printed.count, wanted_bits: 8 * size as u32 });
            }
            return value;
        }
        self.printed.missing.get_or_insert(self.printed.count);
        Ok(value.unwrap_or(0))
    }

    fn string(&mut self, wide: bool, limit: usize, out: &mut Vec<u8>) -> Result<bool, E> {
        let outcome = match self.next(Kind::Pointer)? {
            0 => return Ok(false),
            address if wide => self.append_wide_string(address, limit, out),
            address => append_string(address, limit, &mut self.read, out),
        };
        if outcome.is_err() && self.printed.missing.is_some() { Ok(false) } else { outcome.map(|()| true) }
    }
}
