//! Finds races, uses of uninitialised values, faulty synchronisation and leaks.
//!
//! A kernel is [instrumented](Plan::instrument) with probes and shadow registers, and each launch of it is observed by
//! a [`Watcher`]. The [`Checker`] holds what outlives a launch: the shadow of global memory and the order between
//! streams. What they find comes out as [`Defect`]s, which are data and not text.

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
use lanescope_engine::Extent;
pub use launch::Watcher;
use memory::Regions;
use parking_lot::{Mutex, MutexGuard};
pub use plan::{Assembly, Checks, Plan};
pub use streams::{Queue, Role, Streams, Turn};
use time::Time;
pub use time::{Task, Work};
pub use transfer::Piece;

/// What is known of one device.
#[derive(Default)]
pub struct Checker {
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
    pub fn streams(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock()
    }

    pub fn allocated(&self, extent: Extent, origin: Origin) {
        self.world.lock().regions.insert(extent, origin);
    }

    /// Says that the allocation at `address` was made in a stream, and may only be used after this `turn`.
    pub fn delay_birth(&self, address: u64, turn: Turn) {
        self.world.lock().regions.delay_birth(address, turn);
    }

    /// A free in a stream has a `turn`, and gives the uses that do not come before it.
    pub fn freed(&self, address: u64, origin: Origin, turn: Option<&Turn>) -> Vec<Found> {
        self.world.lock().regions.remove(address, origin, turn)
    }

    /// The story of the allocation that starts at `address`, live or lately freed.
    pub fn record(&self, address: u64) -> Option<Arc<Record>> {
        self.world.lock().regions.record(address)
    }

    fn begin(&self, turn: Turn, task: Task) -> Arc<Work> {
        let is_serial = self.streams().is_serial();
        self.world.lock().time.begin(turn, task, is_serial)
    }
}
