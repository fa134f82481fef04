//! The intermediate representation that the engine runs, and the passes that prepare it.
//!
//! A [`Kernel`] is a set of functions made of basic blocks over virtual registers. It describes one thread and names no
//! vendor. Registers may be assigned many times; constants, parameters and thread indices are read-only registers, so
//! every operand is a [`Reg`].
//!
//! ```
//! use lanescope_ir::{Builder, Class, Input, IntOp, Terminator};
//!
//! let mut builder = Builder::new("twice");
//! let x = builder.input(Input::ThreadIndex(0), Class::B32);
//! let (twice, _unread) = (builder.int(IntOp::Add, &[x, x]), builder.int_with(IntOp::Mul, x, 3));
//! builder.terminate(Terminator::Return, &[twice], &[]);
//! let mut function = builder.finish();
//! function.optimize();
//! assert_eq!(function.blocks[0].body.len(), 1);
//! ```

pub mod address;
mod async_mma;
mod builder;
mod dead_code;
pub mod lanes;
mod layout;
mod liveness;
mod mbarrier;
mod mma;
mod op;
mod passes;
mod polling;
mod program;
mod signature;
mod simplify;
mod slots;
mod source;
pub mod tensor;
mod text;
pub mod texture;
mod verify;

pub use builder::Builder;
pub use dead_code::reachable;
pub use lanescope_float::dot::Accumulation;
pub use lanescope_float::{Encoding, Rounding};
pub use mbarrier::Mbarrier;
pub use mma::*;
pub use op::*;
pub use passes::{PASSES, Pass};
pub use program::*;
pub use slots::Slots;
pub use source::*;
pub use text::ParseError;
pub use verify::VerifyError;

/// How many threads or blocks fit in these sides, or the most that can be said.
pub fn volume(sides: [u32; 3]) -> u32 {
    sides.into_iter().fold(1, u32::saturating_mul)
}
