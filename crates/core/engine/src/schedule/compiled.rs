//! Runs thread blocks as machine code, and deoptimises: hands a block to the interpreter where that code exits early.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_ir::{FunctionId, Input, InstId};
use lanescope_jit::{self as jit, Assumptions, Exit};

use super::cluster::Cluster;
use super::fallback::{Allocations, InterpreterFallback};
use super::group::thread_coordinate;
use super::job::{Job, coordinates};
use super::worker::WorkerResources;
use crate::dump::{Deopt, DeoptCause, KernelDump};
use crate::lanes::LANES;
use crate::simd::Isa;
use crate::specialization::{Key, Specialization, Specializations};

/// After about this many instructions, the runner returns so that the worker can answer the host's requests.
const SLICE: u64 = 256 * 1024;

/// How far a group has got in the machine code.
#[derive(Clone, Copy)]
enum Stage {
    Fresh,
    Stopped(Exit),
    /// The barrier that the group waited at has released it, and it resumes at this point.
    Released(jit::ResumePoint),
}

/// One worker's use of a specialisation.
pub(super) struct Runner {
    specialization: Specialization,
    frames: Vec<jit::Frame>,
    stages: Vec<Stage>,
    /// The group, the frame offset and the axis of each input that holds the block's index.
    indices: Vec<(usize, i32, usize)>,
    /// The allocations that the frames' windows point into. They also point into the shared memory at `shared`.
    held: Allocations,
    shared: *mut u8,
    generation: u64,
}

impl Job {
    pub fn specializations(&self) -> Option<&Specializations> {
        let launch = &self.launch;
        let is_plain =
            launch.serial_observer().is_none() && launch.seed.is_none() && self.cluster_size == 1 && !self.is_stepped;
        launch.program.specializations.as_ref().filter(|_| is_plain)
    }

    /// What a specialisation for this launch may assume. Values of 2^32 and more are taken for pointers, and left out.
    pub fn key(&self, specializations: &Specializations) -> Key {
        let values = specializations.counts.iter().filter_map(|&input| Some((input, self.constant(input)?)));
        let constants = values.filter(|&(_, value)| (value as i64).unsigned_abs() < 1 << 32).collect();
        Key { block: self.launch.block, dynamic_shared: self.launch.dynamic_shared, constants }
    }
}

/// Compiles a specialisation for `key`. The compiler evaluates instructions in the registers of `cluster`, and clobbers
/// them.
pub(super) fn compile(
    isa: impl Isa,
    job: &Job,
    key: Key,
    cluster: &mut Cluster,
    resources: &mut WorkerResources,
) -> Option<Specialization> {
    let specializations = job.specializations()?;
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
            target: specializations.target,
            function: &specializations.function,
            slots: &specializations.slots,
            threads: LANES.min((job.threads - first) as usize),
            is_whole_block: job.threads as usize <= LANES,
            shared_size: cluster.shared_state.cluster_memory.shared[0].len() as u32,
            propagates_nans: job.launch.program.float_rules.propagates_nans,
            input: &input,
        };
        let mut host = InterpreterFallback {
            isa,
            job,
            resources,
            cluster,
            group: first as usize / LANES,
            held: &mut Allocations::new(),
            survey_count: 0,
            refusal: None,
        };
        jit::compile(&setting, &mut host, specializations.is_eager)
    };
    let specialization: Option<Specialization> = (0..job.threads).step_by(LANES).map(group).collect();
    if let Some(dump) = &job.launch.program.dump {
        dump_specialization(dump, &key, specialization.as_ref());
    }
    specializations.settle(key, specialization.clone());
    specialization
}

#[cold]
fn dump_specialization(dump: &KernelDump, key: &Key, specialization: Option<&Specialization>) {
    let constants: String = key.constants.iter().map(|(input, value)| format!(", {input} = {value}")).collect();
    let assumed = format!("for blocks of {:?}{constants}", key.block);
    let Some(specialization) = specialization else {
        dump.note(format!(
            "not compiled {assumed}: the interpreter would do most of the work, or lanes diverge too much"
        ));
        return;
    };
    let number = dump.note(format!("compiled {assumed}"));
    let listing =
        |(group, code): (usize, &jit::Code)| format!("; from thread {}\n{}", group * LANES, code.disassemble());
    dump.write(&format!("{number}.s"), &specialization.iter().enumerate().map(listing).collect::<String>());
}

/// Counts a deoptimisation. `running` has the lanes that left the machine code, and `refusal` the reason if the
/// interpreter made them leave.
#[cold]
fn dump_deopt(dump: &KernelDump, job: &Job, running: Option<&jit::Path>, refusal: Option<DeoptCause>) {
    let Some(running) = running else { return };
    let block = &job.launch.program.functions[FunctionId::ENTRY].blocks[running.block];
    let (mnemonic, cause) = match block.insts.get(running.inst.index()).map(|inst| inst.kind) {
        None => (block.terminator.to_string(), DeoptCause::UncompiledTerminator),
        Some(kind) if kind.access().is_some() => (kind.to_string(), DeoptCause::FailedAccessCheck),
        Some(kind) => (kind.to_string(), DeoptCause::FailedAssumption),
    };
    let inst = running.inst.min(InstId::new(block.insts.len()));
    dump.count_deopt(Deopt { block: running.block, inst, mnemonic, cause: refusal.unwrap_or(cause) });
}

