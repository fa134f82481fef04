//! The old contents of each page that a speculative pass writes.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use lanescope_engine::{Allocation, Cancel, Kind, Verb};

use crate::Checker;
use crate::memory::bytes::{ByteSet, PAGE};
use crate::memory::footprint::Union;

/// The bytes that one allocation has in a page.
struct SavedPart {
    page: u64,
    bytes: Range<usize>,
    allocation: Arc<Allocation>,
}

#[derive(Default)]
pub struct UndoLog {
    /// For each saved page, whether the host or another process can update it meanwhile.
    pages: HashMap<u64, bool>,
    /// In the order of saving. Each has a page of `buffer`.
    parts: Vec<SavedPart>,
    buffer: Vec<u8>,
}

impl UndoLog {
    pub fn new(buffer: Vec<u8>) -> Self {
        UndoLog { buffer, ..UndoLog::default() }
    }

    pub fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    pub fn has_saved(&self, page: u64) -> bool {
        self.pages.contains_key(&page)
    }

    /// Makes sure that a store or an atomic in `page` can be rolled back.
    pub fn prepare(&mut self, checker: &Checker, page: u64, verb: Verb) -> Result<(), Cancel> {
        let is_exposed = self.pages.get(&page).copied().or_else(|| self.save(checker, page)).ok_or(Cancel)?;
        // Rolling an atomic back would lose the updates that others have made since.
        if is_exposed && verb == Verb::Atomic { Err(Cancel) } else { Ok(()) }
    }

    /// Returns whether others can update the page, or `None` if the checker knows no memory there.
    fn save(&mut self, checker: &Checker, page: u64) -> Option<bool> {
        let regions = &mut *checker.regions.lock();
        let memory = Arc::clone(&regions.memory);
        let mut is_exposed = None;
        for region in regions.in_page(page) {
            region.notice_host_writes_in(&memory, page);
            *is_exposed.get_or_insert(false) |= region.is_on_host() || region.kind() == Some(Kind::Mapped);
            let bytes = region.part_of(page);
            let address = page * PAGE as u64 + bytes.start as u64;
            let is_same = |part: &&SavedPart| part.allocation.address() == region.range.start;
            let last = self.parts.last().filter(is_same).map(|part| Arc::clone(&part.allocation));
            let allocation = last.or_else(|| memory.find(address))?;
            let start = self.parts.len() * PAGE;
            self.buffer.resize(self.buffer.len().max(start + PAGE), 0);
            allocation.read(address - allocation.address(), &mut self.buffer[start..][bytes.clone()]).ok()?;
            self.parts.push(SavedPart { page, bytes, allocation });
        }
        self.pages.insert(page, is_exposed?);
        is_exposed
    }

    /// Restores the bytes that the launch has written. The rest of each page may belong to a copy or to the host.
    pub fn roll_back(&self, union: &Union) {
        let bitmaps: HashMap<_, _> = union.pages().collect();
        let mut current = [0; PAGE];
        // Two mappings can show the same memory, and then the copy that was saved first must be restored last.
        for (SavedPart { page, bytes, allocation }, saved) in self.parts.iter().zip(self.buffer.chunks(PAGE)).rev() {
            // An atomic in an exposed page has not run.
            let has_run = |verb| verb == Verb::Write || verb == Verb::Atomic && self.pages.get(page) == Some(&false);
            let mut written = ByteSet::EMPTY;
            bitmaps[page].iter().filter(|it| has_run(it.site.class.verb)).for_each(|it| written.add(&it.bytes()));
            for range in written.intersection(&ByteSet::of(bytes.clone())).ranges() {
                let offset = page * PAGE as u64 + range.start as u64 - allocation.address();
                // A store that has faulted is in the footprint too, and its memory may be read-only.
                let current = &mut current[range.clone()];
                if allocation.read(offset, current).is_ok() && *current != saved[range.clone()] {
                    allocation.write(offset, &saved[range]).expect("these bytes have just been read");
                }
            }
        }
    }
}
