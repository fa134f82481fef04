//! Pools that the program divides by itself, and describes through NVTX's memory API.
//!
//! The program declares and frees pieces when it calls the API, while the work that it has queued runs later. So each
//! piece has a lifetime in the order of the API calls, and an operation may use the pieces that existed when it was queued.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::bytes::{ByteSet, PAGE, pages};
use super::footprint::{Site, SiteBytes};
use crate::defect::{DefectKind, Tally};
use crate::operation::Accessor;
use crate::{Checker, Defect, Key, Operation, StreamPosition};

/// How many freed pieces each pool remembers. An operation that was queued before more frees than that is not checked.
const FREED_PIECES: usize = 4096;
/// How many removed pools are kept, for the operations that were queued before.
const REMOVED_POOLS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolId(pub u64);

/// A call of the program's allocator.
pub enum PoolChange {
    /// The pool's bytes are no longer restricted.
    Remove(PoolId),
    /// Frees all pieces.
    Reset(PoolId),
    /// Without a pool, the piece goes into the smallest pool that holds it.
    Allocate(Option<PoolId>, Range<u64>),
    /// Gives a new end to the piece that has this start.
    Resize(Range<u64>),
    /// Frees the piece that starts at this address.
    Free(u64),
}

/// Times are the `number` of the latest [`StreamPosition`].
struct Piece {
    addresses: Range<u64>,
    allocated_at: u64,
}

struct Pool {
    addresses: Range<u64>,
    /// Operations up to this time are not checked.
    known_after: u64,
    /// By their starts.
    pieces: BTreeMap<u64, Piece>,
    /// Each with the time of its free. The most recently freed comes first.
    freed: VecDeque<(Piece, u64)>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The offsets of the `addresses` that lie in `page`, if any do.
fn within(page: u64, addresses: &Range<u64>) -> Option<Range<usize>> {
    let first = page * PAGE as u64;
    let Range { start, end } = overlap(addresses, &(first..first + PAGE as u64));
    (start < end).then(|| (start - first) as usize..(end - first) as usize)
}

impl Pool {
    fn free(&mut self, start: u64, now: u64) {
        self.pieces.remove(&start).into_iter().for_each(|piece| self.freed.push_front((piece, now)));
        for (_, freed_at) in self.freed.drain(FREED_PIECES.min(self.freed.len())..) {
            self.known_after = self.known_after.max(freed_at);
        }
    }

    fn allocate(&mut self, addresses: Range<u64>, now: u64) {
        let overlapped = self.pieces.range(..addresses.end).rev().map(|(_, piece)| &piece.addresses);
        let stale: Vec<_> = overlapped.take_while(|old| old.end > addresses.start).map(|old| old.start).collect();
        stale.into_iter().for_each(|start| self.free(start, now));
        self.pieces.insert(addresses.start, Piece { addresses, allocated_at: now });
    }

    /// The pieces that the operation at `position` may use. Live ones are left out unless they overlap `near`.
    fn pieces_for(&self, position: &StreamPosition, near: Range<u64>) -> impl Iterator<Item = &Range<u64>> {
        let live = self.pieces.range(..near.end).rev().map(|(_, piece)| piece);
        let live = live.take_while(move |piece| piece.addresses.end > near.start);
        // A forked position gets its number only when its parent runs, which may be after the free.
        let freed = self.freed.iter().take_while(|(_, freed_at)| *freed_at >= position.number || position.is_forked());
        let all = live.chain(freed.map(|(piece, _)| piece));
        all.filter(|piece| piece.allocated_at < position.number).map(|piece| &piece.addresses)
    }

