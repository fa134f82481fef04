//! Allocating and freeing, and who owns what.

use std::sync::Arc;

use lanescope_check::{Origin, Turn};
use lanescope_engine::{Allocation, Kind, Memory};
use lanescope_ir::address;
use lanescope_report::Misuse;

use crate::{Code, Context, Device, Region, Result, Stream};

impl Device {
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Whether `address` is CUDA's, as opposed to the host's pageable memory. It need not be allocated.
    pub fn owns(&self, address: u64) -> bool {
        address::is_on_device(address) || self.memory.find(address).is_some()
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
            _ => Err(self.refuse(Misuse::Copy(size), address)),
        }
    }

    pub(crate) fn allocate(
        &self,
        (owner, origin): (u64, Origin),
        size: u64,
        kind: Kind,
        name: Option<&str>,
    ) -> Result<Arc<Allocation>> {
        let allocation = self.memory.allocate(size, kind, name).map_err(|_| {
            let (free, total) = (self.memory.capacity() - self.memory.used(), self.memory.capacity());
            let reason = match size <= free || kind == Kind::Pinned {
                true => "the host has no memory for them".into(),
                false => format!("the device has {} of {} MiB free", free >> 20, total >> 20),
            };
            Code::OutOfMemory.because(format!("cannot allocate {size} bytes; {reason}"))
        })?;
        self.adopt(&allocation, owner, origin);
        Ok(allocation)
    }

    pub(crate) fn adopt(&self, allocation: &Allocation, owner: u64, origin: Origin) {
        self.owners.lock().insert(allocation.address(), owner);
        self.checker().inspect(|checker| checker.allocated(allocation.extent(), origin));
    }

    /// The allocation that starts at `address`, if the program made it and it is of one of these `kinds`.
    pub(crate) fn freeable(&self, address: u64, kinds: &[Kind]) -> Option<Region> {
        self.region(address).filter(|it| it.address == address && it.name.is_none() && kinds.contains(&it.kind))
    }

    fn check_freeable(&self, address: u64, kinds: &[Kind]) -> Result<()> {
        self.freeable(address, kinds).map(drop).ok_or_else(|| self.refuse(Misuse::Free, address))
    }

    /// A free in a stream has a `turn`.
    pub(crate) fn free(&self, address: u64, origin: Origin, turn: Option<&Turn>) {
        self.memory.free(address);
        self.disown(address, origin, turn);
    }

    pub(crate) fn disown(&self, address: u64, origin: Origin, turn: Option<&Turn>) {
        self.owners.lock().remove(&address);
        self.exports.lock().remove(&address);
        self.doomed.lock().remove(&address);
        self.publish(self.checker().map(|checker| checker.freed(address, origin, turn)).unwrap_or_default());
    }

    pub(crate) fn owned_by(&self, owner: u64) -> Vec<u64> {
        self.owners.lock().iter().filter(|&(_, &other)| other == owner).map(|(&address, _)| address).collect()
    }

    pub(crate) fn free_all_of(&self, owner: u64) {
        let origin = self.caller();
        self.owned_by(owner).into_iter().for_each(|address| self.free(address, origin.clone(), None));
    }

    /// The context that allocated the region at `address`.
    pub fn owner_of(&self, address: u64) -> Option<Arc<Context>> {
        let id = self.owners.lock().get(&address).copied()?;
        self.live_contexts().into_iter().find(|context| context.id() == id)
    }
}

impl Context {
    /// The address of `size` zeroed bytes, which is null if there are none.
    pub fn allocate(&self, size: u64, kind: Kind) -> Result<u64> {
        if size == 0 {
            return Ok(0);
        }
        let device = &*self.device;
        let attempt = || Ok(device.allocate((self.id(), device.caller()), size, kind, None)?.address());
        // A GPU's pool reuses memory in stream order. Here it comes back only when the stream has reached its free.
        let awaits_frees = !device.doomed.lock().is_empty();
        match attempt() {
            Err(_) if awaits_frees => device.drain_unseen(),
            outcome => return outcome,
        }
        attempt()
    }

    /// Takes charge of memory that was just registered or mapped with [`Device::memory`].
    pub fn adopt(&self, registered: &Allocation) {
        self.device.adopt(registered, self.id(), self.device.caller());
    }

    /// Frees an allocation of one of these `kinds`, once no work can be using it. Null is ignored.
    pub fn free(&self, address: u64, kinds: &[Kind]) -> Result<()> {
        if address != 0 {
            self.device.check_freeable(address, kinds)?;
            self.device.drain();
            self.check()?;
            // A free that was queued in a stream may have come first.
            self.device.check_freeable(address, kinds)?;
            self.device.free(address, self.device.caller(), None);
        }
        Ok(())
    }
}

impl Stream {
    /// Allocates in stream order. The memory is there at once, which is sooner than the stream needs it.
    pub fn allocate(&self, size: u64) -> Result<u64> {
        let address = self.context().allocate(size, Kind::Device)?;
        if let Some((checker, turn)) = self.context().device.checker().zip(self.end()) {
            checker.delay_birth(address, turn);
        }
        Ok(address)
    }

    /// Frees device memory in stream order. Null is ignored.
    pub fn free(&self, address: u64) -> Result<()> {
        if address == 0 {
            return self.context().check();
        }
        let device = self.context().device();
        device.check_freeable(address, &[Kind::Device, Kind::Managed])?;
        // The checker says more, once it has seen the first free.
        if !device.doomed.lock().insert(address) && device.checker().is_none() {
            return Err(Code::InvalidValue.because(format!("double free: a free of {address:#x} is queued already")));
        }
        let (origin, turn) = (device.caller(), self.end());
        let free = move |context: &Arc<Context>| match context.device.region(address) {
            Some(_) => context.device.free(address, origin, turn.as_ref()),
            None => _ = context.device.publish_misuse(Misuse::Free, address, &origin),
        };
        self.enqueue_instant(free).map(drop)
    }
}
