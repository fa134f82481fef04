//! Virtual memory: addresses and the memory behind them, made apart and joined by the program.
//!
//! The memory is a file, so that it can lie at several addresses and in several processes. Neighbouring mappings form
//! one allocation, in which each has its own permissions.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use lanescope_engine::{Charge, FilePart, Permissions, Protection};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Code, Device, Result};

/// The size of a page, of which all sizes and addresses are multiples.
pub const GRANULARITY: u64 = 2 << 20;
/// In place of a context's id: mappings outlive them all.
const NO_OWNER: u64 = 0;

pub struct Physical {
    pub file: File,
    pub size: u64,
    pub ordinal: i32,
    /// Whether the program has said that it will export the memory.
    pub is_shareable: bool,
    /// Imported memory is charged to the process that created it.
    _charge: Option<Charge>,
}

impl Physical {
    pub fn imported(file: File, size: u64, ordinal: i32) -> Physical {
        Physical { file, size, ordinal, is_shareable: true, _charge: None }
    }
}

pub(crate) struct Mapping {
    physical: Arc<Physical>,
    size: u64,
    permissions: Arc<Permissions>,
}

impl Mapping {
    fn part(&self) -> FilePart<'_> {
        FilePart { file: &self.physical.file, size: self.size, permissions: &self.permissions }
    }
}

pub(crate) type Mappings = BTreeMap<u64, Mapping>;

/// A file of zeroes that lives in memory.
pub(crate) fn blank_file(size: u64) -> Result<File> {
    let file = memfd_create("lanescope", MemfdFlags::CLOEXEC).map(File::from).map_err(std::io::Error::from);
    file.and_then(|file| file.set_len(size).map(|()| file))
        .map_err(|error| Code::OutOfMemory.because(format!("cannot make memory to share: {error}")))
}

fn check_pages(size: u64) -> Result<()> {
    if size > 0 && size.is_multiple_of(GRANULARITY) {
        return Ok(());
    }
    Err(Code::InvalidValue.because(format!("{size} is not a positive multiple of the granularity, {GRANULARITY}")))
}

/// The addresses of the mappings that make up exactly these bytes.
fn covering(mappings: &Mappings, address: u64, size: u64) -> Result<Vec<u64>> {
    let (mut starts, mut next) = (Vec::new(), address);
    while let Some(mapping) = mappings.get(&next).filter(|_| next - address < size) {
        starts.push(next);
        next += mapping.size;
    }
    if size > 0 && next - address == size {
        return Ok(starts);
    }
    Err(Code::InvalidValue.because(format!("the {size} bytes at {address:#x} are not made up of whole mappings")))
}

impl Device {
    pub fn create_physical(&self, size: u64, ordinal: i32, is_shareable: bool) -> Result<Physical> {
        check_pages(size)?;
        let charge = self.memory.charge(size).map_err(|_| self.out_of_memory(size))?;
        Ok(Physical { file: blank_file(size)?, size, ordinal, is_shareable, _charge: Some(charge) })
    }

    pub fn reserve(&self, size: u64, alignment: u64) -> Result<u64> {
        check_pages(size).and(Code::InvalidValue.unless(alignment.count_ones() <= 1))?;
        Ok(self.memory.reserve(size, alignment.max(GRANULARITY)).map_err(|_| Code::OutOfMemory)?)
    }

    pub fn release(&self, address: u64, size: u64) -> Result<()> {
        let (mappings, range) = (self.mappings.lock(), address..address.saturating_add(size));
        Code::InvalidValue.unless(self.memory.reservation(address).as_ref() == Some(&range))?;
        if mappings.range(range).next().is_some() {
            return Err(Code::InvalidValue.because("a part of the range is still mapped"));
        }
        self.memory.release(address);
        Ok(())
    }

    /// Nothing can use the mapping until [`set_access`](Self::set_access) allows that.
    pub fn map(&self, address: u64, size: u64, physical: Arc<Physical>) -> Result<()> {
        check_pages(address).and(check_pages(size)).and(Code::InvalidValue.unless(size <= physical.size))?;
        let mut mappings = self.mappings.lock();
        let is_reserved = self.memory.reservation(address).is_some_and(|range| size <= range.end - address);
        let is_taken = || mappings.range(..address + size).next_back().is_some_and(|(at, it)| at + it.size > address);
        if !is_reserved || is_taken() {
            return Err(Code::InvalidValue.because("the addresses are not reserved, or are mapped already"));
        }
        let permissions = Permissions::new(physical.ordinal as u8, Protection::None).into();
        mappings.insert(address, Mapping { physical, size, permissions });
        Ok(())
    }

    pub fn unmap(&self, address: u64, size: u64) -> Result<()> {
        self.change(address, size, |mappings, start| drop(mappings.remove(&start)))
    }

    /// Gives each of the listed devices its protection.
    pub fn set_access(&self, address: u64, size: u64, access: &[(i32, Protection)]) -> Result<()> {
        self.change(address, size, |mappings, start| {
            access
                .iter()
                .for_each(|&(ordinal, protection)| mappings[&start].permissions.set(ordinal as u8, protection));
        })
    }

    /// The memory that is mapped at `address`, and the access that a device has to it.
    pub fn mapping_at(&self, address: u64, ordinal: i32) -> Result<(Arc<Physical>, Protection)> {
        let mappings = self.mappings.lock();
        let last = mappings.range(..=address).next_back().filter(|&(start, mapping)| address - start < mapping.size);
        let (_, mapping) = last.ok_or(Code::InvalidValue)?;
        Ok((Arc::clone(&mapping.physical), mapping.permissions.get(ordinal as u8)))
    }

    fn change(&self, address: u64, size: u64, action: impl Fn(&mut Mappings, u64)) -> Result<()> {
        self.drain_unseen();
        let mut mappings = self.mappings.lock();
        let starts = covering(&mappings, address, size)?;
        let reservation = self.memory.reservation(address).ok_or(Code::InvalidValue)?;
        starts.into_iter().for_each(|start| action(&mut mappings, start));
        self.show(&mappings, reservation)
    }

    /// Makes the allocations in `range` agree with its mappings.
    fn show(&self, mappings: &Mappings, range: Range<u64>) -> Result<()> {
        let usable = mappings.range(range.clone()).filter(|(_, it)| it.permissions.highest() != Protection::None);
        let usable: Vec<_> = usable.map(|(&start, mapping)| (start, mapping.part())).collect();
        let runs = usable.chunk_by(|(start, first), (next, _)| start + first.size == *next);
        let runs: Vec<_> = runs.map(|run| (run[0].0, run.iter().map(|&(_, part)| part).collect())).collect();
        let shown = self.memory.remap(range.clone(), &runs).map_err(|_| Code::OutOfMemory)?;
        let (origin, earlier) = (self.caller(), self.owned_by(NO_OWNER));
        earlier.into_iter().filter(|at| range.contains(at)).for_each(|at| self.disown(at, origin.clone(), None));
        shown.iter().for_each(|allocation| self.adopt(allocation, NO_OWNER, origin.clone()));
        Ok(())
    }
}
