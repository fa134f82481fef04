//! The scheduler: decides which block runs on which host thread, which of its groups, and which of that group's lanes.
//!
//! Scheduling is cooperative, and has four levels. Each returns to the level above when it cannot continue:
//!
//! - `path` is the inner loop, which runs the converged lanes of one frame.
//! - `group` handles calls, barriers and collectives, and makes lanes yield that seem to spin.
//! - `block` and `cluster` run groups round robin, and release barriers.
//! - `worker` is one host thread. It starts more clusters, up to the residency limit, only while its own all wait.
//!
//! Every lane that has not exited is running, or parked in exactly one frame. A cluster never moves to another host
//! thread, so its registers and shared memory need no locks. Output and faults are reported in block order.
//!
//! The scheduler gives up a GPU's variety: without a seed, a block's warps interleave in the same way every time.

mod barrier;
mod block;
mod call;
mod cluster;
mod collective;
mod compiled;
mod fallback;
mod floats;
mod frame;
mod group;
mod inspect;
mod job;
mod path;
mod pool;
mod rendezvous;
mod sequencer;
mod shuffle;
mod stall;
mod stepper;
mod terminator;
mod worker;

use std::sync::Arc;

pub use barrier::BARRIERS;
use job::Job;
pub use job::{MIN_STACK, coordinates};
pub(crate) use pool::Pool;
pub use stepper::{StackFrame, Stepper, ThreadId, Upcoming};

use crate::{Fault, Launch, Observation};

pub(crate) fn run(launch: Launch, pool: &Pool) -> Result<(), Box<Fault>> {
    let is_serial = match launch.observer {
        Some(Observation::Serial(_)) => true,
        Some(Observation::Parallel(_)) if launch.program.polls => true,
        _ => launch.seed.is_some(),
    };
    let helpers = if is_serial { 0 } else { pool.helpers() };
    let job = Arc::new(Job::new(launch, helpers + 1).map_err(Fault::of_launch)?);
    let mut is_shared = false;
    // Waking a helper costs more than a tiny launch does, so the caller starts alone.
    worker::work(&job, &mut || {
        is_shared = helpers > 0;
        if is_shared {
            pool.share(&job);
        }
    });
    if is_shared {
        pool.withdraw(&job);
    }
    job.launch.program.dump.iter().for_each(|dump| dump.finish_launch(job.clusters * job.cluster_size as u64));
    job.finish()
}
