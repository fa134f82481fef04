//! Input files, which are read whole.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};

/// The most bytes in an executable, a library or a `.cuasm` text.
pub const LIMIT: usize = 4 << 30;

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    File::open(path).and_then(|file| read_from(file, limit)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_from(file: File, limit: usize) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len() as usize;
    let mut bytes = Vec::new();
    if size <= limit {
        bytes.try_reserve_exact(size)?;
        file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    }
    let too_large = || io::Error::other(format!("it is larger than the limit of {} GiB", limit >> 30));
    if size.max(bytes.len()) <= limit { Ok(bytes) } else { Err(too_large()) }
}
