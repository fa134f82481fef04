//! Atomics. The lanes of a group perform theirs in order.

use lanescope_float::{Bf16, F16, Float};
use lanescope_ir::address::specific;
use lanescope_ir::{Access, AtomicOp, Class, FloatRules, Format, InstKind, Mbarrier, Rounding, Sign, Space, Unit};
use parking_lot::Mutex;

use super::load_store::{check_each, failed_after_check};
use super::spaces::Target;
use super::{Spaces, access_of};
use crate::context::Context;
use crate::fault::Outcome;
use crate::inst::{Handler, Inst, handler};
use crate::lanes::{Lanes, Mask, Rows, WARP, Word, bits, rows};
use crate::memory::backing::Window;
use crate::simd::{Isa, Simd};
use crate::{OutOfRange, Verb};

pub(crate) fn atomic_handler(unit: Unit, op: AtomicOp, simd: Simd) -> Handler {
    match (unit, op) {
        (Unit::B32, AtomicOp::Add) => handler!(simd, |isa, context, inst| atomic::<u32, 4, true>(isa, context, inst)),
        (Unit::B64x2, _) => handler!(simd, |isa, context, inst| exchange_pairs(isa, context, inst)),
        (Unit::B64, _) => handler!(simd, |isa, context, inst| atomic::<u64, 8, false>(isa, context, inst)),
        (Unit::B16, _) => handler!(simd, |isa, context, inst| atomic::<u32, 2, false>(isa, context, inst)),
        _ => handler!(simd, |isa, context, inst| atomic::<u32, 4, false>(isa, context, inst)),
    }
}

/// Counting is by far the most common use, so with `IS_ADD` the operation is not looked up for each lane.
#[inline(always)]
fn atomic<T: Word, const SIZE: u32, const IS_ADD: bool>(isa: impl Isa, context: &mut Context, inst: &Inst) -> Outcome {
    let InstKind::Atomic(_, op) = inst.kind else { unreachable!("only an atomic gets these handlers") };
    context.progress.polled |= inst.has_result && op != AtomicOp::MbarrierUpdate;
    let Context { registers, spaces, .. } = context;
    let access = access_of(inst);
    let active = registers.active;
    let warps = registers.warps;
    let common = registers.common(isa, inst.operands[0]).map(|operand| access.address(operand));
    let mut olds = registers.buffers.take::<T>();
    let [address, b, c, ..] = inst.operands;
    let (for_address, scratch) = registers.buffers.scratch.split_at_mut(1);
    let [b, c] = rows(isa, registers.values, [b, if op == AtomicOp::CompareExchange { c } else { b }], warps, scratch);
    let mut update =
        AtomicUpdate::<T, SIZE, IS_ADD> { access, op, rules: spaces.program.float_rules, b, c, olds: &mut olds };
    let addresses = &registers.values[address.0 as usize];
    let is_done = match common {
        Some(address) => update.at_one_address(spaces, address, active),
        None if access.space == Space::Shared => {
            update.in_one_window(isa, spaces, addresses.rows::<u32>(isa, warps, &mut for_address[0]), active)
        }
        None => update.in_one_window(isa, spaces, addresses.rows::<u64>(isa, warps, &mut for_address[0]), active),
    };
    if is_done.is_none() {
        check_each(spaces, access, Verb::Atomic, addresses, active)?;
        for lane in active.lanes() {
            let address = super::address_of(access, addresses, lane);
            if let Ok(Target::Window { window, is_shared }) =
                spaces.locate(access.space, address, SIZE, SIZE, Verb::Atomic)
            {
                update
                    .apply_lane(window, is_shared, address, lane)
                    .map_err(|error| failed_after_check(error).in_lane(lane))?;
            }
        }
    }
    if inst.has_result {
        registers.set_lanes(isa, inst.results[0], olds);
    } else {
        registers.buffers.give(olds);
    }
    Ok(())
}

