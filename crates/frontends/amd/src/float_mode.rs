//! The floating-point fields of a wave's MODE register, which start as the kernel descriptor's `compute_pgm_rsrc1` says.

const FLOAT_ROUND_MODE_SHIFT: u32 = 12;
const FLOAT_DENORM_MODE_SHIFT: u32 = 16;
const ENABLE_DX10_CLAMP: u32 = 1 << 21;
const ENABLE_IEEE_MODE: u32 = 1 << 23;
const FLOAT_DENORM_MODE_FLUSH_SRC_DST: u32 = 0;
const FLOAT_DENORM_MODE_FLUSH_NONE: u32 = 3;

#[derive(Clone, Copy, Default)]
pub(crate) struct FloatMode {
    /// Whether subnormal operands and results count as zero.
    pub flushes_single: bool,
    pub flushes_half_and_double: bool,
    /// A signalling NaN wins a minimum or a maximum, and output modifiers are ignored.
    pub is_ieee: bool,
    pub clamps_nan_to_zero: bool,
}

impl FloatMode {
    /// `None` for a mode that no compiler asks for: directed rounding, or flushing only operands or only results.
    pub fn of_descriptor(compute_pgm_rsrc1: u32) -> Option<FloatMode> {
        let rounds_to_nearest = compute_pgm_rsrc1 >> FLOAT_ROUND_MODE_SHIFT & 0xf == 0;
        let mode = FloatMode {
            is_ieee: compute_pgm_rsrc1 & ENABLE_IEEE_MODE != 0,
            clamps_nan_to_zero: compute_pgm_rsrc1 & ENABLE_DX10_CLAMP != 0,
            ..FloatMode::default()
        };
        mode.with_denorm_mode(compute_pgm_rsrc1 >> FLOAT_DENORM_MODE_SHIFT).filter(|_| rounds_to_nearest)
    }

    /// The low two bits of `fields` are for single precision, and the next two for half and double precision.
    pub fn with_denorm_mode(self, fields: u32) -> Option<FloatMode> {
        let flushes = |field: u32| match field & 3 {
            FLOAT_DENORM_MODE_FLUSH_SRC_DST => Some(true),
            FLOAT_DENORM_MODE_FLUSH_NONE => Some(false),
            _ => None,
        };
        Some(FloatMode { flushes_single: flushes(fields)?, flushes_half_and_double: flushes(fields >> 2)?, ..self })
    }
}
