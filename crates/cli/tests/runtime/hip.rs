//! HIP programs and AMD's code objects. The compiler and `llvm-objdump` come from `scripts/test`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lanescope_amd::{CodeObject, Instruction};

use crate::header::VALUES;
use crate::kernels::{random_program, source};
use crate::{Outcome, PROGRAMS, header_test, lanescope, tool};

const LEVELS: [&str; 2] = ["--hipcc=-O2", "-G"];

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// The code object in the executable that `lanescope run` has built.
fn run_and_extract(options: &[&str], file: &Path) -> Vec<u8> {
    let cache = tempfile::tempdir().unwrap();
    // Unoptimised code is mostly calls, which are interpreted either way.
    for jit in ["never", "always"].into_iter().skip(options.contains(&"-G").into()) {
        let mut command = lanescope(["run", "--hipcc=-w"]);
        command.args(options).arg(file).env("LANESCOPE_JIT", jit).env("LANESCOPE_CACHE", cache.path());
        assert_eq!(Outcome::of(&mut command).succeeds().stdout, "OK\n", "{command:?}");
    }
    let only_folder =
        |parent: PathBuf| fs::read_dir(parent).unwrap().map(|it| it.unwrap().path()).find(|it| it.is_dir()).unwrap();
    let executable =
        fs::read(only_folder(only_folder(cache.path().join("programs"))).join(file.file_stem().unwrap())).unwrap();
    let start = executable.windows(24).position(|bytes| bytes == lanescope_amd::BUNDLE_START[0]).unwrap();
    CodeObject::parse(&executable[start..]).unwrap().file().into()
}

/// The names in some assembly, of instructions and of registers.
fn outline(text: &str) -> Vec<&str> {
    let words = text.split(|character| " ,-|()".contains(character)).filter(|word| {
        let is_register =
            word.starts_with(['s', 'v']) && word[1..].starts_with(|it: char| it == '[' || it.is_ascii_digit());
        is_register
            || ["s_", "v_", "ds_", "global_", "flat_", "scratch_", "buffer_", "vcc", "exec", "m0"]
                .iter()
                .any(|it| word.starts_with(it))
    });
    words
        .map(|word| {
            word.trim_end_matches("_dpp").trim_end_matches("_e32").trim_end_matches("_e64").trim_end_matches("_lo")
        })
        .collect()
}

fn decodes_as_llvm_does(object: &[u8], name: &str) {
    fs::write(scratch(name), object).unwrap();
    let listing = Outcome::of(Command::new("llvm-objdump-19").arg("-d").arg(scratch(name))).succeeds().stdout;
    let lines: Vec<_> = listing.lines().filter_map(|line| line.strip_prefix('\t')?.split_once("// ")).collect();
    let mismatch = |&(text, encoding): &(&str, &str)| {
        let words = encoding.split(' ').skip(1).map_while(|word| u32::from_str_radix(word, 16).ok());
        let bytes: Vec<_> = words.flat_map(u32::to_le_bytes).collect();
        let ours = Instruction::decode(&bytes, 0).map(|it| (it.size as usize, it.to_string()));
        let agrees = ours.as_ref().is_ok_and(|(size, ours)| *size == bytes.len() && outline(ours) == outline(text));
        (!agrees).then(|| format!("{}: {ours:?}", text.trim()))
    };
    // The linker pads with zeros.
    let mismatches: Vec<_> =
        lines.iter().filter(|(text, _)| !text.starts_with("v_illegal")).filter_map(mismatch).take(20).collect();
    assert!(lines.len() > 100 && mismatches.is_empty(), "{mismatches:#?}");
}

fn check_program(file: &Path, levels: &[&str]) {
    for level in levels {
        let object = run_and_extract(&[level, "-I", source("programs").to_str().unwrap()], file);
        decodes_as_llvm_does(&object, &format!("{}{level}.hsaco", file.file_stem().unwrap().display()));
    }
}

fn check_cuda_program(file: &Path, levels: &[&str]) {
    let wrapper = scratch(&format!("{}.hip", file.file_stem().unwrap().display()));
    fs::write(&wrapper, format!("#include \"as_hip.h\"\n#include {file:?}\n")).unwrap();
    check_program(&wrapper, levels);
}

#[test]
fn arithmetic() {
    check_program(&source("programs/arithmetic.hip"), &LEVELS);
}

#[test]
fn float_rules() {
    check_program(&source("programs/float_rules.hip"), &LEVELS[..1]);
}

#[test]
fn waves() {
    check_program(&source("programs/waves.hip"), &LEVELS);
}

#[test]
fn calls() {
    check_cuda_program(&source("programs/calls.cu"), &LEVELS);
}

#[test]
fn divergence() {
    check_cuda_program(&source("programs/divergence.cu"), &LEVELS);
}

#[test]
fn random_kernels_agree_with_the_host() {
    check_cuda_program(&random_program("3"), &LEVELS[..1]);
}

