//! Translates PTX to the engine's IR, one kernel at a time.
//!
//! An instruction that is not implemented becomes a trap that names it, so it fails only a launch that reaches it.
//! Invalid PTX is an [`Error`].
//!
//! The output is not in SSA form: a declared PTX register keeps its IR registers, and each write assigns to them. The
//! translation follows ptxas where a program can tell, as in the contraction of `mul` and `add` and in the layout of
//! shared memory. A kernel is linked with all the functions that it can call, and the addresses of variables become
//! constants in its code.
//!
//! ```
//! use lanescope_ir::Mode;
//! use lanescope_lower::Module;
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
mod local_bounds;
mod module;
mod operand;
mod parameter;
mod printf;
mod scope;
mod shared;
mod special;

use std::fmt;

pub use link::link;
pub use module::{Module, Storage, Unsupported, Variable};

/// Why a module or a kernel is not valid PTX, with the offending lines.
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
    /// Names the unsupported feature, or is `None` if that is the instruction itself.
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
