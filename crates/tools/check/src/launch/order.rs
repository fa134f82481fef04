//! Happens-before within a launch, as the threads of one thread block know it.
//!
//! An earlier access happens before what a thread does now if any of these holds:
//!
//! - the same thread made the access;
//! - the access is by the same block or warp, and is older than its floor, the time of its latest full barrier;
//! - the thread has acquired a vector clock in which the access's thread, warp or block has a later time.
//!
//! Barriers of the whole block and of whole warps only raise a floor. Vector clocks are made for fences, flags and
//! partial barriers, so a kernel without those has none. A release fence saves the thread's past in `released`, a
//! strong write joins that into the word's release clock, and a strong read takes the word's clock in.
//!
//! A word's release clock keeps all that was ever released through it, so a read acquires from every earlier
//! writer of the word, and not only from the one whose value it sees. That can hide a race, but not invent one.

use std::sync::Arc;

use foldhash::HashMap;
use lanescope_engine::{MAX_BLOCK_THREADS, WARP, bits};
use lanescope_ir::{self as ir, Scope, Space};

use crate::StreamOp;
use crate::clock::VectorClock;
use crate::memory::history::HappensBeforeBounds;
use crate::time::Time;

pub const BLOCK_WARPS: usize = MAX_BLOCK_THREADS as usize / WARP;

/// The vector clock that has been released through each word, by address.
pub type ReleaseClocks = HashMap<u64, VectorClock>;

/// The keys that stand for a thread in a vector clock: its own, its warp's and its block's.
fn keys(block: u64, thread: u32) -> [u64; 3] {
    let members = [thread, MAX_BLOCK_THREADS + thread / WARP as u32, MAX_BLOCK_THREADS + BLOCK_WARPS as u32];
    members.map(|member| block << 11 | u64::from(member))
}

/// When an access was made, and by which thread.
#[derive(Clone, Copy)]
pub struct Epoch {
    pub block: u64,
    pub thread: u32,
    pub time: u64,
}

/// The vector clocks of a thread, or the join of those of several threads.
#[derive(Clone, Default)]
pub struct ThreadClocks {
    /// Accesses before these times happen before what the thread does now.
    acquired: VectorClock,
    /// What relaxed reads have observed, which the next fence acquires.
    fence_acquire: VectorClock,
    /// The thread's past as of its latest release fence of at least block scope (0), and of device scope (1).
    released: [VectorClock; 2],
}

impl ThreadClocks {
    pub fn join(&mut self, other: &ThreadClocks) {
        self.acquired.join(&other.acquired);
        self.fence_acquire.join(&other.fence_acquire);
        self.released.iter_mut().zip(&other.released).for_each(|(ours, theirs)| ours.join(theirs));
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
    pub fn threads(self) -> impl Iterator<Item = usize> {
        bits(self.lanes).map(move |lane| self.warp * WARP + lane)
    }
}

#[derive(Default)]
pub struct HappensBefore {
    block: u64,
    /// The time of the thread block's latest full barrier, or of its start.
    pub floor: u64,
    /// The time of each warp's latest full barrier.
    pub warp_floors: [u64; BLOCK_WARPS],
    /// The time of each warp's latest shuffle or vote, which its earlier reads are taken to precede.
    pub last_shuffle: [u64; BLOCK_WARPS],
    /// What all threads know: the join of their clocks at the latest full barrier.
    block_clocks: ThreadClocks,
    /// What each thread has learnt since that barrier. The list ends after the last warp that has learnt anything.
    threads: Vec<ThreadClocks>,
    has_fenced: bool,
    /// What has been released at block scope.
    release_clocks: ReleaseClocks,
}

impl HappensBefore {
    pub fn new(block: u64, now: u64) -> Self {
        HappensBefore { block, floor: now, ..HappensBefore::default() }
    }

    /// Whether the `earlier` access happens before what thread `later` of this block does now.
    pub fn precedes(&self, earlier: Epoch, later: u32) -> bool {
        let Epoch { block, thread, time } = earlier;
        let warp = thread as usize / WARP;
        let is_behind_floor = time < self.floor || warp == later as usize / WARP && time < self.warp_floors[warp];
        let knows = |clocks: &ThreadClocks| keys(block, thread).iter().any(|&key| time < clocks.acquired.get(key));
        block == self.block && (thread == later || is_behind_floor)
            || knows(&self.block_clocks)
            || self.threads.get(later as usize).is_some_and(knows)
    }

