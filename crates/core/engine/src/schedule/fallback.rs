//! What the interpreter does for compiled code: single instructions, and taking over a group.

use std::sync::Arc;

use lanescope_ir::{BlockId, Class, FunctionId, Input, InstId, Reg, Space, Terminator};
use lanescope_jit::{self as jit, Outcome, View};

use super::cluster::Cluster;
use super::frame::{FrameId, ProgramPoint};
use super::group::{Group, StoppedLanes, TIME_SLICE};
use super::worker::WorkerResources;
use super::{Job, collective};
use crate::context::Context;
use crate::dump::DeoptCause;
use crate::lanes::{Buffers, Linear, Mask, Slot, Value, Word};
use crate::simd::Isa;
use crate::{Allocation, Verb};

/// Machine code deoptimises after this many instructions: a loop of plain loads may be waiting for another thread, and
/// only the interpreter can yield to it.
const LONGEST_RUN: u64 = 64 * TIME_SLICE;

/// Allocations, by the host address of their records.
pub(super) type Allocations = std::collections::BTreeMap<usize, Arc<Allocation>>;

pub(super) struct InterpreterFallback<'a, I> {
    pub isa: I,
    pub job: &'a Job,
    pub resources: &'a mut WorkerResources,
    pub cluster: &'a mut Cluster,
    pub group: usize,
    /// Keeps alive the allocations that machine code has windows into.
    pub held: &'a mut Allocations,
    /// How many requests for snapshots the worker has answered.
    pub survey_count: u64,
    /// Why the interpreter has made the machine code deoptimise, if it has.
    pub refusal: Option<DeoptCause>,
}

fn place(job: &Job, reg: Reg) -> (usize, Class) {
    let specializations = job.launch.program.specializations.as_ref().expect("there is compiled code");
    (specializations.slots.of(reg) as usize, specializations.function.classes[reg.index()])
}

fn value_of(view: View, class: Class, buffers: &mut Buffers) -> Value {
    fn words<T: Word>(buffers: &mut Buffers, fill: impl FnOnce(&mut [T])) -> Value {
        let mut lanes = buffers.take::<T>();
        fill(lanes.0.as_flattened_mut());
        T::value(lanes)
    }
    fn materialized<T: Word>(buffers: &mut Buffers, base: u64, table: &jit::Table) -> Value {
        let word = |&offset: &i64| T::truncate(base.wrapping_add_signed(offset));
        words(buffers, |lanes| lanes.iter_mut().zip(&table.offsets).for_each(|(lane, offset)| *lane = word(offset)))
    }
    match view {
        View::Uniform(value) => Value::Uniform(value),
        View::Mask(mask) => Value::Predicate(mask),
        View::Narrow(source) => words(buffers, |lanes| lanes.copy_from_slice(source)),
        View::Wide(source) => words(buffers, |lanes| lanes.copy_from_slice(source)),
        View::Offset(base, table) => match table.bit_strides().and_then(|strides| Linear::new(base, strides)) {
            Some(linear) => linear.into(),
            None if class == Class::B64 => materialized::<u64>(buffers, base, table),
            None => materialized::<u32>(buffers, base, table),
        },
    }
}

impl<I: Isa> InterpreterFallback<'_, I> {
    fn with_context<T>(&mut self, lanes: Mask, run: impl FnOnce(&mut Context) -> T) -> T {
        let Cluster { blocks, shared_state, .. } = &mut *self.cluster;
        let mut context = blocks[0].groups[self.group].lend(self.job, self.resources, shared_state, lanes);
        run(&mut context)
    }
}

