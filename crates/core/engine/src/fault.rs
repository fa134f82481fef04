//! Why a kernel stopped, as data.

use lanescope_ir::lanes::WarpMask;
use lanescope_ir::{LocalOverrun, Position, SharedVariable, SourceLine, Sources, Space};

/// A point in a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The symbol, as mangled.
    pub function: String,
    pub assembly_line: u32,
    /// The source line, then each call that it was inlined into. Empty without line information.
    pub source: Vec<SourceLine>,
}

impl Place {
    pub fn new(function: &str, sources: &Sources, position: Position) -> Place {
        Place { function: function.into(), assembly_line: position.assembly_line, source: sources.resolve(position) }
    }
}

/// The kind of a memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// Some of the bytes are in no allocation or variable.
    OutOfBounds,
    Misaligned {
        alignment: u32,
    },
    ReadOnly,
    /// The memory, which device `home` holds, is not mapped for the kernel's `device`.
    NoAccess {
        device: u8,
        home: u8,
    },
    /// An atomic on local memory.
    NotAtomic,
    /// The shared memory of a block that has exited, or that the cluster does not have.
    NoSuchBlock {
        rank: usize,
        has_exited: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessFault {
    pub problem: Problem,
    pub verb: Verb,
    /// The state space. A generic address is reported in the space that it points into.
    pub space: Space,
    pub address: u64,
    pub size: u32,
    /// For shared and local memory, the number of bytes that there are, unless they have gaps.
    pub limit: Option<u32>,
    /// For shared memory, the closest variable. Dynamic shared memory is one without a name.
    pub variable: Option<SharedVariable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Access(Box<AccessFault>),
    /// An access at this `offset` from the start of a local object, which is outside it.
    LocalOverrun {
        overrun: LocalOverrun,
        offset: i32,
    },
    /// A failed assertion. From [`Host::call`](crate::Host::call) it ends one thread, so that others can fail too.
    Assertion,
    Trap,
    /// The text of an instruction, or the name of a function, that is not implemented.
    Unsupported(String),
    BadTexture {
        handle: u64,
    },
    /// The handle is not that of a graph's condition.
    BadCondition {
        handle: u64,
    },
    StackOverflow {
        depth: u32,
        bytes: u64,
    },
    /// A call through a pointer to no function, or to one with other parameters or results.
    BadCall {
        address: u64,
    },
    /// An index past the end of a jump table.
    BadJump {
        index: u32,
    },
    /// A barrier's number above 15, or a thread count that is not a multiple of 32.
    BadBarrier {
        barrier: u32,
        threads: u32,
    },
    /// An MMA that only these lanes of a warp run.
    PartialWarp {
        lanes: WarpMask,
    },
    /// What is wrong with a bulk copy, other than its addresses.
    BadCopy(String),
    /// Every thread of the block, or of its cluster, waits for another.
    Deadlock(Vec<crate::ThreadSnapshot>),
    Cancelled,
    /// A thread frees memory that no thread has allocated, or that is already free.
    BadFree {
        address: u64,
    },
    /// The launch is malformed, or the engine has a bug.
    Internal(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// The innermost call first and the kernel last. Empty if no thread is to blame.
    pub backtrace: Vec<Place>,
}

impl Fault {
    pub(crate) fn of_launch(kind: FaultKind) -> Box<Self> {
        Box::new(Fault { kind, block: [0; 3], thread: [0; 3], backtrace: Vec::new() })
    }
}

/// A fault on its way from an instruction to the group, which knows where that instruction is.
pub(crate) struct LaneFault {
    pub lane: usize,
    pub kind: FaultKind,
}

impl FaultKind {
    #[cold]
    pub(crate) fn in_lane(self, lane: usize) -> Box<LaneFault> {
        Box::new(LaneFault { lane, kind: self })
    }
}

pub(crate) type Outcome<T = ()> = Result<T, Box<LaneFault>>;
