//! The devices that driver and runtime share, and each thread's view of them.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use lanescope_device::{Code, Context, Device, Error, Event, Primary, Result, Settings, Stream, visibility};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::api::Configuration;
use crate::entry::ApiCall;
use crate::graph::{Operation, capture};
use crate::handles::{Handle, Table};
use crate::{process, segfault};

const LEGACY_STREAM: Handle = Handle(1);
const PER_THREAD_STREAM: Handle = Handle(2);

/// The primary context of each device.
static PRIMARIES: OnceLock<Result<Vec<Primary>>> = OnceLock::new();
pub static CONTEXTS: Table<Context> = Table::new(Code::InvalidContext);
/// A destroyed context can still be made current, and then every call in it fails.
pub static DESTROYED_CONTEXTS: Mutex<BTreeSet<Handle>> = Mutex::new(BTreeSet::new());
pub static STREAMS: Table<Stream> = Table::new(Code::InvalidHandle);
pub static EVENTS: Table<Event> = Table::new(Code::InvalidHandle);

#[derive(Default)]
pub struct Thread {
    /// The context stack. Its top is the current context.
    pub contexts: RefCell<SmallVec<[Handle; 4]>>,
    /// The configurations of `<<<...>>>` launches whose arguments are still being evaluated.
    pub configurations: RefCell<SmallVec<[Configuration; 2]>>,
    pub last_error: Cell<Option<Code>>,
    pub capture_mode: Cell<u32>,
    pub in_callback: Cell<bool>,
    id: OnceCell<u64>,
}

impl Thread {
    /// The thread's id, which is also the id of its per-thread default stream.
    pub fn id(&self) -> u64 {
        *self.id.get_or_init(lanescope_device::unique_id)
    }
}

thread_local! {
    /// Never dropped, because static destructors call CUDA after the main thread's locals are gone.
    pub static THREAD: ManuallyDrop<Thread> = ManuallyDrop::default();
}

/// The first device's primary context, if CUDA is initialised and this process is not a forked child.
pub fn started() -> Option<&'static Primary> {
    PRIMARIES.get()?.as_ref().ok()?.first().filter(|_| !process::is_forked_child())
}

pub fn initialize(call: ApiCall) -> Result<&'static [Primary]> {
    if process::is_forked_child() {
        return Err(Code::NotInitialized.because("CUDA cannot be used in a process forked after it was initialised"));
    }
    let start = || {
        let settings = Settings::from_environment(process::physical_memory())?;
        let gpus = visibility::visible_gpus(settings.devices, call.is_hip())?;
        let device = Device::new(settings, Box::new(process::StandardStreams));
        process::install_hooks();
        if device.settings().checks.is_some() {
            segfault::watch();
        }
        Ok((0..).zip(gpus).map(|(ordinal, index)| Primary::new(Arc::clone(&device), ordinal, index)).collect())
    };
    PRIMARIES.get_or_init(start).as_deref().map_err(Clone::clone)
}

/// A primary context keeps its handle across resets.
pub fn primary_handle(ordinal: i32) -> Handle {
    Handle(Handle::FIRST.0 + ordinal as u64)
}

pub fn current_context() -> Option<Handle> {
    THREAD.with(|thread| thread.contexts.borrow().last().copied())
}

/// Replaces the top of this thread's context stack. A null handle pops it.
pub fn set_current_context(handle: Handle) {
    THREAD.with(|thread| {
        let mut contexts = thread.contexts.borrow_mut();
        contexts.pop();
        contexts.extend(Some(handle).filter(|&handle| handle != Handle::NULL));
    });
}

impl ApiCall {
    pub fn is_hip(self) -> bool {
        self.name.trim_start_matches('_').starts_with("hip")
    }

