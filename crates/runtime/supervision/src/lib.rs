//! What a program's processes tell their supervisor: the `lanescope run` or `lanescope check` that started them.
//!
//! Each [`Message`] travels over a connection of its own to an abstract Unix socket, so the program holds no descriptor
//! that it could close or hand on. What must outlive a sudden death is kept in shared memory: see [`progress`].

mod connection;
mod os;
pub mod progress;
pub mod witness;

use std::ffi::OsString;
use std::io;
use std::sync::{LazyLock, mpsc};

pub use connection::Connection;
use lanescope_instrument::Placement;
use lanescope_report::CheckEvent;
pub use os::{kill_with_parent, release_inherited_files};
use serde::{Deserialize, Serialize};

/// Names the socket of the nearest `run` or `check`.
pub const SUPERVISOR_VARIABLE: &str = "LANESCOPE_SUPERVISOR";
/// Names the socket of the nearest `check`, which gets the findings even if a `run` stands in between.
pub const CHECK_VARIABLE: &str = "LANESCOPE_CHECK_SUPERVISOR";

static SUPERVISOR: LazyLock<Option<OsString>> = LazyLock::new(|| socket_name(SUPERVISOR_VARIABLE));
static CHECK: LazyLock<Option<OsString>> = LazyLock::new(|| socket_name(CHECK_VARIABLE));

/// Reads the supervisors' socket names now, since a program may clear its environment later.
pub fn read_environment() {
    LazyLock::force(&SUPERVISOR);
    LazyLock::force(&CHECK);
}

fn socket_name(variable: &str) -> Option<OsString> {
    std::env::var_os(variable).filter(|name| !name.is_empty())
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// This process has started the device. The message carries its [`progress`], and the connection stays open for as
    /// long as both sides live.
    Attach,
    /// A finding, or another event for the report of `check`.
    Check(Box<CheckEvent>),
    /// What became of each log point in one module.
    Placed(Vec<Placement>),
    /// lanescope could not run a kernel that a GPU might have run.
    Limitation,
}

impl Message {
    /// Sends the message and waits until the supervisor has handled it, so that what the supervisor prints is in order
    /// with the program's output.
    pub fn send(&self) -> io::Result<()> {
        let supervisor = match self {
            Message::Attach | Message::Check(_) => &CHECK,
            Message::Placed(_) | Message::Limitation => &SUPERVISOR,
        };
        let supervisor = supervisor.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let json = serde_json::to_string(self)?;
        match Connection::open(supervisor) {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                let (outcome, wait) = mpsc::channel();
                os::spawn_with_own_descriptors(move || {
                    let _ = outcome
                        .send(Connection::open(supervisor).and_then(|mut connection| connection.send(&json, None)));
                })?;
                wait.recv().map_err(io::Error::other)?
            }
            connection => connection?.send(&json, None),
        }
    }
}
