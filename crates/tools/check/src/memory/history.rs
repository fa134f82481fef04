//! The race detector's shadow memory: the latest accesses to each 4-byte word, as in ThreadSanitizer.
//!
//! Each word has three shadow cells, kept in three planes so that neighbouring words form slices:
//!
//! | Plane | Holds |
//! |---|---|
//! | 0 | the latest plain write |
//! | 1 | a read or a strong access, which stays until one comes that is known to be ordered after it |
//! | 2 | the latest such access that could not replace plane 1 |
//!
//! A plain write that is displaced by a write to other bytes of its word moves to plane 1 or 2.
//!
//! A new access is compared with all three cells by [`HappensBeforeBounds`], a fast test that uses no vector clocks.
//! The test never orders two accesses that happens-before does not. Pairs that it leaves open come out as
//! [`Conflict`]s, for the exact test in `launch/race.rs`.
//!
//! With more than two unordered readers, some are forgotten. So a race is missed if a write is ordered after the two
//! remembered reads but not after a third.

use std::ops::Range;

use lanescope_engine::{WARP, WARPS};
use lanescope_ir::Scope;

use super::{PAGE, pieces};

const WORD: usize = 4;

/// One access to one word. From the top bit down: time, stack id, thread, flags, and a bit for each byte.
///
/// The time is on top, so cells compare by time. The empty cell is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShadowCell(u64);

impl ShadowCell {
    const BYTES: u64 = 0xf;
    const WRITES: u64 = 1 << 4;
    /// The access is strong (atomic, in effect) at least at block scope.
    const STRONG: u64 = 1 << 5;
    /// With `STRONG`, the access is strong at device scope.
    const DEVICE_SCOPE: u64 = 1 << 6;
    /// Without `STRONG`, the same bit says that every live lane of the warp stored this value to this address.
    const WARP_UNIFORM: u64 = Self::DEVICE_SCOPE;
    const THREAD_SHIFT: u32 = 7;
    const STACK_SHIFT: u32 = 17;
    const TIME_SHIFT: u32 = 36;
    const THREAD_BITS: u64 = (1 << Self::STACK_SHIFT) - (1 << Self::THREAD_SHIFT);
    const WARP_BITS: u64 = (1 << Self::STACK_SHIFT) - ((WARP as u64) << Self::THREAD_SHIFT);
    pub const STACK_IDS: usize = 1 << (Self::TIME_SHIFT - Self::STACK_SHIFT);
    /// The time of an async access that has not been waited for. It is above every barrier's time.
    pub const IN_FLIGHT: u64 = u64::MAX >> Self::TIME_SHIFT;

    pub const fn at(time: u64) -> ShadowCell {
        ShadowCell(time << Self::TIME_SHIFT)
    }

    /// Adds the stack id and the flags. `scope` is `None` for a plain access.
    pub fn with_access(self, stack_id: u32, writes: bool, scope: Option<Scope>) -> ShadowCell {
        let strength = match scope {
            None => 0,
            Some(Scope::Block) => Self::STRONG,
            Some(Scope::Device) => Self::STRONG | Self::DEVICE_SCOPE,
        };
        ShadowCell(self.0 | u64::from(stack_id) << Self::STACK_SHIFT | strength | (u64::from(writes) * Self::WRITES))
    }

    #[inline(always)]
    pub fn with_thread(self, thread: u32) -> ShadowCell {
        ShadowCell(self.0 | u64::from(thread) << Self::THREAD_SHIFT)
    }

    #[inline(always)]
    pub fn with_warp_uniform(self, is_uniform: bool) -> ShadowCell {
        ShadowCell(self.0 | (u64::from(is_uniform) * Self::WARP_UNIFORM))
    }

    pub fn is_warp_uniform(self) -> bool {
        self.0 & (Self::STRONG | Self::WARP_UNIFORM) == Self::WARP_UNIFORM
    }

    /// This access, as made by a thread whose number is higher by `threads`.
    #[inline(always)]
    fn offset_thread(self, threads: usize) -> ShadowCell {
        ShadowCell(self.0 + ((threads as u64) << Self::THREAD_SHIFT))
    }

