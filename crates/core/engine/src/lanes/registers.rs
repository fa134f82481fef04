//! The registers of one call, as the running lanes see them.
//!
//! A write replaces a whole register, and so keeps a scalar or linear form even where lanes have diverged, unless some
//! parked lane still needs the old value. Only then are the two merged lane by lane.

use std::mem;

use lanescope_ir::Class;

use super::{Lanes, Linear, Mask, Rows, Scratch, Value, Warps, Word};
use crate::simd::Isa;

/// The most operands of an instruction.
pub(crate) const MAX_OPERANDS: usize = 5;

/// How many values can be read ahead at once.
pub(crate) const STASHES: usize = 12;

/// The index of a value in a frame. Registers whose live ranges do not overlap share a slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Slot(pub u32);

#[derive(Clone, Default)]
pub(crate) struct SlotSet(Vec<u64>);

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut words = Vec::new();
        for Slot(slot) in slots {
            let word = slot as usize / 64;
            words.resize(words.len().max(word + 1), 0);
            words[word] |= 1 << (slot % 64);
        }
        SlotSet(words)
    }
}

impl SlotSet {
    #[inline(always)]
    fn contains(&self, Slot(slot): Slot) -> bool {
        self.0.get(slot as usize / 64).is_some_and(|word| word >> (slot % 64) & 1 != 0)
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline(always)]
    pub fn extend(&mut self, other: &SlotSet) {
        for (index, &word) in other.0.iter().enumerate() {
            match self.0.get_mut(index) {
                Some(own) => *own |= word,
                None => self.0.push(word),
            }
        }
    }
}

/// Spare lane buffers. The last one given back is the next one taken, so it is still in the cache.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "the boxes move in and out of registers")]
pub(crate) struct Buffers {
    pub(super) narrow: Vec<Box<Lanes<u32>>>,
    pub(super) wide: Vec<Box<Lanes<u64>>>,
    pub scratch: Box<[Scratch; MAX_OPERANDS + 1]>,
    /// Words that a load has read ahead for later loads in its basic block.
    pub stashes: [Option<Box<Lanes<u32>>>; STASHES],
}

impl Buffers {
    /// A buffer with any contents.
    #[inline(always)]
    pub fn take<T: Word>(&mut self) -> Box<Lanes<T>> {
        #[cold]
        #[inline(never)]
        fn allocate<T: Word>() -> Box<Lanes<T>> {
            Box::default()
        }
        T::spares(self).pop().unwrap_or_else(allocate)
    }

    #[inline(always)]
    pub fn give<T: Word>(&mut self, lanes: Box<Lanes<T>>) {
        T::spares(self).push(lanes);
    }

    #[inline(always)]
    pub fn drop_stashes(&mut self) {
        self.narrow.extend(self.stashes.iter_mut().filter_map(Option::take));
    }

    /// Takes the buffer out of a value that is no longer needed, if it has one.
    #[inline(always)]
    pub fn recycle(&mut self, value: &mut Value) {
        if matches!(value, Value::Narrow(_) | Value::Wide(_)) {
            match mem::replace(value, Value::Uniform(0)) {
                Value::Narrow(lanes) => self.give(lanes),
                Value::Wide(lanes) => self.give(lanes),
                Value::Uniform(_) | Value::Linear(_) | Value::Predicate(_) => {}
            }
        }
    }

    /// A copy of the lanes of `warps`.
    #[inline(always)]
    pub fn duplicate(&mut self, isa: impl Isa, value: &Value, warps: Warps) -> Value {
        match *value {
            Value::Uniform(value) => Value::Uniform(value),
            Value::Linear(linear) => Value::Linear(linear),
            Value::Predicate(mask) => Value::Predicate(mask),
            Value::Narrow(_) => Value::Narrow(self.materialized(isa, value, warps)),
            Value::Wide(_) => Value::Wide(self.materialized(isa, value, warps)),
        }
    }

    #[inline(always)]
    pub fn materialized<T: Word>(&mut self, isa: impl Isa, value: &Value, warps: Warps) -> Box<Lanes<T>> {
        let mut lanes = self.take();
        value.materialize(isa, warps, &mut lanes);
        lanes
    }
}

/// The rows of `warps` in each of `slots`, with one `scratch` for each.
#[inline(always)]
pub(crate) fn rows<'a, T: Word, const N: usize>(
    isa: impl Isa,
    values: &'a [Value],
    slots: [Slot; N],
    warps: Warps,
    scratch: &'a mut [Scratch],
) -> [Rows<'a, T>; N] {
    let (first, rest) = scratch.split_at_mut(1);
    let mut rows = [values[slots[0].0 as usize].rows(isa, warps, &mut first[0]); N];
    for (index, scratch) in (1..N).zip(rest) {
        rows[index] = values[slots[index].0 as usize].rows(isa, warps, scratch);
    }
    rows
}

