//! Watches one launch.

mod access;
mod barrier;
mod bulk;
mod cluster;
mod copies;
mod local;
mod order;
mod product;
mod race;
mod runs;
mod values;
mod warp;

use std::sync::Arc;

use foldhash::HashMap;
use lanescope_engine::{Copy, MAX_BLOCK_THREADS, Observer, Probe, Simd, WARP};
use lanescope_ir::address::WINDOW_SIZE;
use lanescope_ir::{AsyncQueue, SharedVariable, WARP_GROUP};
use order::{Flags, Order, Team};
use parking_lot::{Mutex, MutexGuard};
pub use race::Inquiry;

use crate::defect::Tally;
use crate::memory::{Region, User};
use crate::plan::{Event, Site};
use crate::{Checker, Checks, Found, Object, Plan, StreamOp, StreamPosition, Task, World};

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
    blocks: HashMap<u64, Block>,
    /// The shadow of a block that has ended, whose stamps are all behind the next one's floor.
    spare_shared: Vec<Region>,
    common: Common,
    has_given_up: bool,
}

/// What the blocks share.
#[derive(Default)]
struct Common {
    flags: Flags,
    /// What has been brought to the barrier of each cluster, by its first block.
    clusters: HashMap<u64, cluster::Rounds>,
    trail: values::Trail,
    tally: Tally,
    scratch: Option<Box<access::Scratch>>,
}

#[derive(Default)]
struct Block {
    order: Order,
    shared: Vec<Region>,
    stacks: local::Stacks,
    /// Those of asynchronous copies, and those of products.
    copies: [copies::Copies; 2],
    /// Of the latest bulk copy.
    copy_site: Site,
    /// How many bulk copies each thread has in flight at an address.
    shipped: HashMap<(u32, u64), u32>,
    warp_groups: [cluster::Rounds; (MAX_BLOCK_THREADS / WARP_GROUP) as usize],
    /// The lanes of each warp that have passed their cluster's barrier an odd number of times, and their warp group's.
    in_odd_round: [[u32; order::BLOCK_WARPS]; 2],
    barriers: barrier::Barriers,
    meeting: warp::Meeting,
}

/// The handling of one probe.
struct Visit<'a, 'b, 'c> {
    probe: &'a mut Probe<'b, 'c>,
    spot: u32,
    work: &'a Arc<StreamOp>,
    plan: &'a Plan,
    checks: Checks,
    world: &'a mut World,
    block: &'a mut Block,
    common: &'a mut Common,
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

    /// To be held while the launch runs. Two at once would only fight for the shadow memory, so they take turns,
    /// except that one which may be waiting for another runs at any time.
    pub fn take_stage(&self) -> Option<MutexGuard<'_, ()>> {
        (!self.plan.polls).then(|| self.checker.stage.lock())
    }

    pub fn has_found_any(&self) -> bool {
        !self.state.lock().common.tally.is_empty()
    }

    /// What it has found since this was last called.
    pub fn take(&self) -> Vec<Found> {
        let State { common, has_given_up, .. } = &mut *self.state.lock();
        Some(common.tally.take()).filter(|_| !*has_given_up).unwrap_or_default()
    }

    /// Only follows what memory is defined from now on, because a debugger has changed the past.
    pub fn give_up(&self) {
        self.state.lock().has_given_up = true;
    }

    /// Answers a probe of an instruction that has run before, and changes nothing. All values count as defined.
    pub fn replay(&self, probe: &mut Probe) {
        let spot = probe.id & !Plan::PROBE;
        let value = if self.plan.event(spot) == Event::Call { site_of(&self.plan, probe, spot) } else { 0 };
        (0..probe.result_count()).for_each(|result| probe.set_uniform(result, value.into()));
    }

    fn shared_regions(&self, home: u64) -> Vec<Region> {
        let dynamic =
            SharedVariable { name: String::new(), offset: self.plan.dynamic_shared_base, size: self.dynamic_shared };
        let region = |variable: SharedVariable| {
            let start = home + u64::from(variable.offset);
            let size = variable.size.into();
            Region::new(Object::Shared(variable), start, size, true)
        };
        self.plan.shared_variables.iter().cloned().chain([dynamic]).map(region).collect()
    }

    fn ship(&self, copy: &Copy, cluster: &[u64], handle: impl FnOnce(bulk::Shipment, bool)) {
        let State { blocks, common, has_given_up, .. } = &mut *self.state.lock();
        let block = blocks.entry(cluster[copy.rank]).or_default();
        let world = &mut *self.checker.world.lock();
        let seeks_races = self.plan.checks.is_some_and(|checks| checks.races && !*has_given_up);
        handle(bulk::Shipment { copy, cluster, work: &self.work, world, block, common }, seeks_races);
    }
}

fn site_of(plan: &Plan, probe: &Probe, spot: u32) -> Site {
    plan.site(probe.at(probe.operand_count() - 1, probe.active.first()) as Site, spot)
}

impl Observer for LaunchChecker {
    fn cluster_started(&self, numbers: &[u64]) {
        let State { blocks, spare_shared, .. } = &mut *self.state.lock();
        let world = &mut *self.checker.world.lock();
        for &number in numbers {
            let mut shared = std::mem::take(spare_shared);
            if shared.is_empty() {
                shared = self.shared_regions(cluster::home(&self.work, number, numbers));
            }
            if numbers.len() > 1 {
                shared.drain(..).for_each(|region| world.regions.adopt(region));
            }
            blocks.insert(number, Block { order: Order::new(number, world.time.tick()), shared, ..Block::default() });
        }
    }

