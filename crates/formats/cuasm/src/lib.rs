//! Cubins to editable text and back, byte for byte.
//!
//! The text holds the file as it was, and each instruction's *origin*: its offset in that file. Assembling builds the
//! sections, learns from the origins what has moved, and *rebases* everything else that holds an offset in the code.
//!
//! ```
//! use lanescope_cuasm::{Options, assemble, disassemble};
//! use lanescope_cubin::elf::Cubin;
//!
//! # let file = assemble(include_str!("../tests/version-1.cuasm"), Options::default()).cubin.unwrap();
//! let text = disassemble(&Cubin::read(&file)?, |_| None);
//! assert_eq!(assemble(&text, Options::default()).cubin, Some(file));
//!
//! let wrong = assemble(&text.replace(" EXIT", " EXIST"), Options::default());
//! assert!(wrong.diagnostics[0].message.contains("no instruction `EXIST`"));
//! # Ok::<(), lanescope_cubin::Error>(())
//! ```

mod attributes;
mod build;
mod diagnostic;
mod dialect;
mod lines;
pub mod lint;
mod names;
mod operand;
mod operands;
mod parse;
mod print;
mod rebase;

pub use build::{Assembly, Options, assemble};
pub use diagnostic::{Diagnostic, Severity};
pub use print::disassemble;

/// The version of the text that [`disassemble`] writes. CuAssembler's has none.
pub const VERSION: u64 = 1;

/// A hash that tells whether a section has been edited. Texts store it, so the algorithm must not change.
fn fingerprint(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    mix(words.chain(tail.iter().map(|&byte| byte.into())))
}

fn mix(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(0xcbf2_9ce4_8422_2325, |hash, word| (hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29))
}

/// Whether a section holds code or data that a GPU is given.
fn has_fingerprint(section: &lanescope_cubin::elf::Section) -> bool {
    section.is_loaded() && !section.data.is_empty() && !section.is_mercury()
}

/// The little-endian number of `size` bytes at `offset`.
fn number_at(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    Some(bytes.get(offset..)?.get(..size)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn set_number(bytes: &mut [u8], offset: usize, size: usize, number: u64) {
    bytes.iter_mut().skip(offset).take(size).zip(number.to_le_bytes()).for_each(|(to, byte)| *to = byte);
}
