//! Loads, stores, atomics and asynchronous copies.
//!
//! An access that is going to fault is passed over, since the engine will report it.

use lanescope_engine::{Mask, Probe, WARP};
use lanescope_ir::address::{self, LOCAL_WINDOW};
use lanescope_ir::{Access, AtomicOp, Mbarrier, Scope, Space, Strength};

use super::cluster::{phase_word, resolve};
use super::runs::{Bases, Run, lanes};
use super::{Block, Inquiry, Visit};
use crate::memory::definedness::Definedness;
use crate::memory::history::{Stamp, Suspect};
use crate::memory::{Region, Regions};
use crate::plan::Motive;
use crate::plan::rules::{self, Bits};
use crate::{Bytes, Object};

/// Buffers that are kept from one access to the next.
#[derive(Default)]
pub struct Scratch {
    bases: Bases,
    runs: Vec<Run>,
    suspects: Vec<Suspect>,
    /// The lanes that have read undefined bits, with those.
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
    motive: Motive,
    size: usize,
    /// All that it stores is defined.
    is_clean: bool,
    seeks_races: bool,
    /// A bit for each warp whose lanes all store one value to one place.
    unisons: u8,
}

impl Request {
    fn reads(self) -> bool {
        matches!(self.motive, Motive::Load { .. } | Motive::DeferredLoad | Motive::Atomic(_))
    }

    fn writes(self) -> bool {
        !matches!(self.motive, Motive::Load { .. } | Motive::DeferredLoad)
    }

    /// For whom it is indivisible.
    fn scope(self, space: Space) -> Option<Scope> {
        match self.access.strength {
            Strength::Weak => None,
            // Code that counts on a warp's lockstep passes its data this way, where a flag is only tested.
            Strength::Volatile if space == Space::Shared && self.motive == (Motive::Load { is_test: false }) => None,
            Strength::Volatile => Some(Scope::Device),
            Strength::Legacy(scope) | Strength::Relaxed(scope) => Some(scope),
        }
    }

    /// The undefined bits that a lane leaves in memory that had `old` ones.
    #[inline(always)]
    fn stored(self, probe: &Probe, lane: usize, old: u128) -> u128 {
        let (class, count) = self.access.unit.registers();
        let bits = match self.motive {
            Motive::Atomic(op) if count == 1 && (old != 0 || !self.is_clean) => {
                let operand = Bits { undefined: probe.at(1, lane), value: probe.at(2, lane) };
                rules::after_atomic(op, old as u64, operand).into()
            }
            _ if self.is_clean => return 0,
            _ => (1..=count).rev().fold(0, |bits, at| bits << class.bits() | u128::from(probe.at(at, lane))),
        };
        bits & u128::MAX >> (128 - 8 * self.size)
    }
}

