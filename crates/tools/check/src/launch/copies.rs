//! The writes of async copies and the reads of async MMAs, which have no time until they are waited for.

use std::collections::VecDeque;

use super::ProbeContext;

/// For each thread, the number of commit groups that it has committed, and its accesses in flight.
#[derive(Default)]
pub struct AsyncAccesses(Vec<(u64, VecDeque<AsyncAccess>)>);

struct AsyncAccess {
    commit_group: u64,
    address: u64,
    size: usize,
}

impl AsyncAccesses {
    pub fn start(&mut self, thread: usize, address: u64, size: usize) {
        let (committed, copies) = self.of_thread(thread);
        copies.push_back(AsyncAccess { commit_group: *committed, address, size });
    }

    fn of_thread(&mut self, thread: usize) -> &mut (u64, VecDeque<AsyncAccess>) {
        self.0.resize_with(self.0.len().max(thread + 1), Default::default);
        &mut self.0[thread]
    }
}

impl ProbeContext<'_, '_, '_> {
    pub(super) fn commit_group(&mut self, queue: usize) {
        self.threads().for_each(|thread| self.view.block.copies[queue].of_thread(thread).0 += 1);
    }

    /// Completes each active thread's commit groups, except for the latest `pending`.
    pub(super) fn wait_group(&mut self, queue: usize, pending: u32) {
        let mut completed = Vec::new();
        for thread in self.threads() {
            let (committed, copies) = self.view.block.copies[queue].of_thread(thread);
            let due = copies.partition_point(|access| access.commit_group + u64::from(pending) < *committed);
            // Memory stays in flight while a later commit group uses the same address.
            let mut busy: Vec<u64> = copies.range(due..).take_while(|_| due > 0).map(|access| access.address).collect();
            busy.sort_unstable();
            let is_idle = |access: &AsyncAccess| busy.binary_search(&access.address).is_err();
            completed.extend(copies.drain(..due).filter(is_idle));
            completed.drain(..).for_each(|AsyncAccess { address, size, .. }| self.view.complete(thread, address, size));
        }
    }
}
