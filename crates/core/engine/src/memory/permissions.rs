//! Which devices may read and write an allocation.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    None,
    Read,
    ReadWrite,
}

/// A [`Protection`] for each of 32 devices. Allocations share one, so that a change reaches all of them.
#[derive(Debug)]
pub struct Permissions {
    /// The device that holds the memory.
    pub home: u8,
    /// Two bits for each device.
    bits: AtomicU64,
}

const DEVICES: u8 = 32;

impl Permissions {
    /// Gives every device the same `protection`.
    pub fn new(home: u8, protection: Protection) -> Self {
        let bits = (0..DEVICES).fold(0, |bits, _| bits << 2 | protection as u64);
        Permissions { home, bits: bits.into() }
    }

    /// Lets only `home` read and write.
    pub fn private(home: u8) -> Self {
        let permissions = Self::new(home, Protection::None);
        permissions.set(home, Protection::ReadWrite);
        permissions
    }

    pub fn get(&self, device: u8) -> Protection {
        match self.bits.load(Relaxed) >> (2 * device) & 3 {
            0 => Protection::None,
            1 => Protection::Read,
            _ => Protection::ReadWrite,
        }
    }

    pub fn set(&self, device: u8, protection: Protection) {
        let change = |bits: u64| Some(bits & !(3 << (2 * device)) | (protection as u64) << (2 * device));
        let _ = self.bits.fetch_update(Relaxed, Relaxed, change);
    }

    /// The most that any device may do.
    pub fn highest(&self) -> Protection {
        const WRITE_BITS: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        match self.bits.load(Relaxed) {
            0 => Protection::None,
            bits if bits & WRITE_BITS == 0 => Protection::Read,
            _ => Protection::ReadWrite,
        }
    }
}

/// The copy does not follow later changes.
impl Clone for Permissions {
    fn clone(&self) -> Self {
        Permissions { home: self.home, bits: self.bits.load(Relaxed).into() }
    }
}
