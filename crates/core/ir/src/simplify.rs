//! Removes the copies that a front end leaves behind, and the instructions whose results nothing reads.

use crate::{BasicBlock, Class, Function, Input, Inst, InstKind, IntOp, Op, Reg};

/// The target and the source, if the instruction is a copy.
fn as_copy(inst: &Inst<InstKind>) -> Option<(Reg, Reg)> {
    matches!(inst.kind, InstKind::Compute(Op::Move(_))).then(|| (inst.results[0], inst.operands[0]))
}

/// How many instructions read and write each register.
struct Counts {
    reads: Vec<u32>,
    writes: Vec<u32>,
}

impl Counts {
    fn new(function: &Function) -> Self {
        let mut counts = Counts { reads: vec![0; function.classes.len()], writes: vec![0; function.classes.len()] };
        function.parameters.iter().for_each(|reg| counts.writes[reg.index()] += 1);
        for (operands, results) in function.blocks.iter().flat_map(BasicBlock::registers) {
            operands.iter().for_each(|reg| counts.reads[reg.index()] += 1);
            results.iter().for_each(|reg| counts.writes[reg.index()] += 1);
        }
        counts
    }
}

/// Turns `t = f(..); ..; x = t` into `x = f(..)` where nothing else needs `t`, and nothing between touches `x`.
pub(crate) fn coalesce_copies(function: &mut Function) {
    let counts = Counts::new(function);
    // Instructions are numbered across the function, from 1, so that these need no clearing between blocks.
    let mut written_at = vec![0; function.classes.len()];
    let mut touched_at = vec![0; function.classes.len()];
    let mut first = 1;
    for block in &mut function.blocks {
        let mut kept: Vec<Inst<InstKind>> = Vec::with_capacity(block.body.len());
        for inst in block.body.drain(..) {
            if let Some((target, source)) = as_copy(&inst)
                && (counts.reads[source.index()], counts.writes[source.index()]) == (1, 1)
                && let at = written_at[source.index()]
                && at >= first
                && touched_at[target.index()] <= at
                && written_at[target.index()] < at
            {
                kept[at - first].results.iter_mut().filter(|reg| **reg == source).for_each(|reg| *reg = target);
                written_at[target.index()] = at;
                touched_at[target.index()] = at;
                continue;
            }
            let at = first + kept.len();
            inst.operands.iter().chain(&inst.results).for_each(|reg| touched_at[reg.index()] = at);
            inst.results.iter().for_each(|reg| written_at[reg.index()] = at);
            kept.push(inst);
        }
        first += kept.len();
        block.body = kept;
    }
}

/// Reads the source of a copy in place of its target: anywhere if neither can change, otherwise within the block.
pub(crate) fn propagate_copies(function: &mut Function) {
    #[derive(Clone, Copy)]
    struct Copy {
        source: Reg,
        source_version: u32,
        /// The basic block in which the copy holds, or `None` if it holds everywhere.
        block: Option<usize>,
    }
    let mut counts = Counts::new(function);
    // A target that can be read before its copy has a first value of its own.
    function.unset_registers().iter().for_each(|reg| counts.writes[reg.index()] *= 2);
    let mut copies: Vec<Option<Copy>> = vec![None; function.classes.len()];
    let mut versions = vec![0u32; function.classes.len()];
    for (index, block) in function.blocks.iter_mut().enumerate() {
        let mut visit = |operands: &mut [Reg], results: &[Reg], is_copy: bool| {
            for operand in operands.iter_mut() {
                if let Some(copy) = copies[operand.index()]
                    && copy.block.is_none_or(|block| block == index)
                    && copy.source_version == versions[copy.source.index()]
                {
                    *operand = copy.source;
                }
            }
            let source = is_copy.then(|| (operands[0], versions[operands[0].index()]));
            for result in results {
                versions[result.index()] += 1;
                copies[result.index()] = source.map(|(source, source_version)| {
                    let is_fixed = counts.writes[source.index()] == 0 && counts.writes[result.index()] == 1;
                    Copy { source, source_version, block: (!is_fixed).then_some(index) }
                });
            }
        };
        for inst in &mut block.body {
            let is_copy = as_copy(inst).is_some();
            visit(&mut inst.operands, &inst.results, is_copy);
        }
        visit(&mut block.terminator.operands, &block.terminator.results, false);
    }
}

/// Turns `t = a * b + 0; r = t + c` into `r = a * b + c`, which is how most addresses are made.
pub(crate) fn fuse_wide_products(function: &mut Function) {
    let is_zero =
        |&&(reg, input): &&(Reg, Input)| input == Input::Constant(0) && function.classes[reg.index()] == Class::B64;
    let Some(&(zero, _)) = function.inputs.iter().find(is_zero) else { return };
    let reads = Counts::new(function).reads;
    // The block and the instruction of the latest write to each register.
    let mut written_at = vec![None; function.classes.len()];
    for (block, BasicBlock { body, .. }) in function.blocks.iter_mut().enumerate() {
        for index in 0..body.len() {
            let fused = |side: usize| {
                let sum = Some(&body[index])
                    .filter(|inst| inst.kind == InstKind::Compute(Op::Int(IntOp::Add, Class::B64)))?;
                let t = sum.operands[side];
                let c = sum.operands[1 - side];
                let at @ (_, inst) =
                    written_at[t.index()].filter(|&(other, _)| other == block && reads[t.index()] == 1)?;
                let mma: &Inst<InstKind> = &body[inst];
                let (InstKind::Compute(Op::WideMulAdd(_)), &[a, b, addend]) = (mma.kind, &mma.operands[..]) else {
                    return None;
                };
                let is_intact = |reg: Reg| written_at[reg.index()] < Some(at);
                (addend == zero && is_intact(a) && is_intact(b))
                    .then(|| Inst::new(mma.kind, &sum.results, &[a, b, c], sum.position))
            };
            if let Some(inst) = fused(0).or_else(|| fused(1)) {
                body[index] = inst;
            }
            body[index].results.iter().for_each(|reg| written_at[reg.index()] = Some((block, index)));
        }
    }
}

/// Removes pure instructions whose results nothing reads, and the unread results of atomics.
pub(crate) fn remove_unused(function: &mut Function) {
    let mut reads = Counts::new(function).reads;
    // Going backwards finds whole chains at once, since blocks are in topological order.
    for block in function.blocks.iter_mut().rev() {
        block.body.reverse();
        block.body.retain_mut(|inst| {
            let is_unread = inst.results.iter().all(|reg| reads[reg.index()] == 0);
            if is_unread && matches!(inst.kind, InstKind::Atomic(..)) {
                inst.results.clear();
            }
            let is_dead = is_unread && inst.kind.is_pure();
            if is_dead {
                inst.operands.iter().for_each(|reg| reads[reg.index()] -= 1);
            }
            !is_dead
        });
        block.body.reverse();
    }
    function.inputs.retain(|(reg, _)| reads[reg.index()] > 0);
}
