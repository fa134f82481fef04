//! Serves a debugger's requests for as long as a launch lasts.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::Path;

use lanescope_debug_protocol::{self as protocol, Activity, Progress, Report, Request, ThreadState};
use lanescope_debuginfo::HostTrace;
use lanescope_engine::{self as engine, Fault, ThreadId};
use parking_lot::Mutex;

use crate::Debuggee;
use crate::session::Session;
use crate::timeline::Timeline;
use crate::view::{Module, Symbols};

/// A process's connection to its debugger. A launch holds it until it ends, so launches are debugged one at a time.
pub struct Agent(Mutex<State>);

struct State {
    connection: Connection,
    modules: HashMap<u64, Module>,
}

struct Connection(BufReader<UnixStream>);

impl Agent {
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let connection = Connection(BufReader::new(UnixStream::connect(socket)?));
        Ok(Agent(Mutex::new(State { connection, modules: HashMap::new() })))
    }

    /// Runs a launch of an [instrumented](crate::instrument) kernel. If the debugger has gone, the launch runs
    /// undisturbed.
    pub fn run(&self, debuggee: Debuggee) -> Result<(), Box<Fault>> {
        let Debuggee { launch, kernel, module, code, variable, explain, checker, announce, host_trace } = debuggee;
        let State { connection, modules } = &mut *self.0.lock();
        let kernel = kernel.to_owned();
        let grid = launch.grid;
        let block = launch.block;
        let timeline = Timeline::start(launch, checker)?;
        let code = (!modules.contains_key(&module)).then(code);
        let _ = connection.send(&Report::Launched(protocol::Launch { module, code, kernel, grid, block }));
        let module = modules.entry(module).or_insert_with(|| match connection.receive() {
            Ok(Request::Describe { number, layout }) => Module { number, layout },
            _ => Module::default(),
        });
        let mut session = Session::new(timeline, Symbols { module, variable }, explain, announce);
        let _ = connection.serve(&mut session, host_trace);
        session.finish()
    }
}

impl Connection {
    fn send(&self, report: &Report) -> io::Result<()> {
        protocol::send(self.0.get_ref(), report)
    }

    fn receive(&mut self) -> io::Result<Request> {
        protocol::receive(&mut self.0)
    }

    /// Whether the debugger has gone, or has sent a request. While a launch runs, the only request is an interrupt.
    fn has_input(&mut self) -> bool {
        let _ = self.0.get_ref().set_nonblocking(true);
        let is_quiet = self.0.fill_buf().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        let _ = self.0.get_ref().set_nonblocking(false);
        !is_quiet
    }

    fn serve(&mut self, session: &mut Session, host_trace: &HostTrace) -> io::Result<()> {
        loop {
            let report = match self.receive()? {
                Request::Release => return Ok(()),
                Request::Interrupt | Request::Describe { .. } => continue,
                Request::Resume(options, stop_points) => {
                    Report::Stopped(session.resume(&options, stop_points, &mut || self.has_input()))
                }
                Request::Visit(thread, location) => {
                    Report::Done(session.visit(thread, location, &mut || self.has_input()))
                }
                Request::SkipWarp(thread) => {
                    session.skip_warp(thread);
                    continue;
                }
                Request::Read { thread, address, size } => Report::Bytes(session.sample(thread, address, size.into())),
                Request::Write { thread, address, bytes } => Report::Done(session.write(thread, address, &bytes)),
                Request::Register { thread, depth, name } => {
                    Report::Bytes(session.view(thread).value(depth, &name).unwrap_or_default())
                }
                Request::Threads { block, ranks } => Report::Threads(threads(session, block, ranks)),
                Request::Progress => Report::Progress(Progress {
                    started_blocks: session.timeline.stepper.started_blocks(),
                    resident_blocks: session.timeline.stepper.resident_blocks().collect(),
                    upcoming: session.first_upcoming(),
                }),
                Request::HostFrames => Report::HostFrames(host_trace.frames()),
            };
            self.send(&report)?;
        }
    }
}

fn threads(session: &Session, block: u64, ranks: Range<u32>) -> Vec<ThreadState> {
    let stepper = &session.timeline.stepper;
    let state = |rank| {
        let thread = ThreadId { block, rank };
        let (activity, frames) = stepper.thread(thread)?;
        let activity = match activity {
            engine::Activity::AtBarrier(_) | engine::Activity::AtCluster | engine::Activity::AtMbarrier { .. } => {
                Activity::Barrier
            }
            engine::Activity::AtWarpOperation | engine::Activity::AtWarpGroup => Activity::Sync,
            _ if stepper.upcoming().is_some_and(|upcoming| upcoming.includes(thread)) => Activity::Active,
            _ => Activity::Ready,
        };
        let locations = frames.iter().rev().map(|frame| session.module().locate(frame)).collect();
        Some(ThreadState { rank, activity, locations })
    };
    ranks.filter_map(state).collect()
}
