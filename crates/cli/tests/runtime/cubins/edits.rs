//! What follows an edit, as NVIDIA's tools see it.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use lanescope_cuasm::{Options, Severity};
use lanescope_cubin::elf::Cubin;

use super::{NOP, assemble, at_start_of, cubin, disassemble, instructions, judge, try_assemble};
use crate::{Outcome, nvcc};

/// Every instruction gets a NOP after it, so every offset in the code must double.
fn spread(text: &str) -> String {
    text.lines().flat_map(|line| [line, "\n", if line.starts_with("\t[B") { NOP } else { "" }]).collect()
}

fn sections(cubin: &[u8]) -> HashMap<String, Vec<u8>> {
    let cubin = Cubin::read(cubin).unwrap();
    cubin.sections.iter().map(|it| (String::from_utf8_lossy(cubin.section_name(it)).into(), it.data.clone())).collect()
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// nvdisasm's listing with its labels and source lines, less the NOPs, addresses and immediates.
fn outline(cubin: &[u8]) -> Vec<String> {
    let listing = judge("nvdisasm", &["-c", "-g"], cubin);
    let lines = listing.lines().map(|line| line.split_once("*/").map_or(line, |(_, text)| text).trim());
    lines.filter(|line| !line.starts_with("NOP")).map(|line| line.split("0x").next().unwrap().to_owned()).collect()
}

/// The offsets that cuobjdump lists under attributes of this name.
fn listed(cubin: &[u8], attribute: &str) -> Vec<u32> {
    let dump = judge("cuobjdump", &["-elf"], cubin);
    let sections = dump.split("\n.nv.info.").skip(1).map(|rest| rest.split("\n.").next().unwrap());
    let entries = sections.flat_map(|section| section.split(attribute).skip(1));
    let values = entries.map(|entry| entry.split("Value:").nth(1).unwrap().lines().next().unwrap());
    values.flat_map(str::split_whitespace).map(|word| u32::from_str_radix(&word[2..], 16).unwrap()).collect()
}

fn doubled(offsets: &[u32]) -> Vec<u32> {
    assert!(!offsets.is_empty());
    offsets.iter().map(|offset| 2 * offset).collect()
}

#[test]
fn jump_tables_pointers_and_attributes_follow() {
    for target in [75, 80, 90, 120] {
        let before = cubin(target, &["-lineinfo"]);
        let after = assemble(&spread(&disassemble(&before)));
        assert_eq!(outline(&after), outline(&before));
        let (old, new) = (sections(&before), sections(&after));
        let table = ".nv.constant2.interpret";
        assert_eq!(words(&new[table]), doubled(&words(&old[table])));
        let is_moved = |(old, new): &(u32, u32)| old != new;
        let pointers = [".nv.global.init", ".nv.constant2.dispatch"].into_iter().filter(|name| old.contains_key(*name));
        let (was, is): (Vec<_>, Vec<_>) =
            pointers.flat_map(|name| words(&old[name]).into_iter().zip(words(&new[name]))).filter(is_moved).unzip();
        assert_eq!((is, was.len()), (doubled(&was), 2));
        for attribute in ["EXIT_INSTR_OFFSETS", "SYSCALL_OFFSETS", "INT_WARP_WIDE_INSTR_OFFSETS"] {
            assert_eq!(listed(&after, attribute), doubled(&listed(&before, attribute)), "{attribute}");
        }
    }
}

#[test]
fn return_addresses_and_jump_bases_follow() {
    for target in [75, 80, 90, 120] {
        let listing = judge("nvdisasm", &["-c"], &assemble(&spread(&disassemble(&cubin(target, &[])))));
        let (mut checked, mut recent) = (0, String::new());
        for (address, text) in listing.lines().filter_map(|line| line.trim().strip_prefix("/*")?.split_once("*/")) {
            let address = u32::from_str_radix(address, 16).unwrap();
            recent += text;
            if text.contains("BRX") {
                assert!(text.contains(&format!("-{:#x}", address + 16)), "{text}");
            } else if text.contains("CALL.REL") || text.contains("CALL") && target < 90 {
                assert!(
                    std::mem::take(&mut recent).contains(&format!(", {:#x} ;", address + 16)),
                    "sm_{target}: {address:x}"
                );
                checked += 1;
            }
        }
        assert!(checked >= 2);
    }
}

#[test]
fn taking_an_insertion_out_again_restores_the_debug_information() {
    for (target, flag) in [(80, "-G"), (90, "-G"), (80, "-rdc=true")] {
        let before = cubin(target, &[flag]);
        let after = assemble(&spread(&disassemble(&before)));
        assert_eq!(outline(&after), outline(&before));
        let (old, new) = (sections(&before), sections(&after));
        assert_ne!(new[".debug_frame"], old[".debug_frame"]);

        let text = disassemble(&after);
        let mut count = 0;
        let is_kept = |line: &&str| {
            count += usize::from(line.starts_with("\t[B"));
            !line.starts_with("\t[B") || count % 2 == 1
        };
        let again =
            sections(&assemble(&text.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect::<String>()));
        // A line table says the same in other bytes.
        for (name, data) in old.iter().filter(|(name, _)| !name.contains("debug_line")) {
            assert!(again[name] == *data, "sm_{target} {flag}: {name}");
        }
    }
}

#[test]
fn a_label_keeps_its_place_when_the_lines_after_it_swap() {
    let before = cubin(80, &[]);
    let text = disassemble(&before);
    let target = text.split("// to ").nth(1).unwrap().split([',', '\n']).next().unwrap();
    let mut lines: Vec<_> = text.lines().collect();
    let label = lines.iter().position(|line| line.starts_with(&format!("{target}:"))).unwrap();
    lines.swap(label + 1, label + 2);
    let after = try_assemble(&lines.join("\n"), Options::default(), Severity::Error).0.unwrap();
    assert_eq!(sections(&after)[".nv.constant2.interpret"], sections(&before)[".nv.constant2.interpret"]);
}

#[test]
fn a_changed_constant_gives_the_recompiled_code_and_survives_linking() {
    let folder = tempfile::tempdir().unwrap();
    for target in [80, 120] {
        let edited = assemble(&disassemble(&cubin(target, &["-rdc=true"])).replace("0x1235", "0x4321"));
        assert_eq!(
            sections(&edited)[".text.scale"],
            sections(&cubin(target, &["-rdc=true", "-DFACTOR=0x4321"]))[".text.scale"]
        );
        fs::write(folder.path().join("edited.cubin"), edited).unwrap();
        let mut link = Command::new(nvcc().with_file_name("nvlink"));
        Outcome::of(
            link.args([&format!("-arch=sm_{target}"), "edited.cubin", "-o", "linked.cubin"]).current_dir(&folder),
        )
        .succeeds();
        let linked = fs::read(folder.path().join("linked.cubin")).unwrap();
        assert!(judge("nvdisasm", &["-c"], &linked).contains("0x4321"));
        assert!(assemble(&disassemble(&linked)) == linked);
    }
}

#[test]
fn counts_of_registers_and_barriers_go_up() {
    for target in [80, 120] {
        let new = "[B------:R-:W-:-:S01] LDS.128 R88, [R0] ;\n[B------:R-:W-:-:S05] BAR.SYNC.DEFER_BLOCKING 0x3 ;\n";
        let (cubin, notes) = try_assemble(
            &at_start_of("scale", &disassemble(&cubin(target, &[])), new),
            Options::default(),
            Severity::Note,
        );
        assert!(notes.contains(" to 94 for this") && notes.contains("barriers goes up to 4"), "{notes}");
        assert_eq!(notes.contains("second copy"), target == 120);
        assert!(judge("cuobjdump", &["-res-usage"], &cubin.unwrap()).contains("Function scale:\n  REG:94 "));
    }
}

#[test]
fn the_manuals_example_adds_a_call_of_printf() {
    let page = include_str!("../../../../../docs/guide/cubins.md");
    let manual = page.split("## Adding a call of printf").nth(1).unwrap();
    let [symbols, data, call] = [1, 3, 5].map(|index| manual.split("```\n").nth(index).unwrap());
    let text = at_start_of("scale", &disassemble(&cubin(90, &["-rdc=true"])), call);
    let last_symbol = text.rfind("\t.symbol").and_then(|at| Some(at + text[at..].find('\n')? + 1)).unwrap();
    // These kernels have `vprintf` already.
    let symbols: String =
        symbols.lines().filter(|line| !line.contains("vprintf")).flat_map(|line| [line, "\n"]).collect();
    let edited = assemble(
        &[
            &text[..last_symbol],
            &symbols,
            &text[last_symbol..],
            &data.replace(".nv.global.init", ".nv.global.init.more"),
        ]
        .concat(),
    );
    let listing = judge("nvdisasm", &[], &edited);
    assert!(
        instructions(&listing).windows(2).any(|pair| pair == ["MOVR4,32@lo(greeting)", "MOVR5,32@hi(greeting)"]),
        "{listing}"
    );
    assert!(listing.contains("0x68, 0x69, 0x0a, 0x00") && listed(&edited, "SYSCALL_OFFSETS").contains(&0x60));
}
