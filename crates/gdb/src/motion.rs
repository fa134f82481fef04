//! Turns gdb's steps and continues into motions of a launch, and their ends into stops.

use std::ops::Range;
use std::process::ExitStatus;

use lanescope_debug_protocol::{
    Breakpoint, Direction, Goal, Motion, Reason, Report, Request, Severity, Stop, Traps, Watchpoint,
};
use lanescope_debuginfo::Kind;
use rustix::process::Signal;

use crate::focus::Seat;
use crate::link::News;
use crate::machine::{RETURN_OFFSET, Returned};
use crate::target::Target;

#[derive(Clone, PartialEq, Eq)]
pub enum Pace {
    Continue,
    Step,
    /// Steps until the thread is outside these addresses.
    Leave(Range<u64>),
}

pub struct Order {
    pub direction: Direction,
    pub pace: Pace,
    /// The one thread that is to run, which gdb names for a stepping command.
    pub seat: Option<Seat>,
}

pub enum Halt {
    Stepped,
    Breakpoint,
    Watchpoint(Watchpoint),
    HistoryBegins,
    Interrupted,
    Fault(Severity),
    /// For a reason that has been printed.
    Paused,
    Ended(ExitStatus),
}

/// An address that gdb is shown for a thread that is really elsewhere.
#[derive(Clone, Copy)]
pub struct Disguise {
    pub seat: Seat,
    pub address: u64,
    /// It is inside a call that has returned, so gdb has yet to see the thread at its next instruction.
    is_early: bool,
}

/// What one motion leaves for the next.
#[derive(Default)]
pub struct Course {
    pub disguise: Option<Disguise>,
    pub returned: Returned,
    /// The breakpoints that gdb has removed since the last motion.
    pub lifted: Vec<u64>,
    /// The user's present command is about this thread alone.
    pub followed: Option<Seat>,
    /// The present command is `next`, in a frame at this depth and inside so many inlined calls.
    pub next_from: Option<(u32, usize)>,
    /// The last motion went backward to any thread's breakpoint.
    pub is_searching_back: bool,
}

/// A breakpoint where one of the focus's calls returns.
struct Return {
    address: u64,
    /// The instruction after the call.
    place: u32,
    /// The callee's depth, and the name of its result.
    result: Option<(u32, String)>,
    is_record: bool,
}

impl Target {
    pub fn resume(&mut self, order: &Order) -> Halt {
        self.bell.arm();
        let seat = order.seat.or(self.run.course.followed);
        self.run.focus.seat = seat.unwrap_or(self.run.focus.seat);
        if let Some(halt) = self.pretend(order) {
            return halt;
        }
        self.run.course.disguise = None;
        if self.run.is_due {
            return self.call_script();
        }
        loop {
            if let Some(halt) = self.move_launch(order, seat.is_some()) {
                return halt;
            }
            self.release();
            if order.direction == Direction::Backward {
                return Halt::HistoryBegins;
            }
            if let Some(halt) = self.run_host() {
                return halt;
            }
        }
    }

    pub fn add_breakpoint(&mut self, address: u64) {
        self.run.breakpoints.insert(address);
        if self.awaited_return(self.run.inspected).is_some_and(|awaited| awaited.address == address) {
            self.run.course.followed.get_or_insert(self.run.inspected);
        }
    }

    /// Answers without running anything, where gdb needs only to see its thread move.
    fn pretend(&mut self, order: &Order) -> Option<Halt> {
        let seat = self.run.focus.seat;
        let is_forward = order.direction == Direction::Forward;
        let shown = self.program_counter(seat);
        let course = &mut self.run.course;
        let is_early = course.disguise.is_some_and(|disguise| disguise.is_early && disguise.seat == seat);
        // gdb steps off a breakpoint before it goes on. A real step would take other threads past it, unreported.
        let is_stepping_off = std::mem::take(&mut course.lifted).contains(&shown) && order.pace == Pace::Step;
        if is_stepping_off && course.followed != Some(seat) && (is_forward || course.is_searching_back) {
            course.disguise = Some(Disguise { seat, address: shown + 1, is_early });
            return Some(Halt::Stepped);
        }
        if !is_early || !is_forward {
            return None;
        }
        course.disguise = None;
        let real = self.program_counter(seat);
        match &order.pace {
            _ if self.run.breakpoints.contains(&real) => Some(Halt::Breakpoint),
            Pace::Continue => None,
            Pace::Leave(range) if range.contains(&real) => None,
            _ => Some(Halt::Stepped),
        }
    }

