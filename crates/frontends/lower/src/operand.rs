//! Reads and writes operands.
//!
//! A value narrower than 32 bits is in the low bits of a 32-bit register, whose upper bits are unspecified. Only the
//! instructions that depend on them [extend](Lowering::extend) it.

use lanescope_ir::{Class, Format, Input, IntOp, Op, Reg, Rounding, Sign, Test};
use lanescope_ptx::{Address, Element, Instruction, Name, Operand, Space, Type, TypeKind};

use crate::function::Lowering;
use crate::module::Symbol;
use crate::scope::{Binding, Register};
use crate::{Failure, Result, invalid, unsupported};

/// The class of a register of type `ty`, or of each half of 128 bits.
pub(crate) fn class_of(ty: Type) -> Class {
    match ty.bits() {
        _ if ty == Type::Pred => Class::Predicate,
        ..=32 => Class::B32,
        _ => Class::B64,
    }
}

pub(crate) fn sign_of(ty: Type) -> Sign {
    if ty.kind() == TypeKind::Signed { Sign::Signed } else { Sign::Unsigned }
}

/// The type of each value that `ty` packs.
pub(crate) fn element_of(ty: Type) -> Type {
    match ty {
        Type::U16x2 => Type::U16,
        Type::S16x2 => Type::S16,
        Type::U8x4 => Type::U8,
        Type::S8x4 => Type::S8,
        Type::F16x2 => Type::F16,
        Type::Bf16x2 => Type::Bf16,
        Type::F32x2 => Type::F32,
        Type::E5m2x2 => Type::E5m2,
        Type::E4m3x2 => Type::E4m3,
        Type::E3m2x2 => Type::E3m2,
        Type::E2m3x2 => Type::E2m3,
        Type::E2m1x2 => Type::E2m1,
        Type::Ue8m0x2 => Type::Ue8m0,
        _ => ty,
    }
}

pub(crate) fn format_of(ty: Type) -> Result<Format> {
    match element_of(ty) {
        Type::F16 => Ok(Format::F16),
        Type::Bf16 => Ok(Format::Bf16),
        Type::F32 => Ok(Format::F32),
        Type::F64 => Ok(Format::F64),
        _ => unsupported(),
    }
}

pub(crate) fn bit_type(bits: u32) -> Result<Type> {
    let types = [Type::B8, Type::B16, Type::B32, Type::B64, Type::B128];
    types.into_iter().find(|ty| ty.bits() == bits).ok_or(Failure::Unsupported(None))
}

