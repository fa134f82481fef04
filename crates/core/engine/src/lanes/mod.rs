//! Values that exist once for each lane of a group, and the cheap forms that they often take.

mod linear;
mod registers;
mod value;

pub use lanescope_ir::lanes::{LANES, Mask, WARP, WARP_SIZE, WARPS, WarpMask, Warps, bits};
pub(crate) use linear::Linear;
pub(crate) use registers::{Buffers, MAX_OPERANDS, Registers, STASHES, Slot, SlotSet, rows};
pub(crate) use value::{Lanes, Rows, Scratch, Value, Word};

pub(crate) use crate::simd::HALF;

/// The lanes that take part in an instruction.
#[derive(Clone, Copy)]
pub(crate) struct ActiveLanes<'a> {
    pub mask: &'a Mask,
    /// The warps that have a lane in `mask`.
    pub warps: Warps,
}
