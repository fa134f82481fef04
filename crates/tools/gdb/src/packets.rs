//! Answers gdb's packets, as the appendix of its manual describes them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;

use lanescope_debug_protocol::{Direction, Severity, WatchKind, Watchpoint};
use lanescope_engine::WARP_SIZE;
use rustix::process::Signal;

use crate::focus::ThreadSlot;
use crate::resume::{ResumeKind, ResumeRequest, StopReason};
use crate::target::Target;
use crate::wire::{PACKET_SIZE, parse_hex, parse_hex_pair};

const FEATURES: &str = "QStartNoAckMode+;multiprocess+;swbreak+;ReverseStep+;ReverseContinue+;\
                        qXfer:threads:read+;QEnvironmentHexEncoded+;QEnvironmentUnset+;QEnvironmentReset+;QSetWorkingDir+";

/// For each kind of watchpoint: its type in a `Z` packet, and its name in a stop reply.
const WATCHPOINTS: [(&str, &str, WatchKind); 3] =
    [("2", "watch", WatchKind::Change), ("3", "rwatch", WatchKind::Read), ("4", "awatch", WatchKind::Access)];

/// The signals whose numbers in gdb are not Linux's.
const SIGNALS: [(Signal, i32); 4] = [(Signal::BUS, 10), (Signal::SYS, 12), (Signal::USR1, 30), (Signal::USR2, 31)];

fn gdb_signal(linux: i32) -> i32 {
    SIGNALS.iter().find(|(signal, _)| signal.as_raw() == linux).map_or(linux, |&(_, number)| number)
}

/// A thread id in multiprocess syntax. The process id is the stub's, so that an editor's signal to that process
/// interrupts the kernel.
fn thread_id(slot: ThreadSlot) -> String {
    format!("p{:x}.{:x}", std::process::id(), slot + 1)
}

/// The slot that a thread id names, or `None` for "any thread" and "all threads".
fn slot_of(id: &str) -> Option<ThreadSlot> {
    let number = parse_hex(id.rsplit_once('.')?.1)?;
    (1..=WARP_SIZE.into()).contains(&number).then(|| number as ThreadSlot - 1)
}

/// Parses the actions of `vCont`. Only the first matters: threads run in their own order, whatever gdb asks of the
/// rest.
fn parse_actions(actions: &str) -> Option<ResumeRequest> {
    let first = actions.split(';').next()?;
    let (action, thread) = first.split_once(':').unwrap_or((first, ""));
    let kind = match action.split_at_checked(1)? {
        ("c" | "C", _) => ResumeKind::Continue,
        ("s" | "S", _) => ResumeKind::Step,
        ("r", range) => parse_hex_pair(range).map(|(start, end)| ResumeKind::StepRange(start..end))?,
        _ => return None,
    };
    Some(ResumeRequest { direction: Direction::Forward, kind, slot: slot_of(thread) })
}

fn decode_hex_string(digits: &str) -> Option<OsString> {
    hex::decode(digits).ok().map(OsString::from_vec)
}

