//! The latest accesses to each word of memory: one plain write, and two of any other sort.

use std::ops::Range;

use lanescope_engine::{WARP, WARPS};
use lanescope_ir::Scope;

use super::{PAGE, pieces};

const WORD: usize = 4;

/// One access to one word. From the top: its time, its site, its thread, its nature, and a bit for each byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

impl Stamp {
    const BYTES: u64 = 0xf;
    const WRITES: u64 = 1 << 4;
    /// It is indivisible for the other threads of its block, and of the device.
    const STRONG: u64 = 1 << 5;
    const STRONG_EVERYWHERE: u64 = 1 << 6;
    /// Without `STRONG`, that bit says that its whole warp has written the same.
    const UNISON: u64 = Self::STRONG_EVERYWHERE;
    const THREAD: u32 = 7;
    const SITE: u32 = 17;
    const TIME: u32 = 36;
    const THREAD_BITS: u64 = (1 << Self::SITE) - (1 << Self::THREAD);
    const WARP_BITS: u64 = (1 << Self::SITE) - ((WARP as u64) << Self::THREAD);
    pub const SITES: usize = 1 << (Self::TIME - Self::SITE);
    /// The time of an access that is still in flight.
    pub const NEVER: u64 = u64::MAX >> Self::TIME;

    pub const fn at(time: u64) -> Stamp {
        Stamp(time << Self::TIME)
    }

    pub fn of(self, site: u32, writes: bool, scope: Option<Scope>) -> Stamp {
        let strength = match scope {
            None => 0,
            Some(Scope::Block) => Self::STRONG,
            Some(Scope::Device) => Self::STRONG | Self::STRONG_EVERYWHERE,
        };
        Stamp(self.0 | u64::from(site) << Self::SITE | strength | (u64::from(writes) * Self::WRITES))
    }

    #[inline(always)]
    pub fn by(self, thread: u32) -> Stamp {
        Stamp(self.0 | u64::from(thread) << Self::THREAD)
    }

    #[inline(always)]
    pub fn in_unison(self, is_so: bool) -> Stamp {
        Stamp(self.0 | (u64::from(is_so) * Self::UNISON))
    }

    pub fn is_in_unison(self) -> bool {
        self.0 & (Self::STRONG | Self::UNISON) == Self::UNISON
    }

    /// The same access by a later thread.
    #[inline(always)]
    fn later(self, threads: usize) -> Stamp {
        Stamp(self.0 + ((threads as u64) << Self::THREAD))
    }

    #[inline(always)]
    fn is_plain_write(self) -> bool {
        self.0 & (Self::WRITES | Self::STRONG) == Self::WRITES
    }

    pub fn time(self) -> u64 {
        self.0 >> Self::TIME
    }

    pub fn site(self) -> u32 {
        (self.0 >> Self::SITE) as u32 % Self::SITES as u32
    }

    #[inline(always)]
    pub fn thread(self) -> u32 {
        ((self.0 & Self::THREAD_BITS) >> Self::THREAD) as u32
    }

    pub fn writes(self) -> bool {
        self.0 & Self::WRITES != 0
    }

    /// The narrower of two accesses' scopes, if both have one.
    pub fn common_scope(self, other: Stamp) -> Option<Scope> {
        let both = self.0 & other.0;
        (both & Self::STRONG != 0).then_some(if both & Self::STRONG_EVERYWHERE != 0 {
            Scope::Device
        } else {
            Scope::Block
        })
    }

    #[inline(always)]
    fn differs_only_in_bytes(self, other: Stamp) -> bool {
        self.0 ^ other.0 <= Self::BYTES
    }
}

/// What can be seen at a glance to come before the accesses of one group of threads.
#[derive(Default)]
pub struct Horizon {
    /// Every stamp below this.
    pub settled: Stamp,
    /// The stamps from here on are of this block.
    pub own: Stamp,
    /// The latest barrier of the block, and that of each warp of the group.
    pub block: Stamp,
    pub warps: [Stamp; WARPS],
    /// Two accesses that both have at least this scope need no look.
    pub atomic: Option<Scope>,
}

