//! The barriers of warp groups and clusters, and distributed shared memory.
//!
//! Where thread blocks can reach each other's shared memory, its shadow moves to made-up global addresses.

use lanescope_engine::WARP;
use lanescope_ir::address::{SHARED_WINDOW, WINDOW_SIZE, specific, split_shared};
use lanescope_ir::{Rendezvous, Space, WARP_GROUP};

use super::ProbeContext;
use super::order::ThreadClocks;
use crate::StreamOp;

/// The lowest made-up address.
pub const CLUSTER_SHADOW_BASE: u64 = 1 << 62;

/// Where the shadow of a block's shared memory starts. In clusters, that differs for all blocks that run at once.
pub fn shadow_base(work: &StreamOp, block: u64, cluster: &[u64]) -> u64 {
    if cluster.len() == 1 {
        SHARED_WINDOW
    } else {
        CLUSTER_SHADOW_BASE | (work.position.number % 64) << 56 | (block as u32 as u64 * WINDOW_SIZE)
    }
}

/// The address of the shadow for a generic `address` that `block` uses.
pub fn resolve(work: &StreamOp, block: u64, cluster: &[u64], address: u64) -> u64 {
    let (Space::Shared, shared) = specific(Space::Generic, address) else { return address };
    let (rank, offset) = split_shared(shared);
    rank.map_or(Some(&block), |rank| cluster.get(rank))
        .map_or(address, |&owner| shadow_base(work, owner, cluster) + offset)
}

/// The clocks that have arrived at a barrier in even and odd rounds. A round can start before all have left the last.
pub type Rounds = [ThreadClocks; 2];

impl ProbeContext<'_, '_, '_> {
    /// Handles an arrival or a departure. All that any thread did before arriving happens before what each does after
    /// leaving.
    pub(super) fn rendezvous(&mut self, rendezvous: Rendezvous, is_leaving: bool) {
        let now = self.shadow.time.tick();
        let is_in_block = rendezvous == Rendezvous::WarpGroup;
        for subset in self.active_subsets() {
            let rounds = match is_in_block {
                true => &mut self.block.warp_groups[subset.warp * WARP / WARP_GROUP as usize],
                false => self.grid.clusters.entry(self.probe.cluster[0]).or_default(),
            };
            let odd_lanes = &mut self.block.in_odd_round[usize::from(is_in_block)][subset.warp];
            let arrived = &mut rounds[usize::from(*odd_lanes & subset.lanes != 0)];
            if is_leaving {
                *odd_lanes ^= subset.lanes;
                self.block.order.acquire(subset, arrived);
            } else {
                arrived.join(&self.block.order.past(subset, now));
            }
        }
    }
}

/// The address whose release clock stands for the phases of an mbarrier that have this `parity`.
pub fn phase_word(barrier: u64, parity: u64) -> u64 {
    barrier + 4 * parity
}
