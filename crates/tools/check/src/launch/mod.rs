//! Checks one launch. This module runs the exact pass: it takes each probe from the engine, and hands it to the module
//! for its kind of event.

mod access;
mod barrier;
mod bulk;
mod cells;
mod cluster;
mod copies;
mod flags;
mod lanes;
mod local;
mod mma;
mod order;
mod race;
mod schedule;
pub mod shadow_registers;
mod values;
mod warp;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use cells::Cells;
use foldhash::HashMap;
use lanescope_engine::{Copy, Engine, Launch, MAX_BLOCK_THREADS, Observer, Probe, Texel, WARP};
use lanescope_ir::{AsyncQueue, Space, WARP_GROUP, address};
use order::{HappensBefore, ReleaseClocks, WarpSubset};
use parking_lot::{Mutex, MutexGuard, RwLockReadGuard};

use crate::clock::VectorClock;
use crate::defect::Tally;
use crate::memory::footprint::{self, Footprint, Union};
use crate::memory::history::Author;
use crate::memory::{Region, Regions};
use crate::operation::Accessor;
use crate::plan::{self, Event, StackId};
use crate::{Checker, Checks, Found, Object, Operation, Plan, StreamPosition, Task, ThreadId, speculation};

/// The footprint is committed when it takes this many bytes.
const FOOTPRINT_LIMIT: usize = 16 << 20;

/// The checker of a launch, and the observer of its exact pass.
pub struct LaunchChecker {
    checker: Arc<Checker>,
    work: Arc<Operation>,
    plan: Arc<Plan>,
    dynamic_shared: u32,
    state: Mutex<State>,
}

/// Must be held while a launch runs.
pub struct LaunchGuard<'a> {
    undo_buffers: Option<MutexGuard<'a, speculation::Buffers>>,
    _waiting: Option<RwLockReadGuard<'a, ()>>,
}

#[derive(Default)]
struct State {
    /// The running blocks, each with the shadow of its shared memory unless it is in a cluster.
    blocks: HashMap<u64, (BlockState, Vec<Region>)>,
    /// The shadows of the shared memory of clusters, by their made-up addresses.
    cluster_shared: BTreeMap<u64, Region>,
    /// The shared-memory shadow of a block that has ended, for reuse.
    spare_shared: Vec<Region>,
    grid: GridState,
    has_given_up: bool,
}

/// The state that all thread blocks of the launch share.
#[derive(Default)]
struct GridState {
    /// Every block that has started, in that order. The index is the block's serial.
    started: Vec<cells::BlockRecord>,
    sites: race::Sites,
    release_clocks: ReleaseClocks,
    /// What the launch is ordered after. Each acquire from another stream adds a clock that includes the one before.
    stream_clocks: Vec<VectorClock>,
    footprint: Footprint,
    /// The address of each allocation that has shadow cells of this launch.
    shadowed: Vec<u64>,
    /// By the number of the cluster's first block.
    clusters: HashMap<u64, cluster::ClusterState>,
    origins: values::Origins,
    tally: Tally,
    scratch: access::Scratch,
}

#[derive(Default)]
struct BlockState {
    number: u64,
    order: HappensBefore,
    local: local::LocalShadow,
    /// The addresses of the words of global memory where this block's cell did not fit the inline ones.
    spilled: Vec<u64>,
    /// The accesses in flight of async copies (0), and of async MMAs (1).
    copies: [copies::AsyncAccesses; 2],
    /// The stack id of the latest bulk copy or texture lookup.
    indirect_stack: StackId,
    /// How many bulk copies each thread has in flight at an address.
    bulk_in_flight: HashMap<(u32, u64), u32>,
    warp_groups: [cluster::Rounds; (MAX_BLOCK_THREADS / WARP_GROUP) as usize],
    /// The lanes of each warp that have passed a barrier an odd number of times: their cluster's (0), and their warp
    /// group's (1).
    in_odd_round: [[u32; order::BLOCK_WARPS]; 2],
    barriers: barrier::Barriers,
    collectives: warp::PendingCollectives,
    steering: schedule::Steering,
}

