//! How checkers and debuggers see what a kernel does.
//!
//! A tool puts [probes](lanescope_ir::InstKind::Probe) into the IR wherever it wants to look, so a kernel that has none
//! pays nothing. A probe is one event for up to [`LANES`] threads.

use lanescope_ir::{Class, InstKind};

use crate::access::{Copy, Spaces};
use crate::context::Context;
use crate::fault::Outcome;
use crate::inst::{Handler, Inst, Operand, Signature, handler};
use crate::lanes::{HALF, LANES, Lanes, Mask, Registers, Value, WARP, Word};
use crate::simd::{Portable, Simd};

/// Observes one launch, whose blocks then all run on the calling thread. They may still interleave.
pub trait Observer: Send + Sync {
    /// A cluster starts. `_blocks` has the number of each block by rank. Blocks are numbered with x running fastest.
    fn cluster_started(&self, _blocks: &[u64]) {}

    /// Every thread of the cluster has exited.
    fn cluster_ended(&self, _blocks: &[u64]) {}

    fn copy_started(&self, _copy: &Copy, _cluster: &[u64]) {}

    /// A bulk copy is about to complete, in a phase of its mbarrier with this parity.
    fn copy_landing(&self, _copy: &Copy, _cluster: &[u64], _parity: u64) {}

    /// Must give each of the probe's results a value.
    fn probe(&self, probe: &mut Probe);
}

/// What a probe needs to know beyond its instruction.
#[derive(Clone, Copy)]
pub(crate) struct Watch<'a> {
    pub observer: &'a dyn Observer,
    pub alive: Mask,
}

/// Some threads at a probe. Lane 0 is `first_thread`, which is the first of a warp.
pub struct Probe<'a, 'b> {
    pub id: u32,
    pub block: u64,
    /// The number of each block of its cluster, by rank.
    pub cluster: &'a [u64],
    pub first_thread: u32,
    pub active: Mask,
    /// The lanes that have not exited.
    pub alive: Mask,
    signature: &'a Signature,
    registers: &'a mut Registers<'b>,
    spaces: &'a mut Spaces<'b>,
}

impl Probe<'_, '_> {
    #[inline]
    fn operand(&self, index: usize) -> (&Value, Class) {
        let Operand { slot, class } = self.signature.operands[index];
        (self.registers.get(slot), class)
    }

    pub fn operand_count(&self) -> usize {
        self.signature.operands.len()
    }

    pub fn result_count(&self) -> usize {
        self.signature.results.len()
    }

    /// The active lanes in which an operand is not 0.
    pub fn nonzero(&self, operand: usize) -> Mask {
        fn test<T: Word>(lanes: &Lanes<T>, active: Mask) -> Mask {
            let is_clear = |row: &[T; WARP]| row.iter().fold(0, |any, &value| any | value.into()) == 0;
            if active.warps().all(|warp| is_clear(&lanes.0[warp])) {
                return Mask::NONE;
            }
            active.filter(|lane| lanes.at(lane) != T::default())
        }
        match self.operand(operand).0 {
            Value::Narrow(lanes) => test(lanes, self.active),
            Value::Wide(lanes) => test(lanes, self.active),
            Value::Linear(_) => self.active.filter(|lane| self.at(operand, lane) != 0),
            value => value.mask() & self.active,
        }
    }

    /// The operand's value, if the engine happens to know that all lanes have the same.
    #[inline]
    pub fn uniform(&self, operand: usize) -> Option<u64> {
        self.operand(operand).0.uniform()
    }

    /// One lane of an operand, zero-extended.
    #[inline]
    pub fn at(&self, operand: usize, lane: usize) -> u64 {
        let (value, class) = self.operand(operand);
        value.at(lane, class)
    }

