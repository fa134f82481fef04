//! Dumped tensors: their element types, and their values as nested lists.

use std::io::Write;

use crate::bytes::integer;
use crate::field::Field;
use crate::float;
use crate::specifier::{Flags, Style};

#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    pub name: &'a [u8],
    pub element: Element,
    /// The dimensions. On Ascend they may be missing, or disagree with the number of elements.
    pub shape: &'a [u64],
    /// The elements, little-endian and in row-major order.
    pub data: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Bool,
    /// A signed integer. Here and in `Unsigned`, the number is the size in bytes.
    Signed(u8),
    Unsigned(u8),
    F16,
    Bf16,
    F32,
    F64,
    E5m2,
    E4m3,
    E8m0,
    HiFloat8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Element::Signed(size) | Element::Unsigned(size) => size.into(),
            Element::F16 | Element::Bf16 => 2,
            Element::F32 => 4,
            Element::F64 => 8,
            Element::Bool | Element::E5m2 | Element::E4m3 | Element::E8m0 | Element::HiFloat8 => 1,
        }
    }

    pub fn name(self) -> String {
        match self {
            Element::Signed(size) => return format!("int{}", 8 * size),
            Element::Unsigned(size) => return format!("uint{}", 8 * size),
            Element::Bool => "bool",
            Element::F16 => "float16",
            Element::Bf16 => "bfloat16",
            Element::F32 => "float32",
            Element::F64 => "float64",
            Element::E5m2 => "float8_e5m2",
            Element::E4m3 => "float8_e4m3fn",
            Element::E8m0 => "float8_e8m0",
            Element::HiFloat8 => "hifloat8",
        }
        .to_owned()
    }

    /// The value of one element's bits.
    pub fn value(self, bits: u64) -> Number {
        let unused = 64 - 8 * self.size();
        Number::Float(match self {
            Element::Bool => return Number::Unsigned((bits != 0).into()),
            Element::Signed(_) => return Number::Signed((bits << unused) as i64 >> unused),
            Element::Unsigned(_) => return Number::Unsigned(bits),
            Element::F16 => small_float(bits, 5, 10, true),
            Element::Bf16 => small_float(bits, 8, 7, true),
            Element::F32 => f32::from_bits(bits as u32).into(),
            Element::F64 => f64::from_bits(bits),
            Element::E5m2 => small_float(bits, 5, 2, true),
            Element::E4m3 => small_float(bits, 4, 3, false),
            Element::E8m0 if bits == 0xff => f64::NAN,
            Element::E8m0 => 2f64.powi(bits as i32 - 127),
            Element::HiFloat8 => hifloat8(bits as u8),
        })
    }
}

/// Decodes a narrow binary float. A format without infinities has ordinary numbers at its top exponent, except for one
/// NaN.
fn small_float(bits: u64, exponent_bits: u32, fraction_bits: u32, has_infinity: bool) -> f64 {
    let top = (1 << exponent_bits) - 1;
    let one = 1 << fraction_bits;
    let exponent = bits as i32 >> fraction_bits & top;
    let fraction = bits as i32 & (one - 1);
    let magnitude = match exponent == top {
        true if has_infinity && fraction == 0 => f64::INFINITY,
        true if has_infinity || fraction == one - 1 => f64::NAN,
        _ => {
            let significand = if exponent == 0 { fraction } else { one + fraction };
            f64::from(significand) * 2f64.powi(exponent.max(1) - top / 2 - fraction_bits as i32)
        }
    };
    if bits >> (exponent_bits + fraction_bits) == 0 { magnitude } else { -magnitude }
}

