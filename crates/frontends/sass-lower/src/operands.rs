//! Reads and writes an instruction's operands. Each function fails for a modifier that it gives no meaning to.

use lanescope_ir::{Class, IntOp, Reg, Sign};
use smallvec::SmallVec;

use crate::function::Lowering;
use crate::instruction::{Address, Operand, Place};
use crate::pairs::Addend;
use crate::registers::{Register, Slot};

pub type Words = SmallVec<[Reg; 4]>;

impl Lowering<'_> {
    /// The value of the register that is `index` after `register`.
    pub fn register(&mut self, register: Register, index: usize) -> Option<Reg> {
        match register.number {
            Some(number) => Some(self.get(Slot::of(register.file, u16::from(number) + index as u16)?)),
            None if register.is_predicate() => Some(self.const_bool(true)),
            None => Some(self.const_u32(0)),
        }
    }

    /// The first `count` words of an operand that has no modifiers.
    pub fn read_words(&mut self, operand: Operand, count: usize) -> Option<Words> {
        if operand != operand.bare() || operand.is_predicate() {
            return None;
        }
        match operand.place {
            Place::Register(register) => (0..count).map(|index| self.register(register, index)).collect(),
            Place::Immediate(value) => {
                Some((0..count).map(|index| self.const_u32(value.unbounded_shr(32 * index as u32))).collect())
            }
            Place::Constant { bank, address } => self.read_bank(bank, address, 4 * count as u32),
            Place::Memory(_) | Place::Name(_) => None,
        }
    }

    pub fn read(&mut self, operand: Operand) -> Option<Reg> {
        Some(self.read_words(operand, 1)?[0])
    }

    pub fn read_halves(&mut self, operand: Operand) -> Option<[Reg; 2]> {
        self.read_words(operand, 2)?[..].try_into().ok()
    }

    pub fn read_pair(&mut self, operand: Operand) -> Option<Reg> {
        let halves = self.read_halves(operand)?;
        Some(self.pair(halves))
    }

    /// Reads a word or a pair, as `class` says.
    pub fn read_as(&mut self, operand: Operand, class: Class) -> Option<Reg> {
        if class == Class::B64 { self.read_pair(operand) } else { self.read(operand) }
    }

    pub fn read_each<const N: usize>(&mut self, operands: [Operand; N], class: Class) -> Option<[Reg; N]> {
        let values = operands.into_iter().map(|operand| self.read_as(operand, class)).collect::<Option<Words>>()?;
        values[..].try_into().ok()
    }

    /// Reads a word that may be written with `~`.
    pub fn read_bits(&mut self, operand: Operand) -> Option<Reg> {
        let value = self.read(Operand { is_inverted: false, ..operand })?;
        Some(self.not_if(operand.is_inverted, value))
    }

    /// Reads a term of a sum, which may be written with `-` or, where a carry comes in, with `~`.
    pub fn read_addend(&mut self, operand: Operand, class: Class) -> Option<Addend> {
        let value = self.read_as(Operand { is_negated: false, is_inverted: false, ..operand }, class)?;
        Some(Addend { value, is_negated: operand.is_negated || operand.is_inverted })
    }

    /// Reads the byte or the half that a suffix such as `.B2` or `.H1` selects, and extends it.
    pub fn read_part(&mut self, operand: Operand, bits: u32, sign: Sign) -> Option<Reg> {
        let first = match operand.suffix {
            "" => 0,
            ".B1" => 8,
            ".B2" | ".H1" => 16,
            ".B3" => 24,
            _ => return None,
        };
        let word = self.read(operand.without_suffix())?;
        Some(self.extract(word, first, bits, sign))
    }

    pub fn read_predicate(&mut self, operand: Operand) -> Option<Reg> {
        let register = operand.register().filter(|register| register.is_predicate())?;
        let value = self.register(register, 0)?;
        Some(self.not_if(operand.is_inverted, value))
    }

    /// Reads a predicate that nvdisasm leaves out when it is the constant `default`.
    pub fn read_predicate_or(&mut self, operand: Option<Operand>, default: bool) -> Option<Reg> {
        match operand {
            Some(operand) => self.read_predicate(operand),
            None => Some(self.const_bool(default)),
        }
    }

    /// Writes consecutive registers.
    pub fn write_words(&mut self, operand: Operand, words: &[Reg]) -> Option<()> {
        let register = operand.register().filter(|_| operand == operand.bare())?;
        let Some(first) = register.number else { return Some(()) };
        for (number, &word) in (u16::from(first)..).zip(words) {
            let slot = Slot::of(register.file, number).filter(|slot| slot.class() == self.b.class(word))?;
            self.set(slot, word);
        }
        Some(())
    }

    /// Writes a predicate, a word or a pair, as the class of `value` says.
    pub fn write(&mut self, operand: Operand, value: Reg) -> Option<()> {
        if self.b.class(value) != Class::B64 {
            return self.write_words(operand, &[value]);
        }
        let halves = self.split(value);
        self.write_words(operand, &halves)
    }

    /// Writes what `value` computes, unless `operand` is missing or discards it.
    pub fn write_if_wanted(&mut self, operand: Option<Operand>, value: impl FnOnce(&mut Self) -> Reg) -> Option<()> {
        let Some(operand) = operand.filter(|operand| !operand.is_sink()) else { return Some(()) };
        let value = value(self);
        self.write(operand, value)
    }

    /// The sum of the registers in a 32-bit address. The base is first shifted left by `scale`.
    pub fn narrow_address(&mut self, address: Address, scale: u32) -> Option<Reg> {
        let mut sum = self.const_u32(0);
        for (register, scale) in [(address.base, scale), (address.uniform, 0)] {
            let Some(register) = register else { continue };
            let value = self.register(register, 0)?;
            let scaled = self.int_with(IntOp::ShiftLeft, value, scale.into());
            sum = self.int(IntOp::Add, sum, scaled);
        }
        Some(sum)
    }
}
