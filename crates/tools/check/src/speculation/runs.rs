//! Sorts the lanes of an access into runs, which are checked as ranges.

use lanescope_engine::{Cancel, LANES, LinearOperand, Mask, Probe, Verb, WARP, bits};
use lanescope_ir::address::specific;
use lanescope_ir::{Access, Space};

use super::cells::{Cell, MANY_LANES, MANY_WARPS, Visit};

/// The bits of a lane's number that count within its warp.
const WARP_BITS: usize = WARP.ilog2() as usize;

/// One group's run of one memory instruction, apart from the addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Request {
    pub access: Access,
    pub verb: Verb,
    /// The space that the first lane's address is in.
    pub space: Space,
    pub first_thread: u32,
    pub active: Mask,
}

/// Evenly spaced lanes whose accesses are adjacent in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// The address of the first lane's access, in the space of the instruction.
    pub address: u64,
    pub lane: u32,
    pub count: u32,
}

pub struct Runs {
    addresses: [u64; LANES],
    runs: [Run; LANES],
    count: usize,
    /// The flags of a cell, if lanes have been left out because they repeat the accesses of the runs.
    many: Cell,
    /// The lanes of a run are `1 << step_shift` apart.
    step_shift: u32,
}

impl Runs {
    pub fn new() -> Box<Self> {
        Box::new(Runs { addresses: [0; LANES], runs: [Run::default(); LANES], count: 0, many: 0, step_shift: 0 })
    }

    #[inline(always)]
    pub fn list(&self) -> &[Run] {
        &self.runs[..self.count]
    }

    /// The visit of a run that starts with lane 0.
    #[inline(always)]
    pub fn visit(&self, request: &Request) -> Visit {
        let first = request.first_thread as Cell | self.many;
        Visit { verb: request.verb, first, size_shift: request.access.unit.size().ilog2(), step_shift: self.step_shift }
    }

    /// Cancels the pass if an access is misaligned, or if generic addresses point into several spaces.
    #[inline(always)]
    pub fn validate(&self, Request { access, space, .. }: &Request) -> Result<(), Cancel> {
        let mut low_bits = 0;
        let mut is_mixed = false;
        for run in self.list() {
            low_bits |= run.address;
        }
        for run in if access.space == Space::Generic { self.list() } else { &[] } {
            is_mixed |= specific(Space::Generic, run.address).0 != *space;
        }
        if is_mixed || low_bits & (u64::from(access.unit.size()) - 1) != 0 { Err(Cancel) } else { Ok(()) }
    }

    /// The probe's first operand, with a row for each warp.
    #[inline(always)]
    pub fn read_rows(&mut self, probe: &Probe) -> &[[u64; WARP]] {
        probe.read(0, &mut self.addresses);
        self.addresses.as_chunks().0
    }

    /// Finds the runs of the probe's first operand.
    #[inline(always)]
    pub fn find(&mut self, probe: &Probe, request: &Request, may_cross_warps: bool) {
        if let Some(linear) = probe.linear(0) {
            return self.find_linear(&linear, request, may_cross_warps);
        }
        (self.count, self.many, self.step_shift) = (0, 0, 0);
        let size = u64::from(request.access.unit.size());
        probe.read(0, &mut self.addresses);
        let rows = self.addresses.as_chunks::<WARP>().0;
        for warp in request.active.warps() {
            let row = &rows[warp];
            let follows = |lane: usize| row[lane] == row[lane - 1].wrapping_add(size);
            let mut adjacent = 0;
            // Two samples tell a gather, in which the search is not worth its time.
            if follows(2) || follows(WARP - 2) {
                for lane in 1..WARP {
                    adjacent |= u32::from(follows(lane)) << lane;
                }
            }
            let address = |lane: usize| request.access.address(row[lane % WARP]);
            push_runs(&mut self.runs, &mut self.count, warp, request.active.0[warp], adjacent, address);
        }
    }

