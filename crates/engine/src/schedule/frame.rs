//! One call of a function by some lanes of a group: its registers, and where its parked lanes stand.

use lanescope_ir::Mbarrier;

use crate::lanes::{Buffers, Mask, Registers, SlotSet, Value, Warps};
use crate::program::Function;

#[derive(Clone, Default)]
pub(super) struct Frame {
    pub function: usize,
    pub values: Vec<Value>,
    pub paths: Paths,
    /// The slots that the parked lanes need, while others run.
    pub protected: SlotSet,
    /// The calling frame, and the block that ends with the call.
    pub caller: Option<(usize, usize)>,
    pub depth: u32,
    /// The local addresses at which its memory starts and ends.
    pub base: u32,
    pub top: u32,
}

/// The lanes of a frame that are not running now.
#[derive(Clone, Default)]
pub(super) struct Paths {
    /// Those that could, with the block at whose start they stand. The lowest block comes last.
    pub ready: Vec<(usize, Mask)>,
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub reason: Reason,
    /// The block at whose end they stopped.
    pub site: usize,
    /// The block at which they go on.
    pub next: usize,
    pub lanes: Mask,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// They are in a frame further down.
    Call,
    Barrier(u32),
    Collective,
    WarpGroup,
    Cluster,
    /// With the shared address of the barrier, and how they found it.
    Phase {
        address: u32,
        state: Mbarrier,
    },
    /// They have yielded, and wait until no other lane of the group can run.
    GaveWay,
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

    /// Parks `lanes` at the start of `block`, with any that are there already.
    #[inline(always)]
    pub fn park(&mut self, block: usize, lanes: Mask) {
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

    /// Makes those of `lanes` that are ready yield where they stand.
    pub fn suspend(&mut self, lanes: Mask) {
        for (block, ready) in &mut self.ready {
            let suspended = *ready & lanes;
            if !suspended.is_empty() {
                self.waiting.push(Waiting { reason: Reason::GaveWay, site: *block, next: *block, lanes: suspended });
                *ready -= lanes;
            }
        }
        self.ready.retain(|(_, ready)| !ready.is_empty());
    }

    /// Removes some of `lanes` that wait for `reason` at one site, if there are any.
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

    /// Makes `protected` the slots that these lanes need.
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
