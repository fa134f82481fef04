//! Runs a launch forward or backward until something stops it.
//!
//! A group of up to 256 threads runs an instruction together, but a debugger hears of one thread at a time. So the
//! session tracks which events of the current time have been reported, and time moves on only when none is left.

use lanescope_check::{Found, ThreadId};
use lanescope_debug_protocol::{
    Breakpoint, CodeLocation, Condition, Direction, Reason, ResumeOptions, Severity, StepMode, Stop, StopPoints,
    Thread, WatchKind, Watchpoint, linear_index,
};
use lanescope_debuginfo::layout;
use lanescope_engine::{Fault, FaultKind, Mask, Problem, StackFrame, Stepper, Upcoming, WARP_SIZE};

use crate::probes::WatchHit;
use crate::timeline::Timeline;
use crate::view::{Module, Symbols, View, engine_id};

/// How many instructions run between two checks for an interrupt.
const POLL_INTERVAL: u64 = 2048;

type Event = (Reason, Thread);

/// Which events of the current time have been reported to the debugger.
#[derive(Default)]
struct Reported {
    direction: Direction,
    /// The lanes that are past their breakpoint here, going in `direction`.
    passed: Mask,
    /// The lanes of the latest stop, which stay passed when the direction changes.
    last_stop: Mask,
    /// Watchpoints that are still to be reported.
    pending: Vec<Event>,
    is_fault_reported: bool,
}

pub struct Session<'a> {
    pub timeline: Timeline,
    symbols: Symbols<'a>,
    explain: &'a dyn Fn(&Fault) -> String,
    announce: &'a dyn Fn(Vec<Found>) -> String,
    stop_points: StopPoints,
    reported: Reported,
    /// How many instructions are left until the next check for an interrupt.
    until_poll: u64,
    /// The return value of the call that [`ResumeOptions::awaited`] names.
    result: Vec<u8>,
}

/// The instruction that runs next, if `thread` takes part in it.
fn runs_next(stepper: &Stepper, thread: Thread) -> Option<Upcoming> {
    stepper.upcoming().filter(|upcoming| upcoming.includes(engine_id(thread)))
}

fn thread_of(upcoming: &Upcoming, lane: usize) -> Thread {
    Thread { block: upcoming.block, rank: upcoming.first_thread + lane as u32 }
}

impl<'a> Session<'a> {
    pub fn new(
        timeline: Timeline,
        symbols: Symbols<'a>,
        explain: &'a dyn Fn(&Fault) -> String,
        announce: &'a dyn Fn(Vec<Found>) -> String,
    ) -> Self {
        Session {
            timeline,
            symbols,
            explain,
            announce,
            stop_points: StopPoints::default(),
            reported: Reported::default(),
            until_poll: POLL_INTERVAL,
            result: Vec::new(),
        }
    }

