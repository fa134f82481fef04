//! Barriers of a thread block: the order that they make, and threads that wait at different barrier instructions.
//!
//! A barrier is known to have completed when the first of its threads continues past it.

use lanescope_engine::{BARRIERS, WARP};

use super::ProbeContext;
use super::order::{BLOCK_WARPS, ThreadClocks, WarpSubset};
use crate::defect::DefectKind;
use crate::operation::Accessor;
use crate::{Defect, Key};

/// A thread block's barriers, by number, up to the highest that has been used.
#[derive(Default)]
pub struct Barriers(Vec<Barrier>);

#[derive(Default)]
struct Barrier {
    waiting: [u32; BLOCK_WARPS],
    /// The barrier waits for a given number of threads, and not for the whole block.
    is_counted: bool,
    /// The joined clocks of the threads that have arrived while the barrier was counted.
    arrived: ThreadClocks,
    leaders: Vec<Leader>,
}

/// The first thread to arrive of a set that must all arrive by one instruction.
struct Leader {
    /// The set is this warp, or else the whole block.
    warp: Option<usize>,
    probe_id: u32,
    accessor: Accessor,
}

impl ProbeContext<'_, '_, '_> {
    pub(super) fn reach_barrier(&mut self, wait: bool, aligned: bool) {
        for subset in self.active_subsets() {
            let lane = self.lane(subset.warp * WARP + subset.lanes.trailing_zeros() as usize);
            let id = self.probe.at(0, lane) as usize % BARRIERS;
            let is_counted = self.probe.at(1, lane) != 0;
            let barriers = &mut self.view.block.barriers.0;
            barriers.resize_with(barriers.len().max(id + 1), Barrier::default);
            let barrier = &mut barriers[id];
            barrier.is_counted = is_counted;
            if is_counted && self.view.checks.races {
                barrier.arrived.join(&self.view.block.order.past(subset));
            }
            if wait {
                barrier.waiting[subset.warp] |= subset.lanes;
            }
            // Warps may meet at a named barrier from different places, but `__syncthreads` is one place for all.
            if wait && aligned {
                self.check_convergence(id, (is_counted || id > 0).then_some(subset.warp), lane);
            }
        }
    }

    fn check_convergence(&mut self, id: usize, warp: Option<usize>, lane: usize) {
        match self.view.block.barriers.0[id].leaders.iter().find(|leader| leader.warp == warp) {
            Some(leader) if leader.probe_id == self.probe_id => {}
            Some(Leader { accessor: leader, .. }) => {
                let accessor = self.accessor(lane);
                let key = Key(DefectKind::Divergence, [leader.place(), accessor.place()]);
                self.view.grid.tally.add(key, 1, || Defect::Divergence([leader.actor(), accessor.actor()]));
            }
            None => {
                let leader = Leader { warp, probe_id: self.probe_id, accessor: self.accessor(lane) };
                self.view.block.barriers.0[id].leaders.push(leader);
            }
        }
    }

    pub(super) fn leave_barrier(&mut self) {
        for id in 0..self.view.block.barriers.0.len() {
            if !self
                .active_subsets()
                .any(|subset| self.view.block.barriers.0[id].waiting[subset.warp] & subset.lanes != 0)
            {
                continue;
            }
            let barrier = &mut self.view.block.barriers.0[id];
            let order = &mut self.view.block.order;
            let waiting = std::mem::take(&mut barrier.waiting);
            barrier.leaders.clear();
            if !barrier.is_counted {
                order.synchronize_block();
                continue;
            }
            for (warp, lanes) in waiting.into_iter().enumerate() {
                order.acquire(WarpSubset { warp, lanes, is_whole: true }, &barrier.arrived);
            }
        }
    }
}
