//! The writes of asynchronous copies and the reads of deferred products, which have no time until they are waited for.

use std::collections::VecDeque;

use super::Visit;
use super::access::find;

/// For each thread, the number of batches that it has committed, and its copies in flight.
#[derive(Default)]
pub struct Copies(Vec<(u64, VecDeque<Copy>)>);

struct Copy {
    batch: u64,
    address: u64,
    size: usize,
}

impl Copies {
    pub fn have_landed(&self) -> bool {
        self.0.iter().all(|(_, copies)| copies.is_empty())
    }

    pub fn start(&mut self, thread: usize, address: u64, size: usize) {
        let (batch, copies) = self.of(thread);
        copies.push_back(Copy { batch: *batch, address, size });
    }

    fn of(&mut self, thread: usize) -> &mut (u64, VecDeque<Copy>) {
        self.0.resize_with(self.0.len().max(thread + 1), Default::default);
        &mut self.0[thread]
    }
}

impl Visit<'_, '_, '_> {
    pub(super) fn commit_copies(&mut self, queue: usize) {
        self.threads().for_each(|thread| self.block.copies[queue].of(thread).0 += 1);
    }

    pub(super) fn await_copies(&mut self, queue: usize, pending: u32) {
        self.world.time.enter(self.work, self.probe.block);
        let now = self.world.time.stamp(self.world.time.now());
        for thread in self.threads() {
            let (batches, copies) = self.block.copies[queue].of(thread);
            let due = copies.partition_point(|copy| copy.batch + u64::from(pending) < *batches);
            // A later one in the same place keeps it busy.
            let mut busy: Vec<u64> = copies.range(due..).take_while(|_| due > 0).map(|copy| copy.address).collect();
            busy.sort_unstable();
            for Copy { address, size, .. } in copies.drain(..due).filter(|it| busy.binary_search(&it.address).is_err())
            {
                if let Some(region) = find(&mut self.world.regions, &mut self.block.shared, address, size) {
                    region.history.complete((address - region.base()) as usize, size, thread as u32, now);
                }
            }
        }
    }
}
