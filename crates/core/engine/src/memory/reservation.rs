//! Addresses into which the program maps memory by itself. The host has a range of the same size, so mapping a file
//! leaves the other mappings where they are.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use super::allocation::Section;
use super::backing::Backing;
use super::{Allocation, Kind, OutOfMemory, Permissions};

pub struct Reservation {
    start: u64,
    backing: Arc<Backing>,
}

impl Reservation {
    pub(super) fn new(start: u64, size: u64) -> Result<Self, OutOfMemory> {
        Ok(Reservation { start, backing: Backing::sparse(size as usize).ok_or(OutOfMemory)?.into() })
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.backing.len() as u64
    }

    /// Puts the first `size` bytes of `file` at `address`. Without a file, it lets go of what is there.
    pub fn map(&self, address: u64, size: u64, file: Option<&File>) -> Result<(), OutOfMemory> {
        self.backing.overlay((address - self.start) as usize, size as usize, file).ok_or(OutOfMemory)
    }

    /// An allocation of the neighbouring `mappings` from `address` on, each with its size and its permissions.
    pub fn allocation(
        &self,
        address: u64,
        mappings: impl Iterator<Item = (u64, Arc<Permissions>)>,
    ) -> Result<Allocation, OutOfMemory> {
        let mut end = 0;
        let section = |(size, permissions)| {
            end += size;
            Section { offsets: end - size..end, permissions }
        };
        let sections = mappings.map(section).collect();
        let backing = Backing::part(&self.backing, (address - self.start) as usize, end as usize).ok_or(OutOfMemory)?;
        let allocation = Allocation::new(address, Kind::Mapped, None, backing);
        allocation.sections.get_or_init(|| sections);
        Ok(allocation)
    }
}
