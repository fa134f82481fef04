//! The speculative pass: a fast proof that a launch has nothing to report.
//!
//! # Model
//!
//! The pass knows only the ordering that nearly all kernels rely on: program order, `__syncwarp` of a whole warp, and
//! `__syncthreads`. Blocks are never ordered. Any conflict that those do not order, any load of an undefined byte, any
//! instruction that it does not know and any fault cancels it. So it may doubt a correct launch, but passes no launch
//! in which the exact pass would find something. A cancelled pass is rolled back and leaves no trace.
//!
//! Each worker has its own state, and takes a lock only when it first writes to a page:
//!
//! | What | Kept as | Finds |
//! |---|---|---|
//! | all accesses to global memory | a footprint | undefined loads, and races with other operations |
//! | the running block's accesses | `cells.rs`: the time and thread of each granule | races between its threads |
//! | each worker's finished blocks | `pages.rs`: a bit for each byte | races between blocks |
//!
//! In most kernels no byte of global memory has two accesses that conflict, ordered or not. So an instruction at first
//! goes into the footprint alone, and a [review](Speculation::review) tests that guess. If it was wrong, the
//! instruction is marked in the plan as *tracked*, and the pass starts again with cells and pages for it.

mod cells;
mod local;
mod pages;
mod runs;
mod shared;
mod undo;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_engine::{Engine, Launch, Observation, ParallelObserver, Verb, WorkerObserver};
use pages::{Accesses, Pages};
use parking_lot::Mutex;
pub use undo::Buffers;
use undo::UndoLog;
use worker::Worker;

use crate::defect::Tally;
use crate::memory::bytes::ByteSet;
use crate::memory::footprint::{self, Bitmap, Footprint, Union};
use crate::memory::history::Author;
use crate::plan::ProbeInfo;
use crate::{Checker, Checks, Operation, Plan};

/// After this many attempts, every instruction is tracked.
const MAX_GUESSES: u32 = 3;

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
    work: Arc<Operation>,
    checks: Checks,
    dynamic_shared: u32,
    is_cancelled: AtomicBool,
    /// The instructions that should have been tracked. The plan is only told between attempts.
    misjudged: Mutex<Vec<u32>>,
    undo: Mutex<UndoLog>,
    logs: Mutex<Vec<WorkerLog>>,
}

impl ParallelObserver for Speculation {
    fn attach(self: Arc<Self>) -> Box<dyn WorkerObserver> {
        Box::new(Worker::new(self))
    }
}

/// Runs `launch`, whose program has the probes of the speculative pass. Returns the defects between it and other
/// operations, or `None` if it has been rolled back. The undo log borrows `buffers`.
pub fn run(
    checker: &Arc<Checker>,
    plan: &Arc<Plan>,
    work: &Arc<Operation>,
    engine: &Engine,
    launch: &Launch,
    buffers: &mut Buffers,
) -> Option<Tally> {
    let track = |probe: &ProbeInfo| probe.is_tracked.store(true, Relaxed);
    for attempt in 1.. {
        let speculation = Arc::new(Speculation {
            checker: Arc::clone(checker),
            plan: Arc::clone(plan),
            work: Arc::clone(work),
            checks: plan.checks.unwrap_or_default(),
            dynamic_shared: launch.dynamic_shared,
            is_cancelled: false.into(),
            misjudged: Mutex::default(),
            undo: Mutex::new(UndoLog::new(std::mem::take(buffers))),
            logs: Mutex::default(),
        });
        let observer = Some(Observation::Parallel(speculation.clone()));
        let has_ended = engine.run(Launch { observer, ..launch.clone() }).is_ok();
        let logs = std::mem::take(&mut *speculation.logs.lock());
        let union = Union::of(logs.iter().map(|log| &log.footprint));
        // Even a cancelled attempt is reviewed, so that the next one tracks all that this one can tell.
        let is_clean = speculation.review(&union, &logs) && has_ended && !speculation.is_cancelled.load(Relaxed);
        let undo = std::mem::take(&mut *speculation.undo.lock());
        if !is_clean {
            undo.roll_back(&union);
        }
        *buffers = undo.into_buffers();
        if is_clean {
            return Some(speculation.commit(&union));
        }
        match &speculation.misjudged.lock()[..] {
            [] => break,
            _ if attempt >= MAX_GUESSES => plan.probes().iter().for_each(track),
            misjudged => misjudged.iter().for_each(|&probe_id| track(plan.probe(probe_id))),
        }
    }
    None
}

