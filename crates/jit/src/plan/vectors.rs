//! The pieces that operations on a chunk are built from, which hide how 64-bit lanes and predicates are held.

use lanescope_ir::{Class, Inst, InstKind, Op, Reg, Rounding, Sign, Test};

use super::Planner;
use crate::form::{Affine, Form};
use crate::frame::Place;
use crate::graph::{Id, Kind, Route, Vector};
use crate::item::Scalar;
use crate::primitive::Primitive::{self, *};
use crate::{LANES, Mask, Target};

/// The first primitive is for 32-bit lanes, and the second for 64-bit ones.
pub(super) fn by_width(value: Vector, primitives: [Primitive; 2]) -> Primitive {
    primitives[usize::from(value.is_wide())]
}

impl Planner<'_, '_> {
    /// `None` if the target has no code for it.
    pub(super) fn vector(&mut self, op: Op, step: &Inst<InstKind>) -> Option<Vector> {
        self.is_stuck = false;
        let is_float = matches!(
            op,
            Op::Float { .. } | Op::Approx { .. } | Op::FloatToInt { .. } | Op::Compare { test: Test::Float(..), .. }
        );
        let operand = |&reg: &Reg| if is_float { self.operand(reg) } else { self.clean_operand(reg) };
        let operands: Vec<Vector> = step.operands.iter().map(operand).collect();
        let constants: Vec<_> = step.operands.iter().map(|&reg| self.form(reg).as_constant()).collect();
        let result = self.integer(op, &operands, &constants).or_else(|| self.float(op, &operands));
        result.filter(|_| !self.is_stuck)
    }

    pub(super) fn operand(&mut self, reg: Reg) -> Vector {
        match (self.form(reg), self.unit.class(reg)) {
            (Form::Fresh(value), _) => value,
            (form, Class::Predicate) => {
                let place = self.mask_of(form);
                self.graph.add(Kind::Bits(place), &[]).into()
            }
            (Form::Home(cell) | Form::Mask(cell), class) => self.read(Place::Frame(cell), class),
            (Form::Affine(affine), class) => self.spell_out(affine, class),
        }
    }

    pub(super) fn clean_operand(&mut self, reg: Reg) -> Vector {
        let value = self.operand(reg);
        self.clean(value)
    }

    fn spell_out(&mut self, affine: Affine, class: Class) -> Vector {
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
        let offsets = self.read(Place::Pool(table), class);
        if scalar == Scalar::Constant(0) { offsets } else { self.map(by_width(base, [Add32, Add64]), &[base, offsets]) }
    }

    /// The chunk's lanes of the words at `place`.
    pub(super) fn read(&mut self, place: Place, class: Class) -> Vector {
        let mut parts = self.routes(place, class).map(|route| self.graph.add(Kind::Load(route, 4), &[]));
        Vector { low: parts.next().unwrap_or_default(), high: parts.next() }
    }

    pub(super) fn splat(&mut self, scalar: Scalar, class: Class) -> Vector {
        let place = match scalar {
            Scalar::Cell(cell) => Place::Frame(cell),
            Scalar::Constant(value) => Place::Pool(self.unit.pool.add(&[value])),
        };
        let low = self.graph.add(Kind::Splat(Route::to(place, 0), class.bytes() as u8), &[]);
        Vector { low, high: (class == Class::B64).then_some(low) }
    }

    pub(super) fn word(&mut self, value: u64) -> Vector {
        self.splat(Scalar::Constant(value), Class::B32)
    }

    /// A constant as wide as `other`.
    pub(super) fn like(&mut self, other: Vector, value: u64) -> Vector {
        self.splat(Scalar::Constant(value), if other.is_wide() { Class::B64 } else { Class::B32 })
    }

    /// The same vector for every chunk.
    pub(super) fn words(&mut self, word: impl Fn(usize) -> u32) -> Id {
        let words: Vec<u32> = (0..self.target.lanes()).map(word).collect();
        let place = Place::Pool(self.unit.pool.add(&words));
        self.graph.add(Kind::Load(Route::to(place, 0), 4), &[])
    }

    /// The same gate for every chunk.
    pub(super) fn fixed_gate(&mut self, holds: impl Fn(usize) -> bool) -> Id {
        if self.target == Target::Avx2 {
            return self.words(|lane| u32::from(holds(lane)).wrapping_neg());
        }
        let width = self.target.lanes();
        let place = self.unit.pool.mask(Mask::of(|lane| holds(lane % width)));
        self.graph.add(Kind::Bits(place), &[])
    }

    /// That of the active lanes.
    pub(super) fn gate(&mut self) -> Id {
        self.graph.add(Kind::Bits(self.active), &[])
    }

    pub(super) fn op(&mut self, primitive: Primitive, arguments: &[Id]) -> Id {
        self.node(primitive, None, Rounding::Nearest, arguments)
    }

