//! Decides what runs next: which block on which host thread, which group of the block, and which lanes of the group.

mod barrier;
mod block;
mod call;
mod cluster;
mod collective;
mod compiled;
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
mod transfer;
mod understudy;
mod worker;

use std::sync::Arc;

pub use barrier::BARRIERS;
use job::Job;
pub use job::coordinates;
pub(crate) use pool::Pool;
pub use stepper::{StackFrame, Stepper, ThreadId, Upcoming};

use crate::{Fault, Launch};

pub(crate) fn run(launch: Launch, pool: &Pool) -> Result<(), Box<Fault>> {
    let helpers = if launch.observer.is_some() || launch.seed.is_some() { 0 } else { pool.helpers() };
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