/// A 128-bit exchange or compare-and-swap.
#[inline(always)]
fn exchange_pairs(isa: impl Isa, Context { registers, spaces, progress, .. }: &mut Context, inst: &Inst) -> Outcome {
    /// Stands in for a 128-bit atomic instruction, which not every processor has.
    static LOCK: Mutex<()> = Mutex::new(());
    let access = access_of(inst);
    let addresses = inst.operands[0];
    let compares = matches!(inst.kind, InstKind::Atomic(_, AtomicOp::CompareExchange));
    check_each(spaces, access, Verb::Atomic, registers.get(addresses), registers.active)?;
    let mut olds = [(); 2].map(|()| registers.buffers.take::<u64>());
    let _guard = LOCK.lock();
    for lane in registers.active.lanes() {
        let word = |index: usize| u128::from(registers.get(inst.operands[index]).at(lane, Class::B64));
        let pair = |first| word(first) | word(first + 1) << 64;
        let address = super::address_of(access, registers.get(addresses), lane);
        let window = spaces.window(access.space, address, Verb::Atomic).ok_or(OutOfRange);
        let old = window.and_then(|window| {
            let old = window.load(address, 16)?;
            if compares && old != pair(1) {
                Ok(old)
            } else {
                window.store(address, 16, pair(if compares { 3 } else { 1 })).map(|()| old)
            }
        });
        let old = old.map_err(|error| failed_after_check(error).in_lane(lane))?;
        olds.iter_mut().zip([old, old >> 64]).for_each(|(lanes, half)| lanes.set(lane, half as u64));
    }
    progress.polled |= inst.has_result;
    for (slot, lanes) in inst.results.into_iter().zip(olds) {
        if inst.has_result { registers.set_lanes(isa, slot, lanes) } else { registers.buffers.give(lanes) }
    }
    Ok(())
}

/// One atomic instruction in progress. Its fast paths return `None`, having changed nothing, if they do not apply.
struct AtomicUpdate<'a, T, const SIZE: u32, const IS_ADD: bool> {
    access: &'a Access,
    op: AtomicOp,
    rules: FloatRules,
    b: Rows<'a, T>,
    c: Rows<'a, T>,
    olds: &'a mut Lanes<T>,
}

impl<T: Word, const SIZE: u32, const IS_ADD: bool> AtomicUpdate<'_, T, SIZE, IS_ADD> {
    /// Folds all the lanes into one update, so that cores contend for the cache line once and not for each lane.
    #[inline(always)]
    fn at_one_address(&mut self, spaces: &mut Spaces, address: u64, active: Mask) -> Option<()> {
        let target = spaces.locate(self.access.space, address, SIZE, self.access.alignment, Verb::Atomic).ok()?;
        let Target::Window { window, is_shared } = target else { return None };
        let fold = |old| active.lanes().fold(old, |old, lane| self.next(old, lane, is_shared));
        window.update(address, SIZE, fold).ok().map(drop)
    }

    #[inline(always)]
    fn in_one_window<A: Word>(
        &mut self,
        isa: impl Isa,
        spaces: &mut Spaces,
        addresses: Rows<A>,
        active: Mask,
    ) -> Option<()> {
        let access = self.access;
        let anchor = access.address(addresses.at(active.first()).into());
        let window = spaces.window(access.space, anchor, Verb::Atomic)?;
        let is_shared = specific(access.space, anchor).0 == Space::Shared;
        let address = |warp: usize, lane: usize| {
            addresses.row(warp)[lane % WARP].wrapping_add(A::truncate(access.offset as u64)).into()
        };
        for warp in active.warps() {
            let is_bad =
                |address: u64| (window.room(address) < SIZE.into()) | (address & u64::from(access.alignment - 1) != 0);
            if isa.test(|lane| is_bad(address(warp, lane))) & active.0[warp] != 0 {
                return None;
            }
        }
        for warp in active.warps() {
            for lane in bits(active.0[warp]) {
                self.apply_lane(window, is_shared, address(warp, lane), warp * WARP + lane).ok()?;
            }
        }
        Some(())
    }

    #[inline(always)]
    fn apply_lane(&mut self, window: Window, is_shared: bool, address: u64, lane: usize) -> Result<(), OutOfRange> {
        if !is_shared {
            return window.update(address, SIZE, |old| self.next(old, lane, false)).map(drop);
        }
        // Only this host thread sees the block's memory.
        let new = self.next(window.load(address, SIZE)? as u64, lane, true);
        window.store(address, SIZE, new.into())
    }

    /// Records that `lane` read `old`, and returns the value that it stores.
    #[inline(always)]
    fn next(&mut self, old: u64, lane: usize, is_shared: bool) -> u64 {
        self.olds.set(lane, T::truncate(old));
        let b: u64 = self.b.at(lane).into();
        let c: u64 = self.c.at(lane).into();
        let flush = if is_shared { self.rules.flushes_shared_atomics } else { self.rules.flushes_global_atomics };
        let op = if IS_ADD { AtomicOp::Add } else { self.op };
        let new = combine(op, SIZE, old, b, c, flush);
        match op {
            AtomicOp::FloatAdd(Format::F32) | AtomicOp::FloatMin(Format::F32) | AtomicOp::FloatMax(Format::F32)
                if self.rules.propagates_nans =>
            {
                f32::from_raw(new).propagate_nan([old, b].map(f32::from_raw)).raw()
            }
            _ => new,
        }
    }
}

