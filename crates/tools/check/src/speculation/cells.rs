//! Races between the threads of one block, in loops that vectorise.
//!
//! Barriers of whole warps and whole blocks nest, so one cell can stand for any number of unordered readers: it has the
//! time of the latest, and says whether they came from several lanes or from several warps.

use std::ops::Range;

use lanescope_engine::{Cancel, MAX_BLOCK_THREADS, Verb, WARP, bits};

use crate::plan::Granule;

/// From the top bit down: 0, the time, `MANY_WARPS`, `MANY_LANES` and the thread. AVX2 compares only signed numbers.
pub type Cell = i32;

const THREAD: Cell = MAX_BLOCK_THREADS as Cell - 1;
const WARP_NUMBER: Cell = THREAD & -(WARP as Cell);
pub const MANY_LANES: Cell = THREAD + 1;
/// Always comes with `MANY_LANES`.
pub const MANY_WARPS: Cell = MANY_LANES << 1;
const TICK: Cell = MANY_WARPS << 1;
/// A write that nothing is ordered after, which marks memory that no access may touch.
const FORBIDDEN: Cell = Cell::MAX;

/// The logical time of one worker, in the form of cells. It runs on from block to block, so cells need no clearing.
#[derive(Default)]
pub struct Clock {
    now: Cell,
    block_start: Cell,
    /// The time of the block's latest barrier.
    floor: Cell,
    /// The time of each warp's latest barrier of its own.
    warp_floors: [Cell; MAX_BLOCK_THREADS as usize / WARP],
}

impl Clock {
    /// Whether so much time has passed that a new clock, with new cells, should take over before the next block.
    pub fn is_worn(&self) -> bool {
        self.now > Cell::MAX / 4
    }

    fn tick(&mut self) -> Result<Cell, Cancel> {
        self.now = self.now.checked_add(TICK).filter(|&now| now < FORBIDDEN - TICK).ok_or(Cancel)?;
        Ok(self.now)
    }

    pub fn start_block(&mut self) -> Result<(), Cancel> {
        self.synchronize_block()?;
        self.block_start = self.now;
        Ok(())
    }

    pub fn synchronize_block(&mut self) -> Result<(), Cancel> {
        self.floor = self.tick()?;
        Ok(())
    }

    pub fn synchronize_warps(&mut self, warps: u32) -> Result<(), Cancel> {
        let now = self.tick()?;
        bits(warps).for_each(|warp| self.warp_floors[warp] = now);
        Ok(())
    }

    /// Whether a warp has had a barrier of its own since the block's latest. If not, all warps are alike.
    pub fn has_warp_syncs(&self) -> bool {
        self.now > self.floor
    }
}

/// Accesses by evenly spaced threads to adjacent bytes. They are of one warp if the clock has warp barriers.
#[derive(Clone, Copy)]
pub struct Visit {
    pub verb: Verb,
    /// The first thread, and the flags if the accesses stand for those of other threads too.
    pub first: Cell,
    /// Each thread accesses `1 << size_shift` bytes.
    pub size_shift: u32,
    /// The threads are `1 << step_shift` apart.
    pub step_shift: u32,
}

/// The latest write, reads and atomics of each granule of some memory.
#[derive(Clone)]
pub struct Cells {
    shift: u32,
    /// The memory is undefined at the start of each block.
    is_private: bool,
    writes: Vec<Cell>,
    reads: Vec<Cell>,
    /// Empty if the kernel has no atomics on this kind of memory.
    atomics: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Floors {
    block: Cell,
    warp: Cell,
}

impl Floors {
    #[inline(always)]
    fn is_same_warp(old: Cell, new: Cell) -> bool {
        (old ^ new) & WARP_NUMBER | (old | new) & MANY_WARPS == 0
    }

    #[inline(always)]
    fn orders(self, old: Cell, new: Cell) -> bool {
        let is_same_thread = (old ^ new) & THREAD | (old | new) & MANY_LANES == 0;
        (old < self.block) | is_same_thread | Self::is_same_warp(old, new) & (old < self.warp)
    }

