//! The `lanescope` command.

mod cache;
mod compile;
mod doctor;
mod driver;
mod launch;
mod libraries;
mod ptx;
mod run;
mod settings;
mod toolkit;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Run unmodified CUDA programs on the CPU, with printf, assert and every memory access checked.
#[derive(Parser)]
#[command(version)]
enum Command {
    Run(run::Run),
    Launch(launch::Launch),
    #[command(subcommand)]
    Ptx(ptx::Ptx),
    Doctor(doctor::Doctor),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(command) => command.execute(),
        Command::Launch(command) => command.execute(),
        Command::Ptx(command) => command.execute(),
        Command::Doctor(command) => command.execute(),
    };
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "lanescope: error: {error:#}");
        ExitCode::FAILURE
    })
}
