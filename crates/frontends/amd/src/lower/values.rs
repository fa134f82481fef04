//! The symbolic values of machine registers, operand access, and IR helpers that fold constants.

use lanescope_ir::{BlockId, Class, Collective, Input, IntOp, Op, Reg, Sign, Terminator, Test};

use super::function::Lowering;
use crate::instruction::{EXEC, Location, NULL, Operand, V0};
use crate::table::{Kind, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    /// A word, with this thread's bit of it if it was made as a mask.
    Known(Reg, Option<Reg>),
    /// The value of register `number` on entry to a basic block where paths join. The phi gets an IR register only when
    /// it is read.
    Phi { block: u32, number: u16 },
}

impl From<Reg> for Value {
    fn from(word: Reg) -> Self {
        Value::Known(word, None)
    }
}

/// The form in which machine registers are read: a word, the thread's bit of a mask, or a 64-bit pair. Each view that
/// is read gets a phi of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum View {
    Word(u16),
    Bit(u16),
    Pair(u16, u16),
}

/// How a value was computed. Facts let lowering recover 64-bit arithmetic and thread indices from 32-bit code.
#[derive(Clone, Copy)]
pub enum Fact {
    SignOf(Reg),
    NotOf(Reg),
    /// The carry or borrow of `op` on `operands`, whose result is `low`.
    CarryOf {
        op: IntOp,
        low: Reg,
        operands: [Value; 2],
    },
    /// The word at this offset in the kernel's parameters.
    Parameter(u32),
    /// This many thread indices, packed in ten bits each.
    ThreadIndices(u8),
    /// The value is below 2^23.
    Small,
    /// The value is the result of floating-point arithmetic, and so is not a signalling NaN.
    FloatResult {
        /// Whether `v_div_fmas` produced the value.
        is_quotient: bool,
    },
}

pub fn sign(ty: Type) -> Sign {
    if ty.kind == Kind::Signed { Sign::Signed } else { Sign::Unsigned }
}

impl Lowering<'_, '_> {
    pub fn const_u32(&mut self, value: u64) -> Reg {
        self.b.constant(value, Class::B32)
    }

    pub fn const_bool(&mut self, holds: bool) -> Reg {
        self.b.constant(holds.into(), Class::Predicate)
    }

    pub fn is_uniform(&self, value: Reg) -> bool {
        self.uniform.contains(&value) || self.b.constant_value(value).is_some()
    }

    pub fn compute(&mut self, op: Op, operands: &[Reg]) -> Reg {
        let result = self.b.compute(op, operands);
        if operands.iter().all(|&operand| self.is_uniform(operand)) {
            self.uniform.insert(result);
        }
        result
    }

    pub fn unary(&mut self, op: IntOp, a: Reg) -> Reg {
        self.compute(Op::Int(op, self.b.class(a)), &[a])
    }

