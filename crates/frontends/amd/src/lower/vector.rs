//! The vector unit: which operands an instruction takes, and where its results go.

use lanescope_ir::{Class, IntOp, Op, Reg, Sign, WordOp};

use super::float::format;
use super::function::Lowering;
use super::values::{Value, sign};
use crate::Instruction;
use crate::instruction::{Location, M0, Operand, REGISTERS, V0, VCC};
use crate::table::{Family, Kind, Type};

/// The longest array that compilers keep in registers.
const MAX_INDEXED: u16 = 32;

impl Lowering<'_, '_> {
    pub fn vector(&mut self, inst: &Instruction) -> Option<()> {
        let Some(dpp) = inst.dpp else { return self.vector_without_dpp(inst) };
        // The value from the other lane is kept in a register that no instruction can name.
        const SPARE: u16 = V0 - 1;
        self.registers[usize::from(SPARE)] =
            self.dpp_source(dpp, inst.sources.first().filter(|source| source.ty.words() == 1)?)?.into();
        let mut plain = inst.clone();
        plain.sources[0].location = Location::Register(SPARE);
        self.vector_without_dpp(&plain)
    }

    fn vector_without_dpp(&mut self, inst: &Instruction) -> Option<()> {
        let stem = inst.stem();
        let ty = inst.opcode.result;
        let sources = &inst.sources[..];
        let Some(result) = inst.results.first() else { return Some(()) };
        match stem {
            _ if inst.opcode.family == Family::Vopc => {
                let operands = self.read_all(sources);
                let holds = self.compare(stem, ty, &operands)?;
                self.write_mask(result, holds);
            }
            "mov" if ty.bits == 32 => self.copy(result, &sources[0]),
            "swap" => {
                self.copy(result, &sources[0]);
                self.copy(&sources[0], result);
            }
            "movrels" | "movreld" => self.move_relative(inst)?,
            "readlane" | "readfirstlane" | "writelane" | "permlane16" | "permlanex16" => self.cross_lanes(inst)?,
            "cndmask" => {
                let condition = self.get_bit(&sources[2]);
                let choices = self.read_all(&sources[..2]);
                let chosen = self.select(condition, choices[1], choices[0]);
                self.write(result, chosen);
            }
            _ if stem.contains("_co") && !inst.clamps => {
                let order = if stem.starts_with("subrev") { [1, 0] } else { [0, 1] };
                let operands = order.map(|index| self.get(&sources[index], 0));
                let carry = sources.get(2).map(|source| self.get_bit(source));
                let (sum, carry) =
                    self.add_with_carry(if stem.starts_with("add") { IntOp::Add } else { IntOp::Sub }, operands, carry);
                self.write(result, sum);
                self.write_mask(&inst.results[1], carry);
            }
            "mad" if ty.bits == 64 => self.mad_64(inst),
            "dot4" | "dot8" => {
                let sum = self.dot_product(inst);
                self.write(result, sum);
            }
            "div_scale" => {
                let operands = self.read_all(sources).try_into().ok()?;
                let (scaled, flag) = self.div_scale(operands, format(ty));
                self.write(result, scaled);
                self.write_mask(&inst.results[1], flag);
            }
            _ if stem.starts_with("pk_") && inst.opcode.family == Family::Vop3p => {
                let [low, high] = [0, 1].map(|half| self.arithmetic(inst, half));
                let packed = self.insert_half(low?, high?, true);
                self.write(result, packed);
            }
            _ => {
                let value = self.arithmetic(inst, 0).filter(|_| !stem.starts_with("pk_"))?;
                let half = Operand { ty, is_high: [stem == "fma_mixhi"; 2], ..*result };
                self.write(if stem.starts_with("fma_mix") { &half } else { result }, value);
                self.note_float_result(inst);
            }
        }
        Some(())
    }

    fn arithmetic(&mut self, inst: &Instruction, half: usize) -> Option<Reg> {
        let operands = inst.sources.iter().chain(inst.results.first().filter(|_| inst.stem() == "fmac"));
        let operands: Vec<_> = operands.map(|operand| self.read_half(operand, half)).collect();
        let is_float = inst.opcode.result.kind == Kind::Float || inst.opcode.source.kind == Kind::Float;
        if is_float { self.float_arithmetic(inst, &operands) } else { self.integer(inst, &operands) }
    }

