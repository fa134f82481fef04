//! Up to 256 threads of a block, which run together wherever they can.
//!
//! The deepest frame that has ready lanes runs first, and in it the lowest basic block. That makes diverged lanes
//! reconverge.
//!
//! Lanes yield when they spin in a polling loop, and when they have run for long. Whole warps yield, so that no lane
//! passes the place where its warp reconverges. The exception is a polling loop, which may be waiting for a lane of its
//! own warp: there only the spinning lanes yield, unless warps run in lockstep.

use lanescope_ir::{BlockId, Class, FunctionId, Input, InstId, Yield};

use super::Job;
use super::barrier::Barriers;
use super::block::ClusterState;
use super::collective::PendingCollectives;
use super::frame::{Frame, FrameId, Paths, ProgramPoint, Reason, Waiting};
use super::path::{self, Bounds, Cause, Halt};
use super::rendezvous::ClusterBarrierState;
use super::shuffle::mix;
use super::worker::WorkerResources;
use crate::access::{AsyncStores, ClusterMemory, Copies, Global, Spaces, Stack};
use crate::context::{Context, GroupProgress};
use crate::host::Output;
use crate::lanes::{Buffers, LANES, Lanes, Linear, Mask, Registers, Slot, Value, WARP, Warps};
use crate::observer::Watch;
use crate::simd::Isa;
use crate::{Fault, FaultKind, Program};

/// After this many instructions, about 100 us, the group pauses so that its worker can answer the host's requests.
const SLICE: u64 = 8 * 1024;
/// After this many instructions the running warps yield even though they do not poll, in case plain loads hide a wait.
pub(super) const TIME_SLICE: u64 = 512 * SLICE;
/// Lanes yield when their spin score reaches this. An iteration of a polling loop adds `SAME_LANES_SCORE` if the same
/// lanes ran the one before, and 1 otherwise.
const YIELD_SCORE: u32 = 512;
const SAME_LANES_SCORE: u32 = YIELD_SCORE / 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// Every lane has exited, or waits for another group.
    Idle,
    /// Some lanes have arrived at a barrier.
    Arrived,
    /// The worker must answer the host's requests before the group continues.
    Paused,
    /// Some lanes have yielded. The weight grows with how long they had run.
    Yielded { yield_weight: u32 },
    /// Some warps have yielded at a terminator that asks for it.
    Asked(Yield),
}

/// What a running group needs of its thread block and of its worker.
pub(super) struct BlockContext<'a> {
    pub job: &'a Job,
    pub resources: &'a mut WorkerResources,
    pub sequence: u64,
    /// The block's rank in its cluster.
    pub rank: usize,
    pub index: [u32; 3],
    pub cluster_memory: &'a ClusterMemory,
    pub copies: &'a mut Copies,
    pub barriers: &'a mut Barriers,
    pub output: &'a mut Output,
}

/// Lanes that were running when the group stopped at a debug stop or a fault. They are in no frame's `paths`.
#[derive(Clone, Copy)]
pub(super) struct StoppedLanes {
    pub point: ProgramPoint,
    pub lanes: Mask,
}

#[derive(Clone)]
pub(super) struct Group {
    /// The rank of lane 0's thread in its block.
    pub(super) first_thread: u32,
    lanes: Mask,
    pub(super) warps: Warps,
    pub(super) alive: Mask,
    thread_index: [Value; 3],
    /// The first frame is the kernel's. A frame with no lanes is free.
    pub(super) frames: Vec<Frame>,
    pub(super) free_frames: Vec<FrameId>,
    /// The frame that ran last, unless lanes of another frame may have to run first.
    pub(super) current: Option<FrameId>,
    pub(super) stack: Stack,
    pub(super) held: Option<StoppedLanes>,
    /// Lanes that left machine code in the middle of a basic block. They are in no frame's `paths`.
    pub(super) resumed: Option<StoppedLanes>,
    pub(super) cluster_barrier: ClusterBarrierState,
    async_stores: AsyncStores,
    /// The random state that chooses the next warp, if warps run one at a time in a shuffled order.
    seed: Option<u64>,
    pub pending_collectives: Option<Box<PendingCollectives>>,
    progress: GroupProgress,
    deadline: u64,
    time_slice_end: u64,
    /// The lanes that last took the back edge of a polling loop, and their score towards `YIELD_SCORE`.
    pub spin_score: (Mask, u32),
    /// Set while some lanes have yielded.
    yield_weight: Option<u32>,
}

