//! Up to 256 threads of a block, which run together wherever they can.
//!
//! The deepest frame that has ready lanes runs first, and in it the lowest block. That makes diverged lanes
//! reconverge.
//!
//! Lanes yield when they spin in a polling loop, and when they have run for long. Whole warps yield, so that no lane
//! passes the place where its warp reconverges. The exception is a polling loop, which may be waiting for a lane of its
//! own warp: there only the spinning lanes yield, unless warps run in lockstep.

use lanescope_ir::{Class, Input};

use super::Job;
use super::barrier::Barriers;
use super::block::Commons;
use super::collective::Meeting;
use super::frame::{Frame, Paths, Reason, Waiting};
use super::path::{self, Bounds, Cause, Halt};
use super::rendezvous::Attendance;
use super::shuffle::mix;
use super::worker::Tools;
use crate::access::{Copies, Deferred, Global, Neighbours, Spaces, Stack};
use crate::context::{Context, Pace};
use crate::host::Output;
use crate::lanes::{Buffers, LANES, Lanes, Linear, Mask, Registers, Slot, Value, WARP, Warps};
use crate::observer::Watch;
use crate::simd::Isa;
use crate::{Fault, FaultKind, Program};

/// After this many steps, about 100 us, the group lets its worker attend to other things.
const SLICE: u64 = 8 * 1024;
/// After this many steps the running warps yield even though they do not poll, in case plain loads hide a wait.
pub(super) const LONGEST_TURN: u64 = 512 * SLICE;
/// Lanes give way when their suspicion reaches this. A polling iteration adds 1 if some lane got out, or else `STUCK`.
const SPINNING: u32 = 512;
const STUCK: u32 = SPINNING / 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// Every lane has exited, or waits for another group.
    Idle,
    /// Lanes have come to a barrier.
    Arrived,
    /// The worker should have its say before the group goes on.
    Paused,
    /// Lanes seem to wait, with a weight that says how long they have.
    GaveWay { impatience: u32 },
}

/// The rest of the block, and the worker that runs it.
pub(super) struct Surroundings<'a> {
    pub job: &'a Job,
    pub tools: &'a mut Tools,
    pub sequence: u64,
    /// Of the block in its cluster.
    pub rank: usize,
    pub index: [u32; 3],
    pub neighbours: &'a Neighbours,
    pub copies: &'a mut Copies,
    pub barriers: &'a mut Barriers,
    pub output: &'a mut Output,
}

/// Lanes that were running when the group stopped at a point or a fault. They are parked nowhere.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub frame: usize,
    pub block: usize,
    pub step: usize,
    pub lanes: Mask,
}

