//! Learns one form from one word.

use std::cell::RefCell;
use std::collections::BTreeSet;

use lanescope_sass::{CONTROL_BITS, Field, GUARD_BITS, OPCODE_BITS};

use crate::fields::{self, Flip, has_same_atom, has_same_frame};
use crate::oracle::{Answer, Oracle, Pending};
use crate::switches::{self, Switch, Words, bits_of};

const OPERAND_BITS: u128 = !(OPCODE_BITS | GUARD_BITS | CONTROL_BITS);
pub const UNGUARDED: u128 = 7 << 12;
/// With the top three bits of the opcode, this says where the operands come from.
pub const UNIFORM_BIT: u32 = 91;
/// A bit of the stall count, which changes no text.
const STALL_BIT: u128 = 1 << 105;
/// Random words of a form, which show what its probes have missed.
const SAMPLES: usize = 12;

#[derive(Clone)]
pub struct Form {
    pub mnemonic: String,
    pub shape: String,
    pub base: u128,
    pub free: u128,
    pub is_real: bool,
    pub has_uniform_guard: bool,
    pub fields: Vec<Field>,
    pub switches: Vec<Switch>,
}

pub struct Lesson {
    pub form: Form,
    /// Pairs of words that were seen one after the other, each with its [`context`].
    pub order: BTreeSet<(u8, String, String)>,
    /// Words that may be of other forms.
    pub neighbours: Vec<u128>,
}

/// What flipping each bit of a word does.
struct Survey<'a> {
    word: u128,
    base: Answer<'a>,
    is_relative: Vec<bool>,
    fields: Vec<Field>,
    free: u128,
    wordy: u128,
    illegal: u128,
}

/// What stands before a gap. The order of two words may depend on it.
pub fn context(shape: &[u8], gap: u8) -> u8 {
    shape[..gap.into()].last().copied().unwrap_or_default()
}

fn owned(answer: &Answer) -> Words {
    fields::words(answer).into_iter().map(|(gap, text)| (gap, text.to_owned())).collect()
}

impl<'a> Survey<'a> {
    fn of(oracle: &'a Oracle, word: u128) -> Result<Option<Self>, Pending> {
        let flipped = bits_of(OPERAND_BITS).map(|bit| word ^ 1 << bit);
        let mut answers = oracle.ask_all([word, word ^ STALL_BIT].into_iter().chain(flipped))?.into_iter();
        let (Some(Some(base)), Some(Some(moved))) = (answers.next(), answers.next()) else { return Ok(None) };
        let is_relative: Vec<_> =
            (0..base.syntax.atoms.len()).map(|index| !has_same_atom(&base, &moved, index, false)).collect();
        let mut survey = Survey { word, base, is_relative, fields: Vec::new(), free: 0, wordy: 0, illegal: 0 };
        let mut numeric: Vec<Flip> = Vec::new();
        for (bit, answer) in bits_of(OPERAND_BITS).zip(answers) {
            let Some(answer) = answer else {
                survey.illegal |= 1 << bit;
                continue;
            };
            match (survey.has_same_atoms(&answer), fields::words(&answer) == fields::words(&survey.base)) {
                (true, true) => survey.free |= 1 << bit,
                (true, false) => survey.wordy |= 1 << bit,
                (false, true) if has_same_frame(&survey.base, &answer) => numeric.push((bit, answer)),
                _ => {}
            }
        }
        let field = |(index, &is_relative)| fields::find(word, &survey.base, &numeric, index, is_relative);
        let Some(fields) = survey.is_relative.iter().enumerate().map(field).collect() else { return Ok(None) };
        survey.fields = fields;
        survey.free &= !survey.field_bits();
        Ok(Some(survey))
    }

    fn has_same_atoms(&self, other: &Answer) -> bool {
        let is_same = |(index, &is_relative)| has_same_atom(&self.base, other, index, is_relative);
        has_same_frame(&self.base, other) && self.is_relative.iter().enumerate().all(is_same)
    }

    fn field_bits(&self) -> u128 {
        self.fields.iter().fold(0, |mask, field| mask | field.mask())
    }

    /// The word with each field set to `value` of it.
    fn with(&self, value: impl Fn(&Field) -> Option<u64>) -> u128 {
        let set = |word: u128, field: &Field| {
            value(field).map_or(word, |it| word & !field.mask() | field.scatter(it ^ field.inverted))
        };
        self.fields.iter().fold(self.word, set)
    }
}

