//! The video instructions. They work in 64 bits, where nothing that they compute overflows.

use lanescope_ir::{Class, IntOp, Op, Reg, Sign};
use lanescope_ptx::{Instruction, Name, Operand, Qualifier as Q, Type};

use super::lookup;
use crate::function::Lowering;
use crate::operand::{operand, sign_of};
use crate::{Result, invalid, unsupported};

/// An operand's selector: the bits in each part, and the numbers of the parts, lowest first.
fn selector(operand: Operand) -> Option<(u32, Vec<u32>)> {
    let Operand::Name(Name { suffix: Some(suffix), .. }) = operand else { return None };
    Some((if suffix.starts_with('h') { 16 } else { 8 }, suffix.chars().rev().filter_map(|it| it.to_digit(8)).collect()))
}

/// The start and the length of the one part that a scalar instruction's operand names.
fn part_of(operand: Operand) -> (u32, u32) {
    selector(operand).and_then(|(bits, parts)| Some((parts.first()? * bits, bits))).unwrap_or((0, 32))
}

fn bare(operand: Operand) -> Operand {
    if let Operand::Name(name) = operand {
        Operand::Name(Name { suffix: None, negated: false, ..name })
    } else {
        operand
    }
}

impl<'m> Lowering<'_, 'm> {
    pub(super) fn video(&mut self, inst: Instruction<'m>) -> Result {
        let signs = match *inst.types() {
            _ if !inst.fits_table() => return unsupported(),
            [a, b] => [Type::U32, a, b].map(sign_of),
            [d, a, b] => [d, a, b].map(sign_of),
            _ => return invalid("this needs two or three types"),
        };
        let words = inst
            .operands()
            .iter()
            .skip(1)
            .map(|source| self.read(bare(source), Type::B32))
            .collect::<Result<Vec<_>>>()?;
        let name = inst.opcode().name();
        let result = match name.strip_suffix(['2', '4']) {
            Some(stem) => self.video_simd(inst, stem, if name.ends_with('2') { 2 } else { 4 }, &words, signs)?,
            None => self.video_scalar(inst, name, &words, signs)?,
        };
        let result = self.resize(result, Class::B32, Sign::Unsigned);
        self.write(bare(operand(inst, 0)?), result, Type::B32)
    }

    fn field(&mut self, whole: Reg, start: u32, length: u32, sign: Sign) -> Reg {
        let whole = self.resize(whole, Class::B64, Sign::Unsigned);
        let [start, length] = [start, length].map(|number| self.b.constant(number.into(), Class::B32));
        self.b.int(IntOp::Extract(sign), &[whole, start, length])
    }

    fn video_scalar(&mut self, inst: Instruction<'m>, name: &str, words: &[Reg], signs: [Sign; 3]) -> Result<Reg> {
        let [a, b] = [1, 2].map(|index| {
            let (start, length) = part_of(inst.operands().at(index));
            self.field(words[index - 1], start, length, signs[index])
        });
        if name == "vmad" {
            return Ok(self.video_multiply(inst, [a, b, words[2]], signs[1..].contains(&Sign::Signed)));
        }
        let (start, length) = part_of(operand(inst, 0)?);
        let value = self.video_operation(inst, name, [a, b], length, signs[0])?;
        let Some(&c) = words.get(2) else { return Ok(value) };
        let secondary_ops =
            [(Q::Add, IntOp::Add), (Q::Min, IntOp::Min(Sign::Signed)), (Q::Max, IntOp::Max(Sign::Signed))];
        let Some(secondary) = lookup(inst, &secondary_ops) else { return Ok(self.insert(c, value, start, length)) };
        let c = self.resize(c, Class::B64, signs[0]);
        Ok(self.b.int(secondary, &[value, c]))
    }

    fn video_simd(
        &mut self,
        inst: Instruction<'m>,
        name: &str,
        count: u32,
        words: &[Reg],
        signs: [Sign; 3],
    ) -> Result<Reg> {
        let bits = 32 / count;
        let both = self.b.compute(Op::Concatenate, &words[..2]);
        let parts =
            |index, first| selector(inst.operands().at(index)).map_or((first..first + count).collect(), |it| it.1);
        let [written, a, b] = [parts(0, 0), parts(1, 0), parts(2, count)];
        let mut result = words[2];
        for part in written {
            let operands =
                [(&a, 1), (&b, 2)].map(|(parts, at)| self.field(both, parts[part as usize] * bits, bits, signs[at]));
            let value = self.video_operation(inst, name, operands, bits, signs[0])?;
            let value = self.resize(value, Class::B32, Sign::Unsigned);
            result = match inst.has(Q::Add) {
                true => self.b.int(IntOp::Add, &[result, value]),
                false => self.insert(result, value, part * bits, bits),
            };
        }
        Ok(result)
    }

    /// Computes the operation `name`. With `.sat`, the result is clamped to an integer of `to_bits` and `to_sign`.
    fn video_operation(
        &mut self,
        inst: Instruction,
        name: &str,
        [a, b]: [Reg; 2],
        to_bits: u32,
        to_sign: Sign,
    ) -> Result<Reg> {
        let right = IntOp::ShiftRight(Sign::Signed);
        let value = match name {
            "vadd" => self.b.int(IntOp::Add, &[a, b]),
            "vsub" => self.b.int(IntOp::Sub, &[a, b]),
            "vmin" => self.b.int(IntOp::Min(Sign::Signed), &[a, b]),
            "vmax" => self.b.int(IntOp::Max(Sign::Signed), &[a, b]),
            "vabsdiff" => {
                let difference = self.b.int(IntOp::Sub, &[a, b]);
                self.b.int(IntOp::Abs, &[difference])
            }
            // A half rounds away from zero.
            "vavrg" => {
                let sum = self.b.int(IntOp::Add, &[a, b]);
                let parts = [self.b.int_with(IntOp::Add, sum, 1), self.b.int_with(right, sum, 63)];
                let biased = self.b.int(IntOp::Add, &parts);
                self.b.int_with(right, biased, 1)
            }
            "vset" => {
                let holds = self.relation(inst, Type::S64, [a, b])?;
                let one = self.b.constant(1, Class::B64);
                self.or_zero(holds, one)
            }
            _ => {
                let (limit, bound) =
                    if inst.has(Q::Clamp) { (IntOp::Min(Sign::Unsigned), 32) } else { (IntOp::And, 31) };
                let count = self.b.int_with(limit, b, bound);
                let count = self.resize(count, Class::B32, Sign::Unsigned);
                let shifted = self.b.int(if name == "vshl" { IntOp::ShiftLeft } else { right }, &[a, count]);
                self.field(shifted, 0, 34, Sign::Signed)
            }
        };
        Ok(if inst.has(Q::Sat) { self.clamp(value, 64, Sign::Signed, to_bits, to_sign) } else { value })
    }

    fn video_multiply(&mut self, inst: Instruction, [a, b, c]: [Reg; 3], has_signed_factor: bool) -> Reg {
        let is_negated = |index| matches!(inst.operands().at(index), Operand::Name(name) if name.negated);
        let negates_product = is_negated(1) != is_negated(2);
        let negates_c = is_negated(3);
        let sign = if has_signed_factor || negates_product || negates_c { Sign::Signed } else { Sign::Unsigned };
        let mut product = self.b.int(IntOp::Mul, &[a, b]);
        // Only an unsigned product can reach the sign bit, and that much saturates anyway.
        if inst.has(Q::Sat) && !has_signed_factor {
            product = self.b.int_with(IntOp::Min(Sign::Unsigned), product, 1 << 62);
        }
        let [product, c] = [(product, negates_product), (c, negates_c && !negates_product)]
            .map(|(value, inverts)| if inverts { self.b.not(value) } else { value });
        let c = self.resize(c, Class::B64, sign);
        let sum = self.b.int(IntOp::Add, &[product, c]);
        let sum = self.b.int_with(IntOp::Add, sum, (inst.has(Q::Po) || negates_product || negates_c).into());
        let scaled =
            self.b.int_with(IntOp::ShiftRight(sign), sum, lookup(inst, &[(Q::Shr7, 7), (Q::Shr15, 15)]).unwrap_or(0));
        if inst.has(Q::Sat) { self.clamp(scaled, 64, Sign::Signed, 32, sign) } else { scaled }
    }
}
