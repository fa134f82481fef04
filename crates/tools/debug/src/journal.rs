//! Undoes and redoes a launch's effects outside the stepper: on global memory, the device heap and the output.
//!
//! A page of global memory is saved before its first write after each checkpoint. Calls to the host, such as `malloc`,
//! are logged, and a replay takes their results from the log. Output is dropped during a replay.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use lanescope_engine::{Allocation, Channel, FaultKind, Host, Memory, Thread};
use parking_lot::Mutex;

const PAGE_SIZE: u64 = 1024;
/// The host functions that change nothing but the output, and so can simply be called again.
const PRINTING: [&str; 2] = ["vprintf", "__assertfail"];

/// The contents that pages of global memory had at a checkpoint, keyed by address.
#[derive(Default)]
pub struct Pages(HashMap<u64, (Arc<Allocation>, Box<[u8]>)>);

impl Pages {
    pub fn bytes(&self) -> usize {
        self.0.len() * PAGE_SIZE as usize
    }

    pub fn restore(self) {
        for (address, (allocation, bytes)) in self.0 {
            let _ = allocation.write(address - allocation.address(), &bytes);
        }
    }

    /// Merges in the pages of the next checkpoint, which is being dropped. Where both have a page, the earlier is kept.
    pub fn merge(&mut self, later: Pages) {
        for (address, page) in later.0 {
            self.0.entry(address).or_insert(page);
        }
    }
}

/// A call to the host that must not be made twice.
struct HostCall {
    result: u64,
    allocated: Option<Arc<Allocation>>,
    freed: Option<Arc<Allocation>>,
}

impl HostCall {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.freed.as_ref().map_or(0, |freed| freed.size() as usize)
    }
}

#[derive(Default)]
struct CallLog {
    /// How many calls have been dropped from the front of `log`.
    forgotten: usize,
    log: VecDeque<HostCall>,
    /// How many calls have taken effect at the current time, forgotten ones included.
    done: usize,
    bytes: usize,
}

/// Wraps a launch's [`Host`], to record its calls and to replay them.
pub struct Journal {
    host: Arc<dyn Host>,
    memory: Arc<Memory>,
    /// The old contents of the pages that have been written since the latest checkpoint.
    pages: Mutex<Pages>,
    page_bytes: AtomicUsize,
    calls: Mutex<CallLog>,
    pub is_replaying: AtomicBool,
}

impl Journal {
    pub fn new(host: Arc<dyn Host>, memory: Arc<Memory>) -> Self {
        Journal {
            host,
            memory,
            pages: Mutex::default(),
            page_bytes: AtomicUsize::new(0),
            calls: Mutex::default(),
            is_replaying: AtomicBool::new(false),
        }
    }

    /// Saves the pages that hold these address ranges, which are about to be written.
    pub fn save(&self, ranges: impl Iterator<Item = Range<u64>>) {
        let mut pages = self.pages.lock();
        let mut saved = 0..0;
        let mut found = None::<Arc<Allocation>>;
        for Range { mut start, end } in ranges {
            while start < end {
                if !saved.contains(&start) {
                    let holds =
                        |allocation: &Arc<Allocation>| start.wrapping_sub(allocation.address()) < allocation.size();
                    found = found.filter(holds).or_else(|| self.memory.find(start).filter(holds));
                    let Some(allocation) = &found else { break };
                    let offset = (start - allocation.address()) / PAGE_SIZE * PAGE_SIZE;
                    let size = PAGE_SIZE.min(allocation.size() - offset);
                    saved = allocation.address() + offset..allocation.address() + offset + size;
                    pages.0.entry(saved.start).or_insert_with(|| {
                        let mut bytes = vec![0; size as usize];
                        let _ = allocation.read(offset, &mut bytes);
                        (Arc::clone(allocation), bytes.into())
                    });
                }
                start = saved.end;
            }
        }
        self.page_bytes.store(pages.bytes(), Relaxed);
    }

    pub fn take_pages(&self) -> Pages {
        self.page_bytes.store(0, Relaxed);
        std::mem::take(&mut self.pages.lock())
    }

    pub fn page_bytes(&self) -> usize {
        self.page_bytes.load(Relaxed)
    }

    pub fn call_bytes(&self) -> usize {
        self.calls.lock().bytes
    }

    pub fn calls_done(&self) -> usize {
        self.calls.lock().done
    }

    /// Undoes all but the first `count` calls.
    pub fn undo_calls(&self, count: usize) {
        let mut calls = self.calls.lock();
        for call in calls.log.range(count - calls.forgotten..calls.done - calls.forgotten).rev() {
            self.swap_allocations(&call.allocated, &call.freed);
        }
        calls.done = count;
    }

    /// Forgets the calls whose numbers are outside `kept`, which must reach the current time.
    pub fn keep_calls(&self, kept: Range<usize>) {
        let CallLog { forgotten, log, bytes, .. } = &mut *self.calls.lock();
        *bytes -= log.drain(log.len().min(kept.end - *forgotten)..).map(|call| call.bytes()).sum::<usize>();
        *bytes -= log.drain(..kept.start - *forgotten).map(|call| call.bytes()).sum::<usize>();
        *forgotten = kept.start;
    }

    fn swap_allocations(&self, to_free: &Option<Arc<Allocation>>, to_reinstate: &Option<Arc<Allocation>>) {
        if let Some(allocation) = to_free {
            let _ = self.memory.free(allocation.address());
        }
        if let Some(allocation) = to_reinstate {
            self.memory.reinstate(Arc::clone(allocation));
        }
    }
}

impl Host for Journal {
    fn call(&self, function: &str, arguments: &[u64], thread: &mut Thread) -> Result<u64, FaultKind> {
        if PRINTING.contains(&function) {
            return self.host.call(function, arguments, thread);
        }
        let mut calls = self.calls.lock();
        let result = if let Some(call) = calls.log.get(calls.done - calls.forgotten) {
            self.swap_allocations(&call.freed, &call.allocated);
            call.result
        } else {
            let argument_allocation = arguments.first().and_then(|&address| self.memory.find(address));
            let result = self.host.call(function, arguments, thread)?;
            let freed = argument_allocation.filter(|allocation| self.memory.find(allocation.address()).is_none());
            let call = HostCall { result, allocated: self.memory.find(result), freed };
            calls.bytes += call.bytes();
            calls.log.push_back(call);
            result
        };
        calls.done += 1;
        Ok(result)
    }

    fn write(&self, channel: Channel, bytes: &[u8]) {
        if !self.is_replaying.load(Relaxed) {
            self.host.write(channel, bytes);
        }
    }
}
