//! A lossless front end for PTX, driven by one instruction table.

#![warn(missing_docs)]

mod diagnostic;
mod isa;
mod lexer;
mod parser;
mod span;
mod tree;

pub use diagnostic::{Diagnostic, DiagnosticKind, Severity};
pub use isa::{Modifier, Opcode, Qualifier, Shape, Space, Target, TargetScope, Type, TypeKind, Version};
pub use lexer::{Lexer, Token, TokenKind};
pub use parser::{MAX_DIAGNOSTICS, MAX_NESTING, MAX_TEXT_BYTES};
pub use span::Span;
pub use tree::*;
