//! The approximations, against the PTX manual's bounds and tables.

use std::f32::consts::PI;

use lanescope_float::approx::{cos, divide, exp2, log2, rsqrt, sin, tanh};

const INFINITY: f32 = f32::INFINITY;
const NAN: f32 = f32::from_bits(0x7fff_ffff);

/// The largest error over a million encodings spread evenly across the finite numbers.
fn worst(error: impl Fn(f32) -> Option<f64>) -> f64 {
    let finite = (0..=u32::MAX).step_by(4099).map(f32::from_bits).filter(|x| x.is_finite());
    finite.filter_map(error).map(f64::abs).max_by(f64::total_cmp).unwrap()
}

fn ulps(actual: f32, exact: f64) -> f64 {
    f64::from(actual.to_bits().abs_diff((exact as f32).to_bits()))
}

fn absolute(ours: fn(f32) -> f32, exact: fn(f64) -> f64, x: f32) -> f64 {
    f64::from(ours(x)) - exact(x.into())
}

fn relative(ours: fn(f32) -> f32, exact: fn(f64) -> f64, x: f32) -> f64 {
    absolute(ours, exact, x) / exact(x.into())
}

#[test]
fn errors_are_inside_the_bounds() {
    let near_one = |x: f32| 0.5 < x && x < 2.0;
    let hundred_turns = |x: f32| x.abs() <= 100.0 * PI;
    assert!(worst(|x| Some(ulps(exp2(x), f64::from(x).exp2()))) <= 1.0);
    assert!(worst(|x| Some(ulps(exp2(x.fract() * 150.0), f64::from(x.fract() * 150.0).exp2()))) <= 1.0);
    assert!(worst(|x| near_one(x).then(|| absolute(log2, f64::log2, x))).log2() < -23.0);
    assert!(worst(|x| (x > 0.0 && x != 1.0).then(|| relative(log2, f64::log2, x))).log2() < -22.0);
    assert!(worst(|x| hundred_turns(x).then(|| absolute(sin, f64::sin, x))).log2() < -22.0);
    assert!(worst(|x| hundred_turns(x).then(|| absolute(cos, f64::cos, x))).log2() < -22.0);
    assert!(worst(|x| Some(sin(x).into())) <= 1.0 && worst(|x| Some(cos(x).into())) <= 1.0);
    assert!(worst(|x| (x != 0.0).then(|| relative(tanh, f64::tanh, x))).log2() < -21.0);
    assert!(worst(|x| (x > 0.0).then(|| relative(rsqrt, |x| x.sqrt().recip(), x))).log2() < -22.9);
    assert!(worst(|x| Some(ulps(divide(x, 3.7), f64::from(x) / f64::from(3.7f32)))) <= 1.0);
}

#[test]
fn powers_of_two_are_exact() {
    for n in -149..=127 {
        let power = 2f64.powi(n) as f32;
        assert_eq!((exp2(n as f32), log2(power)), (power, n as f32));
        assert!(n % 2 != 0 || rsqrt(power) == 2f64.powi(-n / 2) as f32);
    }
}

#[test]
fn special_values_follow_the_tables() {
    let row = |f: fn(f32) -> f32, expected: [f32; 5]| {
        let inputs = std::hint::black_box([-INFINITY, -0.0, 0.0, INFINITY, -f32::NAN]);
        assert_eq!(inputs.map(f).map(f32::to_bits), expected.map(f32::to_bits));
    };
    row(exp2, [0.0, 1.0, 1.0, INFINITY, NAN]);
    row(log2, [NAN, -INFINITY, -INFINITY, INFINITY, NAN]);
    row(sin, [NAN, -0.0, 0.0, NAN, NAN]);
    row(cos, [NAN, 1.0, 1.0, NAN, NAN]);
    row(tanh, [-1.0, -0.0, 0.0, 1.0, NAN]);
    row(rsqrt, [NAN, -INFINITY, INFINITY, 0.0, NAN]);
    row(|a| divide(a, -1e38), [NAN, 0.0, -0.0, NAN, NAN]);
    assert_eq!([log2(-1.0), rsqrt(-1.0)].map(f32::to_bits), [NAN.to_bits(); 2]);
    assert_eq!([divide(1e38, 1e38), tanh(1e-40)], [0.0, 1e-40]);
}
