//! Sums of numbers, labels and symbols.

use foldhash::HashMap;
use lanescope_cubin::elf::Symbol;

use crate::diagnostic::{Outcome, Problem};
use crate::names::{RELOCATIONS, Strings, is_in_label};
use crate::parse::text::{literal, number, string};
use crate::parse::{Label, Site};

pub struct Scope<'t> {
    pub labels: HashMap<&'t str, Label>,
    pub symbols: Vec<Symbol>,
    pub symbol_numbers: HashMap<String, u32>,
    /// The string table that holds the symbols' names.
    pub strings: Strings,
}

/// A parsed expression: a constant, with names added or subtracted.
///
/// `name@srel` and `index@(name)` go into the constant. What a bare name means depends on where the expression is.
#[derive(Default)]
pub struct Sum<'t> {
    number: u64,
    /// The bare names, each with whether it is subtracted.
    names: Vec<(&'t str, bool)>,
    pub is_descriptor: bool,
    /// The type of relocation that `fun@R_CUDA_...(name)` asks for.
    pub relocation: Option<u32>,
}

impl<'t> Sum<'t> {
    /// The name, if there is just one and it is added.
    pub fn only_name(&self) -> Option<&'t str> {
        if let [(name, false)] = self.names[..] { Some(name) } else { None }
    }
}

impl<'t> Scope<'t> {
    pub fn label(&self, name: &'t str) -> Outcome<'t, Label> {
        let missing = || Problem::new(name, format!("there is no label `{name}`")).among(self.labels.keys().copied());
        self.labels.get(name).copied().ok_or_else(missing)
    }

    pub fn symbol(&self, name: &'t str) -> Outcome<'t, u32> {
        let missing = || Problem::new(name, format!("there is no symbol or label `{name}`"));
        let known = self.symbol_numbers.keys().map(String::as_str).chain(self.labels.keys().copied());
        self.symbol_numbers.get(name).copied().ok_or_else(|| missing().among(known))
    }

    /// Parses the expression at `site`. `offset_of` gives a label's value.
    pub fn sum(&self, site: Site<'t>, offset_of: &dyn Fn(Label) -> u64) -> Outcome<'t, Sum<'t>> {
        // `signs` holds the sign in front of each open bracket. There is no recursion, so brackets can nest without
        // limit.
        let mut sum = Sum::default();
        let mut signs = vec![false];
        let mut is_negated = false;
        let mut wants_term = true;
        let mut rest = site.text.trim_ascii_start();
        while let Some(first) = rest.bytes().next() {
            let (name, after) = rest.split_at(rest.bytes().take_while(|&byte| is_in_label(byte)).count());
            let is_subtracted = is_negated != signs[signs.len() - 1];
            let (term, after) = match (first, wants_term) {
                (b'+' | b'-', _) => {
                    is_negated ^= first == b'-';
                    wants_term = true;
                    (None, &rest[1..])
                }
                (b'(', true) => {
                    signs.push(is_subtracted);
                    is_negated = false;
                    (None, &rest[1..])
                }
                (b')', false) if signs.len() > 1 => {
                    signs.pop();
                    (None, &rest[1..])
                }
                (_, true) if !name.is_empty() => {
                    let (term, after) = self.term(name, after, site, offset_of, &mut sum, is_subtracted)?;
                    is_negated = false;
                    wants_term = false;
                    (Some(term), after)
                }
                _ => {
                    return Err(Problem::new(
                        rest,
                        "an expression is a sum of numbers and names, and this is out of place",
                    ));
                }
            };
            sum.number =
                sum.number.wrapping_add(term.map_or(0, |term| if is_subtracted { term.wrapping_neg() } else { term }));
            rest = after.trim_ascii_start();
        }
        if wants_term || signs.len() > 1 { Err(Problem::new(rest, "the expression ends too soon")) } else { Ok(sum) }
    }

    /// The value of the term that starts with `name`, and what follows it. A bare name goes into `sum` instead.
    fn term(
        &self,
        name: &'t str,
        after: &'t str,
        site: Site<'t>,
        offset_of: &dyn Fn(Label) -> u64,
        sum: &mut Sum<'t>,
        is_subtracted: bool,
    ) -> Outcome<'t, (u64, &'t str)> {
        let argument = |opening| after.strip_prefix(opening).and_then(|rest: &'t str| rest.split_once(')'));
        if let Some((symbol, after)) = argument("@(").filter(|_| name == "index") {
            return Ok((self.symbol(symbol.trim_ascii())?.into(), after));
        }
        if let Some((text, after)) = argument("@(").filter(|_| name == "str_index") {
            let offset = self.strings.find(&string(text)?);
            return Ok((offset.ok_or_else(|| Problem::new(text, "this string is not in .strtab"))?, after));
        }
        if let Some((call, after)) = argument("@").filter(|_| name == "fun")
            && let Some((function, symbol)) = call.split_once('(')
        {
            sum.names.push((symbol.trim_ascii(), is_subtracted));
            sum.is_descriptor = function == "fdesc";
            sum.relocation =
                (!sum.is_descriptor).then(|| number(function, 32, &RELOCATIONS)).transpose()?.map(|kind| kind as u32);
            return Ok((0, after));
        }
        match after.strip_prefix("@srel") {
            Some(after) => Ok((offset_of(self.label(name)?), after)),
            None if name == "." => Ok((site.offset, after)),
            None if name.starts_with(|c: char| c.is_ascii_digit()) => {
                let number = literal(name).and_then(|number| u64::try_from(number).ok());
                Ok((number.ok_or_else(|| Problem::new(name, "this is not a number of at most 64 bits"))?, after))
            }
            None => {
                sum.names.push((name, is_subtracted));
                Ok((0, after))
            }
        }
    }

    /// Evaluates `sum`, taking each name as a label's offset in its section.
    pub fn total(&self, sum: &Sum<'t>, offset_of: &dyn Fn(Label) -> u64) -> Outcome<'t, u64> {
        sum.names.iter().try_fold(sum.number, |total, &(name, is_subtracted)| {
            let offset = offset_of(self.label(name)?);
            Ok(if is_subtracted { total.wrapping_sub(offset) } else { total.wrapping_add(offset) })
        })
    }

    pub fn number(&self, site: Site<'t>) -> Outcome<'t, u64> {
        self.total(&self.sum(site, &|label| label.offset)?, &|label| label.offset)
    }

    /// Resolves `sum` to a symbol and an addend. A label that is not a symbol is relative to a symbol at the start of
    /// its section.
    pub fn address(&self, sum: &Sum<'t>, at: &'t str) -> Outcome<'t, (u32, i64)> {
        let name = sum
            .only_name()
            .ok_or_else(|| Problem::new(at, "an address is one symbol, and perhaps an offset from it"))?;
        let Some(label) = self.labels.get(name).filter(|_| !self.symbol_numbers.contains_key(name)) else {
            return Ok((self.symbol(name)?, sum.number as i64));
        };
        let base =
            self.symbols.iter().rposition(|symbol| usize::from(symbol.section) == label.section && symbol.value == 0);
        let base = base.ok_or_else(|| {
            Problem::new(name, "this label's section has no symbol").help("declare one with `.symbol`")
        })?;
        Ok((base as u32, sum.number.wrapping_add(label.offset) as i64))
    }
}
