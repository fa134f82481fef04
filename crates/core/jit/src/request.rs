//! What compiled code asks of the host: to find the memory behind an address, and to run an instruction.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use lanescope_ir::{BlockId, Class, InstId, Reg, Space};

use crate::form::{Form, Table, Tables};
use crate::frame::{DEADLINE, Frame, FrameOffset, Location, Pool};
use crate::{Host, LANES, Mask, Outcome, View, WARP};

/// What a guard remembers of a window. A zeroed cache lets nothing pass.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WindowCache {
    /// An address passes if its sum with this is below `limit`.
    bias: u64,
    limit: u64,
    /// What to add to that sum for the host's address.
    host: u64,
    /// The host's address for the latest linear access.
    pointer: u64,
    /// The address that `pointer` is likely to have soon, for prefetching.
    ahead: u64,
}

impl WindowCache {
    pub const BIAS: i32 = 0;
    pub const LIMIT: i32 = 8;
    pub const HOST: i32 = 16;
    pub const POINTER: i32 = 24;
    pub const AHEAD: i32 = 32;
}

/// One bounds and alignment check for all the accesses of a block through one address.
pub struct Guard {
    pub cache: FrameOffset,
    pub space: Space,
    pub is_write: bool,
    pub prefetches: bool,
    /// An offset that is added to the address. The sum must be a multiple of `alignment`.
    pub anchor: u64,
    pub alignment: u32,
    /// The bytes that a lane touches, counted from that sum.
    pub reach: (i64, i64),
    /// The lanes whose addresses must be valid.
    pub lanes: Location,
    pub addresses: Addresses,
}

pub enum Addresses {
    /// A scalar plus a table. `range` has the least and the greatest offset of any lane that can be active.
    Linear { cell: Option<FrameOffset>, table: Arc<Table>, range: (i64, i64), ascends: bool },
    /// An address for each lane in `home`. The lanes in `failures` have not passed the cache.
    PerLane { home: FrameOffset, failures: FrameOffset },
}

impl Guard {
    /// Handles a cache miss: finds the window, checks the lanes against it, and fills the cache. `None` deoptimises.
    pub fn serve(&self, frame: &mut Frame, pool: &Pool, host: &mut dyn Host) -> Option<()> {
        let lanes = pool.lanes(self.lanes, frame);
        let (near, far) = self.reach;
        let (first, last) = lanes.ends()?;
        let is_wide = self.space.class() == Class::B64;
        let anchored = |word: u64| match word.wrapping_add(self.anchor) {
            sum if is_wide => sum,
            sum => sum as i32 as u64,
        };
        let cache = match &self.addresses {
            Addresses::Linear { cell, table, range: (least, greatest), ascends } => {
                let base = anchored(cell.map_or(0, |cell| *frame.at(cell)));
                let (low, high) =
                    if *ascends { (table.offsets[first], table.offsets[last]) } else { table.range(lanes) };
                let window = host.window(self.space, base.wrapping_add_signed(low + near), self.is_write)?;
                let distance = base.wrapping_sub(window.address);
                let pointer = (window.start.expose_provenance() as u64).wrapping_add(distance);
                let end = distance.wrapping_add_signed(low + near).checked_add((high + far - low - near) as u64)?;
                if end > window.size {
                    return None;
                }
                let bias = window.address.wrapping_neg().wrapping_add_signed(least + near);
                let limit = (window.size + 1).saturating_sub((greatest + far - least - near) as u64);
                WindowCache {
                    bias,
                    limit,
                    host: pointer.wrapping_sub(base.wrapping_add(bias)),
                    pointer,
                    ahead: pointer,
                }
            }
            &Addresses::PerLane { home, .. } => {
                let word = |lane: usize| match is_wide {
                    true => frame.at::<[u64; LANES]>(home)[lane],
                    false => frame.at::<[u32; LANES]>(home)[lane].into(),
                };
                let sample = anchored(word(first));
                let window = host.window(self.space, sample.wrapping_add_signed(near), self.is_write)?;
                // The code uses offsets of 31 bits, so a large window is cut down around the first lane's address.
                let lowest = (window.address as i64 - near).max(sample as i64 - (1 << 30));
                let lowest = (lowest + i64::from(self.alignment) - 1) as u64 & !u64::from(self.alignment - 1);
                let distance = lowest.wrapping_sub(window.address);
                let limit = (window.size + 1).saturating_sub(distance.wrapping_add_signed(far)).min(1 << 31);
                let passes = |offset: u64| offset < limit && offset.is_multiple_of(self.alignment.into());
                if !lanes.lanes().all(|lane| passes(anchored(word(lane)).wrapping_sub(lowest))) {
                    return None;
                }
                let host = (window.start.expose_provenance() as u64).wrapping_add(distance);
                WindowCache { bias: self.anchor.wrapping_sub(lowest), limit, host, pointer: 0, ahead: 0 }
            }
        };
        *frame.at_mut(self.cache) = cache;
        Some(())
    }
}

