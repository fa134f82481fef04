//! The exit statuses of `check` and `run`: success means that kernels ran to their ends.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::tempdir;

use crate::{Outcome, PROGRAMS, lanescope, nvcc};

/// `verdict.cu` as an executable, which a wrapper can start.
static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let source = Path::new(PROGRAMS).join("verdict.cu");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("verdict");
    let mut command = lanescope(["run", "--"]);
    // `run` puts our `libcuda.so` first on the library path.
    command.args(["sh", "-c", "exec \"$@\" -L \"${LD_LIBRARY_PATH%%:*}\" -lcuda", "sh"]).arg(nvcc());
    Outcome::of(command.args(["-g", "-lineinfo", "-arch=sm_80", "-o"]).arg(&program).arg(source)).succeeds();
    program.to_str().unwrap().into()
});

/// Runs `check`, makes sure that both its files agree with its status, and returns the JSON report.
pub fn check(words: &[&str]) -> (Outcome, Value) {
    let folder = tempdir().unwrap();
    let mut command = lanescope(["check", "--report", "report", "--sarif", "sarif"]);
    let outcome = Outcome::of(command.args(words).current_dir(&folder));
    let read = |name| serde_json::from_slice(&fs::read(folder.path().join(name)).expect(&outcome.stderr)).unwrap();
    let report: Value = read("report");
    let sarif: Value = read("sarif");
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    let results: Vec<_> = results.iter().filter(|it| it["suppressions"][0].is_null()).map(|it| &it["ruleId"]).collect();
    assert_eq!(results, kinds(&report));
    assert_eq!(report["passed"], outcome.status.success());
    assert_eq!(outcome.status.success(), results.is_empty() && report["exit_code"] == 0, "{outcome:?}");
    let is_complete = report["exit_code"] == 0 && !kinds(&report).contains(&"unchecked");
    assert_eq!(sarif["runs"][0]["invocations"][0]["executionSuccessful"], is_complete);
    (outcome, report)
}

fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

/// Checks that `check` fails with one finding of this kind, which says these things.
#[track_caller]
fn finds(words: &[&str], kind: &str, pieces: &[&str]) -> Value {
    let (outcome, report) = check(words);
    assert_eq!(kinds(&report), [kind], "{words:?}: {}", outcome.stderr);
    outcome.fails().says(pieces);
    report
}

/// The line of `verdict.cu` whose comment is `scenario`.
fn marked_line(scenario: &str) -> usize {
    let mut lines = include_str!("programs/verdict.cu").lines();
    lines.position(|line| line.ends_with(&format!("// {scenario}"))).unwrap() + 1
}

fn run(words: &[&str]) -> Outcome {
    Outcome::of(lanescope(["run"]).args(words))
}

#[test]
fn a_refused_launch_is_a_finding_at_its_line_and_leaves_run_its_status() {
    for (scenario, message) in [
        ("large_block", "cannot launch `idle()`: block (2048,1,1)"),
        ("empty_grid", "cannot launch `idle()`: grid (0,1,1)"),
        ("much_shared", "shared memory"),
        ("launch_bounds", "cannot launch `bounded()`"),
        ("no_kernel", "not a loaded kernel"),
        ("no_context", "CUDA_ERROR_NOT_INITIALIZED"),
        ("destroyed_stream", "the stream has been destroyed"),
        ("bad_node", "cudaGraphAddKernelNode: cannot launch"),
        ("no_graph", "cudaGraphLaunch: "),
        ("broken_capture", "cudaStreamEndCapture: an earlier error has invalidated the capture"),
        ("forked", "forked after it was initialised"),
    ] {
        let report = finds(&[&PROGRAM, scenario], "unchecked", &[message, "checked 0 kernels: 1 finding"]);
        assert_eq!(report["findings"][0]["locations"][0]["line"], marked_line(scenario), "{scenario}");
        run(&[&PROGRAM, scenario]).succeeds().says(&[message]);
    }
}

#[test]
fn a_refused_launch_in_hip_is_a_finding_too() {
    let folder = tempdir().unwrap();
    let source = folder.path().join("large.hip");
    let text = "#include <hip/hip_runtime.h>\n__global__ void idle() {}\nint main() {\n  idle<<<1, 2048>>>();\n}\n";
    fs::write(&source, text).unwrap();
    let report = finds(&[source.to_str().unwrap()], "unchecked", &["hipLaunchKernel: cannot launch `idle()`"]);
    assert_eq!(report["findings"][0]["locations"][0]["line"], 4);
}