    /// Stops at the breakpoint of gdb's script, which the user never sees.
    fn call_script(&mut self) -> Halt {
        let [_, address] = self.modules.host_addresses();
        self.run.course.disguise = Some(Disguise { seat: self.run.focus.seat, address, is_early: false });
        Halt::Breakpoint
    }

    /// `None` if the program has made a launch that can start at once.
    fn run_host(&mut self) -> Option<Halt> {
        let Some(process) = &self.run.process else { return Some(Halt::Ended(ExitStatus::default())) };
        process.signal(Signal::CONT);
        loop {
            if self.bell.has_rung() {
                process.signal(Signal::STOP);
                return Some(Halt::Interrupted);
            }
            match self.news.1.recv() {
                Ok(News::Launched(link, shape)) => {
                    // The host may have changed watched memory, which the script has gdb read again.
                    let needs_script = self.attach(link, shape) || !self.run.watchpoints.is_empty();
                    return needs_script.then(|| self.call_script());
                }
                Ok(News::Ended(id, status)) if id == process.id => {
                    self.reset();
                    return Some(Halt::Ended(status));
                }
                _ => {}
            }
        }
    }

    /// `None` once there is no launch to move.
    fn move_launch(&mut self, order: &Order, is_personal: bool) -> Option<Halt> {
        let awaited = self.awaited_return(self.run.focus.seat).filter(|_| order.direction == Direction::Forward);
        let (launch, module) = self.launch()?;
        let place = |address| module.place(address).unwrap_or(0);
        let goal = match &order.pace {
            _ if launch.is_fresh => Goal::Free,
            Pace::Continue if is_personal => Goal::Follow,
            Pace::Continue => Goal::Free,
            Pace::Step => self.inlined_call_to_pass(order.direction).unwrap_or(Goal::Instruction),
            Pace::Leave(range) => Goal::Leave(place(range.start)..place(range.end)),
        };
        // A step from host code ends in the next kernel.
        let stops_at_start = launch.is_fresh && (self.breaks_on_launch || order.pace != Pace::Continue);
        let kernel = || module.program.functions.iter().find(|it| it.subroutine.symbol == launch.shape.kernel);
        let start = stops_at_start.then(kernel).flatten().map(|kernel| kernel.body);
        let ours: Vec<_> = start.into_iter().chain(awaited.as_ref().map(|awaited| awaited.place)).collect();
        let theirs = self.run.breakpoints.iter().filter_map(|&address| {
            let place = module.place(address).filter(|place| !ours.contains(place))?;
            // A step may need a breakpoint of gdb's own at the same address.
            let filters = self.filters.get(&address).filter(|_| goal == Goal::Free);
            Some(Breakpoint { place, filters: filters.cloned().unwrap_or_default() })
        });
        let breakpoints = theirs.chain(ours.iter().map(|&place| Breakpoint { place, filters: Vec::new() })).collect();
        let traps = Traps { breakpoints, watchpoints: self.run.watchpoints.clone() };

        let direction = order.direction;
        let focus = if launch.is_fresh { Default::default() } else { self.run.focus.thread() };
        self.run.course.is_searching_back = direction == Direction::Backward && goal == Goal::Free;
        let motion = Motion { direction, focus, goal, awaited: awaited.as_ref().and_then(|it| it.result.clone()) };
        let launch = self.run.launch.as_mut()?;
        launch.is_fresh = false;
        let Ok(Report::Stopped(stop)) = launch.link.ask_until(&Request::Resume(motion, traps), &self.bell) else {
            return None;
        };
        self.arrive(stop, start, awaited)
    }

