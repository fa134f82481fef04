//! Undefined values: where they are used, and where they came from.
//!
//! A shadow has no room for an origin. Instead each probe remembers whether undefined bits have ever come out of it,
//! and a finding follows the plan's data flow backwards through those probes.

use std::convert::Infallible;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use lanescope_engine::LANES;
use lanescope_ir::{Space, address};
use lanescope_print::nvidia::{self, Call};

use super::ProbeContext;
use super::cluster::resolve;
use crate::defect::DefectKind;
use crate::operation::Accessor;
use crate::plan::Flow;
use crate::{Actor, Bytes, Computation, Defect, Key, Need, Object};

/// How many reads a finding names.
const MAX_READS: usize = 3;

/// Where undefined bits came from: the first such event at each probe, by probe id.
#[derive(Default)]
pub struct Origins {
    undefined_reads: HashMap<u32, UndefinedRead>,
    absent_reads: HashMap<u32, AbsentRead>,
    /// The probes at which arithmetic has given an undefined result.
    arithmetic: HashSet<u32>,
    /// The probe of the latest store of undefined bits to each region, by its start, and to each word of local memory.
    undefined_stores: HashMap<u64, u32>,
    /// A cache of the traces from each probe, which any new event empties.
    traces: HashMap<u32, Arc<Trace>>,
    /// The computation that each store has put in global memory.
    computations: HashMap<u32, Arc<Computation>>,
    /// The pages of pinned or managed memory that have been searched for the host's writes.
    pub noticed_pages: HashSet<u64>,
}

/// A load of undefined bits.
struct UndefinedRead {
    reader: Accessor,
    bytes: Bytes,
    /// The probe of the store that put the bits there, if this launch did.
    stored_by: Option<u32>,
    /// The arithmetic that gave the bits, if they are in global memory.
    computation: Option<Arc<Computation>>,
}

/// A shuffle that read `lane`, which took no part in it.
pub struct AbsentRead {
    pub reader: Accessor,
    pub lane: u32,
    pub members: u32,
}

/// What flows into one probe.
#[derive(Default)]
struct Trace {
    /// The nearest reads, and last the one that is furthest back.
    reads: Vec<(Actor, Bytes)>,
    /// The probe of a shuffle of an absent lane.
    absent_read: Option<u32>,
    has_arithmetic: bool,
}

impl Origins {
    pub fn note_absent_read(&mut self, probe_id: u32, read: AbsentRead) {
        if self.absent_reads.insert(probe_id, read).is_none() {
            self.traces.clear();
        }
    }

    pub fn note_arithmetic(&mut self, probe_id: u32) {
        if self.arithmetic.insert(probe_id) {
            self.traces.clear();
        }
    }

    /// Records a store of undefined bits to the memory that has these keys in `undefined_stores`.
    pub fn note_store(&mut self, probe_id: u32, keys: impl IntoIterator<Item = u64>) {
        self.undefined_stores.extend(keys.into_iter().map(|key| (key, probe_id)));
    }

    fn trace(&mut self, flow: &Flow, start: u32) -> Arc<Trace> {
        let Origins { undefined_reads, absent_reads, arithmetic, traces, .. } = self;
        Arc::clone(traces.entry(start).or_insert_with(|| {
            let mut trace = Trace::default();
            let mut inherited = None;
            flow.trace(start, |probe_id| {
                trace.absent_read = trace.absent_read.or(absent_reads.contains_key(&probe_id).then_some(probe_id));
                trace.has_arithmetic |= arithmetic.contains(&probe_id);
                let UndefinedRead { reader, bytes, stored_by, computation } = undefined_reads.get(&probe_id)?;
                inherited = computation.as_ref().or(inherited);
                let is_spill = stored_by.is_some() && matches!(bytes.object, Object::Local);
                if !is_spill {
                    trace.add_read((reader.actor(), bytes.clone()));
                }
                *stored_by
            });
            trace.has_arithmetic |= inherited.is_some();
            inherited.and_then(|it| it.reads.last()).into_iter().for_each(|read| trace.add_read(read.clone()));
            Arc::new(trace)
        }))
    }

    /// The computation behind the undefined bits that `store` takes from the region at `key` to global memory.
    pub fn computation_in(&mut self, flow: &Flow, key: u64, store: &Accessor) -> Option<Arc<Computation>> {
        let probe_id = *self.undefined_stores.get(&key)?;
        self.computation(flow, probe_id, || store.clone())
    }

    /// The computation behind the undefined bits that a probe stores, unless they are only copies.
    fn computation(
        &mut self,
        flow: &Flow,
        probe_id: u32,
        store: impl FnOnce() -> Accessor,
    ) -> Option<Arc<Computation>> {
        let trace = self.trace(flow, probe_id);
        (trace.has_arithmetic && trace.absent_read.is_none()).then(|| {
            Arc::clone(self.computations.entry(probe_id).or_insert_with(|| {
                let store = store();
                Arc::new(Computation { reads: trace.reads.clone(), store: store.actor(), place: store.place() })
            }))
        })
    }
}

