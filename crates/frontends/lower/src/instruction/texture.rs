//! Texture lookups, and the operands and queries that textures share with surfaces.

use std::mem::offset_of;

use lanescope_ir::texture::{Lookup, Texture};
use lanescope_ir::{Class, Format, InstKind, IntOp, Op, Reg, Rounding, Sign, Space, Unit};
use lanescope_ptx::{Instruction, Opcode, Operand, Qualifier as Q, Type};

use super::memory::Location;
use super::{lookup, lookup_required};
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
pub(super) const WIDTH: usize = offset_of!(Texture, image.size);

/// An operand such as `[handle, {layer, x, y}]`. Missing parts are 0.
pub(super) struct ImageOperand {
    pub handle: Reg,
    pub layer: Reg,
    pub coordinates: [Reg; 3],
    pub axes: usize,
}

impl<'m> Lowering<'_, 'm> {
    pub(super) fn image_operand(&mut self, inst: Instruction<'m>, index: usize, ty: Type) -> Result<ImageOperand> {
        let ((axes, is_layered), Operand::Indexed(parts)) =
            (lookup_required(inst, &GEOMETRIES)?, operand(inst, index)?)
        else {
            return unsupported();
        };
        let mut written: Vec<Operand> = match parts.at(1) {
            _ if parts.len() != 2 || !inst.fits_table() => return unsupported(),
            Operand::Vector(all) => all.iter().collect(),
            only => vec![only],
        };
        let layer = self.read(if is_layered { written.remove(0) } else { Operand::Int(0) }, Type::U32)?;
        let coordinates = self.triple(written.into_iter().take(axes), ty)?;
        Ok(ImageOperand { handle: self.read(parts.at(0), Type::U64)?, layer, coordinates, axes })
    }

    fn triple(&mut self, operands: impl Iterator<Item = Operand<'m>>, ty: Type) -> Result<[Reg; 3]> {
        let mut values = [self.b.constant(0, Class::B32); 3];
        for (value, operand) in values.iter_mut().zip(operands) {
            *value = self.read(operand, ty)?;
        }
        Ok(values)
    }

    pub(super) fn texture(&mut self, inst: Instruction<'m>) -> Result {
        if inst.has(Q::Grad) {
            return unsupported();
        }
        let [result, coordinate] = types(inst)?;
        let ImageOperand { handle, layer, coordinates, axes } = self.image_operand(inst, 1, coordinate)?;
        let is_cube = inst.has(Q::Cube) || inst.has(Q::Acube);
        let sample = Lookup {
            // A GPU samples a 1D texture as a 2D one of height 1, at y = 0.
            axes: if is_cube || inst.has(Q::Dim1d) { 2 } else { axes as u8 },
            is_cube,
            is_integral: coordinate != Type::F32,
            has_level: inst.has(Q::Level),
            gathers: lookup(inst, &[(Q::R, 0), (Q::G, 1), (Q::B, 2), (Q::A, 3)]),
        };
        let mut rest = inst.operands().iter().skip(2);
        let level = if sample.has_level { rest.next() } else { None };
        let level = self.read(level.unwrap_or(Operand::Int(0)), coordinate)?;
        // A depth to compare with may follow. CUDA has no depth textures, and a GPU ignores the operand.
        let offsets = match rest.next() {
            Some(Operand::Vector(offsets)) => self.texel_offsets(inst, offsets.iter().take(axes))?,
            _ => self.triple([].into_iter(), Type::S32)?,
        };
        let mut values = [(); 4].map(|()| self.b.register(Class::B32)).to_vec();
        self.b.push(
            InstKind::Sample(sample),
            &values,
            &[&[handle, layer][..], &coordinates, &[level], &offsets].concat(),
        );
        if matches!(result, Type::F16 | Type::F16x2) {
            let narrow = Op::FloatToFloat { from: Format::F32, to: Format::F16, rounding: Rounding::Nearest };
            let halves: Vec<Reg> = values.iter().map(|&value| self.b.compute(narrow, &[value])).collect();
            values = halves.chunks(result.lanes() as usize).map(|parts| self.pack(parts, 16)).collect();
        }
        let (targets, is_resident) = split_pair(operand(inst, 0)?);
        let always = self.b.constant(1, Class::Predicate);
        self.write_vector(targets, &values, result).and(self.write(is_resident, always, Type::Pred))
    }

    /// The offsets as the GPU sees them, once ptxas has packed them into the fields of one register.
    fn texel_offsets(&mut self, inst: Instruction<'m>, written: impl Iterator<Item = Operand<'m>>) -> Result<[Reg; 3]> {
        let field_bits = if inst.opcode() == Opcode::Tld4 { 6 } else { 4 };
        let mut offsets = self.triple(written, Type::S32)?;
        if inst.has(Q::Dim1d) {
            // A lone offset is passed whole, so its upper bits land in the field for y.
            offsets[1] = self.b.int_with(IntOp::ShiftRight(Sign::Signed), offsets[0], field_bits.into());
        }
        Ok(offsets.map(|offset| self.low_bits(offset, field_bits, Sign::Signed)))
    }

    pub(super) fn image_field(&mut self, handle: Reg, offset: usize, unit: Unit) -> Reg {
        self.load_unit(Location { space: Space::Global, base: handle, offset: offset as i64 }, unit, InstKind::Load)
    }

    pub(super) fn query_image(&mut self, inst: Instruction<'m>) -> Result {
        let levels = offset_of!(Texture, image.levels);
        let offset = lookup_required(
            inst,
            &[(Q::Width, WIDTH), (Q::Height, WIDTH + 4), (Q::Depth, WIDTH + 8), (Q::NumMipmapLevels, levels)],
        )?;
        let (Operand::Address(address), false) = (operand(inst, 1)?, inst.has(Q::Level)) else { return unsupported() };
        let handle = self.locate(address, None).map(|at| self.generic(at))?;
        let value = self.image_field(handle, offset, Unit::B32);
        self.result(inst, value, Type::B32)
    }
}
