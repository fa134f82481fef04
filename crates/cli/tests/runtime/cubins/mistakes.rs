//! What the assembler says of a text that is wrong.

use lanescope_cuasm::{Options, Severity};

use super::{NOP, at_start_of, cubin, disassemble, try_assemble};

#[test]
fn a_mistake_is_shown_at_its_column_with_what_would_do() {
    let text = disassemble(&cubin(80, &[]));
    for (line, column, pieces) in [
        ("FADD.FTX R0, R1, R2 ;", 5, &["takes no `.FTX`", "the nearest are .FTZ"][..]),
        ("FADD.RM.RP R0, R1, R2 ;", 5, &["no combination `.RM.RP`"]),
        ("MOV R300, R1 ;", 5, &["R0 to R254, and RZ"]),
        ("MOV R253, R1 ;", 1, &["R252"]),
        ("LDS R0, [R1+0x1000000] ;", 13, &["from -0x800000 to 0x7fffff"]),
        ("MOV R0, 0x100000000 ;", 9, &["from 0x0 to 0xffffffff"]),
        ("MOV R0, 1.0 ;", 9, &["takes an integer", "0x3f800000"]),
        ("DADD R0, R2, 0.1 ;", 14, &["low 32 bits"]),
        ("BRA `(scalr) ;", 7, &["no symbol or label `scalr`", "the nearest is `scale`"]),
        ("BRA `(report) ;", 5, &["must be a label in this section"]),
        ("FFMAA R0, R1, R2, R3 ;", 1, &["no instruction `FFMAA`", "the nearest are FFMA"]),
        ("FFMA R0, R1, R2 ;", 6, &["does not take these operands", "a valid form is `FFMA"]),
        ("@UP0 EXIT ;", 1, &["a predicate such as P0"]),
        ("EXIT", 5, &["semicolon"]),
        ("EXIT ; EXIT ;", 8, &["after the semicolon"]),
    ] {
        let text = at_start_of("scale", &text, &format!("[B------:R-:W-:-:S01] {line}\n"));
        let number = text.lines().position(|it| it.starts_with("[B")).unwrap() + 1;
        let (cubin, messages) = try_assemble(&text, Options::default(), Severity::Error);
        assert!(
            cubin.is_none() && messages.starts_with(&format!("k.cuasm:{number}:{}: error", column + 22)),
            "{messages}"
        );
        assert!(pieces.iter().all(|piece| messages.contains(piece)), "{messages}");
    }
}

#[test]
fn a_text_for_an_old_target_gets_one_error_that_names_the_target() {
    let text = include_str!("foreign.cuasm").replace("0x4b054b", "0x320532").replace("[B", "[R---:B");
    let (cubin, messages) = try_assemble(&text, Options::default(), Severity::Error);
    assert!(cubin.is_none() && messages.contains("error: unsupported target sm_50"), "{messages}");
    assert_eq!(messages.matches("error").count(), 1, "{messages}");
}

#[test]
fn colour_codes_are_named() {
    let text = include_str!("foreign.cuasm").replace(".section", "\x1b[1m.section\x1b[0m");
    assert!(try_assemble(&text, Options::default(), Severity::Error).1.contains("a terminal's colour codes"));
}

#[test]
fn a_missing_wait_or_descriptor_is_a_warning() {
    let text = disassemble(&cubin(80, &[]));
    let load = "[B------:R-:W2:-:S01] LDG.E.64 R4, [R2.64] ;\n[B-1----:R-:W-:-:S01] FADD R0, R0, R5 ;\n";
    let (cubin, messages) = try_assemble(&at_start_of("scale", &text, load), Options::default(), Severity::Warning);
    assert!(cubin.is_some() && messages.contains("names no memory descriptor"), "{messages}");
    assert!(messages.contains(":36: warning: R5 is read without a wait for scoreboard 2"), "{messages}");
}

