//! Allocating and freeing, and who owns what.

use std::sync::Arc;

use lanescope_check::{Origin, StreamPosition};
use lanescope_engine::{Allocation, Kind, Memory, Permissions, Protection};
use lanescope_ir::address;
use lanescope_report::Misuse;

use crate::{Code, Context, Device, Error, Region, Result, Stream};

fn no_host_memory(size: u64) -> Error {
    Code::OutOfMemory.because(format!("cannot allocate {size} bytes; the host has no memory for them"))
}

impl Device {
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Whether `address` is CUDA's, as opposed to the host's pageable memory. It need not be allocated.
    pub fn owns(&self, address: u64) -> bool {
        address::is_on_device(address) || self.memory.find(address).is_some()
    }

    /// The allocation that holds `address`. A graph's allocation is found from when its node is created.
    fn find(&self, address: u64) -> Option<Arc<Allocation>> {
        self.memory.find(address).or_else(|| Some(Arc::clone(&self.graph_allocation(address)?.allocation)))
    }

    pub fn region(&self, address: u64) -> Option<Region> {
        self.find(address).map(|allocation| allocation.extent())
    }

    /// The device that holds the memory at `address`, or for the host's memory the one that allocated it.
    pub fn ordinal_of(&self, address: u64) -> Option<i32> {
        let allocation = self.find(address)?;
        let home = allocation.home(address - allocation.address()).map(i32::from);
        home.or_else(|| Some(self.owner_of(allocation.address())?.ordinal()))
    }

    /// What the kernels of a device may do at `address`.
    pub fn protection(&self, address: u64, ordinal: i32) -> Protection {
        let Some(allocation) = self.find(address) else { return Protection::None };
        allocation.protection(ordinal as u8, address - allocation.address()).0
    }

    /// Whether `address` is in memory that [`Context::export`] takes.
    pub fn is_exportable(&self, address: u64) -> bool {
        self.memory.find(address).is_some_and(|found| found.kind() == Kind::Device && !self.is_pooled(found.address()))
    }

    /// The allocation that holds all of `size` bytes at `address` for work that is queued now, and their offset in it.
    pub(crate) fn locate(&self, address: u64, size: u64) -> Result<(Arc<Allocation>, u64)> {
        let found = match self.graph_allocation(address) {
            Some(node) => node.is_allocated().then(|| Arc::clone(&node.allocation)),
            None => self.memory.find(address),
        };
        match found.map(|allocation| (address - allocation.address(), allocation)) {
            Some((offset, allocation)) if size <= allocation.size() - offset => Ok((allocation, offset)),
            _ => Err(self.refuse(Misuse::Copy(size), address)),
        }
    }

    pub(crate) fn out_of_memory(&self, size: u64) -> Error {
        let free = self.memory.available();
        if size <= free {
            return no_host_memory(size);
        }
        let total = self.memory.capacity();
        let reason = format!("cannot allocate {size} bytes; the device has {} of {} MiB free", free >> 20, total >> 20);
        Code::OutOfMemory.because(reason)
    }

    /// Allocates memory for `owner`. If that is a context, device memory gets the context's permissions.
    pub(crate) fn allocate(
        &self,
        owner: u64,
        origin: Origin,
        size: u64,
        kind: Kind,
        name: Option<&str>,
    ) -> Result<Arc<Allocation>> {
        let permissions = self.context(owner).map(|context| Arc::clone(&context.permissions));
        let allocation = self.allocate_unowned(permissions, size, kind, name)?;
        self.adopt(&allocation, owner, origin);
        Ok(allocation)
    }

    /// Every device can use the host's memory and managed memory, whatever the `permissions`.
    fn allocate_unowned(
        &self,
        permissions: Option<Arc<Permissions>>,
        size: u64,
        kind: Kind,
        name: Option<&str>,
    ) -> Result<Arc<Allocation>> {
        let explain = |_| if kind == Kind::Pinned { no_host_memory(size) } else { self.out_of_memory(size) };
        let allocation = self.memory.allocate(size, kind, name).map_err(explain)?;
        if let Some(permissions) = permissions.filter(|_| !kind.is_on_host()) {
            allocation.restrict(permissions);
        }
        Ok(allocation)
    }

