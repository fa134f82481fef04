//! Floating-point arithmetic.

use lanescope_ir::{ApproxOp, Class, FloatOp, FloatTest, Format, IntOp, Op, Reg, Rounding};
use lanescope_ptx::{Fusion, Instruction, Opcode, Qualifier, Type};

use super::lookup;
use crate::function::Lowering;
use crate::operand::format_of;
use crate::{Result, invalid, unsupported};

/// The rounding that an instruction asks for, to its format or to a whole number.
pub(super) fn rounding(inst: Instruction) -> Rounding {
    const MODES: [(Qualifier, Rounding); 6] = [
        (Qualifier::Rz, Rounding::Zero),
        (Qualifier::Rm, Rounding::Down),
        (Qualifier::Rp, Rounding::Up),
        (Qualifier::Rzi, Rounding::Zero),
        (Qualifier::Rmi, Rounding::Down),
        (Qualifier::Rpi, Rounding::Up),
    ];
    lookup(inst, &MODES).unwrap_or(Rounding::Nearest)
}

/// The encoding of 1.
pub(super) fn one(format: Format) -> u64 {
    match format {
        Format::F16 => 0x3c00,
        Format::Bf16 => 0x3f80,
        Format::F32 => 1f32.to_bits().into(),
        Format::F64 => 1f64.to_bits(),
    }
}

pub(super) fn sign_bit(format: Format) -> u64 {
    match format {
        Format::F16 | Format::Bf16 => 1 << 15,
        Format::F32 => 1 << 31,
        Format::F64 => 1 << 63,
    }
}

