//! A launch that can go back to an earlier time, by restoring a checkpoint and replaying from it.
//!
//! Time counts the stepper's advances. Checkpoints thin out with age, so a short way back is quick and their number is
//! bounded. When they hold too much of global memory, the oldest go, and history starts later.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_check::LaunchChecker;
use lanescope_engine::{Fault, Launch, Observation, StackFrame, Stepper, ThreadId};
use lanescope_ir::Reg;

use crate::journal::{Journal, Pages};
use crate::probes::Probes;

/// The time between checkpoints, for each resident block.
const CHECKPOINT_INTERVAL: u64 = 4096;
/// One step back is usually followed by more, so a long seek leaves a checkpoint this far before its target.
const SEEK_MARGIN: u64 = 128;
const MAX_CHECKPOINTS: usize = 32;
/// There are fewer checkpoints if together they would hold the registers of more threads than this.
const MAX_SAVED_THREADS: usize = 32 * 1024;
const MAX_SAVED_BYTES: usize = 512 << 20;

struct Checkpoint {
    stepper: Stepper,
    calls_done: usize,
    /// The old contents of the pages written between this checkpoint and the next. For the latest checkpoint, the
    /// journal holds them.
    pages: Pages,
}

/// A change that the user made, which a replay makes again.
#[derive(Clone)]
pub enum Edit {
    Memory { thread: ThreadId, address: u64, bytes: Vec<u8> },
    Register { thread: ThreadId, frame: StackFrame, register: Reg, value: u64 },
}

pub struct Timeline {
    pub stepper: Stepper,
    pub probes: Arc<Probes>,
    /// Oldest first, and never empty. None is later than the present.
    checkpoints: Vec<Checkpoint>,
    /// The user's changes, keyed by the time at which they were made.
    edits: BTreeMap<u64, Vec<Edit>>,
    /// The latest time that has been reached. Running before it is a replay.
    frontier: u64,
    max_saved_bytes: usize,
}

impl Timeline {
    pub fn start(launch: Launch, checker: Option<Arc<LaunchChecker>>) -> Result<Self, Box<Fault>> {
        let journal = Arc::new(Journal::new(launch.host, Arc::clone(&launch.memory)));
        let probes = Arc::new(Probes::new(Arc::clone(&journal), checker));
        let stepper = Stepper::new(Launch {
            host: journal,
            observer: Some(Observation::Serial(probes.clone())),
            seed: None,
            ..launch
        })?;
        let checkpoints = vec![Checkpoint { stepper: stepper.clone(), calls_done: 0, pages: Pages::default() }];
        Ok(Timeline {
            stepper,
            probes,
            checkpoints,
            edits: BTreeMap::new(),
            frontier: 0,
            max_saved_bytes: MAX_SAVED_BYTES,
        })
    }

    pub fn time(&self) -> u64 {
        self.stepper.time()
    }

    /// The earliest time that can still be reached.
    pub fn beginning(&self) -> u64 {
        self.checkpoints[0].stepper.time()
    }

    fn latest_checkpoint(&self) -> u64 {
        self.checkpoints[self.checkpoints.len() - 1].stepper.time()
    }

    /// Runs at least one instruction, and stops at `limit` at the latest, or where `stops` says so. It may stop sooner.
    pub fn advance(&mut self, limit: u64, mut stops: impl FnMut(&Stepper) -> bool) {
        let now = self.time();
        let journal = Arc::clone(&self.probes.journal);
        let is_replaying = now < self.frontier;
        let next_checkpoint =
            self.latest_checkpoint() + CHECKPOINT_INTERVAL * self.stepper.resident_blocks().count().max(1) as u64;
        let next_edit = self.edits.range(now + 1..).next().map(|(&time, _)| time);
        let limit =
            [limit, next_checkpoint].into_iter().chain(next_edit).chain(is_replaying.then_some(self.frontier)).min();
        let limit = limit.unwrap_or(next_checkpoint);
        let max_bytes = self.max_saved_bytes / 4;
        let has_many_pages = || !is_replaying && journal.page_bytes() > max_bytes;
        journal.is_replaying.store(is_replaying, Relaxed);
        self.stepper.advance_until(|stepper| stepper.time() >= limit || stops(stepper) || has_many_pages());
        self.frontier = self.frontier.max(self.time());
        self.redo_edits();
        if self.time() >= next_checkpoint || has_many_pages() {
            self.add_checkpoint();
        }
    }

