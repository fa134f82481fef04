//! Floating-point operations on a chunk, with the bits that `lanescope_float` gives.
//!
//! The processor propagates NaNs as `f64` should, and as `f32` should in a kernel that asks for it. In other kernels
//! an `f32` NaN is made canonical only where its bits could show.

use lanescope_float::approx::{EXP2, SHIFTER};
use lanescope_ir::{ApproxOp, Class, FloatOp, FloatTest, Format, Inst, InstKind, Op, Rounding, Sign, Test};

use super::Planner;
use super::vectors::by_width;
use crate::form::Form;
use crate::frame::Location;
use crate::graph::Vector;
use crate::item::Item;
use crate::primitive::Primitive::{self, *};

// The predicates of `vcmpps`.
const EQUAL: u8 = 0;
const LESS: u8 = 1;
const LESS_OR_EQUAL: u8 = 2;
const UNORDERED: u8 = 3;
const ORDERED: u8 = 7;
const UNEQUAL: u8 = 12;
/// The bit that negates a predicate.
const OPPOSITE: u8 = 4;

// Fields of MXCSR.
const EXCEPTIONS_MASKED: u32 = 0x1f80;
const ROUNDING_SHIFT: u32 = 13;

const F32_ONE: u64 = 0x3f80_0000;
const F32_MAGNITUDE: u64 = 0x7fff_ffff;
const F32_CANONICAL_NAN: u64 = 0x7fff_ffff;
const F16_CANONICAL_NAN: u64 = 0x7fff;

/// A rounding mode as MXCSR and the immediate of `vroundps` encode it.
fn rounding_bits(rounding: Rounding) -> u8 {
    match rounding {
        Rounding::Nearest => 0,
        Rounding::Down => 1,
        Rounding::Up => 2,
        Rounding::Zero => 3,
    }
}

impl Planner<'_, '_> {
    pub(super) fn float(&mut self, op: Op, operands: &[Vector]) -> Option<Vector> {
        let a = operands[0];
        Some(match op {
            Op::Float { op, format: Format::F32 | Format::F64, rounding, flush } => match op {
                FloatOp::Flush => self.flushed(a, true),
                FloatOp::Saturate if !a.is_wide() => {
                    let infinity = self.float_constant(a, f64::INFINITY);
                    let zero = self.word(0);
                    let is_out = self.less(Sign::Unsigned, infinity, a, false);
                    let clamped = self.with_constant(MinUnsigned, a, F32_ONE);
                    self.blend(is_out, zero, clamped)
                }
                FloatOp::Mul | FloatOp::MulAdd | FloatOp::Div if flush => self.flushing_tiny(op, rounding, operands)?,
                _ => self.flushing(flush, operands, |this, operands| this.basic(op, rounding, operands))?,
            },
            Op::Approx { op, flush } => {
                self.flushing(flush, operands, |this, operands| this.approximate(op, operands))?
            }
            Op::Compare { test: Test::Float(test, Format::F32 | Format::F64), negate } => {
                let predicate = match test {
                    FloatTest::Less => LESS,
                    FloatTest::LessOrEqual => LESS_OR_EQUAL,
                    FloatTest::Equal => EQUAL,
                    FloatTest::Unequal => UNEQUAL,
                    FloatTest::Ordered => ORDERED,
                };
                let holds = self.compare(if negate { predicate ^ OPPOSITE } else { predicate }, a, operands[1]);
                self.join_vmasks(holds)
            }
            Op::FloatToFloat { from, to, rounding } => self.convert(from, to, rounding, a)?,
            Op::IntToFloat { from, sign, to, rounding } => match (from, sign, to) {
                (Class::B32, Sign::Signed, Format::F32) => self.map_with(I32ToF32, None, rounding, &[a]),
                (Class::B32, Sign::Unsigned, Format::F32) => self.map_with(U32ToF32, None, rounding, &[a]),
                (Class::B32, _, Format::F64) => self.word_to_double(sign, a),
                (Class::B64, Sign::Signed, Format::F64) => self.map_with(I64ToF64, None, rounding, &[a]),
                (Class::B64, Sign::Signed, Format::F32) => {
                    let halves = self.map_with(I64ToF32, None, rounding, &[a]);
                    self.join_halves(halves)
                }
                _ => return None,
            },
            Op::FloatToInt { from, to, sign } => self.truncate(from, to, sign, a)?,
            _ => return None,
        })
    }

