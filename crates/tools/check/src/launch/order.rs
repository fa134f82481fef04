//! Happens-before within a launch, as the threads of one thread block know it.
//!
//! Each block has its own logical time, which ticks at each synchronisation. An earlier access happens before what a
//! thread does now if any of these holds:
//!
//! - the same thread made the access;
//! - the access is by the same block or warp, and is older than its floor, the time of its latest full barrier;
//! - the thread has acquired a vector clock in which the access's thread, warp or block has a later time.
//!
//! Barriers of the whole block and of whole warps only raise a floor. Vector clocks are made for fences, flags and
//! partial barriers, so a kernel without those has none. A release fence saves the thread's past in `released`, a
//! strong write joins that into the word's release clock, and a strong read takes the word's clock in.

use foldhash::HashMap;
use lanescope_engine::{MAX_BLOCK_THREADS, Verb, WARP, bits};
use lanescope_ir::{self as ir, Scope};

use crate::class::AccessClass;
use crate::clock::{JoinCache, VectorClock};

pub const BLOCK_WARPS: usize = MAX_BLOCK_THREADS as usize / WARP;
/// The time of an async access that has not been waited for. Nothing happens after it.
pub const IN_FLIGHT: u32 = u32::MAX;
/// The key under which a thread's clock holds the index of its stream clock.
const STREAM_CLOCK: u64 = u64::MAX;

/// What has been released through one word.
#[derive(Clone, Default)]
pub struct Released {
    fenced: VectorClock,
    finished_reads: VectorClock,
}

/// By the address of the word.
pub type ReleaseClocks = HashMap<u64, Released>;

fn thread_key(block: u32, thread: usize) -> u64 {
    u64::from(block) << 11 | thread as u64
}

fn warp_key(block: u32, warp: usize) -> u64 {
    thread_key(block, MAX_BLOCK_THREADS as usize + warp)
}

fn block_key(block: u32) -> u64 {
    warp_key(block, BLOCK_WARPS)
}

/// When an access was made, and by which lanes.
#[derive(Clone, Copy)]
pub struct Epoch {
    /// The block's serial.
    pub block: u32,
    pub warp: usize,
    pub lanes: u32,
    pub time: u32,
}

impl Epoch {
    /// The lanes whose accesses `clock` is after.
    #[inline]
    fn lanes_before(self, clock: &VectorClock) -> u32 {
        let Epoch { block, warp, lanes, time } = self;
        let is_later = |key| u64::from(time) < clock.get(key);
        if clock.is_empty() {
            0
        } else if is_later(block_key(block)) || is_later(warp_key(block, warp)) {
            lanes
        } else {
            bits(lanes)
                .filter(|&lane| is_later(thread_key(block, warp * WARP + lane)))
                .fold(0, |set, lane| set | 1 << lane)
        }
    }
}

/// The vector clocks of a thread, or the join of those of several threads.
#[derive(Clone, Default)]
pub struct ThreadClocks {
    /// Accesses before these times happen before what the thread does now.
    acquired: VectorClock,
    /// Reads before these times had finished when a flag that the thread has seen was stored.
    finished_reads: VectorClock,
    /// What relaxed reads have observed, which the next fence acquires.
    fence_acquire: VectorClock,
    /// The thread's past as of its latest release fence of at least block scope (0), and of device scope (1).
    released: [VectorClock; 2],
}

impl ThreadClocks {
    pub fn join(&mut self, other: &ThreadClocks) {
        self.acquired.join(&other.acquired);
        self.finished_reads.join(&other.finished_reads);
        self.fence_acquire.join(&other.fence_acquire);
        self.released.iter_mut().zip(&other.released).for_each(|(ours, theirs)| ours.join(theirs));
    }

    /// Where a strong read puts what it has seen.
    fn observed(&mut self, acquires: bool) -> &mut VectorClock {
        if acquires { &mut self.acquired } else { &mut self.fence_acquire }
    }

    /// The lanes of an earlier access that happen before what the thread does now.
    #[inline]
    fn known_lanes(&self, earlier: Epoch, class: AccessClass) -> u32 {
        earlier.lanes_before(&self.acquired)
            | if class.writes() { 0 } else { earlier.lanes_before(&self.finished_reads) }
    }
}

/// Some lanes of one warp.
#[derive(Clone, Copy)]
pub struct WarpSubset {
    pub warp: usize,
    pub lanes: u32,
    /// All other lanes of the warp have exited.
    pub is_whole: bool,
}

impl WarpSubset {
    pub fn only(thread: usize) -> Self {
        WarpSubset { warp: thread / WARP, lanes: 1 << (thread % WARP), is_whole: false }
    }

    pub fn threads(self) -> impl Iterator<Item = usize> {
        bits(self.lanes).map(move |lane| self.warp * WARP + lane)
    }
}