/// An instruction that the host runs.
pub struct HostInst {
    pub block: BlockId,
    pub inst: InstId,
    pub operands: Vec<(Reg, Class, Form)>,
    /// Each result, with whether the inactive lanes must keep their old values.
    pub results: Vec<(Reg, Form, bool)>,
    pub lanes: Location,
    /// For a collective or a probe, the masks of the parked lanes.
    pub others: Vec<Location>,
}

pub fn view<'a>(form: Form, class: Class, frame: &'a Frame, tables: &'a Tables) -> View<'a> {
    match form {
        Form::Affine(affine) if class == Class::Predicate && !affine.is_uniform() => View::Mask(tables.mask(affine)),
        Form::Affine(affine) => {
            let base = affine.addend.wrapping_add(affine.cell.map_or(0, |cell| *frame.at(cell))) & class.ones();
            if affine.is_uniform() { View::Uniform(base) } else { View::Offset(base, tables.get(affine.table)) }
        }
        Form::InFrame(home) if class == Class::B64 => View::Wide(frame.at(home)),
        Form::InFrame(home) => View::Narrow(frame.at(home)),
        Form::Mask(cell) => View::Mask(Mask(*frame.at(cell))),
        Form::InVector(_) => unreachable!("no loop is under way while the host runs"),
    }
}

impl View<'_> {
    pub(crate) fn at(&self, lane: usize) -> u64 {
        match self {
            View::Uniform(value) => *value,
            View::Offset(base, table) => base.wrapping_add_signed(table.offsets[lane]),
            View::Narrow(words) => words[lane].into(),
            View::Wide(words) => words[lane],
            View::Mask(mask) => mask.contains(lane).into(),
        }
    }
}

impl HostInst {
    pub fn serve(&self, frame: &mut Frame, pool: &Pool, tables: &Tables, host: &mut dyn Host) -> Option<()> {
        let active = pool.lanes(self.lanes, frame);
        let alive = self.others.iter().fold(active, |alive, &others| alive | pool.lanes(others, frame));
        self.operands.iter().for_each(|&(reg, class, form)| host.set(reg, view(form, class, frame, tables)));
        match host.run(self.block, self.inst, active, alive) {
            Outcome::Refused => return None,
            Outcome::Polled => *frame.at_mut(DEADLINE) = 0u64,
            Outcome::Done => {}
        }
        for &(reg, form, keeps_inactive) in &self.results {
            match (form, host.get(reg)) {
                (Form::InFrame(home), View::Narrow(words)) => merge(frame.at_mut(home), words, active, keeps_inactive),
                (Form::InFrame(home), View::Wide(words)) => merge(frame.at_mut(home), words, active, keeps_inactive),
                (Form::Mask(cell), View::Mask(mask)) => *frame.at_mut(cell) = mask.0,
                (Form::Affine(affine), value) => *frame.at_mut(affine.cell?) = value.at(active.ends()?.0),
                _ => unreachable!("the host gives a register in the form of its class"),
            }
        }
        Some(())
    }
}

fn merge<T: Copy>(old: &mut [T; LANES], new: &[T; LANES], active: Mask, keeps_inactive: bool) {
    let rows = old.as_chunks_mut::<WARP>().0.iter_mut().zip(new.as_chunks::<WARP>().0);
    for ((old, new), lanes) in rows.zip(active.0) {
        if lanes == u32::MAX || !keeps_inactive && lanes != 0 {
            *old = *new;
            continue;
        }
        lanescope_ir::lanes::bits(lanes).for_each(|lane| old[lane] = new[lane]);
    }
}
