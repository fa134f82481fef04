//! Which bits of memory have never been given a value.

use std::ops::Range;

use super::bytes::{ByteSet, PAGE, pages};

/// Splits a range of offsets at page boundaries. Yields each page's index, and the range within the page.
#[inline(always)]
fn pieces(range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    pages(range.start as u64..range.end as u64).map(|(page, range)| (page as usize, range))
}

/// Up to 16 bytes as one little-endian number.
#[inline(always)]
pub fn gather(bytes: &[u8]) -> u128 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte)),
    }
}

#[derive(Clone)]
enum Page {
    Undefined,
    Defined,
    /// A set bit for each undefined bit, and the number of bytes that have any.
    Mixed(Box<[u8]>, u32),
}

/// The undefined bits of one region. Only a page that is partly defined has a bitmap.
pub struct Definedness {
    pages: Vec<Page>,
    size: usize,
    /// The pages before this are known to be defined.
    defined_pages: usize,
}

impl Definedness {
    pub fn defined(size: usize) -> Self {
        Definedness { pages: vec![Page::Defined; size.div_ceil(PAGE)], size, defined_pages: 0 }
    }

    pub fn is_page_defined(&self, page: usize) -> bool {
        matches!(self.pages[page], Page::Defined)
    }

    /// The bytes of a page that have an undefined bit, if there are any.
    pub fn undefined_bytes(&self, page: usize) -> Option<ByteSet> {
        match &self.pages[page] {
            Page::Defined => None,
            Page::Undefined => Some(ByteSet::of(0..self.length_of(page))),
            Page::Mixed(bits, _) => {
                let mut set = ByteSet::EMPTY;
                for (word, chunk) in set.0.iter_mut().zip(bits.chunks(64)) {
                    *word = chunk.iter().rev().fold(0, |word, &bits| word << 1 | u64::from(bits != 0));
                }
                Some(set)
            }
        }
    }

    /// Whether every bit is defined.
    #[inline(always)]
    pub fn is_all_defined(&mut self) -> bool {
        while let Some(Page::Defined) = self.pages.get(self.defined_pages) {
            self.defined_pages += 1;
        }
        self.defined_pages == self.pages.len()
    }

    /// Whether every bit of `range` is defined.
    #[inline(always)]
    pub fn is_defined(&self, range: Range<usize>) -> bool {
        pieces(range).all(|(page, range)| match &self.pages[page] {
            Page::Defined => true,
            Page::Undefined => false,
            Page::Mixed(bits, _) => bits[range].iter().fold(0, |any, bits| any | bits) == 0,
        })
    }

    /// The undefined bits of an access of up to 16 bytes.
    #[inline(always)]
    pub fn load(&self, offset: usize, size: usize) -> u128 {
        if offset % PAGE + size > PAGE {
            return (offset..offset + size).rev().fold(0, |bits, byte| bits << 8 | self.load_in_page(byte, 1));
        }
        self.load_in_page(offset, size)
    }

    #[inline(always)]
    fn load_in_page(&self, offset: usize, size: usize) -> u128 {
        match &self.pages[offset / PAGE] {
            Page::Defined => 0,
            Page::Undefined => u128::MAX >> (128 - 8 * size),
            Page::Mixed(bits, _) => gather(&bits[offset % PAGE..][..size]),
        }
    }

    #[inline(always)]
    pub fn store(&mut self, offset: usize, size: usize, undefined: u128) {
        if self.load(offset, size) != undefined {
            self.write_across_pages(offset, &undefined.to_le_bytes()[..size]);
        }
    }

    #[inline(always)]
    fn write_across_pages(&mut self, offset: usize, mut new: &[u8]) {
        for (page, range) in pieces(offset..offset + new.len()) {
            self.write(page, range.start, new.split_off(..range.len()).unwrap_or_default());
        }
    }

    fn length_of(&self, page: usize) -> usize {
        (self.size - page * PAGE).min(PAGE)
    }

    #[inline(always)]
    fn write(&mut self, index: usize, start: usize, new: &[u8]) {
        self.defined_pages = self.defined_pages.min(index);
        let length = self.length_of(index);
        let page = &mut self.pages[index];
        match page {
            Page::Undefined => *page = Page::Mixed(vec![u8::MAX; length].into(), length as u32),
            Page::Defined => *page = Page::Mixed(vec![0; length].into(), 0),
            Page::Mixed(..) => {}
        }
        let Page::Mixed(bits, count) = page else { return };
        let undefined_bytes = |bytes: &[u8]| bytes.iter().map(|&bits| u32::from(bits != 0)).sum::<u32>();
        let old = &mut bits[start..][..new.len()];
        *count = *count + undefined_bytes(new) - undefined_bytes(old);
        old.copy_from_slice(new);
        if *count == 0 {
            *page = Page::Defined;
        }
    }

    #[inline(always)]
    pub fn fill(&mut self, range: Range<usize>, is_defined: bool) {
        for (page, range) in pieces(range) {
            match (&self.pages[page], is_defined) {
                (Page::Defined, true) | (Page::Undefined, false) => {}
                _ if range.len() < self.length_of(page) => {
                    self.write(page, range.start, &if is_defined { &[0; PAGE] } else { &[u8::MAX; PAGE] }[range]);
                }
                (_, true) => self.pages[page] = Page::Defined,
                (_, false) => {
                    self.pages[page] = Page::Undefined;
                    self.defined_pages = self.defined_pages.min(page);
                }
            }
        }
    }

    /// A copy of the shadow of `range`, for [`Self::paste`].
    pub fn snapshot(&self, range: Range<usize>) -> Snapshot {
        Snapshot(pieces(range).map(|(page, range)| (self.pages[page].clone(), range)).collect())
    }

    pub fn paste(&mut self, mut start: usize, snapshot: &Snapshot) {
        for (source, range) in &snapshot.0 {
            match source {
                Page::Mixed(bits, _) => self.write_across_pages(start, &bits[range.clone()]),
                _ => self.fill(start..start + range.len(), matches!(source, Page::Defined)),
            }
            start += range.len();
        }
    }
}

pub struct Snapshot(Vec<(Page, Range<usize>)>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_byte_for_each_byte() {
        const SIZE: usize = 3 * PAGE + 48;
        let mut shadow = Definedness::defined(SIZE);
        shadow.fill(0..SIZE, false);
        let mut bytes = vec![u8::MAX; SIZE];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let length = random.usize(1..=SIZE) >> random.u8(..8);
            let [start, other] = [(); 2].map(|()| random.usize(..=SIZE - length));
            match random.u8(..4) {
                0 => {
                    let is_defined = random.bool();
                    shadow.fill(start..start + length, is_defined);
                    bytes[start..start + length].fill(if is_defined { 0 } else { u8::MAX });
                }
                1 => {
                    shadow.paste(other, &shadow.snapshot(start..start + length));
                    bytes.copy_within(start..start + length, other);
                }
                _ => {
                    let at = random.usize(..=SIZE - 8);
                    let bits = random.u64(..) & 0xff00_0f00_00ff;
                    shadow.store(at, 8, bits.into());
                    bytes[at..at + 8].copy_from_slice(&bits.to_le_bytes());
                }
            }
            assert!((0..SIZE).step_by(16).all(|at| shadow.load(at, 16).to_le_bytes() == bytes[at..at + 16]));
            assert_eq!(
                shadow.is_defined(other..other + length),
                bytes[other..other + length].iter().all(|&bits| bits == 0)
            );
            assert_eq!(shadow.is_all_defined(), bytes == [0; SIZE]);
        }
    }
}
