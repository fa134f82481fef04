//! The scalar unit's arithmetic, and its condition code.

use lanescope_ir::{Class, InstKind, IntOp, Op, Reg, Sign};

use super::function::Lowering;
use super::values::{Value, sign};
use crate::Instruction;
use crate::instruction::{EXEC, Operand, SCC};
use crate::masks::{truth, truth_table};
use crate::table::{Family, Kind, Type};

/// Instructions that set SCC to whether their result is not 0.
const SETS_SCC_IF_NONZERO: [&str; 8] = ["lshl", "lshr", "ashr", "bfe", "bcnt0", "bcnt1", "abs", "absdiff"];
const HW_REG_SHADER_CYCLES: i64 = 29;
const MSG_RTN_GET_DOORBELL: i64 = 128;
const MSG_RTN_GET_REALTIME: i64 = 131;

impl Lowering<'_, '_> {
    pub fn scalar(&mut self, inst: &Instruction) -> Option<()> {
        let stem = inst.stem();
        let ty = inst.opcode.result;
        let condition = self.registers[usize::from(SCC)];
        if matches!(stem, "setpc" | "swappc") {
            return self.jump(inst);
        }
        if inst.opcode.family == Family::Sopc || stem.starts_with("cmpk") {
            let operands = self.read_all(&inst.sources);
            let holds = self.compare(stem, ty, &operands)?;
            self.set_scc(holds);
            return Some(());
        }
        let Some(result) = inst.results.first() else { return self.control(inst) };
        if let Some(table) = truth_table(stem) {
            return self.bitwise_words(inst, table);
        }
        match stem {
            "mov" | "movk" => self.copy(result, &inst.sources[0]),
            "movrels" | "movreld" => self.move_relative(inst)?,
            "cselect" | "cmov" | "cmovk" => {
                let condition = self.bit(condition);
                let otherwise = inst.sources.get(1).unwrap_or(result);
                let chosen: Vec<_> = (0..ty.words())
                    .map(|index| self.select_word(condition, [&inst.sources[0], otherwise], index))
                    .collect();
                self.set(result, chosen);
            }
            "add" | "sub" | "addc" | "subb" if ty.kind == Kind::Unsigned => {
                let op = if stem.starts_with("add") { IntOp::Add } else { IntOp::Sub };
                let operands = [0, 1].map(|index| self.get(&inst.sources[index], 0));
                let carry = (stem.len() == 4).then(|| self.bit(condition));
                let (sum, carry) = self.add_with_carry(op, operands, carry);
                self.write(result, sum);
                self.set_scc(carry);
            }
            _ => {
                let accumulator = matches!(stem, "addk" | "mulk" | "bitset0" | "bitset1").then_some(*result);
                let operands =
                    self.read_all(&accumulator.into_iter().chain(inst.sources.iter().copied()).collect::<Vec<_>>());
                let value = self.integer(inst, &operands).or_else(|| self.machine_state(inst))?;
                self.write(result, value);
                self.scc_after(inst, &operands, value).into_iter().for_each(|holds| self.set_scc(holds));
            }
        }
        Some(())
    }

    pub fn copy(&mut self, result: &Operand, source: &Operand) {
        let values: Vec<_> = (0..result.ty.words()).map(|index| self.get(source, index)).collect();
        self.set(result, values);
    }

    fn set_scc(&mut self, holds: Reg) {
        let zero = self.const_u32(0);
        let word = self.select_imm(holds, 1, zero);
        self.writes.push((SCC, Value::Known(word, Some(holds))));
    }

    fn select_word(&mut self, condition: Reg, choices: [&Operand; 2], index: u16) -> Value {
        let choices = choices.map(|choice| self.get(choice, index));
        let words = choices.map(|value| self.word(value));
        let bits = choices.map(|value| self.bit(value));
        Value::Known(self.select(condition, words[0], words[1]), Some(self.select(condition, bits[0], bits[1])))
    }

