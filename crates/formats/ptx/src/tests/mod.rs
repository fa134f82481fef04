//! Tests that draw their instructions from the table, which is private.

mod oracle;

use crate::isa::MAX_SLOTS;
use crate::samples::{Generator, module_around};
use crate::{Module, Opcode, format};

#[test]
fn every_row_is_well_formed() {
    for opcode in Opcode::ALL {
        assert!(!opcode.forms().is_empty(), "{opcode:?}");
        assert!(opcode.forms().iter().all(|form| form.slots.len() <= MAX_SLOTS), "{opcode:?}");
        assert_eq!(Opcode::from_name(opcode.name()), Some(*opcode));
    }
}

#[test]
fn every_form_gives_an_instruction_that_passes_the_check() {
    let mut generator = Generator::new(1);
    let forms = Opcode::ALL.iter().flat_map(|&opcode| opcode.forms().iter().map(move |form| (opcode, form)));
    let current = forms.filter(|(_, form)| form.requirements.iter().all(|requirement| !requirement.removed));
    let lines: Vec<_> = current.map(|(opcode, form)| generator.instance(opcode, form).to_string()).collect();
    // With no header, versions and targets are not checked.
    let module = Module::parse_fragment(module_around("", &lines).0);
    let problems: Vec<_> = module.check().iter().map(|problem| problem.render("", module.text()).to_string()).collect();
    assert!(problems.is_empty(), "{}", problems[..problems.len().min(20)].join("\n"));
}

#[test]
fn the_typed_form_prints_the_same_tokens_and_parses_back_to_itself() {
    let mut generator = Generator::new(2);
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    for _ in 0..3000 {
        let text = generator
            .nearly_legal()
            .0
            .to_string()
            .replace(',', " ,\t")
            .replace('.', " .")
            .replace("1 .5", "1.5")
            .replace("0 .5", "0.5");
        let first = Module::parse_fragment(&text);
        let instruction = first.instructions().next().unwrap_or_else(|| panic!("{text}: {first:?}"));
        let printed = instruction.to_string();
        assert_eq!(squeezed(&printed), squeezed(&text));
        assert_eq!(Module::parse_fragment(&printed).instructions().next(), Some(instruction));
        assert_eq!(format(&text), Ok(printed + "\n"));
    }
}
