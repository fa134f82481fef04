//! The shared libraries that this binary carries, and the environment that puts them into a program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cache::{self, Contents};
use crate::clients;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));
pub const DRIVER: &str = "libcuda.so.1";
/// glibc silently skips a longer entry of `LD_AUDIT`.
const MAX_AUDIT_PATH: usize = 254;

/// The folder that holds the libraries, unpacked on first use.
pub fn unpack() -> Result<PathBuf> {
    let libraries = FILES.iter().map(|&(name, bytes)| (name, Contents::Data(bytes)));
    let links = [("libcuda.so", Contents::Link(DRIVER)), ("libamdhip64.so", Contents::Link("libamdhip64.so.6"))];
    cache::unpack(concat!("libraries-", env!("LIBRARIES_HASH")), libraries.chain(links))
}

/// The variables that put the libraries into a program, with our entries added to the user's.
pub fn environment() -> Result<Vec<(&'static str, OsString)>> {
    let folder = unpack()?;
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte)),
        "the dynamic linker cannot search {}, because of its `:` or `;`\n  \
         = help: set LANESCOPE_CACHE to another folder",
        folder.display()
    );
    let loader = folder.join("liblanescope_loader.so");
    ensure!(
        loader.as_os_str().len() <= MAX_AUDIT_PATH,
        "the dynamic linker cannot load {}, because that is over {MAX_AUDIT_PATH} bytes long\n  \
         = help: set LANESCOPE_CACHE to a shorter path",
        loader.display()
    );
    let variables = [
        prepend("LD_LIBRARY_PATH", folder.as_ref()),
        prepend("LD_AUDIT", loader.as_ref()),
        // These are bare names because this variable splits at spaces. The loader gives each its path.
        append("LD_PRELOAD", "libcudart.so.13:libcudart.so.12:libcuda.so.1".as_ref()),
        // AddressSanitizer refuses to start behind preloaded libraries, although ours replace nothing of its.
        prepend("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
    ];
    Ok(variables.into_iter().chain(clients::environment(&folder)?).collect())
}

/// The variable that makes NVTX pass its calls to our library, unless the user has named another tool in it.
pub fn nvtx_injection() -> Result<(&'static str, OsString)> {
    const NAME: &str = "NVTX_INJECTION64_PATH";
    let ours = unpack()?.join("liblanescope.so");
    Ok((NAME, env::var_os(NAME).filter(|path| !path.is_empty()).unwrap_or(ours.into())))
}

pub fn prepend(name: &'static str, ours: &OsStr) -> (&'static str, OsString) {
    (name, join(ours, &env::var_os(name).unwrap_or_default()))
}

pub fn append(name: &'static str, ours: &OsStr) -> (&'static str, OsString) {
    (name, join(&env::var_os(name).unwrap_or_default(), ours))
}

/// Joins two path lists. An empty entry would mean the current folder, so an empty list is left out.
fn join(first: &OsStr, second: &OsStr) -> OsString {
    let entries: Vec<_> = [first, second].into_iter().filter(|entry| !entry.is_empty()).collect();
    entries.join(":".as_ref())
}
