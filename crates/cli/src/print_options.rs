//! Which printed lines to show, and how. `run` and `decode` take the same options.

use clap::Args;
use lanescope_print::{Category, Filter, Positions};

#[derive(Args)]
#[command(next_help_heading = "Print options")]
pub struct PrintOptions {
    /// Show only what these blocks print, as in `3`, `0-7` or `*,2`; may be repeated
    #[arg(long, value_name = "X[,Y[,Z]]")]
    block: Vec<Positions>,
    /// Show only what these threads of each block print; may be repeated
    #[arg(long, value_name = "X[,Y[,Z]]")]
    thread: Vec<Positions>,
    /// Show only these kinds of record: print, assert, tensor, timestamp
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    kind: Vec<Category>,
    /// Start each line with its block and thread
    #[arg(long)]
    pub prefix: bool,
}

impl PrintOptions {
    pub fn filter(&self) -> Filter {
        Filter { blocks: self.block.clone(), threads: self.thread.clone(), categories: self.kind.clone() }
    }

    pub fn needs_origins(&self) -> bool {
        self.prefix || !self.block.is_empty() || !self.thread.is_empty()
    }

    /// The variables that pass these options to the library.
    pub fn environment(&self) -> impl Iterator<Item = (&'static str, String)> {
        let list = |positions: &[Positions]| positions.iter().map(Positions::to_string).collect::<Vec<_>>().join(";");
        let values = [
            ("LANESCOPE_PRINT_BLOCKS", list(&self.block)),
            ("LANESCOPE_PRINT_THREADS", list(&self.thread)),
            ("LANESCOPE_PRINT_KINDS", self.kind.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(";")),
            ("LANESCOPE_PRINT_PREFIX", if self.prefix { "1" } else { "" }.to_owned()),
        ];
        values.into_iter().filter(|(_, value)| !value.is_empty())
    }
}
