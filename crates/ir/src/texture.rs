//! Textures and surfaces. A kernel names one by the address of its [`Texture`] in global memory.

use bytemuck::{Pod, Zeroable};
use lanescope_float::{F16, Float};

/// Filter weights have 8 bits.
const WEIGHT_STEPS: i64 = 256;

/// The format of one element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Texel {
    pub kind: u32,
    /// Of each channel.
    pub bytes: u32,
    pub channels: u32,
}

impl Texel {
    pub const SIGNED: u32 = 0;
    pub const UNSIGNED: u32 = 1;
    pub const FLOAT: u32 = 2;

    #[inline(always)]
    pub fn size(self) -> u32 {
        self.bytes.wrapping_mul(self.channels)
    }

    pub fn is_valid(self) -> bool {
        let is_number = matches!((self.kind, self.bytes), (Self::SIGNED | Self::UNSIGNED, 1) | (..=Self::FLOAT, 2 | 4));
        is_number && matches!(self.channels, 1 | 2 | 4)
    }
}

/// Slices of rows of texels. Any smaller levels follow without a gap.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Image {
    pub address: u64,
    pub pitch: u64,
    /// None is 0.
    pub size: [u32; 3],
    pub texel: Texel,
    pub levels: u32,
    /// Its slices are layers or the faces of cubes, which every level has all of.
    pub is_layered: u32,
}

impl Image {
    pub fn end(&self) -> u64 {
        self.at([0, 0, self.size[2]])
    }

    pub fn level(self, level: u32) -> Image {
        (0..level.min(u32::BITS)).fold(Image { levels: 1, ..self }, |larger, _| {
            let mut size = larger.size.map(|side| (side / 2).max(1));
            if self.is_layered != 0 {
                size[2] = self.size[2];
            }
            Image { address: larger.end(), pitch: u64::from(size[0]) * u64::from(self.texel.size()), size, ..larger }
        })
    }

    #[inline(always)]
    fn at(&self, [x, y, z]: [u32; 3]) -> u64 {
        let row = u64::from(z) * u64::from(self.size[1]) + u64::from(y);
        let offset = row.wrapping_mul(self.pitch).wrapping_add(u64::from(x) * u64::from(self.texel.size()));
        self.address.wrapping_add(offset)
    }
}

/// How coordinates become a value. A surface has all zeros.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sampler {
    /// What lies outside, along each axis.
    pub addressing: [u32; 3],
    pub flags: u32,
    pub border: [u32; 4],
    pub level_bias: f32,
    pub level_range: [f32; 2],
    pub spare: u32,
}

impl Sampler {
    pub const WRAP: u32 = 0;
    pub const CLAMP: u32 = 1;
    pub const MIRROR: u32 = 2;
    pub const BORDER: u32 = 3;

