//! What passes through `run` untouched, and what it does when it cannot start.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{Outcome, lanescope};

fn shell(script: &str) -> Outcome {
    Outcome::of(&mut lanescope(["run", "sh", "-c", script, "sh", "--threads", "two words"]))
}

#[test]
fn arguments_streams_status_and_signals_are_the_programs_own() {
    let outcome = shell("echo \"$1|$2\"; echo oops >&2; exit 42");
    assert_eq!(
        (outcome.status.code(), &*outcome.stdout, &*outcome.stderr),
        (Some(42), "--threads|two words\n", "oops\n")
    );
    assert_eq!(shell("kill -USR1 $$").status.signal(), Some(10));
    assert_eq!(shell("kill -PIPE $$").status.signal(), Some(13));
}

#[test]
fn the_programs_end_is_seen_although_sigchld_is_blocked_or_ignored() {
    for option in ["--block-signal=CHLD", "--ignore-signal=CHLD"] {
        let mut command = Command::new("timeout");
        command.args(["60", "env", option, env!("CARGO_BIN_EXE_lanescope"), "run", "sh", "-c", "exit 42"]);
        assert_eq!(command.status().unwrap().code(), Some(42), "{option}");
    }
}

/// Prints the number of each signal that it takes, as far as SIGWINCH.
const SIGNAL_PRINTER: &str = "
import os, signal, sys
signals = {signal.SIGUSR1, signal.SIGTERM, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
signal.alarm(60)
if sys.argv[1] == 'leave':
    os.setpgid(0, 0)
number = 0
while number != signal.SIGWINCH:
    print(number, flush=True)
    number = int(signal.sigwait(signals))
";

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_lanescope_or_to_its_group() {
    for (words, group) in [(&["run"][..], "stay"), (&["run"], "leave"), (&["check", "--allow-no-device"], "stay")] {
        let mut command = lanescope(words);
        command.args(["python3", "-c", SIGNAL_PRINTER, group]).process_group(0).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let process = Pid::from_child(&child);
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut expect = |number: i32| assert_eq!(lines.next(), Some(number.to_string()), "{words:?} {group}");
        expect(0);
        kill_process(process, Signal::TERM).unwrap();
        expect(Signal::TERM.as_raw());
        // With lanescope stopped, the program takes the signal before a copy could merge with it.
        kill_process(process, Signal::STOP).unwrap();
        kill_process_group(process, Signal::USR1).unwrap();
        if group == "leave" {
            kill_process(process, Signal::CONT).unwrap();
        }
        expect(Signal::USR1.as_raw());
        kill_process(process, Signal::CONT).unwrap();
        kill_process(process, Signal::TERM).unwrap();
        expect(Signal::TERM.as_raw());
        kill_process(process, Signal::WINCH).unwrap();
        assert_eq!(lines.next(), None);
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_pipe_ends_when_the_program_closes_it() {
    // The program has the pipe as descriptors 1 and 3, and then waits for its reader.
    let wrapper = "exec \"$0\" run bash -c 'exec >&- 3>&-; read -t 60' 3>&1";
    let mut command = Command::new("sh");
    command.args(["-c", wrapper, env!("CARGO_BIN_EXE_lanescope")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn with_exec_the_program_takes_over_the_process() {
    let child = lanescope(["run", "--exec", "sh", "-c", "echo $$"]).stdout(Stdio::piped()).spawn().unwrap();
    let id = child.id();
    assert_eq!(Outcome::from(child.wait_with_output().unwrap()).succeeds().stdout, format!("{id}\n"));
}

#[test]
fn first_runs_share_a_cache_whose_path_has_spaces() {
    let cache = tempfile::Builder::new().prefix("a cache é").tempdir().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let mut command = lanescope(["run", "cat", "/proc/self/maps"]);
                let outcome = Outcome::of(command.env("LANESCOPE_CACHE", cache.path())).succeeds();
                assert!(outcome.stdout.contains("a cache é") && outcome.stderr.is_empty(), "{outcome:?}");
            });
        }
    });
    assert_eq!(cache.path().read_dir().unwrap().count(), 2, "one folder of libraries, and one for Python");
}

#[test]
fn what_cannot_start_says_why() {
    let run = |words: &[&str]| Outcome::of(&mut lanescope(["run"].iter().chain(words))).fails();
    run(&["./absent"]).says(&["cannot run ./absent", "No such file"]);
    run(&["absent.cu"]).says(&["cannot read absent.cu"]);
    run(&["kernel.ptx"]).says(&["lanescope launch"]);
    run(&["-G", "true"]).says(&["apply to a .cu or .hip file"]);
    Outcome::of(lanescope(["run", "true"]).env("LANESCOPE_CACHE", "/dev/null/cache"))
        .fails()
        .says(&["LANESCOPE_CACHE"]);
}

#[test]
fn a_bad_setting_is_named() {
    let outcome = Outcome::of(&mut lanescope(["run", "--threads", "0", "true"]));
    assert_eq!(outcome.says(&["'0'", "--threads"]).status.code(), Some(2));
    Outcome::of(lanescope(["doctor"]).env("LANESCOPE_SIMD", "mmx")).fails().says(&["LANESCOPE_SIMD=mmx", "portable"]);
}

#[test]
fn settings_reach_the_library() {
    let mut command = lanescope("run --threads 3 --simd portable --memory 64".split(' '));
    let outcome = Outcome::of(command.args([env!("CARGO_BIN_EXE_lanescope"), "doctor"])).succeeds();
    assert!(outcome.stdout.contains("--threads 3 --simd portable --memory 64\n"), "{outcome:?}");
}
