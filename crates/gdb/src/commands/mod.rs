//! What gdb's script asks of the stub.

mod assembly;
mod listings;
mod switch;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use lanescope_debug_protocol::{Condition, Report, Request, WARP_SIZE};
use lanescope_debuginfo::HostFrame;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::focus::Seat;
use crate::launch::Launch;
use crate::process::Setup;
use crate::target::Target;

const NO_KERNEL: &str = "No kernel is running.";

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    /// gdb has no symbols. It may have been told of another program.
    Open {
        program: Option<PathBuf>,
    },
    /// gdb is at the script's breakpoint.
    Errand(Setup),
    /// The user sees a stop. A breakpoint without a condition stops once for each warp.
    Stopped {
        skips_warp: bool,
    },
    /// Each place where the user has a breakpoint, with the listings of the conditions that must all hold there.
    Filter {
        places: Vec<(u64, Vec<String>)>,
    },
    /// The user's next motion is about this thread alone.
    Follow {
        seat: Seat,
    },
    /// The user's next motion passes over the calls of a frame at this depth, inside so many inlined calls.
    Next {
        depth: u32,
        inlined: usize,
    },
    /// The lane of the thread in each seat.
    Lanes,
    /// The line that declares the function at an address, inlined or not.
    FirstLine {
        address: u64,
    },
    BreakOnLaunch {
        is_on: bool,
    },
    Switch {
        seat: Seat,
        coordinates: String,
    },
    List {
        seat: Seat,
        topic: String,
    },
    Assembly {
        seat: Seat,
        depth: usize,
        count: usize,
    },
    HostBacktrace,
}

impl Target {
    pub fn obey(&mut self, command: Command) -> Result<Value> {
        if let Command::Follow { seat }
        | Command::Switch { seat, .. }
        | Command::List { seat, .. }
        | Command::Assembly { seat, .. } = command
        {
            self.run.focus.seat = seat;
        }
        match command {
            Command::Open { program } => {
                self.invocation.program = program.or(self.invocation.program.take());
                self.modules.forget_gdb();
                self.read_program()?;
                return Ok(json!({
                    "program": self.invocation.program.as_ref().map(|path| path.to_string_lossy()),
                    "arguments": self.invocation.shell_arguments(),
                    "errand_address": self.modules.host_addresses()[1],
                    "first_kernel": self.modules.first_kernel(),
                    "symbols": self.modules.take_changes(),
                }));
            }
            Command::Errand(setup) => {
                self.start(&setup)?;
                return Ok(json!(self.modules.take_changes()));
            }
            Command::Lanes => {
                return Ok((0..WARP_SIZE).map(|seat| self.run.focus.thread_in(seat).rank % WARP_SIZE).collect());
            }
            Command::FirstLine { address } => return Ok(self.modules.first_line(address).into()),
            Command::Switch { coordinates, .. } => return Ok(self.switch(&coordinates)?.into()),
            Command::List { topic, .. } => return Ok(self.list(&topic)?.into()),
            Command::Assembly { depth, count, .. } => return Ok(self.assembly(depth, count)?.into()),
            Command::HostBacktrace => return Ok(self.host_backtrace()?.into()),
            Command::Stopped { skips_warp } => {
                self.bell.disarm();
                let course = &mut self.run.course;
                course.followed = None;
                course.next_from = None;
                course.is_searching_back = false;
                let launch = self.run.launch.iter().filter(|_| skips_warp);
                launch.for_each(|launch| launch.link.tell(&Request::SkipWarp(self.run.focus.thread())));
                return Ok(self.name_in(self.run.focus.seat).into());
            }
            Command::Filter { places } => {
                self.filters.clear();
                for (address, listings) in places {
                    let filter = listings.iter().filter_map(|listing| Condition::parse(listing)).collect();
                    self.filters.entry(address).or_default().push(filter);
                }
            }
            Command::Follow { seat } => self.run.course.followed = self.run.launch.as_ref().map(|_| seat),
            Command::Next { depth, inlined } => self.run.course.next_from = Some((depth, inlined)),
            Command::BreakOnLaunch { is_on } => self.breaks_on_launch = is_on,
        }
        Ok(Value::Null)
    }

    fn running(&mut self) -> Result<&mut Launch> {
        self.run.launch.as_mut().context(NO_KERNEL)
    }

    fn host_backtrace(&mut self) -> Result<String> {
        let Report::HostFrames(frames) = self.running()?.link.ask(&Request::HostFrames)? else { bail!(NO_KERNEL) };
        let line = |(number, HostFrame { function, source, object, address }): (usize, &HostFrame)| {
            let function = function.clone().unwrap_or_else(|| format!("{address:#x}"));
            let place =
                source.as_ref().map_or_else(|| format!("from {object}"), |(file, line)| format!("at {file}:{line}"));
            format!("#{number:<2} {function} {place}\n")
        };
        let has_lines = frames.last().is_some_and(|outermost| outermost.source.is_some());
        let note = if has_lines { "" } else { "Build the host code with -g to get its lines.\n" };
        Ok(frames.iter().enumerate().map(line).collect::<String>() + note)
    }
}
