//! Notices when every thread of a launch spins, and none gets anywhere.
//!
//! A long loop of atomics looks like a spin loop to the scheduler. What tells the two apart is that a spinning thread's
//! registers keep coming back to the same values. A spin loop that counts its iterations goes unnoticed.

use std::collections::HashSet;
use std::mem;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// A worker has stalled after this many samples in a row with nothing new. Samples are counted, and not seconds, so
/// that the time for which a process is stopped does not count.
const STALLED_SAMPLES: u32 = 20;
/// A spinning cluster may be sampled in any of several places.
const STATES_PER_CLUSTER: usize = 16;

/// Watches the resident clusters of one worker.
pub(super) struct StallDetector<'a> {
    /// How many workers of the launch have not stalled.
    moving_workers: &'a AtomicU32,
    last_sample: Option<Instant>,
    seen_states: HashSet<u64>,
    samples_without_progress: u32,
}

impl<'a> StallDetector<'a> {
    pub fn new(moving_workers: &'a AtomicU32) -> Self {
        moving_workers.fetch_add(1, Relaxed);
        StallDetector { moving_workers, last_sample: None, seen_states: HashSet::new(), samples_without_progress: 0 }
    }

    #[inline]
    pub fn note_progress(&mut self) {
        if mem::take(&mut self.samples_without_progress) == STALLED_SAMPLES {
            self.moving_workers.fetch_add(1, Relaxed);
        }
    }

    /// Called when all the worker's clusters have yielded, with a hash of each one's state, which is computed only now
    /// and then. Says whether every worker has stalled.
    pub fn launch_has_stalled(&mut self, states: impl ExactSizeIterator<Item = u64>) -> bool {
        if self.last_sample.get_or_insert_with(Instant::now).elapsed() < SAMPLE_INTERVAL {
            return false;
        }
        if self.seen_states.len() > STATES_PER_CLUSTER * states.len() {
            self.seen_states.clear();
        }
        let known = self.seen_states.len();
        self.seen_states.extend(states);
        self.last_sample = Some(Instant::now());
        if self.seen_states.len() > known {
            self.note_progress();
        } else if self.samples_without_progress < STALLED_SAMPLES {
            self.samples_without_progress += 1;
            self.moving_workers.fetch_sub((self.samples_without_progress == STALLED_SAMPLES).into(), Relaxed);
        }
        self.moving_workers.load(Relaxed) == 0
    }
}

impl Drop for StallDetector<'_> {
    fn drop(&mut self) {
        self.note_progress();
        self.moving_workers.fetch_sub(1, Relaxed);
    }
}
