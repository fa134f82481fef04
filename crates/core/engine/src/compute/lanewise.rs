//! Turns the definition of an operation for one lane into a handler for the whole group.

use lanescope_float::{Bf16, F16, Float};
use lanescope_ir::Class;

use super::Mode;
use crate::inst::Inst;
use crate::lanes::{Linear, MAX_OPERANDS, Mask, Registers, Rows, Scratch, Slot, Value, WARP, Warps, Word};
use crate::simd::Isa;

/// `lanewise!(simd, |a: T, b: U| body)` is a handler. `mode =>` before the closure names the instruction's [`Mode`],
/// and a [rule](super::rules) after it can work out the result without visiting the lanes.
macro_rules! lanewise {
    ($simd:expr, |$($name:ident: $type:ty),*| $body:expr $(, |$arguments:pat_param| $rule:expr)?) => {
        $crate::compute::lanewise::lanewise!($simd, _ => |$($name: $type),*| $body $(, |$arguments| $rule)?)
    };
    ($simd:expr, $mode:pat_param => |$($name:ident: $type:ty),*| $body:expr) => {
        $crate::compute::lanewise::lanewise!($simd, $mode => |$($name: $type),*| $body, |_| None)
    };
    ($simd:expr, $mode:pat_param => |$($name:ident: $type:ty),*| $body:expr, |$arguments:pat_param| $rule:expr) => {
        $crate::inst::handler!($simd, |isa, context, inst| {
            $crate::compute::lanewise::run(
                isa,
                &mut context.registers,
                inst,
                #[inline(always)]
                |$mode, ($($name,)*): ($($type,)*)| $body,
                #[inline(always)]
                |$arguments| $rule,
            );
            Ok(())
        })
    };
}
pub(super) use lanewise;

/// The operands of an instruction, as a rule sees them.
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

#[inline(always)]
pub(super) fn run<A: Operands, R: Output>(
    isa: impl Isa,
    registers: &mut Registers,
    inst: &Inst,
    meaning: impl Fn(Mode, A) -> R,
    rule: impl FnOnce(Arguments) -> Option<R::Whole>,
) {
    let arguments = Arguments { values: registers.values, slots: &inst.operands };
    if let Some(operands) = A::uniform(arguments) {
        meaning(inst.mode, operands).set_uniform(isa, registers, inst);
    } else if let Some(whole) = rule(arguments) {
        R::set_whole(whole, isa, registers, inst);
    } else {
        isa.outline(
            registers,
            #[inline(always)]
            move |registers| R::set_each(meaning, isa, registers, inst),
        );
    }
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

/// One lane's result, and the ways to give an instruction's result register such values.
pub(super) trait Output: Sized {
    /// What a rule gives for the whole group.
    type Whole;

    fn set_uniform(self, isa: impl Isa, registers: &mut Registers, inst: &Inst);

    fn set_whole(whole: Self::Whole, isa: impl Isa, registers: &mut Registers, inst: &Inst);

    /// Works out every lane of the active warps, active or not, since no operation can fail.
    fn set_each<A: Operands>(meaning: impl Fn(Mode, A) -> Self, isa: impl Isa, registers: &mut Registers, inst: &Inst);
}

#[inline(always)]
fn operand_rows<'a, A: Operands>(isa: impl Isa, registers: &'a mut Registers, inst: &'a Inst) -> A::Rows<'a> {
    let arguments = Arguments { values: registers.values, slots: &inst.operands };
    A::rows(isa, arguments, registers.warps, &mut registers.buffers.scratch[..])
}

impl<T: Scalar> Output for T {
    type Whole = Linear;

    #[inline(always)]
    fn set_uniform(self, isa: impl Isa, registers: &mut Registers, inst: &Inst) {
        registers.set_uniform(isa, inst.results[0], T::Word::CLASS, self.to_word().into());
    }

    #[inline(always)]
    fn set_whole(linear: Linear, isa: impl Isa, registers: &mut Registers, inst: &Inst) {
        registers.set_linear(isa, inst.results[0], T::Word::CLASS, linear);
    }

    #[inline(always)]
    fn set_each<A: Operands>(meaning: impl Fn(Mode, A) -> Self, isa: impl Isa, registers: &mut Registers, inst: &Inst) {
        let mut lanes = registers.buffers.take::<T::Word>();
        let warps = registers.warps;
        let mode = inst.mode;
        let rows = operand_rows::<A>(isa, registers, inst);
        isa.outline(
            &mut *lanes,
            #[inline(always)]
            move |lanes| {
                for warp in warps {
                    for lane in 0..WARP {
                        lanes.0[warp][lane] = meaning(mode, A::at(rows, warp, lane)).to_word();
                    }
                }
            },
        );
        registers.set_lanes(isa, inst.results[0], lanes);
    }
}

impl Output for bool {
    type Whole = bool;

    #[inline(always)]
    fn set_uniform(self, isa: impl Isa, registers: &mut Registers, inst: &Inst) {
        registers.set_uniform(isa, inst.results[0], Class::Predicate, (self != inst.mode.negate).into());
    }

    #[inline(always)]
    fn set_whole(holds: bool, isa: impl Isa, registers: &mut Registers, inst: &Inst) {
        holds.set_uniform(isa, registers, inst);
    }

    #[inline(always)]
    fn set_each<A: Operands>(meaning: impl Fn(Mode, A) -> Self, isa: impl Isa, registers: &mut Registers, inst: &Inst) {
        let mut mask = Mask::NONE;
        let warps = registers.warps;
        let mode = inst.mode;
        let rows = operand_rows::<A>(isa, registers, inst);
        for warp in warps {
            mask.0[warp] = isa.test(
                #[inline(always)]
                |lane| meaning(mode, A::at(rows, warp, lane)),
            );
        }
        registers.set_mask(isa, inst.results[0], if mode.negate { !mask } else { mask });
    }
}
