//! Floating-point arithmetic. Half precision is worked out in single precision, apart from a fused product.

use std::f32::consts::TAU;

use lanescope_ir::FloatOp::{self, Add, Div, Max, Min, Mul, MulAdd, Sqrt, Sub};
use lanescope_ir::Format::{self, F16, F32, F64};
use lanescope_ir::Sign::{Signed, Unsigned};
use lanescope_ir::{ApproxOp, Class, FloatTest, IntOp, Op, Reg, Rounding, Test};

use super::function::Lowering;
use super::values::sign;
use crate::Instruction;
use crate::table::{Kind, Type};

const ROUNDINGS: [(&str, Rounding); 4] =
    [("trunc", Rounding::Zero), ("ceil", Rounding::Up), ("floor", Rounding::Down), ("rndne", Rounding::Nearest)];

pub fn format(ty: Type) -> Format {
    match ty.bits {
        16 => F16,
        64 => F64,
        _ => F32,
    }
}

/// The bits of its fraction, and the bias of its exponent.
fn layout(format: Format) -> (u64, u64) {
    match format {
        F16 => (10, 15),
        F64 => (52, 1023),
        _ => (23, 127),
    }
}

impl Lowering<'_, '_> {
    fn rounded(&mut self, op: FloatOp, format: Format, rounding: Rounding, operands: &[Reg]) -> Reg {
        let flush = format == F32 && self.linker.kernel.start.flushes;
        self.compute(Op::Float { op, format, rounding, flush }, operands)
    }

    fn float(&mut self, op: FloatOp, format: Format, operands: &[Reg]) -> Reg {
        self.rounded(op, format, Rounding::Nearest, operands)
    }

    fn real(&mut self, value: f64, format: Format) -> Reg {
        self.b.constant(if format == F64 { value.to_bits() } else { (value as f32).to_bits().into() }, format.class())
    }

    fn times(&mut self, a: Reg, factor: f64, format: Format) -> Reg {
        let factor = self.real(factor, format);
        self.float(Mul, format, &[a, factor])
    }

    fn resize(&mut self, value: Reg, from: Format, to: Format) -> Reg {
        if from == to {
            value
        } else {
            self.compute(Op::FloatToFloat { from, to, rounding: Rounding::Nearest }, &[value])
        }
    }

    /// An instruction that takes or gives floats, with its modifiers applied.
    pub fn floating(&mut self, it: &Instruction, operands: &[Reg]) -> Option<Reg> {
        let (stem, result, source) = (it.stem().trim_start_matches("pk_"), it.opcode.result, it.opcode.source);
        let wide = if format(source) == F64 { F64 } else { F32 };
        let widen = |(index, &value): (usize, &Reg)| match it.sources.get(index).map_or(source, |it| it.ty) {
            ty @ Type { kind: Kind::Float, bits: 16 } => self.resize(value, format(ty), F32),
            _ => value,
        };
        let widened: Vec<_> = operands.iter().enumerate().map(widen).collect();
        let (mut value, mut now) = match (stem, operands) {
            ("pack", &[low, high]) => return Some(self.with_half(low, high, true)),
            ("cvt_pk_rtz", &[a, b]) => {
                let [low, high] = [a, b]
                    .map(|it| self.compute(Op::FloatToFloat { from: F32, to: F16, rounding: Rounding::Zero }, &[it]));
                return Some(self.with_half(low, high, true));
            }
            ("frexp_exp", _) => return Some(self.decompose(widened[0], wide).1),
            ("cvt" | "cvt_floor" | "cvt_nearest", _) if result.kind != Kind::Float => {
                return Some(self.truncate(stem, widened[0], wide, result));
            }
            ("cvt_ubyte0" | "cvt_ubyte1" | "cvt_ubyte2" | "cvt_ubyte3", &[a]) => {
                let byte = self.field(a, 8 * u64::from(stem.as_bytes()[9] - b'0'), 8, Unsigned);
                (
                    self.compute(
                        Op::IntToFloat { from: Class::B32, sign: Unsigned, to: F32, rounding: Rounding::Nearest },
                        &[byte],
                    ),
                    F32,
                )
            }
            ("cvt", _) if source.kind == Kind::Float => (widened[0], wide),
            ("cvt", _) => {
                let to = if format(result) == F64 { F64 } else { F32 };
                (
                    self.compute(
                        Op::IntToFloat { from: Class::B32, sign: sign(source), to, rounding: Rounding::Nearest },
                        operands,
                    ),
                    to,
                )
            }
            ("fma" | "fmac" | "fmamk" | "fmaak", [_, _, _]) => {
                (self.float(MulAdd, format(source), operands), format(source))
            }
            ("fma_mix" | "fma_mixlo" | "fma_mixhi", _) => (self.float(MulAdd, F32, &widened), F32),
            _ => (self.elementary(stem, wide, &widened)?, wide),
        };
        if it.scale != 0 {
            let wide = if now == F64 { F64 } else { F32 };
            let unscaled = self.resize(value, now, wide);
            (value, now) = (self.times(unscaled, [1.0, 2.0, 4.0, 0.5][it.scale as usize], wide), wide);
        }
        let value = self.resize(value, now, format(result));
        Some(if it.clamps { self.float(FloatOp::Saturate, format(result), &[value]) } else { value })
    }

