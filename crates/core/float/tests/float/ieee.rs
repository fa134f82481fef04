//! Correct rounding, against `rustc_apfloat`.

use lanescope_float::{Float, Rounding};
use rustc_apfloat::ieee::{Double, Quad};
use rustc_apfloat::{Float as _, FloatConvert, Round, StatusAnd};

use crate::{Format, ROUNDINGS, expected_nan, for_each_format, patterned};

const SEEDED: usize = 30_000;

for_each_format!(arithmetic, fused, from_integers, integral, root, widen);

fn modes() -> impl Iterator<Item = (Rounding, Round)> {
    ROUNDINGS.into_iter().zip([
        Round::NearestTiesToEven,
        Round::TowardZero,
        Round::TowardNegative,
        Round::TowardPositive,
    ])
}

#[track_caller]
fn check<F: Format>(actual: F, reference: StatusAnd<F::Reference>, operands: &[F], rounding: Rounding) {
    let expected = if reference.value.is_nan() { expected_nan(operands) } else { reference.value.to_bits() as u64 };
    let raw = || operands.iter().map(|x| x.raw()).collect::<Vec<_>>();
    let actual = actual.raw();
    let format = std::any::type_name::<F>();
    assert!(actual == expected, "{format} {rounding:?} of {:x?}: {actual:x}, not {expected:x}", raw());
}

/// Every value of a 16-bit format, or a sample of a wider one.
fn values<F: Format>() -> Vec<F> {
    let mut rng = fastrand::Rng::with_seed(1);
    match F::BITS {
        16 => (0..1 << 16).map(F::from_raw).collect(),
        _ => F::edges().into_iter().chain((0..SEEDED).map(|_| F::random(&mut rng))).collect(),
    }
}

fn edge_pairs<F: Format>() -> impl Iterator<Item = [F; 2]> {
    F::edges().into_iter().flat_map(|a| F::edges().into_iter().map(move |b| [a, b]))
}

fn exactly<F: Format>(x: F) -> Quad {
    x.reference().convert(&mut false).value
}

fn arithmetic<F: Format>() {
    let mut rng = fastrand::Rng::with_seed(2);
    for [a, b] in edge_pairs().chain((0..SEEDED).map(|_| [F::random(&mut rng), F::random(&mut rng)])) {
        let x = a.reference();
        let y = b.reference();
        for (ours, theirs) in modes() {
            check(a.fadd(b, ours), x.add_r(y, theirs), &[a, b], ours);
            check(a.fsub(b, ours), x.sub_r(y, theirs), &[a, b], ours);
            check(a.fmul(b, ours), x.mul_r(y, theirs), &[a, b], ours);
            check(a.fdiv(b, ours), x.div_r(y, theirs), &[a, b], ours);
        }
    }
}

fn fused<F: Format>() {
    let mut rng = fastrand::Rng::with_seed(3);
    let edges = edge_pairs().flat_map(|[a, b]| F::edges().into_iter().map(move |c| [a, b, c]));
    let seeded = (0..SEEDED).flat_map(|_| {
        let [a, b, c] = [(); 3].map(|()| F::random(&mut rng));
        let cancelling = (-(a.reference() * b.reference()).value).to_bits() as u64 ^ rng.u64(..4);
        [[a, b, c], [a, b, F::from_raw(cancelling)]]
    });
    for [a, b, c] in edges.chain(seeded) {
        for (ours, theirs) in modes() {
            check(a.fma(b, c, ours), a.reference().mul_add_r(b.reference(), c.reference(), theirs), &[a, b, c], ours);
        }
    }
}

fn from_integers<F: Format>() {
    let mut rng = fastrand::Rng::with_seed(4);
    let seeded = (0..SEEDED).map(|_| (patterned(&mut rng) as i64 >> rng.u32(..64)) as u64);
    for x in [0, 1, u64::MAX, 1 << 63, (1 << 63) - 1, 1 << 31, 65_519, 65_520].into_iter().chain(seeded) {
        for (ours, theirs) in modes() {
            // The sign is applied by hand, since `from_i128_r` rounds the magnitude without mirroring the direction.
            let reference = |n: i128| match n < 0 {
                true => F::Reference::from_u128_r(n.unsigned_abs(), -theirs).map(|x| -x),
                false => F::Reference::from_u128_r(n.unsigned_abs(), theirs),
            };
            check(F::from_u64(x, ours), reference(x.into()), &[], ours);
            check(F::from_i64(x as i64, ours), reference((x as i64).into()), &[], ours);
            check(F::from_u32(x as u32, ours), reference((x as u32).into()), &[], ours);
            check(F::from_i32(x as i32, ours), reference((x as i32).into()), &[], ours);
        }
    }
}

fn integral<F: Format>() {
    for a in values::<F>() {
        for (ours, theirs) in modes() {
            check(a.rint(ours), a.reference().round_to_integral(theirs), &[a], ours);
        }
    }
}

/// The reference has no square root, but its 113 bits square every candidate and midpoint exactly.
fn root<F: Format>() {
    let square = |x: Quad| (x * x).value;
    let middle = |a: F, b: F| (exactly(a) + exactly(b)).value.scalbn(-1);
    for a in values::<F>() {
        let x = exactly(a);
        for rounding in ROUNDINGS {
            let root = a.fsqrt(rounding);
            let [below, above] = [-1, 1].map(|step| F::from_raw(root.raw().wrapping_add_signed(step)));
            let right = match rounding {
                _ if x.is_zero() || x.is_pos_infinity() => root.raw() == a.raw(),
                _ if x.is_nan() || x.is_negative() => root.raw() == expected_nan(&[a]),
                _ if root.reference().is_negative() => false,
                Rounding::Nearest => square(middle(below, root)) < x && x < square(middle(root, above)),
                Rounding::Zero | Rounding::Down => square(exactly(root)) <= x && x < square(exactly(above)),
                Rounding::Up => square(exactly(below)) < x && x <= square(exactly(root)),
            };
            assert!(right, "{rounding:?} root of {:x}: {:x}", a.raw(), root.raw());
        }
    }
}

fn widen<F: Format>() {
    for a in values::<F>() {
        let wide = exactly(a.widen());
        let expected = exactly(a);
        assert!(wide.bitwise_eq(expected) || wide.is_nan() && expected.is_nan(), "{:x}", a.raw());
    }
}

fn narrow<F: Format>()
where
    Double: FloatConvert<F::Reference>,
{
    let near_ties = values::<F>().into_iter().flat_map(|a| {
        let tie = (a.widen() + F::from_raw(a.raw() + 1).widen()) / 2.0;
        [a.widen(), a.widen().next_up(), tie.next_down(), tie, tie.next_up()]
    });
    for x in near_ties.chain(values::<f64>()) {
        for (ours, theirs) in modes() {
            check(F::narrow(x, ours), x.reference().convert_r(theirs, &mut false), &[], ours);
        }
    }
}

#[test]
fn narrowing() {
    narrow::<lanescope_float::F16>();
    narrow::<lanescope_float::Bf16>();
    narrow::<f32>();
    assert_eq!(f64::narrow(0.1, Rounding::Up), 0.1);
}
