//! Decides what runs next: which block on which host thread, which group of the block, and which lanes of the group.

mod barrier;
mod block;
mod call;
mod collective;
mod frame;
mod group;
mod job;
mod path;
mod pool;
mod sequencer;
mod worker;

use std::sync::Arc;

use job::Job;
pub(crate) use pool::Pool;

use crate::{Fault, Launch};

pub(crate) fn run(launch: Launch, pool: &Pool) -> Result<(), Box<Fault>> {
    let job = Arc::new(Job::new(launch, pool.helpers() + 1).map_err(Fault::of_launch)?);
    let mut is_shared = false;
    // Waking a helper costs more than a tiny launch does, so the caller starts alone.
    worker::work(&job, &mut || {
        pool.share(&job);
        is_shared = true;
    });
    if is_shared {
        pool.withdraw(&job);
    }
    job.finish()
}
