//! A context: its limits, its sticky error, and waiting for its work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lanescope_check::StreamPosition;
use lanescope_engine::{Memory, Permissions, Protection};
use parking_lot::Mutex;

use crate::instance::Instance;
use crate::launch::RunningLaunch;
use crate::scheduler::{Mark, Scheduler};
use crate::{Code, Device, Result, gpu, unique_id};

/// A query that would say "not ready" waits this long first, so that a polling loop leaves its core to the kernel.
const QUERY_WAIT: Duration = Duration::from_micros(100);

/// In the order of `CUlimit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    StackSize,
    /// Output is never dropped, but a launch that prints more gets a warning.
    PrintfBuffer,
    MallocHeap,
    SyncDepth,
    PendingLaunches,
    L2FetchGranularity,
    PersistingL2,
}

impl Limit {
    /// Each limit with its default.
    pub const ALL: [(Limit, u64); 7] = [
        (Limit::StackSize, 1024),
        (Limit::PrintfBuffer, 1 << 20),
        (Limit::MallocHeap, 8 << 20),
        (Limit::SyncDepth, 2),
        (Limit::PendingLaunches, 2048),
        (Limit::L2FetchGranularity, 64),
        (Limit::PersistingL2, 0),
    ];
}

pub struct Context {
    pub(crate) device: Arc<Device>,
    id: u64,
    /// The ordinal of the device that the context is on.
    ordinal: i32,
    /// Global memory as the context's kernels see it.
    pub(crate) memory: Arc<Memory>,
    /// Which devices may use the device memory that the context allocates.
    pub(crate) permissions: Arc<Permissions>,
    /// The permissions of each context that this one has enabled peer access to, by that context's id.
    peers: Mutex<BTreeMap<u64, Arc<Permissions>>>,
    flags: AtomicU32,
    /// The sticky error.
    failure: Mutex<Option<Code>>,
    /// A GPU would not have faulted, so the sticky error lasts only until the program has been given it.
    pub(crate) is_failure_transient: AtomicBool,
    limits: [AtomicU64; Limit::ALL.len()],
    /// Which limits a kernel has relied on, and so cannot change.
    frozen: [AtomicBool; Limit::ALL.len()],
    pub(crate) heap_used: AtomicU64,
    pub(crate) scheduler: Arc<Scheduler>,
    /// The loaded libraries, by their ids.
    pub(crate) instances: Mutex<BTreeMap<u64, Instance>>,
    pub(crate) running: Mutex<Vec<Arc<RunningLaunch>>>,
}

/// A context's flags choose how host threads wait. They are kept and reported, and change nothing.
pub(crate) fn check_flags(flags: u32) -> Result<u32> {
    Code::InvalidValue.unless(flags <= 0xff && (flags & 7).count_ones() <= 1).map(|()| flags)
}

impl Context {
    pub fn new(device: &Arc<Device>, ordinal: i32, flags: u32) -> Result<Arc<Self>> {
        Ok(Self::start(device, ordinal, check_flags(flags)?))
    }

    pub(crate) fn start(device: &Arc<Device>, ordinal: i32, flags: u32) -> Arc<Self> {
        let context = Arc::new(Self {
            device: Arc::clone(device),
            id: unique_id(),
            ordinal,
            memory: device.memory.seen_from(ordinal as u8).into(),
            permissions: Permissions::private(ordinal as u8).into(),
            peers: Mutex::default(),
            flags: flags.into(),
            failure: Mutex::default(),
            is_failure_transient: false.into(),
            limits: Limit::ALL.map(|(_, default)| default.into()),
            frozen: Default::default(),
            heap_used: 0.into(),
            scheduler: Arc::default(),
            instances: Mutex::default(),
            running: Mutex::default(),
        });
        let mut contexts = device.contexts.lock();
        contexts.retain(|other| other.strong_count() > 0);
        contexts.push(Arc::downgrade(&context));
        context
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn ordinal(&self) -> i32 {
        self.ordinal
    }

    /// Lets the kernels of this context's device use what `peer` has allocated, or will.
    pub fn enable_peer_access(&self, peer: &Context) -> Result<()> {
        Code::InvalidDevice.unless(peer.ordinal != self.ordinal)?;
        Code::PeerAlreadyEnabled.unless(self.peers.lock().insert(peer.id, Arc::clone(&peer.permissions)).is_none())?;
        peer.permissions.set(self.ordinal as u8, Protection::ReadWrite);
        Ok(())
    }

    /// Kernels that are queued already keep their access.
    pub fn disable_peer_access(&self, peer: &Context) -> Result<()> {
        Code::InvalidDevice.unless(peer.ordinal != self.ordinal)?;
        let permissions = self.peers.lock().remove(&peer.id).ok_or(Code::PeerNotEnabled)?;
        let outcome = self.wait(&self.scheduler.end_of_all(), None);
        permissions.set(self.ordinal as u8, Protection::None);
        outcome
    }

    pub fn flags(&self) -> u32 {
        self.flags.load(Relaxed)
    }

    pub fn set_flags(&self, flags: u32) -> Result<()> {
        check_flags(flags).map(|flags| self.flags.store(flags, Relaxed))
    }

    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits[limit as usize].load(Relaxed)
    }