impl Trace {
    fn add_read(&mut self, read: (Actor, Bytes)) {
        self.reads.truncate(MAX_READS - 1);
        self.reads.push(read);
    }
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

    pub(super) fn note_undefined_read(
        &mut self,
        lane: usize,
        bytes: Bytes,
        key: u64,
        computation: Option<Arc<Computation>>,
    ) {
        let reader = self.accessor(lane);
        let Origins { undefined_reads, undefined_stores, traces, .. } = &mut self.view.grid.origins;
        let stored_by = undefined_stores.get(&key).copied();
        let tells_more = |known: &UndefinedRead| {
            known.stored_by.is_none() && stored_by.is_some() || known.computation.is_none() && computation.is_some()
        };
        match undefined_reads.get_mut(&self.probe_id) {
            Some(known) if !tells_more(known) => return,
            Some(known) => {
                known.stored_by = known.stored_by.or(stored_by);
                known.computation = known.computation.take().or(computation);
            }
            None => _ = undefined_reads.insert(self.probe_id, UndefinedRead { reader, bytes, stored_by, computation }),
        }
        traces.clear();
    }

    /// Handles stores of undefined bits, each with its lane and address, to the region that starts at `key`.
    pub(super) fn store_undefined(&mut self, key: u64, stores: &[(usize, u64)], size: usize) {
        let (first_lane, first_address) = stores[0];
        self.view.grid.origins.note_store(self.probe_id, [key]);
        self.report_absent_lane(first_lane, 1);
        let store = self.accessor(first_lane);
        let view = &mut self.view;
        let Some(region) = view.shadows.find(first_address, size).filter(|region| region.kind().is_some()) else {
            return;
        };
        let computation = view.grid.origins.computation(&view.launch.plan.flow, self.probe_id, || store);
        for &(_, address) in stores {
            region.set_computation(address..address + size as u64, computation.as_ref());
        }
        if let Some(computation) = computation.filter(|_| region.is_on_host()) {
            let key = Key(DefectKind::UndefinedResult, [computation.place, 0]);
            let bytes = region.bytes(first_address);
            view.grid.tally.add(key, stores.len() as u32, || Defect::UndefinedResult {
                computation,
                bytes,
                copy: None,
            });
        }
    }

    pub(super) fn check_use(&mut self, need: Need) {
        let lanes = self.probe.nonzero(0);
        if !lanes.is_empty() {
            self.report_use(lanes.first(), lanes.count(), need);
        }
    }

    /// Reports a shuffle of an absent lane, if one flows into this probe. Returns whether one does.
    fn report_absent_lane(&mut self, lane: usize, count: u32) -> bool {
        let trace = self.view.grid.origins.trace(&self.view.launch.plan.flow, self.probe_id);
        let Some(shuffle) = trace.absent_read else { return false };
        let user = self.accessor(lane);
        let AbsentRead { reader, lane, members } = &self.view.grid.origins.absent_reads[&shuffle];
        let defect =
            || Defect::AbsentLane { reader: reader.actor(), lane: *lane, members: *members, user: user.actor() };
        self.view.grid.tally.add(Key(DefectKind::AbsentLane, [reader.place(), 0]), count, defect);
        true
    }

    /// Reports a use of undefined bits by `count` lanes, of which `lane` is the first.
    pub(super) fn report_use(&mut self, lane: usize, count: u32, need: Need) {
        if self.report_absent_lane(lane, count) || !self.view.checks.definedness {
            return;
        }
        let user = self.accessor(lane);
        let trace = self.view.grid.origins.trace(&self.view.launch.plan.flow, self.probe_id);
        // Thrust's set operations compare keys past the end of their tile, and then drop the outcome.
        let is_from_shared = matches!(trace.reads.last(), Some((_, Bytes { object: Object::Shared(_), .. })));
        if self.view.launch.plan.is_from_cccl && need == Need::Branch && is_from_shared {
            return;
        }
        let defect = || Defect::Uninitialized { user: user.actor(), need, reads: trace.reads.clone() };
        self.view.grid.tally.add(Key(DefectKind::Uninitialized, [user.place(), 0]), count, defect);
    }

    /// If the byte at `address` has undefined bits: the bits, the byte's object, and its key in
    /// `Origins::undefined_stores`.
    fn inspect(&mut self, lane: usize, address: u64) -> Option<(u8, Bytes, u64)> {
        if let (Space::Local, offset) = address::specific(Space::Generic, address) {
            let bits = self.view.block.local.load(self.probe.first_thread as usize + lane, offset as usize, 1);
            return (bits != 0).then_some((bits as u8, Bytes { object: Object::Local, offset }, address & !3));
        }
        let address = resolve(self.probe.block, self.probe.cluster, address);
        self.view.notice_host_writes(std::iter::once(address), 1);
        let region = self.view.shadows.find(address, 1)?;
        let bits = region.definedness.as_ref()?.load(region.offset(address), 1);
        (bits != 0).then(|| (bits as u8, region.bytes(address), region.range.start))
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
                self.note_undefined_read(lane, bytes, key, None);
                self.report_use(lane, 1, Need::Output);
            }
        }
    }
}