    /// The primary contexts. The runtime initialises CUDA at its first call, and the driver requires `cuInit`.
    pub fn primaries(self) -> Result<&'static [Primary]> {
        if THREAD.with(|thread| thread.in_callback.get()) {
            return Err(Code::NotPermitted.because("a host callback may not call CUDA"));
        }
        Code::NotInitialized.unless(self.is_runtime || PRIMARIES.get().is_some())?;
        initialize(self)
    }

    /// The number of this thread's current device.
    pub fn ordinal(self) -> Result<i32> {
        let count = self.primaries()?.len() as i32;
        let handle = current_context().unwrap_or(Handle::FIRST);
        let primary = (0..count).find(|&ordinal| primary_handle(ordinal) == handle);
        Ok(primary.unwrap_or_else(|| CONTEXTS.get(handle).map_or(0, |context| context.ordinal())))
    }

    pub fn primary(self) -> Result<&'static Primary> {
        self.primary_of(self.ordinal()?)
    }

    pub fn primary_of(self, ordinal: i32) -> Result<&'static Primary> {
        Ok(self.primaries()?.get(ordinal as usize).ok_or(Code::InvalidDevice)?)
    }

    /// The state that all the GPUs share.
    pub fn device(self) -> Result<&'static Device> {
        Ok(self.primary_of(0)?.device())
    }

    /// The context that `handle` names, where null is the current one. A sticky error is not checked.
    pub fn resolve_context(self, handle: Handle) -> Result<Arc<Context>> {
        let primaries = self.primaries()?;
        let named = Some(handle).filter(|&handle| handle != Handle::NULL).or_else(current_context);
        let handle = named.or(self.is_runtime.then_some(primary_handle(0))).ok_or(Code::InvalidContext)?;
        match primaries.get(handle.0.wrapping_sub(Handle::FIRST.0) as usize) {
            Some(primary) if self.is_runtime => {
                set_current_context(handle);
                Ok(primary.for_runtime())
            }
            Some(primary) => primary.context(),
            None => CONTEXTS.get(handle).map_err(|error| match DESTROYED_CONTEXTS.lock().contains(&handle) {
                true => Code::ContextDestroyed.into(),
                false => error,
            }),
        }
    }

    /// The current context, or the sticky error that it holds.
    pub fn context(self) -> Result<Arc<Context>> {
        let context = self.resolve_context(Handle::NULL)?;
        context.check().map(|()| context)
    }

    /// Queues `operation`, or adds it to the graph that the stream is being captured into.
    pub fn submit(self, stream: Handle, operation: Operation) -> Result<()> {
        let stream = self.resolve_stream(stream)?;
        let Some(mut capture) = capture::of(&stream)? else { return operation.perform(&stream) };
        capture.check_valid()?;
        capture.append(&stream, operation.into_node(stream.context())?)
    }

    /// The stream that `handle` names, for work that cannot be captured. Fails if the stream is being captured.
    pub fn stream(self, handle: Handle) -> Result<Stream> {
        let stream = self.resolve_stream(handle)?;
        capture::of(&stream)?.map_or(Ok(stream), |mut capture| Err(capture.refuse()))
    }

    /// The stream that `handle` names, whether or not it is being captured.
    pub fn resolve_stream(self, handle: Handle) -> Result<Stream> {
        let default = if self.per_thread { PER_THREAD_STREAM } else { LEGACY_STREAM };
        match if handle == Handle::NULL { default } else { handle } {
            LEGACY_STREAM => Ok(Stream::legacy(self.resolve_context(Handle::NULL)?)),
            PER_THREAD_STREAM => {
                let id = THREAD.with(|thread| thread.id());
                Ok(Stream::per_thread(self.resolve_context(Handle::NULL)?, id))
            }
            handle => {
                self.primaries()?;
                let explain = |error: Error| error.code.because("the stream has been destroyed, or was never created");
                Ok(Stream::clone(&*STREAMS.get(handle).map_err(explain)?))
            }
        }
    }

    pub fn event(self, handle: Handle) -> Result<Arc<Event>> {
        self.primaries().and_then(|_| EVENTS.get(handle))
    }
}
