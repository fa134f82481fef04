//! The address space of the synthetic machine that an [`Image`](crate::Image) describes.
//!
//! PTX has any number of registers and no stack pointer, and a debugger expects the opposite. So each call has a
//! synthetic frame in memory, whose slots show the registers that hold its variables. These addresses lie above all
//! that a kernel can use, and mean something different for each thread.

use serde::{Deserialize, Serialize};

use crate::Code;

/// The variables that CUDA gives every thread. All but the last are three numbers of 32 bits.
pub const BUILT_INS: [&str; 5] = ["threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize"];
/// Where the [`BUILT_INS`] lie, one after the other.
pub const BUILT_INS_ADDRESS: u64 = 0x7_0000_0000_0000;
pub const BUILT_IN_SIZE: u64 = 12;

/// The address of the struct that a call has just returned.
pub const RESULT_ADDRESS: u64 = 0x6_8000_0000_0000;

/// Frames lie below this address, the kernel's first.
const STACK_TOP: u64 = 0x6_0000_0000_0000;
const MAX_FRAMES: u64 = 1 << 20;
pub const FRAME_SIZE: u64 = 1 << 24;
/// The offset of the return address in a frame.
pub const RETURN_ADDRESS: u64 = FRAME_SIZE - 8;

const FIRST_MODULE: u64 = 0x1_0000_0000_0000;
/// The distance from a module's code to its symbol table, and from there to the next module.
const MODULE_REGION_SIZE: u64 = 1 << 32;

/// The address of the first byte of a module's code.
pub fn module_address(module: u32) -> u64 {
    FIRST_MODULE + u64::from(module) * 2 * MODULE_REGION_SIZE
}

/// The address of a module's symbol table, which holds the 8-byte address of each of its [`Layout::symbols`].
pub fn symbol_table_address(module: u32) -> u64 {
    module_address(module) + MODULE_REGION_SIZE
}

/// Whether `address` is in any module's symbol table.
pub fn is_in_symbol_table(address: u64) -> bool {
    (FIRST_MODULE..frame_address(MAX_FRAMES as usize)).contains(&address) && address / MODULE_REGION_SIZE % 2 == 1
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

/// What the synthetic memory of one module holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// The variables in global, constant and shared memory, whose addresses only a launch knows.
    pub symbols: Vec<String>,
    /// The symbols that stand for dynamic shared memory.
    pub dynamic_shared: Vec<String>,
    /// The frame of each function, in the order of the code.
    pub frames: Vec<FrameLayout>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FrameLayout {
    /// The range of the function's code.
    pub code: Code,
    /// The slots, sorted by offset.
    pub slots: Vec<Slot>,
}

/// A part of a synthetic frame. A variable keeps one slot as it moves between registers, so that it can be watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub offset: u32,
    pub size: u32,
    /// What the slot shows in each range of code.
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
    /// The slot at `offset` in the frame of a call that is at the instruction `place`, and what the slot shows there.
    pub fn content(&self, place: u32, offset: u64) -> Option<(&Slot, &Content)> {
        let frame = self.frames.get(self.frames.partition_point(|frame| frame.code.end <= place))?;
        let slot = frame.slots[..frame.slots.partition_point(|slot| u64::from(slot.offset) <= offset)].last()?;
        let (_, content) = slot.contents.iter().find(|(code, _)| code.contains(&place))?;
        (offset < u64::from(slot.offset + slot.size)).then_some((slot, content))
    }
}
