//! The same kernel as other compilers and other flags describe it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lanescope_debuginfo::{Image, Program};
use lanescope_ptx::Module;
use tempfile::tempdir;

use super::{file, play};
use crate::{Outcome, lanescope, nvcc, tool};

fn compile(output: PathBuf, flags: &[&str]) -> PathBuf {
    Outcome::of(Command::new(nvcc()).args(flags).arg(file("values.cu")).arg("-o").arg(&output)).succeeds();
    output
}

/// Debugs `lanescope launch`, so the module comes late.
#[track_caller]
fn play_ptx(script: &str, ptx: &Path) {
    // The second argument is the bits of the point {1, 2}.
    let out = format!("out:{}:i32:8", ptx.with_extension("npy").display());
    let shape = ["show", "--grid", "1", "--block", "8", "--shared", "16", &out, "0x400000003f800000", "100"];
    let launch = [env!("CARGO_BIN_EXE_lanescope"), "launch", ptx.to_str().unwrap()];
    play(&script.replace("break @", "break values.cu:@"), "values.cu", launch.iter().chain(&shape));
}

#[test]
fn the_back_end_for_sm_100_gives_the_same_values() {
    play(include_str!("values.gdb"), "values.cu", ["--nvcc=-arch=compute_100", "values.cu"]);
}

#[test]
fn clang_gives_the_same_values() {
    let folder = tempdir().unwrap();
    let mut clang = Command::new(tool("ziglang/zig"));
    clang.args([
        "clang",
        "-x",
        "cuda",
        "--cuda-device-only",
        "--cuda-gpu-arch=sm_80",
        "-nocudainc",
        "-nocudalib",
        "-S",
    ]);
    clang
        .args(["--cuda-feature=+ptx80", "-g", "-O0", "-DKERNEL_ONLY", "-include"])
        .args(["clang_stand_in.h", "values.cu"].map(file));
    Outcome::of(clang.arg("-o").arg(folder.path().join("values.ptx"))).succeeds();
    play_ptx(include_str!("values.gdb"), &folder.path().join("values.ptx"));
}

#[test]
fn line_information_alone_gives_lines_and_backtraces() {
    let folder = tempdir().unwrap();
    play(include_str!("lines_only.gdb"), "values.cu", [compile(folder.path().join("values"), &["-lineinfo"])]);
}

#[test]
fn without_any_information_the_ptx_is_the_source() {
    let folder = tempdir().unwrap();
    let script = "break show
        run
        #= its PTX stands in for the source
        #= .ptx:
        next
        #= ;";
    play_ptx(script, &compile(folder.path().join("values.ptx"), &["-ptx"]));
}

#[test]
fn damage_costs_only_the_variables_that_it_touches() {
    let folder = tempdir().unwrap();
    let ptx = compile(folder.path().join("values.ptx"), &["-ptx", "-G"]);
    // The entry of the first function gets an abbreviation that does not exist.
    let text = fs::read_to_string(&ptx).unwrap();
    let (before, after) = text.split_at(text.rfind(".b64 $L__func_begin0\n.b64 $L__func_end0\n.b8 1").unwrap());
    fs::write(&ptx, [&before[..before.rfind(".b8").unwrap()], ".b8 120\n", after].concat()).unwrap();
    let script = "break @ready if threadIdx.x == 3
        run
        #= debug information is damaged
        print product
        #= = 33";
    play_ptx(script, &ptx);
}

#[test]
fn any_damage_to_the_debug_sections_leaves_the_lines() {
    let folder = tempdir().unwrap();
    let text = fs::read_to_string(compile(folder.path().join("values.ptx"), &["-ptx", "-G"])).unwrap();
    let lines_of = |text: String| {
        let module = Module::parse(text);
        let program = Program::read(&module, |path| fs::read(path).ok());
        Image::of(&module, &program, 1).unwrap();
        program.functions.into_iter().map(|function| function.lines).collect::<Vec<_>>()
    };
    let (code, sections) = text.split_at(text.find(".section").unwrap());
    let expected = lines_of(text.clone());
    lanescope_fuzzing::fuzz(150, |random| {
        let rarity = random.usize(20..2000);
        let damage = |line: &str| match line.split_once(' ') {
            Some((".b8", _)) if random.usize(..rarity) == 0 => format!(".b8 {}\n", random.u8(..) >> random.u8(..8)),
            Some((".b32", _)) if random.usize(..rarity) < 4 => format!(".b32 {}\n", random.u32(..2000)),
            _ => format!("{line}\n"),
        };
        assert_eq!(lines_of(code.to_owned() + &sections.lines().map(damage).collect::<String>()), expected);
    });
}

#[test]
fn the_script_for_cuda_gdb_offers_mangled_types_to_printers() {
    let folder = tempdir().unwrap();
    let (program, script) = (folder.path().join("mangled"), folder.path().join("readable_types.py"));
    fs::write(&script, Outcome::of(&mut lanescope(["debug", "--cuda-gdb-script"])).succeeds().stdout).unwrap();
    Outcome::of(Command::new("g++").arg("-g").arg(file("mangled.cpp")).arg("-o").arg(&program)).succeeds();
    let commands = format!(
        "source printers.py
        print stack
        #= = {{items = 
        source {}
        print stack
        #= = 1 of 2 shapes::Point = {{[0] = {{x = 1, y = 2}}}}
        print nested
        #= = 1 of 1 shapes::Stack<float*, 3> = {{[0] = 0 of 3 float *}}
        print derived
        #= = 1 of 1 int = {{[0] = 7}}",
        script.display()
    );
    play(&commands, "mangled.cpp", ["--host".as_ref(), program.as_os_str()]);
}