    fn elementary(&mut self, stem: &str, format: Format, operands: &[Reg]) -> Option<Reg> {
        let (zero, one) = (self.real(0.0, format), self.real(1.0, format));
        let approximate = |this: &mut Self, op, a| this.compute(Op::Approx { op, flush: true }, &[a]);
        Some(match (stem, operands) {
            ("add", _) => self.float(Add, format, operands),
            ("sub", &[a, b]) | ("subrev", &[b, a]) => self.float(Sub, format, &[a, b]),
            ("mul", _) => self.float(Mul, format, operands),
            ("mul_dx9_zero", _) => {
                let product = self.float(Mul, format, operands);
                operands.iter().fold(product, |product, &factor| {
                    let is_zero = self.test(FloatTest::Equal, format, factor, zero);
                    self.select(is_zero, zero, product)
                })
            }
            ("rcp" | "rcp_iflag", &[a]) => self.float(Div, format, &[one, a]),
            ("sqrt", _) => self.float(Sqrt, format, operands),
            ("rsq", &[a]) if format == F32 => approximate(self, ApproxOp::Rsqrt, a),
            ("rsq", _) => {
                let root = self.float(Sqrt, format, operands);
                self.float(Div, format, &[one, root])
            }
            ("exp", &[a]) => approximate(self, ApproxOp::Exp2, a),
            ("log", &[a]) => approximate(self, ApproxOp::Log2, a),
            // The angle is in turns.
            ("sin" | "cos", &[a]) => {
                let whole = self.float(FloatOp::Integral, format, &[a]);
                let rest = self.float(Sub, format, &[a, whole]);
                let radians = self.times(rest, TAU.into(), format);
                approximate(self, if stem == "sin" { ApproxOp::Sin } else { ApproxOp::Cos }, radians)
            }
            ("fract", &[a]) => {
                let whole = self.rounded(FloatOp::Integral, format, Rounding::Down, &[a]);
                let (rest, most) = (self.float(Sub, format, &[a, whole]), self.with(IntOp::Sub, one, 1));
                self.float(FloatOp::MinOrNan, format, &[rest, most])
            }
            ("ldexp", &[a, exponent]) => self.scale(a, exponent, format),
            ("frexp_mant", &[a]) => self.decompose(a, format).0,
            // The steps of a division end in a fix-up that has both operands, and gives the correctly rounded quotient.
            ("div_scale", &[a, ..]) => a,
            ("div_fmas", _) => self.float(MulAdd, format, operands),
            ("div_fixup", &[_, divisor, dividend]) => self.float(Div, format, &[dividend, divisor]),
            _ => match ROUNDINGS.iter().find(|(name, _)| *name == stem) {
                Some(&(_, rounding)) => self.rounded(FloatOp::Integral, format, rounding, operands),
                None => self.extremes(stem, operands, |this, is_max, a, b| {
                    this.float(if is_max { Max } else { Min }, format, &[a, b])
                })?,
            },
        })
    }

    fn truncate(&mut self, stem: &str, mut value: Reg, from: Format, to: Type) -> Reg {
        if stem == "cvt_nearest" {
            let half = self.real(0.5, from);
            value = self.float(Add, from, &[value, half]);
        }
        if stem != "cvt" {
            value = self.rounded(FloatOp::Integral, from, Rounding::Down, &[value]);
        }
        let word = self.compute(Op::FloatToInt { from, to: Class::B32, sign: sign(to) }, &[value]);
        if to.bits == 16 { self.clamp_to_half(word, sign(to), sign(to)) } else { word }
    }

