//! Keeps `docs/reference/coverage.md` true, by translating samples of every form in the instruction table.
//!
//! With `UPDATE=1` it rewrites the page.

use std::collections::{BTreeSet, HashSet};
use std::{env, fs};

use lanescope_lower::Module;
use lanescope_ptx::Opcode;
use lanescope_ptx::samples::{Generator, Sample, module_around};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/reference/coverage.md");
const INTRODUCTION: &str = "# Instruction coverage

`UPDATE=1 cargo test -p lanescope-lower --test coverage` writes this page from the instruction table of PTX 9.4. A form is one
pattern of modifiers and operands, and samples with each of its modifiers are translated. A thread that reaches what does not run
stops the kernel, with a message that names it.
";

/// The samples of each form, and whether each runs.
fn try_forms(opcode: Opcode) -> Vec<Vec<(Sample, bool)>> {
    let forms = Generator::new(1).cover(opcode);
    let lines: Vec<String> = forms.iter().flatten().map(Sample::to_string).collect();
    let (text, first) = module_around(".version 9.4\n.target sm_90\n.address_size 64", &lines);
    // A guard keeps what follows a trap within reach.
    let guarded = text.lines().zip(1..).map(|(line, at)| match (first..first + lines.len()).contains(&at) {
        true => format!("@%pred_0 {line}\n"),
        false => format!("{line}\n"),
    });
    let module = Module::parse(guarded.collect()).unwrap_or_else(|error| panic!("{error}"));
    let unsupported = module.unsupported("kernel").unwrap_or_else(|error| panic!("{error}"));
    let unsupported: HashSet<usize> = unsupported.iter().map(|it| it.line as usize).collect();
    let mut runs = (first..).map(|line| !unsupported.contains(&line));
    forms.into_iter().map(|samples| samples.into_iter().zip(&mut runs).collect()).collect()
}

/// The modifiers that never run, and a sample of each form that fails without any of those.
fn gaps(forms: &[Vec<(Sample, bool)>]) -> String {
    let words = |runs| -> BTreeSet<String> {
        forms
            .iter()
            .flatten()
            .filter(|it| it.1 == runs)
            .flat_map(|it| it.0.modifiers.iter().map(ToString::to_string))
            .collect()
    };
    let never = &words(false) - &words(true);
    let is_unexplained =
        |(sample, runs): &&(Sample, bool)| !runs && sample.modifiers.iter().all(|it| !never.contains(&it.to_string()));
    let examples = forms.iter().filter_map(|samples| samples.iter().find(is_unexplained));
    let examples: BTreeSet<String> =
        examples.map(|(sample, _)| sample.to_string().split(' ').take(1).collect()).collect();
    let list = |words: &BTreeSet<String>| words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(" ");
    let parts = [("any with", never), ("some like", examples)].into_iter().filter(|(_, words)| !words.is_empty());
    parts.map(|(title, words)| format!("{title} {}", list(&words))).collect::<Vec<_>>().join("; ")
}

#[test]
fn the_page_says_what_runs() {
    let mut whole = Vec::new();
    let mut partial = String::new();
    let mut none = Vec::new();
    for &opcode in Opcode::ALL {
        let forms = try_forms(opcode);
        let name = format!("`{}`", opcode.name());
        let running = forms.iter().filter(|samples| samples.iter().any(|it| it.1)).count();
        if forms.iter().flatten().all(|it| it.1) {
            whole.push(name);
        } else if running > 0 {
            partial += &format!("| {name} | {running} of {} | {} |\n", forms.len(), gaps(&forms));
        } else {
            none.push(name);
        }
    }
    let [whole, none] =
        [whole, none].map(|names| names.chunks(6).map(|line| line.join(" ") + "\n").collect::<String>());
    let page = format!(
        "{INTRODUCTION}\n## Every form runs\n\n{whole}\n## Some forms run\n\n\
         | Instruction | Forms that run | What does not |\n|---|--:|---|\n{partial}\n## No form runs\n\n{none}"
    );
    if env::var_os("UPDATE").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page, "{PAGE} is out of date: run this test with UPDATE=1");
}
