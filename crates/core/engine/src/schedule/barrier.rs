//! The barriers of a block.

use super::Job;
use super::frame::Reason;
use super::group::Group;
use crate::lanes::{Buffers, LANES, Mask, Value, WARP, WARPS, bits};
use crate::simd::Isa;
use crate::{FaultKind, MAX_BLOCK_THREADS};

pub const BARRIERS: usize = 16;
const GROUPS: usize = MAX_BLOCK_THREADS as usize / LANES;

#[derive(Clone, Default)]
pub(super) struct Barriers {
    barriers: [Barrier; BARRIERS],
    /// A bit for each barrier at which a thread has arrived. Every other barrier is in its default state.
    pending: u32,
}

#[derive(Clone, Default)]
struct Barrier {
    /// The barrier's thread count, a multiple of the warp size. 0 stands for all threads that have not exited.
    threads: u32,
    arrived: [Mask; GROUPS],
    /// The arrived lanes whose predicate is true, for `bar.red`.
    votes: [Mask; GROUPS],
}

impl Barriers {
    pub fn is_valid(barrier: u32, threads: u32) -> bool {
        (barrier as usize) < BARRIERS && threads.is_multiple_of(WARP as u32)
    }

    #[inline]
    pub fn clear(&mut self) {
        bits(std::mem::take(&mut self.pending)).for_each(|id| self.barriers[id] = Barrier::default());
    }

    pub fn arrive(&mut self, id: u32, threads: u32, group: usize, lanes: Mask, votes: Mask) -> Result<(), FaultKind> {
        if !Self::is_valid(id, threads) {
            return Err(FaultKind::BadBarrier { barrier: id, threads });
        }
        let barrier = &mut self.barriers[id as usize];
        barrier.threads = threads;
        barrier.arrived[group] |= lanes;
        barrier.votes[group] |= votes & lanes;
        self.pending |= 1 << id;
        Ok(())
    }

    /// Releases the threads at each barrier that is complete, and says whether there was one.
    #[inline]
    pub fn open(&mut self, isa: impl Isa, job: &Job, groups: &mut [Group], buffers: &mut Buffers) -> bool {
        let mut has_opened = false;
        for id in bits(self.pending) {
            let barrier = &mut self.barriers[id];
            while let Some(released) = barrier.complete(groups) {
                let votes = (0..GROUPS).map(|group| barrier.votes[group] & released[group]);
                let votes: u32 = votes.filter(|votes| !votes.is_empty()).map(Mask::count).sum();
                for (index, group) in groups.iter_mut().enumerate() {
                    barrier.arrived[index] -= released[index];
                    barrier.votes[index] -= released[index];
                    let result = Value::Uniform(votes.into());
                    group.release(isa, job, buffers, Reason::Barrier(id as u32), released[index], &result);
                }
                has_opened = true;
                if barrier.arrived == [Mask::NONE; GROUPS] {
                    self.pending &= !(1 << id);
                    break;
                }
            }
        }
        has_opened
    }
}

impl Barrier {
    /// The lanes that the barrier releases, if enough have arrived.
    fn complete(&self, groups: &[Group]) -> Option<[Mask; GROUPS]> {
        let missing = |index: usize| groups[index].alive - self.arrived[index];
        if self.threads == 0 {
            return (0..groups.len()).all(|index| missing(index).is_empty()).then_some(self.arrived);
        }
        let warps = || (0..groups.len()).flat_map(|index| (0..WARPS).map(move |warp| (index, warp)));
        let has_arrived = |&(index, warp): &(usize, usize)| {
            !self.arrived[index].in_warp(warp).is_empty() && missing(index).in_warp(warp).is_empty()
        };
        let wanted = self.threads as usize / WARP;
        (warps().filter(has_arrived).count() >= wanted).then(|| {
            let mut released = [Mask::NONE; GROUPS];
            for (index, warp) in warps().filter(has_arrived).take(wanted) {
                released[index].insert_in_warp(warp, self.arrived[index].in_warp(warp));
            }
            released
        })
    }
}