#[derive(Default)]
pub struct HappensBefore {
    /// The block's place in the order of starting.
    pub serial: u32,
    pub now: u32,
    /// The time of the thread block's latest full barrier.
    pub floor: u32,
    /// The time of each warp's latest full barrier.
    warp_floors: [u32; BLOCK_WARPS],
    /// The time of each warp's latest shuffle or vote, which its earlier reads are taken to precede.
    pub last_shuffle: [u32; BLOCK_WARPS],
    /// The time of the block's latest release through global memory. No other cluster can learn of later accesses.
    pub last_escape: u32,
    /// What all threads know: the join of their clocks at the latest full barrier.
    block_clocks: ThreadClocks,
    /// What each thread has learnt since that barrier. The list ends after the last warp that has learnt anything.
    threads: Vec<ThreadClocks>,
    has_fenced: bool,
    /// What has been released at block scope.
    release_clocks: ReleaseClocks,
    /// The accesses that happen before a proxy fence of this block.
    proxy_fenced: VectorClock,
    joins: JoinCache,
}

impl HappensBefore {
    pub fn new(serial: u32) -> Self {
        HappensBefore { serial, now: 1, ..HappensBefore::default() }
    }

    /// Gives a time that is later than that of every access so far.
    fn tick(&mut self) -> u32 {
        self.now += 1;
        assert!(self.now < IN_FLIGHT, "a checked block can synchronise at most 2^32 times");
        self.now
    }

    /// The lanes of `later`, which is by this block and now, that do not happen after `earlier`.
    ///
    /// The lanes of a store have all stored the same value, so it is enough to be after one of them.
    #[inline(always)]
    pub fn unordered(&self, earlier: Epoch, class: AccessClass, later: Epoch) -> u32 {
        if earlier.time == IN_FLIGHT {
            return later.lanes;
        }
        let is_same_block = earlier.block == self.serial;
        let is_same_warp = is_same_block && earlier.warp == later.warp;
        if is_same_block && earlier.time < self.floor || is_same_warp && earlier.time < self.warp_floors[later.warp] {
            return 0;
        }
        let own = if is_same_warp { earlier.lanes } else { 0 };
        if own == later.lanes && own.is_power_of_two() {
            return 0;
        }
        let is_enough = |known: u32| if class.verb == Verb::Write { known != 0 } else { known == earlier.lanes };
        let known_to_all = self.block_clocks.known_lanes(earlier, class);
        let is_ordered = |lane: usize| {
            let known = known_to_all | own & 1 << lane;
            let learnt = || self.threads.get(later.warp * WARP + lane).map_or(0, |it| it.known_lanes(earlier, class));
            is_enough(known) || is_enough(known | learnt())
        };
        bits(later.lanes).filter(|&lane| !is_ordered(lane)).fold(0, |set, lane| set | 1 << lane)
    }

    /// Whether an access of another block happens before the exit of this one, all of whose threads have ended.
    pub fn precedes_exit(&mut self, earlier: Epoch) -> bool {
        self.synchronize_block();
        earlier.lanes_before(&self.block_clocks.acquired) == earlier.lanes
    }

    pub fn is_proxy_fenced(&self, store: Epoch) -> bool {
        store.lanes_before(&self.proxy_fenced) != 0
    }

    /// The index of the launch's latest stream clock that all of `subset` have acquired.
    pub fn stream_clock(&self, subset: WarpSubset) -> u32 {
        let own =
            |thread| self.threads.get(thread).map_or(0, |clocks: &ThreadClocks| clocks.acquired.get(STREAM_CLOCK));
        subset.threads().map(own).min().unwrap_or(0).max(self.block_clocks.acquired.get(STREAM_CLOCK)) as u32
    }

    fn clocks_mut(&mut self, thread: usize) -> &mut ThreadClocks {
        if thread >= self.threads.len() {
            self.threads.resize((thread + 1).next_multiple_of(WARP), ThreadClocks::default());
        }
        &mut self.threads[thread]
    }

    /// The join of the clocks of the lanes in `subset`.
    fn joined(&self, subset: WarpSubset) -> ThreadClocks {
        let mut joined = ThreadClocks::default();
        subset.threads().filter_map(|thread| self.threads.get(thread)).for_each(|member| joined.join(member));
        joined
    }

    /// The join of the clocks of the lanes in `subset`, with all that they have done so far as acquired.
    pub fn past(&mut self, subset: WarpSubset) -> ThreadClocks {
        let now = self.tick();
        let mut past = self.joined(subset);
        self.joins.join(&mut past.acquired, &self.block_clocks.acquired);
        past.acquired.raise(block_key(self.serial), self.floor.into());
        let warp_time = if subset.is_whole { now } else { self.warp_floors[subset.warp] };
        past.acquired.raise(warp_key(self.serial, subset.warp), warp_time.into());
        for thread in subset.threads().filter(|_| !subset.is_whole) {
            past.acquired.raise(thread_key(self.serial, thread), now.into());
        }
        past
    }

    /// Joins `clocks` into the clocks of each lane in `subset`.
    pub fn acquire(&mut self, subset: WarpSubset, clocks: &ThreadClocks) {
        subset.threads().for_each(|thread| self.clocks_mut(thread).join(clocks));
    }

    /// A barrier of the whole thread block.
    pub fn synchronize_block(&mut self) {
        self.floor = self.tick();
        self.threads.drain(..).for_each(|thread| self.block_clocks.join(&thread));
    }

