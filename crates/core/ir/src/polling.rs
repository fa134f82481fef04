//! Finds the loops in which a thread may be waiting for another thread.
//!
//! Such a polling loop reads memory that other threads can change, or sleeps, and its trip count does not follow from
//! the registers that it starts with. Only there may some lanes of a warp yield to the others: after any other loop the
//! warp reconverges. This is where compilers for GPUs with independent thread scheduling put a yield.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use crate::{AtomicOp, BasicBlock, BlockId, Callee, Function, FunctionId, Inst, InstKind, Kernel, Reg, Terminator};

/// Loops are analysed until they add up to this many times their function's size. The rest count as polling, so that
/// deep nests take linear time.
const ANALYSIS_BUDGET: usize = 16;

/// The blocks of a loop, from its header to its latch.
type Loop = RangeInclusive<usize>;

impl Kernel {
    /// The latches of each function's polling loops, in order. The functions must have been optimised.
    pub fn polling_latches(&self) -> Vec<Vec<BlockId>> {
        let polling = PollingFunctions::of(self);
        self.functions.iter().map(|function| polling_latches(function, &polling)).collect()
    }
}

fn is_poll(inst: &Inst<InstKind>) -> bool {
    match inst.kind {
        InstKind::Load(access) => access.is_coherent(),
        InstKind::Atomic(_, op) => op != AtomicOp::MbarrierUpdate && !inst.results.is_empty(),
        InstKind::Sleep => true,
        _ => false,
    }
}

/// The functions that poll, themselves or in what they call.
struct PollingFunctions(HashSet<FunctionId>);

impl PollingFunctions {
    fn of(kernel: &Kernel) -> Self {
        let mut direct_callers = vec![Vec::new(); kernel.functions.len()];
        let mut indirect_callers = Vec::new();
        let mut pending = Vec::new();
        for (id, function) in (0..).map(FunctionId).zip(&kernel.functions) {
            for block in &function.blocks {
                pending.extend(block.body.iter().any(is_poll).then_some(id));
                match block.terminator.kind {
                    Terminator::Call(Callee::Direct(callee)) => direct_callers[callee.index()].push(id),
                    Terminator::Call(Callee::Indirect) => indirect_callers.push(id),
                    _ => {}
                }
            }
        }
        let mut polling = HashSet::new();
        while let Some(id) = pending.pop() {
            // Nothing calls the entry point.
            if id.index() > 0 && polling.insert(id) {
                pending.append(&mut direct_callers[id.index()]);
                pending.append(&mut indirect_callers);
            }
        }
        PollingFunctions(polling)
    }

    fn block_polls(&self, block: &BasicBlock) -> bool {
        match &block.terminator.kind {
            Terminator::Call(Callee::Direct(callee)) if self.0.contains(callee) => true,
            Terminator::Call(Callee::Indirect) if !self.0.is_empty() => true,
            _ => block.body.iter().any(is_poll),
        }
    }
}

fn polling_latches(function: &Function, polling: &PollingFunctions) -> Vec<BlockId> {
    let blocks = &function.blocks;
    let polls: Vec<usize> = (0..blocks.len()).filter(|&index| polling.block_polls(&blocks[index])).collect();
    if polls.is_empty() {
        return Vec::new();
    }
    let has_poll = |body: &Loop| {
        let first = polls.partition_point(|index| index < body.start());
        polls.get(first).is_some_and(|index| body.contains(index))
    };
    let mut budget = ANALYSIS_BUDGET * blocks.len();
    let mut may_wait = |body: &Loop| {
        budget = budget.saturating_sub(body.end() - body.start() + 1);
        budget == 0 || !is_counted(blocks, body)
    };
    let loops = loops(blocks);
    let is_reducible = are_nested(&loops);
    let found = loops.iter().filter(|body| !is_reducible || has_poll(body) && may_wait(body));
    found.map(|body| BlockId(*body.end() as u32)).collect()
}

/// The loops in the order of their latches, which puts inner ones first.
fn loops(blocks: &[BasicBlock]) -> Vec<Loop> {
    let edges = blocks.iter().enumerate().flat_map(|(from, block)| block.successors.iter().map(move |to| (from, to)));
    edges.filter(|&(from, to)| to.index() <= from).map(|(latch, header)| header.index()..=latch).collect()
}

/// Whether any two loops are disjoint or one holds the other. Otherwise a cycle may leave the blocks of its loop.
fn are_nested(loops: &[Loop]) -> bool {
    let mut outermost: Vec<&Loop> = Vec::new();
    loops.iter().all(|body| {
        while outermost.pop_if(|inner| inner.start() >= body.start()).is_some() {}
        let is_apart = outermost.last().is_none_or(|earlier| earlier.end() < body.start());
        outermost.push(body);
        is_apart
    })
}

/// Whether a loop's exits depend on nothing but arithmetic that runs in every iteration.
fn is_counted(blocks: &[BasicBlock], body: &Loop) -> bool {
    let mut sources: HashMap<Reg, Vec<Reg>> = HashMap::new();
    let mut opaque = HashSet::new();
    let mut exit_conditions = Vec::new();
    for (block, is_conditional) in blocks[body.clone()].iter().zip(conditional_blocks(blocks, body)) {
        for inst in &block.body {
            match inst.kind {
                InstKind::Compute(_) if !is_conditional => {
                    sources.entry(inst.results[0]).or_default().extend(&inst.operands)
                }
                _ => opaque.extend(inst.results.iter().copied()),
            }
        }
        opaque.extend(block.terminator.results.iter().copied());
        if block.successors.iter().any(|next| !body.contains(&next.index())) {
            if is_conditional {
                return false;
            }
            exit_conditions.extend(&block.terminator.operands);
        }
    }
    let has_exit = !exit_conditions.is_empty();
    let mut pending = exit_conditions;
    while let Some(reg) = pending.pop() {
        if opaque.contains(&reg) {
            return false;
        }
        pending.extend(sources.remove(&reg).unwrap_or_default());
    }
    has_exit
}

