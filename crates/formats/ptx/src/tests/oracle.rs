//! Compares our verdicts on generated instructions with those of ptxas's front end.
//!
//! They must differ exactly where `known-differences.txt` says. `UPDATE=1` rewrites that file. The ptxas is the one in
//! lanescope's cache, unless `PTXAS` names another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::samples::{Generator, module_around};
use crate::{Module, Target, Version};

const KNOWN_DIFFERENCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/known-differences.txt");
/// The number of instructions in a module. `BATCHES` such modules are tried for each header.
const BATCH: usize = 250;
const BATCHES: usize = 6;
/// The newest PTX that the cached ptxas takes. Headers beyond it are tried only with a ptxas that takes them.
const NEWEST_REQUIRED: Version = Version { major: 9, minor: 2 };

const HEADERS: [(&str, &str); 16] = [
    ("6.0", "sm_60"),
    ("6.5", "sm_75"),
    ("7.1", "sm_80"),
    ("7.8", "sm_89"),
    ("8.0", "sm_90a"),
    ("8.4", "sm_90"),
    ("8.6", "sm_100a"),
    ("8.8", "sm_100f"),
    ("9.0", "sm_110a"),
    ("9.2", "sm_120a"),
    ("9.3", "sm_103a"),
    ("9.4", "sm_80"),
    ("9.4", "sm_90a"),
    ("9.4", "sm_100a"),
    ("9.4", "sm_107a"),
    ("9.4", "sm_120f"),
];

/// Ends every batch. Its error shows that ptxas read that far, and stops it from generating code.
const SENTINEL: &str = "mov.b32 sentinel, 0;";

static PTXAS: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache"))).unwrap_or_default();
    let cache = path("LANESCOPE_CACHE").unwrap_or(caches.join("lanescope"));
    path("PTXAS").unwrap_or(cache.join("toolkit-13.2/nvidia/cu13/bin/ptxas"))
});

/// Runs ptxas, and returns the first error on each line. An error that names no line is given line 0.
fn ptxas(text: &str, target: &str) -> BTreeMap<usize, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.ptx"), text).unwrap();
    let arch = if Target::parse(target).unwrap().sm < 75 { "sm_75" } else { target };
    let output = Command::new(&*PTXAS).args(["-arch", arch, "k.ptx"]).current_dir(&folder).output();
    let output = output.unwrap_or_else(|error| {
        panic!("cannot run {}: {error}; run `lanescope doctor --fetch-toolkit` once", PTXAS.display())
    });
    let located = |line: &str| {
        let (place, message) = line.split_once("error   : ").or_else(|| line.split_once("fatal   : "))?;
        let number = place.split_once("line ").and_then(|(_, rest)| rest.split(';').next()?.parse().ok());
        Some((number.unwrap_or(0), message.to_owned()))
    };
    String::from_utf8_lossy(&output.stderr).lines().rev().filter_map(located).collect()
}

/// ptxas's error, if any, for each instruction. A syntax error stops ptxas, so it is run again on the rest.
fn verdicts(header: &str, target: &str, instructions: &[String]) -> Vec<Option<String>> {
    let mut verdicts = Vec::new();
    let mut batch = instructions;
    while !batch.is_empty() {
        let (text, first) = module_around(header, &[batch, &[SENTINEL.to_owned()]].concat());
        let mut errors = ptxas(&text, target).split_off(&first);
        match errors.last_key_value().map(|(last, _)| (last + 1 - first).min(batch.len())) {
            Some(read) => verdicts.extend((0..read).map(|index| errors.remove(&(first + index)))),
            None if batch.len() == 1 => verdicts.push(Some("ptxas crashed".into())),
            None => {
                batch = &batch[..batch.len() / 2];
                continue;
            }
        }
        batch = &instructions[verdicts.len()..];
    }
    verdicts
}

/// A line for each instruction of one batch that only lanescope or only ptxas refuses.
fn differences(version: &str, target: &str, first_seed: usize) -> Vec<String> {
    let header = format!(".version {version}\n.target {target}\n.address_size 64");
    // With a seed for each instruction, a change to one row of the table leaves the other samples as they were.
    let sample = |seed: usize| {
        let mut generator = Generator::new(seed as u64);
        generator.header = (Version::parse(version), Target::parse(target));
        if seed.is_multiple_of(2) { generator.legal() } else { generator.nearly_legal().0 }.to_string()
    };
    let instructions: Vec<_> = (first_seed..first_seed + BATCH).map(sample).collect();
    let (text, first_line) = module_around(&header, &instructions);
    let ours: BTreeMap<_, _> =
        Module::parse(text).check().into_iter().map(|error| (error.line as usize, error.message)).collect();
    let theirs = verdicts(&header, target, &instructions);
    let difference = |(index, instruction)| {
        let (refuser, reason) = match (ours.get(&(first_line + index)), &theirs[index]) {
            (Some(reason), None) => ("lanescope", reason),
            (None, Some(reason)) => ("ptxas", reason),
            _ => return None,
        };
        Some(format!("{refuser} refuses {instruction} ({version} {target}: {reason})"))
    };
    instructions.iter().enumerate().filter_map(difference).collect()
}

#[test]
fn verdicts_differ_from_those_of_ptxas_only_as_listed() {
    let mut found = BTreeSet::new();
    for (index, (version, target)) in HEADERS.into_iter().enumerate() {
        let complaints = ptxas(&format!(".version {version}\n.target {target}\n"), target);
        if !complaints.is_empty() {
            assert!(Version::parse(version) > Some(NEWEST_REQUIRED), "this ptxas is too old: {complaints:?}");
            continue;
        }
        found.extend((0..BATCHES).flat_map(|batch| differences(version, target, (index * BATCHES + batch) * BATCH)));
    }
    if env::var_os("UPDATE").is_some() {
        fs::write(KNOWN_DIFFERENCES, found.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let known: BTreeSet<_> = fs::read_to_string(KNOWN_DIFFERENCES).unwrap().lines().map(String::from).collect();
    let new: Vec<_> = found.difference(&known).collect();
    let gone: Vec<_> = known.difference(&found).collect();
    assert!(new.is_empty() && gone.is_empty(), "new differences: {new:#?}\nno longer found: {gone:#?}");
}
