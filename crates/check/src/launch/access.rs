//! Loads, stores, atomics and asynchronous copies.
//!
//! An access that is going to fault is passed over, since the engine will report it.

use std::collections::VecDeque;

use lanescope_engine::{LANES, Probe, WARP};
use lanescope_ir::address::{self, LOCAL_WINDOW};
use lanescope_ir::{Access, Scope, Space, Strength};

use super::{Block, Inquiry, Visit};
use crate::memory::history::{Horizon, Stamp, Suspect};
use crate::memory::{Region, Regions};
use crate::plan::Motive;
use crate::plan::rules::{self, Bits};
use crate::{Bytes, Object};

#[derive(Clone, Copy)]
struct Lane {
    index: u32,
    /// Its neighbours on both sides read the same, and stand for it in the search for races.
    is_echo: bool,
    /// Generic.
    address: u64,
}

/// Buffers that are kept from one access to the next.
#[derive(Default)]
pub struct Scratch {
    lanes: Vec<Lane>,
    suspects: Vec<Suspect>,
    /// The lanes that have read undefined bits, with those.
    undefined: Vec<(usize, u128)>,
}

/// For each thread, the number of batches that it has committed, and its copies in flight.
#[derive(Default)]
pub struct Copies(Vec<(u64, VecDeque<Copy>)>);

struct Copy {
    batch: u64,
    address: u64,
    size: usize,
}

impl Copies {
    pub fn have_landed(&self) -> bool {
        self.0.iter().all(|(_, copies)| copies.is_empty())
    }

    fn of(&mut self, thread: usize) -> &mut (u64, VecDeque<Copy>) {
        self.0.resize_with(self.0.len().max(thread + 1), Default::default);
        &mut self.0[thread]
    }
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
}

impl Request {
    fn reads(self) -> bool {
        matches!(self.motive, Motive::Load { .. } | Motive::Atomic(_))
    }

    fn writes(self) -> bool {
        !matches!(self.motive, Motive::Load { .. })
    }

    /// For whom it is indivisible.
    fn scope(self, space: Space) -> Option<Scope> {
        match self.access.strength {
            Strength::Weak => None,
            // Code that counts on a warp's lockstep passes its data this way, where a flag is only tested.
            Strength::Volatile if space == Space::Shared && self.motive == (Motive::Load { is_test: false }) => None,
            Strength::Volatile => Some(Scope::Device),
            Strength::Classic(scope) | Strength::Relaxed(scope) => Some(scope),
        }
    }

    /// The undefined bits that a lane leaves in memory that had `old` ones.
    #[inline(always)]
    fn stored(self, probe: &Probe, lane: usize, old: u128) -> u128 {
        let (class, count) = self.access.unit.registers();
        let bits = match self.motive {
            Motive::Atomic(op) if old != 0 || !self.is_clean => {
                let operand = Bits { undefined: probe.at(1, lane), value: probe.at(2, lane) };
                rules::after_atomic(op, old as u64, operand).into()
            }
            _ if self.is_clean => return 0,
            _ => {
                (1..=count).rev().fold(0, |bits, at| bits << class.ones().count_ones() | u128::from(probe.at(at, lane)))
            }
        };
        bits & u128::MAX >> (128 - 8 * self.size)
    }
}

fn list_lanes(probe: &Probe, request: Request, lanes: &mut Vec<Lane>) {
    let (mut bases, Request { access, .. }) = ([0; LANES], request);
    probe.read(0, &mut bases);
    let (rows, window) = (bases.as_chunks::<WARP>().0, address::generic(access.space, 0));
    let can_echo = !request.writes() && !access.is_coherent();
    let (last, mut previous) = (probe.active.last() / WARP, None);
    lanes.clear();
    for warp in probe.active.warps() {
        let (row, active) = (&rows[warp], probe.active.0[warp]);
        let repeats = (1..WARP).fold(0, |set, lane| set | u32::from(row[lane] == row[lane - 1]) << lane);
        let repeats = repeats & active & active << 1;
        let is_repeated = previous.replace((row, active)) == Some((row, active)) && warp != last;
        let echoes = if is_repeated { u32::MAX } else { repeats & repeats >> 1 };
        lanes.extend(lanescope_engine::bits(active).map(|lane| Lane {
            index: (warp * WARP + lane) as u32,
            is_echo: can_echo && echoes >> lane & 1 != 0,
            address: access.address(row[lane]).wrapping_add(window),
        }));
    }
}

