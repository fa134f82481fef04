//! Plans a loop in which each lane reads along a row of its own, as in a sparse matrix-vector product.
//!
//! In vectors that takes a gather for each load, and as many iterations as the longest row has. But if the loop stores
//! nothing, the lanes cannot tell in which order they run, so each runs the whole loop in scalar registers.

use std::sync::Arc;

use lanescope_ir::{
    Access, Class, FloatOp, Format, Inst, InstId, InstKind, IntOp, Op, Reg, Rounding, Sign, Space, Terminator, Test,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Planner;
use crate::form::{Affine, Form, ZERO_TABLE};
use crate::frame::{FrameOffset, Location, Owner, home_size};
use crate::graph::Kind;
use crate::item::{BlockEnd, Item, Scalar, ScalarOp};
use crate::request::{Addresses, Guard};
use crate::scalar_loop::{Array, FLOAT_REGISTERS, INTEGER_REGISTERS, Operand, ScalarInst, ScalarLoop};

/// A pointer that moves further than this in an iteration is not moving along a row.
const LONGEST_STRIDE: u64 = 64;
/// With more instructions than this for each load, vectors win.
const INSTS_PER_LOAD: usize = 5;

/// Translates the loop's body, and gives each value a machine register for as long as it is needed.
struct Translator<'a> {
    body: &'a [Inst<InstKind>],
    /// The registers that are carried to the next iteration, or out of the loop.
    carried: FxHashSet<Reg>,
    floats: FxHashSet<Reg>,
    locations: FxHashMap<Reg, Operand>,
    /// The free integer registers, and the free float registers.
    free: [Vec<u8>; 2],
    insts: Vec<ScalarInst>,
    checked: Vec<CheckedAddress>,
}

/// An address whose check serves several loads.
struct CheckedAddress {
    address: Reg,
    /// The index of the check in `Translator::insts`.
    check: usize,
    /// The machine register that holds the host's address.
    pointer: u8,
    /// The index in the body of the last load from the address.
    last_load: usize,
}

/// Whether the result advances when an operand does. A scalar loop never yields, so it must not poll one address.
fn advances(kind: InstKind) -> bool {
    use IntOp::{Add, Mul, MulAdd, ShiftLeft, Sub};
    let InstKind::Compute(op) = kind else { return false };
    matches!(op, Op::Move(_) | Op::Extend(_) | Op::WideMulAdd(_) | Op::Int(Add | Sub | Mul | MulAdd | ShiftLeft, _))
}

impl Planner<'_, '_> {
    /// Plans the whole block as a scalar loop, if it fits one.
    pub(super) fn scalar_loop(&mut self) -> Option<BlockEnd> {
        let body = &self.block.body[..];
        let terminator = &self.block.terminator;
        let again = self.block.successors.iter().position(|&next| next == self.block_id)?;
        let has_exit = terminator.kind == Terminator::Branch && self.block.successors[0] != self.block.successors[1];
        if !has_exit || !self.reads_along_rows() {
            return None;
        }
        let exit = self.edge(1 - again);
        let written = body.iter().flat_map(|inst| &inst.results).copied().collect::<FxHashSet<_>>();
        let is_float = |inst: &&Inst<InstKind>| matches!(inst.kind, InstKind::Compute(Op::Float { .. }));
        let live_out = self.unit.live(exit.target);
        let mut translator = Translator {
            body,
            carried: written
                .iter()
                .copied()
                .filter(|reg| self.forms.contains_key(reg) || live_out.contains(reg))
                .collect(),
            floats: body
                .iter()
                .filter(is_float)
                .flat_map(|inst| inst.operands.iter().chain(&inst.results))
                .copied()
                .collect(),
            locations: FxHashMap::default(),
            free: [
                (0..INTEGER_REGISTERS).collect(),
                (INTEGER_REGISTERS..INTEGER_REGISTERS + FLOAT_REGISTERS).collect(),
            ],
            insts: Vec::new(),
            checked: Vec::new(),
        };
        let mut read: Vec<Reg> =
            body.iter().flat_map(|inst| &inst.operands).chain(&translator.carried).copied().collect();
        read.sort_unstable();
        read.dedup();
        let mut before = Vec::new();
        let mut after = Vec::new();
        let mut results = Vec::new();
        for reg in read {
            let class = self.unit.class(reg);
            let start = if written.contains(&reg) && !self.forms.contains_key(&reg) {
                None
            } else {
                Some(self.lane_operand(reg)?)
            };
            if !translator.carried.contains(&reg) {
                translator.locations.extend(start.map(|start| (reg, start)));
                continue;
            }
            if class == Class::Predicate {
                return None;
            }
            let register = translator.define(reg)?;
            let is_wide = class == Class::B64;
            before.extend(start.map(|from| ScalarInst::Move { to: register, from, is_wide }));
            if live_out.contains(&reg) {
                let home = self.unit.layout.temporary(home_size(class));
                after.push(ScalarInst::StoreLane { from: register, home, is_wide });
                results.push((reg, home));
            }
        }
        for (index, inst) in body.iter().enumerate() {
            match inst.kind {
                InstKind::Compute(op) => translator.compute(op, inst)?,
                InstKind::Load(access) => translator.load(access, index, self)?,
                _ => return None,
            }
            translator.release(index, terminator.operands[0]);
        }
        let Operand::Register(condition) = *translator.locations.get(&terminator.operands[0])? else { return None };

        self.end_loop();
        let misses = self.unit.layout.temporary(8);
        let insts = [before, translator.insts, after];
        let scalar_loop =
            ScalarLoop { insts, again: (condition, again == 0), lanes: self.active, range: self.lanes.ends()?, misses };
        self.items.push(Item::ScalarLoop(scalar_loop, Arc::clone(&self.snapshot)));
        self.forms.retain(|reg, _| live_out.contains(reg));
        for (reg, home) in results {
            let value = self.read(Location::Frame(home), self.unit.class(reg));
            let last = body.iter().rfind(|inst| inst.results.contains(&reg));
            let value = if last.as_ref().is_some_and(is_float) { self.mark_host_nans(value) } else { value };
            self.define(reg, Form::InVector(value));
        }
        Some(BlockEnd::Jump(exit))
    }

