//! Floating-point arithmetic. Half precision is computed in single precision, except for fused multiply-add.

use std::f32::consts::TAU;

use lanescope_ir::FloatOp::{self, Add, Div, Max, Min, Mul, MulAdd, Sqrt, Sub};
use lanescope_ir::Format::{self, F16, F32, F64};
use lanescope_ir::Sign::{Signed, Unsigned};
use lanescope_ir::{ApproxOp, Class, FloatTest, IntOp, Op, Reg, Rounding, Test};

use super::function::Lowering;
use super::values::{Fact, Value, sign};
use crate::Instruction;
use crate::instruction::{Location, Operand, VCC};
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

/// The number of fraction bits of `format`, and its exponent bias.
pub fn layout(format: Format) -> (u64, u64) {
    match format {
        F16 => (10, 15),
        F64 => (52, 1023),
        _ => (23, 127),
    }
}

fn is_nan(bits: u64, format: Format) -> bool {
    let (fraction, bias) = layout(format);
    let infinity = (2 * bias + 1) << fraction;
    bits & (infinity | (infinity - 1)) > infinity
}

impl Lowering<'_, '_> {
    fn rounded(&mut self, op: FloatOp, format: Format, rounding: Rounding, operands: &[Reg]) -> Reg {
        self.compute(Op::Float { op, format, rounding, flush: self.flushes(format) }, operands)
    }

    fn flushes(&self, format: Format) -> bool {
        if format == F32 { self.float_mode.flushes_single } else { self.float_mode.flushes_half_and_double }
    }

    /// `value`, with subnormals flushed to zero if the wave's mode says so.
    pub fn flushed(&mut self, value: Reg, format: Format) -> Reg {
        if self.flushes(format) { self.float(FloatOp::Flush, format, &[value]) } else { value }
    }

    pub fn float(&mut self, op: FloatOp, format: Format, operands: &[Reg]) -> Reg {
        self.rounded(op, format, Rounding::Nearest, operands)
    }

    pub fn const_float(&mut self, value: f64, format: Format) -> Reg {
        self.b.constant(if format == F64 { value.to_bits() } else { (value as f32).to_bits().into() }, format.class())
    }

    pub fn mul_imm(&mut self, a: Reg, factor: f64, format: Format) -> Reg {
        let factor = self.const_float(factor, format);
        self.float(Mul, format, &[a, factor])
    }

    fn convert_float(&mut self, value: Reg, from: Format, to: Format) -> Reg {
        if from == to {
            return value;
        }
        let value = self.flushed(value, from);
        let converted = self.compute(Op::FloatToFloat { from, to, rounding: Rounding::Nearest }, &[value]);
        self.flushed(converted, to)
    }

