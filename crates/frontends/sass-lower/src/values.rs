//! Emits computations, folds constants, and remembers how each value was made.

use lanescope_ir::{BlockId, Class, Input, IntOp, Op, Reg, Sign, Terminator, Test};

use crate::function::Lowering;
use crate::registers::Slot;

/// How far [`Lowering::same`] looks into two values.
const COMPARISON_DEPTH: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Unknown,
    Constant(u64),
    /// An operation with fewer than four operands repeats its first.
    Computed(Op, [Reg; 4]),
    /// The word at this offset in the kernel's parameters.
    Parameter(u32),
    /// The value of `slot` at the start of `block`.
    Phi {
        block: usize,
        slot: Slot,
    },
}

/// A predicate or its opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub predicate: Reg,
    pub is_negated: bool,
}

impl Condition {
    pub fn negated_if(self, negates: bool) -> Condition {
        Condition { is_negated: self.is_negated != negates, ..self }
    }

    /// Puts what applies if the condition holds, and what applies otherwise, in the order of the predicate itself.
    fn order<T>(self, [then, otherwise]: [T; 2]) -> [T; 2] {
        if self.is_negated { [otherwise, then] } else { [then, otherwise] }
    }
}

impl Lowering<'_> {
    pub fn origin(&self, value: Reg) -> Origin {
        self.origins.get(value.index()).copied().unwrap_or(Origin::Unknown)
    }

    pub fn set_origin(&mut self, value: Reg, origin: Origin) {
        if self.origins.len() <= value.index() {
            self.origins.resize(value.index() + 1, Origin::Unknown);
        }
        self.origins[value.index()] = origin;
    }

    pub fn constant(&mut self, value: u64, class: Class) -> Reg {
        let constant = self.b.constant(value, class);
        self.set_origin(constant, Origin::Constant(value & class.ones()));
        constant
    }

    pub fn const_u32(&mut self, value: u64) -> Reg {
        self.constant(value, Class::B32)
    }

    pub fn const_bool(&mut self, holds: bool) -> Reg {
        self.constant(holds.into(), Class::Predicate)
    }

    pub fn constant_value(&self, value: Reg) -> Option<u64> {
        if let Origin::Constant(constant) = self.origin(value) { Some(constant) } else { None }
    }

    pub fn is_zero(&self, value: Reg) -> bool {
        self.constant_value(value) == Some(0)
    }

    pub fn input(&mut self, input: Input) -> Reg {
        self.b.input(input, Class::B32)
    }

    pub fn lane(&mut self) -> Reg {
        let rank = self.input(Input::ThreadRank);
        self.int_with(IntOp::And, rank, 31)
    }

    pub fn compute(&mut self, op: Op, operands: &[Reg]) -> Reg {
        let result = self.b.compute(op, operands);
        let padded = std::array::from_fn(|index| *operands.get(index).unwrap_or(&operands[0]));
        self.set_origin(result, Origin::Computed(op, padded));
        result
    }

    /// Whether two values are equal because they were computed alike.
    pub fn same(&self, a: Reg, b: Reg) -> bool {
        self.same_within(a, b, COMPARISON_DEPTH)
    }

    fn same_within(&self, a: Reg, b: Reg, depth: u32) -> bool {
        match (self.origin(a), self.origin(b)) {
            _ if a == b => true,
            (Origin::Computed(op, ours), Origin::Computed(other, theirs)) if op == other && depth > 0 => {
                ours.into_iter().zip(theirs).all(|(a, b)| self.same_within(a, b, depth - 1))
            }
            _ => false,
        }
    }

    pub fn unary(&mut self, op: IntOp, a: Reg) -> Reg {
        self.compute(Op::Int(op, self.b.class(a)), &[a])
    }

    pub fn int(&mut self, op: IntOp, a: Reg, b: Reg) -> Reg {
        use IntOp::{Add, And, Mul, Or, ShiftLeft, ShiftRight, Sub, Xor};
        let class = self.b.class(a);
        let folded = match (op, self.constant_value(a), self.constant_value(b)) {
            (Add, Some(x), Some(y)) => x.wrapping_add(y),
            (Sub, Some(x), Some(y)) => x.wrapping_sub(y),
            (Mul, Some(x), Some(y)) => x.wrapping_mul(y),
            (And, Some(x), Some(y)) => x & y,
            (Or, Some(x), Some(y)) => x | y,
            (Xor, Some(x), Some(y)) => x ^ y,
            (ShiftLeft, Some(x), Some(y)) => x.unbounded_shl(y as u32),
            (ShiftRight(Sign::Unsigned), Some(x), Some(y)) => x.unbounded_shr(y as u32),
            (ShiftRight(Sign::Signed), Some(x), Some(y)) if class == Class::B32 => (x as i32 >> y.min(31)) as u64,
            (Add | And | Or | Xor | Mul, Some(_), None) => return self.int(op, b, a),
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight(_), _, Some(0)) => return a,
            (And | Mul, _, Some(0)) | (ShiftLeft | ShiftRight(_), Some(0), _) => 0,
            (And | Or, _, Some(ones)) if ones == class.ones() => return if op == And { a } else { b },
            // Shifts and multiplications are interchangeable in ptxas's code, so they get one form.
            (Mul, _, Some(power)) if power.is_power_of_two() => {
                return self.int_with(ShiftLeft, a, power.ilog2().into());
            }
            _ => return self.compute(Op::Int(op, class), &[a, b]),
        };
        self.constant(folded, class)
    }

    /// An operation whose second operand is a constant.
    pub fn int_with(&mut self, op: IntOp, a: Reg, b: u64) -> Reg {
        let is_shift = matches!(op, IntOp::ShiftLeft | IntOp::ShiftRight(_));
        let b = self.constant(b, if is_shift { Class::B32 } else { self.b.class(a) });
        self.int(op, a, b)
    }

    pub fn mul_add(&mut self, a: Reg, b: Reg, c: Reg) -> Reg {
        let is_trivial = |value| self.constant_value(value).is_some_and(|constant| constant <= 1);
        if self.is_zero(c) || is_trivial(a) || is_trivial(b) {
            let product = self.int(IntOp::Mul, a, b);
            return self.int(IntOp::Add, product, c);
        }
        self.compute(Op::Int(IntOp::MulAdd, self.b.class(a)), &[a, b, c])
    }

    /// The value that `value` is the bitwise complement of.
    pub fn complement_of(&self, value: Reg) -> Option<Reg> {
        let Origin::Computed(Op::Int(IntOp::Xor, class), [a, b, ..]) = self.origin(value) else { return None };
        (self.constant_value(b) == Some(class.ones())).then_some(a)
    }

    pub fn not(&mut self, a: Reg) -> Reg {
        self.complement_of(a).unwrap_or_else(|| self.int_with(IntOp::Xor, a, u64::MAX))
    }

    pub fn not_if(&mut self, negates: bool, a: Reg) -> Reg {
        if negates { self.not(a) } else { a }
    }

    /// Takes `count` bits of a word from bit `first` on, and extends them as `sign` says.
    pub fn extract(&mut self, a: Reg, first: u32, count: u32, sign: Sign) -> Reg {
        if first + count >= 32 {
            return self.int_with(IntOp::ShiftRight(sign), a, first.into());
        }
        if sign == Sign::Signed {
            let operands = [a, self.const_u32(first.into()), self.const_u32(count.into())];
            return self.compute(Op::Int(IntOp::Extract(sign), Class::B32), &operands);
        }
        let shifted = self.int_with(IntOp::ShiftRight(sign), a, first.into());
        self.int_with(IntOp::And, shifted, (1 << count) - 1)
    }

    /// `whole` with `count` bits from bit `first` on replaced by the lowest of `field`.
    pub fn insert(&mut self, whole: Reg, field: Reg, first: u32, count: u32) -> Reg {
        if let (Some(whole), Some(field)) = (self.constant_value(whole), self.constant_value(field)) {
            let mask = ((1 << count) - 1) << first;
            return self.const_u32(whole & !mask | field << first & mask);
        }
        let operands = [field, whole, self.const_u32(first.into()), self.const_u32(count.into())];
        self.compute(Op::Int(IntOp::Insert, Class::B32), &operands)
    }

    pub fn pack_halves(&mut self, [low, high]: [Reg; 2]) -> Reg {
        if self.is_zero(high) { self.int_with(IntOp::And, low, 0xffff) } else { self.insert(low, high, 16, 16) }
    }

    /// A word whose low 16 bits are half number `index` of `word`. Its other bits are undefined.
    pub fn half(&mut self, word: Reg, index: u32) -> Reg {
        match self.origin(word) {
            Origin::Computed(Op::Int(IntOp::Insert, Class::B32), [high, low, first, count])
                if [first, count].map(|value| self.constant_value(value)) == [Some(16); 2] =>
            {
                if index == 0 {
                    low
                } else {
                    high
                }
            }
            _ => self.int_with(IntOp::ShiftRight(Sign::Unsigned), word, (16 * index).into()),
        }
    }

    /// Clamps a word that has the given `sign` to the range of an integer of `bits` bits and `range_sign`.
    pub fn clamp(&mut self, value: Reg, sign: Sign, bits: u32, range_sign: Sign) -> Reg {
        let max = (1 << (bits - u32::from(range_sign == Sign::Signed))) - 1;
        let below_max = self.int_with(IntOp::Min(sign), value, max);
        let min = if range_sign == Sign::Signed { !max } else { 0 };
        if sign == Sign::Signed { self.int_with(IntOp::Max(sign), below_max, min) } else { below_max }
    }

    pub fn compare(&mut self, test: Test, negate: bool, operands: [Reg; 2]) -> Reg {
        match (test, operands.map(|operand| self.constant_value(operand))) {
            (Test::Equal(_), [Some(a), Some(b)]) => self.const_bool((a == b) != negate),
            _ => self.compute(Op::Compare { test, negate }, &operands),
        }
    }

    pub fn less(&mut self, a: Reg, b: Reg, sign: Sign) -> Reg {
        self.compare(Test::Less(self.b.class(a), sign), false, [a, b])
    }

    pub fn equal(&mut self, a: Reg, b: Reg) -> Reg {
        self.compare(Test::Equal(self.b.class(a)), false, [a, b])
    }

    pub fn is_nonzero(&mut self, a: Reg) -> Reg {
        let class = self.b.class(a);
        let zero = self.constant(0, class);
        self.compare(Test::Equal(class), true, [a, zero])
    }

    pub fn condition(&self, predicate: Reg) -> Condition {
        let opposite = self.complement_of(predicate);
        Condition { predicate: opposite.unwrap_or(predicate), is_negated: opposite.is_some() }
    }

    /// `value`, simplified for code that matters only where `condition` holds.
    pub fn assuming(&self, condition: Condition, value: Reg) -> Reg {
        match self.origin(value) {
            Origin::Computed(Op::Select(_), [then, otherwise, predicate, _]) if predicate == condition.predicate => {
                condition.order([then, otherwise])[0]
            }
            _ => value,
        }
    }

    pub fn select(&mut self, predicate: Reg, then: Reg, otherwise: Reg) -> Reg {
        self.select_if(self.condition(predicate), then, otherwise)
    }

    pub fn select_if(&mut self, condition: Condition, then: Reg, otherwise: Reg) -> Reg {
        let arms = [self.assuming(condition, then), self.assuming(condition.negated_if(true), otherwise)];
        let [then, otherwise] = condition.order(arms);
        match self.constant_value(condition.predicate) {
            Some(0) => otherwise,
            Some(_) => then,
            None if then == otherwise => then,
            None => self.compute(Op::Select(self.b.class(then)), &[then, otherwise, condition.predicate]),
        }
    }

    /// `value` if `predicate` holds, and otherwise 0.
    pub fn constant_if(&mut self, predicate: Reg, value: u64) -> Reg {
        let [value, zero] = [value, 0].map(|value| self.const_u32(value));
        self.select(predicate, value, zero)
    }

    pub fn branch(&mut self, condition: Condition, successors: [BlockId; 2]) {
        let successors = condition.order(successors);
        match self.constant_value(condition.predicate) {
            Some(holds) => self.b.terminate(Terminator::Jump, &[], &[successors[usize::from(holds == 0)]]),
            None => self.b.terminate(Terminator::Branch, &[condition.predicate], &successors),
        }
    }

    /// Emits `body` for the threads in which `condition` holds. No value that it computes may be used after it, except
    /// through a register that is assigned on both paths.
    pub fn if_then<T>(&mut self, condition: Condition, body: impl FnOnce(&mut Self) -> T) -> T {
        let [then, next] = [(); 2].map(|()| self.b.new_block());
        self.branch(condition, [then, next]);
        self.b.switch_to(then);
        let outcome = body(self);
        self.b.terminate(Terminator::Jump, &[], &[next]);
        self.b.switch_to(next);
        outcome
    }

    /// A copy of `value` that may be assigned again, and of which nothing is assumed.
    pub fn mutable_copy(&mut self, value: Reg) -> Reg {
        self.b.compute(Op::Move(self.b.class(value)), &[value])
    }
}
