//! Sorts the lanes of an access into runs, whose shadows can be handled as slices.

use std::ops::Range;

use lanescope_engine::{LANES, Mask, Probe, WARP, bits};
use lanescope_ir::{Access, Space, address};

/// Consecutive lanes of one warp whose accesses are adjacent in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub lane: u32,
    pub count: u32,
    /// The generic address of the first lane's access.
    pub address: u64,
}

impl Run {
    pub fn is_local(&self) -> bool {
        address::specific(Space::Generic, self.address).0 == Space::Local
    }
}

/// Each lane of `runs`, with its address.
#[inline(always)]
pub fn lanes(runs: &[Run], size: usize) -> impl Iterator<Item = (usize, u64)> {
    runs.iter().flat_map(move |run| {
        (0..run.count as usize).map(move |at| (run.lane as usize + at, run.address.wrapping_add((at * size) as u64)))
    })
}

/// The address operand of an access in each lane, before its offset is added.
pub struct Addresses([u64; LANES]);

impl Default for Addresses {
    fn default() -> Self {
        Addresses([0; LANES])
    }
}

/// The active lanes whose value is `stride` more than that of the lane below, which is also active.
#[inline(always)]
fn follows_by(row: &[u64; WARP], stride: u64, active: u32) -> u32 {
    let mut set = 0;
    for lane in 1..WARP {
        set |= u32::from(row[lane] == row[lane - 1].wrapping_add(stride)) << lane;
    }
    set & active & active << 1
}

impl Addresses {
    #[inline(always)]
    pub fn read(&mut self, probe: &Probe) {
        probe.read(0, &mut self.0);
    }

    /// The lanes of a load that need no shadow cell, since a lower and a higher lane read the same address. Only
    /// neighbouring lanes and neighbouring warps are compared.
    #[inline(always)]
    pub fn redundant(&self, active: Mask) -> Mask {
        let rows = self.0.as_chunks::<WARP>().0;
        let last = active.last() / WARP;
        let mut redundant = Mask::NONE;
        let is_like = |a: usize, b: usize| active.0[a] == active.0[b] && rows[a] == rows[b];
        for warp in active.warps() {
            redundant.0[warp] = if warp > 0 && warp < last && is_like(warp - 1, warp) && is_like(warp, warp + 1) {
                active.0[warp]
            } else {
                let repeats = follows_by(&rows[warp], 0, active.0[warp]);
                repeats & repeats >> 1
            };
        }
        redundant
    }

    /// The lanes that have the same address as the lane below, and the same probe operands in `values`.
    #[inline(always)]
    pub fn duplicates(&self, probe: &Probe, values: Range<usize>) -> Mask {
        let rows = self.0.as_chunks::<WARP>().0;
        let mut repeats = Mask::NONE;
        probe.active.warps().for_each(|warp| repeats.0[warp] = follows_by(&rows[warp], 0, probe.active.0[warp]));
        repeats.filter(|lane| values.clone().all(|value| probe.at(value, lane) == probe.at(value, lane - 1)))
    }

    /// Replaces the contents of `runs` by the runs that `lanes` form.
    #[inline(always)]
    pub fn list(&self, lanes: Mask, access: Access, runs: &mut Vec<Run>) {
        let rows = self.0.as_chunks::<WARP>().0;
        let window = address::generic(access.space, 0);
        runs.clear();
        for warp in lanes.warps() {
            let followers = follows_by(&rows[warp], access.unit.size().into(), lanes.0[warp]);
            for lane in bits(lanes.0[warp] & !followers) {
                runs.push(Run {
                    lane: (warp * WARP + lane) as u32,
                    count: 1 + (followers >> lane >> 1).trailing_ones(),
                    address: access.address(rows[warp][lane % WARP]).wrapping_add(window),
                });
            }
        }
    }
}
