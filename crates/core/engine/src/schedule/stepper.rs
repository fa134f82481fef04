//! A launch that runs one instruction at a time, for a debugger.

use std::mem;
use std::sync::Arc;

use lanescope_ir::{Class, FunctionId, InstId, Position, Reg, Space, Terminator};

use super::cluster::{Cluster, Progress};
use super::frame::{FrameId, ProgramPoint};
use super::group::Group;
use super::job::{Job, residency};
use super::worker::{self, WorkerResources};
use crate::access::Spaces;
use crate::inst::Operand;
use crate::lanes::{LANES, Mask, Value};
use crate::simd::{Isa, Portable, Task};
use crate::{Activity, Fault, Launch};

/// Runs a kernel that has [debug stops](Terminator::DebugStop) on the calling thread, in the same order every time.
///
/// A clone is a checkpoint of everything but global memory and the host.
pub struct Stepper {
    job: Arc<Job>,
    resources: WorkerResources,
    state: State,
}

#[derive(Clone, Default)]
struct State {
    /// The resident clusters, oldest first. There is more than one only while blocks wait for each other.
    residents: Vec<Cluster>,
    /// The round-robin index into `residents`.
    current_resident: usize,
    started: u64,
    time: u64,
    fault: Option<Box<Fault>>,
}

/// A block's number and a thread's number in it, both with x running fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId {
    pub block: u64,
    pub rank: u32,
}

/// The threads that run next, and their instruction.
#[derive(Clone, Copy, Debug)]
pub struct Upcoming {
    pub block: u64,
    /// The rank of lane 0.
    pub first_thread: u32,
    pub lanes: Mask,
    pub call: StackFrame,
}

impl Upcoming {
    #[inline]
    pub fn includes(&self, ThreadId { block, rank }: ThreadId) -> bool {
        let lane = rank.wrapping_sub(self.first_thread) as usize;
        block == self.block && lane < LANES && self.lanes.contains(lane)
    }
}

/// One call on a thread's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    pub function: FunctionId,
    /// The instruction that runs next, or the one that the thread is inside: a call, a barrier, or a fault.
    pub position: Position,
    /// 0 for the kernel.
    pub depth: u32,
    /// The local address at which the frame's memory starts.
    pub frame_base: u32,
    frame: FrameId,
}

impl Clone for Stepper {
    fn clone(&self) -> Self {
        Stepper { job: self.job.clone(), resources: WorkerResources::new(&self.job), state: self.state.clone() }
    }
}

impl Stepper {
    /// A stepper that is stopped before the first instruction of the first block.
    pub fn new(launch: Launch) -> Result<Stepper, Box<Fault>> {
        let mut job = Job::new(launch, 1).map_err(Fault::of_launch)?;
        job.is_stepped = true;
        let mut stepper =
            Stepper { resources: WorkerResources::new(&job), job: Arc::new(job), state: State::default() };
        stepper.run_to_stop();
        Ok(stepper)
    }

    pub fn launch(&self) -> &Launch {
        &self.job.launch
    }

    /// How many instructions have been stepped.
    pub fn time(&self) -> u64 {
        self.state.time
    }

    /// The fault that ended the launch. The faulting threads are still at their instruction.
    pub fn fault(&self) -> Option<&Fault> {
        self.state.fault.as_deref()
    }

    /// The threads that run next, or `None` once the launch has ended, by a fault or not.
    #[inline]
    pub fn upcoming(&self) -> Option<Upcoming> {
        let block =
            self.state.residents.get(self.state.current_resident).filter(|_| self.state.fault.is_none())?.current();
        let group = block.current();
        let held = block.current().held?;
        let call = self.call(group, held.point);
        Some(Upcoming { block: block.number, first_thread: group.first_thread, lanes: held.lanes, call })
    }

    /// Runs the upcoming instruction, and more until `stops` says so or the launch ends.
    pub fn advance_until(&mut self, mut stops: impl FnMut(&Stepper) -> bool) {
        if self.upcoming().is_some() {
            self.perform(&mut |stepper| {
                stepper.state.time += 1;
                stepper.upcoming().is_none() || stops(stepper)
            });
        }
    }

