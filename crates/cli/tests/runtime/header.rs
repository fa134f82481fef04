//! `<lanescope/print.h>` under each compiler. NVRTC and clang come from `scripts/test`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use lanescope_print::amd::Formats;
use tempfile::{TempDir, tempdir};

use crate::{Outcome, decode, header_test, lanescope, tool};

pub const VALUES: &str = include_str!("header/values.expected");

fn include_flag() -> String {
    format!("-I{}", Outcome::of(&mut lanescope(["include-dir"])).succeeds().stdout.trim_end())
}

fn gcc() -> Command {
    let mut command = Command::new("g++");
    command.args(["-std=c++17", "-Wall", "-Wextra", "-Werror"]).arg(include_flag());
    command
}

/// A folder that holds `program`.
fn build(file: &str, flags: &[&str]) -> TempDir {
    let folder = tempdir().unwrap();
    Outcome::of(gcc().args(flags).arg(header_test(file)).arg("-o").arg(folder.path().join("program"))).succeeds();
    folder
}

fn on_engine(options: &[&str], scenario: &str) -> Outcome {
    Outcome::of(
        lanescope(["run", "--nvcc=-Werror=all-warnings"]).args(options).arg(header_test("device.cu")).arg(scenario),
    )
    .succeeds()
}

#[test]
fn the_host_and_the_engine_print_the_same() {
    let folder = build("host.cpp", &["-Wpedantic", "-Wshadow", "-Wformat=2", "-O2"]);
    let program = || Command::new(folder.path().join("program"));
    assert_eq!(Outcome::of(&mut program()).succeeds().stdout, VALUES);
    for options in [&[][..], &["-G"]] {
        let outcome = on_engine(options, "everything");
        assert_eq!((outcome.stdout, outcome.stderr), (format!("{VALUES}OK\n"), String::new()));
    }

    let failed = Outcome::of(program().arg("fail"));
    assert_eq!((failed.status.signal(), &failed.stdout[..]), (Some(6), "[host] string [true, false] 2.5\n"));
    failed.says(&["host.cpp:9: main: [host] assertion `0.1 + 0.2 == 0.3` failed (0.30000000000000004 vs 0.29999999999999999): with 2 words\n"]);
}

#[test]
fn the_macros_work_in_every_kind_of_function() {
    assert_eq!(on_engine(&[], "function_kinds").stdout, "1 one = 1\n".repeat(6) + "OK\n");
}

#[test]
fn cudas_own_types_print() {
    let expected = "0.333252 -5.96046e-08 inf -3.14062 1.5\n(1, 2, 3)(1, 255)(1, 2, 1)(1, 2)[1, 2]\n\
                    -170141183460469231731687303715884105728 340282366920938463463374607431768211455\n0 10000000000000000000\n0.333\n";
    assert_eq!(on_engine(&[], "types").stdout, format!("{expected}{expected}OK\n"));
}

#[test]
fn a_failed_assert_names_everything_and_stops_the_kernel() {
    let outcome =
        on_engine(&[], "failure").says(&["thread: [2,0,0] Assertion `threadIdx.x < unsigned(count)` failed."]);
    let line = "kernel.h:8: bounded: [block (0,0,0) thread (2,0,0)] assertion `threadIdx.x < unsigned(count)` failed (2 vs 2): \
                at (2, 0, 0)\ncudaErrorAssert\n";
    assert!(outcome.stdout.starts_with("start at ") && outcome.stdout.ends_with(line), "{}", outcome.stdout);
}

#[test]
fn one_macro_adds_the_prefix() {
    let lines = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(y, x)| format!("[block (0,{y},0) thread ({x},0,0)] hello\n"));
    assert_eq!(on_engine(&["-DLANESCOPE_PRINT_PREFIX"], "greeting").stdout, lines.concat() + "OK\n");
}