    pub fn int(&mut self, op: IntOp, a: Reg, b: Reg) -> Reg {
        use IntOp::{Add, And, Mul, Or, ShiftLeft, ShiftRight, Sub, Xor};
        let class = self.b.class(a);
        let folded = match (op, self.b.constant_value(a), self.b.constant_value(b), self.facts.get(&a)) {
            (Add, Some(x), Some(y), _) => x.wrapping_add(y),
            (Sub, Some(x), Some(y), _) => x.wrapping_sub(y),
            (And, Some(x), Some(y), _) => x & y,
            (Or, Some(x), Some(y), _) => x | y,
            (Xor, Some(x), Some(y), _) => x ^ y,
            (ShiftLeft, Some(x), Some(y), _) => x.unbounded_shl(y as u32),
            (ShiftRight(Sign::Unsigned), Some(x), Some(y), _) => x.unbounded_shr(y as u32),
            (Add | And | Or | Xor | Mul, Some(_), None, _) => return self.int(op, b, a),
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight(_), _, Some(0), _) => return a,
            (And, _, Some(0), _) => 0,
            (And | Or, _, Some(ones), _) if ones == class.ones() => return if op == And { a } else { b },
            (And, _, Some(0x3ff), Some(Fact::ThreadIndices(_))) => return self.thread_index(0),
            (And, _, Some(0xff_ffff), Some(Fact::Small)) => return a,
            (ShiftRight(Sign::Signed), _, Some(31), _) if class == Class::B32 => {
                let high = self.compute(Op::Int(op, class), &[a, b]);
                self.facts.insert(high, Fact::SignOf(a));
                return high;
            }
            _ => return self.compute(Op::Int(op, class), &[a, b]),
        };
        self.b.constant(folded, class)
    }

    /// An operation whose second operand is a constant.
    pub fn int_imm(&mut self, op: IntOp, a: Reg, b: u64) -> Reg {
        let is_shift = matches!(op, IntOp::ShiftLeft | IntOp::ShiftRight(_));
        let b = self.b.constant(b, if is_shift { Class::B32 } else { self.b.class(a) });
        self.int(op, a, b)
    }

    pub fn not(&mut self, a: Reg) -> Reg {
        if let Some(&Fact::NotOf(original)) = self.facts.get(&a) {
            return original;
        }
        let opposite = self.int_imm(IntOp::Xor, a, u64::MAX);
        if self.b.constant_value(a).is_none() {
            self.facts.insert(opposite, Fact::NotOf(a));
        }
        opposite
    }

    /// Extracts `count` bits from bit `first` on, and extends them as `sign` says.
    pub fn extract_bits(&mut self, a: Reg, first: u64, count: u64, sign: Sign) -> Reg {
        match (sign, self.facts.get(&a)) {
            (Sign::Unsigned, Some(&Fact::ThreadIndices(axes)))
                if count == 10 && first.is_multiple_of(10) && first / 10 < axes.into() =>
            {
                self.thread_index(first as u8 / 10)
            }
            (Sign::Unsigned, _) => {
                let shifted = self.int_imm(IntOp::ShiftRight(sign), a, first);
                self.int_imm(IntOp::And, shifted, !u64::MAX.unbounded_shl(count as u32))
            }
            (_, Some(Fact::Small)) if (first, count) == (0, 24) => a,
            _ => {
                let operands = [a, self.const_u32(first), self.const_u32(count)];
                self.compute(Op::Int(IntOp::Extract(sign), self.b.class(a)), &operands)
            }
        }
    }

    /// `whole` with one of its halves replaced.
    pub fn insert_half(&mut self, whole: Reg, half: Reg, is_high: bool) -> Reg {
        let operands = [half, whole, self.const_u32(16 * u64::from(is_high)), self.const_u32(16)];
        self.compute(Op::Int(IntOp::Insert, Class::B32), &operands)
    }

    pub fn less(&mut self, a: Reg, b: Reg, sign: Sign) -> Reg {
        self.compute(Op::Compare { test: Test::Less(self.b.class(a), sign), negate: false }, &[a, b])
    }

    pub fn equals(&mut self, a: Reg, b: u64, negate: bool) -> Reg {
        let class = self.b.class(a);
        match self.b.constant_value(a) {
            Some(value) => self.const_bool((value == b) != negate),
            None => {
                let b = self.b.constant(b, class);
                self.compute(Op::Compare { test: Test::Equal(class), negate }, &[a, b])
            }
        }
    }

    pub fn select(&mut self, condition: Reg, then: Reg, otherwise: Reg) -> Reg {
        let class = self.b.class(then);
        match [condition, then, otherwise].map(|reg| self.b.constant_value(reg)) {
            [Some(holds), ..] => {
                if holds != 0 {
                    then
                } else {
                    otherwise
                }
            }
            [_, Some(1), Some(0)] if class == Class::Predicate => condition,
            [_, Some(0), Some(1)] if class == Class::Predicate => self.not(condition),
            _ => self.compute(Op::Select(class), &[then, otherwise, condition]),
        }
    }

    /// A select whose `then` value is a constant.
    pub fn select_imm(&mut self, condition: Reg, then: u64, otherwise: Reg) -> Reg {
        let then = self.b.constant(then, self.b.class(otherwise));
        self.select(condition, then, otherwise)
    }

    pub fn branch(&mut self, condition: Reg, successors: &[BlockId]) {
        match (self.b.constant_value(condition), self.facts.get(&condition)) {
            (Some(holds), _) => self.b.terminate(Terminator::Jump, &[], &[successors[usize::from(holds == 0)]]),
            (_, Some(&Fact::NotOf(original))) => {
                self.b.terminate(Terminator::Branch, &[original], &[successors[1], successors[0]])
            }
            _ => self.b.terminate(Terminator::Branch, &[condition], successors),
        }
    }

    /// Emits `body`, to be run by the threads in which `condition` holds.
    pub fn if_then(&mut self, condition: Reg, body: impl FnOnce(&mut Self)) {
        let [then, next] = [(); 2].map(|()| self.b.new_block());
        self.branch(condition, &[then, next]);
        self.b.switch_to(then);
        body(self);
        self.b.terminate(Terminator::Jump, &[], &[next]);
        self.b.switch_to(next);
    }

    pub fn lane(&mut self) -> Reg {
        let rank = self.b.input(Input::ThreadRank, Class::B32);
        self.int_imm(IntOp::And, rank, 31)
    }

    pub fn collective(&mut self, op: Collective, operands: &[Reg]) -> Reg {
        let result = self.b.register(Class::B32);
        let all = self.const_u32(u64::MAX);
        self.b.split_block(Terminator::Collective(op), &[result], &[&[all], operands].concat());
        result
    }

    pub fn ballot(&mut self, bit: Reg) -> Value {
        Value::Known(self.collective(Collective::Ballot, &[bit]), Some(bit))
    }

    fn phi(&mut self, block: u32, view: View, class: Class) -> Reg {
        *self.phis.entry((block, view)).or_insert_with(|| {
            let register = self.b.register(class);
            self.pending_phis.push((block, view, register));
            register
        })
    }

    pub fn view(&mut self, view: View, registers: &[Value]) -> Reg {
        let at = |number| registers[usize::from(number)];
        match view {
            View::Word(number) => self.word(at(number)),
            View::Bit(number) => self.bit(at(number)),
            View::Pair(low, high) => self.pair([at(low), at(high)]),
        }
    }

    pub fn word(&mut self, value: Value) -> Reg {
        match value {
            Value::Known(word, _) => word,
            Value::Phi { block, number } => self.phi(block, View::Word(number), Class::B32),
        }
    }

    pub fn bit(&mut self, value: Value) -> Reg {
        match value {
            Value::Known(_, Some(bit)) => bit,
            Value::Known(word, None) => match self.b.constant_value(word) {
                Some(bits @ (0 | 0xffff_ffff)) => self.const_bool(bits != 0),
                _ => {
                    let lane = self.lane();
                    let shifted = self.int(IntOp::ShiftRight(Sign::Unsigned), word, lane);
                    let bit = self.int_imm(IntOp::And, shifted, 1);
                    self.equals(bit, 0, true)
                }
            },
            Value::Phi { block, number } => self.phi(block, View::Bit(number), Class::Predicate),
        }
    }

    pub fn pair(&mut self, halves: [Value; 2]) -> Reg {
        self.known_pair(halves).unwrap_or_else(|| match halves.map(|half| self.word(half)) {
            [low, high] if self.b.constant_value(high) == Some(0) => self.compute(Op::Extend(Sign::Unsigned), &[low]),
            words => self.compute(Op::Concatenate, &words),
        })
    }

    /// The 64-bit value of `halves`, if it is available without concatenating them.
    pub fn known_pair(&mut self, halves: [Value; 2]) -> Option<Reg> {
        if let [Value::Phi { block, number: low }, Value::Phi { block: other, number: high }] = halves
            && block == other
        {
            return Some(self.phi(block, View::Pair(low, high), Class::B64));
        }
        let words @ [low, high] = halves.map(|half| self.word(half));
        match (words.map(|reg| self.b.constant_value(reg)), words.map(|word| self.facts.get(&word).copied())) {
            ([Some(low), Some(high)], _) => Some(self.b.constant(high << 32 | low, Class::B64)),
            (_, [_, Some(Fact::SignOf(of))]) if of == low => Some(self.compute(Op::Extend(Sign::Signed), &[low])),
            (_, [Some(Fact::Parameter(offset)), Some(Fact::Parameter(next))]) if next == offset + 4 => {
                Some(self.b.input(Input::Parameter { offset, size: 8 }, Class::B64))
            }
            _ => self.pairs.get(&[low, high]).copied(),
        }
    }

    /// Splits `whole` into its halves. The caller may give a `low` half that it computed separately, so that using that
    /// half does not keep `whole` alive.
    pub fn split(&mut self, whole: Reg, low: Option<Reg>) -> [Value; 2] {
        let halves = match self.b.constant_value(whole) {
            Some(value) => [self.const_u32(value), self.const_u32(value >> 32)],
            None => [low.unwrap_or_else(|| self.compute(Op::LowWord, &[whole])), self.compute(Op::HighWord, &[whole])],
        };
        self.pairs.insert(halves, whole);
        halves.map(Value::from)
    }

    pub fn is_active(&mut self) -> Reg {
        match self.mask_state.and_then(|mask_state| mask_state.is_active()) {
            Some(is_active) => self.const_bool(is_active),
            None => self.bit(self.registers[usize::from(EXEC)]),
        }
    }

    /// Word number `index` of an operand, without its modifiers.
    pub fn get(&mut self, operand: &Operand, index: u16) -> Value {
        match operand.location {
            Location::Constant(bits) => self.const_u32(bits.unbounded_shr(32 * u32::from(index))).into(),
            Location::Register(NULL) => self.const_u32(0).into(),
            Location::Register(EXEC) if index == 0 => {
                Value::Known(self.word(self.registers[usize::from(EXEC)]), Some(self.is_active()))
            }
            Location::Register(first) => {
                let value = self.registers[usize::from(first + index)];
                if first < 128 {
                    let word = self.word(value);
                    self.uniform.insert(word);
                }
                value
            }
        }
    }

    pub fn get_word(&mut self, operand: &Operand, index: u16) -> Reg {
        let value = self.get(operand, index);
        self.word(value)
    }

    pub fn get_bit(&mut self, operand: &Operand) -> Reg {
        let value = self.get(operand, 0);
        let known = self.mask_state.and_then(|mask_state| mask_state.bit(operand.location));
        let bit = if let Some(holds) = known { self.const_bool(holds) } else { self.bit(value) };
        if self.mask_state.is_some_and(|mask_state| mask_state.bit_decides_zero(operand.location)) {
            self.uniform.insert(bit);
        }
        bit
    }

    pub fn get_pair(&mut self, operand: &Operand, index: u16) -> Reg {
        let halves = [index, index + 1].map(|index| self.get(operand, index));
        self.pair(halves)
    }

    /// Reads an operand with its type and modifiers applied, for one `half` of a packed result. A narrow integer is
    /// extended.
    pub fn read_half(&mut self, operand: &Operand, half: usize) -> Reg {
        let ty = operand.ty;
        let top = 1u64 << (operand.ty.bits.min(64) - 1);
        let mut value = if ty.bits == 64 { self.get_pair(operand, 0) } else { self.get_word(operand, 0) };
        let first = if ty.bits == 16 && operand.is_high[half] { 16 } else { 0 };
        if ty.bits < 32 {
            value = self.extract_bits(value, first, ty.bits.into(), sign(ty));
        }
        value = if operand.is_absolute { self.int_imm(IntOp::And, value, !top) } else { value };
        if operand.is_negated[half] { self.int_imm(IntOp::Xor, value, top) } else { value }
    }

    pub fn read_all(&mut self, operands: &[Operand]) -> Vec<Reg> {
        operands.iter().map(|operand| self.read_half(operand, 0)).collect()
    }

    /// Queues writes of whole words. A vector register keeps its old value in a thread that is not enabled.
    pub fn set(&mut self, operand: &Operand, values: impl IntoIterator<Item = Value>) {
        for (number, mut value) in operand.registers().zip(values) {
            if number >= V0 && self.b.constant_value(self.enabled) != Some(1) {
                let [new, old] = [value, self.registers[usize::from(number)]].map(|value| self.word(value));
                value = self.select(self.enabled, new, old).into();
            }
            self.writes.push((number, value));
        }
    }

    pub fn write(&mut self, operand: &Operand, value: Reg) {
        let values = match operand.ty.bits {
            64 => self.split(value, None),
            16 => {
                let old = self.get_word(operand, 0);
                [self.insert_half(old, value, operand.is_high[0]).into(); 2]
            }
            _ => [value.into(); 2],
        };
        self.set(operand, values);
    }

    /// Writes the lane mask of a comparison or a carry.
    pub fn write_mask(&mut self, operand: &Operand, holds: Reg) {
        let bit = self.int(IntOp::And, holds, self.enabled);
        let mask = self.ballot(bit);
        self.set(operand, [mask]);
    }
}
