//! One host thread's share of a launch.
//!
//! A worker runs one cluster at a time to its end. Only when that cluster seems to wait for another does the worker set
//! it aside and start more, so that clusters that wait for each other finish on any number of threads.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{mem, thread};

use lanescope_ir::Yield;

use super::Job;
use super::cluster::{Cluster, Progress};
use super::compiled::{self, Runner};
use super::floats::StandardFloats;
use super::stall::StallDetector;
use crate::access::Global;
use crate::lanes::Buffers;
use crate::simd::{Isa, Task};
use crate::{Fault, FaultKind, Observation, WorkerObserver};

/// A worker asks for help once it has run this many instructions.
const INSTS_BEFORE_HELP: u64 = 512;
/// A worker claims enough clusters at a time to last about this many instructions.
const INSTS_PER_CLAIM: u64 = 16 * 1024;
/// After a fault, a worker's earlier blocks may yield this often before they are dropped. They cannot be dropped at
/// once, because a finite loop of atomics looks like waiting.
const GRACE: u32 = 4096;

/// What a worker lends to the cluster that it runs.
pub(super) struct WorkerResources {
    pub global: Global,
    pub buffers: Buffers,
    pub observer: Option<Box<dyn WorkerObserver>>,
}

impl WorkerResources {
    pub fn new(job: &Job) -> Self {
        let observer = match &job.launch.observer {
            Some(Observation::Parallel(observer)) => Some(observer.clone().attach()),
            _ => None,
        };
        WorkerResources { global: Global::new(job.launch.memory.clone()), buffers: Buffers::default(), observer }
    }
}

/// Runs clusters until none is left. `ask_for_help` wakes the pool, and is called at most once.
pub(super) fn work(job: &Job, ask_for_help: &mut dyn FnMut()) {
    let worker = Worker {
        job,
        ask_for_help: Some(ask_for_help),
        resources: WorkerResources::new(job),
        residents: Vec::new(),
        spare: None,
        current_resident: 0,
        insts: 0,
        survey_count: job.launch.control.survey_count(),
        is_congested: false,
        grace: GRACE,
        runner: None,
        upgrades: 0,
        finished: 0,
        stall_detector: StallDetector::new(&job.moving_workers),
    };
    if let Err(fault) = perform(job, worker) {
        job.fail(0, fault);
    }
}

/// Runs `task` with the launch's vector instructions. A panic becomes a fault.
pub(super) fn perform(job: &Job, task: impl Task) -> Result<(), Box<Fault>> {
    let _floats = StandardFloats::enter();
    panic::catch_unwind(AssertUnwindSafe(|| job.launch.program.simd.perform(task))).map_err(|panic| {
        let message = panic.downcast_ref::<&str>().map(|text| text.to_string()).or(panic.downcast_ref().cloned());
        Fault::of_launch(FaultKind::Internal(message.unwrap_or_default()))
    })
}

struct Worker<'a> {
    job: &'a Job,
    ask_for_help: Option<&'a mut dyn FnMut()>,
    resources: WorkerResources,
    /// The clusters that have started and not ended, oldest first.
    residents: Vec<Resident>,
    spare: Option<Box<Cluster>>,
    /// The round-robin index into `residents`.
    current_resident: usize,
    /// How many instructions ran in the clusters that have ended.
    insts: u64,
    survey_count: u64,
    /// The sequencer held too much output when this worker last gave it some.
    is_congested: bool,
    grace: u32,
    runner: Option<Runner>,
    /// The value of `Job::upgrades` when `runner` was made.
    upgrades: u32,
    /// How many clusters have ended.
    finished: u64,
    stall_detector: StallDetector<'a>,
}

/// A running cluster, and the range of clusters that it belongs to. The later ones in `run` reuse its state.
struct Resident {
    cluster: Box<Cluster>,
    run: Range<u64>,
    /// No instruction of the cluster has run.
    is_fresh: bool,
}

