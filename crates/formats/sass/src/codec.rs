//! Decodes instruction words to syntax, and encodes syntax to words.

use crate::table::{Family, Switch, Token};
use crate::{Atom, Field, Form, GUARD_BITS, Guard, Kind, Mistake, OPCODE_BITS, Syntax, Table, Word, advice};

const SHOWS_DESCRIPTOR: u128 = 1 << 101;
const ALWAYS: Guard = Guard { predicate: 7, is_negated: false, is_uniform: false };

pub struct Decoded<'t> {
    pub syntax: Syntax<'static>,
    pub form: &'t Form,
}

pub struct Encoded<'t> {
    /// The instruction word, with its control bits zero.
    pub word: u128,
    pub form: &'t Form,
}

/// Why a form does not match some syntax. Later variants are nearer misses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mismatch {
    /// The index of a word that the form does not have.
    Word(usize),
    /// The number of a switch that has no such combination of words.
    Switch(usize),
    Guard,
    /// The index of an atom that is out of range.
    Atom(usize),
}

impl Table {
    /// Decodes `word`. `address` is the instruction's offset in its section. Bits that nvdisasm does not show are not
    /// in the syntax.
    pub fn decode(&self, word: u128, address: u64) -> Option<Decoded<'_>> {
        self.families_of(word).find_map(|family| {
            let forms = family.by_strictness.iter().map(|&index| &family.forms[index]);
            forms.filter(|form| (word ^ form.base) & form.fixed == 0).find_map(|form| family.read(form, word, address))
        })
    }

    /// Encodes `syntax` at `address`. Bits that the syntax leaves open get the values that compilers give them.
    pub fn encode(&self, syntax: &Syntax, address: u64) -> Result<Encoded<'_>, Mistake> {
        let family = self.named(syntax.mnemonic).ok_or_else(|| advice::unknown_mnemonic(self, syntax))?;
        let number = |word: &Word| family.word_numbers.get(word.text).copied().unwrap_or(u16::MAX);
        let tokens: Vec<Token> = syntax.words.iter().map(|word| (word.gap, number(word))).collect();
        let mut nearest = None::<(Mismatch, &Form)>;
        for form in family.forms.iter().filter(|form| form.shape == syntax.shape) {
            match family.write(form, syntax, &tokens, address) {
                Ok(word) => return Ok(Encoded { word, form }),
                Err(mismatch) => nearest = nearest.filter(|(other, _)| *other >= mismatch).or(Some((mismatch, form))),
            }
        }
        Err(advice::explain(family, syntax, nearest))
    }

    /// The field that holds a memory descriptor's register, if `shown` omits it. From sm_80 to sm_89, nvdisasm shows
    /// that register only if bit 101 is set, which it never is.
    pub fn hidden_descriptor(&self, word: u128, shown: &Syntax) -> Option<&Field> {
        if !shown.shape.contains(&b'[') || shown.has("desc") || shown.has("c") {
            return None;
        }
        let Decoded { syntax, form } = self.decode(word | SHOWS_DESCRIPTOR, 0)?;
        let gap = syntax.words.iter().find(|word| word.text == "desc")?.gap;
        form.fields.get(syntax.letters().position(|(_, position)| position == usize::from(gap) + 1)?)
    }

    /// Whether a word that cannot be decoded might hold a distance to other code.
    pub fn may_be_relative(&self, word: u128) -> bool {
        *self.relative[(word & OPCODE_BITS) as usize].get_or_init(|| {
            let forms = self.families_of(word).flat_map(|family| &family.forms);
            let mut forms = forms.filter(|form| (form.base ^ word) & OPCODE_BITS == 0).peekable();
            forms.peek().is_none() || forms.any(|form| form.fields.iter().any(|field| field.kind == Kind::Relative))
        })
    }
}

