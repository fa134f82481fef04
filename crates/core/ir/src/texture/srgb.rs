//! The texture unit's table from sRGB codes to linear values.

use std::sync::LazyLock;

use super::format::{exponent_of, power_of_two};

/// Each block of this many codes shares the exponent of its last entry.
const BLOCK: usize = 8;
/// The bits of an entry below its block's leading bit.
pub const FRACTION_BITS: i32 = 7;
/// No entry has a bit below 2^-15.
const MIN_EXPONENT: i32 = -15 + FRACTION_BITS;

#[derive(Clone, Copy)]
pub struct Entry {
    pub value: f64,
    pub block_exponent: i32,
}

pub static TABLE: LazyLock<[Entry; 256]> = LazyLock::new(|| {
    std::array::from_fn(|code| {
        let block_exponent = exponent_of(to_linear(code | (BLOCK - 1))).max(MIN_EXPONENT);
        let step = power_of_two(block_exponent - FRACTION_BITS);
        Entry { value: (to_linear(code) / step).round() * step, block_exponent }
    })
});

fn to_linear(code: usize) -> f64 {
    let value = code as f64 / 255.0;
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

/// The code of a border colour.
pub fn encode(linear: f32) -> u32 {
    /// The GPU rounds up from a little under a half.
    const ROUNDS_UP_FROM: f64 = 0.4989;
    let linear = f64::from(linear).clamp(0.0, 1.0);
    let value = if linear <= 0.003_130_8 { linear * 12.92 } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 };
    (value * 255.0 + (1.0 - ROUNDS_UP_FROM)) as u32
}
