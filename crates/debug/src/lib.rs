//! Stops, steps, inspects and rewinds a kernel, inside the program that launched it.
//!
//! A kernel is lowered with a point at each instruction, [instrumented](instrument), and launched through an [`Agent`],
//! which does what the debugger at the other end of a socket asks. Nothing here knows gdb's packets.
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
pub use lanescope_debug_protocol::SOCKET_VARIABLE;
use lanescope_debuginfo::HostTrace;
use lanescope_engine::{Fault, Launch};
pub use probes::instrument;

/// A launch, and what a debugger needs to know about it.
pub struct Debuggee<'a> {
    pub launch: Launch,
    /// The kernel's symbol.
    pub kernel: &'a str,
    /// Tells its module from the process's others.
    pub module: u64,
    pub ptx: &'a str,
    /// The address of one of the module's global or constant variables.
    pub variable: &'a dyn Fn(&str) -> Option<u64>,
    /// The message for a fault.
    pub explain: &'a dyn Fn(&Fault) -> String,
    /// Checks the launch, if its kernel was instrumented for that first.
    pub watcher: Option<Arc<LaunchChecker>>,
    /// The message for some findings. It is empty if they are nothing to stop for.
    pub announce: &'a dyn Fn(Vec<Found>) -> String,
    pub host_trace: &'a HostTrace,
}
