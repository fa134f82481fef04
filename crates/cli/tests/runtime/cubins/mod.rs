//! `disasm`, `asm` and `cuasm`, with nvcc's tools as the judges. nvdisasm and cuobjdump come from `scripts/test`.

mod commands;
mod edits;
mod mistakes;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lanescope_cuasm::{Options, Severity};
use lanescope_cubin::elf::Cubin;
use tempfile::{NamedTempFile, tempdir};

use crate::{Outcome, nvcc, tool};

const NOP: &str = "[B------:R-:W-:-:S01] NOP ;\n";

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtime/cubins").join(name)
}

fn compile(flags: &[&str]) -> Vec<u8> {
    let folder = tempdir().unwrap();
    let output = folder.path().join("out");
    Outcome::of(Command::new(nvcc()).args(flags).arg(file("kernels.cu")).arg("-o").arg(&output)).succeeds();
    fs::read(output).unwrap()
}

fn cubin(target: u32, flags: &[&str]) -> Vec<u8> {
    compile(&[&["-cubin", &format!("-arch=sm_{target}")], flags].concat())
}

/// What one of NVIDIA's tools prints for a file.
#[track_caller]
fn judge(name: &str, flags: &[&str], bytes: &[u8]) -> String {
    let input = NamedTempFile::new().unwrap();
    fs::write(&input, bytes).unwrap();
    let folder = tool("nvidia/cu13/bin");
    Outcome::of(Command::new(folder.join(name)).args(flags).arg(input.path()).env("PATH", &folder)).succeeds().stdout
}

fn disassemble(cubin: &[u8]) -> String {
    lanescope_cuasm::disassemble(&Cubin::read(cubin).unwrap(), |path| fs::read(path).ok())
}

/// The cubin if there is one, and the messages of at least some severity.
fn try_assemble(text: &str, options: Options, least: Severity) -> (Option<Vec<u8>>, String) {
    let assembly = lanescope_cuasm::assemble(text, options);
    let shown = assembly.diagnostics.iter().filter(|diagnostic| diagnostic.severity >= least);
    (assembly.cubin, shown.map(|diagnostic| diagnostic.render("k.cuasm", text).to_string()).collect())
}

#[track_caller]
fn assemble(text: &str) -> Vec<u8> {
    let (cubin, messages) = try_assemble(text, Options::default(), Severity::Warning);
    assert_eq!(messages, "");
    cubin.unwrap()
}

/// Without fingerprints all code counts as edited, and so is checked.
#[track_caller]
fn assert_no_warnings(text: &str) {
    assemble(&text.replace("\t.fingerprint", "\t// .fingerprint"));
}

/// The instructions of a listing, ours or nvdisasm's, without spaces, notes, and the names of labels.
fn instructions(listing: &str) -> Vec<String> {
    let lines = listing
        .lines()
        .filter(|line| !line.starts_with("//"))
        .filter_map(|line| line.split_once("*/")?.1.split_once(';'));
    let instruction = |(text, _): (&str, &str)| {
        let text = text.split("(*").next().unwrap().replace(' ', "");
        let mut parts = text.split(".L_");
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |text, part| text + part.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_'))
    };
    lines.filter(|(text, _)| !text.trim_start().starts_with('.')).map(instruction).collect()
}

/// Puts `new` before the first instruction of a function.
fn at_start_of(function: &str, text: &str, new: &str) -> String {
    let label = format!("\n{function}: /*0000*/\n");
    assert!(text.contains(&label));
    text.replacen(&label, &format!("{label}{new}"), 1)
}

#[test]
fn every_target_comes_back_whole_and_reads_as_nvdisasm_prints_it() {
    for target in [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121] {
        let cubin = cubin(target, &[]);
        let text = disassemble(&cubin);
        assert!(assemble(&text) == cubin, "sm_{target}");
        assert_no_warnings(&text);
        assert_eq!(instructions(&text), instructions(&judge("nvdisasm", &["-c"], &cubin)), "sm_{target}");
        assert!(text.contains("\t.string \"é %f\\n\"\n") && text.contains("// twice(int)\n"), "{text}");
    }
}

