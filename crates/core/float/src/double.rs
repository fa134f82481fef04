//! `f64`: the host's instructions at nearest rounding, and otherwise integer arithmetic.

use crate::inexact::Inexact;
use crate::{Float, Rounding, selections, soft};

/// Which NaN the host gives depends on the order the compiler put the operands in, so the choice is made here.
#[inline(always)]
fn propagate<const N: usize>(result: f64, operands: [f64; N]) -> f64 {
    result.propagate_nan(operands)
}

impl Float for f64 {
    selections!(u64, one: 0x3ff0 << 48, infinity: 0x7ff0 << 48, nan: |a, b| propagate(f64::NAN, [a, b]));

    #[inline(always)]
    fn widen(self) -> f64 {
        self
    }

    #[inline(always)]
    fn narrow(x: f64, _: Rounding) -> Self {
        propagate(x, [x])
    }

    #[inline(always)]
    fn from_i64(x: i64, rounding: Rounding) -> Self {
        Inexact::from_i64(x).round(rounding)
    }

    #[inline(always)]
    fn from_u64(x: u64, rounding: Rounding) -> Self {
        Inexact::from_u64(x).round(rounding)
    }

    #[inline(always)]
    fn fadd(self, b: Self, rounding: Rounding) -> Self {
        propagate(if rounding == Rounding::Nearest { self + b } else { soft::fma(self, 1.0, b, rounding) }, [self, b])
    }

    #[inline(always)]
    fn fsub(self, b: Self, rounding: Rounding) -> Self {
        propagate(if rounding == Rounding::Nearest { self - b } else { soft::fma(b, -1.0, self, rounding) }, [self, b])
    }

    #[inline(always)]
    fn fmul(self, b: Self, rounding: Rounding) -> Self {
        propagate(if rounding == Rounding::Nearest { self * b } else { soft::fmul(self, b, rounding) }, [self, b])
    }

    #[inline(always)]
    fn fdiv(self, b: Self, rounding: Rounding) -> Self {
        propagate(if rounding == Rounding::Nearest { self / b } else { soft::fdiv(self, b, rounding) }, [self, b])
    }

    #[inline(always)]
    fn fma(self, b: Self, c: Self, rounding: Rounding) -> Self {
        let result = if rounding == Rounding::Nearest { self.mul_add(b, c) } else { soft::fma(self, b, c, rounding) };
        propagate(result, [self, b, c])
    }

    #[inline(always)]
    fn fsqrt(self, rounding: Rounding) -> Self {
        propagate(if rounding == Rounding::Nearest { self.sqrt() } else { soft::fsqrt(self, rounding) }, [self])
    }

    #[inline(always)]
    fn rint(self, rounding: Rounding) -> Self {
        let whole = match rounding {
            Rounding::Nearest => self.round_ties_even(),
            Rounding::Zero => self.trunc(),
            Rounding::Down => self.floor(),
            Rounding::Up => self.ceil(),
        };
        propagate(whole, [self])
    }

    #[inline(always)]
    fn order(self, b: Self) -> (bool, bool, bool) {
        (self < b, self == b, self > b)
    }
}
