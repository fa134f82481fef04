//! Allocating and freeing, and who owns what.

use std::sync::Arc;

use lanescope_engine::{Allocation, Kind, Memory};
use lanescope_ir::address;
use lanescope_report::describe_address;

use crate::{Code, Context, Device, Error, Region, Result, Stream};

/// Whether `address` lies where device memory is allocated, which the host cannot read.
pub fn is_device_address(address: u64) -> bool {
    (address::CONSTANT.start..address::DEVICE.end).contains(&address)
}

impl Device {
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Whether `address` is CUDA's, as opposed to the host's pageable memory. It need not be allocated.
    pub fn owns(&self, address: u64) -> bool {
        is_device_address(address) || self.memory.find(address).is_some()
    }

    /// The allocation that holds `address`.
    pub fn region(&self, address: u64) -> Option<Region> {
        self.memory.find(address).map(|allocation| allocation.extent())
    }

    /// The allocation that holds all of `size` bytes at `address`, and their offset in it.
    pub(crate) fn locate(&self, address: u64, size: u64) -> Result<(Arc<Allocation>, u64)> {
        let found = self.memory.find(address).map(|allocation| (address - allocation.address(), allocation));
        match found {
            Some((offset, allocation)) if size <= allocation.size() - offset => Ok((allocation, offset)),
            _ => Err(self.bad_address(&format!("cannot reach {size} bytes"), address, size)),
        }
    }

    fn bad_address(&self, complaint: &str, address: u64, size: u64) -> Error {
        Code::InvalidValue.because(format!("{complaint}: {}", describe_address(address, size, &self.memory)))
    }

    pub(crate) fn allocate(&self, owner: u64, size: u64, kind: Kind, name: Option<&str>) -> Result<Arc<Allocation>> {
        let allocation = self.memory.allocate(size, kind, name).map_err(|_| {
            let (free, total) = (self.memory.capacity() - self.memory.used(), self.memory.capacity());
            let (free, total) = (free >> 20, total >> 20);
            Code::OutOfMemory
                .because(format!("cannot allocate {size} bytes; the device has {free} of {total} MiB free"))
        })?;
        self.owners.lock().insert(allocation.address(), owner);
        Ok(allocation)
    }

    /// Fails unless `address` is the start of an allocation of one of these `kinds` that the program made.
    pub(crate) fn check_freeable(&self, address: u64, kinds: &[Kind]) -> Result<Region> {
        let region = self.region(address).filter(|region| region.address == address && region.name.is_none());
        match region {
            Some(region) if kinds.contains(&region.kind) => Ok(region),
            Some(_) => Err(self.bad_address("invalid free of memory that another function must free", address, 0)),
            None => Err(self.bad_address("invalid free", address, 0)),
        }
    }

    pub(crate) fn free(&self, address: u64) {
        self.owners.lock().remove(&address);
        self.memory.free(address);
    }

    pub(crate) fn free_all_of(&self, owner: u64) {
        self.owners.lock().retain(|&address, &mut other| other != owner || self.memory.free(address).is_none());
    }

    /// The id of the context that allocated the region at `address`.
    pub fn owner_of(&self, address: u64) -> Option<u64> {
        self.owners.lock().get(&address).copied()
    }
}

impl Context {
    /// The address of `size` zeroed bytes, which is null if there are none.
    pub fn allocate(&self, size: u64, kind: Kind) -> Result<u64> {
        if size == 0 { Ok(0) } else { Ok(self.device.allocate(self.id(), size, kind, None)?.address()) }
    }

    /// Takes charge of host memory that was just registered with [`Device::memory`].
    pub fn adopt(&self, registered: &Allocation) {
        self.device.owners.lock().insert(registered.address(), self.id());
    }

    /// Frees an allocation of one of these `kinds`, once no work can be using it. Null is ignored.
    pub fn free(&self, address: u64, kinds: &[Kind]) -> Result<()> {
        if address != 0 {
            self.device.check_freeable(address, kinds)?;
            self.device.drain();
            self.check()?;
            self.device.free(address);
        }
        Ok(())
    }
}

impl Stream {
    /// Frees device memory in stream order. Null is ignored.
    pub fn free(&self, address: u64) -> Result<()> {
        if address == 0 {
            return self.context().check();
        }
        self.context().device.check_freeable(address, &[Kind::Device, Kind::Managed])?;
        self.enqueue_instant(move |context| context.device.free(address)).map(drop)
    }
}