    /// Lowers a bitwise instruction both on whole words and on the thread's own bit, since the code does not say
    /// whether the operands are numbers or lane masks.
    fn bitwise_words(&mut self, inst: &Instruction, table: u8) -> Option<()> {
        let exec = Operand::register(EXEC, inst.opcode.result);
        let stem = inst.stem();
        let operands = [&inst.sources[0], inst.sources.get(1).unwrap_or(&exec)];
        let mut values = Vec::new();
        let mut union = self.const_u32(0);
        for index in 0..exec.ty.words() {
            let pair = operands.map(|operand| self.get(operand, index));
            let words = pair.map(|value| self.word(value));
            let bits = if index == 0 {
                operands.map(|operand| self.get_bit(operand))
            } else {
                pair.map(|value| self.bit(value))
            };
            let word = self.bitwise(table, words);
            union = self.int(IntOp::Or, union, word);
            values.push(Value::Known(word, Some(self.bitwise(table, bits))));
        }
        let mut after = self.mask_state;
        after.iter_mut().for_each(|mask_state| mask_state.apply(inst));
        let is_masked = exec.ty == Type::WORD
            && table == truth::AND
            && operands.iter().any(|operand| operand.location == exec.location);
        let bit = self.bit(values[0]);
        let is_decisive = after.is_some_and(|after| after.bit_decides_zero(inst.results[0].location))
            || is_masked && self.is_decisive(bit);
        let holds = if is_decisive && !stem.ends_with("exec") { bit } else { self.equals(union, 0, true) };
        self.set_scc(holds);
        if stem.ends_with("saveexec") {
            self.copy(&inst.results[0], &exec);
        } else {
            self.set(&inst.results[0], values.clone());
        }
        if stem.ends_with("exec") {
            self.set(&exec, values);
        }
        Some(())
    }

    fn scc_after(&mut self, inst: &Instruction, operands: &[Reg], result: Reg) -> Option<Reg> {
        Some(match (inst.stem(), operands) {
            (stem, _) if SETS_SCC_IF_NONZERO.contains(&stem) => self.equals(result, 0, true),
            ("min", &[a, b]) | ("max", &[b, a]) => self.less(a, b, sign(inst.opcode.result)),
            (stem @ ("add" | "addk" | "sub"), &[a, b]) => {
                let b = if stem == "sub" { self.not(b) } else { b };
                let zero = self.const_u32(0);
                let [from_a, from_b] = [a, b].map(|operand| self.int(IntOp::Xor, operand, result));
                let overflow = self.int(IntOp::And, from_a, from_b);
                self.less(overflow, zero, Sign::Signed)
            }
            (stem, &[a, b]) if stem.ends_with("_add") => {
                let lost =
                    self.int_imm(IntOp::ShiftRight(Sign::Unsigned), a, 32 - u64::from(stem.as_bytes()[4] - b'0'));
                let is_lost = self.equals(lost, 0, true);
                let carries = self.less(result, b, Sign::Unsigned);
                self.int(IntOp::Or, is_lost, carries)
            }
            _ => return None,
        })
    }

    fn machine_state(&mut self, inst: &Instruction) -> Option<Reg> {
        Some(match (inst.stem(), inst.immediate) {
            ("getpc", _) => self.b.constant(self.linker.base + inst.end(), Class::B64),
            ("getreg", field) if field & 63 == HW_REG_SHADER_CYCLES => {
                let clock = self.b.produce(InstKind::Clock, Class::B64, &[]);
                let low = self.compute(Op::LowWord, &[clock]);
                self.extract_bits(low, field as u64 >> 6 & 31, (field as u64 >> 11 & 31) + 1, Sign::Unsigned)
            }
            // The real-time counter runs at 100 MHz.
            ("sendmsg_rtn", MSG_RTN_GET_REALTIME) if inst.opcode.result.bits == 64 => {
                let nanoseconds = self.b.produce(InstKind::Timer, Class::B64, &[]);
                self.int_imm(IntOp::Div(Sign::Unsigned), nanoseconds, 10)
            }
            ("sendmsg_rtn", MSG_RTN_GET_DOORBELL) if inst.opcode.result.bits == 32 => self.const_u32(0),
            _ => return None,
        })
    }
}