    /// Goes to `time`, which is not before the beginning, or to the end if that comes first.
    pub fn seek(&mut self, time: u64) {
        if time < self.time() {
            self.restore(time);
        }
        if time > self.time() + 2 * SEEK_MARGIN {
            self.run_to(time - SEEK_MARGIN);
            self.add_checkpoint();
        }
        self.run_to(time);
        self.probes.take_hits();
    }

    fn run_to(&mut self, time: u64) {
        while self.time() < time && self.stepper.upcoming().is_some() {
            self.advance(time, |_| false);
        }
    }

    /// Goes back to the latest checkpoint that is not after `time`, or else the first.
    pub fn restore(&mut self, time: u64) {
        let journal = &self.probes.journal;
        let index = self.checkpoints.partition_point(|checkpoint| checkpoint.stepper.time() <= time).saturating_sub(1);
        journal.take_pages().restore();
        self.checkpoints.drain(index + 1..).rev().for_each(|later| later.pages.restore());
        let checkpoint = &mut self.checkpoints[index];
        std::mem::take(&mut checkpoint.pages).restore();
        journal.undo_calls(checkpoint.calls_done);
        self.stepper = checkpoint.stepper.clone();
        self.redo_edits();
    }

    /// Applies a change at the current time, and returns whether that worked. The history after this time is dropped.
    pub fn edit(&mut self, edit: Edit) -> bool {
        let now = self.time();
        let journal = &self.probes.journal;
        if std::mem::replace(&mut self.frontier, now) > now {
            self.probes.checker.iter().for_each(|checker| checker.give_up());
        }
        self.edits.split_off(&(now + 1));
        journal.keep_calls(self.checkpoints[0].calls_done..journal.calls_done());
        self.edits.entry(now).or_default().push(edit.clone());
        self.apply(&edit)
    }

    fn redo_edits(&mut self) {
        for edit in self.edits.get(&self.time()).cloned().unwrap_or_default() {
            self.apply(&edit);
        }
    }

    fn apply(&mut self, edit: &Edit) -> bool {
        match *edit {
            Edit::Register { thread, frame, register, value } => {
                self.stepper.set_register(thread, &frame, register, value).is_some()
            }
            Edit::Memory { thread, address, ref bytes } => {
                self.probes.journal.save(std::iter::once(address..address.saturating_add(bytes.len() as u64)));
                // Unlike a thread, the user may write to constant memory.
                match self.stepper.launch().memory.find(address) {
                    Some(allocation) => allocation.write(address - allocation.address(), bytes).is_ok(),
                    None => self.stepper.write(thread, address, bytes) == bytes.len(),
                }
            }
        }
    }

    fn add_checkpoint(&mut self) {
        let journal = Arc::clone(&self.probes.journal);
        let last = self.checkpoints.len() - 1;
        if self.latest_checkpoint() == self.time() {
            return;
        }
        self.checkpoints[last].pages = journal.take_pages();
        let calls_done = journal.calls_done();
        self.checkpoints.push(Checkpoint { stepper: self.stepper.clone(), calls_done, pages: Pages::default() });

        let threads = self.stepper.launch().block.iter().product::<u32>() as usize;
        let max_checkpoints = MAX_SAVED_THREADS / (threads * self.stepper.resident_blocks().count().max(1));
        while self.checkpoints.len() > max_checkpoints.clamp(3, MAX_CHECKPOINTS) {
            self.thin_checkpoints();
        }
        // A backward search replays intervals that it will come back to, so old history is dropped only at the
        // frontier.
        while self.time() == self.frontier && self.checkpoints.len() > 1 && self.saved_bytes() > self.max_saved_bytes {
            self.checkpoints.remove(0);
            journal.keep_calls(self.checkpoints[0].calls_done..usize::MAX);
            self.edits = self.edits.split_off(&self.beginning());
        }
    }