/// For each block of a loop, whether an iteration can skip or repeat it.
fn conditional_blocks(blocks: &[BasicBlock], body: &Loop) -> impl Iterator<Item = bool> {
    // Each edge adds 1 where the blocks that it spans start, and takes it away where they end.
    let mut changes = vec![0i32; body.end() - body.start() + 2];
    for from in body.clone() {
        for to in blocks[from].successors.iter().map(|next| next.index()).filter(|to| body.contains(to)) {
            let spanned = if to > from { from + 1..to } else { to..from + 1 };
            if (to..=from) != *body {
                changes[spanned.start - body.start()] += 1;
                changes[spanned.end - body.start()] -= 1;
            }
        }
    }
    changes.into_iter().scan(0, |edges, change| {
        *edges += change;
        Some(*edges > 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, Builder, Class, Input, IntOp, Op, Space, Strength, Test, Unit};

    fn load(builder: &mut Builder, strength: Strength) -> Reg {
        let address = builder.constant(0, Class::B32);
        let access = Access { space: Space::Shared, unit: Unit::B32, offset: 0, alignment: 4, strength };
        builder.produce(InstKind::Load(access), Class::B32, &[address])
    }

    /// Branches on whether `value` is the thread's rank.
    fn branch(builder: &mut Builder, value: Reg, targets: [BlockId; 2]) {
        let rank = builder.input(Input::ThreadRank, Class::B32);
        let is_equal = builder.compute(Op::Compare { test: Test::Equal(Class::B32), negate: false }, &[value, rank]);
        builder.terminate(Terminator::Branch, &[is_equal], &targets);
    }

    /// Adds a loop whose `body` is given a counter, and gives the value that decides the exit.
    fn repeat(builder: &mut Builder, body: impl FnOnce(&mut Builder, Reg) -> Reg) -> Reg {
        let counter = builder.register(Class::B32);
        let [header, exit] = [(); 2].map(|()| builder.new_block());
        builder.terminate(Terminator::Jump, &[], &[header]);
        builder.switch_to(header);
        let next = builder.int_with(IntOp::Add, counter, 1);
        builder.assign(counter, next);
        let value = body(builder, counter);
        branch(builder, value, [exit, header]);
        builder.switch_to(exit);
        value
    }

    /// How many polling loops an entry point has. Function 1 polls.
    fn polling_loops(build: impl FnOnce(&mut Builder) -> Reg) -> usize {
        let mut entry = Builder::new("entry");
        build(&mut entry);
        let mut callee = Builder::new("callee");
        load(&mut callee, Strength::Volatile);
        let mut kernel = Kernel { functions: vec![entry.finish(), callee.finish()], ..Kernel::default() };
        kernel.functions.iter_mut().for_each(Function::optimize);
        kernel.polling_latches()[0].len()
    }

    #[test]
    fn a_loop_polls_if_its_exit_depends_on_a_coherent_load() {
        assert_eq!(polling_loops(|builder| repeat(builder, |builder, _| load(builder, Strength::Volatile))), 1);
        assert_eq!(polling_loops(|builder| repeat(builder, |builder, _| load(builder, Strength::Weak))), 0);
    }

    #[test]
    fn a_counted_loop_does_not_poll_whatever_it_reads() {
        let body = |builder: &mut Builder, counter| {
            load(builder, Strength::Volatile);
            counter
        };
        assert_eq!(polling_loops(|builder| repeat(builder, body)), 0);
    }

    #[test]
    fn a_plain_loop_does_not_poll_inside_one_that_does() {
        let outer = |builder: &mut Builder, _| {
            let flag = load(builder, Strength::Volatile);
            repeat(builder, |builder, _| load(builder, Strength::Weak));
            flag
        };
        assert_eq!(polling_loops(|builder| repeat(builder, outer)), 1);
    }

    #[test]
    fn an_exit_can_depend_on_a_poll_through_a_branch() {
        let body = |builder: &mut Builder, counter| {
            let [then, join] = [(); 2].map(|()| builder.new_block());
            let is_done = builder.register(Class::B32);
            let flag = load(builder, Strength::Volatile);
            branch(builder, flag, [then, join]);
            builder.switch_to(then);
            builder.assign(is_done, counter);
            builder.terminate(Terminator::Jump, &[], &[join]);
            builder.switch_to(join);
            is_done
        };
        assert_eq!(polling_loops(|builder| repeat(builder, body)), 1);
    }

    #[test]
    fn a_callee_can_poll_for_the_loop() {
        for callee in [Callee::Direct(FunctionId(1)), Callee::Indirect] {
            let body = |builder: &mut Builder, _| {
                let result = builder.register(Class::B32);
                builder.split_block(Terminator::Call(callee), &[result], &[]);
                result
            };
            assert_eq!(polling_loops(|builder| repeat(builder, body)), 1);
        }
    }
}
