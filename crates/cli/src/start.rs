//! What `run` and `check` share: a program, and the options that say how it is built and run.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;

use crate::compile::Compile;
use crate::libraries;
use crate::logging::{Ledger, Logging};
use crate::program::{Program, is_source};
use crate::selection::Selection;
use crate::settings::Settings;

#[derive(Args)]
pub struct Start {
    /// An executable, or a .cu, .hip or .py file, and then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    compile: Compile,
}

impl Start {
    pub fn add_host_lines(&mut self) {
        if self.command.first().is_some_and(|program| is_source(program.as_ref())) {
            self.compile.add_host_lines();
        }
    }

    /// The program and its arguments, as they were given.
    pub fn words(&self) -> &[OsString] {
        &self.command
    }

    /// Builds the program if it is a source file.
    pub fn prepare(&mut self) -> Result<(Command, Ledger)> {
        let (program, arguments) = self.command.split_first().context("no program was named")?;
        let ledger = self.logging.ledger();
        self.compile.suit(program.as_ref(), &ledger.request);
        let mut command = Program::prepare(Path::new(program), &self.compile, self.settings.device)?.command();
        let options = self.settings.environment().chain(self.selection.environment());
        command.args(arguments).envs(libraries::environment()?).envs(options).envs(ledger.environment()?);
        Ok((command, ledger))
    }
}