#[test]
fn warnings_reach_the_targets_of_a_jump_table() {
    let text = disassemble(&cubin(80, &[]));
    let target = text.split("// to ").nth(1).unwrap().split([',', '\n']).next().unwrap();
    let label = text.lines().find(|line| line.starts_with(&format!("{target}:"))).unwrap();
    let edited = text.replace(label, &format!("{label}\n[B------:R-:W-:-:S05] FADD R100, R101, RZ ;"));
    let (_, messages) = try_assemble(&edited, Options::default(), Severity::Warning);
    assert!(messages.contains("R101 is read, but never written"), "{messages}");
}

#[test]
fn what_cannot_be_proven_is_refused_unless_allowed() {
    let text = disassemble(&cubin(80, &[]));
    let table = text.split(".section \".nv.constant2.interpret\"").nth(1).unwrap().split("\t.byte").nth(1).unwrap();
    for (from, to, complaint) in [
        ("/*0010*/ S2R", "/*0010*/ .inst 0x1 ; //", "unknown instruction"),
        (&table[..6], " 0x01,", "table was not found"),
        ("MOV R20, ", "IADD3 R20, RZ, 0x0, RZ ; //", "return address"),
        ("*/ ", "- */ ", "no instruction has an origin"),
        ("\t.attribute EIATTR_LANGUAGE", "\t.attribute 0xf0", "may hold offsets"),
    ] {
        let edited = text.replace(from, to).replace("\t[B0", &format!("{NOP}\t[B0"));
        let (cubin, messages) = try_assemble(&edited, Options::default(), Severity::Error);
        assert!(
            cubin.is_none() && messages.contains(complaint) && messages.contains("--allow-unproven"),
            "{complaint}: {messages}"
        );
        let (cubin, messages) = try_assemble(&edited, Options { allows_unproven: true }, Severity::Warning);
        assert!(cubin.is_some() && messages.contains(complaint), "{messages}");
    }
}

#[test]
fn damaged_text_gives_a_cubin_or_an_error() {
    let text = disassemble(&cubin(80, &["-lineinfo"]));
    let pieces =
        ["", "0", "ffffffffffffffff", "(", "\"", "\\", ",", "é", "-", ":", "/*", ";", "`(", ".align 4096", "@srel"];
    lanescope_fuzzing::fuzz(60, |random| {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        for _ in 0..random.usize(1..4) {
            let [at, other] = [(); 2].map(|()| random.usize(..lines.len()));
            let cut = lines[at].char_indices().map(|(cut, _)| cut).nth(random.usize(..60)).unwrap_or(lines[at].len());
            match random.u8(..4) {
                0 => lines.swap(at, other),
                1 => lines[at] = lines[other].clone(),
                _ => lines[at].insert_str(cut, pieces[random.usize(..pieces.len())]),
            }
        }
        let (cubin, errors) = try_assemble(&lines.join("\n"), Options::default(), Severity::Error);
        assert_eq!(cubin.is_some(), errors.is_empty());
    });
    let deep = at_start_of(
        "scale",
        &text,
        &format!("[B------:R-:W-:-:S01] BRA `{}scale{} ;\n", "(".repeat(100_000), ")".repeat(100_000)),
    );
    assert!(try_assemble(&deep, Options::default(), Severity::Error).0.is_some());
}

#[test]
fn tables_that_are_misused_give_an_error_or_a_cubin() {
    let text = disassemble(&cubin(80, &[]));
    let errors = |text: &str| try_assemble(text, Options { allows_unproven: true }, Severity::Error).1;
    let relocated = text.replacen("\t.symbol ", "\t.reloc 0, 1, 1\n\t.symbol ", 1);
    assert!(errors(&relocated).contains("something other than symbols"));
    let own = "\t.section \".debug_mine\"\n\t.__section_type SHT_PROGBITS\n\t.dword scale\n\t.__segment ";
    assert_eq!(errors(&at_start_of("scale", &text, NOP).replacen("\t.__segment ", own, 1)), "");

    let mut file = cubin(80, &[]);
    let read = lanescope_cubin::elf::Cubin::read(&file).unwrap();
    let table = read.symbol_table().unwrap();
    file[read.header.sections_offset as usize + 64 * table + 40] = table as u8;
    assert!(
        lanescope_cubin::elf::Cubin::read(&file)
            .is_err_and(|error| error.to_string().contains("not in a string table"))
    );
}