    /// The cell that stands for both `old` and `new`, which do not conflict.
    #[inline(always)]
    fn merge(self, old: Cell, new: Cell) -> Cell {
        let many = if Self::is_same_warp(old, new) { MANY_LANES } else { MANY_LANES | MANY_WARPS };
        if self.orders(old, new) { new } else { new | many }
    }
}

impl Cells {
    /// Cells for `size` bytes of global memory.
    pub fn new(size: usize, Granule { shift, has_atomics }: Granule) -> Self {
        let count = size >> shift;
        let atomics = vec![0; if has_atomics { count } else { 0 }];
        Cells { shift, is_private: false, writes: vec![0; count], reads: vec![0; count], atomics }
    }

    /// Cells for `size` bytes of shared memory, of which only `allowed` may be accessed.
    pub fn of_shared(size: usize, granule: Granule, allowed: &[Range<usize>], checks_definedness: bool) -> Self {
        let mut cells = Cells { is_private: checks_definedness, ..Cells::new(size, granule) };
        cells.writes.fill(FORBIDDEN);
        for range in allowed {
            let whole = range.start.div_ceil(1 << granule.shift)..range.end >> granule.shift;
            cells.writes.get_mut(whole).unwrap_or_default().fill(0);
        }
        cells
    }

    /// Records accesses to `bytes`, unless one is out of bounds, may race, or reads undefined private memory.
    #[inline(always)]
    pub fn record(&mut self, clock: &Clock, visit: Visit, bytes: Range<usize>) -> Result<(), Cancel> {
        let start = bytes.start >> self.shift;
        let count = ((bytes.end - 1) >> self.shift) + 1 - start;
        // With a constant count the loops disappear, which matters for gathers.
        if count == 1 && bytes.len() == 1 << visit.size_shift {
            return self.record_cells(clock, visit, start, 1);
        }
        let mut first = visit.first;
        if visit.size_shift < self.shift {
            // Several threads share each cell.
            let last = first + (((bytes.len() >> visit.size_shift) - 1) << visit.step_shift) as Cell;
            first |= MANY_LANES | if (first ^ last) & WARP_NUMBER == 0 { 0 } else { MANY_WARPS };
        }
        self.record_cells(clock, Visit { first, ..visit }, start, count)
    }

    #[inline(always)]
    fn record_cells(&mut self, clock: &Clock, visit: Visit, start: usize, count: usize) -> Result<(), Cancel> {
        let warp = (visit.first & THREAD) as usize / WARP;
        let floors = Floors { block: clock.floor, warp: clock.warp_floors[warp] };
        let first = clock.now | visit.first;
        let cells_per_thread = visit.size_shift.saturating_sub(self.shift);
        let new = |index: usize| first + (index as Cell >> cells_per_thread << visit.step_shift);
        let cells = start..start + count;
        let writes = self.writes.get_mut(cells.clone()).ok_or(Cancel)?;
        let reads = self.reads.get_mut(cells.clone()).ok_or(Cancel)?;
        let atomics = self.atomics.get_mut(cells).unwrap_or_default();
        // Adapters such as `fold` are not inlined here, and would then lack the vector instructions.
        let mut doubts = 0;
        let conflicting = if visit.verb == Verb::Write {
            for (index, (write, &read)) in writes.iter_mut().zip(&*reads).enumerate() {
                doubts |= Cell::from(!floors.orders(*write, new(index)) | !floors.orders(read, new(index)));
                *write = new(index);
            }
            atomics
        } else {
            let defined_since = if self.is_private { clock.block_start } else { 0 };
            let (alike, conflicting) = if visit.verb == Verb::Read { (reads, atomics) } else { (atomics, reads) };
            for (index, (&write, old)) in writes.iter().zip(alike).enumerate() {
                doubts |= Cell::from(!floors.orders(write, new(index)) | (write < defined_since));
                *old = floors.merge(*old, new(index));
            }
            conflicting
        };
        for (index, &old) in conflicting.iter().enumerate() {
            doubts |= Cell::from(!floors.orders(old, new(index)));
        }
        if doubts == 0 { Ok(()) } else { Err(Cancel) }
    }
}
