//! What a kernel expects of its launch: the state that its waves start in, and its hidden arguments.

use std::ops::Range;

use lanescope_ir::WarpSize;
use serde::Deserialize;

use crate::float_mode::FloatMode;
use crate::{Error, Target, corrupt};

const MAX_ARGUMENT_BYTES: u32 = 1 << 16;
const MAX_SHARED: u32 = 1 << 16;
const MAX_SCRATCH: u32 = 1 << 18;
/// The extra stack, beyond its own frame, of a kernel that recurses or makes indirect calls.
const DYNAMIC_STACK: u32 = 16 << 10;
const PACKET_SIZE: u32 = 64;

/// Byte offsets in the kernel descriptor, under the field names of LLVM's `kernel_descriptor_t`.
mod field {
    pub const GROUP_SEGMENT_FIXED_SIZE: usize = 0;
    pub const PRIVATE_SEGMENT_FIXED_SIZE: usize = 4;
    pub const KERNEL_CODE_ENTRY_BYTE_OFFSET: usize = 16;
    pub const COMPUTE_PGM_RSRC1: usize = 48;
    pub const COMPUTE_PGM_RSRC2: usize = 52;
    pub const KERNEL_CODE_PROPERTIES: usize = 56;
}

/// Bits of `kernel_code_properties`.
const ENABLE_WAVEFRONT_SIZE32: u32 = 1 << 10;
const USES_DYNAMIC_STACK: u32 = 1 << 11;
/// Fields of `compute_pgm_rsrc2`.
const USER_SGPR_COUNT_SHIFT: u32 = 1;
const ENABLE_SGPR_WORKGROUP_ID_X_SHIFT: u32 = 7;
const ENABLE_VGPR_WORKITEM_ID_SHIFT: u32 = 11;

/// Byte offsets in `hsa_kernel_dispatch_packet_t`.
pub(crate) mod packet {
    pub const SETUP: u32 = 2;
    pub const WORKGROUP_SIZE_X: u32 = 4;
    pub const GRID_SIZE_X: u32 = 12;
    pub const PRIVATE_SEGMENT_SIZE: u32 = 24;
    pub const GROUP_SEGMENT_SIZE: u32 = 28;
}

#[derive(Deserialize)]
pub struct Kernel {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_threads: u32,
    /// The symbol of the kernel descriptor.
    #[serde(rename = ".symbol")]
    pub(crate) symbol: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    argument_bytes: u32,
    #[serde(skip)]
    pub(crate) descriptor: Descriptor,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

/// The decoded kernel descriptor.
#[derive(Default)]
pub(crate) struct Descriptor {
    /// Where the kernel's code starts in the image.
    pub address: u64,
    /// The bytes of static shared memory (LDS) for each thread block.
    pub shared: u32,
    /// The bytes of private memory for each thread.
    pub scratch: u32,
    /// `kernel_code_properties`, whose low bits choose the values that are preloaded into the first scalar registers.
    pub user_sgpr_enables: u16,
    pub user_sgpr_count: u16,
    /// A bit for each axis whose block index is preloaded after the user SGPRs.
    pub workgroup_id_enables: u32,
    /// How many of the thread's indices `v0` holds.
    pub workitem_id_count: u8,
    pub float_mode: FloatMode,
}

/// The parameters of one launch.
pub struct Dispatch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub printf_buffer: u64,
    pub hostcall_buffer: u64,
}

impl Kernel {
    pub(crate) fn read_descriptor(&mut self, target: Target, address: u64, descriptor: [u8; 64]) -> Result<(), Error> {
        let word = |offset: usize| u32::from_le_bytes(descriptor.as_chunks().0[offset / 4]);
        let shared = word(field::GROUP_SEGMENT_FIXED_SIZE);
        let scratch = word(field::PRIVATE_SEGMENT_FIXED_SIZE);
        let entry_low = word(field::KERNEL_CODE_ENTRY_BYTE_OFFSET);
        let entry_high = word(field::KERNEL_CODE_ENTRY_BYTE_OFFSET + 4);
        let entry = u64::from(entry_high) << 32 | u64::from(entry_low);
        let rsrc1 = word(field::COMPUTE_PGM_RSRC1);
        let rsrc2 = word(field::COMPUTE_PGM_RSRC2);
        let properties = word(field::KERNEL_CODE_PROPERTIES);
        let wave_size = WarpSize(if properties & ENABLE_WAVEFRONT_SIZE32 == 0 { 64 } else { 32 });
        if wave_size != target.wave_size {
            return Err(Error::Wave64(self.name.clone()));
        }
        let fits = |argument: &Argument| argument.offset.saturating_add(argument.size) <= self.argument_bytes;
        if self.argument_bytes > MAX_ARGUMENT_BYTES
            || !self.arguments.iter().all(fits)
            || shared > MAX_SHARED
            || scratch > MAX_SCRATCH
        {
            return Err(corrupt(format!("the arguments or the memory of `{}` are too large", self.name)));
        }
        self.descriptor = Descriptor {
            address: address.wrapping_add(entry),
            shared,
            scratch: scratch + if properties & USES_DYNAMIC_STACK == 0 { 0 } else { DYNAMIC_STACK },
            user_sgpr_enables: properties as u16,
            user_sgpr_count: (rsrc2 >> USER_SGPR_COUNT_SHIFT & 31) as u16,
            workgroup_id_enables: rsrc2 >> ENABLE_SGPR_WORKGROUP_ID_X_SHIFT & 7,
            workitem_id_count: (rsrc2 >> ENABLE_VGPR_WORKITEM_ID_SHIFT & 3).min(2) as u8 + 1,
            float_mode: FloatMode::of_descriptor(rsrc1)
                .ok_or_else(|| Error::Unsupported(format!("the rounding or denormal mode of `{}`", self.name)))?,
        };
        Ok(())
    }

