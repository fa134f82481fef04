//! Generates `libcuda.so.1` and each version of `libcudart.so` and `libamdhip64.so`: one jump into the core library for
//! each function that the vendor's library exports. They carry the sonames and symbol versions that a Rust cdylib cannot.
//!
//! The core exports a function `F` as `lanescope_F`, and its twin for per-thread default streams as
//! `lanescope_F_per_thread`. Where the runtimes differ, `F_12` or `F_13` takes the place of `F`.
//! A function that the core lacks jumps to a handler that names it.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail};
use object::Object;
use object::read::elf::ElfFile64;

struct Library {
    soname: &'static str,
    exports: &'static str,
    /// The major version of a CUDA runtime.
    major: Option<&'static str>,
}

const DRIVER: &str = include_str!("../../runtime/abi/exports/driver.txt");
const RUNTIME: &str = include_str!("../../runtime/abi/exports/runtime.txt");
const HIP: &str = include_str!("../../runtime/abi/exports/hip.txt");
const LIBRARIES: [Library; 6] = [
    Library { soname: "libcuda.so.1", exports: DRIVER, major: None },
    Library { soname: "libcudart.so.12", exports: RUNTIME, major: Some("12") },
    Library { soname: "libcudart.so.13", exports: RUNTIME, major: Some("13") },
    Library { soname: "libamdhip64.so.5", exports: HIP, major: None },
    Library { soname: "libamdhip64.so.6", exports: HIP, major: None },
    Library { soname: "libamdhip64.so.7", exports: HIP, major: None },
];

/// The two pieces of assembly that differ between processors, as assembler macros.
fn macros() -> Result<&'static str> {
    Ok(match env::var("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "x86_64" => ".macro go to\njmp \\to@PLT\n.endm\n.macro pass text\nlea \\text(%rip), %rdi\n.endm\n",
        "aarch64" => ".macro go to\nb \\to\n.endm\n.macro pass text\nadr x0, \\text\n.endm\n",
        other => bail!("lanescope runs on x86-64 and AArch64 only, not on {other}"),
    })
}

/// Links the forwarders in `out` against the `core` library there, and returns their file names.
pub fn build(out: &Path, core: &str) -> Result<[&'static str; 6]> {
    let bytes = fs::read(out.join(core))?;
    let exports = ElfFile64::<object::Endianness>::parse(&*bytes)?.exports()?;
    let written = exports.iter().map(|export| export.name()).collect();
    let mut forwarded = String::new();
    for library in &LIBRARIES {
        let soname = library.soname;
        fs::write(out.join(format!("{soname}.s")), library.assembly(&written, &mut forwarded)?)?;
        fs::write(out.join(format!("{soname}.map")), library.versions())?;
        crate::run(
            Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()))
                .current_dir(out)
                .args(["-shared", "-nostdlib", "-o", soname, &format!("{soname}.s"), "-L.", &format!("-l:{core}")])
                .arg(format!("-Wl,-soname,{soname},--version-script,{soname}.map,-rpath,$ORIGIN,-z,noexecstack")),
        )?;
    }
    fs::write(out.join("forwarded.txt"), forwarded)?;
    Ok(LIBRARIES.map(|library| library.soname))
}

impl Library {
    /// The linker's version script. A function that has no version serves a program that asks for any that is defined.
    fn versions(&self) -> String {
        if self.exports == HIP {
            return (4..8).flat_map(|major| (0..10).map(move |minor| format!("hip_{major}.{minor} {{}};\n"))).collect();
        }
        format!("{} {{ global: cu*; __cuda*; local: *; }};\n", if self.major.is_some() { self.soname } else { "" })
    }

    /// Adds to `forwarded` which functions are written, for the coverage page.
    fn assembly(&self, written: &HashSet<&[u8]>, forwarded: &mut String) -> Result<String> {
        let mut text = format!("{}.text\n", macros()?);
        for line in self.exports.lines().filter(|line| !line.starts_with('#')) {
            let (name, body, versions, suffix) = match line.split(' ').collect::<Vec<_>>()[..] {
                [name] => (name, name, "", None),
                [name, body] if self.exports == HIP => (name, body, "", None),
                [name, versions] => (name, name, versions, None),
                [name, versions, suffix] => (name, name, versions, Some(suffix)),
                _ => bail!("malformed export: {line}"),
            };
            if self.major.is_some_and(|major| !versions.contains(major)) {
                continue;
            }
            let mut candidates = self.major.map(|major| format!("lanescope_{name}_{major}")).into_iter();
            let is_written = |symbol: &String| written.contains(symbol.as_bytes());
            let target = candidates.find(is_written).or(Some(format!("lanescope_{body}")).filter(is_written));
            forwarded.extend([if target.is_some() { "+" } else { "-" }, name, "\n"]);
            text += &function(name, target.clone());
            if let Some(suffix) = suffix {
                text += &function(&format!("{name}{suffix}"), target.map(|target| target + "_per_thread"));
            }
        }
        Ok(text)
    }
}

fn function(name: &str, target: Option<String>) -> String {
    let body = match target {
        Some(target) => format!("go {target}"),
        None => format!("pass 1f\ngo lanescope_unsupported\n1: .asciz \"{name}\""),
    };
    format!(".balign 16\n.globl {name}\n.type {name}, %function\n{name}:\n{body}\n")
}
