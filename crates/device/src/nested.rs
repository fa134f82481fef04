//! Dynamic parallelism. The launches that a kernel makes run when it has ended, each with all that it launches in turn.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_check::Origin;
use lanescope_engine::{Kind, Thread};

use crate::instance::Compiled;
use crate::{Code, Context, Kernel, Library, Result, Shape};

/// The parts of the device runtime that need no help from the host.
pub const RUNTIME: &str = include_str!("nested.ptx");
/// How the names of the device runtime's functions start.
pub const PREFIX: &str = "__cudaCDP2";
/// `cudaStreamTailLaunch`
const TAIL_STREAM: u64 = 3;

/// A launch that has been checked.
pub struct Child {
    pub kernel: Arc<Kernel>,
    pub compiled: Compiled,
    pub shape: Shape,
    pub arguments: Vec<u8>,
}

/// What the threads of one launch have asked for.
#[derive(Default)]
pub struct Children {
    /// By the address of the buffer that the parent is filling with arguments.
    configured: HashMap<u64, Child>,
    launched: Vec<Child>,
    tails: Vec<Child>,
    /// By block and thread.
    errors: HashMap<[[u32; 3]; 2], u64>,
}

impl Children {
    /// Serves a function of the device runtime, named without [`PREFIX`], if it is one of those here.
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
                let [grid, block] = [[x, y, z], [i, j, k]].map(|sides| sides.map(|side| side as u32));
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
        let owner = (context.id(), Origin::System);
        let buffer = context.device.allocate(owner, size.max(1) as u64, Kind::Variable, Some("arguments"))?.address();
        self.configured.insert(buffer, Child { kernel, compiled, shape, arguments: vec![0; size] });
        Ok(buffer)
    }

    fn launch(&mut self, context: &Context, buffer: u64, stream: u64) -> Option<()> {
        let mut child = self.configured.remove(&buffer)?;
        context.device.memory.find(buffer)?.read(0, &mut child.arguments).ok()?;
        context.device.free(buffer, Origin::System, None);
        if stream == TAIL_STREAM { &mut self.tails } else { &mut self.launched }.push(child);
        Some(())
    }

    /// In the order in which they run.
    pub fn take(&mut self) -> impl DoubleEndedIterator<Item = Child> + use<> {
        let Children { launched, tails, .. } = std::mem::take(self);
        launched.into_iter().chain(tails)
    }
}