#[test]
fn mistakes_are_compile_errors_that_say_what_is_wrong() {
    let mistakes = [
        (r#"LANESCOPE_PRINTF("%d", 1.0)"#, "wants an integer"),
        (r#"LANESCOPE_PRINTF("%d", 1LL)"#, "needs `ll`"),
        (r#"LANESCOPE_PRINTF("%lld", 1)"#, "wants 64 bits"),
        (r#"LANESCOPE_PRINTF("%f", 1)"#, "wants a floating-point number"),
        (r#"LANESCOPE_PRINTF("%s", 'c')"#, "%s wants a string"),
        (r#"LANESCOPE_PRINTF("%p", 1)"#, "%p wants a pointer"),
        (r#"LANESCOPE_PRINTF("%*d", 1)"#, "wants more arguments"),
        (r#"LANESCOPE_PRINTF("%%", 1)"#, "more arguments than"),
        (r#"LANESCOPE_PRINTF("%n", &count)"#, "malformed or not portable"),
        (r#"LANESCOPE_PRINTF("100%")"#, "malformed or not portable"),
        ("struct Body { float x, y, mass; }; lanescope::print(Body())", "define lanescope_describe"),
        ("int many[65] = {}; lanescope::print(many)", "is for lanescope::dump"),
    ];
    let folder = tempdir().unwrap();
    for (code, message) in mistakes {
        let file = folder.path().join("mistake.cpp");
        fs::write(&file, format!("#include <lanescope/print.h>\nint count;\nint main() {{ {code}; }}\n")).unwrap();
        let outcome = Outcome::of(gcc().arg("-fsyntax-only").arg(file)).fails().says(&[message, "\n"]);
        assert_eq!(outcome.stderr.matches("error:").count(), 1, "{}", outcome.stderr);
    }
}

#[test]
fn the_ascend_path_uses_only_what_the_vendors_reader_knows() {
    let folder = build("ascend/main.cpp", &["-D__NPU_ARCH__=2201", &format!("-I{}", header_test("ascend").display())]);
    let area = Command::new(folder.path().join("program")).output().unwrap().stdout;
    let outcome = decode(&[], &area).succeeds();
    assert_eq!(outcome.stderr, "");
    let text = outcome.stdout.replace("[AIV Block 0/1] ", "");
    let without_fractions = |text: &str| -> Vec<String> {
        let has_real = |line: &&str| ["real", "own", "[", "cells"].iter().any(|start| line.starts_with(start));
        text.lines().take(VALUES.lines().count()).filter(|line| !has_real(line)).map(str::to_owned).collect()
    };
    assert_eq!(without_fractions(&text), without_fractions(VALUES));
    let rest = [
        "real 0.500000 -0.001000\n",
        "[4|2.500000|8.000000|0x10]\n",
        "0.250000 1.500000\nend at 1000\n",
        "`count > 1` failed (1 vs 1)\n",
    ];
    assert!(rest.iter().all(|piece| text.contains(piece)), "{text}");
}

#[test]
fn a_code_object_for_amd_holds_the_derived_formats() {
    let folder = tempdir().unwrap();
    let formats = |flags: &[&str]| {
        let mut clang = Command::new(tool("ziglang/zig"));
        clang.args([
            "clang",
            "-x",
            "hip",
            "--offload-arch=gfx1100",
            "--cuda-device-only",
            "--no-gpu-bundle-output",
            "-S",
        ]);
        clang.args(["-nogpuinc", "-nogpulib", "-mprintf-kind=buffered", "-D__HIPCC_RTC__", "-O2", "-Wall", "-Werror"]);
        clang.args(flags).arg(include_flag()).arg("-include").args(["hip_stand_in.h", "kernel.h"].map(header_test));
        Outcome::of(clang.args(["-o", "kernel.s"]).current_dir(&folder)).succeeds();
        let assemble = ["clang", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1100", "-nogpulib", "-c", "kernel.s"];
        Outcome::of(Command::new(tool("ziglang/zig")).args(assemble).current_dir(&folder)).succeeds();
        let formats = Formats::from_code_object(&fs::read(folder.path().join("kernel.o")).unwrap()).unwrap();
        formats.iter().map(|format| String::from_utf8_lossy(format).into_owned()).collect::<Vec<_>>()
    };
    let expected = [
        "%d%c",
        "%s%d%c%u%c%lld%c%llu\n",
        "%s%g%c%g\n",
        "%s[[%d, %d], [%d, %d]]%s(%d, %d)\n",
        "%d %u %x %d %u %llu %lld %c %s\n",
        "%s:%u: %s: [block (%u,%u,%u) thread (%u,%u,%u)] assertion `%s` failed (%u vs %u): %s(%u, %u, %u)\n",
    ];
    for found in [formats(&[]), formats(&["-DLANESCOPE_PRINT_RING"])] {
        assert!(expected.iter().all(|&format| found.contains(&format.to_owned())), "{found:#?}");
    }
    assert_eq!(formats(&["-DLANESCOPE_NO_PRINT"]), [""; 0]);
}

#[test]
fn nvrtc_compiles_it_with_no_other_header() {
    let folder = tempdir().unwrap();
    let ptx = |flags: &[&str]| {
        let mut nvrtc = Command::new("python3");
        nvrtc.arg(header_test("nvrtc.py")).arg(tool("nvidia/cu13/lib")).arg(header_test("kernel.h"));
        Outcome::of(nvrtc.arg(include_flag()).args(flags)).succeeds().stdout
    };
    for flags in [&[][..], &["-DLANESCOPE_PRINT_RING"]] {
        fs::write(folder.path().join("kernel.ptx"), ptx(flags)).unwrap();
        let mut launch = lanescope(["launch", "kernel.ptx", "values", "--grid", "1", "--block", "1", "1"]);
        assert_eq!(Outcome::of(launch.current_dir(&folder)).succeeds().stdout, VALUES);
    }
    let silent = ptx(&["-DLANESCOPE_NO_PRINT"]);
    assert!(silent.contains(".entry bounded") && !silent.contains("call") && !silent.contains("$str"), "{silent}");
}
