//! The building blocks of operations on a chunk, which hide how 64-bit lanes and predicates are held.

use lanescope_ir::{Class, Inst, InstKind, Op, Reg, Rounding, Sign, Test};

use super::Planner;
use crate::form::{Affine, Form};
use crate::frame::Location;
use crate::graph::{ChunkAddress, Kind, NodeId, Vector};
use crate::item::Scalar;
use crate::primitive::Primitive::{self, *};
use crate::{LANES, Mask, Target};

/// The first primitive is for 32-bit lanes, and the second for 64-bit ones.
pub(super) fn by_width(value: Vector, primitives: [Primitive; 2]) -> Primitive {
    primitives[usize::from(value.is_wide())]
}

impl Planner<'_, '_> {
    /// Plans an operation in the open loop. Returns `None` if the target has no code for it.
    pub(super) fn vector(&mut self, op: Op, inst: &Inst<InstKind>) -> Option<Vector> {
        self.is_unsupported = false;
        let is_float = matches!(
            op,
            Op::Float { .. } | Op::Approx { .. } | Op::FloatToInt { .. } | Op::Compare { test: Test::Float(..), .. }
        );
        let operand = |&reg: &Reg| if is_float { self.operand(reg) } else { self.canonical_operand(reg) };
        let operands: Vec<Vector> = inst.operands.iter().map(operand).collect();
        let constants: Vec<_> = inst.operands.iter().map(|&reg| self.form(reg).as_constant()).collect();
        let result = self.integer(op, &operands, &constants).or_else(|| self.float(op, &operands));
        result.filter(|_| !self.is_unsupported)
    }

    pub(super) fn operand(&mut self, reg: Reg) -> Vector {
        match (self.form(reg), self.unit.class(reg)) {
            (Form::InVector(value), _) => value,
            (form, Class::Predicate) => {
                let location = self.mask_of(form);
                self.graph.add(Kind::LoadMask(location), &[]).into()
            }
            (Form::InFrame(cell) | Form::Mask(cell), class) => self.read(Location::Frame(cell), class),
            (Form::Affine(affine), class) => self.materialize(affine, class),
        }
    }

    pub(super) fn canonical_operand(&mut self, reg: Reg) -> Vector {
        let value = self.operand(reg);
        self.canonicalize(value)
    }

    fn materialize(&mut self, affine: Affine, class: Class) -> Vector {
        let scalar = self.base(class, affine);
        let base = self.splat(scalar, class);
        if affine.is_uniform() {
            return base;
        }
        let offsets = &self.unit.tables.get(affine.table).offsets;
        let table = match class {
            Class::B64 => self.unit.pool.add(offsets),
            _ => self.unit.pool.add(&offsets.map(|offset| offset as i32)),
        };
        let offsets = self.read(Location::Pool(table), class);
        if scalar == Scalar::Constant(0) { offsets } else { self.map(by_width(base, [Add32, Add64]), &[base, offsets]) }
    }

    /// The chunk's lanes of the words at `location`.
    pub(super) fn read(&mut self, location: Location, class: Class) -> Vector {
        let mut parts = self
            .part_addresses(location, class)
            .map(|chunk_address| self.graph.add(Kind::Load { chunk_address, size: 4 }, &[]));
        Vector { low: parts.next().unwrap_or_default(), high: parts.next() }
    }

    pub(super) fn splat(&mut self, scalar: Scalar, class: Class) -> Vector {
        let location = match scalar {
            Scalar::InFrame(cell) => Location::Frame(cell),
            Scalar::Constant(value) => Location::Pool(self.unit.pool.add(&[value])),
        };
        let low = self
            .graph
            .add(Kind::Splat { chunk_address: ChunkAddress::new(location, 0), size: class.bytes() as u8 }, &[]);
        Vector { low, high: (class == Class::B64).then_some(low) }
    }

    /// A 32-bit constant in all lanes.
    pub(super) fn word(&mut self, value: u64) -> Vector {
        self.splat(Scalar::Constant(value), Class::B32)
    }