pub(crate) struct Registers<'a> {
    pub values: &'a mut [Value],
    pub buffers: &'a mut Buffers,
    /// The slots that parked lanes need.
    pub protected: &'a mut SlotSet,
    /// The warps that have threads at all.
    pub existing: Warps,
    pub active: Mask,
    /// The warps of `active`.
    pub warps: Warps,
}

impl Registers<'_> {
    #[inline(always)]
    pub fn activate(&mut self, lanes: Mask) {
        self.active = lanes;
        self.warps = lanes.warps();
    }

    #[inline(always)]
    pub fn get(&self, Slot(slot): Slot) -> &Value {
        &self.values[slot as usize]
    }

    /// The value that all active lanes have in `slot`, if they agree.
    #[inline(always)]
    pub fn common(&self, isa: impl Isa, slot: Slot) -> Option<u64> {
        match self.get(slot) {
            Value::Uniform(value) => Some(*value),
            Value::Narrow(lanes) => lanes.common(isa, &self.active).map(u64::from),
            Value::Wide(lanes) => lanes.common(isa, &self.active),
            Value::Linear(_) | Value::Predicate(_) => None,
        }
    }

    /// The active warps' rows of each of `slots`.
    #[inline(always)]
    pub fn rows<T: Word, const N: usize>(&mut self, isa: impl Isa, slots: [Slot; N]) -> [Rows<'_, T>; N] {
        rows(isa, self.values, slots, self.warps, &mut self.buffers.scratch[..])
    }

    #[inline(always)]
    pub fn copy(&mut self, isa: impl Isa, target: Slot, class: Class, Slot(source): Slot) {
        match self.values[source as usize] {
            Value::Uniform(value) => self.set_uniform(isa, target, class, value),
            Value::Linear(linear) => self.set_linear(isa, target, class, linear),
            Value::Predicate(mask) => self.set_mask(isa, target, mask),
            ref lanes @ Value::Narrow(_) => {
                let lanes = self.buffers.materialized::<u32>(isa, lanes, self.warps);
                self.set_lanes(isa, target, lanes);
            }
            ref lanes @ Value::Wide(_) => {
                let lanes = self.buffers.materialized::<u64>(isa, lanes, self.warps);
                self.set_lanes(isa, target, lanes);
            }
        }
    }

    #[inline(always)]
    pub fn set_uniform(&mut self, isa: impl Isa, slot: Slot, class: Class, value: u64) {
        self.set(isa, slot, class, || Value::Uniform(value));
    }

    #[inline(always)]
    pub fn set_linear(&mut self, isa: impl Isa, slot: Slot, class: Class, linear: Linear) {
        if linear.is_uniform() {
            self.set_uniform(isa, slot, class, linear.base());
        } else {
            self.set(isa, slot, class, || Value::Linear(linear));
        }
    }

    #[inline(always)]
    pub fn set_mask(&mut self, isa: impl Isa, slot: Slot, mask: Mask) {
        self.set(isa, slot, Class::Predicate, || Value::Predicate(mask));
    }

    #[inline(always)]
    pub fn set_lanes<T: Word>(&mut self, isa: impl Isa, slot: Slot, lanes: Box<Lanes<T>>) {
        self.set(isa, slot, T::CLASS, || T::value(lanes));
    }

    /// Gives the active lanes a value. It is built in place, since moving a value just written stalls the processor.
    #[inline(always)]
    pub fn set(&mut self, isa: impl Isa, slot: Slot, class: Class, value: impl FnOnce() -> Value) {
        if self.protected.contains(slot) {
            return self.merge(isa, slot, class, &mut value());
        }
        let old = &mut self.values[slot.0 as usize];
        self.buffers.recycle(old);
        // Spares the drop check: the old value owns nothing now.
        mem::forget(mem::replace(old, value()));
    }

    #[inline(always)]
    fn merge(&mut self, isa: impl Isa, Slot(slot): Slot, class: Class, value: &mut Value) {
        isa.outline(
            self,
            #[inline(always)]
            move |this| {
                let old = &mut this.values[slot as usize];
                match class {
                    _ if value.uniform().is_some_and(|new| old.uniform() == Some(new)) => {}
                    Class::Predicate => {
                        *old = Value::Predicate((old.mask() - this.active) | (value.mask() & this.active))
                    }
                    Class::B32 => this.merge_words::<u32>(isa, slot as usize, value),
                    Class::B64 => this.merge_words::<u64>(isa, slot as usize, value),
                }
                this.buffers.recycle(value);
            },
        );
    }

    #[inline(always)]
    fn merge_words<T: Word>(&mut self, isa: impl Isa, slot: usize, value: &Value) {
        let old = &mut self.values[slot];
        if T::lanes(old).is_none() {
            *old = T::value(self.buffers.materialized(isa, old, self.existing));
        }
        let new = value.rows::<T>(isa, self.warps, &mut self.buffers.scratch[0]);
        if let Some(old) = T::lanes_mut(old) {
            for warp in self.warps {
                old.0[warp] = isa.blend(self.active.0[warp], new.row(warp), &old.0[warp]);
            }
        }
    }
}
