//! The race detector's shadow memory: the accesses of one launch to each 4-byte word.
//!
//! A word has one inline cell for a write and one for a read, and lists for whatever does not fit. An access is
//! forgotten only when that cannot hide a race:
//!
//! - a later access [covers](AccessClass::covers) it, and happens after it, has observed it or has been reported with it; or
//! - an access of the same class is *sealed*: its block has ended without releasing it. Nothing can happen after a
//!   sealed access, so it races with all that the forgotten one would.
//!
//! The second rule keeps the lists short where many blocks read the same word.

use foldhash::HashMap;

use super::order::{Epoch, HappensBefore, IN_FLIGHT};
use super::race::{Path, Site};
use crate::class::AccessClass;

pub const WORD: usize = 4;
const PAGE_WORDS: usize = 1024;
/// A list that is still this long after the quick tests is searched for threads that are in it twice.
const LONG_LIST: usize = 32;

/// One access to one word, by some lanes of one warp. A cell with no bytes is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    time: u32,
    block: u32,
    lanes: u32,
    /// From the top bit down: the site, the warp, and a bit for each byte.
    packed: u32,
}

impl Cell {
    const BYTES: u32 = 0xf;
    const WARP_SHIFT: u32 = 4;
    const SITE_SHIFT: u32 = 9;

    #[inline(always)]
    pub fn new(Epoch { block, warp, lanes, time }: Epoch, site: u32) -> Cell {
        Cell { time, block, lanes, packed: site << Self::SITE_SHIFT | (warp as u32) << Self::WARP_SHIFT }
    }

    #[inline(always)]
    pub fn epoch(self) -> Epoch {
        let warp = (self.packed % (1 << Self::SITE_SHIFT)) >> Self::WARP_SHIFT;
        Epoch { block: self.block, warp: warp as usize, lanes: self.lanes, time: self.time }
    }

    #[inline(always)]
    pub fn site(self) -> usize {
        (self.packed >> Self::SITE_SHIFT) as usize
    }

    #[inline(always)]
    fn bytes(self) -> u32 {
        self.packed & Self::BYTES
    }

    #[inline(always)]
    fn is_empty(self) -> bool {
        self.bytes() == 0
    }

    #[inline(always)]
    fn has_bytes_of(self, other: Cell) -> bool {
        other.bytes() & !self.bytes() == 0
    }

    /// Takes in `new` if the two differ only in their lanes, or only in their bytes.
    #[inline(always)]
    fn absorb(&mut self, new: Cell) -> bool {
        let is_alike = (self.time, self.block) == (new.time, new.block) && self.packed ^ new.packed <= Self::BYTES;
        let fits = is_alike && (self.packed == new.packed || self.lanes == new.lanes);
        if fits {
            self.lanes |= new.lanes;
            self.packed |= new.packed;
        }
        fits
    }
}

/// A block that has started.
pub struct BlockRecord {
    pub number: u64,
    /// The block's accesses after this time are sealed.
    pub sealed_after: u32,
}

impl BlockRecord {
    pub fn running(number: u64) -> Self {
        BlockRecord { number, sealed_after: u32::MAX }
    }
}

#[inline(always)]
fn is_sealed(blocks: &[BlockRecord], cell: Cell) -> bool {
    cell.time > blocks[cell.block as usize].sealed_after
}

/// Two conflicting accesses that lack some ordering.
pub struct Conflict {
    pub old: Cell,
    pub new: Cell,
    /// The lanes of `new` that do not happen after `old`. With none, `new` takes a path that misses `old`.
    pub unordered: u32,
    /// The offset of the first byte that the accesses share.
    pub offset: usize,
}

/// Compares the accesses of one instruction in one region with earlier ones.
pub struct Comparison<'a> {
    pub order: &'a HappensBefore,
    pub sites: &'a [Site],
    pub blocks: &'a [BlockRecord],
    pub class: AccessClass,
    /// Only the running block can reach the memory, and cells of other blocks are left over.
    pub is_private: bool,
    /// The new accesses read shared memory through the async proxy.
    pub needs_proxy_fence: bool,
    /// The new accesses read through a cache that no synchronisation brings up to date.
    pub misses_stores: bool,
    /// The new accesses are atomics that return the old value.
    pub observes: bool,
    pub conflicts: &'a mut Vec<Conflict>,
    /// The offsets of the words that have just got their first list.
    pub spilled: &'a mut Vec<usize>,
}

