//! `%f`, `%e`, `%g` and `%a`. The standard library finds the decimal digits, exactly.

use crate::field::Field;
use crate::specifier::Style;

const DEFAULT_PRECISION: usize = 6;

pub fn write(field: &mut Field, value: f64, style: Style, precision: Option<usize>) {
    field.sign(value.is_sign_negative());
    if !value.is_finite() {
        return write!(field, "{}", if value.is_nan() { "nan" } else { "inf" });
    }
    let (value, decimals) = (value.abs(), precision.unwrap_or(DEFAULT_PRECISION));
    match style {
        Style::Fixed => fixed(field, value, decimals),
        Style::Scientific => {
            let exponent = significand(field, value, decimals);
            write!(field, "e{exponent:+03}");
        }
        Style::General => general(field, value, decimals.max(1) - 1),
        Style::Hexadecimal => hexadecimal(field, value, precision),
    }
}

fn fixed(field: &mut Field, value: f64, decimals: usize) {
    field.begin_digits();
    write!(field, "{value:.decimals$}");
    lone_point(field, decimals);
}

/// `#` keeps a point that no digit follows.
fn lone_point(field: &mut Field, decimals: usize) {
    if decimals == 0 && field.flags.alternate {
        field.out.push(b'.');
    }
}

/// Writes `d.ddd` and returns the power of ten that goes with it.
fn significand(field: &mut Field, value: f64, decimals: usize) -> isize {
    let letter = field.begin_digits() + if decimals == 0 { 1 } else { 2 + decimals };
    write!(field, "{value:.decimals$e}");
    let exponent = String::from_utf8_lossy(&field.out[letter + 1..]).parse().expect("an exponent follows the `e`");
    field.out.truncate(letter);
    lone_point(field, decimals);
    exponent
}

fn general(field: &mut Field, value: f64, decimals: usize) {
    let start = field.out.len();
    let exponent = significand(field, value, decimals);
    let fixed_decimals = decimals.checked_add_signed(-exponent).filter(|_| exponent >= -4);
    if let Some(decimals) = fixed_decimals {
        field.out.truncate(start);
        fixed(field, value, decimals);
    }
    if !field.flags.alternate && fixed_decimals.unwrap_or(decimals) > 0 {
        while field.out.pop_if(|byte| *byte == b'0').is_some() {}
        field.out.pop_if(|byte| *byte == b'.');
    }
    if fixed_decimals.is_none() {
        write!(field, "e{exponent:+03}");
    }
}

/// Like glibc, starts subnormals with `0` and lets rounding carry the first digit to `2`.
fn hexadecimal(field: &mut Field, value: f64, precision: Option<usize>) {
    const DIGITS: usize = 13;
    let (biased, fraction) = ((value.to_bits() >> 52) as i32, value.to_bits() & ((1 << 52) - 1));
    let significand = fraction | u64::from(biased != 0) << 52;
    let exponent = if value == 0.0 { 0 } else { biased.max(1) - 1023 };

    let wanted = precision.unwrap_or(DIGITS.saturating_sub(fraction.trailing_zeros() as usize / 4));
    let kept = wanted.min(DIGITS);
    // Exact until it rounds: the significand has 53 bits and the divisor is a power of two.
    let rounded = (significand as f64 / (1u64 << (4 * (DIGITS - kept))) as f64).round_ties_even() as u64;

    write!(field, "0x");
    let point = field.begin_digits() + 1;
    write!(field, "{rounded:0digits$x}", digits = 1 + kept);
    field.insert(field.out.len(), b'0', wanted - kept);
    field.insert(point, b'.', usize::from(wanted > 0 || field.flags.alternate));
    write!(field, "p{exponent:+}");
}
