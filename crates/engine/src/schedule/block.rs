//! A block under way: a state machine that runs its groups in turn, and can stop and go on at any block boundary.

use super::Job;
use super::barrier::Barriers;
use super::group::{Group, Stop, Surroundings};
use super::job::coordinates;
use super::shuffle::mix;
use super::worker::Tools;
use crate::access::{Copies, Neighbours};
use crate::host::Output;
use crate::lanes::LANES;
use crate::simd::Isa;
use crate::{Fault, FaultKind, ThreadSnapshot};

/// How much giving way among its own groups shows that a block waits for something outside itself.
const PATIENCE: u32 = 64;

/// Why a block has stopped running.
pub(super) enum Outlook {
    Finished,
    /// The worker should have its say before it goes on.
    Paused,
    /// It seems to wait for something outside itself.
    Spinning,
    /// Every thread that is left is waiting.
    Stuck,
}

/// What the blocks of a cluster share.
#[derive(Clone)]
pub(super) struct Commons {
    pub neighbours: Neighbours,
    pub copies: Copies,
    pub output: Output,
}

#[derive(Clone)]
pub(super) struct ThreadBlock {
    pub number: u64,
    /// In its cluster.
    rank: usize,
    index: [u32; 3],
    pub groups: Vec<Group>,
    barriers: Barriers,
    turn: usize,
    impatience: u32,
}

impl ThreadBlock {
    pub fn new(isa: impl Isa, job: &Job, tools: &mut Tools, rank: usize) -> Result<ThreadBlock, FaultKind> {
        let groups = (0..job.threads).step_by(LANES).map(|first| Group::new(isa, job, &mut tools.buffers, first));
        let groups = groups.collect::<Result<_, _>>()?;
        Ok(ThreadBlock {
            number: 0,
            rank,
            index: [0; 3],
            groups,
            barriers: Barriers::default(),
            turn: 0,
            impatience: 0,
        })
    }

    #[inline]
    pub fn rewind(&mut self, job: &Job, tools: &mut Tools, number: u64) {
        self.number = number;
        self.index = coordinates(number, job.launch.grid);
        let seed = job.launch.seed.map(|seed| mix(mix(seed) ^ number));
        self.turn = seed.map_or(0, |seed| seed as usize % self.groups.len());
        self.impatience = 0;
        self.barriers.clear();
        for group in &mut self.groups {
            group.rewind(job, &mut tools.buffers, self.index, seed);
        }
    }

    /// The group that runs, or that stopped last.
    pub fn current(&self) -> &Group {
        &self.groups[self.turn]
    }

    /// `sequence` is its cluster's place in the order of running.
    #[inline]
    pub fn run(
        &mut self,
        isa: impl Isa,
        job: &Job,
        tools: &mut Tools,
        (Commons { neighbours, copies, output }, sequence): (&mut Commons, u64),
    ) -> Result<Outlook, Box<Fault>> {
        let mut idle_in_a_row = 0;
        while idle_in_a_row < self.groups.len() {
            let mut surroundings = Surroundings {
                job,
                tools,
                sequence,
                rank: self.rank,
                index: self.index,
                neighbours,
                copies,
                barriers: &mut self.barriers,
                output,
            };
            let stop = self.groups[self.turn].run(isa, &mut surroundings)?;
            let has_opened = self.barriers.open(isa, job, &mut self.groups, &mut tools.buffers);
            idle_in_a_row = if stop == Stop::Idle && !has_opened { idle_in_a_row + 1 } else { 0 };
            match stop {
                Stop::Paused => return Ok(Outlook::Paused),
                Stop::Arrived if !has_opened => continue,
                Stop::Arrived | Stop::Idle => {}
                Stop::GaveWay { impatience } => self.impatience += impatience,
            }
            self.turn = if self.turn + 1 == self.groups.len() { 0 } else { self.turn + 1 };
            if self.impatience >= PATIENCE {
                self.impatience = 0;
                return Ok(Outlook::Spinning);
            }
        }
        Ok(if self.groups.iter().all(Group::is_finished) { Outlook::Finished } else { Outlook::Stuck })
    }

    /// Where the threads stand, lowest first.
    pub fn standings(&self, job: &Job) -> Vec<ThreadSnapshot> {
        let mut all: Vec<ThreadSnapshot> =
            self.groups.iter().flat_map(|group| group.standings(job, self.index)).collect();
        all.sort_by_key(|ThreadSnapshot { thread: [x, y, z], .. }| [*z, *y, *x]);
        let mut merged: Vec<ThreadSnapshot> = Vec::new();
        for standing in all {
            match merged
                .iter_mut()
                .find(|other| (other.activity, &other.backtrace) == (standing.activity, &standing.backtrace))
            {
                Some(other) => other.threads += standing.threads,
                None => merged.push(standing),
            }
        }
        merged
    }
}
