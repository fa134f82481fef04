//! `%f`, `%e`, `%g` and `%a`. Digits are exact: by integer arithmetic where it fits, or else the standard library's.

use crate::field::Field;
use crate::specifier::Style;

const DEFAULT_PRECISION: usize = 6;

pub fn write(field: &mut Field, value: f64, style: Style, precision: Option<usize>) {
    field.sign(value.is_sign_negative());
    if !value.is_finite() {
        return write!(field, "{}", if value.is_nan() { "nan" } else { "inf" });
    }
    let value = value.abs();
    let decimals = precision.unwrap_or(DEFAULT_PRECISION);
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
    match scaled(value, decimals as isize) {
        Some(digits) => with_point(field, digits, decimals),
        None => write!(field, "{value:.decimals$}"),
    }
    lone_point(field, decimals);
}

/// `value` times 10 to the `power`, rounded to even, if 128 bits are enough to find it.
fn scaled(value: f64, power: isize) -> Option<u64> {
    if value == 0.0 {
        return Some(0);
    }
    // A subnormal number gives `None` below, because its shift is too large.
    let significand = u128::from(value.to_bits() << 12 >> 12 | 1 << 52);
    let shift = 1075 - (value.to_bits() >> 52) as i32;
    let ten = u128::from(10u64.checked_pow(u32::try_from(power.unsigned_abs()).ok()?)?);
    let two = (shift.abs() < 127).then(|| 1u128 << shift.abs())?;
    let (quotient, remainder, divisor) = match (power >= 0, shift >= 0) {
        (true, true) => ((significand * ten) >> shift, (significand * ten) & (two - 1), two),
        (true, false) => ((significand * ten).checked_mul(two)?, 0, 1),
        (false, is_divided) => {
            let (dividend, divisor) =
                if is_divided { (significand, ten.checked_mul(two)?) } else { (significand.checked_mul(two)?, ten) };
            (dividend / divisor, dividend % divisor, divisor)
        }
    };
    u64::try_from(quotient + u128::from(remainder + quotient % 2 > divisor - remainder)).ok()
}

/// Writes `digits` with the last `decimals` of them after a point.
fn with_point(field: &mut Field, digits: u64, decimals: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(digits).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
    field.out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    field.out.extend((decimals > 0).then_some(b'.'));
    field.out.resize(field.out.len() + decimals - fraction.len(), b'0');
    field.out.extend_from_slice(fraction);
}

/// The first `1 + decimals` digits of `value`, and the power of ten of the first, if they are quick to find.
fn leading_digits(value: f64, decimals: usize) -> Option<(u64, isize)> {
    // The binary exponent gives the decimal one, or one less.
    let least = if value == 0.0 { 0 } else { (((value.to_bits() >> 52) as isize - 1023) * 78_913) >> 18 };
    let limit = 10u64.checked_pow(decimals as u32 + 1)?;
    let digits = |exponent| scaled(value, decimals as isize - exponent).map(|digits| (digits, exponent));
    digits(least).and_then(|found| if found.0 < limit { Some(found) } else { digits(least + 1) })
}

/// With the `#` flag, writes a decimal point even though no digit follows it.
fn lone_point(field: &mut Field, decimals: usize) {
    if decimals == 0 && field.flags.alternate {
        field.out.push(b'.');
    }
}

/// Writes `d.ddd` and returns the power of ten that goes with it.
fn significand(field: &mut Field, value: f64, decimals: usize) -> isize {
    let letter = field.begin_digits() + if decimals == 0 { 1 } else { 2 + decimals };
    if let Some((digits, exponent)) = leading_digits(value, decimals) {
        with_point(field, digits, decimals);
        lone_point(field, decimals);
        return exponent;
    }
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
    let biased = (value.to_bits() >> 52) as i32;
    let fraction = value.to_bits() & ((1 << 52) - 1);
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
