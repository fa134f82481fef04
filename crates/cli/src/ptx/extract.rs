use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lanescope_ptx::{Lexer, Target};

use super::Input;
use crate::{input, output};

/// Get the PTX out of an executable, library, object, fatbin or cubin
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lanescope ptx extract --target sm_80 -o modules ./app")]
pub struct Extract {
    /// Write each module to DIR/NAME.N.TARGET.ptx and print the paths, instead of printing the modules
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Keep only the modules for this target, such as sm_90a
    #[arg(long, value_parser = |name: &str| Target::parse(name).ok_or("expected a target such as sm_80"))]
    target: Option<Target>,
    /// The binary, or - for standard input
    file: Input,
}

impl Extract {
    pub fn execute(self) -> Result<bool> {
        let bytes = self.file.bytes(input::LIMIT)?;
        let name = self.file.name();
        let stem = self.file.path().and_then(Path::file_stem).map_or("stdin".into(), |stem| stem.to_string_lossy());
        let mut found = 0;
        let mut kept = 0;
        let mut stdout = io::stdout().lock();
        for ptx in lanescope_cubin::all_ptx(&bytes) {
            let ptx = ptx.with_context(|| format!("cannot read the GPU code in {name}"))?;
            let target = target_of(&ptx);
            found += 1;
            if self.target.is_some() && target != self.target {
                continue;
            }
            kept += 1;
            let Some(folder) = &self.output else {
                writeln!(stdout, "{}", ptx.trim_end())?;
                continue;
            };
            let path = folder
                .join(format!("{stem}.{found}.{}.ptx", target.map_or("unknown".into(), |target| target.to_string())));
            std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            output::write(&path, &[ptx.as_bytes()], output::FILE_MODE)?;
            writeln!(stdout, "{}", path.display())?;
        }
        ensure!(
            found > 0,
            "{name} holds no PTX; nvcc keeps it with -arch=sm_80, or with -gencode arch=compute_80,code=compute_80"
        );
        ensure!(kept > 0, "{name} holds PTX, but none for that target");
        if kept > 1 && self.output.is_none() {
            writeln!(io::stderr(), "lanescope: printed {kept} modules; --output DIR writes each to its own file")?;
        }
        Ok(true)
    }
}

/// The target of a PTX module, found by lexing only as far as its header.
fn target_of(ptx: &str) -> Option<Target> {
    Lexer::new(ptx).map(|token| &ptx[token.span]).skip_while(|&word| word != ".target").find_map(Target::parse)
}