impl Visit<'_, '_, '_> {
    #[inline(always)]
    pub(super) fn access(&mut self, access: Access, motive: Motive) {
        let stored = (self.probe.operand_count() - 2) / 2;
        let is_clean = (1..=stored).all(|shadow| self.probe.uniform(shadow) == Some(0));
        let size = access.unit.size() as usize;
        let seeks_races = self.checks.races;
        let mut request = Request { access, motive, size, is_clean, seeks_races, unisons: 0 };
        let mut scratch = self.common.scratch.take().unwrap_or_default();
        let Scratch { bases, runs, suspects, undefined } = &mut *scratch;
        bases.read(self.probe);
        // Of many lanes that do the same, one or two stand for the rest, unless it turns out to differ for each.
        let mut echoes = match motive {
            _ if access.is_coherent() || access.space == Space::Local => Mask::NONE,
            Motive::Load { .. } | Motive::DeferredLoad => bases.echoes(self.probe.active),
            Motive::Store => bases.duplicates(self.probe, 1..1 + 2 * stored),
            _ => Mask::NONE,
        };
        for warp in echoes.warps().filter(|_| motive == Motive::Store) {
            request.unisons |= u8::from((self.probe.alive.0[warp] & !echoes.0[warp]).is_power_of_two()) << warp;
        }
        let mut chosen = self.probe.active - echoes;
        while !chosen.is_empty() {
            bases.list(chosen, access, runs);
            if let Probe { block, cluster: cluster @ [_, _, ..], .. } = *self.probe {
                runs.iter_mut().for_each(|run| run.address = resolve(self.work, block, cluster, run.address));
            }
            let mut done = 0;
            while done < runs.len() {
                done += self.access_object(request, runs, done, undefined, suspects);
            }
            let differs = !undefined.is_empty() || access.space == Space::Generic && runs.iter().any(Run::is_local);
            chosen = if differs { std::mem::take(&mut echoes) } else { Mask::NONE };
            request.seeks_races = false;
        }
        self.give_shadows(access, undefined);
        undefined.clear();
        self.common.scratch = Some(scratch);
    }

    /// Handles the runs from `start` on that lie in one object, and says how many that is.
    #[inline(always)]
    fn access_object(
        &mut self,
        request: Request,
        runs: &mut Vec<Run>,
        start: usize,
        undefined: &mut Vec<(usize, u128)>,
        suspects: &mut Vec<Suspect>,
    ) -> usize {
        let size = request.size;
        let first = runs[start];
        let rest = &runs[start..];
        if first.is_local() {
            let count = rest.iter().take_while(|run| run.is_local()).count();
            self.access_stacks(request, &rest[..count], undefined);
            return count;
        }
        let region = find(&mut self.world.regions, &mut self.block.shared, first.address, size);
        let fits = |region: &Region, run: &Run| {
            region.holds(run.address, run.count as usize * size) && run.address & (size as u64 - 1) == 0
        };
        let count = region.map_or(0, |region| rest.iter().take_while(|run| fits(region, run)).count());
        match count {
            0 if first.count == 1 => {
                // Where misalignment is allowed, what such a store writes must not count as uninitialised.
                let region = find(&mut self.world.regions, &mut self.block.shared, first.address, size);
                if let Some(region) = region.filter(|_| request.motive == Motive::Store) {
                    let start = (first.address - region.base()) as usize;
                    region.definedness.iter_mut().for_each(|shadow| shadow.fill(start..start + size, true));
                }
                return 1;
            }
            // Its lanes may have chosen between neighbouring variables.
            0 => {
                let whole = [first];
                let singles = lanes(&whole, size).map(|(lane, address)| Run { lane: lane as u32, count: 1, address });
                runs.splice(start..=start, singles);
            }
            _ => {
                self.follow_definedness(request, &rest[..count], undefined);
                if request.seeks_races {
                    self.search(request, &rest[..count], suspects);
                }
            }
        }
        count
    }

    #[inline(always)]
    fn follow_definedness(&mut self, request: Request, runs: &[Run], undefined: &mut Vec<(usize, u128)>) {
        let size = request.size;
        let first = runs[0].address;
        let Some(region) = find(&mut self.world.regions, &mut self.block.shared, first, size) else { return };
        let base = region.base();
        let mut spoiler = None;
        let mut reading = None;
        let reads = request.reads() && self.checks.definedness;
        if request.is_clean && region.definedness.as_mut().is_none_or(Definedness::is_whole) {
            return;
        }
        match &mut region.definedness {
            None => spoiler = lanes(runs, size).map(|it| it.0).find(|&lane| request.stored(self.probe, lane, 0) != 0),
            Some(shadow) => {
                for run in runs {
                    let start = (run.address - base) as usize;
                    let range = start..start + run.count as usize * size;
                    if request.is_clean && (!reads || shadow.covers(range.clone())) {
                        if request.writes() && !reads {
                            shadow.fill(range, true);
                        }
                        continue;
                    }
                    for (lane, address) in lanes(std::slice::from_ref(run), size) {
                        let old = if reads { shadow.load((address - base) as usize, size) } else { 0 };
                        if old != 0 {
                            reading.get_or_insert((lane, address));
                            undefined.push((lane, old));
                        }
                        if request.writes() {
                            let new = request.stored(self.probe, lane, old);
                            spoiler = spoiler.or((new != 0).then_some(lane));
                            shadow.store((address - base) as usize, size, new);
                        }
                    }
                }
            }
        }
        let start = region.start();
        let reading = reading.map(|(lane, address)| (lane, region.bytes(address)));
        if let Some((lane, bytes)) = reading {
            self.note_reading(lane, bytes, start);
        }
        if spoiler.is_some() {
            self.note_spoiling(spoiler, [start]);
        }
    }

    fn access_stacks(&mut self, request: Request, runs: &[Run], undefined: &mut Vec<(usize, u128)>) {
        let first_thread = self.probe.first_thread as usize;
        let size = request.size;
        let mut is_noted = false;
        for (lane, address) in lanes(runs, size) {
            let offset = address - LOCAL_WINDOW;
            let stacks = &mut self.block.stacks;
            let bits = if request.writes() {
                let bits = request.stored(self.probe, lane, 0);
                stacks.store(first_thread + lane, offset as usize, size, bits);
                bits
            } else {
                if self.checks.definedness { stacks.load(first_thread + lane, offset as usize, size) } else { 0 }
            };
            if bits == 0 {
                continue;
            }
            undefined.extend((!request.writes()).then_some((lane, bits)));
            match std::mem::replace(&mut is_noted, true) {
                true => {}
                false if request.writes() => self.note_spoiling(None, (address & !3..address + size as u64).step_by(4)),
                false => self.note_reading(lane, Bytes { object: Object::Local, offset }, address & !3),
            }
        }
    }

    /// Looks for races with the accesses of `runs`, which lie in one region.
    #[inline(always)]
    fn search(&mut self, request: Request, runs: &[Run], suspects: &mut Vec<Suspect>) {
        let block = self.probe.block;
        let first_thread = self.probe.first_thread;
        let size = request.size;
        let space = address::specific(Space::Generic, runs[0].address).0;
        let user = self.user(runs[0].lane as usize);
        let horizon = self.block.order.horizon(&mut self.world.time, self.work, space, first_thread as usize / WARP);
        let time = &self.world.time;
        let Block { shared, order, copies, .. } = &mut *self.block;
        let Some(region) = find(&mut self.world.regions, shared, runs[0].address, size) else { return };
        let is_deferred = matches!(request.motive, Motive::DeferredLoad | Motive::DeferredStore);
        let when = if is_deferred { Stamp::at(Stamp::NEVER) } else { time.stamp(time.now()) };
        let stamp = when.of(user.site, request.writes(), request.scope(space));
        let base = region.base();
        region.admit(self.work, || user, &mut self.common.tally);
        region.history.enter(time.era());
        for run in runs {
            let offset = (run.address - base) as usize;
            let stamp = stamp.by(first_thread + run.lane);
            let stamp = stamp.in_unison(request.unisons >> (run.lane as usize / WARP) & 1 != 0);
            region.history.record_run(offset, size, run.count as usize, stamp, &horizon, suspects);
        }
        if is_deferred {
            let copies = &mut copies[usize::from(request.reads())];
            lanes(runs, size).for_each(|(lane, address)| copies.start(first_thread as usize + lane, address, size));
        }
        // A flag may have been cleared with a plain write, which what it carries puts in order.
        if let Some(scope) = request.scope(space).filter(|_| order.has_news(&self.common.flags)) {
            let acquires = !matches!(request.access.strength, Strength::Relaxed(_));
            let mut device = (scope == Scope::Device && space == Space::Global).then_some(&mut self.common.flags);
            for (lane, address) in lanes(runs, size) {
                // For each word, the one that it learns through and the one that it tells through.
                let mut words = [0, 4, 8, 12].map(|offset| ((address & !3) + offset, (address & !3) + offset));
                let mut count = size.div_ceil(4);
                if request.motive == Motive::Atomic(AtomicOp::MbarrierUpdate) {
                    let mut state = [0; 8];
                    let at = request.access.address(self.probe.at(0, lane));
                    self.probe.read_memory(lane, address::generic(request.access.space, at), &mut state);
                    let parity = Mbarrier(u64::from_le_bytes(state)).parity();
                    words[0] = (phase_word(address, parity ^ 1), phase_word(address, parity));
                    count = 1;
                }
                for &(heard, told) in &words[..count] {
                    let thread = first_thread as usize + lane;
                    if self.probe.result_count() > 0 {
                        order.observe(thread, heard, device.as_deref(), acquires);
                    }
                    if request.writes() {
                        order.publish(thread, told, device.as_deref_mut());
                    }
                }
            }
        }
        Inquiry { time, work: self.work, block, order: Some(order), region }.judge(suspects, &mut self.common.tally);
    }

    fn give_shadows(&mut self, access: Access, undefined: &[(usize, u128)]) {
        let width = access.unit.registers().0.bits() as usize;
        for result in 0..self.probe.result_count() {
            self.give(result, undefined.iter().map(|&(lane, bits)| (lane, (bits >> (result * width)) as u64)));
        }
    }
}
