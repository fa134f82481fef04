//! Words for what the host does wrong with device memory.

use lanescope_check::Record;
use lanescope_debuginfo::HostTrace;
use lanescope_engine::{Extent, Memory};

use crate::{Count, Finding, Kind, access, describe_address, location, neighbour};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// A copy or a fill of this many bytes.
    Copy(u64),
    Free,
    /// A load or a store of the processor's own.
    Touch,
}

impl Misuse {
    pub fn describe(self, address: u64, memory: &Memory) -> (Kind, String) {
        let target = neighbour(address, memory);
        let is_start = target.as_ref().is_some_and(|it| it.address == address && it.name.is_none());
        let (kind, complaint) = match (self, target) {
            (Misuse::Copy(size), _) => (access::kind_at(address, memory), format!("cannot reach {size} bytes")),
            (Misuse::Free, Some(Extent { freed: true, .. })) if is_start => (Kind::UseAfterFree, "double free".into()),
            (Misuse::Free, _) if is_start => {
                (Kind::InvalidAddress, "invalid free of memory that another function must free".into())
            }
            (Misuse::Free, _) => (Kind::InvalidAddress, "invalid free".into()),
            (Misuse::Touch, _) => (Kind::InvalidAddress, "the host follows a device pointer".into()),
        };
        let size = if let Misuse::Copy(size) = self { size } else { 0 };
        (kind, format!("{complaint}: {}", describe_address(address, size, memory)))
    }
}

impl Finding {
    pub fn of_misuse(misuse: Misuse, address: u64, memory: &Memory, trace: &HostTrace) -> Finding {
        let (kind, message) = misuse.describe(address, memory);
        let help = (misuse == Misuse::Touch).then(|| "use cudaMemcpy, or allocate with cudaMallocManaged".into());
        let locations = location::of_host(trace, "on the host");
        Finding { locations, help: help.into_iter().collect(), ..Finding::new(kind, message) }
    }

    /// For `count` allocations from the same place as `first`, with `bytes` in all.
    pub fn of_leak(first: &Record, count: u64, bytes: u64) -> Finding {
        let (allocations, bytes) = (Count(count, access::noun(first.extent.kind)), Count(bytes, "byte"));
        let locations = location::of_origin(&first.birth, "allocated here, and never freed");
        Finding { locations, count, ..Finding::new(Kind::Leak, format!("leak of {bytes} in {allocations}")) }
    }
}
