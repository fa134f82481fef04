//! Finds races, uses of uninitialised values and faulty synchronisation, and [counts](Counter) what kernels do.
//!
//! A kernel is [instrumented](Plan::instrument) with probes and shadow registers, and each launch of it is observed by
//! a [`LaunchChecker`]. The [`Checker`] holds what outlives a launch: the shadow of global memory and the order between
//! streams. Findings come out as [`Defect`]s, which are data and not text.
//!
//! | Module | Holds |
//! |---|---|
//! | `plan` | the rewrite of the IR, and what each probe means |
//! | `launch` | the handling of probes; `launch/race.rs` opens with the race detector's model |
//! | `memory` | shadow memory: the undefined bits, and the latest accesses to each word |
//! | `time`, `clock`, `streams` | logical time, vector clocks, and the order between streams |
//!
//! Only the paths that a run takes are checked. Logical time is one counter for the device, so a checked launch runs on
//! one core.
//!
//! The lock order is `Checker::launch_lock`, `LaunchChecker::state`, `Checker::shadow`, and last either `Plan::stacks`
//! or `StreamOp::partners`. This crate takes no other lock while it holds `Checker::streams`.
//!
//! ```
//! use lanescope_check::{Checker, Piece, Queue, Role};
//! # use lanescope_check::Origin;
//! # use lanescope_engine::{Kind, Memory, Simd};
//! # let buffer = Memory::new(1000).allocate(16, Kind::Device, None).unwrap();
//!
//! let checker = Checker::new(Simd::best());
//! checker.allocated(buffer.extent(), Origin::System);
//! checker.streams().open();
//! let memset_in = |stream| {
//!     let position = checker.streams().enqueue(Queue { stream, context: 1, role: Role::NonBlocking });
//!     checker.transfer(position, [Piece { to: Some(buffer.address()), from: None, size: 16 }].into_iter())
//! };
//! // Nothing orders the two streams, so the second memset races with the first.
//! assert_eq!([memset_in(2).len(), memset_in(3).len()], [0, 1]);
//! ```

mod clock;
mod counter;
mod defect;
mod launch;
mod memory;
mod plan;
mod streams;
mod time;
mod transfer;

use std::sync::Arc;

pub use counter::{Counter, Counts};
pub use defect::*;
use lanescope_engine::{Extent, Simd};
pub use launch::LaunchChecker;
use memory::Regions;
use parking_lot::{Mutex, MutexGuard};
pub use plan::{Assembly, Checks, Plan};
pub use streams::{Queue, Role, StreamPosition, Streams};
use time::Time;
pub use time::{StreamOp, Task};
pub use transfer::Piece;

/// The checker's state for one device.
pub struct Checker {
    simd: Simd,
    shadow: Mutex<ShadowState>,
    streams: Mutex<Streams>,
    /// Serialises checked launches.
    launch_lock: Mutex<()>,
}

/// The shadow of global memory, and the logical time that its cells refer to.
#[derive(Default)]
struct ShadowState {
    regions: Regions,
    time: Time,
}

impl Checker {
    pub fn new(simd: Simd) -> Self {
        Checker { simd, shadow: Mutex::default(), streams: Mutex::default(), launch_lock: Mutex::default() }
    }

    pub fn streams(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock()
    }

    /// Starts to track an allocation.
    pub fn allocated(&self, extent: Extent, origin: Origin) {
        self.shadow.lock().regions.insert(extent, origin);
    }

    /// Marks the allocation at `address` as stream-ordered: it may only be used after `position`.
    pub fn set_stream_ordered(&self, address: u64, position: StreamPosition) {
        self.shadow.lock().regions.set_stream_ordered(address, position);
    }

    /// Records a free. A stream-ordered free has a `position`, and returns the uses that are not ordered before it.
    pub fn freed(&self, address: u64, origin: Origin, position: Option<&StreamPosition>) -> Vec<Found> {
        self.shadow.lock().regions.remove(address, origin, position)
    }

    /// The record of the allocation that starts at `address`, live or recently freed.
    pub fn record(&self, address: u64) -> Option<Arc<Record>> {
        self.shadow.lock().regions.record(address)
    }

    fn begin(&self, position: StreamPosition, task: Task) -> Arc<StreamOp> {
        let is_serial = self.streams().is_serial();
        self.shadow.lock().time.begin(position, task, is_serial)
    }
}
