//! Compares our verdicts on generated instructions with those of ptxas's front end.
//!
//! `PTXAS` names the program, `SEED` the samples and `BATCHES` how many modules are tried for each header.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use crate::samples::{Generator, module_around};
use crate::{Module, Target, Version};

const BATCH: usize = 250;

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

static PTXAS: LazyLock<String> = LazyLock::new(|| std::env::var("PTXAS").unwrap_or("ptxas".into()));

/// The first error on each line. One that names no line is given line 0.
fn ptxas(text: &str, target: &str) -> BTreeMap<usize, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.ptx"), text).unwrap();
    let arch = if Target::parse(target).unwrap().sm < 75 { "sm_75" } else { target };
    let output =
        Command::new(&*PTXAS).args(["-arch", arch, "k.ptx"]).current_dir(&folder).output().expect("ptxas runs");
    let located = |line: &str| {
        let (place, message) = line.split_once("error   : ").or_else(|| line.split_once("fatal   : "))?;
        let number = place.split_once("line ").and_then(|(_, rest)| rest.split(';').next()?.parse().ok());
        Some((number.unwrap_or(0), message.to_owned()))
    };
    String::from_utf8_lossy(&output.stderr).lines().rev().filter_map(located).collect()
}

/// What ptxas says against each instruction. A syntax error stops it, so it is run again on those that follow.
fn verdicts(header: &str, target: &str, instructions: &[String]) -> Vec<Option<String>> {
    let (mut verdicts, mut batch) = (Vec::new(), instructions);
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

#[test]
#[ignore = "needs ptxas"]
fn verdicts_agree_with_ptxas() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let mut generator = Generator::new(setting("SEED", 1));
    let (mut total, mut accepted, mut differing) = (0, 0, 0);
    let mut kinds: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (version, target) in HEADERS {
        if !ptxas(&format!(".version {version}\n.target {target}\n"), target).is_empty() {
            assert!(Version::parse(version) > Version::parse("8.8"), "this ptxas is too old");
            println!("left out: this ptxas does not take PTX {version} for {target}");
            continue;
        }
        let header = format!(".version {version}\n.target {target}\n.address_size 64");
        generator.header = (Version::parse(version), Target::parse(target));
        for _ in 0..setting("BATCHES", 4) {
            let sample =
                |index| if index % 2 == 0 { (generator.legal(), "unchanged") } else { generator.nearly_legal() };
            let samples: Vec<_> = (0..BATCH).map(sample).collect();
            let lines: Vec<_> = samples.iter().map(|(sample, _)| sample.to_string()).collect();
            let (text, first) = module_around(&header, &lines);
            let ours: BTreeMap<_, _> =
                Module::parse(text).check().into_iter().map(|error| (error.line as usize, error.message)).collect();
            for (index, theirs) in verdicts(&header, target, &lines).iter().enumerate() {
                total += 1;
                accepted += usize::from(theirs.is_none());
                let (refuser, reason) = match (ours.get(&(first + index)), theirs) {
                    (Some(reason), None) => ("only lanescope refuses", reason),
                    (None, Some(reason)) => ("only ptxas refuses", reason),
                    _ => continue,
                };
                differing += 1;
                let (sample, change) = &samples[index];
                let example = format!("{version} {target}, {change}: {} -- {reason}", lines[index]);
                kinds.entry((refuser, sample.opcode.name())).or_default().push(example);
            }
        }
    }
    for ((refuser, opcode), examples) in &kinds {
        println!("{refuser}: {opcode}, {} times", examples.len());
        examples.iter().take(setting("EXAMPLES", 2) as usize).for_each(|example| println!("    {example}"));
    }
    let agreement = 100.0 - 100.0 * differing as f64 / total as f64;
    println!("{agreement:.2}% agreement: {differing} of {total} differ; ptxas accepts {accepted}");
    assert!(agreement >= 99.0);
}