    #[inline(always)]
    fn is_plain_write(self) -> bool {
        self.0 & (Self::WRITES | Self::STRONG) == Self::WRITES
    }

    pub fn time(self) -> u64 {
        self.0 >> Self::TIME_SHIFT
    }

    pub fn stack_id(self) -> u32 {
        (self.0 >> Self::STACK_SHIFT) as u32 % Self::STACK_IDS as u32
    }

    #[inline(always)]
    pub fn thread(self) -> u32 {
        ((self.0 & Self::THREAD_BITS) >> Self::THREAD_SHIFT) as u32
    }

    pub fn writes(self) -> bool {
        self.0 & Self::WRITES != 0
    }

    /// The narrower of two accesses' scopes, if both have one.
    pub fn common_scope(self, other: ShadowCell) -> Option<Scope> {
        let both = self.0 & other.0;
        (both & Self::STRONG != 0).then_some(if both & Self::DEVICE_SCOPE != 0 { Scope::Device } else { Scope::Block })
    }

    #[inline(always)]
    fn differs_only_in_bytes(self, other: ShadowCell) -> bool {
        self.0 ^ other.0 <= Self::BYTES
    }
}

/// Bounds for the fast ordering test: earlier accesses that plainly happen before those of one group of threads.
#[derive(Default)]
pub struct HappensBeforeBounds {
    /// Every cell below this is ordered, whoever made it.
    pub ordered_before: ShadowCell,
    /// Cells from here on were made by the running thread block.
    pub block_start: ShadowCell,
    /// The time of the thread block's latest barrier.
    pub block: ShadowCell,
    /// The time of the latest barrier of each warp of the group.
    pub warps: [ShadowCell; WARPS],
    /// Two accesses that are both strong at this scope or a wider one do not conflict.
    pub atomic: Option<Scope>,
}

impl HappensBeforeBounds {
    /// The latest barrier of the warp that makes `new`.
    #[inline(always)]
    fn floor(&self, new: ShadowCell) -> ShadowCell {
        self.warps[new.thread() as usize / WARP % WARPS]
    }

    /// Whether `old` is known to happen before `new`.
    #[inline(always)]
    fn orders(&self, old: ShadowCell, new: ShadowCell) -> bool {
        old < self.ordered_before || self.orders_with(self.floor(new), old, new)
    }

    /// Like `orders`, given the `floor` of the warp. The test has no branches, so that loops over it vectorise.
    #[inline(always)]
    fn orders_with(&self, floor: ShadowCell, old: ShadowCell, new: ShadowCell) -> bool {
        let shares = |bits: u64| (old.0 ^ new.0) & bits == 0;
        let is_own_past = shares(ShadowCell::THREAD_BITS) & (old.0 < ShadowCell::at(ShadowCell::IN_FLIGHT).0);
        let is_behind = (old.0 < self.block.0) | shares(ShadowCell::WARP_BITS) & (old.0 < floor.0);
        (old.0 < self.ordered_before.0) | (old.0 >= self.block_start.0) & (is_own_past | is_behind)
    }

    /// Whether the accesses share a byte, at least one writes, and they are not both atomic.
    #[inline(always)]
    fn conflicts(&self, old: ShadowCell, new: ShadowCell) -> bool {
        let atomic = match self.atomic {
            None => u64::MAX,
            Some(Scope::Block) => ShadowCell::STRONG,
            Some(Scope::Device) => ShadowCell::STRONG | ShadowCell::DEVICE_SCOPE,
        };
        let both = old.0 & new.0;
        ((old.0 | new.0) & ShadowCell::WRITES != 0) & (both & ShadowCell::BYTES != 0) & (both & atomic != atomic)
    }
}

/// Two conflicting accesses that the fast test could not order.
#[derive(PartialEq, Eq)]
pub struct Conflict {
    pub old: ShadowCell,
    pub new: ShadowCell,
    /// The offset of the first byte that the accesses share.
    pub offset: usize,
}

/// The three planes of a page, each with a cell for every word. A plane is empty until it is needed.
type Page = [Box<[ShadowCell]>; 3];

