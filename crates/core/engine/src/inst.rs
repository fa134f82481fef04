//! An instruction as the interpreter runs it: its slots, and the handler that does its work.

use lanescope_ir::{Class, InstKind};

use crate::compute::Mode;
use crate::context::Context;
use crate::fault::Outcome;
use crate::lanes::{MAX_OPERANDS, Slot};
use crate::simd::{Dispatched, Prototype};

/// An instruction. Unused slots are 0, and one with a [`Signature`] holds its index in place of operands.
pub(crate) struct Inst {
    pub handler: Handler,
    pub results: [Slot; 4],
    pub operands: [Slot; MAX_OPERANDS],
    pub has_result: bool,
    /// For a load that has a [`Role`](crate::access::Role), the stash that it uses.
    pub stash: u8,
    pub mode: Mode,
    pub kind: InstKind,
}

/// The operands and results of an instruction that can have any number: a probe, an MMA, a bulk copy or a lookup.
pub(crate) struct Signature {
    pub operands: Vec<Operand>,
    pub results: Vec<Operand>,
}

#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub slot: Slot,
    pub class: Class,
}

/// The code of one kind of instruction, compiled for this processor.
pub(crate) type Handler = Dispatched<Interpret>;

/// The prototype of a [`Handler`].
pub(crate) struct Interpret;

impl Prototype for Interpret {
    type State<'a> = Context<'a>;
    type Operation = Inst;
    type Output = Outcome;
}

/// Makes a [`Handler`] from the body of a [`Routine`](crate::simd::Routine).
macro_rules! handler {
    ($simd:expr, |$isa:pat_param, $context:pat_param, $inst:pat_param| $body:expr) => {{
        struct This;
        impl $crate::simd::Routine<$crate::inst::Interpret> for This {
            #[inline(always)]
            fn run<I: $crate::simd::Isa>(
                $isa: I,
                $context: &mut $crate::context::Context,
                $inst: &$crate::inst::Inst,
            ) -> $crate::fault::Outcome {
                $body
            }
        }
        $simd.dispatch::<$crate::inst::Interpret, This>()
    }};
}
pub(crate) use handler;