impl Runner {
    pub fn new(job: &Job, specialization: Specialization) -> Runner {
        let mut frames: Vec<_> = specialization.iter().map(jit::Code::frame).collect();
        let mut indices = Vec::new();
        for (group, code) in specialization.iter().enumerate() {
            for &(input, cell) in code.inputs() {
                match input {
                    Input::BlockIndex(axis) => indices.push((group, cell, axis.into())),
                    _ => frames[group].set_input(cell, job.constant(input).unwrap_or(0)),
                }
            }
        }
        let stages = vec![Stage::Fresh; frames.len()];
        Runner {
            specialization,
            frames,
            stages,
            indices,
            held: Allocations::new(),
            shared: std::ptr::null_mut(),
            generation: 0,
        }
    }

    fn reset(&mut self) {
        self.specialization.iter().zip(&mut self.frames).for_each(|(code, frame)| code.reset(frame));
        self.held.clear();
    }

    /// Runs a prefix of `blocks`, the first of which `cluster` has just started. Returns how many instructions ran, and
    /// whether the last block finished. `cluster` is left at that last block.
    pub fn run(
        &mut self,
        isa: impl Isa,
        job: &Job,
        (cluster, resources): (&mut Cluster, &mut WorkerResources),
        blocks: Range<u64>,
        survey_count: u64,
    ) -> (u64, bool) {
        let shared = cluster.shared_state.cluster_memory.shared[0].window(0).start();
        let generation = job.launch.memory.generation();
        if (self.shared, self.generation) != (shared, generation) {
            self.shared = shared;
            self.generation = generation;
            self.reset();
        }
        let grid = job.launch.grid;
        let has_own_memory = job.launch.program.has_own_memory;
        let mut number = blocks.start;
        let mut index = coordinates(blocks.start, grid);
        let mut insts = 0;
        let has_finished = loop {
            self.indices.iter().for_each(|&(group, cell, axis)| self.frames[group].set_input(cell, index[axis].into()));
            let has_finished = self.run_block(isa, job, cluster, resources, survey_count);
            insts += self.frames.iter().map(jit::Frame::inst_count).sum::<u64>();
            if !has_finished || number + 1 == blocks.end || insts >= SLICE || !job.needs(number + 1) {
                break has_finished;
            }
            number += 1;
            index = if index[0] + 1 < grid[0] { [index[0] + 1, index[1], index[2]] } else { coordinates(number, grid) };
            cluster.shared_state.cluster_memory.numbers[0] = number;
            cluster.shared_state.cluster_memory.shared[0].fill_words(job.launch.memory.blank());
            if has_own_memory {
                cluster.blocks[0].groups.iter_mut().for_each(|group| group.forget(job));
            }
        };
        cluster.rewind(job, resources, number);
        let counts = &job.launch.program.jit_counts;
        let finished = number - blocks.start + u64::from(has_finished);
        counts.finished.fetch_add(finished, Relaxed);
        job.launch.program.dump.iter().for_each(|dump| dump.count_compiled_blocks(finished));
        if !has_finished {
            counts.deoptimised.fetch_add(1, Relaxed);
            self.deoptimize(isa, job, cluster, resources);
        }
        (insts, has_finished)
    }

    #[inline(always)]
    fn run_block(
        &mut self,
        isa: impl Isa,
        job: &Job,
        cluster: &mut Cluster,
        resources: &mut WorkerResources,
        survey_count: u64,
    ) -> bool {
        self.stages.fill(Stage::Fresh);
        let mut host = InterpreterFallback {
            isa,
            job,
            resources,
            cluster,
            group: 0,
            held: &mut self.held,
            survey_count,
            refusal: None,
        };
        loop {
            let mut is_waiting = false;
            for (group, ((code, frame), stage)) in
                self.specialization.iter().zip(&mut self.frames).zip(&mut self.stages).enumerate()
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
                    Exit::Deoptimized(point) => {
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
    fn deoptimize(&mut self, isa: impl Isa, job: &Job, cluster: &mut Cluster, resources: &mut WorkerResources) {
        for (index, group) in cluster.blocks[0].groups.iter_mut().enumerate() {
            let paths = |point| self.specialization[index].paths(&self.frames[index], point);
            let paths = match self.stages[index] {
                Stage::Fresh => continue,
                Stage::Stopped(Exit::Finished) => Vec::new(),
                Stage::Stopped(Exit::Deoptimized(point)) | Stage::Released(point) => paths(point),
                // The group runs the barrier instruction again, in the interpreter.
                Stage::Stopped(Exit::Barrier { block, next }) => {
                    paths(next).into_iter().map(|path| jit::Path { block, inst: InstId::TERMINATOR, ..path }).collect()
                }
            };
            group.take_over(isa, job, &mut resources.buffers, paths);
        }
        self.specialization.iter().zip(&mut self.frames).for_each(|(code, frame)| code.clear_lanes(frame));
    }
}
