//! Tests that are files of IR. To add one, add a file.
//!
//! A file in `passes/` names its passes on its first line, as `; run: a b`, and its result is the snapshot beside it.
//! `INSTA_UPDATE=always` rewrites those. A file in `invalid/` has kernels between lines of `---`, each with the error
//! that the parser or the verifier must give, as `; error: text`.

use std::fs;

use lanescope_ir::{Function, Kernel, PASSES};

fn run_pass(name: &str, function: &mut Function) {
    match name {
        "eliminate_dead_code" => function.eliminate_dead_code(),
        "guard_async_mmas" => function.guard_async_mmas(),
        _ => PASSES.iter().find(|pass| pass.name == name).expect(name).run(function),
    }
}

#[test]
fn passes_give_the_expected_ir() {
    insta::glob!("passes/*.ir", |path| {
        let text = fs::read_to_string(path).unwrap();
        let mut kernel: Kernel = text.parse().unwrap();
        kernel.verify().unwrap();
        for pass in text.lines().next().unwrap().strip_prefix("; run:").unwrap().split_whitespace() {
            kernel.functions.iter_mut().for_each(|function| run_pass(pass, function));
            kernel.verify().unwrap();
        }
        let printed = kernel.to_string();
        assert_eq!(printed.parse::<Kernel>().unwrap().to_string(), printed);
        insta::with_settings!({ snapshot_path => "passes", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("after", printed);
        });
    });
}

#[test]
fn malformed_ir_is_rejected() {
    insta::glob!("invalid/*.ir", |path| {
        for text in fs::read_to_string(path).unwrap().split("---\n") {
            let expected = text.lines().find_map(|line| line.split_once("; error: ")).unwrap().1;
            let error = text.parse::<Kernel>().map(|kernel| kernel.verify().expect_err(text).to_string());
            assert_eq!(error.unwrap_or_else(|error| error.to_string()), expected);
        }
    });
}

#[test]
fn damaged_text_is_refused_or_reads_back() {
    let original = include_str!("passes/saxpy.ir");
    let words: Vec<&str> = original.split_inclusive([' ', '.', '\n']).collect();
    let mut accepted = 0;
    lanescope_fuzzing::fuzz(2000, |random| {
        let mut damaged = words.clone();
        for _ in 0..random.usize(1..3) {
            damaged[random.usize(..words.len())] = words[random.usize(..words.len())];
        }
        if let Ok(kernel) = damaged.concat().parse::<Kernel>()
            && kernel.verify().is_ok()
        {
            let printed = kernel.to_string();
            assert_eq!(printed.parse::<Kernel>().unwrap().to_string(), printed);
            accepted += 1;
        }
    });
    assert!(accepted > 20, "{accepted}");
}