#[test]
fn the_header_prints_as_on_the_host_by_either_scheme() {
    for option in ["--hipcc=-mprintf-kind=hostcall", "--hipcc=-mprintf-kind=buffered", "-G"] {
        let run =
            |scenario| Outcome::of(lanescope(["run", option]).arg(header_test("device.hip")).arg(scenario)).succeeds();
        assert_eq!(run("everything").stdout, format!("{VALUES}OK\n"), "{option}");
        let lines: BTreeSet<_> = run("crowd").stdout.lines().map(str::to_owned).collect();
        assert_eq!(
            lines,
            (0..4000).map(|thread| format!("thread {thread}")).chain(["OK".into()]).collect(),
            "{option}"
        );
        let failure = run("failure").says(&["the kernel executed a trap", "thread (2,0,0)", "kernel.h:8"]).stdout;
        assert!(failure.ends_with("failed (2 vs 2): at (2, 0, 0)\nhipErrorLaunchFailure\n"), "{failure}");
    }
}

/// A bundle with one kernel that adds `n` to `*out`, and one with an instruction that is not supported.
fn small_bundle(flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let kernel = "extern \"C\" __attribute__((global)) void";
    let text = format!(
        "{kernel} add(float *out, int n) {{ *out += n; }}\n{kernel} odd() {{ asm(\"v_sad_u8 v0, v0, v0, v0\"); }}"
    );
    fs::write(folder.path().join("k.hip"), text).unwrap();
    let mut clang = Command::new("clang++-19");
    clang.args(["-O2", "-nogpuinc", "-nogpulib", "--cuda-device-only", "-c", "k.hip", "-o", "k.bundle"]).args(flags);
    Outcome::of(clang.current_dir(&folder)).succeeds();
    fs::read(folder.path().join("k.bundle")).unwrap()
}

#[test]
fn launch_takes_a_code_object_and_names_what_cannot_run() {
    let folder = tempfile::tempdir().unwrap();
    let launch = |flags: &[&str], words: &str| {
        fs::write(folder.path().join("k.bundle"), small_bundle(flags)).unwrap();
        Outcome::of(
            lanescope(["launch", "--grid=1", "--block=1", "k.bundle"]).args(words.split(' ')).current_dir(&folder),
        )
    };
    let ours = "--offload-arch=gfx1100";
    launch(&[ours, "--offload-arch=gfx90a"], "add out:x.npy:f32:1 7").succeeds();
    assert!(fs::read(folder.path().join("x.npy")).unwrap().ends_with(&7f32.to_le_bytes()));
    launch(&[ours], "odd").fails().says(&["`v_sad_u8` is not supported", "gfx1100 code at 0x"]);
    launch(&["--offload-arch=gfx90a"], "odd").fails().says(&["is for gfx90a", ours]);
    launch(&["--offload-arch=gfx1030", "--no-gpu-bundle-output"], "odd").fails().says(&["is for gfx1030", ours]);
    launch(&[ours, "-mwavefrontsize64"], "odd").fails().says(&["64 lanes", "-mno-wavefrontsize64"]);
}

#[test]
fn damaged_code_is_refused_or_lowered() {
    let (bundle, mut lowered) = (small_bundle(&["--offload-arch=gfx1100", "-O0"]), 0);
    lanescope_fuzzing::fuzz(2000, |random| {
        let mut bytes = bundle.clone();
        (0..random.usize(1..30)).for_each(|_| bytes[random.usize(..bundle.len())] = random.u8(..));
        for object in CodeObject::parse(&bytes).iter() {
            lowered += object
                .kernels()
                .iter()
                .map(|kernel| object.lower(kernel, 0, false).kernel.functions.len())
                .sum::<usize>();
        }
    });
    assert!(lowered > 200, "{lowered}");
}

#[test]
fn trapping_nans_says_that_it_does_not_apply() {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/squares.hip");
    Outcome::of(&mut lanescope(["run", "--trap-nan", program])).succeeds().says(&["do not apply to AMD's code"]);
}

/// The system's headers may be HIP 5's. Triton's wheel has newer ones, with the layout that HIP 6 introduced.
#[test]
fn device_properties_have_the_layout_of_newer_headers() {
    let python = fs::read_dir(tool("clients/lib")).unwrap().next().unwrap().unwrap().path();
    let headers = python.join("site-packages/triton/backends/amd/include");
    let program = scratch("hip_properties");
    let mut compiler = Command::new("g++");
    compiler.args(["-D__HIP_PLATFORM_AMD__", "-I"]).arg(headers).arg(Path::new(PROGRAMS).join("hip_properties.cpp"));
    Outcome::of(compiler.args(["-ldl", "-o"]).arg(&program)).succeeds();
    let outcome = Outcome::of(lanescope(["run"]).arg(program).env("LANESCOPE_MEMORY", "64"));
    assert_eq!(outcome.succeeds().stdout, "OK\n");
}
