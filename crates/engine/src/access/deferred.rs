//! Stores that take effect only when their thread waits for them, so that a missing wait shows.

use std::collections::VecDeque;

use lanescope_ir::Space;

use super::transfer::check_each;
use super::{Spaces, access_of, address_of};
use crate::Verb;
use crate::fault::Outcome;
use crate::lanes::{LANES, Mask, Registers};
use crate::program::Inst;

/// A GPU has room for only so many copies in flight. Past this, a thread's oldest completes.
const MAX_PENDING: usize = 4096;

/// A queue for each lane of a group, once any has deferred a store.
#[derive(Clone, Default)]
pub(crate) struct Deferred(Vec<Queue>);

#[derive(Clone, Default)]
struct Queue {
    /// Oldest first.
    stores: VecDeque<Store>,
    /// How many batches the thread has committed.
    batches: u64,
}

#[derive(Clone, Copy)]
struct Store {
    batch: u64,
    space: Space,
    address: u64,
    size: u32,
    bytes: u128,
}

impl Deferred {
    #[inline]
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(|queue| queue.stores.clear());
    }

    pub fn commit(&mut self, lanes: Mask) {
        if !self.0.is_empty() {
            lanes.lanes().for_each(|lane| self.0[lane].batches += 1);
        }
    }
}

pub(crate) fn defer(deferred: &mut Deferred, registers: &Registers, spaces: &mut Spaces, step: &Inst) -> Outcome {
    let access = access_of(step);
    let addresses = registers.get(step.operands[0]);
    check_each(spaces, (access, Verb::Write), addresses, registers.active)?;
    deferred.0.resize_with(LANES, Queue::default);
    let (class, count) = access.unit.registers();
    let size = access.unit.size();
    for lane in registers.active.lanes() {
        let words = step.operands[1..=count].iter().rev().map(|&slot| registers.get(slot).at(lane, class));
        let bytes = words.fold(0, |bytes, word| bytes << class.bits() | u128::from(word));
        let queue = &mut deferred.0[lane];
        let address = address_of(access, addresses, lane);
        queue.stores.push_back(Store { batch: queue.batches, space: access.space, address, size, bytes });
        if queue.stores.len() > MAX_PENDING {
            queue.complete_oldest(spaces, lane)?;
        }
    }
    Ok(())
}

/// Carries out the stores of `lanes`, except those of each one's newest `pending` batches.
pub(crate) fn complete(deferred: &mut Deferred, lanes: Mask, spaces: &mut Spaces, pending: u32) -> Outcome {
    for lane in lanes.lanes() {
        let Some(queue) = deferred.0.get_mut(lane) else { break };
        while queue.stores.front().is_some_and(|store| store.batch + u64::from(pending) < queue.batches) {
            queue.complete_oldest(spaces, lane)?;
        }
    }
    Ok(())
}

impl Queue {
    fn complete_oldest(&mut self, spaces: &mut Spaces, lane: usize) -> Outcome {
        let Some(Store { space, address, size, bytes, .. }) = self.stores.pop_front() else { return Ok(()) };
        spaces.store(lane, (space, address), size, bytes).map_err(|kind| kind.in_lane(lane))
    }
}
