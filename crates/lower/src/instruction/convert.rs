//! Conversions between numbers.

use lanescope_ir::{Class, FloatOp, Format, IntOp, Op, Reg, Rounding, Sign};
use lanescope_ptx::{Instruction, Qualifier, Type, TypeKind};

use super::float::rounding;
use crate::function::Lowering;
use crate::operand::{class_of, element_of, format_of, sign_of, types};
use crate::{Result, unsupported};

impl<'m> Lowering<'_, 'm> {
    pub(super) fn convert(&mut self, i: Instruction<'m>) -> Result {
        let [to, from] = types(i)?;
        let values = self.all_sources(i, from)?;
        if from.lanes() != 1 || values.len() != to.lanes() as usize {
            return unsupported();
        }
        // The first operand goes to the high half.
        let element = element_of(to);
        let parts = values
            .into_iter()
            .rev()
            .map(|value| self.convert_element(i, value, element, from))
            .collect::<Result<Vec<_>>>()?;
        let result = self.pack(&parts, element.bits());
        self.result(i, result, to)
    }

    fn convert_element(&mut self, i: Instruction, value: Reg, to: Type, from: Type) -> Result<Reg> {
        let (rounding, sign) = (rounding(i), sign_of(from));
        let flushes = |format| i.has(Qualifier::Ftz) && format == Format::F32;
        if to.kind() != TypeKind::Float && from.kind() != TypeKind::Float {
            let is_needed = to.bits() > from.bits() || i.has(Qualifier::Sat);
            let mut value = if is_needed { self.extend(value, from) } else { value };
            if i.has(Qualifier::Sat) {
                value = self.clamp(value, (from.bits(), sign), (to.bits(), sign_of(to)));
            }
            return Ok(self.resize(value, class_of(to), sign));
        }
        if from.kind() != TypeKind::Float {
            let (to, value) = (format_of(to)?, self.extend(value, from));
            let result = self.b.compute(Op::IntToFloat { from: class_of(from), sign, to, rounding }, &[value]);
            return Ok(self.limit(i, result, to));
        }
        let from = format_of(from)?;
        let value = self.flushed(value, from, flushes(from));
        if to == Type::Tf32 {
            return Ok(self.round_to_tf32(i, value));
        }
        if to.kind() != TypeKind::Float {
            return Ok(self.float_to_integer(value, from, to, rounding));
        }
        let to = format_of(to)?;
        let is_integral =
            [Qualifier::Rni, Qualifier::Rzi, Qualifier::Rmi, Qualifier::Rpi].into_iter().any(|mode| i.has(mode));
        let value = if is_integral { self.unary(FloatOp::Integral, value, from, rounding) } else { value };
        let result = self.change_format(value, from, to, rounding);
        let result = self.flushed(result, to, flushes(to) && from != to);
        Ok(self.limit(i, result, to))
    }

    /// Keeps ten bits of the significand, by adding to the encoding what makes the right values carry.
    fn round_to_tf32(&mut self, i: Instruction, value: Reg) -> Reg {
        const DROPPED: u64 = 0x1fff;
        let mut rounded = value;
        if i.has(Qualifier::Rna) {
            rounded = self.b.int_with(IntOp::Add, value, DROPPED / 2 + 1);
        } else if i.has(Qualifier::Rn) {
            let kept = self.bits_from(value, DROPPED.count_ones());
            let parts = [self.b.int_with(IntOp::And, kept, 1), self.b.int_with(IntOp::Add, value, DROPPED / 2)];
            rounded = self.b.int(IntOp::Add, &parts);
        }
        let rounded = self.b.int_with(IntOp::And, rounded, !DROPPED);
        let (is_nan, nan) = (self.is_nan(value, Format::F32), self.b.constant(i32::MAX as u64, Class::B32));
        let result = self.b.select(is_nan, nan, rounded);
        let result = self.limit(i, result, Format::F32);
        self.b.int_with(IntOp::And, result, !DROPPED)
    }

    fn float_to_integer(&mut self, value: Reg, from: Format, to: Type, rounding: Rounding) -> Reg {
        let (class, sign) = (class_of(to), sign_of(to));
        let whole =
            if rounding == Rounding::Zero { value } else { self.unary(FloatOp::Integral, value, from, rounding) };
        let result = self.b.compute(Op::FloatToInt { from, to: class, sign }, &[whole]);
        let result = self.clamp(result, (to.bits().max(32), sign), (to.bits(), sign));
        if from != Format::F64 && class != Class::B64 {
            return result;
        }
        let (is_nan, top_bit) = (self.is_nan(value, from), self.b.constant(1 << (to.bits() - 1), class));
        self.b.select(is_nan, top_bit, result)
    }

    pub(super) fn convert_and_pack(&mut self, i: Instruction<'m>) -> Result {
        let (Some(&to), values) = (i.types().first(), self.all_sources(i, Type::S32)?) else { return unsupported() };
        let [high, low, ref rest @ ..] = values[..] else { return unsupported() };
        let [high, low] = [high, low].map(|value| self.clamp(value, (32, Sign::Signed), (to.bits(), sign_of(to))));
        let mut result = self.pack(&[low, high], to.bits());
        if let [rest] = *rest {
            result = self.low_bits(result, 2 * to.bits(), Sign::Unsigned);
            let rest = self.b.int_with(IntOp::ShiftLeft, rest, (2 * to.bits()).into());
            result = self.b.int(IntOp::Or, &[result, rest]);
        }
        self.result(i, result, Type::U32)
    }
}
