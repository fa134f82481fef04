//! `lanescope run`: runs the program, with our libraries in the place of NVIDIA's.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::start::ProgramOptions;
use crate::supervisor::{self, Mode};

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
    /// Become the program, as a debugger or a profiler may need. The status is then the program's, even if a kernel could not be run
    #[arg(long, conflicts_with_all = ["log", "assert"])]
    exec: bool,
    #[command(flatten)]
    program: ProgramOptions,
}

impl Run {
    pub fn execute(mut self) -> Result<ExitCode> {
        let (mut command, mut placement_log) = self.program.prepare()?;
        command.envs(self.stats.then_some(("LANESCOPE_STATS", "1")));
        if self.exec {
            return Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()));
        }
        let (observations, status) = supervisor::supervise(&mut command, &mut placement_log, Mode::Run)?;
        placement_log.close()?;
        ensure!(
            !status.success() || !observations.has_hit_limitation,
            "the program exited with 0, but lanescope could not run all of its kernels"
        );
        Ok(supervisor::exit_like(status))
    }
}