    /// `a` times a power of two, in three factors of which only the last can round.
    fn scale(&mut self, a: Reg, mut exponent: Reg, format: Format) -> Reg {
        let (fraction, bias) = layout(format);
        let factors = [(); 3].map(|()| {
            let capped = self.with(IntOp::Min(Signed), exponent, bias);
            let part = self.with(IntOp::Max(Signed), capped, 1u64.wrapping_sub(bias));
            exponent = self.int(IntOp::Sub, exponent, part);
            let biased = self.with(IntOp::Add, part, bias);
            let biased = if format == F64 { self.compute(Op::Extend(Unsigned), &[biased]) } else { biased };
            self.with(IntOp::ShiftLeft, biased, fraction)
        });
        factors.into_iter().rev().fold(a, |value, factor| self.float(Mul, format, &[value, factor]))
    }

    /// As C's `frexp`.
    fn decompose(&mut self, a: Reg, format: Format) -> (Reg, Reg) {
        const SHIFT: u64 = 64;
        let (fraction, bias) = layout(format);
        let [is_subnormal, is_regular] =
            [0x090, 0x198].map(|classes| self.number(classes)).map(|it| self.is_in_classes(a, it, format));
        let (enlarged, usual) = (self.times(a, 2f64.powi(SHIFT as i32), format), self.number(bias - 1));
        let (normal, offset) =
            (self.select(is_subnormal, enlarged, a), self.choose(is_subnormal, bias - 1 + SHIFT, usual));
        let rest = self.with(IntOp::And, normal, !((2 * bias + 1) << fraction));
        let mantissa = self.with(IntOp::Or, rest, (bias - 1) << fraction);
        let biased = self.field(normal, fraction, (2 * bias + 1).count_ones().into(), Unsigned);
        let biased = if format == F64 { self.compute(Op::LowWord, &[biased]) } else { biased };
        let (exponent, zero) = (self.int(IntOp::Sub, biased, offset), self.number(0));
        (self.select(is_regular, mantissa, a), self.select(is_regular, exponent, zero))
    }

    /// The bits of `classes` stand for signalling and quiet NaNs, and then for the others from -∞ up to +∞.
    fn is_in_classes(&mut self, a: Reg, classes: Reg, format: Format) -> Reg {
        let (fraction, bias) = layout(format);
        let (infinity, top) = ((2 * bias + 1) << fraction, (2 * bias + 2) << fraction);
        let (size, sign_bit) = (self.with(IntOp::And, a, top - 1), self.with(IntOp::And, a, top));
        let above =
            [0, (1 << fraction) - 1, infinity - 1, infinity, infinity + (1 << (fraction - 1)) - 1].map(|limit| {
                let limit = self.b.constant(limit, format.class());
                self.less(limit, size, Unsigned)
            });
        let zero = self.number(6);
        let positive = (7..).zip(&above[..3]).fold(zero, |index, (next, &is_above)| self.choose(is_above, next, index));
        let (is_negative, sum) = (self.equals(sign_bit, 0, true), self.number(11));
        let negative = self.int(IntOp::Sub, sum, positive);
        let index = self.select(is_negative, negative, positive);
        let index = (0..).zip(&above[3..]).fold(index, |index, (next, &is_above)| self.choose(is_above, next, index));
        let shifted = self.int(IntOp::ShiftRight(Unsigned), classes, index);
        let bit = self.with(IntOp::And, shifted, 1);
        self.equals(bit, 0, true)
    }

    fn test(&mut self, test: FloatTest, format: Format, a: Reg, b: Reg) -> Reg {
        self.compute(Op::Compare { test: Test::Float(test, format), negate: false }, &[a, b])
    }

    pub fn compare_floats(&mut self, relation: &str, ty: Type, a: Reg, b: Reg) -> Option<Reg> {
        let (test, operands) = match relation.trim_start_matches('n') {
            "f" | "t" => return Some(self.truth(relation == "t")),
            "class" => return Some(self.is_in_classes(a, b, format(ty))),
            "lt" => (FloatTest::Less, [a, b]),
            "gt" => (FloatTest::Less, [b, a]),
            "le" => (FloatTest::LessOrEqual, [a, b]),
            "ge" => (FloatTest::LessOrEqual, [b, a]),
            "eq" => (FloatTest::Equal, [a, b]),
            "lg" => (FloatTest::Unequal, [a, b]),
            "o" | "u" => (FloatTest::Ordered, [a, b]),
            _ => return None,
        };
        Some(self.compute(
            Op::Compare { test: Test::Float(test, format(ty)), negate: relation.starts_with(['n', 'u']) },
            &operands,
        ))
    }
}