impl Group {
    pub fn new(isa: impl Isa, job: &Job, buffers: &mut Buffers, first_thread: u32) -> Result<Group, FaultKind> {
        let count = (job.threads - first_thread).min(LANES as u32);
        let lanes = Mask::first_lanes(count as usize);
        let mut group = Group {
            first_thread,
            lanes,
            warps: lanes.warps(),
            alive: Mask::NONE,
            thread_index: [0, 1, 2].map(|axis| thread_index(job, axis, first_thread, count)),
            frames: Vec::new(),
            free_frames: Vec::new(),
            current: None,
            stack: Stack::new((count as usize).div_ceil(WARP), job.stack_limit, job.launch.memory.blank()),
            held: None,
            resumed: None,
            cluster_barrier: ClusterBarrierState::default(),
            async_stores: AsyncStores::default(),
            seed: None,
            pending_collectives: None,
            progress: GroupProgress::default(),
            deadline: 0,
            time_slice_end: 0,
            spin_score: (Mask::NONE, 0),
            yield_weight: None,
        };
        let mut frame = Frame::default();
        group.enter(isa, job, buffers, &mut frame, [0; 3], 0)?;
        group.frames.push(frame);
        Ok(group)
    }

    /// Sets up a frame's inputs for the thread block at `index`, and its memory at or after the local address `bottom`.
    pub(super) fn enter(
        &mut self,
        isa: impl Isa,
        job: &Job,
        buffers: &mut Buffers,
        frame: &mut Frame,
        index: [u32; 3],
        bottom: u32,
    ) -> Result<(), FaultKind> {
        let function = &job.launch.program.functions[frame.function];
        let base = u64::from(bottom).next_multiple_of(function.frame_alignment.into());
        frame.top = self.stack.reserve(base + u64::from(function.frame_size), frame.depth)?;
        frame.base = base as u32;
        frame.values.resize_with(function.slots, || Value::Uniform(0));
        for &(Slot(slot), input) in &function.inputs {
            frame.values[slot as usize] = match input {
                Input::ThreadIndex(axis) => buffers.duplicate(isa, &self.thread_index[axis as usize], self.warps),
                Input::ThreadRank => Linear::counting(self.first_thread, self.lanes.count()).into(),
                Input::BlockIndex(axis) => Value::Uniform(index[axis as usize].into()),
                _ => Value::Uniform(job.constant(input).unwrap_or(base)),
            };
        }
        Ok(())
    }

    /// Clears the local memory and the pending async stores that the previous thread block left.
    #[inline]
    pub fn forget(&mut self, job: &Job) {
        self.stack.restart(job.launch.program.functions[FunctionId::ENTRY].frame_size);
        self.async_stores.clear();
        self.progress.polled = false;
    }

    /// Puts all lanes at the kernel's entry, in the thread block at `index`.
    #[inline]
    pub fn rewind(&mut self, job: &Job, buffers: &mut Buffers, index: [u32; 3], seed: Option<u64>) {
        let kernel = &job.launch.program.functions[FunctionId::ENTRY];
        let frame = &mut self.frames[FrameId::KERNEL];
        if !self.alive.is_empty() {
            // The previous thread block was abandoned before its end.
            frame.paths.clear();
            (self.pending_collectives, self.held, self.resumed) = Default::default();
            self.frames.truncate(1);
            self.free_frames.clear();
        }
        let frame = &mut self.frames[FrameId::KERNEL];
        for &(Slot(slot), axis) in &kernel.block_indices {
            frame.reset(slot as usize, Value::Uniform(index[axis as usize].into()), buffers);
        }
        for &Slot(slot) in &kernel.unset {
            frame.reset(slot as usize, Value::Uniform(0), buffers);
        }
        frame.paths.ready.push((BlockId::ENTRY, self.lanes));
        frame.top = kernel.frame_size;
        self.cluster_barrier = ClusterBarrierState::default();
        self.seed = seed.map(|seed| seed ^ u64::from(self.first_thread));
        self.alive = self.lanes;
        self.current = Some(FrameId::KERNEL);
        self.progress.insts = 0;
        self.deadline = SLICE;
        self.time_slice_end = TIME_SLICE;
        self.spin_score.1 = 0;
        self.yield_weight = None;
    }

