//! The memory of a graph's allocation node. It has one address in every launch, and exists from the node to its free.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_check::Origin;
use lanescope_engine::{Allocation, Kind, Permissions};
use lanescope_report::Misuse;

use crate::{Context, Device, Result, Stream};

pub struct GraphAllocation {
    context: Arc<Context>,
    pub(crate) allocation: Arc<Allocation>,
    origin: Origin,
    /// Whether the node has been queued since the last free was. Kernels see the memory come and go later, in stream order.
    is_allocated: AtomicBool,
}

impl GraphAllocation {
    pub fn new(context: Arc<Context>, size: u64, permissions: Permissions) -> Result<Arc<Self>> {
        let device = context.device();
        let allocation = device.memory.allocate(size, Kind::Device, None).map_err(|_| device.out_of_memory(size))?;
        allocation.restrict(permissions.into());
        device.memory.suspend(&allocation);
        let new = Arc::new(Self { origin: device.caller(), context, allocation, is_allocated: false.into() });
        new.context.device.graph_allocations.lock().insert(new.address(), Arc::downgrade(&new));
        Ok(new)
    }

    pub fn address(&self) -> u64 {
        self.allocation.address()
    }

    pub fn is_allocated(&self) -> bool {
        self.is_allocated.load(Relaxed) && self.context.check().is_ok()
    }

    /// Queues the allocation node.
    pub fn allocate(self: &Arc<Self>, stream: &Stream) -> Result<()> {
        self.is_allocated.store(true, Relaxed);
        let this = Arc::clone(self);
        let position = stream.end();
        let appear = move |_: &_| {
            let GraphAllocation { context, allocation, origin, .. } = &*this;
            let device = context.device();
            let home = allocation.home(0).map_or(context.ordinal(), i32::from);
            device.memory.poison(allocation);
            device.memory.reinstate(Arc::clone(allocation));
            device.adopt(allocation, context.id(), origin.clone());
            device.count_in_pool(allocation.address(), allocation.size(), device.graph_pool(home));
            if let Some((checker, position)) = device.checker().zip(position) {
                checker.set_stream_ordered(allocation.address(), position);
            }
        };
        stream.enqueue_instant(appear).map(drop)
    }

    /// Takes note of a free, which the caller then queues or carries out.
    pub(crate) fn begin_free(&self, address: u64) -> Result<()> {
        if address == self.address() && self.is_allocated.swap(false, Relaxed) {
            return Ok(());
        }
        Err(self.context.device.refuse(Misuse::Free, address))
    }
}

impl Drop for GraphAllocation {
    /// Memory that is still allocated outlives its graph, until the program frees it.
    fn drop(&mut self) {
        let device = self.context.device();
        device.memory.release(self.address());
        if !self.is_allocated() {
            device.graph_allocations.lock().remove(&self.address());
        }
    }
}

impl Device {
    /// The allocation node whose memory holds `address`, if a graph or queued work still has that node.
    pub(crate) fn graph_allocation(&self, address: u64) -> Option<Arc<GraphAllocation>> {
        let last = self.graph_allocations.lock().range(..=address).next_back()?.1.upgrade();
        last.filter(|node| address - node.address() < node.allocation.size())
    }

    /// Whether an allocation node has given out `address`.
    pub fn is_graph_memory(&self, address: u64) -> bool {
        self.graph_allocations.lock().contains_key(&address)
    }

    /// For memory that is freed after its node has gone.
    pub(crate) fn forget_graph_memory(&self, address: u64) {
        let mut all = self.graph_allocations.lock();
        if all.get(&address).is_some_and(|node| node.strong_count() == 0) {
            all.remove(&address);
        }
    }
}
