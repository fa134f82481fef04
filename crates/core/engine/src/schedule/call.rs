//! Calls and returns, and calls out to the host.

use lanescope_ir::{BlockId, Callee, Class, FunctionId};

use super::frame::{Frame, FrameId, ProgramPoint, Reason, Waiting};
use super::group::{BlockContext, Group, Stop};
use crate::fault::{LaneFault, Outcome};
use crate::inst::Operand;
use crate::lanes::{Buffers, Mask, Value, Word};
use crate::program::BasicBlock;
use crate::simd::Isa;
use crate::{FaultKind, Thread};

impl Group {
    /// Runs the call instruction at which the lanes of `path` have stopped in `frame`.
    pub(super) fn call(
        &mut self,
        isa: impl Isa,
        block_context: &mut BlockContext,
        frame: FrameId,
        callee: &Callee,
        path: Waiting,
    ) -> Outcome<Option<Stop>> {
        let program = &block_context.job.launch.program;
        let block = &program.functions[self.frames[frame].function].blocks[path.site];
        match (callee, block.operands.split_last()) {
            (Callee::Host(name), _) => {
                self.call_host(isa, block_context, frame, name, block, path)?;
                return Ok(Some(Stop::Paused));
            }
            (Callee::Direct(function), _) => self.push_frame(isa, block_context, frame, block, *function, path)?,
            (Callee::Indirect, Some((pointer, arguments))) => {
                let classes = |operands: &[Operand]| operands.iter().map(|operand| operand.class).collect::<Vec<_>>();
                let fits = |&function: &FunctionId| {
                    let function = &program.functions[function];
                    classes(&function.parameters) == classes(arguments)
                        && function.results.iter().zip(&block.results).all(|(class, result)| *class == result.class)
                };
                let pointers = &self.frames[frame].values[pointer.slot.0 as usize];
                for (address, lanes) in pointers.partition(Class::B64, path.lanes).collect::<Vec<_>>() {
                    let function = program.by_address.get(&address).copied().filter(fits);
                    let function = function.ok_or_else(|| FaultKind::BadCall { address }.in_lane(lanes.first()))?;
                    self.push_frame(isa, block_context, frame, block, function, Waiting { lanes, ..path })?;
                }
            }
            (Callee::Indirect, None) => return Err(FaultKind::BadCall { address: 0 }.in_lane(path.lanes.first())),
        }
        Ok(None)
    }

    fn push_frame(
        &mut self,
        isa: impl Isa,
        block_context: &mut BlockContext,
        caller: FrameId,
        block: &BasicBlock,
        function: FunctionId,
        path: Waiting,
    ) -> Outcome {
        let buffers = &mut block_context.resources.buffers;
        let index = self.free_frames.pop().unwrap_or_else(|| {
            self.frames.push(Frame::default());
            FrameId::new(self.frames.len() - 1)
        });
        let mut frame = std::mem::take(&mut self.frames[index]);
        frame.function = function;
        frame.caller = Some(ProgramPoint::terminator_of(caller, path.site));
        frame.depth = self.frames[caller].depth + 1;
        self.enter(isa, block_context.job, buffers, &mut frame, block_context.index, self.frames[caller].top)
            .map_err(|kind| kind.in_lane(path.lanes.first()))?;
        let parameters = &block_context.job.launch.program.functions[function].parameters;
        let warps = path.lanes.warps();
        for (parameter, argument) in parameters.iter().zip(&block.operands) {
            let value = buffers.duplicate(isa, &self.frames[caller].values[argument.slot.0 as usize], warps);
            frame.reset(parameter.slot.0 as usize, value, buffers);
        }
        frame.paths.park(BlockId::ENTRY, path.lanes);
        self.frames[caller].paths.wait(path);
        self.frames[index] = frame;
        self.current = Some(index);
        Ok(())
    }