#[derive(Clone)]
pub(super) struct Group {
    /// The rank in the block of lane 0.
    pub(super) first_thread: u32,
    lanes: Mask,
    pub(super) warps: Warps,
    pub(super) alive: Mask,
    thread_index: [Value; 3],
    /// Frame 0 is the kernel's. A frame with no lanes is free.
    pub(super) frames: Vec<Frame>,
    pub(super) free_frames: Vec<usize>,
    /// The frame that ran last, if it may still go first.
    pub(super) current: Option<usize>,
    pub(super) stack: Stack,
    pub(super) held: Option<Held>,
    /// Lanes that compiled code has left before a step. They too are parked nowhere.
    pub(super) resumed: Option<Held>,
    pub(super) attendance: Attendance,
    deferred: Deferred,
    /// Chooses the next warp, if warps run one at a time in a shuffled order.
    seed: Option<u64>,
    pub meeting: Option<Box<Meeting>>,
    pace: Pace,
    deadline: u64,
    turn_ends: u64,
    /// The lanes that last went round a polling loop, and how much it looks like spinning.
    pub suspicion: (Mask, u32),
    /// Set while some lanes have given way.
    impatience: Option<u32>,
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
            stack: Stack::new((count as usize).div_ceil(WARP), job.stack_limit),
            held: None,
            resumed: None,
            attendance: Attendance::default(),
            deferred: Deferred::default(),
            seed: None,
            meeting: None,
            pace: Pace::default(),
            deadline: 0,
            turn_ends: 0,
            suspicion: (Mask::NONE, 0),
            impatience: None,
        };
        let mut frame = Frame::default();
        group.enter(isa, job, buffers, &mut frame, ([0; 3], 0))?;
        group.frames.push(frame);
        Ok(group)
    }

    /// Sets up the memory and the inputs of a frame in block `index`, at or after the local address `bottom`.
    pub(super) fn enter(
        &mut self,
        isa: impl Isa,
        job: &Job,
        buffers: &mut Buffers,
        frame: &mut Frame,
        (index, bottom): ([u32; 3], u32),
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

    /// Drops what the threads of the last block have left in their own memory.
    #[inline]
    pub fn forget(&mut self, job: &Job) {
        self.stack.restart(job.launch.program.functions[0].frame_size);
        self.deferred.clear();
        self.pace.polled = false;
    }

    /// Goes back to the kernel's start, in block `index`.
    #[inline]
    pub fn rewind(&mut self, job: &Job, buffers: &mut Buffers, index: [u32; 3], seed: Option<u64>) {
        let kernel = &job.launch.program.functions[0];
        let frame = &mut self.frames[0];
        if !self.alive.is_empty() {
            // The last block was abandoned.
            frame.paths.clear();
            (self.meeting, self.held, self.resumed) = Default::default();
            self.frames.truncate(1);
            self.free_frames.clear();
        }
        let frame = &mut self.frames[0];
        for &(Slot(slot), axis) in &kernel.block_indices {
            frame.reset(slot as usize, Value::Uniform(index[axis as usize].into()), buffers);
        }
        for &Slot(slot) in &kernel.unset {
            frame.reset(slot as usize, Value::Uniform(0), buffers);
        }
        frame.paths.ready.push((0, self.lanes));
        frame.top = kernel.frame_size;
        self.attendance = Attendance::default();
        self.seed = seed.map(|seed| seed ^ u64::from(self.first_thread));
        self.alive = self.lanes;
        self.current = Some(0);
        self.pace.steps = 0;
        self.deadline = SLICE;
        self.turn_ends = LONGEST_TURN;
        self.suspicion.1 = 0;
        self.impatience = None;
    }

    pub fn is_finished(&self) -> bool {
        self.alive.is_empty()
    }

    pub fn steps(&self) -> u64 {
        self.pace.steps
    }

    #[inline]
    pub fn run(&mut self, isa: impl Isa, around: &mut Surroundings) -> Result<Stop, Box<Fault>> {
        isa.outline(
            self,
            #[inline(always)]
            move |this| {
                while !this.alive.is_empty() {
                    let (frame, start, lanes) = if let Some(Held { frame, block, lanes, .. }) = this.held.take() {
                        let function = &around.job.launch.program.functions[this.frames[frame].function];
                        (frame, (function.blocks[block].next[0], 0), lanes)
                    } else if let Some(Held { frame, block, step, lanes }) = this.resumed.take() {
                        (frame, (block, step), lanes)
                    } else {
                        let Some((frame, block, lanes)) = this.take_ready() else { return Ok(this.rest(isa, around)) };
                        if this.pace.steps >= this.deadline {
                            this.pause(frame, block, lanes);
                            return Ok(Stop::Paused);
                        }
                        (
                            frame,
                            (block, 0),
                            if this.seed.is_some() { this.single_out(frame, block, lanes) } else { lanes },
                        )
                    };
                    let (Halt { block, cause }, lanes) = this.run_frame(isa, around, frame, start, lanes);
                    let (step, outcome) = match cause {
                        Cause::Fault { step, fault } => (step, Err(fault)),
                        Cause::Transfer => (usize::MAX, this.transfer(isa, around, frame, block, lanes)),
                        Cause::BackEdge { next } => {
                            let path = Waiting { reason: Reason::GaveWay, site: block, next, lanes };
                            this.go_round(&around.job.launch.program, frame, path);
                            continue;
                        }
                    };
                    match outcome {
                        Ok(None) => {}
                        Ok(Some(stop)) => return Ok(stop),
                        Err(fault) => {
                            this.held = Some(Held { frame, block, step, lanes });
                            return Err(this.fault(around, (frame, block, step), *fault));
                        }
                    }
                }
                Ok(Stop::Idle)
            },
        )
    }

    /// The frame, the block and the lanes that run next.
    #[inline(always)]
    fn take_ready(&mut self) -> Option<(usize, usize, Mask)> {
        let has_ready = |frame: &usize| !self.frames[*frame].paths.ready.is_empty();
        let deepest = || (0..self.frames.len()).filter(has_ready).max_by_key(|&frame| self.frames[frame].depth);
        let frame = self.current.filter(has_ready).or_else(deepest)?;
        self.current = Some(frame);
        self.frames[frame].paths.ready.pop().map(|(block, lanes)| (frame, block, lanes))
    }

    /// Picks one warp of `lanes`. The others wait until it can go no further.
    #[cold]
    fn single_out(&mut self, frame: usize, block: usize, lanes: Mask) -> Mask {
        let seed = self.seed.map_or(0, mix);
        let warp = lanes.warps().nth(seed as usize % lanes.warps().count()).unwrap_or(0);
        let others = lanes.filter(|lane| lane / WARP != warp);
        if !others.is_empty() {
            self.frames[frame].paths.park(block, others);
            self.suspend_warps(others);
            self.seed = Some(seed);
            self.impatience = self.impatience.max(Some(0));
        }
        lanes - others
    }

    /// The memory of a call, outside the inner loop.
    pub(super) fn spaces<'a>(
        &'a mut self,
        job: &'a Job,
        global: &'a mut Global,
        shared: (&'a Neighbours, usize),
        frame: usize,
    ) -> Spaces<'a> {
        let Frame { top, depth, .. } = &mut self.frames[frame];
        job.spaces(global, shared, &mut self.stack, top, *depth)
    }

    /// Gives the halt, and the lanes that were running then.
    #[inline(always)]
    fn run_frame(
        &mut self,
        isa: impl Isa,
        around: &mut Surroundings,
        frame: usize,
        start: (usize, usize),
        lanes: Mask,
    ) -> (Halt, Mask) {
        let bounds =
            Bounds { alive: self.alive, is_alone: around.job.threads as usize <= LANES, deadline: self.deadline };
        let function = &around.job.launch.program.functions[self.frames[frame].function];
        let Frame { paths, protected, .. } = &mut self.frames[frame];
        paths.protect(function, protected);
        let memory = (around.neighbours, around.rank, &mut *around.copies);
        let (mut context, paths) = self.context(around.job, around.tools, memory, frame, lanes);
        let halt = path::run(isa, &mut context, function, paths, &bounds, start);
        (halt, context.registers.active)
    }

    /// What the steps of `lanes` work on, and the parked lanes of their frame.
    #[inline(always)]
    fn context<'a>(
        &'a mut self,
        job: &'a Job,
        Tools { global, buffers }: &'a mut Tools,
        (neighbours, rank, copies): (&'a Neighbours, usize, &'a mut Copies),
        frame: usize,
        active: Mask,
    ) -> (Context<'a>, &'a mut Paths) {
        let Frame { function, values, paths, protected, top, depth, .. } = &mut self.frames[frame];
        let context = Context {
            registers: Registers { values, buffers, protected, existing: self.warps, active, warps: active.warps() },
            spaces: job.spaces(global, (neighbours, rank), &mut self.stack, top, *depth),
            pace: &mut self.pace,
            deferred: &mut self.deferred,
            copies,
            signatures: &job.launch.program.functions[*function].signatures,
            first_thread: self.first_thread,
            watch: job.launch.observer.as_deref().map(|observer| Watch { observer, alive: self.alive }),
        };
        (context, paths)
    }

    /// The kernel's frame, for a step whose results no other lane needs.
    #[inline(always)]
    pub(super) fn lend<'a>(
        &'a mut self,
        job: &'a Job,
        tools: &'a mut Tools,
        commons: &'a mut Commons,
        lanes: Mask,
    ) -> Context<'a> {
        self.frames[0].protected.clear();
        self.context(job, tools, (&commons.neighbours, 0, &mut commons.copies), 0, lanes).0
    }

    /// Parks lanes whose slice is over.
    fn pause(&mut self, frame: usize, block: usize, lanes: Mask) {
        self.deadline = self.pace.steps + SLICE;
        self.frames[frame].paths.park(block, lanes);
        if self.pace.steps >= self.turn_ends {
            self.suspend_warps(lanes);
            self.note_yield(8);
        }
    }

    /// Parks lanes that have taken a back edge.
    fn go_round(&mut self, program: &Program, frame: usize, path: Waiting) {
        let Frame { function, paths, .. } = &mut self.frames[frame];
        if program.functions[*function].blocks[path.site].is_polling_latch && std::mem::take(&mut self.pace.polled) {
            let (suspects, level) = self.suspicion;
            self.suspicion = (path.lanes, level + if suspects == path.lanes { STUCK } else { 1 });
            if self.suspicion.1 >= SPINNING {
                self.suspicion.1 = 0;
                paths.wait(path);
                if program.has_lockstep_warps {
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

    fn note_yield(&mut self, impatience: u32) {
        self.turn_ends = self.pace.steps + LONGEST_TURN;
        self.impatience = self.impatience.max(Some(impatience));
    }

    /// No lane is ready, so those that gave way may go on next time.
    fn rest(&mut self, isa: impl Isa, around: &mut Surroundings) -> Stop {
        let Some(impatience) = self.impatience.take() else { return Stop::Idle };
        self.release(isa, around.job, &mut around.tools.buffers, Reason::GaveWay, Mask::ALL, &Value::Uniform(0));
        Stop::GaveWay { impatience }
    }

    /// Makes ready those of `lanes` that wait for `reason`, with `result` if their transfer has one.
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
                if let Some(target) = function.blocks[site].results.first().filter(|_| reason != Reason::GaveWay) {
                    let value = buffers.duplicate(isa, result, lanes.warps());
                    frame.registers(function, buffers, self.warps, lanes).set(isa, target.slot, Class::B32, || value);
                }
                frame.paths.park(next, lanes);
                self.current = None;
            }
        }
    }
}

/// One coordinate of `count` threads from rank `first` on.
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

/// The outermost coordinate counts on past the block's last thread.
pub(super) fn thread_coordinate(job: &Job, axis: usize, rank: u32) -> u32 {
    let size = job.launch.block[axis];
    let stride = job.launch.block[..axis].iter().product::<u32>();
    if size > 1 && size * stride == job.threads { rank / stride } else { rank / stride % size }
}
