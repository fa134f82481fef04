//! The connection to a process that has a launch under way, and what can cut short a wait for the program.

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

/// What ends a wait while the program runs host code.
pub enum News {
    Launched(Link, protocol::Launch),
    Ended(u32, ExitStatus),
    /// The [`Bell`] may have rung.
    Look,
}

pub struct Link {
    stream: BufReader<UnixStream>,
    /// For each module that the process has launched from, its own number for it and ours.
    pub modules: Vec<(u64, usize)>,
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Link { stream: BufReader::new(stream), modules: Vec::new() }
    }

    /// Comes back as news with the process's next launch.
    pub fn await_launch(mut self, news: Sender<News>) {
        thread::spawn(move || {
            if let Ok(Report::Launched(launch)) = protocol::receive(&mut self.stream) {
                let _ = news.send(News::Launched(self, launch));
            }
        });
    }

    /// If the process has gone, the next answer says so.
    pub fn tell(&self, request: &Request) {
        let _ = protocol::send(self.stream.get_ref(), request);
    }

    pub fn ask(&mut self, request: &Request) -> io::Result<Report> {
        self.tell(request);
        protocol::receive(&mut self.stream)
    }

    /// Asks for something that may take for ever, and interrupts it when the bell rings.
    pub fn ask_until(&mut self, request: &Request, bell: &Bell) -> io::Result<Report> {
        let mut state = bell.state.lock();
        self.tell(request);
        if state.has_rung {
            self.tell(&Request::Interrupt);
        }
        state.listener = Some(self.stream.get_ref().try_clone()?);
        drop(state);
        let report = protocol::receive(&mut self.stream);
        bell.state.lock().listener = None;
        report
    }

    /// Likewise, with a time limit.
    pub fn ask_within(&mut self, request: &Request, limit: Duration) -> io::Result<Report> {
        self.stream.get_ref().set_read_timeout(Some(limit))?;
        let report = self.ask(request);
        self.stream.get_ref().set_read_timeout(None)?;
        report.or_else(|_| self.ask(&Request::Interrupt))
    }
}

/// Rung from other threads, for Ctrl-C.
#[derive(Clone)]
pub struct Bell {
    state: Arc<Mutex<BellState>>,
    news: Sender<News>,
}

#[derive(Default)]
struct BellState {
    /// From a resumption until the user sees a stop. gdb makes stops of its own in between.
    is_armed: bool,
    has_rung: bool,
    is_closed: bool,
    listener: Option<UnixStream>,
}

impl Bell {
    pub fn new(news: Sender<News>) -> Self {
        Bell { state: Arc::default(), news }
    }

    pub fn arm(&self) {
        self.state.lock().is_armed = true;
    }

    pub fn disarm(&self) {
        let mut state = self.state.lock();
        state.is_armed = false;
        state.has_rung = state.is_closed;
    }

    pub fn ring(&self) {
        let mut state = self.state.lock();
        state.has_rung |= state.is_armed;
        state.listener.iter().for_each(|stream| _ = protocol::send(stream, &Request::Interrupt));
        let _ = self.news.send(News::Look);
    }

    /// Rings for good, as gdb has gone.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.has_rung = true;
        state.is_closed = true;
        state.listener.iter().for_each(|stream| _ = stream.shutdown(Shutdown::Read));
        let _ = self.news.send(News::Look);
    }

    pub fn has_rung(&self) -> bool {
        self.state.lock().has_rung
    }
}
