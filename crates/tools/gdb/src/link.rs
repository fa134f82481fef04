//! The connection to a process that has a launch under way, and the means to interrupt a wait for the program.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use lanescope_debug_protocol::{self as protocol, Report, Request};
use parking_lot::Mutex;

/// An event that wakes the stub while the program runs host code.
pub enum HostEvent {
    Launched(Link, protocol::Launch),
    Ended {
        process_id: u32,
        status: ExitStatus,
    },
    /// The [`Interrupter`] may have been triggered.
    MaybeInterrupted,
}

/// A module, as the process and the stub each identify it.
pub struct LinkedModule {
    pub id_in_process: u64,
    pub index_in_stub: usize,
}

/// The stub's socket to the debug agent in one process.
pub struct Link {
    stream: BufReader<UnixStream>,
    /// The modules that the process has launched from, oldest first.
    pub modules: Vec<LinkedModule>,
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Link { stream: BufReader::new(stream), modules: Vec::new() }
    }

    /// Waits in the background for the process's next launch, and hands this link back in a [`HostEvent::Launched`].
    pub fn await_launch(mut self, events: Sender<HostEvent>) {
        thread::spawn(move || {
            if let Ok(Report::Launched(launch)) = protocol::receive(&mut self.stream) {
                let _ = events.send(HostEvent::Launched(self, launch));
            }
        });
    }

    /// Sends a request without waiting for an answer. If the process has gone, the next [`Link::ask`] fails.
    pub fn send(&self, request: &Request) {
        let _ = protocol::send(self.stream.get_ref(), request);
    }

    pub fn ask(&mut self, request: &Request) -> io::Result<Report> {
        self.send(request);
        protocol::receive(&mut self.stream)
    }

    /// Sends a request that may run indefinitely, and interrupts it when `interrupter` is triggered.
    pub fn ask_interruptibly(&mut self, request: &Request, interrupter: &Interrupter) -> io::Result<Report> {
        let mut state = interrupter.state.lock();
        self.send(request);
        if state.is_interrupted {
            self.send(&Request::Interrupt);
        }
        state.pending_request = Some(self.stream.get_ref().try_clone()?);
        drop(state);
        let report = protocol::receive(&mut self.stream);
        interrupter.state.lock().pending_request = None;
        report
    }

    /// Sends a request that may run indefinitely, and interrupts it after `limit`.
    pub fn ask_with_timeout(&mut self, request: &Request, limit: Duration) -> io::Result<Report> {
        self.stream.get_ref().set_read_timeout(Some(limit))?;
        let report = self.ask(request);
        self.stream.get_ref().set_read_timeout(None)?;
        // After a timeout, the report that comes next ends the interrupted request.
        report.or_else(|_| self.ask(&Request::Interrupt))
    }
}

/// Lets other threads interrupt the running program, as for Ctrl-C.
#[derive(Clone)]
pub struct Interrupter {
    state: Arc<Mutex<InterruptState>>,
    events: Sender<HostEvent>,
}

#[derive(Default)]
struct InterruptState {
    /// Set from a resume until the user sees a stop, so an interrupt survives gdb's internal stops in between.
    is_armed: bool,
    is_interrupted: bool,
    is_closed: bool,
    /// The socket of the request in progress, if there is one.
    pending_request: Option<UnixStream>,
}

impl Interrupter {
    pub fn new(events: Sender<HostEvent>) -> Self {
        Interrupter { state: Arc::default(), events }
    }

    /// Makes interrupts take effect, from now until [`disarm`](Self::disarm).
    pub fn arm(&self) {
        self.state.lock().is_armed = true;
    }

    pub fn disarm(&self) {
        let mut state = self.state.lock();
        state.is_armed = false;
        state.is_interrupted = state.is_closed;
    }

    pub fn interrupt(&self) {
        let mut state = self.state.lock();
        state.is_interrupted |= state.is_armed;
        if let Some(stream) = &state.pending_request {
            let _ = protocol::send(stream, &Request::Interrupt);
        }
        let _ = self.events.send(HostEvent::MaybeInterrupted);
    }

    /// Interrupts permanently, because gdb has gone.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_interrupted = true;
        state.is_closed = true;
        if let Some(stream) = &state.pending_request {
            let _ = stream.shutdown(Shutdown::Read);
        }
        let _ = self.events.send(HostEvent::MaybeInterrupted);
    }

    pub fn is_interrupted(&self) -> bool {
        self.state.lock().is_interrupted
    }
}
