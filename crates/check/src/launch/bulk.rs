//! Bulk copies. Their accesses are in flight from when they start until something waits for them.

use lanescope_engine::{Copy, Piece, WARP};
use lanescope_ir::address::specific;
use lanescope_ir::{Scope, Space};

use super::access::find;
use super::cluster::{MOVED, phase_word, resolve};
use super::order::Team;
use super::{Block, Common, Inquiry};
use crate::memory::User;
use crate::memory::history::Stamp;
use crate::{StreamOp, World};
use std::sync::Arc;

/// The handling of one copy, for the block that has started it.
pub struct Shipment<'a> {
    pub copy: &'a Copy,
    pub cluster: &'a [u64],
    pub work: &'a Arc<StreamOp>,
    pub world: &'a mut World,
    pub block: &'a mut Block,
    pub common: &'a mut Common,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Source,
    Target,
    Barrier,
}

impl Shipment<'_> {
    fn number(&self) -> u64 {
        self.cluster[self.copy.rank]
    }

    fn resolve(&self, address: u64) -> u64 {
        resolve(self.work, self.number(), self.cluster, address)
    }

    pub fn start(mut self, seeks_races: bool) {
        for &Piece { to, from, size } in &self.copy.pieces {
            let to = self.resolve(to);
            let from = from.map(|from| self.resolve(from));
            let size = size as usize;
            if self.copy.reduction.is_none() {
                // A kernel that is left out defines all that it writes.
                let is_followed = self.work.plan().is_some_and(|plan| plan.checks.is_some());
                self.pass_definedness(to, from.filter(|_| is_followed), size);
            }
            if seeks_races {
                from.into_iter().for_each(|from| self.search(from, size, Use::Source));
                self.search(to, size, Use::Target);
                for address in from.into_iter().chain([to]) {
                    *self.block.shipped.entry((self.copy.threads.start, address)).or_default() += 1;
                }
            }
        }
        if let Some(barrier) = self.copy.barrier.filter(|_| seeks_races) {
            self.search(self.resolve(barrier), 8, Use::Barrier);
        }
    }

    fn pass_definedness(&mut self, to: u64, from: Option<u64>, size: usize) {
        let regions = &mut self.world.regions;
        let shared = &mut self.block.shared;
        let clipping = from.and_then(|from| {
            let region = find(regions, shared, from, size)?;
            let start = (from - region.base()) as usize;
            region
                .definedness
                .as_ref()
                .filter(|it| !it.covers(start..start + size))
                .map(|it| it.cut(start..start + size))
        });
        let Some(region) = find(regions, shared, to, size) else { return };
        match ((to - region.base()) as usize, &mut region.definedness, clipping) {
            (start, Some(shadow), Some(clipping)) => shadow.paste(start, clipping),
            (start, Some(shadow), None) => shadow.fill(start..start + size, true),
            _ => {}
        }
    }

    fn search(&mut self, address: u64, size: usize, purpose: Use) {
        let block = self.number();
        let thread = self.copy.threads.start;
        let site = self.block.copy_site;
        let space = specific(Space::Generic, address).0;
        let World { regions, time } = &mut *self.world;
        let horizon = self.block.order.horizon(time, self.work, space, thread as usize / WARP / 8 * 8);
        let Some(region) = find(regions, &mut self.block.shared, address, size) else { return };
        // Many blocks read one tensor, and their stamps would stand in each other's way.
        let (is_in_flight, is_atomic) = match purpose {
            Use::Source => (space == Space::Shared || address >= MOVED, false),
            Use::Target => (true, self.copy.reduction.is_some()),
            Use::Barrier => (false, true),
        };
        let when = if is_in_flight { Stamp::at(Stamp::NEVER) } else { time.stamp(time.now()) };
        let stamp = when.of(site, purpose != Use::Source, is_atomic.then_some(Scope::Device)).by(thread);
        let tally = &mut self.common.tally;
        let mut suspects = Vec::new();
        region.admit(self.work, || User { work: Arc::clone(self.work), block, thread, site }, tally);
        region.history.enter(time.era());
        region.history.record_range((address - region.base()) as usize, size, stamp, &horizon, &mut suspects);
        Inquiry { time, work: self.work, block, order: Some(&self.block.order), region }.judge(&mut suspects, tally);
    }

    pub fn land(self, parity: u64) {
        let thread = self.copy.threads.start;
        let number = self.number();
        self.world.time.enter(self.work, number);
        let now = self.world.time.stamp(self.world.time.now());
        for &Piece { to, from, size } in &self.copy.pieces {
            for address in from.into_iter().chain([to]) {
                let address = self.resolve(address);
                // A later one in the same place keeps it busy.
                if let Some(count @ 2..) = self.block.shipped.remove(&(thread, address)) {
                    self.block.shipped.insert((thread, address), count - 1);
                } else if let Some(region) =
                    find(&mut self.world.regions, &mut self.block.shared, address, size as usize)
                {
                    region.history.complete((address - region.base()) as usize, size as usize, thread, now);
                }
            }
        }
        if let Some(barrier) = self.copy.barrier.map(|barrier| phase_word(self.resolve(barrier), parity)) {
            let sender = Team { warp: thread as usize / WARP, lanes: 1 << (thread as usize % WARP), is_whole: false };
            let flags = (barrier >= MOVED).then_some(&mut self.common.flags);
            self.block.order.publish_past(sender, self.world.time.tick(), barrier, flags);
        }
    }
}
