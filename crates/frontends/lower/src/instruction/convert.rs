//! Conversions between numbers.

use lanescope_ir::{Class, Encoding, FloatOp, Format, IntOp, Op, Reg, Rounding, Sign, WordOp};
use lanescope_ptx::{Instruction, Qualifier, Type, TypeKind};

use super::float::{rounding, sign_bit};
use crate::function::Lowering;
use crate::operand::{class_of, element_of, format_of, sign_of, types};
use crate::{Result, unsupported};

const NAN: u64 = 0x7fff_ffff;

/// The encoding of a floating-point type that a tensor core can multiply, except `.f64`.
pub(super) fn encoding_of(ty: Type) -> Option<Encoding> {
    Some(match ty {
        Type::Tf32 => Encoding::Tf32,
        Type::Bf16 => Encoding::Bf16,
        Type::F16 => Encoding::F16,
        Type::E5m2 => Encoding::E5m2,
        Type::E4m3 => Encoding::E4m3,
        Type::E3m2 => Encoding::E3m2,
        Type::E2m3 => Encoding::E2m3,
        Type::E2m1 => Encoding::E2m1,
        _ => return None,
    })
}

fn is_tiny(ty: Type) -> bool {
    ty.kind() == TypeKind::Float && ty.bits() <= 8
}

