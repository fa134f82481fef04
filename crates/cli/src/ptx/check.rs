use anyhow::Result;
use lanescope_ptx::Module;

use super::{Input, each};

/// Validate names, types, operands, qualifiers, version and target; exit with 1 on any error
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lanescope ptx check kernel.ptx")]
pub struct Check {
    /// PTX modules, or - for standard input
    #[arg(required = true)]
    files: Vec<Input>,
}

impl Check {
    pub fn execute(self) -> Result<bool> {
        each(&self.files, |input| {
            let module = Module::parse(input.text()?);
            input.report(&module.check(), module.text())
        })
    }
}
