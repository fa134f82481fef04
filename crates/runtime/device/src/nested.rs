//! Dynamic parallelism. A kernel's child launches run after it has ended, depth first.
//!
//! That order satisfies every device stream and event. The checker is told only of the order that CUDA promises.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_check::{Origin, StreamPosition};
use lanescope_engine::{Kind, Thread};

use crate::instance::Compiled;
use crate::{Code, Context, Device, Kernel, Library, Result, Shape, unique_id};

/// `cudaStreamLegacy`
const LEGACY_STREAM: u64 = 1;
/// `cudaStreamPerThread`
const PER_THREAD_STREAM: u64 = 2;
/// `cudaStreamTailLaunch`
const TAIL_STREAM: u64 = 3;
/// `cudaStreamFireAndForget`
const FIRE_AND_FORGET_STREAM: u64 = 4;
/// The handles of the streams and events that kernels create start here.
const FIRST_HANDLE: u64 = 16;

/// A stream of the device runtime.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum DeviceStream {
    /// The NULL stream, which the threads of a block share.
    OfBlock([u32; 3]),
    OfThread {
        block: [u32; 3],
        thread: [u32; 3],
    },
    Created(u64),
    Tail,
    FireAndForget,
}

impl DeviceStream {
    /// The stream that `handle` means in a call of `function` by `thread`.
    fn new(handle: u64, function: &str, &Thread { block, thread, .. }: &Thread) -> Self {
        match handle {
            0 if function.ends_with("_ptsz") => DeviceStream::OfThread { block, thread },
            0 | LEGACY_STREAM => DeviceStream::OfBlock(block),
            PER_THREAD_STREAM => DeviceStream::OfThread { block, thread },
            TAIL_STREAM => DeviceStream::Tail,
            FIRE_AND_FORGET_STREAM => DeviceStream::FireAndForget,
            _ => DeviceStream::Created(handle),
        }
    }
}

struct Child {
    launch: PreparedLaunch,
    /// The indices of the earlier children that it waits for.
    after: Vec<usize>,
}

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
    launched: Vec<Child>,
    tails: Vec<PreparedLaunch>,
    /// The indices of the children that each stream's next launch waits for.
    streams: HashMap<DeviceStream, Vec<usize>>,
    /// The same for each event, as of its latest record.
    events: HashMap<u64, Vec<usize>>,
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
        let resolve = |handle| DeviceStream::new(handle, function, thread);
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
                self.launch(context, buffer, resolve(stream)).map_or(Code::InvalidValue as u64, |()| 0)
            }
            ("GetLastError", []) => self.errors.get_mut(&caller).map_or(0, std::mem::take),
            ("PeekAtLastError", []) => self.errors.get(&caller).copied().unwrap_or(0),
            ("NewHandle", []) => FIRST_HANDLE + unique_id(),
            ("EventRecord" | "EventRecordWithFlags", &[event, stream, ..]) => {
                self.events.insert(event, self.streams.get(&resolve(stream)).cloned().unwrap_or_default());
                0
            }
            ("StreamWaitEvent", &[stream, event, ..]) => {
                let awaited = self.streams.entry(resolve(stream)).or_default();
                awaited.extend(self.events.get(&event).into_iter().flatten());
                awaited.sort_unstable();
                awaited.dedup();
                0
            }
            ("StreamDestroy" | "EventDestroy", _) => 0,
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

    fn launch(&mut self, context: &Context, buffer: u64, stream: DeviceStream) -> Option<()> {
        let mut child = self.configured.remove(&buffer)?;
        context.device.memory.find(buffer)?.read(0, &mut child.arguments).ok()?;
        context.device.free(buffer, Origin::System, None);
        match stream {
            DeviceStream::Tail => self.tails.push(child),
            DeviceStream::FireAndForget => self.launched.push(Child { launch: child, after: Vec::new() }),
            _ => {
                let after = self.streams.insert(stream, vec![self.launched.len()]).unwrap_or_default();
                self.launched.push(Child { launch: child, after });
            }
        }
        Some(())
    }

    /// The children in the order in which they run. A tail launch waits for all that come before it.
    fn into_children(self) -> Vec<Child> {
        let ChildLaunches { mut launched, tails, .. } = self;
        let mut first_awaited = 0;
        for launch in tails {
            let index = launched.len();
            launched.push(Child { launch, after: (first_awaited..index).collect() });
            first_awaited = index;
        }
        launched
    }
}

/// A launch that has run, and whose descendants have not all run.
struct Parent {
    position: Option<StreamPosition>,
    waiting: std::vec::IntoIter<Child>,
    /// For each child that is complete, the checker's position after it and its descendants.
    completions: Vec<StreamPosition>,
}

/// Walks the descendants of a launch from the host.
pub struct LaunchTree<'a> {
    device: &'a Device,
    /// The launch from the host comes first.
    ancestors: Vec<Parent>,
}

impl<'a> LaunchTree<'a> {
    pub fn new(device: &'a Device) -> Self {
        LaunchTree { device, ancestors: Vec::new() }
    }

    /// Adds the children of the launch that has just run at `position`.
    pub fn descend(&mut self, position: Option<StreamPosition>, children: ChildLaunches) {
        self.ancestors.push(Parent {
            position,
            waiting: children.into_children().into_iter(),
            completions: Vec::new(),
        });
    }

    /// The next launch to run, with its position.
    pub fn next_launch(&mut self) -> Option<(PreparedLaunch, Option<StreamPosition>)> {
        loop {
            let Parent { position, waiting, completions } = self.ancestors.last_mut()?;
            if let Some(Child { launch, after }) = waiting.next() {
                let awaited = after.iter().map(|&index| &completions[index]);
                let fork = |parent| self.device.with_streams(|streams| streams.fork(parent, awaited));
                return Some((launch, position.as_ref().and_then(fork)));
            }
            let Parent { position: Some(position), completions, .. } = self.ancestors.pop()? else { continue };
            match self.ancestors.last_mut() {
                Some(parent) => parent.completions.push(position.joined_with(&completions)),
                None if completions.is_empty() => {}
                None => _ = self.device.with_streams(|streams| streams.join(&position, &completions)),
            }
        }
    }
}
