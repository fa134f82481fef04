//! `lanescope run`: becomes the program, with our libraries in the place of NVIDIA's.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use crate::start::Start;
use crate::supervisor;

/// Run a CUDA program on the CPU
#[derive(Args)]
#[command(
    after_help = "Examples:\n  lanescope run hello.cu\n  lanescope run -G -DN=64 -I include solver.cu input.dat\n  \
                        lanescope run --threads 1 ./app --size 1024\n  \
                  lanescope run --log 'sum.cu:42: acc={acc} if threadIdx.x == 0' sum.cu"
)]
pub struct Run {
    /// At exit, print each kernel's instructions, lane use, memory sectors and bank conflicts, with its worst lines
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    start: Start,
}

impl Run {
    /// Without log points the program takes over this process, so its streams, signals and status are its own.
    pub fn execute(mut self) -> Result<ExitCode> {
        let (mut command, mut ledger) = self.start.prepare()?;
        command.envs(self.stats.then_some(("LANESCOPE_STATS", "1")));
        if ledger.request.points.is_empty() {
            return Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()));
        }
        let (_, status) = supervisor::supervise(&mut command, &mut ledger)?;
        ledger.close().map(|()| supervisor::pass_on(status))
    }
}
