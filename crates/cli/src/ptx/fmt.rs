use std::io::{self, Write};

use anyhow::Result;

use super::{Input, each};
use crate::output;

/// Print PTX in a standard layout, changing only its spacing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lanescope ptx fmt --write *.ptx")]
pub struct Fmt {
    /// Print nothing but the files that would change, and exit with 1 if there are any
    #[arg(long, conflicts_with = "write")]
    check: bool,
    /// Rewrite the files in place
    #[arg(long)]
    write: bool,
    /// Modules or bare instructions, or - for standard input
    #[arg(required = true)]
    files: Vec<Input>,
}

impl Fmt {
    pub fn execute(self) -> Result<bool> {
        each(&self.files, |input| self.format(input))
    }

    fn format(&self, input: &Input) -> Result<bool> {
        let text = input.text()?;
        let formatted = match lanescope_ptx::format(&text) {
            Ok(formatted) => formatted,
            Err(errors) => return input.report(&errors, &text),
        };
        match input.path().filter(|_| self.write) {
            _ if self.check && formatted != text => {
                let lines = text.split_inclusive('\n').zip(formatted.split_inclusive('\n'));
                let line = lines.take_while(|(old, new)| old == new).count() + 1;
                writeln!(io::stderr(), "{}:{line}: not formatted", input.name())?;
                return Ok(false);
            }
            Some(path) if formatted != text => {
                output::write(path, &[formatted.as_bytes()], output::FILE_MODE)?;
            }
            None if !self.check => io::stdout().write_all(formatted.as_bytes())?,
            _ => {}
        }
        Ok(true)
    }
}