    /// Coordinates run from 0 to 1.
    pub const UNIT_COORDINATES: u32 = 1;
    /// Integers are read as fractions of their range.
    pub const UNIT_VALUES: u32 = 2;
    pub const BLENDS_TEXELS: u32 = 4;
    pub const BLENDS_LEVELS: u32 = 8;
    pub const SRGB: u32 = 16;

    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// The index that stands for `index`, unless the border does.
    #[inline(always)]
    fn resolve(&self, axis: usize, index: i64, size: u32) -> Option<u32> {
        let (size, repeats) = (i64::from(size), self.has(Self::UNIT_COORDINATES));
        Some(match self.addressing[axis] {
            _ if (0..size).contains(&index) => index,
            Self::BORDER => return None,
            Self::WRAP if repeats => index.rem_euclid(size),
            Self::MIRROR if repeats => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
            _ => index.clamp(0, size - 1),
        } as u32)
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Texture {
    pub image: Image,
    pub sampler: Sampler,
}

/// Reads a texture, and gives four 32-bit results.
///
/// Its operands are the address of the [`Texture`] and then the fields of a [`Point`], in 32 bits each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// A cube has 2, and its three coordinates are a direction.
    pub axes: u8,
    pub is_cube: bool,
    /// The coordinates and the level are integers.
    pub is_integral: bool,
    /// Gives this channel of the four texels that a blend would use.
    pub gathers: Option<u8>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Point {
    pub layer: u32,
    pub coordinates: [u32; 3],
    pub level: u32,
    pub offsets: [i32; 3],
}

/// The face that a direction points at, and where on it, from 0 to 1.
fn project([x, y, z]: [f32; 3]) -> (u32, [f32; 3]) {
    let (axis, major, s, t) = if x.abs() > y.abs() && x.abs() > z.abs() {
        (0, x, -z * x.signum(), -y)
    } else if y.abs() > z.abs() {
        (1, y, x, z * y.signum())
    } else {
        (2, z, x * z.signum(), -y)
    };
    (2 * axis + u32::from(major < 0.0), [s, t, 0.0].map(|minor| (minor / major.abs() + 1.0) / 2.0))
}

/// It is exact as far as any index can matter, and needs no call into the C library.
#[inline(always)]
fn floor(value: f64) -> i64 {
    let truncated = value.clamp(-1e15, 1e15) as i64;
    truncated - i64::from(truncated as f64 > value)
}

/// The index below a position, and the weight of the one above.
#[inline(always)]
fn split(position: f32) -> (i64, f32) {
    let steps = floor(f64::from(position) * WEIGHT_STEPS as f64 + 0.5);
    (steps.div_euclid(WEIGHT_STEPS), steps.rem_euclid(WEIGHT_STEPS) as f32 / WEIGHT_STEPS as f32)
}

/// Blends the `count` values that have any weight.
#[inline(always)]
fn blend<E>(
    count: usize,
    weight: impl Fn(usize) -> f32,
    mut value: impl FnMut(usize) -> Result<[u32; 4], E>,
) -> Result<[u32; 4], E> {
    let mut sums = [0.0; 4];
    for (index, weight) in (0..count).map(weight).enumerate().filter(|&(_, weight)| weight > 0.0) {
        sums.iter_mut().zip(value(index)?).for_each(|(sum, bits)| *sum += weight * f32::from_bits(bits));
    }
    Ok(sums.map(f32::to_bits))
}

impl Texture {
    /// A kernel can pass any address for one.
    pub fn is_valid(&self) -> bool {
        self.image.texel.is_valid() && self.image.levels > 0 && !self.image.size.contains(&0)
    }

    /// `load` reads so many bytes at an address.
    #[inline(always)]
    pub fn sample<E>(
        &self,
        how: Lookup,
        point: &Point,
        load: &mut impl FnMut(u64, u32) -> Result<u128, E>,
    ) -> Result<[u32; 4], E> {
        let (Texture { image, sampler }, last) = (self, self.image.levels - 1);
        if last == 0 {
            return self.sample_level(image, how, point, load);
        }
        let asked = if how.is_integral { point.level as i32 as f32 } else { f32::from_bits(point.level) };
        let [least, most] = sampler.level_range;
        let level = (asked + sampler.level_bias).min(most).max(least).max(0.0).min(last as f32);
        let mut at = |level| self.sample_level(&image.level(level), how, point, load);
        if !sampler.has(Sampler::BLENDS_LEVELS) || how.is_integral {
            return at((level + 0.5) as u32);
        }
        let (below, share) = split(level);
        blend(2, |index| [1.0 - share, share][index], |index| at(below as u32 + index as u32))
    }

    fn sample_level<E>(
        &self,
        image: &Image,
        how: Lookup,
        point: &Point,
        load: &mut impl FnMut(u64, u32) -> Result<u128, E>,
    ) -> Result<[u32; 4], E> {
        let (mut sampler, axes) = (self.sampler, usize::from(how.axes));
        let (mut slice, mut position) = (point.layer.min(image.size[2] - 1), point.coordinates.map(f32::from_bits));
        if how.is_cube {
            let face;
            (face, position) = project(position);
            slice = (point.layer.min((image.size[2] / 6).saturating_sub(1)) * 6 + face).min(image.size[2] - 1);
            (sampler.addressing, sampler.flags) = ([Sampler::CLAMP; 3], sampler.flags | Sampler::UNIT_COORDINATES);
        }
        let is_between = !how.is_integral && (sampler.has(Sampler::BLENDS_TEXELS) || how.gathers.is_some());
        let mut corner = [(0, 0.0); 3];
        for (axis, corner) in corner.iter_mut().enumerate().take(axes) {
            let scale = if sampler.has(Sampler::UNIT_COORDINATES) { image.size[axis] as f32 } else { 1.0 };
            *corner = match (how.is_integral, is_between) {
                (true, _) => ((point.coordinates[axis] as i32).into(), 0.0),
                (_, true) => split(position[axis] * scale - 0.5),
                (_, false) => (floor((position[axis] * scale).into()), 0.0),
            };
        }
        // Each bit of `steps` is a step along an axis.
        let mut texel = |steps: usize| {
            let mut place = [0, 0, slice];
            for axis in 0..axes {
                let index = corner[axis].0 + i64::from(point.offsets[axis]) + (steps >> axis & 1) as i64;
                let Some(index) = sampler.resolve(axis, index, image.size[axis]) else { return Ok(sampler.border) };
                place[axis] = index;
            }
            load(image.at(place), image.texel.size()).map(|bits| self.decode(bits))
        };
        let share =
            |steps: usize, axis: usize| if steps >> axis & 1 == 0 { 1.0 - corner[axis].1 } else { corner[axis].1 };
        match how.gathers {
            Some(channel) => Ok([texel(2)?, texel(3)?, texel(1)?, texel(0)?].map(|it| it[usize::from(channel)])),
            None if is_between => blend(1 << axes, |steps| (0..axes).map(|axis| share(steps, axis)).product(), texel),
            None => texel(0),
        }
    }

    /// Channels that the format lacks are 0.
    #[inline(always)]
    fn decode(&self, bits: u128) -> [u32; 4] {
        if self.image.texel.bytes == 4 { bytemuck::cast(bits) } else { self.widen(bits as u64) }
    }

    fn widen(&self, bits: u64) -> [u32; 4] {
        let (Texel { kind, bytes, channels }, sampler) = (self.image.texel, &self.sampler);
        let spare = 32 - 8 * bytes;
        let value = |channel| {
            let top = ((bits >> (8 * bytes * channel)) as u32) << spare;
            let (unsigned, signed) = (top >> spare, top as i32 >> spare);
            let fraction = match kind {
                Texel::FLOAT => F16::from_raw(unsigned.into()).widen() as f32,
                Texel::SIGNED if !sampler.has(Sampler::UNIT_VALUES) => return signed as u32,
                Texel::SIGNED => (signed as f32 / (i32::MAX >> spare) as f32).max(-1.0),
                _ if !sampler.has(Sampler::UNIT_VALUES) => return unsigned,
                _ => unsigned as f32 / (u32::MAX >> spare) as f32,
            };
            let is_curved = sampler.has(Sampler::SRGB) && (kind, bytes) == (Texel::UNSIGNED, 1) && channel < 3;
            if is_curved { from_srgb(fraction) } else { fraction }.to_bits()
        };
        let mut values = [0; 4];
        values.iter_mut().zip(0..channels).for_each(|(to, channel)| *to = value(channel));
        values
    }
}

fn from_srgb(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}