impl Task for Worker<'_> {
    fn run(mut self, isa: impl Isa) {
        while !self.residents.is_empty() || self.claim(isa) {
            self.run_current(isa);
            self.answer_control();
        }
        // A launch too short to compile for still counts towards compiling for a later one.
        if let Some(cluster) = self.spare.as_mut().filter(|_| self.insts >= INSTS_BEFORE_HELP && !self.job.has_failed())
        {
            upgrade(isa, self.job, (cluster, &mut self.resources), (self.finished, self.insts));
        }
    }
}

impl Worker<'_> {
    fn claim(&mut self, isa: impl Isa) -> bool {
        // Compiled code gets through its instructions several times as fast.
        let insts = if self.runner.is_some() { 4 * INSTS_PER_CLAIM } else { INSTS_PER_CLAIM };
        self.job.claim(insts * self.finished / self.insts.max(1)).is_some_and(|run| self.admit(isa, run))
    }

    fn admit(&mut self, isa: impl Isa, run: Range<u64>) -> bool {
        let cluster =
            self.spare.take().map_or_else(|| Cluster::new(isa, self.job, &mut self.resources).map(Box::new), Ok);
        match cluster {
            Ok(mut cluster) => {
                cluster.start(self.job, &mut self.resources, run.start);
                self.residents.push(Resident { cluster, run, is_fresh: true });
                true
            }
            Err(kind) => {
                self.job.fail(0, Fault::of_launch(kind));
                false
            }
        }
    }

    #[inline]
    fn run_current(&mut self, isa: impl Isa) {
        let job = self.job;
        let Resident { cluster, run, is_fresh } = &mut self.residents[self.current_resident];
        if !job.needs(cluster.sequence()) {
            return self.retire();
        }
        if self.is_congested && job.sequencer.must_wait(run.start) {
            self.current_resident = (self.current_resident + 1) % self.residents.len();
            return thread::sleep(Duration::from_micros(200));
        }
        self.resources.global.refresh();
        let first = cluster.sequence();
        let mut is_done = false;
        if mem::take(is_fresh) && job.specializations().is_some() {
            let progress = (self.finished, self.insts);
            upgrade(isa, job, (cluster, &mut self.resources), progress);
            if mem::replace(&mut self.upgrades, job.upgrades.load(Acquire)) != self.upgrades {
                self.runner = job.specialization.lock().clone().map(|specialization| Runner::new(job, specialization));
            }
            if let Some(runner) = &mut self.runner {
                let (insts, has_finished) =
                    runner.run(isa, job, (cluster, &mut self.resources), first..run.end, self.survey_count);
                self.insts += insts;
                is_done = has_finished;
                self.finished += cluster.sequence() - first;
            }
        }
        let progress = if is_done { Ok(Progress::Finished) } else { cluster.run(isa, job, &mut self.resources) };
        if cluster.shared_state.output.len() > 0 {
            self.is_congested = job.sequencer.submit(run.start, mem::take(&mut cluster.shared_state.output));
        }
        if self.insts + cluster.insts() >= INSTS_BEFORE_HELP
            && let Some(ask_for_help) = self.ask_for_help.take()
            && job.unclaimed() > 0
        {
            ask_for_help();
        }
        match progress {
            Ok(Progress::Running) => {}
            Ok(Progress::Yielded(to)) => self.yield_as_asked(isa, to),
            Ok(Progress::Finished) => {
                self.insts += cluster.insts();
                self.finished += 1;
                self.stall_detector.note_progress();
                let next = cluster.sequence() + 1;
                *is_fresh = true;
                if next < run.end { cluster.start(job, &mut self.resources, next) } else { self.retire() }
            }
            // After a fault, what the cluster waits for may never happen.
            Ok(Progress::Waiting) if self.grace == 0 => self.retire(),
            Ok(Progress::Waiting) => {
                self.grace -= u32::from(job.has_failed());
                self.yield_to_next_cluster(isa);
            }
            Err(fault) => {
                job.fail(cluster.sequence(), fault);
                self.retire();
            }
        }
    }

    fn retire(&mut self) {
        let Resident { cluster, run, .. } = self.residents.remove(self.current_resident);
        if self.job.launch.program.calls_host {
            self.job.sequencer.finish(run);
        }
        if !self.residents.is_empty() {
            self.job.return_residency();
        }
        self.spare = Some(cluster);
        self.current_resident = 0;
    }

    /// Switches to the next resident cluster. Once all have yielded, their number doubles.
    fn yield_to_next_cluster(&mut self, isa: impl Isa) {
        self.current_resident = (self.current_resident + 1) % self.residents.len();
        if self.current_resident > 0 {
            return;
        }
        for _ in 0..self.residents.len() {
            if !self.start_another(isa) {
                break;
            }
        }
        if self.stall_detector.launch_has_stalled(self.residents.iter().map(|resident| resident.cluster.state_hash())) {
            self.report_stall();
        }
        thread::yield_now();
    }

    fn yield_as_asked(&mut self, isa: impl Isa, to: Yield) {
        if to == Yield::ToNextBlock && self.current_resident + 1 == self.residents.len() {
            self.start_another(isa);
        }
        self.current_resident = (self.current_resident + 1) % self.residents.len();
    }

    /// Makes one more cluster resident, and says whether there was one and room for it.
    fn start_another(&mut self, isa: impl Isa) -> bool {
        if !self.job.take_residency() {
            return false;
        }
        let has_started = match self.residents.iter_mut().find_map(Resident::split) {
            Some(rest) => self.admit(isa, rest),
            None => self.claim(isa),
        };
        if !has_started {
            self.job.return_residency();
        }
        has_started
    }

    /// If only blocks that cannot start could release the resident blocks, that is a deadlock, as on a GPU. Otherwise
    /// the resident blocks may be waiting for the host or for another kernel, and continue.
    #[cold]
    fn report_stall(&self) {
        let oldest = &self.residents[0].cluster;
        if self.job.unclaimed() > 0 && !self.job.launch.host.can_end_stall() {
            self.job.fail(0, oldest.deadlock(self.job));
        } else if !self.job.has_failed() && !self.job.has_stalled.swap(true, Relaxed) {
            self.job.sequencer.flush();
            self.job.launch.host.stalled(&oldest.snapshots(self.job));
        }
    }

    #[inline]
    fn answer_control(&mut self) {
        let control = &self.job.launch.control;
        if control.is_cancelled() {
            self.job.fail(0, Fault::of_launch(FaultKind::Cancelled));
        }
        let survey_count = control.survey_count();
        if mem::replace(&mut self.survey_count, survey_count) != survey_count {
            self.job.sequencer.flush();
            control.add_snapshots(
                self.residents.iter().flat_map(|resident| resident.cluster.snapshots(self.job)).collect(),
            );
        }
    }
}

