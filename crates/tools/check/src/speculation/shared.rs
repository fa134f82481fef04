//! Checks the shared memory of one worker's blocks.
//!
//! The blocks of a launch mostly use shared memory in the very same way. So the steps of the block before are kept, and
//! a block that repeats them has nothing to check. At its first different step, those that it has repeated are replayed
//! into the cells, and it continues from there.

use lanescope_engine::{Cancel, LinearOperand, Probe};
use lanescope_ir::{Space, address};

use super::Speculation;
use super::cells::{Cell, Cells, Clock, Visit};
use super::runs::{Request, Run, Runs};

/// The most steps that are kept of one block.
const MAX_STEPS: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Access(Request, LinearOperand),
    Barrier,
    /// A bit for each warp of the block that synchronises.
    WarpSync(u32),
}

#[derive(Clone, Copy)]
enum Mode {
    /// The block has repeated this many steps, and the cells know nothing of it.
    Repeating(usize),
    /// The steps are those of this block.
    Recording,
    /// The steps are the start of this block's.
    Checking,
}

pub struct SharedMemory {
    /// The cells of a block that has done nothing.
    blank: Cells,
    cells: Cells,
    clock: Clock,
    /// The start of a block, which has passed all checks.
    steps: Vec<Step>,
    mode: Mode,
}

impl SharedMemory {
    pub(super) fn new(Speculation { plan, dynamic_shared, checks, .. }: &Speculation) -> Self {
        let range = |offset: u32, size: u32| offset as usize..offset as usize + size as usize;
        let mut allowed: Vec<_> = plan.shared_variables(*dynamic_shared).map(|it| range(it.offset, it.size)).collect();
        let size = allowed.iter().map(|range| range.end).max().unwrap_or(0);
        if !plan.has_shared_gaps {
            allowed.push(0..size);
        }
        let blank = Cells::of_shared(size, plan.granules.shared, &allowed, checks.definedness);
        SharedMemory {
            cells: blank.clone(),
            blank,
            clock: Clock::default(),
            steps: Vec::new(),
            mode: Mode::Repeating(0),
        }
    }

    pub fn start_block(&mut self) {
        self.mode = Mode::Repeating(0);
    }

    #[inline(always)]
    pub fn step(&mut self, step: Step, runs: &mut Runs) -> Result<(), Cancel> {
        if let Mode::Repeating(count) = self.mode
            && self.steps.get(count) == Some(&step)
        {
            self.mode = Mode::Repeating(count + 1);
            return Ok(());
        }
        let first = self.stop_repeating()?;
        match self.mode {
            Mode::Recording if self.steps.len() < MAX_STEPS => self.steps.push(step),
            _ => self.mode = Mode::Checking,
        }
        let unrecorded = matches!(self.mode, Mode::Checking).then_some(step);
        self.check_steps(first, unrecorded, runs)
    }

    /// Checks an access whose addresses are not linear, and so are too long to keep.
    #[inline(always)]
    pub fn access_by_lanes(&mut self, probe: &Probe, request: &Request, runs: &mut Runs) -> Result<(), Cancel> {
        let first = self.stop_repeating()?;
        self.mode = Mode::Checking;
        self.check_steps(first, None, runs)?;
        runs.find(probe, request, false);
        self.check_runs(request, runs)
    }

    /// Returns the index of the first step that the cells do not know.
    #[inline(always)]
    fn stop_repeating(&mut self) -> Result<usize, Cancel> {
        let Mode::Repeating(count) = self.mode else { return Ok(self.steps.len()) };
        if self.clock.is_worn() {
            self.clock = Clock::default();
            self.cells = self.blank.clone();
        }
        self.steps.truncate(count);
        self.mode = Mode::Recording;
        self.clock.start_block().map(|()| 0)
    }

    /// Checks the kept steps from `first` on, and then `last`.
    #[inline(always)]
    fn check_steps(&mut self, first: usize, last: Option<Step>, runs: &mut Runs) -> Result<(), Cancel> {
        for index in first..=self.steps.len() {
            match self.steps.get(index).copied().or(last) {
                Some(Step::Access(request, linear)) => {
                    runs.find_linear(&linear, &request, !self.clock.has_warp_syncs());
                    self.check_runs(&request, runs)?;
                }
                Some(Step::Barrier) => self.clock.synchronize_block()?,
                Some(Step::WarpSync(warps)) => self.clock.synchronize_warps(warps)?,
                None => {}
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn check_runs(&mut self, request: &Request, runs: &Runs) -> Result<(), Cancel> {
        runs.validate(request)?;
        let window = if request.access.space == Space::Generic { address::SHARED_WINDOW } else { 0 };
        let visit = runs.visit(request);
        for &Run { address, lane, count } in runs.list() {
            let start = address.wrapping_sub(window).min(u32::MAX.into()) as usize;
            let bytes = start..start + ((count as usize) << visit.size_shift);
            self.cells.record(&self.clock, Visit { first: visit.first + lane as Cell, ..visit }, bytes)?;
        }
        Ok(())
    }
}
