//! The host's copies and fills, which define memory and can race with kernels in other streams.

use std::sync::Arc;

use crate::defect::Tally;
use crate::launch::Inquiry;
use crate::memory::User;
use crate::memory::history::Horizon;
use crate::{Checker, Found, StreamPosition, Task, World};

/// A stretch that is contiguous on both sides. Pageable memory, and the source of a fill, have no address.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub to: Option<u64>,
    pub from: Option<u64>,
    pub size: usize,
}

impl Checker {
    /// Takes note of a copy or a fill as it happens.
    pub fn transfer(&self, position: StreamPosition, pieces: impl Iterator<Item = Piece>) -> Vec<Found> {
        let can_race = !self.streams().is_serial();
        let work = self.begin(position, Task::Transfer);
        let World { regions, time } = &mut *self.world.lock();
        let mut tally = Tally::default();
        let mut suspects = Vec::new();
        let own = time.enter(&work, 0);
        let horizon = Horizon { settled: time.stamp(work.settled), own: time.stamp(own), ..Horizon::default() };
        for Piece { to, from, size } in pieces {
            let mut clipping = None;
            for (address, writes) in [(from, false), (to, true)] {
                let Some((address, region)) = address.and_then(|at| Some((at, regions.find(at, size)?))) else {
                    continue;
                };
                let start = (address - region.base()) as usize;
                match (&mut region.definedness, clipping.take()) {
                    (Some(source), _) if !writes && to.is_some() => clipping = Some(source.cut(start..start + size)),
                    (Some(target), Some(clipping)) => target.paste(start, clipping),
                    (Some(target), None) if writes => target.fill(start..start + size, true),
                    _ => {}
                }
                if can_race {
                    region.admit(&work, || User { work: Arc::clone(&work), block: 0, thread: 0, site: 0 }, &mut tally);
                    region.history.enter(time.era());
                    let stamp = time.stamp(time.now()).of(0, writes, None);
                    // In parts, which bounds the list of suspects.
                    for part in (start..start + size).step_by(1 << 16) {
                        let size = (start + size - part).min(1 << 16);
                        region.history.record_range(part, size, stamp, &horizon, &mut suspects);
                        Inquiry { time, work: &work, block: 0, order: None, region }.judge(&mut suspects, &mut tally);
                    }
                }
            }
        }
        tally.take()
    }
}
