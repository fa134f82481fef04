//! The host's memcpys and memsets, which define memory and can race with kernels in other streams.

use std::sync::Arc;

use crate::defect::Tally;
use crate::launch::RaceClassifier;
use crate::memory::Accessor;
use crate::memory::history::HappensBeforeBounds;
use crate::{Checker, Found, ShadowState, StreamPosition, Task};

/// A range that is contiguous in source and destination. Pageable memory, and the source of a memset, have no address.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub to: Option<u64>,
    pub from: Option<u64>,
    pub size: usize,
}

/// Accesses are recorded in chunks of this size, which bounds the list of conflicts.
const CHUNK: usize = 1 << 16;

impl Checker {
    /// Records a memcpy or a memset as it runs, and returns the defects that it reveals.
    pub fn transfer(&self, position: StreamPosition, pieces: impl Iterator<Item = Piece>) -> Vec<Found> {
        let can_race = !self.streams().is_serial();
        let work = self.begin(position, Task::Transfer);
        let ShadowState { regions, time } = &mut *self.shadow.lock();
        let mut tally = Tally::default();
        let mut conflicts = Vec::new();
        let block_start = time.enter(&work, 0);
        let bounds = HappensBeforeBounds {
            ordered_before: time.cell_at(work.ordered_before),
            block_start: time.cell_at(block_start),
            ..HappensBeforeBounds::default()
        };
        for Piece { to, from, size } in pieces {
            let mut snapshot = None;
            for (address, writes) in [(from, false), (to, true)] {
                let Some((address, region)) = address.and_then(|at| Some((at, regions.find(at, size)?))) else {
                    continue;
                };
                let start = (address - region.base()) as usize;
                match (&mut region.definedness, snapshot.take()) {
                    (Some(source), _) if !writes && to.is_some() => {
                        snapshot = Some(source.snapshot(start..start + size))
                    }
                    (Some(target), Some(snapshot)) => target.paste(start, snapshot),
                    (Some(target), None) if writes => target.fill(start..start + size, true),
                    _ => {}
                }
                if can_race {
                    region.record_use(
                        &work,
                        || Accessor { work: Arc::clone(&work), block: 0, thread: 0, stack_id: 0 },
                        &mut tally,
                    );
                    region.history.enter_era(time.era());
                    let cell = time.cell_at(time.now()).with_access(0, writes, None);
                    for chunk in (start..start + size).step_by(CHUNK) {
                        let size = (start + size - chunk).min(CHUNK);
                        region.history.record_range(chunk, size, cell, &bounds, &mut conflicts);
                        RaceClassifier { time, work: &work, block: 0, order: None, region }
                            .check_conflicts(&mut conflicts, &mut tally);
                    }
                }
            }
        }
        tally.take()
    }
}
