//! What the user names as a program: an executable, or a file that becomes one or is run by one.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use lanescope_device::Gpu;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};

use crate::compile::Compile;

pub enum Program {
    Executable { path: PathBuf, name: PathBuf },
    Python(PathBuf),
}

impl Program {
    /// Finds the program `name`, and builds it if it is a `.cu` or `.hip` file.
    pub fn prepare(name: &Path, compile: &Compile, gpu: Option<Gpu>) -> Result<Self> {
        if is_source(name) {
            return compile.executable(name, gpu).map(|path| Program::Executable { name: path.clone(), path });
        }
        ensure!(!compile.has_flags(), "-G, -I, -D and --nvcc apply to a .cu or .hip file, not to {}", name.display());
        if has_extension(name, "ptx") {
            bail!("a PTX file is not a program\n  = help: run one of its kernels with `lanescope launch`")
        }
        if has_extension(name, "py") {
            return Ok(Program::Python(name.into()));
        }
        let path = locate(name);
        ensure!(
            !has_stripped_runtime(&path),
            "{} was stripped, so the CUDA runtime that is linked into it cannot be found and redirected\n  \
             = help: link it with `nvcc -cudart shared`, or keep its symbols: drop `-s` and `strip`, or use `strip -g`",
            name.display()
        );
        Ok(Program::Executable { path, name: name.into() })
    }

    pub fn path(&self) -> &Path {
        let (Program::Executable { path, .. } | Program::Python(path)) = self;
        path
    }

    pub fn command(self) -> Command {
        let mut command = Command::new(if let Program::Python(_) = self { Path::new("python3") } else { self.path() });
        match self {
            Program::Executable { name, .. } => command.arg0(name),
            Program::Python(path) => command.arg("--").arg(path),
        };
        command
    }
}

pub fn is_source(file: &Path) -> bool {
    has_extension(file, "cu") || has_extension(file, "hip")
}

pub fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|found| OsStr::eq_ignore_ascii_case(found, extension))
}

/// A bare name is looked up on PATH, as a shell would, and then in the current folder.
fn locate(program: &Path) -> PathBuf {
    let is_bare = program.parent() == Some(Path::new(""));
    if is_bare { which::which(program).unwrap_or_else(|_| Path::new(".").join(program)) } else { program.into() }
}

/// Whether `executable` registers kernels with a runtime that it neither imports nor names.
fn has_stripped_runtime(executable: &Path) -> bool {
    let Ok(file) = File::open(executable).map(ReadCache::new) else { return false };
    let Ok(elf) = ElfFile64::<Endianness, _>::parse(&file) else { return false };
    elf.section_by_name(".nvFatBinSegment").is_some()
        && elf.symbol_table().is_none()
        && !elf.dynamic_symbols().any(|symbol| symbol.name() == Ok("__cudaRegisterFatBinary"))
}