    pub fn is_finished(&self) -> bool {
        self.alive.is_empty()
    }

    pub fn insts(&self) -> u64 {
        self.progress.insts
    }

    #[inline]
    pub fn run(&mut self, isa: impl Isa, block_context: &mut BlockContext) -> Result<Stop, Box<Fault>> {
        isa.outline(
            self,
            #[inline(always)]
            move |this| {
                while !this.alive.is_empty() {
                    let (start, lanes) = if let Some(StoppedLanes { point, lanes }) = this.held.take() {
                        let function = &block_context.job.launch.program.functions[this.frames[point.frame].function];
                        (ProgramPoint::start_of(point.frame, function.blocks[point.block].next[0]), lanes)
                    } else if let Some(StoppedLanes { point, lanes }) = this.resumed.take() {
                        (point, lanes)
                    } else {
                        let Some((frame, block, lanes)) = this.take_ready() else {
                            return Ok(this.release_yielded(isa, block_context));
                        };
                        if this.progress.insts >= this.deadline {
                            this.pause(frame, block, lanes);
                            return Ok(Stop::Paused);
                        }
                        let lanes = if this.seed.is_some() { this.pick_one_warp(frame, block, lanes) } else { lanes };
                        (ProgramPoint::start_of(frame, block), lanes)
                    };
                    let frame = start.frame;
                    let (Halt { block, cause }, lanes) = this.run_frame(isa, block_context, start, lanes);
                    let (inst, outcome) = match cause {
                        Cause::Fault { inst, fault } => (inst, Err(fault)),
                        Cause::Terminator => {
                            (InstId::TERMINATOR, this.run_terminator(isa, block_context, frame, block, lanes))
                        }
                        Cause::BackEdge { next } => {
                            let path = Waiting { reason: Reason::Yielded, site: block, next, lanes };
                            this.take_back_edge(&block_context.job.launch.program, frame, path);
                            continue;
                        }
                    };
                    match outcome {
                        Ok(None) => {}
                        Ok(Some(stop)) => return Ok(stop),
                        Err(fault) => {
                            let point = ProgramPoint { frame, block, inst };
                            this.held = Some(StoppedLanes { point, lanes });
                            return Err(this.fault(block_context, point, *fault));
                        }
                    }
                }
                Ok(Stop::Idle)
            },
        )
    }

    /// Removes and returns the frame, the basic block and the lanes that run next.
    #[inline(always)]
    fn take_ready(&mut self) -> Option<(FrameId, BlockId, Mask)> {
        let has_ready = |frame: &FrameId| !self.frames[*frame].paths.ready.is_empty();
        let deepest =
            || FrameId::up_to(self.frames.len()).filter(has_ready).max_by_key(|&frame| self.frames[frame].depth);
        let frame = self.current.filter(has_ready).or_else(deepest)?;
        self.current = Some(frame);
        self.frames[frame].paths.ready.pop().map(|(block, lanes)| (frame, block, lanes))
    }

    /// Picks one warp of `lanes` at random. The other warps yield until that one waits or exits.
    #[cold]
    fn pick_one_warp(&mut self, frame: FrameId, block: BlockId, lanes: Mask) -> Mask {
        let seed = self.seed.map_or(0, mix);
        let warp = lanes.warps().nth(seed as usize % lanes.warps().count()).unwrap_or(0);
        let others = lanes.filter(|lane| lane / WARP != warp);
        if !others.is_empty() {
            self.frames[frame].paths.park(block, others);
            self.suspend_warps(others);
            self.seed = Some(seed);
            self.yield_weight = self.yield_weight.max(Some(0));
        }
        lanes - others
    }

