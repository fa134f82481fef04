//! NVIDIA's machine instructions from sm_75 on, between 128-bit words and text as nvdisasm prints it.
//!
//! ```
//! use lanescope_sass::{Syntax, Table};
//!
//! let table = Table::of(80).unwrap();
//! let word = table.encode(&Syntax::parse("@P0 FADD R1, -R2, 1.5")?, 0)?.word;
//! assert_eq!(table.decode(word, 0).unwrap().syntax.to_string(), "@P0 FADD R1, -R2, 1.5");
//! # Ok::<(), lanescope_sass::Mistake>(())
//! ```

mod advice;
mod alias;
mod codec;
mod control;
mod field;
mod lexer;
mod real;
mod syntax;
mod table;

pub use codec::{Decoded, Encoded};
pub use control::{CONTROL_BITS, Control};
pub use field::{Field, Kind, Run};
pub use real::Format;
pub use syntax::{Atom, Guard, Syntax, Value, Word};
pub use table::{Form, Table};

/// The bytes in an instruction.
pub const SIZE: u64 = 16;
pub const OPCODE_BITS: u128 = 0xfff;
pub const GUARD_BITS: u128 = 0xf000;

/// What is wrong with an instruction's text.
#[derive(Debug)]
pub struct Mistake {
    /// The byte of the text at which it is.
    pub at: usize,
    pub message: String,
    pub help: Vec<String>,
}

impl Mistake {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Mistake { at, message: message.into(), help: Vec::new() }
    }
}
