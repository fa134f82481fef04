//! `f32`: the host's instructions at nearest rounding, and otherwise arithmetic in `f64`.
//!
//! In `f64`, a product of two `f32` is exact, and a quotient or root is never so near an `f32` as to be mistaken for
//! it. Only sums need more care.

use crate::inexact::Inexact;
use crate::{Float, Rounding, selections};

const NAN: f32 = f32::from_bits(0x7fff_ffff);

/// Replaces the host's NaN, whose bits depend on the operands' order, by the GPU's.
#[inline(always)]
pub fn canonical(x: f32) -> f32 {
    if x.is_nan() { NAN } else { x }
}

/// The encoding of `x` rounded towards zero, and whether that lost anything.
#[inline(always)]
pub fn truncate(x: f64) -> (u32, bool) {
    let nearest = x as f32;
    let rounded = f64::from(nearest).abs();
    let exact = x.abs();
    (nearest.to_bits().wrapping_sub(u32::from(rounded > exact)), (rounded - exact).abs() > 0.0)
}

/// `nearest`, or `wide` rounded in the direction asked for. A constant `rounding` leaves only one of them to compute.
#[inline(always)]
fn round(nearest: f32, wide: f64, rounding: Rounding) -> f32 {
    let (bits, lost) = truncate(wide);
    let directed = bits.wrapping_add(u32::from(lost & rounding.rounds_away_from_zero(wide < 0.0)));
    canonical(if rounding == Rounding::Nearest { nearest } else { f32::from_bits(directed) })
}

impl Float for f32 {
    selections!(u32, one: 0x3f80_0000, infinity: 0x7f80_0000, nan: |_, _| NAN);

    #[inline(always)]
    fn widen(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn narrow(x: f64, rounding: Rounding) -> Self {
        round(x as f32, x, rounding)
    }

    #[inline(always)]
    fn fadd(self, b: Self, rounding: Rounding) -> Self {
        round(self + b, Inexact::sum(self.widen(), b.widen(), rounding).to_odd(), rounding)
    }

    #[inline(always)]
    fn fsub(self, b: Self, rounding: Rounding) -> Self {
        self.fadd(-b, rounding)
    }

    #[inline(always)]
    fn fmul(self, b: Self, rounding: Rounding) -> Self {
        round(self * b, self.widen() * b.widen(), rounding)
    }

    #[inline(always)]
    fn fdiv(self, b: Self, rounding: Rounding) -> Self {
        round(self / b, self.widen() / b.widen(), rounding)
    }

    #[inline(always)]
    fn fma(self, b: Self, c: Self, rounding: Rounding) -> Self {
        round(self.mul_add(b, c), Inexact::sum(self.widen() * b.widen(), c.widen(), rounding).to_odd(), rounding)
    }

    #[inline(always)]
    fn fsqrt(self, rounding: Rounding) -> Self {
        // Test the operand, not the result: LLVM folds "NaN if the root is NaN" into the root itself, and drops the
        // test.
        let root = round(self.abs().sqrt(), self.abs().widen().sqrt(), rounding);
        if self >= 0.0 { root.copysign(self) } else { NAN }
    }

    #[inline(always)]
    fn rint(self, rounding: Rounding) -> Self {
        canonical(match rounding {
            Rounding::Nearest => self.round_ties_even(),
            Rounding::Zero => self.trunc(),
            Rounding::Down => self.floor(),
            Rounding::Up => self.ceil(),
        })
    }

    #[inline(always)]
    fn order(self, b: Self) -> (bool, bool, bool) {
        (self < b, self == b, self > b)
    }
}
