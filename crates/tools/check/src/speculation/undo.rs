//! The old contents of each page that a speculative pass writes.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use lanescope_engine::{Allocation, Kind};

use super::written_bytes;
use crate::Checker;
use crate::memory::bytes::{ByteSet, PAGE};
use crate::memory::footprint::{self, Footprint};

/// The part of a page that has been saved, and so may be written.
#[derive(Clone, Default)]
pub struct Writable {
    pub bytes: Range<usize>,
    /// The host or another process may update this memory meanwhile, and rolling an atomic back would lose that.
    pub forbids_atomics: bool,
}

struct SavedPage {
    allocation: Arc<Allocation>,
    writable: Writable,
    /// Where the page is in the buffer.
    start: usize,
}

#[derive(Default)]
pub struct UndoLog {
    pages: HashMap<u64, SavedPage>,
    buffer: Vec<u8>,
}

impl UndoLog {
    pub fn new(buffer: Vec<u8>) -> Self {
        UndoLog { pages: HashMap::default(), buffer }
    }

    pub fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    pub fn has_saved(&self, page: u64) -> bool {
        self.pages.contains_key(&page)
    }

    /// Saves the page of `address`, as far as it belongs to the same allocation, unless that page has been saved.
    pub fn save(&mut self, checker: &Checker, address: u64) -> Option<Writable> {
        let page = address / PAGE as u64;
        if let Some(saved) = self.pages.get(&page) {
            return Some(saved.writable.clone());
        }
        let page_start = page * PAGE as u64;
        let regions = &mut *checker.regions.lock();
        let memory = Arc::clone(&regions.memory);
        regions.in_page(page).for_each(|region| region.notice_host_writes_in(&memory, page));
        let region = regions.find(address, 1)?;
        let bytes = region.part_of(page);
        let forbids_atomics = region.is_on_host() || region.kind() == Some(Kind::Mapped);
        let allocation = memory.find(address)?;
        let start = self.pages.len() * PAGE;
        self.buffer.resize(self.buffer.len().max(start + PAGE), 0);
        let offset = (page_start + bytes.start as u64).checked_sub(allocation.address())?;
        allocation.read(offset, &mut self.buffer[start..][bytes.clone()]).ok()?;
        let writable = Writable { bytes, forbids_atomics };
        self.pages.insert(page, SavedPage { allocation, writable: writable.clone(), start });
        Some(writable)
    }

    /// Restores the bytes that `footprints` have written. The rest of each page may belong to a copy or to the host.
    pub fn roll_back(&self, footprints: &[&Footprint]) {
        let mut changed: Vec<(u64, &SavedPage, ByteSet)> = Vec::new();
        footprint::for_each_page(footprints, |page, sites| {
            changed.extend(self.pages.get(&page).zip(written_bytes(sites)).map(|(saved, bytes)| (page, saved, bytes)));
        });
        // Two mappings can show the same memory, and then the copy that was saved first must be restored last.
        changed.sort_unstable_by_key(|(_, saved, _)| std::cmp::Reverse(saved.start));
        for (page, SavedPage { allocation, writable, start }, written) in changed {
            for range in written.intersection(&ByteSet::of(writable.bytes.clone())).ranges() {
                let offset = page * PAGE as u64 + range.start as u64 - allocation.address();
                allocation.write(offset, &self.buffer[*start..][range]).expect("these bytes were read from there");
            }
        }
    }
}
