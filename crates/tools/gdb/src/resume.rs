//! Turns gdb's step and continue packets into [`ResumeOptions`] for the launch, and the result into a stop reason.
//!
//! gdb expects to run one thread at a time, but a launch always runs its threads in the same order, and the options
//! only choose which event ends it. Where gdb needs a thread to move by itself, as when it steps off a breakpoint,
//! nothing runs and gdb is shown a false program counter: a [`PcOverride`].

use std::ops::Range;
use std::process::ExitStatus;

use lanescope_debug_protocol::{
    Breakpoint, CodeLocation, Direction, Reason, Report, Request, ResumeOptions, Severity, StepMode, Stop, StopPoints,
    Watchpoint,
};
use lanescope_debuginfo::Kind;
use rustix::process::Signal;

use crate::focus::ThreadSlot;
use crate::link::HostEvent;
use crate::machine::{ReturnValue, return_address};
use crate::modules::Module;
use crate::target::Target;

#[derive(Clone, PartialEq, Eq)]
pub enum ResumeKind {
    Continue,
    Step,
    /// Range stepping (`vCont;r`): steps until the thread is outside these addresses.
    StepRange(Range<u64>),
}

pub struct ResumeRequest {
    pub direction: Direction,
    pub kind: ResumeKind,
    /// The one thread that is to run, which gdb names for a stepping command.
    pub slot: Option<ThreadSlot>,
}

pub enum StopReason {
    Stepped,
    Breakpoint,
    Watchpoint(Watchpoint),
    HistoryBegins,
    Interrupted,
    Fault(Severity),
    /// A stop without a signal, whose cause the stub has already printed.
    Paused,
    Ended(ExitStatus),
}

/// A program counter that gdb is shown for a thread that is really elsewhere.
#[derive(Clone, Copy)]
pub struct PcOverride {
    pub slot: ThreadSlot,
    pub address: u64,
    /// Whether `address` is the return address of a call that has returned. gdb has then yet to see the thread at its
    /// next instruction.
    is_at_return: bool,
}

/// State that is kept from one resume to the next.
#[derive(Default)]
pub struct SteppingState {
    pub pc_override: Option<PcOverride>,
    pub return_value: ReturnValue,
    /// The addresses of the breakpoints that gdb has removed since the last resume.
    pub removed_breakpoints: Vec<u64>,
    /// The thread that the user's current command is about. Other threads' breakpoints are ignored.
    pub followed: Option<ThreadSlot>,
    /// Set during `next`: the depth of the frame in which it began, and the number of inlined calls around it there.
    pub next_from: Option<(u32, usize)>,
    /// Whether the last resume ran backward to a breakpoint in any thread.
    pub is_searching_back: bool,
}

/// A breakpoint of gdb's at the return address of a call in the focus, as `finish` sets.
struct ReturnBreakpoint {
    address: u64,
    /// The instruction after the call.
    location: CodeLocation,
    /// The callee's depth, and the name of its result.
    result: Option<(u32, String)>,
    is_record: bool,
}

impl Target {
    pub fn resume(&mut self, request: &ResumeRequest) -> StopReason {
        self.interrupter.arm();
        let slot = request.slot.or(self.run.stepping.followed);
        self.run.focus.slot = slot.unwrap_or(self.run.focus.slot);
        if let Some(stop_reason) = self.fake_step(request) {
            return stop_reason;
        }
        self.run.stepping.pc_override = None;
        if self.run.needs_start {
            return self.call_script();
        }
        loop {
            if let Some(stop_reason) = self.run_launch(request, slot.is_some()) {
                return stop_reason;
            }
            self.release();
            if request.direction == Direction::Backward {
                return StopReason::HistoryBegins;
            }
            if let Some(stop_reason) = self.run_host() {
                return stop_reason;
            }
        }
    }

    pub fn add_breakpoint(&mut self, address: u64) {
        self.run.breakpoints.insert(address);
        if self.awaited_return(self.run.inspected).is_some_and(|awaited| awaited.address == address) {
            self.run.stepping.followed.get_or_insert(self.run.inspected);
        }
    }

