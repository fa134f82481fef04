//! What a GPU program's symbols say about its source.

mod names;

pub use names::{demangle, short_name};
