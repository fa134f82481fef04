//! Handles the probes of the speculative pass, for the blocks that one worker runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use lanescope_engine::{Cancel, LANES, MAX_BLOCK_THREADS, Mask, Probe, Verb, WARP, WorkerObserver, bits};
use lanescope_ir::{Access, AtomicOp, Collective, Space, Strength, address};

use super::cells::{Cell, Clock, Visit};
use super::local::LocalWrites;
use super::runs::{Request, Run, Runs};
use super::shared::{SharedMemory, Step};
use super::{Speculation, WorkerLog};
use crate::class::{AccessClass, Idiom};
use crate::launch::shadow_registers;
use crate::memory::bytes::pages;
use crate::memory::footprint::{Footprint, Site, SiteIndex, Union};
use crate::plan::{self, AccessKind, Event, StackId};

/// A worker reviews its own log after this many probes, and again each time that the count has grown by the factor.
/// So a wrong guess or an undefined load does not cost a whole launch.
const FIRST_REVIEW: u64 = 256;
const REVIEW_FACTOR: u64 = 32;

pub struct Worker {
    speculation: Arc<Speculation>,
    log: WorkerLog,
    /// The number of the running block.
    block: Option<u64>,
    /// The clock of the cells of global memory.
    clock: Clock,
    shared: SharedMemory,
    local: LocalWrites,
    /// The probe of the barrier that threads have arrived at, if any.
    barrier: Option<u32>,
    /// The lanes of each group that have arrived at it.
    waiting: [Mask; MAX_BLOCK_THREADS as usize / LANES],
    /// A cache of the plan's nested stacks, which saves its lock.
    stacks: HashMap<(StackId, u32), StackId>,
    runs: Box<Runs>,
    probe_count: u64,
    next_review: u64,
}

fn require(condition: bool) -> Result<(), Cancel> {
    if condition { Ok(()) } else { Err(Cancel) }
}

/// Adds the reads of a load that has an address for each lane, without sorting them into runs first.
#[inline(always)]
fn add_gather(
    footprint: &mut Footprint,
    site: SiteIndex,
    Request { access, active, .. }: &Request,
    rows: &[[u64; WARP]],
) {
    let size = access.unit.size() as usize;
    for warp in active.warps() {
        let row = &rows[warp];
        let is_in_place = |lane: usize| row[lane] == row[0].wrapping_add((lane * size) as u64);
        if active.0[warp] == u32::MAX && is_in_place(WARP - 1) && (1..WARP).all(is_in_place) {
            footprint.insert(site, access.address(row[0]), WARP * size);
        } else {
            footprint.insert_reads(site, bits(active.0[warp]).map(|lane| access.address(row[lane % WARP])), size);
        }
    }
}

impl WorkerObserver for Worker {
    fn probe(&mut self, probe: &mut Probe) -> Result<(), Cancel> {
        let mut outcome = require(!self.speculation.is_cancelled.load(Relaxed));
        self.speculation.checker.simd.accelerate(
            #[inline(always)]
            || outcome = outcome.and_then(|()| self.handle(probe)),
        );
        outcome.inspect_err(|_| self.speculation.is_cancelled.store(true, Relaxed))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.log.pages.end_block().is_err() {
            self.speculation.is_cancelled.store(true, Relaxed);
        }
        self.speculation.logs.lock().push(std::mem::take(&mut self.log));
    }
}

impl Worker {
    pub(super) fn new(speculation: Arc<Speculation>) -> Self {
        Worker {
            log: WorkerLog::default(),
            block: None,
            clock: Clock::default(),
            shared: SharedMemory::new(&speculation),
            local: LocalWrites::new(speculation.plan.granules.local.shift),
            barrier: None,
            waiting: Default::default(),
            stacks: HashMap::default(),
            runs: Runs::new(),
            probe_count: 0,
            next_review: FIRST_REVIEW,
            speculation,
        }
    }

