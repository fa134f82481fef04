//! The tables of encodings, as `lanescope-sass-learn` writes them. A mnemonic's part is parsed when it is first needed.
//!
//! ```text
//! = MNEMONIC OPCODE...                      its low 12 bits, in hexadecimal
//! s BITS WORDS;WORDS;?...                   a switch: the words for each value of some bits, or `?` if it is illegal
//! f SHAPE BASE FREE GUARD FIELD... / SWITCH...
//! ```
//!
//! A form is an example word, and the bits in which others may differ from it: those of its fields, of its switches,
//! which are given by number, and the free ones, which change nothing that nvdisasm prints. GUARD is `P` or `Q`, as in
//! a shape. A field is a [kind](Kind::ALL), runs of `FROM+LENGTH@TO`, and perhaps `^INVERTED`. A word is
//! `GAP/RANK:TEXT`, or in gap 0 just `RANK:TEXT`. The words of one gap are printed in the order of their ranks, and
//! then of their switches.

use std::sync::OnceLock;

use foldhash::{HashMap, HashMapExt};

use crate::{CONTROL_BITS, Field, GUARD_BITS, Kind, OPCODE_BITS, Run};

macro_rules! targets {
    ($($file:literal: $($number:literal)*,)*) => {
        const SOURCES: &[(&[u32], &str)] = &[$((&[$($number),*], include_str!(concat!("../tables/sm_", $file, ".table")))),*];
    };
}

targets! {
    75: 75,
    80: 80,
    86: 86 87 88,
    89: 89,
    90: 90,
    100: 100 101 103 110,
    120: 120 121,
}

pub struct Table {
    /// Each mnemonic, with its part of the table's text and the family that is parsed from it on demand.
    sources: Vec<(&'static str, &'static str, OnceLock<Family>)>,
    by_name: HashMap<&'static str, usize>,
    by_opcode: Vec<Vec<usize>>,
    /// For each opcode, the answer of `may_be_relative`.
    pub(crate) relative: Vec<OnceLock<bool>>,
}

/// The forms of one mnemonic.
#[derive(Default)]
pub(crate) struct Family {
    pub mnemonic: &'static str,
    pub words: Vec<&'static str>,
    pub word_numbers: HashMap<&'static str, u16>,
    pub switches: Vec<Switch>,
    /// The forms, with those that compilers use first.
    pub forms: Vec<Form>,
    /// The indices of the forms, sorted so that the one with the most fixed bits is first.
    pub by_strictness: Vec<usize>,
}

/// A gap, and the number of a word in its family.
pub(crate) type Token = (u8, u16);

pub(crate) struct Switch {
    pub bits: Field,
    /// For each value of `bits`, its words as indices into `vocabulary`, or `None` if the value is illegal.
    pub options: Vec<Option<Vec<usize>>>,
    /// The words that the switch can print, each with its rank.
    pub vocabulary: Vec<(Token, u16)>,
}

pub struct Form {
    pub shape: &'static [u8],
    /// The field of each atom.
    pub fields: Vec<Field>,
    pub(crate) base: u128,
    pub(crate) fixed: u128,
    pub(crate) has_uniform_guard: bool,
    pub(crate) switches: Vec<usize>,
}

impl Table {
    pub fn of(target: u32) -> Option<&'static Table> {
        static TABLES: [OnceLock<Table>; SOURCES.len()] = [const { OnceLock::new() }; SOURCES.len()];
        let index = SOURCES.iter().position(|(targets, _)| targets.contains(&target))?;
        Some(TABLES[index].get_or_init(|| Table::new(SOURCES[index].1)))
    }

    pub fn new(text: &'static str) -> Self {
        let by_opcode = vec![Vec::new(); 1 << 12];
        let relative = vec![OnceLock::new(); 1 << 12];
        let mut table = Table { sources: Vec::new(), by_name: HashMap::new(), by_opcode, relative };
        for (index, source) in text.split("\n= ").skip(1).enumerate() {
            let mut heading = source.lines().next().unwrap_or_default().split(' ');
            let mnemonic = heading.next().unwrap_or_default();
            heading.filter_map(hex).for_each(|opcode| table.by_opcode[opcode as usize].push(index));
            table.by_name.insert(mnemonic, index);
            table.sources.push((mnemonic, source, OnceLock::new()));
        }
        table
    }

    pub fn mnemonics(&self) -> impl Iterator<Item = &'static str> {
        self.sources.iter().map(|(mnemonic, ..)| *mnemonic)
    }

    fn family(&self, index: usize) -> &Family {
        let (mnemonic, source, family) = &self.sources[index];
        family.get_or_init(|| Family::parse(mnemonic, source).expect("the tests read every table"))
    }

    pub(crate) fn named(&self, mnemonic: &str) -> Option<&Family> {
        self.by_name.get(mnemonic).map(|&index| self.family(index))
    }

    pub(crate) fn families_of(&self, word: u128) -> impl Iterator<Item = &Family> {
        self.by_opcode[(word & OPCODE_BITS) as usize].iter().map(|&index| self.family(index))
    }
}