    fn run_to_stop(&mut self) {
        self.perform(&mut |_| true);
    }

    fn perform(&mut self, is_done: &mut dyn FnMut(&mut Stepper) -> bool) {
        struct Advance<'a>(&'a mut Stepper, &'a mut dyn FnMut(&mut Stepper) -> bool);
        impl Task for Advance<'_> {
            fn run(self, isa: impl Isa) {
                let Advance(stepper, is_done) = self;
                loop {
                    stepper.state.fault = stepper.state.find_stop(isa, &stepper.job, &mut stepper.resources).err();
                    if is_done(stepper) {
                        return;
                    }
                }
            }
        }
        if let Err(fault) = worker::perform(&self.job.clone(), Advance(self, is_done)) {
            self.state.fault = Some(fault);
        }
    }

    /// The blocks that have started and not ended.
    pub fn resident_blocks(&self) -> impl Iterator<Item = u64> {
        self.state.residents.iter().flat_map(|cluster| &cluster.blocks).map(|block| block.number)
    }

    /// How many blocks have started.
    pub fn started_blocks(&self) -> u64 {
        self.state.started * self.job.cluster_size as u64
    }

    /// A thread's activity, and its stack from the innermost frame out, unless it has not started or has exited.
    pub fn thread(&self, thread: ThreadId) -> Option<(Activity, Vec<StackFrame>)> {
        let ((cluster, rank), group, lane) = self.locate(thread)?;
        let group = &self.state.residents[cluster].blocks[rank].groups[group];
        let (activity, point, _) = group.lane_sets().find(|(.., lanes)| lanes.contains(lane))?;
        Some((activity, group.chain(point).map(|point| self.call(group, point)).collect()))
    }

    /// A register of one of the [symbols](crate::Program::function) of a `call` that `thread` is in now.
    pub fn register(&self, thread: ThreadId, call: &StackFrame, reg: Reg) -> Option<(u64, Class)> {
        let ((cluster, rank), group, lane) = self.locate(thread)?;
        let Operand { slot, class } = self.operand(call, reg)?;
        let frame = self.state.residents[cluster].blocks[rank].groups[group].frames.get(call.frame.index())?;
        Some((frame.values.get(slot.0 as usize)?.at(lane, class), class))
    }

    pub fn set_register(&mut self, thread: ThreadId, call: &StackFrame, reg: Reg, value: u64) -> Option<()> {
        let ((cluster, rank), group, lane) = self.locate(thread)?;
        let Operand { slot, class } = self.operand(call, reg)?;
        let group = &mut self.state.residents[cluster].blocks[rank].groups[group];
        let frame = group.frames.get_mut(call.frame.index()).filter(|frame| frame.values.len() > slot.0 as usize)?;
        let function = &self.job.launch.program.functions[frame.function];
        let only = Mask::ALL.filter(|other| other == lane);
        let mut registers = frame.registers(function, &mut self.resources.buffers, group.warps, only);
        registers.protected.extend(&function.pinned);
        registers.set(Portable, slot, class, || Value::Uniform(value & class.ones()));
        Some(())
    }

    /// Reads into `bytes` from a generic address, as `thread` would, and returns how many bytes were readable.
    pub fn read(&mut self, thread: ThreadId, address: u64, bytes: &mut [u8]) -> usize {
        self.spaces(thread).and_then(|(mut spaces, lane)| spaces.read_prefix(lane, address, bytes).ok()).unwrap_or(0)
    }

    /// Writes `bytes` at a generic address, as `thread` would, and returns how many bytes were writable.
    pub fn write(&mut self, thread: ThreadId, address: u64, bytes: &[u8]) -> usize {
        let Some((mut spaces, lane)) = self.spaces(thread) else { return 0 };
        let mut store = |at, byte: u8| spaces.store(lane, Space::Generic, at, 1, byte.into()).is_ok();
        (0..).zip(bytes).take_while(|&(index, &byte)| store(address.wrapping_add(index), byte)).count()
    }

    /// A thread's state spaces and its lane. A thread that has exited still sees its block's memory.
    fn spaces(&mut self, thread: ThreadId) -> Option<(Spaces<'_>, usize)> {
        let ((cluster, rank), group, lane) = self.locate(thread)?;
        let frame = self.thread(thread).map_or(FrameId::KERNEL, |(_, calls)| calls[0].frame);
        let Cluster { blocks, shared_state, .. } = &mut self.state.residents[cluster];
        self.resources.global.refresh();
        Some((
            blocks[rank].groups[group].spaces(
                &self.job,
                &mut self.resources.global,
                &shared_state.cluster_memory,
                rank,
                frame,
            ),
            lane,
        ))
    }

    /// Finds a thread: its cluster's index among the residents, its block's rank, its group and its lane.
    fn locate(&self, ThreadId { block, rank }: ThreadId) -> Option<((usize, usize), usize, usize)> {
        let resident = self.resident_blocks().position(|number| number == block)?;
        let resident = (resident / self.job.cluster_size, resident % self.job.cluster_size);
        (rank < self.job.threads).then_some((resident, rank as usize / LANES, rank as usize % LANES))
    }

    fn operand(&self, call: &StackFrame, reg: Reg) -> Option<Operand> {
        self.job.launch.program.functions[call.function].named.get(&reg).copied()
    }

    #[inline]
    fn call(&self, group: &Group, ProgramPoint { frame: index, block: mut at, inst }: ProgramPoint) -> StackFrame {
        let frame = &group.frames[index];
        let blocks = &self.job.launch.program.functions[frame.function].blocks;
        // Lanes that are parked between two instructions are shown at the second.
        while inst == InstId::FIRST && blocks[at].terminator == Terminator::Jump && blocks[at].insts.is_empty() {
            at = blocks[at].next[0];
        }
        let is_between = inst == InstId::FIRST
            && blocks[at].terminator == Terminator::DebugStop
            && group.held.is_none_or(|held| (held.point.frame, held.point.block) != (index, at));
        let position = blocks[at].position(if is_between { InstId::TERMINATOR } else { inst });
        StackFrame { function: frame.function, position, depth: frame.depth, frame_base: frame.base, frame: index }
    }
}

