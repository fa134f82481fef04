//! Loads, stores, atomics and asynchronous copies.
//!
//! An access that is going to fault is skipped, since the engine will report it.

use lanescope_engine::{Mask, Probe, WARP};
use lanescope_ir::address::{self, LOCAL_WINDOW};
use lanescope_ir::{Access, AtomicOp, Mbarrier, Scope, Space, Strength};

use super::cluster::{phase_word, resolve};
use super::runs::{Addresses, Run, lanes};
use super::{BlockState, ProbeContext, RaceClassifier};
use crate::memory::definedness::Definedness;
use crate::memory::history::{Conflict, ShadowCell};
use crate::memory::{Region, Regions};
use crate::plan::AccessKind;
use crate::plan::rules::{self, Bits};
use crate::{Bytes, Object};

/// Buffers that are kept from one access to the next.
#[derive(Default)]
pub struct Scratch {
    addresses: Addresses,
    runs: Vec<Run>,
    conflicts: Vec<Conflict>,
    /// The lanes that have read undefined bits, each with its shadow.
    undefined: Vec<(usize, u128)>,
}

/// The shadow of `size` bytes at a generic address in shared or global memory.
#[inline]
pub fn find<'a>(
    global: &'a mut Regions,
    shared: &'a mut [Region],
    address: u64,
    size: usize,
) -> Option<&'a mut Region> {
    match address::specific(Space::Generic, address).0 {
        Space::Shared => shared.iter_mut().find(|region| region.holds(address, size)),
        _ => global.find(address, size),
    }
}

/// One instruction's accesses.
#[derive(Clone, Copy)]
struct Request {
    access: Access,
    kind: AccessKind,
    size: usize,
    /// All stored values are defined.
    stores_defined: bool,
    checks_races: bool,
    /// A bit for each warp whose live lanes all store one value to one address.
    uniform_warps: u8,
}

impl Request {
    fn reads(self) -> bool {
        matches!(self.kind, AccessKind::Load { .. } | AccessKind::AsyncLoad | AccessKind::Atomic(_))
    }

    fn writes(self) -> bool {
        !matches!(self.kind, AccessKind::Load { .. } | AccessKind::AsyncLoad)
    }

    /// The scope at which the access is strong, or `None` for a plain access.
    fn scope(self, space: Space) -> Option<Scope> {
        match self.access.strength {
            Strength::Weak => None,
            // Warp-synchronous code passes data through volatile shared memory, which is a race. A load of data differs
            // from a load of a flag in that its value does more than decide branches.
            Strength::Volatile
                if space == Space::Shared && self.kind == (AccessKind::Load { only_decides_branches: false }) =>
            {
                None
            }
            Strength::Volatile => Some(Scope::Device),
            Strength::Legacy(scope) | Strength::Relaxed(scope) => Some(scope),
        }
    }

    /// The undefined bits that a lane leaves in memory whose undefined bits were `old`.
    #[inline(always)]
    fn stored(self, probe: &Probe, lane: usize, old: u128) -> u128 {
        let (class, count) = self.access.unit.registers();
        let bits = match self.kind {
            AccessKind::Atomic(op) if count == 1 && (old != 0 || !self.stores_defined) => {
                let operand = Bits { undefined: probe.at(1, lane), value: probe.at(2, lane) };
                rules::after_atomic(op, old as u64, operand).into()
            }
            _ if self.stores_defined => return 0,
            _ => (1..=count).rev().fold(0, |bits, at| bits << class.bits() | u128::from(probe.at(at, lane))),
        };
        bits & u128::MAX >> (128 - 8 * self.size)
    }
}