impl Target {
    /// The reply to a packet. `None` is an error, and an empty reply means that the packet is not supported.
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
            "qC" => return Some(format!("QC{}", thread_id(run.focus.slot))),
            "qXfer" => return self.thread_list(rest),
            // `qfThreadInfo` and `qsThreadInfo` serve a gdb that was built without XML.
            "qfThreadInfo" => {
                let ids: Vec<_> = self.live_slots().into_iter().map(thread_id).collect();
                return Some(if ids.is_empty() { "l".into() } else { format!("m{}", ids.join(",")) });
            }
            "qsThreadInfo" => return Some("l".into()),
            "g" => return Some(hex::encode(self.registers())),
            "m" => {
                let (address, size) = parse_hex_pair(rest)?;
                let bytes = self.read(address, size.min(PACKET_SIZE as u64 / 2) as u32);
                return (!bytes.is_empty()).then(|| hex::encode(bytes));
            }
            "vRun" => {
                self.reset();
                self.run.needs_start = true;
                return Some(self.stop_reply(&StopReason::Stepped));
            }
            "vCont" | "b" => {
                let kind = if rest == "s" { ResumeKind::Step } else { ResumeKind::Continue };
                let backward = ResumeRequest { direction: Direction::Backward, kind, slot: run.resumed };
                let request = if name == "b" { backward } else { parse_actions(rest)? };
                let stop_reason = self.resume(&request);
                self.run.inspected = self.run.focus.slot;
                return Some(self.stop_reply(&stop_reason));
            }
            "M" => {
                let (range, digits) = rest.split_once(':')?;
                self.write(parse_hex_pair(range)?.0, hex::decode(digits).ok()?)?;
            }
            "H" if rest.starts_with('g') => run.inspected = slot_of(rest).unwrap_or(run.focus.slot),
            "H" => run.resumed = slot_of(rest),
            "T" => _ = self.live_slots().iter().find(|&&slot| Some(slot) == slot_of(rest))?,
            "Z" | "z" => self.set_breakpoint_or_watchpoint(rest, name == "Z")?,
            "vKill" => self.reset(),
            "QEnvironmentReset" => self.environment.clear(),
            "QEnvironmentUnset" => _ = self.environment.insert(decode_hex_string(rest)?, None),
            "QEnvironmentHexEncoded" => {
                let mut name = hex::decode(rest).ok()?;
                let value = name.split_off(name.iter().position(|&byte| byte == b'=')?).split_off(1);
                self.environment.insert(OsString::from_vec(name), Some(OsString::from_vec(value)));
            }
            // `QSetWorkingDir` is ignored: the script sends the directory, with the arguments.
            "!" | "QStartNoAckMode" | "QSetWorkingDir" => {}
            // Registers cannot be written, and the program cannot continue without the stub.
            "G" | "P" | "D" => return None,
            _ => return Some(String::new()),
        }
        Some("OK".into())
    }

    /// Handles `Z` and `z`, which insert and remove a breakpoint or a watchpoint.
    fn set_breakpoint_or_watchpoint(&mut self, arguments: &str, inserts: bool) -> Option<()> {
        let (code, range) = arguments.split_once(',')?;
        let (address, size) = parse_hex_pair(range)?;
        let run = &mut self.run;
        match (WATCHPOINTS.iter().find(|(digit, ..)| *digit == code), inserts) {
            (None, true) => self.add_breakpoint(address),
            (None, false) => run.stepping.removed_breakpoints.extend(run.breakpoints.take(&address)),
            (Some(&(.., kind)), true) => {
                let thread = run.focus.thread_in(run.inspected);
                if run.launch.as_ref().is_some_and(|launch| launch.thread_state(thread).is_some()) {
                    self.watch_owners.insert(address, thread);
                }
                let owner = self.watch_owners.get(&address).copied().unwrap_or_default();
                run.watchpoints.push(Watchpoint { address, size, kind, owner });
            }
            (Some(&(.., kind)), false) => {
                let is_same = |old: &Watchpoint| old.address == address && old.size == size && old.kind == kind;
                run.watchpoints.remove(run.watchpoints.iter().position(is_same)?);
            }
        }
        Some(())
    }

    fn stop_reply(&self, stop_reason: &StopReason) -> String {
        let (signal, cause) = match stop_reason {
            StopReason::Ended(status) => {
                let code = status.code().map(|code| format!("W{code:02x}"));
                let ending = code.unwrap_or_else(|| format!("X{:02x}", gdb_signal(status.signal().unwrap_or(0))));
                return format!("{ending};process:{:x}", std::process::id());
            }
            StopReason::Stepped => (Some(Signal::TRAP), String::new()),
            StopReason::Breakpoint => (Some(Signal::TRAP), "swbreak:;".into()),
            StopReason::HistoryBegins => (Some(Signal::TRAP), "replaylog:begin;".into()),
            StopReason::Watchpoint(Watchpoint { address, kind, .. }) => {
                let name = WATCHPOINTS.iter().find(|(.., known)| known == kind).map_or("", |(_, name, _)| name);
                (Some(Signal::TRAP), format!("{name}:{address:x};"))
            }
            StopReason::Interrupted => (Some(Signal::INT), String::new()),
            StopReason::Fault(Severity::BadAddress) => (Some(Signal::SEGV), String::new()),
            StopReason::Fault(Severity::Misaligned) => (Some(Signal::BUS), String::new()),
            StopReason::Fault(Severity::BadInstruction) => (Some(Signal::ILL), String::new()),
            StopReason::Fault(Severity::Abort) => (Some(Signal::ABORT), String::new()),
            StopReason::Paused => (None, String::new()),
        };
        let signal = signal.map_or(0, |signal| gdb_signal(signal.as_raw()));
        format!("T{signal:02x}{cause}thread:{};", thread_id(self.run.focus.slot))
    }

    /// The slots that gdb sees as live threads. gdb names the thread in a stop only if it has ever had several, so at
    /// the start all the slots are live.
    fn live_slots(&self) -> Vec<ThreadSlot> {
        let live =
            self.run.launch.iter().flat_map(|launch| &launch.warp).map(|state| self.run.focus.slot_of(state.rank));
        let live: Vec<_> = live.collect();
        let has_focus = |slot: &ThreadSlot| *slot == self.run.focus.slot && self.run.process.is_some();
        let is_starting = self.run.needs_start || self.run.launch.as_ref().is_some_and(|launch| launch.is_new);
        (0..WARP_SIZE).filter(|slot| is_starting || has_focus(slot) || live.contains(slot)).collect()
    }

    /// Answers `qXfer:threads:read` with the requested range of an XML list of the threads.
    fn thread_list(&self, request: &str) -> Option<String> {
        let Some(window) = request.strip_prefix("threads:read::") else { return Some(String::new()) };
        let entry = |slot| {
            let name = self.thread_name(slot).unwrap_or("host".into());
            format!("<thread id=\"{}\" name=\"{name}\"/>", thread_id(slot))
        };
        let document = format!("<threads>{}</threads>", self.live_slots().into_iter().map(entry).collect::<String>());
        let (offset, size) = parse_hex_pair(window)?;
        let rest = document.get(offset as usize..)?;
        Some(rest.get(..size as usize).map_or_else(|| format!("l{rest}"), |part| format!("m{part}")))
    }
}
