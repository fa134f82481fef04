//! Host threads that help with whichever launch has blocks left.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Job, worker};

/// How long a thread spins before it sleeps. Waking takes about as long, and launches come in bursts.
const SPIN_TIME: Duration = Duration::from_micros(100);

pub(crate) struct Pool {
    helpers: usize,
    started: Once,
    queue: Arc<JobQueue>,
}

#[derive(Default)]
struct JobQueue {
    /// The jobs that helpers may join, or `None` once the pool has been dropped.
    jobs: Mutex<Option<Vec<Arc<Job>>>>,
    /// How many jobs have been shared.
    shared: AtomicU64,
    job_shared: Condvar,
    helper_left: Condvar,
}

fn spin_briefly(is_over: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_over() && start.elapsed() < SPIN_TIME {
        thread::yield_now();
    }
}

impl Pool {
    pub fn new(helpers: usize) -> Self {
        Pool {
            helpers,
            started: Once::new(),
            queue: Arc::new(JobQueue { jobs: Mutex::new(Some(Vec::new())), ..JobQueue::default() }),
        }
    }

    pub(super) fn helpers(&self) -> usize {
        self.helpers
    }

    pub(super) fn share(&self, job: &Arc<Job>) {
        self.started.call_once(|| {
            for _ in 0..self.helpers {
                let queue = self.queue.clone();
                // Without helpers a launch is slower, but still finishes.
                _ = thread::Builder::new().name("lanescope-block".to_owned()).spawn(move || queue.help());
            }
        });
        self.queue.jobs.lock().iter_mut().for_each(|jobs| jobs.push(job.clone()));
        self.queue.shared.fetch_add(1, Relaxed);
        self.queue.job_shared.notify_all();
    }

    /// Waits until no helper works on `job`.
    pub(super) fn withdraw(&self, job: &Arc<Job>) {
        self.queue.jobs.lock().iter_mut().for_each(|jobs| jobs.retain(|other| !Arc::ptr_eq(other, job)));
        let is_left = || job.helpers.load(Acquire) == 0;
        spin_briefly(is_left);
        self.queue.helper_left.wait_while(&mut self.queue.jobs.lock(), |_| !is_left());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        *self.queue.jobs.lock() = None;
        self.queue.job_shared.notify_all();
    }
}

impl JobQueue {
    fn help(&self) {
        while let Some(job) = self.join() {
            worker::work(&job, &mut || {});
            let shared = self.shared.load(Relaxed);
            job.helpers.fetch_sub(1, Release);
            drop(job);
            // Taking the lock orders the notification after a waiter's last check, so that no wake-up is lost.
            let is_idle = self.jobs.lock().iter().flatten().all(|job| job.unclaimed() == 0);
            self.helper_left.notify_all();
            spin_briefly(|| !is_idle || self.shared.load(Relaxed) != shared);
        }
    }

    fn join(&self) -> Option<Arc<Job>> {
        let mut jobs = self.jobs.lock();
        loop {
            if let Some(job) = jobs.as_ref()?.iter().find(|job| job.unclaimed() > 0) {
                job.helpers.fetch_add(1, Relaxed);
                return Some(job.clone());
            }
            self.job_shared.wait(&mut jobs);
        }
    }
}
