//! Values with a little more precision than an `f64`, which is enough to round them in any direction.

use crate::Rounding;

/// A value as the nearest `f64` plus the rounding error.
#[derive(Clone, Copy)]
pub struct Inexact {
    nearest: f64,
    /// The true value minus `nearest`, or NaN when `nearest` is not finite.
    error: f64,
}

impl Inexact {
    /// Knuth's two-sum. The sum of two finite operands must not overflow.
    #[inline(always)]
    pub fn sum(a: f64, b: f64, rounding: Rounding) -> Self {
        let nearest = signed_sum(a, b, rounding);
        let from_b = nearest - a;
        Self { nearest, error: (a - (nearest - from_b)) + (b - from_b) }
    }

    #[inline(always)]
    pub fn from_i64(x: i64) -> Self {
        Self::from_halves(((x >> 32) as i32).into(), x as u32)
    }

    #[inline(always)]
    pub fn from_u64(x: u64) -> Self {
        Self::from_halves(((x >> 32) as u32).into(), x as u32)
    }

    #[inline(always)]
    fn from_halves(high: f64, low: u32) -> Self {
        Self::sum(high * (1u64 << 32) as f64, low.into(), Rounding::Nearest)
    }

    /// Truncates, and sets the last bit if anything was lost. Rounding that again, to at least two bits fewer, gives
    /// what rounding the true value would.
    #[inline(always)]
    pub fn to_odd(self) -> f64 {
        let (bits, lost) = self.truncate();
        f64::from_bits(bits | u64::from(lost))
    }

    #[inline(always)]
    pub fn round(self, rounding: Rounding) -> f64 {
        let (bits, lost) = self.truncate();
        let directed = bits.wrapping_add(u64::from(lost & rounding.rounds_away_from_zero(self.nearest < 0.0)));
        if rounding == Rounding::Nearest { self.nearest } else { f64::from_bits(directed) }
    }

    #[inline(always)]
    fn truncate(self) -> (u64, bool) {
        let lost = self.error.abs() > 0.0;
        let overshot = lost & ((self.error < 0.0) != (self.nearest < 0.0));
        (self.nearest.to_bits().wrapping_sub(overshot.into()), lost)
    }
}

/// The sum at nearest rounding, except that a zero has the sign that `rounding` gives it.
#[inline(always)]
pub fn signed_sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    if rounding == Rounding::Down { -(-a - b) } else { a + b }
}
