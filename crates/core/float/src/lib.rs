//! The meaning of GPU floating point, one lane at a time.
//!
//! The engine calls these functions inside loops over lanes and leaves the rest to the auto-vectoriser. So they
//! inline, choose by selects, never panic, and do not touch the FPU's mode. Only `f64` arithmetic with directed
//! rounding is scalar code.
//!
//! A NaN result is `0x7fff_ffff` in `f32` and `0x7fff` in the 16-bit types. In `f64` it is the first NaN operand,
//! quieted, or `0xfff8_0000_0000_0000` when the operation itself is invalid. [`Float::propagate_nan`] gives the other
//! formats the same rule.
//!
//! ```
//! use lanescope_float::{Float, Rounding};
//!
//! assert_eq!(1f32.fadd(1e-9, Rounding::Nearest), 1.0);
//! assert_eq!(1f32.fadd(1e-9, Rounding::Up), 1f32.next_up());
//! ```

pub mod approx;
pub mod dot;
mod double;
mod encoding;
mod half;
mod inexact;
mod single;
mod soft;

pub use encoding::Encoding;
pub use half::{Bf16, F16};
use inexact::Inexact;

/// An IEEE 754 rounding mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// To nearest, with ties to even.
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Whether every inexact result of this sign grows in magnitude.
    #[inline(always)]
    fn rounds_away_from_zero(self, negative: bool) -> bool {
        (self == Self::Down) & negative | (self == Self::Up) & !negative
    }
}

/// An IEEE 754 binary format. Arithmetic rounds once and keeps subnormals.
///
/// The operations have LLVM's and C's names, as in `fadd` and `fmin`. A plain `min` would be hidden by the method of
/// `f32` itself, which treats zeros and NaNs differently.
pub trait Float: Copy {
    const BITS: u32;
    /// The encoding of positive infinity.
    const INFINITY_BITS: u64;

    /// The value whose encoding is the low [`Self::BITS`] bits.
    fn from_raw(bits: u64) -> Self;
    fn raw(self) -> u64;

    /// Converts to `f64`, exactly.
    fn widen(self) -> f64;
    fn narrow(x: f64, rounding: Rounding) -> Self;

    #[inline(always)]
    fn from_i32(x: i32, rounding: Rounding) -> Self {
        Self::narrow(x.into(), rounding)
    }
    #[inline(always)]
    fn from_u32(x: u32, rounding: Rounding) -> Self {
        Self::narrow(x.into(), rounding)
    }
    #[inline(always)]
    fn from_i64(x: i64, rounding: Rounding) -> Self {
        Self::narrow(Inexact::from_i64(x).to_odd(), rounding)
    }
    #[inline(always)]
    fn from_u64(x: u64, rounding: Rounding) -> Self {
        Self::narrow(Inexact::from_u64(x).to_odd(), rounding)
    }

    fn fadd(self, b: Self, rounding: Rounding) -> Self;
    fn fsub(self, b: Self, rounding: Rounding) -> Self;
    fn fmul(self, b: Self, rounding: Rounding) -> Self;
    fn fdiv(self, b: Self, rounding: Rounding) -> Self;
    /// `self * b + c`.
    fn fma(self, b: Self, c: Self, rounding: Rounding) -> Self;
    /// The square root.
    fn fsqrt(self, rounding: Rounding) -> Self;
    /// Rounds to a whole number.
    fn rint(self, rounding: Rounding) -> Self;

    /// The smaller operand: a NaN loses to a number, and -0 is below +0.
    fn fmin(self, b: Self) -> Self;
    /// The larger operand: a NaN loses to a number, and +0 is above -0.
    fn fmax(self, b: Self) -> Self;
    /// Like [`Self::fmin`], but NaN if either operand is.
    fn fmin_nan(self, b: Self) -> Self;
    /// Like [`Self::fmax`], but NaN if either operand is.
    fn fmax_nan(self, b: Self) -> Self;

    /// `.ftz`: a subnormal becomes a zero of its sign.
    fn flush(self) -> Self;
    /// `.ftz` on a result: a zero of its sign if it is tiny after rounding. `twice` is the same operation's result with
    /// doubled operands, in which a value just below the least normal number still has its full precision.
    fn flush_if_tiny(self, twice: Self) -> Self;
    /// Replaces a NaN by the first NaN among `operands`, quieted, or else by the negative quiet NaN with no payload.
    fn propagate_nan<const N: usize>(self, operands: [Self; N]) -> Self;
    /// `.sat`: clamps to [+0, 1], and NaN becomes +0.
    fn saturate(self) -> Self;
    /// `.relu`: anything negative becomes +0, and NaN stays NaN.
    fn relu(self) -> Self;
    /// `.satfinite`: an infinity becomes the largest finite value of its sign.
    fn finite(self) -> Self;

