//! The command's options, its text and its files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::tempdir;

use super::{check, file, kinds};
use crate::{HELLO, Outcome, lanescope, scenario};

#[test]
fn a_race_names_both_accesses_once_with_a_count() {
    let (outcome, report) = check(&[], "races.cu", "lockstep");
    let outcome = outcome.fails().says(&[
        "lanescope: error: data race on shared memory `slots`\n",
        "slots[t] = t;",
        "^ block (0,0,0), thread (1,0,0) writes it\n",
        "out[t] = slots[t ^ distance];",
        "^ block (0,0,0), thread (0,0,0) reads it, with no barrier in between\n",
        "kernel: swap_lanes(int*, unsigned int, int), grid (1,1,1), block (64,1,1)",
        "both touch byte 4 of `slots` (256 bytes)",
        "this happened 64 times",
        "__syncwarp()",
        "lanescope: checked 1 kernel: 1 finding (1 race)\n",
    ]);
    assert!(outcome.stdout == "OK\n" && !outcome.stderr.contains('\x1b'));
    assert_eq!([&report["version"], &report["findings"][0]["count"], &report["exit_code"]], [1, 64, 0]);
}

#[test]
fn findings_tell_where_memory_came_from() {
    let says = |program, name, pieces| check(&[], program, name).0.says(pieces);
    says(
        "memory.cu",
        "freed",
        &["use-after-free write", "cudaMalloc(", "^ allocated here", "cudaFree(", "^ freed here"],
    );
    says("memory.cu", "leaks", &["leak of 300 bytes in 3 device allocations", "never freed", "3 findings (3 leak)"]);
    says(
        "values.cu",
        "address",
        &["decides an address", "follows it", "reads it from byte 0 of the 4096-byte", "allocated here"],
    );
    says("races.cu", "two_streams", &["in another stream", "<<<1, 32", "^ launched here", "cudaStreamWaitEvent"]);
}

#[test]
fn bytes_that_were_never_written_are_a_warning_and_padding_is_not() {
    let (outcome, report) = check(&[], "values.cu", "never_written");
    let outcome = outcome.says(&["warning: memory that was never written", "no findings, 1 warning\n"]);
    assert!(outcome.status.success() && report["warnings"][0]["kind"] == "uninitialized");
    assert_eq!(check(&[], "values.cu", "padding_and_bit_fields").1["warnings"], json!([]));
}

#[test]
fn findings_are_the_same_on_any_number_of_cores() {
    let [one, four] = ["--threads=1", "--threads=4"].map(|threads| check(&[threads], "races.cu", "late_in_the_grid"));
    assert!(kinds(&one.1) == ["race"] && one.1 == four.1, "{}{}", one.0.stderr, four.0.stderr);
}

#[test]
fn a_deadlock_says_what_each_barrier_lacks() {
    check(&["--device=sm_90"], "hopper.cu", "too_many_bytes").0.says(&[
        "128 threads waiting for parity 0 at mbarrier",
        "1 thread waiting for parity 0 at mbarrier",
        "has had 1 of 1 arrival in this phase, and expects 16 bytes more",
        "has had 0 of 1 arrival in this phase\n",
    ]);
}

#[test]
fn a_crash_still_leaves_a_report() {
    let (outcome, report) = check(&[], "memory.cu", "host_reads_device");
    let outcome = outcome.says(&["the host follows a device pointer", "12 bytes into", "SIGSEGV"]);
    assert_eq!(
        (outcome.status.code(), kinds(&report), &report["signal"]),
        (Some(139), vec!["invalid-address"], &json!(11))
    );
}

#[test]
fn the_findings_of_child_processes_are_merged_and_the_status_passes_through() {
    let folder = tempdir().unwrap();
    let run = scenario(&[], file("races.cu").to_str().unwrap(), "lockstep");
    let mut command = lanescope(["check", "--report", "r.json", "sh", "-c", "\"$@\"; \"$@\"; exit 7", "sh"]);
    let outcome = Outcome::of(command.arg(run.get_program()).args(run.get_args()).current_dir(&folder));
    let report: Value = serde_json::from_slice(&fs::read(folder.path().join("r.json")).unwrap()).unwrap();
    assert_eq!((outcome.status.code(), outcome.stderr.matches("data race").count()), (Some(7), 1));
    assert_eq!(report["findings"][0]["count"], 128);
}