/// What `op` leaves in `size` bytes that held `old`. With `flush`, single precision has no subnormals.
#[inline(always)]
pub(super) fn combine(op: AtomicOp, size: u32, old: u64, b: u64, c: u64, flush: bool) -> u64 {
    let spare = 64 - 8 * size;
    let unsigned = |value: u64| value << spare >> spare;
    let signed = |value: u64| (value << spare) as i64;
    let b = unsigned(b);
    unsigned(match op {
        AtomicOp::Add => old.wrapping_add(b),
        AtomicOp::Min(Sign::Unsigned) => old.min(b),
        AtomicOp::Max(Sign::Unsigned) => old.max(b),
        AtomicOp::Min(Sign::Signed) => std::cmp::min_by_key(old, b, |&value| signed(value)),
        AtomicOp::Max(Sign::Signed) => std::cmp::max_by_key(old, b, |&value| signed(value)),
        AtomicOp::And => old & b,
        AtomicOp::Or => old | b,
        AtomicOp::Xor => old ^ b,
        AtomicOp::Exchange => b,
        AtomicOp::CompareExchange if old == b => c,
        AtomicOp::CompareExchange => old,
        AtomicOp::Increment if old >= b => 0,
        AtomicOp::Increment => old + 1,
        AtomicOp::Decrement if old == 0 || old > b => b,
        AtomicOp::Decrement => old - 1,
        AtomicOp::MbarrierUpdate => Mbarrier(old).after(b).0,
        AtomicOp::FloatAdd(format) | AtomicOp::FloatMin(format) | AtomicOp::FloatMax(format) => match format {
            Format::F16 => floats::<F16>(op, size, old, b, false),
            Format::Bf16 => floats::<Bf16>(op, size, old, b, false),
            Format::F32 => floats::<f32>(op, size, old, b, flush),
            Format::F64 => floats::<f64>(op, size, old, b, false),
        },
    })
}

/// Applies a floating-point `op` to each `F` in `size` bytes.
#[inline]
fn floats<F: Float>(op: AtomicOp, size: u32, old: u64, operand: u64, flush: bool) -> u64 {
    let flushed = |x: F| if flush { x.flush() } else { x };
    (0..8 * size / F::BITS).map(|index| index * F::BITS).fold(0, |new, shift| {
        let a = flushed(F::from_raw(old >> shift));
        let b = flushed(F::from_raw(operand >> shift));
        let result = match op {
            AtomicOp::FloatMin(_) => a.fmin(b),
            AtomicOp::FloatMax(_) => a.fmax(b),
            _ => a.fadd(b, Rounding::Nearest),
        };
        new | flushed(result).raw() << shift
    })
}
