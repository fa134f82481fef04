//! The map of the generic address space.
//!
//! Everything here lies where Linux maps nothing by default, so a host that reads a device pointer faults. Pinned and
//! managed memory keep their host addresses.

use std::ops::Range;

use crate::Space;

/// The size of each window.
pub const WINDOW_SIZE: u64 = 1 << 24;
/// The generic address of byte 0 of the block's shared memory.
pub const SHARED_WINDOW: u64 = 0x1fff_0000_0000;
/// The generic address of byte 0 of the thread's stack.
pub const LOCAL_WINDOW: u64 = 0x1ffe_0000_0000;
/// The address of the kernel's first parameter, which is part of global memory.
pub const PARAMETER_WINDOW: u64 = 0x1ffd_0000_0000;
/// Where functions have their addresses. No memory lies here.
pub const CODE: Range<u64> = 0x1f00_0000_0000..0x1f80_0000_0000;
/// Where constant variables are allocated.
pub const CONSTANT: Range<u64> = 0x2000_0000_0000..0x2400_0000_0000;
/// Where all other device memory is allocated.
pub const DEVICE: Range<u64> = 0x2400_0000_0000..0x5000_0000_0000;

/// The space that an address points into, and the address in that space.
#[inline(always)]
pub fn specific(space: Space, address: u64) -> (Space, u64) {
    match space {
        Space::Generic if address.wrapping_sub(LOCAL_WINDOW) < WINDOW_SIZE => (Space::Local, address - LOCAL_WINDOW),
        Space::Generic if address.wrapping_sub(SHARED_WINDOW) < WINDOW_SIZE => (Space::Shared, address - SHARED_WINDOW),
        Space::Generic => (Space::Global, address),
        space => (space, address),
    }
}

/// The generic address of an address in `space`.
#[inline(always)]
pub fn generic(space: Space, address: u64) -> u64 {
    match space {
        Space::Local => LOCAL_WINDOW + address,
        Space::Shared => SHARED_WINDOW + address,
        Space::Generic | Space::Global => address,
    }
}
