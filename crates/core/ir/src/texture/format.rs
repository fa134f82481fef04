//! What the bits of a texel mean: reading one, blending several, and storing a border colour as one.

use lanescope_float::{F16, Float, Rounding};

use super::{ONE, Sampler, Texel, Texture, srgb};

/// The bits of each channel of a texel, and 0 for those that the format lacks.
pub type Codes = [u32; 4];

/// A texel, and its weight in 256ths.
#[derive(Clone, Copy, Default)]
pub struct Tap {
    pub texel: Codes,
    pub weight: u32,
}

/// The 2 x 2 texels of one slice of one level. The filter aligns the values of a footprint with each other.
pub type Footprint = [Tap; 4];

/// A trilinear filter in a volume reads two slices of two levels.
pub const MAX_FOOTPRINTS: usize = 4;

/// How one channel is read.
#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Absent,
    Unsigned,
    Signed,
    Unorm,
    Snorm,
    Srgb,
    Half,
    Single,
}

const SINGLE_NAN: u32 = 0x7fff_ffff;
const HALF_NAN: u32 = 0x7fff;

impl Texture {
    #[inline(always)]
    fn channel(&self, index: u32) -> Channel {
        let Texel { kind, bytes, channels } = self.image.texel;
        let is_normalized = self.sampler.has(Sampler::NORMALIZED_VALUES) && bytes < 4;
        let colour_channels = if channels == 4 { 3 } else { 1 };
        match kind {
            _ if index >= channels => Channel::Absent,
            Texel::FLOAT if bytes == 2 => Channel::Half,
            Texel::FLOAT => Channel::Single,
            Texel::SIGNED if is_normalized => Channel::Snorm,
            Texel::SIGNED => Channel::Signed,
            _ if !is_normalized => Channel::Unsigned,
            _ if self.sampler.has(Sampler::SRGB) && bytes == 1 && index < colour_channels => Channel::Srgb,
            _ => Channel::Unorm,
        }
    }

    #[inline(always)]
    fn channel_bits(&self) -> u32 {
        8 * self.image.texel.bytes
    }

    /// The largest unsigned value of a channel.
    #[inline(always)]
    fn channel_mask(&self) -> u32 {
        u32::MAX >> (32 - self.channel_bits())
    }

    #[inline(always)]
    fn signed(&self, code: u32) -> i32 {
        let spare = 32 - self.channel_bits();
        (code << spare) as i32 >> spare
    }

    /// Takes apart a texel as it is stored.
    #[inline(always)]
    pub(super) fn unpack(&self, texel: u128) -> Codes {
        if self.image.texel.bytes == 4 {
            return bytemuck::cast(texel);
        }
        [0, 1, 2, 3].map(|channel| (texel as u64 >> (self.channel_bits() * channel)) as u32 & self.channel_mask())
    }

    /// The result of point sampling.
    #[inline(always)]
    pub(super) fn decode(&self, texel: Codes) -> [u32; 4] {
        if self.image.texel.bytes == 4 {
            texel
        } else {
            [0, 1, 2, 3].map(|channel| self.decode_channel(texel, channel))
        }
    }

    fn decode_channel(&self, texel: Codes, channel: u32) -> u32 {
        let code = texel[channel as usize];
        match self.channel(channel) {
            Channel::Absent | Channel::Unsigned | Channel::Single => code,
            Channel::Signed => self.signed(code) as u32,
            Channel::Unorm => fraction(code.into(), self.channel_mask()),
            Channel::Snorm => fraction(self.signed(code).into(), self.channel_mask() >> 1),
            Channel::Srgb => (srgb::TABLE[usize::from(code as u8)].value as f32).to_bits(),
            Channel::Half => widen_half(code),
        }
    }

    /// One channel of a gathered texel. It passes through the filter, so it can differ from a point sample.
    pub(super) fn gather(&self, texel: Codes, channel: u32) -> u32 {
        let mut footprint = Footprint::default();
        footprint[0] = Tap { texel, weight: ONE as u32 };
        self.blend(&[footprint], channel)
    }

    /// One channel of the weighted sum of taps, whose weights add up to 1.
    pub(super) fn blend(&self, footprints: &[Footprint], channel: u32) -> u32 {
        let taps = || footprints.iter().flatten();
        let is_byte = self.image.texel.bytes == 1;
        let code = |texel: Codes| texel[channel as usize];
        match self.channel(channel) {
            Channel::Absent => 0,
            // Only a gather brings integers here, one at a time.
            Channel::Unsigned | Channel::Signed => self.decode_channel(footprints[0][0].texel, channel),
            Channel::Unorm => {
                let sum: i64 = taps().map(|tap| i64::from(tap.weight) * i64::from(code(tap.texel))).sum();
                let widened = if is_byte { sum * 0x101 } else { sum };
                fraction((widened + ONE / 2) / ONE, u16::MAX.into())
            }
            Channel::Snorm => {
                let sum: i64 = taps().map(|tap| i64::from(tap.weight) * i64::from(self.signed(code(tap.texel)))).sum();
                // For bytes, this scales 127 * 256 to 32767 as the GPU does.
                let value = if is_byte { sum + ((257 * (sum >> 4) + 1024) >> 11) } else { (sum + ONE / 2) >> 8 };
                fraction(value, i16::MAX as u32)
            }
            Channel::Srgb => {
                let entry = |texel| srgb::TABLE[usize::from(code(texel) as u8)];
                let operand = |texel| (entry(texel).value, entry(texel).block_exponent);
                round_to_half(aligned_sum(footprints, srgb::FRACTION_BITS, operand))
            }
            Channel::Half => {
                let operand = |texel| with_exponent(f32::from_bits(widen_half(code(texel))));
                round_to_half(aligned_sum(footprints, 14, operand))
            }
            Channel::Single => {
                let operand = |texel| with_exponent(f32::from_bits(code(texel)).flush());
                round_to_single(aligned_sum(footprints, 27, operand))
            }
        }
    }

