//! Sorts the lanes of an access into runs, which are checked as ranges.

use lanescope_engine::{LANES, LinearOperand, Mask, Probe, WARP, bits};
use lanescope_ir::Access;

use super::cells::{Cell, MANY_LANES, MANY_WARPS};

/// The bits of a lane's number that count within its warp.
const WARP_BITS: usize = WARP.ilog2() as usize;

/// Consecutive lanes of one warp whose accesses are adjacent in memory.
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
    pub many: Cell,
}

impl Runs {
    pub fn new() -> Box<Self> {
        Box::new(Runs { addresses: [0; LANES], runs: [Run::default(); LANES], count: 0, many: 0 })
    }

    #[inline(always)]
    pub fn list(&self) -> &[Run] {
        &self.runs[..self.count]
    }

    /// Finds the runs of the probe's first operand. With `drops_repeats`, lanes that repeat an address may be left out.
    #[inline(always)]
    pub fn find(&mut self, probe: &Probe, access: Access, drops_repeats: bool) {
        self.count = 0;
        self.many = 0;
        let size = u64::from(access.unit.size());
        if let Some(linear) = probe.linear(0) {
            let lanes = if drops_repeats { self.without_repeats(probe.active, &linear) } else { probe.active };
            return self.find_linear(lanes, access, &linear);
        }
        probe.read(0, &mut self.addresses);
        let rows = self.addresses.as_chunks::<WARP>().0;
        for warp in probe.active.warps() {
            let row = &rows[warp];
            let mut adjacent = 0;
            for lane in 1..WARP {
                adjacent |= u32::from(row[lane] == row[lane - 1].wrapping_add(size)) << lane;
            }
            let address = |lane: usize| access.address(row[lane % WARP]);
            push_runs(&mut self.runs, &mut self.count, warp, probe.active.0[warp], adjacent, address);
        }
    }

    /// One lane for each address, where that is easy to tell: in a broadcast, and where all lanes are active.
    #[inline(always)]
    fn without_repeats(&mut self, active: Mask, linear: &LinearOperand) -> Mask {
        /// For each bit of a lane's number, the lanes in which it is clear.
        const CLEAR: [u32; WARP_BITS] = [0x5555_5555, 0x3333_3333, 0x0f0f_0f0f, 0x00ff_00ff, 0x0000_ffff];
        let count = active.count();
        let mut lanes = active;
        if linear.strides.iter().all(|&stride| stride == 0) && count > 1 {
            self.many = MANY_LANES | if active.warps().nth(1).is_some() { MANY_WARPS } else { 0 };
            lanes = Mask::NONE;
            lanes.insert(active.first());
        } else if count.is_power_of_two() && active.last() + 1 == count as usize {
            for bit in (0..count.ilog2() as usize).filter(|&bit| linear.strides[bit] == 0) {
                self.many |= MANY_LANES | if bit < WARP_BITS { 0 } else { MANY_WARPS };
                lanes = lanes
                    & Mask(std::array::from_fn(|warp| match bit.checked_sub(WARP_BITS) {
                        None => CLEAR[bit],
                        Some(warp_bit) => (warp as u32 >> warp_bit & 1).wrapping_sub(1),
                    }));
            }
        }
        lanes
    }

    #[inline(always)]
    fn find_linear(&mut self, lanes: Mask, access: Access, LinearOperand { base, strides }: &LinearOperand) {
        /// For each power of two, the lanes that do not start a run of that length.
        const FOLLOWERS: [u32; WARP_BITS + 1] = [0, 0xaaaa_aaaa, 0xeeee_eeee, 0xfefe_fefe, 0xfffe_fffe, 0xffff_fffe];
        let size = access.unit.size() as i32;
        let dense_bits = (0..WARP_BITS).take_while(|&bit| strides[bit] == size << bit).count();
        let offset = |number: usize, strides: &[i32]| -> i32 {
            strides.iter().enumerate().map(|(bit, stride)| stride & -((number >> bit & 1) as i32)).sum()
        };
        let lane_offsets: [i32; WARP] = std::array::from_fn(|lane| offset(lane, &strides[..WARP_BITS]));
        for warp in lanes.warps() {
            let first = base.wrapping_add_signed(offset(warp, &strides[WARP_BITS..]).into());
            let address = |lane: usize| access.address(first.wrapping_add_signed(lane_offsets[lane % WARP].into()));
            push_runs(&mut self.runs, &mut self.count, warp, lanes.0[warp], FOLLOWERS[dense_bits], address);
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
