//! Logical time, and which thread block of which stream operation was running at each time.
//!
//! There is one counter for the device. It ticks at each synchronisation, and at the start of each time slice, which is
//! an uninterrupted run of one thread block. So a shadow cell stores only a time and a thread, and the block and the
//! launch are looked up from the time. This needs the invariant that [`Time::enter`] is called before an access to
//! global memory is recorded. Shared memory that only one block can reach needs no such lookup.
//!
//! Old accesses are given up, and count as ordered before everything: those that are more than `REMEMBERED_OPS`
//! operations or `REMEMBERED_SLICES` time slices old, and all of them when a new era starts.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::memory::history::ShadowCell;
use crate::{Plan, StreamPosition};

/// How many of the latest stream operations, and of the latest time slices, are remembered.
const REMEMBERED_OPS: usize = 1024;
const REMEMBERED_SLICES: usize = 1 << 20;

/// A launch, a memcpy or a memset.
pub struct StreamOp {
    pub task: Task,
    pub position: StreamPosition,
    /// Every access before this time is ordered before the operation.
    pub(crate) ordered_before: u64,
    start: u64,
    /// The position numbers of launches in other streams that this launch has exchanged flags with. The flags are
    /// trusted to order the rest of their accesses.
    partners: Mutex<Vec<u64>>,
}

pub enum Task {
    Launch { plan: Arc<Plan>, grid: [u32; 3], block: [u32; 3] },
    Transfer,
}

impl StreamOp {
    pub(crate) fn plan(&self) -> Option<&Plan> {
        if let Task::Launch { plan, .. } = &self.task { Some(plan) } else { None }
    }

    /// Whether this operation is ordered before `other`, or is trusted as its partner.
    pub(crate) fn is_ordered_with(&self, other: &StreamOp) -> bool {
        self.position.precedes(&other.position) || self.partners.lock().contains(&other.position.number)
    }

    pub(crate) fn pair_with(&self, other: &StreamOp) {
        self.partners.lock().push(other.position.number);
        other.partners.lock().push(self.position.number);
    }
}

/// An uninterrupted run of one thread block. It lasts until the next time slice starts.
pub struct TimeSlice {
    pub start: u64,
    pub work: Arc<StreamOp>,
    pub block: u64,
}

#[derive(Default)]
pub struct Time {
    now: u64,
    /// Shadow cells have few bits for time, which count from here. When the bits run out, all cells are forgotten.
    era: u64,
    ops: VecDeque<Arc<StreamOp>>,
    slices: VecDeque<TimeSlice>,
}

impl Time {
    pub fn era(&self) -> u64 {
        self.era
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// Gives a time that is later than that of every access so far.
    pub fn tick(&mut self) -> u64 {
        self.now += 1;
        if self.now - self.era >= ShadowCell::IN_FLIGHT {
            self.era = self.now - 1;
        }
        self.now
    }

    /// The least shadow cell of `time`, for use as a bound or a template. The result is above the empty cell.
    pub fn cell_at(&self, time: u64) -> ShadowCell {
        ShadowCell::at(time.saturating_sub(self.era).max(1))
    }

    /// Starts a stream operation, and forgets the oldest ones. If `is_serial`, all earlier ones are ordered before it.
    pub fn begin(&mut self, position: StreamPosition, task: Task, is_serial: bool) -> Arc<StreamOp> {
        let start = self.tick();
        let excess = self.ops.len().saturating_sub(if is_serial { 0 } else { REMEMBERED_OPS });
        self.ops.drain(..excess);
        let oldest = self.ops.front().map_or(start, |work| work.start);
        self.slices.drain(..self.slices.partition_point(|slice| slice.start < oldest));
        let ordered_before =
            self.ops.iter().find(|work| !work.position.precedes(&position)).map_or(start, |work| work.start);
        let work = Arc::new(StreamOp { task, position, ordered_before, start, partners: Mutex::default() });
        self.ops.push_back(Arc::clone(&work));
        work
    }

    /// Whether every other operation that has run is ordered before `work`.
    pub fn is_alone(&self, work: &StreamOp) -> bool {
        work.ordered_before == work.start && self.ops.back().is_some_and(|latest| latest.start == work.start)
    }

    /// Records that `block` of `work` is running, and returns the start of its time slice.
    #[inline]
    pub fn enter(&mut self, work: &Arc<StreamOp>, block: u64) -> u64 {
        let is_current = |slice: &&TimeSlice| slice.block == block && Arc::ptr_eq(&slice.work, work);
        if let Some(slice) = self.slices.back().filter(is_current) {
            return slice.start;
        }
        if self.slices.len() == REMEMBERED_SLICES {
            self.slices.pop_front();
        }
        let start = self.tick();
        self.slices.push_back(TimeSlice { start, work: Arc::clone(work), block });
        start
    }

    /// The time slice that contains `time`, unless it has been forgotten.
    pub fn slice_at(&self, time: u64) -> Option<&TimeSlice> {
        self.slices.get(self.slices.partition_point(|slice| slice.start <= time).checked_sub(1)?)
    }
}
