//! Barriers: the order that they make, and threads that wait at different ones.
//!
//! A barrier is known to have opened when the first of its threads goes on.

use lanescope_engine::{BARRIERS, WARP};

use super::Visit;
use super::order::{BLOCK_WARPS, Knowledge, Team};
use crate::defect::Sort;
use crate::memory::User;
use crate::{Defect, Key};

/// As many as the highest number that has been used needs.
#[derive(Default)]
pub struct Barriers(Vec<Barrier>);

#[derive(Default)]
struct Barrier {
    waiting: [u32; BLOCK_WARPS],
    /// It opens for a number of threads, and not for the whole block.
    is_counted: bool,
    /// The past of those that have come to it while it was counted.
    gathered: Knowledge,
    /// The spot and the first thread of each set of threads that must come by one instruction.
    leaders: Vec<(Option<usize>, u32, User)>,
}

impl Visit<'_, '_, '_> {
    pub(super) fn reach_barrier(&mut self, wait: bool, aligned: bool) {
        for team in self.teams() {
            let lane = self.lane(team.warp * WARP + team.lanes.trailing_zeros() as usize);
            let id = self.probe.at(0, lane) as usize % BARRIERS;
            let is_counted = self.probe.at(1, lane) != 0;
            let barriers = &mut self.block.barriers.0;
            barriers.resize_with(barriers.len().max(id + 1), Barrier::default);
            let barrier = &mut barriers[id];
            barrier.is_counted = is_counted;
            if is_counted && self.checks.races {
                barrier.gathered.join(&self.block.order.past(team, self.world.time.tick()));
            }
            if wait {
                barrier.waiting[team.warp] |= team.lanes;
            }
            // Warps may meet at a named barrier from different places, but `__syncthreads` is one place for all.
            if wait && aligned {
                self.check_convergence(id, (is_counted || id > 0).then_some(team.warp), lane);
            }
        }
    }

    fn check_convergence(&mut self, id: usize, warp: Option<usize>, lane: usize) {
        match self.block.barriers.0[id].leaders.iter().find(|(other, ..)| *other == warp) {
            Some((_, spot, _)) if *spot == self.spot => {}
            Some((.., leader)) => {
                let user = self.user(lane);
                let key = Key(Sort::Divergence, [leader.place(), user.place()]);
                self.common.tally.add(key, 1, || Defect::Divergence([leader.actor(), user.actor()]));
            }
            None => {
                let leader = (warp, self.spot, self.user(lane));
                self.block.barriers.0[id].leaders.push(leader);
            }
        }
    }

    pub(super) fn leave_barrier(&mut self) {
        for id in 0..self.block.barriers.0.len() {
            if !self.teams().any(|team| self.block.barriers.0[id].waiting[team.warp] & team.lanes != 0) {
                continue;
            }
            let barrier = &mut self.block.barriers.0[id];
            let order = &mut self.block.order;
            let waiting = std::mem::take(&mut barrier.waiting);
            barrier.leaders.clear();
            if !barrier.is_counted {
                order.synchronize_block(self.world.time.tick());
                continue;
            }
            for (warp, lanes) in waiting.into_iter().enumerate() {
                order.teach(Team { warp, lanes, is_whole: true }, &barrier.gathered);
            }
        }
    }
}
