//! Finding a HIP compiler, and what it must be told.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use lanescope_amd::TARGET;

use crate::{cache, libraries};

const PRELUDE: &str = include_str!("../clients/hip_prelude.h");
const COMPILERS: [&str; 9] = [
    "hipcc",
    "/opt/rocm/bin/hipcc",
    "amdclang++",
    "clang++-22",
    "clang++-21",
    "clang++-20",
    "clang++-19",
    "clang++-18",
    "clang++",
];

pub const HOW_TO_GET: &str = "install ROCm's hipcc; or clang 18 or later with lld, HIP's headers and ROCm's device \
                              libraries of version 6 or later, which HIP_DEVICE_LIB_PATH can name";

/// The one that `HIPCXX` names, or else the first on PATH.
pub fn find_compiler() -> Option<PathBuf> {
    match env::var_os("HIPCXX").filter(|name| !name.is_empty()) {
        Some(name) => which::which(name).ok(),
        None => COMPILERS.into_iter().find_map(|name| which::which(name).ok()),
    }
}

pub fn compiler() -> Result<PathBuf> {
    find_compiler().with_context(|| {
        format!("compiling a .hip file takes a HIP compiler, and none was found\n  = help: {HOW_TO_GET}")
    })
}

/// Those that come before the user's.
pub fn flags(is_for_debugging: bool) -> Result<Vec<OsString>> {
    let folder = cache::folder(&format!("hip-{}", cache::hash(PRELUDE)), |folder| {
        Ok(fs::write(folder.join("prelude.h"), PRELUDE)?)
    })?;
    let level = if is_for_debugging { ["-O0", "-g"] } else { ["-O2", "-gline-tables-only"] };
    // A distribution's packages spread ROCm over /usr, where clang does not look by itself.
    let is_spread = env::var_os("ROCM_PATH").is_none()
        && !Path::new("/opt/rocm").exists()
        && Path::new("/usr/include/hip").exists();
    let words = level.into_iter().chain(is_spread.then_some("--rocm-path=/usr")).chain([
        "-std=c++17",
        "-no-hip-rt",
        "-include",
    ]);
    let paths = [folder.join("prelude.h").into(), "-L".into(), libraries::unpack()?.into()];
    Ok(words.map(OsString::from).chain(paths).chain([format!("--offload-arch={TARGET}").into()]).collect())
}
