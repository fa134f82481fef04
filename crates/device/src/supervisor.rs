//! What a process tells the `lanescope` that started it.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use lanescope_instrument::Placement;
use lanescope_report::News;
use serde::{Deserialize, Serialize};

/// Names the supervisor's socket.
pub const VARIABLE: &str = "LANESCOPE_SUPERVISOR";

#[derive(Serialize, Deserialize)]
pub enum Message {
    Check(Box<News>),
    /// What became of each log point in one module.
    Placed(Vec<Placement>),
}

impl Message {
    /// Returns once the supervisor has printed it, so it stays in order with the program's output.
    pub(crate) fn send(&self) -> io::Result<()> {
        let mut stream = UnixStream::connect(std::env::var_os(VARIABLE).ok_or(io::ErrorKind::NotFound)?)?;
        stream.write_all(&serde_json::to_vec(self)?)?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_exact(&mut [0])
    }
}
