//! The intermediate representation that the engine runs, and the passes that prepare it.
//!
//! A [`Kernel`] is a set of functions made of basic blocks over virtual registers. It describes one thread and names no
//! vendor. Registers may be assigned many times; constants, parameters and thread indices are read-only registers, so
//! every operand is a [`Reg`].

pub mod address;
mod builder;
mod flight;
mod layout;
mod liveness;
mod matrix;
mod op;
mod phase;
mod program;
mod simplify;
mod slots;
mod source;
mod sweep;
pub mod tensor;
pub mod texture;

pub use builder::Builder;
pub use lanescope_float::dot::Accumulation;
pub use lanescope_float::{Encoding, Rounding};
pub use matrix::*;
pub use op::*;
pub use phase::PhaseBarrier;
pub use program::*;
pub use slots::Slots;
pub use source::*;

impl Function {
    /// Removes copies and dead code, and orders the blocks so that running the lowest one first reconverges lanes.
    pub fn optimize(&mut self) {
        layout::straighten(self);
        layout::order(self);
        if self.symbols.is_empty() {
            simplify::simplify(self);
        }
    }
}
