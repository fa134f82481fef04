//! Runs a program as its parent, forwards signals to it, and gathers its processes' messages.
//!
//! Findings are kept in this process, so they survive the program's crash. Under `check` this process is also a
//! subreaper: it adopts the program's orphans, and waits for those that use the device.

mod children;
mod events;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lanescope_report::{CheckEvent, Finding, Report};
use lanescope_supervision::progress::Progress;
use lanescope_supervision::witness::Witness;
use lanescope_supervision::{
    CHECK_VARIABLE, Connection, Message, SUPERVISOR_VARIABLE, kill_with_parent, release_inherited_files,
};
use rustix::process::{DumpableBehavior, Pid, Signal, getpgid, getpgrp, getpid, kill_process, set_child_subreaper};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::logging::PlacementLog;
use crate::output;
use events::Event;

/// The signals with which a user asks a program to stop.
const INTERRUPTS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// How long an orphan gets to start using the device. An orphan that has not started by then is taken for a daemon.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(10);
/// A wait that is shorter than this is not worth a message, and not cut short by an interrupt.
const SHORT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Run,
    /// Also takes findings, and waits for the processes that the program leaves behind.
    Check,
}

/// What the program's processes have reported so far.
#[derive(Default)]
pub struct Observations {
    pub report: Report,
    /// Whether a checked process has started the device.
    pub has_used_device: bool,
    /// Whether lanescope itself could not run some kernel.
    pub has_hit_limitation: bool,
    /// How a process that used the device has crashed or, as an orphan, been killed.
    pub crash: Option<ExitStatus>,
}

impl Observations {
    /// Adds a finding that no process could make itself.
    pub fn add_finding(&mut self, finding: Finding) {
        self.add(CheckEvent::Found(finding));
    }

    fn add(&mut self, event: CheckEvent) {
        if let Some(finding) = self.report.add(event) {
            let _ = anstream::stderr().write_all(format!("{finding:#}").as_bytes());
        }
    }

    /// Adds the findings that follow from how far a process got.
    fn add_progress(&mut self, progress: &File) -> Result<()> {
        let progress = Progress::read(progress).context("cannot read how far a process got")?;
        if progress.unfinished_launches > 0 {
            self.add_finding(Finding::of_unfinished_launches(progress.unfinished_launches, &progress.latest_kernel()));
        }
        if progress.crash_signal != 0 {
            self.crash = Some(ExitStatus::from_raw(progress.crash_signal as i32));
        }
        if progress.undelivered_findings > 0 {
            self.add_finding(Finding::of_undelivered(progress.undelivered_findings));
        }
        Ok(())
    }
}

struct Supervisor<'a> {
    events: Receiver<Event>,
    placement_log: &'a mut PlacementLog,
    observations: Observations,
    program: Pid,
    status: Option<ExitStatus>,
    /// Tells signals to the process group from signals to us alone. Without it, the former reach the program twice.
    witness: Option<Witness>,
    /// The live processes that use the device, each with its progress, by the number of their connection.
    attached: BTreeMap<usize, File>,
    /// The ids of all the processes that have ever used the device.
    device_users: Vec<i32>,
    is_interrupted: bool,
}

/// Runs `command` to its end, and gives its status.
pub fn supervise(
    command: &mut Command,
    placement_log: &mut PlacementLog,
    mode: Mode,
) -> Result<(Observations, ExitStatus)> {
    let (listener, socket) = Connection::listen().context("cannot make a socket")?;
    let events = events::watch(listener)?;
    command.env(SUPERVISOR_VARIABLE, &socket);
    // A shell can leave us children of its own, such as the `tee` of `2> >(tee log)`.
    let mut inherited_children = BTreeMap::new();
    if mode == Mode::Check {
        command.env(CHECK_VARIABLE, &socket);
        set_child_subreaper(Some(getpid())).context("cannot adopt the program's orphans")?;
        inherited_children = children::list();
    }
    kill_with_parent(command);
    let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    // `check` keeps the inherited files, because it may have to write its report to one of them.
    if mode == Mode::Run {
        let _ = release_inherited_files();
    }
    let mut supervisor = Supervisor {
        events,
        placement_log,
        observations: Observations::default(),
        program: Pid::from_child(&child),
        status: None,
        witness: Witness::start().ok(),
        attached: BTreeMap::new(),
        device_users: Vec::new(),
        is_interrupted: false,
    };
    let status = supervisor.wait_for_program()?;
    // The witness is a child too, and must not be taken for an orphan.
    supervisor.witness = None;
    if mode == Mode::Check {
        // A program that has survived an interrupt has dealt with it.
        supervisor.is_interrupted &= !status.success();
        supervisor.wait_for_orphans(&inherited_children)?;
    }
    Ok((supervisor.observations, status))
}