impl ProbeContext<'_, '_, '_> {
    #[inline(always)]
    pub(super) fn access(&mut self, access: Access, kind: AccessKind) {
        // The operands are the address, a shadow and a value for each stored register, and the caller's stack id.
        let stored = (self.probe.operand_count() - 2) / 2;
        let stores_defined = (1..=stored).all(|shadow| self.probe.uniform(shadow) == Some(0));
        let size = access.unit.size() as usize;
        let checks_races = self.checks.races;
        let mut request = Request { access, kind, size, stores_defined, checks_races, uniform_warps: 0 };
        let mut scratch = self.grid.scratch.take().unwrap_or_default();
        let Scratch { addresses, runs, conflicts, undefined } = &mut *scratch;
        addresses.read(self.probe);
        // When many lanes make the same access, only one or two of them are checked, so neighbouring lanes that store
        // one value do not race. The skipped lanes get a second pass if they need their own shadows.
        let mut redundant = match kind {
            _ if access.is_coherent() || access.space == Space::Local => Mask::NONE,
            AccessKind::Load { .. } | AccessKind::AsyncLoad => addresses.redundant(self.probe.active),
            AccessKind::Store => addresses.duplicates(self.probe, 1..1 + 2 * stored),
            _ => Mask::NONE,
        };
        for warp in redundant.warps().filter(|_| kind == AccessKind::Store) {
            let has_one_writer = (self.probe.alive.0[warp] & !redundant.0[warp]).is_power_of_two();
            request.uniform_warps |= u8::from(has_one_writer) << warp;
        }
        let mut to_check = self.probe.active - redundant;
        while !to_check.is_empty() {
            addresses.list(to_check, access, runs);
            if let Probe { block, cluster: cluster @ [_, _, ..], .. } = *self.probe {
                runs.iter_mut().for_each(|run| run.address = resolve(self.work, block, cluster, run.address));
            }
            let mut done = 0;
            while done < runs.len() {
                done += self.access_object(request, runs, done, undefined, conflicts);
            }
            let needs_second_pass =
                !undefined.is_empty() || access.space == Space::Generic && runs.iter().any(Run::is_local);
            to_check = if needs_second_pass { std::mem::take(&mut redundant) } else { Mask::NONE };
            request.checks_races = false;
        }
        self.set_result_shadows(access, undefined);
        undefined.clear();
        self.grid.scratch = Some(scratch);
    }

    /// Handles the runs from `start` on that lie in one object, and returns their number. That is 0 if the first run
    /// had to be split into single lanes.
    #[inline(always)]
    fn access_object(
        &mut self,
        request: Request,
        runs: &mut Vec<Run>,
        start: usize,
        undefined: &mut Vec<(usize, u128)>,
        conflicts: &mut Vec<Conflict>,
    ) -> usize {
        let size = request.size;
        let first = runs[start];
        let rest = &runs[start..];
        if first.is_local() {
            let count = rest.iter().take_while(|run| run.is_local()).count();
            self.access_local(request, &rest[..count], undefined);
            return count;
        }
        let region = find(&mut self.shadow.regions, &mut self.block.shared, first.address, size);
        let fits = |region: &Region, run: &Run| {
            region.holds(run.address, run.count as usize * size) && run.address & (size as u64 - 1) == 0
        };
        let count = region.map_or(0, |region| rest.iter().take_while(|run| fits(region, run)).count());
        match count {
            0 if first.count == 1 => {
                // Where misalignment is allowed, what a misaligned store writes must not count as uninitialised.
                let region = find(&mut self.shadow.regions, &mut self.block.shared, first.address, size);
                if let Some(region) = region.filter(|_| request.kind == AccessKind::Store) {
                    let start = (first.address - region.base()) as usize;
                    region.definedness.iter_mut().for_each(|shadow| shadow.fill(start..start + size, true));
                }
                return 1;
            }
            // The lanes of the run may lie in neighbouring variables, so each is tried alone.
            0 => {
                let whole = [first];
                let singles = lanes(&whole, size).map(|(lane, address)| Run { lane: lane as u32, count: 1, address });
                runs.splice(start..=start, singles);
            }
            _ => {
                self.track_definedness(request, &rest[..count], undefined);
                if request.checks_races {
                    self.find_races(request, &rest[..count], conflicts);
                }
            }
        }
        count
    }

    /// Updates the undefined bits of the region that `runs` lie in, and adds those that are read to `undefined`.
    #[inline(always)]
    fn track_definedness(&mut self, request: Request, runs: &[Run], undefined: &mut Vec<(usize, u128)>) {
        let size = request.size;
        let first = runs[0].address;
        let Some(region) = find(&mut self.shadow.regions, &mut self.block.shared, first, size) else { return };
        let base = region.base();
        let mut undefined_store = None;
        let mut undefined_read = None;
        let reads = request.reads() && self.checks.definedness;
        if request.stores_defined && region.definedness.as_mut().is_none_or(Definedness::is_all_defined) {
            return;
        }
        match &mut region.definedness {
            // The memory has no shadow, but storing the result of a shuffle of an absent lane is still a finding.
            None => {
                let stores_undefined = |&lane: &usize| request.stored(self.probe, lane, 0) != 0;
                undefined_store = lanes(runs, size).map(|(lane, _)| lane).find(stores_undefined);
            }
            Some(shadow) => {
                for run in runs {
                    let start = (run.address - base) as usize;
                    let range = start..start + run.count as usize * size;
                    if request.stores_defined && (!reads || shadow.is_defined(range.clone())) {
                        if request.writes() && !reads {
                            shadow.fill(range, true);
                        }
                        continue;
                    }
                    for (lane, address) in lanes(std::slice::from_ref(run), size) {
                        let old = if reads { shadow.load((address - base) as usize, size) } else { 0 };
                        if old != 0 {
                            undefined_read.get_or_insert((lane, address));
                            undefined.push((lane, old));
                        }
                        if request.writes() {
                            let new = request.stored(self.probe, lane, old);
                            undefined_store = undefined_store.or((new != 0).then_some(lane));
                            shadow.store((address - base) as usize, size, new);
                        }
                    }
                }
            }
        }
        let start = region.start();
        let undefined_read = undefined_read.map(|(lane, address)| (lane, region.bytes(address)));
        if let Some((lane, bytes)) = undefined_read {
            self.note_undefined_read(lane, bytes, start);
        }
        if undefined_store.is_some() {
            self.note_undefined_store(undefined_store, [start]);
        }
    }

    /// Handles accesses to local memory, which cannot race.
    fn access_local(&mut self, request: Request, runs: &[Run], undefined: &mut Vec<(usize, u128)>) {
        let first_thread = self.probe.first_thread as usize;
        let size = request.size;
        let mut is_noted = false;
        for (lane, address) in lanes(runs, size) {
            let offset = address - LOCAL_WINDOW;
            let local = &mut self.block.local;
            let bits = if request.writes() {
                let bits = request.stored(self.probe, lane, 0);
                local.store(first_thread + lane, offset as usize, size, bits);
                bits
            } else if self.checks.definedness {
                local.load(first_thread + lane, offset as usize, size)
            } else {
                0
            };
            if bits == 0 {
                continue;
            }
            if !request.writes() {
                undefined.push((lane, bits));
            }
            if is_noted {
                continue;
            }
            is_noted = true;
            if request.writes() {
                self.note_undefined_store(None, (address & !3..address + size as u64).step_by(4));
            } else {
                self.note_undefined_read(lane, Bytes { object: Object::Local, offset }, address & !3);
            }
        }
    }

    /// Looks for races with the accesses of `runs`, which lie in one region.
    #[inline(always)]
    fn find_races(&mut self, request: Request, runs: &[Run], conflicts: &mut Vec<Conflict>) {
        let block = self.probe.block;
        let first_thread = self.probe.first_thread;
        let size = request.size;
        let space = address::specific(Space::Generic, runs[0].address).0;
        let accessor = self.accessor(runs[0].lane as usize);
        let bounds = self.block.order.bounds(&mut self.shadow.time, self.work, space, first_thread as usize / WARP);
        let time = &self.shadow.time;
        let BlockState { shared, order, copies, .. } = &mut *self.block;
        let Some(region) = find(&mut self.shadow.regions, shared, runs[0].address, size) else { return };
        let is_async = matches!(request.kind, AccessKind::AsyncLoad | AccessKind::AsyncStore);
        let when = if is_async { ShadowCell::at(ShadowCell::IN_FLIGHT) } else { time.cell_at(time.now()) };
        let cell = when.with_access(accessor.stack_id, request.writes(), request.scope(space));
        let base = region.base();
        region.record_use(self.work, || accessor, &mut self.grid.tally);
        region.history.enter_era(time.era());
        for run in runs {
            let offset = (run.address - base) as usize;
            let cell = cell.with_thread(first_thread + run.lane);
            let cell = cell.with_warp_uniform(request.uniform_warps >> (run.lane as usize / WARP) & 1 != 0);
            region.history.record_run(offset, size, run.count as usize, cell, &bounds, conflicts);
        }
        if is_async {
            let copies = &mut copies[usize::from(request.reads())];
            lanes(runs, size).for_each(|(lane, address)| copies.start(first_thread as usize + lane, address, size));
        }
        // Acquire before the conflicts are checked: a plain write may have cleared the flag, and the flag's own clock
        // orders that write.
        if let Some(scope) = request.scope(space).filter(|_| order.can_synchronize(&self.grid.release_clocks)) {
            // Legacy atomics and volatile loads acquire with no fence, as NVIDIA's own samples count on it.
            let acquires = !matches!(request.access.strength, Strength::Relaxed(_));
            let mut device =
                (scope == Scope::Device && space == Space::Global).then_some(&mut self.grid.release_clocks);
            for (lane, address) in lanes(runs, size) {
                // For each word, the address that the lane acquires through, and the address that it releases through.
                let mut words = [0, 4, 8, 12].map(|offset| ((address & !3) + offset, (address & !3) + offset));
                let mut count = size.div_ceil(4);
                if request.kind == AccessKind::Atomic(AtomicOp::MbarrierUpdate) {
                    let mut state = [0; 8];
                    let at = request.access.address(self.probe.at(0, lane));
                    self.probe.read_memory(lane, address::generic(request.access.space, at), &mut state);
                    let parity = Mbarrier(u64::from_le_bytes(state)).parity();
                    words[0] = (phase_word(address, parity ^ 1), phase_word(address, parity));
                    count = 1;
                }
                for &(acquired_word, released_word) in &words[..count] {
                    let thread = first_thread as usize + lane;
                    if self.probe.result_count() > 0 {
                        order.observe(thread, acquired_word, device.as_deref(), acquires);
                    }
                    if request.writes() {
                        order.release(thread, released_word, device.as_deref_mut());
                    }
                }
            }
        }
        RaceClassifier { time, work: self.work, block, order: Some(order), region }
            .check_conflicts(conflicts, &mut self.grid.tally);
    }

    fn set_result_shadows(&mut self, access: Access, undefined: &[(usize, u128)]) {
        let width = access.unit.registers().0.bits() as usize;
        for result in 0..self.probe.result_count() {
            self.set_shadow(result, undefined.iter().map(|&(lane, bits)| (lane, (bits >> (result * width)) as u64)));
        }
    }
}
