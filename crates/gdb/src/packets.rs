//! Answers gdb's packets, as the appendix of its manual describes them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;

use lanescope_debug_protocol::{Direction, Sensitivity, Severity, WARP_SIZE, Watchpoint};
use rustix::process::Signal;

use crate::focus::Seat;
use crate::motion::{Halt, Order, Pace};
use crate::target::Target;
use crate::wire::{PACKET_SIZE, number, pair};

const FEATURES: &str = "QStartNoAckMode+;multiprocess+;swbreak+;ReverseStep+;ReverseContinue+;\
                        qXfer:threads:read+;QEnvironmentHexEncoded+;QEnvironmentUnset+;QEnvironmentReset+;QSetWorkingDir+";

/// Each kind of watchpoint's digit in `Z`, and its name in a stop.
const WATCHPOINTS: [(&str, &str, Sensitivity); 3] =
    [("2", "watch", Sensitivity::Change), ("3", "rwatch", Sensitivity::Read), ("4", "awatch", Sensitivity::Access)];

/// The signals whose numbers in gdb are not Linux's.
const SIGNALS: [(Signal, i32); 4] = [(Signal::BUS, 10), (Signal::SYS, 12), (Signal::USR1, 30), (Signal::USR2, 31)];

fn gdb_signal(linux: i32) -> i32 {
    SIGNALS.iter().find(|(signal, _)| signal.as_raw() == linux).map_or(linux, |&(_, number)| number)
}

/// The process is the stub, so that an editor's signal to it interrupts the kernel.
fn thread_id(seat: Seat) -> String {
    format!("p{:x}.{:x}", std::process::id(), seat + 1)
}

/// `None` for "any" and "all".
fn seat_of(id: &str) -> Option<Seat> {
    let number = number(id.rsplit_once('.')?.1)?;
    (1..=WARP_SIZE.into()).contains(&number).then(|| number as Seat - 1)
}

/// Only the first action matters: threads run in their own order, whatever gdb asks of the rest.
fn order(actions: &str) -> Option<Order> {
    let first = actions.split(';').next()?;
    let (action, thread) = first.split_once(':').unwrap_or((first, ""));
    let pace = match action.split_at_checked(1)? {
        ("c" | "C", _) => Pace::Continue,
        ("s" | "S", _) => Pace::Step,
        ("r", range) => pair(range).map(|(start, end)| Pace::Leave(start..end))?,
        _ => return None,
    };
    Some(Order { direction: Direction::Forward, pace, seat: seat_of(thread) })
}

fn text(digits: &str) -> Option<OsString> {
    hex::decode(digits).ok().map(OsString::from_vec)
}

impl Target {
    /// `None` is an error, and an empty answer means that the packet is not supported.
    pub fn answer(&mut self, packet: &str) -> Option<String> {
        let (name, rest) = match packet.as_bytes().first()? {
            b'q' | b'Q' | b'v' => packet.split_once([':', ';']).unwrap_or((packet, "")),
            _ => packet.split_at_checked(1)?,
        };
        let run = &mut self.run;
        match name {
            "qSupported" => return Some(format!("PacketSize={PACKET_SIZE:x};{FEATURES}")),
            "vCont?" => return Some("vCont;c;C;s;S;r".into()),
            "?" => return Some("W00".into()),
            "qAttached" => return Some("0".into()),
            "qC" => return Some(format!("QC{}", thread_id(run.focus.seat))),
            "qXfer" => return self.thread_list(rest),
            // These serve a gdb that was built without XML.
            "qfThreadInfo" => {
                let ids: Vec<_> = self.seats().into_iter().map(thread_id).collect();
                return Some(if ids.is_empty() { "l".into() } else { format!("m{}", ids.join(",")) });
            }
            "qsThreadInfo" => return Some("l".into()),
            "g" => return Some(hex::encode(self.registers())),
            "m" => {
                let (address, size) = pair(rest)?;
                let bytes = self.read(address, size.min(PACKET_SIZE as u64 / 2) as u32);
                return (!bytes.is_empty()).then(|| hex::encode(bytes));
            }
            "vRun" => {
                self.reset();
                self.run.is_due = true;
                return Some(self.stop_reply(&Halt::Stepped));
            }
            "vCont" | "b" => {
                let pace = if rest == "s" { Pace::Step } else { Pace::Continue };
                let backward = Order { direction: Direction::Backward, pace, seat: run.resumed };
                let halt = self.resume(&if name == "b" { backward } else { order(rest)? });
                self.run.inspected = self.run.focus.seat;
                return Some(self.stop_reply(&halt));
            }
            "M" => {
                let (place, digits) = rest.split_once(':')?;
                self.write(pair(place)?.0, hex::decode(digits).ok()?)?;
            }
            "H" if rest.starts_with('g') => run.inspected = seat_of(rest).unwrap_or(run.focus.seat),
            "H" => run.resumed = seat_of(rest),
            "T" => _ = self.seats().iter().find(|&&seat| Some(seat) == seat_of(rest))?,
            "Z" | "z" => self.set_trap(rest, name == "Z")?,
            "vKill" => self.reset(),
            "QEnvironmentReset" => self.environment.clear(),
            "QEnvironmentUnset" => _ = self.environment.insert(text(rest)?, None),
            "QEnvironmentHexEncoded" => {
                let mut name = hex::decode(rest).ok()?;
                let value = name.split_off(name.iter().position(|&byte| byte == b'=')?).split_off(1);
                self.environment.insert(OsString::from_vec(name), Some(OsString::from_vec(value)));
            }
            // The script passes on the folder, with the arguments.
            "!" | "QStartNoAckMode" | "QSetWorkingDir" => {}
            // Registers cannot be written, and the program cannot go on without the stub.
            "G" | "P" | "D" => return None,
            _ => return Some(String::new()),
        }
        Some("OK".into())
    }