    /// Reports a stop without running anything, where gdb needs only to see its thread move.
    fn fake_step(&mut self, request: &ResumeRequest) -> Option<StopReason> {
        let slot = self.run.focus.slot;
        let is_forward = request.direction == Direction::Forward;
        let shown_pc = self.program_counter(slot);
        let stepping = &mut self.run.stepping;
        let is_at_return =
            stepping.pc_override.is_some_and(|pc_override| pc_override.is_at_return && pc_override.slot == slot);
        // gdb steps off a breakpoint before it continues. A real step would take other threads past it, unreported.
        let is_stepping_off =
            std::mem::take(&mut stepping.removed_breakpoints).contains(&shown_pc) && request.kind == ResumeKind::Step;
        if is_stepping_off && stepping.followed != Some(slot) && (is_forward || stepping.is_searching_back) {
            stepping.pc_override = Some(PcOverride { slot, address: shown_pc + 1, is_at_return });
            return Some(StopReason::Stepped);
        }
        if !is_at_return || !is_forward {
            return None;
        }
        stepping.pc_override = None;
        let real_pc = self.program_counter(slot);
        match &request.kind {
            _ if self.run.breakpoints.contains(&real_pc) => Some(StopReason::Breakpoint),
            ResumeKind::Continue => None,
            ResumeKind::StepRange(range) if range.contains(&real_pc) => None,
            _ => Some(StopReason::Stepped),
        }
    }

    /// Stops at the breakpoint of gdb's script, which the user never sees.
    fn call_script(&mut self) -> StopReason {
        let address = self.modules.callback_address();
        self.run.stepping.pc_override = Some(PcOverride { slot: self.run.focus.slot, address, is_at_return: false });
        StopReason::Breakpoint
    }

    /// Lets host code run until the next stop. Returns `None` if the program makes a launch that can start at once.
    fn run_host(&mut self) -> Option<StopReason> {
        let Some(process) = &self.run.process else { return Some(StopReason::Ended(ExitStatus::default())) };
        process.signal(Signal::CONT);
        loop {
            if self.interrupter.is_interrupted() {
                process.signal(Signal::STOP);
                return Some(StopReason::Interrupted);
            }
            match self.events.recv() {
                Ok(HostEvent::Launched(link, config)) => {
                    // The host may have changed watched memory, which the script has gdb read again.
                    let needs_script = self.attach(link, config) || !self.run.watchpoints.is_empty();
                    return needs_script.then(|| self.call_script());
                }
                Ok(HostEvent::Ended { process_id, status }) if process_id == process.id => {
                    self.reset();
                    return Some(StopReason::Ended(status));
                }
                _ => {}
            }
        }
    }

    /// Runs the launch until the next stop. Returns `None` if there is no launch, or if it ends.
    fn run_launch(&mut self, request: &ResumeRequest, is_one_thread: bool) -> Option<StopReason> {
        let awaited = self.awaited_return(self.run.focus.slot).filter(|_| request.direction == Direction::Forward);
        let (launch, module) = self.launch()?;
        let location = |address| module.location_at(address).unwrap_or(module.location(0));
        let mode = match &request.kind {
            _ if launch.is_new => StepMode::Continue,
            ResumeKind::Continue if is_one_thread => StepMode::ContinueThread,
            ResumeKind::Continue => StepMode::Continue,
            ResumeKind::Step => self.step_over_inlined_call(request.direction).unwrap_or(StepMode::StepInstruction),
            ResumeKind::StepRange(range) => StepMode::StepRange(location(range.start)..location(range.end)),
        };
        // A step from host code ends in the next kernel.
        let stops_at_start = launch.is_new && (self.breaks_on_launch || request.kind != ResumeKind::Continue);
        let kernel =
            || module.program.functions.iter().find(|function| function.subroutine.symbol == launch.config.kernel);
        let start = stops_at_start.then(kernel).flatten().map(|kernel| module.location(kernel.body));
        let stub_locations: Vec<_> =
            start.into_iter().chain(awaited.as_ref().map(|awaited| awaited.location)).collect();
        let gdb_breakpoints = self.run.breakpoints.iter().filter_map(|&address| {
            let location = module.location_at(address).filter(|location| !stub_locations.contains(location))?;
            // A step may need a breakpoint of gdb's own at the same address.
            let filters = self.filters.get(&address).filter(|_| mode == StepMode::Continue);
            Some(Breakpoint { location, filters: filters.cloned().unwrap_or_default() })
        });
        let unconditional = stub_locations.iter().map(|&location| Breakpoint { location, filters: Vec::new() });
        let breakpoints = gdb_breakpoints.chain(unconditional).collect();
        let stop_points = StopPoints { breakpoints, watchpoints: self.run.watchpoints.clone() };

        let direction = request.direction;
        let focus = if launch.is_new { Default::default() } else { self.run.focus.thread() };
        self.run.stepping.is_searching_back = direction == Direction::Backward && mode == StepMode::Continue;
        let awaited_result = awaited.as_ref().and_then(|awaited| awaited.result.clone());
        let options = ResumeOptions { direction, focus, mode, awaited: awaited_result };
        let launch = self.run.launch.as_mut()?;
        launch.is_new = false;
        let Ok(Report::Stopped(stop)) =
            launch.link.ask_interruptibly(&Request::Resume(options, stop_points), &self.interrupter)
        else {
            return None;
        };
        self.handle_stop(stop, start, awaited)
    }

