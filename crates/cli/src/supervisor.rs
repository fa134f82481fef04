//! Stays beside a program that is checked or has log points, so that what it has found outlives its crash.
//!
//! Each piece of news comes over a connection of its own to a private socket, and is answered once it is printed.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result};
use lanescope_device::supervisor::Message;
pub use lanescope_device::supervisor::VARIABLE as SOCKET_VARIABLE;
use lanescope_report::Report;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use crate::logging::Ledger;

enum Event {
    News(Message, UnixStream),
    Signal(i32),
    Exit(io::Result<ExitStatus>),
}

pub fn supervise(command: &mut Command, ledger: &mut Ledger) -> Result<(Report, ExitStatus)> {
    let folder =
        tempfile::Builder::new().prefix("lanescope-check-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    // A socket's path must be short, and the folder's need not be.
    let handle = File::open(&folder)?;
    let socket = format!("/proc/{}/fd/{}/socket", std::process::id(), handle.as_raw_fd());
    let listener = UnixListener::bind(&socket).context("cannot make a socket")?;
    let mut signals = SignalsInfo::<WithOrigin>::new(signals_to_forward())?;
    let child = command.env(SOCKET_VARIABLE, &socket).spawn();
    let mut child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (process, (events, inbox)) = (Pid::from_child(&child), mpsc::channel());

    let [for_signals, for_news] = [events.clone(), events.clone()];
    // What the terminal sends has reached the program too.
    thread::spawn(move || {
        signals
            .forever()
            .filter(|it| it.process.is_some())
            .try_for_each(|it| for_signals.send(Event::Signal(it.signal)).ok())
    });
    thread::spawn(move || listen(&listener, &for_news));
    thread::spawn(move || events.send(Event::Exit(child.wait())).ok());

    let (mut report, mut stderr) = (Report::default(), anstream::stderr());
    loop {
        match inbox.recv()? {
            Event::News(news, mut stream) => {
                match news {
                    Message::Check(news) => {
                        _ = report.add(*news).map(|it| stderr.write_all(format!("{it:#}").as_bytes()))
                    }
                    Message::Placed(placements) => ledger.add(placements),
                }
                let _ = stream.write_all(b"\n");
            }
            Event::Signal(signal) => _ = Signal::from_named_raw(signal).map(|signal| kill_process(process, signal)),
            Event::Exit(status) => return Ok((report, status?)),
        }
    }
}

/// A signal that is ignored, as under `nohup`, must stay so for the program to inherit that.
fn signals_to_forward() -> impl Iterator<Item = i32> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]
        .into_iter()
        .filter(move |signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0)
}

fn listen(listener: &UnixListener, events: &Sender<Event>) {
    for stream in listener.incoming().flatten() {
        if let Ok(news) = serde_json::from_reader(BufReader::new(&stream)) {
            let _ = events.send(Event::News(news, stream));
        }
    }
}

/// Ends as the program did, but leaves no core dump of its own.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    if let Some(signal @ (SIGHUP | SIGINT | SIGTERM)) = status.signal() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
