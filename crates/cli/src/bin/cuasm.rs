//! `cuasm`, which is `lanescope cuasm` under the name that CuAssembler's users type.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let run = |this_program: std::path::PathBuf| {
        Command::new(this_program.with_file_name("lanescope")).arg("cuasm").args(std::env::args_os().skip(1)).exec()
    };
    eprintln!(
        "cuasm: error: cannot run the lanescope beside this program: {}",
        std::env::current_exe().map_or_else(|error| error, run)
    );
    ExitCode::FAILURE
}
