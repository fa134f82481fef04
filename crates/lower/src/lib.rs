//! Translates PTX to the engine's IR, one kernel at a time.
//!
//! An instruction that is not implemented becomes a trap that names it, so it costs only the threads that reach it.
//!
//! ```
//! use lanescope_lower::{Mode, Module};
//!
//! let module = Module::parse(".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) { ret; }".into())?;
//! let kernel = module.lower("k", &[], Mode::Run, 80)?;
//! assert_eq!((&*kernel.functions[0].name, kernel.parameter_size), ("k", 8));
//! # Ok::<(), lanescope_lower::Error>(())
//! ```

mod function;
mod instruction;
mod kernel;
mod link;
mod module;
mod operand;
mod parameter;
mod printf;
mod scope;
mod shared;
mod special;

use std::fmt;

pub use link::link;
pub use module::{Entry, Module, Parameter, Storage, Unsupported, Variable};

/// What a kernel is translated for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Run,
    /// As for running, with a point before each instruction.
    Count,
    /// Shared variables lie apart, so that an index that leaves one misses the others.
    Check,
    /// As `Check`. Each instruction is also a point to stop at, registers keep their names, and time counts steps.
    Debug,
}

/// Why a module or a kernel is not valid PTX, with the guilty lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Why one statement was not translated.
enum Failure {
    /// It names the part that is missing, unless that is the instruction itself.
    Unsupported(Option<String>),
    Invalid(String),
}

type Result<T = (), E = Failure> = std::result::Result<T, E>;

fn unsupported<T>() -> Result<T> {
    Err(Failure::Unsupported(None))
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Failure::Invalid(message.into()))
}
