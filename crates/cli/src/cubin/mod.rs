//! `lanescope disasm` and `lanescope asm`: cubins to text and back.

pub mod cuasm;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use lanescope_cuasm::{Options, Severity};
use lanescope_cubin::elf::Cubin;
use lanescope_cubin::{Bundled, bundled_cubins};
use lanescope_debuginfo::short_name;

use crate::input;
use crate::output::{FILE_MODE, write};

/// How many of a cubin's kernels a list names.
const KERNELS_SHOWN: usize = 4;

/// Turn a cubin into text that can be edited, or list the cubins in an executable
#[derive(Args)]
#[command(after_help = "Examples:\n  lanescope disasm kernel.cubin -o kernel.cuasm\n  lanescope disasm ./app\n  \
                        lanescope disasm ./app --cubin 2 -o kernel.cuasm")]
pub struct Disasm {
    /// A cubin, or an executable, library or fatbin that holds some
    file: PathBuf,
    /// Write the text here instead of printing it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which of the file's cubins, by its number in the list
    #[arg(long, value_name = "N")]
    cubin: Option<usize>,
}

/// Build a cubin from the text that disasm or CuAssembler wrote
#[derive(Args)]
#[command(after_help = "Examples:\n  lanescope asm kernel.cuasm -o kernel.cubin\n  \
                        lanescope asm kernel.cuasm --into ./app -o patched")]
pub struct Asm {
    file: PathBuf,
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Write a copy of this executable, library or fatbin, with the cubin put back
    #[arg(long, value_name = "FILE")]
    into: Option<PathBuf>,
    /// Which of its cubins to replace [default: the one with the same architecture and functions]
    #[arg(long, value_name = "N", requires = "into")]
    cubin: Option<usize>,
    /// Only warn where code has moved and an address cannot be shown to have followed
    #[arg(long)]
    allow_unproven: bool,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    input::read(path, input::LIMIT)
}

fn disassemble(cubin: &[u8]) -> Result<String> {
    let cubin = Cubin::read(cubin)?;
    let target = cubin.header.target();
    cubin.header.require_supported_target()?;
    if lanescope_sass::Table::of(target).is_none() {
        crate::output::print_message(format_args!(
            "warning: there is no table for sm_{target}, so each instruction is a number"
        ));
    }
    Ok(lanescope_cuasm::disassemble(&cubin, lanescope_debuginfo::read_source))
}

/// Assembles the file at `path`, and writes diagnostics of at least `min_severity` to `log`. Returns `None` after an
/// error.
fn assemble_file(
    path: &Path,
    options: Options,
    min_severity: Severity,
    log: &mut dyn Write,
) -> Result<Option<Vec<u8>>> {
    let bytes = read(path)?;
    ensure!(
        !Cubin::is_in(&bytes),
        "{} is a cubin already\n  = help: `lanescope disasm` turns it into text",
        path.display()
    );
    let text = String::from_utf8(bytes).with_context(|| format!("{} is not UTF-8", path.display()))?;
    let assembly = lanescope_cuasm::assemble(&text, options);
    let name = path.display().to_string();
    for diagnostic in assembly.diagnostics.iter().filter(|diagnostic| diagnostic.severity >= min_severity) {
        write!(log, "{}", diagnostic.render(&name, &text))?;
    }
    Ok(assembly.cubin)
}

/// A cubin's architecture, and the symbols of its functions.
fn summary(cubin: &[u8]) -> Result<(u32, Vec<String>)> {
    let cubin = Cubin::read(cubin)?;
    let code = cubin.sections.iter().filter(|section| section.is_code()).map(|section| cubin.section_name(section));
    Ok((cubin.header.target(), code.map(|name| String::from_utf8_lossy(name).replacen(".text.", "", 1)).collect()))
}

