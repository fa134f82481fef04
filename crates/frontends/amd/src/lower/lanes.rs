//! Cross-lane instructions: lane reads and writes, permutes, DPP and swizzles.

use lanescope_ir::IntOp::{self, Add, And, Or, ShiftRight, Xor};
use lanescope_ir::Sign::Unsigned;
use lanescope_ir::{Collective, Reg};

use super::function::Lowering;
use crate::Instruction;
use crate::instruction::{Dpp, EXEC, Operand};
use crate::table::Type;

impl Lowering<'_, '_> {
    fn shuffle(&mut self, value: Reg, lane: Reg) -> Reg {
        self.collective(Collective::Shuffle, &[value, lane])
    }

    fn exec(&mut self) -> Reg {
        self.get_word(&Operand::register(EXEC, Type::WORD), 0)
    }

    /// Bit number `index` of `word`.
    fn has_bit(&mut self, word: Reg, index: Reg) -> Reg {
        let bit = self.table_entry(word, index, 1);
        self.equals(bit, 0, true)
    }

    /// Entry number `index` of a `table` whose entries are `bits` wide.
    fn table_entry(&mut self, table: Reg, index: Reg, bits: u64) -> Reg {
        let first = self.int_imm(IntOp::Mul, index, bits);
        let shifted = self.int(ShiftRight(Unsigned), table, first);
        self.int_imm(And, shifted, (1 << bits) - 1)
    }

    /// Picks a lane in this lane's aligned segment of `size` lanes. `position` maps this lane's position in the segment
    /// to that of the source.
    fn lane_in_segment(&mut self, size: u64, position: impl FnOnce(&mut Self, Reg) -> Reg) -> Reg {
        let lane = self.lane();
        let first = self.int_imm(And, lane, !(size - 1));
        let own = self.int_imm(And, lane, size - 1);
        let position = position(self, own);
        self.int(Add, first, position)
    }

    fn lane_from_table(&mut self, size: u64, table: u64) -> Reg {
        let table = self.const_u32(table);
        self.lane_in_segment(size, |this, own| this.table_entry(table, own, size.ilog2().into()))
    }

    /// Reads `value` from `lane`. If that lane is invalid, or inactive without `reads_inactive`, the result is 0 with
    /// `zeroes_missing`, and otherwise this thread is disabled for the instruction.
    fn fetch(&mut self, value: Reg, lane: Reg, mut is_valid: Reg, reads_inactive: bool, zeroes_missing: bool) -> Reg {
        let lane = self.int_imm(And, lane, 31);
        let exec = self.exec();
        let zero = self.const_u32(0);
        if !reads_inactive {
            let is_active = self.has_bit(exec, lane);
            is_valid = self.int(And, is_valid, is_active);
        }
        if !zeroes_missing {
            self.enabled = self.int(And, self.enabled, is_valid);
        }
        let fetched = self.shuffle(value, lane);
        self.select(is_valid, fetched, zero)
    }

    pub fn cross_lanes(&mut self, inst: &Instruction) -> Option<()> {
        let result = &inst.results[0];
        let words = inst.sources.iter().map(|source| self.get_word(source, 0)).collect::<Vec<_>>();
        let value = match (inst.stem(), &words[..]) {
            ("readfirstlane", &[value]) if self.is_uniform(value) && self.b.constant_value(self.enabled) == Some(1) => {
                value
            }
            ("readfirstlane", &[value]) => {
                let exec = self.exec();
                let reversed = self.unary(IntOp::ReverseBits, exec);
                let first = self.unary(IntOp::LeadingZeros, reversed);
                self.shuffle(value, first)
            }
            ("readlane", &[value, lane]) => self.shuffle(value, lane),
            ("writelane", &[value, lane]) => {
                let own = self.lane();
                let lane = self.int_imm(And, lane, 31);
                let old = self.get_word(result, 0);
                let distance = self.int(Xor, own, lane);
                let is_selected = self.equals(distance, 0, false);
                self.enabled = self.const_bool(true);
                self.select(is_selected, value, old)
            }
            (stem, &[value, low, high]) => {
                let lane = self.lane_in_segment(16, |this, own| {
                    let eight = this.const_u32(8);
                    let index = this.int_imm(And, own, 7);
                    let is_low = this.less(own, eight, Unsigned);
                    let table = this.select(is_low, low, high);
                    this.table_entry(table, index, 4)
                });
                let lane = self.int_imm(Xor, lane, if stem == "permlanex16" { 16 } else { 0 });
                let is_valid = self.const_bool(true);
                self.fetch(value, lane, is_valid, inst.sources[0].is_high[0], inst.sources[1].is_high[0])
            }
            _ => return None,
        };
        self.write(result, value);
        Some(())
    }