    /// Whether a load follows a per-lane pointer that advances a little in each iteration, and all other loads would be
    /// gathers too.
    fn reads_along_rows(&self) -> bool {
        let body = &self.block.body;
        let is_small = |reg: &Reg| {
            let constant = self.unit.inputs.get(reg).and_then(Affine::as_constant);
            constant.is_some_and(|stride| (1..=LONGEST_STRIDE).contains(&stride))
        };
        let is_stride = |inst: &&Inst<InstKind>| {
            matches!(inst.kind, InstKind::Compute(Op::Int(IntOp::Add, _)))
                && inst.operands[0] == inst.results[0]
                && is_small(&inst.operands[1])
        };
        let homes = self.forms.iter().filter(|(_, form)| matches!(form, Form::InFrame(_)));
        // For each register that differs from lane to lane in no pattern, whether it advances.
        let mut scattered: FxHashMap<Reg, bool> =
            homes.map(|(&reg, _)| (reg, body.iter().filter(is_stride).any(|inst| inst.results[0] == reg))).collect();
        let mut loads = 0;
        let mut has_advancing_load = false;
        for inst in body {
            let from = inst.operands.iter().filter_map(|reg| scattered.get(reg).copied()).max();
            let is_load = matches!(inst.kind, InstKind::Load(_));
            if is_load {
                let Some(is_advancing) = from else { return false };
                loads += 1;
                has_advancing_load |= is_advancing;
            }
            for &reg in &inst.results {
                if let Some(is_advancing) = from {
                    scattered.insert(reg, is_advancing && advances(inst.kind));
                } else {
                    scattered.remove(&reg);
                }
            }
        }
        has_advancing_load && body.len() <= INSTS_PER_LOAD * loads
    }

    /// Where one lane finds its value of a register.
    fn lane_operand(&mut self, reg: Reg) -> Option<Operand> {
        let class = Some(self.unit.class(reg)).filter(|&class| class != Class::Predicate)?;
        let is_wide = class == Class::B64;
        Some(match self.form(reg) {
            Form::InFrame(home) => Operand::Lane { home, is_wide },
            Form::Affine(affine) if affine.is_uniform() => match self.base(class, affine) {
                Scalar::InFrame(cell) => Operand::Fixed(Location::Frame(cell), None),
                Scalar::Constant(value) => Operand::Fixed(Location::Pool(self.unit.pool.add(&[value])), Some(value)),
            },
            _ => {
                let home = self.unit.layout.temporary(home_size(class));
                let value = self.operand(reg);
                for (chunk_address, part) in self.part_addresses(Location::Frame(home), class).zip(value.parts()) {
                    self.graph.add(Kind::Store { chunk_address, size: 4 }, &[part]);
                }
                Operand::Lane { home, is_wide }
            }
        })
    }