fn list(cubins: &[Bundled]) -> Result<String> {
    let row = |(bundled, number): (&Bundled, usize)| {
        let contents = bundled.entry().contents()?;
        let (target, functions) = summary(&contents)?;
        let mut names: Vec<_> =
            functions.iter().take(KERNELS_SHOWN).map(|name| short_name(name).escape_debug().to_string()).collect();
        names
            .extend((functions.len() > KERNELS_SHOWN).then(|| format!("and {} more", functions.len() - KERNELS_SHOWN)));
        let names = if names.is_empty() { "no code".into() } else { names.join(", ") };
        Ok(format!("{number:3}  sm_{target:<3} {:9} bytes  {names}\n", contents.len()))
    };
    cubins.iter().zip(1..).map(row).collect()
}

fn cubins_in<'a>(file: &'a [u8], path: &Path) -> Result<Vec<Bundled<'a>>> {
    let cubins = bundled_cubins(file).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!cubins.is_empty(), "{} is not a cubin, and holds none", path.display());
    Ok(cubins)
}

/// The cubin with this number or, without a number, the only one that `fits`.
fn choose<'a, 'f>(
    cubins: &'a [Bundled<'f>],
    number: Option<usize>,
    fits: impl Fn((u32, Vec<String>)) -> bool,
) -> Result<&'a Bundled<'f>> {
    let fits =
        |bundled: &&Bundled| bundled.entry().contents().is_ok_and(|contents| summary(&contents).is_ok_and(&fits));
    let candidates: Vec<_> = match number {
        Some(number) => cubins.get(number.wrapping_sub(1)).into_iter().collect(),
        None => cubins.iter().filter(fits).collect(),
    };
    match candidates[..] {
        [only] => Ok(only),
        _ => bail!("choose one of these with --cubin:\n{}", list(cubins)?.trim_end()),
    }
}

impl Disasm {
    pub fn execute(self) -> Result<ExitCode> {
        let file = read(&self.file)?;
        let explain = || format!("cannot disassemble {}", self.file.display());
        let text = match (&self.output, self.cubin) {
            (_, Some(0 | 2..)) if Cubin::is_in(&file) => bail!("{} is one cubin", self.file.display()),
            _ if Cubin::is_in(&file) => disassemble(&file).with_context(explain)?,
            (None, None) => list(&cubins_in(&file, &self.file)?)?,
            _ => {
                let cubins = cubins_in(&file, &self.file)?;
                let chosen = choose(&cubins, self.cubin, |(_, functions)| !functions.is_empty())?;
                disassemble(&chosen.entry().contents()?).with_context(explain)?
            }
        };
        match &self.output {
            Some(path) => write(path, &[text.as_bytes()], FILE_MODE)?,
            None => io::stdout().write_all(text.as_bytes())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Asm {
    pub fn execute(self) -> Result<ExitCode> {
        let options = Options { allows_unproven: self.allow_unproven };
        let Some(cubin) = assemble_file(&self.file, options, Severity::Note, &mut io::stderr())? else {
            return Ok(ExitCode::FAILURE);
        };
        let Some(path) = &self.into else {
            return write(&self.output, &[&cubin], FILE_MODE).map(|()| ExitCode::SUCCESS);
        };
        let file = read(path)?;
        let assembled = summary(&cubin)?;
        let cubins = cubins_in(&file, path)?;
        let chosen = choose(&cubins, self.cubin, |other| other == assembled)?;
        ensure!(
            chosen.entry().target == assembled.0,
            "the text is for sm_{}, and that cubin for sm_{}",
            assembled.0,
            chosen.entry().target
        );
        let help =
            "link the program with `-Xfatbin -compress=false`, which leaves room, or load the cubin with cuModuleLoad";
        let copy = chosen.replace(&file, &cubin).map_err(|error| anyhow::anyhow!("{error}\n  = help: {help}"))?;
        write(&self.output, &[&copy], fs::metadata(path)?.permissions().mode() & 0o777).map(|()| ExitCode::SUCCESS)
    }
}
