//! Checks one launch: takes each probe from the engine, and hands it to the module for its kind of event.

mod access;
mod barrier;
mod bulk;
mod cluster;
mod copies;
mod local;
mod mma;
mod order;
mod race;
mod runs;
mod values;
mod warp;

use std::sync::Arc;

use foldhash::HashMap;
use lanescope_engine::{Copy, MAX_BLOCK_THREADS, Observer, Probe, Simd, WARP};
use lanescope_ir::address::WINDOW_SIZE;
use lanescope_ir::{AsyncQueue, SharedVariable, WARP_GROUP};
use order::{HappensBefore, ReleaseClocks, WarpSubset};
use parking_lot::{Mutex, MutexGuard};
pub use race::RaceClassifier;

use crate::defect::Tally;
use crate::memory::{Accessor, Region};
use crate::plan::{Event, StackId};
use crate::{Checker, Checks, Found, Object, Plan, ShadowState, StreamOp, StreamPosition, Task};

/// The observer of a launch.
pub struct LaunchChecker {
    checker: Arc<Checker>,
    work: Arc<StreamOp>,
    plan: Arc<Plan>,
    dynamic_shared: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    blocks: HashMap<u64, BlockState>,
    /// The shared-memory shadow of a block that has ended, for reuse. Its cells are all below the next block's floor.
    spare_shared: Vec<Region>,
    grid: GridState,
    has_given_up: bool,
}

/// The state that all thread blocks of the launch share.
#[derive(Default)]
struct GridState {
    release_clocks: ReleaseClocks,
    /// The clocks that have arrived at each cluster's barrier, by the cluster's first block.
    clusters: HashMap<u64, cluster::Rounds>,
    origins: values::Origins,
    tally: Tally,
    scratch: Option<Box<access::Scratch>>,
}

#[derive(Default)]
struct BlockState {
    order: HappensBefore,
    shared: Vec<Region>,
    local: local::LocalShadow,
    /// The accesses in flight of async copies (0), and of async MMAs (1).
    copies: [copies::AsyncAccesses; 2],
    /// The stack id of the latest bulk copy.
    bulk_copy_stack: StackId,
    /// How many bulk copies each thread has in flight at an address.
    bulk_in_flight: HashMap<(u32, u64), u32>,
    warp_groups: [cluster::Rounds; (MAX_BLOCK_THREADS / WARP_GROUP) as usize],
    /// The lanes of each warp that have passed a barrier an odd number of times: their cluster's (0), and their warp
    /// group's (1).
    in_odd_round: [[u32; order::BLOCK_WARPS]; 2],
    barriers: barrier::Barriers,
    collectives: warp::PendingCollectives,
}

/// All that the handling of one probe needs, borrowed under the locks.
struct ProbeContext<'a, 'b, 'c> {
    probe: &'a mut Probe<'b, 'c>,
    probe_id: u32,
    work: &'a Arc<StreamOp>,
    plan: &'a Plan,
    checks: Checks,
    shadow: &'a mut ShadowState,
    block: &'a mut BlockState,
    grid: &'a mut GridState,
}

impl LaunchChecker {
    pub fn new(
        checker: &Arc<Checker>,
        plan: Arc<Plan>,
        position: StreamPosition,
        [grid, block]: [[u32; 3]; 2],
        shared: u32,
    ) -> Self {
        let work = checker.begin(position, Task::Launch { plan: Arc::clone(&plan), grid, block });
        LaunchChecker { checker: Arc::clone(checker), work, plan, dynamic_shared: shared, state: Mutex::default() }
    }

