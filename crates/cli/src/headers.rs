//! `lanescope include-dir`, and the C++ headers that this binary carries.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use lanescope_print::HEADERS;

use crate::cache::{self, Contents};

/// The folder that holds `lanescope/print.h`, unpacked on first use.
pub fn unpack() -> Result<PathBuf> {
    let files = HEADERS.iter().map(|&(path, text)| (path, Contents::Data(text.as_bytes())));
    cache::unpack(&format!("include-{}", cache::hash(HEADERS)), files)
}

pub fn print_folder() -> Result<ExitCode> {
    io::stdout().write_all(&[unpack()?.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
