//! Moves, conversions between address spaces, and the stack pointer.

use lanescope_ir::address::{
    CLUSTER_WINDOWS_SIZE, CONSTANT, LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW, WINDOW_SIZE,
};
use lanescope_ir::{Class, InstKind, IntOp, Reg, Sign};
use lanescope_ptx::{Instruction, Opcode, Operand, Qualifier, Space, Type};

use crate::function::Lowering;
use crate::operand::{bit_type, class_of, operand, types};
use crate::{Result, invalid, unsupported};

impl<'m> Lowering<'_, 'm> {
    pub(super) fn mov(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let target = operand(inst, 0)?;
        let source = operand(inst, 1)?;
        if inst.vector_len() > 1 {
            let values = self.read_vector(source, ty, inst.vector_len() as usize)?;
            let values: Vec<Reg> = values.into_iter().map(|value| self.snapshot(value)).collect();
            return self.write_vector(target, &values, ty);
        }
        let (word_type, word_count) = if ty == Type::B128 { (Type::B64, 2) } else { (ty, 1) };
        let words = match source {
            Operand::Vector(parts) if parts.len() >= word_count => {
                let part_type = bit_type(ty.bits() / parts.len() as u32)?;
                let parts = self.read_vector(source, part_type, parts.len())?;
                parts.chunks(parts.len() / word_count).map(|parts| self.pack(parts, part_type.bits())).collect()
            }
            _ => self.read_vector(source, word_type, word_count)?,
        };
        match target {
            Operand::Vector(parts) if parts.len() >= word_count => {
                let part_type = bit_type(ty.bits() / parts.len() as u32)?;
                let mut values = Vec::new();
                for word in words {
                    let word = self.snapshot(word);
                    values.extend(self.unpack(word, part_type.bits(), parts.len() / word_count)?);
                }
                self.write_vector(target, &values, part_type)
            }
            _ => self.write_vector(target, &words, word_type),
        }
    }

    /// The generic address of byte 0 of a space. Global and constant addresses are generic as they are.
    pub(super) fn window(&self, space: Space) -> u64 {
        match space {
            Space::Shared => SHARED_WINDOW,
            Space::Local => LOCAL_WINDOW,
            Space::Param if self.has_spilled_parameters => LOCAL_WINDOW,
            Space::Param => PARAMETER_WINDOW,
            _ => 0,
        }
    }

    pub(super) fn cvta(&mut self, inst: Instruction<'m>) -> Result {
        let (Some(space), [Type::U64]) = (inst.space(), types(inst)?) else { return unsupported() };
        let address = self.source(inst, 1, Type::U64)?;
        let window = self.window(space);
        let result =
            self.b.int_with(IntOp::Add, address, if inst.has(Qualifier::To) { window.wrapping_neg() } else { window });
        self.result(inst, result, Type::U64)
    }

    pub(super) fn isspacep(&mut self, inst: Instruction<'m>) -> Result {
        let address = self.source(inst, 1, Type::U64)?;
        let mut is_in = |start: u64, size: u64| {
            let offset = self.b.int_with(IntOp::Sub, address, start);
            let size = self.b.constant(size, Class::B64);
            self.less(offset, size, Sign::Unsigned)
        };
        let constant = (CONSTANT.start, CONSTANT.end - CONSTANT.start);
        let result = match inst.space() {
            Some(Space::Shared) if inst.has(Qualifier::SharedCluster) => is_in(SHARED_WINDOW, CLUSTER_WINDOWS_SIZE),
            Some(Space::Shared) => is_in(SHARED_WINDOW, WINDOW_SIZE),
            Some(Space::Local) => is_in(LOCAL_WINDOW, WINDOW_SIZE),
            Some(Space::Param) => is_in(PARAMETER_WINDOW, WINDOW_SIZE),
            Some(Space::Const) => is_in(constant.0, constant.1),
            _ => {
                let others = [(SHARED_WINDOW, CLUSTER_WINDOWS_SIZE), (LOCAL_WINDOW, WINDOW_SIZE), constant];
                let [first, rest @ ..] = others.map(|(start, size)| is_in(start, size));
                let is_other = rest.into_iter().fold(first, |any, next| self.b.int(IntOp::Or, &[any, next]));
                self.b.not(is_other)
            }
        };
        self.result(inst, result, Type::Pred)
    }

    /// `alloca`, `stacksave` and `stackrestore`. The stack grows upwards here.
    pub(super) fn stack(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let pointer = self.stack_pointer;
        if inst.opcode() == Opcode::Stackrestore {
            let saved = self.source(inst, 0, ty)?;
            let saved = self.resize(saved, Class::B64, Sign::Unsigned);
            self.b.assign(pointer, saved);
            return Ok(());
        }
        let mut start = pointer;
        if inst.opcode() == Opcode::Alloca {
            let alignment = match inst.operands().get(2) {
                Some(Operand::Int(alignment @ 1..=0x80_0000)) if alignment.count_ones() == 1 => alignment.max(8) as u64,
                Some(_) => return invalid("the alignment must be a power of two up to 2^23"),
                None => 8,
            };
            let size = self.source(inst, 1, ty)?;
            let size = self.resize(size, Class::B64, Sign::Unsigned);
            let past = self.b.int_with(IntOp::Add, pointer, alignment - 1);
            start = self.b.int_with(IntOp::And, past, !(alignment - 1));
            let end = self.b.int(IntOp::Add, &[start, size]);
            self.b.assign(pointer, end);
            self.b.push(InstKind::GrowFrame, &[], &[pointer]);
        }
        let start = self.resize(start, class_of(ty), Sign::Unsigned);
        self.result(inst, start, ty)
    }
}
