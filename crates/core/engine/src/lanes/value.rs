//! What one register holds for a whole group.

use lanescope_ir::Class;

use super::{Buffers, HALF, LANES, Linear, Mask, WARP, WARPS, Warps};
use crate::simd::{Isa, Unsigned};

/// A value for each lane, in a row for each warp.
#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct Lanes<T>(pub [[T; WARP]; WARPS]);

impl<T: Copy + Default> Default for Lanes<T> {
    fn default() -> Self {
        Lanes([[T::default(); WARP]; WARPS])
    }
}

impl<T: Copy> Lanes<T> {
    #[inline(always)]
    pub fn at(&self, lane: usize) -> T {
        self.0.as_flattened()[lane % LANES]
    }

    #[inline(always)]
    pub fn set(&mut self, lane: usize, value: T) {
        self.0.as_flattened_mut()[lane % LANES] = value;
    }

    #[inline(always)]
    pub fn half_mut(&mut self, half: usize) -> &mut [T; HALF] {
        &mut self.0.as_flattened_mut().as_chunks_mut().0[half % (2 * WARPS)]
    }
}

impl<T: Word> Lanes<T> {
    /// The value that all of `lanes` have, if they agree.
    #[inline(always)]
    pub fn common(&self, isa: impl Isa, lanes: &Mask) -> Option<T> {
        let first = self.at(lanes.first());
        for warp in lanes.warps() {
            if isa.test(|lane| self.0[warp][lane] != first) & lanes.0[warp] != 0 {
                return None;
            }
        }
        Some(first)
    }
}

/// A register's value, which means something only in the lanes where the register is live.
#[derive(Clone)]
pub(crate) enum Value {
    /// The same in every lane, zero-extended. A predicate is 0 or 1.
    Uniform(u64),
    Linear(Linear),
    Predicate(Mask),
    Narrow(Box<Lanes<u32>>),
    Wide(Box<Lanes<u64>>),
}

impl From<Linear> for Value {
    #[inline(always)]
    fn from(linear: Linear) -> Value {
        if linear.is_uniform() { Value::Uniform(linear.base()) } else { Value::Linear(linear) }
    }
}

impl Value {
    #[inline(always)]
    pub fn uniform(&self) -> Option<u64> {
        if let Value::Uniform(value) = *self { Some(value) } else { None }
    }

    /// The lanes in which a predicate holds.
    #[inline(always)]
    pub fn mask(&self) -> Mask {
        match *self {
            Value::Predicate(mask) => mask,
            Value::Uniform(0) => Mask::NONE,
            _ => Mask::ALL,
        }
    }

    #[inline(always)]
    pub fn at(&self, lane: usize, class: Class) -> u64 {
        match self {
            Value::Uniform(value) => *value,
            Value::Linear(linear) => linear.at(lane) & class.ones(),
            Value::Predicate(mask) => mask.contains(lane).into(),
            Value::Narrow(lanes) => lanes.at(lane).into(),
            Value::Wide(lanes) => lanes.at(lane),
        }
    }

    /// Each distinct value that `lanes` have, with the lanes that have it.
    pub fn partition(&self, class: Class, mut lanes: Mask) -> impl Iterator<Item = (u64, Mask)> {
        std::iter::from_fn(move || {
            let value = (!lanes.is_empty()).then(|| self.at(lanes.first(), class))?;
            let alike =
                if self.uniform().is_some() { lanes } else { lanes.filter(|lane| self.at(lane, class) == value) };
            lanes -= alike;
            Some((value, alike))
        })
    }

    /// The rows of `warps`, materialised in `scratch` if need be.
    #[inline(always)]
    pub fn rows<'a, T: Word>(&'a self, isa: impl Isa, warps: Warps, scratch: &'a mut Scratch) -> Rows<'a, T> {
        if let Some(lanes) = T::lanes(self) {
            return Rows { lanes, warp_bits: WARPS - 1 };
        }
        let lanes = T::scratch(scratch);
        if let Value::Uniform(value) = *self {
            lanes.0[0] = [T::truncate(value); WARP];
            return Rows { lanes, warp_bits: 0 };
        }
        self.materialize(isa, warps, lanes);
        Rows { lanes, warp_bits: WARPS - 1 }
    }