    /// Writes the active lanes of an operand, and perhaps others, to `values`. That is much faster than lane by lane.
    #[inline(always)]
    pub fn read(&self, operand: usize, values: &mut [u64; LANES]) {
        let (value, class) = self.operand(operand);
        let rows = values.as_chunks_mut::<WARP>().0;
        let (lanes, halves) = match value {
            Value::Linear(linear) => (linear.lane_offsets(), linear.half_offsets()),
            _ => Default::default(),
        };
        for warp in self.registers.warps {
            let row = rows[warp].iter_mut().enumerate();
            match value {
                Value::Uniform(value) => rows[warp].fill(*value),
                Value::Narrow(lanes) => row.for_each(|(lane, value)| *value = lanes.0[warp][lane].into()),
                Value::Wide(lanes) => rows[warp] = lanes.0[warp],
                Value::Linear(linear) => {
                    for (half, values) in rows[warp].as_chunks_mut::<HALF>().0.iter_mut().enumerate() {
                        let first = linear.base().offset(halves[2 * warp + half]);
                        values.iter_mut().zip(lanes).for_each(|(value, by)| *value = first.offset(by) & class.ones());
                    }
                }
                Value::Predicate(mask) => row.for_each(|(lane, value)| *value = (mask.0[warp] >> lane & 1).into()),
            }
        }
    }

    /// Gives a result the same value in all active lanes. It may replace an operand, so read those first.
    pub fn set_uniform(&mut self, result: usize, value: u64) {
        let Operand { slot, class } = self.signature.results[result];
        self.registers.set_uniform(Portable, slot, class, value & class.ones());
    }

    /// As [`set_uniform`](Self::set_uniform), with a value for each lane.
    pub fn set(&mut self, result: usize, values: &[u64; LANES]) {
        let Operand { slot, class } = self.signature.results[result];
        let first = values[self.active.first()];
        match class {
            _ if self.active.lanes().all(|lane| values[lane] == first) => self.set_uniform(result, first),
            Class::Predicate => self.registers.set_mask(Portable, slot, self.active.filter(|lane| values[lane] != 0)),
            Class::B32 => self.set_words::<u32>(result, values),
            Class::B64 => self.set_words::<u64>(result, values),
        }
    }

    fn set_words<T: Word>(&mut self, result: usize, values: &[u64; LANES]) {
        let mut lanes: Box<Lanes<T>> = self.registers.buffers.take();
        lanes.0.as_flattened_mut().iter_mut().zip(values).for_each(|(lane, &value)| *lane = T::truncate(value));
        self.registers.set_lanes(Portable, self.signature.results[result].slot, lanes);
    }

    /// Fills as much of `bytes` as `lane` can read at a generic address, and says how much that is.
    pub fn read_memory(&mut self, lane: usize, address: u64, bytes: &mut [u8]) -> usize {
        self.spaces.read_prefix(lane, address, bytes).unwrap_or(0)
    }
}

pub(crate) fn handler(simd: Simd) -> Handler {
    handler!(simd, |_, context, inst| run(context, inst))
}

fn run(context: &mut Context, inst: &Inst) -> Outcome {
    let signature = context.signature(inst);
    let Context { registers, spaces, watch, first_thread, .. } = context;
    let (InstKind::Probe { id, guards }, Some(watch)) = (inst.kind, watch) else {
        return Err(crate::FaultKind::Internal("the kernel has probes, and the launch no observer".into()).in_lane(0));
    };
    let is_zero = |operand: &Operand| registers.get(operand.slot).uniform() == Some(0);
    if guards > 0 && signature.operands[..guards.into()].iter().all(is_zero) {
        signature.results.iter().for_each(|result| registers.set_uniform(Portable, result.slot, result.class, 0));
        return Ok(());
    }
    let Watch { observer, alive } = *watch;
    let cluster = &spaces.cluster_memory.numbers[..];
    observer.probe(&mut Probe {
        id,
        block: cluster[spaces.rank],
        cluster,
        first_thread: *first_thread,
        active: registers.active,
        alive,
        signature,
        registers,
        spaces,
    });
    Ok(())
}
