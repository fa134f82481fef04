//! Texture lookups, and surface accesses, which become ordinary ones.

use std::mem::offset_of;

use lanescope_ir::texture::{Image, Lookup, Texture};
use lanescope_ir::{Action, Class, Format, IntOp, Op, Reg, Rounding, Sign, Space, Transfer, Trap, Unit};
use lanescope_ptx::{Instruction, Opcode as O, Operand, Qualifier as Q, Type};

use super::memory::Location;
use super::{choose, lookup};
use crate::function::Lowering;
use crate::operand::{operand, split_pair, types};
use crate::{Result, unsupported};

/// How many coordinates there are, and whether a layer comes before them.
const GEOMETRIES: [(Q, (usize, bool)); 7] = [
    (Q::Dim1d, (1, false)),
    (Q::Dim2d, (2, false)),
    (Q::Dim3d, (3, false)),
    (Q::A1d, (1, true)),
    (Q::A2d, (2, true)),
    (Q::Cube, (3, false)),
    (Q::Acube, (3, true)),
];
const WIDTH: usize = offset_of!(Texture, image.size);

/// An operand such as `[handle, {layer, x, y}]`. What it lacks is 0.
struct Place {
    handle: Reg,
    layer: Reg,
    coordinates: [Reg; 3],
    axes: usize,
}

