//! Blocks that run together on one worker, and reach each other's shared memory. Most clusters are a single block.
//!
//! The blocks run round robin until none can continue. Only then are the threads woken that wait at the cluster barrier
//! or at an mbarrier, and only if that wakes no thread do bulk copies complete. Completing everything as late as
//! possible exposes a missing wait.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;

use lanescope_ir::Yield;
use lanescope_ir::address::in_cluster;

use super::Job;
use super::block::{BlockStatus, ClusterState, ThreadBlock};
use super::group::Group;
use super::worker::WorkerResources;
use crate::access::{BulkCopyContext, ClusterMemory, Copies};
use crate::host::Output;
use crate::memory::backing::Backing;
use crate::simd::Isa;
use crate::{Fault, FaultKind, ThreadSnapshot};

/// A thread may test an mbarrier and then do other work, so `mbarrier.try_wait` times out when nothing else can run.
/// This many timeouts in a row, with no change to any mbarrier, are a deadlock.
const MAX_TIMEOUTS: u32 = 10_000;
/// A cluster yields after this many timeouts, since its threads may be polling another cluster between their waits.
const TIMEOUTS_PER_YIELD: u32 = 256;

pub(super) enum Progress {
    Finished,
    Running,
    /// The cluster seems to wait for another cluster, or for the host.
    Waiting,
    /// The cluster could continue, but asks that others run first.
    Yielded(Yield),
}

#[derive(Clone)]
pub(super) struct Cluster {
    /// The cluster's position in the order of running, which is its number unless that order is shuffled.
    sequence: u64,
    /// The cluster's blocks, by rank.
    pub blocks: Vec<ThreadBlock>,
    pub shared_state: ClusterState,
    /// The round-robin index into `blocks`.
    current_block: usize,
    /// Some threads have been spinning in this round.
    is_spinning: bool,
    /// A hash of the awaited mbarriers at the latest timeout, and how many timeouts in a row have had that hash.
    timeouts: (u64, u32),
}

impl Cluster {
    pub fn new(isa: impl Isa, job: &Job, resources: &mut WorkerResources) -> Result<Cluster, FaultKind> {
        let size = job.launch.program.dynamic_shared_base as usize + job.launch.dynamic_shared as usize;
        let shared = (0..job.cluster_size).map(|_| Backing::zeroed(size)).collect::<Option<_>>();
        let shared = shared.ok_or_else(|| FaultKind::Internal("the host has no room for shared memory".to_owned()))?;
        let cluster_memory = ClusterMemory { shared, numbers: vec![0; job.cluster_size], exited_blocks: 0 };
        Ok(Cluster {
            sequence: 0,
            blocks: (0..job.cluster_size)
                .map(|rank| ThreadBlock::new(isa, job, resources, rank))
                .collect::<Result<_, _>>()?,
            shared_state: ClusterState { cluster_memory, copies: Copies::default(), output: Output::default() },
            current_block: 0,
            is_spinning: false,
            timeouts: (0, 0),
        })
    }

    /// Reuses this state for another cluster. Memory is cleared, so that results do not depend on what ran here before.
    #[inline]
    pub fn start(&mut self, job: &Job, resources: &mut WorkerResources, sequence: u64) {
        let blank = job.launch.memory.blank();
        self.shared_state.cluster_memory.shared.iter().for_each(|shared| shared.fill_words(blank));
        self.blocks.iter_mut().flat_map(|block| &mut block.groups).for_each(|group| group.forget(job));
        self.rewind(job, resources, sequence);
    }

    /// Puts all threads at the kernel's entry, as cluster number `sequence` in the order of running. Memory is kept.
    #[inline]
    pub fn rewind(&mut self, job: &Job, resources: &mut WorkerResources, sequence: u64) {
        let number = job.cluster_in_sequence(sequence);
        let ClusterMemory { numbers, exited_blocks, .. } = &mut self.shared_state.cluster_memory;
        self.sequence = sequence;
        self.current_block = 0;
        self.is_spinning = false;
        self.timeouts = (0, 0);
        *exited_blocks = 0;
        self.shared_state.copies = Copies::default();
        for (rank, block) in self.blocks.iter_mut().enumerate() {
            numbers[rank] = job.member(number, rank);
            block.rewind(job, resources, numbers[rank]);
        }
        job.launch.serial_observer().inspect(|observer| observer.cluster_started(numbers));
    }

    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The block that runs, or that stopped last.
    pub fn current(&self) -> &ThreadBlock {
        &self.blocks[self.current_block]
    }

    #[inline]
    pub fn insts(&self) -> u64 {
        self.groups().map(Group::insts).sum()
    }

    #[inline]
    fn groups(&self) -> impl Iterator<Item = &Group> {
        self.blocks.iter().flat_map(|block| &block.groups)
    }

