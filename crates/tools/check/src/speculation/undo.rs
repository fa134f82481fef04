//! The old contents of each page that a speculative pass writes.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use lanescope_engine::{Allocation, Cancel, Kind, Verb};
use parking_lot::Mutex;

use crate::Checker;
use crate::memory::bytes::{ByteSet, PAGE};
use crate::memory::footprint::{Bitmap, Union};

/// At most this many buffers are kept for the next launch.
const KEPT_BUFFERS: usize = (256 << 20) / PAGE;

/// Buffers of a page each. Reusing them saves a page fault for each page that a launch writes.
pub type Buffers = Vec<Box<[u8; PAGE]>>;

pub struct SavedPage {
    page: u64,
    /// Each allocation in the page, with its bytes there.
    parts: Vec<(Arc<Allocation>, Range<usize>)>,
    /// The host or another process can update the page meanwhile.
    is_exposed: bool,
    contents: Mutex<Contents>,
}

struct Contents {
    bytes: Box<[u8; PAGE]>,
    is_filled: bool,
}

impl SavedPage {
    fn offset(&self, allocation: &Allocation, byte: usize) -> u64 {
        self.page * PAGE as u64 + byte as u64 - allocation.address()
    }

    /// Makes sure that a store or an atomic in the page can be rolled back. Workers copy their pages side by side.
    pub fn prepare(&self, verb: Verb) -> Result<(), Cancel> {
        let contents = &mut *self.contents.lock();
        for (allocation, bytes) in if contents.is_filled { &[] } else { &self.parts[..] } {
            allocation
                .read(self.offset(allocation, bytes.start), &mut contents.bytes[bytes.clone()])
                .or(Err(Cancel))?;
        }
        contents.is_filled = true;
        // Rolling an atomic back would lose the updates that others have made since.
        if self.is_exposed && verb == Verb::Atomic { Err(Cancel) } else { Ok(()) }
    }

    /// Restores the bytes that `bitmaps` have written. The rest of the page may belong to a copy or to the host.
    fn restore(&self, bitmaps: &[Bitmap]) {
        let Contents { bytes: saved, is_filled: true } = &*self.contents.lock() else { return };
        let has_run = |verb| verb == Verb::Write || verb == Verb::Atomic && !self.is_exposed;
        let mut written = ByteSet::EMPTY;
        bitmaps.iter().filter(|it| has_run(it.site.class.verb)).for_each(|it| written.add(&it.bytes()));
        let mut current = [0; PAGE];
        for (allocation, bytes) in &self.parts {
            for range in written.intersection(&ByteSet::of(bytes.clone())).ranges() {
                let offset = self.offset(allocation, range.start);
                // A store that has faulted is in the footprint too, and its memory may be read-only.
                let current = &mut current[range.clone()];
                if allocation.read(offset, current).is_ok() && *current != saved[range.clone()] {
                    allocation.write(offset, &saved[range]).expect("these bytes have just been read");
                }
            }
        }
    }
}

#[derive(Default)]
pub struct UndoLog {
    indices: HashMap<u64, usize>,
    /// In the order of their first writes.
    pages: Vec<Arc<SavedPage>>,
    spare: Buffers,
}

impl UndoLog {
    pub fn new(spare: Buffers) -> Self {
        UndoLog { spare, ..UndoLog::default() }
    }

    pub fn into_buffers(mut self) -> Buffers {
        let used = self.pages.into_iter().rev().filter_map(Arc::into_inner);
        self.spare.extend(used.map(|page| page.contents.into_inner().bytes));
        self.spare.truncate(KEPT_BUFFERS);
        self.spare
    }

    /// Whether the launch may have written to `page`.
    pub fn has(&self, page: u64) -> bool {
        self.indices.contains_key(&page)
    }

    /// The entry of a page that is about to be written, unless the checker knows no memory there.
    pub fn entry(&mut self, checker: &Checker, page: u64) -> Option<Arc<SavedPage>> {
        if let Some(&index) = self.indices.get(&page) {
            return Some(Arc::clone(&self.pages[index]));
        }
        let regions = &mut *checker.regions.lock();
        let memory = Arc::clone(&regions.memory);
        let mut parts = Vec::with_capacity(1);
        let mut is_exposed = false;
        for region in regions.in_page(page) {
            region.notice_host_writes_in(&memory, page);
            is_exposed |= region.is_on_host() || region.kind() == Some(Kind::Mapped);
            let bytes = region.part_of(page);
            parts.push((memory.find(page * PAGE as u64 + bytes.start as u64)?, bytes));
        }
        parts.first()?;
        let bytes = self.spare.pop().unwrap_or_else(|| Box::new([0; PAGE]));
        let saved =
            Arc::new(SavedPage { page, parts, is_exposed, contents: Contents { bytes, is_filled: false }.into() });
        self.indices.insert(page, self.pages.len());
        self.pages.push(Arc::clone(&saved));
        Some(saved)
    }

    pub fn roll_back(&self, union: &Union) {
        let bitmaps: HashMap<_, _> = union.pages().collect();
        // Two mappings can show the same memory, and then the copy that was saved first must be restored last.
        self.pages.iter().rev().for_each(|saved| saved.restore(bitmaps[&saved.page]));
    }
}