#[test]
fn a_signal_to_the_supervisor_reaches_the_program() {
    // `wait` gives way to a trap at once, and the sleep bounds the test if the signal is lost.
    let script = "trap 'kill $!; exit 3' TERM; sleep 60 & echo ready; wait";
    let mut command = lanescope(["check", "sh", "-c", script]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn options_choose_checks_and_kernels() {
    let found = |options: &[&str], program, name| kinds(&check(options, program, name).1).join(" ");
    assert_eq!(found(&["--checks", "leak,uninitialized"], "races.cu", "lockstep"), "");
    assert_eq!(found(&["--skip", "uninitialized"], "values.cu", "branch"), "");
    assert_eq!(found(&["--checks", "warp-sync"], "synchronization.cu", "absent_lane"), "warp-sync");
    assert_eq!(found(&["--kernel", "swap*"], "races.cu", "lockstep"), "race");
    assert_eq!(found(&["--kernel", "add"], "values.cu", "half_copied"), "");
    // A kernel that is not checked still defines what it writes, and no more.
    assert_eq!(found(&["--kernel", "use"], "values.cu", "defined_half"), "");
    assert_eq!(found(&["--kernel", "use"], "values.cu", "half_copied"), "uninitialized");
    assert_eq!(found(&["--device=sm_90", "--kernel", "show"], "hopper.cu", "shipped"), "");
    check(&["--kernel", "typo"], "races.cu", "lockstep").0.fails().says(&["no kernel that ran fits --kernel"]);
    Outcome::of(&mut lanescope(["check", "--report", "/missing/r.json", HELLO])).fails().says(&["cannot write"]);
}

#[test]
fn suppressed_findings_are_counted_and_do_not_fail() {
    let folder = tempdir().unwrap();
    let rules = folder.path().join("known.txt");
    let options = ["--suppressions", rules.to_str().unwrap()];
    fs::write(&rules, "version 1\n# It is fixed elsewhere.\nrace swap_lanes\n").unwrap();
    let (outcome, report) = check(&options, "races.cu", "lockstep");
    assert_eq!(outcome.succeeds().stderr, "lanescope: checked 1 kernel: no findings, 1 suppressed\n");
    assert_eq!(report["suppressed"][0]["kind"], "race");
    check(&options, "races.cu", "plain_sum").0.fails();
    fs::write(&rules, "\nraces *").unwrap();
    Outcome::of(lanescope(["check"]).args(options).arg(HELLO)).fails().says(&["known.txt:2: \"races\" is not one of"]);
}

#[test]
fn sarif_points_at_the_users_line_by_a_relative_name() {
    let folder = tempdir().unwrap();
    let source = "__device__ int total;\n__global__ void add() {\n  atomicAdd_block(&total, 1);\n}\n\
                  int main() { add<<<2, 1>>>(); }\n";
    fs::write(folder.path().join("é 1.cu"), source).unwrap();
    let mut command = lanescope(["check", "--sarif", "out.sarif", "é 1.cu"]);
    Outcome::of(command.current_dir(&folder).env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR"))
        .fails()
        .says(&["\x1b[", "race on `total`"]);
    let sarif: Value = serde_json::from_slice(&fs::read(folder.path().join("out.sarif")).unwrap()).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!([&result["ruleId"], &place["artifactLocation"]["uri"]], ["race", "%C3%A9%201.cu"]);
    assert_eq!(place["region"]["startLine"], 3);
}

#[test]
fn a_seed_gives_an_order_of_its_own_every_time() {
    let folder = tempdir().unwrap();
    let source = "#include <cstdio>\n__device__ unsigned hash;\n\
                  __global__ void mix() { if (threadIdx.x % 32 == 0) \
                  printf(\"%u \", atomicAdd(&hash, blockIdx.x * 9 + threadIdx.x)); }\n\
                  int main() { mix<<<9, 128>>>(); return cudaDeviceSynchronize(); }\n";
    fs::write(folder.path().join("order.cu"), source).unwrap();
    let order =
        |verb, seed| Outcome::of(lanescope([verb, "--seed", seed, "order.cu"]).current_dir(&folder)).succeeds().stdout;
    assert_eq!(order("check", "1"), order("check", "1"));
    assert_ne!(order("check", "1"), order("check", "2"));
    assert_ne!(order("run", "1"), order("run", "2"));
}

#[test]
fn the_debugger_stops_before_the_guilty_instruction_and_can_go_on() {
    let script = ["run", "print t", "print distance", "backtrace", "reverse-step", "continue"];
    let mut command = lanescope(["debug", "--check", "--batch"]);
    command.args(script.iter().flat_map(|line| ["-ex", line])).arg(file("races.cu")).arg("beyond_the_mask");
    let Outcome { status, stdout, stderr } = Outcome::of(&mut command);
    let text = Outcome { status, stdout: String::new(), stderr: stderr + &stdout };
    let text =
        text.says(&["data race on shared memory `slots`", "out[t] = slots[", "$1 = 0", "$2 = 8", "swap_lanes", "OK"]);
    assert_eq!(text.stderr.matches("data race").count(), 1);
}

#[test]
fn the_debugger_follows_clusters_and_undoes_bulk_copies() {
    let debug = |scenario, script: &[&str]| {
        let mut command = lanescope(["debug", "--check", "--device=sm_90", "--batch"]);
        command.args(script.iter().flat_map(|line| ["-ex", line])).arg(file("hopper.cu")).arg(scenario);
        let Outcome { status, stdout, stderr } = Outcome::of(&mut command);
        assert!(!stderr.contains("data race"), "{stderr}");
        Outcome { status, stdout: String::new(), stderr: stderr + &stdout }
    };
    let source = fs::read_to_string(file("hopper.cu")).unwrap();
    let at = |text| format!("break hopper.cu:{}", source.lines().position(|line| line.contains(text)).unwrap() + 1);
    let last = at("= next[63") + " if blockIdx.x == 3 && blockIdx.y == 1 && threadIdx.x == 0";
    debug("neighbours", &[&last, "run", "print values[9]", "print next[9]", "continue"])
        .says(&["$1 = 7", "$2 = 2", "OK"]);
    let script = [
        &at("= -1;"),
        "run",
        "print rows[6]",
        "delete",
        &at("int corner[] = {4"),
        "reverse-continue",
        "print rows[6]",
        "delete",
        "continue",
    ];
    debug("stores", &script).says(&["$1 = 6", "$2 = -32769", "OK"]);
}
