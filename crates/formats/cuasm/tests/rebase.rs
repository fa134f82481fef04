//! Edits that move code, on a text that needs no toolkit.

use lanescope_cuasm::{Options, assemble, disassemble};
use lanescope_cubin::elf::Cubin;

const TEXT: &str = include_str!("version-1.cuasm");

/// Assembles `text`, and disassembles the result.
fn round_trip(text: &str) -> String {
    let assembly = assemble(text, Options::default());
    let file = assembly.cubin.unwrap_or_else(|| panic!("{:?}", assembly.diagnostics));
    disassemble(&Cubin::read(&file).unwrap(), |_| None)
}

#[test]
fn a_jump_table_record_keeps_its_second_word() {
    let record = |words| format!(".attribute EIATTR_INDIRECT_BRANCH_TARGETS, {words}");
    let text = TEXT.replace(".attribute EIATTR_LANGUAGE, 0x3", &record("0x10, 0x12345, 0x2, 0x20, 0x30"));
    let first = "[B------:R-:W-:-:S01] /*0000*/";
    let moved = round_trip(&text.replace(first, &format!("[B------:R-:W-:-:S01] NOP ;\n{first}")));
    assert!(moved.contains(&record("0x20, 0x12345, 0x2, 0x30, 0x40")), "{moved}");
}
