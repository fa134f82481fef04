//! Compiling a `.cu` or `.hip` file, again only when the command, the file or one of its headers has changed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use lanescope_device::Card;
use lanescope_instrument::Request;

use crate::cache::{self, hash};
use crate::program::has_extension;
use crate::{headers, hip, libraries, toolkit};

/// Part of every build's key, so that a change to the layout of its folder orphans the old ones.
const CACHE_VERSION: u32 = 1;
/// Variables that change what a compiler builds.
const VARIABLES: [&str; 9] = [
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "ROCM_PATH",
    "HIP_PATH",
    "HIP_DEVICE_LIB_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
];

/// The list of a build's inputs, one path to a line. The executable's folder is named after their state.
const INPUTS: &str = "inputs";

#[derive(Args)]
#[command(next_help_heading = "Options for a .cu or .hip file")]
pub struct Compile {
    /// Compile device code for debugging, without optimisation
    #[arg(short = 'G')]
    debug: bool,
    /// Search DIR for headers
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<OsString>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<OsString>,
    /// Pass any other word to the compiler, as in `--nvcc -std=c++20`
    #[arg(long, visible_alias = "hipcc", value_name = "WORD", allow_hyphen_values = true)]
    nvcc: Vec<OsString>,
    /// If no nvcc is found, download NVIDIA's into the cache
    #[arg(long)]
    fetch_toolkit: bool,
}

impl Compile {
    pub fn has_flags(&self) -> bool {
        self.debug || [&self.include, &self.define, &self.nvcc].iter().any(|words| !words.is_empty())
    }

    /// Adds what a debugger needs, for kernels and host code.
    pub fn add_debug_information(&mut self) {
        self.debug = true;
        self.add_host_lines();
    }

    /// Log points need the variables of a file that is about to be compiled.
    pub fn suit(&mut self, program: &Path, request: &Request) {
        self.debug |= has_extension(program, "cu") && !request.points.is_empty();
    }

    pub fn add_host_lines(&mut self) {
        self.nvcc.push("-g".into());
    }

    /// The executable built from `source`.
    pub fn executable(&self, source: &Path, card: Option<Card>) -> Result<PathBuf> {
        let real_source = source.canonicalize().with_context(|| format!("cannot read {}", source.display()))?;
        let is_hip = has_extension(source, "hip");
        let (compiler, mut flags) = match is_hip {
            true => (hip::compiler()?, hip::flags(self.debug)?),
            false => (toolkit::nvcc(self.fetch_toolkit)?, self.nvcc_flags(card.unwrap_or_else(Card::current))),
        };
        for (flag, values) in [("-I", &self.include), ("-D", &self.define)] {
            flags.extend(values.iter().flat_map(|value| [flag.into(), value.clone()]));
        }
        flags.extend(self.nvcc.iter().cloned());
        let key = (
            CACHE_VERSION,
            &compiler,
            headers::unpack()?,
            &flags,
            source,
            env::current_dir()?,
            VARIABLES.map(env::var_os),
        );
        let folder = cache::root()?.join("programs").join(hash(key));
        let name = source.file_stem().unwrap_or_default();

        let built = || {
            let inputs = fs::read(folder.join(INPUTS)).ok()?;
            Some(folder.join(hash(modification_times(&inputs))).join(name)).filter(|executable| executable.exists())
        };
        if let Some(executable) = built() {
            return Ok(executable);
        }

        let scratch = cache::scratch(&folder)?;
        // Parallel runs wait for one build. Where there are no locks, each makes its own.
        let _turn = fs::File::open(&folder).and_then(|folder| folder.lock().map(|()| folder));
        if let Some(executable) = built() {
            return Ok(executable);
        }
        // File times lag behind the clock, so the start is read from a file too.
        let started = fs::metadata(scratch.path())?.modified()?;
        let headers = run_compiler(&compiler, &flags, source, &real_source, scratch.path())?;
        let files = [compiler.as_os_str(), source.as_os_str()].into_iter().chain(self.nvcc.iter().map(|word| &**word));
        let inputs = files.map(|file| file.as_bytes().to_vec()).chain(headers).collect::<Vec<_>>().join(&b'\n');
        let times = modification_times(&inputs);
        // A file saved while the compiler ran may or may not be in this build, so no later run must find it.
        let raced = times.iter().flatten().any(|&time| time > started && time <= SystemTime::now());
        let build = folder.join(if raced { hash(started) } else { hash(times) });

        remove_old_builds(&folder, &build);
        fs::create_dir_all(&build)?;
        fs::rename(scratch.path().join("program"), build.join(name)).context("the compiler built no program")?;
        fs::write(scratch.path().join(INPUTS), inputs)?;
        fs::rename(scratch.path().join(INPUTS), folder.join(INPUTS))?;
        Ok(build.join(name))
    }

