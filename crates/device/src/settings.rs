//! What the user can choose about the device.

use std::fmt::Display;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::str::FromStr;

use lanescope_engine::Simd;

use crate::{Code, Result};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub threads: NonZeroUsize,
    pub simd: Simd,
    /// The bytes of device memory.
    pub memory: u64,
    /// Whether each launch waits for its kernel.
    pub launch_blocking: bool,
}

impl Settings {
    /// Reads `LANESCOPE_THREADS`, `LANESCOPE_SIMD`, `LANESCOPE_MEMORY` and `CUDA_LAUNCH_BLOCKING`.
    pub fn from_environment(default_memory: u64) -> Result<Self> {
        let cores = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Ok(Self {
            threads: variable::<NonZeroU16>("LANESCOPE_THREADS")?.map_or_else(cores, Into::into),
            simd: variable("LANESCOPE_SIMD")?.unwrap_or_else(Simd::best),
            memory: variable::<NonZeroU32>("LANESCOPE_MEMORY")?
                .map_or(default_memory, |mib| u64::from(mib.get()) << 20),
            launch_blocking: std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1"),
        })
    }
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let value = value.to_string_lossy();
    value.parse().map(Some).map_err(|error| Code::NotInitialized.because(format!("{name}={value}: {error}")))
}