impl Supervisor<'_> {
    fn wait_for_program(&mut self) -> Result<ExitStatus> {
        loop {
            self.handle_until_a_process_ends()?;
            if let Some(status) = self.status {
                return Ok(status);
            }
        }
    }

    /// Waits for every process that uses the device, and for a while for any other that still might.
    fn wait_for_orphans(&mut self, inherited_children: &BTreeMap<i32, String>) -> Result<()> {
        let started = Instant::now();
        let mut last_use = started;
        let mut has_explained = false;
        loop {
            let mut orphans = children::list();
            orphans.retain(|id, _| !inherited_children.contains_key(id));
            let names = orphans.into_values().collect::<Vec<_>>().join(", ");
            if self.attached.is_empty() && names.is_empty() {
                return Ok(());
            }
            if self.attached.is_empty() && last_use.elapsed() > ORPHAN_TIMEOUT {
                output::print_message(format_args!(
                    "warning: not waiting for what has not used the device so far: {names}"
                ));
                return Ok(());
            }
            if started.elapsed() > SHORT_WAIT && self.is_interrupted {
                let message = format!("interrupted while the program's children were running: {names}");
                self.observations.add_finding(Finding::unchecked(&message));
                return self.attached.values().try_for_each(|progress| self.observations.add_progress(progress));
            }
            if started.elapsed() > SHORT_WAIT && !std::mem::replace(&mut has_explained, true) {
                output::print_message(format_args!("waiting for what the program has left running: {names}"));
            }
            let was_in_use = !self.attached.is_empty();
            self.handle_until_a_process_ends()?;
            if was_in_use {
                last_use = Instant::now();
            }
        }
    }

    /// Handles events until a process ends, or for at most [`SHORT_WAIT`].
    fn handle_until_a_process_ends(&mut self) -> Result<()> {
        let deadline = Instant::now() + SHORT_WAIT;
        while let Ok(event) = self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            let is_an_end = matches!(event, Event::Closed(_) | Event::Signal(SIGCHLD));
            self.handle(event)?;
            if is_an_end {
                break;
            }
        }
        // SIGCHLD is only a hint: whoever started us may have left it blocked.
        self.reap();
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Message { connection, process, message, file, done: _done } => match message {
                Message::Attach => {
                    self.observations.has_used_device = true;
                    self.attached.insert(connection, file.context("there are too many open files to check a process")?);
                    self.device_users.push(process);
                }
                Message::Check(event) => self.observations.add(*event),
                Message::Placed(placements) => self.placement_log.add(placements),
                Message::Limitation => self.observations.has_hit_limitation = true,
            },
            Event::Closed(connection) => self
                .attached
                .remove(&connection)
                .iter()
                .try_for_each(|progress| self.observations.add_progress(progress))?,
            Event::Signal(SIGCHLD) => {}
            Event::Signal(signal) => {
                self.is_interrupted |= INTERRUPTS.contains(&signal);
                if self.status.is_none() && !self.has_reached_program(signal) {
                    Signal::from_named_raw(signal).map(|signal| kill_process(self.program, signal));
                }
            }
        }
        Ok(())
    }

    /// Whether `signal` was sent to our whole process group, as by Ctrl-C or `timeout`, with the program still in it.
    fn has_reached_program(&mut self, signal: i32) -> bool {
        let Some(Ok(was_sent_to_group)) = self.witness.as_mut().map(|witness| witness.has_received(signal)) else {
            self.witness = None;
            return false;
        };
        was_sent_to_group && getpgid(Some(self.program)) == Ok(getpgrp())
    }

    fn reap(&mut self) {
        while let Some((process, status)) = children::reap() {
            if process == self.program {
                self.status.get_or_insert(status);
            } else if status.signal().is_some() && self.device_users.contains(&process.as_raw_pid()) {
                self.observations.crash = Some(status);
            }
        }
    }
}

/// The program's status as a shell would show it. An interrupt ends this process too, so that a script that runs it
/// stops.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    if let Some(SIGHUP | SIGINT | SIGTERM) = status.signal() {
        return exit_like(status);
    }
    exit_code(status)
}

/// Ends exactly as the program did, but leaves no core dump beside the program's.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    exit_code(status)
}

fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
