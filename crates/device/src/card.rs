//! The card that programs see. It has the limits of compute capability 8.0, whatever the host, so that a program
//! chooses the same launch shapes on every machine.

pub const NAME: &str = "lanescope CPU";
/// The number in `sm_80`.
pub const ARCHITECTURE: u32 = 80;
pub const MULTIPROCESSORS: u32 = 16;
pub const WARP_SIZE: u32 = 32;

pub const THREADS_PER_BLOCK: u32 = 1024;
pub const BLOCK_SIZE: [u32; 3] = [1024, 1024, 64];
pub const GRID_SIZE: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;

pub const SHARED_PER_BLOCK: u32 = 48 << 10;
/// What a block may have once its kernel has asked for more.
pub const SHARED_PER_BLOCK_OPT_IN: u32 = 163 << 10;
pub const SHARED_RESERVED_PER_BLOCK: u32 = 1 << 10;
pub const SHARED_PER_MULTIPROCESSOR: u32 = 164 << 10;
pub const CONSTANT_MEMORY: u32 = 64 << 10;
pub const LOCAL_PER_THREAD: u32 = 512 << 10;

pub const REGISTERS_PER_MULTIPROCESSOR: u32 = 64 << 10;
/// PTX has no fixed registers. This count is the most that never limits occupancy.
pub const REGISTERS_PER_THREAD: u32 = REGISTERS_PER_MULTIPROCESSOR / THREADS_PER_MULTIPROCESSOR;

pub const PITCH_ALIGNMENT: u64 = 512;
/// Stream priorities, from the least urgent to the most. They are kept and reported, and change no order.
pub const PRIORITY_RANGE: [i32; 2] = [0, -5];

/// How many blocks of this many threads and bytes of shared memory fit on one multiprocessor.
pub fn resident_blocks(threads: u32, shared: u64) -> u32 {
    let by_threads = THREADS_PER_MULTIPROCESSOR / threads.max(1).next_multiple_of(WARP_SIZE);
    let by_shared = u64::from(SHARED_PER_MULTIPROCESSOR) / shared.saturating_add(SHARED_RESERVED_PER_BLOCK.into());
    BLOCKS_PER_MULTIPROCESSOR.min(by_threads).min(by_shared as u32)
}