impl Comparison<'_> {
    /// Whether no later access can race with `old`. A plain store may still lack a proxy fence.
    #[inline(always)]
    fn is_dead(&self, old: Cell, class: AccessClass) -> bool {
        self.is_private && (old.block != self.order.serial || old.time < self.order.floor && !class.is_plain_store())
    }

    /// Whether the new access has observed earlier ones of this class, which PTX's causality order then puts before it.
    /// That is how the last block may reset a counter.
    #[inline(always)]
    fn has_observed(&self, earlier: AccessClass) -> bool {
        self.observes && earlier == self.class
    }

    /// Compares the two, and removes from `old` the bytes that `new` makes needless. Returns whether they race.
    #[inline(always)]
    fn compare(&mut self, old: &mut Cell, new: Cell, word: usize) -> bool {
        let earlier = &self.sites[old.site()];
        if self.is_dead(*old, earlier.class) {
            *old = Cell::default();
        }
        let shared = old.bytes() & new.bytes();
        if shared == 0 {
            return false;
        }
        let is_same_block = old.block == new.block;
        let conflicts = self.class.conflicts(earlier.class, is_same_block);
        let covers = self.class.covers(earlier.class, is_same_block)
            || self.is_private && self.class.writes() && old.time < self.order.floor;
        if !conflicts && covers && self.has_observed(earlier.class) && old.time != IN_FLIGHT {
            old.packed &= !shared;
            return false;
        }
        if !conflicts && !covers {
            return false;
        }
        let unordered = self.order.unordered(old.epoch(), earlier.class, new.epoch());
        let lacks_fence = self.needs_proxy_fence
            && is_same_block
            && earlier.class.is_plain_store()
            && earlier.path != Path::Async
            && !self.order.is_proxy_fenced(old.epoch());
        let is_racing = conflicts && (unordered != 0 || lacks_fence || self.misses_stores);
        if is_racing {
            let offset = word * WORD + shared.trailing_zeros() as usize;
            self.conflicts.push(Conflict { old: *old, new, unordered, offset });
        }
        if covers && (conflicts || unordered != new.lanes) {
            old.packed &= !shared;
        }
        is_racing
    }

    /// Compares `new` with a list whose class it may conflict with. One race is enough to report.
    fn compare_list(&mut self, list: &mut List, new: Cell, word: usize) {
        let covers = self.class.covers(list.class, true);
        let before = self.conflicts.len();
        let mut has_removed = false;
        for old in &mut list.cells {
            let is_racing = self.compare(old, new, word);
            has_removed |= old.is_empty();
            self.conflicts.truncate(before + 1);
            if is_racing && !covers {
                break;
            }
        }
        if has_removed {
            list.cells.retain(|cell| !cell.is_empty());
        }
    }

    /// Makes room in the full list of `new`'s class, so that adding a cell takes constant time on average.
    fn compact(&self, cells: &mut Vec<Cell>, new: Cell) {
        let sealed = cells.iter().copied().find(|&cell| !self.is_private && is_sealed(self.blocks, cell));
        cells.retain(|&old| {
            let is_covered = || {
                new.has_bytes_of(old)
                    && self.class.covers(self.class, old.block == new.block)
                    && self.order.unordered(old.epoch(), self.class, new.epoch()) != new.lanes
            };
            let is_shadowed = sealed.is_some_and(|sealed| sealed != old && sealed.has_bytes_of(old));
            !self.is_dead(old, self.class) && !is_shadowed && !is_covered()
        });
        if cells.len() > LONG_LIST {
            keep_latest_of_each_thread(cells);
        }
        cells.reserve(cells.len());
    }
}

fn keep_latest_of_each_thread(cells: &mut Vec<Cell>) {
    let mut later_lanes = HashMap::<_, u32>::default();
    for cell in cells.iter_mut().rev().filter(|cell| cell.time != IN_FLIGHT) {
        let later = later_lanes.entry((cell.block, cell.epoch().warp, cell.bytes())).or_default();
        cell.lanes &= !*later;
        *later |= cell.lanes;
    }
    cells.retain(|cell| cell.lanes != 0);
}

/// Cells of one word that have one class, oldest first. An access skips the lists that it cannot conflict with.
#[derive(Clone)]
struct List {
    class: AccessClass,
    cells: Vec<Cell>,
}

/// Each slice has an element for every word of a page, or none until one is needed.
#[derive(Clone, Default)]
struct Page {
    /// The inline reads (0) and writes (1).
    planes: [Box<[Cell]>; 2],
    lists: Box<[Vec<List>]>,
}

/// The shadow cells of one region.
pub struct Cells {
    pages: Vec<Option<Box<Page>>>,
    words: usize,
}

#[inline(always)]
fn allocated<T: Clone + Default>(slice: &mut Box<[T]>, length: usize) -> &mut [T] {
    if slice.is_empty() {
        *slice = vec![T::default(); length].into();
    }
    slice
}