    /// Plans an operation with directed rounding, such as `expf` uses, for AVX2, whose instructions name no rounding.
    /// The operation gets a loop of its own with MXCSR changed, in which nothing can deoptimise.
    pub(super) fn with_rounding_mode(&mut self, op: Op, inst: &Inst<InstKind>) -> Option<Form> {
        use FloatOp::{Add, Div, Mul, MulAdd, Sqrt, Sub};
        let Op::Float { op: op @ (Add | Sub | Mul | MulAdd | Div | Sqrt), format, rounding, flush } = op else {
            return None;
        };
        if !matches!(format, Format::F32 | Format::F64) || rounding == Rounding::Nearest {
            return None;
        }
        self.end_loop();
        let result = self.vector(Op::Float { op, format, rounding: Rounding::Nearest, flush }, inst)?;
        let saved = self.unit.layout.temporary(8);
        let mode = self.unit.pool.add(&[EXCEPTIONS_MASKED | u32::from(rounding_bits(rounding)) << ROUNDING_SHIFT]);
        self.items.extend([Item::SaveFloatMode(saved), Item::SetFloatMode(Location::Pool(mode))]);
        self.define(inst.results[0], Form::InVector(result));
        self.end_loop();
        self.items.push(Item::SetFloatMode(Location::Frame(saved)));
        self.has_stale_snapshot = true;
        Some(self.form(inst.results[0]))
    }

    /// Replaces the host's NaNs in an `f32` by the GPU's canonical NaN.
    pub(super) fn canonicalize(&mut self, a: Vector) -> Vector {
        if !self.graph.has_host_nans[a.low as usize] {
            return a;
        }
        let is_nan = self.compare(UNORDERED, a, a);
        let nan = self.word(F32_CANONICAL_NAN);
        self.blend(is_nan, nan, a)
    }

    /// Records that `a` may need [canonicalising](Self::canonicalize).
    pub(super) fn mark_host_nans(&mut self, a: Vector) -> Vector {
        self.graph.has_host_nans[a.low as usize] |= !a.is_wide() && !self.unit.assumptions.propagates_nans;
        a
    }

    fn float_constant(&mut self, like: Vector, value: f64) -> Vector {
        self.constant_like(like, if like.is_wide() { value.to_bits() } else { (value as f32).to_bits().into() })
    }

    fn with_float(&mut self, primitive: Primitive, a: Vector, value: f64) -> Vector {
        let b = self.float_constant(a, value);
        self.map(primitive, &[a, b])
    }

    fn compare(&mut self, predicate: u8, a: Vector, b: Vector) -> Vector {
        self.map_with_immediate(by_width(a, [CompareF32, CompareF64]), predicate, &[a, b])
    }

    /// With `flush`, replaces subnormal numbers by zeros of their sign.
    fn flushed(&mut self, a: Vector, flush: bool) -> Vector {
        if !flush {
            return a;
        }
        let exponent = self.with_float(And, a, f64::INFINITY);
        let sign = self.with_float(And, a, -0.0);
        let zero = self.constant_like(a, 0);
        let is_tiny = self.equal(exponent, zero);
        let result = self.blend(is_tiny, sign, a);
        if self.graph.has_host_nans[a.low as usize] { self.mark_host_nans(result) } else { result }
    }

    fn flushing(
        &mut self,
        flush: bool,
        operands: &[Vector],
        operation: impl FnOnce(&mut Self, &[Vector]) -> Option<Vector>,
    ) -> Option<Vector> {
        let operands: Vec<Vector> = operands.iter().map(|&operand| self.flushed(operand, flush)).collect();
        let result = operation(self, &operands).map(|result| self.mark_host_nans(result))?;
        Some(self.flushed(result, flush))
    }

