//! `cuasm`: `disasm` and `asm` with CuAssembler's command line.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;
use lanescope_cuasm::{Options, Severity};

use super::{assemble_file, disassemble, read};
use crate::output::{FILE_MODE, write};
use crate::program::has_extension;

/// Convert between a cubin and its text, as CuAssembler's command does
#[derive(Parser)]
#[command(name = "cuasm", version, after_help = "Examples:\n  cuasm kernel.cubin\n  cuasm kernel.cuasm -o new.cubin")]
pub struct Cuasm {
    /// A .cubin or .bin file, or a .cuasm or .asm file
    input: PathBuf,
    /// [default: the input, with the other extension]
    #[arg(value_name = "OUTPUT", conflicts_with = "output")]
    second: Option<PathBuf>,
    /// The same as OUTPUT. An old file there gets a ~ after its name
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the messages here too
    #[arg(short = 'f', long, value_name = "FILE")]
    logfile: Option<PathBuf>,
    /// Say what was written
    #[arg(short, long, conflicts_with = "quiet")]
    verbose: bool,
    /// Show only errors
    #[arg(short, long)]
    quiet: bool,
    /// Turn a cubin into text, whatever its name
    #[arg(long, conflicts_with = "asm2bin")]
    bin2asm: bool,
    /// Turn text into a cubin, whatever its name
    #[arg(long)]
    asm2bin: bool,
    /// Only warn where code has moved and an address cannot be shown to have followed
    #[arg(long)]
    allow_unproven: bool,
}

impl Cuasm {
    pub fn execute(self) -> Result<ExitCode> {
        let is_named = |extensions: [&str; 2]| extensions.iter().any(|extension| has_extension(&self.input, extension));
        let is_to_text = match (self.bin2asm, self.asm2bin) {
            (false, false) if is_named(["cubin", "bin"]) => true,
            (false, false) if is_named(["cuasm", "asm"]) => false,
            (false, false) => {
                bail!("the name {} does not say which way to go: add --bin2asm or --asm2bin", self.input.display())
            }
            (is_to_text, _) => is_to_text,
        };
        let output = self
            .output
            .or(self.second)
            .unwrap_or_else(|| self.input.with_extension(if is_to_text { "cuasm" } else { "cubin" }));
        let options = Options { allows_unproven: self.allow_unproven };
        let mut log = Vec::new();
        let result = if is_to_text {
            Some(
                disassemble(&read(&self.input)?)
                    .with_context(|| format!("cannot disassemble {}", self.input.display()))?
                    .into_bytes(),
            )
        } else {
            assemble_file(&self.input, options, if self.quiet { Severity::Error } else { Severity::Note }, &mut log)?
        };
        if let Some(bytes) = &result {
            if output.is_file() {
                let mut backup = output.clone().into_os_string();
                backup.push("~");
                fs::copy(&output, backup).with_context(|| format!("cannot keep the old {}", output.display()))?;
            }
            write(&output, &[bytes], FILE_MODE)?;
            if self.verbose {
                writeln!(log, "wrote {} bytes to {}", bytes.len(), output.display())?;
            }
        }
        io::stderr().write_all(&log)?;
        self.logfile.iter().try_for_each(|path| write(path, &[&log], FILE_MODE))?;
        Ok(if result.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
