//! Operations on [`Affine`] values, which cost at most a few scalar instructions for the whole group.
//!
//! Such a value is the sum of a run-time scalar (held in a *cell* of the frame), a constant addend, and a *table* with
//! a constant offset for each lane. Only the scalar needs code: the compiler computes the other two.

use std::sync::Arc;

use lanescope_ir::{Class, Inst, InstKind, IntOp, Op, Sign, Test};

use super::Planner;
use crate::form::{Affine, Form, ZERO_TABLE};
use crate::item::{Item, Scalar, ScalarOp, ValueRange};

impl Planner<'_, '_> {
    /// The operand that `op` simplifies to, if any, as for `x + 0`.
    pub(super) fn simplified_operand(&self, op: Op, forms: &[Form]) -> Option<usize> {
        // With an identity element the result is the other operand. With an absorbing element it is that element.
        let other_if_identity = |value: u64| (0..2).find(|&side| forms[1 - side].as_constant() == Some(value));
        let absorbing = |value: u64| other_if_identity(value).map(|side| 1 - side);
        match op {
            Op::Move(_) => Some(0),
            Op::Select(_) => forms[2].as_constant().map(|condition| usize::from(condition == 0)),
            Op::Int(IntOp::And, class) => other_if_identity(class.ones()).or_else(|| absorbing(0)),
            Op::Int(IntOp::Or, class) => other_if_identity(0).or_else(|| absorbing(class.ones())),
            Op::Int(IntOp::Xor | IntOp::Add, _) => other_if_identity(0),
            _ => None,
        }
    }

    /// Plans `op` on affine operands, if its result is affine too.
    pub(super) fn plan_affine(&mut self, op: Op, inst: &Inst<InstKind>, operands: &[Affine]) -> Option<Affine> {
        // Adding tables here is cheaper than asking the host to fold.
        let is_sum = matches!(op, Op::Int(IntOp::Add | IntOp::Sub, _));
        if !is_sum && operands.iter().all(|operand| operand.cell.is_none()) {
            return self.fold(inst, operands);
        }
        let is_uniform = operands.iter().all(Affine::is_uniform);
        Some(match (op, operands) {
            (Op::Int(IntOp::Add, class), &[a, b]) => self.sum(class, a, b),
            (Op::Int(IntOp::Sub, class), &[a, b]) => {
                let negative = self.scale(class, b, u64::MAX);
                self.sum(class, a, negative)
            }
            (Op::Int(IntOp::Mul, class), &[a, b]) => self.product(class, a, b)?,
            (Op::Int(IntOp::MulAdd, class), &[a, b, c]) => {
                self.product(class, a, b).map(|product| self.sum(class, product, c))?
            }
            (Op::Int(IntOp::ShiftLeft, class), &[a, count]) if count.as_constant().is_some() => {
                self.scale(class, a, 1u64.unbounded_shl(count.addend as u32))
            }
            (Op::Int(IntOp::Xor, class), &[a, b])
                if class != Class::Predicate && b.as_constant() == Some(class.ones()) =>
            {
                // `!a` is `-a - 1`, and `b` is -1.
                let negative = self.scale(class, a, u64::MAX);
                self.sum(class, negative, b)
            }
            (Op::Extend(sign), &[a]) => self.extend(sign, a)?,
            (Op::WideMulAdd(sign), &[a, b, c])
                if a.as_constant().or(b.as_constant()).is_some() || a.is_uniform() && b.is_uniform() =>
            {
                let a = self.extend(sign, a)?;
                let b = self.extend(sign, b)?;
                self.product(Class::B64, a, b).map(|product| self.sum(Class::B64, product, c))?
            }
            (Op::LowWord, &[a]) => {
                let low = self.unit.tables.constant_per_lane(Class::B32, self.unit.tables.values(a));
                let cell = self.apply_to_cell(a, ScalarOp::And, Class::B32, u32::MAX.into());
                Affine { cell: cell.cell, zero_bits: a.zero_bits, ..low }
            }
            (Op::Select(class), &[a, b, Affine { cell: Some(condition), .. }])
                if a.table == b.table && (a.is_uniform() || class != Class::Predicate) =>
            {
                let then = self.base(class, a);
                let otherwise = self.base(class, b);
                let result = self.unit.layout.temporary(8);
                self.items.push(Item::Select { result, condition, then, otherwise });
                Affine {
                    zero_bits: a.base_zero_bits().min(b.base_zero_bits()),
                    table: a.table,
                    ..Affine::scalar(result)
                }
            }
            _ if is_uniform => self.plan_uniform(op, operands)?,
            (Op::Int(op, class), &[a, b]) if class != Class::Predicate => {
                self.bitwise(op, class, a, b).or_else(|| self.bitwise(commuted(op)?, class, b, a))?
            }
            (Op::Compare { test: Test::Equal(class) | Test::Less(class, _), .. }, &[a, b]) if a.cell == b.cell => {
                // If the high parts are equal, the low parts decide, and those are constant in each lane.
                let (a_high, a_low) = self.split(class, a)?;
                let (b_high, b_low) = self.split(class, b)?;
                if a_high != b_high {
                    return None;
                }
                self.fold(inst, &[a_low, b_low])?
            }
            _ => return None,
        })
    }

