//! The calling convention.
//!
//! Each argument or result is cut into pieces, which are IR registers: of 64 bits if its size is a multiple of eight,
//! otherwise of 32. The split depends on the size alone, so a caller and a callee agree even in an indirect call.

use lanescope_ir::{Access, Class, Input, InstKind, Op, Reg, Sign, Space, Strength, Terminator, Unit};
use lanescope_ptx::{Operand, Type, Variable};

use crate::function::Lowering;
use crate::operand::{bit_type, class_of};
use crate::scope::Binding;
use crate::{Result, invalid, unsupported};

/// The largest argument or result.
const MAX_SIZE: u64 = 64 * 1024;

/// The class and the number of the pieces of `size` bytes.
fn pieces_of(size: u64) -> Result<(Class, u32)> {
    match size {
        MAX_SIZE.. => invalid(format!("a parameter takes over {MAX_SIZE} bytes")),
        _ if size.is_multiple_of(8) => Ok((Class::B64, size as u32 / 8)),
        _ => Ok((Class::B32, size.div_ceil(4) as u32)),
    }
}

impl<'m> Lowering<'_, 'm> {
    pub fn new_pieces(&mut self, size: u64) -> Result<Vec<Reg>> {
        let (class, count) = pieces_of(size)?;
        Ok((0..count).map(|_| self.b.register(class)).collect())
    }

    /// The registers that carry a value declared as `formal`.
    pub fn carriers(&mut self, formal: Variable) -> Result<Vec<Reg>> {
        if formal.ty() == Type::Pred {
            Ok(vec![self.b.register(Class::Predicate)])
        } else {
            self.new_pieces(formal.size())
        }
    }

    /// Makes the function take a parameter, and moves it to where `binding` says.
    pub fn receive_parameter(&mut self, formal: Variable<'m>, binding: &Binding<'m>) -> Result {
        let carriers = self.carriers(formal)?;
        carriers.iter().for_each(|&carrier| self.b.parameter(carrier));
        match *binding {
            Binding::Local(offset) => {
                for (index, &carrier) in (0..).zip(&carriers) {
                    let (access, base) = self.frame_piece(offset, index, self.b.class(carrier));
                    self.b.push(InstKind::Store(access), &[], &[base, carrier]);
                }
                Ok(())
            }
            _ => self.unpack_argument(named(formal), formal, &carriers),
        }
    }

    /// Ends the current block with a return of the function's results.
    pub fn return_(&mut self) -> Result {
        let mut values = Vec::new();
        for (formal, binding) in self.results.clone() {
            let Binding::Local(offset) = binding else {
                // The body may hide the result's name.
                self.scopes.open();
                self.scopes.declare(formal.name(), binding);
                let collected = self.pack_argument(named(formal), formal);
                self.scopes.close();
                values.extend(collected?);
                continue;
            };
            let (class, count) = pieces_of(formal.size())?;
            for index in 0..count {
                let (access, base) = self.frame_piece(offset, index, class);
                values.push(self.b.produce(InstKind::Load(access), class, &[base]));
            }
        }
        self.b.terminate(Terminator::Return, &values, &[]);
        Ok(())
    }

    fn frame_piece(&mut self, offset: u32, index: u32, class: Class) -> (Access, Reg) {
        let unit = if class == Class::B64 { Unit::B64 } else { Unit::B32 };
        let offset = (offset + index * unit.size()).into();
        (
            Access { space: Space::Local, unit, offset, alignment: unit.size(), strength: Strength::Weak },
            self.b.input(Input::FrameBase, Class::B32),
        )
    }

    fn pieces_named(&mut self, operand: Operand<'m>) -> Option<Vec<Reg>> {
        let Operand::Name(name) = operand else { return None };
        if let Binding::Pieces(pieces) = self.find(name.text)? { Some(pieces.to_vec()) } else { None }
    }

    fn require_shape(&self, pieces: &[Reg], formal: Variable) -> Result {
        let (class, count) = pieces_of(formal.size())?;
        if formal.ty() != Type::Pred
            && pieces.len() == count as usize
            && pieces.iter().all(|&piece| self.b.class(piece) == class)
        {
            return Ok(());
        }
        invalid(format!("the value for `{}` has the wrong size", formal.name()))
    }

    /// The pieces of an operand that is passed or returned as `formal`.
    pub fn pack_argument(&mut self, actual: Operand<'m>, formal: Variable) -> Result<Vec<Reg>> {
        if let Some(pieces) = self.pieces_named(actual) {
            return self.require_shape(&pieces, formal).map(|()| pieces);
        }
        let (ty, count) = as_registers(formal)?;
        let elements = self.read_vector(actual, ty, count)?;
        let per_piece = (64 / ty.bits()).max(1) as usize;
        Ok(elements.chunks(per_piece).map(|elements| self.pack(elements, ty.bits())).collect())
    }

    /// Moves the pieces of a value that was passed or returned as `formal` into `target`.
    pub fn unpack_argument(&mut self, target: Operand<'m>, formal: Variable, carriers: &[Reg]) -> Result {
        if let Some(pieces) = self.pieces_named(target) {
            self.require_shape(&pieces, formal)?;
            pieces.into_iter().zip(carriers).for_each(|(piece, &carrier)| self.b.assign(piece, carrier));
            return Ok(());
        }
        let (ty, count) = as_registers(formal)?;
        let mut elements = Vec::new();
        for &carrier in carriers {
            elements.extend(self.unpack(carrier, ty.bits(), count / carriers.len())?);
        }
        self.write_vector(target, &elements, ty)
    }

    /// Loads a `ty` from `offset` in a parameter.
    pub fn load_piece(&mut self, pieces: &[Reg], offset: i64, ty: Type) -> Result<Reg> {
        match self.locate_piece(pieces, offset, ty)? {
            (&[low, high], _) => Ok(self.b.compute(Op::Concatenate, &[low, high])),
            (whole, _) if class_of(ty) == Class::B64 => Ok(self.snapshot(whole[0])),
            (whole, start) => {
                let whole = self.snapshot(whole[0]);
                Ok(self.bits_from(whole, start))
            }
        }
    }

    /// Stores a `ty` at `offset` in a parameter.
    pub fn store_piece(&mut self, pieces: &[Reg], offset: i64, ty: Type, value: Reg) -> Result {
        let (targets, start) = self.locate_piece(pieces, offset, ty)?;
        let values = match *targets {
            [whole] if ty.bytes() < self.b.class(whole).bytes() => vec![self.insert(whole, value, start, ty.bits())],
            _ => self.unpack(value, 32, targets.len())?,
        };
        for (&target, value) in targets.iter().zip(values) {
            let value = self.resize(value, self.b.class(target), Sign::Unsigned);
            self.b.assign(target, value);
        }
        Ok(())
    }

    /// The one or two pieces that hold a `ty` at `offset`, and the bit at which it starts.
    fn locate_piece<'p>(&self, pieces: &'p [Reg], offset: i64, ty: Type) -> Result<(&'p [Reg], u32)> {
        let size = pieces.first().map_or(4, |&piece| self.b.class(piece).bytes());
        let found = u32::try_from(offset).ok().filter(|offset| offset % ty.bytes().min(size) == 0).and_then(|offset| {
            let first = (offset / size) as usize;
            Some((pieces.get(first..first + ty.bytes().div_ceil(size) as usize)?, offset % size * 8))
        });
        found.map_or_else(|| invalid("this is misaligned, or outside the parameter"), Ok)
    }
}

fn named(variable: Variable<'_>) -> Operand<'_> {
    Operand::Name(lanescope_ptx::Name { text: variable.name(), negated: false, suffix: None, offset: 0 })
}

/// The type and the number of the registers that can stand for `formal`.
fn as_registers(formal: Variable) -> Result<(Type, usize)> {
    match (formal.ty(), formal.vector_len()) {
        _ if !formal.dimensions().is_empty() && formal.size() <= 8 => Ok((bit_type(formal.size() as u32 * 8)?, 1)),
        _ if !formal.dimensions().is_empty() => invalid(format!("`{}` needs a `.param` variable", formal.name())),
        (Type::B128, 1) => Ok((Type::B64, 2)),
        (Type::Pred, 1) => Ok((Type::Pred, 1)),
        (ty, count) if (8..=64).contains(&ty.bits()) => Ok((ty, count as usize)),
        _ => unsupported(),
    }
}
