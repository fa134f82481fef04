//! The `.approx` instructions. The PTX manual bounds their error and leaves their bits open.
//!
//! These use only IEEE operations, so every vector width gives the same bits. The polynomials interpolate at
//! Chebyshev nodes.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use crate::single::canonical;
use crate::{Float, Rounding};

/// Adding this to a small number leaves its whole part at the bottom of the significand.
pub const SHIFTER: f32 = (3 << 22) as f32;
/// (2^x - 1) / x on [-1/2, 1/2].
pub const EXP2: [f32; 6] = [LN_2, 2.402265e-01, 5.550357e-02, 9.618082e-03, 1.3390863e-03, 1.5453255e-04];
/// log2(1 + x) / x on [sqrt(1/2) - 1, sqrt(2) - 1].
const LOG2: [f32; 9] = [
    LOG2_E,
    -7.2134745e-01,
    4.8091075e-01,
    -3.6069325e-01,
    2.8790325e-01,
    -2.391706e-01,
    2.1607913e-01,
    -2.0585652e-01,
    1.2309977e-01,
];
/// sin(x) / x in x^2, for |x| up to 0.8.
const SIN: [f32; 4] = [1.0, -1.6666664e-01, 8.332703e-03, -1.9578436e-04];
/// cos(x) in x^2, for |x| up to 0.8.
const COS: [f32; 5] = [1.0, -5e-01, 4.166665e-02, -1.388749e-03, 2.4451185e-05];
/// tanh(x) / x in x^2, for |x| up to 1/2.
const TANH: [f32; 5] = [1.0, -3.333331e-01, 1.3330476e-01, -5.3387005e-02, 1.7988466e-02];

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    let mut i = N - 1;
    while i > 0 {
        i -= 1;
        sum = sum.mul_add(x, coefficients[i]);
    }
    sum
}

/// The nearest whole number to an `x` below 2^22, in both types, without a saturating cast.
#[inline(always)]
fn nearest_whole(x: f32) -> (f32, i32) {
    let shifted = x + SHIFTER;
    (shifted - SHIFTER, shifted.to_bits().wrapping_sub(SHIFTER.to_bits()) as i32)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// 2^x, within 1 ulp, and exact at whole numbers.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    let x = x.clamp(-160.0, 160.0);
    let (whole, n) = nearest_whole(x);
    let fraction = x - whole;
    // Scale in two steps, so that each factor is a normal number even where the result is not.
    let scaled = polynomial(fraction, EXP2).mul_add(fraction, 1.0) * power_of_two(n >> 1);
    canonical(scaled * power_of_two(n.wrapping_sub(n >> 1)))
}

/// The base-2 logarithm, exact at powers of two.
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    let (normal, scale) = if x < f32::MIN_POSITIVE { (x * power_of_two(24), 24) } else { (x, 0) };
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let offset = f32::from_bits(normal.to_bits().wrapping_sub((exponent as u32) << 23)) - 1.0;
    let logarithm = polynomial(offset, LOG2).mul_add(offset, (exponent - scale) as f32);
    let positive = if x == f32::INFINITY { x } else { logarithm };
    let otherwise = if x == 0.0 { f32::NEG_INFINITY } else { canonical(f32::NAN) };
    if x > 0.0 { positive } else { otherwise }
}

/// sin(x + quarter_turns * pi / 2). Past about 2^22 the result is only some value in [-1, 1].
#[inline(always)]
fn shifted_sine(x: f32, quarter_turns: i32) -> f32 {
    // Both parts of pi / 2 are positive, which keeps the sign of a zero.
    const QUARTER_TURN: [f32; 2] = [FRAC_PI_2.next_down(), 7.549_79e-8];
    let (whole, n) = nearest_whole(x * FRAC_2_PI);
    let rest = whole.mul_add(-QUARTER_TURN[1], whole.mul_add(-QUARTER_TURN[0], x)).clamp(-1.25, 1.25);
    let quadrant = n.wrapping_add(quarter_turns) as u32;
    let sine = rest * polynomial(rest * rest, SIN);
    let cosine = polynomial(rest * rest, COS);
    let magnitude = if quadrant & 1 == 0 { sine } else { cosine };
    canonical(f32::from_bits(magnitude.to_bits() ^ (quadrant & 2) << 30))
}

#[inline(always)]
pub fn sin(x: f32) -> f32 {
    shifted_sine(x, 0)
}

#[inline(always)]
pub fn cos(x: f32) -> f32 {
    shifted_sine(x, 1)
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let near_zero = x * polynomial(x * x, TANH);
    let elsewhere = (1.0 - 2.0 / (exp2(x.abs() * (2.0 * LOG2_E)) + 1.0)).copysign(x);
    canonical(if x.abs() < 0.5 { near_zero } else { elsewhere })
}

#[inline(always)]
pub fn rsqrt(x: f32) -> f32 {
    canonical(1.0 / x.sqrt())
}

/// `div.approx`, which multiplies by a reciprocal that is flushed to zero for divisors above 2^126.
#[inline(always)]
pub fn divide(a: f32, b: f32) -> f32 {
    let divisor = if b.abs() > power_of_two(126) { f32::INFINITY.copysign(b) } else { b };
    a.fdiv(divisor, Rounding::Nearest)
}
