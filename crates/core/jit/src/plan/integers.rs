//! Integer and predicate operations on a chunk.

use lanescope_ir::{Class, IntOp, Op, Sign, Test, WordOp};

use super::Planner;
use super::vectors::by_width;
use crate::graph::Vector;
use crate::primitive::Primitive::*;

impl Planner<'_, '_> {
    pub(super) fn integer(&mut self, op: Op, operands: &[Vector], constants: &[Option<u64>]) -> Option<Vector> {
        Some(match (op, operands) {
            (Op::Select(Class::Predicate), &[a, b, condition]) => {
                let differing = self.map(MaskXor, &[a, b]);
                let flips = self.map(MaskAnd, &[differing, condition]);
                self.map(MaskXor, &[b, flips])
            }
            (Op::Select(_), &[a, b, condition]) => self.select(condition.low, a, b),
            (Op::Int(IntOp::And, Class::Predicate), _) => self.map(MaskAnd, operands),
            (Op::Int(IntOp::Or, Class::Predicate), _) => self.map(MaskOr, operands),
            (Op::Int(IntOp::Xor, Class::Predicate), _) => self.map(MaskXor, operands),
            (Op::Int(op, _), _) => self.arithmetic(op, operands, constants)?,
            (Op::Compare { test: Test::Equal(_), negate }, &[a, b]) => {
                let equal = self.equal(a, b);
                let equal = self.join_vmasks(equal);
                if negate { self.not(equal) } else { equal }
            }
            (Op::Compare { test: Test::Less(_, sign), negate }, &[a, b]) => {
                let less = self.less(sign, a, b, negate);
                self.join_vmasks(less)
            }
            (Op::Extend(sign), &[a]) => self.extend_lanes(sign, a),
            (Op::WideMulAdd(sign), &[a, b, c]) => {
                let product = self.wide_product(sign, a, b, constants[1]);
                if constants[2] == Some(0) { product } else { self.map(Add64, &[product, c]) }
            }
            (Op::LowWord, &[a]) => self.word_of(a, 0),
            (Op::HighWord, &[a]) => self.word_of(a, 1),
            (Op::Concatenate, &[low, high]) => self.concatenate(low, high),
            (Op::Word(op @ (WordOp::FunnelLeft | WordOp::FunnelRight)), &[low, high, count]) => {
                let count = self.with_constant(MinUnsigned, count, 32);
                let width = self.word(32);
                let rest = self.map(Sub32, &[width, count]);
                let (left, right) = if op == WordOp::FunnelLeft { (count, rest) } else { (rest, count) };
                let halves = [self.map(Shl32, &[high, left]), self.map(Shr32, &[low, right])];
                self.map(Or, &halves)
            }
            (Op::Word(WordOp::Logic3), _) => self.map_with_immediate(Logic3, constants[3]? as u8, &operands[..3]),
            _ => return None,
        })
    }

