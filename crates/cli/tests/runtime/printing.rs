//! Device printf's place among the host's output, its order, and its volume.

use crate::{Outcome, scenario};

fn printed(options: &[&str], name: &str) -> String {
    Outcome::of(&mut scenario(options, "printing.cu", name)).succeeds().stdout
}

#[test]
fn output_appears_at_the_next_synchronisation_or_at_exit() {
    assert_eq!(printed(&[], "interleaved"), "host 1\nhost 2\ndevice 1 of 2.5\nhost 3\nOK\ndevice 2 of 2.5\n");
}

#[test]
fn a_blocking_launch_prints_before_it_returns() {
    let outcome = Outcome::of(scenario(&[], "printing.cu", "interleaved").env("CUDA_LAUNCH_BLOCKING", "1"));
    assert_eq!(outcome.succeeds().stdout, "host 1\ndevice 1 of 2.5\nhost 2\nhost 3\ndevice 2 of 2.5\nOK\n");
}

#[test]
fn blocks_print_in_order_on_any_number_of_threads() {
    let lines = (0..64).flat_map(|block| (0..3).map(move |line| format!("{block} {line} 0\n")));
    let expected = lines.collect::<String>() + "OK\n";
    for threads in ["1", "2", "7"] {
        assert_eq!(printed(&["--threads", threads], "ordered"), expected);
    }
}

#[test]
fn a_million_lines_arrive_whole_in_bounded_memory() {
    let text = printed(&[], "flood");
    let mut lines = [[0; 250]; 2];
    for line in text.strip_suffix("OK\n").unwrap().lines() {
        let numbers: Vec<usize> = line.split(' ').map(|number| number.parse().unwrap()).collect();
        let [block, line, thread] = numbers[..] else { panic!("a torn line: {line}") };
        assert_eq!(lines[block][thread], line);
        lines[block][thread] += 1;
    }
    assert_eq!(lines, [[2000; 250]; 2]);
}

#[test]
fn filters_choose_threads_and_a_prefix_names_them() {
    assert_eq!(
        printed(&["--block", "1", "--block", "3-9", "--thread", "0,1"], "rows"),
        "row 1: 1\nnext\nrow 1: 3\nnext\nOK\n"
    );
    assert_eq!(printed(&["--kind", "assert"], "rows"), "OK\n");
    let [first, second] = [0, 1].map(|y| format!("[block (2,0,0) thread (0,{y},0)] "));
    assert_eq!(
        printed(&["--prefix", "--block", "2", "--thread", "0"], "rows"),
        format!("{first}row 0: 2\n{first}next\nOK\n")
    );
    let both = printed(&["--prefix", "--block", "2"], "rows");
    assert!(both.starts_with(&format!("{first}row 0:\n{second}row 1:\n{first} 2\n")), "{both}");
}

#[test]
fn a_format_that_fails_on_a_gpu_gets_one_warning_for_each_call_site() {
    for build in ["--nvcc=-O3", "-G"] {
        let outcome = Outcome::of(&mut scenario(&[build], "printing.cu", "hazards")).succeeds();
        assert_eq!(outcome.stderr.matches("lanescope: warning").count(), 6, "{}", outcome.stderr);
        assert_eq!(outcome.stdout.matches("111111112222222233333333444444445\n").count(), 8);
        let expected = [
            ("number 2 is missing", "few %d"),
            ("number 1", "narrow"),
            ("number 1", "none"),
            ("argument 1 has 64 bits, and the format reads 32", "wide"),
            ("argument 1 has 32 bits, and the format reads 64", "paired"),
            ("33 arguments", "EIGHT"),
        ];
        // Whichever block comes to a call first gives its warning.
        for (headline, line) in expected {
            let mut warnings = outcome.stderr.split("lanescope: warning");
            assert!(warnings.any(|text| text.contains(headline) && text.contains(line)), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_launch_that_would_overflow_the_buffer_gets_one_warning() {
    let outcome = Outcome::of(&mut scenario(&[], "printing.cu", "overflow")).succeeds();
    let outcome = outcome.says(&["within the limit", "more than the 4096 bytes", "kernel: count(int), grid (2,1,1)"]);
    assert_eq!((outcome.stderr.matches("lanescope: warning").count(), outcome.stdout.lines().count()), (1, 2801));
}
