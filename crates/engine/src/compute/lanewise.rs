//! Turns the meaning of an operation in one lane into a handler for the whole group.

use lanescope_float::{Bf16, F16, Float};
use lanescope_ir::Class;

use super::Mode;
use crate::lanes::{Buffers, MAX_OPERANDS, Mask, Registers, Rows, Scratch, Slot, Value, WARP, Warps, Word};
use crate::program::Step;
use crate::simd::Isa;

/// `lanewise!(simd, |a: T, b: U| meaning)` is a handler. `mode =>` before the closure names the step's [`Mode`], and a
/// rule after it can work out the result without visiting the lanes.
macro_rules! lanewise {
    ($simd:expr, |$($name:ident: $type:ty),*| $meaning:expr $(, $rule:expr)?) => {
        $crate::compute::lanewise::lanewise!($simd, _ => |$($name: $type),*| $meaning $(, $rule)?)
    };
    ($simd:expr, $mode:pat_param => |$($name:ident: $type:ty),*| $meaning:expr) => {
        $crate::compute::lanewise::lanewise!($simd, $mode => |$($name: $type),*| $meaning, |_| None)
    };
    ($simd:expr, $mode:pat_param => |$($name:ident: $type:ty),*| $meaning:expr, $rule:expr) => {
        $crate::simd::handler!($simd, |isa, context, step| {
            $crate::compute::lanewise::run(
                isa,
                &mut context.registers,
                step,
                #[inline(always)]
                |$mode, ($($name,)*): ($($type,)*)| $meaning,
                #[inline(always)]
                |arguments| $crate::compute::lanewise::apply($rule, arguments),
            );
            Ok(())
        })
    };
}
pub(super) use lanewise;

/// The operands of a step, as a rule sees them.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a> {
    values: &'a [Value],
    slots: &'a [Slot; MAX_OPERANDS],
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub fn get(self, index: usize) -> &'a Value {
        &self.values[self.slots[index].0 as usize]
    }
}

/// Gives a closure written in a table its type.
#[inline(always)]
pub(super) fn apply(rule: impl FnOnce(Arguments) -> Option<Value>, arguments: Arguments) -> Option<Value> {
    rule(arguments)
}

#[inline(always)]
pub(super) fn run<A: Operands, R: Output>(
    isa: impl Isa,
    registers: &mut Registers,
    step: &Step,
    meaning: impl Fn(Mode, A) -> R,
    rule: impl FnOnce(Arguments) -> Option<Value>,
) {
    let (arguments, mode) = (Arguments { values: registers.values, slots: &step.operands }, step.mode);
    let value = if let Some(operands) = A::uniform(arguments) {
        R::finish(Value::Uniform(meaning(mode, operands).bits()), mode)
    } else if let Some(value) = rule(arguments) {
        R::finish(value, mode)
    } else {
        return isa.outline(
            registers,
            #[inline(always)]
            move |registers| {
                let arguments = Arguments { values: registers.values, slots: &step.operands };
                let value = R::collect(
                    isa,
                    registers.buffers,
                    registers.warps,
                    arguments,
                    #[inline(always)]
                    move |operands| meaning(mode, operands),
                );
                registers.set(isa, step.results[0], R::CLASS, R::finish(value, mode));
            },
        );
    };
    registers.set(isa, step.results[0], R::CLASS, value);
}

/// A type in which an operation reads or writes a lane.
pub(super) trait Scalar: Copy {
    type Word: Word;
    fn from_word(word: Self::Word) -> Self;
    fn to_word(self) -> Self::Word;
}

macro_rules! scalars {
    ($($type:ty: $word:ty, |$from:ident| $decode:expr, |$to:ident| $encode:expr;)*) => {$(
        impl Scalar for $type {
            type Word = $word;

            #[inline(always)]
            fn from_word($from: $word) -> Self {
                $decode
            }

            #[inline(always)]
            fn to_word(self) -> $word {
                let $to = self;
                $encode
            }
        }
    )*};
}

scalars! {
    u32: u32, |word| word, |x| x;
    u64: u64, |word| word, |x| x;
    i32: u32, |word| word as i32, |x| x as u32;
    i64: u64, |word| word as i64, |x| x as u64;
    f32: u32, |word| f32::from_bits(word), |x| x.to_bits();
    f64: u64, |word| f64::from_bits(word), |x| x.to_bits();
    F16: u32, |word| F16(word as u16), |x| x.raw() as u32;
    Bf16: u32, |word| Bf16(word as u16), |x| x.raw() as u32;
}

