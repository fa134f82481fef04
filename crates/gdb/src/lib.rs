//! Shows a CUDA program's kernels to stock gdb, as a remote target.
//!
//! The stub is a process of its own, so it outlives the program and can run it again. It works in a private folder, which
//! holds a symbol file for each module and three sockets: for gdb's packets, for the Python script in gdb, and for the
//! program.
//!
//! ```no_run
//! let (runner, program) = ("lanescope".into(), Some("./app".into()));
//! lanescope_gdb::serve(lanescope_gdb::Invocation { runner, program, arguments: Vec::new(), architecture: 80 })?;
//! # anyhow::Ok(())
//! ```

mod commands;
mod focus;
mod launch;
mod link;
mod machine;
mod modules;
mod motion;
mod packets;
mod process;
mod server;
mod target;
mod wire;

pub use process::Invocation;
pub use server::{Folder, serve};

/// The Python that lets pretty printers work on mangled type names, in cuda-gdb on a GPU.
pub const READABLE_TYPES_SCRIPT: &str = include_str!("../scripts/readable_types.py");
