//! What `run` and `check` share: a program, and the options that say how it is built and run.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;

use crate::compile::Compile;
use crate::libraries;
use crate::logging::{Logging, PlacementLog};
use crate::print_options::PrintOptions;
use crate::program::{Program, is_source};
use crate::settings::Settings;

#[derive(Args)]
pub struct ProgramOptions {
    /// An executable, or a .cu, .hip or .py file, and then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    print_options: PrintOptions,
    #[command(flatten)]
    compile: Compile,
}

impl ProgramOptions {
    pub fn add_host_lines(&mut self) {
        if self.command.first().is_some_and(|program| is_source(program.as_ref())) {
            self.compile.add_host_lines();
        }
    }

    /// The program and its arguments, as they were given.
    pub fn words(&self) -> &[OsString] {
        &self.command
    }

    /// Returns the command that starts the program, after building it if it is a source file.
    pub fn prepare(&mut self) -> Result<(Command, PlacementLog)> {
        let (program, arguments) = self.command.split_first().context("no program was named")?;
        let placement_log = self.logging.placement_log();
        self.compile.enable_debug_for_log_points(program.as_ref(), &placement_log.request);
        let mut command = Program::prepare(Path::new(program), &self.compile, self.settings.device)?.command();
        let options = self.settings.environment().chain(self.print_options.environment());
        command.args(arguments).envs(libraries::environment()?).envs(options).envs(placement_log.environment()?);
        Ok((command, placement_log))
    }
}
