//! Exposes the use of an async MMA's result before its `wgmma.wait_group`.
//!
//! An async MMA runs at once, since compilers copy its result registers before the wait. Instead, each register that
//! can hold such a result gets a companion with the number of its commit group, and any real use before that group is
//! awaited sees NaN.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{
    AsyncQueue, Class, Function, Input, Inst, InstKind, IntOp, MmaHazard, Op, Reg, Sign, Space, Terminator, Test,
};

fn is_deferred(action: InstKind) -> bool {
    matches!(action, InstKind::Mma(product) if product.is_async)
}

/// The operands that an instruction only passes on.
pub(crate) fn copied(inst: &Inst<InstKind>) -> &[Reg] {
    match inst.kind {
        InstKind::Compute(Op::Move(_)) => &inst.operands,
        InstKind::Compute(Op::Select(_)) => &inst.operands[..2],
        _ => &[],
    }
}

/// Whether an instruction needs the values of its operands now.
pub(crate) fn is_use(inst: &Inst<InstKind>) -> bool {
    // Unoptimised code saves its variables on the stack, and hardware waits for that by itself.
    let is_spill = matches!(inst.kind, InstKind::Store(it) if matches!(it.space, Space::Local | Space::Generic));
    copied(inst).is_empty() && !is_deferred(inst.kind) && !is_spill
}

/// `starts`, and the registers that `edges` lead to from them. Each edge goes from its first register to its second.
pub(crate) fn reachable_from(
    starts: impl Iterator<Item = Reg>,
    edges: impl Iterator<Item = (Reg, Reg)>,
) -> HashSet<Reg> {
    let mut pending: Vec<Reg> = starts.collect();
    let mut targets = HashMap::<Reg, Vec<Reg>>::new();
    if !pending.is_empty() {
        edges.for_each(|(from, to)| targets.entry(from).or_default().push(to));
    }
    let mut reached = HashSet::new();
    while let Some(reg) = pending.pop() {
        reached.insert(reg);
        pending.extend(targets.remove(&reg).unwrap_or_default());
    }
    reached
}

impl Function {
    /// Puts a [`MmaHazard::NoWait`] before each use of a register that can hold the result of an async MMA.
    pub fn guard_async_mmas(&mut self) {
        let batches = self.add_companions();
        if batches.is_empty() {
            return;
        }
        let [zero, one, nan] = [0, 1, u32::MAX.into()].map(|value| self.add_input(Input::Constant(value), Class::B32));
        let [committed, completed] = [(); 2].map(|()| self.add_register(Class::B32));
        let batch_of = |reg: &Reg| batches.get(reg).copied().unwrap_or(zero);
        let copy = Op::Move(Class::B32);
        let add = Op::Int(IntOp::Add, Class::B32);
        let mut blocks = std::mem::take(&mut self.blocks);
        for (index, block) in blocks.iter_mut().enumerate() {
            let mut body = Vec::new();
            let mut position = block.terminator.position;
            macro_rules! emit {
                ($op:expr, $result:expr, $operands:expr) => {
                    body.push(Inst::new(InstKind::Compute($op), &[$result], $operands, position))
                };
            }
            if index == 0 {
                batches.values().copied().chain([committed, completed]).for_each(|reg| emit!(copy, reg, &[zero]));
            }
            for mut inst in std::mem::take(&mut block.body) {
                position = inst.position;
                let is_use = is_use(&inst);
                for operand in inst.operands.iter_mut().filter(|reg| is_use && batches.contains_key(reg)) {
                    let is_early = self.add_register(Class::Predicate);
                    let seen = self.add_register(Class::B32);
                    let less = Op::Compare { test: Test::Less(Class::B32, Sign::Signed), negate: false };
                    emit!(less, is_early, &[completed, batch_of(operand)]);
                    body.push(Inst::new(InstKind::AsyncMmaHazard(MmaHazard::NoWait), &[], &[is_early], position));
                    emit!(Op::Select(Class::B32), seen, &[nan, *operand, is_early]);
                    *operand = seen;
                }
                for &batch in inst.results.iter().filter_map(|result| batches.get(result)) {
                    match (inst.kind, copied(&inst)) {
                        (_, [source]) => emit!(copy, batch, &[batch_of(source)]),
                        (InstKind::Compute(op), [a, b]) => {
                            emit!(op, batch, &[batch_of(a), batch_of(b), inst.operands[2]])
                        }
                        (action, _) if is_deferred(action) => emit!(add, batch, &[committed, one]),
                        _ => emit!(copy, batch, &[zero]),
                    }
                }
                match inst.kind {
                    InstKind::CommitGroup(AsyncQueue::Mmas) => emit!(add, committed, &[committed, one]),
                    InstKind::WaitGroup(AsyncQueue::Mmas, pending) => {
                        let pending = self.add_input(Input::Constant(pending.min(1 << 30).into()), Class::B32);
                        let due = self.add_register(Class::B32);
                        emit!(Op::Int(IntOp::Sub, Class::B32), due, &[committed, pending]);
                        emit!(Op::Int(IntOp::Max(Sign::Signed), Class::B32), completed, &[completed, due]);
                    }
                    _ => {}
                }
                body.push(inst);
            }
            // The function that is called may be the one that waits.
            if matches!(&block.terminator.kind, Terminator::Call(callee) if !matches!(callee, crate::Callee::Host(_))) {
                emit!(add, committed, &[committed, one]);
                emit!(copy, completed, &[committed]);
            }
            block
                .terminator
                .results
                .iter()
                .filter_map(|result| batches.get(result))
                .for_each(|&batch| emit!(copy, batch, &[zero]));
            block.body = body;
        }
        self.blocks = blocks;
    }

    /// A new register for each one that can hold the result of an async MMA.
    fn add_companions(&mut self) -> BTreeMap<Reg, Reg> {
        let mut holders = Vec::from_iter(self.async_mma_results());
        holders.sort_unstable();
        holders.into_iter().map(|reg| (reg, self.add_register(Class::B32))).collect()
    }

    /// The results of async MMAs, and the registers that they can be copied to.
    pub(crate) fn async_mma_results(&self) -> HashSet<Reg> {
        let insts = || self.blocks.iter().flat_map(|block| &block.body);
        let results = insts().filter(|inst| is_deferred(inst.kind)).flat_map(|inst| &inst.results);
        let copies = insts().flat_map(|inst| copied(inst).iter().map(|&source| (source, inst.results[0])));
        reachable_from(results.copied(), copies)
    }
}