impl Horizon {
    /// The latest barrier of the warp that makes `new`.
    #[inline(always)]
    fn floor(&self, new: Stamp) -> Stamp {
        self.warps[new.thread() as usize / WARP % WARPS]
    }

    #[inline(always)]
    fn orders(&self, old: Stamp, new: Stamp) -> bool {
        old < self.settled || self.orders_with(self.floor(new), old, new)
    }

    /// It has no branches, so that loops over it vectorise.
    #[inline(always)]
    fn orders_with(&self, floor: Stamp, old: Stamp, new: Stamp) -> bool {
        let shares = |bits: u64| (old.0 ^ new.0) & bits == 0;
        let is_own_past = shares(Stamp::THREAD_BITS) & (old.0 < Stamp::at(Stamp::NEVER).0);
        let is_behind = (old.0 < self.block.0) | shares(Stamp::WARP_BITS) & (old.0 < floor.0);
        (old.0 < self.settled.0) | (old.0 >= self.own.0) & (is_own_past | is_behind)
    }

    #[inline(always)]
    fn conflicts(&self, old: Stamp, new: Stamp) -> bool {
        let atomic = match self.atomic {
            None => u64::MAX,
            Some(Scope::Block) => Stamp::STRONG,
            Some(Scope::Device) => Stamp::STRONG | Stamp::STRONG_EVERYWHERE,
        };
        let both = old.0 & new.0;
        ((old.0 | new.0) & Stamp::WRITES != 0) & (both & Stamp::BYTES != 0) & (both & atomic != atomic)
    }
}

/// Two accesses that conflict, and may not be in order.
#[derive(PartialEq, Eq)]
pub struct Suspect {
    pub old: Stamp,
    pub new: Stamp,
    /// Of the first byte that they share.
    pub offset: usize,
}

/// A stamp for each word, three times over. A plane is empty until it is needed.
type Page = [Box<[Stamp]>; 3];

pub struct History {
    pages: Vec<Option<Box<Page>>>,
    size: usize,
    era: u64,
}

#[inline(always)]
fn opened(plane: &mut Box<[Stamp]>, words: usize) -> &mut [Stamp] {
    if plane.is_empty() {
        *plane = vec![Stamp::default(); words].into();
    }
    plane
}

impl History {
    pub fn new(size: usize) -> Self {
        History { pages: vec![None; size.div_ceil(PAGE)], size, era: 0 }
    }

    /// Forgets the stamps of any other era.
    pub fn enter(&mut self, era: u64) {
        if self.era != era {
            *self = History { era, ..History::new(self.size) };
        }
    }

    /// Records an access to any range.
    pub fn record_range(&mut self, start: usize, size: usize, new: Stamp, horizon: &Horizon, out: &mut Vec<Suspect>) {
        for word in (start / WORD * WORD..start + size).step_by(WORD) {
            let from = start.max(word);
            self.record(from, (start + size).min(word + WORD) - from, new, horizon, out);
        }
    }

    /// Records aligned accesses that lie end to end, by `count` neighbours in a warp. `first` is the lowest one's.
    #[inline(always)]
    pub fn record_run(
        &mut self,
        offset: usize,
        size: usize,
        count: usize,
        first: Stamp,
        horizon: &Horizon,
        out: &mut Vec<Suspect>,
    ) {
        if count > 1 && size >= WORD && self.try_slices(offset..offset + count * size, size, first, horizon) {
            return;
        }
        for lane in 0..count {
            self.record(offset + lane * size, size, first.later(lane), horizon, out);
        }
    }

