//! A CUDA device in safe Rust: contexts, memory, modules, streams, events and launches, over the engine.
//!
//! A [`Device`] holds what all contexts share, on however many cards the program sees: the engine, one address space, and the output of kernels.
//! A [`Context`] owns allocations and instances of [`Library`]s, and holds the sticky error of a failed kernel.
//! Work is queued on a [`Stream`].

mod amd;
mod array;
pub mod card;
mod checking;
mod condition;
mod context;
mod copy;
mod device;
mod error;
mod event;
mod instance;
mod kernel;
mod launch;
mod library;
mod logging;
mod mapping;
mod memory;
mod nested;
mod output;
mod primary;
mod printing;
mod scheduler;
mod services;
mod settings;
mod sharing;
mod stream;
pub mod supervisor;

use std::sync::atomic::{AtomicU64, Ordering};

pub use array::Array;
pub use card::Card;
pub use condition::Condition;
pub use context::{Context, Limit};
pub use copy::{Extent, Rows, Side, Timing};
pub use device::Device;
pub use error::{Code, Error, Result};
pub use event::Event;
pub use kernel::{Clusters, Kernel, Resources};
pub use lanescope_debuginfo::{HostFrame, HostTrace, is_python_package};
pub use lanescope_engine::{Allocation, Extent as Region, Kind, Memory};
pub use lanescope_ir::{tensor, texture};
pub use lanescope_report::Misuse;
pub use launch::Shape;
pub use library::{Library, link, ptx_in, ptx_of};
pub use logging::LOG_VARIABLE;
pub use mapping::{GRANULARITY, Physical};
pub use memory::is_device_address;
pub use output::Console;
pub use primary::Primary;
pub use settings::Settings;
pub use sharing::Ticket;
pub use stream::Stream;

/// A number that no context, stream or library has had. It is never zero.
pub fn unique_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}
