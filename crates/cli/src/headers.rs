//! `lanescope include-dir`, and the C++ headers that this binary carries.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use lanescope_print::HEADERS;

use crate::cache;

/// The folder that holds `lanescope/print.h`, unpacked on first use.
pub fn unpack() -> Result<PathBuf> {
    cache::folder(&format!("include-{}", cache::hash(HEADERS)), |folder| {
        fs::create_dir_all(folder.join("lanescope/detail"))?;
        Ok(HEADERS.iter().try_for_each(|(path, text)| fs::write(folder.join(path), text))?)
    })
}

pub fn print_folder() -> Result<ExitCode> {
    io::stdout().write_all(&[unpack()?.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
