//! Pitched memory: rows of bytes at a fixed distance from each other.

use crate::{Code, Result};

/// `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub width: usize,
    pub height: usize,
}

/// Rows that begin `pitch` bytes apart.
#[derive(Clone, Copy, Debug)]
pub struct Rows<T> {
    pub start: T,
    pub pitch: usize,
}

impl Extent {
    pub fn flat(size: usize) -> Self {
        Self { width: size, height: 1 }
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0
    }

    /// The bytes from the start of the first row to the end of the last.
    pub fn span(self, pitch: usize) -> Result<usize> {
        Code::InvalidPitch.unless(self.width <= pitch)?;
        let last_row = self.height.saturating_sub(1).checked_mul(pitch);
        Ok(last_row.and_then(|start| start.checked_add(self.width)).ok_or(Code::InvalidValue)?)
    }

    /// The target's offset, the source's offset and the size of each range that is contiguous in both.
    pub(crate) fn contiguous_ranges(
        self,
        to_pitch: usize,
        from_pitch: usize,
    ) -> impl Iterator<Item = (usize, usize, usize)> {
        let is_flat = to_pitch == self.width && from_pitch == self.width;
        let (rows, size) = if is_flat { (1, self.width * self.height) } else { (self.height, self.width) };
        (0..rows).map(move |row| (row * to_pitch, row * from_pitch, size))
    }
}