    /// Records the owner of a new allocation, and tells the checker of it.
    pub(crate) fn adopt(&self, allocation: &Allocation, owner: u64, origin: Origin) {
        self.owners.lock().insert(allocation.address(), owner);
        self.checker().inspect(|checker| checker.allocated(allocation.extent(), origin));
        self.watch_host_accesses(allocation);
    }

    /// The allocation that starts at `address`, if the program made it and it has one of these `kinds`.
    pub(crate) fn freeable(&self, address: u64, kinds: &[Kind]) -> Option<Region> {
        self.region(address)
            .filter(|region| region.address == address && region.name.is_none() && kinds.contains(&region.kind))
    }

    fn check_freeable(&self, address: u64, kinds: &[Kind]) -> Result<()> {
        self.freeable(address, kinds).map(drop).ok_or_else(|| self.refuse(Misuse::Free, address))
    }

    /// Frees an allocation now. `position` says where the free was in its stream, if it was queued.
    pub(crate) fn free(&self, address: u64, origin: Origin, position: Option<&StreamPosition>) {
        self.memory.free(address);
        self.disown(address, origin, position);
    }

    /// Removes the device's records of an allocation, and tells the checker that it is freed.
    pub(crate) fn disown(&self, address: u64, origin: Origin, position: Option<&StreamPosition>) {
        self.owners.lock().remove(&address);
        self.exports.lock().remove(&address);
        self.pending_frees.lock().remove(&address);
        self.return_to_pool(address);
        self.forget_graph_memory(address);
        self.publish(self.checker().map(|checker| checker.freed(address, origin, position)).unwrap_or_default());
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
        self.context(id)
    }
}

impl Context {
    /// Allocates `size` bytes, and returns their address. The address is null if `size` is 0.
    pub fn allocate(&self, size: u64, kind: Kind) -> Result<u64> {
        if size == 0 { Ok(0) } else { Ok(self.allocate_for(&self.permissions, size, kind)?.address()) }
    }

    /// Allocates memory that the program has not asked for, and that is freed with the context at the latest.
    pub(crate) fn allocate_internal(&self, size: u64, kind: Kind, name: &str) -> Result<Arc<Allocation>> {
        self.device.allocate(self.id(), Origin::System, size, kind, Some(name))
    }

    pub(crate) fn allocate_for(
        &self,
        permissions: &Arc<Permissions>,
        size: u64,
        kind: Kind,
    ) -> Result<Arc<Allocation>> {
        let device = &*self.device;
        let attempt = || {
            let allocation = device.allocate_unowned(Some(Arc::clone(permissions)), size, kind, None);
            allocation.inspect(|allocation| self.adopt(allocation))
        };
        // A GPU's pool reuses memory in stream order. Here it comes back only when the stream has reached its free.
        let awaits_frees = !device.pending_frees.lock().is_empty();
        match attempt() {
            Err(_) if awaits_frees => device.drain_unseen(),
            outcome => return outcome,
        }
        attempt()
    }

    /// Makes this context the owner of memory that was just allocated, registered or mapped with [`Device::memory`].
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
            self.device.graph_allocation(address).map(|node| node.begin_free(address)).transpose()?;
            self.device.free(address, self.device.caller(), None);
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
        let device = self.context().device();
        let node = device.graph_allocation(address);
        if let Some(node) = &node {
            node.begin_free(address)?;
        } else {
            device.check_freeable(address, &[Kind::Device, Kind::Managed])?;
            // The checker gives a fuller report of a double free, once the first free has run.
            if !device.pending_frees.lock().insert(address) && device.checker().is_none() {
                return Err(
                    Code::InvalidValue.because(format!("double free: a free of {address:#x} is queued already"))
                );
            }
            device.return_to_pool(address);
        }
        let origin = device.caller();
        let position = self.end();
        let free = move |context: &Arc<Context>| {
            match context.device.memory.find(address) {
                Some(_) => context.device.free(address, origin, position.as_ref()),
                None => _ = context.device.publish_misuse(Misuse::Free, address, &origin),
            }
            // The node keeps the address reserved until here.
            drop(node);
        };
        self.enqueue_instant(free).map(drop)
    }
}
