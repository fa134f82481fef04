use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use lanescope_ptx::Module;

use super::Input;
use crate::logging::Logging;
use crate::output;

/// Add log points, assertions or NaN reports to PTX, for any NVIDIA driver
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lanescope ptx instrument sum.ptx --log 'sum.cu:42: acc={acc}' -o logged.ptx")]
pub struct Instrument {
    /// A PTX module, or - for standard input
    file: Input,
    /// Write the result to FILE instead of printing it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    logging: Logging,
}

impl Instrument {
    pub fn execute(self) -> Result<bool> {
        let placement_log = self.logging.placement_log();
        ensure!(!placement_log.request.is_empty(), "there is nothing to add: give --log, --assert or --trap-nan");
        let module = placement_log.instrument(Module::parse(self.file.text()?), &self.file.name())?;
        match &self.output {
            Some(path) => output::write(path, &[module.text().as_bytes()], output::FILE_MODE)?,
            None => io::stdout().write_all(module.text().as_bytes())?,
        }
        Ok(true)
    }
}