    /// The GPU converts the border colour to the texture's format, and then reads it as any texel.
    pub fn set_border(&mut self, colour: [f32; 4]) {
        for (channel, value) in (0..).zip(colour) {
            let code = match self.channel(channel) {
                Channel::Absent => continue,
                // An integer channel takes the float's low bits, not its value.
                Channel::Unsigned | Channel::Signed | Channel::Single => value.to_bits(),
                Channel::Unorm => quantize(value.clamp(0.0, 1.0), self.channel_bits()),
                Channel::Snorm => quantize(value.clamp(-1.0, 1.0), self.channel_bits() - 1),
                Channel::Srgb => srgb::encode(value),
                Channel::Half => truncate_to_half(value),
            };
            self.sampler.border[channel as usize] = code & self.channel_mask();
        }
    }
}

/// The bits of `value / max` as a float, which is at least -1.
fn fraction(value: i64, max: u32) -> u32 {
    (value as f32 / max as f32).max(-1.0).to_bits()
}

/// The normalized code for `value`, with so many bits of magnitude. NaN gives 0.
fn quantize(value: f32, bits: u32) -> u32 {
    let fraction_bits = bits + 4;
    let fixed = (f64::from(value) * f64::from(1 << fraction_bits)) as i64;
    let magnitude = (fixed.abs() * ((1 << bits) - 1) + (1 << (fraction_bits - 1)) - 1) >> fraction_bits;
    (magnitude * fixed.signum()) as u32
}

/// The bits of a half as a float. A NaN keeps its payload.
fn widen_half(half: u32) -> u32 {
    let is_nan = half & 0x7fff > 0x7c00;
    if is_nan {
        (half & 0x8000) << 16 | f32::INFINITY.to_bits() | (half & 0x3ff) << 13
    } else {
        (F16::from_raw(half.into()).widen() as f32).to_bits()
    }
}

/// A NaN keeps the top of its payload.
fn truncate_to_half(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() {
        bits >> 16 & 0x8000 | 0x7c00 | (bits >> 13 & 0x3ff).max(1)
    } else {
        F16::narrow(value.into(), Rounding::Zero).raw() as u32
    }
}

const F64_BIAS: i32 = f64::MAX_EXP - 1;
const F64_FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// Stands for the exponent of zero, and is below that of any float.
const LEAST_EXPONENT: i32 = -200;

pub fn exponent_of(value: f64) -> i32 {
    ((value.abs().to_bits() >> F64_FRACTION_BITS) as i32 - F64_BIAS).max(LEAST_EXPONENT)
}

pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + F64_BIAS) as u64) << F64_FRACTION_BITS)
}

fn with_exponent(value: f32) -> (f64, i32) {
    (value.into(), exponent_of(value.into()))
}

/// The filter's sum of floats, before rounding. `operand` gives a texel's value and exponent.
///
/// Each value is first truncated to `kept_bits` below the largest exponent in its footprint.
#[inline(always)]
fn aligned_sum(footprints: &[Footprint], kept_bits: i32, operand: impl Fn(Codes) -> (f64, i32)) -> f64 {
    /// The sums of footprints are added with this many bits below the largest exponent of all.
    const ACCUMULATOR_BITS: i32 = 28;
    let mut sums = [(0, LEAST_EXPONENT); MAX_FOOTPRINTS];
    // Ordinary arithmetic decides infinities, NaNs and the sign of a zero.
    let mut plain_sum = -0.0;
    let mut top = LEAST_EXPONENT;
    for (footprint, sum) in footprints.iter().zip(&mut sums) {
        let operands = footprint.map(|tap| if tap.weight > 0 { operand(tap.texel) } else { (-0.0, LEAST_EXPONENT) });
        let largest = operands.iter().fold(LEAST_EXPONENT, |largest, &(_, exponent)| largest.max(exponent));
        let scale = power_of_two(kept_bits - largest);
        let term = |(tap, (value, _)): (&Tap, (f64, i32))| i64::from(tap.weight) * i64::from((value * scale) as i32);
        *sum = (footprint.iter().zip(operands).map(term).sum::<i64>(), largest);
        plain_sum += operands.iter().map(|&(value, _)| value).sum::<f64>();
        top = top.max(largest);
    }
    if !plain_sum.is_finite() || top == LEAST_EXPONENT {
        return plain_sum;
    }
    let aligned = |&(sum, exponent): &(i64, i32)| (sum << (ACCUMULATOR_BITS - kept_bits)) >> (top - exponent).min(63);
    let total: i64 = sums[..footprints.len()].iter().map(aligned).sum();
    total as f64 * power_of_two(top - ACCUMULATOR_BITS) / ONE as f64
}

/// Moves a finite sum just away from zero, so that rounding to nearest sends ties that way. Sums have under 40 bits.
fn break_tie(sum: f64) -> f64 {
    if sum.is_finite() { f64::from_bits(sum.to_bits() | 1) } else { sum }
}

fn round_to_single(sum: f64) -> u32 {
    if sum.is_nan() { SINGLE_NAN } else { (break_tie(sum) as f32).flush().to_bits() }
}

/// Rounds to a half, and gives that as a float.
fn round_to_half(sum: f64) -> u32 {
    widen_half(if sum.is_nan() { HALF_NAN } else { F16::narrow(break_tie(sum), Rounding::Nearest).raw() as u32 })
}