    /// Where each argument that the caller passes lies, and whether it is a pointer.
    pub fn parameters(&self) -> impl Iterator<Item = (Range<u32>, bool)> {
        let explicit = self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"));
        explicit.map(|Argument { offset, size, kind }| (*offset..offset + size, kind == "global_buffer"))
    }

    /// The offset of the 8-byte argument `hidden_<name>`, if the kernel takes it.
    pub(crate) fn hidden_argument_offset(&self, name: &str) -> Option<u32> {
        self.arguments
            .iter()
            .find(|argument| argument.kind.strip_prefix("hidden_") == Some(name) && argument.size == 8)
            .map(|argument| argument.offset)
    }

    pub fn takes_printf_buffer(&self) -> bool {
        self.hidden_argument_offset("printf_buffer").is_some()
    }

    pub fn takes_hostcall_buffer(&self) -> bool {
        self.hidden_argument_offset("hostcall_buffer").is_some()
    }

    /// The dispatch packet follows the arguments.
    pub(crate) fn packet_offset(&self) -> u32 {
        self.argument_bytes.next_multiple_of(PACKET_SIZE)
    }

    pub(crate) fn parameter_size(&self) -> u32 {
        self.packet_offset() + PACKET_SIZE
    }

    /// Appends the hidden arguments (the implicit ones that the runtime supplies) and the dispatch packet to the
    /// caller's `arguments`.
    pub fn complete(
        &self,
        arguments: &mut Vec<u8>,
        Dispatch { grid, block, dynamic_shared, printf_buffer, hostcall_buffer }: Dispatch,
    ) {
        arguments.resize(self.parameter_size() as usize, 0);
        let mut set = |offset: u32, size: u32, value: u64| {
            arguments[offset as usize..]
                .iter_mut()
                .take(size as usize)
                .zip(value.to_le_bytes())
                .for_each(|(to, byte)| *to = byte)
        };
        let dimensions = (1..3).rfind(|&axis| grid[axis] > 1 || block[axis] > 1).unwrap_or(0) as u64 + 1;
        for Argument { offset, size, kind } in &self.arguments {
            let Some(name) = kind.strip_prefix("hidden_") else { continue };
            let on_axis = |stem, sizes: [u32; 3]| {
                Some(
                    sizes[["_x", "_y", "_z"].iter().position(|suffix| name.strip_prefix(stem) == Some(suffix))?].into(),
                )
            };
            let value = match name {
                "grid_dims" => dimensions,
                "dynamic_lds_size" => dynamic_shared.into(),
                "printf_buffer" => printf_buffer,
                "hostcall_buffer" => hostcall_buffer,
                _ => on_axis("block_count", grid).or(on_axis("group_size", block)).unwrap_or(0),
            };
            set(*offset, *size, value);
        }
        let packet = self.packet_offset();
        set(packet + packet::SETUP, 2, dimensions);
        for (axis, (blocks, threads)) in (0..).zip(grid.into_iter().zip(block)) {
            set(packet + packet::WORKGROUP_SIZE_X + 2 * axis, 2, threads.into());
            set(packet + packet::GRID_SIZE_X + 4 * axis, 4, u64::from(blocks) * u64::from(threads));
        }
        set(packet + packet::PRIVATE_SEGMENT_SIZE, 4, self.descriptor.scratch.into());
        set(packet + packet::GROUP_SEGMENT_SIZE, 4, (self.descriptor.shared + dynamic_shared).into());
    }
}
