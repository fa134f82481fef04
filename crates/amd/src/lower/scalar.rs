//! The scalar unit's arithmetic, and its condition code.

use lanescope_ir::{Class, InstKind, IntOp, Op, Reg, Sign};

use super::function::Lowering;
use super::values::{Value, sign};
use crate::Instruction;
use crate::instruction::{EXEC, Operand, SCC};
use crate::masks::truth_table;
use crate::table::{Family, Kind, Type};

/// After these the condition code says whether the result is not 0.
const TESTED: [&str; 8] = ["lshl", "lshr", "ashr", "bfe", "bcnt0", "bcnt1", "abs", "absdiff"];
const SHADER_CYCLES: i64 = 29;
const GET_DOORBELL: i64 = 128;
const GET_REAL_TIME: i64 = 131;

impl Lowering<'_, '_> {
    pub fn scalar(&mut self, it: &Instruction) -> Option<()> {
        let stem = it.stem();
        let ty = it.opcode.result;
        let condition = self.registers[usize::from(SCC)];
        if matches!(stem, "setpc" | "swappc") {
            return self.jump(it);
        }
        if it.opcode.family == Family::Sopc || stem.starts_with("cmpk") {
            let operands = self.read_all(&it.sources);
            let holds = self.compare(stem, ty, &operands)?;
            self.set_condition(holds);
            return Some(());
        }
        let Some(result) = it.results.first() else { return self.control(it) };
        if let Some(table) = truth_table(stem) {
            return self.bitwise_words(it, table);
        }
        match stem {
            "mov" | "movk" => self.copy(result, &it.sources[0]),
            "movrels" | "movreld" => self.move_relative(it)?,
            "cselect" | "cmov" | "cmovk" => {
                let condition = self.bit(condition);
                let otherwise = it.sources.get(1).unwrap_or(result);
                let chosen: Vec<_> = (0..ty.words())
                    .map(|index| self.select_word(condition, [&it.sources[0], otherwise], index))
                    .collect();
                self.set(result, chosen);
            }
            "add" | "sub" | "addc" | "subb" if ty.kind == Kind::Unsigned => {
                let op = if stem.starts_with("add") { IntOp::Add } else { IntOp::Sub };
                let operands = [0, 1].map(|index| self.get(&it.sources[index], 0));
                let carry = (stem.len() == 4).then(|| self.bit(condition));
                let (sum, carry) = self.add_with_carry(op, operands, carry);
                self.write(result, sum);
                self.set_condition(carry);
            }
            _ => {
                let accumulator = matches!(stem, "addk" | "mulk" | "bitset0" | "bitset1").then_some(*result);
                let operands =
                    self.read_all(&accumulator.into_iter().chain(it.sources.iter().copied()).collect::<Vec<_>>());
                let value = self.integer(it, &operands).or_else(|| self.machine_state(it))?;
                self.write(result, value);
                self.condition_after(it, &operands, value).into_iter().for_each(|holds| self.set_condition(holds));
            }
        }
        Some(())
    }

    pub fn copy(&mut self, result: &Operand, source: &Operand) {
        let values: Vec<_> = (0..result.ty.words()).map(|index| self.get(source, index)).collect();
        self.set(result, values);
    }

    fn set_condition(&mut self, holds: Reg) {
        let zero = self.number(0);
        let word = self.choose(holds, 1, zero);
        self.writes.push((SCC, Value::Known(word, Some(holds))));
    }

    fn select_word(&mut self, condition: Reg, choices: [&Operand; 2], index: u16) -> Value {
        let choices = choices.map(|choice| self.get(choice, index));
        let words = choices.map(|it| self.word(it));
        let bits = choices.map(|it| self.bit(it));
        Value::Known(self.select(condition, words[0], words[1]), Some(self.select(condition, bits[0], bits[1])))
    }

    /// Works on each word as a number and as a mask, since nothing tells which it is.
    fn bitwise_words(&mut self, it: &Instruction, table: u8) -> Option<()> {
        let exec = Operand::register(EXEC, it.opcode.result);
        let stem = it.stem();
        let operands = [&it.sources[0], it.sources.get(1).unwrap_or(&exec)];
        let mut values = Vec::new();
        let mut union = self.number(0);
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
        let mut after = self.knowledge;
        after.iter_mut().for_each(|knowledge| knowledge.pass(it));
        let is_masked =
            exec.ty == Type::WORD && table == 8 && operands.iter().any(|operand| operand.place == exec.place);
        let bit = self.bit(values[0]);
        let is_decisive =
            after.is_some_and(|after| after.is_unanimous(it.results[0].place)) || is_masked && self.is_decisive(bit);
        let holds = if is_decisive && !stem.ends_with("exec") { bit } else { self.equals(union, 0, true) };
        self.set_condition(holds);
        if stem.ends_with("saveexec") {
            self.copy(&it.results[0], &exec);
        } else {
            self.set(&it.results[0], values.clone());
        }
        if stem.ends_with("exec") {
            self.set(&exec, values);
        }
        Some(())
    }

    fn condition_after(&mut self, it: &Instruction, operands: &[Reg], result: Reg) -> Option<Reg> {
        Some(match (it.stem(), operands) {
            (stem, _) if TESTED.contains(&stem) => self.equals(result, 0, true),
            ("min", &[a, b]) | ("max", &[b, a]) => self.less(a, b, sign(it.opcode.result)),
            (stem @ ("add" | "addk" | "sub"), &[a, b]) => {
                let b = if stem == "sub" { self.not(b) } else { b };
                let zero = self.number(0);
                let [from_a, from_b] = [a, b].map(|operand| self.int(IntOp::Xor, operand, result));
                let overflow = self.int(IntOp::And, from_a, from_b);
                self.less(overflow, zero, Sign::Signed)
            }
            (stem, &[a, b]) if stem.ends_with("_add") => {
                let lost = self.with(IntOp::ShiftRight(Sign::Unsigned), a, 32 - u64::from(stem.as_bytes()[4] - b'0'));
                let is_lost = self.equals(lost, 0, true);
                let carries = self.less(result, b, Sign::Unsigned);
                self.int(IntOp::Or, is_lost, carries)
            }
            _ => return None,
        })
    }

    fn machine_state(&mut self, it: &Instruction) -> Option<Reg> {
        Some(match (it.stem(), it.immediate) {
            ("getpc", _) => self.b.constant(self.linker.base + it.end(), Class::B64),
            ("getreg", field) if field & 63 == SHADER_CYCLES => {
                let steps = self.b.produce(InstKind::Clock, Class::B64, &[]);
                let low = self.compute(Op::LowWord, &[steps]);
                self.field(low, field as u64 >> 6 & 31, (field as u64 >> 11 & 31) + 1, Sign::Unsigned)
            }
            // This clock runs at 100 MHz.
            ("sendmsg_rtn", GET_REAL_TIME) if it.opcode.result.bits == 64 => {
                let nanoseconds = self.b.produce(InstKind::Timer, Class::B64, &[]);
                self.with(IntOp::Div(Sign::Unsigned), nanoseconds, 10)
            }
            ("sendmsg_rtn", GET_DOORBELL) if it.opcode.result.bits == 32 => self.number(0),
            _ => return None,
        })
    }
}
