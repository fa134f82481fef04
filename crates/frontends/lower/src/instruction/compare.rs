//! Comparison and selection.

use lanescope_ir::{FloatTest, Format, IntOp, Op, Reg, Sign, Test};
use lanescope_ptx::{Instruction, Opcode, Qualifier as Q, Type, TypeKind};

use super::float::one;
use super::{lookup, lookup_required};
use crate::Result;
use crate::function::Lowering;
use crate::operand::{class_of, element_of, format_of, operand, sign_of, split_pair, types};

/// A relation in terms of a test: whether the operands swap, and whether the answer is inverted.
type Relation<T> = (Q, (T, bool, bool));

#[rustfmt::skip]
const FLOAT_RELATIONS: [Relation<FloatTest>; 14] = [
    (Q::Eq, (FloatTest::Equal, false, false)),       (Q::Neu, (FloatTest::Equal, false, true)),
    (Q::Ne, (FloatTest::Unequal, false, false)),     (Q::Equ, (FloatTest::Unequal, false, true)),
    (Q::Lt, (FloatTest::Less, false, false)),        (Q::Geu, (FloatTest::Less, false, true)),
    (Q::Gt, (FloatTest::Less, true, false)),         (Q::Leu, (FloatTest::Less, true, true)),
    (Q::Le, (FloatTest::LessOrEqual, false, false)), (Q::Gtu, (FloatTest::LessOrEqual, false, true)),
    (Q::Ge, (FloatTest::LessOrEqual, true, false)),  (Q::Ltu, (FloatTest::LessOrEqual, true, true)),
    (Q::Num, (FloatTest::Ordered, false, false)),    (Q::Nan, (FloatTest::Ordered, false, true)),
];

/// The flag is true for a less-than test, and false for an equality test.
#[rustfmt::skip]
const INTEGER_RELATIONS: [Relation<bool>; 10] = [
    (Q::Eq, (false, false, false)), (Q::Ne, (false, false, true)),
    (Q::Lt, (true, false, false)),  (Q::Ge, (true, false, true)),
    (Q::Lo, (true, false, false)),  (Q::Hs, (true, false, true)),
    (Q::Gt, (true, true, false)),   (Q::Le, (true, true, true)),
    (Q::Hi, (true, true, false)),   (Q::Ls, (true, true, true)),
];