/// A tuple of one lane's operands.
pub(super) trait Operands: Sized {
    type Rows<'a>: Copy;
    fn uniform(arguments: Arguments) -> Option<Self>;
    fn rows<'a>(isa: impl Isa, arguments: Arguments<'a>, warps: Warps, scratch: &'a mut [Scratch]) -> Self::Rows<'a>;
    fn at(rows: Self::Rows<'_>, warp: usize, lane: usize) -> Self;
}

macro_rules! operands {
    ($($T:ident $scratch:ident $index:tt),*) => {
        impl<$($T: Scalar),*> Operands for ($($T,)*) {
            type Rows<'a> = ($(Rows<'a, $T::Word>,)*);

            #[inline(always)]
            fn uniform(arguments: Arguments) -> Option<Self> {
                Some(($($T::from_word(Word::truncate(arguments.get($index).uniform()?)),)*))
            }

            #[inline(always)]
            fn rows<'a>(isa: impl Isa, arguments: Arguments<'a>, warps: Warps, scratch: &'a mut [Scratch]) -> Self::Rows<'a> {
                let [$($scratch,)* ..] = scratch else { unreachable!("there is scratch for every operand") };
                ($(arguments.get($index).rows(isa, warps, $scratch),)*)
            }

            #[inline(always)]
            fn at(rows: Self::Rows<'_>, warp: usize, lane: usize) -> Self {
                ($($T::from_word(rows.$index.row(warp)[lane]),)*)
            }
        }
    };
}

operands!(A a 0);
operands!(A a 0, B b 1);
operands!(A a 0, B b 1, C c 2);
operands!(A a 0, B b 1, C c 2, D d 3);

/// One lane's result.
pub(super) trait Output: Sized {
    const CLASS: Class;

    fn bits(self) -> u64;

    /// Works out every lane of `warps`, active or not, since no operation can fail.
    fn collect<A: Operands>(
        isa: impl Isa,
        buffers: &mut Buffers,
        warps: Warps,
        arguments: Arguments,
        meaning: impl Fn(A) -> Self,
    ) -> Value;

    #[inline(always)]
    fn finish(value: Value, _: Mode) -> Value {
        value
    }
}

impl<T: Scalar> Output for T {
    const CLASS: Class = T::Word::CLASS;

    #[inline(always)]
    fn bits(self) -> u64 {
        self.to_word().into()
    }

    #[inline(always)]
    fn collect<A: Operands>(
        isa: impl Isa,
        buffers: &mut Buffers,
        warps: Warps,
        arguments: Arguments,
        meaning: impl Fn(A) -> Self,
    ) -> Value {
        let mut lanes = buffers.take::<T::Word>();
        let rows = A::rows(isa, arguments, warps, &mut buffers.scratch[..]);
        isa.outline(
            &mut *lanes,
            #[inline(always)]
            move |lanes| {
                for warp in warps {
                    for lane in 0..WARP {
                        lanes.0[warp][lane] = meaning(A::at(rows, warp, lane)).to_word();
                    }
                }
            },
        );
        Word::value(lanes)
    }
}

impl Output for bool {
    const CLASS: Class = Class::Predicate;

    #[inline(always)]
    fn bits(self) -> u64 {
        self.into()
    }

    #[inline(always)]
    fn collect<A: Operands>(
        isa: impl Isa,
        buffers: &mut Buffers,
        warps: Warps,
        arguments: Arguments,
        meaning: impl Fn(A) -> Self,
    ) -> Value {
        let rows = A::rows(isa, arguments, warps, &mut buffers.scratch[..]);
        let mut mask = Mask::NONE;
        for warp in warps {
            mask.0[warp] = isa.test(
                #[inline(always)]
                |lane| meaning(A::at(rows, warp, lane)),
            );
        }
        Value::Predicate(mask)
    }

    #[inline(always)]
    fn finish(value: Value, mode: Mode) -> Value {
        match value {
            Value::Uniform(holds) => Value::Uniform(holds ^ u64::from(mode.negate)),
            Value::Predicate(mask) if mode.negate => Value::Predicate(!mask),
            value => value,
        }
    }
}