    /// Lanes that repeat an address are left out unless they store, where that is easy to tell.
    #[inline(always)]
    pub fn find_linear(&mut self, linear: &LinearOperand, request: &Request, may_cross_warps: bool) {
        (self.count, self.many, self.step_shift) = (0, 0, 0);
        let active = request.active;
        let count = active.count();
        if count.is_power_of_two() && active.last() + 1 == count as usize {
            self.find_in_first_lanes(linear, request, count.ilog2() as usize, may_cross_warps);
        } else if linear.strides == [0; _] && request.verb != Verb::Write {
            let many_warps = if active.first() / WARP == active.last() / WARP { 0 } else { MANY_WARPS };
            self.many = if count == 1 { 0 } else { MANY_LANES | many_warps };
            self.runs[0] = Run { address: request.access.address(linear.base), lane: active.first() as u32, count: 1 };
            self.count = 1;
        } else {
            self.find_in_each_warp(linear, request);
        }
    }

    /// The first `1 << bit_count` lanes are active. Each bit of a lane's number lengthens the runs or doubles them.
    #[inline(always)]
    fn find_in_first_lanes(&mut self, linear: &LinearOperand, request: &Request, bit_count: usize, may_cross: bool) {
        let size = request.access.unit.size() as i32;
        let mut length = 1;
        self.runs[0] = Run { address: request.access.address(linear.base), lane: 0, count: 0 };
        self.count = 1;
        for (bit, &stride) in linear.strides[..bit_count].iter().enumerate() {
            let is_next_bit = length == 1 || length << self.step_shift == 1 << bit;
            if stride == size * length && is_next_bit && (may_cross || bit < WARP_BITS) {
                self.step_shift = bit as u32 - length.ilog2();
                length *= 2;
            } else if stride == 0 && request.verb != Verb::Write {
                self.many |= MANY_LANES | if bit < WARP_BITS { 0 } else { MANY_WARPS };
            } else {
                let (known, new) = self.runs.split_at_mut(self.count);
                for (known, new) in known.iter().zip(new) {
                    *new = Run {
                        address: known.address.wrapping_add_signed(stride.into()),
                        lane: known.lane | 1 << bit,
                        count: 0,
                    };
                }
                self.count *= 2;
            }
        }
        for run in &mut self.runs[..self.count] {
            run.count = length as u32;
        }
    }

    #[inline(always)]
    fn find_in_each_warp(&mut self, LinearOperand { base, strides }: &LinearOperand, request: &Request) {
        /// For each power of two, the lanes that do not start a run of that length.
        const FOLLOWERS: [u32; WARP_BITS + 1] = [0, 0xaaaa_aaaa, 0xeeee_eeee, 0xfefe_fefe, 0xfffe_fffe, 0xffff_fffe];
        let size = request.access.unit.size() as i32;
        let dense_bits = (0..WARP_BITS).take_while(|&bit| strides[bit] == size << bit).count();
        let mut lane_offsets = [0; WARP];
        for lane in 1..WARP {
            lane_offsets[lane] = lane_offsets[lane & (lane - 1)] + strides[lane.trailing_zeros() as usize];
        }
        for warp in request.active.warps() {
            let first =
                base.wrapping_add_signed(bits(warp as u32).map(|bit| strides[WARP_BITS + bit]).sum::<i32>().into());
            let address =
                |lane: usize| request.access.address(first.wrapping_add_signed(lane_offsets[lane % WARP].into()));
            push_runs(&mut self.runs, &mut self.count, warp, request.active.0[warp], FOLLOWERS[dense_bits], address);
        }
    }
}

/// Appends the runs of one warp. `adjacent` has the lanes whose access would follow that of the lane below.
#[inline(always)]
fn push_runs(
    runs: &mut [Run; LANES],
    count: &mut usize,
    warp: usize,
    lanes: u32,
    adjacent: u32,
    address: impl Fn(usize) -> u64,
) {
    let followers = adjacent & lanes & lanes << 1;
    let mut end = *count;
    for lane in bits(lanes & !followers) {
        let length = 1 + (followers >> lane >> 1).trailing_ones();
        runs[end % LANES] = Run { address: address(lane), lane: (warp * WARP + lane) as u32, count: length };
        end += 1;
    }
    *count = end;
}