/// The shadows of all the memory that one block can reach, but for local memory.
struct Shadows<'a> {
    global: &'a mut Regions,
    own_shared: &'a mut [Region],
    cluster_shared: &'a mut BTreeMap<u64, Region>,
}

impl Shadows<'_> {
    /// The shadow of `size` bytes at a generic address that has been [resolved](cluster::resolve).
    #[inline]
    fn find(&mut self, address: u64, size: usize) -> Option<&mut Region> {
        match address::specific(Space::Generic, address).0 {
            Space::Shared => self.own_shared.iter_mut().find(|region| region.holds(address, size)),
            _ if address >= cluster::SHADOW_BASE => {
                let (_, region) = self.cluster_shared.range_mut(..=address).next_back()?;
                region.holds(address, size).then_some(region)
            }
            _ => self.global.find(address, size),
        }
    }
}

/// All that an event of one thread block needs, borrowed under the locks.
struct BlockView<'a> {
    launch: &'a LaunchChecker,
    checks: Checks,
    shadows: Shadows<'a>,
    block: &'a mut BlockState,
    grid: &'a mut GridState,
}

struct ProbeContext<'a, 'b, 'c> {
    probe: &'a mut Probe<'b, 'c>,
    probe_id: u32,
    view: BlockView<'a>,
}

impl LaunchChecker {
    /// Starts to check a launch, once the work that it waits for has run.
    pub fn new(checker: &Arc<Checker>, plan: Arc<Plan>, position: StreamPosition, launch: &Launch) -> Self {
        let Launch { grid, block, dynamic_shared, .. } = *launch;
        let work = checker.begin(position, Task::Launch { plan: Arc::clone(&plan), grid, block });
        let first_clock = work.position.early_clock.as_ref().unwrap_or(work.position.clock()).clone();
        let state =
            State { grid: GridState { stream_clocks: vec![first_clock], ..GridState::default() }, ..State::default() };
        LaunchChecker { checker: Arc::clone(checker), work, plan, dynamic_shared, state: state.into() }
    }

    /// Waits until the launch may run. Launches run one at a time, except those that may be waiting for another.
    pub fn lock(&self) -> LaunchGuard<'_> {
        match self.plan.may_wait {
            true => LaunchGuard { undo_buffers: None, _waiting: Some(self.checker.waiting_launches.read()) },
            false => LaunchGuard { undo_buffers: Some(self.checker.launch_lock.lock()), _waiting: None },
        }
    }

    /// Tries the speculative pass, for which `launch` has the program. Returns whether the launch has now run. If not,
    /// nothing has changed, and it must run with this checker as its observer.
    pub fn speculate(&self, guard: &mut LaunchGuard, engine: &Engine, launch: &Launch) -> bool {
        let is_plain = launch.seed.is_none() && launch.cluster.is_none() && self.work.position.early_clock.is_none();
        let Some(buffer) = guard.undo_buffers.as_deref_mut().filter(|_| is_plain) else { return false };
        let Some(_alone) = self.checker.waiting_launches.try_write() else { return false };
        let Some(tally) = speculation::run(&self.checker, &self.plan, &self.work, engine, launch, buffer) else {
            return false;
        };
        self.state.lock().grid.tally = tally;
        true
    }

    /// Ends the launch, however far it has got.
    pub fn finish(&self) {
        let grid = &mut self.state.lock().grid;
        let regions = &mut *self.checker.regions.lock();
        if regions.has_pitched {
            regions.check_padding(&self.work, &Union::of([&grid.footprint]), &mut grid.tally);
        }
        grid.commit_footprint(&self.work, regions);
        for address in grid.shadowed.drain(..) {
            regions.find(address, 0).into_iter().for_each(|region| region.drop_cells_of(self.work.position.number));
        }
        if let [_, .., acquired] = &grid.stream_clocks[..] {
            self.checker.streams().hand_off(&self.work.position, acquired);
        }
    }

    /// Whether there is anything to [take](Self::take).
    pub fn has_found_any(&self) -> bool {
        let grid = &mut self.state.lock().grid;
        grid.commit_footprint(&self.work, &mut self.checker.regions.lock());
        !grid.tally.is_empty()
    }

    /// The defects found since the last call.
    pub fn take(&self) -> Vec<Found> {
        let State { grid, has_given_up, .. } = &mut *self.state.lock();
        grid.commit_footprint(&self.work, &mut self.checker.regions.lock());
        let found = grid.tally.take();
        if *has_given_up { Vec::new() } else { found }
    }

    /// Stops reporting, because a debugger has changed the past. Stores still define the memory that they write.
    pub fn give_up(&self) {
        self.state.lock().has_given_up = true;
    }

    /// Answers a probe of an instruction that has run before, and changes nothing. All values count as defined.
    pub fn replay(&self, probe: &mut Probe) {
        let is_call = self.plan.probe(plan::probe_id(probe)).event == Event::Call;
        let value = if is_call { self.stack_id(probe) } else { 0 };
        (0..probe.result_count()).for_each(|result| probe.set_uniform(result, value.into()));
    }

    fn stack_id(&self, probe: &Probe) -> StackId {
        self.plan.stacks.intern(plan::caller(probe), plan::probe_id(probe))
    }

    fn shared_regions(&self, base: u64) -> Vec<Region> {
        let region = |variable: lanescope_ir::SharedVariable| {
            let start = base + u64::from(variable.offset);
            let range = start..start + u64::from(variable.size);
            Region::new(Object::Shared(variable), range)
        };
        self.plan.shared_variables(self.dynamic_shared).filter(|variable| variable.size > 0).map(region).collect()
    }

    fn with_block(&self, number: u64, handle: impl FnOnce(BlockView)) {
        let State { blocks, cluster_shared, grid, has_given_up, .. } = &mut *self.state.lock();
        let (block, own_shared) = blocks.entry(number).or_default();
        let global = &mut *self.checker.regions.lock();
        if grid.footprint.size() >= FOOTPRINT_LIMIT {
            grid.commit_footprint(&self.work, global);
        }
        let checks = self.plan.checks.filter(|_| !*has_given_up).unwrap_or_default();
        handle(BlockView {
            launch: self,
            checks,
            shadows: Shadows { global, own_shared, cluster_shared },
            block,
            grid,
        });
    }
}

