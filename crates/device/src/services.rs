//! The functions that CUDA's device code calls but does not define.

use std::sync::atomic::Ordering::Relaxed;

use lanescope_engine::{Channel, FaultKind, Host, Kind, Thread};
use lanescope_print::nvidia::{c_string, vprintf};

use crate::{Context, Limit};

/// Device malloc hands out multiples of this.
const HEAP_GRANULE: u64 = 16;

type Outcome = Result<u64, FaultKind>;

impl Host for Context {
    fn call(&self, function: &str, arguments: &[u64], thread: &mut Thread) -> Outcome {
        match (function, arguments) {
            ("vprintf", &[format, values]) => self.print(format, values, thread),
            ("__assertfail", &[condition, file, line, function, _]) => fail(condition, file, line, function, thread),
            ("malloc", &[size]) => Ok(self.heap_allocate(size).unwrap_or(0)),
            // Every allocation is aligned far more strictly than anyone can ask.
            ("__nv_aligned_device_malloc_impl", &[size, _]) => Ok(self.heap_allocate(size).unwrap_or(0)),
            ("free", &[address]) => self.heap_free(address),
            _ => Err(FaultKind::Unsupported(lanescope_debuginfo::demangle(function))),
        }
    }

    fn write(&self, channel: Channel, bytes: &[u8]) {
        self.device.output.write(channel, bytes);
    }
}

impl Context {
    fn print(&self, format: u64, values: u64, thread: &mut Thread) -> Outcome {
        self.settle(Limit::PrintfBuffer);
        let mut text = Vec::with_capacity(128);
        let count = vprintf(format, values, |address, buffer| thread.read_prefix(address, buffer), &mut text)?;
        thread.emit(Channel::Output, &text);
        Ok(u64::from(count as u32))
    }

    fn heap_allocate(&self, size: u64) -> Option<u64> {
        let (limit, size) = (self.settle(Limit::MallocHeap), size.max(1));
        let charge = size.checked_next_multiple_of(HEAP_GRANULE)?;
        self.heap_used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(charge).filter(|&sum| sum <= limit))
            .ok()?;
        let allocation = self.device.allocate(self.id(), size, Kind::Heap, None);
        allocation.inspect_err(|_| _ = self.heap_used.fetch_sub(charge, Relaxed)).ok().map(|block| block.address())
    }

    fn heap_free(&self, address: u64) -> Outcome {
        if address != 0 {
            let block = self.device.check_freeable(address, &[Kind::Heap]);
            let block = block.map_err(|error| FaultKind::Host(error.explanation.unwrap_or_default()))?;
            self.device.free(address);
            self.heap_used.fetch_sub(block.size.next_multiple_of(HEAP_GRANULE), Relaxed);
        }
        Ok(0)
    }
}

/// Prints CUDA's line for a failed assertion, and ends the thread.
fn fail(condition: u64, file: u64, line: u64, function: u64, thread: &mut Thread) -> Outcome {
    let mut string = |address| c_string(address, |address, buffer| thread.read_prefix(address, buffer));
    let (condition, file, function) = (string(condition)?, string(file)?, string(function)?);
    let ([x, y, z], [i, j, k]) = (thread.block, thread.thread);
    let (line, position) = (format!(":{line}: "), format!(": block: [{x},{y},{z}], thread: [{i},{j},{k}] Assertion `"));
    let message = [&file[..], line.as_bytes(), &function, position.as_bytes(), &condition, b"` failed.\n"].concat();
    thread.emit(Channel::Error, &message);
    Err(FaultKind::Assertion)
}
