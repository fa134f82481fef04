//! How checkers and debuggers see what a kernel does.
//!
//! A tool puts [probes](lanescope_ir::InstKind::Probe) into the IR wherever it wants to look, so a kernel that has none
//! pays nothing. A probe is one event for up to [`LANES`] threads.

use std::sync::Arc;

use lanescope_ir::{Class, InstKind};

use crate::access::{Copy, Spaces};
use crate::context::Context;
use crate::fault::{FaultKind, Outcome};
use crate::inst::{Handler, Inst, Operand, Signature, handler};
use crate::lanes::{HALF, LANES, Lanes, Mask, Registers, Value, WARP, Word};
use crate::simd::{Portable, Simd};

/// What handles a launch's probes.
#[derive(Clone)]
pub enum Observation {
    Serial(Arc<dyn Observer>),
    Parallel(Arc<dyn ParallelObserver>),
}

/// Observes one launch, whose blocks then all run on the calling thread. They may still interleave.
pub trait Observer: Send + Sync {
    /// A cluster starts. `_blocks` has the number of each block by rank. Blocks are numbered with x running fastest.
    fn cluster_started(&self, _blocks: &[u64]) {}

    /// Every thread of the cluster has exited.
    fn cluster_ended(&self, _blocks: &[u64]) {}

    fn copy_started(&self, _copy: &Copy, _cluster: &[u64]) {}

    /// A bulk copy is about to complete, in a phase of its mbarrier with this parity.
    fn copy_landing(&self, _copy: &Copy, _cluster: &[u64], _parity: u64) {}

    /// Threads of `_block` have read these texels in one lookup.
    fn texels_read(&self, _block: u64, _texels: &[Texel]) {}

    /// Must give each of the probe's results a value.
    fn probe(&self, probe: &mut Probe);
}

/// Observes one launch with a part for each worker, so the launch can use all cores and machine code. A kernel that can
/// notice the order of its blocks still gets one worker, which makes the observation repeatable.
pub trait ParallelObserver: Send + Sync {
    /// Makes a worker's part, which is dropped when the worker has run its last block.
    fn attach(self: Arc<Self>) -> Box<dyn WorkerObserver>;
}

pub trait WorkerObserver: Send {
    /// Must give each of the probe's results a value, or else cancel the launch before the next instruction. Machine
    /// code repeats a probe that has cancelled, and the answer must then be the same.
    fn probe(&mut self, probe: &mut Probe) -> Result<(), Cancel>;
}

/// An observer's request to end the launch with [`FaultKind::Cancelled`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancel;

/// One thread's read of one texel.
#[derive(Clone, Copy)]
pub struct Texel {
    /// The thread's rank in its block.
    pub thread: u32,
    pub address: u64,
    pub size: u32,
}

/// What a probe needs to know beyond its instruction.
pub(crate) struct Watch<'a> {
    pub observer: Option<&'a dyn Observer>,
    pub worker_observer: &'a mut Option<Box<dyn WorkerObserver>>,
    pub alive: Mask,
}

impl Observation {
    pub(crate) fn serial(&self) -> Option<&dyn Observer> {
        if let Observation::Serial(observer) = self { Some(&**observer) } else { None }
    }
}

/// An operand that is `base`, plus `strides[k]` for each bit `k` that is set in the lane's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinearOperand {
    pub base: u64,
    pub strides: [i32; LANES.ilog2() as usize],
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

    /// The operand as a function of the lane's number, if the engine happens to have it so. The sum wraps at the
    /// operand's width.
    #[inline]
    pub fn linear(&self, operand: usize) -> Option<LinearOperand> {
        match self.operand(operand).0 {
            &Value::Uniform(base) => Some(LinearOperand { base, strides: Default::default() }),
            Value::Linear(linear) => Some(LinearOperand { base: linear.base(), strides: *linear.bit_strides() }),
            _ => None,
        }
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
    let InstKind::Probe { id, guards } = inst.kind else { unreachable!("this is the handler of probes") };
    let is_zero = |operand: &Operand| registers.get(operand.slot).uniform() == Some(0);
    if guards > 0 && signature.operands[..guards.into()].iter().all(is_zero) {
        signature.results.iter().for_each(|result| registers.set_uniform(Portable, result.slot, result.class, 0));
        return Ok(());
    }
    let cluster = &spaces.cluster_memory.numbers[..];
    let probe = &mut Probe {
        id,
        block: cluster[spaces.rank],
        cluster,
        first_thread: *first_thread,
        active: registers.active,
        alive: watch.alive,
        signature,
        registers,
        spaces,
    };
    match (watch.worker_observer.as_mut(), watch.observer) {
        (Some(observer), _) => {
            observer.probe(probe).map_err(|Cancel| FaultKind::Cancelled.in_lane(probe.active.first()))
        }
        (None, Some(observer)) => {
            observer.probe(probe);
            Ok(())
        }
        (None, None) => Err(FaultKind::Internal("the kernel has probes, and the launch no observer".into()).in_lane(0)),
    }
}
