//! What happens before what, as the threads of one block know it.
//!
//! Barriers of the whole block and of whole warps only move a floor. Clocks are made for fences, flags and partial
//! barriers, so a kernel without those has none.

use std::sync::Arc;

use foldhash::HashMap;
use lanescope_engine::{MAX_BLOCK_THREADS, WARP, bits};
use lanescope_ir::{self as ir, Scope, Space};

use crate::StreamOp;
use crate::clock::Clock;
use crate::memory::history::Horizon;
use crate::time::Time;

pub const BLOCK_WARPS: usize = MAX_BLOCK_THREADS as usize / WARP;

/// What has been released through each word.
pub type Flags = HashMap<u64, Clock>;

/// The keys of a thread in a clock: its own, its warp's and its block's.
fn keys(block: u64, thread: u32) -> [u64; 3] {
    let members = [thread, MAX_BLOCK_THREADS + thread / WARP as u32, MAX_BLOCK_THREADS + BLOCK_WARPS as u32];
    members.map(|member| block << 11 | u64::from(member))
}

#[derive(Clone, Default)]
pub struct Knowledge {
    /// Earlier accesses than these happen before.
    acquired: Clock,
    /// What relaxed reads have brought, which the next fence acquires.
    glimpsed: Clock,
    /// The past as of the latest fence for the block, and for the device.
    released: [Clock; 2],
}

impl Knowledge {
    pub fn join(&mut self, other: &Knowledge) {
        self.acquired.join(&other.acquired);
        self.glimpsed.join(&other.glimpsed);
        self.released.iter_mut().zip(&other.released).for_each(|(ours, theirs)| ours.join(theirs));
    }
}

/// Some lanes of one warp.
#[derive(Clone, Copy)]
pub struct Team {
    pub warp: usize,
    pub lanes: u32,
    /// All the others have exited.
    pub is_whole: bool,
}

impl Team {
    pub fn threads(self) -> impl Iterator<Item = usize> {
        bits(self.lanes).map(move |lane| self.warp * WARP + lane)
    }
}

#[derive(Default)]
pub struct Order {
    block: u64,
    /// The times of the latest barrier of the block, and of each warp.
    pub floor: u64,
    pub warp_floors: [u64; BLOCK_WARPS],
    /// The time of each warp's latest shuffle or vote, by which its reads have been made.
    pub exchanges: [u64; BLOCK_WARPS],
    common: Knowledge,
    /// What each thread has learnt since the block's barrier. It ends after the last warp that has learnt anything.
    threads: Vec<Knowledge>,
    has_fenced: bool,
    /// What has been released to this block.
    flags: Flags,
}

impl Order {
    pub fn new(block: u64, now: u64) -> Self {
        Order { block, floor: now, ..Order::default() }
    }

    /// Whether what a thread of `block` did at `time` happens before what `later` does now.
    pub fn precedes(&self, (block, thread, time): (u64, u32, u64), later: u32) -> bool {
        let warp = thread as usize / WARP;
        let is_behind_floor = time < self.floor || warp == later as usize / WARP && time < self.warp_floors[warp];
        let knows = |it: &Knowledge| keys(block, thread).iter().any(|&key| time < it.acquired.get(key));
        block == self.block && (thread == later || is_behind_floor)
            || knows(&self.common)
            || self.threads.get(later as usize).is_some_and(knows)
    }

    /// For accesses to `space` by the group of threads that starts with this warp.
    pub fn horizon(&self, time: &mut Time, work: &Arc<StreamOp>, space: Space, first_warp: usize) -> Horizon {
        let (settled, own, atomic) = match space {
            Space::Shared => (self.floor, 0, Some(Scope::Block)),
            _ => (work.settled, time.enter(work, self.block), time.is_alone(work).then_some(Scope::Device)),
        };
        let [settled, own, block] = [settled, own, self.floor].map(|floor| time.stamp(floor));
        let warps = std::array::from_fn(|warp| time.stamp(self.warp_floors[first_warp + warp]));
        Horizon { settled, own, block, warps, atomic }
    }

    fn of(&mut self, thread: usize) -> &mut Knowledge {
        if thread >= self.threads.len() {
            self.threads.resize((thread + 1).next_multiple_of(WARP), Knowledge::default());
        }
        &mut self.threads[thread]
    }