#[test]
fn a_fault_fails_whichever_checks_are_chosen() {
    finds(&["--checks=race", &PROGRAM, "fault"], "invalid-address", &["checked 1 kernel: 1 finding"]);
    finds(&["--skip=assert", &PROGRAM, "assertion"], "assert", &["an assertion failed"]);
    finds(&["--kernel=idle", &PROGRAM, "fault"], "invalid-address", &["checked 0 kernels"]);
}

#[test]
fn a_suppressed_fault_still_leaves_its_kernel_unchecked() {
    let rules = tempfile::NamedTempFile::new().unwrap();
    let words = ["--suppressions", rules.path().to_str().unwrap(), &PROGRAM, "assertion"];
    fs::write(&rules, "assert insist\n").unwrap();
    finds(&words, "unchecked", &["a suppressed `assert` finding stopped the kernel"]);
    fs::write(&rules, "assert insist\nunchecked insist\n").unwrap();
    check(&words).0.succeeds().says(&["no findings, 2 suppressed"]);
}

#[test]
fn run_fails_if_lanescope_could_not_run_a_kernel() {
    let says = ["elsewhere", "not supported", "lanescope could not run all of its kernels"];
    run(&[&PROGRAM, "unsupported"]).fails().says(&says);
    run(&[&PROGRAM, "unsupported_and_quick_exit"]).fails().says(&says);
    run(&["sh", "-c", "\"$0\" unsupported; true", &PROGRAM]).fails().says(&says);
    run(&[&PROGRAM, "rejected_and_launched"]).fails().says(&["not valid", says[2]]);
    assert_eq!(run(&[&PROGRAM, "unsupported_and_failing"]).status.code(), Some(5));
    run(&[&PROGRAM, "rejected_on_purpose"]).succeeds();
    run(&[&PROGRAM, "fault"]).succeeds();
    finds(&[&PROGRAM, "unsupported"], "unchecked", &says[..2]);
}

#[test]
fn a_program_that_never_uses_the_device_fails_unless_that_is_allowed() {
    finds(&["true"], "unchecked", &["never used lanescope's device", "--allow-no-device"]);
    check(&["--allow-no-device", "true"]).0.succeeds().says(&["checked 0 kernels: no findings"]);
    let libraries = run(&["sh", "-c", "printf %s \"${LD_LIBRARY_PATH%%:*}\""]).stdout;
    // Without `libcuda.so.1`, this program would not start at all.
    let path = format!("LD_LIBRARY_PATH={libraries}");
    finds(&["env", "-i", &path, &PROGRAM, "racy"], "unchecked", &["never used", "`env -i` drops"]);
}

#[test]
fn a_check_inside_another_passes_its_verdict_on() {
    let lanescope = env!("CARGO_BIN_EXE_lanescope");
    check(&[lanescope, "check", &PROGRAM, "clean"]).0.succeeds();
    check(&[lanescope, "check", &PROGRAM, "racy"]).0.fails().says(&["1 race"]);
    finds(&[lanescope, "check", "--allow-no-device", "true"], "unchecked", &["never used"]);
}

#[test]
fn a_wrapper_may_set_the_library_path() {
    let script = "LD_LIBRARY_PATH=/usr/local/cuda/lib64 exec \"$0\" racy";
    finds(&["sh", "-c", script, &PROGRAM], "race", &["checked 1 kernel"]);
}

#[test]
fn a_cache_that_has_lost_files_is_repaired() {
    let cache = tempdir().unwrap();
    let check = || Outcome::of(lanescope(["check", &PROGRAM, "racy"]).env("LANESCOPE_CACHE", cache.path()));
    let intact = check().fails().says(&["1 race"]).stderr;
    let folders = cache.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = folders.flat_map(|folder| folder.read_dir().unwrap()).map(|it| it.unwrap().path()).collect();
    for file in &files {
        if file.ends_with("liblanescope.so") { fs::write(file, "") } else { fs::remove_file(file) }.unwrap();
    }
    assert_eq!(check().stderr, intact);
    assert!(files.iter().all(|file| file.exists()));
}

