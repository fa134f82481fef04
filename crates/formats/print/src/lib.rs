//! What GPU kernels print, turned into text. Nothing here does I/O.
//!
//! [`format()`] knows C's format language and spells things as glibc does. An [`Arguments`] knows where one vendor puts
//! the values; [`nvidia`] has the layout of `vprintf`. A [`Decoder`] reads a whole buffer of [`Record`]s:
//!
//! | Decoder | Reads |
//! |---|---|
//! | [`stream::Stream`] | what the ring of `<lanescope/print.h>` writes |
//! | [`ascend::Area`] | Ascend's debug area |
//! | [`amd::Buffer`], [`amd::Trace`] | AMD's printf buffer, and hostcall packets |
//!
//! ```
//! use lanescope_print::{Decoder, Transcript, amd};
//!
//! // Sixteen bytes used of 64: a control word, a format and no arguments.
//! let buffer = b"\x10\0\0\0\x40\0\0\0\x40\0\0\0hello\n\0\0\0\0\0\0";
//! let mut transcript = Transcript::default();
//! amd::Buffer::new(amd::Formats::default()).feed(buffer, true, &mut transcript)?;
//! assert_eq!(transcript.output, b"hello\n");
//! # Ok::<(), lanescope_print::Damage>(())
//! ```

pub mod amd;
pub mod ascend;
mod bytes;
mod field;
mod filter;
mod float;
mod format;
pub mod nvidia;
mod prefix;
mod record;
mod specifier;
pub mod stream;
mod tensor;

pub use filter::{Filter, Positions};
pub use format::{Arguments, Kind, MAX_FIELD, format};
pub use prefix::Prefixer;
pub use record::{Category, Damage, Decoder, Detail, MAX_ARGUMENTS, Origin, Record, Sink, Transcript};
pub use specifier::Specifier;
pub use tensor::{Element, Number, Tensor};

macro_rules! headers {
    ($($path:literal),*) => {
        &[$(($path, include_str!(concat!("../include/", $path)))),*]
    };
}

/// The files of the C++ library, each with its path in an include folder.
pub const HEADERS: &[(&str, &str)] = headers![
    "lanescope/print.h",
    "lanescope/detail/checked.h",
    "lanescope/detail/describe.h",
    "lanescope/detail/direct.h",
    "lanescope/detail/format.h",
    "lanescope/detail/macros.h",
    "lanescope/detail/message.h",
    "lanescope/detail/platform.h",
    "lanescope/detail/ring_host.h",
    "lanescope/detail/ring_layout.h",
    "lanescope/detail/ring_writer.h",
    "lanescope/detail/traits.h"
];
