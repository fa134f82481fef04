//! Lets another host thread cancel running kernels, or ask where their threads are.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lanescope_ir::Mbarrier;
use parking_lot::Mutex;

use crate::Place;

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Running, or ready to run.
    Running,
    /// Waiting at the thread block barrier with this number.
    AtBarrier(u32),
    /// Waiting for other lanes of its warp.
    AtWarpOperation,
    /// Waiting for the other warps of its warpgroup.
    AtWarpGroup,
    /// Waiting at the cluster barrier.
    AtCluster,
    /// Waiting for the phase of the mbarrier at a shared address to complete.
    AtMbarrier { address: u32, state: Mbarrier },
}

/// Some threads of one block that are at the same instruction, with the same backtrace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadSnapshot {
    pub block: [u32; 3],
    /// The lowest of the threads.
    pub thread: [u32; 3],
    /// How many threads there are.
    pub threads: u32,
    pub activity: Activity,
    /// The innermost call first and the kernel last.
    pub backtrace: Vec<Place>,
}

/// Lets another host thread cancel or [survey](Self::survey) the launches that share this value.
#[derive(Default)]
pub struct Control {
    cancelled: AtomicBool,
    survey_count: AtomicU64,
    snapshots: Mutex<Vec<ThreadSnapshot>>,
}

impl Control {
    /// Makes the launches end soon with [`FaultKind::Cancelled`](crate::FaultKind::Cancelled).
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Asks every running thread block for snapshots of its threads, and returns those that arrive within `wait`. The
    /// kernels continue, but flush any output that was held back to keep it in block order.
    pub fn survey(&self, wait: Duration) -> Vec<ThreadSnapshot> {
        self.snapshots.lock().clear();
        self.survey_count.fetch_add(1, Relaxed);
        std::thread::sleep(wait);
        let mut snapshots = std::mem::take(&mut *self.snapshots.lock());
        snapshots.sort_by_key(|ThreadSnapshot { block: [x, y, z], thread: [i, j, k], .. }| [*z, *y, *x, *k, *j, *i]);
        snapshots
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// How many surveys have been asked for. A worker sends snapshots when it sees this count change.
    pub(crate) fn survey_count(&self) -> u64 {
        self.survey_count.load(Relaxed)
    }

    pub(crate) fn add_snapshots(&self, snapshots: Vec<ThreadSnapshot>) {
        self.snapshots.lock().extend(snapshots);
    }
}