    #[inline(always)]
    fn handle(&mut self, probe: &mut Probe) -> Result<(), Cancel> {
        let group = probe.first_thread as usize / LANES;
        if self.block != Some(probe.block) {
            self.start_block(probe.block)?;
        }
        // A barrier has completed when one of its threads continues.
        if self.barrier.is_some() && !(probe.active & self.waiting[group]).is_empty() {
            self.leave_barrier();
            self.clock.synchronize_block()?;
            self.synchronize_shared(Step::Barrier)?;
        }
        self.probe_count += 1;
        if self.probe_count == self.next_review {
            self.next_review *= REVIEW_FACTOR;
            require(self.speculation.review(&Union::of([&self.log.footprint]), std::slice::from_ref(&self.log)))?;
        }
        let probe_id = plan::probe_id(probe);
        match self.speculation.plan.probe(probe_id).event {
            Event::Access(access, kind) => return self.access(probe, access, kind),
            Event::ReachBarrier { .. } => {
                require(*self.barrier.get_or_insert(probe_id) == probe_id)?;
                self.waiting[group] |= probe.active;
            }
            Event::JoinWarp(op) => self.join_warp(probe, op)?,
            Event::Use(_) => require(probe.nonzero(0).is_empty())?,
            Event::Rule(op) => _ = shadow_registers::apply_rule(probe, op),
            Event::Poison => shadow_registers::poison(probe),
            Event::Call => probe.set_uniform(0, self.stack_id(probe).into()),
            Event::Enter => self.local.forget_from(group, probe.active, probe.at(0, probe.active.first()) as usize),
            _ => return Err(Cancel),
        }
        Ok(())
    }

    #[inline(always)]
    fn start_block(&mut self, block: u64) -> Result<(), Cancel> {
        // Blocks start in rising order, so a lower number means that one has been set aside and now continues.
        require(self.block.replace(block) < Some(block))?;
        self.log.pages.end_block()?;
        if self.clock.is_worn() {
            self.clock = Clock::default();
            self.log.pages.forget_cells();
        }
        self.leave_barrier();
        self.local.clear();
        self.shared.start_block();
        self.clock.start_block()
    }

    #[inline(always)]
    fn leave_barrier(&mut self) {
        self.barrier = None;
        self.waiting = Default::default();
    }

    #[inline(always)]
    fn stack_id(&mut self, probe: &Probe) -> StackId {
        let stacks = &self.speculation.plan.stacks;
        let probe_id = self.speculation.plan.probe(plan::probe_id(probe)).site;
        match plan::caller(probe) {
            0 => stacks.intern(0, probe_id),
            caller => *self.stacks.entry((caller, probe_id)).or_insert_with(|| stacks.intern(caller, probe_id)),
        }
    }

    #[inline(never)]
    fn synchronize_shared(&mut self, step: Step) -> Result<(), Cancel> {
        self.shared.step(step, &mut self.runs)
    }

    /// A barrier of each of these `warps` of the probe's group.
    fn synchronize_warps(&mut self, probe: &Probe, warps: impl Iterator<Item = usize>) -> Result<(), Cancel> {
        let warps = warps.fold(0, |set, warp| set | 1 << warp) << (probe.first_thread as usize / WARP);
        self.clock.synchronize_warps(warps)?;
        self.synchronize_shared(Step::WarpSync(warps))
    }

    /// Checks that each lane is in its own mask, and that a shuffle reads only lanes that take part in it.
    fn join_warp(&mut self, probe: &Probe, op: Collective) -> Result<(), Cancel> {
        let active = probe.active;
        let has_full_masks = probe.uniform(0) == Some(u32::MAX.into());
        if has_full_masks && op == Collective::Sync {
            return self.synchronize_warps(probe, active.warps().filter(|&warp| active.0[warp] == probe.alive.0[warp]));
        }
        if has_full_masks && active == active.whole_warps() {
            return Ok(());
        }
        require(active.lanes().all(|lane| {
            let members = probe.at(0, lane);
            let takes_part = |other: usize| {
                members >> (other % WARP) & 1 != 0 && active.contains(other) && probe.at(0, other) == members
            };
            takes_part(lane)
                && (op != Collective::Shuffle || takes_part(lane / WARP * WARP + probe.at(1, lane) as usize % WARP))
        }))
    }

