//! The plain race detector: a full vector clock for each thread, and every access to every byte kept for ever.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use lanescope_engine::{LANES, Verb};
use lanescope_ir::{Order, Scope};

use crate::Race;
use crate::program::{Action, FLAGS, Program, Touch, is_shared};

type Clock = Vec<u32>;

fn join(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(ours, &theirs)| *ours = theirs.max(*ours));
}

#[derive(Clone)]
struct Thread {
    /// What happens before the thread's next step, the thread's own time included.
    now: Clock,
    /// What relaxed loads have seen, for the next fence to acquire.
    seen: Clock,
    /// The past as of the latest release fence, for the block and for the device.
    released: [Clock; 2],
}

struct Record {
    thread: usize,
    time: u32,
    step: usize,
    touch: Touch,
}

struct Oracle<'a> {
    program: &'a Program,
    threads: Vec<Thread>,
    /// The accesses to each byte, by array, block (for shared memory) and offset.
    history: HashMap<(usize, u32, u32), Vec<Record>>,
    /// What each flag has released to the running block, and to the device.
    flags: [Vec<Clock>; 2],
    races: BTreeSet<Race>,
}

/// Every pair of steps that race, when the blocks run one after another as the engine runs them.
pub fn races(program: &Program) -> BTreeSet<Race> {
    let zero = vec![0; (program.blocks * program.threads) as usize];
    let thread = |index: usize| {
        let mut now = zero.clone();
        now[index] = 1;
        Thread { now, seen: zero.clone(), released: [zero.clone(), zero.clone()] }
    };
    let flags = vec![zero.clone(); FLAGS as usize];
    let mut oracle = Oracle {
        program,
        threads: (0..zero.len()).map(thread).collect(),
        history: HashMap::new(),
        flags: [flags.clone(), flags.clone()],
        races: BTreeSet::new(),
    };
    for block in 0..program.blocks {
        oracle.flags[Scope::Block as usize] = flags.clone();
        oracle.run_block(block);
    }
    oracle.races
}

impl Oracle<'_> {
    fn index(&self, block: u32, thread: u32) -> usize {
        (block * self.program.threads + thread) as usize
    }

    fn run_block(&mut self, block: u32) {
        let Program { threads, ref steps, .. } = *self.program;
        let steps: Vec<usize> = (0..steps.len()).collect();
        let is_barrier =
            |&step: &usize| matches!(self.program.steps[step], (guard, Action::Barrier) if guard.admits(block, 0));
        for (number, interval) in steps.split(is_barrier).collect::<Vec<_>>().into_iter().enumerate() {
            if number > 0 {
                self.synchronize(self.index(block, 0)..self.index(block, threads));
            }
            for group in (0..threads).step_by(LANES).map(|first| first..threads.min(first + LANES as u32)) {
                interval.iter().for_each(|&step| self.run_step(block, group.clone(), step));
            }
        }
    }

    fn run_step(&mut self, block: u32, group: Range<u32>, step: usize) {
        let (guard, action) = self.program.steps[step];
        for warp in group.step_by(32) {
            let lanes: Vec<u32> = (warp..warp + 32).filter(|&thread| guard.admits(block, thread)).collect();
            let indices: Vec<usize> = lanes.iter().map(|&thread| self.index(block, thread)).collect();
            match action {
                _ if lanes.is_empty() => {}
                Action::Barrier => {}
                Action::Touch(touch) => lanes.iter().for_each(|&thread| self.touch(block, thread, step, touch)),
                Action::SyncLanes(count) => {
                    indices.chunks(count as usize).for_each(|set| self.synchronize(set[0]..set[0] + set.len()))
                }
                Action::Fence(order, scope) => self.fence(&indices, order, scope),
                Action::LoadFlag(flag) => {
                    for (&index, flags) in indices.iter().flat_map(|index| self.flags.iter().map(move |it| (index, it)))
                    {
                        join(&mut self.threads[index].seen, &flags[flag as usize]);
                    }
                }
                Action::StoreFlag(flag) | Action::AddToFlag(flag) => {
                    for (scope, flags) in self.flags.iter_mut().enumerate() {
                        let released = &mut flags[flag as usize];
                        if matches!(action, Action::StoreFlag(_)) {
                            released.fill(0);
                        }
                        indices.iter().for_each(|&index| join(released, &self.threads[index].released[scope]));
                    }
                }
            }
        }
    }

    /// A barrier shares all that the threads know, their fences included.
    fn synchronize(&mut self, indices: Range<usize>) {
        let mut all = self.threads[indices.start].clone();
        for Thread { now, seen, released } in &self.threads[indices.clone()] {
            join(&mut all.now, now);
            join(&mut all.seen, seen);
            all.released.iter_mut().zip(released).for_each(|(ours, theirs)| join(ours, theirs));
        }
        for index in indices {
            self.threads[index] = all.clone();
            self.threads[index].now[index] += 1;
        }
    }

    /// The lanes of a warp that fence together release each other's past.
    fn fence(&mut self, indices: &[usize], order: Order, scope: Scope) {
        for &index in indices.iter().filter(|_| order != Order::Release) {
            let Thread { now, seen, .. } = &mut self.threads[index];
            join(now, seen);
        }
        let mut past = self.threads[indices[0]].now.clone();
        indices.iter().for_each(|&index| join(&mut past, &self.threads[index].now));
        for &index in indices.iter().filter(|_| order != Order::Acquire) {
            self.threads[index].released[..=scope as usize].fill(past.clone());
            self.threads[index].now[index] += 1;
        }
    }

    fn touch(&mut self, block: u32, thread: u32, step: usize, touch: Touch) {
        let index = self.index(block, thread);
        let now = &self.threads[index].now;
        let start = touch.offset(block, thread);
        for byte in start..start + touch.size {
            let owner = if is_shared(touch.array) { block } else { 0 };
            let records = self.history.entry((touch.array, owner, byte)).or_default();
            for old in records.iter().filter(|old| old.time > now[old.thread]) {
                let is_same_block = old.thread as u32 / self.program.threads == block;
                let is_atomic = |it: Touch| it.verb == Verb::Atomic && (is_same_block || it.scope == Scope::Device);
                let are_reads = old.touch.verb == Verb::Read && touch.verb == Verb::Read;
                if !(are_reads || is_atomic(old.touch) && is_atomic(touch)) {
                    self.races.insert(Race::new(touch.array, [old.step, step]));
                }
            }
            records.push(Record { thread: index, time: now[index], step, touch });
        }
    }
}