impl Family {
    pub(crate) fn read<'t>(&self, form: &'t Form, word: u128, address: u64) -> Option<Decoded<'t>> {
        let mut words = Vec::with_capacity(8);
        for switch in form.switches.iter().map(|&index| &self.switches[index]) {
            // Until the words are sorted, `at` holds each one's rank.
            words.extend(switch.options[switch.bits.gather(word) as usize].as_ref()?.iter().map(|&place| {
                let ((gap, number), rank) = switch.vocabulary[place];
                Word { gap, text: self.words[usize::from(number)], at: rank.into() }
            }));
        }
        words.sort_by_key(|word| (word.gap, !word.is_suffix(), word.at));
        let guard = Guard { predicate: (word >> 12 & 7) as u8, is_negated: word >> 15 & 1 == 1, is_uniform: false };
        let syntax = Syntax {
            guard: (guard != ALWAYS).then_some(Guard { is_uniform: form.has_uniform_guard, ..guard }),
            mnemonic: self.mnemonic,
            shape: form.shape.to_vec(),
            atoms: form
                .fields
                .iter()
                .map(|field| Atom { value: field.read(word, address), at: 0, has_point: false })
                .collect(),
            words,
            at: 0,
        };
        Some(Decoded { syntax, form })
    }

    fn write(&self, form: &Form, syntax: &Syntax, tokens: &[Token], address: u64) -> Result<u128, Mismatch> {
        let mut word = form.base;
        let mut claimed = 0_u128;
        let mut clash = None;
        let mut ranks = [0; u128::BITS as usize];
        for &index in &form.switches {
            let switch = &self.switches[index];
            let mut own = 0_u128;
            for (at, token) in tokens.iter().enumerate() {
                let Some(&(_, rank)) = switch.vocabulary.iter().find(|(known, _)| known == token) else { continue };
                // Only their order tells `.F32.F64` from `.F64.F32`.
                let is_out_of_order =
                    |later: usize| claimed >> later & 1 == 1 && (tokens[later].0, ranks[later]) == (token.0, rank);
                clash = clash.or((at + 1..tokens.len()).any(is_out_of_order).then_some(Mismatch::Word(at)));
                own |= 1 << at;
                ranks[at] = rank;
            }
            claimed |= own;
            match switch.choose(form.base, tokens, own) {
                Some(value) => word = word & !switch.bits.mask() | switch.bits.scatter(value as u64),
                None => clash = Some(Mismatch::Switch(index)),
            }
        }
        let stray = claimed.trailing_ones() as usize;
        if let Some(mismatch) = (stray < tokens.len()).then_some(Mismatch::Word(stray)).or(clash) {
            return Err(mismatch);
        }
        if syntax.guard.is_some_and(|guard| guard.is_uniform != form.has_uniform_guard) {
            return Err(Mismatch::Guard);
        }
        let Guard { predicate, is_negated, .. } = syntax.guard.unwrap_or(ALWAYS);
        word = word & !GUARD_BITS | u128::from(predicate | u8::from(is_negated) << 3) << 12;
        let mut written = 0;
        for (index, (field, atom)) in form.fields.iter().zip(&syntax.atoms).enumerate() {
            // Two atoms may show the same bits.
            let bits = field.write(atom.value, address).filter(|bits| (bits ^ word) & field.mask() & written == 0);
            let bits = bits.filter(|_| !atom.has_point || matches!(field.kind, Kind::Real(_)));
            word = word & !field.mask() | bits.ok_or(Mismatch::Atom(index))?;
            written |= field.mask();
        }
        Ok(word)
    }
}

impl Switch {
    /// The value whose words are those of `tokens` that have a bit in `own`. Of several, the one in `base` is
    /// preferred.
    fn choose(&self, base: u128, tokens: &[Token], own: u128) -> Option<usize> {
        let wanted = || tokens.iter().enumerate().filter(|(at, _)| own >> at & 1 == 1).map(|(_, token)| token);
        let has_wanted_words = |places: &Vec<usize>| places.iter().map(|&place| &self.vocabulary[place].0).eq(wanted());
        let fits = |&value: &usize| {
            self.options[value]
                .as_ref()
                .is_some_and(|places| places.len() == own.count_ones() as usize && has_wanted_words(places))
        };
        [self.bits.gather(base) as usize].into_iter().chain(0..self.options.len()).find(fits)
    }
}
