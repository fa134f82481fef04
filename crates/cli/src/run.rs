//! `lanescope run`: becomes the program, with our libraries in the place of NVIDIA's.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use crate::compile::Compile;
use crate::logging::Logging;
use crate::program::Program;
use crate::selection::Selection;
use crate::settings::Settings;
use crate::{libraries, supervisor};

/// Run a CUDA program on the CPU
#[derive(Args)]
#[command(
    after_help = "Examples:\n  lanescope run hello.cu\n  lanescope run -G -DN=64 -I include solver.cu input.dat\n  \
                        lanescope run --threads 1 ./app --size 1024\n  \
                  lanescope run --log 'sum.cu:42: acc={acc} if threadIdx.x == 0' sum.cu"
)]
pub struct Run {
    /// An executable, or a .cu, .hip or .py file, and then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// At exit, print each kernel's instructions, lane use, memory sectors and bank conflicts, with its worst lines
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    compile: Compile,
}

impl Run {
    /// Without log points the program takes over this process, so its streams, signals and status are its own.
    pub fn execute(mut self) -> Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("no program was named")?;
        let mut ledger = self.logging.ledger();
        self.compile.suit(program.as_ref(), &ledger.request);
        let mut command = Program::prepare(Path::new(program), &self.compile, self.settings.device)?.command();
        let options = self.settings.environment().chain(self.selection.environment());
        command.envs(self.stats.then_some(("LANESCOPE_STATS", "1")));
        command.args(arguments).envs(libraries::environment()?).envs(options).envs(ledger.environment()?);
        if ledger.request.points.is_empty() {
            return Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()));
        }
        let (_, status) = supervisor::supervise(&mut command, &mut ledger)?;
        ledger.close().map(|()| supervisor::pass_on(status))
    }
}
