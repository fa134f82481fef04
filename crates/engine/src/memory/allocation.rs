//! One range of global memory, as the host sees it.

use std::sync::Arc;

use super::backing::{Backing, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Device,
    /// Allocated by a kernel.
    Heap,
    /// A module's variable.
    Variable,
    /// A module's variable that kernels cannot write.
    Constant,
    Pinned,
    Managed,
    /// The host's own memory.
    Registered,
    /// Device memory that other addresses or other processes can reach too.
    Mapped,
}

impl Kind {
    /// Whether the host can use the device's address.
    pub fn is_on_host(self) -> bool {
        matches!(self, Kind::Pinned | Kind::Managed | Kind::Registered)
    }

    /// How much of the device's capacity `size` bytes take.
    pub(super) fn charge(self, size: u64) -> u64 {
        if matches!(self, Kind::Pinned | Kind::Registered) { 0 } else { size }
    }
}

/// What there is to say about an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
    pub name: Option<Arc<str>>,
    pub freed: bool,
}

impl Extent {
    /// How far `address` is from the nearest byte.
    pub fn distance(&self, address: u64) -> u64 {
        self.address.saturating_sub(address).max(address.saturating_sub(self.address + self.size.saturating_sub(1)))
    }
}

/// The bytes asked for do not all lie inside the allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfRange;

/// Offsets count from the allocation's start.
pub struct Allocation {
    address: u64,
    kind: Kind,
    name: Option<Arc<str>>,
    backing: Backing,
}

impl Allocation {
    pub(super) fn new(address: u64, kind: Kind, name: Option<&str>, backing: Backing) -> Self {
        Allocation { address, kind, name: name.map(Arc::from), backing }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> u64 {
        self.backing.len() as u64
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn extent(&self) -> Extent {
        Extent { address: self.address, size: self.size(), kind: self.kind, name: self.name.clone(), freed: false }
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), OutOfRange> {
        self.backing.window(0).read(offset, bytes)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), OutOfRange> {
        self.backing.window(0).write(offset, bytes)
    }

    /// Writes `pattern` `count` times over.
    pub fn fill(&self, offset: u64, pattern: &[u8], count: u64) -> Result<(), OutOfRange> {
        self.backing.window(0).fill(offset, pattern, count)
    }

    /// The two ranges may overlap.
    pub fn copy_from(&self, offset: u64, source: &Allocation, source_offset: u64, size: u64) -> Result<(), OutOfRange> {
        self.backing.window(0).copy_from(offset, source.backing.window(0), source_offset, size)
    }

    #[inline(always)]
    pub(crate) fn window(&self) -> Window<'_> {
        self.backing.window(self.address)
    }
}
