//! Sorts the lanes of an access into runs, whose shadows can be handled as slices.

use std::ops::Range;

use lanescope_engine::{LANES, Mask, Probe, WARP, bits};
use lanescope_ir::{Access, Space, address};

/// Neighbouring lanes of one warp, whose accesses lie end to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub lane: u32,
    pub count: u32,
    /// Generic.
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

/// The first operand of an access in each lane.
pub struct Bases([u64; LANES]);

impl Default for Bases {
    fn default() -> Self {
        Bases([0; LANES])
    }
}

/// The active lanes that have `step` more than an active neighbour below.
#[inline(always)]
fn steps_by(row: &[u64; WARP], step: u64, active: u32) -> u32 {
    let mut set = 0;
    for lane in 1..WARP {
        set |= u32::from(row[lane] == row[lane - 1].wrapping_add(step)) << lane;
    }
    set & active & active << 1
}

impl Bases {
    #[inline(always)]
    pub fn read(&mut self, probe: &Probe) {
        probe.read(0, &mut self.0);
    }

    /// The lanes that have the same address as a lower one and as a higher one, as far as a glance shows.
    #[inline(always)]
    pub fn echoes(&self, active: Mask) -> Mask {
        let rows = self.0.as_chunks::<WARP>().0;
        let last = active.last() / WARP;
        let mut echoes = Mask::NONE;
        let is_like = |a: usize, b: usize| active.0[a] == active.0[b] && rows[a] == rows[b];
        for warp in active.warps() {
            echoes.0[warp] = if warp > 0 && warp < last && is_like(warp - 1, warp) && is_like(warp, warp + 1) {
                active.0[warp]
            } else {
                let repeats = steps_by(&rows[warp], 0, active.0[warp]);
                repeats & repeats >> 1
            };
        }
        echoes
    }

    /// The lanes that have the same address as the one below, and the same `values` of the probe.
    #[inline(always)]
    pub fn duplicates(&self, probe: &Probe, values: Range<usize>) -> Mask {
        let rows = self.0.as_chunks::<WARP>().0;
        let mut repeats = Mask::NONE;
        probe.active.warps().for_each(|warp| repeats.0[warp] = steps_by(&rows[warp], 0, probe.active.0[warp]));
        repeats.filter(|lane| values.clone().all(|value| probe.at(value, lane) == probe.at(value, lane - 1)))
    }

    #[inline(always)]
    pub fn list(&self, lanes: Mask, access: Access, runs: &mut Vec<Run>) {
        let rows = self.0.as_chunks::<WARP>().0;
        let window = address::generic(access.space, 0);
        runs.clear();
        for warp in lanes.warps() {
            let followers = steps_by(&rows[warp], access.unit.size().into(), lanes.0[warp]);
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
