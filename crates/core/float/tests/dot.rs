//! Sums whose results show how a matrix unit aligns and rounds. The values follow from the rule.

use lanescope_float::dot::{Accumulation, Factors, ROWS};
use lanescope_float::{Encoding, F16, Float, Rounding};

const AMPERE: Accumulation = Accumulation { terms: 8, fraction_bits: 24 };
const HOPPER: Accumulation = Accumulation { terms: 16, fraction_bits: 25 };
const COARSE: Accumulation = Accumulation { terms: 32, fraction_bits: 13 };

fn dot(unit: Accumulation, pairs: &[(f32, f32)], addend: f32, is_half: bool) -> f32 {
    let factors = |x: f32| Factors::new(Encoding::Tf32, &[x.to_bits(); ROWS], 0);
    let (a, b): (Vec<_>, Vec<_>) = pairs.iter().map(|&(a, b)| (factors(a), factors(b))).unzip();
    let mut sums = [addend; ROWS];
    unit.add(&a, &b, 3, &mut sums, is_half);
    sums[5]
}

fn two_to(exponent: i32) -> f32 {
    2f32.powi(exponent)
}

#[test]
fn each_term_is_cut_off_before_the_sum() {
    let small = [(two_to(-25), 1.0); 8];
    assert_eq!([AMPERE, HOPPER].map(|unit| dot(unit, &small, 1.0, false)), [1.0, 1.0 + two_to(-22)]);
    assert_eq!(dot(HOPPER, &[(-two_to(-26), 1.0); 8], 1.0, false), 1.0);
    assert_eq!(
        dot(COARSE, &[(two_to(-13), 1.0), (two_to(-14), 1.0), (two_to(-14), 1.0)], 1.0, false),
        1.0 + two_to(-13)
    );
}

#[test]
fn a_product_is_not_normalised() {
    // 1.5 * 1.5 counts as having the exponent 0, which keeps a bit that 2.25 * 1 loses.
    let rest = [(two_to(-24), 1.0); 4];
    let [kept, lost] = [(1.5, 1.5), (2.25, 1.0)].map(|first| dot(AMPERE, &[&[first], &rest[..]].concat(), 0.0, false));
    assert_eq!([kept, lost], [2.25 + two_to(-22), 2.25]);
}

#[test]
fn single_precision_is_truncated_after_each_group_and_half_precision_is_rounded() {
    let mut pairs = [(0.0, 0.0); 16];
    pairs[0] = (two_to(-24), 1.0);
    pairs[8] = (two_to(-24), 1.0);
    assert_eq!([AMPERE, HOPPER].map(|unit| dot(unit, &pairs, 1.0, false)), [1.0, 1.0 + two_to(-23)]);
    assert_eq!(dot(HOPPER, &[(-two_to(-25), 1.0)], 1.0, false), 1.0 - two_to(-24));
    assert_eq!(dot(HOPPER, &[(3.0, two_to(-12))], 1.0, true), 1.0 + two_to(-10));
    assert_eq!(F16::narrow(dot(HOPPER, &[(256.0, 256.0)], 0.0, true).into(), Rounding::Nearest).0, 0x7c00);
}

#[test]
fn the_ends_of_the_range_follow_ieee() {
    let sum = |pairs: &[(f32, f32)], addend| dot(HOPPER, pairs, addend, false).to_bits();
    let infinity = f32::INFINITY;
    let huge = two_to(100);
    assert_eq!(sum(&[(huge, huge), (huge, -huge)], 0.0), 0);
    assert_eq!([sum(&[(huge, huge)], 0.0), sum(&[(infinity, f32::from_bits(1 << 19))], -1.0)], [infinity.to_bits(); 2]);
    assert_eq!(
        [sum(&[(infinity, 0.0)], 0.0), sum(&[(infinity, 1.0)], -infinity), sum(&[(1.0, 1.0)], f32::NAN)],
        [0x7fff_ffff; 3]
    );
    assert_eq!(sum(&[(two_to(-70), two_to(-70))], f32::from_bits(1)), 513);
    assert_eq!(sum(&[(2.0 - two_to(-10), 2.0 - two_to(-10)); 16], 1.0), (65.0 - two_to(-4) + two_to(-16)).to_bits());
}
