//! Messages for the host's misuse of device memory, and for leaks.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_check::Record;
use lanescope_debuginfo::HostTrace;
use lanescope_engine::{Extent, Memory};

use crate::access::{self, describe_address, neighbour};
use crate::{Count, Finding, Kind, Language, location};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// A copy or a memset of this many bytes.
    Copy(u64),
    /// A copy or a memset of memory whose protection forbids it.
    Protected {
        is_write: bool,
    },
    /// A copy whose source and target share this byte.
    Overlap,
    Free,
    /// A load or a store by the CPU through a device pointer.
    HostAccess,
}

const OVERLAP: &str = "the source and the target of a copy overlap";

impl Misuse {
    pub fn describe(self, address: u64, memory: &Memory) -> (Kind, String) {
        let target = neighbour(address, memory);
        let is_start = target.as_ref().is_some_and(|extent| extent.address == address && extent.name.is_none());
        let (kind, complaint) = match (self, target) {
            (Misuse::Copy(size), _) => (access::kind_at(address, memory), format!("cannot reach {size} bytes")),
            (Misuse::Protected { is_write }, _) => {
                (Kind::InvalidAddress, format!("no device may {} this memory", if is_write { "write" } else { "read" }))
            }
            (Misuse::Overlap, None) => return (Kind::Race, OVERLAP.into()),
            (Misuse::Overlap, _) => (Kind::Race, OVERLAP.into()),
            (Misuse::Free, Some(Extent { freed: true, .. })) if is_start => (Kind::UseAfterFree, "double free".into()),
            (Misuse::Free, _) if is_start => {
                (Kind::InvalidAddress, "invalid free of memory that another function must free".into())
            }
            (Misuse::Free, _) => (Kind::InvalidAddress, "invalid free".into()),
            (Misuse::HostAccess, Some(Extent { freed: true, kind, .. })) if kind.is_on_host() => {
                (Kind::UseAfterFree, "the host uses freed memory".into())
            }
            (Misuse::HostAccess, _) => (Kind::InvalidAddress, "the host follows a device pointer".into()),
        };
        let size = if let Misuse::Copy(size) = self { size } else { 0 };
        (kind, format!("{complaint}: {}", describe_address(address, size, memory, Language::Cuda)))
    }
}

impl Finding {
    pub fn of_misuse(misuse: Misuse, address: u64, memory: &Memory, trace: &HostTrace) -> Finding {
        let (kind, message) = misuse.describe(address, memory);
        let help = match (misuse, kind) {
            (Misuse::HostAccess, Kind::InvalidAddress) => Some("use cudaMemcpy, or allocate with cudaMallocManaged"),
            (Misuse::Overlap, _) => Some("a GPU copies the bytes in any order: copy through a second buffer"),
            _ => None,
        };
        let locations = location::of_host(trace, "on the host");
        Finding { locations, help: help.into_iter().map(String::from).collect(), ..Finding::new(kind, message) }
    }

    /// Each of `leaks` is the first allocation made at one place, with the number and total size of all that leaked
    /// there. Places that would be shown alike are added up.
    pub fn of_leaks(leaks: &[(Arc<Record>, u64, u64)]) -> Vec<Finding> {
        let mut sums = Vec::new();
        let mut indices = HashMap::new();
        for (first, count, bytes) in leaks {
            let locations = location::of_origin(&first.allocated_at, "allocated here, and never freed");
            let finding = Finding { locations, count: 0, ..Finding::new(Kind::Leak, "") };
            let noun = access::noun(first.extent.kind);
            let index = *indices.entry((finding.identity(), noun)).or_insert(sums.len());
            if index == sums.len() {
                sums.push((finding, noun, 0));
            }
            sums[index].0.count += count;
            sums[index].2 += bytes;
        }
        let worded = |(finding, noun, bytes): (Finding, _, _)| Finding {
            message: format!("leak of {} in {}", Count(bytes, "byte"), Count(finding.count, noun)),
            ..finding
        };
        sums.into_iter().map(worded).collect()
    }
}
