//! Blocks that run together on one worker, and reach each other's shared memory. Most clusters are a single block.
//!
//! The blocks take turns until none can go on. Only then are threads woken that wait for the cluster or for a phase,
//! and only if that wakes nobody do bulk copies happen. So each happens as late as it can.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;

use lanescope_ir::address::in_cluster;

use super::Job;
use super::block::{Commons, Outlook, ThreadBlock};
use super::group::Group;
use super::worker::Tools;
use crate::access::{Carrier, Copies, Neighbours};
use crate::host::Output;
use crate::memory::backing::Backing;
use crate::simd::Isa;
use crate::{Fault, FaultKind, ThreadSnapshot};

/// A thread may test a barrier and then get on with other work, so a wait for a phase gives up when nothing else can
/// run. It is a deadlock if that happens this often in a row, and no barrier changes.
const MAX_TIMEOUTS: u32 = 10_000;
/// The other work may be a look at what another cluster does.
const TIMEOUTS_PER_TURN: u32 = 256;

pub(super) enum Progress {
    Finished,
    Running,
    /// It seems to wait for another cluster, or for the host.
    Waiting,
}

#[derive(Clone)]
pub(super) struct Cluster {
    /// Its place in the order of running, which is its number unless that order is shuffled.
    sequence: u64,
    /// By rank.
    pub blocks: Vec<ThreadBlock>,
    pub commons: Commons,
    turn: usize,
    /// Some threads have been spinning in this round.
    is_spinning: bool,
    /// A fingerprint of the barriers at the latest timeout, and how many there have been with it.
    timeouts: (u64, u32),
}

impl Cluster {
    pub fn new(isa: impl Isa, job: &Job, tools: &mut Tools) -> Result<Cluster, FaultKind> {
        let size = job.launch.program.dynamic_shared_base as usize + job.launch.dynamic_shared as usize;
        let shared = (0..job.cluster_size).map(|_| Backing::zeroed(size)).collect::<Option<_>>();
        let shared = shared.ok_or_else(|| FaultKind::Internal("the host has no room for shared memory".to_owned()))?;
        let neighbours = Neighbours { shared, numbers: vec![0; job.cluster_size], departed: 0 };
        Ok(Cluster {
            sequence: 0,
            blocks: (0..job.cluster_size)
                .map(|rank| ThreadBlock::new(isa, job, tools, rank))
                .collect::<Result<_, _>>()?,
            commons: Commons { neighbours, copies: Copies::default(), output: Output::default() },
            turn: 0,
            is_spinning: false,
            timeouts: (0, 0),
        })
    }

    /// Starts the next cluster afresh. Nothing of the last one shows, so results do not depend on who runs what.
    #[inline]
    pub fn start(&mut self, job: &Job, tools: &mut Tools, sequence: u64) {
        self.commons.neighbours.shared.iter_mut().for_each(Backing::clear);
        self.blocks.iter_mut().flat_map(|block| &mut block.groups).for_each(|group| group.forget(job));
        self.rewind(job, tools, sequence);
    }

    /// Puts all threads at the start of the cluster in place `sequence`, and leaves their memory as it is.
    #[inline]
    pub fn rewind(&mut self, job: &Job, tools: &mut Tools, sequence: u64) {
        let number = job.cluster_in_turn(sequence);
        let Neighbours { numbers, departed, .. } = &mut self.commons.neighbours;
        self.sequence = sequence;
        self.turn = 0;
        self.is_spinning = false;
        self.timeouts = (0, 0);
        *departed = 0;
        self.commons.copies = Copies::default();
        for (rank, block) in self.blocks.iter_mut().enumerate() {
            numbers[rank] = job.member(number, rank);
            block.rewind(job, tools, numbers[rank]);
        }
        job.launch.observer.iter().for_each(|observer| observer.cluster_started(numbers));
    }

    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The block that runs, or that stopped last.
    pub fn current(&self) -> &ThreadBlock {
        &self.blocks[self.turn]
    }

    #[inline]
    pub fn steps(&self) -> u64 {
        self.groups().map(Group::steps).sum()
    }

    #[inline]
    fn groups(&self) -> impl Iterator<Item = &Group> {
        self.blocks.iter().flat_map(|block| &block.groups)
    }

