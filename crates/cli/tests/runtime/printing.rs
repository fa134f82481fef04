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
