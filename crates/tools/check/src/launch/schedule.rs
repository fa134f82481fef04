//! Steers the schedule away from two habits that hide races.
//!
//! - A block that leaves a counter barrier runs on, and arrives for the next round through the same word. A block that
//!   is still spinning then acquires that arrival too, which orders all that lies between the two rounds. So a block
//!   that has polled lets the spinners look before it releases anything more.
//! - The first block takes every job from a small work queue. So the first few blocks step aside when they come back for
//!   a second job.

use lanescope_ir::{AtomicOp, Yield};

use super::ProbeContext;
use crate::plan::{AccessKind, AtomicUse, JobClaim};

/// How many blocks step aside, and how many claims of each are remembered.
const FIRST_BLOCKS: u32 = 8;
const FIRST_CLAIMS: usize = 8;

#[derive(Default)]
pub struct Steering {
    has_polled: bool,
    /// The address of the block's latest strong read.
    last_read: u64,
    /// The thread and the address of the block's first claims.
    claims: Vec<(usize, u64)>,
    has_stepped_aside: bool,
}

impl Steering {
    /// Records a strong read of global memory.
    pub fn note_read(&mut self, kind: AccessKind, address: u64) {
        let is_repeated = std::mem::replace(&mut self.last_read, address) == address;
        match kind {
            // A block that has taken a lock should not make the others spin for it.
            AccessKind::Atomic(AtomicOp::Exchange | AtomicOp::CompareExchange, AtomicUse::Update) => {
                self.has_polled = false
            }
            // In `-G` code, adding 0 looks like any other update.
            AccessKind::Atomic(_, AtomicUse::Update) => self.has_polled |= is_repeated,
            _ => self.has_polled = true,
        }
    }
}

impl ProbeContext<'_, '_, '_> {
    pub(super) fn yield_at_fence(&mut self) {
        let has_polled = std::mem::take(&mut self.view.block.steering.has_polled);
        self.probe.set_uniform(0, if has_polled { Yield::ToSpinners } else { Yield::Never } as u64);
    }

    pub(super) fn yield_at_job(&mut self, claim: JobClaim) {
        let first_thread = self.probe.first_thread as usize;
        let Steering { claims, has_stepped_aside, .. } = &mut self.view.block.steering;
        let mut answer = Yield::Never;
        let serial = self.view.block.order.serial;
        // A block finds one job marked for each block before it.
        let failures = if claim == JobClaim::Mark { serial as usize } else { 0 };
        if serial < FIRST_BLOCKS && !*has_stepped_aside {
            let taken = || self.probe.active.lanes().map(|lane| (first_thread + lane, self.probe.at(0, lane)));
            *has_stepped_aside = taken().any(|(thread, address)| {
                // The same flag again is a lock that the thread spins for.
                let is_next_job =
                    |&(earlier, at): &(usize, u64)| earlier == thread && (at == address) == (claim == JobClaim::Ticket);
                claims.iter().copied().filter(is_next_job).count() > failures
            });
            answer = if *has_stepped_aside { Yield::ToNextBlock } else { Yield::Never };
            claims.extend(taken().take(usize::from(claims.len() < FIRST_CLAIMS)));
        }
        self.probe.set_uniform(0, answer as u64);
    }
}
