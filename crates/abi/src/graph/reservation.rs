//! The memory of an allocation node. It has one address in every launch, so it stays while any graph holds the node.

use std::collections::BTreeMap;
use std::sync::Arc;

use lanescope_device::{Context, Kind, Result, Stream};
use parking_lot::Mutex;

/// By address: the size, and whether a launch has allocated it and nothing has freed it since.
static RESERVED: Mutex<BTreeMap<u64, (u64, bool)>> = Mutex::new(BTreeMap::new());

pub struct Reservation {
    context: Arc<Context>,
    pub address: u64,
}

impl Reservation {
    pub fn new(context: Arc<Context>, size: u64) -> Result<Arc<Self>> {
        let address = context.allocate(size, Kind::Device)?;
        RESERVED.lock().insert(address, (size, false));
        Ok(Arc::new(Self { context, address }))
    }

    pub(super) fn take(&self, stream: &Stream) -> Result<()> {
        RESERVED.lock().entry(self.address).and_modify(|(_, is_taken)| *is_taken = true);
        stream.context().check()
    }
}

/// Does what a free of `address` must, if a graph holds that, and says whether one does.
pub fn release(address: u64) -> bool {
    RESERVED.lock().get_mut(&address).map(|(_, is_taken)| *is_taken = false).is_some()
}

pub fn reserved_bytes() -> u64 {
    RESERVED.lock().values().map(|&(size, _)| size).sum()
}

impl Drop for Reservation {
    /// What is still taken becomes an ordinary allocation.
    fn drop(&mut self) {
        let entry = RESERVED.lock().remove(&self.address);
        if let Some((_, false)) = entry {
            // It fails only if the context has.
            let _ = self.context.free(self.address, &[Kind::Device]);
        }
    }
}
