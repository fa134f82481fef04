//! The stub's sockets and threads.

use std::io::{BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use lanescope_debug_protocol as protocol;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGTRAP};
use signal_hook::iterator::Signals;

use crate::Invocation;
use crate::link::{Interrupter, Link};
use crate::modules::Modules;
use crate::target::Target;
use crate::wire::{self, Incoming};

/// How often to check whether gdb has ended without ever connecting.
const PARENT_POLL: Duration = Duration::from_millis(100);

macro_rules! package {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../scripts/lanescope_gdb/", $name)))),*] };
}
const PACKAGE: [(&str, &str); 5] = package!["__init__.py", "breakpoints.py", "commands.py", "conditions.py", "stub.py"];

/// The working folder of the stub with some process id.
///
/// The folder is named through `/proc`, so its path needs no quoting in gdb and fits a socket's address, wherever it
/// really is.
#[derive(Clone, Copy)]
pub struct Folder(pub u32);

impl Folder {
    pub(crate) fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/{name}", self.0).into()
    }

    pub(crate) fn program_socket(self) -> PathBuf {
        self.file("program")
    }

    /// Whether the stub is listening, and its script is there.
    pub fn is_ready(self) -> bool {
        self.file("ready").exists()
    }

    /// The gdb command that connects to the stub.
    pub fn connect_command(self) -> String {
        let folder = self.file("");
        format!(
            "python import sys; sys.path.append('{}'); import lanescope_gdb; lanescope_gdb.connect()",
            folder.display()
        )
    }
}

enum Input {
    Connected(UnixStream),
    Packet(String),
    /// A connection from gdb's script, which sends one command and waits for one line in answer.
    Command(UnixStream),
    Closed,
}

/// How the other threads reach the one that owns the target.
#[derive(Clone)]
struct Mailbox {
    inputs: Sender<Input>,
    interrupter: Interrupter,
}

impl Mailbox {
    /// Runs `work` on a new thread. The stub ends when `work` returns.
    fn spawn(&self, work: impl FnOnce(&Mailbox) + Send + 'static) {
        let mailbox = self.clone();
        thread::spawn(move || {
            work(&mailbox);
            mailbox.interrupter.close();
            let _ = mailbox.inputs.send(Input::Closed);
        });
    }
}

/// Serves the parent process, gdb, until it ends. The working folder must be one that only this user can enter.
pub fn serve(invocation: Invocation) -> Result<()> {
    // Without a controlling terminal, the program can read from it and is spared the user's Ctrl-C.
    rustix::process::setsid().context("cannot start a session")?;
    let folder = Folder(std::process::id());
    let (inputs, inbox) = channel();
    let (event_sender, events) = channel();
    let interrupter = Interrupter::new(event_sender.clone());
    let listen =
        |path: PathBuf| UnixListener::bind(&path).with_context(|| format!("cannot listen at {}", path.display()));
    let gdb = listen(folder.file("gdb"))?;
    let script = listen(folder.file("script"))?;
    let programs = listen(folder.program_socket())?;
    let mut signals = Signals::new([SIGINT, SIGTRAP, SIGTERM, SIGHUP])?;
    let parent = parent_id();

    let mailbox = Mailbox { inputs, interrupter: interrupter.clone() };
    let launches = event_sender.clone();
    mailbox.spawn(move |mailbox| _ = read_packets(&gdb, mailbox));
    mailbox.spawn(move |mailbox| {
        for stream in script.incoming().flatten() {
            let _ = mailbox.inputs.send(Input::Command(stream));
        }
    });
    mailbox.spawn(move |_| {
        for stream in programs.incoming().flatten() {
            Link::new(stream).await_launch(launches.clone());
        }
    });
    let is_interrupt = |signal: &i32| [SIGINT, SIGTRAP].contains(signal);
    mailbox
        .spawn(move |mailbox| signals.forever().take_while(is_interrupt).for_each(|_| mailbox.interrupter.interrupt()));
    mailbox.spawn(move |_| {
        while parent_id() == parent {
            thread::sleep(PARENT_POLL);
        }
    });

    let modules = Modules::new(folder)?;
    fs::create_dir(folder.file("lanescope_gdb"))?;
    PACKAGE.iter().try_for_each(|(name, text)| fs::write(folder.file("lanescope_gdb").join(name), text))?;
    fs::write(folder.file("ready"), "")?;
    let Input::Connected(gdb) = inbox.recv()? else { return Ok(()) };
    let mut target = Target {
        gdb,
        folder,
        invocation,
        environment: Default::default(),
        modules,
        event_sender,
        events,
        interrupter,
        filters: Default::default(),
        watch_owners: Default::default(),
        breaks_on_launch: false,
        run: Default::default(),
    };
    loop {
        match inbox.recv()? {
            Input::Packet(packet) => {
                let answer = target.answer(&packet);
                let _ = wire::send(&target.gdb, answer.as_deref().unwrap_or("E01"));
            }
            Input::Command(stream) => {
                let command = protocol::receive(&mut BufReader::new(&stream)).map_err(Into::into);
                let answer = command.and_then(|command| target.execute(command));
                let _ = protocol::send(&stream, &answer.map_err(|error| format!("{error:#}")));
            }
            Input::Connected(_) | Input::Closed => return Ok(()),
        }
    }
}

fn read_packets(listener: &UnixListener, Mailbox { inputs, interrupter }: &Mailbox) -> Result<()> {
    let (stream, _) = listener.accept()?;
    inputs.send(Input::Connected(stream.try_clone()?))?;
    let mut reader = BufReader::new(&stream);
    let mut acknowledges = true;
    loop {
        match wire::receive(&mut reader)? {
            Incoming::Interrupt => interrupter.interrupt(),
            Incoming::Packet(packet) => {
                if acknowledges {
                    (&stream).write_all(b"+")?;
                    acknowledges = packet != "QStartNoAckMode";
                }
                inputs.send(Input::Packet(packet))?;
            }
        }
    }
}
