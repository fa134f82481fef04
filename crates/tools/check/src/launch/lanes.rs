//! Gathers the lanes of a warp that make the same access.

use std::ops::Range;

use lanescope_engine::{LANES, Probe, WARP, bits};
use lanescope_ir::{Access, address};

/// Lanes of one warp that access one address. In a store they also store the same value, so they do not race.
#[derive(Clone, Copy, Debug)]
pub struct LaneAccess {
    /// A generic address.
    pub address: u64,
    /// The warp's number in its block.
    pub warp: usize,
    pub lanes: u32,
}

impl LaneAccess {
    pub fn of_thread(thread: u32, address: u64) -> Self {
        LaneAccess { address, warp: thread as usize / WARP, lanes: 1 << (thread as usize % WARP) }
    }

    /// The threads, by their numbers in the block.
    #[inline(always)]
    pub fn threads(self) -> impl Iterator<Item = usize> {
        bits(self.lanes).map(move |lane| self.warp * WARP + lane)
    }
}

/// Appends the accesses of the probe's active lanes. Lanes stay apart unless they agree in the operands `values`.
#[inline(always)]
pub fn gather(probe: &Probe, access: Access, values: Range<usize>, accesses: &mut Vec<LaneAccess>) {
    let mut operands = [0; LANES];
    probe.read(0, &mut operands);
    let window = address::generic(access.space, 0);
    for group_warp in probe.active.warps() {
        let row = &operands.as_chunks::<WARP>().0[group_warp];
        let are_distinct = (1..WARP).fold(true, |rises, lane| rises & (row[lane] > row[lane - 1]));
        let warp = probe.first_thread as usize / WARP + group_warp;
        let value = |operand, lane| probe.at(operand, group_warp * WARP + lane);
        let mut rest = probe.active.0[group_warp];
        while let Some(first) = bits(rest).next() {
            let mut lanes = 1 << first;
            if !are_distinct {
                let alike = (0..WARP).fold(0, |set, lane| set | u32::from(row[lane] == row[first]) << lane);
                let agrees =
                    |&lane: &usize| values.clone().all(|operand| value(operand, lane) == value(operand, first));
                let others = alike & rest & !lanes;
                lanes |= if values.is_empty() {
                    others
                } else {
                    bits(others).filter(agrees).fold(0, |set, lane| set | 1 << lane)
                };
            }
            rest &= !lanes;
            accesses.push(LaneAccess { address: access.address(row[first]).wrapping_add(window), warp, lanes });
        }
    }
}