#[test]
fn debug_and_relocatable_cubins_come_back_whole() {
    for (target, flag) in
        [80, 120].into_iter().flat_map(|target| ["-G", "-lineinfo", "-rdc=true"].map(|it| (target, it)))
    {
        let cubin = cubin(target, &[flag]);
        let text = disassemble(&cubin);
        assert!(assemble(&text) == cubin, "sm_{target} {flag}");
        assert_no_warnings(&text);
        assert_eq!(text.contains("// kernels.cu:19  int sum = values[threadIdx.x];\n"), flag != "-rdc=true");
        assert_eq!(text.contains("CALL.ABS.NOINC `(_Z"), flag == "-G");
    }
}

#[test]
fn a_cubin_without_the_calling_convention_keeps_its_target() {
    let folder = tempdir().unwrap();
    // A register at module scope makes ptxas turn the convention off.
    fs::write(folder.path().join("k.ptx"), ".version 2.1\n.target sm_20\n.reg .u32 r;\n.entry k() { mov.u32 r, 5; }")
        .unwrap();
    Outcome::of(Command::new(nvcc()).args(["-cubin", "-arch=sm_80", "k.ptx"]).current_dir(&folder)).succeeds();
    let cubin = fs::read(folder.path().join("k.cubin")).unwrap();
    let text = disassemble(&cubin);
    assert!(text.contains("A cubin for sm_80") && text.contains(" EXIT ;"), "{text}");
    assert!(assemble(&text) == cubin);
}

#[test]
fn the_ptx_of_an_image_says_whether_ptxas_was_told_not_to_fuse() {
    let is_fusable = |flags: &[&str]| {
        let ptx = lanescope_cubin::best_ptx(&compile(&[&["-arch=sm_80"], flags].concat()), 80).unwrap();
        ptx[0].contains("mul.f32")
    };
    assert!(is_fusable(&["-fatbin"]));
    assert!(!is_fusable(&["-fatbin", "-Xptxas", "--fmad=false"]));
    assert!(!is_fusable(&["-cubin", "-lineinfo", "-Xptxas", "-O0"]));
}

#[test]
fn text_as_editors_save_it_gives_the_same_cubin() {
    let cubin = cubin(80, &["-lineinfo"]);
    let text = disassemble(&cubin);
    let without_origins: String =
        text.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, rest)| rest)).collect();
    for text in [format!("\u{feff}{}", text.trim_end().replace('\n', " \r\n").replace('\t', "    ")), without_origins] {
        assert!(assemble(&text) == cubin);
    }
}

#[test]
fn a_damaged_cubin_is_refused_or_comes_back_as_it_was() {
    let originals = [cubin(80, &["-lineinfo"]), cubin(120, &["-rdc=true"])];
    lanescope_fuzzing::fuzz(60, |random| {
        let mut bytes = random.choice(&originals).unwrap().clone();
        let headers = Cubin::read(&bytes).unwrap().header.sections_offset as usize;
        for _ in 0..random.usize(1..20) {
            let start = if random.u8(..4) == 0 { headers } else { 0 };
            let at = random.usize(start..bytes.len());
            bytes[at] = [bytes[at] ^ 1 << random.u8(..8), random.u8(..)][random.usize(..2)];
        }
        assert!(Cubin::read(&bytes[..random.usize(..headers)]).is_err());
        let Ok(cubin) = Cubin::read(&bytes) else { return };
        let text = lanescope_cuasm::disassemble(&cubin, |_| None);
        let (again, messages) = try_assemble(&text, Options::default(), Severity::Note);
        let kept = || NamedTempFile::new().and_then(|file| fs::write(&file, &bytes).and(Ok(file.keep()?.1))).unwrap();
        assert!(again.as_ref() == Some(&bytes), "{} does not come back:\n{messages}", kept().display());
        // An edit may be refused, but must not crash.
        try_assemble(&text.replace("\t[B0", &format!("{NOP}\t[B0")), Options { allows_unproven: true }, Severity::Note);
    });
}

#[test]
fn a_stored_text_of_version_1_gives_its_cubin() {
    let text = include_str!("../../../../formats/cuasm/tests/version-1.cuasm");
    let (cubin, notes) = try_assemble(text, Options::default(), Severity::Note);
    let cubin = cubin.unwrap();
    // Its fingerprint was taken of the original's code, so an edit would have been noticed.
    assert_eq!((cubin.len(), notes), (5264, String::new()));
    assert!(judge("nvdisasm", &["-c"], &cubin).contains("0x1235"));
}
