//! Reading little-endian fields from the front of a slice.

/// Why a record cannot be read.
pub type Cause = std::borrow::Cow<'static, str>;

#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, count: u64) -> Result<&'a [u8], Cause> {
        let taken = usize::try_from(count).ok().and_then(|count| self.0.split_off(..count));
        taken.ok_or(Cause::Borrowed("the record is shorter than its contents"))
    }

    /// Takes `count` bytes, and skips any padding up to a multiple of 8.
    #[inline]
    pub fn padded(&mut self, count: u64) -> Result<&'a [u8], Cause> {
        let bytes = self.take(count)?;
        self.0 = self.0.get(bytes.len().wrapping_neg() % 8..).unwrap_or_default();
        Ok(bytes)
    }

    /// Text that ends with a NUL and is padded to a multiple of 8.
    #[inline]
    pub fn padded_text(&mut self) -> Result<&'a [u8], Cause> {
        let text = until_nul(self.0)?;
        self.padded(text.len() as u64 + 1).map(|_| text)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Cause> {
        self.take(2).map(|bytes| integer(bytes) as u16)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Cause> {
        self.take(4).map(|bytes| integer(bytes) as u32)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Cause> {
        self.take(8).map(integer)
    }

    #[inline]
    pub fn u32s<const N: usize>(&mut self) -> Result<[u32; N], Cause> {
        let words = self.take(4 * N as u64)?.as_chunks().0;
        Ok(std::array::from_fn(|index| u32::from_le_bytes(words[index])))
    }
}

/// The little-endian integer in the first eight bytes or fewer, zero-extended.
#[inline]
pub fn integer(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    let count = bytes.len().min(8);
    word[..count].copy_from_slice(&bytes[..count]);
    u64::from_le_bytes(word)
}

#[inline]
pub fn until_nul(bytes: &[u8]) -> Result<&[u8], Cause> {
    memchr::memchr(0, bytes).map(|end| &bytes[..end]).ok_or(Cause::Borrowed("a string has no end"))
}

/// Appends a string argument as [`Arguments::string`](crate::Arguments::string) does.
#[inline]
pub fn append<E>(text: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<bool, E> {
    out.extend_from_slice(&text[..text.len().min(limit)]);
    Ok(true)
}
