//! What reads or writes the registers of other lanes.

use lanescope_ir::IntOp::{self, Add, And, Or, ShiftRight, Xor};
use lanescope_ir::Sign::Unsigned;
use lanescope_ir::{Collective, Reg};

use super::function::Lowering;
use crate::Instruction;
use crate::instruction::{EXEC, Operand, Swizzle};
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
        let bit = self.entry(word, index, 1);
        self.equals(bit, 0, true)
    }

    /// Entry number `index` of a `table` that has so many `bits` for each.
    fn entry(&mut self, table: Reg, index: Reg, bits: u64) -> Reg {
        let first = self.with(IntOp::Mul, index, bits);
        let shifted = self.int(ShiftRight(Unsigned), table, first);
        self.with(And, shifted, (1 << bits) - 1)
    }

    /// The lane at `place` in this lane's group of `size`.
    fn in_group(&mut self, size: u64, place: impl FnOnce(&mut Self, Reg) -> Reg) -> Reg {
        let lane = self.lane();
        let first = self.with(And, lane, !(size - 1));
        let own = self.with(And, lane, size - 1);
        let place = place(self, own);
        self.int(Add, first, place)
    }

    fn by_table(&mut self, size: u64, table: u64) -> Reg {
        let table = self.number(table);
        self.in_group(size, |this, own| this.entry(table, own, size.ilog2().into()))
    }

    /// The `value` of `lane`, unless that is missing or inactive. Then it is 0, or else this thread is turned off.
    fn fetch(&mut self, value: Reg, lane: Reg, mut is_there: Reg, reads_inactive: bool, zeroes_missing: bool) -> Reg {
        let lane = self.with(And, lane, 31);
        let exec = self.exec();
        let zero = self.number(0);
        if !reads_inactive {
            let is_active = self.has_bit(exec, lane);
            is_there = self.int(And, is_there, is_active);
        }
        if !zeroes_missing {
            self.enabled = self.int(And, self.enabled, is_there);
        }
        let fetched = self.shuffle(value, lane);
        self.select(is_there, fetched, zero)
    }

    pub fn cross_lanes(&mut self, it: &Instruction) -> Option<()> {
        let result = &it.results[0];
        let words = it.sources.iter().map(|source| self.get_word(source, 0)).collect::<Vec<_>>();
        let value = match (it.stem(), &words[..]) {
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
                let lane = self.with(And, lane, 31);
                let old = self.get_word(result, 0);
                let distance = self.int(Xor, own, lane);
                let is_it = self.equals(distance, 0, false);
                self.enabled = self.truth(true);
                self.select(is_it, value, old)
            }
            (stem, &[value, low, high]) => {
                let lane = self.in_group(16, |this, own| {
                    let eight = this.number(8);
                    let index = this.with(And, own, 7);
                    let is_low = this.less(own, eight, Unsigned);
                    let table = this.select(is_low, low, high);
                    this.entry(table, index, 4)
                });
                let lane = self.with(Xor, lane, if stem == "permlanex16" { 16 } else { 0 });
                let yes = self.truth(true);
                self.fetch(value, lane, yes, it.sources[0].is_high[0], it.sources[1].is_high[0])
            }
            _ => return None,
        };
        self.write(result, value);
        Some(())
    }

    pub fn swizzled(&mut self, swizzle: Swizzle, source: &Operand) -> Option<Reg> {
        let value = self.get_word(source, 0);
        let lane = self.lane();
        let mut is_there = self.truth(true);
        let (control, enabled, zeroes_missing, reads_inactive) = match swizzle {
            Swizzle::Rows { control, enabled, zeroes_missing, reads_inactive } => {
                (u64::from(control), enabled, zeroes_missing, reads_inactive)
            }
            Swizzle::Eights { lanes, reads_inactive } => {
                let from = self.by_table(8, lanes.into());
                return Some(self.fetch(value, from, is_there, reads_inactive, true));
            }
        };
        let amount = control & 15;
        let sixteen = self.number(16);
        let from = match control {
            ..=0xff => self.by_table(4, control),
            0x101..=0x11f => self.in_group(16, |this, own| {
                let place = this.with(if control < 0x110 { Add } else { IntOp::Sub }, own, amount);
                is_there = this.less(place, sixteen, Unsigned);
                place
            }),
            0x121..0x130 => self.in_group(16, |this, own| {
                let place = this.with(IntOp::Sub, own, amount);
                this.with(And, place, 15)
            }),
            0x140 | 0x141 => self.with(Xor, lane, 15 >> amount),
            0x150..0x160 => self.in_group(16, |this, _| this.number(amount)),
            0x160..0x170 => self.with(Xor, lane, amount),
            _ => return None,
        };
        let is_written = |lane: &u32| enabled >> (4 + lane / 16) & enabled >> (lane / 4 % 4) & 1 != 0;
        let written = self.number((0..32).filter(is_written).map(|lane| 1 << lane).sum());
        let is_written = self.bit(written.into());
        self.enabled = self.int(And, self.enabled, is_written);
        Some(self.fetch(value, from, is_there, reads_inactive, zeroes_missing))
    }

    /// These go through the crossbar of shared memory, and do not touch it.
    pub fn exchange(&mut self, it: &Instruction) -> Option<()> {
        let words = self.read_all(&it.sources);
        let pattern = it.immediate as u64;
        let (value, lane) = match (it.stem(), &words[..]) {
            ("bpermute", &[address, value]) => {
                let address = self.with(Add, address, pattern);
                (value, self.with(ShiftRight(Unsigned), address, 2))
            }
            ("swizzle", &[value]) if pattern >> 8 == 0x80 => (value, self.by_table(4, pattern & 0xff)),
            ("swizzle", &[value]) if pattern >> 15 == 0 => {
                let lane = self.lane();
                (
                    value,
                    [(And, 0), (Or, 5), (Xor, 10)]
                        .into_iter()
                        .fold(lane, |lane, (op, first)| self.with(op, lane, pattern >> first & 31)),
                )
            }
            _ => return None,
        };
        let yes = self.truth(true);
        let fetched = self.fetch(value, lane, yes, false, true);
        self.write(&it.results[0], fetched);
        Some(())
    }
}