/// Decodes Ascend's HiFloat8. After the sign, a prefix code says how the other bits are divided between exponent and
/// fraction. The exponent is a sign and a magnitude whose leading 1 is left out.
fn hifloat8(bits: u8) -> f64 {
    let rest = i32::from(bits & 0x7f);
    let normal = |exponent_bits: i32, fraction_bits: i32| {
        let field = rest >> fraction_bits & ((1 << exponent_bits) - 1);
        let lead = (1 << exponent_bits) >> 1;
        let exponent = if field & lead == 0 { field | lead } else { -field };
        (1.0 + f64::from(rest % (1 << fraction_bits)) / f64::from(1 << fraction_bits)) * 2f64.powi(exponent)
    };
    let magnitude = match rest {
        0 => return if bits == 0 { 0.0 } else { f64::NAN },
        0x01..0x08 => 2f64.powi(rest - 23),
        0x08..0x10 => normal(0, 3),
        0x10..0x20 => normal(1, 3),
        0x20..0x40 => normal(2, 3),
        0x40..0x60 => normal(3, 2),
        0x6f => f64::INFINITY,
        _ => normal(4, 1),
    };
    if bits < 0x80 { magnitude } else { -magnitude }
}

impl Number {
    pub(crate) fn write(self, style: Style, out: &mut Vec<u8>) {
        _ = match self {
            Number::Signed(value) => write!(out, "{value}"),
            Number::Unsigned(value) => write!(out, "{value}"),
            Number::Float(value) => {
                return float::write(&mut Field::open(out, Flags::default(), 0), value, style, None);
            }
        };
    }
}

impl<'a> Tensor<'a> {
    pub fn values(&self) -> impl ExactSizeIterator<Item = Number> + use<'a> {
        let element = self.element;
        self.data.chunks_exact(element.size()).map(move |bytes| element.value(integer(bytes)))
    }

    /// How many elements the shape has room for, up to `u64::MAX`.
    pub fn capacity(&self) -> u64 {
        self.shape.iter().fold(1, |product, &length| product.saturating_mul(length))
    }

    /// Appends the values in the brackets of the shape, a row to a line, with `-` for those that are missing.
    pub(crate) fn write_nested(&self, style: Style, comma: &[u8], out: &mut Vec<u8>) {
        let mut values = self.values();
        let total = self.capacity();
        let mut depth = self.shape.len();
        if total == 0 {
            out.extend(b"[]");
        }
        for count in 1..=total {
            out.extend((0..depth).map(|_| b'['));
            match values.next() {
                Some(value) => value.write(style, out),
                None => out.push(b'-'),
            }
            let sizes = self.shape.iter().rev().scan(1, |size, length| {
                *size *= length;
                Some(*size)
            });
            depth = sizes.take_while(|size| count % size == 0).count();
            out.extend((0..depth).map(|_| b']'));
            if count < total {
                out.extend(if depth > 0 { b",\n" } else { comma });
            }
        }
        out.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use super::{Element::*, *};

    #[test]
    fn small_floats_have_their_documented_extremes() {
        let cases = [
            (F16, [(0x3c00, 1.0), (0xfbff, -65504.0), (1, 2f64.powi(-24)), (0x7c00, f64::INFINITY)], 0x7e00),
            (Bf16, [(0x3f80, 1.0), (0xc049, -3.140625), (1, 2f64.powi(-133)), (0x7f80, f64::INFINITY)], 0x7fc0),
            (E5m2, [(0x3c, 1.0), (0xfb, -57344.0), (1, 2f64.powi(-16)), (0x7c, f64::INFINITY)], 0x7f),
            (E4m3, [(0x38, 1.0), (0xfe, -448.0), (1, 2f64.powi(-9)), (0x78, 256.0)], 0x7f),
            (E8m0, [(127, 1.0), (0, 2f64.powi(-127)), (128, 2.0), (254, 2f64.powi(127))], 0xff),
            (HiFloat8, [(0x08, 1.0), (0xee, -32768.0), (1, 2f64.powi(-22)), (0x7e, 2f64.powi(-15))], 0x80),
        ];
        for (element, values, nan) in cases {
            for (bits, value) in values {
                assert_eq!(element.value(bits), Number::Float(value), "{element:?} {bits:#x}");
            }
            assert!(matches!(element.value(nan), Number::Float(value) if value.is_nan()), "{element:?}");
        }
    }
}