impl<'m> Lowering<'_, 'm> {
    pub(super) fn compare_floats(&mut self, test: FloatTest, negate: bool, format: Format, operands: [Reg; 2]) -> Reg {
        self.b.compute(Op::Compare { test: Test::Float(test, format), negate }, &operands)
    }

    /// The instruction's relation between two values of a type that is not packed.
    pub(super) fn relation(&mut self, inst: Instruction, ty: Type, operands: [Reg; 2]) -> Result<Reg> {
        let (test, swap, negate, [a, b]) = if ty.kind() == TypeKind::Float {
            let format = format_of(ty)?;
            let (test, swap, negate) = lookup_required(inst, &FLOAT_RELATIONS)?;
            let flush = inst.has(Q::Ftz) && format != Format::F64;
            (Test::Float(test, format), swap, negate, operands.map(|value| self.flushed(value, format, flush)))
        } else {
            let (is_less, swap, negate) = lookup_required(inst, &INTEGER_RELATIONS)?;
            let test = if is_less { Test::Less(class_of(ty), sign_of(ty)) } else { Test::Equal(class_of(ty)) };
            (test, swap, negate, operands.map(|value| self.extend(value, ty)))
        };
        Ok(self.b.compute(Op::Compare { test, negate }, &if swap { [b, a] } else { [a, b] }))
    }

    /// The relation for each element of the two operands of type `ty`.
    fn relations(&mut self, inst: Instruction<'m>, ty: Type) -> Result<Vec<Reg>> {
        let element = element_of(ty);
        let count = ty.lanes() as usize;
        let [a, b] = self.sources(inst, [ty, ty])?;
        let a = self.unpack(a, element.bits(), count)?;
        let b = self.unpack(b, element.bits(), count)?;
        a.into_iter().zip(b).map(|(a, b)| self.relation(inst, element, [a, b])).collect()
    }

    /// Combines a predicate with operand number `index`, if the instruction has `.and`, `.or` or `.xor`.
    pub(super) fn combine(&mut self, inst: Instruction<'m>, holds: Reg, index: usize) -> Result<Reg> {
        let Some(op) = lookup(inst, &[(Q::And, IntOp::And), (Q::Or, IntOp::Or), (Q::Xor, IntOp::Xor)]) else {
            return Ok(holds);
        };
        let other = self.source(inst, index, Type::Pred)?;
        Ok(self.b.int(op, &[holds, other]))
    }

    pub(super) fn setp(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let (p, q) = split_pair(operand(inst, 0)?);
        let holds = self.relations(inst, ty)?;
        let second = holds.get(1).copied().unwrap_or_else(|| self.b.not(holds[0]));
        let first = self.combine(inst, holds[0], 3)?;
        let second = self.combine(inst, second, 3)?;
        self.write(p, first, Type::Pred)?;
        self.write(q, second, Type::Pred)
    }

    pub(super) fn set(&mut self, inst: Instruction<'m>) -> Result {
        let [to, from] = types(inst)?;
        let truth = if to.kind() == TypeKind::Float { one(format_of(to)?) } else { u64::MAX };
        let truth = self.b.constant(truth, class_of(to));
        let mut parts = Vec::new();
        for holds in self.relations(inst, from)? {
            let holds = self.combine(inst, holds, 3)?;
            parts.push(self.or_zero(holds, truth));
        }
        let result = self.pack(&parts, 16);
        self.result(inst, result, to)
    }

    /// `selp` and `slct`.
    pub(super) fn select(&mut self, inst: Instruction<'m>) -> Result {
        let [ty, selector] =
            if inst.opcode() == Opcode::Selp { [types::<1>(inst)?[0], Type::Pred] } else { types(inst)? };
        let [a, b, c] = self.sources(inst, [ty, ty, selector])?;
        let zero = self.b.constant(0, class_of(selector));
        let condition = match selector {
            Type::Pred => c,
            Type::F32 => {
                let c = self.flushed(c, Format::F32, inst.has(Q::Ftz));
                self.compare_floats(FloatTest::LessOrEqual, false, Format::F32, [zero, c])
            }
            _ => self
                .b
                .compute(Op::Compare { test: Test::Less(class_of(selector), Sign::Signed), negate: true }, &[c, zero]),
        };
        let result = self.b.select(condition, a, b);
        self.result(inst, result, ty)
    }

    /// Each class of number is a range of magnitudes, but for zero, which counts as normal.
    pub(super) fn testp(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let (normal, infinity) = match ty {
            Type::F32 => (f32::MIN_POSITIVE.to_bits().into(), f32::INFINITY.to_bits().into()),
            _ => (f64::MIN_POSITIVE.to_bits(), f64::INFINITY.to_bits()),
        };
        let (start, end): (u64, u64) = lookup_required(
            inst,
            &[
                (Q::Finite, (0, infinity)),
                (Q::Infinite, (infinity, infinity + 1)),
                (Q::Number, (0, infinity + 1)),
                (Q::Notanumber, (infinity + 1, 1 << (ty.bits() - 1))),
                (Q::Normal, (normal, infinity)),
                (Q::Subnormal, (1, normal)),
            ],
        )?;
        let a = self.source(inst, 1, ty)?;
        let magnitude = self.magnitude(a, format_of(ty)?);
        let past_start = self.b.int_with(IntOp::Sub, magnitude, start);
        let length = self.b.constant(end - start, class_of(ty));
        let mut holds = self.less(past_start, length, Sign::Unsigned);
        if inst.has(Q::Normal) {
            let is_zero = self.is_zero(magnitude, false);
            holds = self.b.int(IntOp::Or, &[holds, is_zero]);
        }
        self.result(inst, holds, Type::Pred)
    }
}