impl GridState {
    fn commit_footprint(&mut self, work: &Arc<Operation>, regions: &mut Regions) {
        if self.footprint.size() > 0 {
            let author = Author { work, clocks: &self.stream_clocks };
            let mut sites = Vec::new();
            for (page, bitmaps) in Union::of([&std::mem::take(&mut self.footprint)]).pages() {
                footprint::first_sites(bitmaps, &mut sites);
                regions.commit(page, author, &sites, &mut self.tally);
            }
        }
    }
}

impl Observer for LaunchChecker {
    fn cluster_started(&self, numbers: &[u64]) {
        let State { blocks, cluster_shared, spare_shared, grid, .. } = &mut *self.state.lock();
        for &number in numbers {
            let mut shared = std::mem::take(spare_shared);
            if shared.is_empty() {
                shared = self.shared_regions(cluster::shadow_base(number, numbers));
            }
            if numbers.len() > 1 {
                cluster_shared.extend(shared.drain(..).map(|region| (region.range.start, region)));
            }
            let serial = u32::try_from(grid.started.len()).expect("a checked launch has at most 2^32 blocks");
            grid.started.push(cells::BlockRecord::running(number));
            blocks.insert(
                number,
                (BlockState { number, order: HappensBefore::new(serial), ..BlockState::default() }, shared),
            );
        }
    }

    fn cluster_ended(&self, numbers: &[u64]) {
        let state = &mut *self.state.lock();
        let mut ended = Vec::new();
        for (block, mut shared) in numbers.iter().filter_map(|number| state.blocks.remove(number)) {
            shared.iter_mut().for_each(|region| region.fill(region.range.clone(), false));
            state.spare_shared = shared;
            ended.push(block);
        }
        if numbers.len() > 1 {
            state.end_cluster(&self.work, &mut ended);
        }
        state.grid.clusters.remove(&numbers[0]);
        state.grid.seal(self, &ended);
    }