    /// Serialises checked launches, which would contend for the shadow memory. Hold the guard while the launch runs.
    /// A kernel that polls takes no lock: it may be waiting for another launch, and would deadlock.
    pub fn lock_launches(&self) -> Option<MutexGuard<'_, ()>> {
        (!self.plan.polls).then(|| self.checker.launch_lock.lock())
    }

    pub fn has_found_any(&self) -> bool {
        !self.state.lock().grid.tally.is_empty()
    }

    /// The defects found since the last call.
    pub fn take(&self) -> Vec<Found> {
        let mut state = self.state.lock();
        let found = state.grid.tally.take();
        if state.has_given_up { Vec::new() } else { found }
    }

    /// Stops reporting, because a debugger has changed the past. Stores still define the memory that they write.
    pub fn give_up(&self) {
        self.state.lock().has_given_up = true;
    }

    /// Answers a probe of an instruction that has run before, and changes nothing. All values count as defined.
    pub fn replay(&self, probe: &mut Probe) {
        let probe_id = probe.id & !Plan::PROBE;
        let value = if self.plan.event(probe_id) == Event::Call { stack_id_of(&self.plan, probe, probe_id) } else { 0 };
        (0..probe.result_count()).for_each(|result| probe.set_uniform(result, value.into()));
    }

    fn shared_regions(&self, base: u64) -> Vec<Region> {
        let dynamic =
            SharedVariable { name: String::new(), offset: self.plan.dynamic_shared_base, size: self.dynamic_shared };
        let region = |variable: SharedVariable| {
            let start = base + u64::from(variable.offset);
            let size = variable.size.into();
            Region::new(Object::Shared(variable), start, size, true)
        };
        self.plan.shared_variables.iter().cloned().chain([dynamic]).map(region).collect()
    }

    fn with_bulk_copy(&self, copy: &Copy, cluster: &[u64], handle: impl FnOnce(bulk::BulkCopyCheck, bool)) {
        let State { blocks, grid, has_given_up, .. } = &mut *self.state.lock();
        let block = blocks.entry(cluster[copy.rank]).or_default();
        // Lock order: launch state, then shadow state.
        let shadow = &mut *self.checker.shadow.lock();
        let checks_races = self.plan.checks.is_some_and(|checks| checks.races && !*has_given_up);
        handle(bulk::BulkCopyCheck { copy, cluster, work: &self.work, shadow, block, grid }, checks_races);
    }
}

/// The stack id of a probe, whose last operand is that of its caller.
fn stack_id_of(plan: &Plan, probe: &Probe, probe_id: u32) -> StackId {
    plan.stack_id(probe.at(probe.operand_count() - 1, probe.active.first()) as StackId, probe_id)
}

impl Observer for LaunchChecker {
    fn cluster_started(&self, numbers: &[u64]) {
        let State { blocks, spare_shared, .. } = &mut *self.state.lock();
        // Lock order: launch state, then shadow state.
        let shadow = &mut *self.checker.shadow.lock();
        for &number in numbers {
            let mut shared = std::mem::take(spare_shared);
            if shared.is_empty() {
                shared = self.shared_regions(cluster::shadow_base(&self.work, number, numbers));
            }
            if numbers.len() > 1 {
                shared.drain(..).for_each(|region| shadow.regions.insert_shared(region));
            }
            let order = HappensBefore::new(number, shadow.time.tick());
            blocks.insert(number, BlockState { order, shared, ..BlockState::default() });
        }
    }

    fn cluster_ended(&self, numbers: &[u64]) {
        let State { blocks, spare_shared, grid, .. } = &mut *self.state.lock();
        grid.clusters.remove(&numbers[0]);
        for &number in numbers {
            // A shadow with accesses still in flight cannot be reused, since no floor passes their cells.
            let block =
                blocks.remove(&number).filter(|block| block.copies.iter().all(copies::AsyncAccesses::are_complete));
            *spare_shared = block.map(|block| block.shared).unwrap_or_default();
            spare_shared.iter_mut().flat_map(|region| &mut region.definedness).for_each(|shadow| shadow.forget());
            if numbers.len() > 1 {
                let base = cluster::shadow_base(&self.work, number, numbers);
                // Lock order: launch state, then shadow state.
                self.checker.shadow.lock().regions.remove_shared(base..base + WINDOW_SIZE);
                grid.release_clocks.retain(|word, _| !(base..base + WINDOW_SIZE).contains(word));
            }
        }
    }

    fn copy_started(&self, copy: &Copy, cluster: &[u64]) {
        self.with_bulk_copy(copy, cluster, |check, checks_races| check.start(checks_races));
    }

    fn copy_landing(&self, copy: &Copy, cluster: &[u64], parity: u64) {
        self.with_bulk_copy(copy, cluster, |check, _| check.complete(parity));
    }

