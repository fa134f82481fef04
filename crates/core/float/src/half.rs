//! The 16-bit formats. They compute in a wider one and round from `f32`.

use crate::inexact::Inexact;
use crate::single::truncate;
use crate::{Float, Rounding, selections};

/// IEEE binary16, held as its bits.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct F16(pub u16);

/// bfloat16, the upper half of an `f32`, held as its bits.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Bf16(pub u16);

const NAN: u16 = 0x7fff;
const SINGLE_INFINITY: u32 = 0x7f80_0000;

impl F16 {
    /// The difference between the two formats' exponent biases, in the place of an `f32`'s exponent.
    const REBIAS: u32 = (127 - 15) << 23;

    #[inline(always)]
    fn to_single(self) -> f32 {
        let magnitude = u32::from(self.0 & 0x7fff);
        let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * Self::REBIAS } else { Self::REBIAS };
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        f32::from_bits(u32::from(self.0 & 0x8000) << 16 | if magnitude < 0x0400 { subnormal } else { normal })
    }

    /// Converts an `f32`'s magnitude to this format's encoding followed by extra fraction bits. Also returns how many
    /// extra bits there are.
    #[inline(always)]
    fn align(magnitude: u32) -> (u32, u32) {
        let exponent = magnitude >> 23;
        let significand = magnitude & 0x007f_ffff | exponent.min(1) << 23;
        let aligned = if exponent > 112 { magnitude.wrapping_sub(Self::REBIAS) } else { significand };
        (aligned, 126 - exponent.clamp(100, 113))
    }
}

impl Bf16 {
    #[inline(always)]
    fn to_single(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn align(magnitude: u32) -> (u32, u32) {
        (magnitude, 16)
    }
}

/// Drops the low `extra` bits of a magnitude below 2^31.
#[inline(always)]
fn shift_rounding(magnitude: u32, extra: u32, negative: bool, rounding: Rounding) -> u32 {
    let dropped = (1 << extra) - 1;
    let nearest = (dropped >> 1) + (magnitude >> extra & 1);
    let directed = if rounding.rounds_away_from_zero(negative) { dropped } else { 0 };
    (magnitude + if rounding == Rounding::Nearest { nearest } else { directed }) >> extra
}

macro_rules! half {
    ($name:ident, one: $one:expr, infinity: $infinity:expr) => {
        impl $name {
            #[inline(always)]
            fn from_bits(bits: u16) -> Self {
                Self(bits)
            }

            #[inline(always)]
            fn to_bits(self) -> u16 {
                self.0
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.0 & 0x7fff > $infinity
            }

            /// Rounding twice is harmless here: in the same direction always, and to nearest for `+ - * /` and roots
            /// because `f32` has more than twice the precision.
            #[inline(always)]
            fn from_single(x: f32, rounding: Rounding) -> Self {
                let negative = x.is_sign_negative();
                let magnitude = x.abs().to_bits();
                let (aligned, extra) = Self::align(magnitude);
                let unbounded = (rounding == Rounding::Nearest)
                    | rounding.rounds_away_from_zero(negative)
                    | (magnitude == SINGLE_INFINITY);
                let rounded = shift_rounding(aligned, extra, negative, rounding).min($infinity - u32::from(!unbounded));
                Self(if magnitude > SINGLE_INFINITY { NAN } else { (x.to_bits() >> 16 & 0x8000 | rounded) as u16 })
            }
        }

        impl Float for $name {
            selections!(u16, one: $one, infinity: $infinity, nan: |_, _| Self(NAN));

            #[inline(always)]
            fn widen(self) -> f64 {
                self.to_single().into()
            }

            #[inline(always)]
            fn narrow(x: f64, rounding: Rounding) -> Self {
                let (bits, lost) = truncate(x);
                Self::from_single(f32::from_bits(bits | u32::from(lost)), rounding)
            }

            #[inline(always)]
            fn fadd(self, b: Self, rounding: Rounding) -> Self {
                Self::from_single(self.to_single().fadd(b.to_single(), rounding), rounding)
            }

            #[inline(always)]
            fn fsub(self, b: Self, rounding: Rounding) -> Self {
                self.fadd(Self(b.0 ^ 0x8000), rounding)
            }

            #[inline(always)]
            fn fmul(self, b: Self, rounding: Rounding) -> Self {
                Self::from_single(self.to_single().fmul(b.to_single(), rounding), rounding)
            }

            #[inline(always)]
            fn fdiv(self, b: Self, rounding: Rounding) -> Self {
                Self::from_single(self.to_single().fdiv(b.to_single(), rounding), rounding)
            }

            #[inline(always)]
            fn fma(self, b: Self, c: Self, rounding: Rounding) -> Self {
                Self::narrow(Inexact::sum(self.widen() * b.widen(), c.widen(), rounding).to_odd(), rounding)
            }

            #[inline(always)]
            fn fsqrt(self, rounding: Rounding) -> Self {
                Self::from_single(self.to_single().fsqrt(rounding), rounding)
            }

            #[inline(always)]
            fn rint(self, rounding: Rounding) -> Self {
                Self::from_single(self.to_single().rint(rounding), Rounding::Zero)
            }

            #[inline(always)]
            fn order(self, b: Self) -> (bool, bool, bool) {
                self.to_single().order(b.to_single())
            }
        }
    };
}

half!(F16, one: 0x3c00, infinity: 0x7c00);
half!(Bf16, one: 0x3f80, infinity: 0x7f80);
