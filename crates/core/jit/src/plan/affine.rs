//! Operations whose result is a scalar plus a table, and which therefore cost at most a few scalar instructions.

use std::sync::Arc;

use lanescope_ir::{Class, Inst, InstKind, IntOp, Op, Sign, Test};

use super::Planner;
use crate::form::{Affine, Form, ZERO_TABLE};
use crate::item::{Item, Scalar, ScalarOp, ValueRange};

impl Planner<'_, '_> {
    /// The operand that `op` simplifies to, if any, as for `x + 0`.
    pub(super) fn simplified_operand(&self, op: Op, forms: &[Form]) -> Option<usize> {
        let neutral = |value: u64| (0..2).find(|&side| forms[1 - side].as_constant() == Some(value));
        let decisive = |value: u64| neutral(value).map(|side| 1 - side);
        match op {
            Op::Move(_) => Some(0),
            Op::Select(_) => forms[2].as_constant().map(|condition| usize::from(condition == 0)),
            Op::Int(IntOp::And, class) => neutral(class.ones()).or_else(|| decisive(0)),
            Op::Int(IntOp::Or, class) => neutral(0).or_else(|| decisive(class.ones())),
            Op::Int(IntOp::Xor | IntOp::Add, _) => neutral(0),
            _ => None,
        }
    }

    pub(super) fn affine(&mut self, op: Op, inst: &Inst<InstKind>, operands: &[Affine]) -> Option<Affine> {
        let is_cheap = matches!(op, Op::Int(IntOp::Add | IntOp::Sub, _));
        if !is_cheap && operands.iter().all(|operand| operand.cell.is_none()) {
            return self.fold(inst, operands);
        }
        let is_uniform = operands.iter().all(Affine::is_uniform);
        Some(match (op, operands) {
            (Op::Int(IntOp::Add, class), &[a, b]) => self.sum(class, a, b),
            (Op::Int(IntOp::Sub, class), &[a, b]) => {
                let negative = self.times(class, b, u64::MAX);
                self.sum(class, a, negative)
            }
            (Op::Int(IntOp::Mul, class), &[a, b]) => self.product(class, a, b)?,
            (Op::Int(IntOp::MulAdd, class), &[a, b, c]) => {
                self.product(class, a, b).map(|product| self.sum(class, product, c))?
            }
            (Op::Int(IntOp::ShiftLeft, class), &[a, count]) if count.as_constant().is_some() => {
                self.times(class, a, 1u64.unbounded_shl(count.addend as u32))
            }
            (Op::Int(IntOp::Xor, class), &[a, b])
                if class != Class::Predicate && b.as_constant() == Some(class.ones()) =>
            {
                let negative = self.times(class, a, u64::MAX);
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
                let low = self.unit.tables.known(Class::B32, self.unit.tables.values(a));
                let cell = self.on_cell(a, ScalarOp::And, Class::B32, u32::MAX.into());
                Affine { cell: cell.cell, zeros: a.zeros, ..low }
            }
            (Op::Select(class), &[a, b, Affine { cell: Some(condition), .. }])
                if a.table == b.table && (a.is_uniform() || class != Class::Predicate) =>
            {
                let then = self.base(class, a);
                let otherwise = self.base(class, b);
                let result = self.unit.layout.temporary(8);
                self.items.push(Item::Select { result, condition, then, otherwise });
                Affine { zeros: a.base_zeros().min(b.base_zeros()), table: a.table, ..Affine::scalar(result) }
            }
            _ if is_uniform => self.uniform(op, operands)?,
            (Op::Int(op, class), &[a, b]) if class != Class::Predicate => {
                self.bitwise(op, class, a, b).or_else(|| self.bitwise(commuted(op)?, class, b, a))?
            }
            (Op::Compare { test: Test::Equal(class) | Test::Less(class, _), .. }, &[a, b]) if a.cell == b.cell => {
                // If the uniform parts are equal, the low bits decide, and those are known.
                let (high, a) = self.split(class, a)?;
                let (other, b) = self.split(class, b)?;
                (high == other).then(|| self.fold(inst, &[a, b]))??
            }
            _ => return None,
        })
    }