#[test]
fn a_noexec_cache_gives_way_to_a_temporary_folder() {
    // A container has such a mount, and may forbid namespaces. Elsewhere, one is made.
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let has_mount = mounts.lines().rfind(|line| line.contains(" /dev/shm ")).is_some_and(|it| it.contains("noexec"));
    let folder = tempdir().unwrap();
    let cache = tempfile::tempdir_in(if has_mount { "/dev/shm".as_ref() } else { folder.path() }).unwrap();
    let check = |temporary: &Path| {
        let mut command = Command::new("env");
        if !has_mount {
            let script = "mount -t tmpfs -o noexec none \"$LANESCOPE_CACHE\" && exec \"$@\"";
            command.args(["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]);
        }
        command.args([env!("CARGO_BIN_EXE_lanescope"), "check", &PROGRAM, "racy"]);
        Outcome::of(command.env("LANESCOPE_CACHE", cache.path()).env("TMPDIR", temporary))
    };
    check(folder.path()).fails().says(&["checked 1 kernel: 1 finding (1 race)"]);
    check(cache.path()).fails().says(&["mounted noexec", "set LANESCOPE_CACHE"]);
}

#[test]
fn a_cache_path_that_the_dynamic_linker_would_skip_is_refused() {
    let folder = tempdir().unwrap();
    for (name, message) in [("a:b".into(), "because of its `:`"), ("long".repeat(60), "over 254 bytes")] {
        let mut command = lanescope(["check", "true"]);
        Outcome::of(command.env("LANESCOPE_CACHE", folder.path().join::<String>(name))).fails().says(&[message]);
    }
}

#[test]
fn a_sudden_end_is_a_finding_if_it_cuts_anything_short() {
    let says = ["ended with 2 kernels running or queued", "last launch was of `idle()`"];
    finds(&[&PROGRAM, "quick_exit_in_flight"], "unchecked", &says);
    check(&[&PROGRAM, "quick_exit_at_rest"]).0.succeeds();
    let (outcome, report) = check(&[&PROGRAM, "killed_at_rest"]);
    assert_eq!(kinds(&report), ["unchecked"]);
    assert_eq!(outcome.says(&["the program ended with signal: 9", "1 unchecked"]).status.code(), Some(137));
    finds(&["sh", "-c", "\"$0\" aborting | cat", &PROGRAM], "unchecked", &["used the device ended with signal: 6"]);
    let (outcome, _) = check(&["sh", "-c", "\"$0\" clean; exit 3", &PROGRAM]);
    assert_eq!(outcome.says(&["no findings; the program ended with exit status: 3"]).status.code(), Some(3));
}

#[test]
fn findings_count_without_descriptors_and_after_the_parent_has_gone() {
    for scenario in ["no_descriptors_at_start", "no_descriptors_later", "orphan"] {
        finds(&[&PROGRAM, scenario], "race", &["checked 1 kernel: 1 finding"]);
    }
    finds(&[&PROGRAM, "crashing_orphan"], "unchecked", &["used the device ended with signal: 9"]);
}

#[test]
fn a_daemon_that_never_uses_the_device_is_left_behind() {
    let script = "\"$0\" clean; sleep 100 >/dev/null 2>&1 & echo $!";
    let outcome = check(&["sh", "-c", script, &PROGRAM]).0;
    Outcome::of(Command::new("sh").args(["-c", &format!("kill {}", outcome.stdout.lines().last().unwrap())]))
        .succeeds();
    outcome.succeeds().says(&["waiting for", "sleep", "not waiting for", "no findings"]);
}

#[test]
fn killing_lanescope_kills_the_program() {
    for words in [&["run", &PROGRAM, "stuck"][..], &["check", "sh", "-c", "\"$0\" stuck; true", &PROGRAM]] {
        let mut child = lanescope(words).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
        // The pipe closes with the last process that holds it. The scenario's own alarm comes after two minutes.
        let killed = Instant::now();
        output.read_to_end(&mut Vec::new()).unwrap();
        assert!(killed.elapsed() < Duration::from_secs(60), "{words:?}");
    }
}

#[test]
fn a_host_fault_is_explained_whatever_lock_its_thread_holds() {
    for scenario in ["printf_of_device_string", "dlopen_of_device_string"] {
        let (outcome, report) = check(&[&PROGRAM, scenario]);
        assert_eq!(kinds(&report), ["invalid-address"], "{}", outcome.stderr);
        assert_eq!(report["findings"][0]["locations"][0]["line"], marked_line(scenario), "{}", outcome.stderr);
        assert_eq!(outcome.says(&["the host follows a device pointer"]).status.code(), Some(139));
    }
}
