//! Floating-point immediates.

use std::fmt;

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Single,
    /// The high half of a double, whose low half is zero.
    Double,
    Half,
    Brain,
}

impl Format {
    pub fn width(self) -> u32 {
        if matches!(self, Format::Single | Format::Double) { 32 } else { 16 }
    }

    /// Decodes `bits`. A NaN keeps its sign, and whether it is quiet.
    pub fn value(self, bits: u64) -> f64 {
        let (value, quiet_bit) = match self {
            Format::Single => (f32::from_bits(bits as u32).into(), 22),
            Format::Double => (f64::from_bits(bits << 32), 19),
            Format::Half => (f16::from_bits(bits as u16).into(), 9),
            Format::Brain => (bf16::from_bits(bits as u16).into(), 6),
        };
        if value.is_nan() { nan(bits >> (self.width() - 1) == 1, bits >> quiet_bit & 1 == 1) } else { value }
    }

    /// Encodes `value`, rounded to nearest. Returns `None` if it is too large, or a double whose low half is not zero.
    pub fn bits(self, value: f64) -> Option<u64> {
        let (bits, quiet_bit): (u64, _) = match self {
            Format::Single => ((value as f32).to_bits().into(), 22),
            Format::Double => (value.to_bits() >> 32, 19),
            Format::Half => (f16::from_f64(value).to_bits().into(), 9),
            Format::Brain => (bf16::from_f64(value).to_bits().into(), 6),
        };
        if value.is_nan() {
            let sign = u64::from(value.is_sign_negative()) << (self.width() - 1);
            let ones = (1 << (self.width() - 1)) - 1;
            let exponent = ones & !((2 << quiet_bit) - 1);
            return Some(sign | exponent | 1 << (quiet_bit - u32::from(!is_quiet(value))));
        }
        let is_cut = self == Format::Double && value.to_bits() as u32 != 0;
        (!is_cut && self.value(bits).is_finite() == value.is_finite()).then_some(bits)
    }
}

fn nan(is_negative: bool, is_quiet: bool) -> f64 {
    f64::from_bits(u64::from(is_negative) << 63 | 0x7ff << 52 | 1 << (50 + u32::from(is_quiet)))
}

fn is_quiet(nan: f64) -> bool {
    nan.to_bits() >> 51 & 1 == 1
}

pub fn parse(text: &str) -> Option<f64> {
    let is_negative = text.starts_with('-');
    match text.trim_start_matches(['+', '-']) {
        "QNAN" => Some(nan(is_negative, true)),
        "SNAN" => Some(nan(is_negative, false)),
        digits if digits == "INF" || digits.starts_with(|c: char| c.is_ascii_digit()) => text.parse().ok(),
        _ => None,
    }
}

/// Prints `value` as nvdisasm does: with C's `%.20g`, or from a billion on with `%.20e`.
pub fn write(out: &mut impl fmt::Write, value: f64) -> fmt::Result {
    let sign = if value.is_sign_negative() { '-' } else { '+' };
    match value {
        _ if value.is_nan() => write!(out, "{sign}{}NAN ", if is_quiet(value) { 'Q' } else { 'S' }),
        _ if value.is_infinite() => write!(out, "{sign}INF "),
        0.0 if sign == '-' => out.write_str("-0.0 "),
        _ if value.abs() >= 1e9 => write_scientific(out, &format!("{value:.20e}"), false),
        _ if value.fract() == 0.0 => write!(out, "{}", value as i32),
        _ => {
            let scientific = format!("{value:.19e}");
            match scientific.rsplit('e').next().and_then(|exponent| exponent.parse::<i32>().ok()) {
                Some(exponent @ -4..) => {
                    out.write_str(format!("{value:.*}", (19 - exponent) as usize).trim_end_matches('0'))
                }
                _ => write_scientific(out, &scientific, true),
            }
        }
    }
}

/// Prints `text`, which is in Rust's scientific notation, with a sign and at least two digits in its exponent.
fn write_scientific(out: &mut impl fmt::Write, text: &str, trims: bool) -> fmt::Result {
    let (digits, exponent) = text.split_once('e').ok_or(fmt::Error)?;
    let digits = if trims { digits.trim_end_matches('0').trim_end_matches('.') } else { digits };
    write!(out, "{digits}e{:+03}", exponent.parse::<i32>().map_err(|_| fmt::Error)?)
}
