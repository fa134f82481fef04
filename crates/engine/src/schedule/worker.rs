//! One host thread's share of a launch.
//!
//! It runs one cluster at a time to its end. Only when that cluster seems to wait for another does it keep it aside and
//! start more, so that clusters that wait for each other finish on any number of threads.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{mem, thread};

use super::Job;
use super::cluster::{Cluster, Progress};
use super::compiled::{self, Runner};
use super::floats::StandardFloats;
use super::stall::StallDetector;
use crate::access::Global;
use crate::lanes::Buffers;
use crate::simd::{Isa, Task};
use crate::{Fault, FaultKind};

/// A worker asks for help once it has run this many steps.
const STEPS_ALONE: u64 = 512;
/// A worker claims enough clusters at a time to last about this many steps.
const STEPS_PER_CLAIM: u64 = 16 * 1024;
/// After a fault, a worker's earlier blocks may seem to wait this often. A finite loop of atomics looks like waiting.
const GRACE: u32 = 4096;

/// What a worker lends to the cluster that it runs.
pub(super) struct Tools {
    pub global: Global,
    pub buffers: Buffers,
}

impl Tools {
    pub fn new(job: &Job) -> Self {
        Tools { global: Global::new(job.launch.memory.clone()), buffers: Buffers::default() }
    }
}

/// Runs clusters until none is left. `ask_for_help` is called at most once.
pub(super) fn work(job: &Job, ask_for_help: &mut dyn FnMut()) {
    let worker = Worker {
        job,
        ask_for_help: Some(ask_for_help),
        tools: Tools::new(job),
        residents: Vec::new(),
        spare: None,
        turn: 0,
        steps: 0,
        surveys: job.launch.control.surveys(),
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

/// Does `task` with the launch's vector instructions. A panic becomes a fault.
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
    tools: Tools,
    /// Oldest first.
    residents: Vec<Resident>,
    spare: Option<Box<Cluster>>,
    turn: usize,
    /// In the clusters that have ended.
    steps: u64,
    surveys: u64,
    /// The sequencer held too much output when this worker last gave it some.
    is_congested: bool,
    grace: u32,
    runner: Option<Runner>,
    /// The job's count when the runner was made.
    upgrades: u32,
    /// How many clusters have ended.
    finished: u64,
    stall_detector: StallDetector<'a>,
}

/// A cluster under way, which is one of `run`. Those after it follow in the same place.
struct Resident {
    cluster: Box<Cluster>,
    run: Range<u64>,
    /// No step of the cluster has run.
    is_fresh: bool,
}

impl Task for Worker<'_> {
    fn run(mut self, isa: impl Isa) {
        while !self.residents.is_empty() || self.claim(isa) {
            self.take_turn(isa);
            self.answer_control();
        }
        // A later launch can profit from a short one.
        if let Some(cluster) = self.spare.as_mut().filter(|_| self.steps >= STEPS_ALONE && !self.job.has_failed()) {
            upgrade(isa, self.job, (cluster, &mut self.tools), (self.finished, self.steps));
        }
    }
}

