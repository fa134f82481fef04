//! Turns signals and connections into one queue of events.

use std::fs::{self, File};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use lanescope_supervision::{Connection, Message};
use signal_hook::consts::{
    SIGABRT, SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::Signals;

pub enum Event {
    Message {
        connection: usize,
        process: i32,
        message: Message,
        file: Option<File>,
        /// The process waits until this is dropped.
        done: Sender<()>,
    },
    /// The process that attached over this connection has ended.
    Closed(usize),
    Signal(i32),
}

pub fn watch(listener: UnixListener) -> io::Result<Receiver<Event>> {
    let (events, queue) = mpsc::channel();
    let mut signals = Signals::new(signals_to_forward().chain([SIGCHLD]))?;
    let signal_events = events.clone();
    thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            let _ = signal_events.send(Event::Signal(signal));
        }
    })?;
    thread::Builder::new().spawn(move || {
        for (number, stream) in listener.incoming().flatten().enumerate() {
            let events = events.clone();
            // If no thread can be started, the sender sees the connection close, and counts its finding as undelivered.
            let _ = thread::Builder::new().spawn(move || serve(number, stream, &events));
        }
    })?;
    Ok(queue)
}

/// The signals to catch and forward. One that is ignored, as under `nohup`, is left out, so that the program inherits
/// it as ignored.
fn signals_to_forward() -> impl Iterator<Item = i32> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGCONT, SIGWINCH]
        .into_iter()
        .filter(move |signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0)
}

fn serve(number: usize, stream: UnixStream, events: &Sender<Event>) -> io::Result<()> {
    let mut connection = Connection::new(stream)?;
    let (message, file) = connection.receive()?;
    let stays_open = matches!(message, Message::Attach);
    let (done, handled) = mpsc::channel();
    let _ = events.send(Event::Message { connection: number, process: connection.peer, message, file, done });
    let _ = handled.recv();
    connection.acknowledge();
    if stays_open {
        let _ = connection.wait_for_close();
        let _ = events.send(Event::Closed(number));
    }
    Ok(())
}
