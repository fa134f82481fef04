//! One worker's view of the pages of global memory that tracked instructions touch.

use std::ops::Range;

use foldhash::HashMap;
use lanescope_engine::{Cancel, Verb};

use super::cells::{Cells, Clock, Visit};
use crate::memory::bytes::{ByteSet, PAGE, word_masks};
use crate::plan::Granule;

const ALL_WORDS: Range<usize> = 0..PAGE / 64;

/// What one block, or several, have done in a page. A byte that a block has written is not added to its other sets.
#[derive(Default)]
pub struct Accesses {
    read: ByteSet,
    written: ByteSet,
    updated: ByteSet,
}

impl Accesses {
    /// Adds the accesses of other blocks, and says whether that is free of races.
    pub fn add_unordered(&mut self, other: &Accesses) -> bool {
        self.add_words(other, ALL_WORDS)
    }

    #[inline(always)]
    fn add_words(&mut self, other: &Accesses, words: Range<usize>) -> bool {
        let mut conflicts = 0;
        for word in words {
            conflicts |= self.add_word(word, [other.read.0[word], other.written.0[word], other.updated.0[word]]);
        }
        conflicts == 0
    }

    /// Adds accesses of one kind, and adds the bytes at which they conflict with the others to `contended`.
    pub fn add_bytes(&mut self, verb: Verb, bytes: &ByteSet, contended: &mut ByteSet) {
        let masks = [Verb::Read, Verb::Write, Verb::Atomic].map(|it| if it == verb { u64::MAX } else { 0 });
        for word in ALL_WORDS {
            contended.0[word] |= self.add_word(word, masks.map(|mask| mask & bytes.0[word]));
        }
    }

    /// Returns the bytes at which the new accesses conflict with the old ones.
    #[inline(always)]
    fn add_word(&mut self, word: usize, [read, written, updated]: [u64; 3]) -> u64 {
        let old_writes = self.written.0[word] | self.updated.0[word];
        let conflicts =
            (read | written) & old_writes | (written | updated) & (self.read.0[word] | self.written.0[word]);
        self.read.0[word] |= read;
        self.written.0[word] |= written;
        self.updated.0[word] |= updated;
        conflicts
    }

    /// Whether the value that any of `bytes` had before the launch is used.
    pub fn needs_any_of(&self, bytes: &ByteSet) -> bool {
        self.read.intersects(bytes) || self.updated.intersects(bytes)
    }
}

#[derive(Default)]
struct Page {
    /// The accesses of the worker's finished blocks.
    finished: Accesses,
    /// The page's index in `Pages::open`, if the running block has touched it.
    open: Option<usize>,
}

/// What the running block has done in one page. It is reused for other pages, whose cells are all too old to matter.
struct OpenPage {
    /// The page's index in `Pages::pages`.
    index: usize,
    accesses: Accesses,
    /// The words of `accesses` that may have a bit set.
    dirty: Range<usize>,
    cells: Cells,
}

#[derive(Default)]
pub struct Pages {
    indices: HashMap<u64, usize>,
    /// The entry of `indices` that was used last.
    latest: Option<(u64, usize)>,
    #[expect(clippy::vec_box, reason = "a page is large, and the list grows")]
    pages: Vec<Box<Page>>,
    open: Vec<OpenPage>,
    open_count: usize,
}

impl Pages {
    pub fn finished(&self, page: u64) -> Option<&Accesses> {
        self.indices.get(&page).map(|&index| &self.pages[index].finished)
    }

    /// Drops the cells, between two blocks.
    pub fn forget_cells(&mut self) {
        self.open.clear();
    }

    #[inline(always)]
    fn index_of(&mut self, page: u64) -> usize {
        if let Some((_, index)) = self.latest.filter(|&(latest, _)| latest == page) {
            return index;
        }
        self.look_up(page)
    }

    #[inline(never)]
    fn look_up(&mut self, page: u64) -> usize {
        let index = *self.indices.entry(page).or_insert_with(|| {
            self.pages.push(Box::default());
            self.pages.len() - 1
        });
        self.latest = Some((page, index));
        index
    }

    #[inline(never)]
    fn open(&mut self, granule: Granule, index: usize) -> usize {
        if self.open_count == self.open.len() {
            let cells = Cells::new(PAGE, granule);
            self.open.push(OpenPage { index, accesses: Accesses::default(), dirty: ALL_WORDS, cells });
        }
        let open = &mut self.open[self.open_count];
        open.index = index;
        open.dirty = Range { start: ALL_WORDS.end, end: 0 };
        self.pages[index].open = Some(self.open_count);
        self.open_count += 1;
        self.open_count - 1
    }

    /// Records accesses to `bytes` of `page`.
    #[inline(always)]
    pub fn record(
        &mut self,
        granule: Granule,
        clock: &Clock,
        visit: Visit,
        page: u64,
        bytes: Range<usize>,
    ) -> Result<(), Cancel> {
        let index = self.index_of(page);
        let slot = self.pages[index].open.unwrap_or_else(|| self.open(granule, index));
        let OpenPage { accesses, dirty, cells, .. } = &mut self.open[slot];
        *dirty = dirty.start.min(bytes.start / 64)..dirty.end.max(bytes.end.div_ceil(64));
        for (word, mask) in word_masks(bytes.clone()) {
            let unwritten = mask & !accesses.written.0[word];
            let set = match visit.verb {
                Verb::Read => &mut accesses.read,
                Verb::Write => &mut accesses.written,
                Verb::Atomic => &mut accesses.updated,
            };
            set.0[word] |= unwritten;
        }
        cells.record(clock, visit, bytes)
    }

    /// Whether the running block has written or updated any of `bytes` of `page`.
    pub fn has_changed(&mut self, page: u64, bytes: Range<usize>) -> bool {
        let index = self.index_of(page);
        self.pages[index].open.is_some_and(|slot| {
            let Accesses { written, updated, .. } = &self.open[slot].accesses;
            word_masks(bytes).any(|(word, mask)| (written.0[word] | updated.0[word]) & mask != 0)
        })
    }

    /// Adds the running block to the finished ones, unless it races with one of them.
    #[inline(always)]
    pub fn end_block(&mut self) -> Result<(), Cancel> {
        let mut is_clean = true;
        for OpenPage { index, accesses, dirty, .. } in &mut self.open[..std::mem::take(&mut self.open_count)] {
            let page = &mut self.pages[*index];
            page.open = None;
            is_clean &= page.finished.add_words(accesses, dirty.clone());
            for set in [&mut accesses.read, &mut accesses.written, &mut accesses.updated] {
                set.0.get_mut(dirty.clone()).unwrap_or_default().fill(0);
            }
        }
        if is_clean { Ok(()) } else { Err(Cancel) }
    }
}