impl Worker<'_> {
    fn claim(&mut self, isa: impl Isa) -> bool {
        // Compiled code gets through its steps several times as fast.
        let steps = if self.runner.is_some() { 4 * STEPS_PER_CLAIM } else { STEPS_PER_CLAIM };
        self.job.claim(steps * self.finished / self.steps.max(1)).is_some_and(|run| self.admit(isa, run))
    }

    fn admit(&mut self, isa: impl Isa, run: Range<u64>) -> bool {
        let cluster = self.spare.take().map_or_else(|| Cluster::new(isa, self.job, &mut self.tools).map(Box::new), Ok);
        match cluster {
            Ok(mut cluster) => {
                cluster.start(self.job, &mut self.tools, run.start);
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
    fn take_turn(&mut self, isa: impl Isa) {
        let job = self.job;
        let Resident { cluster, run, is_fresh } = &mut self.residents[self.turn];
        if !job.needs(cluster.sequence()) {
            return self.retire();
        }
        if self.is_congested && job.sequencer.must_wait(run.start) {
            self.turn = (self.turn + 1) % self.residents.len();
            return thread::sleep(Duration::from_micros(200));
        }
        self.tools.global.refresh();
        let first = cluster.sequence();
        let mut is_done = false;
        if mem::take(is_fresh) && job.versions().is_some() {
            let progress = (self.finished, self.steps);
            upgrade(isa, job, (cluster, &mut self.tools), progress);
            if mem::replace(&mut self.upgrades, job.upgrades.load(Acquire)) != self.upgrades {
                self.runner = job.version.lock().clone().map(|version| Runner::new(job, version));
            }
            if let Some(runner) = &mut self.runner {
                let (steps, has_finished) =
                    runner.run(isa, job, (cluster, &mut self.tools), first..run.end, self.surveys);
                self.steps = self.steps + steps;
                is_done = has_finished;
                self.finished += cluster.sequence() - first;
            }
        }
        let progress = if is_done { Ok(Progress::Finished) } else { cluster.run(isa, job, &mut self.tools) };
        if cluster.commons.output.len() > 0 {
            self.is_congested = job.sequencer.submit(run.start, mem::take(&mut cluster.commons.output));
        }
        if self.steps + cluster.steps() >= STEPS_ALONE
            && let Some(ask_for_help) = self.ask_for_help.take()
            && job.unclaimed() > 0
        {
            ask_for_help();
        }
        match progress {
            Ok(Progress::Running) => {}
            Ok(Progress::Finished) => {
                self.steps = self.steps + cluster.steps();
                self.finished = self.finished + 1;
                self.stall_detector.note_progress();
                let next = cluster.sequence() + 1;
                *is_fresh = true;
                if next < run.end { cluster.start(job, &mut self.tools, next) } else { self.retire() }
            }
            // What it waits for may never come now.
            Ok(Progress::Waiting) if self.grace == 0 => self.retire(),
            Ok(Progress::Waiting) => {
                self.grace -= u32::from(job.has_failed());
                self.give_way(isa);
            }
            Err(fault) => {
                job.fail(cluster.sequence(), fault);
                self.retire();
            }
        }
    }

    fn retire(&mut self) {
        let Resident { cluster, run, .. } = self.residents.remove(self.turn);
        if self.job.launch.program.calls_host {
            self.job.sequencer.finish(run);
        }
        if !self.residents.is_empty() {
            self.job.return_residency();
        }
        self.spare = Some(cluster);
        self.turn = 0;
    }

    /// Goes on to the next resident. When all have waited in turn, their number doubles.
    fn give_way(&mut self, isa: impl Isa) {
        self.turn = (self.turn + 1) % self.residents.len();
        if self.turn > 0 {
            return;
        }
        for _ in 0..self.residents.len() {
            if !self.job.take_residency() {
                break;
            }
            let has_started = match self.residents.iter_mut().find_map(Resident::split) {
                Some(rest) => self.admit(isa, rest),
                None => self.claim(isa),
            };
            if !has_started {
                self.job.return_residency();
                break;
            }
        }
        if self.stall_detector.launch_has_stalled(self.residents.iter().map(|it| it.cluster.state_hash())) {
            self.report_stall();
        }
        thread::yield_now();
    }

    /// If blocks have not started, the resident ones are taken to wait for those, which is a deadlock on a GPU too.
    /// Otherwise they may be waiting for the host or for another kernel, and go on.
    #[cold]
    fn report_stall(&self) {
        let oldest = &self.residents[0].cluster;
        if self.job.unclaimed() > 0 {
            self.job.fail(0, oldest.deadlock(self.job));
        } else if !self.job.has_failed() && !self.job.has_stalled.swap(true, Relaxed) {
            self.job.sequencer.flush();
            self.job.launch.host.stalled(&oldest.standings(self.job));
        }
    }

    #[inline]
    fn answer_control(&mut self) {
        let control = &self.job.launch.control;
        if control.is_cancelled() {
            self.job.fail(0, Fault::of_launch(FaultKind::Cancelled));
        }
        let surveys = control.surveys();
        if mem::replace(&mut self.surveys, surveys) != surveys {
            self.job.sequencer.flush();
            control.answer(self.residents.iter().flat_map(|resident| resident.cluster.standings(self.job)).collect());
        }
    }
}

/// Compiles the kernel if the launch looks long enough, given that so many `finished` clusters have run so many `steps`.
/// No step of `cluster` has run, or all have.
#[inline]
fn upgrade(isa: impl Isa, job: &Job, (cluster, tools): (&mut Cluster, &mut Tools), (finished, steps): (u64, u64)) {
    let Some(versions) = job.versions().filter(|_| job.credited.load(Relaxed) < u64::MAX) else { return };
    let expected = if versions.is_eager { u64::MAX } else { (steps / finished.max(1)).saturating_mul(job.clusters) };
    let before = job.credited.fetch_update(Relaxed, Relaxed, |before| (expected / 2 > before).then_some(expected));
    let groups = cluster.blocks[0].groups.len() as u64;
    let Some(key) = before.ok().and_then(|before| versions.credit(&job.key(versions), groups, expected - before))
    else {
        return;
    };
    if let Some(version) = compiled::compile(isa, job, key, cluster, tools) {
        *job.version.lock() = Some(version);
        job.upgrades.fetch_add(1, Release);
    }
    job.credited.store(u64::MAX, Relaxed);
    cluster.rewind(job, tools, cluster.sequence());
}

impl Resident {
    /// Gives up the clusters of the run that have not started.
    fn split(&mut self) -> Option<Range<u64>> {
        let next = self.cluster.sequence() + 1;
        (next < self.run.end).then(|| next..mem::replace(&mut self.run.end, next))
    }
}
