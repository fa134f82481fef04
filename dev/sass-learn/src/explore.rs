//! Chooses the words to learn from: those that the table so far does not explain.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use lanescope_sass::{OPCODE_BITS, Table};

use crate::book::{Book, OPERATION_BITS};
use crate::form::{self, UNGUARDED, UNIFORM_BIT};
use crate::oracle::{Oracle, with_plain_control};

/// Some opcodes have more combinations than are worth a table. These are the most lessons for one shape of one opcode.
const MAX_REAL_LESSONS: usize = 12;
const MAX_INVENTED_LESSONS: usize = 4;

pub struct Explorer {
    pub oracle: Oracle,
    pub book: Book,
    lessons: BTreeMap<Outline, usize>,
    tried: BTreeSet<u128>,
    neighbours: Vec<u128>,
}

/// An opcode, a mnemonic and a shape.
type Outline = (u128, String, Vec<u8>);

/// What nvdisasm says of a word, if the table says something else.
pub fn disagreement<'a>(oracle: &'a Oracle, table: &Table, word: u128) -> Option<crate::oracle::Answer<'a>> {
    let answer = oracle.ask(word).ok().flatten()?;
    let ours = table.decode(word, answer.address).map(|decoded| decoded.syntax.to_string());
    (ours != Some(answer.syntax.to_string())).then_some(answer)
}

/// Every opcode, on backgrounds that make most of them legal.
fn sweep() -> impl Iterator<Item = u128> {
    let predicates = 0x1ff << 81;
    let uniform = 1 << 91;
    let size = 4 << 73;
    let chosen =
        [0, predicates, size, 1 << 72 | size | 1 << 84 | 1 << 90, 0xf << 72 | 7 << 81 | 1 << 84, 1 << 79 | 1 << 75];
    let mut random = fastrand::Rng::with_seed(1);
    let sparse: Vec<_> = (0..3).map(|_| random.u128(..) & random.u128(..) & 0x7ffff << 72).collect();
    let backgrounds = chosen.into_iter().chain(sparse).flat_map(move |background| [background, background | uniform]);
    backgrounds.flat_map(|background| (0..=OPCODE_BITS).map(move |opcode| background | 7 << 12 | opcode))
}

/// Each operation that `book` lacks, with the modifiers of each that it has. Many are legal only with certain types.
fn transplants(book: &Book) -> Vec<u128> {
    const MODIFIER_BITS: u128 = 0x7ffff << 72;
    /// The operands are registers, uniform registers, or a register and an immediate.
    const SOURCES: [u128; 3] = [0x200, 0x200 | 1 << UNIFORM_BIT, 0x800];
    let known: BTreeSet<_> = book.examples().map(|it| it.base & OPERATION_BITS).collect();
    let modifiers: BTreeSet<_> = book.examples().map(|it| it.base & MODIFIER_BITS).collect();
    let missing = (0..=OPERATION_BITS).filter(|operation| !known.contains(operation));
    let opcodes = missing.flat_map(|operation| SOURCES.map(|source| UNGUARDED | source | operation));
    opcodes.flat_map(|opcode| modifiers.iter().map(move |modifiers| opcode | modifiers)).collect()
}

impl Explorer {
    pub fn new(oracle: Oracle, book: Book) -> Self {
        let relatives = book.examples().flat_map(|example| form::relatives(example.base, example.free));
        let neighbours = relatives.map(with_plain_control).collect();
        Explorer { oracle, book, lessons: BTreeMap::new(), tried: BTreeSet::new(), neighbours }
    }

    /// Learns from words that compilers wrote, and gives those that it needed.
    pub fn study(&mut self, words: &[u128]) -> Result<Vec<u128>> {
        let mut open = words.to_vec();
        let mut needed = BTreeSet::<u128>::new();
        while let chosen @ [_, ..] = &self.wave(&mut open, true)?[..] {
            needed.extend(chosen);
        }
        Ok(words.iter().copied().filter(|word| needed.remove(word)).collect())
    }

    /// Learns what else there is, beside the forms so far and at every other opcode.
    pub fn roam(&mut self) -> Result<()> {
        let mut open = Vec::new();
        for start in [Vec::new(), sweep().collect(), transplants(&self.book)] {
            open.extend(start.into_iter().map(with_plain_control));
            loop {
                open.append(&mut self.neighbours);
                if self.wave(&mut open, false)?.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Learns from the first unexplained word of each outline, and gives those words. Explained ones leave `open`.
    fn wave(&mut self, open: &mut Vec<u128>, is_real: bool) -> Result<Vec<u128>> {
        self.oracle.complete(open, |oracle, &word| oracle.ask(word).map(drop))?;
        let table = Table::new(format!("\n{}", self.book.text()).leak());
        let limit = if is_real { MAX_REAL_LESSONS } else { MAX_INVENTED_LESSONS };
        let mut chosen = Vec::new();
        let mut outlines = BTreeSet::new();
        open.retain(|&word| {
            let Some(answer) = disagreement(&self.oracle, &table, word) else { return false };
            let outline = (word & OPCODE_BITS, answer.syntax.mnemonic.to_owned(), answer.syntax.shape);
            let count = self.lessons.entry(outline.clone()).or_default();
            if *count >= limit || self.tried.contains(&word) {
                return false;
            }
            if outlines.insert(outline) {
                *count += 1;
                self.tried.insert(word);
                chosen.push(word);
            }
            true
        });
        for mut lesson in
            self.oracle.complete(&chosen, |oracle, &word| form::learn(oracle, word, is_real))?.into_iter().flatten()
        {
            self.neighbours.append(&mut lesson.neighbours);
            self.book.add(lesson);
        }
        eprintln!("{} lessons, {} new forms, {} probes", chosen.len(), self.book.new_forms(), self.oracle.probes());
        Ok(chosen)
    }
}
