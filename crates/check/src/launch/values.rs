//! Undefined values: how they spread, where they are needed, and where they came from.

use std::convert::Infallible;

use foldhash::HashMap;
use lanescope_engine::{LANES, Probe};
use lanescope_ir::{Op, Space, address};
use lanescope_print::nvidia::{self, Call};

use super::Visit;
use super::access::find;
use super::cluster::resolve;
use crate::defect::Sort;
use crate::memory::User;
use crate::plan::rules::{self, Bits};
use crate::{Bytes, Defect, Key, Need, Object};

/// How many reads a finding names.
const MAX_READS: usize = 3;

/// The latest that each spot had to do with undefined bits.
#[derive(Default)]
pub struct Trail {
    readings: HashMap<u32, Reading>,
    absences: HashMap<u32, Absence>,
    /// The latest store of undefined bits to each region, and to each word of local memory.
    spoilers: HashMap<u64, u32>,
    /// For each spot that has been traced, the shuffle of an absent lane that leads to it, if one does.
    verdicts: HashMap<u32, Option<u32>>,
}

struct Reading {
    reader: User,
    bytes: Bytes,
    spoiler: Option<u32>,
}

pub struct Absence {
    pub reader: User,
    pub lane: u32,
    pub members: u32,
}

impl Trail {
    pub fn note_absence(&mut self, spot: u32, absence: Absence) {
        if self.absences.insert(spot, absence).is_none() {
            self.verdicts.clear();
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

pub fn spoil(probe: &mut Probe) {
    let spoilt =
        (1..probe.operand_count()).map(|operand| probe.nonzero(operand)).reduce(|a, b| a | b).unwrap_or_default();
    if spoilt.is_empty() && probe.nonzero(0).is_empty() {
        return probe.set_uniform(0, 0);
    }
    map_lanes(probe, |probe, lane| if spoilt.contains(lane) { u64::MAX } else { probe.at(0, lane) });
}

impl Visit<'_, '_, '_> {
    /// Sets a shadow, which is 0 in the lanes that are not listed.
    pub(super) fn give(&mut self, result: usize, undefined: impl Iterator<Item = (usize, u64)>) {
        let mut undefined = undefined.peekable();
        if undefined.peek().is_none() {
            return self.probe.set_uniform(result, 0);
        }
        let mut shadows = [0; LANES];
        undefined.for_each(|(lane, bits)| shadows[lane] = bits);
        self.probe.set(result, &shadows);
    }

    pub(super) fn note_reading(&mut self, lane: usize, bytes: Bytes, home: u64) {
        let reader = self.user(lane);
        let trail = &mut self.common.trail;
        trail.readings.insert(self.spot, Reading { reader, bytes, spoiler: trail.spoilers.get(&home).copied() });
    }

    /// Takes note of a store of undefined bits, with a lane if other threads can see it.
    pub(super) fn note_spoiling(&mut self, lane: Option<usize>, homes: impl IntoIterator<Item = u64>) {
        self.common.trail.spoilers.extend(homes.into_iter().map(|home| (home, self.spot)));
        lane.inspect(|&lane| _ = self.blame_absence(lane, 1));
    }

    pub(super) fn check_use(&mut self, need: Need) {
        let lanes = self.probe.nonzero(0);
        if !lanes.is_empty() {
            self.blame(lanes.first(), lanes.count(), need);
        }
    }

    /// Reports a shuffle of an absent lane, if one leads here.
    fn blame_absence(&mut self, lane: usize, count: u32) -> Option<()> {
        let Trail { readings, absences, verdicts, .. } = &mut self.common.trail;
        let shuffle = (!absences.is_empty()).then(|| {
            *verdicts.entry(self.spot).or_insert_with(|| {
                let mut found = None;
                self.plan.flow.trace(self.spot, |spot| {
                    found = found.or(absences.contains_key(&spot).then_some(spot));
                    readings.get(&spot)?.spoiler
                });
                found
            })
        })??;
        let user = self.user(lane);
        let Absence { reader, lane, members } = &self.common.trail.absences[&shuffle];
        let defect =
            || Defect::AbsentLane { reader: reader.actor(), lane: *lane, members: *members, user: user.actor() };
        self.common.tally.add(Key(Sort::AbsentLane, [reader.place(), 0]), count, defect);
        Some(())
    }

    fn blame(&mut self, lane: usize, count: u32, need: Need) {
        if self.blame_absence(lane, count).is_some() || !self.checks.definedness {
            return;
        }
        let user = self.user(lane);
        let readings = &self.common.trail.readings;
        self.common.tally.add(Key(Sort::Uninitialized, [user.place(), 0]), count, || {
            let mut reads = Vec::new();
            self.plan.flow.trace(self.spot, |spot| {
                let Reading { reader, bytes, spoiler } = readings.get(&spot)?;
                let is_copy = spoiler.is_some() && matches!(bytes.object, Object::Local);
                if !is_copy && reads.len() < MAX_READS {
                    reads.push((reader.actor(), bytes.clone()));
                }
                *spoiler
            });
            Defect::Uninitialized { user: user.actor(), need, reads }
        });
    }

    /// The undefined bits of one byte, with where it lies and its key among the spoilers.
    fn inspect(&mut self, lane: usize, address: u64) -> Option<(u8, Bytes, u64)> {
        if let (Space::Local, offset) = address::specific(Space::Generic, address) {
            let bits = self.block.stacks.load(self.probe.first_thread as usize + lane, offset as usize, 1);
            return (bits != 0).then_some((bits as u8, Bytes { object: Object::Local, offset }, address & !3));
        }
        let address = resolve(self.work, self.probe.block, self.probe.cluster, address);
        let region = find(&mut self.world.regions, &mut self.block.shared, address, 1)?;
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
                && let Some((bits, bytes, home)) = self.inspect(lane, address)
            {
                buffer[0] = buffer[0] & !bits | noise & bits;
                first.get_or_insert((bytes, home));
            }
            Ok::<_, Infallible>(1)
        };
        let Ok(_) = nvidia::vprintf(call, read, &mut text);
        (text, first)
    }

    /// Undefined bits decide the output if other values for them give another text.
    pub(super) fn check_print(&mut self) {
        for lane in self.probe.active.lanes() {
            if let (text, Some((bytes, home))) = self.print(lane, 0)
                && self.print(lane, u8::MAX).0 != text
            {
                self.note_reading(lane, bytes, home);
                self.blame(lane, 1, Need::Output);
            }
        }
    }
}
