//! Undefined values: how they propagate, where they are used, and where they came from.

use std::convert::Infallible;

use foldhash::HashMap;
use lanescope_engine::{LANES, Probe};
use lanescope_ir::{Op, Space, address};
use lanescope_print::nvidia::{self, Call};

use super::ProbeContext;
use super::access::find;
use super::cluster::resolve;
use crate::defect::DefectKind;
use crate::memory::Accessor;
use crate::plan::rules::{self, Bits};
use crate::{Bytes, Defect, Key, Need, Object};

/// How many reads a finding names.
const MAX_READS: usize = 3;

/// Where undefined bits came from: the latest such event at each probe, by probe id.
#[derive(Default)]
pub struct Origins {
    undefined_reads: HashMap<u32, UndefinedRead>,
    absent_reads: HashMap<u32, AbsentRead>,
    /// The probe of the latest store of undefined bits to each region, by its start, and to each word of local memory.
    undefined_stores: HashMap<u64, u32>,
    /// A cache: for each probe that has been traced, the shuffle of an absent lane that flows into it, if any.
    traced_shuffles: HashMap<u32, Option<u32>>,
}

/// A load of undefined bits.
struct UndefinedRead {
    reader: Accessor,
    bytes: Bytes,
    /// The probe of the store that put the bits there, if they were not undefined from the start.
    stored_by: Option<u32>,
}

/// A shuffle that read `lane`, which took no part in it.
pub struct AbsentRead {
    pub reader: Accessor,
    pub lane: u32,
    pub members: u32,
}

impl Origins {
    pub fn note_absent_read(&mut self, probe_id: u32, read: AbsentRead) {
        if self.absent_reads.insert(probe_id, read).is_none() {
            self.traced_shuffles.clear();
        }
    }
}

fn map_lanes(probe: &mut Probe, rule: impl Fn(&Probe, usize) -> u64) {
    let mut results = [0; LANES];
    probe.active.lanes().for_each(|lane| results[lane] = rule(probe, lane));
    probe.set(0, &results);
}

pub fn apply_rule(probe: &mut Probe, op: Op) {
    let count = probe.operand_count() / 2;
    if (0..count).all(|operand| probe.nonzero(operand).is_empty()) {
        return probe.set_uniform(0, 0);
    }
    map_lanes(probe, |probe, lane| {
        let bits = |at| Bits { undefined: probe.at(at, lane), value: probe.at(count + at, lane) };
        rules::undefined(op, std::array::from_fn(|at| if at < count { bits(at) } else { Bits::default() }))
    });
}

/// Handles [`Event::Poison`](crate::plan::Event::Poison).
pub fn poison(probe: &mut Probe) {
    let poisoned =
        (1..probe.operand_count()).map(|operand| probe.nonzero(operand)).reduce(|a, b| a | b).unwrap_or_default();
    if poisoned.is_empty() && probe.nonzero(0).is_empty() {
        return probe.set_uniform(0, 0);
    }
    map_lanes(probe, |probe, lane| if poisoned.contains(lane) { u64::MAX } else { probe.at(0, lane) });
}