impl State {
    /// Runs until some lanes reach a debug stop, or no block is left.
    fn find_stop(&mut self, isa: impl Isa, job: &Job, resources: &mut WorkerResources) -> Result<(), Box<Fault>> {
        while !self.residents.is_empty() || self.admit(isa, job, resources)? {
            resources.global.refresh();
            let cluster = &mut self.residents[self.current_resident];
            let progress = cluster.run(isa, job, resources);
            if cluster.shared_state.output.len() > 0 {
                mem::take(&mut cluster.shared_state.output).write_to(&*job.launch.host);
            }
            match progress? {
                Progress::Running if cluster.current().current().held.is_some() => break,
                Progress::Running | Progress::Yielded(_) => {}
                Progress::Finished if self.residents.len() == 1 && self.started < job.clusters => {
                    self.residents[0].start(job, resources, self.started);
                    self.started += 1;
                }
                Progress::Finished => {
                    self.residents.remove(mem::take(&mut self.current_resident));
                }
                Progress::Waiting => {
                    self.current_resident += 1;
                    let is_crowded = self.residents.len() >= residency(job.threads, job.cluster_size) as usize;
                    if self.current_resident == self.residents.len()
                        && (is_crowded || !self.admit(isa, job, resources)?)
                    {
                        self.current_resident = 0;
                    }
                }
            }
        }
        Ok(())
    }

    fn admit(&mut self, isa: impl Isa, job: &Job, resources: &mut WorkerResources) -> Result<bool, Box<Fault>> {
        if self.started == job.clusters {
            return Ok(false);
        }
        let mut cluster = Cluster::new(isa, job, resources).map_err(Fault::of_launch)?;
        cluster.start(job, resources, self.started);
        self.started += 1;
        self.residents.push(cluster);
        Ok(true)
    }
}
