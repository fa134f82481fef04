//! The ways that a program can have been built, and `run`'s own compiling.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{HELLO, HELLO_ENDING, Outcome, PROGRAMS, lanescope, nvcc};

/// Builds `folder/program` with nvcc's defaults and `flags`.
fn build(source: &str, flags: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Outcome::of(Command::new(nvcc()).current_dir(&folder).args(flags).args([source, "-o", "program"])).succeeds();
    folder
}

fn run(folder: &TempDir, words: &[&str]) -> Outcome {
    Outcome::of(lanescope(["run"].iter().chain(words)).current_dir(folder))
}

#[test]
fn programs_run_however_they_were_linked_and_compressed() {
    for flags in [
        &[][..],
        &["-cudart", "shared", "-Xlinker", "-s", "--compress-mode=speed"],
        &["-Xlinker", "-S,--gc-sections,-no-pie", "--no-compress", "-arch=sm_90"],
        &["-gencode", "arch=compute_80,code=sm_80", "-lineinfo"],
        &["-rdc=true"],
    ] {
        let outcome = run(&build(HELLO, flags), &["program"]).succeeds();
        assert!(outcome.stdout.ends_with(HELLO_ENDING) && outcome.stderr.is_empty(), "{flags:?}: {outcome:?}");
    }
}

#[test]
fn device_code_is_linked_across_files() {
    let [first, second] = ["linked_main.cu", "linked_part.cu"].map(|name| format!("{PROGRAMS}/{name}"));
    for flag in ["-lineinfo", "-G"] {
        let outcome = run(&build(&first, &["-rdc=true", flag, &second]), &["program"]).succeeds();
        assert_eq!(outcome.says(&["out-of-bounds", "linked_part.cu:7"]).stdout, "part 40\nmain 42, calls 1\n");
    }
}

#[test]
fn a_static_runtime_is_redirected_in_a_library_that_a_child_opens() {
    let folder = build(HELLO, &["-shared", "-Xcompiler", "-fPIC"]);
    fs::write(folder.path().join("open.py"), "import ctypes\nctypes.CDLL('./program').main()\n").unwrap();
    assert!(run(&folder, &["open.py"]).succeeds().stdout.ends_with(HELLO_ENDING));
}

#[test]
fn a_stripped_program_is_told_how_to_rebuild() {
    let folder = build(HELLO, &["-Xlinker", "-s"]);
    run(&folder, &["./program"]).fails().says(&["./program was stripped", "nvcc -cudart shared"]);
    run(&folder, &["env", "./program"]).fails().says(&["./program", "stripped", "nvcc -cudart shared"]);
}

#[test]
fn a_program_without_ptx_is_told_how_to_rebuild() {
    let folder = build(&format!("{PROGRAMS}/printing.cu"), &["-gencode", "arch=compute_80,code=sm_80"]);
    run(&folder, &["program", "ordered"]).says(&["no PTX", "-gencode arch=compute_80,code=compute_80"]);
}

#[test]
fn without_lineinfo_a_fault_quotes_its_ptx() {
    let folder = build(&format!("{PROGRAMS}/faults.cu"), &[]);
    run(&folder, &["program", "overrun"]).succeeds().says(&["--> PTX line ", "st.global", "compile with -lineinfo"]);
}

#[test]
fn a_file_is_compiled_again_only_when_it_its_headers_or_its_flags_change() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("my headers")).unwrap();
    write("value.cu", "#include <value.h>\nint value() { return VALUE; }\n");
    write("main.cu", "#warning compiling\nint value();\nint main() { return value() + EXTRA; }\n");
    let run_with = |define| run(&folder, &["-I", "my headers", define, "--nvcc", "value.cu", "main.cu"]);
    let status_and_compiled = |define| {
        let outcome = run_with(define);
        (outcome.status.code().unwrap(), outcome.stderr.contains("compiling"))
    };
    write("my headers/value.h", "#define VALUE 10\n");
    assert_eq!(status_and_compiled("-DEXTRA=1"), (11, true));
    assert_eq!(status_and_compiled("-DEXTRA=1"), (11, false));
    write("my headers/value.h", "#define VALUE 20\n");
    assert_eq!(status_and_compiled("-DEXTRA=1"), (21, true));
    assert_eq!(status_and_compiled("-DEXTRA=2"), (22, true));
    write("main.cu", "int main() { return oops; }\n");
    run_with("-DEXTRA=2").fails().says(&["oops", "could not compile main.cu"]);
    write("a,b.cu", "#warning compiling\nint main() {}\n");
    assert_eq!([(); 2].map(|()| run(&folder, &["a,b.cu"]).stderr.contains("compiling")), [true, false]);
}

#[test]
fn a_file_name_is_never_read_by_a_shell() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["l'été, 2.cu", "LOUD.CU", "a \"quote\".cu", "a $(touch ran) `touch ran`.cu"] {
        let crlf = fs::read_to_string(HELLO).unwrap().trim_end().replace('\n', "\r\n");
        fs::write(folder.path().join(name), crlf).unwrap();
        assert!(run(&folder, &[name]).succeeds().stdout.ends_with(HELLO_ENDING));
    }
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn without_nvcc_run_and_doctor_say_how_to_get_one() {
    let folder = tempfile::tempdir().unwrap();
    let bare = |words: &[&str]| Outcome::of(lanescope(words).env_clear().env("LANESCOPE_CACHE", folder.path()));
    // The one place that is searched whatever the environment says.
    if Path::new("/usr/local/cuda/bin/nvcc").exists() {
        assert!(bare(&["doctor"]).succeeds().stdout.contains("/usr/local/cuda/bin/nvcc"));
    } else {
        bare(&["run", HELLO]).fails().says(&["nvcc", "--fetch-toolkit"]);
        assert!(bare(&["doctor"]).succeeds().stdout.contains("--fetch-toolkit"));
    }
}

#[test]
fn a_linked_cubin_has_the_kernels_of_all_its_files() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["first", "second"] {
        fs::write(folder.path().join(format!("{name}.cu")), format!("__global__ void {name}() {{}}")).unwrap();
    }
    let flags = "-rdc=true -lineinfo -arch=sm_80 -dlink -cubin first.cu second.cu -o both.cubin";
    Outcome::of(Command::new(nvcc()).args(flags.split(' ')).current_dir(&folder)).succeeds();
    let ours = |words: &str| Outcome::of(lanescope(words.split(' ')).current_dir(&folder)).succeeds();
    assert_eq!(ours("ptx extract both.cubin").stdout.matches(".entry").count(), 2);
    ours("launch both.cubin second --grid 1 --block 1");
}

#[test]
fn a_closed_library_gives_its_variables_back() {
    let source = tempfile::NamedTempFile::with_suffix(".cu").unwrap();
    let text = "__device__ char big[3 << 20];\n__global__ void k() { big[0] = 1; }\n\
                extern \"C\" int go() { k<<<1, 1>>>(); return cudaGetLastError() | cudaDeviceSynchronize(); }\n";
    fs::write(&source, text).unwrap();
    let folder = build(source.path().to_str().unwrap(), &["-shared", "-Xcompiler=-fPIC", "-cudart=shared"]);
    let script = "import _ctypes, ctypes\nfor _ in range(3):\n library = ctypes.CDLL('./program')\n \
                  assert library.go() == 0\n _ctypes.dlclose(library._handle)\n";
    run(&folder, &["--memory=4", "python3", "-c", script]).succeeds();
}
