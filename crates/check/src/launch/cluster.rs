//! Waits for a warp group or a cluster, and the shared memory of clusters.
//!
//! Where blocks can reach each other's shared memory, its shadow moves to made-up global addresses.

use lanescope_engine::WARP;
use lanescope_ir::address::{SHARED_WINDOW, WINDOW_SIZE, specific, split_shared};
use lanescope_ir::{Rendezvous, Space, WARP_GROUP};

use super::Visit;
use super::order::Knowledge;
use crate::StreamOp;

pub const MOVED: u64 = 1 << 62;

/// Where the shadow of a block's shared memory starts. The launches and blocks that run at once all differ in it.
pub fn home(work: &StreamOp, block: u64, cluster: &[u64]) -> u64 {
    if cluster.len() == 1 {
        SHARED_WINDOW
    } else {
        MOVED | (work.position.number % 64) << 56 | (block as u32 as u64 * WINDOW_SIZE)
    }
}

/// The address of the shadow for a generic `address` that `block` uses.
pub fn resolve(work: &StreamOp, block: u64, cluster: &[u64], address: u64) -> u64 {
    let (Space::Shared, shared) = specific(Space::Generic, address) else { return address };
    let (rank, offset) = split_shared(shared);
    rank.map_or(Some(&block), |rank| cluster.get(rank)).map_or(address, |&owner| home(work, owner, cluster) + offset)
}

/// What threads have brought to a barrier. Rounds alternate, since one can start before all have left the last.
pub type Rounds = [Knowledge; 2];

impl Visit<'_, '_, '_> {
    /// All that each thread has done so far comes before what any does after its wait.
    pub(super) fn attend(&mut self, rendezvous: Rendezvous, is_leaving: bool) {
        let now = self.world.time.tick();
        let is_in_block = rendezvous == Rendezvous::WarpGroup;
        for team in self.teams() {
            let rounds = match is_in_block {
                true => &mut self.block.warp_groups[team.warp * WARP / WARP_GROUP as usize],
                false => self.common.clusters.entry(self.probe.cluster[0]).or_default(),
            };
            let odd_lanes = &mut self.block.in_odd_round[usize::from(is_in_block)][team.warp];
            let gathered = &mut rounds[usize::from(*odd_lanes & team.lanes != 0)];
            if is_leaving {
                *odd_lanes ^= team.lanes;
                self.block.order.teach(team, gathered);
            } else {
                gathered.join(&self.block.order.past(team, now));
            }
        }
    }
}

/// The two words of a phase barrier carry what is released in its even phases, and in its odd ones.
pub fn phase_word(barrier: u64, parity: u64) -> u64 {
    barrier + 4 * parity
}
