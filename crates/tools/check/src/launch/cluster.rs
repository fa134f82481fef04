//! The barriers of warp groups and clusters, and distributed shared memory.
//!
//! Where thread blocks can reach each other's shared memory, its shadow moves to made-up global addresses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use lanescope_engine::WARP;
use lanescope_ir::address::{SHARED_WINDOW, WINDOW_SIZE, specific, split_shared};
use lanescope_ir::{AtomicOp, Rendezvous, Space, WARP_GROUP};

use super::access::Request;
use super::lanes::LaneAccess;
use super::order::{Epoch, ThreadClocks};
use super::race::{Path, Site};
use super::{BlockState, ProbeContext, State};
use crate::defect::DefectKind;
use crate::operation::Accessor;
use crate::plan::{AccessKind, StackId};
use crate::{Defect, Key, Operation, ThreadId};

/// The lowest made-up address.
pub const SHADOW_BASE: u64 = 1 << 62;

/// Where the shadow of a block's shared memory starts. In clusters, that differs for all blocks that run at once.
pub fn shadow_base(block: u64, cluster: &[u64]) -> u64 {
    if cluster.len() == 1 { SHARED_WINDOW } else { shadow_range(block).start }
}

fn shadow_range(block: u64) -> Range<u64> {
    let start = SHADOW_BASE + u64::from(block as u32) * WINDOW_SIZE;
    start..start + WINDOW_SIZE
}

/// The address of the shadow for a generic `address` that `block` uses.
pub fn resolve(block: u64, cluster: &[u64], address: u64) -> u64 {
    let (Space::Shared, shared) = specific(Space::Generic, address) else { return address };
    let (rank, offset) = split_shared(shared);
    rank.map_or(Some(&block), |rank| cluster.get(rank)).map_or(address, |&owner| shadow_base(owner, cluster) + offset)
}

/// The address whose release clock stands for the phases of an mbarrier that have this `parity`.
pub fn phase_word(barrier: u64, parity: u64) -> u64 {
    barrier + 4 * parity
}

/// The clocks that have arrived at a barrier in even and odd rounds. A round can start before all have left the last.
pub type Rounds = [ThreadClocks; 2];

#[derive(Default)]
pub struct ClusterState {
    rounds: Rounds,
    /// The latest access of each kind to another block's shared memory, with its address.
    remote_accesses: BTreeMap<RemoteAccess, (Epoch, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RemoteAccess {
    owner: u64,
    block: u64,
    warp: usize,
    stack_id: StackId,
}

impl ProbeContext<'_, '_, '_> {
    /// Handles an arrival or a departure. All that any thread did before arriving happens before what each does after
    /// leaving.
    pub(super) fn rendezvous(&mut self, rendezvous: Rendezvous, is_leaving: bool) {
        let is_in_block = rendezvous == Rendezvous::WarpGroup;
        for subset in self.active_subsets() {
            let BlockState { order, warp_groups, in_odd_round, .. } = self.view.block;
            let rounds = match is_in_block {
                true => &mut warp_groups[subset.warp * WARP / WARP_GROUP as usize],
                false => &mut self.view.grid.clusters.entry(self.probe.cluster[0]).or_default().rounds,
            };
            let odd_lanes = &mut in_odd_round[usize::from(is_in_block)][subset.warp];
            let arrived = &mut rounds[usize::from(*odd_lanes & subset.lanes != 0)];
            if is_leaving {
                *odd_lanes ^= subset.lanes;
                order.acquire(subset, arrived);
            } else {
                arrived.join(&order.past(subset));
            }
        }
    }

    /// Remembers `accesses` if they are to another block's shared memory, which must not exit before them.
    pub(super) fn note_remote_accesses(&mut self, request: Request, site: Site, accesses: &[LaneAccess]) {
        // The owner can wait for a flag or an mbarrier itself, which no clock shows.
        let is_mbarrier = matches!(request.kind, AccessKind::Atomic(AtomicOp::MbarrierUpdate, _));
        let may_be_awaited =
            is_mbarrier || site.path == Path::Async || site.class.scope.is_some() && self.view.launch.plan.may_wait;
        let block = self.probe.block;
        let is_owner = |&&other: &&u64| other != block && shadow_range(other).contains(&accesses[0].address);
        let Some(&owner) = self.probe.cluster.iter().find(is_owner).filter(|_| !may_be_awaited) else { return };
        let cluster = self.view.grid.clusters.entry(self.probe.cluster[0]).or_default();
        let order = &self.view.block.order;
        for &LaneAccess { address, warp, lanes } in accesses {
            let epoch = Epoch { block: order.serial, warp, lanes, time: order.now };
            cluster
                .remote_accesses
                .insert(RemoteAccess { owner, block, warp, stack_id: site.stack_id }, (epoch, address));
        }
    }
}

impl State {
    /// Checks that no block of a cluster could have exited before another's access, and drops its shared memory.
    pub(super) fn end_cluster(&mut self, work: &Arc<Operation>, blocks: &mut [BlockState]) {
        let cluster = self.grid.clusters.remove(&blocks[0].number).unwrap_or_default();
        for (RemoteAccess { owner, block, warp, stack_id }, (epoch, address)) in cluster.remote_accesses {
            if blocks.iter_mut().any(|other| other.number == owner && other.order.precedes_exit(epoch)) {
                continue;
            }
            let Some((_, region)) = self.cluster_shared.range(..=address).next_back() else { continue };
            let thread = Some(ThreadId { block, rank: (warp * WARP) as u32 + epoch.lanes.trailing_zeros() });
            let user = Accessor { work: Arc::clone(work), thread, stack_id };
            let defect = || Defect::OwnerMayExit { user: user.actor(), owner, bytes: region.bytes(address) };
            self.grid.tally.add(Key(DefectKind::OwnerMayExit, [user.place(), 0]), 1, defect);
        }
        let is_kept = |address: &u64| !blocks.iter().any(|block| shadow_range(block.number).contains(address));
        self.cluster_shared.retain(|address, _| is_kept(address));
        self.grid.release_clocks.retain(|word, _| *word < SHADOW_BASE || is_kept(word));
    }
}
