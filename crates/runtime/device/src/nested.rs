//! Dynamic parallelism. A kernel's child launches run after it has ended, depth first.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_check::Origin;
use lanescope_engine::{Kind, Thread};

use crate::instance::Compiled;
use crate::{Code, Context, Kernel, Library, Result, Shape};

/// `cudaStreamTailLaunch`
const TAIL_STREAM: u64 = 3;

/// A launch whose kernel is compiled and whose configuration is valid.
pub struct PreparedLaunch {
    pub kernel: Arc<Kernel>,
    pub compiled: Compiled,
    pub shape: Shape,
    pub arguments: Vec<u8>,
}

/// The launches that the threads of one parent launch have asked for.
#[derive(Default)]
pub struct ChildLaunches {
    /// Launches not yet made, by the address of the buffer that the parent is filling with their arguments.
    configured: HashMap<u64, PreparedLaunch>,
    launched: Vec<PreparedLaunch>,
    tails: Vec<PreparedLaunch>,
    /// Each thread's last error, by its block and thread index.
    errors: HashMap<[[u32; 3]; 2], u64>,
}

impl ChildLaunches {
    /// Serves a function of the device runtime, named without [its prefix](crate::frontend::DEVICE_RUNTIME_PREFIX), or returns `None` if it is not implemented.
    pub fn call(
        &mut self,
        context: &Context,
        library: &Arc<Library>,
        function: &str,
        arguments: &[u64],
        thread: &Thread,
    ) -> Option<u64> {
        let caller = [thread.block, thread.thread];
        Some(match (function.trim_end_matches("_ptsz"), arguments) {
            ("GetParameterBufferV2", &[kernel, x, y, z, i, j, k, dynamic_shared]) => {
                let [grid, block] = [[x, y, z], [i, j, k]].map(|dimensions| dimensions.map(|size| size as u32));
                let shape = Shape::new(grid, block, dynamic_shared);
                self.configure(context, library, kernel, shape).unwrap_or_else(|error| {
                    if self.errors.is_empty() {
                        context.device.publish_refusal(&error, &Origin::Kernel(thread.place()));
                    }
                    self.errors.insert(caller, error.code as u64);
                    0
                })
            }
            ("LaunchDeviceV2", &[buffer, stream]) => {
                self.launch(context, buffer, stream).map_or(Code::InvalidValue as u64, |()| 0)
            }
            ("GetLastError", []) => self.errors.get_mut(&caller).map_or(0, std::mem::take),
            ("PeekAtLastError", []) => self.errors.get(&caller).copied().unwrap_or(0),
            ("StreamDestroy" | "StreamWaitEvent" | "EventRecord" | "EventRecordWithFlags" | "EventDestroy", _) => 0,
            _ => return None,
        })
    }

    fn configure(&mut self, context: &Context, library: &Arc<Library>, address: u64, shape: Shape) -> Result<u64> {
        let entry = library.module()?.kernel_at(address)?;
        let kernel = Arc::new(Kernel::new(library, &entry.name));
        let size = entry.parameter_size as usize;
        let (compiled, shape) = context.prepare(&kernel, shape, size)?;
        let buffer = context.allocate_internal(size.max(1) as u64, Kind::Variable, "arguments")?.address();
        self.configured.insert(buffer, PreparedLaunch { kernel, compiled, shape, arguments: vec![0; size] });
        Ok(buffer)
    }

    fn launch(&mut self, context: &Context, buffer: u64, stream: u64) -> Option<()> {
        let mut child = self.configured.remove(&buffer)?;
        context.device.memory.find(buffer)?.read(0, &mut child.arguments).ok()?;
        context.device.free(buffer, Origin::System, None);
        if stream == TAIL_STREAM { &mut self.tails } else { &mut self.launched }.push(child);
        Some(())
    }

    /// Takes the child launches, in the order in which they run.
    pub fn take(&mut self) -> impl DoubleEndedIterator<Item = PreparedLaunch> + use<> {
        let ChildLaunches { launched, tails, .. } = std::mem::take(self);
        launched.into_iter().chain(tails)
    }
}
