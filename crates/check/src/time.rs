//! The checker's own time, and who was running at each moment.
//!
//! It ticks at each synchronisation and whenever another block runs. So an access needs to remember only its time and
//! its thread, and the block and the launch follow from that.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::memory::history::Stamp;
use crate::{Plan, StreamPosition};

/// Accesses from before this many launches and copies, or this many turns of blocks, count as ordered.
const REMEMBERED_WORKS: usize = 1024;
const REMEMBERED_PERIODS: usize = 1 << 20;

/// A launch, a copy or a fill.
pub struct StreamOp {
    pub task: Task,
    pub position: StreamPosition,
    /// All that happened before this time is ordered before it.
    pub(crate) settled: u64,
    start: u64,
    /// The turns of launches in other streams that it has exchanged flags with, which are trusted to order the rest.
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

    pub(crate) fn is_ordered_with(&self, other: &StreamOp) -> bool {
        self.position.precedes(&other.position) || self.partners.lock().contains(&other.position.number)
    }

    pub(crate) fn pair_with(&self, other: &StreamOp) {
        self.partners.lock().push(other.position.number);
        other.partners.lock().push(self.position.number);
    }
}

pub struct Period {
    pub start: u64,
    pub work: Arc<StreamOp>,
    pub block: u64,
}

#[derive(Default)]
pub struct Time {
    now: u64,
    /// Stamps have few bits, and count from here. When they run out, all are forgotten.
    era: u64,
    works: VecDeque<Arc<StreamOp>>,
    periods: VecDeque<Period>,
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
        if self.now - self.era >= Stamp::NEVER {
            self.era = self.now - 1;
        }
        self.now
    }

    /// The least stamp of this time or a later one. It is above the empty stamp.
    pub fn stamp(&self, time: u64) -> Stamp {
        Stamp::at(time.saturating_sub(self.era).max(1))
    }

    pub fn begin(&mut self, position: StreamPosition, task: Task, is_serial: bool) -> Arc<StreamOp> {
        let start = self.tick();
        let excess = self.works.len().saturating_sub(if is_serial { 0 } else { REMEMBERED_WORKS });
        self.works.drain(..excess);
        let oldest = self.works.front().map_or(start, |work| work.start);
        self.periods.drain(..self.periods.partition_point(|period| period.start < oldest));
        let settled =
            self.works.iter().find(|work| !work.position.precedes(&position)).map_or(start, |work| work.start);
        let work = Arc::new(StreamOp { task, position, settled, start, partners: Mutex::default() });
        self.works.push_back(Arc::clone(&work));
        work
    }

    /// Whether nothing has run that is not ordered before `work`.
    pub fn is_alone(&self, work: &StreamOp) -> bool {
        work.settled == work.start && self.works.back().is_some_and(|latest| latest.start == work.start)
    }

    /// Says who runs now, and gives the time since which they have.
    #[inline]
    pub fn enter(&mut self, work: &Arc<StreamOp>, block: u64) -> u64 {
        if let Some(period) = self.periods.back().filter(|it| it.block == block && Arc::ptr_eq(&it.work, work)) {
            return period.start;
        }
        if self.periods.len() == REMEMBERED_PERIODS {
            self.periods.pop_front();
        }
        let start = self.tick();
        self.periods.push_back(Period { start, work: Arc::clone(work), block });
        start
    }

    pub fn period_at(&self, time: u64) -> Option<&Period> {
        self.periods.get(self.periods.partition_point(|period| period.start <= time).checked_sub(1)?)
    }
}