    /// Compares with `b`, and returns (less, equal, greater). All are false if an operand is NaN.
    fn order(self, b: Self) -> (bool, bool, bool);
}

/// Replaces `converted` by a quiet NaN with the sign and the leading bits of the payload of `source`, if that is a NaN.
#[inline(always)]
pub fn propagate_converted_nan<F: Float, T: Float>(converted: T, source: F) -> T {
    let payload = source.raw() << (64 - F::INFINITY_BITS.trailing_zeros()) | 1 << 63;
    let sign = source.raw() >> (F::BITS - 1) << (T::BITS - 1);
    let nan = sign | T::INFINITY_BITS | payload >> (64 - T::INFINITY_BITS.trailing_zeros());
    if source.widen().is_nan() { T::from_raw(nan) } else { converted }
}

/// The methods of [`Float`] that pick among encodings and never round.
///
/// A macro, so that each format works in integers of its own width and fills a vector. `$nan` gives the result for
/// two operands of which one or both are NaN.
macro_rules! selections {
    ($bits:ty, one: $one:expr, infinity: $infinity:expr, nan: $nan:expr) => {
        const BITS: u32 = <$bits>::BITS;
        const INFINITY_BITS: u64 = $infinity;

        #[inline(always)]
        fn from_raw(bits: u64) -> Self {
            Self::from_bits(bits as $bits)
        }

        #[inline(always)]
        fn raw(self) -> u64 {
            self.to_bits().into()
        }

        #[inline(always)]
        fn fmin(self, b: Self) -> Self {
            if self.is_nan() & !b.is_nan() { b } else { self }.fmin_nan(if b.is_nan() { self } else { b })
        }

        #[inline(always)]
        fn fmax(self, b: Self) -> Self {
            if self.is_nan() & !b.is_nan() { b } else { self }.fmax_nan(if b.is_nan() { self } else { b })
        }

        #[inline(always)]
        fn fmin_nan(self, b: Self) -> Self {
            let (less, equal, greater) = self.order(b);
            let tie = if equal { Self::from_bits(self.to_bits() | b.to_bits()) } else { $nan(self, b) };
            let rest = if greater { b } else { tie };
            if less { self } else { rest }
        }

        #[inline(always)]
        fn fmax_nan(self, b: Self) -> Self {
            let (less, equal, greater) = self.order(b);
            let tie = if equal { Self::from_bits(self.to_bits() & b.to_bits()) } else { $nan(self, b) };
            let rest = if less { b } else { tie };
            if greater { self } else { rest }
        }

        #[inline(always)]
        fn flush(self) -> Self {
            let bits = self.to_bits();
            Self::from_bits(if bits & $infinity == 0 { bits & !(<$bits>::MAX >> 1) } else { bits })
        }

        #[inline(always)]
        fn flush_if_tiny(self, twice: Self) -> Self {
            let least_normal: $bits = 1 << Self::INFINITY_BITS.trailing_zeros();
            let sign = self.to_bits() & !(<$bits>::MAX >> 1);
            // `twice` may have overflowed where terms cancel.
            if twice.to_bits() & $infinity <= least_normal { Self::from_bits(sign) } else { self.flush() }
        }

        #[inline(always)]
        fn propagate_nan<const N: usize>(self, operands: [Self; N]) -> Self {
            let quiet: $bits = 1 << (Self::INFINITY_BITS.trailing_zeros() - 1);
            let mut bits = !(<$bits>::MAX >> 1) | $infinity;
            let mut index = N;
            while index > 0 {
                index -= 1;
                bits = if operands[index].is_nan() { operands[index].to_bits() } else { bits };
            }
            if self.is_nan() { Self::from_bits(bits | quiet) } else { self }
        }

        #[inline(always)]
        fn saturate(self) -> Self {
            // Negative numbers and NaNs are the encodings above infinity's.
            let bits = self.to_bits();
            Self::from_bits(if bits > $infinity { 0 } else { bits.min($one) })
        }

        #[inline(always)]
        fn relu(self) -> Self {
            self.fmax_nan(Self::from_bits(0))
        }

        #[inline(always)]
        fn finite(self) -> Self {
            let bits = self.to_bits();
            Self::from_bits(bits.wrapping_sub(<$bits>::from(bits & (<$bits>::MAX >> 1) == $infinity)))
        }
    };
}
use selections;