    /// Takes `lanes` from the return at the end of `block` back to their caller.
    pub(super) fn return_from(
        &mut self,
        isa: impl Isa,
        block_context: &mut BlockContext,
        index: FrameId,
        block: &BasicBlock,
        lanes: Mask,
    ) {
        let Some(ProgramPoint { frame: caller_index, .. }) = self.frames[index].caller else { return };
        let Ok([frame, caller]) = self.frames.get_disjoint_mut([index.index(), caller_index.index()]) else { return };
        let Some(Waiting { site, next, .. }) = caller.paths.take_waiting(Reason::Call, lanes) else { return };
        let function = &block_context.job.launch.program.functions[caller.function];
        let mut registers = caller.registers(function, &mut block_context.resources.buffers, self.warps, lanes);
        for (result, operand) in function.blocks[site].results.iter().zip(&block.operands) {
            let value = registers.buffers.duplicate(isa, &frame.values[operand.slot.0 as usize], registers.warps);
            registers.set(isa, result.slot, result.class, || value);
        }
        caller.paths.park(next, lanes);
        // Lanes that are still in a callee run first, so that the warp reconverges after the call.
        let others_in_calls = caller.paths.waiting.iter().any(|waiting| waiting.reason == Reason::Call);
        self.current = (!others_in_calls).then_some(caller_index);
        self.free_if_empty(index, &mut block_context.resources.buffers);
    }

    pub(super) fn free_if_empty(&mut self, index: FrameId, buffers: &mut Buffers) {
        let frame = &mut self.frames[index];
        if frame.paths.is_empty() {
            frame.values.drain(..).for_each(|mut value| buffers.recycle(&mut value));
            self.free_frames.push(index);
        }
    }

    /// Calls the host once for each lane, in order.
    fn call_host(
        &mut self,
        isa: impl Isa,
        block_context: &mut BlockContext,
        index: FrameId,
        name: &str,
        block: &BasicBlock,
        path: Waiting,
    ) -> Outcome {
        let job = block_context.job;
        let mut results = block_context.resources.buffers.take::<u64>();
        let mut arguments = Vec::new();
        let mut failed = Mask::NONE;
        let program = &*job.launch.program;
        let function = self.frames[index].function;
        for lane in path.lanes.lanes() {
            let thread = self.thread(job, lane);
            let values = &self.frames[index].values;
            arguments.clear();
            arguments
                .extend(block.operands.iter().map(|operand| values[operand.slot.0 as usize].at(lane, operand.class)));
            let spaces = &mut self.spaces(
                job,
                &mut block_context.resources.global,
                block_context.cluster_memory,
                block_context.rank,
                index,
            );
            match job.launch.host.call(
                name,
                &arguments,
                &mut Thread {
                    block: block_context.index,
                    thread,
                    lane,
                    program,
                    function,
                    site: path.site,
                    spaces,
                    output: block_context.output,
                },
            ) {
                Ok(result) => results.set(lane, result),
                Err(FaultKind::Assertion) => failed.insert(lane),
                Err(kind) => return Err(kind.in_lane(lane)),
            }
        }

        if job.is_stepped && !failed.is_empty() {
            // A debugger must see the threads whose assertion failed before they exit.
            return Err(FaultKind::Assertion.in_lane(failed.first()));
        }
        let survivors = path.lanes - failed;
        let frame = &mut self.frames[index];
        let buffers = &mut block_context.resources.buffers;
        if let Some(result) = block.results.first() {
            let value = if result.class == Class::B64 {
                u64::value(std::mem::replace(&mut results, buffers.take()))
            } else {
                let mut narrow = buffers.take();
                survivors.lanes().for_each(|lane| narrow.set(lane, results.at(lane) as u32));
                Value::Narrow(narrow)
            };
            let function = &job.launch.program.functions[frame.function];
            frame.registers(function, buffers, self.warps, survivors).set(isa, result.slot, result.class, || value);
        }
        buffers.give(results);
        if !survivors.is_empty() {
            frame.paths.park(path.next, survivors);
        }
        if !failed.is_empty() {
            let fault = LaneFault { lane: failed.first(), kind: FaultKind::Assertion };
            let point = ProgramPoint::terminator_of(index, path.site);
            job.fail(block_context.sequence, self.fault(block_context, point, fault));
            self.exit(isa, block_context, index, failed);
        }
        Ok(())
    }
}
