//! Kernels that print through the ring, and `decode` on what they leave.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::header::VALUES;
use crate::{Outcome, decode, header_test, lanescope};

fn program(options: &[&str], scenario: &str, stream: &Path) -> Command {
    let mut command = lanescope(["run", "-DLANESCOPE_PRINT_RING", "--nvcc=-Werror=all-warnings"]);
    command.args(options).arg(header_test("device.cu")).arg(scenario).env("STREAM", stream);
    command
}

/// How a scenario ended, and its stream.
fn record(options: &[&str], scenario: &str) -> (Outcome, Vec<u8>) {
    let folder = tempdir().unwrap();
    let stream = folder.path().join("stream.lsp");
    (Outcome::of(&mut program(options, scenario, &stream)).succeeds(), fs::read(stream).unwrap())
}

fn objects(options: &[&str], stream: &[u8]) -> Vec<Value> {
    let lines = decode(&[&["--json"], options].concat(), stream).succeeds().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The numbers of `line N`, sorted, after checking that each of the 10,000 threads' are in order.
fn numbers(text: &str) -> Vec<usize> {
    let mut numbers: Vec<usize> =
        text.lines().map(|line| line.strip_prefix("line ").unwrap().parse().unwrap()).collect();
    numbers.sort_by_key(|number| number / 100);
    assert!(numbers.is_sorted_by(|a, b| a < b));
    numbers
}

#[test]
fn the_same_calls_give_the_same_text() {
    let (before, cells) = VALUES.split_at(VALUES.find("cells").unwrap());
    let expected =
        format!("{before}cells: float32[2, 2]\n[[1, 2],\n[3, 4]]\n{}", &cells[cells.find("evaluations").unwrap()..]);
    for options in [&[][..], &["-G"]] {
        let (outcome, stream) = record(options, "everything");
        assert_eq!((&outcome.stdout[..], decode(&[], &stream).succeeds().stdout), ("OK\n", expected.clone()));
    }
}

#[test]
fn a_million_lines_pass_through_64_kib() {
    let stream = record(&[], "waiting").1;
    let outcome = decode(&[], &stream).succeeds();
    assert!(outcome.stderr.is_empty() && numbers(&outcome.stdout).into_iter().eq(0..1_000_000));
    assert_eq!(stream.windows(5).filter(|window| window == b"%s%d\n").count(), 1, "the format is there once");
    let chosen = decode(&["--block", "39", "--thread", "249", "--prefix"], &stream).succeeds().stdout;
    assert_eq!(
        (chosen.lines().count(), chosen.lines().last()),
        (100, Some("[block (39,0,0) thread (249,0,0)] line 999999"))
    );
}

#[test]
fn what_is_dropped_is_counted() {
    // Nothing reads the pipe until the kernel has ended, so the ring does fill.
    let mut child = program(&[], "dropping", Path::new("/dev/stderr"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut count = String::new();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut count).unwrap();
    let outcome =
        decode(&[], &child.wait_with_output().unwrap().stderr).succeeds().says(&["dropped: the ring was full"]);
    let reported: usize =
        outcome.stderr.lines().map(|line| line.split(' ').nth(2).unwrap().parse::<usize>().unwrap()).sum();
    assert_eq!((numbers(&outcome.stdout).len() + reported, reported.to_string() + "\n"), (1_000_000, count));
}

#[test]
fn long_calls_tensors_and_oversized_records() {
    let (outcome, stream) = record(&[], "records");
    let outcome = outcome.says(&["another is open"]);
    assert!(outcome.stdout.starts_with("lanescope: a call this long needs an open lanescope::Ring\ntile[0, 0] = 1\n"));
    let folder = tempdir().unwrap();
    let [call, tensor, dropped] = &objects(&["--tensors", folder.path().to_str().unwrap()], &stream)[..] else {
        panic!()
    };
    assert_eq!(call["arguments"], json!((0..40).collect::<Vec<_>>()));
    assert_eq!(
        (&tensor["dtype"], &tensor["shape"], &tensor["values"][5]),
        (&json!("bfloat16"), &json!([2, 3]), &json!(6.5))
    );
    assert_eq!(
        (&dropped["count"], &dropped["text"]),
        (&json!(1), &json!("1 record was dropped: each was larger than the ring"))
    );
    let saved = npyz::NpyFile::new(fs::File::open(folder.path().join("0000-tile.npy")).unwrap()).unwrap();
    assert_eq!(saved.shape(), [2, 3]);
    assert_eq!(saved.into_vec::<f32>().unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.5]);
}

#[test]
fn an_assert_reaches_the_stream_although_the_program_exits() {
    let (outcome, stream) = record(&[], "failure");
    assert_eq!(outcome.stdout, "cudaErrorAssert\n");
    let [assertion] = &objects(&["--kind", "assert"], &stream)[..] else { panic!() };
    assert_eq!(assertion["thread"], json!([2, 0, 0]));
    assert!(assertion["text"].as_str().unwrap().ends_with("failed (2 vs 2): at (2, 0, 0)\n"));
    assert_eq!(objects(&["--kind", "timestamp"], &stream).iter().filter(|stamp| stamp["label"] == "start").count(), 3);
}

#[test]
fn a_kernel_that_hangs_can_be_followed() {
    let folder = tempdir().unwrap();
    let stream = folder.path().join("stream.lsp");
    let mut follower = lanescope(["decode", "--follow"]).arg(&stream).stdout(Stdio::piped()).spawn().unwrap();
    let mut hanging = program(&[], "hanging", &stream).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "waiting");
    let so_far = decode(&[], &fs::read(&stream).unwrap()).fails().says(&["no end record"]);
    assert_eq!(so_far.stdout, "waiting\n");
    hanging.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["released"]);
    assert!(hanging.wait().unwrap().success() && follower.wait().unwrap().success());
}

#[test]
fn a_stream_that_cannot_be_written_is_reported() {
    Outcome::of(&mut program(&[], "waiting", Path::new("/dev/full")))
        .succeeds()
        .says(&["the ring failed: No space left"]);
    Outcome::of(&mut program(&[], "waiting", Path::new("/missing/stream")))
        .fails()
        .says(&["cannot open /missing/stream"]);
}
