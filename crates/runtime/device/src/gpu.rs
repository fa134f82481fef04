//! The GPU that programs see. Its limits do not depend on the host, so that a program chooses the same launch dimensions
//! on every machine.

use std::fmt;
use std::str::FromStr;

pub const NAME: &str = "lanescope CPU";
/// The environment variable that chooses the compute capability, as in `sm_90`.
pub const VARIABLE: &str = "LANESCOPE_DEVICE";
pub use lanescope_engine::WARP_SIZE;

/// The most GPUs that a program can be shown.
pub const MAX_DEVICES: u8 = 16;
pub const MULTIPROCESSORS: u32 = 16;

pub const THREADS_PER_BLOCK: u32 = 1024;
pub const BLOCK_SIZE: [u32; 3] = [1024, 1024, 64];
pub const GRID_SIZE: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// The most blocks in a cluster, unless the kernel's attributes allow a non-portable size.
pub const PORTABLE_CLUSTER: u32 = 8;

pub const SHARED_PER_BLOCK: u32 = 48 << 10;
pub const AMD_SHARED_PER_BLOCK: u32 = 64 << 10;
pub const CONSTANT_MEMORY: u32 = 64 << 10;
pub const LOCAL_PER_THREAD: u32 = 512 << 10;

pub const REGISTERS_PER_MULTIPROCESSOR: u32 = 64 << 10;
/// The registers per thread of a kernel that has no cubin: the most that never limits a launch or occupancy.
pub const ASSUMED_REGISTERS: u32 = 32;

/// The most texels in one dimension of an array.
pub const MAX_ARRAY_DIMENSION: u32 = 1 << 17;
/// The most texels in one dimension of a texture over linear memory.
pub const MAX_LINEAR_TEXTURE: u32 = 1 << 28;
pub const TEXTURE_ALIGNMENT: u32 = 512;
pub const TEXTURE_PITCH_ALIGNMENT: u32 = 32;

pub const PITCH_ALIGNMENT: u64 = 512;
/// Stream priorities, from the least urgent to the most. They are kept and reported, and change no order.
pub const PRIORITY_RANGE: [i32; 2] = [0, -5];

/// The limits that depend on the compute capability.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    /// The compute capability times ten, as in `sm_80`.
    pub architecture: u32,
    /// The most threads resident on one multiprocessor.
    pub threads: u32,
    /// The most thread blocks resident on one multiprocessor.
    pub blocks: u32,
    /// The bytes of shared memory on one multiprocessor.
    pub shared: u32,
    /// The shared memory that the system takes for each block.
    pub reserved_shared: u32,
}

const fn gpu(architecture: u32, threads: u32, blocks: u32, shared_kib: u32) -> Gpu {
    let reserved_shared = if architecture >= 80 { 1 << 10 } else { 0 };
    Gpu { architecture, threads, blocks, shared: shared_kib << 10, reserved_shared }
}

pub(crate) const DEFAULT: Gpu = gpu(80, 2048, 32, 164);
const GPUS: [Gpu; 11] = [
    gpu(75, 1024, 16, 64),
    DEFAULT,
    gpu(86, 1536, 16, 100),
    gpu(87, 1536, 16, 164),
    gpu(89, 1536, 24, 100),
    gpu(90, 2048, 32, 228),
    gpu(100, 2048, 32, 228),
    gpu(103, 2048, 32, 228),
    gpu(110, 1536, 24, 228),
    gpu(120, 1536, 24, 100),
    gpu(121, 1536, 24, 100),
];

impl Gpu {
    /// The limits for HIP's kernels.
    pub const AMD: Gpu = Gpu { shared: AMD_SHARED_PER_BLOCK, reserved_shared: 0, ..DEFAULT };

    /// The GPU that code for `architecture` runs on: the one that the user has `chosen`, or else the default, or a newer
    /// GPU if the code needs that.
    pub fn for_code(architecture: u32, chosen: Option<Gpu>) -> Gpu {
        let newer = GPUS.into_iter().rfind(|gpu| (DEFAULT.architecture..=architecture).contains(&gpu.architecture));
        // The program was told the default's limits, so a newer GPU with less shared memory keeps those.
        let own = newer.map(|gpu| {
            if gpu.shared < DEFAULT.shared { Gpu { architecture: gpu.architecture, ..DEFAULT } } else { gpu }
        });
        chosen.or(own).unwrap_or(DEFAULT)
    }

    pub fn is_hopper_or_later(self) -> bool {
        self.architecture >= 90
    }

    /// The bytes of shared memory that a block may have once its kernel has opted in.
    pub fn shared_per_block_opt_in(self) -> u32 {
        self.shared - self.reserved_shared
    }

    /// The named barriers of a multiprocessor, on the GPUs where they can limit occupancy.
    pub fn barriers(self) -> Option<u32> {
        self.is_hopper_or_later().then_some(if self.architecture <= 100 { 2 * self.blocks } else { self.blocks })
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sm_{}", self.architecture)
    }
}

impl FromStr for Gpu {
    type Err = String;

    fn from_str(name: &str) -> Result<Gpu, String> {
        let known = GPUS.into_iter().find(|gpu| gpu.to_string() == name);
        known.ok_or_else(|| format!("the devices are {}", GPUS.map(|gpu| gpu.to_string()).join(", ")))
    }
}
