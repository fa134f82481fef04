//! Exposes the use of an async MMA's result before its `wgmma.wait_group`.
//!
//! An async MMA runs at once, since compilers copy its result registers before the wait. Instead, each register that
//! can hold such a result gets a companion with the number of its commit group, and any real use before that group is
//! awaited sees NaN.

use std::collections::HashMap;

use crate::{AsyncQueue, Class, Function, Input, Inst, InstKind, IntOp, Op, Reg, Sign, Space, Terminator, Test};

fn is_deferred(action: InstKind) -> bool {
    matches!(action, InstKind::Mma(product) if product.is_async)
}

/// The operands that an instruction only passes on.
fn copied(inst: &Inst<InstKind>) -> &[Reg] {
    match inst.kind {
        InstKind::Compute(Op::Move(_)) => &inst.operands,
        InstKind::Compute(Op::Select(_)) => &inst.operands[..2],
        _ => &[],
    }
}

impl Function {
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
                let mut all: Vec<Reg> = batches.values().copied().chain([committed, completed]).collect();
                all.sort_unstable();
                all.into_iter().for_each(|reg| emit!(copy, reg, &[zero]));
            }
            for mut inst in std::mem::take(&mut block.body) {
                position = inst.position;
                // Unoptimised code saves its variables on the stack, and hardware waits for that by itself.
                let is_spill =
                    matches!(inst.kind, InstKind::Store(it) if matches!(it.space, Space::Local | Space::Generic));
                let is_use = copied(&inst).is_empty() && !is_deferred(inst.kind) && !is_spill;
                for operand in inst.operands.iter_mut().filter(|reg| is_use && batches.contains_key(reg)) {
                    let is_early = self.add_register(Class::Predicate);
                    let seen = self.add_register(Class::B32);
                    let less = Op::Compare { test: Test::Less(Class::B32, Sign::Signed), negate: false };
                    emit!(less, is_early, &[completed, batch_of(operand)]);
                    body.push(Inst::new(InstKind::AsyncMmaHazard, &[], &[is_early], position));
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

    /// A new register for each one that the result of an async MMA can be copied to.
    fn add_companions(&mut self) -> HashMap<Reg, Reg> {
        let insts = || self.blocks.iter().flat_map(|block| &block.body);
        let mut holders: Vec<Reg> =
            insts().filter(|inst| is_deferred(inst.kind)).flat_map(|inst| inst.results.clone()).collect();
        let mut targets = HashMap::<Reg, Vec<Reg>>::new();
        let mut companions = HashMap::new();
        for inst in insts().take_while(|_| !holders.is_empty()) {
            copied(inst).iter().for_each(|&source| targets.entry(source).or_default().push(inst.results[0]));
        }
        while let Some(reg) = holders.pop() {
            companions.entry(reg).or_insert_with(|| self.add_register(Class::B32));
            holders.extend(targets.remove(&reg).unwrap_or_default());
        }
        companions
    }
}