    /// A constant as wide as `other`.
    pub(super) fn constant_like(&mut self, other: Vector, value: u64) -> Vector {
        self.splat(Scalar::Constant(value), if other.is_wide() { Class::B64 } else { Class::B32 })
    }

    /// A constant vector that is the same for every chunk.
    pub(super) fn words(&mut self, word: impl Fn(usize) -> u32) -> NodeId {
        let words: Vec<u32> = (0..self.target.lanes()).map(word).collect();
        let location = Location::Pool(self.unit.pool.add(&words));
        self.graph.add(Kind::Load { chunk_address: ChunkAddress::new(location, 0), size: 4 }, &[])
    }

    /// A constant vector mask that is the same for every chunk.
    pub(super) fn fixed_vmask(&mut self, holds: impl Fn(usize) -> bool) -> NodeId {
        if self.target == Target::Avx2 {
            return self.words(|lane| u32::from(holds(lane)).wrapping_neg());
        }
        let width = self.target.lanes();
        let location = self.unit.pool.mask(Mask::of(|lane| holds(lane % width)));
        self.graph.add(Kind::LoadMask(location), &[])
    }

    /// The vector mask of the active lanes.
    pub(super) fn active_vmask(&mut self) -> NodeId {
        self.graph.add(Kind::LoadMask(self.active), &[])
    }

    pub(super) fn op(&mut self, primitive: Primitive, arguments: &[NodeId]) -> NodeId {
        self.node(primitive, None, Rounding::Nearest, arguments)
    }

    fn node(
        &mut self,
        primitive: Primitive,
        immediate: Option<u8>,
        rounding: Rounding,
        arguments: &[NodeId],
    ) -> NodeId {
        self.is_unsupported |= !self.has(primitive) || rounding != Rounding::Nearest && self.target == Target::Avx2;
        self.graph.add(Kind::Op { primitive, immediate, rounding }, arguments)
    }

    pub(super) fn has(&self, primitive: Primitive) -> bool {
        primitive.code(self.target).is_some()
    }

    pub(super) fn map(&mut self, primitive: Primitive, operands: &[Vector]) -> Vector {
        self.map_with(primitive, None, Rounding::Nearest, operands)
    }

    pub(super) fn map_with_immediate(&mut self, primitive: Primitive, immediate: u8, operands: &[Vector]) -> Vector {
        self.map_with(primitive, Some(immediate), Rounding::Nearest, operands)
    }

    /// Applies `primitive` to each part.
    pub(super) fn map_with(
        &mut self,
        primitive: Primitive,
        immediate: Option<u8>,
        rounding: Rounding,
        operands: &[Vector],
    ) -> Vector {
        let lows: Vec<NodeId> = operands.iter().map(|operand| operand.low).collect();
        let highs: Option<Vec<NodeId>> = operands.iter().map(|operand| operand.high).collect();
        let low = self.node(primitive, immediate, rounding, &lows);
        Vector { low, high: highs.map(|highs| self.node(primitive, immediate, rounding, &highs)) }
    }

    /// Applies `primitive` to `a` and a constant.
    pub(super) fn with_constant(&mut self, primitive: Primitive, a: Vector, constant: u64) -> Vector {
        let b = self.constant_like(a, constant);
        self.map(primitive, &[a, b])
    }

    /// Widens 32-bit lanes to 64-bit ones, by a primitive that takes half a vector.
    pub(super) fn widen(&mut self, primitive: Primitive, a: Vector) -> Vector {
        let upper = self.map_with_immediate(ExtractHalf, 1, &[a]);
        self.map(primitive, &[Vector { low: a.low, high: Some(upper.low) }])
    }

    pub(super) fn extend_lanes(&mut self, sign: Sign, a: Vector) -> Vector {
        self.widen(if sign == Sign::Signed { I32ToI64 } else { U32ToU64 }, a)
    }

