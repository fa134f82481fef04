//! What each probe reports.

use lanescope_ir::{Access, AsyncQueue, AtomicOp, Collective, Mma, MmaHazard, Op, Order, Rendezvous, Scope, Space};

use crate::Need;

/// All but `Rule`, `Poison` and `Mma` take the caller's stack id as one more, last operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Computes the shadow of an operation's result. Operands: the shadows of its operands, then their values.
    Rule(Op),
    /// Operands: shadows. The result is the first, or wholly undefined if any other has an undefined bit.
    Poison,
    /// A value must be defined. Operand: its shadow.
    Use(Need),
    /// Operands: the address and, in the exact pass, the shadows of the stored values and then those values.
    Access(Access, AccessKind),
    CommitGroup(AsyncQueue),
    WaitGroup(AsyncQueue, u32),
    /// A bulk copy or a texture lookup follows. The engine itself reports the memory that it touches.
    IndirectAccess,
    /// Operands: the shadows of the MMA's operands.
    Mma(Mma),
    /// Operand: whether the next instruction has this hazard.
    AsyncMmaHazard(MmaHazard),
    /// Arrival at the barrier of a warp group or a cluster.
    Reach(Rendezvous),
    Leave(Rendezvous),
    Fence(Order, Scope),
    ProxyFence,
    GridDependencyWait,
    /// A release fence of device scope follows. The result is the number of a [`Yield`](lanescope_ir::Yield).
    YieldAtFence,
    /// An atomic that may take a job follows. Operand: its address. The result is as for `YieldAtFence`.
    YieldAtJob(JobClaim),
    /// A function starts. Operand: the local address of its frame.
    Enter,
    /// A call follows. The result is the call's stack id, which is passed to the callee.
    Call,
    /// Operands: the addresses of `printf`'s format and of its arguments.
    Print,
    /// Operands: the member mask, the source lane and, in the exact pass, the shadow of the value.
    JoinWarp(Collective),
    LeaveWarp(Collective),
    /// Operands, in the exact pass: the barrier's number and its count of threads.
    ReachBarrier {
        wait: bool,
        aligned: bool,
    },
    LeaveBarrier,
    /// The speculative pass cannot check the next instruction, or could not roll it back.
    NeedsExactPass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Load(LoadUse),
    Store {
        /// The value depends on neither the thread's index nor memory.
        is_constant: bool,
    },
    AsyncLoad,
    AsyncStore,
    Atomic(AtomicOp, AtomicUse),
}

impl AccessKind {
    #[inline(always)]
    pub fn reads(self) -> bool {
        matches!(self, AccessKind::Load(_) | AccessKind::AsyncLoad | AccessKind::Atomic(..))
    }

    #[inline(always)]
    pub fn writes(self) -> bool {
        !matches!(self, AccessKind::Load(_) | AccessKind::AsyncLoad)
    }

    /// Whether the thread gets to see the memory's value.
    pub fn has_result(self) -> bool {
        self.reads() && !matches!(self, AccessKind::Atomic(_, AtomicUse::Reduction))
    }
}

/// How an atomic takes a job from a work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobClaim {
    /// It advances a counter.
    Ticket,
    /// It marks the job's own flag.
    Mark,
}

impl JobClaim {
    pub fn of(access: Access, op: AtomicOp) -> Option<JobClaim> {
        match op {
            _ if access.space == Space::Shared => None,
            AtomicOp::Add | AtomicOp::Increment | AtomicOp::Decrement => Some(JobClaim::Ticket),
            AtomicOp::Exchange | AtomicOp::CompareExchange => Some(JobClaim::Mark),
            _ => None,
        }
    }
}

/// What becomes of a loaded value, which tells a `volatile` flag from `volatile` data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadUse {
    /// The value does nothing but decide branches.
    Branches,
    /// The value may decide branches, and has other uses too.
    Mixed,
    /// The value only goes into global memory.
    Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicUse {
    /// The atomic has no result.
    Reduction,
    /// The atomic cannot change memory, and so stands for a load.
    Poll,
    Update,
}
