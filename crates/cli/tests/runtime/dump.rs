//! `--dump`.

use std::fs;

use crate::{HELLO, HELLO_ENDING, Outcome, lanescope};

#[test]
fn a_dump_has_ir_that_reads_back_and_says_how_the_kernel_ran() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = lanescope(["run", "--dump", "new/dump", HELLO]);
    command.current_dir(&folder).env("LANESCOPE_JIT", "always");
    assert!(Outcome::of(&mut command).succeeds().stdout.ends_with(HELLO_ENDING));

    let read = |extension: &str| {
        let mut paths = fs::read_dir(folder.path().join("new/dump")).unwrap().map(|entry| entry.unwrap().path());
        fs::read_to_string(paths.find(|path| path.to_str().unwrap().ends_with(extension)).expect(extension)).unwrap()
    };
    for text in [read(".input.ir"), read(".optimized.ir")] {
        assert_eq!(text.parse::<lanescope_ir::Kernel>().unwrap().to_string(), text);
    }
    assert!(read(".jit.txt").contains("of 2 blocks ran to their ends as machine code"));
}
