//! Arithmetic on pairs of 16-bit floats.

use lanescope_ir::{FloatOp, Format, IntOp, Reg, Rounding};
use smallvec::SmallVec;

use super::float::{Arithmetic, sign_bit};
use crate::function::Lowering;
use crate::instruction::{Cursor, Operand};

pub fn half_format(inst: &mut Cursor) -> Format {
    if inst.has(".BF16_V2") { Format::Bf16 } else { Format::F16 }
}

impl Lowering<'_> {
    /// The values that an operand gives to the low and to the high half of a result.
    fn read_swizzled(&mut self, operand: Operand, format: Format) -> Option<[Reg; 2]> {
        let word = self.read(operand.bare())?;
        let mut half = |index| {
            let value = match self.constant_value(word) {
                Some(bits) => self.const_u32(bits >> (16 * index) & 0xffff),
                None => self.half(word, index),
            };
            self.with_sign_of(operand, value, format)
        };
        Some(match operand.suffix {
            "" => [half(0), half(1)],
            ".H0_H0" => [half(0); 2],
            ".H1_H1" => [half(1); 2],
            ".H0_NH1" => {
                let [low, high] = [half(0), half(1)];
                [low, self.int_with(IntOp::Xor, high, sign_bit(format))]
            }
            ".F32" => {
                let narrowed = self.change_format(word, Format::F32, format, Rounding::Zero);
                [self.with_sign_of(operand, narrowed, format); 2]
            }
            _ => return None,
        })
    }

    /// Takes and reads the next `N` operands.
    pub fn read_half_operands<const N: usize>(&mut self, inst: &mut Cursor, format: Format) -> Option<[[Reg; 2]; N]> {
        let operands = (0..N).map(|_| self.read_swizzled(inst.operand()?, format));
        operands.collect::<Option<SmallVec<[[Reg; 2]; 3]>>>()?[..].try_into().ok()
    }

    /// Applies `op` to the low halves and to the high halves, or only once if they are the same.
    pub fn for_each_half<const N: usize>(
        &mut self,
        operands: [[Reg; 2]; N],
        op: impl Fn(&mut Self, [Reg; N]) -> Reg,
    ) -> [Reg; 2] {
        let low = op(self, operands.map(|[low, _]| low));
        let are_same = operands.iter().all(|[low, high]| low == high);
        [low, if are_same { low } else { op(self, operands.map(|[_, high]| high)) }]
    }

    /// Writes a float. A 16-bit one clears the high half of its register.
    pub fn write_float(&mut self, target: Operand, value: Reg, format: Format) -> Option<()> {
        let is_half = matches!(format, Format::F16 | Format::Bf16);
        let value = if is_half { self.int_with(IntOp::And, value, 0xffff) } else { value };
        self.write(target, value)
    }
}

fn arithmetic<const N: usize>(this: &mut Lowering, inst: &mut Cursor, op: FloatOp) -> Option<()> {
    // `.MMA` runs the same operation on the tensor cores' pipeline.
    inst.ignore(&[".MMA"]);
    let format = half_format(inst);
    let arithmetic = Arithmetic::take(inst, format);
    let target = inst.operand()?;
    let operands: [[Reg; 2]; N] = this.read_half_operands(inst, format)?;
    let is_constant = |value, bits| this.constant_value(value) == Some(bits);
    let negative_zero = sign_bit(format);

    // With `.F32`, the low halves give one single-precision result. ptxas converts by adding -0.
    if inst.has(".F32") {
        let mut values: SmallVec<[Reg; 3]> = operands.iter().map(|&[low, _]| low).collect();
        let zero = values.iter().position(|&value| is_constant(value, negative_zero));
        let is_conversion = op == FloatOp::Add && !arithmetic.flush && arithmetic.limit.is_none();
        zero.filter(|_| is_conversion).map(|index| values.remove(index));
        for value in &mut values {
            let flushed = this.flushed_if(arithmetic.flush, *value, format);
            *value = this.change_format(flushed, format, Format::F32, Rounding::Nearest);
        }
        let single = Arithmetic { format: Format::F32, ..arithmetic };
        let result = if let [only] = values[..] { only } else { this.float(op, single, &values) };
        return this.write(target, result);
    }

    // ptxas loads a constant as `-0 * 0 + c`, to take work off the integer pipeline.
    let is_plain = !arithmetic.flush && arithmetic.limit.is_none();
    let infinity = if format == Format::F16 { 0x7c00 } else { 0x7f80 };
    let halves = match operands[..] {
        [a, b, c]
            if is_plain
                && a.into_iter().all(|value| is_constant(value, negative_zero))
                && b.into_iter().all(|value| is_constant(value, 0))
                && c.into_iter()
                    .all(|value| this.constant_value(value).is_some_and(|bits| bits & 0x7fff <= infinity)) =>
        {
            c
        }
        _ => this.for_each_half(operands, |this, values| this.float(op, arithmetic, &values)),
    };
    let result = this.pack_halves(halves);
    this.write(target, result)
}

pub fn hadd2(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    arithmetic::<2>(this, inst, FloatOp::Add)
}

pub fn hmul2(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    arithmetic::<2>(this, inst, FloatOp::Mul)
}

pub fn hfma2(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    arithmetic::<3>(this, inst, FloatOp::MulAdd)
}

/// `HMNMX2` has two sources, and `VHMNMX` three.
pub fn hmnmx2(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let format = half_format(inst);
    let min_max = Lowering::float_min_max(inst, format);
    let target = inst.operand()?;
    let count = if inst.instruction.mnemonic == "VHMNMX" { 3 } else { 2 };
    let sources: SmallVec<[Operand; 3]> = (0..count).map(|_| inst.operand()).collect::<Option<_>>()?;
    let wants_min = this.read_predicate(inst.operand()?)?;
    let mut read = |operand: Operand| {
        let with_own_sign = Operand { is_absolute: false, ..operand };
        Some([this.read_swizzled(operand, format)?, this.read_swizzled(with_own_sign, format)?])
    };
    let sources: SmallVec<[[[Reg; 2]; 2]; 3]> = sources.into_iter().map(&mut read).collect::<Option<_>>()?;
    let [halves, _] = sources.into_iter().reduce(|[a, a_signs], [b, b_signs]| {
        let result = this.for_each_half([a, b, a_signs, b_signs], |this, [a, b, a_sign, b_sign]| {
            let signs = this.int(IntOp::Xor, a_sign, b_sign);
            min_max(this, wants_min, [a, b], signs)
        });
        [result; 2]
    })?;
    let result = this.pack_halves(halves);
    this.write(target, result)
}

/// Mixed precision: all sources but the last have 16 bits.
fn mixed(this: &mut Lowering, inst: &mut Cursor, op: FloatOp, narrow_sources: usize) -> Option<()> {
    let format = if inst.has(".BF16") { Format::Bf16 } else { Format::F16 };
    let arithmetic = Arithmetic::take(inst, Format::F32);
    let target = inst.operand()?;
    let mut values = SmallVec::<[Reg; 3]>::new();
    for _ in 0..narrow_sources {
        let narrow = this.read_float(inst.operand()?, format)?;
        values.push(this.change_format(narrow, format, Format::F32, Rounding::Nearest));
    }
    values.push(this.read_float(inst.operand()?, Format::F32)?);
    let result = this.float(op, arithmetic, &values);
    this.write(target, result)
}

pub fn fhadd(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    mixed(this, inst, FloatOp::Add, 1)
}

pub fn fhfma(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    mixed(this, inst, FloatOp::MulAdd, 2)
}