/// The words of a range of bytes, each with the bits of its bytes in the range.
#[inline(always)]
fn words(offset: usize, size: usize) -> impl Iterator<Item = (usize, u32)> {
    let end = offset + size;
    (offset / WORD..end.div_ceil(WORD)).map(move |word| {
        let from_start = Cell::BYTES << offset.saturating_sub(word * WORD);
        let to_end = Cell::BYTES >> ((word + 1) * WORD).saturating_sub(end);
        (word, from_start & to_end)
    })
}

impl Cells {
    pub fn new(size: usize) -> Self {
        let words = size.div_ceil(WORD);
        Cells { pages: vec![None; words.div_ceil(PAGE_WORDS)], words }
    }

    /// Compares an access with the earlier ones to its bytes, and remembers it.
    #[inline(always)]
    pub(super) fn record(&mut self, offset: usize, size: usize, access: Cell, comparison: &mut Comparison) {
        for (word, bytes) in words(offset, size) {
            self.record_word(word, Cell { packed: access.packed | bytes, ..access }, comparison);
        }
    }

    #[inline(always)]
    fn record_word(&mut self, word: usize, new: Cell, comparison: &mut Comparison) {
        let length = (self.words - word / PAGE_WORDS * PAGE_WORDS).min(PAGE_WORDS);
        let Page { planes, lists } = &mut **self.pages[word / PAGE_WORDS].get_or_insert_with(Box::default);
        let index = word % PAGE_WORDS;
        let class = comparison.class;
        for old in planes.iter_mut().filter_map(|plane| plane.get_mut(index)).filter(|old| !old.is_empty()) {
            comparison.compare(old, new, word);
        }
        for list in lists.get_mut(index).into_iter().flatten() {
            if class.conflicts(list.class, false) || comparison.has_observed(list.class) {
                comparison.compare_list(list, new, word);
            }
        }

        // Of the lanes of an atomic, the highest updates last, and has observed the others.
        let new = if comparison.observes { Cell { lanes: 1 << new.lanes.ilog2(), ..new } } else { new };
        let inline = &mut allocated(&mut planes[usize::from(class.writes())], length)[index];
        if inline.is_empty() {
            *inline = new;
            return;
        }
        let is_shadowed = |sealed: Cell| {
            is_sealed(comparison.blocks, sealed)
                && sealed.has_bytes_of(new)
                && comparison.sites[sealed.site()].class == class
        };
        if !inline.absorb(new) && !is_shadowed(*inline) {
            add_to_list(&mut allocated(lists, length)[index], new, word, comparison);
        }
    }

    /// Gives the time `now` to the async accesses that `issuer` has in flight in a range.
    pub(super) fn complete(&mut self, offset: usize, size: usize, issuer: Epoch) {
        for (word, _) in words(offset, size) {
            let Some(Page { planes, lists }) = self.pages[word / PAGE_WORDS].as_deref_mut() else { continue };
            let inline = planes.iter_mut().filter_map(|plane| plane.get_mut(word % PAGE_WORDS));
            let listed = lists.get_mut(word % PAGE_WORDS).into_iter().flatten().flat_map(|list| &mut list.cells);
            for cell in inline.chain(listed).filter(|cell| cell.time == IN_FLIGHT) {
                if (cell.block, cell.epoch().warp) == (issuer.block, issuer.warp) && cell.lanes & issuer.lanes != 0 {
                    cell.time = issuer.time;
                }
            }
        }
    }

    /// Frees what a sealed inline cell makes needless in the lists of the word at `offset`.
    pub(super) fn drop_shadowed(&mut self, offset: usize, sites: &[Site], blocks: &[BlockRecord]) {
        let index = offset / WORD % PAGE_WORDS;
        let Some(Page { planes, lists }) = self.pages[offset / WORD / PAGE_WORDS].as_deref_mut() else { return };
        let Some(lists) = lists.get_mut(index) else { return };
        for list in lists.iter_mut() {
            let Some(&inline) = planes[usize::from(list.class.writes())].get(index) else { continue };
            if is_sealed(blocks, inline) && sites[inline.site()].class == list.class {
                list.cells.retain(|&cell| !inline.has_bytes_of(cell));
            }
        }
        lists.retain(|list| !list.cells.is_empty());
        if lists.is_empty() {
            *lists = Vec::new();
        }
    }
}

fn add_to_list(lists: &mut Vec<List>, new: Cell, word: usize, comparison: &mut Comparison) {
    let class = comparison.class;
    let Some(List { cells, .. }) = lists.iter_mut().find(|list| list.class == class) else {
        comparison.spilled.extend(lists.is_empty().then_some(word * WORD));
        lists.reserve_exact(1);
        return lists.push(List { class, cells: vec![new] });
    };
    if cells.last_mut().is_some_and(|last| last.absorb(new)) {
        return;
    }
    if cells.len() == cells.capacity() {
        comparison.compact(cells, new);
    }
    cells.push(new);
}