    fn probe(&self, probe: &mut Probe) {
        let probe_id = probe.id & !Plan::PROBE;
        let event = match self.plan.event(probe_id) {
            Event::Rule(op) => return values::apply_rule(probe, op),
            Event::Poison => return values::poison(probe),
            Event::Mma(mma) => return mma::propagate(probe, mma),
            Event::Call => return self.replay(probe),
            event => event,
        };
        let State { blocks, grid, has_given_up, .. } = &mut *self.state.lock();
        let block = blocks.entry(probe.block).or_default();
        // Lock order: launch state, then shadow state.
        let shadow = &mut *self.checker.shadow.lock();
        let checks = self.plan.checks.filter(|_| !*has_given_up).unwrap_or_default();
        ProbeContext { probe, probe_id, work: &self.work, plan: &self.plan, checks, shadow, block, grid }
            .handle(event, self.checker.simd);
    }
}

impl ProbeContext<'_, '_, '_> {
    fn handle(&mut self, event: Event, simd: Simd) {
        if self.plan.has_lockstep_warps && self.checks.races && matches!(event, Event::Access(..) | Event::Fence(..)) {
            self.synchronize_active_warps();
        }
        match event {
            Event::Use(need) => self.check_use(need),
            Event::Access(access, kind) => simd.accelerate(
                #[inline(always)]
                || self.access(access, kind),
            ),
            Event::CommitGroup(queue) => self.commit_group(usize::from(queue == AsyncQueue::Mmas)),
            Event::WaitGroup(queue, pending) => self.wait_group(usize::from(queue == AsyncQueue::Mmas), pending),
            Event::Copy => self.block.bulk_copy_stack = stack_id_of(self.plan, self.probe, self.probe_id),
            Event::AsyncMmaHazard => self.check_async_mma_hazard(),
            Event::Reach(rendezvous) if self.checks.races => self.rendezvous(rendezvous, false),
            Event::Leave(rendezvous) if self.checks.races => self.rendezvous(rendezvous, true),
            Event::Fence(order, scope) if self.checks.races => {
                let now = self.shadow.time.tick();
                self.active_subsets().for_each(|subset| self.block.order.fence(subset, order, scope, now));
            }
            Event::Enter => {
                let base = self.probe.at(0, self.probe.active.first());
                self.threads().for_each(|thread| self.block.local.forget_from(thread, base as usize));
            }
            Event::Print => self.check_print(),
            Event::JoinWarp(op) => self.join_warp(op),
            Event::LeaveWarp(op) => self.leave_warp(op),
            Event::ReachBarrier { wait, aligned } => self.reach_barrier(wait, aligned),
            Event::LeaveBarrier => self.leave_barrier(),
            Event::Fence(..) | Event::Reach(_) | Event::Leave(_) => {}
            Event::Rule(_) | Event::Poison | Event::Mma(_) | Event::Call => {}
        }
    }

    /// In lockstep, all that any lane of a warp has done happens before the warp's next instruction.
    fn synchronize_active_warps(&mut self) {
        let now = self.shadow.time.tick();
        for WarpSubset { warp, .. } in self.active_subsets() {
            self.block.order.synchronize_lanes(WarpSubset { warp, lanes: u32::MAX, is_whole: true }, now);
        }
    }

    /// The active threads, by their numbers in the thread block.
    fn threads(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.probe.first_thread as usize;
        self.probe.active.lanes().map(move |lane| first + lane)
    }

    /// The active lanes of each warp.
    fn active_subsets(&self) -> impl Iterator<Item = WarpSubset> + use<> {
        let Probe { active, alive, first_thread, .. } = *self.probe;
        active.warps().map(move |warp| WarpSubset {
            warp: first_thread as usize / WARP + warp,
            lanes: active.0[warp],
            is_whole: active.0[warp] == alive.0[warp],
        })
    }

    /// The probe's lane for a thread of its group.
    fn lane(&self, thread: usize) -> usize {
        thread - self.probe.first_thread as usize
    }

    fn accessor(&self, lane: usize) -> Accessor {
        let thread = self.probe.first_thread + lane as u32;
        let stack_id = stack_id_of(self.plan, self.probe, self.probe_id);
        Accessor { work: Arc::clone(self.work), block: self.probe.block, thread, stack_id }
    }
}
