//! All the forms that have been learned, and their text as a table.
//!
//! A table only grows. A stored `.cuasm` leaves out the bits that its form supplies, so it assembles to the same code
//! only while that form stays as it is, and stays before all others that fit the text.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_sass::{Field, Kind, OPCODE_BITS};

use crate::form::{Form, Lesson, context};
use crate::switches::Switch;

/// The part of an opcode that does not say where the operands come from.
pub const OPERATION_BITS: u128 = 0x1ff;

#[derive(Default)]
pub struct Book(BTreeMap<String, Family>);

#[derive(Default)]
struct Family {
    /// The lines of the table that is being extended.
    kept_switches: Vec<String>,
    kept_forms: String,
    /// The words of those forms, and of the new ones that a compiler wrote.
    examples: Vec<Example>,
    forms: Vec<Form>,
    order: BTreeSet<(u8, String, String)>,
}

/// A form's word.
#[derive(Clone, Copy)]
pub struct Example {
    pub base: u128,
    /// The bits that change nothing in its text.
    pub free: u128,
    commas: usize,
}

impl Example {
    fn new(shape: &str, base: u128, free: u128) -> Self {
        Example { base, free, commas: shape.matches(',').count() }
    }

    /// Reads what follows the `f` of a form's line.
    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.split(' ');
        let shape = parts.next()?;
        let mut hex = || u128::from_str_radix(parts.next()?, 16).ok();
        Some(Example::new(shape, hex()?, hex()?))
    }
}

impl Form {
    /// The bits that tell it from other forms, and their values.
    fn identity(&self) -> (u128, u128) {
        let varying = self.fields.iter().chain(self.switches.iter().map(|switch| &switch.bits));
        let fixed = !varying.fold(self.free, |mask, field| mask | field.mask());
        (fixed, self.base & fixed)
    }
}

impl Book {
    /// Starts from the text of a table, which may be empty.
    pub fn extending(table: &str) -> Option<Self> {
        let mut book = Book::default();
        for source in table.split("\n= ").skip(1) {
            let mut lines = source.lines();
            let family = book.0.entry(lines.next()?.split(' ').next()?.to_owned()).or_default();
            for line in lines {
                match line.strip_prefix("f ") {
                    Some(form) => {
                        family.examples.push(Example::parse(form)?);
                        family.kept_forms += &format!("{line}\n");
                    }
                    None => family.kept_switches.push(format!("{line}\n")),
                }
            }
        }
        Some(book)
    }

    pub fn examples(&self) -> impl Iterator<Item = Example> {
        self.0.values().flat_map(|family| family.examples.iter().copied())
    }

    pub fn add(&mut self, Lesson { mut form, order, .. }: Lesson) {
        let family = self.0.entry(form.mnemonic.clone()).or_default();
        family.order.extend(order);
        let new = Example::new(&form.shape, form.base, form.free);
        // The bits that do not show are likely to be as in the most similar form that a compiler wrote.
        let siblings = family.examples.iter().filter(|old| (old.base ^ new.base) & OPERATION_BITS == 0);
        let nearest = siblings.min_by_key(|old| (old.commas.abs_diff(new.commas), (old.free ^ new.free).count_ones()));
        if form.is_real {
            family.examples.push(new);
        } else if let Some(sibling) = nearest {
            form.base |= sibling.base & sibling.free & form.free;
        }
        let allows =
            |old: &Form| old.switches.iter().all(|it| it.options[it.bits.gather(form.base) as usize].is_some());
        if !family.forms.iter().any(|old| old.identity() == form.identity() && allows(old)) {
            family.forms.push(form);
        }
    }

    pub fn new_forms(&self) -> usize {
        self.0.values().map(|family| family.forms.len()).sum()
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|(mnemonic, family)| family.text(mnemonic)).collect()
    }
}

fn field_text(field: &Field) -> String {
    let name = Kind::ALL.iter().find(|(_, kind)| *kind == field.kind).map_or("", |(name, _)| name);
    let runs = field.runs.iter().map(|run| {
        format!("{}+{}{}", run.from, run.length, if run.to == 0 { String::new() } else { format!("@{}", run.to) })
    });
    let inverted = if field.inverted == 0 { String::new() } else { format!("^{:x}", field.inverted) };
    format!("{name}{}{inverted}", runs.collect::<Vec<_>>().join(","))
}

fn switch_text(switch: &Switch, shape: &str, ranks: &BTreeMap<(u8, &str), usize>) -> String {
    let word = |(gap, text): &(u8, String)| {
        let rank = ranks.get(&(context(shape.as_bytes(), *gap), text)).unwrap_or(&0);
        if *gap == 0 { format!("{rank}:{text}") } else { format!("{gap}/{rank}:{text}") }
    };
    let options = switch
        .options
        .iter()
        .map(|option| option.as_ref().map_or("?".into(), |words| words.iter().map(word).collect::<Vec<_>>().join(" ")));
    format!("s {} {}\n", field_text(&switch.bits), options.collect::<Vec<_>>().join(";"))
}

impl Family {
    fn text(&self, mnemonic: &str) -> String {
        let bases = self.examples.iter().map(|example| example.base).chain(self.forms.iter().map(|form| form.base));
        let opcodes: BTreeSet<_> = bases.map(|base| base & OPCODE_BITS).collect();
        let opcodes: String = opcodes.iter().map(|opcode| format!(" {opcode:x}")).collect();
        let mut switches = self.kept_switches.clone();
        let mut forms = self.kept_forms.clone();
        let ranks = self.ranks();
        for form in &self.forms {
            let guard = if form.has_uniform_guard { 'Q' } else { 'P' };
            forms += &format!("f {} {:x} {:x} {guard}", form.shape, form.base, form.free);
            forms.extend(form.fields.iter().map(|field| format!(" {}", field_text(field))));
            forms += " /";
            for text in form.switches.iter().map(|switch| switch_text(switch, &form.shape, &ranks)) {
                let number = switches.iter().position(|other| *other == text).unwrap_or(switches.len());
                switches.extend((number == switches.len()).then_some(text));
                forms += &format!(" {number}");
            }
            forms += "\n";
        }
        format!("= {mnemonic}{opcodes}\n{}{forms}", switches.concat())
    }

    /// A word's rank is the number of words that were only ever seen before it, directly or not.
    fn ranks(&self) -> BTreeMap<(u8, &str), usize> {
        let mut earlier = BTreeMap::<(u8, &str), Vec<(u8, &str)>>::new();
        for (context, first, second) in &self.order {
            earlier.entry((*context, second)).or_default().push((*context, first));
        }
        let before = |word| {
            let mut found = BTreeSet::new();
            let mut pending = vec![word];
            while let Some(later) = pending.pop() {
                pending.extend(earlier.get(&later).into_iter().flatten().filter(|&&first| found.insert(first)));
            }
            found
        };
        let all: BTreeMap<_, _> = earlier.keys().map(|&word| (word, before(word))).collect();
        let rank = |word| all[word].iter().filter(|other| all.get(*other).is_none_or(|it| !it.contains(word))).count();
        all.keys().map(|word| (*word, rank(word))).collect()
    }
}
