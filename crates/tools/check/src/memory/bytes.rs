//! Pages, and sets of the bytes of one page.

use std::ops::Range;

pub const PAGE: usize = 4096;
const WORDS: usize = PAGE / u64::BITS as usize;

/// Splits a range of addresses at page boundaries. Yields each page's number, and the range within the page.
#[inline(always)]
pub fn pages(Range { start, end }: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let size = PAGE as u64;
    (start / size..end.div_ceil(size))
        .map(move |page| (page, start.saturating_sub(page * size) as usize..(end - page * size).min(size) as usize))
}

/// Splits a range of bits, which is not empty, at the boundaries of 64-bit words. Yields each word's index and mask.
#[inline(always)]
pub fn word_masks(Range { start, end }: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let first = start / 64;
    let last = (end - 1) / 64;
    (first..last + 1).map(move |word| {
        let from_start = if word == first { u64::MAX << (start % 64) } else { u64::MAX };
        let to_end = if word == last { u64::MAX >> (63 - (end - 1) % 64) } else { u64::MAX };
        (word, from_start & to_end)
    })
}

/// The runs of set bits in `words`. A run that crosses into the next word comes in parts.
fn runs(words: &[u64]) -> impl Iterator<Item = Range<usize>> {
    words.iter().enumerate().flat_map(|(index, &word)| {
        let mut rest = word;
        std::iter::from_fn(move || {
            let start = (rest != 0).then(|| rest.trailing_zeros())?;
            let end = start + (rest >> start).trailing_ones();
            rest &= u64::MAX.checked_shl(end).unwrap_or(0);
            Some(index * 64 + start as usize..index * 64 + end as usize)
        })
    })
}

/// A bit for each byte of a page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByteSet(pub [u64; WORDS]);

impl Default for ByteSet {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl ByteSet {
    pub const EMPTY: ByteSet = ByteSet([0; WORDS]);
    pub const FULL: ByteSet = ByteSet([u64::MAX; WORDS]);

    pub fn of(range: Range<usize>) -> ByteSet {
        let mut set = Self::EMPTY;
        set.insert(range);
        set
    }

    #[inline(always)]
    pub fn insert(&mut self, range: Range<usize>) {
        word_masks(range).for_each(|(word, mask)| self.0[word] |= mask);
    }

    pub fn contains(&self, byte: usize) -> bool {
        self.0[byte / 64] >> (byte % 64) & 1 != 0
    }

    pub fn remove(&mut self, range: Range<usize>) {
        word_masks(range).for_each(|(word, mask)| self.0[word] &= !mask);
    }

    pub fn add(&mut self, other: &ByteSet) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours |= theirs);
    }

    pub fn subtract(&mut self, other: &ByteSet) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours &= !theirs);
    }

    pub fn intersection(&self, other: &ByteSet) -> ByteSet {
        ByteSet(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    pub fn intersects(&self, other: &ByteSet) -> bool {
        self.0.iter().zip(&other.0).fold(0, |any, (ours, theirs)| any | ours & theirs) != 0
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::EMPTY
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn first(&self) -> Option<usize> {
        self.ranges().next().map(|range| range.start)
    }

    /// The ranges of adjacent bytes, in order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let mut parts = runs(&self.0).peekable();
        std::iter::from_fn(move || {
            let mut range = parts.next()?;
            while let Some(next) = parts.next_if(|next| next.start == range.end) {
                range.end = next.end;
            }
            Some(range)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_come_back_as_they_were_inserted() {
        let ranges = [0..1, 2..64, 65..200, 256..320, 4095..4096];
        let mut set = ByteSet::EMPTY;
        ranges.iter().for_each(|range| set.insert(range.clone()));
        assert_eq!(set.ranges().collect::<Vec<_>>(), ranges);
        set.remove(0..300);
        assert_eq!((set.first(), set.count()), (Some(300), 21));
    }
}
