//! The inner loop: runs the lanes of one frame, lowest basic block first, until some of them need the group's help.

use lanescope_ir::{BlockId, Class, InstId, Terminator};

use super::barrier::Barriers;
use super::collective;
use super::frame::Paths;
use crate::context::Context;
use crate::fault::LaneFault;
use crate::lanes::{Mask, Value};
use crate::program::{BasicBlock, Function};
use crate::simd::Isa;

/// Where and why the active lanes left the inner loop.
pub(super) struct Halt {
    pub block: BlockId,
    pub cause: Cause,
}

pub(super) enum Cause {
    /// The group has to run the basic block's terminator.
    Terminator,
    /// The lanes took a back edge to `next`, in a polling loop or after the deadline.
    BackEdge {
        next: BlockId,
    },
    Fault {
        inst: InstId,
        fault: Box<LaneFault>,
    },
}

/// What the loop needs to know of the rest of the group.
pub(super) struct Bounds {
    pub alive: Mask,
    /// The group is the whole thread block, so a barrier that all its lanes reach together completes at once.
    pub is_whole_block: bool,
    /// The instruction count at which the group must pause.
    pub deadline: u64,
}

#[inline(always)]
pub(super) fn run(
    isa: impl Isa,
    context: &mut Context,
    function: &Function,
    paths: &mut Paths,
    bounds: &Bounds,
    mut at: BlockId,
    first_inst: InstId,
) -> Halt {
    let mut skipped = first_inst.index();
    loop {
        let block = &function.blocks[at];
        for (index, inst) in block.insts.iter().enumerate().skip(std::mem::take(&mut skipped)) {
            if let Err(fault) = inst.handler.run(context, inst) {
                return Halt { block: at, cause: Cause::Fault { inst: InstId::new(index), fault } };
            }
        }
        context.progress.insts += block.insts.len() as u64 + 1;

        let registers = &mut context.registers;
        let next = match block.terminator {
            Terminator::Jump => block.next[0],
            Terminator::Branch => match registers.get(block.condition) {
                Value::Uniform(0) => block.next[1],
                Value::Predicate(condition) => {
                    let [then, otherwise] = block.next;
                    let taken = registers.active & *condition;
                    let rest = registers.active - *condition;
                    if rest.is_empty() || then == otherwise {
                        then
                    } else if taken.is_empty() {
                        otherwise
                    } else {
                        let (first, second) = if then < otherwise { (taken, rest) } else { (rest, taken) };
                        let later = then.max(otherwise);
                        paths.park(later, second);
                        registers.protected.extend(&function.blocks[later].live_in);
                        registers.protected.extend(&function.pinned);
                        registers.activate(first);
                        then.min(otherwise)
                    }
                }
                _ => block.next[0],
            },
            Terminator::Barrier { .. }
                if bounds.is_whole_block && registers.active == bounds.alive && pass_barrier(isa, context, block) =>
            {
                block.next[0]
            }
            Terminator::Collective(op)
                if collective::run_converged(isa, &mut context.registers, op, block, &bounds.alive) =>
            {
                block.next[0]
            }
            _ => return Halt { block: at, cause: Cause::Terminator },
        };

        if next <= at
            && (block.is_polling_latch && context.progress.polled || context.progress.insts >= bounds.deadline)
        {
            return Halt { block: at, cause: Cause::BackEdge { next } };
        }
        at = next;
        if paths.ready.last().is_some_and(|&(lowest, _)| lowest <= next) {
            let registers = &mut context.registers;
            paths.park(next, registers.active);
            if let Some((lowest, lanes)) = paths.ready.pop() {
                at = lowest;
                registers.activate(lanes);
                paths.protect(function, registers.protected);
            }
        }
    }
}

/// Passes a barrier that the whole thread block has reached. Returns false for one with a thread count.
#[inline(always)]
fn pass_barrier(isa: impl Isa, Context { registers, .. }: &mut Context, block: &BasicBlock) -> bool {
    let operand = |index: usize| registers.get(block.operands[index].slot);
    let (Some(barrier), Some(0)) = (operand(0).uniform(), operand(1).uniform()) else { return false };
    if let Some(result) = block.results.first() {
        let votes = (operand(2).mask() & registers.active).count();
        registers.set_uniform(isa, result.slot, Class::B32, votes.into());
    }
    Barriers::is_valid(barrier as u32, 0)
}
