//! What new memory holds when it is not meant to look like a result.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};

use super::backing::Backing;
use super::{Allocation, Memory, OutOfMemory};

/// The pattern, which repeats from each multiple of 4. Every element of it is a NaN in every float type of 8 bits or more
/// that has one at either sign. As an integer it is -32769, which programs rarely store.
pub const POISON: [u8; 4] = [0xff, 0x7f, 0xff, 0xff];

/// An allocation up to this size is always written, since a mapping of its own would use up `vm.max_map_count`.
const ALWAYS_WRITTEN: u64 = 1 << 20;
/// Written memory has huge pages, and so is faster to use, but it is resident at once. These bound that cost.
const LARGEST_WRITTEN: u64 = 128 << 20;
const WRITTEN_WHILE_USED: u64 = 1 << 30;
/// With this size, the default `vm.max_map_count` allows about 1 TiB of poison.
const TEMPLATE_SIZE: usize = 16 << 20;
/// How much is written at the start of a file that is too large to fill.
const FILE_PREFIX: u64 = 64 << 10;

/// A file of poison, which large allocations map copy-on-write, many times over.
static TEMPLATE: LazyLock<io::Result<File>> = LazyLock::new(|| {
    let file = File::from(memfd_create("lanescope-poison", MemfdFlags::CLOEXEC)?);
    fill_file(&file, TEMPLATE_SIZE as u64).map(|()| file)
});

fn fill_file(file: &File, size: u64) -> io::Result<()> {
    let tile = POISON.repeat(16 << 10);
    let mut starts = (0..size).step_by(tile.len());
    starts.try_for_each(|start| file.write_all_at(&tile[..tile.len().min((size - start) as usize)], start))
}

fn map_template(backing: &Backing) -> Option<()> {
    let template = TEMPLATE.as_ref().ok()?;
    let mut starts = (0..backing.len()).step_by(TEMPLATE_SIZE);
    starts.try_for_each(|start| backing.overlay_copy(start, TEMPLATE_SIZE.min(backing.len() - start), template))
}

impl Memory {
    /// Makes new memory hold [`POISON`] in place of zeroes. That includes the shared and local memory of launches.
    pub fn with_poison(self, is_poisoned: bool) -> Self {
        Memory { is_poisoned, ..self }
    }

    /// The word that new memory holds.
    #[inline(always)]
    pub(crate) fn blank(&self) -> u32 {
        if self.is_poisoned { u32::from_ne_bytes(POISON) } else { 0 }
    }

    fn is_worth_writing(&self, size: u64) -> bool {
        size <= LARGEST_WRITTEN && self.table.read().used <= WRITTEN_WHILE_USED
    }

    /// Whether a new allocation gets its poison by being written.
    pub(super) fn may_be_resident(&self, size: u64) -> bool {
        size <= ALWAYS_WRITTEN || self.is_worth_writing(size)
    }

    /// Poisons an allocation that nothing is using, if this memory [has poison](Self::with_poison).
    pub fn poison(&self, allocation: &Allocation) {
        if !self.is_poisoned {
            return;
        }
        let size = allocation.size();
        if self.may_be_resident(size) || map_template(&allocation.backing).is_none() {
            allocation.backing.fill_words(self.blank());
        }
    }

    /// As [`poison`](Self::poison), for a new file of `size` bytes that will be mapped shared. Such a mapping cannot be
    /// copy-on-write, so a large file is poisoned only at its start.
    pub fn poison_file(&self, file: &File, size: u64) -> Result<(), OutOfMemory> {
        if !self.is_poisoned {
            return Ok(());
        }
        fill_file(file, if self.is_worth_writing(size) { size } else { size.min(FILE_PREFIX) }).map_err(|_| OutOfMemory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    #[test]
    fn every_size_is_poisoned_to_its_last_byte_and_again_after_a_write() {
        let memory = Memory::new(1 << 40).with_poison(true);
        for size in [7, ALWAYS_WRITTEN + 7, LARGEST_WRITTEN + 7] {
            let allocation = memory.allocate(size, Kind::Device, None).unwrap();
            let tail = || {
                let mut bytes = [0; 7];
                allocation.read(size - 7, &mut bytes).map(|()| bytes).unwrap()
            };
            assert_eq!(tail(), POISON.repeat(2)[..7]);
            allocation.write(size - 7, &[1; 7]).unwrap();
            assert_eq!(tail(), [1; 7]);
            memory.poison(&allocation);
            assert_eq!(tail(), POISON.repeat(2)[..7]);
        }
    }
}