    fn set_trap(&mut self, trap: &str, is_on: bool) -> Option<()> {
        let (kind, place) = trap.split_once(',')?;
        let (address, size) = pair(place)?;
        let run = &mut self.run;
        match (WATCHPOINTS.iter().find(|(digit, ..)| *digit == kind), is_on) {
            (None, true) => self.add_breakpoint(address),
            (None, false) => run.course.lifted.extend(run.breakpoints.take(&address)),
            (Some(&(.., sensitivity)), true) => {
                let thread = run.focus.thread_in(run.inspected);
                if run.launch.as_ref().is_some_and(|launch| launch.state(thread).is_some()) {
                    self.owners.insert(address, thread);
                }
                let owner = self.owners.get(&address).copied().unwrap_or_default();
                run.watchpoints.push(Watchpoint { address, size, sensitivity, owner });
            }
            (Some(&(.., sensitivity)), false) => {
                let is_it = |it: &Watchpoint| (it.address, it.size, it.sensitivity) == (address, size, sensitivity);
                run.watchpoints.remove(run.watchpoints.iter().position(is_it)?);
            }
        }
        Some(())
    }

    fn stop_reply(&self, halt: &Halt) -> String {
        let (signal, cause) = match halt {
            Halt::Ended(status) => {
                let code = status.code().map(|code| format!("W{code:02x}"));
                let ending = code.unwrap_or_else(|| format!("X{:02x}", gdb_signal(status.signal().unwrap_or(0))));
                return format!("{ending};process:{:x}", std::process::id());
            }
            Halt::Stepped => (Some(Signal::TRAP), String::new()),
            Halt::Breakpoint => (Some(Signal::TRAP), "swbreak:;".into()),
            Halt::HistoryBegins => (Some(Signal::TRAP), "replaylog:begin;".into()),
            Halt::Watchpoint(Watchpoint { address, sensitivity, .. }) => {
                let name = WATCHPOINTS.iter().find(|(.., known)| known == sensitivity).map_or("", |(_, name, _)| name);
                (Some(Signal::TRAP), format!("{name}:{address:x};"))
            }
            Halt::Interrupted => (Some(Signal::INT), String::new()),
            Halt::Fault(Severity::BadAddress) => (Some(Signal::SEGV), String::new()),
            Halt::Fault(Severity::Misaligned) => (Some(Signal::BUS), String::new()),
            Halt::Fault(Severity::BadInstruction) => (Some(Signal::ILL), String::new()),
            Halt::Fault(Severity::Abort) => (Some(Signal::ABORT), String::new()),
            Halt::Paused => (None, String::new()),
        };
        let signal = signal.map_or(0, |signal| gdb_signal(signal.as_raw()));
        format!("T{signal:02x}{cause}thread:{};", thread_id(self.run.focus.seat))
    }

    /// gdb names the thread in a stop only if it has ever had several, so at first it has them all.
    fn seats(&self) -> Vec<Seat> {
        let live =
            self.run.launch.iter().flat_map(|launch| &launch.warp).map(|state| self.run.focus.seat_of(state.rank));
        let live: Vec<_> = live.collect();
        let has_focus = |seat: &Seat| *seat == self.run.focus.seat && self.run.process.is_some();
        let is_starting = self.run.is_due || self.run.launch.as_ref().is_some_and(|launch| launch.is_fresh);
        (0..WARP_SIZE).filter(|seat| is_starting || has_focus(seat) || live.contains(seat)).collect()
    }

    fn thread_list(&self, request: &str) -> Option<String> {
        let Some(window) = request.strip_prefix("threads:read::") else { return Some(String::new()) };
        let entry = |seat| {
            let name = self.name_in(seat).unwrap_or("host".into());
            format!("<thread id=\"{}\" name=\"{name}\"/>", thread_id(seat))
        };
        let document = format!("<threads>{}</threads>", self.seats().into_iter().map(entry).collect::<String>());
        let (offset, size) = pair(window)?;
        let rest = document.get(offset as usize..)?;
        Some(rest.get(..size as usize).map_or_else(|| format!("l{rest}"), |part| format!("m{part}")))
    }
}
