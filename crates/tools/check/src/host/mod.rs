//! Races between the host's own loads and stores and the device's work, in managed and pinned memory.
//!
//! Such memory is mapped twice, once for the program and once for the engine. A page is *closed* by dropping it from the
//! program's mapping, which keeps its contents and makes the host's next access a page fault. Work is *unwaited* until an
//! API call or a flag has ordered the host after it. There are two ways to see the host's accesses:
//!
//! | Module | Needs | Sees |
//! |---|---|---|
//! | `faults` | userfaultfd, which is privileged | each access as it happens, with its line |
//! | `evidence` | nothing | afterwards, and only in part: bytes that have changed, and pages that are mapped again |
//!
//! Both compare the host only with work that has ended, so the caller must let work run before the host goes on.
//!
//! With `mprotect`, protection keys or the unprivileged form of userfaultfd, a system call on a closed page would fail
//! with `EFAULT`. So none of those is used.

mod evidence;
mod faults;
mod threads;
mod trap;
mod userfault;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use evidence::Evidence;
use faults::FaultServer;
use lanescope_engine::{Extent, Kind, Verb};
use parking_lot::Mutex;
pub use threads::Linger;

use crate::class::AccessClass;
use crate::memory::Region;
use crate::memory::bytes::PAGE;
use crate::memory::history::Entry;
use crate::operation::Accessor;
use crate::{Bytes, Checker, Defect, Found, Key, Operation, RaceKind, StreamPosition, Task};

const PAGE_SIZE: u64 = PAGE as u64;

/// Must not wait for any lock that the program can hold, such as that of a C stream.
type Publish = Arc<dyn Fn(Found) + Send + Sync>;

/// Watches the host's accesses to managed and pinned memory.
pub struct HostWatch {
    checker: Arc<Checker>,
    publish: Publish,
    method: Method,
    is_active: AtomicBool,
}

enum Method {
    Faults(Arc<FaultServer>),
    Evidence { evidence: Mutex<Evidence>, userfault_error: io::Error },
}

/// Must be held while the device does anything to memory. Dropping it starts to watch what has been touched.
pub struct WorkGuard<'a>(&'a HostWatch);

impl HostWatch {
    /// Must be called before any memory is allocated. `publish` may be called while a host thread is stopped anywhere.
    pub fn new(checker: &Arc<Checker>, publish: impl Fn(Found) + Send + Sync + 'static) -> Self {
        checker.regions.lock().memory.map_host_memory_twice();
        let publish: Publish = Arc::new(publish);
        let method = match FaultServer::new(Arc::clone(checker), Arc::clone(&publish)) {
            Ok(server) => Method::Faults(server.into()),
            Err(userfault_error) => Method::Evidence { evidence: Mutex::default(), userfault_error },
        };
        HostWatch { checker: Arc::clone(checker), publish, method, is_active: false.into() }
    }

    /// Starts to watch a new allocation, which must be mapped twice. An error says why some races in it will be missed.
    pub fn add(&self, extent: Extent) -> Result<(), String> {
        self.checker.regions.lock().touched_host_pages.get_or_insert_default();
        self.is_active.store(true, Relaxed);
        match &self.method {
            Method::Faults(server) => server.add(extent).map_err(|error| error.to_string()),
            Method::Evidence { userfault_error, .. } => Err(userfault_error.to_string()),
        }
    }

    /// Whether any memory has been [added](Self::add).
    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    pub fn begin_work(&self) -> WorkGuard<'_> {
        if let Method::Evidence { evidence, .. } = &self.method {
            let races = evidence.lock().begin_work(&self.checker);
            races.into_iter().for_each(&*self.publish);
        }
        WorkGuard(self)
    }

    /// Reports the races that are only seen afterwards. Call this before the host counts as having waited, and at exit.
    pub fn look_back(&self) {
        if let Method::Evidence { evidence, .. } = &self.method {
            let races = evidence.lock().examine(&self.checker);
            races.into_iter().for_each(&*self.publish);
        }
    }

    /// The numbers of the pages that work has touched since the last call, unless the host has waited for it.
    fn take_touched_pages(&self) -> Vec<u64> {
        if !self.is_active() {
            return Vec::new();
        }
        let regions = &mut *self.checker.regions.lock();
        let mut pages = regions.touched_host_pages.as_mut().map(std::mem::take).unwrap_or_default();
        if !pages.is_empty() {
            // A copy lists a page once for each of its rows.
            pages.sort_unstable();
            pages.dedup();
            let host = self.checker.streams().host_position();
            pages.retain(|&page| regions.in_page(page).any(|region| unwaited(region, page, &host).next().is_some()));
        }
        pages
    }
}

impl Drop for WorkGuard<'_> {
    fn drop(&mut self) {
        let WorkGuard(watch) = self;
        let pages = watch.take_touched_pages();
        match &watch.method {
            Method::Faults(server) => server.close(&pages),
            Method::Evidence { evidence, .. } => evidence.lock().end_work(&watch.checker, &pages),
        }
    }
}

/// Splits page numbers into runs of neighbours. A gap follows each allocation, so a run lies in only one.
fn runs(pages: &[u64]) -> impl Iterator<Item = &[u64]> {
    pages.chunk_by(|page, next| page + 1 == *next)
}

/// The entries of `page` that `host` is not ordered after, without the flags that the host may always use.
fn unwaited<'a>(region: &'a Region, page: u64, host: &'a StreamPosition) -> impl Iterator<Item = &'a Entry> {
    let is_flag = |class: AccessClass| class.scope.is_some() && class.verb != Verb::Atomic;
    let entries = region.history.entries(page).iter();
    entries.filter(move |entry| !is_flag(entry.class) && !entry.accessor.work.position.precedes(host))
}

/// The entries of `page` whose bytes the host must not access in this way.
fn conflicting<'a>(
    region: &'a Region,
    page: u64,
    host: &'a StreamPosition,
    class: AccessClass,
) -> impl Iterator<Item = &'a Entry> {
    unwaited(region, page, host)
        .filter(move |entry| class.conflicts(entry.class, false) && !is_shared_with_host(entry, region.kind()))
}

/// Whether the host may use these bytes while the kernel runs.
///
/// It may if the kernel's access is strong, as for a flag or a counter of progress. The exception is an atomic in managed
/// memory from a module that names no system scope, which is how results are summed up. The IR does not keep that scope.
fn is_shared_with_host(entry: &Entry, kind: Option<Kind>) -> bool {
    let Some(plan) = entry.accessor.work.plan().filter(|_| entry.class.scope.is_some()) else { return false };
    let is_result = entry.class.verb == Verb::Atomic && kind == Some(Kind::Managed) && !plan.may_wait;
    !is_result || plan.may_use_system_scope()
}

/// The device's side of a race with the host.
#[derive(Clone)]
struct DeviceAccess {
    accessor: Accessor,
    verb: Verb,
    bytes: Bytes,
}

impl DeviceAccess {
    fn of(entry: &Entry, bytes: Bytes) -> Self {
        DeviceAccess { accessor: entry.accessor.clone(), verb: entry.class.verb, bytes }
    }

    fn race_with(self, host: StreamPosition, host_verb: Verb, kind: RaceKind) -> Found {
        let host = Accessor::in_any_thread(&Arc::new(Operation { task: Task::Host, position: host }), 0);
        let accesses = [(self.accessor.actor(), self.verb), (host.actor(), host_verb)];
        let defect = Defect::Race { accesses, bytes: self.bytes, kind };
        Found { key: Key::of_race([&self.accessor, &host]), defect, count: 1 }
    }
}
