//! From coordinates to the texels that a lookup reads, and their weights.

use super::format::{Codes, Footprint, MAX_FOOTPRINTS, Tap};
use super::{Image, Lookup, ONE, Point, Sampler, Texture};

/// Where a lookup falls in one level.
struct Place {
    image: Image,
    addressing: [u32; 3],
    /// The texel that point sampling takes, or the lowest that a filter does. `z` may be a layer or a face.
    corner: [i64; 3],
    /// Along each axis, the weight of the texel after `corner`.
    weights: [i64; 3],
}

impl Texture {
    /// `load` reads so many bytes at an address.
    #[inline(always)]
    pub fn sample<E>(
        &self,
        how: Lookup,
        point: &Point,
        load: &mut impl FnMut(u64, u32) -> Result<u128, E>,
    ) -> Result<[u32; 4], E> {
        let level = if self.image.levels > 1 { self.level_of_detail(how, point) } else { 0 };
        let is_filtered = self.sampler.has(Sampler::LINEAR_FILTER | Sampler::LINEAR_MIP_FILTER);
        if is_filtered && !how.is_integral && how.gathers.is_none() {
            return self.filter(how, point, level, load);
        }
        let place = self.place(how, point, nearest_level(level));
        let mut texel = |x, y| self.texel(&place, [x, y, 0], load);
        Ok(match how.gathers {
            Some(channel) => {
                let texels = [texel(0, 1)?, texel(1, 1)?, texel(1, 0)?, texel(0, 0)?];
                texels.map(|texel| self.gather(texel, channel.into()))
            }
            // Integer coordinates know neither address modes nor the border colour.
            None if how.is_integral && !place.is_inside() => [0; 4],
            None => self.decode(texel(0, 0)?),
        })
    }

    /// In 256ths of a level.
    fn level_of_detail(&self, how: Lookup, point: &Point) -> i64 {
        let fixed = |level: f32| i64::from((level * ONE as f32) as i32);
        let asked = if how.is_integral { point.level as i32 as f32 } else { f32::from_bits(point.level) };
        let biased = if how.has_level { fixed(asked) + fixed(self.sampler.level_bias) } else { 0 };
        let [least, most] = self.sampler.level_range.map(fixed);
        biased.min(most).max(least).clamp(0, i64::from(self.image.levels - 1) * ONE)
    }

    fn filter<E>(
        &self,
        how: Lookup,
        point: &Point,
        level: i64,
        load: &mut impl FnMut(u64, u32) -> Result<u128, E>,
    ) -> Result<[u32; 4], E> {
        let (first, next_weight) = match self.sampler.has(Sampler::LINEAR_MIP_FILTER) {
            true => ((level / ONE) as u32, level % ONE),
            false => (nearest_level(level), 0),
        };
        let mut footprints = [Footprint::default(); MAX_FOOTPRINTS];
        let mut count = 0;
        for (level, level_weight) in (first..).zip([ONE - next_weight, next_weight]).filter(|&(_, weight)| weight > 0) {
            let place = self.place(how, point, level);
            let [x, y, z] = place.weights;
            for (slice, slice_weight) in
                (0..).zip(split_rounding_lower(level_weight, z)).filter(|&(_, weight)| weight > 0)
            {
                let [left, right] = split_rounding_upper(slice_weight, x);
                let weights = [split_rounding_lower(left, y), split_rounding_upper(right, y)];
                for (index, &weight) in weights.as_flattened().iter().enumerate().filter(|&(_, &weight)| weight > 0) {
                    let texel = self.texel(&place, [index as i64 / 2, index as i64 % 2, slice], load)?;
                    footprints[count][index] = Tap { texel, weight: weight as u32 };
                }
                count += 1;
            }
        }
        let mut results = [0; 4];
        for (result, channel) in results.iter_mut().zip(0..self.image.texel.channels) {
            *result = self.blend(&footprints[..count], channel);
        }
        Ok(results)
    }