    /// Joins two parts that fill half a vector each.
    pub(super) fn join_halves(&mut self, halves: Vector) -> Vector {
        let parts: Vec<Vector> = halves.parts().map(Vector::from).collect();
        self.map_with_immediate(InsertHalf, 1, &parts)
    }

    /// Word 0 or word 1 of each 64-bit lane.
    pub(super) fn word_of(&mut self, a: Vector, word: u8) -> Vector {
        let low = a.low;
        let high = a.high.unwrap_or(a.low);
        if self.has(PermuteTwo) {
            let indices = self.words(|lane| 2 * lane as u32 + u32::from(word));
            return self.op(PermuteTwo, &[low, indices, high]).into();
        }
        // `vshufps` picks the even or the odd words within each 128 bits, and `vpermq` puts the pairs in order.
        let pairs = self.map_with_immediate(ShuffleWords, 0x88 + 0x55 * word, &[low.into(), high.into()]);
        self.map_with_immediate(PermutePairs, 0xd8, &[pairs])
    }

    /// A vector mask for each part of 64-bit lanes, from one for the whole chunk.
    pub(super) fn split_vmask(&mut self, vmask: NodeId) -> Vector {
        match self.has(MaskShiftRight) {
            true => Vector { low: vmask, high: Some(self.map_with_immediate(MaskShiftRight, 8, &[vmask.into()]).low) },
            false => self.extend_lanes(Sign::Signed, vmask.into()),
        }
    }

    /// A vector mask for the whole chunk, from one for each part.
    pub(super) fn join_vmasks(&mut self, vmasks: Vector) -> Vector {
        match vmasks.high {
            Some(high) if self.has(MaskJoin) => self.op(MaskJoin, &[high, vmasks.low]).into(),
            Some(_) => self.word_of(vmasks, 0),
            None => vmasks,
        }
    }

    /// Selects by `vmasks`, which are as wide as the values.
    pub(super) fn blend(&mut self, vmasks: Vector, then: Vector, otherwise: Vector) -> Vector {
        self.map(by_width(then, [Blend32, Blend64]), &[otherwise, then, vmasks])
    }

    pub(super) fn select(&mut self, vmask: NodeId, then: Vector, otherwise: Vector) -> Vector {
        let vmasks = if then.is_wide() { self.split_vmask(vmask) } else { vmask.into() };
        self.blend(vmasks, then, otherwise)
    }

    pub(super) fn not(&mut self, vmask: Vector) -> Vector {
        let all = self.fixed_vmask(|_| true);
        self.map(MaskXor, &[vmask, Vector { low: all, high: vmask.high.map(|_| all) }])
    }

    pub(super) fn equal(&mut self, a: Vector, b: Vector) -> Vector {
        self.map(by_width(a, [Equal32, Equal64]), &[a, b])
    }

    /// `a < b`, or its opposite.
    pub(super) fn less(&mut self, sign: Sign, a: Vector, b: Vector, negate: bool) -> Vector {
        const LESS: u8 = 1;
        const NOT_LESS: u8 = 5;
        let direct = match sign {
            Sign::Signed => by_width(a, [CompareSigned32, CompareSigned64]),
            Sign::Unsigned => by_width(a, [CompareUnsigned32, CompareUnsigned64]),
        };
        if self.has(direct) {
            return self.map_with_immediate(direct, if negate { NOT_LESS } else { LESS }, &[a, b]);
        }
        let top = if a.is_wide() { 1 << 63 } else { 1 << 31 };
        let [a, b] = [a, b].map(|side| if sign == Sign::Unsigned { self.with_constant(Xor, side, top) } else { side });
        let less = self.map(by_width(a, [Greater32, Greater64]), &[b, a]);
        if negate { self.not(less) } else { less }
    }

    /// A word for each lane of the group.
    pub(super) fn lane_words(&mut self, word: impl Fn(usize) -> i32) -> NodeId {
        let table = self.unit.pool.add(&std::array::from_fn::<i32, LANES, _>(word));
        self.read(Location::Pool(table), Class::B32).low
    }
}
