//! The terminators that the inner loop leaves to the group: calls, barriers, collectives, switches and exits.

use lanescope_ir::{BlockId, Class, Terminator, Trap, Yield};

use super::barrier::Barriers;
use super::frame::{Frame, FrameId, ProgramPoint, Reason, Waiting};
use super::group::{BlockContext, Group, Stop, StoppedLanes};
use crate::FaultKind;
use crate::fault::Outcome;
use crate::lanes::{LANES, Mask, Value};
use crate::program::BasicBlock;
use crate::simd::Isa;

impl Group {
    /// Runs the terminator of basic block `site`.
    #[inline(always)]
    pub(super) fn run_terminator(
        &mut self,
        isa: impl Isa,
        block_context: &mut BlockContext,
        frame: FrameId,
        site: BlockId,
        lanes: Mask,
    ) -> Outcome<Option<Stop>> {
        let block = &block_context.job.launch.program.functions[self.frames[frame].function].blocks[site];
        let path = |reason| Waiting { reason, site, next: block.next[0], lanes };
        match &block.terminator {
            Terminator::Return if frame != FrameId::KERNEL => self.return_from(isa, block_context, frame, block, lanes),
            Terminator::Return | Terminator::Exit => self.exit(isa, block_context, frame, lanes),
            Terminator::Call(callee) => return self.call(isa, block_context, frame, callee, path(Reason::Call)),
            Terminator::Switch => self.switch(frame, block, lanes)?,
            Terminator::Barrier { wait, .. } => {
                self.arrive(block_context.barriers, frame, block, path(Reason::Call), *wait)?;
                return Ok(Some(Stop::Arrived));
            }
            Terminator::Collective(op) => {
                self.pending_collectives.get_or_insert_default().join(&self.frames[frame].values, *op, block, lanes);
                self.frames[frame].paths.wait(path(Reason::Collective));
                self.complete_collectives(isa, block_context);
            }
            &Terminator::Rendezvous(kind) => {
                // A loop that waits here already lets other lanes run, so it need not yield, whatever it polls.
                self.spin_score.1 = 0;
                self.reach_rendezvous(
                    &block_context.cluster_memory.shared[block_context.rank],
                    frame,
                    block,
                    kind,
                    path(Reason::Call),
                );
            }
            Terminator::Yield => {
                let Frame { values, paths, .. } = &mut self.frames[frame];
                let to = Yield::from_number(values[block.condition.0 as usize].at(lanes.first(), Class::B32));
                paths.park(block.next[0], lanes);
                if to != Yield::Never {
                    self.yield_warps(lanes);
                    return Ok(Some(Stop::Asked(to)));
                }
            }
            Terminator::DebugStop => {
                self.held = Some(StoppedLanes { point: ProgramPoint::terminator_of(frame, site), lanes });
                return Ok(Some(Stop::Paused));
            }
            Terminator::Trap(Trap::Requested) => return Err(FaultKind::Trap.in_lane(lanes.first())),
            &Terminator::Trap(Trap::LocalOverrun(overrun)) => {
                let offset = self.frames[frame].values[block.condition.0 as usize].at(lanes.first(), Class::B32) as i32;
                return Err(FaultKind::LocalOverrun { overrun, offset }.in_lane(lanes.first()));
            }
            Terminator::Trap(Trap::Unsupported(text)) => {
                return Err(FaultKind::Unsupported(text.clone()).in_lane(lanes.first()));
            }
            Terminator::Jump | Terminator::Branch => unreachable!("the inner loop does these"),
        }
        Ok(None)
    }

    fn switch(&mut self, frame: FrameId, block: &BasicBlock, lanes: Mask) -> Outcome {
        let Frame { values, paths, .. } = &mut self.frames[frame];
        for (index, lanes) in values[block.condition.0 as usize].partition(Class::B32, lanes) {
            let bad_jump = || FaultKind::BadJump { index: index as u32 }.in_lane(lanes.first());
            paths.park(*block.successors.get(index as usize).ok_or_else(bad_jump)?, lanes);
        }
        Ok(())
    }

    fn arrive(
        &mut self,
        barriers: &mut Barriers,
        frame: FrameId,
        block: &BasicBlock,
        path: Waiting,
        wait: bool,
    ) -> Outcome {
        let Frame { values, paths, .. } = &mut self.frames[frame];
        let operand = |index: usize| {
            block.operands.get(index).map_or(&Value::Uniform(0), |operand| &values[operand.slot.0 as usize])
        };
        for (barrier, lanes) in operand(0).partition(Class::B32, path.lanes) {
            let threads = operand(1).at(lanes.first(), Class::B32);
            barriers
                .arrive(barrier as u32, threads as u32, self.first_thread as usize / LANES, lanes, operand(2).mask())
                .map_err(|kind| kind.in_lane(lanes.first()))?;
            if wait {
                paths.wait(Waiting { reason: Reason::Barrier(barrier as u32), lanes, ..path });
            } else {
                paths.park(path.next, lanes);
            }
        }
        Ok(())
    }

    fn complete_collectives(&mut self, isa: impl Isa, block_context: &mut BlockContext) {
        let Some(pending_collectives) = &mut self.pending_collectives else { return };
        let buffers = &mut block_context.resources.buffers;
        let mut results = buffers.take();
        let done = pending_collectives.complete(isa, self.alive, &mut results);
        let mut results = Value::Narrow(results);
        self.release(isa, block_context.job, buffers, Reason::Collective, done, &results);
        buffers.recycle(&mut results);
    }

    /// Ends the threads of `lanes`, which were running in `frame`.
    #[inline(always)]
    pub(super) fn exit(&mut self, isa: impl Isa, block_context: &mut BlockContext, mut frame: FrameId, lanes: Mask) {
        self.alive -= lanes;
        while let Some(ProgramPoint { frame: caller, .. }) = self.frames[frame].caller {
            self.free_if_empty(frame, &mut block_context.resources.buffers);
            self.frames[caller].paths.take_waiting(Reason::Call, lanes);
            frame = caller;
        }
        if !self.alive.is_empty() {
            self.complete_collectives(isa, block_context);
            self.open_warp_groups();
        }
    }
}
