//! Loads, stores and atomics. A wide access goes word by word, since it need not be aligned to its size.

use lanescope_ir::address::PARAMETER_WINDOW;
use lanescope_ir::{Access, AtomicOp, Class, Input, InstKind, IntOp, Reg, Scope, Sign, Space, Strength, Unit};

use super::float::format;
use super::function::Lowering;
use super::values::{Fact, Value, sign};
use crate::Instruction;
use crate::instruction::{Operand, Segment};
use crate::table::{Kind, Type};

#[derive(Clone, Copy)]
struct Address {
    space: Space,
    base: Reg,
    offset: i64,
    strength: Strength,
}

impl Address {
    fn access(self, extra_offset: u16, size: u16) -> Access {
        let Address { space, offset, strength, .. } = self;
        Access {
            space,
            unit: Unit::of_size(size.into()),
            offset: offset + i64::from(extra_offset),
            alignment: size.into(),
            strength,
        }
    }

    /// The size in bytes of each access that moves a `ty`. A strong 64-bit access stays whole, so that it cannot tear.
    fn access_size(self, ty: Type) -> u16 {
        if ty.bits == 64 && self.strength != Strength::Weak { 8 } else { ty.bits.min(32) / 8 }
    }
}

impl Lowering<'_, '_> {
    pub fn scalar_load(&mut self, inst: &Instruction) -> Option<()> {
        let Some(result) = inst.results.first() else { return self.control(inst) };
        let base = self.get_pair(&inst.sources[0], 0);
        let offset = self.get_word(&inst.sources[1], 0);
        let address = Address {
            space: Space::Global,
            base: self.offset_by(base, offset),
            offset: inst.immediate,
            strength: strength(inst),
        };
        let size = u64::from(self.linker.kernel.parameter_size());
        let in_parameters = self
            .b
            .constant_value(address.base)
            .map(|base| base.wrapping_add_signed(inst.immediate).wrapping_sub(PARAMETER_WINDOW));
        let values = match in_parameters.filter(|&start| start.saturating_add(u64::from(result.ty.bits / 8)) <= size) {
            Some(start) => (start as u32..)
                .step_by(4)
                .take(result.ty.words().into())
                .map(|offset| self.parameter(offset))
                .collect(),
            None => {
                self.enabled = self.const_bool(true);
                self.load(address, result.ty)
            }
        };
        self.set(result, values);
        Some(())
    }

    fn parameter(&mut self, offset: u32) -> Value {
        let word = self.b.input(Input::Parameter { offset, size: 4 }, Class::B32);
        self.facts.insert(word, Fact::Parameter(offset));
        word.into()
    }

    fn offset_by(&mut self, base: Reg, offset: Reg) -> Reg {
        let zero = self.const_u32(0);
        let wide = self.pair([offset.into(), zero.into()]);
        self.int(IntOp::Add, base, wide)
    }

    pub fn flat(&mut self, inst: &Instruction) -> Option<()> {
        let vector_address = inst.sources.first()?;
        let scalar_address = inst.sources.last()?;
        let (space, base) = match inst.segment? {
            Segment::Scratch => {
                let parts = self.read_all(&[*vector_address, *scalar_address]);
                (Space::Local, self.int(IntOp::Add, parts[0], parts[1]))
            }
            Segment::Flat => (Space::Generic, self.get_pair(vector_address, 0)),
            Segment::Global if vector_address.ty.bits == 64 => (Space::Global, self.get_pair(vector_address, 0)),
            Segment::Global => {
                let base = self.get_pair(scalar_address, 0);
                let offset = self.get_word(vector_address, 0);
                (Space::Global, self.offset_by(base, offset))
            }
        };
        let address = Address { space, base, offset: inst.immediate, strength: strength(inst) };
        let words = inst.opcode.result.words();
        let data = &inst.sources[1];
        self.memory_access(inst, inst.stem().trim_start_matches("atomic_"), address, [(data, 0), (data, words)])
    }

    pub fn lds(&mut self, inst: &Instruction) -> Option<()> {
        let stem = inst.stem().trim_end_matches("_rtn");
        let ty = inst.opcode.result;
        if matches!(stem, "bpermute" | "swizzle") {
            return self.ds_permute(inst);
        }
        let base = self.get_word(&inst.sources[0], 0);
        let data = [inst.sources.get(1).unwrap_or(&inst.sources[0]), inst.sources.last()?];
        let address = Address { space: Space::Shared, base, offset: inst.immediate, strength: Strength::Weak };
        let Some((verb, stride)) = stem.split_once("_2addr") else {
            return self.memory_access(inst, stem, address, data.map(|operand| (operand, 0)));
        };
        let stride = i64::from(ty.bits / 8) * if stride.is_empty() { 1 } else { 64 };
        let addresses =
            [inst.immediate & 0xff, inst.immediate >> 8].map(|index| Address { offset: index * stride, ..address });
        match verb {
            "load" => {
                let values = addresses.map(|address| self.load(address, ty)).concat();
                self.set(&inst.results[0], values);
            }
            "store" => addresses.into_iter().zip(data).for_each(|(address, data)| self.store(address, ty, data, false)),
            _ => return None,
        }
        Some(())
    }

