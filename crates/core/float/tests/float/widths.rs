//! A loop over lanes, compiled as the engine compiles it, gives the bits that one call at a time gives.
//!
//! The optimiser may change which NaN an instruction yields, so this matters in optimised builds.
#![allow(unsafe_code)]

use std::hint::black_box;

use lanescope_float::{Rounding, approx};

use crate::{Format, for_each_format};

for_each_format!(rounded, selected);

type Warp<F> = [[F; 32]; 3];

#[inline(always)]
fn lanes<F: Copy>([a, b, c]: &Warp<F>, operation: impl Fn(F, F, F) -> F) -> [F; 32] {
    let mut results = *a;
    for lane in 0..32 {
        results[lane] = operation(a[lane], b[lane], c[lane]);
    }
    results
}

#[cfg(target_arch = "x86_64")]
fn wider<F: Copy>(warp: &Warp<F>, operation: impl Fn(F, F, F) -> F + Copy) -> Vec<[F; 32]> {
    #[target_feature(enable = "avx2,fma")]
    fn avx2<F: Copy>(warp: &Warp<F>, operation: impl Fn(F, F, F) -> F) -> [F; 32] {
        lanes(warp, operation)
    }
    #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
    fn avx512<F: Copy>(warp: &Warp<F>, operation: impl Fn(F, F, F) -> F) -> [F; 32] {
        lanes(warp, operation)
    }
    let mut results = Vec::new();
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: the CPU has the features.
        results.push(unsafe { avx2(warp, operation) });
    }
    if is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
    {
        // SAFETY: the CPU has the features.
        results.push(unsafe { avx512(warp, operation) });
    }
    results
}

#[track_caller]
fn check<F: Format>(operation: impl Fn(F, F, F) -> F + Copy, reference: &dyn Fn(F, F, F) -> F) {
    let mut rng = fastrand::Rng::with_seed(5);
    let edges = F::edges();
    for _ in 0..200 {
        let mut operand = || if rng.bool() { edges[rng.usize(..edges.len())] } else { F::random(&mut rng) };
        let warp: Warp<F> = [[(); 32]; 3].map(|operands| operands.map(|()| operand()));
        let expected = lanes(&warp, black_box(reference)).map(F::raw);
        assert_eq!(lanes(&warp, operation).map(F::raw), expected);
        #[cfg(target_arch = "x86_64")]
        for results in wider(&warp, operation) {
            assert_eq!(results.map(F::raw), expected);
        }
    }
}

fn rounded<F: Format>() {
    // The reference cannot see the rounding, as in the tests of correct rounding.
    macro_rules! at {
        ($rounding:expr, $($method:ident($($operand:ident),*)),*) => {$({
            #[inline(always)]
            fn call<F: Format>([a, $($operand,)* ..]: [F; 3], rounding: Rounding) -> F {
                a.$method($($operand,)* rounding)
            }
            check::<F>(#[inline(always)] |a, b, c| call([a, b, c], $rounding), &|a, b, c| call([a, b, c], black_box($rounding)));
        })*};
    }
    at!(Rounding::Nearest, fadd(b), fsub(b), fmul(b), fdiv(b), fma(b, c), fsqrt(), rint());
    at!(Rounding::Down, fadd(b), fmul(b), fsqrt(), rint());
}

fn selected<F: Format>() {
    let operation = |a: F, b, c| a.fmin(b).fmax_nan(c);
    check(operation, &operation);
}

#[test]
fn approximated() {
    macro_rules! each {
        ($($function:ident),*) => {$(
            check(#[inline(always)] |a, _, _| approx::$function(a), &|a, _, _| approx::$function(a));
        )*};
    }
    each!(exp2, log2, sin, cos, tanh, rsqrt);
}