    /// Records a run of whole words in loops that vectorise, unless any of them needs a closer look.
    #[inline(always)]
    fn try_slices(&mut self, range: Range<usize>, size: usize, first: Stamp, horizon: &Horizon) -> bool {
        let index = range.start / PAGE;
        let words = range.start % PAGE / WORD..(range.start % PAGE + range.len()) / WORD;
        let length = self.words_in(index);
        if words.end > length {
            return false;
        }
        let page = self.pages[index].get_or_insert_with(Box::default);
        let shift = (size / WORD).ilog2();
        let new = |word: usize| Stamp(first.later(word >> shift).0 | Stamp::BYTES);
        let floor = horizon.floor(first);
        let mut suspects = 0;
        let mut unordered = [0; 3];
        for (plane, unordered) in page.iter().zip(&mut unordered) {
            for (word, &old) in plane.get(words.clone()).unwrap_or_default().iter().enumerate() {
                let is_open = !horizon.orders_with(floor, old, new(word));
                *unordered += usize::from(is_open);
                suspects += usize::from(is_open & horizon.conflicts(old, new(word)));
            }
        }
        if suspects > 0 {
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
                for (word, stamp) in opened(plane, length)[words].iter_mut().enumerate() {
                    *stamp = new(word);
                }
            }
            _ => {
                let pairs = early[words.clone()].iter_mut().zip(&mut opened(late, length)[words]);
                for (word, (early, late)) in pairs.enumerate() {
                    let is_ordered = horizon.orders_with(floor, *early, new(word));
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
    fn record(&mut self, offset: usize, size: usize, new: Stamp, horizon: &Horizon, out: &mut Vec<Suspect>) {
        let new = Stamp(new.0 | ((1 << size.min(WORD)) - 1) << (offset % WORD));
        let length = self.words_in(offset / PAGE);
        let page = self.pages[offset / PAGE].get_or_insert_with(Box::default);
        for step in 0..size.div_ceil(WORD) {
            let word = offset % PAGE / WORD + step;
            let olds = [0, 1, 2].map(|plane| page[plane].get(word).copied().unwrap_or_default());
            for old in olds {
                if old >= horizon.settled && horizon.conflicts(old, new) && !horizon.orders(old, new) {
                    let byte = (old.0 & new.0).trailing_zeros() as usize;
                    out.push(Suspect { old, new, offset: (offset / WORD + step) * WORD + byte });
                }
            }
            let merged =
                |old: Stamp, stamp: Stamp| Stamp(stamp.0 | if old.differs_only_in_bytes(stamp) { old.0 } else { 0 });
            let mut other = new;
            if new.is_plain_write() {
                opened(&mut page[0], length)[word] = merged(olds[0], new);
                // A write to other bytes of the word still counts.
                other = olds[0];
                if other < horizon.settled || other.0 & !new.0 & Stamp::BYTES == 0 || other.differs_only_in_bytes(new) {
                    continue;
                }
            }
            // The first of several unordered accesses stays, since a later writer is least likely to come after it.
            let plane = if horizon.orders(olds[1], new) { 1 } else { 2 };
            opened(&mut page[plane], length)[word] = merged(olds[plane], other);
        }
    }

    /// Gives a time to the accesses that `thread` has in flight.
    pub fn complete(&mut self, offset: usize, size: usize, thread: u32, now: Stamp) {
        for (page, bytes) in pieces(offset..offset + size) {
            let words = bytes.start / WORD..bytes.end.div_ceil(WORD);
            let planes = self.pages[page].iter_mut().flat_map(|page| page.iter_mut());
            for stamp in planes.flat_map(|plane| plane.get_mut(words.clone()).unwrap_or_default()) {
                if stamp.time() == Stamp::NEVER && stamp.thread() == thread {
                    stamp.0 = stamp.0 & !Stamp::at(Stamp::NEVER).0 | now.0;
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
        let mut horizon = Horizon { settled: Stamp::at(1), ..Horizon::default() };
        for time in 1..5000 {
            match random.u8(..12) {
                0 => horizon.settled = Stamp::at(time),
                1 => horizon.own = Stamp::at(time),
                2 | 3 => horizon.block = Stamp::at(time),
                4 => horizon.warps[0] = Stamp::at(time),
                _ => {}
            }
            let size = 1 << random.u8(..5);
            let count = random.usize(1..=16);
            let offset = random.usize(PAGE - 256..=SIZE - count * size) / size * size;
            let scope = [None, None, Some(Scope::Block)][random.usize(..3)];
            let first = Stamp::at(time).of(1, random.bool(), scope).by(random.u32(..4) * 16);
            let [mut found, mut expected] = [Vec::new(), Vec::new()];
            whole.record_run(offset, size, count, first, &horizon, &mut found);
            (0..count).for_each(|at| singly.record(offset + at * size, size, first.later(at), &horizon, &mut expected));
            assert!(found == expected && whole.pages == singly.pages, "at time {time}");
        }
    }
}
