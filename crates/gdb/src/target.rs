//! All that the stub knows, and the life cycle of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, Sender};

use anyhow::Result;
use lanescope_debug_protocol::{self as protocol, Condition, Request, Watchpoint};

use crate::focus::{Focus, Seat};
use crate::launch::Launch;
use crate::link::{Bell, Link, News};
use crate::modules::{Module, Modules};
use crate::motion::Course;
use crate::process::{Environment, Process, Setup};
use crate::{Folder, Invocation, wire};

pub struct Target {
    pub gdb: UnixStream,
    pub folder: Folder,
    pub invocation: Invocation,
    pub environment: Environment,
    pub modules: Modules,
    pub news: (Sender<News>, Receiver<News>),
    pub bell: Bell,
    /// For each address, what the engine can test of the condition of each of the user's breakpoints there.
    pub filters: BTreeMap<u64, Vec<Vec<Condition>>>,
    /// The thread in which each address was last watched. gdb sets its watchpoints again between launches.
    pub owners: BTreeMap<u64, protocol::Thread>,
    pub breaks_on_launch: bool,
    pub run: Run,
}

/// What starts afresh with gdb's `run`.
#[derive(Default)]
pub struct Run {
    /// Whether gdb's script has yet to [start](Target::start) the program.
    pub is_due: bool,
    pub process: Option<Process>,
    pub launch: Option<Launch>,
    launches: u64,
    pub breakpoints: BTreeSet<u64>,
    pub watchpoints: Vec<Watchpoint>,
    pub focus: Focus,
    /// The threads that gdb's `Hg` and `Hc` have chosen.
    pub inspected: Seat,
    pub resumed: Option<Seat>,
    pub course: Course,
}

impl Target {
    pub fn print(&self, text: &str) {
        let _ = wire::print(&self.gdb, text);
    }

    /// The launch, with its module.
    pub fn launch(&self) -> Option<(&Launch, &Module)> {
        self.run.launch.as_ref().map(|launch| (launch, self.modules.get(launch.module)))
    }

    /// The name of the thread in a seat, if that is in a kernel.
    pub fn name_in(&self, seat: Seat) -> Option<String> {
        let launch = self.run.launch.as_ref()?;
        let thread = self.run.focus.thread_in(seat);
        launch.state(thread).map(|_| launch.name(thread))
    }

    pub fn read_program(&mut self) -> Result<()> {
        let Invocation { program, architecture, .. } = &self.invocation;
        program.iter().try_for_each(|program| self.modules.expect(program, *architecture))
    }

    /// Kills the program, if there is one.
    pub fn reset(&mut self) {
        self.run = Run::default();
        self.news.1.try_iter().for_each(drop);
        self.bell.disarm();
    }

    pub fn start(&mut self, setup: &Setup) -> Result<()> {
        if std::mem::take(&mut self.run.is_due) {
            self.read_program()?;
            let socket = self.folder.program_socket();
            let news = self.news.0.clone();
            self.run.process = Some(self.invocation.start(setup, &self.environment, &socket, news)?);
        }
        Ok(())
    }

    /// Takes charge of a launch, and says whether it is the process's first from its module.
    pub fn attach(&mut self, mut link: Link, mut shape: protocol::Launch) -> bool {
        let is_first = shape.ptx.is_some();
        if let Some(text) = shape.ptx.take() {
            let module = self.modules.want(text).unwrap_or_else(|error| {
                self.print(&format!("lanescope: warning: this kernel cannot be debugged: {error:#}\n"));
                0
            });
            let Module { number, layout, .. } = self.modules.get(module);
            link.tell(&Request::Describe { number: *number, layout: layout.clone() });
            link.modules.push((shape.module, module));
        }
        let module = link.modules.iter().rfind(|(theirs, _)| *theirs == shape.module).map_or(0, |&(_, ours)| ours);
        self.run.launch =
            Some(Launch { link, shape, ordinal: self.run.launches, module, is_fresh: true, warp: Vec::new() });
        self.run.launches += 1;
        is_first
    }

    pub fn release(&mut self) {
        if let Some(Launch { link, .. }) = self.run.launch.take() {
            link.tell(&Request::Release);
            link.await_launch(self.news.0.clone());
        }
    }

    /// Moves the focus, and forgets what was known of its warp.
    pub fn focus_on(&mut self, thread: protocol::Thread) {
        self.run.focus.move_to(thread);
        self.run.course.disguise = None;
        self.run.launch.iter_mut().for_each(|launch| launch.look_at(&self.run.focus));
    }
}