    #[inline]
    pub fn run(&mut self, isa: impl Isa, job: &Job, tools: &mut Tools) -> Result<Progress, Box<Fault>> {
        loop {
            match self.blocks[self.turn].run(isa, job, tools, (&mut self.commons, self.sequence))? {
                Outlook::Paused => return Ok(Progress::Running),
                Outlook::Finished => self.commons.neighbours.departed |= 1 << self.turn,
                Outlook::Spinning => self.is_spinning = true,
                Outlook::Stuck => {}
            }
            if self.commons.neighbours.departed.count_ones() as usize == self.blocks.len() {
                self.complete_copies(job, tools, |_| true);
                job.launch
                    .observer
                    .iter()
                    .for_each(|observer| observer.cluster_ended(&self.commons.neighbours.numbers));
                return Ok(Progress::Finished);
            }
            self.turn = (self.turn + 1) % self.blocks.len();
            if self.turn > 0 {
                continue;
            }
            let is_spinning = mem::take(&mut self.is_spinning);
            if self.wake(job, tools) {
                self.timeouts.1 = 0;
            } else if is_spinning {
                self.time_out();
                self.timeouts.1 = 0;
                return Ok(Progress::Waiting);
            } else if self.timeouts.1 >= MAX_TIMEOUTS || !self.time_out() {
                return Err(self.deadlock(job));
            } else if job.launch.program.polls && self.timeouts.1 % TIMEOUTS_PER_TURN == TIMEOUTS_PER_TURN - 1 {
                return Ok(Progress::Waiting);
            }
        }
    }

    /// Says whether any thread can go on now.
    #[inline(never)]
    fn wake(&mut self, job: &Job, tools: &mut Tools) -> bool {
        let mut has_woken = self.groups().all(Group::has_arrived_in_cluster)
            && self.blocks.iter_mut().flat_map(|it| &mut it.groups).fold(false, |any, it| it.open_cluster() | any);
        loop {
            for (block, shared) in self.blocks.iter_mut().zip(&self.commons.neighbours.shared) {
                block.groups.iter_mut().for_each(|group| has_woken |= group.wake_from_phases(Some(shared)));
            }
            if has_woken {
                return true;
            }
            let awaited: Vec<u64> = self.awaited_phases().map(|(address, _)| address).collect();
            let mut is_first = true;
            let is_oldest = |barrier| awaited.contains(&barrier) && mem::take(&mut is_first);
            if !self.complete_copies(job, tools, is_oldest) {
                return false;
            }
        }
    }

    /// The address and the state of each barrier that a thread waits for.
    fn awaited_phases(&self) -> impl Iterator<Item = (u64, u64)> {
        self.blocks.iter().enumerate().flat_map(|(rank, block)| {
            let phases = block.groups.iter().flat_map(Group::awaited_phases);
            phases.map(move |(address, state)| (in_cluster(rank, address.into()), state.0))
        })
    }

    /// Takes those whose barrier, which is 0 if there is none, `is_due`.
    #[inline]
    fn complete_copies(&mut self, job: &Job, tools: &mut Tools, mut is_due: impl FnMut(u64) -> bool) -> bool {
        let Commons { neighbours, copies, .. } = &mut self.commons;
        let observer = job.launch.observer.as_deref();
        let carrier = Carrier { global: &mut tools.global, neighbours, observer };
        copies.complete(carrier, |copy| is_due(copy.barrier.unwrap_or(0)))
    }

    /// Ends every wait for a phase, and says whether there was one.
    #[inline(never)]
    fn time_out(&mut self) -> bool {
        let mut hasher = DefaultHasher::new();
        self.awaited_phases().for_each(|phase| phase.hash(&mut hasher));
        let fingerprint = hasher.finish();
        let (last, count) = self.timeouts;
        self.timeouts = (fingerprint, if fingerprint == last { count + 1 } else { 0 });
        let groups = self.blocks.iter_mut().flat_map(|block| &mut block.groups);
        groups.fold(false, |any, group| group.wake_from_phases(None) | any)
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
        let standings = self.standings(job);
        let first = standings.first().map(|first| (first.block, first.thread, first.backtrace.clone()));
        let (block, thread, backtrace) = first.unwrap_or_default();
        Box::new(Fault { kind: FaultKind::Deadlock(standings), block, thread, backtrace })
    }

    pub fn standings(&self, job: &Job) -> Vec<ThreadSnapshot> {
        self.blocks.iter().flat_map(|block| block.standings(job)).collect()
    }
}
