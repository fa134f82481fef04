//! Stops, steps, inspects and rewinds a kernel, inside the program that launched it.
//!
//! A kernel is lowered with a debug stop at each instruction, [instrumented](instrument), and launched through an
//! [`Agent`], which does what the debugger at the other end of a socket asks. Nothing here knows gdb's packets.
//!
//! The launch runs deterministically in the engine's stepper, so going backward means restoring a checkpoint and
//! replaying from it (`timeline`). What lies outside the stepper, such as global memory, is undone by a `journal`,
//! which `probes` feed. `session` decides where to stop, and `view` reads a stopped thread. History covers only the
//! current launch, and its oldest part is dropped when it takes too much memory.
//!
//! ```no_run
//! # fn launch(debuggee: lanescope_debug::Debuggee) -> std::io::Result<()> {
//! let socket = std::path::PathBuf::from(std::env::var_os(lanescope_debug::SOCKET_VARIABLE).unwrap());
//! let agent = lanescope_debug::Agent::connect(&socket)?;
//! if let Err(fault) = agent.run(debuggee) {
//!     eprintln!("{:?}", fault.kind);
//! }
//! # Ok(()) }
//! ```

mod agent;
mod journal;
mod probes;
mod session;
mod timeline;
mod view;

use std::sync::Arc;

pub use agent::Agent;
use lanescope_check::{Found, LaunchChecker};
pub use lanescope_debug_protocol::{ModuleCode, SOCKET_VARIABLE};
use lanescope_debuginfo::HostTrace;
use lanescope_engine::{Fault, Launch};
pub use probes::instrument;

/// A launch, and what a debugger needs to know about it.
pub struct Debuggee<'a> {
    pub launch: Launch,
    /// The kernel's symbol.
    pub kernel: &'a str,
    /// An id that tells the kernel's module from the process's other modules.
    pub module: u64,
    /// Copies the module's code. A debugger needs that only for the module's first launch.
    pub code: &'a dyn Fn() -> ModuleCode,
    /// Looks up the address of one of the module's global or constant variables.
    pub variable: &'a dyn Fn(&str) -> Option<u64>,
    /// Writes the message for a fault.
    pub explain: &'a dyn Fn(&Fault) -> String,
    /// The launch's checker, if the kernel was instrumented for checking before it was for debugging.
    pub checker: Option<Arc<LaunchChecker>>,
    /// Reports the checker's findings and returns their message, which is empty if they are nothing to stop for.
    pub announce: &'a dyn Fn(Vec<Found>) -> String,
    pub host_trace: &'a HostTrace,
}
