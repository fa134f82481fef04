//! The crate against references that share no code with it.

mod approx;
mod ieee;
mod selections;
mod widths;

use lanescope_float::{Bf16, F16, Float, Rounding};
use rustc_apfloat::{Float as _, ieee as apfloat};

const ROUNDINGS: [Rounding; 4] = [Rounding::Nearest, Rounding::Zero, Rounding::Down, Rounding::Up];

/// One of our formats and its counterpart in LLVM's soft-float library.
trait Format: Float {
    type Reference: rustc_apfloat::Float + rustc_apfloat::FloatConvert<apfloat::Quad>;
    const NAN: u64;
    const FRACTION: u32 = Self::Reference::PRECISION as u32 - 1;
    const SIGN: u64 = 1 << (Self::BITS - 1);
    const INFINITY: u64 = Self::SIGN - (1 << Self::FRACTION);
    const ONE: u64 = Self::INFINITY >> (Self::FRACTION + 1) << Self::FRACTION;

    fn reference(self) -> Self::Reference {
        Self::Reference::from_bits(self.raw().into())
    }

    /// Both signs of the values at and next to every boundary.
    fn edges() -> Vec<Self> {
        let unit = 1 << Self::FRACTION;
        let epsilon = Self::ONE - u64::from(Self::FRACTION) * unit;
        let boundaries = [1, unit, epsilon - unit, Self::ONE, Self::ONE + unit / 2, Self::INFINITY];
        let others = [Self::ONE - unit, Self::INFINITY - unit, Self::INFINITY + unit / 2];
        let magnitudes = boundaries.into_iter().flat_map(|x| [x - 1, x, x + 1]).chain(others);
        magnitudes.flat_map(|x| [x, x | Self::SIGN]).map(Self::from_raw).collect()
    }

    /// Favours what rounds badly: long runs of equal bits, and exponents near each other or an end of the range.
    fn random(rng: &mut fastrand::Rng) -> Self {
        let centre = [0, Self::ONE, Self::ONE, Self::ONE / 2, Self::INFINITY, rng.u64(..)][rng.usize(..6)];
        let spread = i64::from(rng.u32(..Self::FRACTION + 4));
        let exponent = centre.wrapping_add_signed(rng.i64(-spread..=spread) << Self::FRACTION) & Self::INFINITY;
        Self::from_raw(exponent | patterned(rng) & !Self::INFINITY)
    }
}

fn patterned(rng: &mut fastrand::Rng) -> u64 {
    let runs = (0..3).fold(0, |bits, _| bits ^ u64::MAX << rng.u32(..64));
    [runs, !runs, rng.u64(..), rng.u64(..) << rng.u32(..64)][rng.usize(..4)]
}

macro_rules! formats {
    ($($ours:ty, $reference:ty, $nan:expr;)*) => {$(
        impl Format for $ours {
            type Reference = $reference;
            const NAN: u64 = $nan;
        }
    )*};
}

formats! {
    F16, apfloat::Half, 0x7fff;
    Bf16, apfloat::BFloat, 0x7fff;
    f32, apfloat::Single, 0x7fff_ffff;
    f64, apfloat::Double, 0xfff8 << 48;
}

/// The NaN that an operation on these operands should give.
fn expected_nan<F: Format>(operands: &[F]) -> u64 {
    let kept = operands.iter().find(|x| F::BITS == 64 && x.reference().is_nan());
    kept.map_or(F::NAN, |x| x.raw() | 1 << 51)
}

/// Declares a test that runs a generic function for every format.
macro_rules! for_each_format {
    ($($check:ident),*) => {
        mod every_format {$(
            #[test]
            fn $check() {
                super::$check::<lanescope_float::F16>();
                super::$check::<lanescope_float::Bf16>();
                super::$check::<f32>();
                super::$check::<f64>();
            }
        )*}
    };
}
use for_each_format;
