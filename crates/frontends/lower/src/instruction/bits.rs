//! Logic, shifts and bit fields.

use lanescope_ir::{Class, IntOp, Op, Reg, Sign, WordOp};
use lanescope_ptx::{Instruction, Opcode, Qualifier, Type};

use super::lookup;
use crate::Result;
use crate::function::Lowering;
use crate::operand::{operand, sign_of, split_pair, types};

/// For each mode of `prmt`, the selectors that the low two bits of its control stand for, 0 lowest.
const PERMUTATIONS: [(Qualifier, u64); 6] = [
    (Qualifier::F4e, 0x6543_5432_4321_3210),
    (Qualifier::B4e, 0x0123_7012_6701_5670),
    (Qualifier::Rc8, 0x3333_2222_1111_0000),
    (Qualifier::Ecl, 0x3333_3222_3211_3210),
    (Qualifier::Ecr, 0x3210_2210_1110_0000),
    (Qualifier::Rc16, 0x3232_1010_3232_1010),
];

impl<'m> Lowering<'_, 'm> {
    pub(super) fn logic(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let a = self.source(inst, 1, ty)?;
        let mut binary = |op, a, b_type| self.source(inst, 2, b_type).map(|b| self.b.int(op, &[a, b]));
        let result = match inst.opcode() {
            Opcode::And => binary(IntOp::And, a, ty)?,
            Opcode::Or => binary(IntOp::Or, a, ty)?,
            Opcode::Xor => binary(IntOp::Xor, a, ty)?,
            Opcode::Shl => binary(IntOp::ShiftLeft, a, Type::U32)?,
            Opcode::Shr => {
                let a = self.extend(a, ty);
                let count = self.source(inst, 2, Type::U32)?;
                self.b.int(IntOp::ShiftRight(sign_of(ty)), &[a, count])
            }
            Opcode::Not => self.b.not(a),
            _ => {
                let a = self.extend(a, ty);
                let is_zero = self.is_zero(a, false);
                let one = self.b.constant(1, self.b.class(a));
                self.or_zero(is_zero, one)
            }
        };
        self.result(inst, result, ty)
    }

    pub(super) fn logic3(&mut self, inst: Instruction<'m>) -> Result {
        let (target, flag) = split_pair(operand(inst, 0)?);
        let values = self.sources(inst, [Type::B32; 4])?;
        let result = self.b.compute(Op::Word(WordOp::Logic3), &values);
        if inst.operands().len() > 5 {
            let is_set = self.is_zero(result, true);
            let combined = self.combine(inst, is_set, 5)?;
            self.write(flag, combined, Type::Pred)?;
        }
        self.write(target, result, Type::B32)
    }

    /// The instructions that give a number of bits or a bit's position.
    pub(super) fn count_bits(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let a = self.source(inst, 1, ty)?;
        let result = match inst.opcode() {
            Opcode::Popc => self.b.int(IntOp::CountOnes, &[a]),
            Opcode::Clz => self.b.int(IntOp::LeadingZeros, &[a]),
            Opcode::Fns => {
                let values = self.sources(inst, [ty; 3])?;
                self.b.compute(Op::Word(WordOp::NthSetBit), &values)
            }
            _ => self.find_bit(a, ty, inst.has(Qualifier::Shiftamt)),
        };
        self.result(inst, result, Type::U32)
    }

    fn find_bit(&mut self, mut a: Reg, ty: Type, as_shift: bool) -> Reg {
        let top = u64::from(ty.bits() - 1);
        if sign_of(ty) == Sign::Signed {
            let signs = self.b.int_with(IntOp::ShiftRight(Sign::Signed), a, top);
            a = self.b.int(IntOp::Xor, &[a, signs]);
        }
        let zeros = self.b.int(IntOp::LeadingZeros, &[a]);
        if as_shift {
            let is_zero = self.is_zero(a, false);
            let none = self.b.constant(u64::MAX, Class::B32);
            return self.b.select(is_zero, none, zeros);
        }
        let top = self.b.constant(top, Class::B32);
        self.b.int(IntOp::Sub, &[top, zeros])
    }

    pub(super) fn move_bits(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let zero = self.b.constant(0, Class::B32);
        let ones = self.b.constant(u64::MAX, Class::B32);
        let result = match inst.opcode() {
            Opcode::Brev => self.sources(inst, [ty]).map(|values| self.b.int(IntOp::ReverseBits, &values))?,
            Opcode::Bfe => {
                let a = self.source(inst, 1, ty)?;
                let [start, length] = self.bit_field(inst, 2, ty)?;
                self.b.int(IntOp::Extract(sign_of(ty)), &[a, start, length])
            }
            Opcode::Bfi => {
                let [field, base] = self.sources(inst, [ty, ty])?;
                let [start, length] = self.bit_field(inst, 3, ty)?;
                self.b.int(IntOp::Insert, &[field, base, start, length])
            }
            Opcode::Szext => {
                let a = self.source(inst, 1, ty)?;
                let length = self.bit_count(inst, 2)?;
                self.b.int(IntOp::Extract(sign_of(ty)), &[a, zero, length])
            }
            Opcode::Bmsk => {
                let start = self.bit_count(inst, 1)?;
                let length = self.bit_count(inst, 2)?;
                self.b.int(IntOp::Insert, &[ones, zero, start, length])
            }
            Opcode::Shf => {
                let [low, high] = self.sources(inst, [ty, ty])?;
                let count = self.bit_count(inst, 3)?;
                let op = if inst.has(Qualifier::L) { WordOp::FunnelLeft } else { WordOp::FunnelRight };
                self.b.compute(Op::Word(op), &[low, high, count])
            }
            _ => {
                let [low, high, mut selectors] = self.sources(inst, [ty; 3])?;
                if let Some(table) = lookup(inst, &PERMUTATIONS) {
                    let row = self.b.int_with(IntOp::And, selectors, 3);
                    let operands = [self.b.constant(table, Class::B64), self.b.int_with(IntOp::ShiftLeft, row, 4)];
                    let shifted = self.b.int(IntOp::ShiftRight(Sign::Unsigned), &operands);
                    selectors = self.b.compute(Op::LowWord, &[shifted]);
                }
                self.b.compute(Op::Word(WordOp::PermuteBytes), &[low, high, selectors])
            }
        };
        self.result(inst, result, ty)
    }

    /// The start and the length of a bit field, from operand `first` on. The manual says that only their low bytes
    /// count, but on a GPU the 64-bit forms take all their bits.
    fn bit_field(&mut self, inst: Instruction<'m>, first: usize, ty: Type) -> Result<[Reg; 2]> {
        let operands = [self.source(inst, first, Type::U32)?, self.source(inst, first + 1, Type::U32)?];
        Ok(operands.map(|operand| match self.b.constant_value(operand) {
            _ if ty.bits() < 64 => operand,
            Some(constant) => self.b.constant(constant.min(u8::MAX.into()), Class::B32),
            None => self.b.int_with(IntOp::Min(Sign::Unsigned), operand, u8::MAX.into()),
        }))
    }

    /// An operand that counts bits, after `.clamp` or `.wrap`.
    fn bit_count(&mut self, inst: Instruction<'m>, index: usize) -> Result<Reg> {
        let count = self.source(inst, index, Type::U32)?;
        let (op, limit) = if inst.has(Qualifier::Wrap) { (IntOp::And, 31) } else { (IntOp::Min(Sign::Unsigned), 32) };
        Ok(self.b.int_with(op, count, limit))
    }
}
