//! Builds the shared libraries that the binary embeds, since `cargo install` copies executables only.

mod forwarders;

use std::hash::Hasher;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use twox_hash::XxHash64;

const CORE: &str = "liblanescope.so";
const LOADER: &str = "liblanescope_loader.so";

fn main() -> Result<()> {
    ensure!(env::var("CARGO_CFG_TARGET_OS")? == "linux", "lanescope runs on Linux only");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed=LANESCOPE_PREBUILT");
    let built = match env::var_os("LANESCOPE_PREBUILT") {
        Some(folder) => PathBuf::from(folder),
        None => build_libraries(&out)?,
    };
    for (from, to) in [("liblanescope_abi.so", CORE), (LOADER, LOADER)] {
        let from = built.join(from);
        fs::copy(&from, out.join(to)).with_context(|| format!("cannot copy {}", from.display()))?;
        watch_sources_of(&from);
    }

    let mut hasher = XxHash64::default();
    let mut table = String::new();
    for name in [CORE, LOADER].into_iter().chain(forwarders::build(&out, CORE)?) {
        hasher.write(&fs::read(out.join(name))?);
        table += &format!("({name:?}, include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{name}\"))),\n");
    }
    fs::write(out.join("libraries.rs"), format!("&[{table}]"))?;
    println!("cargo::rustc-env=LIBRARIES_HASH={:016x}", hasher.finish());
    Ok(())
}

/// Runs a second cargo, always optimising: an unoptimised engine is too slow even for tests.
fn build_libraries(out: &Path) -> Result<PathBuf> {
    // `out` is TARGET/PROFILE/build/PACKAGE/out. A folder directly under TARGET serves every profile with one build.
    let folder = out.ancestors().nth(4).unwrap_or(out).join("libraries");
    let target = env::var("TARGET")?;
    run(Command::new(env::var("CARGO")?)
        .args(["build", "--release", "-p", "lanescope-abi", "-p", "lanescope-loader", "--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    println!("cargo::rerun-if-changed=../../Cargo.toml");
    Ok(folder.join(target).join("release"))
}

/// Cargo lists a library's sources beside it, as a Makefile rule. A prebuilt library stands for itself.
fn watch_sources_of(library: &Path) {
    let Ok(rule) = fs::read_to_string(library.with_extension("d")) else {
        return println!("cargo::rerun-if-changed={}", library.display());
    };
    for source in rule.replace("\\ ", "\0").split_ascii_whitespace().skip(1) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
