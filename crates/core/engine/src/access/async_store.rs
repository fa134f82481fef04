//! The stores of `cp.async`. They take effect only when their thread waits for them, so that a missing wait shows.

use std::collections::VecDeque;

use lanescope_ir::Space;

use super::load_store::check_each;
use super::{Spaces, access_of, address_of};
use crate::Verb;
use crate::fault::Outcome;
use crate::inst::Inst;
use crate::lanes::{LANES, Mask, Registers};

/// A GPU has room for only so many copies in flight. Past this, a thread's oldest completes.
const MAX_PENDING: usize = 4096;

/// A queue for each lane of a group, allocated at the first async store.
#[derive(Clone, Default)]
pub(crate) struct AsyncStores(Vec<Queue>);

#[derive(Clone, Default)]
struct Queue {
    /// Oldest first.
    stores: VecDeque<Store>,
    /// How many commit groups the thread has made.
    commit_groups: u64,
}

#[derive(Clone, Copy)]
struct Store {
    commit_group: u64,
    space: Space,
    address: u64,
    size: u32,
    bytes: u128,
}

impl AsyncStores {
    #[inline]
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(|queue| queue.stores.clear());
    }

    pub fn commit(&mut self, lanes: Mask) {
        if !self.0.is_empty() {
            lanes.lanes().for_each(|lane| self.0[lane].commit_groups += 1);
        }
    }
}

pub(crate) fn start_async_store(
    async_stores: &mut AsyncStores,
    registers: &Registers,
    spaces: &mut Spaces,
    inst: &Inst,
) -> Outcome {
    let access = access_of(inst);
    let addresses = registers.get(inst.operands[0]);
    check_each(spaces, access, Verb::Write, addresses, registers.active)?;
    async_stores.0.resize_with(LANES, Queue::default);
    let (class, count) = access.unit.registers();
    let size = access.unit.size();
    for lane in registers.active.lanes() {
        let words = inst.operands[1..=count].iter().rev().map(|&slot| registers.get(slot).at(lane, class));
        let bytes = words.fold(0, |bytes, word| bytes << class.bits() | u128::from(word));
        let queue = &mut async_stores.0[lane];
        let address = address_of(access, addresses, lane);
        queue.stores.push_back(Store { commit_group: queue.commit_groups, space: access.space, address, size, bytes });
        if queue.stores.len() > MAX_PENDING {
            queue.complete_oldest(spaces, lane)?;
        }
    }
    Ok(())
}

/// Performs the stores of `lanes`, except those in each lane's newest `pending` commit groups.
pub(crate) fn complete(async_stores: &mut AsyncStores, lanes: Mask, spaces: &mut Spaces, pending: u32) -> Outcome {
    for lane in lanes.lanes() {
        let Some(queue) = async_stores.0.get_mut(lane) else { break };
        while queue.stores.front().is_some_and(|store| store.commit_group + u64::from(pending) < queue.commit_groups) {
            queue.complete_oldest(spaces, lane)?;
        }
    }
    Ok(())
}

impl Queue {
    fn complete_oldest(&mut self, spaces: &mut Spaces, lane: usize) -> Outcome {
        let Some(Store { space, address, size, bytes, .. }) = self.stores.pop_front() else { return Ok(()) };
        spaces.store(lane, space, address, size, bytes).map_err(|kind| kind.in_lane(lane))
    }
}
