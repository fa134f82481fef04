//! What a long run, a failing output and an input past the limits can count on.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use tempfile::tempdir;

use crate::{HELLO, HELLO_ENDING, Outcome, PROGRAMS, lanescope, nvcc, scenario};

const SCALE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/scale.ptx");

fn check(options: &[&str], name: &str) -> Outcome {
    Outcome::of(lanescope(["check"]).args(options).arg(format!("{PROGRAMS}/endurance.cu")).arg(name))
}

fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}

/// Runs `lanescope` from a shell, which first does `setup`.
fn after(setup: &str, words: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{setup}; exec \"$0\" {words}"), env!("CARGO_BIN_EXE_lanescope"), SCALE]);
    command
}

#[test]
fn memory_stays_level_and_threads_and_forks_get_along() {
    for name in ["many_threads", "many_launches", "many_modules", "many_streams", "forks_in_a_crowd"] {
        let outcome = Outcome::of(&mut scenario(&[], "endurance.cu", name)).succeeds();
        print!("{name}: {}", outcome.stdout);
        assert!(outcome.stdout.ends_with("OK\n") && outcome.stderr.is_empty(), "{outcome:?}");
    }
    check(&["--skip=leak"], "many_threads").succeeds().says(&["no findings"]);
}

#[test]
fn work_that_is_dropped_at_exit_is_named() {
    Outcome::of(&mut scenario(&[], "endurance.cu", "exit_with_a_queue")).says(&["warning", "while work was queued"]);
    check(&[], "exit_with_a_queue").fails().says(&["while work was queued", "1 unchecked"]);
}

#[test]
fn the_checker_leaves_a_program_its_signal_stack() {
    assert_eq!(check(&[], "own_signal_stack").status.code(), Some(7));
}

#[test]
fn leaks_that_look_alike_are_added_up() {
    let outcome = check(&[], "two_leaks");
    outcome.fails().says(&["leak of 1004 bytes in 2 device allocations", "1 finding"]);
}

#[test]
fn a_closed_output_ends_a_command_quietly() {
    for words in [&["ptx", "fmt", SCALE][..], &["ptx", "info", SCALE], &["completions", "bash"], &["include-dir"]] {
        let outcome = Outcome::of(lanescope(words).stdout(closed_pipe()));
        assert_eq!((outcome.status.code(), &*outcome.stderr), (Some(141), ""), "{words:?}");
    }
    let outcome = Outcome::of(scenario(&[], "endurance.cu", "endless_output").stdout(closed_pipe()));
    assert_eq!((outcome.status.signal(), &*outcome.stderr), (Some(13), ""));
}

#[test]
fn a_full_disk_is_named_and_leaves_no_part_of_a_file() {
    let folder = tempdir().unwrap();
    let old = folder.path().join("out");
    fs::write(&old, "old").unwrap();
    for words in [
        "ptx instrument --trap-nan \"$1\" -o out",
        "launch \"$1\" scale --grid 1 --block 1 out:out:f32:4 2",
        "check --report out true",
    ] {
        // The first run unpacks the libraries.
        Outcome::of(&mut lanescope(["run", "true"])).succeeds();
        let outcome = Outcome::of(after("trap '' XFSZ; ulimit -f 0", words).current_dir(&folder));
        outcome.fails().says(&["cannot write out", "File too large"]);
        assert_eq!((&*fs::read_to_string(&old).unwrap(), folder.path().read_dir().unwrap().count()), ("old", 1));
    }
    let full = File::create("/dev/full").unwrap();
    Outcome::of(lanescope(["ptx", "fmt", SCALE]).stdout(full)).fails().says(&["No space left"]);
}

#[test]
fn a_report_joins_the_stream_that_it_is_sent_to() {
    let folder = tempdir().unwrap();
    Outcome::of(after(":", "check --allow-no-device --report /dev/stdout echo first >log").current_dir(&folder))
        .succeeds();
    assert!(fs::read_to_string(folder.path().join("log")).unwrap().starts_with("first\n{"));
    assert_eq!(Outcome::of(&mut lanescope(["check", "--report", ".", "echo"])).fails().stdout, "");
}

#[test]
fn input_past_a_limit_is_refused_in_little_memory() {
    let folder = tempdir().unwrap();
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    File::create(folder.path().join("huge")).unwrap().set_len(5 << 30).unwrap();
    write("deep.ptx", format!(".version 8.0\n.target sm_80\n.entry k() {}", "{".repeat(1 << 20)).as_bytes());
    write("long.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff");
    write("deep.npy", &[&b"\x93NUMPY\x01\x00\x40\x00"[..], &[b'('; 64]].concat());
    write("claim.fatbin", b"\x50\xed\x55\xba\x01\x00\x10\x00\x00\x00\x00\x00\x00\x01\x00\x00");
    for (words, message) in [
        ("ptx check huge", "limit of 2 GiB"),
        ("ptx fmt - <huge", "limit of 2 GiB"),
        ("launch huge k --grid 1 --block 1", "limit of 2 GiB"),
        ("ptx extract huge", "limit of 4 GiB"),
        ("disasm huge", "limit of 4 GiB"),
        ("asm huge -o out", "limit of 4 GiB"),
        ("decode huge", "huge is"),
        ("ptx check deep.ptx", "2048"),
        ("ptx extract claim.fatbin", "the limit is"),
        ("launch \"$1\" scale --grid 1 --block 1 long.npy 2", "64 KiB"),
        ("launch \"$1\" scale --grid 1 --block 1 deep.npy 2", "8 levels"),
    ] {
        Outcome::of(after("ulimit -v 500000", words).current_dir(&folder)).fails().says(&[message]);
    }
}

#[test]
fn parallel_runs_build_one_file_in_one_cache() {
    let (cache, toolkit) = (tempdir().unwrap(), nvcc().ancestors().nth(2).unwrap().to_owned());
    let run = || Outcome::of(lanescope(["run", HELLO]).env("LANESCOPE_CACHE", cache.path()).env("CUDA_HOME", &toolkit));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(run().succeeds().stdout.ends_with(HELLO_ENDING)));
        }
    });
}
