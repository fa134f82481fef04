//! What a kernel expects of its launch: the state that its waves start in, and its hidden arguments.

use std::ops::Range;

use serde::Deserialize;

use crate::float_mode::FloatMode;
use crate::{Error, corrupt};

const MAX_ARGUMENT_BYTES: u32 = 1 << 16;
const MAX_SHARED: u32 = 1 << 16;
const MAX_SCRATCH: u32 = 1 << 18;
/// What a kernel that recurses, or calls through pointers, gets beyond its own frame.
const DYNAMIC_STACK: u32 = 16 << 10;
const PACKET_SIZE: u32 = 64;

#[derive(Deserialize)]
pub struct Kernel {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_threads: u32,
    #[serde(rename = ".symbol")]
    pub(crate) symbol: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    argument_bytes: u32,
    #[serde(skip)]
    pub(crate) start: Start,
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

/// What the kernel descriptor says.
#[derive(Default)]
pub(crate) struct Start {
    pub address: u64,
    pub shared: u32,
    pub scratch: u32,
    /// A bit for each of the values that can come first in the scalar registers.
    pub user_values: u16,
    pub user_registers: u16,
    /// A bit for each axis whose block index follows them.
    pub block_indices: u32,
    /// How many of the thread's indices `v0` holds.
    pub thread_indices: u8,
    pub float_mode: FloatMode,
}

/// One launch.
pub struct Dispatch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub printf_buffer: u64,
    pub hostcall_buffer: u64,
}

impl Kernel {
    pub(crate) fn describe(&mut self, address: u64, descriptor: [u8; 64]) -> Result<(), Error> {
        let word = |offset: usize| u32::from_le_bytes(descriptor.as_chunks().0[offset / 4]);
        let entry = u64::from(word(20)) << 32 | u64::from(word(16));
        let modes = word(48);
        let registers = word(52);
        let properties = word(56);
        if properties >> 10 & 1 == 0 {
            return Err(Error::WideWaves(self.name.clone()));
        }
        let fits = |argument: &Argument| argument.offset.saturating_add(argument.size) <= self.argument_bytes;
        if self.argument_bytes > MAX_ARGUMENT_BYTES
            || !self.arguments.iter().all(fits)
            || word(0) > MAX_SHARED
            || word(4) > MAX_SCRATCH
        {
            return Err(corrupt(format!("the arguments or the memory of `{}` are too large", self.name)));
        }
        self.start = Start {
            address: address.wrapping_add(entry),
            shared: word(0),
            scratch: word(4) + if properties >> 11 & 1 == 0 { 0 } else { DYNAMIC_STACK },
            user_values: properties as u16,
            user_registers: (registers >> 1 & 31) as u16,
            block_indices: registers >> 7 & 7,
            thread_indices: (registers >> 11 & 3).min(2) as u8 + 1,
            float_mode: FloatMode::of_descriptor(modes)
                .ok_or_else(|| Error::Unsupported(format!("the rounding or denormal mode of `{}`", self.name)))?,
        };
        Ok(())
    }

    /// Where each argument that the caller passes lies, and whether it is a pointer.
    pub fn parameters(&self) -> impl Iterator<Item = (Range<u32>, bool)> {
        let own = self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"));
        own.map(|Argument { offset, size, kind }| (*offset..offset + size, kind == "global_buffer"))
    }

    pub(crate) fn hidden(&self, name: &str) -> Option<u32> {
        self.arguments
            .iter()
            .find(|it| it.kind.strip_prefix("hidden_") == Some(name) && it.size == 8)
            .map(|it| it.offset)
    }

    pub fn takes_printf_buffer(&self) -> bool {
        self.hidden("printf_buffer").is_some()
    }

    pub fn takes_hostcall_buffer(&self) -> bool {
        self.hidden("hostcall_buffer").is_some()
    }

    /// The dispatch packet follows the arguments.
    pub(crate) fn packet_offset(&self) -> u32 {
        self.argument_bytes.next_multiple_of(PACKET_SIZE)
    }

    pub(crate) fn parameter_size(&self) -> u32 {
        self.packet_offset() + PACKET_SIZE
    }

    /// Adds the hidden arguments and the dispatch packet to the caller's `arguments`.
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
            let on_axis = |stem, sides: [u32; 3]| {
                Some(sides[["_x", "_y", "_z"].iter().position(|it| name.strip_prefix(stem) == Some(it))?].into())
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
        set(packet + 2, 2, dimensions);
        for (axis, (blocks, threads)) in (0..).zip(grid.into_iter().zip(block)) {
            set(packet + 4 + 2 * axis, 2, threads.into());
            set(packet + 12 + 4 * axis, 4, u64::from(blocks) * u64::from(threads));
        }
        set(packet + 24, 4, self.start.scratch.into());
        set(packet + 28, 4, (self.start.shared + dynamic_shared).into());
    }
}
