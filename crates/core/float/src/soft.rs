//! `f64` arithmetic in integers, for the three directed roundings.
//!
//! A zero, infinite or NaN operand makes the result exact, so those cases are left to the host.

use crate::Rounding;
use crate::inexact::signed_sum;

/// `significand * 2^exponent`, not zero. The significand's last bit also stands for any bits lost below it.
#[derive(Clone, Copy)]
struct Unpacked {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl Unpacked {
    /// Unpacks `x` to a significand of exactly 53 bits. Returns `None` for zero, infinity and NaN.
    fn new(x: f64) -> Option<Self> {
        let field = (x.to_bits() >> 52 & 0x7ff) as i32;
        let fraction = x.to_bits() & ((1 << 52) - 1);
        let significand = u128::from(fraction) | u128::from(field != 0) << 52;
        let unpacked = Self { negative: x < 0.0, significand, exponent: field.max(1) - 1075 };
        (x.is_finite() && x != 0.0).then(|| unpacked.widened_to(53))
    }

    fn width(self) -> i32 {
        (u128::BITS - self.significand.leading_zeros()) as i32
    }

    fn widened_to(self, width: i32) -> Self {
        let shift = width - self.width();
        Self { significand: self.significand << shift, exponent: self.exponent - shift, ..self }
    }

    fn times(self, b: Self) -> Self {
        Self {
            negative: self.negative != b.negative,
            significand: self.significand * b.significand,
            exponent: self.exponent + b.exponent,
        }
    }

    /// The sum, or `None` when the operands cancel.
    fn plus(self, b: Self) -> Option<Self> {
        let a = self.widened_to(126);
        let b = b.widened_to(126);
        let (large, small) = if (a.exponent, a.significand) >= (b.exponent, b.significand) { (a, b) } else { (b, a) };
        let (kept, lost) = shift_right(small.significand, large.exponent - small.exponent);
        let addend = kept | u128::from(lost);
        let significand =
            if a.negative == b.negative { large.significand + addend } else { large.significand - addend };
        (significand != 0).then_some(Self { significand, ..large })
    }

    fn round(self, rounding: Rounding) -> f64 {
        let x = self.widened_to(127);
        let last_place = (x.exponent + 127 - 53).max(-1074);
        let (kept, lost) = shift_right(x.significand, last_place - x.exponent);
        let outward = rounding.rounds_away_from_zero(x.negative);
        // The leading bit, and any carry, spill into the exponent field.
        let magnitude = (((last_place + 1074) as u128) << 52) + kept + u128::from(lost & outward);
        let limit = if outward { f64::INFINITY } else { f64::MAX };
        f64::from_bits(u64::from(x.negative) << 63 | magnitude.min(limit.to_bits().into()) as u64)
    }
}

/// Shifts a value below 2^127, and tells whether any set bit fell off.
fn shift_right(x: u128, by: i32) -> (u128, bool) {
    let by = by.min(127);
    (x >> by, x & ((1 << by) - 1) != 0)
}

pub fn fmul(a: f64, b: f64, rounding: Rounding) -> f64 {
    Unpacked::new(a).zip(Unpacked::new(b)).map_or(a * b, |(a, b)| a.times(b).round(rounding))
}

pub fn fma(a: f64, b: f64, c: f64, rounding: Rounding) -> f64 {
    let Some((x, y)) = Unpacked::new(a).zip(Unpacked::new(b)) else { return signed_sum(a * b, c, rounding) };
    match Unpacked::new(c) {
        Some(z) => x.times(y).plus(z).map_or(signed_sum(c, -c, rounding), |sum| sum.round(rounding)),
        None if c == 0.0 => x.times(y).round(rounding),
        None => c,
    }
}

pub fn fdiv(a: f64, b: f64, rounding: Rounding) -> f64 {
    let Some((a, b)) = Unpacked::new(a).zip(Unpacked::new(b)) else { return a / b };
    let a = a.widened_to(116);
    let significand = (a.significand / b.significand) | u128::from(a.significand % b.significand != 0);
    Unpacked { negative: a.negative != b.negative, significand, exponent: a.exponent - b.exponent }.round(rounding)
}

pub fn fsqrt(a: f64, rounding: Rounding) -> f64 {
    let Some(x) = Unpacked::new(a).filter(|x| !x.negative) else { return a.sqrt() };
    let x = x.widened_to(53 + 64 + (x.exponent & 1));
    let floor = x.significand.isqrt();
    let significand = floor | u128::from(floor * floor != x.significand);
    Unpacked { negative: false, significand, exponent: x.exponent / 2 }.round(rounding)
}
