//! Runs blocks as machine code, and hands one to the interpreter where that code leaves it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_ir::{BlockId, Input};
use lanescope_jit::{self as jit, Assumptions, Exit};

use super::cluster::Cluster;
use super::group::thread_coordinate;
use super::job::{Job, coordinates};
use super::understudy::{Allocations, Understudy};
use super::worker::Tools;
use crate::dump::{Deopt, DeoptCause, KernelDump};
use crate::lanes::LANES;
use crate::simd::Isa;
use crate::versions::{Key, Version, Versions};

/// After about this many steps the worker gets its say.
const SLICE: u64 = 256 * 1024;

/// How far a group has come.
#[derive(Clone, Copy)]
enum Stage {
    Fresh,
    Stopped(Exit),
    /// The barrier before this point has opened.
    Released(jit::Point),
}

/// One worker's use of a version.
pub(super) struct Runner {
    version: Version,
    frames: Vec<jit::Frame>,
    stages: Vec<Stage>,
    /// The cell of each input that holds the block's index, with its group and its axis.
    indices: Vec<(usize, i32, usize)>,
    /// All that the frames' windows point into: allocations, and the shared memory at this address.
    held: Allocations,
    shared: *mut u8,
    frees: u64,
}

impl Job {
    pub fn versions(&self) -> Option<&Versions> {
        let launch = &self.launch;
        let is_plain = launch.observer.is_none() && launch.seed.is_none() && self.cluster_size == 1 && !self.is_stepped;
        launch.program.versions.as_ref().filter(|_| is_plain)
    }

    /// Pointers are left open: no count is as large as one.
    pub fn key(&self, versions: &Versions) -> Key {
        let values = versions.counts.iter().filter_map(|&input| Some((input, self.constant(input)?)));
        let constants = values.filter(|&(_, value)| (value as i64).unsigned_abs() < 1 << 32).collect();
        Key { block: self.launch.block, dynamic_shared: self.launch.dynamic_shared, constants }
    }
}

/// It changes the registers of `cluster`.
pub(super) fn compile(isa: impl Isa, job: &Job, key: Key, cluster: &mut Cluster, tools: &mut Tools) -> Option<Version> {
    let versions = job.versions()?;
    let group = |first: u32| {
        let input = |input, lane: usize| match input {
            Input::ThreadRank => Some(u64::from(first) + lane as u64),
            Input::ThreadIndex(axis) => Some(thread_coordinate(job, axis.into(), first + lane as u32).into()),
            Input::FrameBase => Some(0),
            Input::Constant(_) | Input::BlockSize(_) | Input::StaticSharedSize => job.constant(input),
            Input::DynamicSharedBase | Input::DynamicSharedSize => job.constant(input),
            _ => key.constants.iter().find(|&&(other, _)| other == input).map(|&(_, value)| value),
        };
        let setting = Assumptions {
            target: versions.target,
            function: &versions.function,
            slots: &versions.slots,
            threads: LANES.min((job.threads - first) as usize),
            is_alone: job.threads as usize <= LANES,
            shared_size: cluster.commons.neighbours.shared[0].len() as u32,
            propagates_nans: job.launch.program.float_rules.propagates_nans,
            input: &input,
        };
        let mut host = Understudy {
            isa,
            job,
            tools,
            cluster,
            group: first as usize / LANES,
            held: &mut Allocations::new(),
            surveys: 0,
            refusal: None,
        };
        jit::compile(&setting, &mut host, versions.is_eager)
    };
    let version: Option<Version> = (0..job.threads).step_by(LANES).map(group).collect();
    if let Some(dump) = &job.launch.program.dump {
        dump_version(dump, &key, version.as_ref());
    }
    versions.settle(key, version.clone());
    version
}

#[cold]
fn dump_version(dump: &KernelDump, key: &Key, version: Option<&Version>) {
    let constants: String = key.constants.iter().map(|(input, value)| format!(", {input} = {value}")).collect();
    let assumed = format!("for blocks of {:?}{constants}", key.block);
    let Some(version) = version else {
        dump.note(format!(
            "not compiled {assumed}: the interpreter would do most of the work, or lanes diverge too much"
        ));
        return;
    };
    let number = dump.note(format!("compiled {assumed}"));
    let listing =
        |(group, code): (usize, &jit::Code)| format!("; from thread {}\n{}", group * LANES, code.disassemble());
    dump.write(&format!("{number}.s"), &version.iter().enumerate().map(listing).collect::<String>());
}

/// `running` has the lanes that left the machine code, and `refusal` what the interpreter last denied it.
#[cold]
fn dump_deopt(dump: &KernelDump, job: &Job, running: Option<&jit::Path>, refusal: Option<DeoptCause>) {
    let Some(running) = running else { return };
    let block = &job.launch.program.functions[0].blocks[running.block];
    let (mnemonic, cause) = match block.steps.get(running.step).map(|inst| inst.kind) {
        None => (block.terminator.to_string(), DeoptCause::UncompiledTerminator),
        Some(kind) if kind.access().is_some() => (kind.to_string(), DeoptCause::FailedAccessCheck),
        Some(kind) => (kind.to_string(), DeoptCause::FailedAssumption),
    };
    let inst = running.step.min(block.steps.len());
    dump.count_deopt(Deopt { block: BlockId(running.block as u32), inst, mnemonic, cause: refusal.unwrap_or(cause) });
}

