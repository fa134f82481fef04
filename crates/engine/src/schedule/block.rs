//! A block under way: a state machine that runs its groups in turn, and can stop and go on at any block boundary.

use super::Job;
use super::barrier::Barriers;
use super::group::{Group, Stop, Surroundings};
use super::job::coordinates;
use super::shuffle::mix;
use super::worker::Tools;
use crate::host::Output;
use crate::lanes::LANES;
use crate::memory::backing::Backing;
use crate::simd::Isa;
use crate::{Fault, FaultKind, Standing};

/// How much giving way among its own groups shows that a block waits for something outside itself.
const PATIENCE: u32 = 64;

pub(super) enum Progress {
    Finished,
    Running,
    /// It seems to wait for another block, or for the host.
    Waiting,
}

#[derive(Clone)]
pub(super) struct Block {
    /// Its place in the order of running, which is its number unless that order is shuffled.
    sequence: u64,
    pub number: u64,
    index: [u32; 3],
    pub groups: Vec<Group>,
    pub shared: Backing,
    barriers: Barriers,
    pub output: Output,
    turn: usize,
    impatience: u32,
}

impl Block {
    pub fn new(isa: impl Isa, job: &Job, tools: &mut Tools) -> Result<Block, FaultKind> {
        let shared =
            Backing::zeroed(job.launch.program.dynamic_shared_base as usize + job.launch.dynamic_shared as usize);
        let groups = (0..job.threads).step_by(LANES).map(|first| Group::new(isa, job, &mut tools.buffers, first));
        Ok(Block {
            sequence: 0,
            number: 0,
            index: [0; 3],
            groups: groups.collect::<Result<_, _>>()?,
            shared: shared.ok_or_else(|| FaultKind::Internal("the host has no room for shared memory".to_owned()))?,
            barriers: Barriers::default(),
            output: Output::default(),
            turn: 0,
            impatience: 0,
        })
    }

    /// Starts the next block afresh. Nothing of the last one shows, so results do not depend on who runs what.
    #[inline]
    pub fn start(&mut self, job: &Job, tools: &mut Tools, sequence: u64) {
        (self.sequence, self.number) = (sequence, job.block_in_turn(sequence));
        self.index = coordinates(self.number, job.launch.grid);
        let seed = job.launch.seed.map(|seed| mix(mix(seed) ^ self.number));
        (self.turn, self.impatience) = (seed.map_or(0, |seed| seed as usize % self.groups.len()), 0);
        self.shared.clear();
        self.barriers.clear();
        for group in &mut self.groups {
            group.start(job, &mut tools.buffers, self.index, seed);
        }
        job.launch.observer.iter().for_each(|observer| observer.block_started(self.number));
    }

    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The group that runs, or that stopped last.
    pub fn current(&self) -> &Group {
        &self.groups[self.turn]
    }

    #[inline]
    pub fn steps(&self) -> u64 {
        self.groups.iter().map(Group::steps).sum()
    }

    #[inline]
    pub fn run(&mut self, isa: impl Isa, job: &Job, tools: &mut Tools) -> Result<Progress, Box<Fault>> {
        let mut idle_in_a_row = 0;
        while idle_in_a_row < self.groups.len() {
            let mut surroundings = Surroundings {
                job,
                tools,
                sequence: self.sequence,
                number: self.number,
                index: self.index,
                shared: &self.shared,
                barriers: &mut self.barriers,
                output: &mut self.output,
            };
            let stop = self.groups[self.turn].run(isa, &mut surroundings)?;
            let has_opened = self.barriers.open(isa, job, &mut self.groups, &mut tools.buffers);
            idle_in_a_row = if stop == Stop::Idle && !has_opened { idle_in_a_row + 1 } else { 0 };
            match stop {
                Stop::Paused => return Ok(Progress::Running),
                Stop::Arrived if !has_opened => continue,
                Stop::Arrived | Stop::Idle => {}
                Stop::GaveWay { impatience } => self.impatience += impatience,
            }
            self.turn = if self.turn + 1 == self.groups.len() { 0 } else { self.turn + 1 };
            if self.impatience >= PATIENCE {
                self.impatience = 0;
                return Ok(Progress::Waiting);
            }
        }
        if !self.groups.iter().all(Group::is_finished) {
            return Err(self.deadlock(job));
        }
        job.launch.observer.iter().for_each(|observer| observer.block_ended(self.number));
        Ok(Progress::Finished)
    }

    #[cold]
    fn deadlock(&self, job: &Job) -> Box<Fault> {
        let standings = self.standings(job);
        let (thread, backtrace) =
            standings.first().map(|first| (first.thread, first.backtrace.clone())).unwrap_or_default();
        Box::new(Fault { kind: FaultKind::Deadlock(standings), block: self.index, thread, backtrace })
    }

    /// Where the threads stand, lowest first.
    pub fn standings(&self, job: &Job) -> Vec<Standing> {
        let mut all: Vec<Standing> = self.groups.iter().flat_map(|group| group.standings(job, self.index)).collect();
        all.sort_by_key(|Standing { thread: [x, y, z], .. }| [*z, *y, *x]);
        let mut merged: Vec<Standing> = Vec::new();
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
