//! The functions that device code calls but does not define, such as `vprintf` and `malloc`. A front end can add its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_check::Origin;
use lanescope_engine::{Channel, FaultKind, Host, Kind, Thread, ThreadSnapshot};
use lanescope_print::Category;
use lanescope_print::nvidia::{Call, Stores, c_string};

use crate::code_module::HostCallResult;
use crate::frontend::DEVICE_RUNTIME_PREFIX;
use crate::launch::RunningLaunch;
use crate::printing::Printer;
use crate::{Context, Limit};

/// Device malloc hands out multiples of this.
const HEAP_GRANULE: u64 = 16;

/// Serves the host calls of one launch.
pub struct Services {
    pub context: Arc<Context>,
    pub launch: Arc<RunningLaunch>,
    pub printer: Printer,
}

impl Host for Services {
    fn call(&self, function: &str, arguments: &[u64], thread: &mut Thread) -> HostCallResult {
        let context = &*self.context;
        match (function, arguments) {
            ("vprintf", &[format, arguments, narrow, wide]) => {
                let call = Call { format, arguments, stores: Stores { narrow, wide } };
                let count = self.printer.print(context, &self.launch, call, thread)?;
                Ok(u64::from(count as u32))
            }
            ("__assertfail", &[condition, file, line, function, _]) => {
                if context.device.settings().filter.passes_category(Category::Assert) {
                    print_assertion(condition, file, line, function, thread)?;
                }
                Err(FaultKind::Assertion)
            }
            ("malloc", &[size]) => Ok(context.heap_allocate(size, thread).unwrap_or(0)),
            // Every allocation is aligned far more strictly than anyone can ask.
            ("__nv_aligned_device_malloc_impl", &[size, _]) => Ok(context.heap_allocate(size, thread).unwrap_or(0)),
            ("free", &[address]) => context.heap_free(address, thread),
            ("cudaGraphSetConditional", &[handle, value]) => {
                context.set_condition(handle, value as u32).then_some(0).ok_or(FaultKind::BadCondition { handle })
            }
            _ => {
                let library = self.launch.kernel.library();
                let module = library.module().ok();
                if let Some(result) = module.and_then(|module| module.host_call(context, function, arguments)) {
                    return result;
                }
                let nested = function.strip_prefix(DEVICE_RUNTIME_PREFIX);
                let result =
                    nested.and_then(|name| self.launch.children.lock().call(context, library, name, arguments, thread));
                result.ok_or_else(|| FaultKind::Unsupported(lanescope_debuginfo::demangle(function)))
            }
        }
    }

    fn write(&self, channel: Channel, bytes: &[u8]) {
        self.context.device.output.write(channel, bytes);
    }

    fn can_end_stall(&self) -> bool {
        let device = &self.context.device;
        !device.output.is_host_waiting() || device.running.load(Relaxed) > 1
    }

    fn stalled(&self, snapshots: &[ThreadSnapshot]) {
        let device = &self.context.device;
        device.output.report(&lanescope_report::stall_warning(self.launch.report_context(device), snapshots));
    }
}

impl Context {
    fn origin(&self, thread: &Thread) -> Origin {
        self.device.checker().map_or(Origin::System, |_| Origin::Kernel(thread.place()))
    }

    fn heap_allocate(&self, size: u64, thread: &Thread) -> Option<u64> {
        let limit = self.freeze_limit(Limit::MallocHeap);
        let size = size.max(1);
        let charge = size.checked_next_multiple_of(HEAP_GRANULE)?;
        self.heap_used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(charge).filter(|&sum| sum <= limit))
            .ok()?;
        let allocation = self.device.allocate(self.id(), self.origin(thread), size, Kind::Heap, None);
        allocation.inspect_err(|_| _ = self.heap_used.fetch_sub(charge, Relaxed)).ok().map(|block| block.address())
    }

    fn heap_free(&self, address: u64, thread: &Thread) -> HostCallResult {
        if address != 0 {
            let block = self.device.freeable(address, &[Kind::Heap]).ok_or(FaultKind::BadFree { address })?;
            self.device.free(address, self.origin(thread), None);
            // A debugger can take a kernel back, and have it free the same block again.
            let refund = |used: u64| Some(used.saturating_sub(block.size.next_multiple_of(HEAP_GRANULE)));
            let _ = self.heap_used.fetch_update(Relaxed, Relaxed, refund);
        }
        Ok(0)
    }
}

/// Prints CUDA's line for a failed assertion.
fn print_assertion(condition: u64, file: u64, line: u64, function: u64, thread: &mut Thread) -> Result<(), FaultKind> {
    let mut string = |address| c_string(address, |address, buffer| thread.read_prefix(address, buffer));
    let condition = string(condition)?;
    let file = string(file)?;
    let function = string(function)?;
    let [x, y, z] = thread.block;
    let [i, j, k] = thread.thread;
    let line = format!(":{line}: ");
    let position = format!(": block: [{x},{y},{z}], thread: [{i},{j},{k}] Assertion `");
    let message = [&file[..], line.as_bytes(), &function, position.as_bytes(), &condition, b"` failed.\n"].concat();
    thread.emit(Channel::Error, &message);
    Ok(())
}