/// Compiles the kernel if the launch looks long enough, given that `finished` clusters have run `insts` instructions.
/// `cluster` must be at its start or at its end, since compiling clobbers its registers.
#[inline]
fn upgrade(
    isa: impl Isa,
    job: &Job,
    (cluster, resources): (&mut Cluster, &mut WorkerResources),
    (finished, insts): (u64, u64),
) {
    let Some(specializations) = job.specializations().filter(|_| job.credited.load(Relaxed) < u64::MAX) else { return };
    let expected =
        if specializations.is_eager { u64::MAX } else { (insts / finished.max(1)).saturating_mul(job.clusters) };
    let before = job.credited.fetch_update(Relaxed, Relaxed, |before| (expected / 2 > before).then_some(expected));
    let groups = cluster.blocks[0].groups.len() as u64;
    let Some(key) = before.ok().and_then(|before| {
        specializations.credit(&job.launch.program.jit_budget, &job.key(specializations), groups, expected - before)
    }) else {
        return;
    };
    if let Some(specialization) = compiled::compile(isa, job, key, cluster, resources) {
        *job.specialization.lock() = Some(specialization);
        job.upgrades.fetch_add(1, Release);
    }
    job.credited.store(u64::MAX, Relaxed);
    cluster.rewind(job, resources, cluster.sequence());
}

impl Resident {
    /// Gives up the clusters of the run that have not started.
    fn split(&mut self) -> Option<Range<u64>> {
        let next = self.cluster.sequence() + 1;
        (next < self.run.end).then(|| next..mem::replace(&mut self.run.end, next))
    }
}