    #[inline(always)]
    fn access(&mut self, probe: &Probe, access: Access, kind: AccessKind) -> Result<(), Cancel> {
        let class = match kind {
            AccessKind::Atomic(AtomicOp::CompareExchange, _) => {
                AccessClass { idiom: Idiom::CompareAndSwap, ..AccessClass::ATOMIC }
            }
            AccessKind::Atomic(..) => AccessClass::ATOMIC,
            _ if kind.writes() => AccessClass::WRITE,
            _ => AccessClass::READ,
        };
        if self.speculation.plan.has_lockstep_warps {
            self.synchronize_warps(probe, probe.active.warps())?;
        }
        let space = match access.space {
            Space::Generic => address::specific(Space::Generic, access.address(probe.at(0, probe.active.first()))).0,
            space => space,
        };
        let request =
            Request { access, verb: class.verb, space, first_thread: probe.first_thread, active: probe.active };
        match (space, probe.linear(0)) {
            (Space::Local, _) => self.access_local(probe, access, kind.writes()),
            (Space::Shared, Some(linear)) => self.shared.step(Step::Access(request, linear), &mut self.runs),
            (Space::Shared, None) => self.shared.access_by_lanes(probe, &request, &mut self.runs),
            _ => self.access_global(probe, &request, class),
        }
    }

    #[inline(always)]
    fn access_global(&mut self, probe: &Probe, request: &Request, class: AccessClass) -> Result<(), Cancel> {
        let stack_id = self.stack_id(probe);
        let Speculation { plan, checker, undo, misjudged, .. } = &*self.speculation;
        let info = plan.probe(plan::probe_id(probe));
        let is_tracked = plan.probe(info.site).is_tracked.load(Relaxed);
        let is_global_read = class.verb == Verb::Read && request.access.space == Space::Global;
        if is_global_read && !is_tracked && !plan.allows_misalignment && probe.linear(0).is_none() {
            let shift = request.access.unit.size().ilog2();
            let site = self.log.footprint.site(Site { stack_id, class, clock: 0, shift });
            add_gather(&mut self.log.footprint, site, request, self.runs.read_rows(probe));
            return Ok(());
        }
        self.runs.find(probe, request, !is_tracked || !self.clock.has_warp_syncs());
        // Where misalignment is a fault, the engine cancels the pass.
        if plan.allows_misalignment || request.access.space == Space::Generic {
            self.runs.validate(request)?;
        }
        let visit = self.runs.visit(request);
        let shift = visit.size_shift;
        let WorkerLog { footprint, pages: tracked } = &mut self.log;
        let site = footprint.site(Site { stack_id, class, clock: 0, shift });
        let mut is_repeated = false;
        for run in self.runs.list() {
            is_repeated |= footprint.insert(site, run.address, (run.count as usize) << shift);
        }
        while let Some(page) = footprint.written_pages.pop() {
            let saved = undo.lock().entry(checker, page).ok_or(Cancel)?;
            saved.prepare(class.verb)?;
        }
        if !is_tracked {
            if is_repeated && class.verb == Verb::Write && info.stored_constant.is_none() {
                misjudged.lock().push(plan::probe_id(probe));
                return Err(Cancel);
            }
            return Ok(());
        }
        for &Run { address, lane, count } in self.runs.list() {
            let mut first = visit.first + lane as Cell;
            for (page, bytes) in pages(address..address.checked_add(u64::from(count) << shift).ok_or(Cancel)?) {
                let threads = (bytes.len() >> shift << visit.step_shift) as Cell;
                require(request.access.strength != Strength::ReadOnly || !tracked.has_changed(page, bytes.clone()))?;
                tracked.record(plan.granules.global, &self.clock, Visit { first, ..visit }, page, bytes)?;
                first += threads;
            }
        }
        Ok(())
    }

    fn access_local(&mut self, probe: &Probe, access: Access, writes: bool) -> Result<(), Cancel> {
        let window = if access.space == Space::Generic { address::LOCAL_WINDOW } else { 0 };
        let group = probe.first_thread as usize / LANES;
        let size = access.unit.size() as usize;
        let is_checked = self.speculation.checks.definedness;
        let mut visit = |operand: u64, lanes: Mask| {
            let offset = access.address(operand).wrapping_sub(window);
            require(offset.is_multiple_of(size as u64))?;
            let granules = self.local.granules(group, offset, size, writes || !is_checked)?;
            if writes || !is_checked {
                granules.iter_mut().for_each(|written| *written |= lanes);
            }
            require(granules.iter().all(|&written| (lanes - written).is_empty()))
        };
        if let Some(operand) = probe.uniform(0) {
            return visit(operand, probe.active);
        }
        probe.active.lanes().try_for_each(|lane| {
            let mut only = Mask::NONE;
            only.insert(lane);
            visit(probe.at(0, lane), only)
        })
    }
}