    pub fn set_limit(&self, limit: Limit, value: u64) -> Result<()> {
        let max = match limit {
            Limit::StackSize => gpu::LOCAL_PER_THREAD.into(),
            Limit::SyncDepth => 24,
            Limit::L2FetchGranularity => 128,
            _ => u64::MAX,
        };
        if value > max {
            return Err(Code::InvalidValue.because(format!("this limit can be at most {max}, not {value}")));
        }
        let value = match limit {
            Limit::StackSize => value.next_multiple_of(16),
            // No line of the cache can persist.
            Limit::PersistingL2 => 0,
            _ => value,
        };
        self.synchronize()?;
        if self.frozen[limit as usize].load(Relaxed) {
            return Err(Code::InvalidValue.because("this limit must be set before a kernel calls printf or malloc"));
        }
        self.limits[limit as usize].store(value, Relaxed);
        Ok(())
    }

    /// Returns a limit that a kernel is about to rely on. [`set_limit`](Self::set_limit) refuses to change it from then on.
    pub(crate) fn freeze_limit(&self, limit: Limit) -> u64 {
        if !self.frozen[limit as usize].load(Relaxed) {
            self.frozen[limit as usize].store(true, Relaxed);
        }
        self.limit(limit)
    }

    /// The sticky error, if there is one.
    pub fn check(&self) -> Result<()> {
        self.failure.lock().map_or(Ok(()), |code| Err(code.into()))
    }

    /// Makes `code` the sticky error and stops all work, unless that has happened already.
    pub(crate) fn fail(&self, code: Code) {
        self.failure.lock().get_or_insert(code);
        self.running.lock().iter().for_each(|launch| launch.control.cancel());
    }

    /// Clears a transient failure, once the program has been given the error. Work queued behind the fault is dropped.
    pub fn acknowledge_failure(&self) {
        if self.is_failure_transient.swap(false, Relaxed) {
            self.scheduler.wait(&self.scheduler.end_of_all());
            self.failure.lock().take_if(|code| *code == Code::IllegalAddress);
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        let position = self.device.with_streams(|streams| streams.end_of(self.id));
        self.wait(&self.scheduler.end_of_all(), position.as_ref())
    }

    /// Waits for the work up to `marks`. `position` is the same point in the checker's view of the streams.
    pub(crate) fn wait(&self, marks: &[Mark], position: Option<&StreamPosition>) -> Result<()> {
        self.device.output.flowing(|| self.scheduler.wait(marks));
        position.inspect(|position| self.device.call_waited(position));
        self.check()
    }

    pub(crate) fn query(&self, marks: &[Mark], position: Option<&StreamPosition>) -> Result<()> {
        self.check()?;
        Code::NotReady.unless(self.scheduler.reached_within(marks, QUERY_WAIT))?;
        self.wait(marks, position)
    }

    /// Waits for the context's work, and frees what it owns. Its streams and events give an error from then on.
    pub fn destroy(&self) {
        let outcome = self.synchronize();
        self.device.keep_pool_memory_of(self.id);
        // After a fault, a program cannot free anything.
        if outcome.is_ok() {
            self.device.publish_leaks(self.id);
        }
        *self.failure.lock() = Some(Code::ContextDestroyed);
        self.scheduler.close();
        std::mem::take(&mut *self.peers.lock())
            .values()
            .for_each(|peer| peer.set(self.ordinal as u8, Protection::None));
        self.instances.lock().clear();
        self.device.free_all_of(self.id);
    }
}