    fn cluster_ended(&self, numbers: &[u64]) {
        let State { blocks, spare_shared, common, .. } = &mut *self.state.lock();
        common.clusters.remove(&numbers[0]);
        for &number in numbers {
            // Copies that are still in flight have stamps which no floor passes.
            let block = blocks.remove(&number).filter(|block| block.copies.iter().all(copies::Copies::have_landed));
            *spare_shared = block.map(|block| block.shared).unwrap_or_default();
            spare_shared.iter_mut().flat_map(|region| &mut region.definedness).for_each(|shadow| shadow.forget());
            if numbers.len() > 1 {
                let home = cluster::home(&self.work, number, numbers);
                self.checker.world.lock().regions.disown(home..home + WINDOW_SIZE);
                common.flags.retain(|word, _| !(home..home + WINDOW_SIZE).contains(word));
            }
        }
    }

    fn copy_started(&self, copy: &Copy, cluster: &[u64]) {
        self.ship(copy, cluster, |shipment, seeks_races| shipment.start(seeks_races));
    }

    fn copy_landing(&self, copy: &Copy, cluster: &[u64], parity: u64) {
        self.ship(copy, cluster, |shipment, _| shipment.land(parity));
    }

    fn probe(&self, probe: &mut Probe) {
        let spot = probe.id & !Plan::PROBE;
        let event = match self.plan.event(spot) {
            Event::Rule(op) => return values::apply_rule(probe, op),
            Event::Spoil => return values::spoil(probe),
            Event::Product(product) => return product::spread(probe, product),
            Event::Call => return self.replay(probe),
            event => event,
        };
        let State { blocks, common, has_given_up, .. } = &mut *self.state.lock();
        let block = blocks.entry(probe.block).or_default();
        let world = &mut *self.checker.world.lock();
        let checks = self.plan.checks.filter(|_| !*has_given_up).unwrap_or_default();
        Visit { probe, spot, work: &self.work, plan: &self.plan, checks, world, block, common }
            .handle(event, self.checker.simd);
    }
}

impl Visit<'_, '_, '_> {
    fn handle(&mut self, event: Event, simd: Simd) {
        if self.plan.has_lockstep_warps && self.checks.races && matches!(event, Event::Access(..) | Event::Fence(..)) {
            self.synchronize_active_warps();
        }
        match event {
            Event::Use(need) => self.check_use(need),
            Event::Access(access, motive) => simd.accelerate(
                #[inline(always)]
                || self.access(access, motive),
            ),
            Event::Commit(queue) => self.commit_copies(usize::from(queue == AsyncQueue::Mmas)),
            Event::Await(queue, pending) => self.await_copies(usize::from(queue == AsyncQueue::Mmas), pending),
            Event::Copy => self.block.copy_site = site_of(self.plan, self.probe, self.spot),
            Event::Premature => self.check_premature(),
            Event::Reach(rendezvous) if self.checks.races => self.attend(rendezvous, false),
            Event::Leave(rendezvous) if self.checks.races => self.attend(rendezvous, true),
            Event::Fence(order, scope) if self.checks.races => {
                let now = self.world.time.tick();
                self.teams().for_each(|team| self.block.order.fence(team, (order, scope), now));
            }
            Event::Enter => {
                let base = self.probe.at(0, self.probe.active.first());
                self.threads().for_each(|thread| self.block.stacks.forget_from(thread, base as usize));
            }
            Event::Print => self.check_print(),
            Event::JoinWarp(op) => self.join_warp(op),
            Event::LeaveWarp(op) => self.leave_warp(op),
            Event::ReachBarrier { wait, aligned } => self.reach_barrier(wait, aligned),
            Event::LeaveBarrier => self.leave_barrier(),
            Event::Fence(..) | Event::Reach(_) | Event::Leave(_) => {}
            Event::Rule(_) | Event::Spoil | Event::Product(_) | Event::Call => {}
        }
    }

    /// In lockstep, all that any lane of a warp has done happens before the warp's next instruction.
    fn synchronize_active_warps(&mut self) {
        let now = self.world.time.tick();
        for Team { warp, .. } in self.teams() {
            self.block.order.synchronize_team(Team { warp, lanes: u32::MAX, is_whole: true }, now);
        }
    }

    /// The active threads, by their numbers in the block.
    fn threads(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.probe.first_thread as usize;
        self.probe.active.lanes().map(move |lane| first + lane)
    }

    /// The active lanes of each warp.
    fn teams(&self) -> impl Iterator<Item = Team> + use<> {
        let Probe { active, alive, first_thread, .. } = *self.probe;
        active.warps().map(move |warp| Team {
            warp: first_thread as usize / WARP + warp,
            lanes: active.0[warp],
            is_whole: active.0[warp] == alive.0[warp],
        })
    }

    /// The probe's lane for a thread of its group.
    fn lane(&self, thread: usize) -> usize {
        thread - self.probe.first_thread as usize
    }

    fn user(&self, lane: usize) -> User {
        let thread = self.probe.first_thread + lane as u32;
        let site = site_of(self.plan, self.probe, self.spot);
        User { work: Arc::clone(self.work), block: self.probe.block, thread, site }
    }
}