    /// Plans `op` as one scalar instruction, for operands that are the same in all lanes.
    fn plan_uniform(&mut self, op: Op, operands: &[Affine]) -> Option<Affine> {
        let (scalar_op, class) = match op {
            Op::Int(IntOp::And, class) => (ScalarOp::And, class),
            Op::Int(IntOp::Or, class) => (ScalarOp::Or, class),
            Op::Int(IntOp::Xor, class) => (ScalarOp::Xor, class),
            Op::Int(IntOp::ShiftRight(sign), class) if operands[1].as_constant()? < class.bits().into() => {
                (ScalarOp::ShiftRight(sign), class)
            }
            Op::Compare { test: Test::Equal(class), .. } => (ScalarOp::Equal, class),
            Op::Compare { test: Test::Less(class, sign), .. } => (ScalarOp::Less(sign), class),
            _ => return None,
        };
        let [a, b] = [0, 1].map(|index| self.base(class, operands[index]));
        let result = self.scalar(scalar_op, class, a, b);
        let [a, b] = [0, 1].map(|index| operands[index].base_zero_bits());
        Some(match op {
            Op::Compare { negate: true, .. } => self.apply_to_cell(result, ScalarOp::Xor, Class::B32, 1),
            Op::Int(IntOp::And, _) => Affine { zero_bits: a.max(b), ..result },
            Op::Int(IntOp::Or | IntOp::Xor, _) => Affine { zero_bits: a.min(b), ..result },
            _ => result,
        })
    }

    /// Adds a scalar operation, unless the block has computed it already.
    pub(super) fn scalar(&mut self, op: ScalarOp, class: Class, a: Scalar, b: Scalar) -> Affine {
        let is_wide = class == Class::B64;
        Affine::scalar(*self.scalars.entry((op, is_wide, a, b)).or_insert_with(|| {
            let result = self.unit.layout.temporary(8);
            self.items.push(Item::Compute { op, is_wide, result, a, b });
            result
        }))
    }

    /// Applies `op` to the cell alone. Without a cell, the result is 0.
    fn apply_to_cell(&mut self, a: Affine, op: ScalarOp, class: Class, operand: u64) -> Affine {
        a.cell.map_or(Affine::constant(0), |cell| {
            self.scalar(op, class, Scalar::InFrame(cell), Scalar::Constant(operand))
        })
    }

    /// The value of lane 0.
    pub(super) fn base(&mut self, class: Class, a: Affine) -> Scalar {
        let sum = if a.addend == 0 { a } else { self.apply_to_cell(a, ScalarOp::Add, class, a.addend) };
        sum.cell.map_or(Scalar::Constant(a.addend), Scalar::InFrame)
    }

