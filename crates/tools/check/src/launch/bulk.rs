//! Bulk (TMA) copies. Their accesses are in flight from when they start until something waits for them.

use std::sync::Arc;

use lanescope_engine::{Copy, Piece};

use super::BlockView;
use super::cluster::{SHADOW_BASE, phase_word, resolve};
use super::lanes::LaneAccess;
use super::order::WarpSubset;
use super::race::{Path, Site};
use crate::class::AccessClass;

impl BlockView<'_> {
    pub(super) fn start_bulk_copy(&mut self, copy: &Copy, cluster: &[u64]) {
        let block = self.block.number;
        let thread = copy.threads.start;
        let stack_id = self.block.indirect_stack;
        let target_class = if copy.reduction.is_some() { AccessClass::ATOMIC } else { AccessClass::WRITE };
        for &Piece { to, from, size } in copy.pieces.iter().filter(|piece| piece.size > 0) {
            let to = resolve(block, cluster, to);
            let from = from.map(|from| resolve(block, cluster, from));
            if copy.reduction.is_none() {
                self.copy_definedness(thread, to, from.filter(|_| self.checks.definedness), size as usize);
            }
            for (address, class) in [(from, AccessClass::READ), (Some(to), target_class)] {
                let Some(address) = address.filter(|_| self.checks.races) else { continue };
                let site = Site { stack_id, class, path: Path::Async };
                self.find_races(site, &[LaneAccess::of_thread(thread, address)], size as usize);
                *self.block.bulk_in_flight.entry((thread, address)).or_default() += 1;
            }
        }
        if let Some(barrier) = copy.barrier.filter(|_| self.checks.races) {
            let site = Site { stack_id, class: AccessClass::ATOMIC, path: Path::Direct };
            self.find_races(site, &[LaneAccess::of_thread(thread, resolve(block, cluster, barrier))], size_of::<u64>());
        }
    }

    fn copy_definedness(&mut self, thread: u32, to: u64, from: Option<u64>, size: usize) {
        let memory = Arc::clone(&self.shadows.global.memory);
        let store = self.accessor(thread, self.block.indirect_stack);
        let copied = from.and_then(|from| {
            let source = self.shadows.find(from, size)?;
            let mut copied = source.copy_shadow(&memory, from, size)?;
            if source.kind().is_none() {
                let computation = self.grid.origins.computation_in(&self.launch.plan.flow, source.range.start, &store);
                copied.computed.extend(computation.map(|computation| (0..size as u64, computation)));
            }
            Some(copied)
        });
        self.shadows.find(to, size).into_iter().for_each(|target| target.paste(to, size, copied.as_ref()));
    }

    /// Completes the copy's accesses, and releases them through phase `parity` of its mbarrier.
    pub(super) fn complete_bulk_copy(&mut self, copy: &Copy, cluster: &[u64], parity: u64) {
        if !self.checks.races {
            return;
        }
        let block = self.block.number;
        let thread = copy.threads.start;
        for &Piece { to, from, size } in &copy.pieces {
            for address in from.into_iter().chain([to]).map(|address| resolve(block, cluster, address)) {
                // The memory stays in flight while a later copy uses the same address.
                if let Some(count @ 2..) = self.block.bulk_in_flight.remove(&(thread, address)) {
                    self.block.bulk_in_flight.insert((thread, address), count - 1);
                } else {
                    self.complete(thread as usize, address, size as usize);
                }
            }
        }
        if let Some(barrier) = copy.barrier.map(|barrier| phase_word(resolve(block, cluster, barrier), parity)) {
            let release_clocks = (barrier >= SHADOW_BASE).then_some(&mut self.grid.release_clocks);
            self.block.order.release_past(WarpSubset::only(thread as usize), barrier, release_clocks);
        }
    }
}