    /// Moves the focus to the thread that stopped, and prints any message. `start` is the location of the breakpoint
    /// at the kernel's entry, if one was set. Returns `None` if the launch has ended.
    fn handle_stop(
        &mut self,
        stop: Stop,
        start: Option<CodeLocation>,
        awaited: Option<ReturnBreakpoint>,
    ) -> Option<StopReason> {
        let Stop { reason, mut thread, result } = stop;
        let launch = self.run.launch.as_mut()?;
        let mut message = String::new();
        let mut stop_reason = match reason {
            Reason::Finished | Reason::Failed => return None,
            Reason::Breakpoint => StopReason::Breakpoint,
            Reason::Arrived => StopReason::Stepped,
            Reason::Watchpoint(watchpoint) => StopReason::Watchpoint(watchpoint),
            Reason::Interrupted => StopReason::Interrupted,
            Reason::HistoryBegins => StopReason::HistoryBegins,
            Reason::Fault(severity, explanation) => {
                message = explanation;
                StopReason::Fault(severity)
            }
            Reason::Finding(explanation) => {
                message = explanation;
                StopReason::Paused
            }
            Reason::Exited => {
                let next = launch.progress().upcoming;
                let ending = if next.is_some() { "" } else { ", and the kernel has finished" };
                message = format!("[{} has exited{ending}]\n", launch.thread_label(thread));
                thread = next.unwrap_or(thread);
                StopReason::Paused
            }
        };
        let module = launch.module;
        let was_focus = thread == self.run.focus.thread();
        self.focus_on(thread);
        let slot = self.run.focus.slot;
        let launch = self.run.launch.as_ref()?;
        let location = launch.thread_state(thread).and_then(|state| state.locations.last().copied());
        match awaited.filter(|awaited| was_focus && Some(awaited.location) == location) {
            _ if !matches!(stop_reason, StopReason::Breakpoint | StopReason::Stepped) => {}
            Some(ReturnBreakpoint { address, is_record, .. }) => {
                self.run.stepping.pc_override = Some(PcOverride { slot, address, is_at_return: true });
                self.run.stepping.return_value = ReturnValue { bytes: result, is_record };
                stop_reason = StopReason::Breakpoint;
            }
            None if start.is_some() && location == start => {
                let kernel = lanescope_debuginfo::short_name(&launch.config.kernel);
                let config = &launch.config;
                let [grid, block] = [config.grid, config.block].map(lanescope_report::Triple);
                message = format!("[Launch of {kernel}<<<{grid}, {block}>>>]\n");
                stop_reason = StopReason::Paused;
                launch.link.send(&Request::SkipWarp(thread));
            }
            None => {}
        }
        message.extend(self.modules.take_note(module).map(|note| format!("lanescope: note: {note}\n")));
        self.print(&message);
        Some(stop_reason)
    }

    /// The mode that steps over the inlined call that `next` has entered. gdb would take one step for each of its
    /// instructions, and CUB has thousands.
    fn step_over_inlined_call(&self, direction: Direction) -> Option<StepMode> {
        let (depth, inlined) = self.run.stepping.next_from?;
        let (launch, _) = self.launch()?;
        let (&location, callers) = launch.thread_state(self.run.focus.thread())?.locations.split_last()?;
        let code = &self.modules.function_at(location)?.inlined_at(location.offset).nth(inlined)?.code;
        // Going backward, the call's first instruction may be where its line starts.
        let start = code.start + u32::from(direction == Direction::Backward);
        let range = CodeLocation { offset: start, ..location }..CodeLocation { offset: code.end, ..location };
        (callers.len() == depth as usize && range.contains(&location)).then_some(StepMode::StepOverRange(range, depth))
    }

    /// The innermost of a thread's calls at whose end gdb has a breakpoint.
    fn awaited_return(&self, slot: ThreadSlot) -> Option<ReturnBreakpoint> {
        let (launch, _) = self.launch()?;
        let locations = &launch.thread_state(self.run.focus.thread_in(slot))?.locations;
        let depth = locations.windows(2).rposition(|pair| self.run.breakpoints.contains(&return_address(pair[0])))?;
        let call = locations[depth];
        let callee = &self.modules.function_at(locations[depth + 1])?.subroutine;
        let Module { code, program, .. } = self.modules.holding(locations[depth + 1]);
        let is_record = |ty| matches!(program.types[program.types.underlying(ty)].kind, Kind::Record(_));
        Some(ReturnBreakpoint {
            address: return_address(call),
            location: CodeLocation { offset: self.modules.function_at(call)?.after(call.offset), ..call },
            result: code.result_name(&callee.symbol).map(|name| (depth as u32 + 1, name.to_owned())),
            is_record: callee.returns.is_some_and(is_record),
        })
    }
}
