//! Finds the host's races without privileges, from what its accesses leave behind. The host is never stopped.
//!
//! | Evidence | Proves |
//! |---|---|
//! | a byte differs from its [`Snapshot`], and the device has been idle since | the host has written that byte |
//! | a page of a [`ClosedSpan`] is mapped again | the host has read or written some byte of the span |
//!
//! The evidence is always gathered before the host's position is read. Work that is unwaited then was unwaited at the
//! access too. Large footprints are sampled, and old evidence is dropped, which bounds the cost of each operation.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use lanescope_engine::{Allocation, Verb};

use super::{DeviceAccess, PAGE, PAGE_SIZE, conflicting, runs, unwaited};
use crate::class::AccessClass;
use crate::memory::Region;
use crate::memory::bytes::ByteSet;
use crate::memory::history::Entry;
use crate::{Checker, Found, RaceKind, StreamPosition};

/// About this many pages of each run that an operation has touched get a snapshot.
const SNAPSHOTS_PER_RUN: usize = 16;
const MAX_SNAPSHOTS: usize = 256;
const MAX_SPANS: usize = 32;
/// For how many later operations a snapshot or a span is kept.
const LIFETIME: u64 = 64;
/// A fault may map neighbouring pages too, but only within one page table, which has this many.
const PAGE_TABLE_PAGES: u64 = 512;

/// The contents of a page when the device last became idle.
struct Snapshot {
    allocation: Weak<Allocation>,
    contents: Vec<u8>,
    /// In the count of [`Evidence::ended`].
    expires_at: u64,
}

/// The part of an allocation that one page table maps. One operation has written all of it, so any access is a race.
struct ClosedSpan {
    allocation: Weak<Allocation>,
    pages: Range<u64>,
    write: DeviceAccess,
    /// In the count of [`Evidence::ended`].
    expires_at: u64,
}

#[derive(Default)]
pub struct Evidence {
    /// By the page's number. They prove nothing while work is running, since that may write any byte.
    snapshots: BTreeMap<u64, Snapshot>,
    /// By the number of the first page.
    spans: BTreeMap<u64, ClosedSpan>,
    /// How many operations are running, and how many have ended.
    running: usize,
    ended: u64,
}

impl Evidence {
    /// Returns the races so far, whose evidence the work may destroy.
    pub fn begin_work(&mut self, checker: &Checker) -> Vec<Found> {
        let races = self.examine(checker);
        self.running += 1;
        races
    }

    /// Starts to watch the `touched` pages.
    pub fn end_work(&mut self, checker: &Checker, touched: &[u64]) {
        self.running -= 1;
        self.ended += 1;
        if touched.is_empty() && self.snapshots.is_empty() && self.spans.is_empty() {
            return;
        }
        let regions = &mut *checker.regions.lock();
        let host = checker.streams().host_position();
        let expires_at = self.ended + LIFETIME;
        self.spans.retain(|_, span| span.expires_at > self.ended && span.is_unwaited(&host));
        self.snapshots.retain(|&page, snapshot| {
            snapshot.expires_at > self.ended
                && regions.in_page(page).any(|region| unwaited(region, page, &host).next().is_some())
        });
        for run in runs(touched).take(MAX_SNAPSHOTS) {
            let allocation = regions.memory.find(run[0] * PAGE_SIZE).filter(|found| found.is_mapped_twice());
            let (Some(allocation), Some(region)) = (allocation, regions.in_page(run[0]).next()) else { continue };
            let last = run[run.len() - 1];
            for page in run.iter().copied().step_by(run.len().div_ceil(SNAPSHOTS_PER_RUN)).chain([last]) {
                if self.snapshots.len() < MAX_SNAPSHOTS || self.snapshots.contains_key(&page) {
                    let allocation = Arc::downgrade(&allocation);
                    self.snapshots.insert(page, Snapshot { allocation, contents: Vec::new(), expires_at });
                }
            }
            // The run may start and end in the middle of a page table, so the one after its start is tried too.
            let tables = [run[0], last.min(run[0] + PAGE_TABLE_PAGES), last].map(|page| page / PAGE_TABLE_PAGES);
            for table in BTreeSet::from(tables) {
                if self.spans.len() < MAX_SPANS
                    && let Some(span) = ClosedSpan::new(&allocation, region, table, &host, expires_at)
                {
                    self.spans.insert(span.pages.start, span);
                }
            }
        }
        if self.running == 0 {
            self.snapshots.retain(|&page, snapshot| read_page(&snapshot.allocation, page, &mut snapshot.contents));
        }
    }

