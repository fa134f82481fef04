//! Finding a HIP compiler, and the flags that it needs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use lanescope_amd::GFX1100;

use crate::cache::{self, Contents};
use crate::libraries;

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

/// Without this, hipcc may hand the work to an nvcc that it finds.
pub const PLATFORM: (&str, &str) = ("HIP_PLATFORM", "amd");

/// A kernel that needs no header, but does need the target, its device libraries and the linker.
const TEST_KERNEL: &str = "__attribute__((global)) void probe() {}\n";

/// The compiler that `HIPCXX` names, or else all that are installed, best first.
pub fn candidates() -> Vec<PathBuf> {
    match env::var_os("HIPCXX").filter(|name| !name.is_empty()) {
        Some(name) => which::which(name).into_iter().collect(),
        None => COMPILERS.into_iter().filter_map(|name| which::which(name).ok()).collect(),
    }
}

/// The first of `candidates` that can build for our target. If none can, the first, whose errors will say why.
pub fn choose(candidates: &[PathBuf]) -> Result<&PathBuf> {
    let first = candidates.first().with_context(|| {
        format!("compiling a .hip file takes a HIP compiler, and none was found\n  = help: {HOW_TO_GET}")
    })?;
    if candidates.len() == 1 {
        return Ok(first);
    }
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    fs::write(folder.path().join("probe.hip"), TEST_KERNEL)?;
    let can_build = |compiler: &&PathBuf| {
        let mut command = Command::new(compiler);
        command.envs([PLATFORM]);
        command.args(target_flags()).args(["--cuda-device-only", "-nogpuinc", "-c"]);
        command.arg(folder.path().join("probe.hip")).arg("-o").arg(folder.path().join("probe.o"));
        command.output().is_ok_and(|output| output.status.success())
    };
    Ok(candidates.iter().find(can_build).unwrap_or(first))
}

fn target_flags() -> impl Iterator<Item = OsString> {
    // A distribution's packages spread ROCm over /usr, where clang does not look by itself.
    let is_spread = env::var_os("ROCM_PATH").is_none()
        && !Path::new("/opt/rocm").exists()
        && Path::new("/usr/include/hip").exists();
    is_spread.then(|| "--rocm-path=/usr".into()).into_iter().chain([format!("--offload-arch={GFX1100}").into()])
}

/// The flags that come before the user's.
pub fn flags(is_for_debugging: bool) -> Result<Vec<OsString>> {
    let prelude = [("prelude.h", Contents::Data(PRELUDE.as_bytes()))];
    let folder = cache::unpack(&format!("hip-{}", cache::hash(PRELUDE)), prelude)?;
    let level = if is_for_debugging { ["-O0", "-g"] } else { ["-O2", "-gline-tables-only"] };
    let words = level.into_iter().chain(["-std=c++17", "-no-hip-rt", "-include"]);
    let paths = [folder.join("prelude.h").into(), "-L".into(), libraries::unpack()?.into()];
    Ok(words.map(OsString::from).chain(paths).chain(target_flags()).collect())
}
