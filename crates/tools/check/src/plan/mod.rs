//! The instrumentation of one kernel: what each probe means, and the call stacks that threads have reached it with.

mod flow;
mod instrument;
pub mod rules;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use flow::Flow;
use foldhash::HashMap;
use lanescope_engine::Place;
use lanescope_ir::{
    self as ir, Access, AsyncQueue, AtomicOp, Collective, Mma, Op, Order, Position, Rendezvous, Scope, SharedVariable,
    Sources,
};
use parking_lot::Mutex;

use crate::Need;
use crate::memory::history::ShadowCell;

/// The text of a kernel's module.
pub type Assembly = Arc<dyn AsRef<str> + Send + Sync>;

/// The two checks that are slow enough to be worth turning off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    pub races: bool,
    /// Without this check, all that is read from memory counts as defined.
    pub definedness: bool,
}

/// An interned call stack: a probe, with the calls that led to it. 0 is the empty stack, which the kernel's own code
/// has as its caller.
pub type StackId = u32;

/// What a probe reports. All but `Rule`, `Poison` and `Mma` take the caller's stack id as one more, last operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Computes the shadow of an operation's result. Operands: the shadows of its operands, then their values.
    Rule(Op),
    /// Operands: shadows. The result is the first, or wholly undefined if any other has an undefined bit.
    Poison,
    /// A value must be defined. Operand: its shadow.
    Use(Need),
    /// Operands: the address, the shadows of the stored values, and the stored values.
    Access(Access, AccessKind),
    CommitGroup(AsyncQueue),
    WaitGroup(AsyncQueue, u32),
    /// A bulk copy follows. The engine itself reports the memory that the copy touches.
    Copy,
    /// Operands: the shadows of the MMA's operands.
    Mma(Mma),
    /// Operand: whether the next instruction uses the result of an async MMA before the wait for it.
    AsyncMmaHazard,
    /// Arrival at the barrier of a warp group or a cluster.
    Reach(Rendezvous),
    Leave(Rendezvous),
    Fence(Order, Scope),
    /// A function starts. Operand: the local address of its frame.
    Enter,
    /// A call follows. The result is the call's stack id, which is passed to the callee.
    Call,
    /// Operands: the addresses of `printf`'s format and of its arguments.
    Print,
    /// Operands: the member mask, the shadow of the value, and the source lane.
    JoinWarp(Collective),
    LeaveWarp(Collective),
    /// Operands: the barrier's number and its count of threads.
    ReachBarrier {
        wait: bool,
        aligned: bool,
    },
    LeaveBarrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Load {
        /// The loaded value does nothing but decide branches.
        only_decides_branches: bool,
    },
    Store,
    AsyncLoad,
    AsyncStore,
    Atomic(AtomicOp),
}

pub struct ProbeInfo {
    pub event: Event,
    function: usize,
    position: Position,
}

/// The call stacks that threads have reached, as a tree.
#[derive(Default)]
struct StackTable {
    /// The caller's stack id and the probe id of each stack, from stack 1 on.
    frames: Vec<(StackId, u32)>,
    ids: HashMap<(StackId, u32), StackId>,
}

impl StackTable {
    /// The stack id and the probe id of each frame of a stack, innermost first.
    fn unwind(&self, stack_id: StackId) -> impl Iterator<Item = (StackId, u32)> {
        let link = |stack_id: StackId| Some((stack_id, self.frames.get((stack_id as usize).checked_sub(1)?)?));
        std::iter::successors(link(stack_id), move |(_, (caller, _))| link(*caller))
            .map(|(stack_id, &(_, probe_id))| (stack_id, probe_id))
    }
}

/// What the checker needs to know about an instrumented kernel.
pub struct Plan {
    pub(crate) id: u64,
    /// `None` for a kernel that is only watched for the memory that it defines.
    pub(crate) checks: Option<Checks>,
    /// Whether the kernel reads memory that something else may be changing meanwhile.
    pub(crate) polls: bool,
    pub(crate) has_lockstep_warps: bool,
    pub(crate) flow: Flow,
    pub(crate) shared_variables: Vec<SharedVariable>,
    pub(crate) dynamic_shared_base: u32,
    probes: Vec<ProbeInfo>,
    stacks: Mutex<StackTable>,
    functions: Vec<String>,
    sources: Sources,
    assembly: Assembly,
}

impl Plan {
    /// Set in the id of each probe, which leaves the other ids to a debugger.
    pub const PROBE: u32 = 1 << 31;

    /// Adds probes and shadow registers to `kernel`.
    pub fn instrument(kernel: &mut ir::Kernel, checks: Option<Checks>, assembly: Assembly) -> Arc<Plan> {
        static PLANS: AtomicU64 = AtomicU64::new(1);
        kernel.functions.iter_mut().for_each(ir::Function::optimize);
        let polls = kernel.polls();
        let (probes, flow) = instrument::instrument(kernel, checks.is_some());
        Arc::new(Plan {
            id: PLANS.fetch_add(1, Relaxed),
            checks,
            polls,
            has_lockstep_warps: kernel.has_lockstep_warps,
            flow,
            shared_variables: kernel.shared_variables.clone(),
            dynamic_shared_base: kernel.dynamic_shared_base,
            probes,
            stacks: Mutex::default(),
            functions: kernel.functions.iter().map(|function| function.name.clone()).collect(),
            sources: kernel.sources.clone(),
            assembly,
        })
    }

    /// The kernel's symbol.
    pub fn kernel(&self) -> &str {
        &self.functions[0]
    }

    pub fn assembly(&self) -> &str {
        (*self.assembly).as_ref()
    }

    #[inline]
    pub(crate) fn event(&self, probe_id: u32) -> Event {
        self.probes[probe_id as usize].event
    }

    pub(crate) fn event_at(&self, stack_id: StackId) -> Option<Event> {
        self.stacks.lock().unwind(stack_id).next().map(|(_, probe_id)| self.event(probe_id))
    }

    /// Interns the stack of a probe that is reached from `caller`. Returns 0 once the ids have run out.
    pub(crate) fn stack_id(&self, caller: StackId, probe_id: u32) -> StackId {
        let stacks = &mut *self.stacks.lock();
        if let Some(&stack_id) = stacks.ids.get(&(caller, probe_id)) {
            return stack_id;
        }
        // A recursive call reuses the stack of its first round. Once half the ids are taken, new stacks drop their
        // callers.
        let earlier = stacks.unwind(caller).find(|&(_, other)| other == probe_id).map(|(stack_id, _)| stack_id);
        let context = if stacks.frames.len() < ShadowCell::STACK_IDS / 2 { caller } else { 0 };
        let stack_id = earlier.or_else(|| stacks.ids.get(&(context, probe_id)).copied()).unwrap_or_else(|| {
            if stacks.frames.len() + 1 == ShadowCell::STACK_IDS {
                return 0;
            }
            stacks.frames.push((context, probe_id));
            stacks.frames.len() as StackId
        });
        stacks.ids.extend([((caller, probe_id), stack_id), ((context, probe_id), stack_id)]);
        stack_id
    }

    /// The source locations of a stack, innermost first.
    pub(crate) fn calls(&self, stack_id: StackId) -> Vec<Place> {
        let place = |(_, probe_id): (StackId, u32)| {
            let ProbeInfo { function, position, .. } = self.probes[probe_id as usize];
            Place::new(&self.functions[function], &self.sources, position)
        };
        self.stacks.lock().unwind(stack_id).map(place).collect()
    }
}