impl Speculation {
    fn is_tracked(&self, bitmap: &Bitmap) -> bool {
        self.plan.probe_at(bitmap.site.stack_id).is_tracked.load(Relaxed)
    }

    /// Makes the checks that single accesses leave open: between workers, of the instructions that are not tracked, and
    /// of what must have been defined before the launch. Returns whether all of them pass.
    fn review(&self, union: &Union, logs: &[WorkerLog]) -> bool {
        let undo = self.undo.lock();
        let regions = &mut *self.checker.regions.lock();
        let memory = Arc::clone(&regions.memory);
        let mut is_clean = true;
        let mut last_updated = None;
        for (page, bitmaps) in union.pages() {
            if bitmaps.len() > 1 && bitmaps.iter().any(|bitmap| bitmap.site.class.writes()) {
                self.find_misjudged(bitmaps);
            }
            // An atomic could acquire what a kernel in another stream has released.
            if bitmaps.iter().any(|bitmap| bitmap.site.class.verb == Verb::Atomic) {
                for region in
                    regions.in_page(page).filter(|it| last_updated.replace(it.range.start) != Some(it.range.start))
                {
                    is_clean &= region.releases.values().all(|released| self.work.position.clock().includes(released));
                }
            }
            let tracked = || logs.iter().filter_map(|log| log.pages.finished(page));
            if tracked().nth(1).is_some() {
                let mut all = Accesses::default();
                is_clean &= tracked().all(|accesses| all.add_unordered(accesses));
            }
            if !self.checks.definedness || bitmaps.iter().all(|bitmap| bitmap.site.class.verb == Verb::Write) {
                continue;
            }
            for region in regions.in_page(page) {
                // In a page that has been saved, the launch's own stores would look like the host's.
                if region.is_on_host() && !undo.has(page) {
                    region.notice_host_writes_in(&memory, page);
                }
                let Some(undefined) = region.undefined_bytes(page) else { continue };
                let mut readers = bitmaps.iter().filter(|it| it.site.class.verb != Verb::Write && !self.is_tracked(it));
                is_clean &= !readers.any(|bitmap| bitmap.bytes().intersects(&undefined));
                is_clean &= !tracked().any(|accesses| accesses.needs_any_of(&undefined));
            }
        }
        is_clean && self.misjudged.lock().is_empty()
    }

    /// Lists the instructions that are not tracked, and whose bytes in one page conflict with another bitmap's.
    fn find_misjudged(&self, bitmaps: &[Bitmap]) {
        if bitmaps.iter().all(|bitmap| self.is_tracked(bitmap)) {
            return;
        }
        // Stores of one constant commute, as atomics do.
        let constant = |bitmap: &Bitmap| self.plan.probe_at(bitmap.site.stack_id).stored_constant;
        let first = constant(&bitmaps[0]);
        if first.is_some() && bitmaps.iter().all(|bitmap| constant(bitmap) == first && !self.is_tracked(bitmap)) {
            return;
        }
        let mut all = Accesses::default();
        let mut contended = ByteSet::EMPTY;
        bitmaps.iter().for_each(|bitmap| all.add_bytes(bitmap.site.class.verb, &bitmap.bytes(), &mut contended));
        if !contended.is_empty() {
            let misjudged = bitmaps.iter().filter(|it| !self.is_tracked(it) && it.bytes().intersects(&contended));
            self.misjudged.lock().extend(misjudged.map(|bitmap| self.plan.stacks.probe_of(bitmap.site.stack_id)));
        }
    }

    /// Defines what the launch has written, and compares its footprint with those of other operations.
    fn commit(&self, union: &Union) -> Tally {
        let work = &self.work;
        let regions = &mut *self.checker.regions.lock();
        let author = Author { work, clocks: std::slice::from_ref(work.position.clock()) };
        let mut tally = Tally::default();
        regions.check_padding(work, union, &mut tally);
        let mut sites = Vec::new();
        for (page, bitmaps) in union.pages() {
            if bitmaps.iter().any(|bitmap| bitmap.site.class.writes()) {
                for region in regions.in_page(page).filter(|region| !region.is_page_defined(page)) {
                    let written = footprint::written_bytes(bitmaps).unwrap_or_default();
                    region.define(page, &written.intersection(&ByteSet::of(region.part_of(page))));
                }
            }
            if self.checks.races {
                footprint::first_sites(bitmaps, &mut sites);
                regions.commit(page, author, &sites, &mut tally);
            }
        }
        tally
    }
}
