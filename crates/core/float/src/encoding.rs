//! The formats that tensor cores read, down to four bits.

/// A binary format. Its value sits at the bottom of a word, and higher bits are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// An `f32` whose low 13 bits are ignored.
    Tf32,
    Bf16,
    F16,
    E5m2,
    /// Has no infinity, and one NaN of each sign.
    E4m3,
    /// Has neither infinity nor NaN, like `E2m3` and `E2m1`.
    E3m2,
    E2m3,
    E2m1,
}

/// The exponent of zero, which never decides an alignment.
pub(crate) const ZERO: i32 = -1000;
/// The exponent of an infinity, and of NaN, whose significand is 0.
pub(crate) const SPECIAL: i32 = 1 << 20;
/// The fraction bits of the significands that [`Encoding::split`] gives.
pub(crate) const POINT: u32 = 10;

impl Encoding {
    /// The bits of the exponent and of the fraction, and the largest finite magnitude.
    #[inline(always)]
    const fn layout(self) -> (u32, u32, u32) {
        match self {
            Self::Tf32 => (8, 10, 0x3fbff),
            Self::Bf16 => (8, 7, 0x7f7f),
            Self::F16 => (5, 10, 0x7bff),
            Self::E5m2 => (5, 2, 0x7b),
            Self::E4m3 => (4, 3, 0x7e),
            Self::E3m2 => (3, 2, 0x1f),
            Self::E2m3 => (2, 3, 0x1f),
            Self::E2m1 => (2, 1, 0x7),
        }
    }

    #[inline(always)]
    const fn bias(self) -> i32 {
        (1 << (self.layout().0 - 1)) - 1
    }

    /// The bits that each element of a matrix takes up.
    pub const fn width(self) -> u32 {
        match self {
            Self::Tf32 => 32,
            Self::Bf16 | Self::F16 => 16,
            _ => 8,
        }
    }

    /// The sign bit, and the bits below it.
    #[inline(always)]
    fn sign_and_magnitude(self, bits: u32) -> (u32, u32) {
        let (exponent_bits, fraction_bits, _) = self.layout();
        let bits = if self == Self::Tf32 { bits >> 13 } else { bits };
        (bits >> (exponent_bits + fraction_bits) & 1, bits & ((1 << (exponent_bits + fraction_bits)) - 1))
    }

    /// The signed significand and the exponent. A subnormal is not normalised.
    #[inline(always)]
    pub(crate) fn split(self, bits: u32) -> (i32, i32) {
        let (_, fraction_bits, largest) = self.layout();
        let (sign, magnitude) = self.sign_and_magnitude(bits);
        let field = magnitude >> fraction_bits;
        let fraction = magnitude & ((1 << fraction_bits) - 1);
        let is_special = magnitude > largest;
        let significand = ((fraction | field.min(1) << fraction_bits) << (POINT - fraction_bits)) as i32;
        let significand = if is_special & (fraction != 0) { 0 } else { significand };
        let exponent = if magnitude == 0 { ZERO } else { field.max(1) as i32 - self.bias() };
        (if sign != 0 { -significand } else { significand }, if is_special { SPECIAL } else { exponent })
    }

    /// The value, exactly, for a format of at most 8 bits.
    #[inline(always)]
    pub fn decode(self, bits: u32) -> f32 {
        let (significand, exponent) = self.split(bits);
        let sign = self.sign_and_magnitude(bits).0;
        let scale = if exponent == SPECIAL { f32::INFINITY } else { power_of_two(exponent.max(-64) - POINT as i32) };
        let value = significand.abs() as f32 * scale;
        f32::from_bits(if value.is_nan() { 0x7fff_ffff } else { value.to_bits() | sign << 31 })
    }

    /// The nearest finite value, for a format of at most 8 bits. NaN becomes all ones below the sign.
    #[inline(always)]
    pub fn encode(self, x: f32) -> u32 {
        let (exponent_bits, fraction_bits, largest) = self.layout();
        let magnitude = x.abs().min(self.decode(largest));
        let least = 1 - self.bias();
        let exponent = ((magnitude.to_bits() >> 23) as i32 - 127).max(least);
        // Adding this leaves the rounded significand in the low bits.
        let magic = power_of_two(exponent + 23 - fraction_bits as i32);
        let code = (magnitude + magic).to_bits() - magic.to_bits() + (((exponent - least) as u32) << fraction_bits);
        let sign = 1 << (exponent_bits + fraction_bits);
        if x.is_nan() { sign - 1 } else { code | ((x.to_bits() >> 31) * sign) }
    }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}