pub(crate) fn operand(instruction: Instruction<'_>, index: usize) -> Result<Operand<'_>> {
    instruction.operands().get(index).map_or_else(|| invalid("an operand is missing"), Ok)
}

/// The instruction's types, if it has `N` of them.
pub(crate) fn types<const N: usize>(instruction: Instruction) -> Result<[Type; N]> {
    instruction.types().try_into().or_else(|_| unsupported())
}

/// A destination and the predicate that may come with it.
pub(crate) fn split_pair(operand: Operand) -> (Operand, Operand) {
    match operand {
        Operand::Pair(pair) => (pair.at(0), pair.at(1)),
        _ => (operand, Operand::Sink),
    }
}

impl<'m> Lowering<'_, 'm> {
    /// The value of `operand`, in a register of the class of `ty`.
    pub fn read(&mut self, operand: Operand<'m>, ty: Type) -> Result<Reg> {
        let class = class_of(ty);
        let float = |this: &mut Self, bits, from: Format| {
            let value = this.b.constant(bits, from.class());
            match format_of(ty) {
                Ok(to) if to != from => {
                    this.b.compute(Op::FloatToFloat { from, to, rounding: Rounding::Nearest }, &[value])
                }
                _ => this.resize(value, class, Sign::Unsigned),
            }
        };
        match operand {
            Operand::Name(name) => self.read_name(name, ty),
            Operand::Int(value) if class == Class::Predicate => Ok(self.b.constant((value != 0).into(), class)),
            Operand::Int(value) => Ok(self.b.constant(value as u64, class)),
            Operand::F32(_) | Operand::F64(_) if class == Class::Predicate => invalid("this must be a predicate"),
            Operand::F32(bits) => Ok(float(self, bits.into(), Format::F32)),
            Operand::F64(bits) if ty.bits() == 32 => {
                Ok(self.b.constant((f64::from_bits(bits) as f32).to_bits().into(), class))
            }
            Operand::F64(bits) => Ok(float(self, bits, Format::F64)),
            Operand::Element(element) => {
                let (address, scaled_index) = self.element(element, class)?;
                let array = Name { text: element.array, negated: false, suffix: None, offset: address.offset };
                let start = self.read_name(array, ty)?;
                Ok(scaled_index.map_or(start, |index| self.b.int(IntOp::Add, &[start, index])))
            }
            _ => invalid("this must be a register or a constant"),
        }
    }

    /// Splits an operand such as `array[i + 1]` into a constant address, and the bytes that a register adds to that.
    pub fn element(&mut self, element: Element<'m>, class: Class) -> Result<(Address<'m>, Option<Reg>)> {
        let Element { array, index, offset } = element;
        let size = self.scopes.element_size(array).or_else(|| self.linker.module.element_size(array));
        let Some(size) = size else { return invalid(format!("`{array}` is not an array")) };
        let address = Address { base: Some(array), offset: offset.wrapping_mul(size.into()), unified: false };
        let Some(index) = index else { return Ok((address, None)) };
        let Some(Binding::Register(Register { ty, .. })) = self.find(index) else {
            return invalid(format!("the index `{index}` is not a register"));
        };
        // ptxas adds the offset in the width of the index, so `array[i + 1]` may have an `i` of -1.
        let sum = self.read_name(Name { text: index, negated: false, suffix: None, offset }, ty)?;
        let sum = self.extend(sum, ty);
        let sum = self.resize(sum, class, sign_of(ty));
        Ok((Address { offset: 0, ..address }, Some(self.b.int_with(IntOp::Mul, sum, size.into()))))
    }

    /// Reads operand number `index`.
    pub fn source(&mut self, instruction: Instruction<'m>, index: usize, ty: Type) -> Result<Reg> {
        self.read(operand(instruction, index)?, ty)
    }

    /// Reads the operands after the first, with the given `types`.
    pub fn sources<const N: usize>(&mut self, instruction: Instruction<'m>, types: [Type; N]) -> Result<[Reg; N]> {
        let mut values = [Reg(0); N];
        for (index, ty) in types.into_iter().enumerate() {
            values[index] = self.source(instruction, index + 1, ty)?;
        }
        Ok(values)
    }

    /// Reads all the operands after the first.
    pub fn all_sources(&mut self, instruction: Instruction<'m>, ty: Type) -> Result<Vec<Reg>> {
        instruction.operands().iter().skip(1).map(|operand| self.read(operand, ty)).collect()
    }

    fn read_name(&mut self, name: Name<'m>, ty: Type) -> Result<Reg> {
        let class = class_of(ty);
        let value = match self.find(name.text) {
            Some(Binding::Register(register)) => match registers(register, name)?[..] {
                [only] => only,
                ref all if register.ty.bits() as usize * all.len() <= 64 => self.pack(all, register.ty.bits()),
                _ => return invalid(format!("`{}` is too wide here", name.text)),
            },
            Some(binding) => self.address_of(name.text, &binding, class)?.1,
            None => self.special(name)?,
        };
        if (self.b.class(value) == Class::Predicate) != (class == Class::Predicate) {
            return invalid(format!("`{}` cannot be read as `.{}`", name.text, ty.name()));
        }
        let value = self.resize(value, class, Sign::Unsigned);
        let value = self.b.int_with(IntOp::Add, value, if class == Class::Predicate { 0 } else { name.offset as u64 });
        Ok(if name.negated { self.b.not(value) } else { value })
    }

    /// The address of a variable or a function in its own space, and that space.
    pub fn address_of(&mut self, name: &str, binding: &Binding, class: Class) -> Result<(Space, Reg)> {
        let (space, address) = match *binding {
            Binding::KernelParameter { offset, .. } => (Space::Param, offset.into()),
            Binding::Local(offset) => {
                let base = self.b.input(Input::FrameBase, class);
                return Ok((Space::Local, self.b.int_with(IntOp::Add, base, offset.into())));
            }
            Binding::Symbol(Symbol::Function { address, .. }) => (Space::Global, address),
            Binding::Symbol(Symbol::Variable(index)) => (Space::Global, self.linker.addresses[index]),
            Binding::Symbol(Symbol::Shared(variable)) => match self.linker.shared_offset(name, variable)? {
                Some(offset) => (Space::Shared, offset.into()),
                None => return Ok((Space::Shared, self.b.input(Input::DynamicSharedBase, class))),
            },
            Binding::Symbol(Symbol::Unavailable) => {
                return Err(Failure::Unsupported(Some(format!("{name}, a texture or a variable of another module"))));
            }
            Binding::Hidden => {
                return Err(Failure::Unsupported(Some(format!(
                    "{name}, a .hidden parameter that the driver fills in"
                ))));
            }
            _ => return invalid(format!("`{name}` has no value and no address")),
        };
        Ok((space, self.b.constant(address, class)))
    }

    /// Gives `operand` a value of type `ty`, extended if its register is wider.
    pub fn write(&mut self, operand: Operand<'m>, value: Reg, ty: Type) -> Result {
        if matches!(operand, Operand::Sink) {
            return Ok(());
        }
        let (register, targets) = self.destination(operand)?;
        if let [target] = targets[..] {
            return self.write_register(target, register.ty, value, ty);
        }
        let parts = self.unpack(value, register.ty.bits(), targets.len())?;
        targets
            .into_iter()
            .zip(parts)
            .try_for_each(|(target, part)| self.write_register(target, register.ty, part, register.ty))
    }

    /// Writes the instruction's first operand.
    pub fn result(&mut self, instruction: Instruction<'m>, value: Reg, ty: Type) -> Result {
        self.write(operand(instruction, 0)?, value, ty)
    }

    fn destination(&mut self, operand: Operand<'m>) -> Result<(Register, Vec<Reg>)> {
        let Operand::Name(name) = operand else { return invalid("the result must go to a register") };
        match self.find(name.text) {
            Some(Binding::Register(register)) => Ok((register, registers(register, name)?)),
            Some(_) => invalid(format!("`{}` is not a register", name.text)),
            None => invalid(format!("`{}` is not declared", name.text)),
        }
    }

    fn write_register(&mut self, target: Reg, declared: Type, value: Reg, ty: Type) -> Result {
        if (declared == Type::Pred) != (self.b.class(value) == Class::Predicate) {
            return invalid(format!("a `.{}` register cannot hold this result", declared.name()));
        }
        let value = if declared.bits() > ty.bits() { self.extend(value, ty) } else { value };
        let value = self.resize(value, class_of(declared), sign_of(ty));
        self.b.assign(target, value);
        Ok(())
    }

    /// The `count` elements of a vector operand. The elements of a 128-bit value are its two halves.
    pub fn read_vector(&mut self, operand: Operand<'m>, ty: Type, count: usize) -> Result<Vec<Reg>> {
        let values = match operand {
            Operand::Vector(elements) if elements.len() == 1 && count > 1 => {
                return self.read_vector(elements.at(0), ty, count);
            }
            Operand::Vector(elements) => {
                elements.iter().map(|element| self.read(element, ty)).collect::<Result<_>>()?
            }
            _ if count == 1 => vec![self.read(operand, ty)?],
            Operand::Int(low @ 0..) if ty == Type::B64 => {
                [low as u64, 0].map(|half| self.b.constant(half, Class::B64)).into()
            }
            Operand::Name(name) if name.text.starts_with('%') && self.find(name.text).is_none() => {
                let component = |suffix| Operand::Name(Name { suffix: Some(suffix), ..name });
                ["x", "y", "z", "w"]
                    .into_iter()
                    .take(count)
                    .map(|suffix| self.read(component(suffix), ty))
                    .collect::<Result<_>>()?
            }
            _ => match self.destination(operand)? {
                (register, _) if (register.ty == Type::Pred) != (ty == Type::Pred) => Vec::new(),
                (_, all) => all.into_iter().map(|reg| self.resize(reg, class_of(ty), Sign::Unsigned)).collect(),
            },
        };
        if values.len() == count {
            Ok(values)
        } else {
            invalid(format!("this needs {count} elements of `.{}`", ty.name()))
        }
    }

    /// Writes each element of a vector operand. `values` must not include a declared register, which the write of an
    /// earlier element could overwrite.
    pub fn write_vector(&mut self, operand: Operand<'m>, values: &[Reg], ty: Type) -> Result {
        match (operand, values) {
            (Operand::Vector(elements), _) if elements.len() == values.len() => {
                elements.iter().zip(values).try_for_each(|(element, &value)| self.write(element, value, ty))
            }
            (Operand::Vector(elements), _) if elements.len() == 1 => self.write_vector(elements.at(0), values, ty),
            (Operand::Sink, _) => Ok(()),
            (_, &[value]) => self.write(operand, value, ty),
            _ => match self.destination(operand)? {
                (register, targets) if targets.len() == values.len() => targets
                    .into_iter()
                    .zip(values)
                    .try_for_each(|(target, &value)| self.write_register(target, register.ty, value, ty)),
                _ => invalid(format!("this needs {} elements", values.len())),
            },
        }
    }

    /// Copies `value`, so that later writes to declared registers do not change it.
    pub fn snapshot(&mut self, value: Reg) -> Reg {
        self.b.compute(Op::Move(self.b.class(value)), &[value])
    }

    /// Converts between 32 and 64 bits.
    pub fn resize(&mut self, value: Reg, class: Class, sign: Sign) -> Reg {
        match (self.b.class(value), class) {
            (Class::B32, Class::B64) => self.b.compute(Op::Extend(sign), &[value]),
            (Class::B64, Class::B32) => self.b.compute(Op::LowWord, &[value]),
            _ => value,
        }
    }

    /// Fills a 32-bit register above a narrower value with its sign or with zeros.
    pub fn extend(&mut self, value: Reg, ty: Type) -> Reg {
        if ty.bits() >= 32 || ty == Type::Pred { value } else { self.low_bits(value, ty.bits(), sign_of(ty)) }
    }

    /// The low `bits` of a 32-bit register, extended.
    pub fn low_bits(&mut self, value: Reg, bits: u32, sign: Sign) -> Reg {
        let spare = 32 - bits;
        match (sign, self.b.constant_value(value)) {
            (Sign::Unsigned, Some(known)) => self.b.constant(((known as u32) << spare >> spare).into(), Class::B32),
            (Sign::Signed, Some(known)) => self.b.constant(((known as i32) << spare >> spare) as u64, Class::B32),
            (Sign::Unsigned, None) => self.b.int_with(IntOp::And, value, (u32::MAX >> spare).into()),
            (Sign::Signed, None) => {
                let [start, length] = [0, bits].map(|number| self.b.constant(number.into(), Class::B32));
                self.b.int(IntOp::Extract(sign), &[value, start, length])
            }
        }
    }

    /// Joins values of `bits` each, the first lowest, into at most 64 bits.
    pub fn pack(&mut self, parts: &[Reg], bits: u32) -> Reg {
        let (low, high) = parts.split_at(parts.len() / 2);
        let low_bits = bits * low.len() as u32;
        if low.is_empty() {
            return parts[0];
        }
        let low = self.pack(low, bits);
        let high = self.pack(high, bits);
        if low_bits == 32 {
            self.b.compute(Op::Concatenate, &[low, high])
        } else {
            self.insert(low, high, low_bits, low_bits)
        }
    }

    /// `whole` with the `length` bits from `start` on taken from `part`.
    pub fn insert(&mut self, whole: Reg, part: Reg, start: u32, length: u32) -> Reg {
        let part = self.resize(part, self.b.class(whole), Sign::Unsigned);
        let [start, length] = [start, length].map(|number| self.b.constant(number.into(), Class::B32));
        self.b.int(IntOp::Insert, &[part, whole, start, length])
    }

    /// The bits of `whole` from `start` on, at the bottom of a 32-bit register.
    pub fn bits_from(&mut self, whole: Reg, start: u32) -> Reg {
        let word = match self.b.class(whole) {
            Class::B64 => self.b.compute(if start < 32 { Op::LowWord } else { Op::HighWord }, &[whole]),
            _ => whole,
        };
        self.b.int_with(IntOp::ShiftRight(Sign::Unsigned), word, (start % 32).into())
    }

    /// The inverse of [`pack`](Self::pack).
    pub fn unpack(&mut self, whole: Reg, bits: u32, count: usize) -> Result<Vec<Reg>> {
        match count as u32 {
            1 => Ok(vec![whole]),
            count if bits >= 4 && bits * count <= self.b.class(whole).bits() => {
                Ok((0..count).map(|index| self.bits_from(whole, index * bits)).collect())
            }
            _ => invalid("the elements do not add up to the size of the value"),
        }
    }

    /// Applies `f` to each element of packed `values`, and packs the results.
    pub fn elementwise(
        &mut self,
        ty: Type,
        values: &[Reg],
        mut f: impl FnMut(&mut Self, &[Reg]) -> Result<Reg>,
    ) -> Result<Reg> {
        let count = ty.lanes() as usize;
        let bits = ty.bits() / ty.lanes();
        let parts = values.iter().map(|&value| self.unpack(value, bits, count)).collect::<Result<Vec<_>>>()?;
        let element = |index: usize| f(self, &parts.iter().map(|part| part[index]).collect::<Vec<_>>());
        let results = (0..count).map(element).collect::<Result<Vec<_>>>()?;
        Ok(self.pack(&results, bits))
    }

    pub fn less(&mut self, a: Reg, b: Reg, sign: Sign) -> Reg {
        self.b.compute(Op::Compare { test: Test::Less(self.b.class(a), sign), negate: false }, &[a, b])
    }

    /// Whether `a` is zero, or with `negate` whether it is not.
    pub fn is_zero(&mut self, a: Reg, negate: bool) -> Reg {
        let zero = self.b.constant(0, self.b.class(a));
        self.b.compute(Op::Compare { test: Test::Equal(self.b.class(a)), negate }, &[a, zero])
    }

    /// `then` where `condition` holds, and 0 elsewhere.
    pub fn or_zero(&mut self, condition: Reg, then: Reg) -> Reg {
        let zero = self.b.constant(0, self.b.class(then));
        self.b.select(condition, then, zero)
    }
}

/// The IR registers that `name` picks from a declared one.
fn registers(register: Register, name: Name) -> Result<Vec<Reg>> {
    let width = register.ty.bits().div_ceil(64);
    let elements = match (name.suffix, name.component()) {
        (None, _) => 0..register.vector_len,
        (_, Some(index)) if (index as u32) < register.vector_len => index as u32..index as u32 + 1,
        (Some(suffix), _) => return invalid(format!("`{}` has no `.{suffix}`", name.text)),
    };
    Ok((elements.start * width..elements.end * width).map(|index| Reg(register.first.0 + index)).collect())
}