    /// Returns the races that the host has made since the last call.
    pub fn examine(&mut self, checker: &Checker) -> Vec<Found> {
        if self.snapshots.is_empty() && self.spans.is_empty() {
            return Vec::new();
        }
        let changes = if self.running == 0 { self.take_changes() } else { Vec::new() };
        let reopened = self.take_reopened_spans();
        if changes.is_empty() && reopened.is_empty() {
            return Vec::new();
        }
        let regions = &mut *checker.regions.lock();
        let host = checker.streams().host_position();
        let mut races = Vec::new();
        for (page, changed) in changes {
            let Some(region) = regions.in_page(page).next() else { continue };
            for entry in conflicting(region, page, &host, AccessClass::WRITE) {
                let Some(byte) = entry.bytes().intersection(&changed).first() else { continue };
                let access = DeviceAccess::of(entry, region.bytes(page * PAGE_SIZE + byte as u64));
                races.push(access.race_with(host.clone(), Verb::Write, RaceKind::Host));
            }
        }
        for span in reopened.into_iter().filter(|span| span.is_unwaited(&host)) {
            races.push(span.write.race_with(host.clone(), Verb::Read, RaceKind::HostInSpan));
        }
        // One loop of the host can show in many pages, and in both ways.
        let mut keys = foldhash::HashSet::default();
        races.retain(|race| keys.insert(race.key));
        races
    }

    /// Brings the snapshots up to date, and returns the bytes that differed in each page.
    fn take_changes(&mut self) -> Vec<(u64, ByteSet)> {
        let mut changes = Vec::new();
        let mut current = Vec::new();
        for (&page, Snapshot { allocation, contents, .. }) in &mut self.snapshots {
            if read_page(allocation, page, &mut current) && current != *contents {
                let mut changed = ByteSet::EMPTY;
                for (byte, (old, new)) in contents.iter().zip(&current).enumerate() {
                    changed.0[byte / 64] |= u64::from(old != new) << (byte % 64);
                }
                changes.push((page, changed));
                std::mem::swap(contents, &mut current);
            }
        }
        changes
    }

    fn take_reopened_spans(&mut self) -> Vec<ClosedSpan> {
        let is_reopened = |span: &ClosedSpan| {
            // The addresses of a freed allocation may be in other use.
            span.allocation.upgrade().is_some_and(|_alive| is_any_mapped(&span.pages).unwrap_or(false))
        };
        let starts: Vec<u64> = self.spans.values().filter(|span| is_reopened(span)).map(|it| it.pages.start).collect();
        starts.iter().filter_map(|start| self.spans.remove(start)).collect()
    }
}

impl ClosedSpan {
    /// Closes the pages of `allocation` in a page `table`, if one unwaited operation has written all their bytes.
    fn new(
        allocation: &Arc<Allocation>,
        region: &Region,
        table: u64,
        host: &StreamPosition,
        expires_at: u64,
    ) -> Option<ClosedSpan> {
        let first = (table * PAGE_TABLE_PAGES).max(region.range.start / PAGE_SIZE);
        let pages = first..((table + 1) * PAGE_TABLE_PAGES).min(region.range.end.div_ceil(PAGE_SIZE));
        let writes = |page| conflicting(region, page, host, AccessClass::READ);
        let latest = writes(first).last()?;
        let is_written = |page| {
            let mut missing = ByteSet::of(region.part_of(page));
            let is_same_work = |entry: &&Entry| Arc::ptr_eq(&entry.accessor.work, &latest.accessor.work);
            writes(page).filter(is_same_work).for_each(|entry| missing.subtract(entry.bytes()));
            missing.is_empty()
        };
        // Other processors may have larger pages.
        if !cfg!(target_arch = "x86_64") || !pages.clone().all(is_written) {
            return None;
        }
        allocation.unmap_from_host(first * PAGE_SIZE - allocation.address(), (pages.end - first) * PAGE_SIZE);
        let write = DeviceAccess::of(latest, region.bytes(first * PAGE_SIZE));
        // Pages that the program has locked stay mapped.
        (!is_any_mapped(&pages).ok()?).then(|| ClosedSpan {
            allocation: Arc::downgrade(allocation),
            pages,
            write,
            expires_at,
        })
    }

    fn is_unwaited(&self, host: &StreamPosition) -> bool {
        !self.write.accessor.work.position.precedes(host)
    }
}

/// Reads the allocation's bytes in `page` through the engine's mapping. Returns false if it has been freed.
fn read_page(allocation: &Weak<Allocation>, page: u64, contents: &mut Vec<u8>) -> bool {
    let Some(allocation) = allocation.upgrade() else { return false };
    let offset = page * PAGE_SIZE - allocation.address();
    contents.resize(PAGE.min((allocation.size() - offset) as usize), 0);
    allocation.read(offset, contents).is_ok()
}

/// Whether the process's page tables map any of these `pages`.
fn is_any_mapped(pages: &Range<u64>) -> io::Result<bool> {
    const ENTRY_SIZE: usize = size_of::<u64>();
    const PRESENT: u64 = 1 << 63;
    let mut entries = vec![0; (pages.end - pages.start) as usize * ENTRY_SIZE];
    // The file is not kept open, because a program may close every descriptor and reuse the number.
    File::open("/proc/self/pagemap")?.read_exact_at(&mut entries, pages.start * ENTRY_SIZE as u64)?;
    Ok(entries.as_chunks().0.iter().any(|&entry| u64::from_ne_bytes(entry) & PRESENT != 0))
}
