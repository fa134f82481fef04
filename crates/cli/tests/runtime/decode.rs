//! `decode` on a stored stream, and on wrong input.

use crate::{Outcome, decode, lanescope};

/// Written by the first release's ring. Every later release must read it.
const VERSION_1: &[u8] = include_bytes!("header/version-1.lsp");

#[test]
fn a_stream_of_version_1_opens() {
    let expected = format!("{:?}\ntile: bfloat16[2, 3]\n[[1, 2, 3],\n[4, 5, 6.5]]\n", (0..40).collect::<Vec<_>>());
    let outcome = decode(&[], VERSION_1).succeeds().says(&["1 record was dropped"]);
    assert!(
        outcome.stdout.starts_with(&expected) && outcome.stdout.ends_with("(2 vs 2): at (2, 0, 0)\n"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn wrong_input_and_wrong_options_are_named() {
    decode(&[], b"").fails().says(&["damaged at byte 0", "before its header"]);
    decode(&[], b"hello").fails().says(&["neither a lanescope stream nor an Ascend debug area", "--format amd"]);
    decode(&["--format", "lanescope"], b"hello").fails().says(&["not the start of a lanescope stream"]);
    decode(&["--format", "ascend"], VERSION_1).fails().says(&["has the mark 0xae86"]);
    decode(&["--format", "amd", "--thread", "0"], b"").fails().says(&["name no block or thread"]);
    decode(&["--format", "amd", "--code-object", "Cargo.toml"], b"").fails().says(&["no uncompressed AMD code object"]);
    Outcome::of(&mut lanescope(["decode", "missing.lsp"])).fails().says(&["cannot read missing.lsp"]);
}