impl<'m> Lowering<'_, 'm> {
    fn place(&mut self, i: Instruction<'m>, index: usize, ty: Type) -> Result<Place> {
        let ((axes, is_layered), Operand::Indexed(parts)) = (choose(i, &GEOMETRIES)?, operand(i, index)?) else {
            return unsupported();
        };
        let mut written: Vec<Operand> = match parts.at(1) {
            _ if parts.len() != 2 || !i.fits_table() => return unsupported(),
            Operand::Vector(all) => all.iter().collect(),
            only => vec![only],
        };
        let layer = self.read(if is_layered { written.remove(0) } else { Operand::Int(0) }, Type::U32)?;
        let coordinates = self.triple(written.into_iter().take(axes), ty)?;
        Ok(Place { handle: self.read(parts.at(0), Type::U64)?, layer, coordinates, axes })
    }

    fn triple(&mut self, operands: impl Iterator<Item = Operand<'m>>, ty: Type) -> Result<[Reg; 3]> {
        let mut values = [self.b.constant(0, Class::B32); 3];
        for (value, operand) in values.iter_mut().zip(operands) {
            *value = self.read(operand, ty)?;
        }
        Ok(values)
    }

    pub(super) fn texture(&mut self, i: Instruction<'m>) -> Result {
        let ([result, coordinate], is_cube) = (types(i)?, i.has(Q::Cube) || i.has(Q::Acube));
        let Place { handle, layer, coordinates, axes } = self.place(i, 1, coordinate)?;
        let mut rest = i.operands().iter().skip(2);
        let level = if i.has(Q::Level) { rest.next() } else { None };
        let level = self.read(level.unwrap_or(Operand::Int(0)), coordinate)?;
        let offsets = match (rest.next(), rest.next()) {
            (None, _) => self.triple([].into_iter(), Type::S32)?,
            (Some(Operand::Vector(offsets)), None) => self.triple(offsets.iter(), Type::S32)?,
            // Gradients, or a depth to compare with.
            _ => return unsupported(),
        };
        let how = Lookup {
            axes: if is_cube { 2 } else { axes as u8 },
            is_cube,
            is_integral: coordinate != Type::F32,
            gathers: lookup(i, &[(Q::R, 0), (Q::G, 1), (Q::B, 2), (Q::A, 3)]),
        };
        let mut values = [(); 4].map(|()| self.b.register(Class::B32)).to_vec();
        self.b.push(Action::Sample(how), &values, &[&[handle, layer][..], &coordinates, &[level], &offsets].concat());
        if matches!(result, Type::F16 | Type::F16x2) {
            let narrow = Op::FloatToFloat { from: Format::F32, to: Format::F16, rounding: Rounding::Nearest };
            let halves: Vec<Reg> = values.iter().map(|&value| self.b.compute(narrow, &[value])).collect();
            values = halves.chunks(result.lanes() as usize).map(|parts| self.pack(parts, 16)).collect();
        }
        let (targets, is_resident) = split_pair(operand(i, 0)?);
        let always = self.b.constant(1, Class::Predicate);
        self.write_vector(targets, &values, result).and(self.write(is_resident, always, Type::Pred))
    }

    fn image_field(&mut self, handle: Reg, offset: usize, unit: Unit) -> Reg {
        self.load_unit(Location { space: Space::Global, base: handle, offset: offset as i64 }, unit, Action::Load)
    }

    pub(super) fn query_image(&mut self, i: Instruction<'m>) -> Result {
        let levels = offset_of!(Texture, image.levels);
        let offset = choose(
            i,
            &[(Q::Width, WIDTH), (Q::Height, WIDTH + 4), (Q::Depth, WIDTH + 8), (Q::NumMipmapLevels, levels)],
        )?;
        let (Operand::Address(address), false) = (operand(i, 1)?, i.has(Q::Level)) else { return unsupported() };
        let handle = self.locate(address, None).map(|at| self.generic(at))?;
        let value = self.image_field(handle, offset, Unit::B32);
        self.result(i, value, Type::B32)
    }

    pub(super) fn surface(&mut self, i: Instruction<'m>) -> Result {
        let ([ty], count, is_load) = (types(i)?, i.vector_len() as usize, i.opcode() == O::Suld);
        if !i.has(Q::B) {
            return unsupported();
        }
        let place = self.place(i, is_load.into(), Type::S32)?;
        let (base, is_inside) = self.locate_in_surface(place, ty.bytes() * count as u32);
        let [inside, outside, next] = [(); 3].map(|()| self.b.new_block());
        self.b.end(Transfer::Branch, &[is_inside], &[inside, if i.has(Q::Clamp) { inside } else { outside }]);

        self.b.switch_to(inside);
        let (data, unit) = (operand(i, (!is_load).into())?, Unit::of_size(ty.bytes()));
        let places =
            (0..count as u32).map(|index| Location { space: Space::Global, base, offset: 0 }.plus(index * ty.bytes()));
        if is_load {
            let values: Vec<Reg> = places.map(|at| self.load_unit(at, unit, Action::Load)).collect();
            self.write_vector(data, &values, ty)?;
        } else {
            places.zip(self.read_vector(data, ty, count)?).for_each(|(at, value)| self.store_unit(at, unit, value));
        }
        self.b.end(Transfer::Jump, &[], &[next]);

        self.b.switch_to(outside);
        if i.has(Q::Trap) {
            self.b.end(Transfer::Trap(Trap::Requested), &[], &[]);
        } else {
            let zeros = vec![self.b.constant(0, unit.registers().0); count];
            is_load.then(|| self.write_vector(data, &zeros, ty)).transpose()?;
            self.b.end(Transfer::Jump, &[], &[next]);
        }
        self.b.switch_to(next);
        Ok(())
    }

    /// The address of the `size` bytes nearest to `place`, and whether they are at it.
    fn locate_in_surface(&mut self, Place { handle, layer, coordinates, axes }: Place, size: u32) -> (Reg, Reg) {
        let image = offset_of!(Texture, image);
        let [address, pitch] = [offset_of!(Image, address), offset_of!(Image, pitch)]
            .map(|at| self.image_field(handle, image + at, Unit::B64));
        let [height, depth] = [WIDTH + 4, WIDTH + 8].map(|at| self.image_field(handle, at, Unit::B32));
        // The rows of an array have no gaps.
        let width = self.resize(pitch, Class::B32, Sign::Unsigned);
        let ([x, y, z], zero) = (coordinates, self.b.constant(0, Class::B32));
        let mut strayed = zero;
        let [x, y, z] = [(x, width, size), (y, height, 1), (if axes == 3 { z } else { layer }, depth, 1)].map(
            |(index, limit, extent)| {
                let last = self.b.int_with(IntOp::Sub, limit, extent.into());
                let nearest = self.b.int(IntOp::Min(Sign::Signed), &[index, last]);
                let nearest = self.b.int(IntOp::Max(Sign::Signed), &[nearest, zero]);
                let difference = self.b.int(IntOp::Xor, &[nearest, index]);
                strayed = self.b.int(IntOp::Or, &[strayed, difference]);
                nearest
            },
        );
        let (row, wide) = (self.b.int(IntOp::MulAdd, &[z, height, y]), Op::WideMulAdd(Sign::Unsigned));
        let (start, x) = (self.b.compute(wide, &[row, width, address]), self.resize(x, Class::B64, Sign::Unsigned));
        (self.b.int(IntOp::Add, &[start, x]), self.is_zero(strayed, false))
    }
}
