//! What it takes to undo and redo a launch's effects outside the stepper: on global memory, the heap and the output.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use lanescope_engine::{Allocation, Channel, FaultKind, Host, Memory, Thread};
use parking_lot::Mutex;

const PAGE_SIZE: u64 = 1024;
/// The host functions that change nothing but the output, and so can simply be called again.
const PRINTING: [&str; 2] = ["vprintf", "__assertfail"];

/// What some pages of global memory held at a checkpoint, by their addresses.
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

    /// Takes in the pages of the next checkpoint, which is going.
    pub fn absorb(&mut self, later: Pages) {
        later.0.into_iter().for_each(|(address, page)| _ = self.0.entry(address).or_insert(page));
    }
}

/// A call to the host that must not be made twice.
struct Call {
    result: u64,
    allocated: Option<Arc<Allocation>>,
    freed: Option<Arc<Allocation>>,
}

impl Call {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.freed.as_ref().map_or(0, |freed| freed.size() as usize)
    }
}

#[derive(Default)]
struct Calls {
    /// How many have been dropped from the front.
    forgotten: usize,
    log: VecDeque<Call>,
    /// How many have taken effect, those forgotten included.
    done: usize,
    bytes: usize,
}

/// Stands between a launch and its host.
pub struct Journal {
    host: Arc<dyn Host>,
    memory: Arc<Memory>,
    /// Those written since the latest checkpoint.
    pages: Mutex<Pages>,
    page_bytes: AtomicUsize,
    calls: Mutex<Calls>,
    pub is_replaying: AtomicBool,
}

impl Journal {
    pub fn new(host: Arc<dyn Host>, memory: Arc<Memory>) -> Self {
        let (pages, page_bytes, calls, is_replaying) = Default::default();
        Journal { host, memory, pages, page_bytes, calls, is_replaying }
    }

    /// Keeps the pages of these ranges, which are about to be written.
    pub fn save(&self, ranges: impl Iterator<Item = Range<u64>>) {
        let mut pages = self.pages.lock();
        let mut saved = 0..0;
        let mut found = None::<Arc<Allocation>>;
        for Range { mut start, end } in ranges {
            while start < end {
                if !saved.contains(&start) {
                    let holds = |it: &Arc<Allocation>| start.wrapping_sub(it.address()) < it.size();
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
            self.exchange(&call.allocated, &call.freed);
        }
        calls.done = count;
    }

    /// Forgets the calls that are not in `kept`, which includes the present.
    pub fn keep_calls(&self, kept: Range<usize>) {
        let Calls { forgotten, log, bytes, .. } = &mut *self.calls.lock();
        *bytes -= log.drain(log.len().min(kept.end - *forgotten)..).map(|call| call.bytes()).sum::<usize>();
        *bytes -= log.drain(..kept.start - *forgotten).map(|call| call.bytes()).sum::<usize>();
        *forgotten = kept.start;
    }

    fn exchange(&self, going: &Option<Arc<Allocation>>, coming: &Option<Arc<Allocation>>) {
        going.iter().for_each(|allocation| _ = self.memory.free(allocation.address()));
        coming.iter().for_each(|allocation| self.memory.reinstate(Arc::clone(allocation)));
    }
}

impl Host for Journal {
    fn call(&self, function: &str, arguments: &[u64], thread: &mut Thread) -> Result<u64, FaultKind> {
        if PRINTING.contains(&function) {
            return self.host.call(function, arguments, thread);
        }
        let mut calls = self.calls.lock();
        let result = if let Some(call) = calls.log.get(calls.done - calls.forgotten) {
            self.exchange(&call.freed, &call.allocated);
            call.result
        } else {
            let named = arguments.first().and_then(|&address| self.memory.find(address));
            let result = self.host.call(function, arguments, thread)?;
            let freed = named.filter(|allocation| self.memory.find(allocation.address()).is_none());
            let call = Call { result, allocated: self.memory.find(result), freed };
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
