#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod check;
mod contraction;
mod diagnostic;
mod edit;
mod format;
mod isa;
mod lexer;
mod parser;
#[cfg(any(test, feature = "samples"))]
#[doc(hidden)]
pub mod samples;
mod span;
#[cfg(test)]
mod tests;
mod tree;
mod usage;

pub use check::{Declared, Visible};
pub use contraction::{Contraction, Fusion, options_forbid_contraction, without_contraction};
pub use diagnostic::{Diagnostic, DiagnosticKind, Severity};
pub use edit::{Anchor, Editor, Overlap};
pub use format::format;
pub use isa::{Modifier, Opcode, Qualifier, Shape, Space, Target, TargetScope, Type, TypeKind, Version};
pub use lexer::{Lexer, Token, TokenKind};
pub use parser::{MAX_DIAGNOSTICS, MAX_NESTING, MAX_TEXT_BYTES};
pub use span::Span;
pub use tree::*;
pub use usage::Usage;