    /// The bounds of the fast test, for accesses to `space` by the group that starts with `first_warp`. Outside shared
    /// memory, this also enters the block's time slice.
    pub fn bounds(
        &self,
        time: &mut Time,
        work: &Arc<StreamOp>,
        space: Space,
        first_warp: usize,
    ) -> HappensBeforeBounds {
        let (ordered_before, block_start, atomic) = match space {
            Space::Shared => (self.floor, 0, Some(Scope::Block)),
            _ => (work.ordered_before, time.enter(work, self.block), time.is_alone(work).then_some(Scope::Device)),
        };
        let [ordered_before, block_start, block] =
            [ordered_before, block_start, self.floor].map(|floor| time.cell_at(floor));
        let warps = std::array::from_fn(|warp| time.cell_at(self.warp_floors[first_warp + warp]));
        HappensBeforeBounds { ordered_before, block_start, block, warps, atomic }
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

    /// The join of the clocks of the lanes in `subset`, with all that they have done before `now` as acquired.
    pub fn past(&self, subset: WarpSubset, now: u64) -> ThreadClocks {
        let mut past = self.joined(subset);
        let [_, warp, block] = keys(self.block, (subset.warp * WARP) as u32);
        past.acquired.join(&self.block_clocks.acquired);
        past.acquired.raise(block, self.floor);
        past.acquired.raise(warp, if subset.is_whole { now } else { self.warp_floors[subset.warp] });
        for thread in subset.threads().filter(|_| !subset.is_whole) {
            past.acquired.raise(keys(self.block, thread as u32)[0], now);
        }
        past
    }

    /// Joins `clocks` into the clocks of each lane in `subset`.
    pub fn acquire(&mut self, subset: WarpSubset, clocks: &ThreadClocks) {
        subset.threads().for_each(|thread| self.clocks_mut(thread).join(clocks));
    }

    /// A barrier of the whole thread block.
    pub fn synchronize_block(&mut self, now: u64) {
        self.floor = now;
        self.threads.drain(..).for_each(|thread| self.block_clocks.join(&thread));
    }

    /// A barrier of some lanes of a warp, as by `__syncwarp`.
    pub fn synchronize_lanes(&mut self, subset: WarpSubset, now: u64) {
        if subset.is_whole {
            self.warp_floors[subset.warp] = now;
            return self.shuffle_or_vote(subset, now);
        }
        let past = self.past(subset, now);
        subset.threads().for_each(|thread| *self.clocks_mut(thread) = past.clone());
    }

    /// A shuffle or a vote: each lane learns what any of them has acquired. The PTX manual does not promise that, but
    /// cooperative groups count on it.
    pub fn shuffle_or_vote(&mut self, subset: WarpSubset, now: u64) {
        if subset.is_whole {
            self.last_shuffle[subset.warp] = now;
        }
        if subset.warp * WARP < self.threads.len() {
            let joined = self.joined(subset);
            subset.threads().for_each(|thread| *self.clocks_mut(thread) = joined.clone());
        }
    }

    pub fn fence(&mut self, subset: WarpSubset, order: ir::Order, scope: Scope, now: u64) {
        if order != ir::Order::Release {
            let block_clocks = self.block_clocks.fence_acquire.clone();
            for thread in subset.threads() {
                let ThreadClocks { acquired, fence_acquire, .. } = self.clocks_mut(thread);
                acquired.join(&std::mem::take(fence_acquire));
                acquired.join(&block_clocks);
            }
        }
        if order != ir::Order::Acquire {
            self.has_fenced = true;
            // Lanes that fence together release each other's past too, as they do on a GPU.
            let past = self.past(subset, now).acquired;
            subset.threads().for_each(|thread| self.clocks_mut(thread).released[..=scope as usize].fill(past.clone()));
        }
    }

    /// Whether a strong access can release or acquire anything, given the release clocks of device scope.
    pub fn can_synchronize(&self, device: &ReleaseClocks) -> bool {
        self.has_fenced || !self.release_clocks.is_empty() || !device.is_empty()
    }

    /// A strong write of `word` by `thread`. `device` is given if the write has device scope.
    pub fn release(&mut self, thread: usize, word: u64, mut device: Option<&mut ReleaseClocks>) {
        for clocks in [Some(&self.block_clocks), self.threads.get(thread)].into_iter().flatten() {
            let [to_block, to_device] = &clocks.released;
            if !to_block.is_empty() {
                self.release_clocks.entry(word).or_default().join(to_block);
            }
            if let Some(device) = device.as_mut().filter(|_| !to_device.is_empty()) {
                device.entry(word).or_default().join(to_device);
            }
        }
    }

    /// Releases all that `subset` has done before `now` through `word`, without a fence of its own.
    pub fn release_past(&mut self, subset: WarpSubset, now: u64, word: u64, device: Option<&mut ReleaseClocks>) {
        let past = self.past(subset, now).acquired;
        device.unwrap_or(&mut self.release_clocks).entry(word).or_default().join(&past);
    }

    /// A strong read of `word` by `thread`. Unless the read `acquires`, it takes effect at the thread's next fence.
    pub fn observe(&mut self, thread: usize, word: u64, device: Option<&ReleaseClocks>, acquires: bool) {
        let released = [self.release_clocks.get(&word).cloned(), device.and_then(|clocks| clocks.get(&word).cloned())];
        for clock in released.iter().flatten() {
            let ThreadClocks { acquired, fence_acquire, .. } = self.clocks_mut(thread);
            let target = if acquires { acquired } else { fence_acquire };
            target.join(clock);
        }
    }
}