    /// Plans a flush-to-zero operation that can round up to the least normal number. As in `Float::flush_if_tiny`,
    /// twice the result tells whether it was tiny before rounding.
    fn flushing_tiny(&mut self, op: FloatOp, rounding: Rounding, operands: &[Vector]) -> Option<Vector> {
        let mut operands: Vec<Vector> = operands.iter().map(|&operand| self.flushed(operand, true)).collect();
        let result = self.basic(op, rounding, &operands)?;
        // Doubles the first factor or the dividend, and the addend.
        for operand in operands.iter_mut().step_by(2) {
            *operand = self.map(by_width(result, [AddF32, AddF64]), &[*operand, *operand]);
        }
        let twice = self.basic(op, rounding, &operands)?;
        let least_normal = if result.is_wide() { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        let limit = self.float_constant(result, 2.0 * least_normal);
        let exponent = self.with_float(And, twice, f64::INFINITY);
        let is_tiny = self.compare(LESS, exponent, limit);
        let zero = self.with_float(And, result, -0.0);
        let flushed = self.blend(is_tiny, zero, result);
        Some(self.mark_host_nans(flushed))
    }

    fn basic(&mut self, op: FloatOp, rounding: Rounding, operands: &[Vector]) -> Option<Vector> {
        let a = operands[0];
        let primitives = match op {
            FloatOp::Add => [AddF32, AddF64],
            FloatOp::Sub => [SubF32, SubF64],
            FloatOp::Mul => [MulF32, MulF64],
            FloatOp::Div => [DivF32, DivF64],
            FloatOp::Sqrt => [SqrtF32, SqrtF64],
            FloatOp::MulAdd => {
                return Some(self.map_with(
                    by_width(a, [FmaF32, FmaF64]),
                    None,
                    rounding,
                    &[operands[2], a, operands[1]],
                ));
            }
            FloatOp::Integral => {
                return Some(self.map_with_immediate(
                    by_width(a, [RoundF32, RoundF64]),
                    rounding_bits(rounding),
                    operands,
                ));
            }
            FloatOp::Min => return Some(self.min_or_max([MinF32, MinF64], Or, a, operands[1])),
            FloatOp::Max => return Some(self.min_or_max([MaxF32, MaxF64], And, a, operands[1])),
            _ => return None,
        };
        Some(self.map_with(by_width(a, primitives), None, rounding, operands))
    }

    /// A minimum or maximum. x86 gives its second operand if either is a NaN, or both are zeros, so both cases are
    /// patched. `tie` combines operands that compare equal, which picks the sign of a zero.
    fn min_or_max(&mut self, primitives: [Primitive; 2], tie: Primitive, a: Vector, b: Vector) -> Vector {
        let is_nan = self.compare(UNORDERED, a, a);
        let is_tie = self.compare(EQUAL, a, b);
        let number = self.blend(is_nan, b, a);
        let zero = self.map(tie, &[a, b]);
        let plain = self.map(by_width(a, primitives), &[b, number]);
        let result = self.blend(is_tie, zero, plain);
        if !a.is_wide() && !self.unit.assumptions.propagates_nans {
            return result;
        }
        let both_are_nan = self.compare(UNORDERED, result, result);
        let quiet = self.with_constant(Or, a, if a.is_wide() { 1 << 51 } else { 1 << 22 });
        self.blend(both_are_nan, quiet, result)
    }

    fn approximate(&mut self, op: ApproxOp, operands: &[Vector]) -> Option<Vector> {
        let a = operands[0];
        Some(match op {
            ApproxOp::Rsqrt => {
                let one = self.float_constant(a, 1.0);
                let root = self.map(SqrtF32, &[a]);
                self.map(DivF32, &[one, root])
            }
            ApproxOp::Div => {
                let b = operands[1];
                let limit = self.float_constant(a, 2f64.powi(126));
                let size = self.with_constant(And, b, F32_MAGNITUDE);
                let sign = self.with_float(And, b, -0.0);
                let is_huge = self.compare(LESS, limit, size);
                let infinity = self.with_float(Or, sign, f64::INFINITY);
                let divisor = self.blend(is_huge, infinity, b);
                self.map(DivF32, &[a, divisor])
            }
            ApproxOp::Exp2 => self.exp2(a),
            _ => return None,
        })
    }

    /// Clamps each lane to a range. A NaN stays a NaN.
    fn clamp(&mut self, a: Vector, least: f64, greatest: f64) -> Vector {
        let least = self.float_constant(a, least);
        let greatest = self.float_constant(a, greatest);
        let raised = self.map(by_width(a, [MaxF32, MaxF64]), &[least, a]);
        self.map(by_width(a, [MinF32, MinF64]), &[greatest, raised])
    }

    fn exp2(&mut self, a: Vector) -> Vector {
        let x = self.clamp(a, -160.0, 160.0);
        let shifted = self.with_float(AddF32, x, SHIFTER.into());
        let whole = self.with_float(SubF32, shifted, SHIFTER.into());
        let n = self.with_float(Sub32, shifted, SHIFTER.into());
        let fraction = self.map(SubF32, &[x, whole]);
        let mut result = self.float_constant(a, EXP2[EXP2.len() - 1].into());
        for &coefficient in EXP2.iter().rev().skip(1).chain(&[1.0]) {
            let coefficient = self.float_constant(a, coefficient.into());
            result = self.map(FmaF32, &[coefficient, result, fraction]);
        }
        let half = self.with_constant(Sar32, n, 1);
        for exponent in [half, self.map(Sub32, &[n, half])] {
            let biased = self.with_constant(Add32, exponent, 127);
            let power = self.with_constant(Shl32, biased, 23);
            result = self.map(MulF32, &[result, power]);
        }
        result
    }

    fn convert(&mut self, from: Format, to: Format, rounding: Rounding, a: Vector) -> Option<Vector> {
        let single = match (from, to) {
            (Format::F32, Format::F64) => return Some(self.widen(F32ToF64, a)),
            (Format::F32, Format::F16) => {
                let halves = self.map_with_immediate(F32ToF16, rounding_bits(rounding), &[a]);
                let words = self.map(U16ToU32, &[halves]);
                if self.unit.assumptions.propagates_nans {
                    return Some(words);
                }
                let is_nan = self.compare(UNORDERED, a, a);
                let nan = self.word(F16_CANONICAL_NAN);
                return Some(self.blend(is_nan, nan, words));
            }
            (Format::F64, Format::F32) => {
                let halves = self.map_with(F64ToF32, None, rounding, &[a]);
                return Some(self.join_halves(halves));
            }
            (Format::F16, Format::F32) => {
                let halves = self.map(U32ToU16, &[a]);
                self.map(F16ToF32, &[halves])
            }
            // Multiplying by 1 gives a node apart from that of an equal integer, which must not be canonicalised.
            (Format::Bf16, Format::F32) => {
                let bits = self.with_constant(Shl32, a, 16);
                self.with_float(MulF32, bits, 1.0)
            }
            _ => return None,
        };
        Some(self.mark_host_nans(single))
    }

    fn truncate(&mut self, from: Format, to: Class, sign: Sign, a: Vector) -> Option<Vector> {
        let is_nan = self.compare(UNORDERED, a, a);
        let zero = self.constant_like(a, 0);
        let a = self.blend(is_nan, zero, a);
        // The processor gives the least integer for any number that is out of range.
        let mut signed = |primitive, greatest: u64| {
            let limit = self.float_constant(a, greatest as f64 + 1.0);
            let most = self.constant_like(a, greatest);
            let whole = self.map(primitive, &[a]);
            let is_over = self.compare(LESS_OR_EQUAL, limit, a);
            self.blend(is_over, most, whole)
        };
        Some(match (from, to, sign) {
            (Format::F32, Class::B32, Sign::Signed) => signed(F32ToI32, i32::MAX as u64),
            (Format::F64, Class::B64, Sign::Signed) => signed(F64ToI64, i64::MAX as u64),
            (Format::F32, Class::B32, Sign::Unsigned) => {
                let positive = self.map(MaxF32, &[a, zero]);
                self.map(F32ToU32, &[positive])
            }
            (Format::F64, Class::B32, _) => {
                let (least, greatest) =
                    if sign == Sign::Signed { (i32::MIN.into(), i32::MAX.into()) } else { (0.0, u32::MAX.into()) };
                let clamped = self.clamp(a, least, greatest);
                self.double_to_word(clamped)
            }
            _ => return None,
        })
    }

    pub(super) fn word_to_double(&mut self, sign: Sign, a: Vector) -> Vector {
        if sign == Sign::Signed {
            return self.widen(I32ToF64, a);
        }
        let lowered = self.with_constant(Xor, a, 1 << 31);
        let lowered = self.widen(I32ToF64, lowered);
        self.with_float(AddF64, lowered, 2f64.powi(31))
    }

    /// The low word of the integer part of `a`, which adding 1.5 * 2^52 leaves at the bottom of the significand.
    pub(super) fn double_to_word(&mut self, a: Vector) -> Vector {
        let whole = self.map_with_immediate(RoundF64, rounding_bits(Rounding::Zero), &[a]);
        let shifted = self.with_float(AddF64, whole, (3u64 << 51) as f64);
        self.word_of(shifted, 0)
    }
}