    pub fn dpp_source(&mut self, dpp: Dpp, source: &Operand) -> Option<Reg> {
        let value = self.get_word(source, 0);
        let lane = self.lane();
        let mut is_valid = self.const_bool(true);
        let (control, enabled, zeroes_missing, reads_inactive) = match dpp {
            Dpp::Dpp16 { control, enabled, zeroes_missing, reads_inactive } => {
                (u64::from(control), enabled, zeroes_missing, reads_inactive)
            }
            Dpp::Dpp8 { lanes, reads_inactive } => {
                let from = self.lane_from_table(8, lanes.into());
                return Some(self.fetch(value, from, is_valid, reads_inactive, true));
            }
        };
        let amount = control & 15;
        let sixteen = self.const_u32(16);
        let from = match control {
            // quad_perm
            ..=0xff => self.lane_from_table(4, control),
            // row_shl and row_shr
            0x101..=0x11f => self.lane_in_segment(16, |this, own| {
                let position = this.int_imm(if control < 0x110 { Add } else { IntOp::Sub }, own, amount);
                is_valid = this.less(position, sixteen, Unsigned);
                position
            }),
            // row_ror
            0x121..0x130 => self.lane_in_segment(16, |this, own| {
                let position = this.int_imm(IntOp::Sub, own, amount);
                this.int_imm(And, position, 15)
            }),
            // row_mirror and row_half_mirror
            0x140 | 0x141 => self.int_imm(Xor, lane, 15 >> amount),
            // row_share
            0x150..0x160 => self.lane_in_segment(16, |this, _| this.const_u32(amount)),
            // row_xmask
            0x160..0x170 => self.int_imm(Xor, lane, amount),
            _ => return None,
        };
        let is_written = |lane: &u32| enabled >> (4 + lane / 16) & enabled >> (lane / 4 % 4) & 1 != 0;
        let written = self.const_u32((0..32).filter(is_written).map(|lane| 1 << lane).sum());
        let is_written = self.bit(written.into());
        self.enabled = self.int(And, self.enabled, is_written);
        Some(self.fetch(value, from, is_valid, reads_inactive, zeroes_missing))
    }

    /// Lowers `ds_bpermute` and `ds_swizzle`, which use the crossbar of LDS and access no memory.
    pub fn ds_permute(&mut self, inst: &Instruction) -> Option<()> {
        let words = self.read_all(&inst.sources);
        let pattern = inst.immediate as u64;
        let (value, lane) = match (inst.stem(), &words[..]) {
            ("bpermute", &[address, value]) => {
                let address = self.int_imm(Add, address, pattern);
                (value, self.int_imm(ShiftRight(Unsigned), address, 2))
            }
            ("swizzle", &[value]) if pattern >> 8 == 0x80 => (value, self.lane_from_table(4, pattern & 0xff)),
            ("swizzle", &[value]) if pattern >> 15 == 0 => {
                let lane = self.lane();
                (
                    value,
                    [(And, 0), (Or, 5), (Xor, 10)]
                        .into_iter()
                        .fold(lane, |lane, (op, first)| self.int_imm(op, lane, pattern >> first & 31)),
                )
            }
            _ => return None,
        };
        let is_valid = self.const_bool(true);
        let fetched = self.fetch(value, lane, is_valid, false, true);
        self.write(&inst.results[0], fetched);
        Some(())
    }
}