    fn uniform(&mut self, op: Op, operands: &[Affine]) -> Option<Affine> {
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
        let [a, b] = [0, 1].map(|index| operands[index].base_zeros());
        Some(match op {
            Op::Compare { negate: true, .. } => self.on_cell(result, ScalarOp::Xor, Class::B32, 1),
            Op::Int(IntOp::And, _) => Affine { zeros: a.max(b), ..result },
            Op::Int(IntOp::Or | IntOp::Xor, _) => Affine { zeros: a.min(b), ..result },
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
    fn on_cell(&mut self, a: Affine, op: ScalarOp, class: Class, operand: u64) -> Affine {
        a.cell.map_or(Affine::constant(0), |cell| {
            self.scalar(op, class, Scalar::InFrame(cell), Scalar::Constant(operand))
        })
    }

    /// The value of lane 0.
    pub(super) fn base(&mut self, class: Class, a: Affine) -> Scalar {
        let sum = if a.addend == 0 { a } else { self.on_cell(a, ScalarOp::Add, class, a.addend) };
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
                self.unit.tables.known(class, |lane| a(lane).wrapping_add(b(lane))).table
            }
        };
        Affine { cell, zeros: a.zeros.min(b.zeros), addend: a.addend.wrapping_add(b.addend) & class.ones(), table }
    }

    fn times(&mut self, class: Class, a: Affine, factor: u64) -> Affine {
        let factor = factor & class.ones();
        let values = self.unit.tables.values(a);
        let known = match a.is_uniform() {
            true => Affine::constant(a.addend.wrapping_mul(factor) & class.ones()),
            false => self.unit.tables.known(class, |lane| values(lane).wrapping_mul(factor)),
        };
        let cell = match factor {
            0 => return known,
            1 => a.cell,
            _ if factor.is_power_of_two() => self.on_cell(a, ScalarOp::ShiftLeft, class, factor.ilog2().into()).cell,
            _ => self.on_cell(a, ScalarOp::Mul, class, factor).cell,
        };
        Affine { cell, zeros: (a.zeros + factor.trailing_zeros()).min(64), ..known }
    }

    fn product(&mut self, class: Class, a: Affine, b: Affine) -> Option<Affine> {
        match (a.as_constant(), b.as_constant()) {
            (_, Some(factor)) => Some(self.times(class, a, factor)),
            (Some(factor), _) => Some(self.times(class, b, factor)),
            _ => (a.is_uniform() && b.is_uniform()).then(|| {
                let zeros = (a.base_zeros() + b.base_zeros()).min(64);
                let a = self.base(class, a);
                let b = self.base(class, b);
                Affine { zeros, ..self.scalar(ScalarOp::Mul, class, a, b) }
            }),
        }
    }

    /// Splits `a` into a uniform part and a known one, where the first has zeros in all bits that the second can have.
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
            let whole = Affine { zeros: b.base_zeros(), ..a };
            return self.split(class, whole).filter(|(high, _)| high.addend == 0).map(|_| self.sum(class, a, b));
        }
        let constant = b.as_constant()?;
        let (high, low) = self.split(class, a)?;
        let low_bits = low_bits(class, a);
        let values = self.unit.tables.values(low);
        let upper = constant & !low_bits;
        let (meaning, operand): (fn(u64, u64) -> u64, _) = match op {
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
                let zeros = high.base_zeros().saturating_sub(constant as u32);
                Affine { zeros, ..self.uniform(Op::Int(op, class), &[high, b])? }
            }
            _ => self.uniform(Op::Int(op, class), &[high, Affine::constant(upper)])?,
        };
        let low = self.unit.tables.known(class, |lane| meaning(values(lane), operand));
        Some(self.sum(class, high, low))
    }

    /// Extends to 64 bits. The table stays valid only if no lane wraps round, so the code deoptimises if one does.
    fn extend(&mut self, sign: Sign, a: Affine) -> Option<Affine> {
        let extended = |word: u64| if sign == Sign::Signed { word as i32 as u64 } else { word & Class::B32.ones() };
        if a.cell.is_none() {
            let values = self.unit.tables.values(a);
            return Some(match a.is_uniform() {
                true => Affine::constant(extended(a.addend)),
                false => self.unit.tables.known(Class::B64, |lane| extended(values(lane))),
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
            let from_least = Scalar::Constant(if sign == Sign::Signed { 1 << 31 } else { 0 });
            let cell = self.scalar(ScalarOp::Xor, Class::B32, word, from_least).cell?;
            let exit = Arc::clone(&self.snapshot);
            self.items.push(Item::DeoptIfAbove { cell, limit: u64::from(u32::MAX) - spread, exit });
        }
        Some(Affine { cell, zeros: high.base_zeros().min(31), addend, table: a.table })
    }
}

/// A mask of the low bits that are known to be 0 in the cell, short of the top two bits.
fn low_bits(class: Class, a: Affine) -> u64 {
    (1 << a.zeros.min(class.bits() - 2)) - 1
}

fn commuted(op: IntOp) -> Option<IntOp> {
    matches!(op, IntOp::And | IntOp::Or | IntOp::Xor).then_some(op)
}