    /// The state spaces as `frame` sees them, for accesses from outside the inner loop.
    pub(super) fn spaces<'a>(
        &'a mut self,
        job: &'a Job,
        global: &'a mut Global,
        cluster_memory: &'a ClusterMemory,
        rank: usize,
        frame: FrameId,
    ) -> Spaces<'a> {
        let Frame { top, depth, .. } = &mut self.frames[frame];
        job.spaces(global, cluster_memory, rank, &mut self.stack, top, *depth)
    }

    /// Runs `lanes` in the inner loop. Returns why they stopped, and which lanes were active then.
    #[inline(always)]
    fn run_frame(
        &mut self,
        isa: impl Isa,
        block_context: &mut BlockContext,
        start: ProgramPoint,
        lanes: Mask,
    ) -> (Halt, Mask) {
        let frame = start.frame;
        let bounds = Bounds {
            alive: self.alive,
            is_whole_block: block_context.job.threads as usize <= LANES,
            deadline: self.deadline,
        };
        let function = &block_context.job.launch.program.functions[self.frames[frame].function];
        let Frame { paths, protected, .. } = &mut self.frames[frame];
        paths.protect(function, protected);
        let memory = (block_context.cluster_memory, block_context.rank, &mut *block_context.copies);
        let (mut context, paths) = self.context(block_context.job, block_context.resources, memory, frame, lanes);
        let halt = path::run(isa, &mut context, function, paths, &bounds, start.block, start.inst);
        (halt, context.registers.active)
    }

    /// The context in which the `active` lanes run instructions, and the parked lanes of their frame.
    #[inline(always)]
    fn context<'a>(
        &'a mut self,
        job: &'a Job,
        WorkerResources { global, buffers, observer: worker_observer }: &'a mut WorkerResources,
        (cluster_memory, rank, copies): (&'a ClusterMemory, usize, &'a mut Copies),
        frame: FrameId,
        active: Mask,
    ) -> (Context<'a>, &'a mut Paths) {
        let Frame { function, values, paths, protected, top, depth, .. } = &mut self.frames[frame];
        let context = Context {
            registers: Registers { values, buffers, protected, existing: self.warps, active, warps: active.warps() },
            spaces: job.spaces(global, cluster_memory, rank, &mut self.stack, top, *depth),
            progress: &mut self.progress,
            async_stores: &mut self.async_stores,
            copies,
            signatures: &job.launch.program.functions[*function].signatures,
            first_thread: self.first_thread,
            watch: Watch { observer: job.launch.serial_observer(), worker_observer, alive: self.alive },
        };
        (context, paths)
    }

    /// A context in the kernel's frame with no slot protected, for an instruction that machine code asks for.
    #[inline(always)]
    pub(super) fn lend<'a>(
        &'a mut self,
        job: &'a Job,
        resources: &'a mut WorkerResources,
        shared_state: &'a mut ClusterState,
        lanes: Mask,
    ) -> Context<'a> {
        self.frames[FrameId::KERNEL].protected.clear();
        self.context(
            job,
            resources,
            (&shared_state.cluster_memory, 0, &mut shared_state.copies),
            FrameId::KERNEL,
            lanes,
        )
        .0
    }

    /// Parks lanes that have reached the deadline. If their time slice is over too, their warps yield.
    fn pause(&mut self, frame: FrameId, block: BlockId, lanes: Mask) {
        self.deadline = self.progress.insts + SLICE;
        self.frames[frame].paths.park(block, lanes);
        if self.progress.insts >= self.time_slice_end {
            self.suspend_warps(lanes);
            self.note_yield(8);
        }
    }

    /// Parks lanes that have taken a back edge, or makes them yield if they seem to spin.
    fn take_back_edge(&mut self, program: &Program, frame: FrameId, path: Waiting) {
        let Frame { function, paths, .. } = &mut self.frames[frame];
        if program.functions[*function].blocks[path.site].is_polling_latch && std::mem::take(&mut self.progress.polled)
        {
            let has_slept = std::mem::take(&mut self.progress.slept);
            let (last_spinning, level) = self.spin_score;
            self.spin_score = (path.lanes, level + if last_spinning == path.lanes { SAME_LANES_SCORE } else { 1 });
            if self.spin_score.1 >= YIELD_SCORE {
                self.spin_score.1 = 0;
                paths.wait(path);
                if program.has_lockstep_warps || program.has_explicit_yields && !has_slept {
                    self.suspend_warps(path.lanes);
                }
                return self.note_yield(1);
            }
        }
        paths.park(path.next, path.lanes);
    }

    /// Makes every ready lane of the warps that `lanes` are in wait until no other warp can run.
    fn suspend_warps(&mut self, lanes: Mask) {
        let suspended = lanes.whole_warps();
        self.frames.iter_mut().for_each(|frame| frame.paths.suspend(suspended));
    }

    /// Makes the warps of `lanes`, which are parked, yield without counting as spinning.
    pub(super) fn yield_warps(&mut self, lanes: Mask) {
        self.suspend_warps(lanes);
        self.note_yield(0);
    }

    fn note_yield(&mut self, yield_weight: u32) {
        self.time_slice_end = self.progress.insts + TIME_SLICE;
        self.yield_weight = self.yield_weight.max(Some(yield_weight));
    }

    /// Makes the lanes that have yielded ready again, now that no other lane is.
    fn release_yielded(&mut self, isa: impl Isa, block_context: &mut BlockContext) -> Stop {
        let Some(yield_weight) = self.yield_weight.take() else { return Stop::Idle };
        self.release(
            isa,
            block_context.job,
            &mut block_context.resources.buffers,
            Reason::Yielded,
            Mask::ALL,
            &Value::Uniform(0),
        );
        Stop::Yielded { yield_weight }
    }

    /// Wakes the lanes among `lanes` that wait for `reason`. Their terminator's result, if it has one, becomes
    /// `result`.
    pub fn release(
        &mut self,
        isa: impl Isa,
        job: &Job,
        buffers: &mut Buffers,
        reason: Reason,
        lanes: Mask,
        result: &Value,
    ) {
        for frame in &mut self.frames {
            while let Some(Waiting { site, next, lanes, .. }) = frame.paths.take_waiting(reason, lanes) {
                let function = &job.launch.program.functions[frame.function];
                if let Some(target) = function.blocks[site].results.first().filter(|_| reason != Reason::Yielded) {
                    let value = buffers.duplicate(isa, result, lanes.warps());
                    frame.registers(function, buffers, self.warps, lanes).set(isa, target.slot, Class::B32, || value);
                }
                frame.paths.park(next, lanes);
                self.current = None;
            }
        }
    }
}