impl<'m> Lowering<'_, 'm> {
    pub(super) fn convert(&mut self, inst: Instruction<'m>) -> Result {
        let [to, from] = types(inst)?;
        let element = element_of(to);
        let mut values = Vec::new();
        // The first operand goes to the high half.
        for packed in self.all_sources(inst, from)?.into_iter().rev() {
            values.extend(self.unpack(packed, from.bits() / from.lanes(), from.lanes() as usize)?);
        }
        if values.len() != to.lanes() as usize {
            return unsupported();
        }
        let parts = values.into_iter().map(|value| self.convert_element(inst, value, element, element_of(from)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let result = self.pack(&parts, element.bits());
        self.result(inst, result, to)
    }

    fn convert_element(&mut self, inst: Instruction, value: Reg, to: Type, from: Type) -> Result<Reg> {
        let rounding = rounding(inst);
        let sign = sign_of(from);
        if is_tiny(from) {
            let single = encoding_of(from).map(|encoding| self.decode(value, encoding));
            let single = single.map_or_else(|| self.decode_scale(value, from), Ok)?;
            return self.convert_element(inst, single, to, Type::F32);
        }
        if is_tiny(to) {
            let single = self.change_format(value, format_of(from)?, Format::F32, rounding);
            return self.encode(inst, single, to);
        }
        let flushes = |format| inst.has(Qualifier::Ftz) && format == Format::F32;
        if to.kind() != TypeKind::Float && from.kind() != TypeKind::Float {
            let is_needed = to.bits() > from.bits() || inst.has(Qualifier::Sat);
            let mut value = if is_needed { self.extend(value, from) } else { value };
            if inst.has(Qualifier::Sat) {
                value = self.clamp(value, from.bits(), sign, to.bits(), sign_of(to));
            }
            return Ok(self.resize(value, class_of(to), sign));
        }
        if from.kind() != TypeKind::Float {
            let to = format_of(to)?;
            let value = self.extend(value, from);
            let result = self.b.compute(Op::IntToFloat { from: class_of(from), sign, to, rounding }, &[value]);
            return Ok(self.limit(inst, result, to));
        }
        let from = format_of(from)?;
        // On a GPU a conversion to `.f16` keeps a subnormal source, whatever the manual says of `.ftz`.
        let value = match to {
            Type::F16 => value,
            Type::F32 | Type::F64 if flushes(from) => {
                let flushed = self.flushed(value, from, true);
                self.canonical(flushed, from)
            }
            _ => self.flushed(value, from, flushes(from)),
        };
        if to == Type::Tf32 {
            return Ok(self.round_to_tf32(inst, value));
        }
        if to.kind() != TypeKind::Float {
            return Ok(self.float_to_integer(value, from, to, rounding));
        }
        let to = format_of(to)?;
        let is_integral =
            [Qualifier::Rni, Qualifier::Rzi, Qualifier::Rmi, Qualifier::Rpi].into_iter().any(|mode| inst.has(mode));
        let value = if is_integral { self.unary(FloatOp::Integral, value, from, rounding) } else { value };
        let result = self.change_format(value, from, to, rounding);
        let result = match from {
            Format::F64 if flushes(to) => self.flush_narrowed(result, value, rounding),
            _ => self.flushed(result, to, flushes(to) && from != to),
        };
        Ok(self.limit(inst, result, to))
    }

    /// Flushes `single`, which was rounded from `double`, if it is tiny after rounding with an unbounded exponent.
    fn flush_narrowed(&mut self, single: Reg, double: Reg, rounding: Rounding) -> Reg {
        let add = Op::Float { op: FloatOp::Add, format: Format::F64, rounding: Rounding::Nearest, flush: false };
        let twice = self.b.compute(add, &[double, double]);
        let twice = self.change_format(twice, Format::F64, Format::F32, rounding);
        let magnitude = self.magnitude(twice, Format::F32);
        let limit = self.b.constant((2.0 * f32::MIN_POSITIVE).to_bits().into(), Class::B32);
        let is_tiny = self.less(magnitude, limit, Sign::Unsigned);
        let zero = self.b.int_with(IntOp::And, single, sign_bit(Format::F32));
        self.b.select(is_tiny, zero, single)
    }

    pub(super) fn decode(&mut self, value: Reg, encoding: Encoding) -> Reg {
        self.b.compute(Op::Word(WordOp::Decode(encoding)), &[value])
    }

    /// Decodes a `.ue8m0` scale factor, which is a power of two from 2^-127 up, or NaN.
    fn decode_scale(&mut self, value: Reg, ty: Type) -> Result<Reg> {
        let Type::Ue8m0 = ty else { return unsupported() };
        let exponent = self.extend(value, Type::U8);
        let infinite = self.b.constant(0xff, Class::B32);
        let single = self.b.int_with(IntOp::ShiftLeft, exponent, 23);
        let single = self.b.int_with(IntOp::Max(Sign::Unsigned), single, 1 << 22);
        let nan = self.b.constant(NAN, Class::B32);
        let is_number = self.less(exponent, infinite, Sign::Unsigned);
        Ok(self.b.select(is_number, single, nan))
    }

    fn encode(&mut self, inst: Instruction, single: Reg, to: Type) -> Result<Reg> {
        match (encoding_of(to), to, rounding(inst)) {
            (Some(encoding), _, Rounding::Nearest) => {
                let single = self.limit(inst, single, Format::F32);
                Ok(self.b.compute(Op::Word(WordOp::Encode(encoding)), &[single]))
            }
            (_, Type::Ue8m0, rounding) => {
                Ok(self.encode_scale(single, rounding == Rounding::Up, inst.has(Qualifier::Satfinite)))
            }
            _ => unsupported(),
        }
    }

    /// Encodes the magnitude of `single` as a `.ue8m0` scale factor. The least, 2^-127, lies halfway through the
    /// subnormals.
    fn encode_scale(&mut self, single: Reg, rounds_up: bool, is_finite: bool) -> Reg {
        let magnitude = self.magnitude(single, Format::F32);
        let least = self.b.constant(1 << 22, Class::B32);
        let rounded = self.b.int_with(IntOp::Add, magnitude, if rounds_up { (1 << 23) - 1 } else { 0 });
        let exponent = self.bits_from(rounded, 23);
        let is_above_least = self.less(least, magnitude, Sign::Unsigned);
        let exponent = self.b.int_with(IntOp::Min(Sign::Unsigned), exponent, 0xff - u64::from(is_finite));
        let exponent = self.or_zero(is_above_least, exponent);
        let is_nan = self.is_nan(single, Format::F32);
        let nan = self.b.constant(0xff, Class::B32);
        self.b.select(is_nan, nan, exponent)
    }

    /// Rounds to ten bits of significand, by adding a rounding bias to the encoding and clearing the dropped bits.
    fn round_to_tf32(&mut self, inst: Instruction, value: Reg) -> Reg {
        const DROPPED: u64 = 0x1fff;
        let mut rounded = value;
        if inst.has(Qualifier::Rna) {
            rounded = self.b.int_with(IntOp::Add, value, DROPPED / 2 + 1);
        } else if inst.has(Qualifier::Rn) {
            let kept = self.bits_from(value, DROPPED.count_ones());
            let parts = [self.b.int_with(IntOp::And, kept, 1), self.b.int_with(IntOp::Add, value, DROPPED / 2)];
            rounded = self.b.int(IntOp::Add, &parts);
        }
        let rounded = self.b.int_with(IntOp::And, rounded, !DROPPED);
        let is_nan = self.is_nan(value, Format::F32);
        // `.rna` only cuts a NaN's payload short, even if that leaves an infinity.
        let nan = if inst.has(Qualifier::Rna) { value } else { self.b.constant(NAN, Class::B32) };
        let result = self.b.select(is_nan, nan, rounded);
        let result = self.limit(inst, result, Format::F32);
        self.b.int_with(IntOp::And, result, !DROPPED)
    }

    fn float_to_integer(&mut self, value: Reg, from: Format, to: Type, rounding: Rounding) -> Reg {
        let class = class_of(to);
        let sign = sign_of(to);
        let whole =
            if rounding == Rounding::Zero { value } else { self.unary(FloatOp::Integral, value, from, rounding) };
        let result = self.b.compute(Op::FloatToInt { from, to: class, sign }, &[whole]);
        let result = self.clamp(result, to.bits().max(32), sign, to.bits(), sign);
        if from != Format::F64 && class != Class::B64 {
            return result;
        }
        let is_nan = self.is_nan(value, from);
        let top_bit = self.b.constant(1 << (to.bits() - 1), class);
        self.b.select(is_nan, top_bit, result)
    }

    pub(super) fn convert_and_pack(&mut self, inst: Instruction<'m>) -> Result {
        let (Some(&to), values) = (inst.types().first(), self.all_sources(inst, Type::S32)?) else {
            return unsupported();
        };
        let [high, low, ref rest @ ..] = values[..] else { return unsupported() };
        let [high, low] = [high, low].map(|value| self.clamp(value, 32, Sign::Signed, to.bits(), sign_of(to)));
        let mut result = self.pack(&[low, high], to.bits());
        if let [rest] = *rest {
            result = self.low_bits(result, 2 * to.bits(), Sign::Unsigned);
            let rest = self.b.int_with(IntOp::ShiftLeft, rest, (2 * to.bits()).into());
            result = self.b.int(IntOp::Or, &[result, rest]);
        }
        self.result(inst, result, Type::U32)
    }
}