    /// What the members of `team` know between them.
    fn pooled(&self, team: Team) -> Knowledge {
        let mut pool = Knowledge::default();
        team.threads().filter_map(|thread| self.threads.get(thread)).for_each(|member| pool.join(member));
        pool
    }

    /// That, with all that they have done before `now`.
    pub fn past(&self, team: Team, now: u64) -> Knowledge {
        let mut past = self.pooled(team);
        let [_, warp, block] = keys(self.block, (team.warp * WARP) as u32);
        past.acquired.join(&self.common.acquired);
        past.acquired.raise(block, self.floor);
        past.acquired.raise(warp, if team.is_whole { now } else { self.warp_floors[team.warp] });
        for thread in team.threads().filter(|_| !team.is_whole) {
            past.acquired.raise(keys(self.block, thread as u32)[0], now);
        }
        past
    }

    pub fn teach(&mut self, team: Team, knowledge: &Knowledge) {
        team.threads().for_each(|thread| self.of(thread).join(knowledge));
    }

    pub fn synchronize_block(&mut self, now: u64) {
        self.floor = now;
        self.threads.drain(..).for_each(|thread| self.common.join(&thread));
    }

    pub fn synchronize_team(&mut self, team: Team, now: u64) {
        if team.is_whole {
            self.warp_floors[team.warp] = now;
            return self.exchange(team, now);
        }
        let past = self.past(team, now);
        team.threads().for_each(|thread| *self.of(thread) = past.clone());
    }

    /// A shuffle or a vote: each member learns what any has learnt from others. The manual does not promise that, but
    /// cooperative groups count on it.
    pub fn exchange(&mut self, team: Team, now: u64) {
        if team.is_whole {
            self.exchanges[team.warp] = now;
        }
        if team.warp * WARP < self.threads.len() {
            let pool = self.pooled(team);
            team.threads().for_each(|thread| *self.of(thread) = pool.clone());
        }
    }

    pub fn fence(&mut self, team: Team, (order, scope): (ir::Order, Scope), now: u64) {
        if order != ir::Order::Release {
            let common = self.common.glimpsed.clone();
            for thread in team.threads() {
                let Knowledge { acquired, glimpsed, .. } = self.of(thread);
                acquired.join(&std::mem::take(glimpsed));
                acquired.join(&common);
            }
        }
        if order != ir::Order::Acquire {
            self.has_fenced = true;
            // Lanes that fence together release each other's past too, as they do on a GPU.
            let past = self.past(team, now).acquired;
            team.threads().for_each(|thread| self.of(thread).released[..=scope as usize].fill(past.clone()));
        }
    }

    /// Whether an indivisible access can carry anything, given the device's flags.
    pub fn has_news(&self, device: &Flags) -> bool {
        self.has_fenced || !self.flags.is_empty() || !device.is_empty()
    }

    /// A thread writes `word` indivisibly, for the block or for the `device`.
    pub fn publish(&mut self, thread: usize, word: u64, mut device: Option<&mut Flags>) {
        for [near, far] in [Some(&self.common), self.threads.get(thread)].into_iter().flatten().map(|it| &it.released) {
            if !near.is_empty() {
                self.flags.entry(word).or_default().join(near);
            }
            if let Some(device) = device.as_mut().filter(|_| !far.is_empty()) {
                device.entry(word).or_default().join(far);
            }
        }
    }

    /// Releases all that `team` has done before `now` through `word`, without a fence of its own.
    pub fn publish_past(&mut self, team: Team, now: u64, word: u64, device: Option<&mut Flags>) {
        let past = self.past(team, now).acquired;
        device.unwrap_or(&mut self.flags).entry(word).or_default().join(&past);
    }

    /// A thread reads `word` indivisibly. Unless that `acquires`, a fence must follow.
    pub fn observe(&mut self, thread: usize, word: u64, device: Option<&Flags>, acquires: bool) {
        let news = [self.flags.get(&word).cloned(), device.and_then(|flags| flags.get(&word).cloned())];
        for clock in news.iter().flatten() {
            let Knowledge { acquired, glimpsed, .. } = self.of(thread);
            if acquires { acquired } else { glimpsed }.join(clock);
        }
    }
}