    /// Lowers an instruction with a floating-point source or result, and applies its output modifiers.
    pub fn float_arithmetic(&mut self, inst: &Instruction, operands: &[Reg]) -> Option<Reg> {
        let stem = inst.stem().trim_start_matches("pk_");
        let result = inst.opcode.result;
        let source = inst.opcode.source;
        let wide = if format(source) == F64 { F64 } else { F32 };
        let widen = |(index, &value): (usize, &Reg)| match inst.sources.get(index).map_or(source, |operand| operand.ty)
        {
            ty @ Type { kind: Kind::Float, bits: 16 } => self.convert_float(value, format(ty), F32),
            _ => value,
        };
        let widened: Vec<_> = operands.iter().enumerate().map(widen).collect();
        let (mut value, mut value_format) = match (stem, operands) {
            ("pack", &[low, high]) => return Some(self.insert_half(low, high, true)),
            ("cvt_pk_rtz", &[a, b]) => {
                let [low, high] = [a, b].map(|single| {
                    self.compute(Op::FloatToFloat { from: F32, to: F16, rounding: Rounding::Zero }, &[single])
                });
                return Some(self.insert_half(low, high, true));
            }
            ("frexp_exp", _) => return Some(self.frexp(widened[0], wide).1),
            ("cvt" | "cvt_floor" | "cvt_nearest", _) if result.kind != Kind::Float => {
                return Some(self.truncate(stem, widened[0], wide, result));
            }
            ("cvt_ubyte0" | "cvt_ubyte1" | "cvt_ubyte2" | "cvt_ubyte3", &[a]) => {
                let byte = self.extract_bits(a, 8 * u64::from(stem.as_bytes()[9] - b'0'), 8, Unsigned);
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
            ("div_fmas", &[a, b, c]) => {
                let is_scaled = self.get_bit(&Operand::register(VCC, Type::WORD));
                (self.div_fmas([a, b, c], is_scaled, wide), wide)
            }
            ("div_fixup", _) => {
                let is_from_fmas =
                    matches!(self.fact_of(&inst.sources[0]), Some(Fact::FloatResult { is_quotient: true }));
                (self.div_fixup(widened.try_into().ok()?, is_from_fmas, format(source), wide), wide)
            }
            ("min" | "max" | "min3" | "max3" | "minmax" | "maxmin" | "med3", _) => {
                (self.float_min_max(inst, stem, operands, &widened)?, wide)
            }
            ("fract", _) => (self.fraction(widened[0], wide, format(result)), wide),
            _ => (self.elementary(stem, wide, &widened)?, wide),
        };
        if inst.scale != 0 && !self.float_mode.is_ieee && self.flushes(format(result)) {
            let wide = if value_format == F64 { F64 } else { F32 };
            let unscaled = self.convert_float(value, value_format, wide);
            value = self.mul_imm(unscaled, [1.0, 2.0, 4.0, 0.5][inst.scale as usize], wide);
            value_format = wide;
        }
        let value = self.convert_float(value, value_format, format(result));
        Some(if inst.clamps { self.clamped(value, format(result)) } else { value })
    }

    fn clamped(&mut self, value: Reg, format: Format) -> Reg {
        let clamped = self.float(FloatOp::Saturate, format, &[value]);
        if self.float_mode.clamps_nan_to_zero {
            return clamped;
        }
        let is_number = self.float_test(FloatTest::Ordered, format, value, value);
        self.select(is_number, clamped, value)
    }

    /// Remembers that the register which `inst` has just written holds the result of arithmetic, if it does.
    pub fn note_float_result(&mut self, inst: &Instruction) {
        let is_arithmetic = inst.opcode.result.kind == Kind::Float && inst.stem() != "frexp_mant";
        let may_run = self.b.constant_value(self.enabled) != Some(0);
        let written = self.writes.iter().find(|(number, _)| inst.results[0].registers().start == *number);
        if let Some(&(_, Value::Known(word, _))) = written.filter(|_| is_arithmetic && may_run) {
            self.facts.insert(word, Fact::FloatResult { is_quotient: inst.stem() == "div_fmas" });
        }
    }

    fn fact_of(&mut self, operand: &Operand) -> Option<Fact> {
        let word = self.get_word(operand, 0);
        self.facts.get(&word).copied()
    }

    /// A minimum, a maximum or a median. `operands` are as the instruction has them, and `widened` at least single.
    fn float_min_max(&mut self, inst: &Instruction, stem: &str, operands: &[Reg], widened: &[Reg]) -> Option<Reg> {
        const SIGNALLING_NAN: u64 = 1;
        let narrow = format(inst.opcode.source);
        let wide = if narrow == F64 { F64 } else { F32 };
        // Compilers quiet the operands first, with a maximum of a value and itself. So their code needs no such test.
        let mut signalling = Vec::new();
        for ((source, &operand), &value) in inst.sources.iter().zip(operands).zip(widened) {
            let is_quiet = matches!(self.fact_of(source), Some(Fact::FloatResult { .. }))
                || matches!(source.location, Location::Constant(bits) if !is_nan(bits, narrow));
            if self.float_mode.is_ieee
                && !is_quiet
                && inst.sources.iter().any(|other| other.location != source.location)
            {
                let class = self.const_u32(SIGNALLING_NAN);
                signalling.push((value, self.is_in_classes(operand, class, narrow)));
            }
        }
        let min_or_max = |this: &mut Self, is_max: bool, a: Reg, b: Reg| {
            let result = this.float(if is_max { Max } else { Min }, wide, &[a, b]);
            let tests = signalling.iter().rev().filter(|(value, _)| [a, b].contains(value));
            tests.fold(result, |result, &(value, is_signalling)| {
                let quiet = this.float(Add, wide, &[value, value]);
                this.select(is_signalling, quiet, result)
            })
        };
        let result = self.min_max(stem, widened, min_or_max)?;
        let ("med3", &[a, b, c]) = (stem, widened) else { return Some(result) };
        let least = self.min_max("min3", widened, min_or_max)?;
        let ordered = [[a, b], [c, c]].map(|[x, y]| self.float_test(FloatTest::Ordered, wide, x, y));
        let has_no_nan = self.int(IntOp::And, ordered[0], ordered[1]);
        Some(self.select(has_no_nan, result, least))
    }

    /// `a - floor(a)`, capped so that it stays below 1 when it is rounded to `result`.
    fn fraction(&mut self, a: Reg, format: Format, result: Format) -> Reg {
        let whole = self.rounded(FloatOp::Integral, format, Rounding::Down, &[a]);
        let rest = self.float(Sub, format, &[a, whole]);
        let most = self.const_float(1.0 - 0.5f64.powi(layout(result).0 as i32 + 1), format);
        self.float(FloatOp::MinOrNan, format, &[rest, most])
    }

    fn elementary(&mut self, stem: &str, format: Format, operands: &[Reg]) -> Option<Reg> {
        let zero = self.const_float(0.0, format);
        let one = self.const_float(1.0, format);
        let approximate = |this: &mut Self, op, a| this.compute(Op::Approx { op, flush: true }, &[a]);
        // In single precision these flush subnormals in any mode.
        let transcendental = |this: &mut Self, op, operands: &[Reg]| {
            let flush = format == F32 || this.flushes(format);
            this.compute(Op::Float { op, format, rounding: Rounding::Nearest, flush }, operands)
        };
        Some(match (stem, operands) {
            ("add", _) => self.float(Add, format, operands),
            ("sub", &[a, b]) | ("subrev", &[b, a]) => self.float(Sub, format, &[a, b]),
            ("mul", _) => self.float(Mul, format, operands),
            ("mul_dx9_zero", _) => {
                let product = self.float(Mul, format, operands);
                operands.iter().fold(product, |product, &factor| {
                    let factor = self.flushed(factor, format);
                    let is_zero = self.float_test(FloatTest::Equal, format, factor, zero);
                    self.select(is_zero, zero, product)
                })
            }
            ("rcp" | "rcp_iflag", &[a]) => transcendental(self, Div, &[one, a]),
            ("sqrt", _) => transcendental(self, Sqrt, operands),
            ("rsq", &[a]) if format == F32 => approximate(self, ApproxOp::Rsqrt, a),
            ("rsq", _) => {
                let root = self.float(Sqrt, format, operands);
                self.float(Div, format, &[one, root])
            }
            ("exp", &[a]) => approximate(self, ApproxOp::Exp2, a),
            ("log", &[a]) => approximate(self, ApproxOp::Log2, a),
            // The angle is in revolutions.
            ("sin" | "cos", &[a]) => {
                let whole = self.float(FloatOp::Integral, format, &[a]);
                let rest = self.float(Sub, format, &[a, whole]);
                let radians = self.mul_imm(rest, TAU.into(), format);
                let op = if stem == "sin" { ApproxOp::Sin } else { ApproxOp::Cos };
                self.compute(Op::Approx { op, flush: self.flushes(format) }, &[radians])
            }
            ("ldexp", &[a, exponent]) => self.ldexp(a, exponent, format),
            ("frexp_mant", &[a]) => self.frexp(a, format).0,
            _ => {
                let &(_, rounding) = ROUNDINGS.iter().find(|(name, _)| *name == stem)?;
                self.rounded(FloatOp::Integral, format, rounding, operands)
            }
        })
    }

    fn truncate(&mut self, stem: &str, mut value: Reg, from: Format, to: Type) -> Reg {
        if stem == "cvt_nearest" {
            let half = self.const_float(0.5, from);
            value = self.float(Add, from, &[value, half]);
        }
        if stem != "cvt" {
            value = self.rounded(FloatOp::Integral, from, Rounding::Down, &[value]);
        }
        let word = self.compute(Op::FloatToInt { from, to: Class::B32, sign: sign(to) }, &[value]);
        if to.bits == 16 { self.clamp_to_half(word, sign(to), sign(to)) } else { word }
    }

    /// `a` times a power of two, in three factors of which only the last can round.
    fn ldexp(&mut self, a: Reg, mut exponent: Reg, format: Format) -> Reg {
        let (fraction, bias) = layout(format);
        let factors = [(); 3].map(|()| {
            let capped = self.int_imm(IntOp::Min(Signed), exponent, bias);
            let part = self.int_imm(IntOp::Max(Signed), capped, 1u64.wrapping_sub(bias));
            exponent = self.int(IntOp::Sub, exponent, part);
            let biased = self.int_imm(IntOp::Add, part, bias);
            let biased = if format == F64 { self.compute(Op::Extend(Unsigned), &[biased]) } else { biased };
            self.int_imm(IntOp::ShiftLeft, biased, fraction)
        });
        factors.into_iter().rev().fold(a, |value, factor| self.float(Mul, format, &[value, factor]))
    }

    /// The mantissa and exponent of `a`, as C's `frexp` gives them.
    fn frexp(&mut self, a: Reg, format: Format) -> (Reg, Reg) {
        const SHIFT: u64 = 64;
        let a = self.flushed(a, format);
        let (fraction, bias) = layout(format);
        let [is_subnormal, is_regular] =
            [0x090, 0x198].map(|classes| self.const_u32(classes)).map(|classes| self.is_in_classes(a, classes, format));
        let enlarged = self.mul_imm(a, 2f64.powi(SHIFT as i32), format);
        let usual = self.const_u32(bias - 1);
        let normal = self.select(is_subnormal, enlarged, a);
        let offset = self.select_imm(is_subnormal, bias - 1 + SHIFT, usual);
        let rest = self.int_imm(IntOp::And, normal, !((2 * bias + 1) << fraction));
        let mantissa = self.int_imm(IntOp::Or, rest, (bias - 1) << fraction);
        let biased = self.extract_bits(normal, fraction, (2 * bias + 1).count_ones().into(), Unsigned);
        let biased = if format == F64 { self.compute(Op::LowWord, &[biased]) } else { biased };
        let exponent = self.int(IntOp::Sub, biased, offset);
        let zero = self.const_u32(0);
        (self.select(is_regular, mantissa, a), self.select(is_regular, exponent, zero))
    }

    /// Tests `a` as `v_cmp_class` does. From bit 0, `classes` selects signalling NaN, quiet NaN, -∞, negative normal,
    /// negative subnormal, -0, +0, positive subnormal, positive normal and +∞.
    pub fn is_in_classes(&mut self, a: Reg, classes: Reg, format: Format) -> Reg {
        let (fraction, bias) = layout(format);
        let infinity = (2 * bias + 1) << fraction;
        let top = (2 * bias + 2) << fraction;
        let size = self.int_imm(IntOp::And, a, top - 1);
        let sign_bit = self.int_imm(IntOp::And, a, top);
        let above =
            [0, (1 << fraction) - 1, infinity - 1, infinity, infinity + (1 << (fraction - 1)) - 1].map(|limit| {
                let limit = self.b.constant(limit, format.class());
                self.less(limit, size, Unsigned)
            });
        let zero = self.const_u32(6);
        let positive =
            (7..).zip(&above[..3]).fold(zero, |index, (next, &is_above)| self.select_imm(is_above, next, index));
        let is_negative = self.equals(sign_bit, 0, true);
        let sum = self.const_u32(11);
        let negative = self.int(IntOp::Sub, sum, positive);
        let index = self.select(is_negative, negative, positive);
        let index =
            (0..).zip(&above[3..]).fold(index, |index, (next, &is_above)| self.select_imm(is_above, next, index));
        let shifted = self.int(IntOp::ShiftRight(Unsigned), classes, index);
        let bit = self.int_imm(IntOp::And, shifted, 1);
        self.equals(bit, 0, true)
    }

    pub fn float_test(&mut self, test: FloatTest, format: Format, a: Reg, b: Reg) -> Reg {
        self.compute(Op::Compare { test: Test::Float(test, format), negate: false }, &[a, b])
    }

    pub fn compare_floats(&mut self, relation: &str, ty: Type, a: Reg, b: Reg) -> Option<Reg> {
        let (test, operands) = match relation.trim_start_matches('n') {
            "f" | "t" => return Some(self.const_bool(relation == "t")),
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
        let operands = operands.map(|operand| self.flushed(operand, format(ty)));
        Some(self.compute(
            Op::Compare { test: Test::Float(test, format(ty)), negate: relation.starts_with(['n', 'u']) },
            &operands,
        ))
    }
}