impl ProbeContext<'_, '_, '_> {
    /// Sets the shadow register `result` to the listed bits, and to 0 in all other lanes.
    pub(super) fn set_shadow(&mut self, result: usize, undefined: impl Iterator<Item = (usize, u64)>) {
        let mut undefined = undefined.peekable();
        if undefined.peek().is_none() {
            return self.probe.set_uniform(result, 0);
        }
        let mut shadows = [0; LANES];
        undefined.for_each(|(lane, bits)| shadows[lane] = bits);
        self.probe.set(result, &shadows);
    }

    pub(super) fn note_undefined_read(&mut self, lane: usize, bytes: Bytes, key: u64) {
        let reader = self.accessor(lane);
        let origins = &mut self.grid.origins;
        origins.undefined_reads.insert(
            self.probe_id,
            UndefinedRead { reader, bytes, stored_by: origins.undefined_stores.get(&key).copied() },
        );
    }

    /// Records a store of undefined bits. `lane` is given if other threads can see the store.
    pub(super) fn note_undefined_store(&mut self, lane: Option<usize>, keys: impl IntoIterator<Item = u64>) {
        self.grid.origins.undefined_stores.extend(keys.into_iter().map(|key| (key, self.probe_id)));
        if let Some(lane) = lane {
            self.report_absent_lane(lane, 1);
        }
    }

    pub(super) fn check_use(&mut self, need: Need) {
        let lanes = self.probe.nonzero(0);
        if !lanes.is_empty() {
            self.report_use(lanes.first(), lanes.count(), need);
        }
    }

    /// Reports a shuffle of an absent lane, if one flows into this probe. Returns `Some` if so.
    fn report_absent_lane(&mut self, lane: usize, count: u32) -> Option<()> {
        let Origins { undefined_reads, absent_reads, traced_shuffles, .. } = &mut self.grid.origins;
        if absent_reads.is_empty() {
            return None;
        }
        let shuffle = (*traced_shuffles.entry(self.probe_id).or_insert_with(|| {
            let mut found = None;
            self.plan.flow.trace(self.probe_id, |probe_id| {
                found = found.or(absent_reads.contains_key(&probe_id).then_some(probe_id));
                undefined_reads.get(&probe_id)?.stored_by
            });
            found
        }))?;
        let user = self.accessor(lane);
        let AbsentRead { reader, lane, members } = &self.grid.origins.absent_reads[&shuffle];
        let defect =
            || Defect::AbsentLane { reader: reader.actor(), lane: *lane, members: *members, user: user.actor() };
        self.grid.tally.add(Key(DefectKind::AbsentLane, [reader.place(), 0]), count, defect);
        Some(())
    }

    /// Reports a use of undefined bits by `count` lanes, of which `lane` is the first.
    fn report_use(&mut self, lane: usize, count: u32, need: Need) {
        if self.report_absent_lane(lane, count).is_some() || !self.checks.definedness {
            return;
        }
        let user = self.accessor(lane);
        let undefined_reads = &self.grid.origins.undefined_reads;
        self.grid.tally.add(Key(DefectKind::Uninitialized, [user.place(), 0]), count, || {
            let mut reads = Vec::new();
            self.plan.flow.trace(self.probe_id, |probe_id| {
                let UndefinedRead { reader, bytes, stored_by } = undefined_reads.get(&probe_id)?;
                let is_copy = stored_by.is_some() && matches!(bytes.object, Object::Local);
                if !is_copy && reads.len() < MAX_READS {
                    reads.push((reader.actor(), bytes.clone()));
                }
                *stored_by
            });
            Defect::Uninitialized { user: user.actor(), need, reads }
        });
    }

    /// If the byte at `address` has undefined bits: the bits, the byte's object, and its key in
    /// `Origins::undefined_stores`.
    fn inspect(&mut self, lane: usize, address: u64) -> Option<(u8, Bytes, u64)> {
        if let (Space::Local, offset) = address::specific(Space::Generic, address) {
            let bits = self.block.local.load(self.probe.first_thread as usize + lane, offset as usize, 1);
            return (bits != 0).then_some((bits as u8, Bytes { object: Object::Local, offset }, address & !3));
        }
        let address = resolve(self.work, self.probe.block, self.probe.cluster, address);
        let region = find(&mut self.shadow.regions, &mut self.block.shared, address, 1)?;
        let bits = region.definedness.as_ref()?.load((address - region.base()) as usize, 1);
        (bits != 0).then(|| (bits as u8, region.bytes(address), region.start()))
    }

    /// The text of a `printf` with `noise` in place of the undefined bits, and the first byte that has any.
    fn print(&mut self, lane: usize, noise: u8) -> (Vec<u8>, Option<(Bytes, u64)>) {
        let call =
            Call { format: self.probe.at(0, lane), arguments: self.probe.at(1, lane), stores: nvidia::Stores::UNKNOWN };
        let mut text = Vec::new();
        let mut first = None;
        let read = |address, buffer: &mut [u8]| {
            buffer[0] = 0;
            if self.probe.read_memory(lane, address, &mut buffer[..1]) > 0
                && let Some((bits, bytes, key)) = self.inspect(lane, address)
            {
                buffer[0] = buffer[0] & !bits | noise & bits;
                first.get_or_insert((bytes, key));
            }
            Ok::<_, Infallible>(1)
        };
        let Ok(_) = nvidia::vprintf(call, read, &mut text);
        (text, first)
    }

    /// Undefined bits decide the output if other values for them give another text.
    pub(super) fn check_print(&mut self) {
        for lane in self.probe.active.lanes() {
            if let (text, Some((bytes, key))) = self.print(lane, 0)
                && self.print(lane, u8::MAX).0 != text
            {
                self.note_undefined_read(lane, bytes, key);
                self.report_use(lane, 1, Need::Output);
            }
        }
    }
}