impl Visit<'_, '_, '_> {
    pub(super) fn access(&mut self, access: Access, motive: Motive) {
        let shadows = if let Motive::Atomic(_) = motive { 1..2 } else { 1..self.probe.operand_count() - 1 };
        let is_clean = shadows.into_iter().all(|operand| self.probe.uniform(operand) == Some(0));
        let request = Request { access, motive, size: access.unit.size() as usize, is_clean };
        let mut scratch = std::mem::take(&mut self.common.scratch);
        let mut lanes = std::mem::take(&mut scratch.lanes);
        list_lanes(self.probe, request, &mut lanes);
        let mut rest = &lanes[..];
        while !rest.is_empty() {
            let count = match request.size {
                4 => self.access_run(Request { size: 4, ..request }, rest, &mut scratch),
                _ => self.access_run(request, rest, &mut scratch),
            };
            rest = &rest[count..];
        }
        self.give_shadows(access, &scratch.undefined);
        scratch.undefined.clear();
        self.common.scratch = Scratch { lanes, ..scratch };
    }

    /// Handles the first of `lanes` that lie in one object, and says how many that is.
    #[inline(always)]
    fn access_run(&mut self, request: Request, lanes: &[Lane], scratch: &mut Scratch) -> usize {
        let (Request { size, .. }, first) = (request, lanes[0].address);
        let space = address::specific(Space::Generic, first).0;
        let run =
            |holds: &dyn Fn(u64) -> bool| lanes.iter().position(|lane| !holds(lane.address)).unwrap_or(lanes.len());
        if space == Space::Local {
            let count = run(&|address| address::specific(Space::Generic, address).0 == space);
            self.access_stacks(request, &lanes[..count], scratch);
            return count;
        }
        let Some(region) = find(&mut self.world.regions, &mut self.block.shared, first, size) else { return 1 };
        let fits = |lane: &Lane| region.holds(lane.address, size) && lane.address & (size as u64 - 1) == 0;
        let lanes = &lanes[..lanes.iter().position(|lane| !fits(lane)).unwrap_or(lanes.len())];
        if lanes.is_empty() {
            return 1;
        }

        let (base, before, mut spoiler) = (region.base(), scratch.undefined.len(), None);
        let mut reading = None;
        for &Lane { index, address, .. } in lanes {
            let (lane, offset) = (index as usize, (address - base) as usize);
            let Some(shadow) = &mut region.definedness else {
                spoiler = spoiler.or((request.writes() && request.stored(self.probe, lane, 0) != 0).then_some(lane));
                if request.is_clean { break } else { continue }
            };
            let old = if request.reads() && self.checks.definedness { shadow.load(offset, size) } else { 0 };
            if old != 0 {
                reading.get_or_insert(address);
                scratch.undefined.push((lane, old));
            }
            if request.writes() {
                let new = request.stored(self.probe, lane, old);
                spoiler = spoiler.or((new != 0).then_some(lane));
                shadow.store(offset, size, new);
            }
        }
        let (start, reading) = (region.start(), reading.map(|address| region.bytes(address)));
        if let Some(bytes) = reading {
            self.note_reading(scratch.undefined[before].0, bytes, start);
        }
        if let Some(lane) = spoiler {
            self.note_spoiling(Some(lane), [start]);
        }
        if self.checks.races {
            self.search(request, space, lanes, &mut scratch.suspects);
        }
        lanes.len()
    }

    fn access_stacks(&mut self, request: Request, lanes: &[Lane], scratch: &mut Scratch) {
        let (first_thread, size) = (self.probe.first_thread as usize, request.size);
        let mut is_noted = false;
        for &Lane { index, address, .. } in lanes {
            let (lane, offset, stacks) = (index as usize, address - LOCAL_WINDOW, &mut self.block.stacks);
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
            scratch.undefined.extend((!request.writes()).then_some((lane, bits)));
            match std::mem::replace(&mut is_noted, true) {
                true => {}
                false if request.writes() => self.note_spoiling(None, (address & !3..address + size as u64).step_by(4)),
                false => self.note_reading(lane, Bytes { object: Object::Local, offset }, address & !3),
            }
        }
    }

    /// Looks for races with the accesses of `lanes`, which lie in one region.
    #[inline(always)]
    fn search(&mut self, request: Request, space: Space, lanes: &[Lane], suspects: &mut Vec<Suspect>) {
        let (block, first_thread, size) = (self.probe.block, self.probe.first_thread, request.size);
        let (user, horizon) = (self.user(lanes[0].index as usize), self.horizon(space));
        let (time, Block { shared, order, copies, .. }) = (&self.world.time, &mut *self.block);
        let Some(region) = find(&mut self.world.regions, shared, lanes[0].address, size) else { return };
        let is_deferred = request.motive == Motive::DeferredStore;
        let when = if is_deferred { Stamp::at(Stamp::NEVER) } else { time.stamp(time.now()) };
        let (stamp, base) = (when.of(user.site, request.writes(), request.scope(space)), region.base());
        region.admit(self.work, user, &mut self.common.tally);
        region.history.enter(time.era());
        for lane in lanes.iter().filter(|lane| !lane.is_echo) {
            let stamp = stamp.by(first_thread + lane.index);
            region.history.record((lane.address - base) as usize, size, stamp, &horizon, suspects);
        }
        for &Lane { index, address, .. } in lanes.iter().take_while(|_| is_deferred) {
            let (batch, copies) = copies.of((first_thread + index) as usize);
            copies.push_back(Copy { batch: *batch, address, size });
        }
        // A flag may have been cleared with a plain write, which what it carries puts in order.
        if let Some(scope) = request.scope(space).filter(|_| order.has_news(&self.common.flags)) {
            let acquires = !matches!(request.access.strength, Strength::Relaxed(_));
            let mut device = (scope == Scope::Device && space == Space::Global).then_some(&mut self.common.flags);
            for &Lane { index, address, .. } in lanes {
                for word in (address & !3..address + size as u64).step_by(4) {
                    let thread = (first_thread + index) as usize;
                    if self.probe.result_count() > 0 {
                        order.observe(thread, word, device.as_deref(), acquires);
                    }
                    if request.writes() {
                        order.publish(thread, word, device.as_deref_mut());
                    }
                }
            }
        }
        Inquiry { time, work: self.work, block, order: Some(order), region }.judge(suspects, &mut self.common.tally);
    }

    fn horizon(&mut self, space: Space) -> Horizon {
        let (time, order) = (&mut self.world.time, &self.block.order);
        let (settled, own, atomic) = match space {
            Space::Shared => (order.floor, 0, Some(Scope::Block)),
            _ => {
                let own = time.enter(self.work, self.probe.block);
                (self.work.settled, own, time.is_alone(self.work).then_some(Scope::Device))
            }
        };
        let floors = &order.warp_floors[self.probe.first_thread as usize / WARP..];
        let [settled, own, block] = [settled, own, order.floor].map(|floor| time.stamp(floor));
        Horizon { settled, own, block, warps: std::array::from_fn(|warp| time.stamp(floors[warp])), atomic }
    }

    fn give_shadows(&mut self, access: Access, undefined: &[(usize, u128)]) {
        let width = access.unit.registers().0.ones().count_ones() as usize;
        for result in 0..self.probe.result_count() {
            self.give(result, undefined.iter().map(|&(lane, bits)| (lane, (bits >> (result * width)) as u64)));
        }
    }

    pub(super) fn commit_copies(&mut self) {
        self.threads().for_each(|thread| self.block.copies.of(thread).0 += 1);
    }

    pub(super) fn await_copies(&mut self, pending: u32) {
        let now = self.world.time.stamp(self.world.time.now());
        for thread in self.threads() {
            let (batches, copies) = self.block.copies.of(thread);
            let due = copies.partition_point(|copy| copy.batch + u64::from(pending) < *batches);
            for Copy { address, size, .. } in copies.drain(..due) {
                if let Some(region) = find(&mut self.world.regions, &mut self.block.shared, address, size) {
                    region.history.complete((address - region.base()) as usize, size, thread as u32, now);
                }
            }
        }
    }
}
