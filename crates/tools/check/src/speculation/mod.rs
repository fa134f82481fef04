//! The speculative pass: a fast proof that a launch has nothing to report.
//!
//! # Model
//!
//! The pass knows only the ordering that nearly all kernels rely on: program order, `__syncwarp` of a whole warp, and
//! `__syncthreads`. Blocks are never ordered. Any conflict that those do not order, any load of an undefined byte, any
//! instruction that it does not know and any fault cancels it. So it may doubt a correct launch, but passes no launch in
//! which the exact pass would find something. A cancelled pass is rolled back and leaves no trace.
//!
//! Each worker has its own state, and takes a lock only when it first writes to a page:
//!
//! | What | Kept as | Finds |
//! |---|---|---|
//! | the running block's accesses | `cells.rs`: the time and thread of each granule | races between its threads |
//! | each worker's finished blocks | `pages.rs`: a bit for each byte | races between blocks |
//! | all accesses to global memory | a footprint | undefined loads, and races with other operations |
//!
//! Most loads read memory that the launch never writes, and those go into the footprint alone. A [review](Speculation::review)
//! tests that guess. If it was wrong, the load is marked in the plan and the pass starts again.

mod cells;
mod local;
mod pages;
mod runs;
mod undo;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_engine::{Engine, Launch, Observation, ParallelObserver, WorkerObserver};
use pages::{Accesses, Pages};
use parking_lot::Mutex;
use undo::UndoLog;
use worker::Worker;

use crate::defect::Tally;
use crate::memory::bytes::ByteSet;
use crate::memory::footprint::{self, Footprint, SiteBytes};
use crate::memory::history::Author;
use crate::{Checker, Checks, Operation, Plan};

/// The undo buffer is kept for the next launch up to this size.
const KEPT_BUFFER: usize = 256 << 20;

/// What one worker has seen of global memory.
#[derive(Default)]
struct WorkerLog {
    footprint: Footprint,
    pages: Pages,
}

/// One attempt, as all its workers share it.
struct Speculation {
    checker: Arc<Checker>,
    plan: Arc<Plan>,
    checks: Checks,
    dynamic_shared: u32,
    is_cancelled: AtomicBool,
    /// A review has marked loads in the plan, so another attempt may get further.
    has_learnt: AtomicBool,
    undo: Mutex<UndoLog>,
    logs: Mutex<Vec<WorkerLog>>,
}

impl ParallelObserver for Speculation {
    fn attach(self: Arc<Self>) -> Box<dyn WorkerObserver> {
        Box::new(Worker::new(self))
    }
}

/// Runs `launch`, whose program has the probes of the speculative pass. Returns the defects between it and other
/// operations, or `None` if it has been rolled back. `buffer` holds the undo log meanwhile.
pub fn run(
    checker: &Arc<Checker>,
    plan: &Arc<Plan>,
    work: &Arc<Operation>,
    engine: &Engine,
    launch: &Launch,
    buffer: &mut Vec<u8>,
) -> Option<Tally> {
    loop {
        let speculation = Arc::new(Speculation {
            checker: Arc::clone(checker),
            plan: Arc::clone(plan),
            checks: plan.checks.unwrap_or_default(),
            dynamic_shared: launch.dynamic_shared,
            is_cancelled: false.into(),
            has_learnt: false.into(),
            undo: Mutex::new(UndoLog::new(std::mem::take(buffer))),
            logs: Mutex::default(),
        });
        let observer = Some(Observation::Parallel(speculation.clone()));
        let has_ended = engine.run(Launch { observer, ..launch.clone() }).is_ok();
        let logs = std::mem::take(&mut *speculation.logs.lock());
        let logs: Vec<&WorkerLog> = logs.iter().collect();
        let footprints: Vec<&Footprint> = logs.iter().map(|log| &log.footprint).collect();
        let is_clean = has_ended && !speculation.is_cancelled.load(Relaxed) && speculation.review(&logs);
        let undo = std::mem::take(&mut *speculation.undo.lock());
        if !is_clean {
            undo.roll_back(&footprints);
        }
        *buffer = Some(undo.into_buffer()).filter(|buffer| buffer.len() <= KEPT_BUFFER).unwrap_or_default();
        if is_clean {
            return Some(speculation.commit(work, &footprints));
        }
        if !speculation.has_learnt.load(Relaxed) {
            return None;
        }
    }
}

/// The bytes that any of `sites` writes.
fn written_bytes(sites: &[SiteBytes]) -> Option<ByteSet> {
    let mut writers = sites.iter().filter(|new| new.site.class.writes());
    let mut written = writers.next()?.bytes.clone();
    writers.for_each(|new| written.add(&new.bytes));
    Some(written)
}

impl Speculation {
    /// Makes the checks that single accesses leave open: between workers, of the loads that went into the footprint
    /// alone, and of what must have been defined before the launch. Returns whether all of them pass.
    fn review(&self, logs: &[&WorkerLog]) -> bool {
        let undo = self.undo.lock();
        let regions = &mut *self.checker.regions.lock();
        let memory = Arc::clone(&regions.memory);
        let footprints: Vec<&Footprint> = logs.iter().map(|log| &log.footprint).collect();
        let mut misjudged = Vec::new();
        let mut is_clean = true;
        footprint::for_each_page(&footprints, |page, sites| {
            let mut accesses = Accesses::default();
            for theirs in logs.iter().filter_map(|log| log.pages.finished(page)) {
                is_clean &= accesses.add_unordered(theirs);
            }
            let mut needed = accesses.needing_values();
            let written = written_bytes(sites);
            for SiteBytes { site, bytes } in sites.iter().filter(|new| !new.site.class.writes()) {
                let probe = self.plan.probe_at(site.stack_id);
                if !probe.reads_written_memory.load(Relaxed) {
                    needed.add(bytes);
                    misjudged
                        .extend(written.as_ref().is_some_and(|written| written.intersects(bytes)).then_some(probe));
                }
            }
            for region in regions.in_page(page).filter(|_| self.checks.definedness) {
                // In a page that has been saved, the launch's own stores would look like the host's.
                if region.is_on_host() && !undo.has_saved(page) {
                    region.notice_host_writes_in(&memory, page);
                }
                is_clean &= !region.undefined_bytes(page).is_some_and(|undefined| undefined.intersects(&needed));
            }
        });
        misjudged.iter().for_each(|probe| probe.reads_written_memory.store(true, Relaxed));
        self.has_learnt.fetch_or(!misjudged.is_empty(), Relaxed);
        is_clean && misjudged.is_empty()
    }

    /// Defines what the launch has written, and compares its footprint with those of other operations.
    fn commit(&self, work: &Arc<Operation>, footprints: &[&Footprint]) -> Tally {
        let regions = &mut *self.checker.regions.lock();
        let author = Author { work, clocks: std::slice::from_ref(work.position.clock()) };
        let mut tally = Tally::default();
        footprint::for_each_page(footprints, |page, sites| {
            if let Some(written) = written_bytes(sites) {
                for region in regions.in_page(page) {
                    region.define(page, &written.intersection(&ByteSet::of(region.part_of(page))));
                }
            }
            if self.checks.races {
                regions.commit(page, author, sites, &mut tally);
            }
        });
        tally
    }
}
