//! `lanescope ptx`: the commands that work on PTX text.

mod check;
mod extract;
mod fmt;
mod info;
mod instrument;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use lanescope_ptx::{Diagnostic, MAX_TEXT_BYTES};

use crate::{input, output};

/// Format, check, describe, extract and instrument PTX
#[derive(clap::Subcommand)]
pub enum Ptx {
    Fmt(fmt::Fmt),
    Check(check::Check),
    Info(info::Info),
    Extract(extract::Extract),
    Instrument(instrument::Instrument),
}

impl Ptx {
    pub fn execute(self) -> Result<ExitCode> {
        let outcome = match self {
            Self::Fmt(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Info(command) => command.execute(),
            Self::Extract(command) => command.execute(),
            Self::Instrument(command) => command.execute(),
        };
        outcome.map(|passed| if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// A file, or standard input for `-`.
#[derive(Clone)]
struct Input(PathBuf);

impl From<std::ffi::OsString> for Input {
    fn from(path: std::ffi::OsString) -> Self {
        Self(path.into())
    }
}

impl Input {
    fn path(&self) -> Option<&Path> {
        Some(self.0.as_path()).filter(|&path| path != Path::new("-"))
    }

    fn name(&self) -> String {
        self.path().map_or("<stdin>".into(), |path| path.display().to_string())
    }

    fn bytes(&self, limit: usize) -> Result<Vec<u8>> {
        let stdin = || input::read_from(io::stdin().as_fd().try_clone_to_owned()?.into(), limit);
        self.path().map_or_else(|| stdin().context("cannot read standard input"), |path| input::read(path, limit))
    }

    fn text(&self) -> Result<String> {
        String::from_utf8(self.bytes(MAX_TEXT_BYTES)?).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let name = self.name();
            let line = valid.split(|&byte| byte == b'\n').count();
            anyhow!("{name}:{line}: this is not UTF-8 text (`lanescope ptx extract` gets the PTX out of a binary)")
        })
    }

    /// Prints diagnostics about this input's `text`, and says whether none of them is an error.
    fn report(&self, diagnostics: &[Diagnostic], text: &str) -> Result<bool> {
        let name = self.name();
        let mut stderr = io::BufWriter::new(io::stderr().lock());
        diagnostics.iter().try_for_each(|diagnostic| writeln!(stderr, "{}", diagnostic.render(&name, text)))?;
        Ok(!diagnostics.iter().any(Diagnostic::is_error))
    }
}

/// Runs `work` on every input, going on after one that fails, and says whether all passed.
fn each(inputs: &[Input], work: impl Fn(&Input) -> Result<bool>) -> Result<bool> {
    inputs.iter().try_fold(true, |passed, input| match work(input) {
        Err(error) if !output::is_broken_pipe(&error) => {
            output::print_message(format_args!("error: {error:#}"));
            Ok(false)
        }
        outcome => Ok(outcome? && passed),
    })
}
