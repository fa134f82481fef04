//! The steps that are too rare to have handlers of their own.

use std::sync::atomic::{Ordering, fence};
use std::time::{SystemTime, UNIX_EPOCH};

use lanescope_ir::{Action, Class, Order, Scope};

use crate::access;
use crate::context::Context;
use crate::fault::Outcome;
use crate::lanes::WARP;
use crate::program::Step;
use crate::simd::{Handler, Isa, Simd, handler};

/// About what a step takes here, at a GPU's clock rate, so that a kernel that waits for cycles takes its usual time.
const CYCLES_PER_STEP: u64 = 8;

pub(crate) fn handler(simd: Simd) -> Handler {
    handler!(simd, |isa, context, step| run(isa, context, step))
}

#[inline(always)]
fn run(isa: impl Isa, Context { registers, spaces, pace, deferred, .. }: &mut Context, step: &Step) -> Outcome {
    match step.action {
        // A block runs on one host thread, in order.
        Action::Fence(_, Scope::Block) => {}
        Action::Fence(Order::Sequential, _) => fence(Ordering::SeqCst),
        Action::Fence(..) => fence(Ordering::AcqRel),
        Action::DeferredStore(_) => access::defer(deferred, registers, spaces, step)?,
        Action::CommitStores => deferred.commit(registers.active),
        Action::AwaitStores { pending } => access::complete(deferred, registers.active, spaces, pending)?,
        Action::ActiveLanes => {
            let mut lanes = registers.buffers.take::<u32>();
            for warp in registers.warps {
                lanes.0[warp] = [registers.active.0[warp]; WARP];
            }
            registers.set_lanes(isa, step.results[0], lanes);
        }
        Action::Clock => registers.set_uniform(isa, step.results[0], Class::B64, pace.steps * CYCLES_PER_STEP),
        Action::Timer => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            registers.set_uniform(isa, step.results[0], Class::B64, now.as_nanos() as u64);
        }
        Action::Pause => pace.polled = true,
        Action::GrowFrame => {
            for lane in registers.active.lanes() {
                let top = registers.get(step.operands[0]).at(lane, Class::B64);
                spaces.grow_frame(top).map_err(|kind| kind.in_lane(lane))?;
            }
        }
        Action::Compute(_) | Action::Load(_) | Action::Store(_) | Action::Atomic(..) | Action::Probe { .. } => {
            unreachable!("these have handlers of their own")
        }
    }
    Ok(())
}
