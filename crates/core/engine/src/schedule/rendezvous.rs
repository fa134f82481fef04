//! Lanes that wait for their warpgroup, at the cluster barrier, or for the phase of an mbarrier.

use std::mem;

use lanescope_ir::{Class, Mbarrier, Rendezvous, WARP_GROUP};

use super::frame::{Frame, FrameId, Reason, Waiting};
use super::group::Group;
use crate::lanes::{LANES, Mask};
use crate::memory::backing::Backing;
use crate::program::BasicBlock;

/// The state of a group's lanes at `barrier.cluster`.
#[derive(Clone, Copy, Default)]
pub(super) struct ClusterBarrierState {
    arrived: Mask,
    /// The lanes for which the barrier has completed, and that have not yet run its `wait`.
    admitted: Mask,
}

fn state_at(shared: &Backing, address: u32) -> Option<Mbarrier> {
    shared.window(0).load(address.into(), 8).ok().map(|state| Mbarrier(state as u64))
}

impl Group {
    /// Lets the lanes of `path` pass or makes them wait. The reason in `path` is ignored.
    pub(super) fn reach_rendezvous(
        &mut self,
        shared: &Backing,
        frame: FrameId,
        block: &BasicBlock,
        kind: Rendezvous,
        path: Waiting,
    ) {
        let Frame { values, paths, .. } = &mut self.frames[frame];
        let mut part = |lanes: Mask, reason: Option<Reason>| match reason {
            _ if lanes.is_empty() => {}
            Some(reason) => paths.wait(Waiting { reason, lanes, ..path }),
            None => paths.park(path.next, lanes),
        };
        match kind {
            Rendezvous::WarpGroup => {
                part(path.lanes, Some(Reason::WarpGroup));
                self.open_warp_groups();
            }
            Rendezvous::ClusterArrival => {
                self.cluster_barrier.arrived |= path.lanes;
                part(path.lanes, None);
            }
            Rendezvous::Cluster => {
                part(path.lanes & self.cluster_barrier.admitted, None);
                part(path.lanes - self.cluster_barrier.admitted, Some(Reason::Cluster));
                self.cluster_barrier.admitted -= path.lanes;
            }
            Rendezvous::Mbarrier => {
                let [addresses, parities] = [0, 1].map(|index| &values[block.operands[index].slot.0 as usize]);
                for (address, lanes) in addresses.partition(Class::B32, path.lanes) {
                    for (parity, lanes) in parities.partition(Class::B32, lanes) {
                        // With a bad address the lanes continue, to the access that faults.
                        let state = state_at(shared, address as u32).filter(|state| state.parity() == parity);
                        part(lanes, state.map(|state| Reason::Mbarrier { address: address as u32, state }));
                    }
                }
            }
        }
    }

    fn waits(&self) -> impl Iterator<Item = &Waiting> {
        self.frames.iter().flat_map(|frame| &frame.paths.waiting)
    }

    fn waiting_for(&self, reason: Reason) -> Mask {
        self.waits().filter(|waiting| waiting.reason == reason).fold(Mask::NONE, |all, waiting| all | waiting.lanes)
    }

    pub(super) fn open_warp_groups(&mut self) {
        let waiting = self.waiting_for(Reason::WarpGroup);
        for first in (0..LANES).step_by(WARP_GROUP as usize).take_while(|_| !waiting.is_empty()) {
            let members = (Mask::first_lanes(first + WARP_GROUP as usize) - Mask::first_lanes(first)) & self.alive;
            if (members - waiting).is_empty() {
                self.resume(Reason::WarpGroup, members);
            }
        }
    }

    pub fn has_arrived_in_cluster(&self) -> bool {
        (self.alive - self.cluster_barrier.arrived).is_empty()
    }

    /// Completes the cluster barrier, and says whether any lane was waiting at it.
    pub fn open_cluster(&mut self) -> bool {
        let arrived = mem::take(&mut self.cluster_barrier.arrived);
        let waiting = self.waiting_for(Reason::Cluster);
        self.cluster_barrier.admitted = arrived - waiting;
        self.resume(Reason::Cluster, waiting);
        !waiting.is_empty()
    }

    pub fn awaited_mbarriers(&self) -> impl Iterator<Item = (u32, Mbarrier)> {
        self.waits().filter_map(|waiting| match waiting.reason {
            Reason::Mbarrier { address, state } => Some((address, state)),
            _ => None,
        })
    }

    /// Wakes the lanes whose mbarrier has changed phase in `shared`, or all that wait for one if `shared` is `None`.
    /// Says whether there were any.
    pub fn wake_from_mbarriers(&mut self, shared: Option<&Backing>) -> bool {
        let has_ended = |&(address, then): &(u32, Mbarrier)| {
            shared.and_then(|shared| state_at(shared, address)).is_none_or(|now| now.parity() != then.parity())
        };
        let ended: Vec<_> = self.awaited_mbarriers().filter(has_ended).collect();
        ended.iter().for_each(|&(address, state)| self.resume(Reason::Mbarrier { address, state }, Mask::ALL));
        !ended.is_empty()
    }

    /// As [`release`](Self::release), for terminators without a result.
    fn resume(&mut self, reason: Reason, lanes: Mask) {
        for Frame { paths, .. } in &mut self.frames {
            while let Some(Waiting { next, lanes, .. }) = paths.take_waiting(reason, lanes) {
                paths.park(next, lanes);
                self.current = None;
            }
        }
    }
}
