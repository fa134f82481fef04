//! Finds races, uses of uninitialised values and faulty synchronisation, and [counts](Counter) what kernels do.
//!
//! A kernel is [instrumented](Plan::instrument) with probes and shadow registers, and each launch of it is observed by
//! a [`LaunchChecker`]. The [`Checker`] holds what outlives a launch: the shadow of global memory and the order between
//! streams. What they find comes out as [`Defect`]s, which are data and not text.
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
//! let fill_in = |stream| {
//!     let position = checker.streams().enqueue(Queue { stream, context: 1, role: Role::NonBlocking });
//!     checker.transfer(position, [Piece { to: Some(buffer.address()), from: None, size: 16 }].into_iter())
//! };
//! // Nothing orders the two streams, so the second fill races with the first.
//! assert_eq!([fill_in(2).len(), fill_in(3).len()], [0, 1]);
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

/// What is known of one device.
pub struct Checker {
    simd: Simd,
    world: Mutex<World>,
    streams: Mutex<Streams>,
    stage: Mutex<()>,
}

#[derive(Default)]
struct World {
    regions: Regions,
    time: Time,
}

impl Checker {
    pub fn new(simd: Simd) -> Self {
        Checker { simd, world: Mutex::default(), streams: Mutex::default(), stage: Mutex::default() }
    }

    pub fn streams(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock()
    }

    pub fn allocated(&self, extent: Extent, origin: Origin) {
        self.world.lock().regions.insert(extent, origin);
    }

    /// Says that the allocation at `address` was made in a stream, and may only be used after this `turn`.
    pub fn delay_birth(&self, address: u64, position: StreamPosition) {
        self.world.lock().regions.delay_birth(address, position);
    }

    /// A free in a stream has a `turn`, and gives the uses that do not come before it.
    pub fn freed(&self, address: u64, origin: Origin, position: Option<&StreamPosition>) -> Vec<Found> {
        self.world.lock().regions.remove(address, origin, position)
    }

    /// The story of the allocation that starts at `address`, live or lately freed.
    pub fn record(&self, address: u64) -> Option<Arc<Record>> {
        self.world.lock().regions.record(address)
    }

    fn begin(&self, position: StreamPosition, task: Task) -> Arc<StreamOp> {
        let is_serial = self.streams().is_serial();
        self.world.lock().time.begin(position, task, is_serial)
    }
}