    /// Writes the rows of `warps` to `target`.
    #[inline(always)]
    pub fn materialize<T: Word>(&self, isa: impl Isa, warps: Warps, target: &mut Lanes<T>) {
        isa.outline(
            target,
            #[inline(always)]
            move |target| match (self, T::lanes(self)) {
                (_, Some(lanes)) => {
                    for warp in warps {
                        target.0[warp] = lanes.0[warp];
                    }
                }
                (Value::Linear(linear), _) => {
                    let base = T::truncate(linear.base());
                    let lanes = linear.lane_offsets();
                    let halves = linear.half_offsets();
                    for warp in warps {
                        for half in [2 * warp, 2 * warp + 1] {
                            let first = base.offset(halves[half]);
                            for (value, offset) in target.half_mut(half).iter_mut().zip(lanes) {
                                *value = first.offset(offset);
                            }
                        }
                    }
                }
                _ => {
                    let row = [T::truncate(self.at(0, T::CLASS)); WARP];
                    for warp in warps {
                        target.0[warp] = row;
                    }
                }
            },
        );
    }
}

/// A view of a value as one row of 32 lanes for each warp. All warps share the single row of a uniform value.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a, T> {
    lanes: &'a Lanes<T>,
    warp_bits: usize,
}

impl<'a, T: Copy> Rows<'a, T> {
    #[inline(always)]
    pub fn row(self, warp: usize) -> &'a [T; WARP] {
        &self.lanes.0[(warp & self.warp_bits) % WARPS]
    }

    #[inline(always)]
    pub fn half(self, half: usize) -> &'a [T; HALF] {
        &self.row(half / 2).as_chunks().0[half % 2]
    }

    #[inline(always)]
    pub fn at(self, lane: usize) -> T {
        self.row(lane / WARP)[lane % WARP]
    }
}

/// Room to materialise one operand.
#[derive(Default)]
pub(crate) struct Scratch {
    pub narrow: Lanes<u32>,
    wide: Lanes<u64>,
}

/// One lane of a 32-bit or 64-bit register.
pub(crate) trait Word: Unsigned + Ord + Into<u64> + 'static {
    const CLASS: Class;
    fn truncate(value: u64) -> Self;
    fn offset(self, by: i32) -> Self;
    fn wrapping_add(self, other: Self) -> Self;
    fn value(lanes: Box<Lanes<Self>>) -> Value;
    fn lanes(value: &Value) -> Option<&Lanes<Self>>;
    fn lanes_mut(value: &mut Value) -> Option<&mut Lanes<Self>>;
    fn scratch(scratch: &mut Scratch) -> &mut Lanes<Self>;
    fn spares(buffers: &mut Buffers) -> &mut Vec<Box<Lanes<Self>>>;
}

macro_rules! word {
    ($type:ty, $class:ident, $variant:ident, $field:ident) => {
        impl Word for $type {
            const CLASS: Class = Class::$class;

            #[inline(always)]
            fn truncate(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn offset(self, by: i32) -> Self {
                self.wrapping_add(by as Self)
            }

            #[inline(always)]
            fn wrapping_add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn value(lanes: Box<Lanes<Self>>) -> Value {
                Value::$variant(lanes)
            }

            #[inline(always)]
            fn lanes(value: &Value) -> Option<&Lanes<Self>> {
                if let Value::$variant(lanes) = value { Some(lanes) } else { None }
            }

            #[inline(always)]
            fn lanes_mut(value: &mut Value) -> Option<&mut Lanes<Self>> {
                if let Value::$variant(lanes) = value { Some(lanes) } else { None }
            }

            #[inline(always)]
            fn scratch(scratch: &mut Scratch) -> &mut Lanes<Self> {
                &mut scratch.$field
            }

            #[inline(always)]
            fn spares(buffers: &mut Buffers) -> &mut Vec<Box<Lanes<Self>>> {
                &mut buffers.$field
            }
        }
    };
}

word!(u32, B32, Narrow, narrow);
word!(u64, B64, Wide, wide);