    /// The module of the launch's kernel.
    pub fn module(&self) -> &'a Module {
        self.symbols.module
    }

    pub fn view(&mut self, thread: Thread) -> View<'_> {
        View::new(&mut self.timeline.stepper, &self.symbols, thread)
    }

    pub fn first_upcoming(&self) -> Option<Thread> {
        self.timeline.stepper.upcoming().map(|upcoming| thread_of(&upcoming, upcoming.lanes.first()))
    }

    pub fn write(&mut self, thread: Thread, address: u64, bytes: &[u8]) -> bool {
        // The change may cure a fault, so its instruction gets another try.
        self.leave_fault();
        let edits = self.view(thread).edits(address, bytes);
        edits.is_some_and(|edits| edits.into_iter().all(|edit| self.timeline.edit(edit)))
    }

    /// If the launch has faulted, goes back to just before the faulting instruction.
    fn leave_fault(&mut self) {
        if self.timeline.stepper.fault().is_some() {
            self.step_back();
        }
    }

    fn step_back(&mut self) {
        self.timeline.seek(self.timeline.time().saturating_sub(1).max(self.timeline.beginning()));
        self.reported = Reported { passed: Mask::ALL, last_stop: Mask::ALL, ..Reported::default() };
    }

    /// If the last instruction showed something new to the checker, goes back to just before it.
    fn finding(&mut self) -> Option<Event> {
        let found = self.timeline.probes.checker.as_ref()?.take();
        let named = found.first()?.defect.faulting_actor().thread;
        let message = Some((self.announce)(found)).filter(|message| !message.is_empty())?;
        self.step_back();
        // A race between streams names no thread, so one of those that are about to make the access stands in.
        let thread = named.map(|ThreadId { block, rank }| Thread { block, rank }).or_else(|| self.first_upcoming())?;
        Some((Reason::Finding(message), thread))
    }

    fn set_stop_points(&mut self, mut stop_points: StopPoints) {
        stop_points.breakpoints.sort_by_key(|breakpoint| breakpoint.location);
        self.timeline.probes.watch(&stop_points.watchpoints);
        let is_set = |reason: &Reason| match reason {
            Reason::Watchpoint(watchpoint) => stop_points.watchpoints.contains(watchpoint),
            _ => true,
        };
        self.reported.pending.retain(|(reason, _)| is_set(reason));
        self.stop_points = stop_points;
    }

    pub fn resume(
        &mut self,
        options: &ResumeOptions,
        stop_points: StopPoints,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Stop {
        self.set_stop_points(stop_points);
        let Reported { direction, passed, last_stop, pending, .. } = &mut self.reported;
        if std::mem::replace(direction, options.direction) != options.direction {
            *passed = (Mask::ALL - *passed) | *last_stop;
            pending.clear();
        }
        let (reason, thread) = match options.direction {
            Direction::Forward => self.forward(options, is_interrupted),
            Direction::Backward => self.backward(options, is_interrupted),
        };
        self.reported.direction = options.direction;
        self.mark_passed(thread, |rank| rank == thread.rank);
        Stop { reason, thread, result: std::mem::take(&mut self.result) }
    }

    /// Counts the rest of a warp as reported.
    pub fn skip_warp(&mut self, thread: Thread) {
        self.mark_passed(thread, |rank| rank / WARP_SIZE == thread.rank / WARP_SIZE);
    }

    /// Marks as reported the lanes that run next in `thread`'s block and whose rank satisfies `includes`.
    fn mark_passed(&mut self, thread: Thread, includes: impl Fn(u32) -> bool) {
        let upcoming = self.timeline.stepper.upcoming().filter(|upcoming| upcoming.block == thread.block);
        self.reported.last_stop = upcoming
            .map_or(Mask::NONE, |upcoming| upcoming.lanes.filter(|lane| includes(thread_of(&upcoming, lane).rank)));
        self.reported.passed |= self.reported.last_stop;
    }

    /// Runs forward or backward until `thread` is at `location`, or failing that at its first instruction. If neither can
    /// be reached, restores the current time and returns false.
    pub fn visit(&mut self, thread: Thread, location: CodeLocation, is_interrupted: &mut dyn FnMut() -> bool) -> bool {
        let origin = self.timeline.time();
        let reported = std::mem::take(&mut self.reported);
        let stepper = &self.timeline.stepper;
        let is_ahead = thread.block >= stepper.started_blocks() || stepper.thread(engine_id(thread)).is_some();
        let options = ResumeOptions {
            direction: Direction::Forward,
            focus: thread,
            mode: StepMode::ContinueThread,
            awaited: None,
        };
        self.set_stop_points(StopPoints {
            breakpoints: vec![Breakpoint { location, filters: Vec::new() }],
            watchpoints: Vec::new(),
        });
        let mut reason = if is_ahead { self.forward(&options, is_interrupted).0 } else { Reason::Exited };
        if reason == Reason::Exited {
            self.reported.passed = Mask::ALL;
            reason = self.backward(&options, is_interrupted).0;
        }
        let has_arrived = reason != Reason::Interrupted && runs_next(&self.timeline.stepper, thread).is_some();
        if has_arrived {
            self.reported = Reported { passed: Mask::ALL, last_stop: Mask::ALL, ..Reported::default() };
        } else {
            self.timeline.seek(origin.max(self.timeline.beginning()));
            self.reported = reported;
        }
        has_arrived
    }

    /// Runs to the end, and gives the launch's fault.
    pub fn finish(mut self) -> Result<(), Box<Fault>> {
        self.set_stop_points(StopPoints::default());
        self.timeline.seek(u64::MAX);
        self.timeline.stepper.fault().map_or(Ok(()), |fault| Err(Box::new(fault.clone())))
    }

    fn forward(&mut self, options: &ResumeOptions, is_interrupted: &mut dyn FnMut() -> bool) -> Event {
        let ResumeOptions { focus, mode, .. } = options;
        let module = self.module();
        let location_of = |stepper: &Stepper| Some(module.locate(&stepper.thread(engine_id(*focus))?.1[0]));
        let start = location_of(&self.timeline.stepper);
        let mut has_moved = false;
        let followed = (*mode != StepMode::Continue || options.awaited.is_some()).then_some(*focus);
        loop {
            if let Some(event) = self.reported.pending.pop().or_else(|| self.fault()) {
                return event;
            }
            let stepper = &self.timeline.stepper;
            let focus_frame = runs_next(stepper, *focus).map(|upcoming| upcoming.call);
            let has_left = |frame: StackFrame| {
                let location = module.locate(&frame);
                (has_moved || Some(location) != start) && mode.ends_at(location, frame.depth)
            };
            match mode {
                StepMode::Continue => {}
                _ if focus_frame.is_none() && has_moved && location_of(stepper).is_none() => {
                    return (Reason::Exited, *focus);
                }
                StepMode::StepInstruction if has_moved => return (Reason::Arrived, *focus),
                _ if focus_frame.is_some_and(has_left) => return (Reason::Arrived, *focus),
                _ => {}
            }
            if stepper.upcoming().is_none() {
                return (Reason::Finished, *focus);
            }
            let is_leaving = !has_moved && !matches!(mode, StepMode::Continue | StepMode::ContinueThread);
            if let Some(thread) = self.breakpoint(*focus, mode, Direction::Forward).filter(|_| !is_leaving) {
                return (Reason::Breakpoint, thread);
            }
            if let Some((depth, name)) = &options.awaited
                && focus_frame.is_some_and(|frame| frame.depth == *depth)
            {
                self.result = self.view(*focus).value(*depth, name).unwrap_or_default();
            }
            if self.should_poll() && is_interrupted() {
                return (Reason::Interrupted, self.nearest(*focus));
            }
            has_moved |= focus_frame.is_some();
            self.reported = Reported { pending: self.advance(followed, u64::MAX), ..Reported::default() };
            if let Some(event) = self.finding() {
                return event;
            }
        }
    }

    /// Replays the intervals between checkpoints, latest first, and goes to the last event of the first that has any.
    fn backward(&mut self, options: &ResumeOptions, is_interrupted: &mut dyn FnMut() -> bool) -> Event {
        let ResumeOptions { focus, mode, .. } = options;
        let is_step = !matches!(mode, StepMode::Continue | StepMode::ContinueThread);
        self.leave_fault();
        if let Some(event) = self.reported.pending.pop() {
            return event;
        }
        if let Some(thread) = self.breakpoint(*focus, mode, Direction::Backward).filter(|_| !is_step) {
            return (Reason::Breakpoint, thread);
        }
        let followed = (*mode != StepMode::Continue).then_some(*focus);
        let mut end = self.timeline.time();
        let mut earliest = if followed.is_some() { end } else { self.timeline.beginning() };
        while end > self.timeline.beginning() {
            self.reported = Reported::default();
            self.timeline.restore(end - 1);
            let start = self.timeline.time();
            let mut last = None;
            let is_before_focus = followed.is_some() && self.timeline.stepper.started_blocks() <= focus.block;
            while self.timeline.time() < end && self.timeline.stepper.upcoming().is_some() {
                let now = self.timeline.time();
                if let Some(Upcoming { call, .. }) =
                    followed.and_then(|thread| runs_next(&self.timeline.stepper, thread))
                {
                    earliest = earliest.min(now);
                    if mode.ends_at(self.module().locate(&call), call.depth) {
                        last = Some((now, vec![(Reason::Arrived, *focus)]));
                    }
                }
                if let Some(thread) = self.breakpoint(*focus, mode, Direction::Backward) {
                    last = Some((now, vec![(Reason::Breakpoint, thread)]));
                }
                if self.should_poll() && is_interrupted() {
                    self.timeline.seek(end);
                    return (Reason::Interrupted, self.nearest(*focus));
                }
                let events = self.advance(followed, end);
                if !events.is_empty() {
                    last = Some((self.timeline.time() - 1, events));
                }
            }
            if let Some((time, mut pending)) = last
                && let Some(event) = pending.pop()
            {
                self.timeline.seek(time);
                self.reported.pending = pending;
                return event;
            }
            end = if is_before_focus { 0 } else { start };
        }
        self.timeline.seek(earliest.max(self.timeline.beginning()));
        let is_there = followed.is_some() && self.timeline.stepper.thread(engine_id(*focus)).is_some();
        (Reason::HistoryBegins, if is_there { *focus } else { self.nearest(*focus) })
    }

    /// Whether it is time to check for an interrupt. If so, restarts the countdown.
    fn should_poll(&mut self) -> bool {
        let is_due = self.until_poll == 0;
        if is_due {
            self.until_poll = POLL_INTERVAL;
        }
        is_due
    }

    /// Returns `thread` if it runs next, or else the first thread that does.
    fn nearest(&self, thread: Thread) -> Thread {
        self.first_upcoming().filter(|_| runs_next(&self.timeline.stepper, thread).is_none()).unwrap_or(thread)
    }

    fn fault(&mut self) -> Option<Event> {
        let fault = self.timeline.stepper.fault()?;
        let launch = self.timeline.stepper.launch();
        let thread = Thread {
            block: linear_index(fault.block, launch.grid),
            rank: linear_index(fault.thread, launch.block) as u32,
        };
        let was_reported = std::mem::replace(&mut self.reported.is_fault_reported, true);
        let reason = if was_reported { Reason::Failed } else { Reason::Fault(severity(fault), (self.explain)(fault)) };
        Some((reason, thread))
    }

    /// The next thread to report as being at a breakpoint now.
    fn breakpoint(&mut self, focus: Thread, mode: &StepMode, direction: Direction) -> Option<Thread> {
        let stepper = &mut self.timeline.stepper;
        let upcoming = stepper.upcoming()?;
        let location = self.symbols.module.locate(&upcoming.call);
        let index =
            self.stop_points.breakpoints.binary_search_by_key(&location, |breakpoint| breakpoint.location).ok()?;
        let filters = &self.stop_points.breakpoints[index].filters;
        let mut lanes = upcoming.lanes - self.reported.passed;
        let focus_lane = lanes.filter(|lane| thread_of(&upcoming, lane) == focus);
        if *mode != StepMode::Continue {
            lanes = focus_lane;
        }
        let mut stack = Vec::new();
        while !lanes.is_empty() {
            let lane = match direction {
                _ if !(lanes & focus_lane).is_empty() => focus_lane.first(),
                Direction::Forward => lanes.first(),
                Direction::Backward => lanes.last(),
            };
            let mut view = View::new(stepper, &self.symbols, thread_of(&upcoming, lane));
            // A condition that cannot be evaluated here is left to the debugger.
            let mut may_hold = |condition: &Condition| condition.holds(&mut view, &mut stack).unwrap_or(true);
            if filters.is_empty() || filters.iter().any(|filter| filter.iter().all(&mut may_hold)) {
                return Some(thread_of(&upcoming, lane));
            }
            // Conditions that read nothing that differs between lanes fail for the other lanes too.
            if !view.is_thread_dependent {
                break;
            }
            lanes.remove(lane);
        }
        None
    }

    /// Runs until an instruction may cause a stop, or at most to time `limit`. Returns the watchpoint events of the
    /// last instruction.
    fn advance(&mut self, followed: Option<Thread>, limit: u64) -> Vec<Event> {
        // No probe sees a write to a register, so a watched register is compared around each instruction of its thread.
        let in_registers =
            self.stop_points.watchpoints.iter().filter(|watch| layout::frame_at(watch.address).is_some());
        let in_registers: Vec<_> = in_registers.copied().collect();
        let threads: Vec<_> = in_registers.iter().map(|watch| watch.owner).chain(followed).map(engine_id).collect();
        let involves = |upcoming: &Upcoming| threads.iter().any(|&thread| upcoming.includes(thread));
        let is_single_step = self.timeline.stepper.upcoming().is_some_and(|upcoming| involves(&upcoming));
        let before: Vec<_> = in_registers
            .iter()
            .filter(|_| is_single_step)
            .map(|watch| self.sample(watch.owner, watch.address, watch.size))
            .collect();

        let now = self.timeline.time();
        let probes = self.timeline.probes.clone();
        let module = self.module();
        let breakpoints = &self.stop_points.breakpoints;
        self.timeline.advance(limit.min(now + self.until_poll.max(1)), |stepper| {
            let may_stop = |upcoming: Upcoming| {
                let location = module.locate(&upcoming.call);
                involves(&upcoming)
                    || breakpoints.binary_search_by_key(&location, |breakpoint| breakpoint.location).is_ok()
            };
            is_single_step || probes.has_hits() || probes.has_findings() || stepper.upcoming().is_some_and(may_stop)
        });
        self.until_poll = self.until_poll.saturating_sub(self.timeline.time() - now);

        let mut events = self.triggered(probes.take_hits());
        for (watchpoint @ Watchpoint { owner, .. }, before) in in_registers.into_iter().zip(before) {
            let after = self.sample(owner, watchpoint.address, watchpoint.size);
            events.extend((!after.is_empty() && after != before).then_some((Reason::Watchpoint(watchpoint), owner)));
        }
        events.reverse();
        events
    }

    /// Reads up to `size` bytes as `thread` sees them.
    pub fn sample(&mut self, thread: Thread, address: u64, size: u64) -> Vec<u8> {
        let mut bytes = vec![0; size.min(layout::FRAME_SIZE) as usize];
        let size = self.view(thread).read(address, &mut bytes);
        bytes.truncate(size);
        bytes
    }

    /// Gives one event for each watchpoint that was triggered. If several threads write the same bytes together, the
    /// last one's value stays, so that thread is reported.
    fn triggered(&mut self, hits: Vec<WatchHit>) -> Vec<Event> {
        let mut triggered: Vec<(Watchpoint, u64, Thread)> = Vec::new();
        for WatchHit { watchpoint, thread, address, before } in hits {
            let needs_change = watchpoint.kind == WatchKind::Change;
            match triggered.iter_mut().find(|(other, ..)| *other == watchpoint) {
                Some((_, first, writer)) if needs_change && *first == address => *writer = thread,
                Some(_) => {}
                None if needs_change && self.sample(thread, address, before.len() as u64) == before => {}
                None => triggered.push((watchpoint, address, thread)),
            }
        }
        triggered.into_iter().map(|(watchpoint, _, thread)| (Reason::Watchpoint(watchpoint), thread)).collect()
    }
}

fn severity(fault: &Fault) -> Severity {
    match &fault.kind {
        FaultKind::Access(access) if matches!(access.problem, Problem::Misaligned { .. }) => Severity::Misaligned,
        FaultKind::Access(_) | FaultKind::StackOverflow { .. } | FaultKind::BadCall { .. } => Severity::BadAddress,
        FaultKind::Unsupported(_) | FaultKind::BadBarrier { .. } | FaultKind::BadJump { .. } => {
            Severity::BadInstruction
        }
        _ => Severity::Abort,
    }
}
