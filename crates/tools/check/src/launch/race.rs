//! The race detector's verdict: whether two conflicting accesses are a data race.
//!
//! # Model
//!
//! Two accesses conflict if they share a byte and at least one writes. As in the PTX manual's memory consistency model,
//! they race unless one happens before the other, or both are strong (atomic, volatile or relaxed) at a scope that
//! includes both threads. The verdict follows from the synchronisation in a run, so the run need not go wrong.
//!
//! 1. `time.rs` gives each access a logical time, from which its launch and thread block follow.
//! 2. `memory/history.rs` keeps three earlier accesses for each word, and filters out the plainly ordered pairs.
//! 3. This module checks the rest, by `streams.rs` between stream operations and by `order.rs` within a launch.
//!
//! # Exemptions
//!
//! Some patterns are races by the manual, but are not reported. docs/guide/check.md lists them under "Races".
//!
//! | Pattern | Reason | Where |
//! |---|---|---|
//! | a plain read against a compare-and-swap | it starts a CAS loop, and a stale value costs one iteration | here |
//! | kernels in two streams that pass flags | clocks end at a launch, so the flags are trusted | here |
//! | a read of what the whole warp has just stored | the reader has stored the same value itself | here |
//! | a read, a shuffle or vote, then another lane's write | cooperative groups count on it | here |
//! | a shuffle or vote after one lane has acquired a flag | cooperative groups count on it | `order.rs` |
//! | lanes that fence together release each other's accesses | they do on a GPU | `order.rs` |
//! | a legacy atomic or a volatile load acquires with no fence | NVIDIA's samples count on it | `access.rs` |
//! | neighbouring lanes store one value in one instruction | either store leaves the same bytes | `access.rs` |
//!
//! # What is missed
//!
//! Races on paths that the run does not take, with accesses that `time.rs` or `memory/history.rs` has forgotten, and
//! with the host's own loads and stores.

use std::sync::Arc;

use lanescope_engine::{Verb, WARP};
use lanescope_ir::{AtomicOp, Scope};

use super::cluster::CLUSTER_SHADOW_BASE;
use super::order::{Epoch, HappensBefore};
use crate::defect::{DefectKind, Tally};
use crate::memory::history::{Conflict, ShadowCell};
use crate::memory::{Accessor, Region};
use crate::plan::{AccessKind, Event};
use crate::time::Time;
use crate::{Defect, Key, Object, RaceKind, StreamOp};

/// Judges conflicts in one region, whose new accesses are all by one thread block or one memcpy.
pub struct RaceClassifier<'a> {
    pub time: &'a Time,
    pub work: &'a Arc<StreamOp>,
    pub block: u64,
    /// `None` for a memcpy or a memset.
    pub order: Option<&'a HappensBefore>,
    pub region: &'a Region,
}

fn access_kind(work: &StreamOp, cell: ShadowCell) -> Option<AccessKind> {
    if let Event::Access(_, kind) = work.plan()?.event_at(cell.stack_id())? { Some(kind) } else { None }
}

impl RaceClassifier<'_> {
    /// Empties `conflicts`, and adds the races among them to `tally`.
    /// Drains `conflicts`, and adds those that are races to `tally`.
    #[inline]
    pub fn check_conflicts(&self, conflicts: &mut Vec<Conflict>, tally: &mut Tally) {
        conflicts.drain(..).for_each(|conflict| _ = self.check_conflict(conflict, tally));
    }

    fn check_conflict(&self, Conflict { old, new, offset }: Conflict, tally: &mut Tally) -> Option<()> {
        let (work, block) = match self.region.object {
            // Outside a cluster, only the running block can have touched its shared memory.
            Object::Shared(_) if self.region.start() < CLUSTER_SHADOW_BASE => (self.work, self.block),
            // An access whose time slice has been forgotten counts as ordered.
            _ => {
                let slice = self.time.slice_at(self.time.era() + old.time())?;
                (&slice.work, slice.block)
            }
        };
        let kind = self.classify(work, block, old, new)?;
        let parties = [(work, block, old), (self.work, self.block, new)];
        // Exempt: a compare-and-swap loop starts with a plain read, and a stale value only costs it an iteration.
        let is_swap = |&(work, _, cell): &(&Arc<StreamOp>, u64, ShadowCell)| {
            access_kind(work, cell) == Some(AccessKind::Atomic(AtomicOp::CompareExchange))
        };
        if old.writes() != new.writes() && kind != RaceKind::Scope && parties.iter().any(is_swap) {
            return None;
        }
        let accessors = parties.map(|(work, block, cell)| {
            (Accessor { work: Arc::clone(work), block, thread: cell.thread(), stack_id: cell.stack_id() }, cell)
        });
        let mut places = accessors.each_ref().map(|(accessor, _)| accessor.place());
        places.sort_unstable();
        tally.add(Key(DefectKind::Race, places), 1, || {
            let accesses = accessors.map(|(accessor, cell)| match access_kind(&accessor.work, cell) {
                Some(AccessKind::Atomic(_)) => (accessor.actor(), Verb::Atomic),
                _ => (accessor.actor(), if cell.writes() { Verb::Write } else { Verb::Read }),
            });
            Defect::Race { accesses, bytes: self.region.bytes(self.region.base() + offset as u64), kind }
        });
        Some(())
    }

    /// Classifies the race between `old`, which `block` of `work` made, and `new`. Returns `None` if happens-before
    /// orders them, if both are strong at a scope that includes both threads, or if an exemption applies.
    fn classify(&self, work: &Arc<StreamOp>, block: u64, old: ShadowCell, new: ShadowCell) -> Option<RaceKind> {
        let scope = old.common_scope(new);
        if !Arc::ptr_eq(work, self.work) {
            if work.is_ordered_with(self.work) {
                return None;
            }
            if scope != Some(Scope::Device) {
                return Some(RaceKind::Streams);
            }
            // Exempt from now on: the kernels pass flags, and vector clocks do not reach from one launch to another.
            let polls = |work: &StreamOp| work.plan().is_some_and(|plan| plan.polls);
            if polls(work) || polls(self.work) {
                work.pair_with(self.work);
            }
            return None;
        }
        if old.time() == ShadowCell::IN_FLIGHT && scope != Some(Scope::Device) {
            // An async copy that is padded with zeros comes as several writes, which do not race with each other.
            let is_one_copy =
                new.time() == ShadowCell::IN_FLIGHT && old.thread() == new.thread() && old.writes() && new.writes();
            if is_one_copy {
                return None;
            }
            let is_mma = access_kind(work, old) == Some(AccessKind::AsyncLoad);
            return Some(if is_mma { RaceKind::AsyncMma } else { RaceKind::Pending });
        }
        let old_time = self.time.era() + old.time();
        let old_warp = old.thread() as usize / WARP;
        let earlier = Epoch { block, thread: old.thread(), time: old_time };
        match scope {
            Some(scope) if scope == Scope::Device || block == self.block => None,
            _ if self.order?.precedes(earlier, new.thread()) => None,
            Some(_) => Some(RaceKind::Scope),
            None if block != self.block => Some(RaceKind::Blocks),
            None if old_warp != new.thread() as usize / WARP => Some(RaceKind::Warps),
            // Exempt: a read after a store that the whole warp made, since the reader stored that value itself.
            None if old.writes() => (new.writes() || !old.is_warp_uniform()).then_some(RaceKind::Lanes),
            // Exempt: a write after a read, with a shuffle or a vote in between. Cooperative groups count on it.
            None => (old_time >= self.order?.last_shuffle[old_warp]).then_some(RaceKind::Lanes),
        }
    }
}