    /// A barrier of some lanes of a warp, as by `__syncwarp`.
    pub fn synchronize_lanes(&mut self, subset: WarpSubset) {
        if subset.is_whole {
            self.shuffle_or_vote(subset);
            self.warp_floors[subset.warp] = self.now;
            return;
        }
        let past = self.past(subset);
        subset.threads().for_each(|thread| *self.clocks_mut(thread) = past.clone());
    }

    /// A shuffle or a vote: each lane learns what any of them has acquired. The PTX manual does not promise that, but
    /// cooperative groups count on it.
    pub fn shuffle_or_vote(&mut self, subset: WarpSubset) {
        if subset.is_whole {
            self.last_shuffle[subset.warp] = self.tick();
        }
        if subset.warp * WARP < self.threads.len() {
            let joined = self.joined(subset);
            subset.threads().for_each(|thread| *self.clocks_mut(thread) = joined.clone());
        }
    }

    pub fn fence(&mut self, subset: WarpSubset, order: ir::Order, scope: Scope) {
        if order != ir::Order::Release {
            let block_clocks = self.block_clocks.fence_acquire.clone();
            for thread in subset.threads() {
                let observed = std::mem::take(&mut self.clocks_mut(thread).fence_acquire);
                self.joins.join(&mut self.threads[thread].acquired, &observed);
                self.joins.join(&mut self.threads[thread].acquired, &block_clocks);
            }
        }
        if order != ir::Order::Acquire {
            self.has_fenced = true;
            // Lanes that fence together release each other's past too, as they do on a GPU.
            let past = self.past(subset).acquired;
            subset.threads().for_each(|thread| self.clocks_mut(thread).released[..=scope as usize].fill(past.clone()));
        }
    }

    pub fn proxy_fence(&mut self, subset: WarpSubset) {
        let past = self.past(subset);
        self.proxy_fenced.join(&past.acquired);
    }

    /// Whether a strong access can release or acquire anything within this block.
    pub fn can_synchronize(&self) -> bool {
        self.has_fenced || !self.release_clocks.is_empty()
    }

    /// A strong store that is no atomic ends the release sequences of `word`: a reader sees only the new value.
    pub fn overwrite(&mut self, word: u64, device: Option<&mut ReleaseClocks>) {
        [Some(&mut self.release_clocks), device].into_iter().flatten().for_each(|clocks| _ = clocks.remove(&word));
    }

    /// A strong write of `word` by `thread`. `device` is given if the write has device scope. Returns whether anything
    /// has been released at that scope.
    pub fn release(&mut self, thread: usize, word: u64, mut device: Option<&mut ReleaseClocks>) -> bool {
        let mut has_released = false;
        for clocks in [Some(&self.block_clocks), self.threads.get(thread)].into_iter().flatten() {
            let [to_block, to_device] = &clocks.released;
            if !to_block.is_empty() {
                self.release_clocks.entry(word).or_default().fenced.join(to_block);
            }
            if let Some(device) = device.as_mut().filter(|_| !to_device.is_empty()) {
                device.entry(word).or_default().fenced.join(to_device);
                has_released = true;
            }
        }
        has_released
    }

    /// A strong store by `thread`, with or without a fence: the reads before the block's latest barrier have finished.
    pub fn release_reads(&mut self, thread: usize, word: u64, device: &mut ReleaseClocks) {
        let mut reads = self.block_clocks.finished_reads.clone();
        self.threads.get(thread).into_iter().for_each(|clocks| reads.join(&clocks.finished_reads));
        reads.raise(block_key(self.serial), self.floor.into());
        if !reads.is_empty() {
            device.entry(word).or_default().finished_reads.join(&reads);
            self.last_escape = self.now;
        }
    }

    /// Releases all that `subset` has done so far through `word`, without a fence of its own.
    pub fn release_past(&mut self, subset: WarpSubset, word: u64, device: Option<&mut ReleaseClocks>) {
        let past = self.past(subset).acquired;
        device.unwrap_or(&mut self.release_clocks).entry(word).or_default().fenced.join(&past);
    }

    /// A strong read of `word` by `thread`. Unless the read `acquires`, it takes effect at the thread's next fence.
    pub fn observe(&mut self, thread: usize, word: u64, device: Option<&ReleaseClocks>, acquires: bool) {
        let released = [self.release_clocks.get(&word).cloned(), device.and_then(|clocks| clocks.get(&word).cloned())];
        for Released { fenced, finished_reads } in released.iter().flatten() {
            let mut clocks = std::mem::take(self.clocks_mut(thread));
            self.joins.join(&mut clocks.finished_reads, finished_reads);
            self.joins.join(clocks.observed(acquires), fenced);
            self.threads[thread] = clocks;
        }
    }

    /// As [`observe`](Self::observe), for the launch's stream clock that has this index.
    pub fn observe_stream_clock(&mut self, thread: usize, index: usize, acquires: bool) {
        self.clocks_mut(thread).observed(acquires).raise(STREAM_CLOCK, index as u64);
    }
}
