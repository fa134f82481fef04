//! Exposes an async MMA that lacks its `wgmma.fence`.
//!
//! PTX asks for the fence before a warpgroup's first MMA, and between any access to a register and an MMA that has that
//! register in its accumulator or in A. Only a chain of MMAs of one shape may share an accumulator without it.
//!
//! Compilers move copies and arithmetic across the fence, and the assembler copes. So a value counts as being as old as
//! the newest of its sources that cannot move: loads from shared memory, and the results of async MMAs.
//!
//! Each register on the way from such a source to an MMA gets a companion with a *stamp*. The stamp's upper bits hold
//! the number of fences that had run before the source. Its low bits hold the shape of the MMA whose untouched result
//! the register is, or else [`TOUCHED`].

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::async_mma::{copied, is_use, reachable_from};
use crate::{
    Callee, Class, Function, Input, Inst, InstKind, IntOp, Mma, MmaHazard, Op, Position, Reg, Sign, Space, Terminator,
    Test,
};

/// The low bits of a stamp. The value is above that of any shape.
const TOUCHED: u64 = 63;
/// What each fence adds to the stamps of later values.
const FENCE_STEP: u64 = TOUCHED + 1;
const MAX: Op = Op::Int(IntOp::Max(Sign::Unsigned), Class::B32);
const OR: Op = Op::Int(IntOp::Or, Class::B32);
const COPY: Op = Op::Move(Class::B32);

/// Whether a function can be entered with a fence already run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionRole {
    Kernel,
    Callee,
}

/// The registers of an async MMA that the fence orders.
struct Fragments<'a> {
    mma: Mma,
    a: &'a [Reg],
    accumulator: &'a [Reg],
}

impl<'a> Fragments<'a> {
    fn of(inst: &'a Inst<InstKind>) -> Option<Self> {
        let InstKind::Mma(mma @ Mma { is_async: true, .. }) = inst.kind else { return None };
        let [a, b, c, _] = mma.registers();
        Some(Fragments { mma, a: &inst.operands[..a], accumulator: &inst.operands[a + b..][..c] })
    }
}

fn is_source(inst: &Inst<InstKind>) -> bool {
    matches!(inst.kind, InstKind::Load(access) if access.space == Space::Shared) || Fragments::of(inst).is_some()
}

/// The operands whose values go into the result of a computation. The condition of a select does not.
fn data_operands(inst: &Inst<InstKind>) -> &[Reg] {
    match inst.kind {
        InstKind::Compute(Op::Select(_)) => copied(inst),
        InstKind::Compute(_) => &inst.operands,
        _ => &[],
    }
}

impl Function {
    /// Puts a [`MmaHazard::NoFence`] before each async MMA.
    pub fn guard_async_mma_fences(&mut self, role: FunctionRole) {
        let insts = self.blocks.iter().flat_map(|block| &block.body);
        let copies = insts.flat_map(|inst| copied(inst).iter().map(|&source| (source, inst.results[0])));
        let mma_results = reachable_from(self.async_mma_results(), copies);
        if mma_results.is_empty() {
            return;
        }
        let stamps = self.registers_to_stamp().into_iter().map(|reg| (reg, self.add_register(Class::B32))).collect();
        let now = self.add_register(Class::B32);
        let mut blocks = std::mem::take(&mut self.blocks);
        let mut stamper = Stamper {
            function: self,
            stamps,
            mma_results,
            now,
            constants: HashMap::new(),
            body: Vec::new(),
            position: blocks[0].terminator.position,
        };
        stamper.start(role);
        for block in &mut blocks {
            std::mem::take(&mut block.body).into_iter().for_each(|inst| stamper.rewrite(inst));
            stamper.position = block.terminator.position;
            // The function that is called may be the one that fences.
            if matches!(&block.terminator.kind, Terminator::Call(callee) if !matches!(callee, Callee::Host(_))) {
                stamper.count_fence();
            }
            let zero = stamper.constant(0);
            stamper.set_stamps(&block.terminator.results, zero);
            block.body = std::mem::take(&mut stamper.body);
        }
        self.blocks = blocks;
    }

    /// The registers that are computed from a source, and that go into the fragments of an async MMA.
    fn registers_to_stamp(&self) -> Vec<Reg> {
        let insts = || self.blocks.iter().flat_map(|block| &block.body);
        let edges = || insts().flat_map(|inst| data_operands(inst).iter().map(|&operand| (operand, inst.results[0])));
        let sources = insts().filter(|inst| is_source(inst)).flat_map(|inst| &inst.results);
        let fragments = insts().filter_map(Fragments::of).flat_map(|it| it.a.iter().chain(it.accumulator));
        let computed = reachable_from(sources.copied(), edges());
        let needed = reachable_from(fragments.copied(), edges().map(|(operand, result)| (result, operand)));
        let mut registers: Vec<Reg> = computed.intersection(&needed).copied().collect();
        registers.sort_unstable();
        registers
    }
}