    /// Lowers a load, a store or an atomic. `data` has the value to store and the value that a compare-and-swap
    /// expects, each as an operand and its first word.
    fn memory_access(
        &mut self,
        inst: &Instruction,
        stem: &str,
        address: Address,
        data: [(&Operand, u16); 2],
    ) -> Option<()> {
        let ty = inst.opcode.result;
        match stem {
            "load" => {
                let values = self.load(address, ty);
                self.set(&inst.results[0], values);
            }
            "load_d16" | "load_d16_hi" => {
                let values = self.load(address, ty);
                let half = Type { bits: 16, ..ty };
                let value = self.word(values[0]);
                self.write(&Operand { ty: half, is_high: [stem.ends_with("hi"); 2], ..inst.results[0] }, value);
            }
            "store" | "store_d16_hi" => self.store(address, ty, data[0].0, stem.ends_with("hi")),
            _ => {
                let op = atomic(stem, ty)?;
                let mut read = |(operand, first)| {
                    if ty.bits == 64 { self.get_pair(operand, first) } else { self.get_word(operand, first) }
                };
                let compared = (op == AtomicOp::CompareExchange).then(|| read(data[1]));
                let mut value = read(data[0]);
                if stem == "sub" {
                    let zero = self.b.constant(0, self.b.class(value));
                    value = self.int(IntOp::Sub, zero, value);
                }
                let access = Address { strength: Strength::Legacy(Scope::Device), ..address }.access(0, ty.bits / 8);
                let operands: Vec<_> = [address.base].into_iter().chain(compared).chain([value]).collect();
                let old = self.emit_if_enabled(self.b.class(value), [InstKind::Atomic(access, op)], &operands)[0];
                inst.results.iter().for_each(|result| self.write(result, old));
            }
        }
        Some(())
    }

    /// Emits an instruction of each kind for the enabled threads, and returns the results. Other threads get 0.
    fn emit_if_enabled(
        &mut self,
        class: Class,
        kinds: impl IntoIterator<Item = InstKind>,
        operands: &[Reg],
    ) -> Vec<Reg> {
        let insts: Vec<_> = kinds.into_iter().map(|kind| (kind, self.b.register(class))).collect();
        let zero = self.b.constant(0, class);
        if self.b.constant_value(self.enabled) != Some(1) {
            insts.iter().for_each(|&(_, result)| self.b.assign(result, zero));
        }
        self.if_then(self.enabled, |this| {
            insts.iter().for_each(|&(kind, result)| this.b.push(kind, &[result], operands))
        });
        insts.into_iter().map(|(_, result)| result).collect()
    }

    fn load(&mut self, address: Address, ty: Type) -> Vec<Value> {
        let size = address.access_size(ty);
        let loads = (0..ty.bits / 8)
            .step_by(size.into())
            .map(|extra_offset| InstKind::Load(address.access(extra_offset, size)));
        match self.emit_if_enabled(if size == 8 { Class::B64 } else { Class::B32 }, loads, &[address.base])[..] {
            [whole] if size == 8 => self.split(whole, None).into(),
            [narrow] if size < 4 && ty.kind == Kind::Signed => {
                vec![self.extract_bits(narrow, 0, ty.bits.into(), Sign::Signed).into()]
            }
            ref words => words.iter().map(|&word| word.into()).collect(),
        }
    }

    fn store(&mut self, address: Address, ty: Type, data: &Operand, is_high: bool) {
        let size = address.access_size(ty);
        let mut piece = |extra_offset: u16| {
            let value = if size == 8 { self.get_pair(data, 0) } else { self.get_word(data, extra_offset / 4) };
            (
                address.access(extra_offset, size),
                self.int_imm(IntOp::ShiftRight(Sign::Unsigned), value, 16 * u64::from(is_high)),
            )
        };
        let pieces: Vec<_> = (0..ty.bits / 8).step_by(size.into()).map(&mut piece).collect();
        self.if_then(self.enabled, |this| {
            pieces
                .into_iter()
                .for_each(|(access, value)| this.b.push(InstKind::Store(access), &[], &[address.base, value]))
        });
    }
}

fn strength(inst: &Instruction) -> Strength {
    match (inst.is_volatile, inst.is_coherent && inst.stem().starts_with("load")) {
        (true, _) => Strength::Volatile,
        (_, true) => Strength::Relaxed(Scope::Device),
        _ => Strength::Weak,
    }
}

fn atomic(stem: &str, ty: Type) -> Option<AtomicOp> {
    Some(match (stem, ty.kind) {
        ("add", Kind::Float) => AtomicOp::FloatAdd(format(ty)),
        ("min", Kind::Float) => AtomicOp::FloatMin(format(ty)),
        ("max", Kind::Float) => AtomicOp::FloatMax(format(ty)),
        (_, Kind::Float) => return None,
        ("add" | "sub", _) => AtomicOp::Add,
        ("min", _) => AtomicOp::Min(sign(ty)),
        ("max", _) => AtomicOp::Max(sign(ty)),
        ("and", _) => AtomicOp::And,
        ("or", _) => AtomicOp::Or,
        ("xor", _) => AtomicOp::Xor,
        ("inc", _) => AtomicOp::Increment,
        ("dec", _) => AtomicOp::Decrement,
        ("swap" | "storexchg", _) => AtomicOp::Exchange,
        ("cmpswap" | "cmpstore", _) => AtomicOp::CompareExchange,
        _ => return None,
    })
}