    fn node(&mut self, primitive: Primitive, immediate: Option<u8>, rounding: Rounding, arguments: &[Id]) -> Id {
        self.is_stuck |= !self.has(primitive) || rounding != Rounding::Nearest && self.target == Target::Avx2;
        self.graph.add(Kind::Op { primitive, immediate, rounding }, arguments)
    }

    pub(super) fn has(&self, primitive: Primitive) -> bool {
        primitive.code(self.target).is_some()
    }

    pub(super) fn map(&mut self, primitive: Primitive, operands: &[Vector]) -> Vector {
        self.map_with(primitive, None, Rounding::Nearest, operands)
    }

    pub(super) fn map_by(&mut self, primitive: Primitive, immediate: u8, operands: &[Vector]) -> Vector {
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
        let lows: Vec<Id> = operands.iter().map(|operand| operand.low).collect();
        let highs: Option<Vec<Id>> = operands.iter().map(|operand| operand.high).collect();
        let low = self.node(primitive, immediate, rounding, &lows);
        Vector { low, high: highs.map(|highs| self.node(primitive, immediate, rounding, &highs)) }
    }

    /// With a constant as the second operand.
    pub(super) fn with(&mut self, primitive: Primitive, a: Vector, constant: u64) -> Vector {
        let b = self.like(a, constant);
        self.map(primitive, &[a, b])
    }

    /// From 32-bit lanes to 64-bit ones, by a primitive that takes half a vector.
    pub(super) fn widen(&mut self, primitive: Primitive, a: Vector) -> Vector {
        let upper = self.map_by(TakeHalf, 1, &[a]);
        self.map(primitive, &[Vector { low: a.low, high: Some(upper.low) }])
    }

    pub(super) fn extend_lanes(&mut self, sign: Sign, a: Vector) -> Vector {
        self.widen(if sign == Sign::Signed { I32ToI64 } else { U32ToU64 }, a)
    }

    /// Of two parts that fill half a vector each.
    pub(super) fn join_halves(&mut self, halves: Vector) -> Vector {
        let parts: Vec<Vector> = halves.parts().map(Vector::from).collect();
        self.map_by(PutHalf, 1, &parts)
    }

    /// Word 0 or word 1 of each 64-bit lane.
    pub(super) fn half_of(&mut self, a: Vector, word: u8) -> Vector {
        let low = a.low;
        let high = a.high.unwrap_or(a.low);
        if self.has(PermuteTwo) {
            let indices = self.words(|lane| 2 * lane as u32 + u32::from(word));
            return self.op(PermuteTwo, &[low, indices, high]).into();
        }
        let pairs = self.map_by(ShuffleWords, 0x88 + 0x55 * word, &[low.into(), high.into()]);
        self.map_by(PermutePairs, 0xd8, &[pairs])
    }

    /// A gate for each part of 64-bit lanes, from one for the chunk.
    pub(super) fn part_gates(&mut self, gate: Id) -> Vector {
        match self.has(GateRight) {
            true => Vector { low: gate, high: Some(self.map_by(GateRight, 8, &[gate.into()]).low) },
            false => self.extend_lanes(Sign::Signed, gate.into()),
        }
    }

    /// The reverse.
    pub(super) fn whole_gate(&mut self, gates: Vector) -> Vector {
        match gates.high {
            Some(high) if self.has(GateJoin) => self.op(GateJoin, &[high, gates.low]).into(),
            Some(_) => self.half_of(gates, 0),
            None => gates,
        }
    }

    /// `gates` are as wide as the values.
    pub(super) fn blend(&mut self, gates: Vector, then: Vector, otherwise: Vector) -> Vector {
        self.map(by_width(then, [Blend32, Blend64]), &[otherwise, then, gates])
    }

    pub(super) fn select(&mut self, gate: Id, then: Vector, otherwise: Vector) -> Vector {
        let gates = if then.is_wide() { self.part_gates(gate) } else { gate.into() };
        self.blend(gates, then, otherwise)
    }

    pub(super) fn not(&mut self, gate: Vector) -> Vector {
        let all = self.fixed_gate(|_| true);
        self.map(GateXor, &[gate, Vector { low: all, high: gate.high.map(|_| all) }])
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
            return self.map_by(direct, if negate { NOT_LESS } else { LESS }, &[a, b]);
        }
        let top = if a.is_wide() { 1 << 63 } else { 1 << 31 };
        let [a, b] = [a, b].map(|side| if sign == Sign::Unsigned { self.with(Xor, side, top) } else { side });
        let less = self.map(by_width(a, [Greater32, Greater64]), &[b, a]);
        if negate { self.not(less) } else { less }
    }

    /// A word for each lane of the group.
    pub(super) fn lane_words(&mut self, word: impl Fn(usize) -> i32) -> Id {
        let table = self.unit.pool.add(&std::array::from_fn::<i32, LANES, _>(word));
        self.read(Place::Pool(table), Class::B32).low
    }
}
