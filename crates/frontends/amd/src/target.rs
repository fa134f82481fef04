//! The GPUs whose code can run, and what differs between them.

use std::fmt;

use lanescope_ir::WarpSize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The name that `--offload-arch` takes.
    pub name: &'static str,
    /// The value of `EF_AMDGPU_MACH` in a code object's ELF header.
    pub(crate) elf_machine: u32,
    /// The lanes in a wave. A kernel whose descriptor asks for another size is refused.
    pub wave_size: WarpSize,
}

/// The target that programs are compiled for, and that the device reports.
pub const GFX1100: Target = Target { name: "gfx1100", elf_machine: 0x41, wave_size: WarpSize(32) };

/// In the order of preference, for a bundle that has code for several.
pub const TARGETS: &[Target] = &[GFX1100];

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}
