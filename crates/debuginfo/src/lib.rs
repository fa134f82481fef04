//! What a GPU program's symbols and debug information say about its source.
//!
//! [`Program::read`] gathers the lines, scopes, variables and types of a PTX module, under the names that a host
//! compiler would give them. [`Image::of`] writes those as an ELF file for an imaginary machine, whose addresses
//! [`layout`] describes. A place in the code is the byte offset of an instruction in the module's text.

mod code;
mod dwarf;
mod elf;
mod host;
pub mod layout;
mod names;
mod patterns;
mod program;
mod restore;
mod spelling;

pub use elf::Image;
pub use host::{HostFrame, HostTrace};
pub use names::{demangle, short_name};
pub use patterns::{is_library, is_python_package, names_function, names_symbol};
pub use program::*;