impl<'m> Lowering<'_, 'm> {
    pub(super) fn float(&mut self, inst: Instruction<'m>) -> Result {
        let (ty, values) = match *inst.types() {
            [ty] => (ty, self.all_sources(inst, ty)?),
            // Mixed precision: all operands but the last are narrow.
            [Type::F32, narrow @ (Type::F16 | Type::Bf16)] => {
                let mut values = self.all_sources(inst, Type::B32)?;
                for value in values.iter_mut().rev().skip(1) {
                    *value = self.change_format(*value, format_of(narrow)?, Format::F32, Rounding::Nearest);
                }
                (Type::F32, values)
            }
            _ => return unsupported(),
        };
        if let Some(fusion) = self.contraction.fusion(inst) {
            return self.fused_sum(inst, ty, fusion, &values);
        }
        if self.contraction.is_fused_product(inst) {
            let copies = values.iter().map(|&value| self.b.compute(Op::Move(self.b.class(value)), &[value])).collect();
            self.factors.insert(inst.span(), copies);
        }
        let format = format_of(ty)?;
        let result = self.elementwise(ty, &values, |this, values| {
            let result = this.float_element(inst, format, values)?;
            Ok(this.limit(inst, result, format))
        })?;
        self.result(inst, result, ty)
    }

    /// Lowers an `add` or a `sub` that is contracted with the `mul` of one of its `sources` into a fused multiply-add.
    fn fused_sum(&mut self, inst: Instruction<'m>, ty: Type, fusion: Fusion, sources: &[Reg]) -> Result {
        let (Some(&[a, b]), [_, _]) = (self.factors.get(&fusion.product).map(Vec::as_slice), sources) else {
            return invalid("the number of operands is wrong");
        };
        let format = format_of(ty)?;
        let is_subtracted = |source: usize| inst.opcode() == Opcode::Sub && source == 1;
        let negates_product = fusion.is_negated != is_subtracted(fusion.source);
        let negates_addend = is_subtracted(1 - fusion.source);
        let op =
            Op::Float { op: FloatOp::MulAdd, format, rounding: Rounding::Nearest, flush: inst.has(Qualifier::Ftz) };
        let result = self.elementwise(ty, &[a, b, sources[1 - fusion.source]], |this, values| {
            let a = if negates_product { this.negated(values[0], format, false) } else { values[0] };
            let c = if negates_addend { this.negated(values[2], format, false) } else { values[2] };
            let sum = this.b.compute(op, &[a, values[1], c]);
            Ok(this.limit(inst, sum, format))
        })?;
        self.result(inst, result, ty)
    }

    /// A GPU negates with its adder, so a NaN comes out as from any sum.
    fn negated(&mut self, value: Reg, format: Format, flush: bool) -> Reg {
        if matches!(format, Format::F16 | Format::Bf16) {
            let value = self.flushed(value, format, flush);
            return self.b.int_with(IntOp::Xor, value, sign_bit(format));
        }
        let negative_zero = self.b.constant(sign_bit(format), format.class());
        let op = Op::Float { op: FloatOp::Sub, format, rounding: Rounding::Nearest, flush };
        self.b.compute(op, &[negative_zero, value])
    }

    /// The absolute value. In single and double precision, a NaN comes out as from an addition, and is not just
    /// stripped of its sign.
    fn absolute(&mut self, value: Reg, format: Format, flush: bool) -> Reg {
        let flushed = self.flushed(value, format, flush);
        let magnitude = self.magnitude(flushed, format);
        match format {
            Format::F16 | Format::Bf16 => magnitude,
            Format::F32 => self.canonical(magnitude, format),
            Format::F64 => {
                let is_nan = self.is_nan(value, format);
                let nan = self.canonical(value, format);
                self.b.select(is_nan, nan, magnitude)
            }
        }
    }

    /// Leaves a number as it is, and turns a NaN into the one that arithmetic would give.
    pub(super) fn canonical(&mut self, value: Reg, format: Format) -> Reg {
        let negative_zero = self.b.constant(sign_bit(format), format.class());
        let op = Op::Float { op: FloatOp::Add, format, rounding: Rounding::Nearest, flush: false };
        self.b.compute(op, &[value, negative_zero])
    }

    fn float_element(&mut self, inst: Instruction, format: Format, values: &[Reg]) -> Result<Reg> {
        let flush = inst.has(Qualifier::Ftz);
        let rounding = rounding(inst);
        let mut exact = |op, values: &[Reg]| self.b.compute(Op::Float { op, format, rounding, flush }, values);
        Ok(match (inst.opcode(), values) {
            (Opcode::Add, [_, _]) => exact(FloatOp::Add, values),
            (Opcode::Sub, [_, _]) => exact(FloatOp::Sub, values),
            (Opcode::Mul, [_, _]) => exact(FloatOp::Mul, values),
            (Opcode::Fma | Opcode::Mad, [_, _, _]) => exact(FloatOp::MulAdd, values),
            (Opcode::Div, [_, _]) if inst.has(Qualifier::Approx) => {
                self.b.compute(Op::Approx { op: ApproxOp::Div, flush }, values)
            }
            (Opcode::Div, [_, _]) => exact(FloatOp::Div, values),
            (Opcode::Sqrt, [_]) => exact(FloatOp::Sqrt, values),
            (Opcode::Rsqrt, &[a]) if format == Format::F32 => self.approximate(ApproxOp::Rsqrt, a, format, flush),
            (Opcode::Rcp | Opcode::Rsqrt, &[a]) => self.reciprocal(inst, a, format),
            (Opcode::Sin, &[a]) => self.approximate(ApproxOp::Sin, a, format, flush),
            (Opcode::Cos, &[a]) => self.approximate(ApproxOp::Cos, a, format, flush),
            (Opcode::Lg2, &[a]) => self.approximate(ApproxOp::Log2, a, format, flush),
            (Opcode::Ex2, &[a]) => self.approximate(ApproxOp::Exp2, a, format, flush),
            (Opcode::Tanh, &[a]) => self.approximate(ApproxOp::Tanh, a, format, flush),
            (Opcode::Neg, &[a]) => self.negated(a, format, flush),
            (Opcode::Abs, &[a]) => self.absolute(a, format, flush),
            (Opcode::Copysign, &[a, b]) => self.with_sign(b, a, format),
            (Opcode::Min | Opcode::Max, [_, _, ..]) => self.min_max(inst, format, values),
            _ => return invalid("the number of operands is wrong"),
        })
    }

    fn reciprocal(&mut self, inst: Instruction, a: Reg, format: Format) -> Reg {
        /// The approximate forms that flush doubles see and give the high word only.
        const HIGH_WORD: u64 = 0xffff_ffff << 32;
        let flush = inst.has(Qualifier::Ftz);
        let rounding = rounding(inst);
        let uses_high_word_only = flush && inst.has(Qualifier::Approx) && format == Format::F64;
        let mut divisor = if uses_high_word_only { self.b.int_with(IntOp::And, a, HIGH_WORD) } else { a };
        if inst.opcode() == Opcode::Rsqrt {
            divisor = self.b.compute(Op::Float { op: FloatOp::Sqrt, format, rounding, flush }, &[divisor]);
        }
        let one = self.b.constant(one(format), format.class());
        let result = self.b.compute(Op::Float { op: FloatOp::Div, format, rounding, flush }, &[one, divisor]);
        if !uses_high_word_only {
            return result;
        }
        let is_nan = self.is_nan(result, format);
        let nan = self.b.constant(u64::MAX >> 1, Class::B64);
        let result = self.b.select(is_nan, nan, result);
        self.b.int_with(IntOp::And, result, HIGH_WORD)
    }

    fn approximate(&mut self, op: ApproxOp, a: Reg, format: Format, flush: bool) -> Reg {
        let a = self.change_format(a, format, Format::F32, Rounding::Nearest);
        let result = self.b.compute(Op::Approx { op, flush }, &[a]);
        self.change_format(result, Format::F32, format, Rounding::Nearest)
    }

    fn min_max(&mut self, inst: Instruction, format: Format, values: &[Reg]) -> Reg {
        let op = match (inst.opcode() == Opcode::Min, inst.has(Qualifier::NaN)) {
            (true, false) => FloatOp::Min,
            (true, true) => FloatOp::MinOrNan,
            (false, false) => FloatOp::Max,
            (false, true) => FloatOp::MaxOrNan,
        };
        let op = Op::Float { op, format, rounding: Rounding::Nearest, flush: inst.has(Qualifier::Ftz) };
        let compared: Vec<Reg> = values
            .iter()
            .map(|&value| if inst.has(Qualifier::Abs) { self.magnitude(value, format) } else { value })
            .collect();
        let result = compared[1..].iter().fold(compared[0], |best, &next| self.b.compute(op, &[best, next]));
        if !inst.has(Qualifier::Xorsign) {
            return result;
        }
        let signs = self.b.int(IntOp::Xor, &values[..2]);
        let is_nan = self.is_nan(result, format);
        let signed = self.with_sign(result, signs, format);
        self.b.select(is_nan, result, signed)
    }

    /// Applies the instruction's `.relu`, `.satfinite` and `.sat`.
    pub(super) fn limit(&mut self, inst: Instruction, value: Reg, format: Format) -> Reg {
        let limits = [
            (Qualifier::Relu, FloatOp::Relu),
            (Qualifier::Satfinite, FloatOp::Finite),
            (Qualifier::Sat, FloatOp::Saturate),
        ];
        let asked = limits.into_iter().filter(|&(qualifier, _)| inst.has(qualifier));
        asked.fold(value, |value, (_, op)| self.unary(op, value, format, Rounding::Nearest))
    }

    pub(super) fn unary(&mut self, op: FloatOp, value: Reg, format: Format, rounding: Rounding) -> Reg {
        self.b.compute(Op::Float { op, format, rounding, flush: false }, &[value])
    }

    pub(super) fn flushed(&mut self, value: Reg, format: Format, flush: bool) -> Reg {
        if flush { self.unary(FloatOp::Flush, value, format, Rounding::Nearest) } else { value }
    }

    pub(super) fn change_format(&mut self, value: Reg, from: Format, to: Format, rounding: Rounding) -> Reg {
        if from == to { value } else { self.b.compute(Op::FloatToFloat { from, to, rounding }, &[value]) }
    }

    pub(super) fn is_nan(&mut self, value: Reg, format: Format) -> Reg {
        self.compare_floats(FloatTest::Ordered, true, format, [value, value])
    }

    pub(super) fn magnitude(&mut self, value: Reg, format: Format) -> Reg {
        self.b.int_with(IntOp::And, value, !sign_bit(format))
    }

    fn with_sign(&mut self, value: Reg, signs: Reg, format: Format) -> Reg {
        let parts = [self.magnitude(value, format), self.b.int_with(IntOp::And, signs, sign_bit(format))];
        self.b.int(IntOp::Or, &parts)
    }
}