impl<I: Isa> jit::Host for InterpreterFallback<'_, I> {
    fn set(&mut self, reg: Reg, view: View) {
        let kernel = &self.job.launch.program.functions[FunctionId::ENTRY];
        let (slot, class) = place(self.job, reg);
        // Of the inputs, only the block's index can differ from what the interpreter's frame already holds.
        let input = kernel.inputs.binary_search_by_key(&slot, |(Slot(slot), _)| *slot as usize);
        if input.ok().is_none_or(|index| matches!(kernel.inputs[index].1, Input::BlockIndex(_))) {
            let frame = &mut self.cluster.blocks[0].groups[self.group].frames[FrameId::KERNEL];
            let buffers = &mut self.resources.buffers;
            self.isa.outline(
                frame,
                #[inline(always)]
                |frame| frame.reset(slot, value_of(view, class, buffers), buffers),
            );
        }
    }

    fn get(&mut self, reg: Reg) -> View<'_> {
        let (slot, class) = place(self.job, reg);
        let warps = Mask::ALL.warps();
        let value = &mut self.cluster.blocks[0].groups[self.group].frames[FrameId::KERNEL].values[slot];
        match (class, &*value) {
            (Class::Predicate, _) | (_, Value::Narrow(_) | Value::Wide(_)) => {}
            (Class::B32, _) => *value = Value::Narrow(self.resources.buffers.materialized(self.isa, value, warps)),
            (Class::B64, _) => *value = Value::Wide(self.resources.buffers.materialized(self.isa, value, warps)),
        }
        match value {
            Value::Narrow(lanes) => View::Narrow(bytemuck::cast_ref(&lanes.0)),
            Value::Wide(lanes) => View::Wide(bytemuck::cast_ref(&lanes.0)),
            predicate => View::Mask(predicate.mask()),
        }
    }

    fn run(&mut self, block: BlockId, inst: InstId, active: Mask, alive: Mask) -> Outcome {
        let isa = self.isa;
        let block = &self.job.launch.program.functions[FunctionId::ENTRY].blocks[block];
        let outcome = self.with_context(active, |context| {
            context.watch.alive = alive;
            let is_done = match (block.insts.get(inst.index()), &block.terminator) {
                (Some(inst), _) => inst.handler.run(context, inst).is_ok(),
                (None, &Terminator::Collective(op)) => {
                    collective::run_converged(isa, &mut context.registers, op, block, &alive)
                }
                _ => false,
            };
            // Machine code may run the later loads itself, so words that were read ahead for them must go.
            context.registers.buffers.drop_stashes();
            match (is_done, context.progress.polled) {
                (false, _) => Outcome::Refused,
                (true, true) => Outcome::Polled,
                (true, false) => Outcome::Done,
            }
        });
        if outcome == Outcome::Refused {
            self.refusal = Some(DeoptCause::RefusedByInterpreter);
        }
        outcome
    }

    fn window(&mut self, space: Space, address: u64, is_write: bool) -> Option<jit::Window> {
        let (window, allocation) = self.with_context(Mask::NONE, |Context { spaces, .. }| {
            let window = spaces.window(space, address, if is_write { Verb::Write } else { Verb::Read })?;
            let window = jit::Window { address: window.address(), size: window.len(), start: window.start() };
            Some((window, spaces.global.cached(address)))
        })?;
        self.held.extend(allocation.map(|allocation| (Arc::as_ptr(&allocation).addr(), allocation)));
        Some(window)
    }

    fn may_continue(&mut self, insts: u64) -> bool {
        let control = &self.job.launch.control;
        let has_polled = self.with_context(Mask::NONE, |context| context.progress.polled);
        let is_wanted = control.is_cancelled() || control.survey_count() != self.survey_count || self.job.has_failed();
        let causes = [
            (has_polled, DeoptCause::Polling),
            (is_wanted, DeoptCause::Interrupted),
            (insts >= LONGEST_RUN, DeoptCause::LongRunning),
        ];
        self.refusal = causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause));
        self.refusal.is_none()
    }
}

impl Group {
    /// Moves the lanes of a group that has just been rewound to where `paths` say. The last path runs first.
    pub(super) fn take_over(&mut self, isa: impl Isa, job: &Job, buffers: &mut Buffers, paths: Vec<jit::Path>) {
        let kernel = &job.launch.program.functions[FunctionId::ENTRY];
        let frame = &mut self.frames[FrameId::KERNEL];
        frame.paths.ready.clear();
        self.alive = Mask::NONE;
        for jit::Path { block, inst, lanes, values } in paths {
            if let Some(StoppedLanes { point, lanes }) = self.resumed {
                frame.paths.park(point.block, lanes);
            }
            let mut registers = frame.registers(kernel, buffers, self.warps, lanes);
            for (reg, view) in values {
                let (slot, class) = place(job, reg);
                let value = value_of(view, class, registers.buffers);
                registers.set(isa, Slot(slot as u32), class, || value);
            }
            self.alive |= lanes;
            self.resumed = Some(StoppedLanes { point: ProgramPoint { frame: FrameId::KERNEL, block, inst }, lanes });
        }
    }
}