    /// Reports the bytes of `page` that `sites` have touched outside all pieces.
    fn check(&self, page: u64, work: &Arc<Operation>, sites: &[SiteBytes], tally: &mut Tally) {
        let position = &work.position;
        let Some(own) = within(page, &self.addresses).filter(|_| position.number > self.known_after) else { return };
        let start = page * PAGE as u64;
        let mut unallocated = ByteSet::of(own);
        let pieces = self.pieces_for(position, start..start + PAGE as u64);
        pieces.filter_map(|piece| within(page, piece)).for_each(|bytes| unallocated.remove(bytes));
        for SiteBytes { site, bytes } in sites {
            let stray = bytes.intersection(&unallocated);
            let Some(first) = stray.first() else { continue };
            let address = start + first as u64;
            let user = Accessor::in_any_thread(work, site.stack_id);
            tally.add(Key(DefectKind::OutsidePiece, [user.place(), 0]), stray.count().div_ceil(4), || {
                let distance = |piece: &&Range<u64>| {
                    piece.start.saturating_sub(address).max((address + 1).saturating_sub(piece.end))
                };
                let mut freed = self.freed.iter().filter(|(_, freed_at)| *freed_at < position.number);
                let freed =
                    freed.find(|(piece, _)| piece.addresses.contains(&address)).map(|(piece, _)| &piece.addresses);
                // Just past a live piece, an overflow is likelier than a stale pointer, whatever lay there before.
                let nearest = self.pieces_for(position, self.addresses.clone()).min_by_key(distance);
                let freed =
                    freed.filter(|freed| nearest.is_none_or(|piece| piece.end != address || freed.start == address));
                Defect::OutsidePiece {
                    user: user.actor(),
                    verb: site.class.verb,
                    address,
                    pool: self.addresses.clone(),
                    piece: freed.or(nearest).cloned(),
                    is_freed: freed.is_some(),
                }
            });
        }
    }
}

#[derive(Default)]
pub struct Pools {
    pools: BTreeMap<PoolId, Pool>,
    /// Each with the time of its removal. The most recently removed comes first.
    removed: VecDeque<(Pool, u64)>,
    last_id: u64,
}

impl Pools {
    fn smallest(&mut self, is_wanted: impl Fn(&Pool) -> bool) -> Option<&mut Pool> {
        self.pools
            .values_mut()
            .filter(|pool| is_wanted(pool))
            .min_by_key(|pool| pool.addresses.end - pool.addresses.start)
    }

    fn change(&mut self, change: PoolChange, now: u64) -> Option<()> {
        match change {
            PoolChange::Remove(id) => {
                self.removed.push_front((self.pools.remove(&id)?, now));
                self.removed.truncate(REMOVED_POOLS);
            }
            PoolChange::Reset(id) => {
                let pool = self.pools.get_mut(&id)?;
                while let Some((&start, _)) = pool.pieces.first_key_value() {
                    pool.free(start, now);
                }
            }
            PoolChange::Allocate(_, piece) if piece.is_empty() => {}
            PoolChange::Allocate(Some(id), piece) => self.pools.get_mut(&id)?.allocate(piece, now),
            PoolChange::Allocate(None, piece) => {
                self.smallest(|pool| pool.addresses.contains(&piece.start))?.allocate(piece, now);
            }
            PoolChange::Resize(piece) => {
                let pool = self.smallest(|pool| pool.pieces.contains_key(&piece.start))?;
                pool.free(piece.start, now);
                pool.allocate(piece, now);
            }
            PoolChange::Free(start) => self.smallest(|pool| pool.pieces.contains_key(&start))?.free(start, now),
        }
        Some(())
    }

    /// Forgets the pools in an allocation that has been freed.
    pub fn forget(&mut self, addresses: Range<u64>) {
        self.pools.retain(|_, pool| !addresses.contains(&pool.addresses.start));
    }

    /// The pools that had not been removed when `work` was queued.
    fn for_work(&self, work: &Operation) -> impl Iterator<Item = &Pool> {
        let removed = self.removed.iter().take_while(|(_, removed_at)| *removed_at >= work.position.number);
        self.pools.values().chain(removed.map(|(pool, _)| pool))
    }

    /// Checks one page of a launch's footprint.
    pub fn check(&self, page: u64, work: &Arc<Operation>, sites: &[SiteBytes], tally: &mut Tally) {
        self.for_work(work).for_each(|pool| pool.check(page, work, sites, tally));
    }

    /// Checks one side of a transfer. Allocators clear or save their pools whole, so that is allowed.
    pub fn check_transfer(&self, work: &Arc<Operation>, addresses: Range<u64>, site: Site, tally: &mut Tally) {
        for pool in self.for_work(work) {
            let touched = overlap(&pool.addresses, &addresses);
            if !touched.is_empty() && touched != pool.addresses {
                for (page, bytes) in pages(touched) {
                    pool.check(page, work, &[SiteBytes { site, bytes: ByteSet::of(bytes) }], tally);
                }
            }
        }
    }
}

impl Checker {
    /// Declares a pool. Work that is queued from now on may use only its pieces.
    pub fn add_pool(&self, addresses: Range<u64>) -> PoolId {
        let known_after = self.streams().last_number();
        let pools = &mut self.regions.lock().pools;
        pools.last_id += 1;
        let id = PoolId(pools.last_id);
        pools.pools.insert(id, Pool { addresses, known_after, pieces: BTreeMap::new(), freed: VecDeque::new() });
        id
    }

    /// Does nothing if the pool or the piece is not known.
    pub fn change_pool(&self, change: PoolChange) {
        let now = self.streams().last_number();
        self.regions.lock().pools.change(change, now);
    }
}