/// One axis of `threadIdx`, for `count` threads from rank `first` on.
fn thread_index(job: &Job, axis: usize, first: u32, count: u32) -> Value {
    let size = job.launch.block[axis];
    let stride = job.launch.block[..axis].iter().product::<u32>();
    if size == 1 {
        return Value::Uniform(0);
    }
    let is_outermost = size * stride == job.threads;
    if stride.is_power_of_two() && (is_outermost || size.is_power_of_two()) {
        let field = if is_outermost { u64::MAX } else { u64::from(size - 1) };
        if let Some(linear) = Linear::counting(first, count).map_bits(Class::B32, |rank| rank >> stride.ilog2() & field)
        {
            return linear.into();
        }
    }
    let mut lanes = Box::<Lanes<u32>>::default();
    (0..count).for_each(|lane| lanes.set(lane as usize, thread_coordinate(job, axis, first + lane)));
    Value::Narrow(lanes)
}

/// One axis of `threadIdx`. The outermost axis does not wrap, so it stays linear in lanes past the block's last thread.
pub(super) fn thread_coordinate(job: &Job, axis: usize, rank: u32) -> u32 {
    let size = job.launch.block[axis];
    let stride = job.launch.block[..axis].iter().product::<u32>();
    if size > 1 && size * stride == job.threads { rank / stride } else { rank / stride % size }
}
