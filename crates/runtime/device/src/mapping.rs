//! Virtual memory management: the program reserves addresses, creates physical memory, and maps one to the other.
//!
//! The memory is a file, so that it can lie at several addresses and in several processes. Neighbouring mappings form
//! one allocation, in which each has its own permissions.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use lanescope_engine::{Charge, Permissions, Protection, Reservation};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Code, Device, Result, unique_id};

/// The size of a page, of which all sizes and addresses are multiples.
pub const GRANULARITY: u64 = 2 << 20;
/// The owner of mappings, in place of a context's id, since a mapping outlives every context.
const NO_OWNER: u64 = 0;

/// Physical memory from `cuMemCreate`.
pub struct Physical {
    pub id: u64,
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
        Physical { id: unique_id(), file, size, ordinal, is_shareable: true, _charge: None }
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub address: u64,
    pub size: u64,
    pub physical: Arc<Physical>,
    pub permissions: Arc<Permissions>,
}

impl Mapping {
    fn end(&self) -> u64 {
        self.address + self.size
    }
}

/// Reservations and mappings, each by its first address.
#[derive(Default)]
pub(crate) struct VirtualMemory {
    reservations: BTreeMap<u64, Reservation>,
    mappings: BTreeMap<u64, Mapping>,
}

impl VirtualMemory {
    /// The reservation that holds all of these bytes.
    fn reservation(&self, address: u64, size: u64) -> Result<&Reservation> {
        let last = self.reservations.range(..=address).next_back().map(|(_, reservation)| reservation);
        last.filter(|reservation| address.saturating_add(size) <= reservation.range().end)
            .ok_or_else(|| Code::InvalidValue.because(format!("no reservation holds the {size} bytes at {address:#x}")))
    }

    /// The last mapping that holds any of `range`.
    fn overlap(&self, range: Range<u64>) -> Option<&Mapping> {
        let (_, last) = self.mappings.range(..range.end).next_back()?;
        (last.end() > range.start).then_some(last)
    }

    /// The addresses of the mappings that make up exactly these bytes.
    fn covering(&self, address: u64, size: u64) -> Result<Vec<u64>> {
        self.reservation(address, size)?;
        let mut starts = Vec::new();
        let mut next = address;
        while let Some(mapping) = self.mappings.get(&next).filter(|_| next - address < size) {
            starts.push(next);
            next = mapping.end();
        }
        if size > 0 && next - address == size {
            return Ok(starts);
        }
        Err(Code::InvalidValue.because(format!("the {size} bytes at {address:#x} are not made up of whole mappings")))
    }
}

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

impl Device {
    pub fn create_physical(&self, size: u64, ordinal: i32, is_shareable: bool) -> Result<Physical> {
        check_pages(size)?;
        let charge = self.memory.charge(size).map_err(|_| self.out_of_memory(size))?;
        let file = blank_file(size)?;
        self.memory.poison_file(&file, size).map_err(|_| self.out_of_memory(size))?;
        Ok(Physical { id: unique_id(), file, size, ordinal, is_shareable, _charge: Some(charge) })
    }

    pub fn reserve(&self, size: u64, alignment: u64) -> Result<u64> {
        check_pages(size).and(Code::InvalidValue.unless(alignment.count_ones() <= 1))?;
        let reservation = self.memory.reserve(size, alignment.max(GRANULARITY)).map_err(|_| Code::OutOfMemory)?;
        let start = reservation.range().start;
        self.virtual_memory.lock().reservations.insert(start, reservation);
        Ok(start)
    }

    pub fn release(&self, address: u64, size: u64) -> Result<()> {
        let mut state = self.virtual_memory.lock();
        let range = state.reservation(address, size)?.range();
        Code::InvalidValue.unless(range == (address..address + size))?;
        if state.overlap(range).is_some() {
            return Err(Code::InvalidValue.because("a part of the range is still mapped"));
        }
        state.reservations.remove(&address);
        self.memory.release(address);
        Ok(())
    }

    /// Nothing can use the mapping until [`set_access`](Self::set_access) allows that.
    pub fn map(&self, address: u64, size: u64, physical: Arc<Physical>) -> Result<()> {
        check_pages(address).and(check_pages(size)).and(Code::InvalidValue.unless(size <= physical.size))?;
        let mut state = self.virtual_memory.lock();
        let reservation = state.reservation(address, size)?;
        if state.overlap(address..address + size).is_some() {
            return Err(Code::InvalidValue.because("a part of the range is mapped already"));
        }
        reservation.map(address, size, Some(&physical.file)).map_err(|_| Code::OutOfMemory)?;
        let permissions = Permissions::new(physical.ordinal as u8, Protection::None).into();
        state.mappings.insert(address, Mapping { address, size, physical, permissions });
        Ok(())
    }

    pub fn unmap(&self, address: u64, size: u64) -> Result<()> {
        self.drain_unseen();
        let mut state = self.virtual_memory.lock();
        for start in state.covering(address, size)?.iter() {
            state.mappings.remove(start);
        }
        let reservation = state.reservation(address, size)?;
        self.update_allocations(&state, reservation)?;
        Ok(reservation.map(address, size, None).map_err(|_| Code::OutOfMemory)?)
    }

    /// Gives each of the listed devices its protection. Only taking access away waits for queued work.
    pub fn set_access(&self, address: u64, size: u64, access: &[(i32, Protection)]) -> Result<()> {
        if access.iter().any(|&(_, protection)| protection != Protection::ReadWrite) {
            self.drain_unseen();
        }
        let state = self.virtual_memory.lock();
        for start in state.covering(address, size)? {
            let permissions = &state.mappings[&start].permissions;
            access.iter().for_each(|&(ordinal, protection)| permissions.set(ordinal as u8, protection));
        }
        self.update_allocations(&state, state.reservation(address, size)?)
    }

    pub fn mapping_at(&self, address: u64) -> Option<Mapping> {
        self.virtual_memory.lock().overlap(address..address.saturating_add(1)).cloned()
    }

    pub fn reservation_at(&self, address: u64) -> Option<Range<u64>> {
        self.virtual_memory.lock().reservation(address, 1).ok().map(Reservation::range)
    }

    /// Makes the allocations in a reservation agree with its mappings.
    fn update_allocations(&self, state: &VirtualMemory, reservation: &Reservation) -> Result<()> {
        let range = reservation.range();
        let mappings = state.mappings.range(range.clone()).map(|(_, mapping)| mapping);
        let usable: Vec<_> = mappings.filter(|mapping| mapping.permissions.highest() != Protection::None).collect();
        let join = |run: &[&Mapping]| {
            let parts = run.iter().map(|mapping| (mapping.size, Arc::clone(&mapping.permissions)));
            Ok(reservation.allocation(run[0].address, parts).map_err(|_| Code::OutOfMemory)?)
        };
        let new = usable.chunk_by(|first, next| first.end() == next.address).map(join).collect::<Result<_>>()?;
        let new = self.memory.replace(range.clone(), new);
        let old: Vec<u64> = self.owners.lock().range(range).map(|(&address, _)| address).collect();
        let origin = self.caller();
        old.into_iter().for_each(|address| self.disown(address, origin.clone(), None));
        new.iter().for_each(|allocation| self.adopt(allocation, NO_OWNER, origin.clone()));
        Ok(())
    }
}
