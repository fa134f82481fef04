//! Looks into running kernels, and stops them, from another thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lanescope_ir::Mbarrier;
use parking_lot::Mutex;

use crate::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Running, or ready to run.
    Running,
    AtBarrier(u32),
    /// Waiting for other lanes of its warp.
    AtWarpOperation,
    AtWarpGroup,
    AtCluster,
    /// Waiting for the phase of the mbarrier at a shared address to complete.
    AtMbarrier {
        address: u32,
        state: Mbarrier,
    },
}

/// Some threads of one block that are at the same instruction, with the same backtrace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadSnapshot {
    pub block: [u32; 3],
    /// The lowest of the threads.
    pub thread: [u32; 3],
    pub threads: u32,
    pub activity: Activity,
    /// The innermost call first and the kernel last.
    pub backtrace: Vec<Place>,
}

/// Lets another thread cancel or survey the launches that share it.
#[derive(Default)]
pub struct Control {
    cancelled: AtomicBool,
    surveys: AtomicU64,
    answers: Mutex<Vec<ThreadSnapshot>>,
}

impl Control {
    /// Makes the launches end soon with [`FaultKind::Cancelled`](crate::FaultKind::Cancelled).
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Asks for snapshots of the running blocks' threads, and collects them for `patience`. The kernels continue, and
    /// flush any output that they hold for the sake of block order.
    pub fn survey(&self, patience: Duration) -> Vec<ThreadSnapshot> {
        self.answers.lock().clear();
        self.surveys.fetch_add(1, Relaxed);
        std::thread::sleep(patience);
        let mut answers = std::mem::take(&mut *self.answers.lock());
        answers.sort_by_key(|ThreadSnapshot { block: [x, y, z], thread: [i, j, k], .. }| [*z, *y, *x, *k, *j, *i]);
        answers
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// How many surveys have been asked for.
    pub(crate) fn surveys(&self) -> u64 {
        self.surveys.load(Relaxed)
    }

    pub(crate) fn answer(&self, snapshots: Vec<ThreadSnapshot>) {
        self.answers.lock().extend(snapshots);
    }
}
