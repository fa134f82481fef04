//! One activation of a function by some lanes of a group: its registers, and the places of its parked lanes.
//!
//! A lane is parked while it is not running, because it has diverged, waits or has yielded.

use lanescope_ir::{BlockId, FunctionId, InstId, Mbarrier, index_types};

use crate::lanes::{Buffers, Mask, Registers, SlotSet, Value, Warps};
use crate::program::Function;

index_types! {
    /// A frame of one group.
    pub(super) struct FrameId;
}

impl FrameId {
    /// The frame of the kernel's entry point.
    pub const KERNEL: FrameId = FrameId(0);
}

/// An instruction in one activation of a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ProgramPoint {
    pub frame: FrameId,
    pub block: BlockId,
    pub inst: InstId,
}

impl ProgramPoint {
    pub fn start_of(frame: FrameId, block: BlockId) -> Self {
        ProgramPoint { frame, block, inst: InstId::FIRST }
    }

    pub fn terminator_of(frame: FrameId, block: BlockId) -> Self {
        ProgramPoint { frame, block, inst: InstId::TERMINATOR }
    }
}

#[derive(Clone, Default)]
pub(super) struct Frame {
    pub function: FunctionId,
    pub values: Vec<Value>,
    pub paths: Paths,
    /// The slots that are live in parked lanes, which the running lanes may only write under a mask.
    pub protected: SlotSet,
    /// The call that made this frame.
    pub caller: Option<ProgramPoint>,
    pub depth: u32,
    /// The local addresses at which the frame's memory starts and ends.
    pub base: u32,
    pub top: u32,
}

/// The lanes of a frame that are not running now.
#[derive(Clone, Default)]
pub(super) struct Paths {
    /// The lanes that can run, with the basic block that they run next. The lowest basic block comes last.
    pub ready: Vec<(BlockId, Mask)>,
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub reason: Reason,
    /// The basic block at whose terminator the lanes stopped.
    pub site: BlockId,
    /// The basic block at which the lanes resume.
    pub next: BlockId,
    pub lanes: Mask,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// The lanes are in a callee's frame.
    Call,
    Barrier(u32),
    Collective,
    WarpGroup,
    Cluster,
    /// The lanes wait for the mbarrier at the shared `address`, which they found in `state`.
    Mbarrier {
        address: u32,
        state: Mbarrier,
    },
    /// The lanes have yielded, and wait until no other lane of the group can run.
    Yielded,
}

impl Paths {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.waiting.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.ready.clear();
        self.waiting.clear();
    }

    /// Parks `lanes` at the start of `block`, where they reconverge with any lanes that are there already.
    #[inline(always)]
    pub fn park(&mut self, block: BlockId, lanes: Mask) {
        let higher = self.ready.iter().rposition(|&(other, _)| other >= block).map_or(0, |index| index + 1);
        match &mut self.ready[..higher] {
            [.., (other, others)] if *other == block => *others |= lanes,
            _ => self.ready.insert(higher, (block, lanes)),
        }
    }

    pub fn wait(&mut self, new: Waiting) {
        match self.waiting.iter_mut().find(|old| (old.reason, old.site, old.next) == (new.reason, new.site, new.next)) {
            Some(old) => old.lanes |= new.lanes,
            None => self.waiting.push(new),
        }
    }

    /// Makes the ready lanes among `lanes` yield.
    pub fn suspend(&mut self, lanes: Mask) {
        for (block, ready) in &mut self.ready {
            let suspended = *ready & lanes;
            if !suspended.is_empty() {
                self.waiting.push(Waiting { reason: Reason::Yielded, site: *block, next: *block, lanes: suspended });
                *ready -= lanes;
            }
        }
        self.ready.retain(|(_, ready)| !ready.is_empty());
    }

    /// Removes and returns one set of `lanes` that wait for `reason` at the same terminator, if there is one.
    pub fn take_waiting(&mut self, reason: Reason, lanes: Mask) -> Option<Waiting> {
        let index =
            self.waiting.iter().position(|waiting| waiting.reason == reason && !(waiting.lanes & lanes).is_empty())?;
        let taken = Waiting { lanes: self.waiting[index].lanes & lanes, ..self.waiting[index] };
        self.waiting[index].lanes -= lanes;
        if self.waiting[index].lanes.is_empty() {
            self.waiting.swap_remove(index);
        }
        Some(taken)
    }

    /// Sets `protected` to the slots that are live in the parked lanes.
    #[inline(always)]
    pub fn protect(&self, function: &Function, protected: &mut SlotSet) {
        protected.clear();
        if !self.is_empty() {
            protected.extend(&function.pinned);
        }
        for &(block, _) in &self.ready {
            protected.extend(&function.blocks[block].live_in);
        }
        for waiting in &self.waiting {
            protected.extend(&function.blocks[waiting.next].live_in);
        }
    }
}

impl Frame {
    /// The registers for `lanes`, which are not parked.
    #[inline(always)]
    pub fn registers<'a>(
        &'a mut self,
        function: &Function,
        buffers: &'a mut Buffers,
        existing: Warps,
        lanes: Mask,
    ) -> Registers<'a> {
        self.paths.protect(function, &mut self.protected);
        Registers {
            values: &mut self.values,
            buffers,
            protected: &mut self.protected,
            existing,
            active: lanes,
            warps: lanes.warps(),
        }
    }

    /// Gives a slot a new value in every lane.
    #[inline(always)]
    pub fn reset(&mut self, slot: usize, value: Value, buffers: &mut Buffers) {
        buffers.recycle(&mut self.values[slot]);
        self.values[slot] = value;
    }
}
