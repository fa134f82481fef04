//! Tells a signal for the supervisor alone, which it must forward, from one for its whole process group, which has
//! reached the program already.
//!
//! Nothing in a signal says which it is. So the supervisor keeps an idle process in its group, with every signal
//! blocked, and asks whether the same signal is pending there.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::os;

/// This executable must call [`serve`] when it is started under this name. The name avoids the word "lanescope", or
/// `pkill lanescope` would look like a signal to the group.
pub const NAME: &str = "signal-witness";
/// How long the witness waits for a signal, since a sender may signal a tree of processes one by one.
const GRACE: Duration = Duration::from_millis(20);
/// A witness that takes longer than this has been stopped.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Witness {
    process: Child,
    socket: UnixStream,
}

impl Witness {
    pub fn start() -> io::Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).env_clear();
        command
            .stdin(OwnedFd::from(child_socket.try_clone()?))
            .stdout(OwnedFd::from(child_socket))
            .stderr(Stdio::null());
        os::block_signals_in(&mut command);
        Ok(Self { process: command.spawn()?, socket })
    }

    /// Whether the witness has been sent `signal` since it was last asked about that signal. The witness is unusable
    /// after an error.
    pub fn has_received(&mut self, signal: i32) -> io::Result<bool> {
        let mut reply = [0];
        self.socket.write_all(&[signal as u8])?;
        self.socket.read_exact(&mut reply)?;
        Ok(reply[0] != 0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // The supervisor reaps any child that ends, and the id is then no longer ours to signal.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

/// The witness process's main loop. Returns when the supervisor has gone.
pub fn serve() -> io::Result<()> {
    for signal in io::stdin().lock().bytes() {
        let was_pending = os::take_pending_signal(signal?.into(), GRACE);
        io::stdout().write_all(&[was_pending.into()])?;
        io::stdout().flush()?;
    }
    Ok(())
}
