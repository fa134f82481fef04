//! The imaginary machine that an [`Image`](crate::Image) describes.
//!
//! PTX has any number of registers and no stack pointer, and a debugger expects the opposite. So each call has a
//! made-up frame in memory, whose slots show the registers that hold its variables. These addresses lie above all that
//! a kernel can use, and mean something different for each thread.

use serde::{Deserialize, Serialize};

use crate::Code;

/// The variables that CUDA gives every thread. All but the last are three numbers of 32 bits.
pub const BUILT_INS: [&str; 5] = ["threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize"];
/// Where the [`BUILT_INS`] lie, one after the other.
pub const BUILT_INS_ADDRESS: u64 = 0x7_0000_0000_0000;
pub const BUILT_IN_SIZE: u64 = 12;

/// Where a record is that a call has just returned.
pub const RESULT_ADDRESS: u64 = 0x6_8000_0000_0000;

/// Frames lie below this address, the kernel's first.
const STACK_TOP: u64 = 0x6_0000_0000_0000;
const MAX_FRAMES: u64 = 1 << 20;
pub const FRAME_SIZE: u64 = 1 << 24;
/// The place in a frame of the address that its call returns to.
pub const RETURN_ADDRESS: u64 = FRAME_SIZE - 8;

const FIRST_MODULE: u64 = 0x1_0000_0000_0000;
/// The distance from a module's code to its table of addresses, and from there to the next module.
const MODULE_PART: u64 = 1 << 32;

/// The address of the first byte of a module's text.
pub fn module_address(module: u32) -> u64 {
    FIRST_MODULE + u64::from(module) * 2 * MODULE_PART
}

/// Where a module has the address of each of its [`Layout::symbols`].
pub fn symbol_table_address(module: u32) -> u64 {
    module_address(module) + MODULE_PART
}

/// Whether `address` is in any module's table of addresses.
pub fn is_in_symbol_table(address: u64) -> bool {
    (FIRST_MODULE..frame_address(MAX_FRAMES as usize)).contains(&address) && address / MODULE_PART % 2 == 1
}

/// The address of the frame of the call at `depth`, where the kernel is at 0.
pub fn frame_address(depth: usize) -> u64 {
    STACK_TOP - (depth as u64 + 1) * FRAME_SIZE
}

/// The depth of the frame that holds `address`, and the offset in it.
pub fn frame_at(address: u64) -> Option<(usize, u64)> {
    let depth = (STACK_TOP - 1).checked_sub(address)? / FRAME_SIZE;
    (depth < MAX_FRAMES).then_some((depth as usize, address % FRAME_SIZE))
}

/// What the made-up memory of one module holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// The variables in global, constant and shared memory, whose addresses only a launch knows.
    pub symbols: Vec<String>,
    /// Those that stand for dynamic shared memory.
    pub dynamic_shared: Vec<String>,
    /// In the order of the text.
    pub frames: Vec<FrameLayout>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FrameLayout {
    /// The function.
    pub code: Code,
    /// By their offsets.
    pub slots: Vec<Slot>,
}

/// A variable keeps one slot as it moves between registers, so that it can be watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub offset: u32,
    pub size: u32,
    pub contents: Vec<(Code, Content)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// The bytes of a register, or of a device function's parameter.
    Value(String),
    /// The generic address of a local variable, or of a kernel's parameter.
    Address(String),
}

impl Layout {
    /// For a call that stands at the instruction `place`: what is at `offset` in its frame, and the slot that shows it.
    pub fn content(&self, place: u32, offset: u64) -> Option<(&Slot, &Content)> {
        let frame = self.frames.get(self.frames.partition_point(|frame| frame.code.end <= place))?;
        let slot = frame.slots[..frame.slots.partition_point(|slot| u64::from(slot.offset) <= offset)].last()?;
        let (_, content) = slot.contents.iter().find(|(code, _)| code.contains(&place))?;
        (offset < u64::from(slot.offset + slot.size)).then_some((slot, content))
    }
}
