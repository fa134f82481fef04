//! Bulk and tensor copies, and edits to tensor maps.

use lanescope_ir::tensor::{Element, Field, TensorMap};
use lanescope_ir::{AtomicOp, BulkCopy, Class, CopyShape, InstKind, IntOp, Reg, Sign, Unit};
use lanescope_ptx::{Instruction, Opcode as O, Operand, Qualifier as Q, Space, Type, TypeKind};

use super::memory::Location;
use super::{choose, lookup};
use crate::function::Lowering;
use crate::operand::{format_of, operand, sign_of, types};
use crate::{Result, unsupported};

const REDUCTIONS: [(Q, AtomicOp); 8] = [
    (Q::Add, AtomicOp::Add),
    (Q::Min, AtomicOp::Min(Sign::Unsigned)),
    (Q::Max, AtomicOp::Max(Sign::Unsigned)),
    (Q::Inc, AtomicOp::Increment),
    (Q::Dec, AtomicOp::Decrement),
    (Q::And, AtomicOp::And),
    (Q::Or, AtomicOp::Or),
    (Q::Xor, AtomicOp::Xor),
];

/// The qualifiers that a copy can have, other than its spaces and its reduction.
#[rustfmt::skip]
const KNOWN: [Q; 16] = [
    Q::MbarrierCompleteTxBytes, Q::BulkGroup, Q::MulticastCluster, Q::MulticastCluster16b, Q::L2CacheHint, Q::Weak,
    Q::Noftz, Q::CtaGroup1, Q::Tile, Q::Dim1d, Q::Dim2d, Q::Dim3d, Q::Dim4d, Q::Dim5d, Q::Im2col, Q::Im2colNoOffs,
];

impl<'m> Lowering<'_, 'm> {
    pub(super) fn bulk_copy(&mut self, i: Instruction<'m>) -> Result {
        let is_known =
            |it: Q| it.space().is_some() || KNOWN.contains(&it) || REDUCTIONS.iter().any(|known| known.0 == it);
        let spaces: Vec<Space> = i.qualifiers().filter_map(Q::space).collect();
        let (&[target, source], true) = (&spaces[..], i.qualifiers().all(is_known) && i.fits_table()) else {
            return unsupported();
        };
        let mut extent = Vec::new();
        let mut side = |index, space| match operand(i, index)? {
            Operand::Indexed(parts) => {
                let Operand::Vector(coordinates) = parts.at(1) else { return unsupported() };
                extent = self.read_vector(parts.at(1), Type::S32, coordinates.len())?;
                self.map_address(parts.at(0))
            }
            _ => self.locate_operand(i, index, Some(space)).map(|at| self.generic(at)),
        };
        let to = side(0, target)?;
        let from = side(1, source)?;
        let shape = match *i.types() {
            _ if !extent.is_empty() => {
                let is_column = i.has(Q::Im2col) || i.has(Q::Im2colNoOffs);
                CopyShape::Tensor { is_load: target != Space::Global, rank: extent.len() as u8, is_column }
            }
            [ty] if ty.kind() == TypeKind::Float => CopyShape::Linear(Element::Float(format_of(ty)?)),
            [ty] => CopyShape::Linear(Element::Integer(sign_of(ty), ty.bytes())),
            _ => CopyShape::Linear(Element::Integer(Sign::Unsigned, 1)),
        };
        let next = 2 + usize::from(extent.is_empty());
        if extent.is_empty() {
            extent.push(self.source(i, 2, Type::U32)?);
        }
        let [mut barrier, mut blocks] = [self.b.constant(0, Class::B64); 2];
        if i.has(Q::MbarrierCompleteTxBytes) {
            barrier = self.locate_operand(i, next, Some(Space::Shared)).map(|at| self.generic(at))?;
        }
        if i.has(Q::Im2col) {
            let offsets = self.read_vector(operand(i, next + 1)?, Type::U16, extent.len() - 2)?;
            extent.extend(offsets.into_iter().map(|offset| self.extend(offset, Type::U16)));
        }
        if i.has(Q::MulticastCluster) || i.has(Q::MulticastCluster16b) {
            blocks = self
                .source(i, next + 1 + usize::from(i.has(Q::Im2col)), Type::U16)
                .map(|mask| self.extend(mask, Type::U16))?;
        }
        let copy = BulkCopy { shape, reduction: lookup(i, &REDUCTIONS) };
        self.b.push(InstKind::BulkCopy(copy), &[], &[&[to, from, barrier, blocks], &extent[..]].concat());
        Ok(())
    }

    /// A register holds the generic address of a map, and a variable stands for its own.
    fn map_address(&mut self, map: Operand<'m>) -> Result<Reg> {
        let Operand::Name(name) = map else { return unsupported() };
        let address = lanescope_ptx::Address { base: Some(name.text), offset: name.offset, unified: false };
        self.locate(address, None).map(|at| self.generic(at))
    }

    pub(super) fn edit_tensor_map(&mut self, i: Instruction<'m>) -> Result {
        if i.opcode() == O::TensormapCpFenceproxy {
            return self.publish_tensor_map(i);
        }
        let dimension = match i.operands().get(1) {
            Some(Operand::Int(dimension @ 0..5)) => dimension as usize,
            _ => 0,
        };
        let fields = [
            (Q::GlobalAddress, Field::Address),
            (Q::GlobalStride, Field::Stride(dimension)),
            (Q::GlobalDim, Field::Size(dimension)),
            (Q::BoxDim, Field::BoxSize(dimension)),
            (Q::ElementStride, Field::Step(dimension)),
            (Q::Rank, Field::LastDimension),
            (Q::Elemtype, Field::Element),
            (Q::InterleaveLayout, Field::Interleave),
            (Q::SwizzleMode, Field::Swizzle),
            (Q::FillMode, Field::FillsWithNan),
        ];
        let (offset, size) = choose(i, &fields)?.place();
        let [_, ty] = types(i)?;
        if !i.fits_table() {
            return unsupported();
        }
        let map = self.locate_operand(i, 0, i.space())?;
        let value = self.source(i, i.operands().len() - 1, ty)?;
        self.store_unit(map.plus(offset as u32), Unit::of_size(size as u32), value);
        Ok(())
    }

    /// The warp copies a map from shared memory to global memory, a word to a lane.
    fn publish_tensor_map(&mut self, i: Instruction<'m>) -> Result {
        self.converge();
        let lane = self.lane();
        let offset = self.b.int_with(IntOp::Mul, lane, TensorMap::SIZE as u64 / 32);
        let mut word_of = |index, space| -> Result<Location> {
            let map = self.locate_operand(i, index, Some(space))?;
            let offset = self.resize(offset, map.space.class(), Sign::Unsigned);
            Ok(Location { base: self.b.int(IntOp::Add, &[map.base, offset]), ..map })
        };
        let to = word_of(0, Space::Global)?;
        let from = word_of(1, Space::Shared)?;
        let word = self.load_unit(from, Unit::B32, InstKind::Load);
        self.store_unit(to, Unit::B32, word);
        self.converge();
        self.fence(i)
    }
}
