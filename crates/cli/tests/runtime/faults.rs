//! What a kernel that goes wrong, or never ends, has to say for itself.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use crate::{Outcome, scenario};

fn fault(options: &[&str], name: &str) -> Outcome {
    Outcome::of(&mut scenario(options, "faults.cu", name)).succeeds()
}

#[test]
fn an_overrun_names_its_line_thread_kernel_and_allocation() {
    for (options, caller) in [(&[][..], "inlined here"), (&["-G"], "in this call to `put`")] {
        let outcome = fault(options, "overrun").says(&[
            "lanescope: error: out-of-bounds write of 4 bytes to global memory",
            "faults.cu:8:",
            "values[index] = 1;",
            "^ block (3,0,0), thread (4,0,0)",
            "faults.cu:12:",
            caller,
            "kernel: fill(int*, int), grid (4,1,1), block (32,1,1)",
            "just past the end of the 400-byte device allocation",
        ]);
        assert_eq!(outcome.stdout, "before\nOK\n");
    }
}

#[test]
fn each_kind_of_fault_is_told_apart() {
    fault(&[], "misaligned").says(&["misaligned write of 4 bytes", "2 bytes into", "a multiple of 4"]);
    fault(&[], "freed").says(&["use-after-free write", "4-byte device allocation", "which has been freed"]);
    fault(&[], "host_pointer").says(&["invalid write", "a host pointer must come from"]);
    fault(&[], "shared_overrun").says(&["to shared memory", "thread (31,0,0)", "just past the end of", "tile"]);
    fault(&[], "runaway_recursion").says(&["stack overflow", "descend(depth)", "calls deep", "cudaLimitStackSize"]);
    fault(&[], "bad_free").says(&["invalid free", "free(values)"]);
}

#[test]
fn every_thread_that_fails_an_assertion_says_so_in_cudas_words() {
    let line = |thread| {
        format!(
            "faults.cu:25: void insist(int): block: [0,0,0], thread: [{thread},0,0] \
             Assertion `threadIdx.x < limit` failed.\n"
        )
    };
    assert_eq!(fault(&[], "assertion").says(&[&line(2), &line(3)]).stderr.lines().count(), 2);
}

#[test]
fn a_barrier_across_more_blocks_than_are_resident_is_a_deadlock() {
    fault(&[], "oversized_grid_barrier").says(&[
        "every resident block spins",
        "while (*(volatile",
        "cooperative launch",
    ]);
}

#[test]
fn a_kernel_that_only_spins_gets_a_warning_and_goes_on() {
    let run = scenario(&[], "faults.cu", "waiting_for_the_host");
    let mut command = Command::new("timeout");
    command.arg("300").arg(run.get_program()).args(run.get_args());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("has been spinning for seconds")));
    assert!(lines.any(|line| line.contains("while (*(volatile")));
    assert_eq!(Outcome::from(child.wait_with_output().unwrap()).succeeds().stdout, "OK\n");
}

/// Starts a scenario and returns once its kernel is stuck.
fn hanging(name: &str) -> Child {
    // A background job inherits an ignored SIGINT. The limit on CPU time ends a kernel that no signal stops.
    let setup = "ulimit -t 60; exec env --default-signal=INT \"$@\"";
    let run = scenario(&[], "faults.cu", name);
    let mut shell = Command::new("sh");
    shell.args(["-c", setup, "sh"]).arg(run.get_program()).args(run.get_args());
    let mut child = shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut first = [0; 9];
    child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    assert_eq!(&first, b"spinning\n");
    child
}

fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {}", child.id())).status().unwrap().success());
}

#[test]
fn a_signal_shows_where_a_hung_kernel_stands_and_then_takes_effect() {
    for (name, number) in [("INT", 2), ("TERM", 15)] {
        let child = hanging("hang");
        signal(&child, name);
        let outcome = Outcome::from(child.wait_with_output().unwrap()).says(&[
            "interrupted while a kernel was running",
            "__syncthreads();",
            "32 threads waiting at barrier 0, from block (0,0,0), thread (0,0,0)",
            "while (*turns >= 0)",
            "64 threads running, from block (0,0,0), thread (32,0,0)",
            "kernel: spin(int volatile*)",
        ]);
        assert_eq!(outcome.status.signal(), Some(number));
    }
}

#[test]
fn a_program_that_handles_ctrl_c_keeps_its_handler_and_a_second_stops_the_kernel() {
    let mut child = hanging("hang_with_handler");
    signal(&child, "INT");
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("interrupt again")));
    signal(&child, "INT");
    assert_eq!(Outcome::from(child.wait_with_output().unwrap()).succeeds().stdout, "OK\n");
}
