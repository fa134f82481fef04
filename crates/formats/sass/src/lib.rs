//! Encodes and decodes NVIDIA's machine instructions from sm_75 on: 128-bit words, and text as nvdisasm prints it.
//!
//! [`Syntax`] splits the text into a *shape* such as `R,R,#`, *atoms* (registers and numbers) and *words* (modifiers).
//! A [`Table`] has the [`Form`]s of each mnemonic, which map those parts to bits. The tables are derived from
//! nvdisasm's output, so they describe how an instruction is spelled and not what it does.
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

/// The size of an instruction in bytes.
pub const SIZE: u64 = 16;
pub const OPCODE_BITS: u128 = 0xfff;
pub const GUARD_BITS: u128 = 0xf000;

/// What is wrong with an instruction's text.
#[derive(Debug)]
pub struct Mistake {
    /// The byte offset of the error in the text.
    pub at: usize,
    pub message: String,
    pub help: Vec<String>,
}

impl Mistake {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Mistake { at, message: message.into(), help: Vec::new() }
    }
}
