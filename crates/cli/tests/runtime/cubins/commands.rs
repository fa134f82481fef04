//! The command lines, and the files that they touch.

use std::fs;
use std::process::Command;

use tempfile::tempdir;

use super::{NOP, assemble, compile, cubin, file, instructions, judge};
use crate::{Outcome, lanescope};

#[test]
fn cuasm_takes_cuassemblers_command_line() {
    let folder = tempdir().unwrap();
    let cuasm =
        |words: &[&str]| Outcome::of(Command::new(env!("CARGO_BIN_EXE_cuasm")).args(words).current_dir(&folder));
    let read = |name| fs::read(folder.path().join(name)).unwrap();
    fs::write(folder.path().join("é a.cubin"), cubin(86, &[])).unwrap();
    cuasm(&["é a.cubin"]).succeeds();
    cuasm(&["é a.cuasm", "-o", "b.cubin", "-v", "-f", "log"]).succeeds().says(&["wrote"]);
    assert!(read("b.cubin") == read("é a.cubin") && read("log").starts_with(b"wrote"));
    cuasm(&["log"]).fails().says(&["--bin2asm"]);
    cuasm(&["--bin2asm", "b.cubin", "log", "-q"]).succeeds();
    assert!(read("log") == read("é a.cuasm") && read("log~").starts_with(b"wrote"));
}

#[test]
fn cuassemblers_own_form_is_read_and_can_be_edited() {
    let text = fs::read_to_string(file("foreign.cuasm")).unwrap();
    let listing = judge("nvdisasm", &[], &assemble(&text));
    assert_eq!(instructions(&listing), instructions(&text));
    let edited = judge("nvdisasm", &[], &assemble(&text.replacen("      [B", &format!("{NOP}      [B"), 1)));
    assert!(listing.contains("MOV R20, 0x30 ;") && edited.contains("MOV R20, 0x40 ;"), "{edited}");
    assert!(listing.contains(".word\t0x00000030") && edited.contains(".word\t0x00000040"), "{edited}");
}

#[test]
fn a_failure_names_its_cause_and_leaves_the_output_alone() {
    let folder = tempdir().unwrap();
    let run = |words: [&str; 2]| Outcome::of(lanescope(words).args(["-o", "out"]).current_dir(&folder)).fails();
    let whole = cubin(80, &[]);
    let files: [(_, &[u8]); 4] =
        [("out", b"old"), ("cut", &whole[..500]), ("later", b".cuasm_version 2"), ("latin", b"// \xe9")];
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    run(["disasm", "cut"]).says(&["cannot disassemble cut", "it ends before its section headers"]);
    run(["disasm", "later"]).says(&["is not a cubin, and holds none"]);
    run(["asm", "later"]).says(&["later:1:16: error", "needs a later lanescope"]);
    run(["asm", "latin"]).says(&["not UTF-8"]);
    run(["asm", "cut"]).says(&["a cubin already"]);
    assert_eq!(fs::read(folder.path().join("out")).unwrap(), b"old");
}

#[test]
fn an_edited_cubin_goes_back_into_its_executable() {
    for compression in ["-Xfatbin=-compress=false", "-Xfatbin=-compress-all"] {
        let folder = tempdir().unwrap();
        let run = |words: &[&str]| Outcome::of(lanescope(words).current_dir(&folder));
        let targets = ["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_120,code=sm_120"];
        fs::write(folder.path().join("app"), compile(&[targets[0], targets[1], compression])).unwrap();
        let list = run(&["disasm", "app"]).succeeds().stdout;
        let number = list.lines().find(|line| line.contains("sm_80") && line.contains("convert")).unwrap()[..3].trim();
        run(&["disasm", "app", "-o", "k.cuasm"]).fails().says(&["choose one of these with --cubin", "sm_120"]);
        let text = run(&["disasm", "app", "--cubin", number]).succeeds().stdout;
        let edited = text.replace("0x1235", "0x4321").replace("\t[B0", &format!("{NOP}\t[B0"));
        fs::write(folder.path().join("k.cuasm"), edited).unwrap();
        run(&["asm", "k.cuasm", "--into", "app", "-o", "patched"]).succeeds();
        let code = judge("cuobjdump", &["-sass", "-ptx"], &fs::read(folder.path().join("patched")).unwrap());
        assert_eq!([", 0x4321", ", 0x1235", ".entry scale"].map(|piece| code.matches(piece).count()), [1, 1, 1]);
    }
}
