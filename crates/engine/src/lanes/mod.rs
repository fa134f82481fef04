//! Values that exist once for each lane of a group, and the cheap forms that they often take.

mod linear;
mod mask;
mod registers;
mod value;

pub(crate) use linear::Linear;
pub use mask::{Mask, Warps, bits};
pub(crate) use registers::{Buffers, MAX_OPERANDS, Registers, STASHES, Slot, SlotSet, rows};
pub(crate) use value::{Lanes, Rows, Scratch, Value, Word};

/// The lanes in a warp.
pub const WARP: usize = 32;
/// The lanes that one memory transfer serves.
pub(crate) const HALF: usize = WARP / 2;
/// The warps in a group. With more, a kernel's registers no longer fit the first-level cache.
pub const WARPS: usize = 8;
/// The lanes in a group.
pub const LANES: usize = WARP * WARPS;