    #[inline(always)]
    fn place(&self, how: Lookup, point: &Point, level: u32) -> Place {
        let image = self.image.level(level);
        let is_between_texels = self.sampler.has(Sampler::LINEAR_FILTER) || how.gathers.is_some();
        let mut addressing = self.sampler.addressing;
        let mut coordinates = point.coordinates.map(f32::from_bits);
        let mut slice = point.layer;
        if how.is_cube {
            let (face, on_face) = project(coordinates);
            coordinates = on_face;
            slice = point.layer.min((image.size[2] / 6).saturating_sub(1)) * 6 + face;
            if !is_between_texels && self.image.levels == 1 {
                addressing = [Sampler::CLAMP; 3];
            }
        }
        let mut place =
            Place { image, addressing, corner: [0, 0, slice.min(image.size[2] - 1).into()], weights: [0; 3] };
        let is_normalized = how.is_cube || self.sampler.has(Sampler::NORMALIZED_COORDINATES);
        for axis in 0..usize::from(how.axes) {
            let size = image.size[axis];
            let offset = i64::from(point.offsets[axis]);
            let position = f64::from(if is_normalized { coordinates[axis] * size as f32 } else { coordinates[axis] });
            if how.is_integral {
                place.corner[axis] = i64::from(point.coordinates[axis] as i32) + offset;
            } else if is_between_texels {
                // Texel centres lie at halves.
                let mut fixed = floor(position * ONE as f64 + 0.5) + offset * ONE - ONE / 2;
                if addressing[axis] == Sampler::CLAMP && how.gathers.is_none() {
                    fixed = fixed.clamp(0, i64::from(size - 1) * ONE);
                }
                place.corner[axis] = fixed.div_euclid(ONE);
                place.weights[axis] = fixed.rem_euclid(ONE);
            } else {
                place.corner[axis] = floor(position) + offset;
            }
        }
        place
    }

    /// The texel so many steps from a place's corner, or else the border colour.
    #[inline(always)]
    fn texel<E>(
        &self,
        place: &Place,
        steps: [i64; 3],
        load: &mut impl FnMut(u64, u32) -> Result<u128, E>,
    ) -> Result<Codes, E> {
        let Place { image, addressing, corner, .. } = place;
        let index = |axis: usize| resolve(corner[axis] + steps[axis], image.size[axis], addressing[axis]);
        match (index(0), index(1), index(2)) {
            (Some(x), Some(y), Some(z)) => load(image.at([x, y, z]), image.texel.size()).map(|bits| self.unpack(bits)),
            _ => Ok(self.sampler.border),
        }
    }
}

impl Place {
    #[inline(always)]
    fn is_inside(&self) -> bool {
        self.corner.iter().zip(self.image.size).all(|(index, size)| (0..i64::from(size)).contains(index))
    }
}

fn nearest_level(level: i64) -> u32 {
    ((level + ONE / 2) / ONE) as u32
}

/// The index that an address mode puts in the place of `index`, or `None` for the border.
#[inline(always)]
fn resolve(index: i64, size: u32, mode: u32) -> Option<u32> {
    let size = i64::from(size);
    Some(match mode {
        _ if (0..size).contains(&index) => index,
        Sampler::BORDER => return None,
        Sampler::WRAP => index.rem_euclid(size),
        Sampler::MIRROR => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
        _ => index.clamp(0, size - 1),
    } as u32)
}

/// Divides a weight between the lower and the upper texel of an axis. The upper's part is rounded, halves up.
fn split_rounding_upper(weight: i64, upper_share: i64) -> [i64; 2] {
    let upper = (weight * upper_share + ONE / 2) / ONE;
    [weight - upper, upper]
}

/// As [`split_rounding_upper`], but the lower texel's part is the one that is rounded.
fn split_rounding_lower(weight: i64, upper_share: i64) -> [i64; 2] {
    let [upper, lower] = split_rounding_upper(weight, ONE - upper_share);
    [lower, upper]
}

/// The face of a cube that a direction points at, and where on that face, from 0 to 1.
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

/// Exact as far as any index can matter, and with no call into the C library. NaN gives 0.
#[inline(always)]
fn floor(value: f64) -> i64 {
    let truncated = value.clamp(-1e15, 1e15) as i64;
    truncated - i64::from(truncated as f64 > value)
}
