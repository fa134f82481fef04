//! Bulk (TMA) copies. Their accesses are in flight from when they start until something waits for them.

use std::sync::Arc;

use lanescope_engine::{Copy, Piece, WARP, WARPS};
use lanescope_ir::address::specific;
use lanescope_ir::{Scope, Space};

use super::access::find;
use super::cluster::{CLUSTER_SHADOW_BASE, phase_word, resolve};
use super::order::WarpSubset;
use super::{BlockState, GridState, RaceClassifier};
use crate::memory::Accessor;
use crate::memory::history::ShadowCell;
use crate::{ShadowState, StreamOp};

/// Checks one bulk copy, for the thread block that has started it.
pub struct BulkCopyCheck<'a> {
    pub copy: &'a Copy,
    pub cluster: &'a [u64],
    pub work: &'a Arc<StreamOp>,
    pub shadow: &'a mut ShadowState,
    pub block: &'a mut BlockState,
    pub grid: &'a mut GridState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operand {
    Source,
    Target,
    Barrier,
}

impl BulkCopyCheck<'_> {
    fn block_number(&self) -> u64 {
        self.cluster[self.copy.rank]
    }

    fn resolve(&self, address: u64) -> u64 {
        resolve(self.work, self.block_number(), self.cluster, address)
    }

    pub fn start(mut self, checks_races: bool) {
        for &Piece { to, from, size } in &self.copy.pieces {
            let to = self.resolve(to);
            let from = from.map(|from| self.resolve(from));
            let size = size as usize;
            if self.copy.reduction.is_none() {
                // A kernel that is not checked defines all that it writes.
                let is_followed = self.work.plan().is_some_and(|plan| plan.checks.is_some());
                self.copy_definedness(to, from.filter(|_| is_followed), size);
            }
            if checks_races {
                from.into_iter().for_each(|from| self.find_races(from, size, Operand::Source));
                self.find_races(to, size, Operand::Target);
                for address in from.into_iter().chain([to]) {
                    *self.block.bulk_in_flight.entry((self.copy.threads.start, address)).or_default() += 1;
                }
            }
        }
        if let Some(barrier) = self.copy.barrier.filter(|_| checks_races) {
            self.find_races(self.resolve(barrier), 8, Operand::Barrier);
        }
    }

    fn copy_definedness(&mut self, to: u64, from: Option<u64>, size: usize) {
        let regions = &mut self.shadow.regions;
        let shared = &mut self.block.shared;
        let snapshot = from.and_then(|from| {
            let region = find(regions, shared, from, size)?;
            let start = (from - region.base()) as usize;
            let shadow = region.definedness.as_ref()?;
            let range = start..start + size;
            (!shadow.is_defined(range.clone())).then(|| shadow.snapshot(range))
        });
        let Some(region) = find(regions, shared, to, size) else { return };
        match ((to - region.base()) as usize, &mut region.definedness, snapshot) {
            (start, Some(shadow), Some(snapshot)) => shadow.paste(start, snapshot),
            (start, Some(shadow), None) => shadow.fill(start..start + size, true),
            _ => {}
        }
    }

    fn find_races(&mut self, address: u64, size: usize, operand: Operand) {
        let block = self.block_number();
        let thread = self.copy.threads.start;
        let stack_id = self.block.bulk_copy_stack;
        let space = specific(Space::Generic, address).0;
        let ShadowState { regions, time } = &mut *self.shadow;
        let first_warp = thread as usize / WARP / WARPS * WARPS;
        let bounds = self.block.order.bounds(time, self.work, space, first_warp);
        let Some(region) = find(regions, &mut self.block.shared, address, size) else { return };
        // A read of global memory is not kept in flight: many blocks read one tensor, and would displace each other's
        // cells.
        let (is_in_flight, is_atomic) = match operand {
            Operand::Source => (space == Space::Shared || address >= CLUSTER_SHADOW_BASE, false),
            Operand::Target => (true, self.copy.reduction.is_some()),
            Operand::Barrier => (false, true),
        };
        let when = if is_in_flight { ShadowCell::at(ShadowCell::IN_FLIGHT) } else { time.cell_at(time.now()) };
        let cell = when
            .with_access(stack_id, operand != Operand::Source, is_atomic.then_some(Scope::Device))
            .with_thread(thread);
        let tally = &mut self.grid.tally;
        let mut conflicts = Vec::new();
        region.record_use(self.work, || Accessor { work: Arc::clone(self.work), block, thread, stack_id }, tally);
        region.history.enter_era(time.era());
        region.history.record_range((address - region.base()) as usize, size, cell, &bounds, &mut conflicts);
        RaceClassifier { time, work: self.work, block, order: Some(&self.block.order), region }
            .check_conflicts(&mut conflicts, tally);
    }

    /// Completes the copy's accesses, and releases them through phase `parity` of its mbarrier.
    pub fn complete(self, parity: u64) {
        let thread = self.copy.threads.start;
        let block = self.block_number();
        self.shadow.time.enter(self.work, block);
        let now = self.shadow.time.cell_at(self.shadow.time.now());
        for &Piece { to, from, size } in &self.copy.pieces {
            for address in from.into_iter().chain([to]) {
                let address = self.resolve(address);
                // The memory stays in flight while a later copy uses the same address.
                if let Some(count @ 2..) = self.block.bulk_in_flight.remove(&(thread, address)) {
                    self.block.bulk_in_flight.insert((thread, address), count - 1);
                } else if let Some(region) =
                    find(&mut self.shadow.regions, &mut self.block.shared, address, size as usize)
                {
                    region.history.complete((address - region.base()) as usize, size as usize, thread, now);
                }
            }
        }
        if let Some(barrier) = self.copy.barrier.map(|barrier| phase_word(self.resolve(barrier), parity)) {
            let sender =
                WarpSubset { warp: thread as usize / WARP, lanes: 1 << (thread as usize % WARP), is_whole: false };
            let release_clocks = (barrier >= CLUSTER_SHADOW_BASE).then_some(&mut self.grid.release_clocks);
            self.block.order.release_past(sender, self.shadow.time.tick(), barrier, release_clocks);
        }
    }
}
