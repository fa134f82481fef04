//! Sums of products as NVIDIA's matrix units make them.
//!
//! The products are exact. They and the addend are aligned to the largest exponent, cut off after a fixed number of
//! bits, and added without further loss. The sum is then truncated to `f32`, or rounded to the nearest `f16`.

use crate::encoding::{POINT, SPECIAL, ZERO};
use crate::{Encoding, F16, Float, Rounding};

/// How many sums are made side by side.
pub const ROWS: usize = 16;
/// The most fraction bits that any unit keeps. Terms are integers with their point here.
const WIDEST: u32 = 25;
/// This many terms cannot overflow 32 bits.
const SAFE_TERMS: usize = 8;

/// What differs between generations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulation {
    /// The products in one sum. Longer rows take several, each with the last one's result as its addend.
    pub terms: u8,
    /// What is kept of each term, and of the result.
    pub fraction_bits: u8,
}

/// One factor for each of the sums.
#[derive(Clone, Copy, Default)]
pub struct Factors {
    significands: [i32; ROWS],
    exponents: [i32; ROWS],
}

impl Factors {
    /// From the elements that start at bit `shift` of these words.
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
    pub fn add(self, a: &[Factors], (b, column): (&[Factors], usize), sums: &mut [f32; ROWS], is_half: bool) {
        for (a, b) in a.chunks(self.terms.into()).zip(b.chunks(self.terms.into())) {
            self.add_once(a, (b, column % ROWS), sums, is_half);
        }
    }

    #[inline(always)]
    fn add_once(self, a: &[Factors], (b, column): (&[Factors], usize), sums: &mut [f32; ROWS], is_half: bool) {
        let least_normal = if is_half { -14 } else { -126 };
        let dropped = WIDEST - u32::from(self.fraction_bits);
        let mut own = [0; ROWS];
        let mut tops = [0; ROWS];
        for row in 0..ROWS {
            let field = (sums[row].to_bits() >> 23 & 0xff) as i32;
            own[row] = if field == 0xff { SPECIAL } else { field.max(1) - 127 };
            // The alignment goes no lower than a little below the result's normal range.
            let floor = least_normal - 7 + dropped.min(1) as i32;
            tops[row] = if sums[row] == 0.0 { ZERO } else { own[row].max(least_normal) }.max(floor);
        }
        for (a, b) in a.iter().zip(b) {
            for (top, exponent) in tops.iter_mut().zip(a.exponents) {
                *top = (*top).max(exponent + b.exponents[column]);
            }
        }
        let aligned = |term: i32, distance: i32| {
            let magnitude = (term.unsigned_abs() >> (distance as u32).wrapping_add(dropped).min(31)) as i32;
            if term < 0 { -magnitude } else { magnitude }
        };
        let mut totals = [0.0; ROWS];
        for row in 0..ROWS {
            let bits = sums[row].to_bits();
            let significand = ((bits & 0x7f_ffff | (bits >> 23 & 0xff).min(1) << 23) << (WIDEST - 23)) as i32;
            totals[row] =
                aligned(if bits >> 31 != 0 { -significand } else { significand }, tops[row] - own[row]).into();
        }
        for (a, b) in a.chunks(SAFE_TERMS).zip(b.chunks(SAFE_TERMS)) {
            let mut partial = [0; ROWS];
            for (a, b) in a.iter().zip(b) {
                let significand = b.significands[column] << (WIDEST - 2 * POINT);
                let exponent = b.exponents[column];
                for row in 0..ROWS {
                    partial[row] += aligned(a.significands[row] * significand, tops[row] - a.exponents[row] - exponent);
                }
            }
            totals.iter_mut().zip(partial).for_each(|(total, partial): (&mut f64, _)| *total += f64::from(partial));
        }
        for row in 0..ROWS {
            totals[row] *= f64::from_bits(((tops[row] + 1023 - i32::from(self.fraction_bits)) as u64) << 52);
        }
        if tops.iter().fold(0, |most, &top| top.max(most)) > SPECIAL / 2 {
            for row in (0..ROWS).filter(|&row| tops[row] > SPECIAL / 2) {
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

/// Rounds towards zero to the `kept` bits, except that too much gives an infinity.
#[inline(always)]
fn truncate(x: f64, kept: u32) -> f32 {
    let finite = f32::from_bits(f32::narrow(x, Rounding::Zero).to_bits() & if x.is_nan() { u32::MAX } else { kept });
    if x.abs() >= 2.0 * (1u128 << 127) as f64 { x as f32 } else { finite }
}