    /// The range of the values of the lanes that can be active.
    pub(super) fn value_range(&mut self, class: Class, a: Affine) -> Option<ValueRange> {
        let (least, greatest) = if a.is_uniform() { (0, 0) } else { self.unit.tables.get(a.table).range(self.lanes) };
        let spread = greatest.checked_sub(least)?.try_into().ok()?;
        let addend = a.addend.wrapping_add_signed(least) & class.ones();
        Some(ValueRange { least: self.base(class, Affine { addend, ..a }), spread })
    }

    fn sum(&mut self, class: Class, a: Affine, b: Affine) -> Affine {
        let cell = match (a.cell, b.cell) {
            (Some(a), Some(b)) => self.scalar(ScalarOp::Add, class, Scalar::InFrame(a), Scalar::InFrame(b)).cell,
            (a, b) => a.or(b),
        };
        let table = match (a.table, b.table) {
            (table, ZERO_TABLE) | (ZERO_TABLE, table) => table,
            _ => {
                let a = self.unit.tables.values(a);
                let b = self.unit.tables.values(b);
                self.unit.tables.constant_per_lane(class, |lane| a(lane).wrapping_add(b(lane))).table
            }
        };
        Affine {
            cell,
            zero_bits: a.zero_bits.min(b.zero_bits),
            addend: a.addend.wrapping_add(b.addend) & class.ones(),
            table,
        }
    }

    fn scale(&mut self, class: Class, a: Affine, factor: u64) -> Affine {
        let factor = factor & class.ones();
        let values = self.unit.tables.values(a);
        let known = match a.is_uniform() {
            true => Affine::constant(a.addend.wrapping_mul(factor) & class.ones()),
            false => self.unit.tables.constant_per_lane(class, |lane| values(lane).wrapping_mul(factor)),
        };
        let cell = match factor {
            0 => return known,
            1 => a.cell,
            _ if factor.is_power_of_two() => {
                self.apply_to_cell(a, ScalarOp::ShiftLeft, class, factor.ilog2().into()).cell
            }
            _ => self.apply_to_cell(a, ScalarOp::Mul, class, factor).cell,
        };
        Affine { cell, zero_bits: (a.zero_bits + factor.trailing_zeros()).min(64), ..known }
    }

    fn product(&mut self, class: Class, a: Affine, b: Affine) -> Option<Affine> {
        match (a.as_constant(), b.as_constant()) {
            (_, Some(factor)) => Some(self.scale(class, a, factor)),
            (Some(factor), _) => Some(self.scale(class, b, factor)),
            _ => (a.is_uniform() && b.is_uniform()).then(|| {
                let zero_bits = (a.base_zero_bits() + b.base_zero_bits()).min(64);
                let a = self.base(class, a);
                let b = self.base(class, b);
                Affine { zero_bits, ..self.scalar(ScalarOp::Mul, class, a, b) }
            }),
        }
    }

    /// Splits `a` into a uniform high part and a low part that is constant in each lane. The two have no set bit in
    /// common, so their sum never carries.
    fn split(&mut self, class: Class, a: Affine) -> Option<(Affine, Affine)> {
        let low_bits = low_bits(class, a);
        let addend = a.addend & low_bits;
        let (least, greatest) = self.unit.tables.get(a.table).range(self.lanes);
        let fits =
            (addend as i64).checked_add(least)? >= 0 && (addend as i64).checked_add(greatest)? <= low_bits as i64;
        let high = Affine { addend: a.addend - addend, table: ZERO_TABLE, ..a };
        fits.then_some((high, Affine { addend, table: a.table, ..Affine::constant(0) }))
    }

