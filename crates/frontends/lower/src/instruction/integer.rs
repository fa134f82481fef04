//! Integer arithmetic.

use lanescope_ir::{Class, IntOp, Op, Reg, Sign, WordOp};
use lanescope_ptx::{Instruction, Opcode, Qualifier, Type};

use crate::function::Lowering;
use crate::operand::{element_of, sign_of, types};
use crate::{Result, invalid, unsupported};

/// The least and the greatest integer of `bits` bits.
pub(super) fn limits(bits: u32, sign: Sign) -> (i128, i128) {
    if sign == Sign::Signed { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) }
}

impl<'m> Lowering<'_, 'm> {
    pub(super) fn integer(&mut self, inst: Instruction<'m>) -> Result {
        let [packed] = types(inst)?;
        let values = self.all_sources(inst, packed)?;
        let result =
            self.elementwise(packed, &values, |this, values| this.integer_element(inst, element_of(packed), values))?;
        self.result(inst, result, packed)
    }

    fn integer_element(&mut self, inst: Instruction, ty: Type, values: &[Reg]) -> Result<Reg> {
        let opcode = inst.opcode();
        let sign = sign_of(ty);
        let saturates = inst.has(Qualifier::Sat);
        let wraps = matches!(opcode, Opcode::Add | Opcode::Sub | Opcode::Neg) && !saturates;
        let values: Vec<Reg> = values.iter().map(|&value| if wraps { value } else { self.extend(value, ty) }).collect();
        let result = match (opcode, &values[..]) {
            (Opcode::Add, [_, _]) if saturates && ty.bits() == 32 => {
                self.b.compute(Op::Word(WordOp::SaturatingAdd(sign)), &values)
            }
            (Opcode::Sub, [_, _]) if saturates && ty.bits() == 32 => {
                self.b.compute(Op::Word(WordOp::SaturatingSub(sign)), &values)
            }
            (Opcode::Add, [_, _]) => self.b.int(IntOp::Add, &values),
            (Opcode::Sub, [_, _]) => self.b.int(IntOp::Sub, &values),
            (Opcode::Div, [_, _]) => self.b.int(IntOp::Div(sign), &values),
            (Opcode::Rem, [_, _]) => self.b.int(IntOp::Rem(sign), &values),
            (Opcode::Min, [_, _]) => self.b.int(IntOp::Min(sign), &values),
            (Opcode::Max, [_, _]) => self.b.int(IntOp::Max(sign), &values),
            (Opcode::Abs, [_]) => self.b.int(IntOp::Abs, &values),
            (Opcode::Neg, &[a]) => self.b.int_with(IntOp::Mul, a, u64::MAX),
            (Opcode::Sad, &[a, b, c]) => {
                let ends = [self.b.int(IntOp::Max(sign), &[a, b]), self.b.int(IntOp::Min(sign), &[a, b])];
                let distance = self.b.int(IntOp::Sub, &ends);
                self.b.int(IntOp::Add, &[distance, c])
            }
            _ => return invalid("the number of operands is wrong"),
        };
        Ok(match ty.bits() {
            _ if inst.has(Qualifier::Relu) => self.b.int_with(IntOp::Max(Sign::Signed), result, 0),
            bits @ ..32 if saturates => self.clamp(result, 32, Sign::Signed, bits, sign),
            _ => result,
        })
    }

    /// Limits an extended integer of one width and sign to what another can hold.
    pub(super) fn clamp(&mut self, mut value: Reg, bits: u32, sign: Sign, to_bits: u32, to_sign: Sign) -> Reg {
        let (min, max) = limits(bits, sign);
        let (to_min, to_max) = limits(to_bits, to_sign);
        if to_min > min {
            value = self.b.int_with(IntOp::Max(sign), value, to_min as u64);
        }
        if to_max < max {
            value = self.b.int_with(IntOp::Min(sign), value, to_max as u64);
        }
        value
    }

    /// `mul`, `mad` and their 24-bit forms.
    pub(super) fn multiply(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let sign = sign_of(ty);
        let is_wide = inst.has(Qualifier::Wide);
        let result_type = match ty.bits() {
            16 if is_wide => Type::B32,
            32 if is_wide => Type::B64,
            _ => ty,
        };
        let [mut a, mut b] = self.sources(inst, [ty, ty])?;
        let mut addend = inst.operands().get(3).map(|addend| self.read(addend, result_type)).transpose()?;
        let is_24 = matches!(inst.opcode(), Opcode::Mul24 | Opcode::Mad24);
        if is_24 || ty.bits() < 32 && !inst.has(Qualifier::Lo) {
            [a, b] = [a, b].map(|factor| self.low_bits(factor, ty.bits().min(24), sign));
        }
        let zero = self.b.constant(0, Class::B64);
        let product = match (inst.has(Qualifier::Hi), ty.bits()) {
            (true, _) if is_24 => {
                let product = self.b.compute(Op::WideMulAdd(sign), &[a, b, zero]);
                let high = self.b.int_with(IntOp::ShiftRight(sign), product, 16);
                self.b.compute(Op::LowWord, &[high])
            }
            (true, 16) => {
                let product = self.b.int(IntOp::Mul, &[a, b]);
                self.bits_from(product, 16)
            }
            (true, _) => self.b.int(IntOp::MulHigh(sign), &[a, b]),
            (false, 32) if is_wide => self.b.compute(Op::WideMulAdd(sign), &[a, b, addend.take().unwrap_or(zero)]),
            (false, _) => match addend.take() {
                Some(c) => self.b.int(IntOp::MulAdd, &[a, b, c]),
                None => self.b.int(IntOp::Mul, &[a, b]),
            },
        };
        let result = match addend {
            Some(c) if inst.has(Qualifier::Sat) => self.b.compute(Op::Word(WordOp::SaturatingAdd(sign)), &[product, c]),
            Some(c) => self.b.int(IntOp::Add, &[product, c]),
            None => product,
        };
        self.result(inst, result, result_type)
    }

    /// Lowers the extended-precision instructions. A subtraction adds the complement, so the carry flag that it leaves
    /// is the opposite of a borrow. That is visible only where one chain mixes additions and subtractions.
    pub(super) fn with_carry(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let opcode = inst.opcode();
        let values = self.all_sources(inst, ty)?;
        let (a, b) = match (opcode, &values[..]) {
            (Opcode::Add | Opcode::Addc, &[a, b]) => (a, b),
            (Opcode::Sub | Opcode::Subc, &[a, b]) => (a, self.b.not(b)),
            (_, &[a, b, c]) => {
                (self.b.int(if inst.has(Qualifier::Hi) { IntOp::MulHigh(sign_of(ty)) } else { IntOp::Mul }, &[a, b]), c)
            }
            _ => return unsupported(),
        };
        let mut sum = self.b.int(IntOp::Add, &[a, b]);
        let mut carry = self.less(sum, a, Sign::Unsigned);
        if !matches!(opcode, Opcode::Add | Opcode::Mad) {
            let one = self.b.constant(1, self.b.class(a));
            let carried = if opcode == Opcode::Sub { one } else { self.or_zero(self.carry, one) };
            sum = self.b.int(IntOp::Add, &[sum, carried]);
            let again = self.less(sum, carried, Sign::Unsigned);
            carry = self.b.int(IntOp::Or, &[carry, again]);
        }
        if inst.has(Qualifier::Cc) {
            self.b.assign(self.carry, carry);
        }
        self.result(inst, sum, ty)
    }

    pub(super) fn dot_product(&mut self, inst: Instruction<'m>) -> Result {
        let [a_sign, b_sign] = types(inst)?.map(sign_of);
        let [a, b, mut sum] = self.sources(inst, [Type::B32; 3])?;
        if inst.opcode() == Opcode::Dp4a {
            sum = self.b.compute(Op::Word(WordOp::DotBytes(a_sign, b_sign)), &[a, b, sum]);
        } else {
            let first_byte = if inst.has(Qualifier::Hi) { 2 } else { 0 };
            for index in 0..2 {
                let half = self.bits_from(a, 16 * index);
                let byte = self.bits_from(b, 8 * (first_byte + index));
                let half = self.low_bits(half, 16, a_sign);
                let byte = self.low_bits(byte, 8, b_sign);
                sum = self.b.int(IntOp::MulAdd, &[half, byte, sum]);
            }
        }
        self.result(inst, sum, Type::B32)
    }
}