impl Runner {
    pub fn new(job: &Job, version: Version) -> Runner {
        let mut frames: Vec<_> = version.iter().map(jit::Code::frame).collect();
        let mut indices = Vec::new();
        for (group, code) in version.iter().enumerate() {
            for &(input, cell) in code.inputs() {
                match input {
                    Input::BlockIndex(axis) => indices.push((group, cell, axis.into())),
                    _ => frames[group].set_input(cell, job.constant(input).unwrap_or(0)),
                }
            }
        }
        let stages = vec![Stage::Fresh; frames.len()];
        Runner { version, frames, stages, indices, held: Allocations::new(), shared: std::ptr::null_mut(), frees: 0 }
    }

    fn reset(&mut self) {
        self.version.iter().zip(&mut self.frames).for_each(|(code, frame)| code.reset(frame));
        self.held.clear();
    }

    /// Runs some of `blocks`, the first of which `cluster` has just started. It gives the steps that they have run, and
    /// whether the last has finished. That one is the cluster's then.
    pub fn run(
        &mut self,
        isa: impl Isa,
        job: &Job,
        (cluster, tools): (&mut Cluster, &mut Tools),
        blocks: Range<u64>,
        surveys: u64,
    ) -> (u64, bool) {
        let shared = cluster.commons.neighbours.shared[0].window(0).start();
        let frees = job.launch.memory.frees();
        if (self.shared, self.frees) != (shared, frees) {
            self.shared = shared;
            self.frees = frees;
            self.reset();
        }
        let grid = job.launch.grid;
        let has_own_memory = job.launch.program.has_own_memory;
        let mut number = blocks.start;
        let mut index = coordinates(blocks.start, grid);
        let mut steps = 0;
        let has_finished = loop {
            self.indices.iter().for_each(|&(group, cell, axis)| self.frames[group].set_input(cell, index[axis].into()));
            let has_finished = self.run_block(isa, job, (cluster, tools), surveys);
            steps += self.frames.iter().map(jit::Frame::steps).sum::<u64>();
            if !has_finished || number + 1 == blocks.end || steps >= SLICE || !job.needs(number + 1) {
                break has_finished;
            }
            number += 1;
            index = if index[0] + 1 < grid[0] { [index[0] + 1, index[1], index[2]] } else { coordinates(number, grid) };
            cluster.commons.neighbours.shared[0].clear();
            if has_own_memory {
                cluster.blocks[0].groups.iter_mut().for_each(|group| group.forget(job));
            }
        };
        cluster.rewind(job, tools, number);
        let counts = &job.launch.program.jit_counts;
        let finished = number - blocks.start + u64::from(has_finished);
        counts.finished.fetch_add(finished, Relaxed);
        job.launch.program.dump.iter().for_each(|dump| dump.count_compiled_blocks(finished));
        if !has_finished {
            counts.deoptimised.fetch_add(1, Relaxed);
            self.hand_over(isa, job, cluster, tools);
        }
        (steps, has_finished)
    }

    #[inline(always)]
    fn run_block(
        &mut self,
        isa: impl Isa,
        job: &Job,
        (cluster, tools): (&mut Cluster, &mut Tools),
        surveys: u64,
    ) -> bool {
        self.stages.fill(Stage::Fresh);
        let mut host = Understudy { isa, job, tools, cluster, group: 0, held: &mut self.held, surveys, refusal: None };
        loop {
            let mut is_waiting = false;
            for (group, ((code, frame), stage)) in
                self.version.iter().zip(&mut self.frames).zip(&mut self.stages).enumerate()
            {
                let from = match *stage {
                    Stage::Fresh => None,
                    Stage::Released(point) => Some(point),
                    Stage::Stopped(_) => continue,
                };
                host.group = group;
                frame.set_stack(host.cluster.blocks[0].groups[group].stack.start());
                // SAFETY: the target is that of the program's instruction set. The key has the sizes of the block and
                // of its shared memory, `held` keeps the windows, and the frames are reset whenever that changes.
                let exit = unsafe { code.run(frame, from, self.shared, &mut host) };
                *stage = Stage::Stopped(exit);
                match exit {
                    Exit::Finished => {}
                    Exit::Barrier { .. } => is_waiting = true,
                    Exit::Left(point) => {
                        if let Some(dump) = &job.launch.program.dump {
                            dump_deopt(dump, job, code.paths(frame, point).last(), host.refusal);
                        }
                        return false;
                    }
                }
            }
            if !is_waiting {
                return true;
            }
            for stage in &mut self.stages {
                if let Stage::Stopped(Exit::Barrier { next, .. }) = *stage {
                    *stage = Stage::Released(next);
                }
            }
        }
    }

    #[cold]
    fn hand_over(&mut self, isa: impl Isa, job: &Job, cluster: &mut Cluster, tools: &mut Tools) {
        for (index, group) in cluster.blocks[0].groups.iter_mut().enumerate() {
            let paths = |point| self.version[index].paths(&self.frames[index], point);
            let paths = match self.stages[index] {
                Stage::Fresh => continue,
                Stage::Stopped(Exit::Finished) => Vec::new(),
                Stage::Stopped(Exit::Left(point)) | Stage::Released(point) => paths(point),
                // It arrives again.
                Stage::Stopped(Exit::Barrier { block, next }) => {
                    paths(next).into_iter().map(|path| jit::Path { block, step: usize::MAX, ..path }).collect()
                }
            };
            group.take_over(isa, job, &mut tools.buffers, paths);
        }
        self.version.iter().zip(&mut self.frames).for_each(|(code, frame)| code.clear_lanes(frame));
    }
}
