//! How many blocks fit on a multiprocessor. The rules are those of `cuda_occupancy.h`.

use crate::gpu::{REGISTERS_PER_MULTIPROCESSOR, THREADS_PER_BLOCK, WARP_SIZE};
use crate::{Code, Resources, Result};

/// A warp gets its registers in units of this many, all from one of the multiprocessor's partitions.
const REGISTER_UNIT: u32 = 256;
const PARTITIONS: u32 = 4;
/// The sizes that a multiprocessor's shared memory can be given, in KiB. Turing's start at 32.
const SHARED_CONFIGURATIONS: [u64; 10] = [0, 8, 16, 32, 64, 100, 132, 164, 196, 228];

impl Resources {
    /// The most threads that a block can have, for its launch bounds and its registers.
    pub fn max_threads(&self) -> u32 {
        self.launch_bound.min(self.threads_by_registers())
    }

    pub(crate) fn threads_by_registers(&self) -> u32 {
        (self.warps_by_registers() * WARP_SIZE).min(THREADS_PER_BLOCK)
    }

    fn warps_by_registers(&self) -> u32 {
        let per_warp =
            (self.registers.clamp(1, REGISTERS_PER_MULTIPROCESSOR) * WARP_SIZE).next_multiple_of(REGISTER_UNIT);
        REGISTERS_PER_MULTIPROCESSOR / PARTITIONS / per_warp * PARTITIONS
    }

    fn shared_unit(&self) -> u64 {
        if self.gpu.architecture < 80 { 256 } else { 128 }
    }

    /// The multiprocessor's shared memory under the kernel's carveout, made larger if it must hold `needed` bytes.
    fn shared_per_multiprocessor(&self, needed: u64) -> u64 {
        let most = u64::from(self.gpu.shared);
        let preferred = self.carveout.map_or(most, |percent| most * u64::from(percent) / 100);
        let least = preferred.max(needed).max(if self.gpu.architecture < 80 { 32 << 10 } else { 0 });
        SHARED_CONFIGURATIONS.map(|kib| kib << 10).into_iter().find(|&size| size >= least).unwrap_or(most).min(most)
    }

    /// How many blocks of this size fit on one multiprocessor.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared: u64) -> u32 {
        if threads > self.max_threads() || dynamic_shared > self.max_dynamic_shared.into() {
            return 0;
        }
        let gpu = self.gpu;
        let warps = threads.max(1).div_ceil(WARP_SIZE);
        let by_warps = (gpu.threads / WARP_SIZE).min(self.warps_by_registers()) / warps;
        let shared = u64::from(self.shared) + u64::from(gpu.reserved_shared) + dynamic_shared;
        let shared = shared.next_multiple_of(self.shared_unit());
        let by_shared = self.shared_per_multiprocessor(shared).checked_div(shared).map(|blocks| blocks as u32);
        let by_barriers = gpu.barriers().and_then(|barriers| barriers.checked_div(self.barriers));
        [by_shared, by_barriers].into_iter().flatten().fold(gpu.blocks.min(by_warps), u32::min)
    }

    /// The largest block, up to `limit` threads, that keeps the most threads resident, and how many such blocks fit.
    pub fn max_potential_block_size(&self, limit: u32, dynamic_shared: impl Fn(u32) -> u64) -> (u32, u32) {
        let limit = limit.min(self.max_threads());
        let sizes = (1..=limit.div_ceil(WARP_SIZE)).map(|warps| limit.min(warps * WARP_SIZE));
        let choices = sizes.map(|threads| (threads, self.resident_blocks(threads, dynamic_shared(threads))));
        choices.filter(|&(_, blocks)| blocks > 0).max_by_key(|(threads, blocks)| threads * blocks).unwrap_or_default()
    }

    /// The most dynamic shared memory with which this many blocks still fit on one multiprocessor.
    pub fn available_dynamic_shared(&self, blocks: u32, threads: u32) -> Result<u32> {
        Code::InvalidValue.unless(threads > 0 && (1..=self.resident_blocks(threads, 0)).contains(&blocks))?;
        let total = if blocks == 1 { self.gpu.shared.into() } else { self.shared_per_multiprocessor(1) };
        let share = (total / u64::from(blocks) / self.shared_unit() * self.shared_unit()) as u32;
        Ok(share.saturating_sub(self.gpu.reserved_shared + self.shared).min(self.max_dynamic_shared))
    }
}
