//! `lanescope run`: becomes the program, with our libraries in the place of NVIDIA's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};

use crate::compile::Compile;
use crate::libraries;
use crate::selection::Selection;
use crate::settings::Settings;

/// Run a CUDA program on the CPU
#[derive(Args)]
#[command(
    after_help = "Examples:\n  lanescope run hello.cu\n  lanescope run -G -DN=64 -I include solver.cu input.dat\n  \
                        lanescope run --threads 1 ./app --size 1024"
)]
pub struct Run {
    /// An executable, a .cu file or a .py file, and then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    compile: Compile,
}

impl Run {
    /// Returns only on failure. The program keeps this process, so its streams, signals and status are its own.
    pub fn execute(self) -> Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("no program was named")?;
        let mut command = self.command_for(Path::new(program))?;
        let options = self.settings.environment().chain(self.selection.environment());
        let error = command.args(arguments).envs(libraries::environment()?).envs(options).exec();
        Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    fn command_for(&self, program: &Path) -> Result<Command> {
        let extension = program.extension().and_then(OsStr::to_str).map(str::to_ascii_lowercase);
        let extension = extension.as_deref();
        if extension == Some("cu") {
            return Ok(Command::new(self.compile.executable(program)?));
        }
        ensure!(!self.compile.has_flags(), "-G, -I, -D and --nvcc apply to a .cu file, not to {}", program.display());
        match extension {
            Some("ptx") => {
                bail!("a PTX file is not a program\n  = help: run one of its kernels with `lanescope launch`")
            }
            Some("py") => {
                let mut python = Command::new("python3");
                python.arg("--").arg(program);
                Ok(python)
            }
            _ => {
                let executable = locate(program);
                ensure!(
                    !has_stripped_runtime(&executable),
                    "{} was stripped, so the CUDA runtime that is linked into it cannot be found and redirected\n  \
                     = help: link it with `nvcc -cudart shared`, or keep its symbols: drop `-s` and `strip`, or use \
                     `strip -g`",
                    program.display()
                );
                let mut command = Command::new(executable);
                command.arg0(program);
                Ok(command)
            }
        }
    }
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
