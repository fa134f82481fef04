//! What a debugger and a debugged program say to each other: lines of JSON on a Unix socket.
//!
//! The program announces each launch, and then serves requests until it is released. Both ends come from one build, so
//! there are no versions. A place is the offset of an instruction in the PTX of the launch's module, and an address is
//! generic or one of those in [`lanescope_debuginfo::layout`].
//!
//! ```
//! use lanescope_debug_protocol::{Request, receive, send};
//!
//! let mut wire = Vec::new();
//! send(&mut wire, &Request::Threads { block: 7, ranks: 0..32 })?;
//! assert!(matches!(receive(&mut &wire[..])?, Request::Threads { block: 7, .. }));
//! # Ok::<(), std::io::Error>(())
//! ```

mod condition;

use std::io::{self, BufRead, Write};
use std::ops::Range;

pub use condition::{Condition, Machine};
use lanescope_debuginfo::HostFrame;
use lanescope_debuginfo::layout::Layout;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The environment variable that holds the socket's path.
pub const SOCKET_VARIABLE: &str = "LANESCOPE_DEBUGGER";
pub const WARP_SIZE: u32 = 32;

/// A block's number and a thread's number in it, both with x running fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub block: u64,
    pub rank: u32,
}

/// From the debugger. Those that name no [`Report`] get no answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The first request after a launch that brought PTX.
    Describe { number: u32, layout: Layout },
    /// Gives [`Report::Stopped`].
    Resume(Motion, Traps),
    /// Runs forward or backward until the thread stands at the place, or failing that at its first instruction.
    /// Gives [`Report::Done`].
    Visit(Thread, u32),
    /// Ends a `Resume` or a `Visit` early.
    Interrupt,
    /// Counts the rest of this thread's warp as having stopped where it is.
    SkipWarp(Thread),
    /// Gives [`Report::Bytes`], as many as can be read.
    Read { thread: Thread, address: u64, size: u32 },
    /// Gives [`Report::Done`].
    Write { thread: Thread, address: u64, bytes: Vec<u8> },
    /// Gives [`Report::Bytes`], or none if the call at `depth` has no such register.
    Register { thread: Thread, depth: u32, name: String },
    /// Gives [`Report::Threads`] for those of these threads that have started and not exited.
    Threads { block: u64, ranks: Range<u32> },
    /// Gives [`Report::Progress`].
    Progress,
    /// Gives [`Report::HostFrames`].
    HostFrames,
    /// Lets the launch run to its end unobserved.
    Release,
}

/// From the program.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Launched(Launch),
    Stopped(Stop),
    Done(bool),
    Bytes(Vec<u8>),
    Threads(Vec<ThreadState>),
    Progress(Progress),
    HostFrames(Vec<HostFrame>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Tells its module from the process's others.
    pub module: u64,
    /// Only with the module's first launch.
    pub ptx: Option<String>,
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

impl Launch {
    pub fn blocks(&self) -> u64 {
        self.grid.into_iter().map(u64::from).product()
    }

    pub fn threads_per_block(&self) -> u32 {
        self.block.into_iter().product()
    }
}

/// The number of the block or thread at an index in a grid or block of some size.
pub fn number([x, y, z]: [u32; 3], [width, height, _]: [u32; 3]) -> u64 {
    u64::from(x) + u64::from(width) * (u64::from(y) + u64::from(height) * u64::from(z))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Forward,
    Backward,
}

/// All threads run as they always would. A motion only says which events end it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Motion {
    pub direction: Direction,
    /// Of threads that reach a breakpoint together, this one is reported first.
    pub focus: Thread,
    pub goal: Goal,
    /// The depth of a call in the focus, and the name of its result, which a stop should then [bring](Stop::result).
    pub awaited: Option<(u32, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    /// Any thread's breakpoint.
    Free,
    /// A breakpoint in the focus. This and the rest ignore the breakpoints of other threads.
    Follow,
    /// One instruction of the focus.
    Instruction,
    /// The focus is about to run an instruction outside these places.
    Leave(Range<u32>),
    /// Likewise, but not in a call that is deeper than this.
    PassOver(Range<u32>, u32),
}

impl Goal {
    /// Whether a step may end at this instruction, in a call at this depth.
    pub fn allows(&self, place: u32, depth: u32) -> bool {
        match self {
            Goal::Free | Goal::Follow => false,
            Goal::Instruction => true,
            Goal::Leave(places) => !places.contains(&place),
            Goal::PassOver(places, deepest) => depth < *deepest || depth == *deepest && !places.contains(&place),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traps {
    pub breakpoints: Vec<Breakpoint>,
    pub watchpoints: Vec<Watchpoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Breakpoint {
    pub place: u32,
    /// A thread stops if there are no filters, or if one has no condition that is false.
    pub filters: Vec<Vec<Condition>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watchpoint {
    pub address: u64,
    pub size: u64,
    pub sensitivity: Sensitivity,
    /// Whose shared memory, local memory or registers the address means.
    pub owner: Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sensitivity {
    Change,
    Read,
    Access,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub reason: Reason,
    pub thread: Thread,
    /// What the [awaited](Motion::awaited) call returned.
    pub result: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Breakpoint,
    /// The motion's goal is reached.
    Arrived,
    /// The thread has just made the access, or going backward is about to.
    Watchpoint(Watchpoint),
    Interrupted,
    /// The focus has exited.
    Exited,
    /// There is nothing earlier to go back to.
    HistoryBegins,
    Fault(Severity, String),
    /// The checker has this to say of the next instruction.
    Finding(String),
    /// Every thread has exited.
    Finished,
    /// It was resumed after a fault.
    Failed,
}

/// The nearest thing on a CPU to a kernel's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Severity {
    BadAddress,
    Misaligned,
    BadInstruction,
    Abort,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadState {
    pub rank: u32,
    pub activity: Activity,
    /// Where each of its calls stands, the kernel first.
    pub places: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// It runs the next instruction.
    Active,
    /// It could run, but others are first.
    Ready,
    /// It is inside a barrier.
    Barrier,
    /// It is inside an instruction that waits for other lanes.
    Sync,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub started_blocks: u64,
    pub resident_blocks: Vec<u64>,
    /// The first of the threads that run next.
    pub upcoming: Option<Thread>,
}

pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
