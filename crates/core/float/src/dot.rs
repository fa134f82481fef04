//! Dot products as NVIDIA's tensor cores compute them.
//!
//! The products are exact. They and the addend are aligned to the largest exponent, truncated to a fixed number of
//! bits, and added without further loss. The sum is then truncated to `f32`, or rounded to the nearest `f16`.

use crate::encoding::{POINT, SPECIAL, ZERO};
use crate::{Encoding, F16, Float, Rounding};

/// How many dot products are computed together, one in each vector lane.
pub const ROWS: usize = 16;
/// The most fraction bits that any tensor core keeps. Terms are fixed-point numbers with this many.
const MAX_FRACTION_BITS: u32 = 25;
/// This many terms cannot overflow 32 bits.
const SAFE_TERMS: usize = 8;

/// The parameters of accumulation that differ between generations of tensor core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulation {
    /// The number of products in one sum. A longer row takes several sums, each with the previous result as its addend.
    pub terms: u8,
    /// The fraction bits that are kept of each term, and of the result.
    pub fraction_bits: u8,
}

/// One factor for each of the sums.
#[derive(Clone, Copy, Default)]
pub struct Factors {
    significands: [i32; ROWS],
    exponents: [i32; ROWS],
}

impl Factors {
    /// Decodes the element that starts at bit `shift` of each of `words`.
    #[inline(always)]
    pub fn new(encoding: Encoding, words: &[u32; ROWS], shift: u32) -> Self {
        let mut factors = Factors::default();
        for (row, word) in words.iter().enumerate() {
            (factors.significands[row], factors.exponents[row]) = encoding.split(word >> shift);
        }
        factors
    }

    fn value(&self, row: usize) -> f64 {
        f64::from(self.significands[row]) * if self.exponents[row] == SPECIAL { f64::INFINITY } else { 1.0 }
    }
}

impl Accumulation {
    /// Adds to each of `sums` the products of its row of `a` with row `column` of `b`.
    #[inline(always)]
    pub fn add(self, a: &[Factors], b: &[Factors], column: usize, sums: &mut [f32; ROWS], is_half: bool) {
        for (a, b) in a.chunks(self.terms.into()).zip(b.chunks(self.terms.into())) {
            self.add_once(a, b, column % ROWS, sums, is_half);
        }
    }

    #[inline(always)]
    fn add_once(self, a: &[Factors], b: &[Factors], column: usize, sums: &mut [f32; ROWS], is_half: bool) {
        let least_normal = if is_half { -14 } else { -126 };
        let dropped = MAX_FRACTION_BITS - u32::from(self.fraction_bits);
        let mut addend_exponents = [0; ROWS];
        let mut max_exponents = [0; ROWS];
        for row in 0..ROWS {
            let field = (sums[row].to_bits() >> 23 & 0xff) as i32;
            addend_exponents[row] = if field == 0xff { SPECIAL } else { field.max(1) - 127 };
            // The alignment goes no lower than a little below the result's normal range.
            let floor = least_normal - 7 + dropped.min(1) as i32;
            max_exponents[row] =
                if sums[row] == 0.0 { ZERO } else { addend_exponents[row].max(least_normal) }.max(floor);
        }
        for (a, b) in a.iter().zip(b) {
            for (max_exponent, exponent) in max_exponents.iter_mut().zip(a.exponents) {
                *max_exponent = (*max_exponent).max(exponent + b.exponents[column]);
            }
        }
        let aligned = |term: i32, distance: i32| {
            let magnitude = (term.unsigned_abs() >> (distance as u32).wrapping_add(dropped).min(31)) as i32;
            if term < 0 { -magnitude } else { magnitude }
        };
        let mut totals = [0.0; ROWS];
        for row in 0..ROWS {
            let bits = sums[row].to_bits();
            let significand =
                ((bits & 0x7f_ffff | (bits >> 23 & 0xff).min(1) << 23) << (MAX_FRACTION_BITS - 23)) as i32;
            totals[row] = aligned(
                if bits >> 31 != 0 { -significand } else { significand },
                max_exponents[row] - addend_exponents[row],
            )
            .into();
        }
        for (a, b) in a.chunks(SAFE_TERMS).zip(b.chunks(SAFE_TERMS)) {
            let mut partial = [0; ROWS];
            for (a, b) in a.iter().zip(b) {
                let significand = b.significands[column] << (MAX_FRACTION_BITS - 2 * POINT);
                let exponent = b.exponents[column];
                for row in 0..ROWS {
                    partial[row] +=
                        aligned(a.significands[row] * significand, max_exponents[row] - a.exponents[row] - exponent);
                }
            }
            totals.iter_mut().zip(partial).for_each(|(total, partial): (&mut f64, _)| *total += f64::from(partial));
        }
        for row in 0..ROWS {
            totals[row] *= f64::from_bits(((max_exponents[row] + 1023 - i32::from(self.fraction_bits)) as u64) << 52);
        }
        if max_exponents.iter().fold(0, |most, &max_exponent| max_exponent.max(most)) > SPECIAL / 2 {
            for row in (0..ROWS).filter(|&row| max_exponents[row] > SPECIAL / 2) {
                totals[row] =
                    a.iter().zip(b).fold(sums[row].into(), |sum, (a, b)| sum + a.value(row) * b.value(column));
            }
        }
        let kept = u32::MAX << 23u32.saturating_sub(self.fraction_bits.into());
        for (sum, total) in sums.iter_mut().zip(totals) {
            *sum = if is_half { F16::narrow(total, Rounding::Nearest).widen() as f32 } else { truncate(total, kept) };
        }
    }
}

/// Rounds `x` towards zero and keeps the bits in the mask `kept`, except that overflow gives an infinity.
#[inline(always)]
fn truncate(x: f64, kept: u32) -> f32 {
    let finite = f32::from_bits(f32::narrow(x, Rounding::Zero).to_bits() & if x.is_nan() { u32::MAX } else { kept });
    if x.abs() >= 2.0 * (1u128 << 127) as f64 { x as f32 } else { finite }
}