    #[inline]
    pub fn run(&mut self, isa: impl Isa, job: &Job, resources: &mut WorkerResources) -> Result<Progress, Box<Fault>> {
        loop {
            match self.blocks[self.current_block].run(isa, job, resources, (&mut self.shared_state, self.sequence))? {
                BlockStatus::Paused => return Ok(Progress::Running),
                BlockStatus::Yielded(to) => return Ok(Progress::Yielded(to)),
                BlockStatus::Finished => self.shared_state.cluster_memory.exited_blocks |= 1 << self.current_block,
                BlockStatus::Spinning => self.is_spinning = true,
                BlockStatus::Stuck => {}
            }
            if self.shared_state.cluster_memory.exited_blocks.count_ones() as usize == self.blocks.len() {
                self.complete_copies(job, resources, |_| true);
                job.launch
                    .serial_observer()
                    .inspect(|observer| observer.cluster_ended(&self.shared_state.cluster_memory.numbers));
                return Ok(Progress::Finished);
            }
            self.current_block = (self.current_block + 1) % self.blocks.len();
            if self.current_block > 0 {
                continue;
            }
            let is_spinning = mem::take(&mut self.is_spinning);
            if self.wake(job, resources) {
                self.timeouts.1 = 0;
            } else if is_spinning {
                self.time_out();
                self.timeouts.1 = 0;
                return Ok(Progress::Waiting);
            } else if self.timeouts.1 >= MAX_TIMEOUTS || !self.time_out() {
                return Err(self.deadlock(job));
            } else if job.launch.program.polls && self.timeouts.1 % TIMEOUTS_PER_YIELD == TIMEOUTS_PER_YIELD - 1 {
                return Ok(Progress::Waiting);
            }
        }
    }

    /// Wakes the threads whose cluster barrier or mbarrier phase is complete, and says whether there were any.
    #[inline(never)]
    fn wake(&mut self, job: &Job, resources: &mut WorkerResources) -> bool {
        let mut has_woken = self.groups().all(Group::has_arrived_in_cluster)
            && self
                .blocks
                .iter_mut()
                .flat_map(|block| &mut block.groups)
                .fold(false, |any, group| group.open_cluster() | any);
        loop {
            for (block, shared) in self.blocks.iter_mut().zip(&self.shared_state.cluster_memory.shared) {
                block.groups.iter_mut().for_each(|group| has_woken |= group.wake_from_mbarriers(Some(shared)));
            }
            if has_woken {
                return true;
            }
            let awaited: Vec<u64> = self.awaited_mbarriers().map(|(address, _)| address).collect();
            let mut is_first = true;
            let is_oldest = |barrier| awaited.contains(&barrier) && mem::take(&mut is_first);
            if !self.complete_copies(job, resources, is_oldest) {
                return false;
            }
        }
    }

    /// The address and the state of each mbarrier that a thread waits for.
    fn awaited_mbarriers(&self) -> impl Iterator<Item = (u64, u64)> {
        self.blocks.iter().enumerate().flat_map(|(rank, block)| {
            let phases = block.groups.iter().flat_map(Group::awaited_mbarriers);
            phases.map(move |(address, state)| (in_cluster(rank, address.into()), state.0))
        })
    }

    /// Completes the bulk copies whose mbarrier's address `is_due`. A copy without an mbarrier has the address 0.
    #[inline]
    fn complete_copies(
        &mut self,
        job: &Job,
        resources: &mut WorkerResources,
        mut is_due: impl FnMut(u64) -> bool,
    ) -> bool {
        let ClusterState { cluster_memory, copies, .. } = &mut self.shared_state;
        let observer = job.launch.serial_observer();
        let copy_context = BulkCopyContext { global: &mut resources.global, cluster_memory, observer };
        copies.complete(copy_context, |copy| is_due(copy.barrier.unwrap_or(0)))
    }

    /// Times out every wait for an mbarrier, and says whether there was one.
    #[inline(never)]
    fn time_out(&mut self) -> bool {
        let mut hasher = DefaultHasher::new();
        self.awaited_mbarriers().for_each(|phase| phase.hash(&mut hasher));
        let fingerprint = hasher.finish();
        let (last, count) = self.timeouts;
        self.timeouts = (fingerprint, if fingerprint == last { count + 1 } else { 0 });
        let groups = self.blocks.iter_mut().flat_map(|block| &mut block.groups);
        groups.fold(false, |any, group| group.wake_from_mbarriers(None) | any)
    }

    /// A hash that changes when any thread computes something new.
    pub fn state_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.sequence);
        self.groups().for_each(|group| group.hash_registers(&mut hasher));
        hasher.finish()
    }

    #[cold]
    pub fn deadlock(&self, job: &Job) -> Box<Fault> {
        let snapshots = self.snapshots(job);
        let first = snapshots.first().map(|first| (first.block, first.thread, first.backtrace.clone()));
        let (block, thread, backtrace) = first.unwrap_or_default();
        Box::new(Fault { kind: FaultKind::Deadlock(snapshots), block, thread, backtrace })
    }

    pub fn snapshots(&self, job: &Job) -> Vec<ThreadSnapshot> {
        self.blocks.iter().flat_map(|block| block.snapshots(job)).collect()
    }
}