fn hex(digits: &str) -> Option<u128> {
    u128::from_str_radix(digits, 16).ok()
}

fn field(text: &str) -> Option<Field> {
    let (name, rest) = text.split_at_checked(1)?;
    let (runs, inverted) = rest.split_once('^').unwrap_or((rest, "0"));
    let run = |text: &str| {
        let (from, rest) = text.split_once('+')?;
        let (length, to) = rest.split_once('@').unwrap_or((rest, "0"));
        Some(Run { from: from.parse().ok()?, to: to.parse().ok()?, length: length.parse().ok()? })
    };
    Some(Field {
        kind: Kind::ALL.iter().find(|(known, _)| *known == name)?.1,
        runs: runs.split_terminator(',').map(run).collect::<Option<_>>()?,
        inverted: hex(inverted)? as u64,
    })
}

impl Family {
    fn parse(mnemonic: &'static str, source: &'static str) -> Option<Self> {
        let mut family = Family { mnemonic, ..Family::default() };
        for line in source.lines().skip(1) {
            match line.split_at_checked(2)? {
                ("s ", switch) => family.add_switch(switch)?,
                (_, form) => family.forms.push(family.form(form)?),
            }
        }
        family.by_strictness = (0..family.forms.len()).collect();
        family.by_strictness.sort_by_key(|&index| family.forms[index].fixed.count_zeros());
        Some(family)
    }

    fn add_switch(&mut self, line: &'static str) -> Option<()> {
        let (bits, options) = line.split_once(' ').unwrap_or((line, ""));
        let mut vocabulary = Vec::new();
        let mut place_of = |word: &'static str| {
            let (numbers, text) = word.split_once(':')?;
            let (gap, rank) = numbers.split_once('/').unwrap_or(("0", numbers));
            let number = *self.word_numbers.entry(text).or_insert_with(|| {
                self.words.push(text);
                self.words.len() as u16 - 1
            });
            let entry = ((gap.parse().ok()?, number), rank.parse().ok()?);
            let place = vocabulary.iter().position(|known| *known == entry).unwrap_or(vocabulary.len());
            vocabulary.extend((place == vocabulary.len()).then_some(entry));
            Some(place)
        };
        let options = options.split(';').map(|words| words.split_whitespace().map(&mut place_of).collect()).collect();
        self.switches.push(Switch { bits: field(bits)?, options, vocabulary });
        Some(())
    }

    fn form(&self, line: &'static str) -> Option<Form> {
        let (parts, switches) = line.split_once('/')?;
        let mut parts = parts.trim_end().split(' ');
        let shape = parts.next()?;
        let base = hex(parts.next()?)?;
        let free = hex(parts.next()?)?;
        let guard = parts.next()?;
        let fields: Vec<_> = parts.map(field).collect::<Option<_>>()?;
        let switches: Vec<usize> =
            switches.split_whitespace().map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let varying = fields.iter().chain(switches.iter().map(|&index| &self.switches[index].bits));
        let fixed = !varying.fold(free | GUARD_BITS | CONTROL_BITS, |mask, field| mask | field.mask());
        Some(Form { shape: shape.as_bytes(), fields, base, fixed, has_uniform_guard: guard == "Q", switches })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Syntax;

    /// This also reads every line of every table.
    #[test]
    fn random_words_of_every_form_encode_to_the_same_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for (targets, _) in SOURCES {
            let table = Table::of(targets[0]).unwrap();
            for form in (0..table.sources.len()).flat_map(|index| &table.family(index).forms) {
                let sparse = [(); 4].map(|()| random.u128(..) & random.u128(..) & !form.fixed);
                for word in sparse.into_iter().chain([0]).map(|change| form.base ^ change) {
                    let Some(text) = table.decode(word, 0x100).map(|decoded| decoded.syntax.to_string()) else {
                        assert_ne!(word, form.base);
                        continue;
                    };
                    let again = table.encode(&Syntax::parse(&text).unwrap(), 0x100).expect(&text).word;
                    assert_eq!(table.decode(again, 0x100).unwrap().syntax.to_string(), text, "sm_{}", targets[0]);
                }
            }
        }
    }
}
