//! Races between the host's own loads and stores and the device's work, in managed and pinned memory.
//!
//! Such memory is mapped twice, once for the program and once for the engine. When an operation ends, the pages of its
//! footprint are *closed*: dropped from the program's mapping, which keeps their contents. The host's next access to a
//! closed page stops in a page fault, and a thread of ours compares the byte with the page's history:
//!
//! | Work that the host has not waited for has touched | Then |
//! |---|---|
//! | nothing in the page | the page is opened, with its like neighbours |
//! | the byte, and one of the two writes | a race is reported, and the page is opened |
//! | other bytes | the page is opened for one instruction, until a budget of such steps runs out |
//!
//! The host's accesses are not remembered, so the caller must let work run before the host goes on.
//!
//! The faults come through userfaultfd. With `mprotect` or protection keys a system call would fail with `EFAULT`, and the
//! program's own `SIGSEGV` handler would see them. Whatever goes wrong here leaves a page open, and so costs only a finding.

mod threads;
mod trap;
mod userfault;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use lanescope_engine::{Extent, Kind, Memory, Verb};
use threads::Activity;
pub use threads::Linger;
use userfault::{PageFault, Userfault};

use crate::class::AccessClass;
use crate::memory::bytes::PAGE;
use crate::memory::history::Entry;
use crate::operation::Accessor;
use crate::{Bytes, Checker, Defect, Found, Key, Operation, RaceKind, StreamPosition, Task};

const PAGE_SIZE: u64 = PAGE as u64;
/// The most pages that one fault opens.
const LONGEST_RUN: u64 = 256;
/// The budget of single steps, each of which takes tens of microseconds.
const MAX_STEPS: u32 = 4096;
/// What each operation that closes pages adds to that budget.
const STEPS_PER_OPERATION: u32 = 8;
/// Reports read debug information, which takes a deep stack.
const STACK_SIZE: usize = 8 << 20;

/// Watches the host's accesses to managed and pinned memory.
pub struct HostWatch {
    checker: Arc<Checker>,
    faults: Userfault,
    /// Must not wait for any lock that the program can hold, such as that of a C stream.
    publish: Box<dyn Fn(Found) + Send + Sync>,
    /// Whether the thread that serves faults runs. It starts with the first allocation.
    is_serving: OnceLock<bool>,
    steps_left: AtomicU32,
}

/// What an access to a closed page meets.
enum Verdict {
    Nothing,
    OtherBytes,
    Race { work: Accessor, verb: Verb, bytes: Bytes },
}

/// Whether the host may use these bytes while the kernel runs.
///
/// It may if the kernel's access is strong, as for a flag or a counter of progress. The exception is an atomic in managed
/// memory from a module that names no system scope, which is how results are summed up. The IR does not keep that scope.
fn is_shared_with_host(entry: &Entry, kind: Option<Kind>) -> bool {
    let Some(plan) = entry.accessor.work.plan().filter(|_| entry.class.scope.is_some()) else { return false };
    let is_result = entry.class.verb == Verb::Atomic && kind == Some(Kind::Managed) && !plan.may_wait;
    !is_result || plan.assembly().is_empty() || plan.assembly().contains(".sys")
}

impl HostWatch {
    /// Must be called before any memory is allocated. Fails where userfaultfd cannot serve faults in system calls.
    pub fn new(checker: &Arc<Checker>, publish: impl Fn(Found) + Send + Sync + 'static) -> io::Result<Arc<Self>> {
        let faults = Userfault::open()?;
        let regions = &mut *checker.regions.lock();
        regions.memory.map_host_memory_twice();
        regions.touched_host_pages = Some(Vec::new());
        Ok(Arc::new(HostWatch {
            checker: Arc::clone(checker),
            faults,
            publish: Box::new(publish),
            is_serving: OnceLock::new(),
            steps_left: MAX_STEPS.into(),
        }))
    }

    /// Starts to watch a new allocation, which must be mapped twice.
    pub fn add(self: &Arc<Self>, Extent { address, size, .. }: Extent) -> io::Result<()> {
        let start = || {
            let watch = Arc::clone(self);
            let builder = thread::Builder::new().name("lanescope-host".into()).stack_size(STACK_SIZE);
            builder.spawn(move || watch.serve()).is_ok()
        };
        if !*self.is_serving.get_or_init(start) {
            return Err(io::Error::other("no thread can be started"));
        }
        self.faults.register(address..address + size.next_multiple_of(PAGE_SIZE))
    }

    /// Whether any memory has been [added](Self::add).
    pub fn is_active(&self) -> bool {
        self.is_serving.get() == Some(&true)
    }

