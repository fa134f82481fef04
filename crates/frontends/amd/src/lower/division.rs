//! The steps of a division: `v_div_scale` brings the operands into a safe range, `v_div_fmas` ends the Newton-Raphson
//! iteration and undoes the scaling, and `v_div_fixup` deals with zeros, infinities and NaNs.
//!
//! The whole sequence gives the correctly rounded quotient. So a fix-up of what `v_div_fmas` gave becomes one division,
//! and the steps before it are dead code.
//!
//! Each step follows the RDNA3 guide, but for what tinygrad's tests report of hardware: the flag is also set for a zero
//! operand, `v_div_fmas` scales up or down by its addend's size, and a NaN estimate is an overflow.

use lanescope_ir::FloatOp::{Div, MulAdd};
use lanescope_ir::Format::{self, F16, F64};
use lanescope_ir::IntOp::{And, Or, Sub, Xor};
use lanescope_ir::Sign::{Signed, Unsigned};
use lanescope_ir::{FloatTest, Op, Reg};

use super::float::layout;
use super::function::Lowering;

/// Classes of floats, as `v_cmp_class` numbers them.
const SUBNORMAL: u64 = 0x090;
const ZERO: u64 = 0x060;
const INFINITE: u64 = 0x204;
const NAN: u64 = 0x003;

/// The power of two by which operands are scaled.
fn scale_factor(format: Format) -> f64 {
    2f64.powi(if format == F64 { 128 } else { 64 })
}

impl Lowering<'_, '_> {
    fn is_in_class(&mut self, value: Reg, classes: u64, format: Format) -> Reg {
        let classes = self.const_u32(classes);
        self.is_in_classes(value, classes, format)
    }

    /// The exponent field, as a word.
    fn exponent(&mut self, value: Reg, format: Format) -> Reg {
        let (fraction, bias) = layout(format);
        let biased = self.extract_bits(value, fraction, (2 * bias + 1).count_ones().into(), Unsigned);
        if format == F64 { self.compute(Op::LowWord, &[biased]) } else { biased }
    }

    fn is_at_least(&mut self, value: Reg, least: i64) -> Reg {
        let below = self.const_u32((least - 1) as u64);
        self.less(below, value, Signed)
    }

    fn is_at_most(&mut self, value: Reg, most: i64) -> Reg {
        let above = self.const_u32((most + 1) as u64);
        self.less(value, above, Signed)
    }

    /// Lowers `v_div_scale`. `operands` are the value to scale, the denominator and the numerator; the value is one of
    /// the latter two. Also returns the flag that tells `v_div_fmas` to rescale the quotient.
    pub fn div_scale(&mut self, operands: [Reg; 3], format: Format) -> (Reg, Reg) {
        let [value, denominator, numerator] = operands.map(|operand| self.flushed(operand, format));
        let (fraction, bias) = layout(format);
        let numerator_exponent = self.exponent(numerator, format);
        let denominator_exponent = self.exponent(denominator, format);
        let difference = self.int(Sub, numerator_exponent, denominator_exponent);

        let zeros = [numerator, denominator].map(|operand| self.is_in_class(operand, ZERO, format));
        let has_zero = self.int(Or, zeros[0], zeros[1]);
        let is_quotient_huge = self.is_at_least(difference, if format == F64 { 768 } else { 96 });
        let is_denominator_tiny = self.is_in_class(denominator, SUBNORMAL, format);
        let is_reciprocal_tiny = self.is_at_least(denominator_exponent, 2 * bias as i64 - 1);
        let is_quotient_tiny = self.is_at_most(difference, 1 - bias as i64);
        let are_both_tiny = self.int(And, is_reciprocal_tiny, is_quotient_tiny);
        let is_numerator_tiny = self.is_at_most(numerator_exponent, fraction as i64 + i64::from(format == F64));

        let up = self.mul_imm(value, scale_factor(format), format);
        let down = self.mul_imm(value, scale_factor(format).recip(), format);
        let [denominator_up, denominator_down, numerator_up] =
            [(denominator, up), (denominator, down), (numerator, up)].map(|(operand, scaled)| {
                let is_that_operand = self.float_test(FloatTest::Equal, format, value, operand);
                self.select(is_that_operand, scaled, value)
            });
        let nan = self.const_float(-f64::NAN, format);
        // The first case that holds decides.
        let cases = [
            (has_zero, nan, true),
            (is_quotient_huge, denominator_up, true),
            (is_denominator_tiny, up, false),
            (are_both_tiny, denominator_down, true),
            (is_reciprocal_tiny, down, false),
            (is_quotient_tiny, numerator_up, true),
            (is_numerator_tiny, up, false),
        ];
        let unscaled = (value, self.const_bool(false));
        cases.into_iter().rev().fold(unscaled, |(result, flag), (holds, scaled, sets_flag)| {
            (self.select(holds, scaled, result), self.select_imm(holds, sets_flag.into(), flag))
        })
    }

    pub fn div_fmas(&mut self, operands: [Reg; 3], is_scaled: Reg, format: Format) -> Reg {
        let quotient = self.float(MulAdd, format, &operands);
        let exponent = self.exponent(operands[2], format);
        let is_large = self.is_at_least(exponent, layout(format).1 as i64 + 1);
        let up = self.mul_imm(quotient, scale_factor(format), format);
        let down = self.mul_imm(quotient, scale_factor(format).recip(), format);
        let scaled = self.select(is_large, up, down);
        self.select(is_scaled, scaled, quotient)
    }

    /// `format` is that of the instruction. Half-precision operands have been widened to `wide`.
    pub fn div_fixup(&mut self, operands: [Reg; 3], is_from_fmas: bool, format: Format, wide: Format) -> Reg {
        let [estimate, denominator, numerator] = operands.map(|operand| self.flushed(operand, wide));
        let quotient = self.float(Div, wide, &[numerator, denominator]);
        if is_from_fmas {
            return quotient;
        }
        let (fraction, bias) = layout(wide);
        let sign_bit = (2 * bias + 2) << fraction;
        let is_nan = self.is_in_class(estimate, NAN, wide);
        let infinity = self.const_float(f64::INFINITY, wide);
        let magnitude = self.int_imm(And, estimate, !sign_bit);
        let mut magnitude = if format == F16 { magnitude } else { self.select(is_nan, infinity, magnitude) };
        let exponents = [numerator, denominator].map(|operand| self.exponent(operand, wide));
        let difference = self.int(Sub, exponents[0], exponents[1]);
        let underflows = self.is_at_most(difference, -((bias + fraction + 1) as i64));
        magnitude = self.select_imm(underflows, 0, magnitude);
        let signs = self.int(Xor, numerator, denominator);
        let sign = self.int_imm(And, signs, sign_bit);
        let signed = self.int(Or, magnitude, sign);
        [numerator, denominator].into_iter().fold(signed, |result, operand| {
            let is_special = self.is_in_class(operand, ZERO | INFINITE | NAN, wide);
            self.select(is_special, quotient, result)
        })
    }
}