    fn copy_started(&self, copy: &Copy, cluster: &[u64]) {
        self.with_block(cluster[copy.rank], |mut view| view.start_bulk_copy(copy, cluster));
    }

    fn copy_landing(&self, copy: &Copy, cluster: &[u64], parity: u64) {
        self.with_block(cluster[copy.rank], |mut view| view.complete_bulk_copy(copy, cluster, parity));
    }

    fn texels_read(&self, block: u64, texels: &[Texel]) {
        self.with_block(block, |mut view| view.read_texels(texels));
    }

    fn probe(&self, probe: &mut Probe) {
        let probe_id = plan::probe_id(probe);
        let is_undefined_arithmetic = match self.plan.probe(probe_id).event {
            // The result may replace an operand, so the operands are looked at first.
            Event::Rule(op) => shadow_registers::is_arithmetic(probe, op) & shadow_registers::apply_rule(probe, op),
            Event::Mma(mma) => mma::propagate(probe, mma),
            Event::Poison => return shadow_registers::poison(probe),
            Event::Call => return self.replay(probe),
            event => return self.with_block(probe.block, |view| ProbeContext { probe, probe_id, view }.handle(event)),
        };
        if is_undefined_arithmetic {
            self.state.lock().grid.origins.note_arithmetic(probe_id);
        }
    }
}

impl BlockView<'_> {
    fn accessor(&self, rank: u32, stack_id: StackId) -> Accessor {
        let thread = Some(ThreadId { block: self.block.number, rank });
        Accessor { work: Arc::clone(&self.launch.work), thread, stack_id }
    }
}

impl ProbeContext<'_, '_, '_> {
    fn handle(&mut self, event: Event) {
        let is_ordered_by_lockstep = matches!(event, Event::Access(..) | Event::Fence(..));
        if self.view.launch.plan.has_lockstep_warps && self.view.checks.races && is_ordered_by_lockstep {
            // In lockstep, all that any lane of a warp has done happens before the warp's next instruction.
            for WarpSubset { warp, .. } in self.active_subsets() {
                self.view.block.order.synchronize_lanes(WarpSubset { warp, lanes: u32::MAX, is_whole: true });
            }
        }
        match event {
            Event::Use(need) => self.check_use(need),
            Event::Access(access, kind) => self.view.launch.checker.simd.accelerate(
                #[inline(always)]
                || self.access(access, kind),
            ),
            Event::CommitGroup(queue) => self.commit_group(usize::from(queue == AsyncQueue::Mmas)),
            Event::WaitGroup(queue, pending) => self.wait_group(usize::from(queue == AsyncQueue::Mmas), pending),
            Event::IndirectAccess => self.view.block.indirect_stack = self.view.launch.stack_id(self.probe),
            Event::AsyncMmaHazard(hazard) => self.check_async_mma_hazard(hazard),
            Event::Reach(rendezvous) => self.rendezvous(rendezvous, false),
            Event::Leave(rendezvous) => self.rendezvous(rendezvous, true),
            Event::Fence(order, scope) => {
                self.active_subsets().for_each(|subset| self.view.block.order.fence(subset, order, scope));
            }
            Event::ProxyFence => self.active_subsets().for_each(|subset| self.view.block.order.proxy_fence(subset)),
            Event::GridDependencyWait => self.wait_for_previous_kernel(),
            Event::YieldAtFence => self.yield_at_fence(),
            Event::YieldAtJob(claim) => self.yield_at_job(claim),
            Event::Enter => {
                let base = self.probe.at(0, self.probe.active.first());
                self.threads().for_each(|thread| self.view.block.local.forget_from(thread, base as usize));
            }
            Event::Print => self.check_print(),
            Event::JoinWarp(op) => self.join_warp(op),
            Event::LeaveWarp(op) => self.leave_warp(op),
            Event::ReachBarrier { wait, aligned } => self.reach_barrier(wait, aligned),
            Event::LeaveBarrier => self.leave_barrier(),
            Event::Rule(_) | Event::Poison | Event::Mma(_) | Event::Call | Event::NeedsExactPass => {}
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
        self.view.accessor(self.probe.first_thread + lane as u32, self.view.launch.stack_id(self.probe))
    }
}
