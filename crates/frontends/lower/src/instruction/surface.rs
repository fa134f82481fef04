//! Surface loads, stores and reductions, which become ordinary accesses to the array's memory.

use std::mem::offset_of;

use lanescope_ir::texture::{Texel, Texture};
use lanescope_ir::{
    AtomicOp, Class, Format, InstKind, IntOp, Op, Reg, Rounding, Scope, Sign, Space, Strength, Terminator, Trap, Unit,
};
use lanescope_ptx::{Instruction, Opcode, Qualifier as Q, Type};

use super::lookup_required;
use super::memory::Location;
use super::texture::{ImageOperand, WIDTH};
use crate::Result;
use crate::function::Lowering;
use crate::operand::{class_of, operand, sign_of, types};

/// The fields of a surface's [`Texel`], which only the running kernel knows.
#[derive(Clone, Copy)]
struct TexelFormat {
    kind: Reg,
    bytes: Reg,
    channels: Reg,
}

impl<'m> Lowering<'_, 'm> {
    pub(super) fn surface(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        let count = inst.vector_len();
        let is_load = inst.opcode() == Opcode::Suld;
        let is_formatted_store = inst.opcode() == Opcode::Sust && inst.has(Q::P);
        let mut image = self.image_operand(inst, is_load.into(), Type::S32)?;
        let data = operand(inst, (!is_load).into())?;
        let format = self.texel_format(image.handle);
        let size = match is_formatted_store {
            true => self.b.int(IntOp::Mul, &[format.bytes, format.channels]),
            false => self.b.constant((ty.bytes() * count).into(), Class::B32),
        };
        // With `.p`, x is in units of the access size, and otherwise in bytes.
        if !inst.has(Q::P) {
            image.coordinates[0] = self.bytes_to_accesses(&image, ty.bytes() * count);
        }
        let (base, is_inside) = self.locate_in_surface(image, size, inst.has(Q::Clamp));
        let at = Location { space: Space::Global, base, offset: 0 };
        let [inside, outside, next] = [(); 3].map(|()| self.b.new_block());
        self.b.terminate(Terminator::Branch, &[is_inside], &[inside, outside]);

        self.b.switch_to(inside);
        // Accesses go element by element, since a row need not start at a multiple of a vector's size.
        let unit = Unit::of_size(ty.bytes());
        let elements = (0..count).map(|index| at.plus(index * ty.bytes()));
        if is_load {
            let values: Vec<Reg> = elements.map(|at| self.load_unit(at, unit, InstKind::Load)).collect();
            self.write_vector(data, &values, ty)?;
        } else {
            let values = self.read_vector(data, ty, count as usize)?;
            if inst.opcode() == Opcode::Sured {
                self.reduce_surface(inst, at, values[0], format)?;
            } else if is_formatted_store {
                self.store_formatted(at, &values, format);
            } else {
                elements.zip(values).for_each(|(at, value)| self.store_unit(at, unit, value));
            }
        }
        self.b.terminate(Terminator::Jump, &[], &[next]);

        self.b.switch_to(outside);
        if inst.has(Q::Trap) {
            self.b.terminate(Terminator::Trap(Trap::Requested), &[], &[]);
        } else {
            if is_load {
                let zeros = vec![self.b.constant(0, class_of(ty)); count as usize];
                self.write_vector(data, &zeros, ty)?;
            }
            self.b.terminate(Terminator::Jump, &[], &[next]);
        }
        self.b.switch_to(next);
        Ok(())
    }

    fn texel_format(&mut self, handle: Reg) -> TexelFormat {
        let mut field = |offset| self.image_field(handle, offset_of!(Texture, image.texel) + offset, Unit::B32);
        TexelFormat {
            kind: field(offset_of!(Texel, kind)),
            bytes: field(offset_of!(Texel, bytes)),
            channels: field(offset_of!(Texel, channels)),
        }
    }

    /// Divides x by `size`. A remainder faults as a misaligned access, whatever the policy for being out of range.
    fn bytes_to_accesses(&mut self, image: &ImageOperand, size: u32) -> Reg {
        let x = image.coordinates[0];
        let remainder = self.b.int_with(IntOp::And, x, (size - 1).into());
        let is_misaligned = self.is_zero(remainder, true);
        self.only_if(is_misaligned, |this| {
            let start = this.image_field(image.handle, offset_of!(Texture, image.address), Unit::B64);
            let remainder = this.resize(remainder, Class::B64, Sign::Unsigned);
            let at = Location { space: Space::Global, base: this.b.int(IntOp::Add, &[start, remainder]), offset: 0 };
            let unit = Unit::of_size(size.min(8));
            this.b.produce(InstKind::Load(at.access(unit, size, Strength::Weak)), unit.registers().0, &[at.base]);
        });
        self.b.int_with(IntOp::ShiftRight(Sign::Signed), x, size.ilog2().into())
    }

    /// The address of an access of `size` bytes, and whether all of it is inside the surface. x counts such accesses.
    fn locate_in_surface(&mut self, image: ImageOperand, size: Reg, clamps: bool) -> (Reg, Reg) {
        let ImageOperand { handle, layer, coordinates: [x, y, z], axes } = image;
        let start = self.image_field(handle, offset_of!(Texture, image.address), Unit::B64);
        // The rows of an array have no gaps, and are far shorter than 4 GiB.
        let pitch = self.image_field(handle, offset_of!(Texture, image.pitch), Unit::B32);
        let width = self.b.int(IntOp::Div(Sign::Unsigned), &[pitch, size]);
        let [height, depth] = [WIDTH + 4, WIDTH + 8].map(|at| self.image_field(handle, at, Unit::B32));
        let slice = if axes == 3 { (z, depth, Sign::Signed) } else { (layer, depth, Sign::Unsigned) };
        let zero = self.b.constant(0, Class::B32);
        let mut is_inside = self.b.constant(1, Class::Predicate);
        let [x, y, z] = [(x, width, Sign::Signed), (y, height, Sign::Signed), slice].map(|(mut index, limit, sign)| {
            if clamps {
                let last = self.b.int_with(IntOp::Sub, limit, 1);
                index = self.b.int(IntOp::Min(sign), &[index, last]);
                index = self.b.int(IntOp::Max(sign), &[index, zero]);
            }
            let is_in_range = self.less(index, limit, Sign::Unsigned);
            is_inside = self.b.int(IntOp::And, &[is_inside, is_in_range]);
            index
        });
        let row = self.b.int(IntOp::MulAdd, &[z, height, y]);
        let row_start = self.b.compute(Op::WideMulAdd(Sign::Unsigned), &[row, pitch, start]);
        (self.b.compute(Op::WideMulAdd(Sign::Unsigned), &[x, size, row_start]), is_inside)
    }

    fn reduce_surface(&mut self, inst: Instruction<'m>, at: Location, value: Reg, format: TexelFormat) -> Result {
        let [ty] = types(inst)?;
        let operation = |sign| {
            let ordered = [(Q::Min, AtomicOp::Min(sign)), (Q::Max, AtomicOp::Max(sign))];
            let others = [(Q::Add, AtomicOp::Add), (Q::And, AtomicOp::And), (Q::Or, AtomicOp::Or)];
            lookup_required(inst, &[&ordered[..], &others].concat())
        };
        let access = at.access(Unit::of_size(ty.bytes()), ty.bytes(), Strength::Legacy(Scope::Device));
        // With `.p`, the surface's format says whether the values are signed.
        let is_signed = match inst.has(Q::P) {
            true => self.equals(format.kind, Texel::SIGNED),
            false => self.b.constant((sign_of(ty) == Sign::Signed).into(), Class::Predicate),
        };
        for (applies, sign) in [(is_signed, Sign::Signed), (self.b.not(is_signed), Sign::Unsigned)] {
            let kind = InstKind::Atomic(access, operation(sign)?);
            self.only_if(applies, |this| _ = this.b.produce(kind, class_of(ty), &[at.base, value]));
        }
        Ok(())
    }

    /// `sust.p`. A channel with no value gets 0.
    fn store_formatted(&mut self, at: Location, values: &[Reg], format: TexelFormat) {
        for bytes in [1, 2, 4] {
            let has_this_size = self.equals(format.bytes, bytes);
            self.only_if(has_this_size, |this| {
                for channel in 0..4 {
                    let value = match values.get(channel as usize) {
                        Some(&value) if bytes < 4 => this.narrow_channel(value, 8 * bytes, format.kind),
                        Some(&value) => value,
                        None => this.b.constant(0, Class::B32),
                    };
                    let index = this.b.constant(channel.into(), Class::B32);
                    let exists = this.less(index, format.channels, Sign::Unsigned);
                    this.only_if(exists, |this| this.store_unit(at.plus(channel * bytes), Unit::of_size(bytes), value));
                }
            });
        }
    }

    /// Narrows a channel to `bits` bits. Integers saturate, and a float is rounded toward zero.
    fn narrow_channel(&mut self, value: Reg, bits: u32, kind: Reg) -> Reg {
        let max = (1_u64 << bits) - 1;
        let unsigned = self.b.int_with(IntOp::Min(Sign::Unsigned), value, max);
        let signed = self.b.int_with(IntOp::Min(Sign::Signed), value, max / 2);
        let signed = self.b.int_with(IntOp::Max(Sign::Signed), signed, !(max / 2));
        let half = Op::FloatToFloat { from: Format::F32, to: Format::F16, rounding: Rounding::Zero };
        let half = self.b.compute(half, &[value]);
        let is_signed = self.equals(kind, Texel::SIGNED);
        let is_float = self.equals(kind, Texel::FLOAT);
        let integer = self.b.select(is_signed, signed, unsigned);
        self.b.select(is_float, half, integer)
    }

    fn equals(&mut self, value: Reg, constant: u32) -> Reg {
        let difference = self.b.int_with(IntOp::Sub, value, constant.into());
        self.is_zero(difference, false)
    }

    /// Lowers `body` into a block that only the lanes with `condition` enter.
    fn only_if(&mut self, condition: Reg, body: impl FnOnce(&mut Self)) {
        let [then, next] = [(); 2].map(|()| self.b.new_block());
        self.b.terminate(Terminator::Branch, &[condition], &[then, next]);
        self.b.switch_to(then);
        body(self);
        self.b.terminate(Terminator::Jump, &[], &[next]);
        self.b.switch_to(next);
    }
}