    fn arrive(&mut self, stop: Stop, start: Option<u32>, awaited: Option<Return>) -> Option<Halt> {
        let Stop { reason, mut thread, result } = stop;
        let launch = self.run.launch.as_mut()?;
        let mut message = String::new();
        let mut halt = match reason {
            Reason::Finished | Reason::Failed => return None,
            Reason::Breakpoint => Halt::Breakpoint,
            Reason::Arrived => Halt::Stepped,
            Reason::Watchpoint(watchpoint) => Halt::Watchpoint(watchpoint),
            Reason::Interrupted => Halt::Interrupted,
            Reason::HistoryBegins => Halt::HistoryBegins,
            Reason::Fault(severity, explanation) => (message = explanation, Halt::Fault(severity)).1,
            Reason::Finding(explanation) => (message = explanation, Halt::Paused).1,
            Reason::Exited => {
                let next = launch.progress().upcoming;
                let ending = if next.is_some() { "" } else { ", and the kernel has finished" };
                message = format!("[{} has exited{ending}]\n", launch.name(thread));
                thread = next.unwrap_or(thread);
                Halt::Paused
            }
        };
        let module = launch.module;
        let was_focus = thread == self.run.focus.thread();
        self.focus_on(thread);
        let seat = self.run.focus.seat;
        let launch = self.run.launch.as_ref()?;
        let place = launch.state(thread).and_then(|state| state.places.last().copied());
        match awaited.filter(|awaited| was_focus && Some(awaited.place) == place) {
            _ if !matches!(halt, Halt::Breakpoint | Halt::Stepped) => {}
            Some(Return { address, is_record, .. }) => {
                self.run.course.disguise = Some(Disguise { seat, address, is_early: true });
                self.run.course.returned = Returned { bytes: result, is_record };
                halt = Halt::Breakpoint;
            }
            None if start.is_some() && place == start => {
                let kernel = lanescope_debuginfo::short_name(&launch.shape.kernel);
                let shape = &launch.shape;
                let [grid, block] = [shape.grid, shape.block].map(lanescope_report::Triple);
                message = format!("[Launch of {kernel}<<<{grid}, {block}>>>]\n");
                halt = Halt::Paused;
                launch.link.tell(&Request::SkipWarp(thread));
            }
            None => {}
        }
        message.extend(self.modules.take_note(module).map(|note| format!("lanescope: note: {note}\n")));
        self.print(&message);
        Some(halt)
    }

    /// gdb's `next` would take one step for each instruction of an inlined call, and CUB has thousands.
    fn inlined_call_to_pass(&self, direction: Direction) -> Option<Goal> {
        let (depth, inlined) = self.run.course.next_from?;
        let (launch, module) = self.launch()?;
        let (&place, callers) = launch.state(self.run.focus.thread())?.places.split_last()?;
        let code = &module.program.function_at(place)?.inlined_at(place).nth(inlined)?.code;
        // Going backward, the call's first instruction may be where its line starts.
        let places = code.start + u32::from(direction == Direction::Backward)..code.end;
        (callers.len() == depth as usize && places.contains(&place)).then_some(Goal::PassOver(places, depth))
    }

    /// The innermost of a thread's calls at whose end gdb has a breakpoint.
    fn awaited_return(&self, seat: Seat) -> Option<Return> {
        let (launch, module) = self.launch()?;
        let places = &launch.state(self.run.focus.thread_in(seat))?.places;
        let return_address = |call: u32| module.address(call + RETURN_OFFSET);
        let depth = places.windows(2).rposition(|pair| self.run.breakpoints.contains(&return_address(pair[0])))?;
        let call = places[depth];
        let callee = module.program.function_at(places[depth + 1])?;
        let result = module.ptx.function(&callee.subroutine.symbol)?.returns().next();
        let types = &module.program.types;
        Some(Return {
            address: return_address(call),
            place: module.program.function_at(call)?.after(call),
            result: result.map(|result| (depth as u32 + 1, result.name().to_owned())),
            is_record: callee
                .subroutine
                .returns
                .is_some_and(|ty| matches!(types[types.underlying(ty)].kind, Kind::Record(_))),
        })
    }
}