    /// Plans a bitwise operation or a right shift by applying it to each part of a [split](Self::split) by itself.
    fn bitwise(&mut self, op: IntOp, class: Class, a: Affine, b: Affine) -> Option<Affine> {
        if b.is_uniform() && a.cell.is_none() && matches!(op, IntOp::Or | IntOp::Xor) {
            // If `a` fits in the low bits that are 0 in `b`, the operation is an addition.
            let whole = Affine { zero_bits: b.base_zero_bits(), ..a };
            return self.split(class, whole).filter(|(high, _)| high.addend == 0).map(|_| self.sum(class, a, b));
        }
        let constant = b.as_constant()?;
        let (high, low) = self.split(class, a)?;
        let low_bits = low_bits(class, a);
        let values = self.unit.tables.values(low);
        let upper = constant & !low_bits;
        let (evaluate, operand): (fn(u64, u64) -> u64, _) = match op {
            IntOp::And => (|a, b| a & b, constant & low_bits),
            IntOp::Or => (|a, b| a | b, constant & low_bits),
            IntOp::Xor => (|a, b| a ^ b, constant & low_bits),
            IntOp::ShiftRight(_) if constant < class.bits().into() => (|a, b| a >> b, constant),
            _ => return None,
        };
        let high = match op {
            IntOp::And if upper == 0 => Affine::constant(0),
            IntOp::Or | IntOp::Xor if upper == 0 => high,
            IntOp::ShiftRight(_) => {
                let zero_bits = high.base_zero_bits().saturating_sub(constant as u32);
                Affine { zero_bits, ..self.plan_uniform(Op::Int(op, class), &[high, b])? }
            }
            _ => self.plan_uniform(Op::Int(op, class), &[high, Affine::constant(upper)])?,
        };
        let low = self.unit.tables.constant_per_lane(class, |lane| evaluate(values(lane), operand));
        Some(self.sum(class, high, low))
    }

    /// Extends to 64 bits. The table stays valid only if no lane wraps round, so the code deoptimises if one does.
    fn extend(&mut self, sign: Sign, a: Affine) -> Option<Affine> {
        let extended = |word: u64| if sign == Sign::Signed { word as i32 as u64 } else { word & Class::B32.ones() };
        if a.cell.is_none() {
            let values = self.unit.tables.values(a);
            return Some(match a.is_uniform() {
                true => Affine::constant(extended(a.addend)),
                false => self.unit.tables.constant_per_lane(Class::B64, |lane| extended(values(lane))),
            });
        }
        let (least, greatest) = self.unit.tables.get(a.table).range(self.lanes);
        let spread = (greatest - least) as u64;
        if spread >= 1 << 30 {
            return None;
        }
        let split = self.split(Class::B32, a);
        let lowest = Affine { addend: a.addend.wrapping_add_signed(least) & Class::B32.ones(), table: ZERO_TABLE, ..a };
        let (high, addend) = split.map_or((lowest, -least as u64), |(high, low)| (high, low.addend));
        let word = self.base(Class::B32, high);
        let cell = match (sign, word) {
            (Sign::Unsigned, Scalar::InFrame(cell)) => Some(cell),
            _ => self.scalar(ScalarOp::SignExtend, Class::B64, word, Scalar::Constant(0)).cell,
        };
        if split.is_none() {
            // Flipping the sign bit maps signed order to unsigned order, so one unsigned limit serves both.
            let sign_bias = Scalar::Constant(if sign == Sign::Signed { 1 << 31 } else { 0 });
            let cell = self.scalar(ScalarOp::Xor, Class::B32, word, sign_bias).cell?;
            let exit = Arc::clone(&self.snapshot);
            self.items.push(Item::DeoptIfAbove { cell, limit: u64::from(u32::MAX) - spread, exit });
        }
        Some(Affine { cell, zero_bits: high.base_zero_bits().min(31), addend, table: a.table })
    }
}

/// A mask of the low bits that are known to be 0 in the cell, short of the top two bits.
fn low_bits(class: Class, a: Affine) -> u64 {
    (1 << a.zero_bits.min(class.bits() - 2)) - 1
}

fn commuted(op: IntOp) -> Option<IntOp> {
    matches!(op, IntOp::And | IntOp::Or | IntOp::Xor).then_some(op)
}
