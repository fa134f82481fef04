//! Shadow memory, kept for each allocation and each shared variable.

pub mod definedness;
pub mod history;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use definedness::Definedness;
use history::History;
use lanescope_engine::{Extent, FREED_REMEMBERED, Kind};

use crate::defect::{DefectKind, Tally};
use crate::plan::StackId;
use crate::{Actor, Bytes, Defect, Found, Key, Object, Origin, Record, StreamOp, StreamPosition};

const PAGE: usize = 4096;
/// The widest access. A shadow starts at a multiple of it, so that no aligned access straddles two pages.
const ALIGNMENT: u64 = 16;

/// Splits `range` at page boundaries. Yields each page's index, and the range within the page.
#[inline(always)]
fn pieces(Range { start, end }: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (start / PAGE..end.div_ceil(PAGE))
        .map(move |page| (page, start.saturating_sub(page * PAGE)..(end - page * PAGE).min(PAGE)))
}

/// Up to 16 bytes as one little-endian number.
#[inline(always)]
pub fn gather(bytes: &[u8]) -> u128 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte)),
    }
}

/// The shadow of one allocation or shared variable.
pub struct Region {
    pub object: Object,
    /// The generic addresses of the object's first byte and of the byte after its last.
    start: u64,
    end: u64,
    /// `None` for memory that always counts as defined, because the host can write it unseen.
    pub definedness: Option<Definedness>,
    pub history: History,
    /// The position of a stream-ordered allocation.
    usable_after: Option<StreamPosition>,
    /// The uses that no later use is ordered after, which are at most one for each stream.
    accessors: Vec<Accessor>,
}

/// A compact [`Actor`], whose call stack is still an id.
#[derive(Clone)]
pub struct Accessor {
    pub work: Arc<StreamOp>,
    pub block: u64,
    pub thread: u32,
    pub stack_id: StackId,
}

impl Accessor {
    pub fn actor(&self) -> Actor {
        let calls = self.work.plan().map(|plan| plan.calls(self.stack_id)).unwrap_or_default();
        Actor { work: Arc::clone(&self.work), block: self.block, thread: self.thread, calls }
    }

    /// A number that identifies the access's location in the program, for a [`Key`].
    pub fn place(&self) -> u64 {
        self.work
            .plan()
            .map_or_else(|| self.work.position.trace.fingerprint(), |plan| plan.id << 32 | u64::from(self.stack_id))
    }
}

impl Region {
    pub fn new(object: Object, start: u64, size: u64, starts_undefined: bool) -> Self {
        let length = (start % ALIGNMENT + size) as usize;
        let definedness = starts_undefined.then(|| Definedness::undefined(length));
        let history = History::new(length);
        let accessors = Vec::new();
        Region { object, start, end: start + size, definedness, history, usable_after: None, accessors }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, size: usize) -> bool {
        address >= self.start && address.saturating_add(size as u64) <= self.end
    }

    /// The address of the shadow's first byte.
    #[inline(always)]
    pub fn base(&self) -> u64 {
        self.start / ALIGNMENT * ALIGNMENT
    }

    pub fn bytes(&self, address: u64) -> Bytes {
        Bytes { object: self.object.clone(), offset: address - self.start }
    }

    /// Records a use by `work`, and checks that it is ordered after a stream-ordered allocation.
    #[inline]
    pub fn record_use(&mut self, work: &Arc<StreamOp>, accessor: impl FnOnce() -> Accessor, tally: &mut Tally) {
        if self.accessors.last().is_some_and(|last| Arc::ptr_eq(&last.work, work)) {
            return;
        }
        let accessor = accessor();
        if let (Some(usable_after), Object::Global(record)) = (&self.usable_after, &self.object)
            && !usable_after.precedes(&work.position)
        {
            outside_lifetime(&accessor, record, tally);
        }
        self.accessors.retain(|other| !other.work.position.precedes(&work.position));
        self.accessors.push(accessor);
    }
}

fn outside_lifetime(accessor: &Accessor, record: &Arc<Record>, tally: &mut Tally) {
    let key = Key(DefectKind::OutsideLifetime, [accessor.place(), record.freed_at.is_some().into()]);
    tally.add(key, 1, || Defect::OutsideLifetime { user: accessor.actor(), record: Arc::clone(record) });
}

/// The shadows of global memory and of the shared memory of clusters, by address.
#[derive(Default)]
pub struct Regions {
    live: BTreeMap<u64, Region>,
    /// The most recently freed comes first.
    freed: VecDeque<Arc<Record>>,
}

impl Regions {
    pub fn insert(&mut self, extent: Extent, allocated_at: Origin) {
        let Extent { address, size, kind, .. } = extent;
        let object = Object::Global(Arc::new(Record { extent, allocated_at, freed_at: None }));
        self.live.insert(address, Region::new(object, address, size, matches!(kind, Kind::Device | Kind::Heap)));
    }

    /// Adds the shadow of shared memory that several thread blocks can reach.
    pub fn insert_shared(&mut self, region: Region) {
        self.live.insert(region.start, region);
    }

    /// Removes the shadows of shared memory that start in `range`.
    pub fn remove_shared(&mut self, range: Range<u64>) {
        let starts: Vec<u64> = self.live.range(range).map(|(&start, _)| start).collect();
        starts.iter().for_each(|start| _ = self.live.remove(start));
    }

    pub fn set_stream_ordered(&mut self, address: u64, position: StreamPosition) {
        self.live.entry(address).and_modify(|region| region.usable_after = Some(position));
    }

    pub fn remove(&mut self, address: u64, freed_at: Origin, position: Option<&StreamPosition>) -> Vec<Found> {
        let Some(Region { object: Object::Global(record), accessors, .. }) = self.live.remove(&address) else {
            return Vec::new();
        };
        let extent = Extent { freed: true, ..record.extent.clone() };
        let record = Arc::new(Record { extent, allocated_at: record.allocated_at.clone(), freed_at: Some(freed_at) });
        let mut tally = Tally::default();
        let late = accessors
            .iter()
            .filter(|accessor| position.is_some_and(|position| !accessor.work.position.precedes(position)));
        late.for_each(|accessor| outside_lifetime(accessor, &record, &mut tally));
        self.freed.truncate(FREED_REMEMBERED);
        self.freed.push_front(record);
        tally.take()
    }

    pub fn record(&self, address: u64) -> Option<Arc<Record>> {
        match self.live.get(&address) {
            Some(Region { object: Object::Global(record), .. }) => Some(record),
            _ => self.freed.iter().find(|record| record.extent.address == address),
        }
        .cloned()
    }

    pub fn find(&mut self, address: u64, size: usize) -> Option<&mut Region> {
        let (_, region) = self.live.range_mut(..=address).next_back()?;
        region.holds(address, size).then_some(region)
    }
}
