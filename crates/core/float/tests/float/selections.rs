//! The operations that never round, against the manual's wording.

use std::cmp::Ordering;

use rustc_apfloat::Float as _;

use crate::{Format, expected_nan, for_each_format};

for_each_format!(clamps, comparisons);

fn clamps<F: Format>() {
    for a in F::edges() {
        let x = a.reference();
        let raw = a.raw();
        let one = F::from_raw(F::ONE).reference();
        let saturated = if x > one { F::ONE } else { raw };
        let rectified = if x.is_negative() { 0 } else { raw };
        assert_eq!(a.flush().raw(), if x.is_denormal() { raw & F::SIGN } else { raw });
        assert_eq!(a.saturate().raw(), if x.is_nan() || x.is_negative() { 0 } else { saturated });
        assert_eq!(a.relu().raw(), if x.is_nan() { expected_nan(&[a]) } else { rectified });
        let largest = F::Reference::largest().copy_sign(x).to_bits() as u64;
        assert_eq!(a.finite().raw(), if x.is_infinite() { largest } else { raw });
    }
}

fn comparisons<F: Format>() {
    for a in F::edges() {
        for b in F::edges() {
            let x = a.reference();
            let y = b.reference();
            let nan = expected_nan(&[a, b]);
            assert_eq!(a.order(b), (x < y, x == y, x > y));
            let expected = match x.partial_cmp(&y).map(|order| order.then(y.is_negative().cmp(&x.is_negative()))) {
                Some(Ordering::Less) => [a, b, a, b].map(F::raw),
                Some(_) => [b, a, b, a].map(F::raw),
                None if !x.is_nan() => [a.raw(), a.raw(), nan, nan],
                None if !y.is_nan() => [b.raw(), b.raw(), nan, nan],
                None => [nan; 4],
            };
            let actual = [a.fmin(b), a.fmax(b), a.fmin_nan(b), a.fmax_nan(b)].map(F::raw);
            assert_eq!(actual, expected, "{:x} {:x}", a.raw(), b.raw());
        }
    }
}
