//! AMD code objects, and the translation of their machine code to the engine's IR.
//!
//! The crate supports one target, gfx1100 in wave32 mode, and follows AMD's "RDNA3 Instruction Set Architecture" guide.
//! [`CodeObject::parse`] reads a file, [`Instruction::decode`] decodes one instruction, and [`CodeObject::lower`]
//! translates a kernel. An instruction that cannot be decoded or translated becomes a trap, so it fails only a launch
//! that reaches it.
//!
//! AMD's wave is the IR's warp, its workgroup is a thread block, LDS is shared memory and scratch is local memory.
//!
//! ```
//! let instruction = lanescope_amd::Instruction::decode(&0xbfb0_0000_u32.to_le_bytes(), 0)?;
//! assert_eq!(instruction.name(), "s_endpgm");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bundle;
mod decode;
mod dispatch;
mod float_mode;
mod flow;
mod instruction;
mod lines;
mod lower;
mod masks;
mod object;
mod table;
mod target;

pub use bundle::{BUNDLE_START, bundle_size, is_code};
pub use dispatch::{Dispatch, Kernel};
pub use instruction::Instruction;
pub use lower::{HOSTCALL, Lowered};
pub use object::CodeObject;
pub use target::{GFX1100, TARGETS, Target};

/// The most bytes that a bundle, or a code object once it is loaded, may have.
pub const SIZE_LIMIT: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the AMD code is for {0}, and only {GFX1100} can run\n  = help: rebuild with --offload-arch={GFX1100}")]
    Target(String),
    #[error("`{0}` has waves of 64 lanes, and only those of 32 can run\n  = help: rebuild with -mno-wavefrontsize64")]
    Wave64(String),
    #[error("the offload bundle is compressed\n  = help: rebuild with --no-offload-compress")]
    Compressed,
    #[error("the AMD code object is corrupt: {0}")]
    Corrupt(String),
    #[error("{0} is not supported")]
    Unsupported(String),
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::Corrupt(cause.to_string())
}
