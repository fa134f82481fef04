//! Pure operations. Each one's meaning is written once, for one lane; its scalar and vector forms both come from that.

mod float;
mod integer;
mod lanewise;
pub mod mma;
mod rules;

use lanescope_float::Float;
use lanescope_ir::{Class, FloatRules, InstKind, IntOp, Op, Rounding, Test};

use crate::inst::{Handler, Inst, handler};
use crate::lanes::{Registers, Value, Word};
use crate::simd::{Isa, Simd};

/// The options of an operation that a handler can read at run time, so that rare ones need no code of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mode {
    rounding: Rounding,
    flush: bool,
    negate: bool,
    propagates_nans: bool,
}

impl Mode {
    const PLAIN: Mode = Mode { rounding: Rounding::Nearest, flush: false, negate: false, propagates_nans: false };
    const PROPAGATING: Mode = Mode { propagates_nans: true, ..Mode::PLAIN };
    const FLUSHING: Mode = Mode { flush: true, ..Mode::PLAIN };

    pub fn of(kind: InstKind, rules: FloatRules) -> Mode {
        let InstKind::Compute(op) = kind else { return Mode::PLAIN };
        let float = Mode { propagates_nans: rules.propagates_nans, ..Mode::PLAIN };
        match op {
            Op::Float { rounding, flush, .. } => Mode { rounding, flush, ..float },
            Op::Approx { flush, .. } => Mode { flush, ..float },
            Op::FloatToFloat { rounding, .. } => Mode { rounding, ..float },
            Op::IntToFloat { rounding, .. } => Mode { rounding, ..Mode::PLAIN },
            Op::Compare { negate, .. } => Mode { negate, ..Mode::PLAIN },
            _ => Mode::PLAIN,
        }
    }

    #[inline(always)]
    fn flushed<F: Float>(self, x: F) -> F {
        if self.flush { x.flush() } else { x }
    }

    /// Gives a NaN `result` the bits that the kernel's rules ask for.
    #[inline(always)]
    fn with_nan_of<F: Float, const N: usize>(self, result: F, operands: [F; N]) -> F {
        if self.propagates_nans { result.propagate_nan(operands) } else { result }
    }
}

pub(crate) fn handler(op: Op, mode: Mode, simd: Simd) -> Handler {
    macro_rules! on_registers {
        (|$isa:ident, $registers:ident, $inst:ident| $body:expr) => {
            handler!(simd, |$isa, context, $inst| {
                let $registers = &mut context.registers;
                $body;
                Ok(())
            })
        };
    }
    macro_rules! logic {
        ($operator:tt) => {
            on_registers!(|isa, registers, inst| {
                match (registers.get(inst.operands[0]), registers.get(inst.operands[1])) {
                    (Value::Uniform(a), Value::Uniform(b)) => registers.set_uniform(isa, inst.results[0], Class::Predicate, a $operator b),
                    (a, b) => registers.set_mask(isa, inst.results[0], a.mask() $operator b.mask()),
                }
            })
        };
    }
    match op {
        Op::Move(_) => {
            on_registers!(|isa, registers, inst| registers.copy(isa, inst.results[0], class(inst), inst.operands[0]))
        }
        Op::Select(_) => on_registers!(|isa, registers, inst| select(isa, registers, inst)),
        Op::Int(IntOp::And, Class::Predicate) => logic!(&),
        Op::Int(IntOp::Or, Class::Predicate) => logic!(|),
        Op::Int(IntOp::Xor, Class::Predicate) => logic!(^),
        Op::Int(op, Class::B64) => integer::wide::arithmetic(op, simd),
        Op::Int(op, _) => integer::narrow::arithmetic(op, simd),
        Op::Compare { test: Test::Equal(Class::B64), .. } => integer::wide::equal(simd),
        Op::Compare { test: Test::Equal(_), .. } => integer::narrow::equal(simd),
        Op::Compare { test: Test::Less(Class::B64, sign), .. } => integer::wide::less(sign, simd),
        Op::Compare { test: Test::Less(_, sign), .. } => integer::narrow::less(sign, simd),
        Op::Compare { test: Test::Float(test, format), .. } => float::compare(test, format, simd),
        Op::Word(op) => integer::word(op, simd),
        Op::Extend(sign) => integer::extend(sign, simd),
        Op::WideMulAdd(sign) => integer::wide_mul_add(sign, simd),
        Op::LowWord => lanewise::lanewise!(simd, |a: u64| a as u32, |x| rules::low_word(x)),
        Op::HighWord => lanewise::lanewise!(simd, |a: u64| (a >> 32) as u32),
        Op::Concatenate => lanewise::lanewise!(simd, |a: u32, b: u32| integer::concatenate(a, b)),
        Op::Float { op, format, .. } => float::arithmetic(op, format, mode, simd),
        Op::Approx { op, .. } => float::approximate(op, simd),
        Op::FloatToFloat { from, to, .. } => float::convert(from, to, simd),
        Op::IntToFloat { from, sign, to, .. } => float::from_integer(from, sign, to, mode, simd),
        Op::FloatToInt { from, to, sign } => float::to_integer(from, to, sign, simd),
    }
}

/// The class of a move or a selection.
#[inline(always)]
fn class(inst: &Inst) -> Class {
    if let InstKind::Compute(Op::Move(class) | Op::Select(class)) = inst.kind { class } else { Class::B32 }
}

#[inline(always)]
fn select(isa: impl Isa, registers: &mut Registers, inst: &Inst) {
    #[inline(always)]
    fn words<T: Word>(isa: impl Isa, registers: &mut Registers, inst: &Inst) {
        let condition = registers.get(inst.operands[2]).mask();
        let warps = registers.warps;
        let mut lanes = registers.buffers.take::<T>();
        let [then, otherwise] = registers.rows(isa, [inst.operands[0], inst.operands[1]]);
        for warp in warps {
            lanes.0[warp] = isa.blend(condition.0[warp], then.row(warp), otherwise.row(warp));
        }
        registers.set_lanes(isa, inst.results[0], lanes);
    }
    let [then, otherwise, condition, ..] = inst.operands;
    let chosen = registers.get(condition).mask() & registers.active;
    if chosen.is_empty() || chosen == registers.active {
        return registers.copy(isa, inst.results[0], class(inst), if chosen.is_empty() { otherwise } else { then });
    }
    match class(inst) {
        Class::Predicate => {
            let mask = (registers.get(then).mask() & chosen) | (registers.get(otherwise).mask() - chosen);
            registers.set_mask(isa, inst.results[0], mask);
        }
        Class::B32 => words::<u32>(isa, registers, inst),
        Class::B64 => words::<u64>(isa, registers, inst),
    }
}