    fn saved_bytes(&self) -> usize {
        let pages: usize = self.checkpoints.iter().map(|checkpoint| checkpoint.pages.bytes()).sum();
        pages + self.probes.journal.page_bytes() + self.probes.journal.call_bytes()
    }

    /// Drops the checkpoint that leaves the smallest gap for its age.
    fn thin_checkpoints(&mut self) {
        let time = |index: usize| self.checkpoints[index].stepper.time() as f64;
        let cost = |&index: &usize| (time(index + 1) - time(index - 1)) / (self.time() as f64 - time(index - 1));
        let index = (1..self.checkpoints.len() - 1).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(1);
        let dropped = self.checkpoints.remove(index);
        self.checkpoints[index - 1].pages.merge(dropped.pages);
    }
}

#[cfg(test)]
mod tests {
    use lanescope_engine::{Allocation, Channel, Engine, FaultKind, Host, Kind, Memory, Simd, Thread};
    use lanescope_ir::Mode;
    use lanescope_lower::Module;

    use super::*;

    const BLOCKS: u32 = 3000;
    /// Each block adds one to its own kilobyte.
    const KERNEL: &str = ".version 8.0 .target sm_80 .address_size 64
        .entry count(.param .u64 cells) {
            .reg .b32 %block, %thread, %old; .reg .b64 %cell;
            mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x; mad.lo.u32 %thread, %block, 256, %thread;
            ld.param.u64 %cell, [cells]; mad.wide.u32 %cell, %thread, 4, %cell;
            atom.global.add.u32 %old, [%cell], 1;
            ret;
        }";

    struct NoHost;

    impl Host for NoHost {
        fn call(&self, function: &str, _: &[u64], _: &mut Thread) -> Result<u64, FaultKind> {
            Err(FaultKind::Unsupported(function.into()))
        }

        fn write(&self, _: Channel, _: &[u8]) {}
    }

    fn start() -> (Timeline, Arc<Allocation>) {
        let memory = Arc::new(Memory::new(1 << 30));
        let cells = memory.allocate(u64::from(BLOCKS) * 1024, Kind::Device, None).unwrap();
        let mut kernel = Module::parse(KERNEL.into()).unwrap().lower("count", &[], Mode::Debug, 80).unwrap();
        crate::instrument(&mut kernel);
        let launch = Launch {
            program: Engine::new(std::num::NonZeroUsize::MIN, Simd::best()).compile(kernel).unwrap(),
            grid: [BLOCKS, 1, 1],
            block: [256, 1, 1],
            cluster: None,
            workspace: 0,
            dynamic_shared: 0,
            parameters: cells.address().to_le_bytes().into(),
            stack_limit: 0,
            memory,
            host: Arc::new(NoHost),
            control: Arc::default(),
            observer: None,
            seed: None,
        };
        (Timeline::start(launch, None).unwrap(), cells)
    }

    /// Checks that memory is what it was at this time: each block has seven instructions, and adds in its sixth.
    #[track_caller]
    fn check(timeline: &Timeline, cells: &Allocation) {
        for block in 0..u64::from(BLOCKS) {
            let mut count = [0];
            cells.read(block * 1024 + 1020, &mut count).unwrap();
            assert_eq!(count[0], u8::from(timeline.time() >= block * 7 + 6), "block {block} at {}", timeline.time());
        }
    }

    #[test]
    fn memory_is_the_same_however_a_time_is_reached() {
        let (mut timeline, cells) = start();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..12 {
            let time = random.u64(..u64::from(BLOCKS) * 7);
            timeline.seek(time);
            assert_eq!(timeline.time(), time);
            check(&timeline, &cells);
        }
    }

    #[test]
    fn history_starts_later_rather_than_outgrow_its_limit() {
        let (mut timeline, cells) = start();
        timeline.max_saved_bytes = 400 << 10;
        while timeline.stepper.upcoming().is_some() {
            timeline.advance(u64::MAX, |_| false);
            assert!(timeline.saved_bytes() <= 501 << 10);
        }
        assert!((1..timeline.time() - 1000).contains(&timeline.beginning()));
        timeline.seek(timeline.beginning());
        check(&timeline, &cells);
    }
}