/// Words near `word` that may be of other forms. Flipping any of the `explained` bits is known not to give one.
pub fn relatives(word: u128, explained: u128) -> impl Iterator<Item = u128> {
    // Related instructions have opcodes that are close, and need the same bits to be legal.
    let flips = bits_of(OPERAND_BITS & !explained | OPCODE_BITS).map(move |bit| word ^ 1 << bit);
    flips.chain((0..16).map(move |source| word ^ (source & 7) << 9 ^ (source >> 3) << UNIFORM_BIT))
}

/// `is_real` says that a compiler wrote `seed`, so the bits that do not show have the values that they should.
pub fn learn(oracle: &Oracle, seed: u128, is_real: bool) -> Result<Option<Lesson>, Pending> {
    let Some(first) = Survey::of(oracle, seed & !GUARD_BITS | UNGUARDED)? else { return Ok(None) };
    let ordinary = first.with(|field| Some(fields::ordinary(field))) & !if is_real { 0 } else { first.free };
    let is_alike = |it: &Survey| has_same_frame(&it.base, &first.base) && owned(&it.base) == owned(&first.base);
    let survey = Survey::of(oracle, ordinary)?.filter(is_alike).unwrap_or(first);
    let Survey { word, mut free, wordy, illegal, .. } = survey;
    let guarded = oracle.ask(word & !GUARD_BITS);

    let order = RefCell::new(BTreeSet::new());
    let neighbours = RefCell::new(Vec::new());
    let note_order = |answer: &Answer| {
        let pairs = answer.syntax.words.windows(2).filter(|pair| pair[0].gap == pair[1].gap);
        order.borrow_mut().extend(pairs.map(|pair| {
            (context(&answer.syntax.shape, pair[0].gap), pair[0].text.to_owned(), pair[1].text.to_owned())
        }));
    };
    let probe = |changes: &[u128]| {
        let answers = oracle.ask_all(changes.iter().map(|change| word ^ change))?;
        let words = answers.iter().zip(changes).map(|(answer, change)| {
            let answer = answer.as_ref()?;
            if !survey.has_same_atoms(answer) {
                neighbours.borrow_mut().push(word ^ change);
                return None;
            }
            note_order(answer);
            Some(owned(answer))
        });
        Ok(words.collect::<Vec<_>>())
    };

    // A bit that is free here may mean something once a modifier is on.
    let modifiers: Vec<u128> = bits_of(wordy).map(|bit| 1 << bit).chain([0]).collect();
    let with_free = probe(&modifiers.iter().map(|modifier| modifier | free).collect::<Vec<_>>())?;
    let without = probe(&modifiers)?;
    let suspects = (0..modifiers.len()).filter(|&index| with_free[index] != without[index]);
    let pairs: Vec<_> = suspects.flat_map(|index| bits_of(free).map(move |bit| (index, 1 << bit))).collect();
    let answers = probe(&pairs.iter().map(|&(index, bit)| modifiers[index] | bit).collect::<Vec<_>>())?;
    let latent = pairs.iter().zip(answers).filter(|((index, _), words)| *words != without[*index]);
    let latent = latent.fold(0, |latent, ((_, bit), _)| latent | bit);
    free &= !latent;

    let switches = switches::find(word, &owned(&survey.base), wordy, illegal | latent, &probe)?;
    let mut random = fastrand::Rng::with_seed(word as u64 ^ (word >> 64) as u64);
    let varying = switches.iter().fold(survey.field_bits(), |mask, switch| mask | switch.bits.mask());
    let sample = |_| {
        let choose = |word: u128, switch: &Switch| {
            let legal: Vec<_> = (0..switch.options.len()).filter(|&value| switch.options[value].is_some()).collect();
            word & !switch.bits.mask() | switch.bits.scatter(legal[random.usize(..legal.len())] as u64)
        };
        switches.iter().fold(word, choose)
    };
    let samples: Vec<_> = (0..SAMPLES).map(sample).collect();
    oracle.ask_all(samples.iter().copied())?.iter().flatten().for_each(note_order);

    let mut neighbours = neighbours.into_inner();
    neighbours.extend(relatives(word, varying | free));
    for (field, value) in survey.fields.iter().flat_map(|field| [(field, 0), (field, u64::MAX)]) {
        neighbours.push(survey.with(|other| (other == field).then_some(value)));
    }
    neighbours.extend(samples);
    let form = Form {
        mnemonic: survey.base.syntax.mnemonic.to_owned(),
        shape: String::from_utf8_lossy(&survey.base.syntax.shape).into_owned(),
        base: word & !CONTROL_BITS,
        free,
        is_real,
        has_uniform_guard: guarded?.and_then(|answer| answer.syntax.guard).is_some_and(|guard| guard.is_uniform),
        fields: survey.fields.clone(),
        switches,
    };
    Ok(Some(Lesson { form, order: order.into_inner(), neighbours }))
}
