//! A running thread block: a state machine that runs its groups round robin, and can pause between basic blocks.

use lanescope_ir::Yield;

use super::Job;
use super::barrier::Barriers;
use super::group::{BlockContext, Group, Stop};
use super::job::coordinates;
use super::shuffle::mix;
use super::worker::WorkerResources;
use crate::access::{ClusterMemory, Copies};
use crate::host::Output;
use crate::lanes::LANES;
use crate::simd::Isa;
use crate::{Fault, FaultKind, ThreadSnapshot};

/// Once the weights of its groups' yields add up to this, a block is taken to wait for something outside itself.
const MAX_YIELD_WEIGHT: u32 = 64;

/// Why a block has stopped running.
pub(super) enum BlockStatus {
    Finished,
    /// The worker must answer the host's requests before the block continues.
    Paused,
    /// The block seems to wait for another block or for the host.
    Spinning,
    /// The block could continue, but asks that other blocks run first.
    Yielded(Yield),
    /// Every thread that is left is waiting.
    Stuck,
}

/// What the blocks of a cluster share.
#[derive(Clone)]
pub(super) struct ClusterState {
    pub cluster_memory: ClusterMemory,
    pub copies: Copies,
    pub output: Output,
}

#[derive(Clone)]
pub(super) struct ThreadBlock {
    pub number: u64,
    /// The block's rank in its cluster.
    rank: usize,
    index: [u32; 3],
    pub groups: Vec<Group>,
    barriers: Barriers,
    /// The round-robin index into `groups`.
    current_group: usize,
    yield_weight: u32,
}

impl ThreadBlock {
    pub fn new(
        isa: impl Isa,
        job: &Job,
        resources: &mut WorkerResources,
        rank: usize,
    ) -> Result<ThreadBlock, FaultKind> {
        let groups = (0..job.threads).step_by(LANES).map(|first| Group::new(isa, job, &mut resources.buffers, first));
        let groups = groups.collect::<Result<_, _>>()?;
        Ok(ThreadBlock {
            number: 0,
            rank,
            index: [0; 3],
            groups,
            barriers: Barriers::default(),
            current_group: 0,
            yield_weight: 0,
        })
    }

    #[inline]
    pub fn rewind(&mut self, job: &Job, resources: &mut WorkerResources, number: u64) {
        self.number = number;
        self.index = coordinates(number, job.launch.grid);
        let seed = job.launch.seed.map(|seed| mix(mix(seed) ^ number));
        self.current_group = seed.map_or(0, |seed| seed as usize % self.groups.len());
        self.yield_weight = 0;
        self.barriers.clear();
        for group in &mut self.groups {
            group.rewind(job, &mut resources.buffers, self.index, seed);
        }
    }

    /// The group that runs, or that stopped last.
    pub fn current(&self) -> &Group {
        &self.groups[self.current_group]
    }

    /// Runs the groups until the block stops. `sequence` is the cluster's position in the order of running.
    #[inline]
    pub fn run(
        &mut self,
        isa: impl Isa,
        job: &Job,
        resources: &mut WorkerResources,
        (ClusterState { cluster_memory, copies, output }, sequence): (&mut ClusterState, u64),
    ) -> Result<BlockStatus, Box<Fault>> {
        let mut idle_in_a_row = 0;
        while idle_in_a_row < self.groups.len() {
            let mut block_context = BlockContext {
                job,
                resources,
                sequence,
                rank: self.rank,
                index: self.index,
                cluster_memory,
                copies,
                barriers: &mut self.barriers,
                output,
            };
            let stop = self.groups[self.current_group].run(isa, &mut block_context)?;
            let has_opened = self.barriers.open(isa, job, &mut self.groups, &mut resources.buffers);
            idle_in_a_row = if stop == Stop::Idle && !has_opened { idle_in_a_row + 1 } else { 0 };
            match stop {
                Stop::Paused => return Ok(BlockStatus::Paused),
                Stop::Arrived if !has_opened => continue,
                Stop::Arrived | Stop::Idle | Stop::Asked(_) => {}
                Stop::Yielded { yield_weight } => self.yield_weight += yield_weight,
            }
            self.current_group = if self.current_group + 1 == self.groups.len() { 0 } else { self.current_group + 1 };
            if let Stop::Asked(to) = stop {
                return Ok(BlockStatus::Yielded(to));
            }
            if self.yield_weight >= MAX_YIELD_WEIGHT {
                self.yield_weight = 0;
                return Ok(BlockStatus::Spinning);
            }
        }
        Ok(if self.groups.iter().all(Group::is_finished) { BlockStatus::Finished } else { BlockStatus::Stuck })
    }

    /// A snapshot of each set of threads that wait at the same place, lowest thread first.
    pub fn snapshots(&self, job: &Job) -> Vec<ThreadSnapshot> {
        let mut all: Vec<ThreadSnapshot> =
            self.groups.iter().flat_map(|group| group.snapshots(job, self.index)).collect();
        all.sort_by_key(|ThreadSnapshot { thread: [x, y, z], .. }| [*z, *y, *x]);
        let mut merged: Vec<ThreadSnapshot> = Vec::new();
        for snapshot in all {
            match merged
                .iter_mut()
                .find(|other| (other.activity, &other.backtrace) == (snapshot.activity, &snapshot.backtrace))
            {
                Some(other) => other.threads += snapshot.threads,
                None => merged.push(snapshot),
            }
        }
        merged
    }
}
