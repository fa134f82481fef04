//! Races between operations: each footprint is compared with those that earlier operations have left in a page.
//!
//! An earlier access is forgotten only when a later one [covers](AccessClass::covers) it, so any number of readers and
//! any age are fine. The order between two operations does not depend on which of them ran first.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::bytes::ByteSet;
use super::footprint::SiteBytes;
use crate::Operation;
use crate::class::AccessClass;
use crate::clock::VectorClock;
use crate::operation::Accessor;

/// Past this many entries in a page, the older half is merged by stream and instruction. That keeps a loop of launches
/// that each touch other bytes from taking quadratic time.
const MANY_ENTRIES: usize = 64;

/// What one instruction of one operation has touched in a page.
pub struct Entry {
    pub accessor: Accessor,
    pub class: AccessClass,
    /// The operations that happen before these accesses.
    clock: VectorClock,
    /// `None` for the whole page.
    bytes: Option<Box<ByteSet>>,
}

impl Entry {
    pub fn bytes(&self) -> &ByteSet {
        self.bytes.as_deref().unwrap_or(&ByteSet::FULL)
    }

    fn bytes_mut(&mut self) -> &mut ByteSet {
        self.bytes.get_or_insert_with(|| Box::new(ByteSet::FULL))
    }

    /// Removes some bytes, and says whether any are left.
    fn subtract(&mut self, bytes: &ByteSet) -> bool {
        if *bytes == ByteSet::FULL {
            return false;
        }
        self.bytes_mut().subtract(bytes);
        !self.bytes().is_empty()
    }
}

/// An operation, with the stream clock of each [`Site::clock`](super::footprint::Site::clock).
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub work: &'a Arc<Operation>,
    pub clocks: &'a [VectorClock],
}

/// The entries of each page of one allocation, oldest first.
#[derive(Default)]
pub struct History(HashMap<u64, Vec<Entry>>);

impl History {
    pub fn entries(&self, page: u64) -> &[Entry] {
        self.0.get(&page).map_or(&[], Vec::as_slice)
    }

    /// Adds what `author` has touched in `page`. Each pair that races goes to `report`, with the bytes that they share.
    pub fn record(
        &mut self,
        page: u64,
        author: Author,
        sites: &[SiteBytes],
        mut report: impl FnMut(&Entry, &SiteBytes, &ByteSet),
    ) {
        let entries = self.0.entry(page).or_default();
        let clock_of = |new: &SiteBytes| &author.clocks[new.site.clock as usize];
        let unions = unions(sites);
        entries.retain_mut(|old| {
            if Arc::ptr_eq(&old.accessor.work, author.work) {
                return true;
            }
            let is_before = |old: &Entry, new: &SiteBytes| old.accessor.work.position.is_in(clock_of(new));
            let is_racing = |old: &Entry, new: &SiteBytes| {
                new.site.class.conflicts(old.class, false)
                    && !is_before(old, new)
                    && !author.work.position.is_in(&old.clock)
            };
            if unions.iter().any(|new| is_racing(old, new)) {
                for new in sites.iter().filter(|new| is_racing(old, new) && new.bytes.intersects(old.bytes())) {
                    report(old, new, &new.bytes.intersection(old.bytes()));
                }
            }
            unions.iter().all(|new| {
                let replaces = new.site.class.covers(old.class, false) && (is_before(old, new) || is_racing(old, new));
                !replaces || old.subtract(&new.bytes)
            })
        });
        for new in sites {
            let is_same = |entry: &&mut Entry| {
                Arc::ptr_eq(&entry.accessor.work, author.work)
                    && (entry.accessor.stack_id, entry.class) == (new.site.stack_id, new.site.class)
                    && entry.clock.ptr_eq(clock_of(new))
            };
            match entries.iter_mut().find(is_same) {
                Some(entry) => entry.bytes_mut().add(&new.bytes),
                None => entries.push(Entry {
                    accessor: Accessor::in_any_thread(author.work, new.site.stack_id),
                    class: new.site.class,
                    clock: clock_of(new).clone(),
                    bytes: (new.bytes != ByteSet::FULL).then(|| Box::new(new.bytes.clone())),
                }),
            }
        }
        if entries.len() > MANY_ENTRIES {
            merge_oldest(entries);
        }
    }
}

/// Merges the neighbours among `sites` that have one class and one clock.
fn unions(sites: &[SiteBytes]) -> Cow<'_, [SiteBytes]> {
    let groups = || sites.chunk_by(|a, b| (a.site.class, a.site.clock) == (b.site.class, b.site.clock));
    let union = |group: &[SiteBytes]| {
        let mut union = group[0].clone();
        group[1..].iter().for_each(|other| union.bytes.add(&other.bytes));
        union
    };
    if groups().count() == sites.len() { sites.into() } else { groups().map(union).collect() }
}

/// Moves the bytes of old entries into the oldest entry of the same stream and instruction. They then count as touched
/// earlier than they were, which can hide a race and cannot invent one.
fn merge_oldest(entries: &mut Vec<Entry>) {
    let recent = entries.split_off(entries.len() - MANY_ENTRIES / 2);
    let mut indices = HashMap::default();
    for entry in std::mem::take(entries) {
        let key = (entry.accessor.work.position.stream, entry.accessor.place(), entry.class);
        let index = *indices.entry(key).or_insert(entries.len());
        match entries.get_mut(index) {
            Some(oldest) => {
                oldest.bytes_mut().add(entry.bytes());
                oldest.clock.join(&entry.clock);
            }
            None => entries.push(entry),
        }
    }
    entries.extend(recent);
}
