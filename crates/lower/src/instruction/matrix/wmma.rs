//! `wmma`. Its fragments are opaque, and here they are those of `mma`, tile after tile.

use lanescope_ir::{Class, InstKind, IntOp, Reg, Sign, Strength, Unit};
use lanescope_ptx::{Instruction, Opcode, Qualifier as Q, Shape, Type};

use super::shape_of;
use crate::function::Lowering;
use crate::instruction::memory::Location;
use crate::operand::{class_of, types};
use crate::{Result, unsupported};

/// A fragment of A or B in half precision repeats itself up to this many registers.
const HALF_REGISTERS: usize = 8;

/// A matrix as lines of neighbouring elements: the columns of B, or else the rows.
struct Layout {
    lines: u32,
    length: u32,
    /// How many neighbouring elements a lane has in each tile.
    share: u32,
    /// The line and the element at which each tile starts.
    tiles: Vec<(u32, u32)>,
}

/// What must divide the address of each line in memory, unless the line is shorter. The manual asks for more.
const LINE_ALIGNMENT: u32 = 16;

impl Layout {
    fn of(i: Instruction, bits: u32) -> Result<Layout> {
        let Shape { m, n, k } = shape_of(i)?;
        let is_factor = i.has(Q::A) || i.has(Q::B);
        let [m, n, k] = [m, n, k].map(u32::from);
        let (lines, length) = if i.has(Q::B) { (n, k) } else { (m, if is_factor { k } else { n }) };
        let share = if is_factor { 32 / bits.min(32) } else { 2 };
        let band = if i.has(Q::B) { 8 } else { m.min(16) };
        let mut tiles = Vec::new();
        for first in (0..lines).step_by(band as usize) {
            for start in (0..length).step_by(4 * share as usize) {
                tiles.extend((first..first + band).step_by(8).map(|line| (line, start)));
            }
        }
        Ok(Layout { lines, length, share, tiles })
    }
}

impl<'m> Lowering<'_, 'm> {
    pub(in crate::instruction) fn wmma_transfer(&mut self, i: Instruction<'m>) -> Result {
        let [ty] = types(i)?;
        let is_load = i.opcode() == Opcode::WmmaLoad;
        let bits = ty.bits();
        let class = class_of(ty);
        let layout = Layout::of(i, ty.bits())?;
        let is_along = i.has(Q::Col) == i.has(Q::B);
        let per_register = 32 / bits.min(32);
        self.converge();
        let places = self.places_in_matrix(i, &layout, (bits, is_along))?;
        let unit = Unit::of_size(if is_along { bits.max(32) } else { bits } / 8);
        let registers = places.chunks(if is_along { 1 } else { per_register as usize });
        if is_load {
            let load = |places: &[Location]| {
                let parts: Vec<Reg> = places.iter().map(|&at| self.load_unit(at, unit, InstKind::Load)).collect();
                self.pack(&parts, bits)
            };
            let words: Vec<Reg> = registers.map(load).collect();
            let count = if ty == Type::F16 && !i.has(Q::C) { HALF_REGISTERS } else { words.len() };
            self.converge();
            return self.write_fragment(i, &words.into_iter().cycle().take(count).collect::<Vec<_>>());
        }
        for (word, places) in self.read_fragment(i, 1, class, registers.len())?.into_iter().zip(registers) {
            let parts = self.unpack(word, bits, places.len())?;
            places.iter().zip(parts).for_each(|(&at, part)| self.store_unit(at, unit, part));
        }
        self.converge();
        Ok(())
    }

    /// Where this lane's registers lie, if memory runs along the lines, and otherwise each of their elements.
    fn places_in_matrix(
        &mut self,
        i: Instruction<'m>,
        layout: &Layout,
        (bits, is_along): (u32, bool),
    ) -> Result<Vec<Location>> {
        let origin = self.locate_operand(i, usize::from(i.opcode() == Opcode::WmmaLoad), i.space())?;
        let class = origin.space.class();
        let (row, word) = self.row_and_word();
        let stride = match i.operands().get(2) {
            Some(stride) => self.read(stride, Type::U32)?,
            None => self.b.constant(if is_along { layout.length } else { layout.lines }.into(), class),
        };
        let [row, word, stride] = [row, word, stride].map(|value| self.resize(value, class, Sign::Unsigned));
        let bytes = |this: &mut Self, elements| match bits {
            8.. => this.b.int_with(IntOp::Mul, elements, (bits / 8).into()),
            _ => this.b.int_with(IntOp::ShiftRight(Sign::Unsigned), elements, (8 / bits).ilog2().into()),
        };
        let element = self.b.int_with(IntOp::Mul, word, layout.share.into());
        let (major, minor) = if is_along { (row, element) } else { (element, row) };
        let pitch = bytes(self, stride);
        let minor = bytes(self, minor);
        // Every matrix has at least four lines in memory, and two tell both the start and the stride.
        let parity = self.b.int_with(IntOp::And, row, 1);
        let line = self.b.int(IntOp::MulAdd, &[parity, pitch, origin.base]);
        let alignment = LINE_ALIGNMENT.min(if is_along { layout.length } else { layout.lines } * bits / 8);
        let check = Location { base: line, ..origin }.access(Unit::B8, alignment, Strength::Weak);
        self.b.produce(InstKind::Load(check), Class::B32, &[line]);
        self.converge();
        let first = self.b.int(IntOp::Add, &[origin.base, minor]);
        let first = self.b.int(IntOp::MulAdd, &[major, pitch, first]);
        let mut places = Vec::new();
        let step = if is_along { 32 / bits.min(32) } else { 1 };
        for &(line, start) in &layout.tiles {
            for element in (start..start + layout.share).step_by(step as usize) {
                let (major, minor) = if is_along { (line, element) } else { (element, line) };
                let down = self.b.int_with(IntOp::Mul, pitch, major.into());
                places.push(Location { base: self.b.int(IntOp::Add, &[first, down]), ..origin }.plus(minor * bits / 8));
            }
        }
        Ok(places)
    }

    pub(in crate::instruction) fn wmma_product(&mut self, i: Instruction<'m>) -> Result {
        let all @ [_, factor, ..] = match *i.types() {
            [d, c] if !i.has(Q::Satfinite) => [d, Type::F16, Type::F16, c],
            [d, a, b, c] => [d, a, b, c],
            _ => return unsupported(),
        };
        let product = self.product(i, all, None)?;
        let bands = usize::from(shape_of(i)?.m.div_ceil(16));
        let [a_count, b_count, c_count, _] = product.registers();
        let class = product.arithmetic.class();
        let padded = |count| if factor == Type::F16 { HALF_REGISTERS } else { count };
        self.converge();
        let a = self.read_fragment(i, 1, class, padded(bands * a_count))?;
        let b = self.read_fragment(i, 2, class, padded(b_count))?;
        let c = self.read_fragment(i, 3, class, bands * c_count)?;
        let bands = a.chunks(a_count).zip(c.chunks(c_count));
        let results: Vec<Reg> = bands.flat_map(|(a, c)| self.run_product(product, &[a, &b[..b_count], c])).collect();
        self.write_fragment(i, &results)
    }
}