    fn lane_guard(&mut self, access: Access, inst: InstId) -> (Guard, FrameOffset) {
        let cache = self.unit.layout.of(Owner::WindowCache(self.block_id, inst));
        let cell = self.unit.layout.temporary(8);
        let addresses = Addresses::Linear {
            cell: Some(cell),
            table: Arc::clone(self.unit.tables.get(ZERO_TABLE)),
            range: (0, 0),
            ascends: true,
        };
        let Access { space, offset, alignment, unit, .. } = access;
        let lanes = self.active;
        let guard = Guard {
            cache,
            space,
            is_write: false,
            prefetches: false,
            anchor: offset as u64,
            alignment,
            reach: (0, unit.size().into()),
            lanes,
            addresses,
        };
        (guard, cell)
    }
}

impl Translator<'_> {
    fn define(&mut self, reg: Reg) -> Option<u8> {
        if let Some(&Operand::Register(register)) = self.locations.get(&reg) {
            return Some(register);
        }
        let register = self.free[usize::from(self.floats.contains(&reg))].pop()?;
        self.locations.insert(reg, Operand::Register(register));
        Some(register)
    }

    /// Frees the registers that nothing needs after instruction `index`.
    fn release(&mut self, index: usize, condition: Reg) {
        let inst = &self.body[index];
        let later = &self.body[index + 1..];
        for reg in inst.operands.iter().chain(&inst.results) {
            let is_needed =
                *reg == condition || self.carried.contains(reg) || later.iter().any(|next| next.operands.contains(reg));
            if let (Some(&Operand::Register(register)), false) = (self.locations.get(reg), is_needed) {
                self.locations.remove(reg);
                self.free[usize::from(register >= INTEGER_REGISTERS)].push(register);
            }
        }
        let finished = self.checked.extract_if(.., |checked| checked.last_load == index);
        self.free[0].extend(finished.map(|checked| checked.pointer));
    }

    fn compute(&mut self, op: Op, inst: &Inst<InstKind>) -> Option<()> {
        let operands: Vec<Operand> =
            inst.operands.iter().map(|reg| self.locations.get(reg).copied()).collect::<Option<_>>()?;
        let to = self.define(inst.results[0])?;
        if let Op::Float {
            op,
            format: format @ (Format::F32 | Format::F64),
            rounding: Rounding::Nearest,
            flush: false,
        } = op
        {
            if !matches!(op, FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::MulAdd) {
                return None;
            }
            self.insts.push(ScalarInst::Float { op, is_wide: format == Format::F64, to, operands });
            return Some(());
        }
        let is_integer = |operand: &Operand| !matches!(*operand, Operand::Register(INTEGER_REGISTERS..));
        if to >= INTEGER_REGISTERS || !operands.iter().all(is_integer) {
            return None;
        }
        // The result is computed in its own register, unless that would overwrite an operand too soon.
        let sum = if operands[1..].contains(&Operand::Register(to)) { Operand::SCRATCH } else { to };
        let constant = |index: usize| if let Operand::Fixed(_, value) = operands[index] { value } else { None };
        let (class, ops): (Class, &[ScalarOp]) = match op {
            Op::Move(class) => (class, &[]),
            Op::LowWord | Op::Extend(_) | Op::WideMulAdd(_) => (Class::B32, &[]),
            Op::Int(IntOp::Add, class) => (class, &[ScalarOp::Add]),
            Op::Int(IntOp::Sub, class) => (class, &[ScalarOp::Sub]),
            Op::Int(IntOp::Mul, class) => (class, &[ScalarOp::Mul]),
            Op::Int(IntOp::MulAdd, class) => (class, &[ScalarOp::Mul, ScalarOp::Add]),
            Op::Int(IntOp::And, class) => (class, &[ScalarOp::And]),
            Op::Int(IntOp::Or, class) => (class, &[ScalarOp::Or]),
            Op::Int(IntOp::Xor, class) => (class, &[ScalarOp::Xor]),
            Op::Int(IntOp::ShiftLeft, class) if constant(1)? < 32 => (class, &[ScalarOp::ShiftLeft]),
            Op::Compare { test: test @ (Test::Equal(class) | Test::Less(class, _)), negate } => {
                let op = if let Test::Less(_, sign) = test { ScalarOp::Less(sign) } else { ScalarOp::Equal };
                self.insts.push(ScalarInst::Compare {
                    op,
                    negate,
                    is_wide: class == Class::B64,
                    to,
                    a: operands[0],
                    b: operands[1],
                });
                return Some(());
            }
            _ => return None,
        };
        let is_wide = class == Class::B64;
        let from = operands[0];
        self.insts.extend(match op {
            Op::Extend(Sign::Signed) | Op::WideMulAdd(Sign::Signed) => Some(ScalarInst::SignExtend { to: sum, from }),
            _ => (from != Operand::Register(sum) || ops.is_empty()).then_some(ScalarInst::Move {
                to: sum,
                from,
                is_wide,
            }),
        });
        if let Op::WideMulAdd(_) = op {
            constant(1).filter(|&factor| factor < 1 << 31)?;
            let sequence = [ScalarOp::Mul, ScalarOp::Add].into_iter().zip(&operands[1..]);
            self.insts.extend(sequence.map(|(op, &by)| ScalarInst::Integer { op, is_wide: true, to: sum, by }));
        }
        self.insts.extend(ops.iter().zip(&operands[1..]).map(|(&op, &by)| ScalarInst::Integer {
            op,
            is_wide,
            to: sum,
            by,
        }));
        self.insts.extend((sum != to).then_some(ScalarInst::Move { to, from: Operand::Register(sum), is_wide: true }));
        Some(())
    }

    /// The index and the array, if the last three instructions compute `address` as that of an array's element.
    fn element(&self, address: Operand, guard: &Guard, planner: &mut Planner) -> Option<(u8, Array)> {
        let [
            ScalarInst::SignExtend { to: extended, from: Operand::Register(index) },
            ScalarInst::Integer {
                op: ScalarOp::Mul,
                to: scaled,
                by: Operand::Fixed(_, Some(stride @ (1 | 2 | 4 | 8))),
                is_wide: true,
            },
            ScalarInst::Integer { op: ScalarOp::Add, to: sum, by: Operand::Fixed(start, _), is_wide: true },
        ] = *self.insts.last_chunk()?
        else {
            return None;
        };
        let Guard { cache, alignment, anchor, .. } = *guard;
        let is_chain = [extended, scaled, sum].map(Operand::Register) == [address; 3];
        (is_chain && anchor == 0 && u64::from(alignment) <= stride).then(|| {
            (index, Array { start, stride: stride as u8, cache, alignment, bounds: planner.unit.layout.temporary(16) })
        })
    }

    fn load(&mut self, access: Access, index: usize, planner: &mut Planner) -> Option<()> {
        let inst = &self.body[index];
        let size = access.unit.size();
        let address = inst.operands[0];
        let is_plain = matches!(access.space, Space::Global | Space::Generic) && !access.is_coherent();
        if !is_plain || inst.results.len() != 1 || access.offset.unsigned_abs() >= 1 << 16 {
            return None;
        }
        let (check_index, pointer) = match self.checked.iter().find(|checked| checked.address == address) {
            Some(checked) => (checked.check, checked.pointer),
            None => {
                let unchanged = self.body[index..].iter().position(|inst| inst.results.contains(&address));
                let sequence = &self.body[..unchanged.map_or(self.body.len(), |count| index + count + 1)];
                let last = sequence
                    .iter()
                    .rposition(|inst| matches!(inst.kind, InstKind::Load(_)) && inst.operands[0] == address)?;
                let from = *self.locations.get(&address)?;
                let to = self.free[0].pop()?;
                let (guard, cell) = planner.lane_guard(access, InstId::new(index));
                if matches!(from, Operand::Register(INTEGER_REGISTERS..)) {
                    return None;
                }
                let is_only_loaded = !self.carried.contains(&address)
                    && self.body[index..]
                        .iter()
                        .all(|inst| !inst.operands.contains(&address) || matches!(inst.kind, InstKind::Load(_)));
                let element = self.element(from, &guard, planner).filter(|_| is_only_loaded);
                self.insts.push(ScalarInst::Check { to, from, guard, cell });
                if let Some((index, array)) = element {
                    let general = self.insts.split_off(self.insts.len() - 4);
                    self.insts.push(ScalarInst::Element { to, index, array, general });
                }
                let check_index = self.insts.len() - 1;
                self.checked.push(CheckedAddress { address, check: check_index, pointer: to, last_load: last });
                self.insts.extend(self.carried.contains(&address).then_some(ScalarInst::Prefetch(to)));
                (check_index, to)
            }
        };
        let check = match &mut self.insts[check_index] {
            ScalarInst::Element { general, .. } => general.last_mut()?,
            check => check,
        };
        let ScalarInst::Check { guard, .. } = check else { return None };
        let offset = access.offset - guard.anchor as i64;
        let is_aligned = access.alignment <= guard.alignment && offset % i64::from(access.alignment) == 0;
        if guard.space != access.space || !is_aligned {
            return None;
        }
        guard.reach = (guard.reach.0.min(offset), guard.reach.1.max(offset + i64::from(size)));
        let to = self.define(inst.results[0]).filter(|&to| to < INTEGER_REGISTERS || size >= 4)?;
        self.insts.push(ScalarInst::Load { to, pointer, offset: offset as i32, size: size as u8 });
        Some(())
    }
}
