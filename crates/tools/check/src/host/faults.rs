//! Stops the host at its accesses, with userfaultfd.
//!
//! When an operation ends, the pages of its footprint are closed. The host's next access to one of them stops in a page
//! fault, and a thread of ours compares the byte with the page's history:
//!
//! | Unwaited work has touched | Then |
//! |---|---|
//! | nothing in the page | the page is opened, and so are the next pages of which that is true too |
//! | the byte, and one of the two writes | a race is reported, and the page is opened |
//! | other bytes | the page is opened for one instruction, until a budget of such steps runs out |
//!
//! Whatever goes wrong here leaves a page open, and so costs only a finding.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use lanescope_engine::Extent;

use super::threads::{self, Activity};
use super::userfault::{PageFault, Userfault};
use super::{DeviceAccess, PAGE, PAGE_SIZE, Publish, conflicting, runs, trap, unwaited};
use crate::class::AccessClass;
use crate::{Checker, RaceKind, StreamPosition};

/// The most pages that one fault opens.
const LONGEST_RUN: u64 = 256;
/// The budget of single steps, each of which takes as long as several small launches.
const MAX_STEPS: u32 = 4096;
/// What each operation that closes pages adds to that budget.
const STEPS_PER_OPERATION: u32 = 1;
/// Reports read debug information, which takes a deep stack.
const STACK_SIZE: usize = 8 << 20;

pub struct FaultServer {
    checker: Arc<Checker>,
    publish: Publish,
    faults: Userfault,
    /// Whether the thread that serves faults runs. It starts with the first allocation.
    is_serving: OnceLock<bool>,
    steps_left: AtomicU32,
}

/// What an access to a closed page meets.
enum Verdict {
    Nothing,
    OtherBytes,
    Race(DeviceAccess),
}

impl PageFault {
    fn class(self) -> AccessClass {
        if self.is_write { AccessClass::WRITE } else { AccessClass::READ }
    }
}

impl FaultServer {
    /// Fails where userfaultfd cannot serve faults in system calls.
    pub fn new(checker: Arc<Checker>, publish: Publish) -> io::Result<Self> {
        let faults = Userfault::open()?;
        Ok(FaultServer { checker, publish, faults, is_serving: OnceLock::new(), steps_left: MAX_STEPS.into() })
    }

    pub fn add(self: &Arc<Self>, Extent { address, size, .. }: Extent) -> io::Result<()> {
        let start = || {
            let server = Arc::clone(self);
            let builder = thread::Builder::new().name("lanescope-host".into()).stack_size(STACK_SIZE);
            builder.spawn(move || server.serve()).is_ok()
        };
        if !*self.is_serving.get_or_init(start) {
            return Err(io::Error::other("no thread can be started"));
        }
        self.faults.register(address..address + size.next_multiple_of(PAGE_SIZE))
    }

    /// Closes the pages that have these numbers.
    pub fn close(&self, pages: &[u64]) {
        if pages.is_empty() {
            return;
        }
        let memory = Arc::clone(&self.checker.regions.lock().memory);
        for run in runs(pages) {
            let address = run[0] * PAGE_SIZE;
            if let Some(allocation) = memory.find(address) {
                allocation.unmap_from_host(address - allocation.address(), run.len() as u64 * PAGE_SIZE);
            }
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
            Verdict::Race(access) => self.report(fault, host, access),
        }
        pages.end * PAGE_SIZE
    }

    /// Compares an access with the history. Also gives the numbers of the pages to open.
    fn judge(&self, fault: PageFault, host: &StreamPosition) -> (Verdict, Range<u64>) {
        let regions = &mut *self.checker.regions.lock();
        let page = fault.address / PAGE_SIZE;
        let Some(region) = regions.in_page(page).next() else { return (Verdict::Nothing, page..page + 1) };
        let limit = region.range.end.div_ceil(PAGE_SIZE).min(page + LONGEST_RUN);
        let byte = fault.address as usize % PAGE;
        if let Some(entry) = conflicting(region, page, host, fault.class()).find(|entry| entry.bytes().contains(byte)) {
            return (Verdict::Race(DeviceAccess::of(entry, region.bytes(fault.address))), page..limit);
        }
        match (page..limit).find(|&page| unwaited(region, page, host).next().is_some()).unwrap_or(limit) {
            end if end == page => (Verdict::OtherBytes, page..page + 1),
            end => (Verdict::Nothing, page..end),
        }
    }

    fn report(&self, fault: PageFault, mut host: StreamPosition, access: DeviceAccess) {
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
        (self.publish)(access.race_with(host, fault.class().verb, RaceKind::Host));
    }
}