    /// The dot product of four bytes or eight nibbles. A source's `neg` modifier says that its elements are signed.
    fn dot_product(&mut self, inst: &Instruction) -> Reg {
        const HIGH_NIBBLES: u64 = 0xf0f0_f0f0;
        let [a, b, addend] = [0, 1, 2].map(|index| self.get_word(&inst.sources[index], 0));
        let result_sign = sign(inst.opcode.result);
        let signs = [0, 1].map(|index| if inst.sources[index].is_negated[0] { result_sign } else { Sign::Unsigned });
        let dot = Op::Word(WordOp::DotBytes(signs[0], signs[1]));
        let zero = self.const_u32(0);
        let products = match inst.stem() {
            "dot4" if !inst.clamps => return self.compute(dot, &[a, b, addend]),
            "dot4" => self.compute(dot, &[a, b, zero]),
            _ => {
                // A nibble at the top of a byte has the right sign, and 16 times its value.
                let scaled = [0, 4].into_iter().fold(zero, |sum, shift| {
                    let [a, b] = [a, b].map(|word| {
                        let shifted = self.int_imm(IntOp::ShiftLeft, word, shift);
                        self.int_imm(IntOp::And, shifted, HIGH_NIBBLES)
                    });
                    self.compute(dot, &[a, b, sum])
                });
                self.int_imm(IntOp::ShiftRight(Sign::Signed), scaled, 8)
            }
        };
        let add =
            if inst.clamps { Op::Word(WordOp::SaturatingAdd(result_sign)) } else { Op::Int(IntOp::Add, Class::B32) };
        self.compute(add, &[products, addend])
    }

    /// Lowers `v_mad_u64_u32` and `v_mad_i64_i32`. Compilers also use them for the low word alone, with garbage in the
    /// addend's high word, so the low word is computed separately.
    fn mad_64(&mut self, inst: &Instruction) {
        let operands = self.read_all(&inst.sources);
        let addend = self.get_word(&inst.sources[2], 0);
        let sign = sign(inst.opcode.result);
        let low = self.compute(Op::Int(IntOp::MulAdd, Class::B32), &[operands[0], operands[1], addend]);
        let whole = self.compute(Op::WideMulAdd(sign), &operands);
        let halves = self.split(whole, Some(low));
        self.set(&inst.results[0], halves);
        // The carry is the 65th bit of the sum.
        let zero = self.b.constant(0, Class::B64);
        let wraps = self.less(whole, operands[2], Sign::Unsigned);
        let product = self.int(IntOp::Sub, whole, operands[2]);
        let signs = self.int(IntOp::Xor, product, operands[2]);
        let extension = if sign == Sign::Signed { self.less(signs, zero, sign) } else { self.const_bool(false) };
        let carry = self.int(IntOp::Xor, wraps, extension);
        self.write_mask(&inst.results[1], carry);
    }

    /// Reads or writes the register that lies `m0` beyond the one that is named.
    pub fn move_relative(&mut self, inst: &Instruction) -> Option<()> {
        let result = &inst.results[0];
        let source = &inst.sources[0];
        let is_read = inst.stem() == "movrels";
        let first = if is_read { source } else { result }.registers().next().filter(|_| result.ty.words() == 1)?;
        let end = (first + MAX_INDEXED).min(if first < V0 { VCC } else { REGISTERS as u16 });
        let index = self.get_word(&Operand::register(M0, Type::WORD), 0);
        let mut value = self.get_word(source, 0);
        for number in first..end {
            let element = Operand::register(number, Type::WORD);
            let is_selected = self.equals(index, (number - first).into(), false);
            let old = self.get_word(&element, 0);
            if is_read {
                value = self.select(is_selected, old, value);
            } else {
                let new = self.select(is_selected, value, old);
                self.set(&element, [Value::from(new)]);
            }
        }
        if is_read {
            self.write(result, value);
        }
        Some(())
    }
}