    fn arithmetic(&mut self, op: IntOp, operands: &[Vector], constants: &[Option<u64>]) -> Option<Vector> {
        let a = operands[0];
        let b = operands[operands.len().min(2) - 1];
        Some(match op {
            IntOp::Add => self.map(by_width(a, [Add32, Add64]), operands),
            IntOp::Sub => self.map(by_width(a, [Sub32, Sub64]), operands),
            IntOp::And => self.map(And, operands),
            IntOp::Or => self.map(Or, operands),
            IntOp::Xor => self.map(Xor, operands),
            IntOp::Mul => self.multiply(a, b),
            IntOp::MulAdd => {
                let product = self.multiply(a, b);
                self.map(by_width(a, [Add32, Add64]), &[product, operands[2]])
            }
            IntOp::ShiftLeft | IntOp::ShiftRight(_) if a.is_wide() => {
                let count = constants[1]
                    .map(|value| self.constant_like(a, value))
                    .unwrap_or_else(|| self.extend_lanes(Sign::Unsigned, b));
                self.shift_wide(op, a, count)
            }
            IntOp::Min(sign) | IntOp::Max(sign) if a.is_wide() => {
                let is_first = self.less(sign, a, b, matches!(op, IntOp::Max(_)));
                self.blend(is_first, a, b)
            }
            _ if a.is_wide() => return None,
            IntOp::ShiftLeft => self.map(Shl32, operands),
            IntOp::ShiftRight(Sign::Unsigned) => self.map(Shr32, operands),
            IntOp::ShiftRight(Sign::Signed) => self.map(Sar32, operands),
            IntOp::Min(Sign::Unsigned) => self.map(MinUnsigned, operands),
            IntOp::Min(Sign::Signed) => self.map(MinSigned, operands),
            IntOp::Max(Sign::Unsigned) => self.map(MaxUnsigned, operands),
            IntOp::Max(Sign::Signed) => self.map(MaxSigned, operands),
            IntOp::Abs => self.map(Abs32, operands),
            IntOp::LeadingZeros => self.map(LeadingZeros, operands),
            IntOp::MulHigh(sign) => {
                let product = self.wide_product(sign, a, b, constants[1]);
                self.word_of(product, 1)
            }
            IntOp::Div(sign) | IntOp::Rem(sign) => self.divide(sign, a, b, matches!(op, IntOp::Rem(_))),
            IntOp::Extract(sign) => {
                let position = constants[1]? & 0xff;
                let length = (constants[2]? & 0xff).min(32);
                let right = if sign == Sign::Signed { Sar32 } else { Shr32 };
                let lowered = self.with_constant(right, a, position);
                let raised = self.with_constant(Shl32, lowered, 32 - length);
                self.with_constant(right, raised, 32 - length)
            }
            IntOp::Insert => {
                let position = constants[2]? as u8;
                let length = constants[3]? as u8;
                let field = (!u32::MAX.unbounded_shl(length.into())).unbounded_shl(position.into());
                let moved = self.with_constant(Shl32, a, position.into());
                let parts = [self.with_constant(And, moved, field.into()), self.with_constant(And, b, (!field).into())];
                self.map(Or, &parts)
            }
            IntOp::CountOnes | IntOp::ReverseBits => return None,
        })
    }

    fn shift_wide(&mut self, op: IntOp, a: Vector, count: Vector) -> Vector {
        match op {
            IntOp::ShiftLeft => self.map(Shl64, &[a, count]),
            IntOp::ShiftRight(Sign::Unsigned) => self.map(Shr64, &[a, count]),
            _ => {
                let zero = self.constant_like(a, 0);
                let top = self.with_constant(Shr64, a, 63);
                let signs = self.map(Sub64, &[zero, top]);
                let positive = self.map(Xor, &[a, signs]);
                let shifted = self.map(Shr64, &[positive, count]);
                self.map(Xor, &[shifted, signs])
            }
        }
    }

    fn multiply(&mut self, a: Vector, b: Vector) -> Vector {
        if !a.is_wide() || self.has(Mul64) {
            return self.map(by_width(a, [Mul32, Mul64]), &[a, b]);
        }
        let crosses = [(a, b), (b, a)].map(|(high, low)| {
            let high = self.with_constant(Shr64, high, 32);
            self.map(MulLowUnsigned, &[high, low])
        });
        let cross = self.map(Add64, &crosses);
        let terms = [self.with_constant(Shl64, cross, 32), self.map(MulLowUnsigned, &[a, b])];
        self.map(Add64, &terms)
    }

    fn wide_product(&mut self, sign: Sign, a: Vector, b: Vector, constant: Option<u64>) -> Vector {
        let a = self.extend_lanes(sign, a);
        let b = constant.map(|value| self.constant_like(a, value)).unwrap_or_else(|| self.extend_lanes(sign, b));
        self.map(if sign == Sign::Signed { MulLowSigned } else { MulLowUnsigned }, &[a, b])
    }

    pub(super) fn concatenate(&mut self, low: Vector, high: Vector) -> Vector {
        let low = self.extend_lanes(Sign::Unsigned, low);
        let high = self.extend_lanes(Sign::Unsigned, high);
        let high = self.with_constant(Shl64, high, 32);
        self.map(Or, &[low, high])
    }

    /// Divides in double precision, which gives a 32-bit quotient exactly.
    fn divide(&mut self, sign: Sign, a: Vector, b: Vector, wants_remainder: bool) -> Vector {
        let exact = [a, b].map(|side| self.word_to_double(sign, side));
        let exact = self.map(DivF64, &exact);
        let mut result = self.double_to_word(exact);
        if wants_remainder {
            let multiple = self.map(Mul32, &[result, b]);
            result = self.map(Sub32, &[a, multiple]);
        }
        let zero = self.word(0);
        let ones = self.word(u32::MAX.into());
        let is_undefined = self.equal(b, zero);
        self.blend(is_undefined, ones, result)
    }
}