    fn nvcc_flags(&self, card: Card) -> Vec<OsString> {
        let mut flags = vec![OsString::from(if self.debug { "-G" } else { "-lineinfo" })];
        let targets = ["-arch", "-gencode", "--gpu-architecture", "--generate-code"];
        if !self.nvcc.iter().any(|word| targets.iter().any(|flag| word.as_bytes().starts_with(flag.as_bytes()))) {
            let exact = if card.is_hopper_or_later() { "a" } else { "" };
            flags.extend(["-arch", "-code"].map(|flag| format!("{flag}=compute_{}{exact}", card.architecture).into()));
        }
        flags
    }
}

/// What a shell reads even between double quotes.
const SHELL_SIGNS: &[u8] = b"$`\"\\";

/// Builds `scratch/program` and returns the headers that went into it.
fn run_compiler(
    compiler: &Path,
    flags: &[OsString],
    source: &Path,
    real_source: &Path,
    scratch: &Path,
) -> Result<Vec<Vec<u8>>> {
    let (mut command, is_hip) = (Command::new(compiler), has_extension(source, "hip"));
    ensure!(
        !scratch.as_os_str().as_bytes().iter().any(|byte| SHELL_SIGNS.contains(byte)),
        "the compiler cannot write to {}, because it hands that name to a shell\n  \
         = help: set LANESCOPE_CACHE to another folder",
        cache::root()?.display()
    );
    // There is a Makefile rule for each source. In a file, each would replace the one before.
    command.args(flags).args(["-MD", "-MT", "program", "-MF", "/dev/stdout", "-o"]).arg(scratch.join("program"));
    // A toolkit need not have a driver to link with, so ours is offered, after the user's own folders.
    command.envs([libraries::append("LIBRARY_PATH", libraries::unpack()?.as_ref())]);
    command.arg(if is_hip { "-lamdhip64" } else { "-lcuda" });
    // As a variable, the folder does not pass through nvcc's shell.
    command.envs([libraries::append("CPATH", headers::unpack()?.as_ref())]);

    // nvcc and hipcc hand the names of their inputs to a shell, and nvcc splits them at commas. An `#include` is safe.
    let (paths, extension) =
        ([source, real_source].map(|path| path.as_os_str().as_bytes()), if is_hip { "hip" } else { "cu" });
    let is_ordinary = !paths[0].starts_with(b"-") && source.extension() == Some(extension.as_ref());
    if !is_ordinary || paths.concat().iter().any(|byte| SHELL_SIGNS.contains(byte) || *byte == b',') {
        let (open, close) = if paths[1].contains(&b'"') { (b"<", b">") } else { (b"\"", b"\"") };
        let wrapper = scratch.join("main").with_extension(extension);
        fs::write(&wrapper, [b"#include ", &open[..], paths[1], close, b"\n"].concat())?;
        command.arg(wrapper);
    } else {
        command.arg(source);
    }

    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {}", compiler.display()))?;
    let hint = match is_hip {
        true => format!("\n  = help: if it is HIP itself that is missing, {}", hip::HOW_TO_GET),
        false if which::which("g++").is_err() => "\n  = help: nvcc needs g++, and there is none on PATH".into(),
        false => String::new(),
    };
    let name = compiler.file_name().unwrap_or_default().display();
    ensure!(output.status.success(), "{name} could not compile {}{hint}", source.display());
    // The wrapper will be gone.
    let is_lasting = |path: &Vec<u8>| !path.starts_with(scratch.as_os_str().as_bytes());
    Ok(prerequisites(&output.stdout).into_iter().filter(is_lasting).collect())
}

/// The words of Makefile rules, apart from their target.
fn prerequisites(rules: &[u8]) -> Vec<Vec<u8>> {
    let (mut words, mut word, mut rest) = (Vec::new(), Vec::new(), rules);
    while let [first, after @ ..] = rest {
        rest = after;
        match (first, after) {
            (b'\\', [escaped @ (b' ' | b'#'), after @ ..]) | (b'$', [escaped @ b'$', after @ ..]) => {
                word.push(*escaped);
                rest = after;
            }
            (b' ' | b'\n', _) | (b'\\', [b'\n', ..]) => words.push(std::mem::take(&mut word)),
            _ => word.push(*first),
        }
    }
    words.retain(|word| ![&b""[..], b":", b"program", b"program:"].contains(&&word[..]));
    words
}

fn modification_times(inputs: &[u8]) -> Vec<Option<SystemTime>> {
    inputs
        .split(|&byte| byte == b'\n')
        .map(|path| fs::metadata(OsStr::from_bytes(path)).ok()?.modified().ok())
        .collect()
}

/// Keeps one build for each command. Scratch folders, whose names start with a dot, belong to runs in progress.
fn remove_old_builds(folder: &Path, current: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.path() != current && !entry.file_name().as_bytes().starts_with(b".") {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
