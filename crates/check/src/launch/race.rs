//! Decides whether two conflicting accesses are a race.

use std::sync::Arc;

use lanescope_engine::{Verb, WARP};
use lanescope_ir::{AtomicOp, Scope};

use super::cluster::MOVED;
use super::order::Order;
use crate::defect::{Sort, Tally};
use crate::memory::history::{Stamp, Suspect};
use crate::memory::{Region, User};
use crate::plan::{Event, Motive};
use crate::time::Time;
use crate::{Defect, Key, Object, RaceKind, StreamOp};

/// Who makes the new accesses, and where.
pub struct Inquiry<'a> {
    pub time: &'a Time,
    pub work: &'a Arc<StreamOp>,
    pub block: u64,
    /// A copy has none.
    pub order: Option<&'a Order>,
    pub region: &'a Region,
}

fn motive(work: &StreamOp, stamp: Stamp) -> Option<Motive> {
    if let Event::Access(_, motive) = work.plan()?.event_at(stamp.site())? { Some(motive) } else { None }
}

impl Inquiry<'_> {
    #[inline]
    pub fn judge(&self, suspects: &mut Vec<Suspect>, tally: &mut Tally) {
        suspects.drain(..).for_each(|suspect| _ = self.judge_one(suspect, tally));
    }

    fn judge_one(&self, Suspect { old, new, offset }: Suspect, tally: &mut Tally) -> Option<()> {
        let (work, block) = match self.region.object {
            Object::Shared(_) if self.region.start() < MOVED => (self.work, self.block),
            _ => self.time.period_at(self.time.era() + old.time()).map(|period| (&period.work, period.block))?,
        };
        let gap = self.gap(work, block, old, new)?;
        let parties = [(work, block, old), (self.work, self.block, new)];
        // A loop of compare-and-swap starts with a plain read, and a stale one only costs it a round.
        let is_swap = |&(work, _, stamp): &(&Arc<StreamOp>, u64, Stamp)| {
            motive(work, stamp) == Some(Motive::Atomic(AtomicOp::CompareExchange))
        };
        if old.writes() != new.writes() && gap != RaceKind::Scope && parties.iter().any(is_swap) {
            return None;
        }
        let users = parties.map(|(work, block, stamp)| {
            (User { work: Arc::clone(work), block, thread: stamp.thread(), site: stamp.site() }, stamp)
        });
        let mut places = users.each_ref().map(|(user, _)| user.place());
        places.sort_unstable();
        tally.add(Key(Sort::Race, places), 1, || {
            let accesses = users.map(|(user, stamp)| match motive(&user.work, stamp) {
                Some(Motive::Atomic(_)) => (user.actor(), Verb::Atomic),
                _ => (user.actor(), if stamp.writes() { Verb::Write } else { Verb::Read }),
            });
            Defect::Race { accesses, bytes: self.region.bytes(self.region.base() + offset as u64), kind: gap }
        });
        Some(())
    }

    /// What lies between the two, if they are neither in order nor both indivisible.
    fn gap(&self, work: &Arc<StreamOp>, block: u64, old: Stamp, new: Stamp) -> Option<RaceKind> {
        let scope = old.common_scope(new);
        if !Arc::ptr_eq(work, self.work) {
            if work.is_ordered_with(self.work) {
                return None;
            }
            if scope == Some(Scope::Device) && [work, self.work].iter().any(|it| it.plan().is_some_and(|it| it.polls)) {
                work.pair_with(self.work);
            }
            return (scope != Some(Scope::Device)).then_some(RaceKind::Streams);
        }
        if old.time() == Stamp::NEVER && scope != Some(Scope::Device) {
            // A copy that is filled up with zeros comes as several writes.
            let is_one_copy =
                new.time() == Stamp::NEVER && old.thread() == new.thread() && old.writes() && new.writes();
            return (!is_one_copy).then_some(if motive(work, old) == Some(Motive::DeferredLoad) {
                RaceKind::AsyncMma
            } else {
                RaceKind::Pending
            });
        }
        let earlier = (block, old.thread(), self.time.era() + old.time());
        match scope {
            Some(scope) if scope == Scope::Device || block == self.block => None,
            _ if self.order?.precedes(earlier, new.thread()) => None,
            Some(_) => Some(RaceKind::Scope),
            None if block != self.block => Some(RaceKind::Blocks),
            None if old.thread() as usize / WARP != new.thread() as usize / WARP => Some(RaceKind::Warps),
            None if old.writes() => (new.writes() || !old.is_in_unison()).then_some(RaceKind::Lanes),
            None => (earlier.2 >= self.order?.exchanges[old.thread() as usize / WARP]).then_some(RaceKind::Lanes),
        }
    }
}
