//! The instruction set: one table, and the code that reads it.

mod abbreviations;
mod form;
mod mismatch;
mod mnemonic;
mod notation;
mod special;
mod table;
mod target;
mod vocabulary;

#[cfg(any(test, feature = "samples"))]
pub(crate) use form::Count;
#[cfg(test)]
pub(crate) use form::MAX_SLOTS;
pub(crate) use form::{Form, Role, Selector, Spec, TypeRef, Value};
pub(crate) use mnemonic::Mnemonic;
pub(crate) use special::SpecialRegister;
pub use table::Opcode;
pub(crate) use target::Requirement;
pub use target::{Target, TargetScope, Version};
pub use vocabulary::{Modifier, Qualifier, Shape, Space, Type, TypeKind};

/// Declares an enum whose variants are dotted words, with conversions to and from their spelling.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($variant:ident $text:literal $($doc:literal)?,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $(#[doc = concat!($($doc, "\n\n",)? "`.", $text, "`")] $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its spelling, without the dot.
            pub fn name(self) -> &'static str {
                [$($text),*][self as usize]
            }

            /// The variant with this spelling, without the dot.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, ".{}", self.name())
            }
        }
    };
}
pub(crate) use words;