/// Rewrites a function's instructions, one after another.
struct Stamper<'a> {
    function: &'a mut Function,
    /// The companion of each register that has one.
    stamps: BTreeMap<Reg, Reg>,
    /// The registers that can hold the untouched result of an async MMA.
    mma_results: HashSet<Reg>,
    /// Holds the least stamp of a value that is newer than the latest fence.
    now: Reg,
    constants: HashMap<u64, Reg>,
    /// The rewritten instructions of the current basic block.
    body: Vec<Inst<InstKind>>,
    position: Position,
}

impl Stamper<'_> {
    /// Every stamp starts as 0. In a kernel so does `now`, which makes any MMA before the first fence a hazard.
    fn start(&mut self, role: FunctionRole) {
        let zero = self.constant(0);
        for stamp in self.stamps.values().copied().chain([self.now]).collect::<Vec<_>>() {
            self.assign(stamp, COPY, &[zero]);
        }
        if role == FunctionRole::Callee {
            self.count_fence();
        }
    }

    fn rewrite(&mut self, inst: Inst<InstKind>) {
        self.position = inst.position;
        if inst.kind == InstKind::AsyncMmaFence {
            self.count_fence();
        } else if let Some(fragments) = Fragments::of(&inst) {
            let untouched = self.with_low_bits(self.now, fragments.mma.tiles.into());
            self.add_hazard(&fragments, untouched);
            self.set_stamps(&inst.results, untouched);
        } else {
            if is_use(&inst) {
                self.touch(&inst.operands);
            }
            if inst.results.iter().any(|result| self.stamps.contains_key(result)) {
                let stamp = self.stamp_of_results(&inst);
                self.set_stamps(&inst.results, stamp);
            }
        }
        self.body.push(inst);
    }

    fn stamp_of_results(&mut self, inst: &Inst<InstKind>) -> Reg {
        if is_source(inst) {
            return self.with_low_bits(self.now, TOUCHED);
        }
        // A use has already touched its operands, so arithmetic gives a touched result.
        let stamps = self.stamps_of(data_operands(inst));
        self.newest(stamps)
    }

    /// An accumulator whose stamp is `untouched` continues a chain of MMAs of one shape, and needs no fence.
    fn add_hazard(&mut self, fragments: &Fragments, untouched: Reg) {
        let zero = self.constant(0);
        let mut stamps = self.stamps_of(fragments.a);
        for stamp in self.stamps_of(fragments.accumulator) {
            let equal = Op::Compare { test: Test::Equal(Class::B32), negate: false };
            let is_chained = self.compute(Class::Predicate, equal, &[stamp, untouched]);
            stamps.push(self.compute(Class::B32, Op::Select(Class::B32), &[zero, stamp, is_chained]));
        }
        let newest = self.newest(stamps);
        let not_less = Op::Compare { test: Test::Less(Class::B32, Sign::Unsigned), negate: true };
        let is_unfenced = self.compute(Class::Predicate, not_less, &[newest, self.now]);
        self.body.push(Inst::new(InstKind::AsyncMmaHazard(MmaHazard::NoFence), &[], &[is_unfenced], self.position));
    }

    fn count_fence(&mut self) {
        let step = self.constant(FENCE_STEP);
        self.assign(self.now, Op::Int(IntOp::Add, Class::B32), &[self.now, step]);
    }

    fn touch(&mut self, registers: &[Reg]) {
        let touched = self.constant(TOUCHED);
        for reg in registers {
            if let Some(&stamp) = self.stamps.get(reg).filter(|_| self.mma_results.contains(reg)) {
                self.assign(stamp, OR, &[stamp, touched]);
            }
        }
    }

    fn stamps_of(&self, registers: &[Reg]) -> Vec<Reg> {
        registers.iter().filter_map(|reg| self.stamps.get(reg).copied()).collect()
    }

    fn set_stamps(&mut self, registers: &[Reg], value: Reg) {
        self.stamps_of(registers).into_iter().for_each(|stamp| self.assign(stamp, COPY, &[value]));
    }

    fn newest(&mut self, stamps: Vec<Reg>) -> Reg {
        let newest = stamps.into_iter().reduce(|a, b| self.compute(Class::B32, MAX, &[a, b]));
        newest.unwrap_or_else(|| self.constant(0))
    }

    fn with_low_bits(&mut self, stamp: Reg, bits: u64) -> Reg {
        let bits = self.constant(bits);
        self.compute(Class::B32, OR, &[stamp, bits])
    }

    fn constant(&mut self, value: u64) -> Reg {
        *self.constants.entry(value).or_insert_with(|| self.function.add_input(Input::Constant(value), Class::B32))
    }

    fn compute(&mut self, class: Class, op: Op, operands: &[Reg]) -> Reg {
        let result = self.function.add_register(class);
        self.assign(result, op, operands);
        result
    }

    fn assign(&mut self, result: Reg, op: Op, operands: &[Reg]) {
        self.body.push(Inst::new(InstKind::Compute(op), &[result], operands, self.position));
    }
}
