//! The IR as text, for reading a kernel and for testing a pass with a small file.
//!
//! ```
//! let text = r#"
//! kernel warp_size=32 parameter_size=8
//!
//! function "fill" frame_alignment=1
//!     v0: b64 = input parameter.size=8
//!     v1: b32 = input thread_index
//! b0:
//!     v2: b64 = wide_mul_add.unsigned v1, 4_b32, v0 @7
//!     store.global.b32 v2, 0x3f800000_b32 @8
//!     return
//! "#;
//! let kernel: lanescope_ir::Kernel = text.parse()?;
//! assert_eq!(kernel.to_string(), text.trim_start());
//! # Ok::<(), lanescope_ir::ParseError>(())
//! ```
//!
//! A line is a list of words. An instruction has its results, its mnemonic, its operands, after `->` its successors, and
//! after `@` its line in the front end's source. A mnemonic spells the instruction's Rust value, field by field; a number
//! that is 0 and a flag that is false are left out. `;` starts a comment. The line table and a debugger's symbols have no
//! text.

mod parse;
mod print;
mod spelling;

pub use parse::ParseError;