pub struct History {
    pages: Vec<Option<Box<Page>>>,
    size: usize,
    era: u64,
}

#[inline(always)]
fn allocated_plane(plane: &mut Box<[ShadowCell]>, words: usize) -> &mut [ShadowCell] {
    if plane.is_empty() {
        *plane = vec![ShadowCell::default(); words].into();
    }
    plane
}

impl History {
    pub fn new(size: usize) -> Self {
        History { pages: vec![None; size.div_ceil(PAGE)], size, era: 0 }
    }

    /// Forgets all cells if they belong to another era.
    pub fn enter_era(&mut self, era: u64) {
        if self.era != era {
            *self = History { era, ..History::new(self.size) };
        }
    }

    /// Records an access to any range.
    pub fn record_range(
        &mut self,
        start: usize,
        size: usize,
        new: ShadowCell,
        bounds: &HappensBeforeBounds,
        out: &mut Vec<Conflict>,
    ) {
        for word in (start / WORD * WORD..start + size).step_by(WORD) {
            let from = start.max(word);
            self.record(from, (start + size).min(word + WORD) - from, new, bounds, out);
        }
    }

    /// Records adjacent aligned accesses by `count` consecutive lanes of a warp. `first` is the lowest lane's cell.
    #[inline(always)]
    pub fn record_run(
        &mut self,
        offset: usize,
        size: usize,
        count: usize,
        first: ShadowCell,
        bounds: &HappensBeforeBounds,
        out: &mut Vec<Conflict>,
    ) {
        if count > 1 && size >= WORD && self.try_slices(offset..offset + count * size, size, first, bounds) {
            return;
        }
        for lane in 0..count {
            self.record(offset + lane * size, size, first.offset_thread(lane), bounds, out);
        }
    }

    /// Records a run of whole words in loops that vectorise. Returns false, with nothing recorded, if the run leaves
    /// its page or any word has a conflict.
    #[inline(always)]
    fn try_slices(
        &mut self,
        range: Range<usize>,
        size: usize,
        first: ShadowCell,
        bounds: &HappensBeforeBounds,
    ) -> bool {
        let index = range.start / PAGE;
        let words = range.start % PAGE / WORD..(range.start % PAGE + range.len()) / WORD;
        let length = self.words_in(index);
        if words.end > length {
            return false;
        }
        let page = self.pages[index].get_or_insert_with(Box::default);
        let shift = (size / WORD).ilog2();
        let new = |word: usize| ShadowCell(first.offset_thread(word >> shift).0 | ShadowCell::BYTES);
        let floor = bounds.floor(first);
        let mut conflicts = 0;
        let mut unordered = [0; 3];
        for (plane, unordered) in page.iter().zip(&mut unordered) {
            for (word, &old) in plane.get(words.clone()).unwrap_or_default().iter().enumerate() {
                let is_unordered = !bounds.orders_with(floor, old, new(word));
                *unordered += usize::from(is_unordered);
                conflicts += usize::from(is_unordered & bounds.conflicts(old, new(word)));
            }
        }
        if conflicts > 0 {
            return false;
        }
        let [writes, early, late] = &mut **page;
        match unordered[1] {
            count if first.is_plain_write() || count == 0 || count == words.len() => {
                let plane = if first.is_plain_write() {
                    writes
                } else if count == 0 {
                    early
                } else {
                    late
                };
                for (word, cell) in allocated_plane(plane, length)[words].iter_mut().enumerate() {
                    *cell = new(word);
                }
            }
            _ => {
                let pairs = early[words.clone()].iter_mut().zip(&mut allocated_plane(late, length)[words]);
                for (word, (early, late)) in pairs.enumerate() {
                    let is_ordered = bounds.orders_with(floor, *early, new(word));
                    (*early, *late) = if is_ordered { (new(word), *late) } else { (*early, new(word)) };
                }
            }
        }
        true
    }

    #[inline(always)]
    fn words_in(&self, page: usize) -> usize {
        (self.size - page * PAGE).min(PAGE).div_ceil(WORD)
    }

