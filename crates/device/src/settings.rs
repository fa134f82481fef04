//! What the user can choose about the device.

use std::fmt::Display;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;

use lanescope_engine::Simd;
use lanescope_print::Filter;

use crate::{Code, Result};

#[derive(Clone, Debug)]
pub struct Settings {
    pub threads: NonZeroUsize,
    pub simd: Simd,
    /// The bytes of device memory.
    pub memory: u64,
    /// Whether each launch waits for its kernel.
    pub launch_blocking: bool,
    /// Whose `printf` is shown.
    pub filter: Filter,
    /// Whether each line starts with its block and thread.
    pub prefix: bool,
    /// The socket of the debugger that started the program.
    pub debugger: Option<PathBuf>,
}

impl Settings {
    /// Reads the `LANESCOPE_` variables and `CUDA_LAUNCH_BLOCKING`.
    pub fn from_environment(default_memory: u64) -> Result<Self> {
        let cores = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let debugger = std::env::var_os(lanescope_debug::SOCKET_VARIABLE).map(PathBuf::from);
        Ok(Self {
            threads: variable::<NonZeroU16>("LANESCOPE_THREADS")?.map_or_else(cores, Into::into),
            simd: variable("LANESCOPE_SIMD")?.unwrap_or_else(Simd::best),
            memory: variable::<NonZeroU32>("LANESCOPE_MEMORY")?
                .map_or(default_memory, |mib| u64::from(mib.get()) << 20),
            launch_blocking: is_set("CUDA_LAUNCH_BLOCKING") || debugger.is_some(),
            filter: Filter {
                blocks: list("LANESCOPE_PRINT_BLOCKS")?,
                threads: list("LANESCOPE_PRINT_THREADS")?,
                categories: list("LANESCOPE_PRINT_KINDS")?,
            },
            prefix: is_set("LANESCOPE_PRINT_PREFIX"),
            debugger,
        })
    }
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| value == "1")
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    parsed(name, |value| value.parse())
}

/// Of items between semicolons.
fn list<T: FromStr<Err: Display>>(name: &str) -> Result<Vec<T>> {
    parsed(name, |value| value.split(';').map(str::parse).collect()).map(Option::unwrap_or_default)
}

fn parsed<T, E: Display>(name: &str, parse: impl Fn(&str) -> std::result::Result<T, E>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let value = value.to_string_lossy();
    parse(&value).map(Some).map_err(|error| Code::NotInitialized.because(format!("{name}={value}: {error}")))
}
