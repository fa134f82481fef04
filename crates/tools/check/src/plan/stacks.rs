//! The call stacks that threads have reached probes with, interned as a tree.

use foldhash::HashMap;
use parking_lot::Mutex;

/// A probe, with the calls that led to it. 0 is the empty stack, which the kernel's own code has as its caller.
pub type StackId = u32;

/// Past this many stacks with callers, new ones drop their callers.
const MAX_NESTED: usize = 1 << 19;

/// A probe without a caller has the id one above its own, and needs no entry.
pub struct StackTable {
    probe_count: u32,
    nested: Mutex<Nested>,
}

#[derive(Default)]
struct Nested {
    /// The caller's stack id and the probe id of each stack that has a caller.
    frames: Vec<(StackId, u32)>,
    ids: HashMap<(StackId, u32), StackId>,
}

impl StackTable {
    pub fn new(probe_count: usize) -> Self {
        StackTable { probe_count: probe_count as u32, nested: Mutex::default() }
    }

    /// The stack id and the probe id of each frame of a stack, innermost first.
    fn frames<'a>(&self, nested: &'a Nested, mut stack_id: StackId) -> impl Iterator<Item = (StackId, u32)> + use<'a> {
        let probe_count = self.probe_count;
        std::iter::from_fn(move || {
            let index = stack_id.checked_sub(1)?;
            let (caller, probe_id) = index.checked_sub(probe_count).map_or((0, index), |at| nested.frames[at as usize]);
            Some((std::mem::replace(&mut stack_id, caller), probe_id))
        })
    }

    /// The probe ids of a stack, innermost first.
    pub fn unwind(&self, stack_id: StackId) -> Vec<u32> {
        self.frames(&self.nested.lock(), stack_id).map(|(_, probe_id)| probe_id).collect()
    }

    /// The innermost probe of a stack that is not empty.
    pub fn probe_of(&self, stack_id: StackId) -> u32 {
        if stack_id <= self.probe_count { stack_id - 1 } else { self.unwind(stack_id)[0] }
    }

    /// The stack of a probe that is reached from `caller`.
    #[inline]
    pub fn intern(&self, caller: StackId, probe_id: u32) -> StackId {
        if caller == 0 { probe_id + 1 } else { self.intern_nested(caller, probe_id) }
    }

    fn intern_nested(&self, caller: StackId, probe_id: u32) -> StackId {
        let nested = &mut *self.nested.lock();
        if let Some(&stack_id) = nested.ids.get(&(caller, probe_id)) {
            return stack_id;
        }
        if nested.frames.len() == MAX_NESTED {
            return probe_id + 1;
        }
        // A recursive call reuses the stack of its first round.
        let earlier = self.frames(nested, caller).find(|&(_, other)| other == probe_id).map(|(stack_id, _)| stack_id);
        let stack_id = earlier.unwrap_or_else(|| {
            nested.frames.push((caller, probe_id));
            self.probe_count + nested.frames.len() as u32
        });
        nested.ids.insert((caller, probe_id), stack_id);
        stack_id
    }
}