    /// Records an aligned access, or one within a word.
    #[inline(always)]
    fn record(
        &mut self,
        offset: usize,
        size: usize,
        new: ShadowCell,
        bounds: &HappensBeforeBounds,
        out: &mut Vec<Conflict>,
    ) {
        let new = ShadowCell(new.0 | ((1 << size.min(WORD)) - 1) << (offset % WORD));
        let length = self.words_in(offset / PAGE);
        let page = self.pages[offset / PAGE].get_or_insert_with(Box::default);
        for index in 0..size.div_ceil(WORD) {
            let word = offset % PAGE / WORD + index;
            let olds = [0, 1, 2].map(|plane| page[plane].get(word).copied().unwrap_or_default());
            for old in olds {
                if old >= bounds.ordered_before && bounds.conflicts(old, new) && !bounds.orders(old, new) {
                    let byte = (old.0 & new.0).trailing_zeros() as usize;
                    out.push(Conflict { old, new, offset: (offset / WORD + index) * WORD + byte });
                }
            }
            let merged = |old: ShadowCell, cell: ShadowCell| {
                ShadowCell(cell.0 | if old.differs_only_in_bytes(cell) { old.0 } else { 0 })
            };
            let mut other = new;
            if new.is_plain_write() {
                allocated_plane(&mut page[0], length)[word] = merged(olds[0], new);
                // A write to other bytes of the word still counts.
                other = olds[0];
                if other < bounds.ordered_before
                    || other.0 & !new.0 & ShadowCell::BYTES == 0
                    || other.differs_only_in_bytes(new)
                {
                    continue;
                }
            }
            // The first of several unordered accesses stays in plane 1, since a later writer is least likely to be
            // ordered after it.
            let plane = if bounds.orders(olds[1], new) { 1 } else { 2 };
            allocated_plane(&mut page[plane], length)[word] = merged(olds[plane], other);
        }
    }

    /// Gives the time `now` to the async accesses that `thread` has in flight in a range.
    pub fn complete(&mut self, offset: usize, size: usize, thread: u32, now: ShadowCell) {
        for (page, bytes) in pieces(offset..offset + size) {
            let words = bytes.start / WORD..bytes.end.div_ceil(WORD);
            let planes = self.pages[page].iter_mut().flat_map(|page| page.iter_mut());
            for cell in planes.flat_map(|plane| plane.get_mut(words.clone()).unwrap_or_default()) {
                if cell.time() == ShadowCell::IN_FLIGHT && cell.thread() == thread {
                    cell.0 = cell.0 & !ShadowCell::at(ShadowCell::IN_FLIGHT).0 | now.0;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_recorded_as_its_lanes_would_be() {
        const SIZE: usize = PAGE + 512;
        let [mut whole, mut singly] = [SIZE; 2].map(History::new);
        let mut random = fastrand::Rng::with_seed(1);
        let mut bounds = HappensBeforeBounds { ordered_before: ShadowCell::at(1), ..HappensBeforeBounds::default() };
        for time in 1..5000 {
            match random.u8(..12) {
                0 => bounds.ordered_before = ShadowCell::at(time),
                1 => bounds.block_start = ShadowCell::at(time),
                2 | 3 => bounds.block = ShadowCell::at(time),
                4 => bounds.warps[0] = ShadowCell::at(time),
                _ => {}
            }
            let size = 1 << random.u8(..5);
            let count = random.usize(1..=16);
            let offset = random.usize(PAGE - 256..=SIZE - count * size) / size * size;
            let scope = [None, None, Some(Scope::Block)][random.usize(..3)];
            let first = ShadowCell::at(time).with_access(1, random.bool(), scope).with_thread(random.u32(..4) * 16);
            let [mut found, mut expected] = [Vec::new(), Vec::new()];
            whole.record_run(offset, size, count, first, &bounds, &mut found);
            (0..count).for_each(|at| {
                singly.record(offset + at * size, size, first.offset_thread(at), &bounds, &mut expected)
            });
            assert!(found == expected && whole.pages == singly.pages, "at time {time}");
        }
    }
}
