//! Exposes the use of an async MMA's result before its `wgmma.wait_group`.
//!
//! An async MMA runs at once, since compilers copy its result registers before the wait. Instead, each register that
//! can hold such a result gets a companion with the number of its commit group, and any real use before that group is
//! awaited sees NaN.
//!
//! Compilers also put arithmetic on the results just before the wait, as Triton does for f16 and fp8, and the assembler
//! copes. So in the straight-line code that leads to a wait, arithmetic passes the number on, as a copy does.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{
    AsyncQueue, BasicBlock, Class, Collective, Function, Input, Inst, InstKind, IntOp, MmaHazard, Op, Reg, Sign, Space,
    Terminator, Test,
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

/// The operands whose commit groups go into an instruction's result.
fn passed_on(inst: &Inst<InstKind>, leads_to_wait: bool) -> &[Reg] {
    match copied(inst) {
        [] if leads_to_wait && matches!(inst.kind, InstKind::Compute(_)) => &inst.operands,
        operands => operands,
    }
}

/// For each instruction of `block`, and last for its terminator: whether a wait for MMAs follows before any fence.
/// `at_end` says so for the terminator.
fn leads_to_wait(block: &BasicBlock, at_end: bool) -> Vec<bool> {
    let mut leads = vec![at_end; block.body.len() + 1];
    for (index, inst) in block.body.iter().enumerate().rev() {
        leads[index] = match inst.kind {
            InstKind::WaitGroup(AsyncQueue::Mmas, _) => true,
            InstKind::AsyncMmaFence => false,
            _ => leads[index + 1],
        };
    }
    leads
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
        if !self.blocks.iter().flat_map(|block| &block.body).any(|inst| is_deferred(inst.kind)) {
            return;
        }
        let leads = self.leads_to_waits();
        let batches = self.add_companions(&leads);
        let [zero, one] = [0, 1].map(|value| self.add_input(Input::Constant(value), Class::B32));
        let mut nans = HashMap::new();
        let [committed, completed] = [(); 2].map(|()| self.add_register(Class::B32));
        let batch_of = |reg: &Reg| batches.get(reg).copied().unwrap_or(zero);
        let copy = Op::Move(Class::B32);
        let add = Op::Int(IntOp::Add, Class::B32);
        let max = Op::Int(IntOp::Max(Sign::Signed), Class::B32);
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
            for (mut inst, &leads_to_wait) in std::mem::take(&mut block.body).into_iter().zip(&leads[index]) {
                position = inst.position;
                let is_use = is_use(&inst) && passed_on(&inst, leads_to_wait).is_empty();
                for operand in inst.operands.iter_mut().filter(|reg| is_use && batches.contains_key(reg)) {
                    let is_early = self.add_register(Class::Predicate);
                    let class = self.classes[*operand];
                    let nan =
                        *nans.entry(class).or_insert_with(|| self.add_input(Input::Constant(class.ones()), class));
                    let seen = self.add_register(class);
                    let less = Op::Compare { test: Test::Less(Class::B32, Sign::Signed), negate: false };
                    emit!(less, is_early, &[completed, batch_of(operand)]);
                    body.push(Inst::new(InstKind::AsyncMmaHazard(MmaHazard::NoWait), &[], &[is_early], position));
                    emit!(Op::Select(class), seen, &[nan, *operand, is_early]);
                    *operand = seen;
                }
                for &batch in inst.results.iter().filter_map(|result| batches.get(result)) {
                    match (inst.kind, copied(&inst)) {
                        (_, [source]) => emit!(copy, batch, &[batch_of(source)]),
                        (_, [a, b]) => {
                            emit!(Op::Select(Class::B32), batch, &[batch_of(a), batch_of(b), inst.operands[2]])
                        }
                        (action, _) if is_deferred(action) => emit!(add, batch, &[committed, one]),
                        _ => {
                            let sources = passed_on(&inst, leads_to_wait).iter().filter_map(|reg| batches.get(reg));
                            let newest = sources.copied().reduce(|a, b| {
                                let newer = self.add_register(Class::B32);
                                emit!(max, newer, &[a, b]);
                                newer
                            });
                            emit!(copy, batch, &[newest.unwrap_or(zero)])
                        }
                    }
                }
                match inst.kind {
                    InstKind::CommitGroup(AsyncQueue::Mmas) => emit!(add, committed, &[committed, one]),
                    InstKind::WaitGroup(AsyncQueue::Mmas, pending) => {
                        let pending = self.add_input(Input::Constant(pending.min(1 << 30).into()), Class::B32);
                        let due = self.add_register(Class::B32);
                        emit!(Op::Int(IntOp::Sub, Class::B32), due, &[committed, pending]);
                        emit!(max, completed, &[completed, due]);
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

    /// [`leads_to_wait`] for each basic block, through the terminators that neither branch nor take data.
    fn leads_to_waits(&self) -> Vec<Vec<bool>> {
        let mut leads: Vec<_> = self.blocks.iter().map(|block| leads_to_wait(block, false)).collect();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (index, block) in self.blocks.iter().enumerate().rev() {
                let is_straight = matches!(
                    block.terminator.kind,
                    Terminator::Jump | Terminator::DebugStop | Terminator::Collective(Collective::Sync)
                );
                if is_straight && leads[block.successors[0].index()][0] && !leads[index][block.body.len()] {
                    leads[index] = leads_to_wait(block, true);
                    has_changed = true;
                }
            }
        }
        leads
    }

    /// A new register for each one that the commit group of an async MMA can be passed on to.
    fn add_companions(&mut self, leads: &[Vec<bool>]) -> BTreeMap<Reg, Reg> {
        let insts = self.blocks.iter().zip(leads).flat_map(|(block, leads)| block.body.iter().zip(leads));
        let edges = insts.flat_map(|(inst, &leads)| passed_on(inst, leads).iter().map(|&from| (from, inst.results[0])));
        let mut holders = Vec::from_iter(reachable_from(self.async_mma_results(), edges));
        holders.sort_unstable();
        holders.into_iter().map(|reg| (reg, self.add_register(Class::B32))).collect()
    }

    pub(crate) fn async_mma_results(&self) -> impl Iterator<Item = Reg> {
        let insts = self.blocks.iter().flat_map(|block| &block.body);
        insts.filter(|inst| is_deferred(inst.kind)).flat_map(|inst| inst.results.iter().copied())
    }
}