    /// Closes the pages that operations have touched since the last call, unless the host has waited for those.
    pub fn close_touched_pages(&self) {
        let regions = &mut *self.checker.regions.lock();
        let mut pages = regions.touched_host_pages.as_mut().map(std::mem::take).unwrap_or_default();
        if pages.is_empty() {
            return;
        }
        let host = self.checker.streams().host_position();
        pages
            .retain(|&page| regions.in_page(page).any(|it| unwaited(it.history.entries(page), &host).next().is_some()));
        for run in pages.chunk_by(|page, next| page + 1 == *next) {
            close(&regions.memory, run[0] * PAGE_SIZE, run.len() as u64 * PAGE_SIZE);
        }
        _ = self.steps_left.fetch_update(Relaxed, Relaxed, |left| Some(MAX_STEPS.min(left + STEPS_PER_OPERATION)));
    }

    fn serve(&self) {
        trap::block_all_signals();
        while let Ok(fault) = self.faults.next_fault() {
            let page = fault.address / PAGE_SIZE * PAGE_SIZE;
            let handle = std::panic::AssertUnwindSafe(|| self.handle(fault));
            let end = std::panic::catch_unwind(handle).unwrap_or(page + PAGE_SIZE);
            self.faults.map_pages(page..end);
        }
    }

    /// Deals with a fault, and returns the end of the pages to open.
    fn handle(&self, fault: PageFault) -> u64 {
        let host = self.checker.streams().host_position();
        let (verdict, pages) = self.judge(fault, &host);
        match verdict {
            Verdict::Nothing => {}
            Verdict::OtherBytes => {
                let has_budget = self.steps_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
                if has_budget && let Activity::Faulting { instruction } = threads::when_stopped(fault.thread) {
                    trap::close_after_step(fault.thread, instruction, pages.start * PAGE_SIZE);
                }
            }
            Verdict::Race { work, verb, bytes } => self.report(fault, host, (work, verb), bytes),
        }
        pages.end * PAGE_SIZE
    }

    /// Compares an access with the history. Also gives the numbers of the pages to open.
    fn judge(&self, fault: PageFault, host: &StreamPosition) -> (Verdict, Range<u64>) {
        let regions = &mut *self.checker.regions.lock();
        let page = fault.address / PAGE_SIZE;
        let Some(region) = regions.in_page(page).next() else { return (Verdict::Nothing, page..page + 1) };
        let class = if fault.is_write { AccessClass::WRITE } else { AccessClass::READ };
        let entries = |page| unwaited(region.history.entries(page), host);
        let racing = entries(page).find(|entry| {
            entry.bytes().contains(fault.address as usize % PAGE)
                && class.conflicts(entry.class, false)
                && !is_shared_with_host(entry, region.kind())
        });
        let limit = region.range.end.div_ceil(PAGE_SIZE).min(page + LONGEST_RUN);
        if let Some(Entry { accessor, class, .. }) = racing {
            let bytes = region.bytes(fault.address);
            return (Verdict::Race { work: accessor.clone(), verb: class.verb, bytes }, page..limit);
        }
        match (page..limit).find(|&page| entries(page).next().is_some()).unwrap_or(limit) {
            end if end == page => (Verdict::OtherBytes, page..page + 1),
            end => (Verdict::Nothing, page..end),
        }
    }

    fn report(&self, fault: PageFault, mut host: StreamPosition, work: (Accessor, Verb), bytes: Bytes) {
        match threads::when_stopped(fault.thread) {
            Activity::Faulting { instruction } => {
                host.trace = trap::backtrace(fault.thread, instruction).unwrap_or_default();
            }
            // A signal could cut a system call short, so it gets no backtrace. Linux may fault in a whole page for a
            // buffer that starts further on, so the start of a page counts only if the call names it.
            Activity::InCall { arguments, .. } if arguments.contains(&fault.address) => {}
            _ if fault.address.is_multiple_of(PAGE_SIZE) => return,
            _ => {}
        }
        let host = Accessor::in_any_thread(&Arc::new(Operation { task: Task::Host, position: host }), 0);
        let key = Key::of_race([&work.0, &host]);
        let verb = if fault.is_write { Verb::Write } else { Verb::Read };
        let accesses = [work, (host, verb)].map(|(accessor, verb)| (accessor.actor(), verb));
        (self.publish)(Found { key, defect: Defect::Race { accesses, bytes, kind: RaceKind::Host }, count: 1 });
    }
}

/// The entries that `host` is not ordered after, without the flags that the host may always use.
fn unwaited<'a>(entries: &'a [Entry], host: &'a StreamPosition) -> impl Iterator<Item = &'a Entry> {
    let is_flag = |class: AccessClass| class.scope.is_some() && class.verb != Verb::Atomic;
    entries.iter().filter(move |entry| !is_flag(entry.class) && !entry.accessor.work.position.precedes(host))
}

fn close(memory: &Memory, address: u64, size: u64) {
    if let Some(allocation) = memory.find(address) {
        allocation.unmap_from_host(address - allocation.address(), size);
    }
}
