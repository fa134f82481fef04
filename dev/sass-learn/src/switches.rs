//! Finds the groups of bits that choose words, such as a rounding mode, and what each of their values says.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_sass::{Field, Kind};

use crate::fields;
use crate::oracle::Pending;

/// A group costs a probe for each of its values.
const MAX_BITS: u32 = 11;
/// Bits that merely exclude each other are joined only up to this many.
const MAX_EXCLUSIVE_BITS: u32 = 7;

pub type Words = Vec<(u8, String)>;

#[derive(Clone)]
pub struct Switch {
    pub bits: Field,
    pub options: Vec<Option<Words>>,
}

/// The words for each of some changes to the base, or `None` where the change is illegal or does more than change words.
pub type Probe<'a> = &'a dyn Fn(&[u128]) -> Result<Vec<Option<Words>>, Pending>;

pub fn bits_of(mask: u128) -> impl Iterator<Item = u32> + Clone {
    (0..128).filter(move |bit| mask >> bit & 1 == 1)
}

/// How often each word occurs, more than in `base`.
fn difference<'a>(words: &'a Words, base: &'a Words) -> BTreeMap<&'a (u8, String), i32> {
    let mut counts = BTreeMap::new();
    let signed = words.iter().map(|word| (word, 1)).chain(base.iter().map(|word| (word, -1)));
    signed.for_each(|(word, count)| *counts.entry(word).or_default() += count);
    counts.retain(|_, count| *count != 0);
    counts
}

/// Joins the groups that have any of `bits`, unless that makes more than `limit`.
fn join(groups: &mut Vec<u128>, bits: u128, limit: u32) {
    let joined = groups.iter().filter(|&group| group & bits != 0).fold(bits, |joined, group| joined | group);
    if joined.count_ones() <= limit {
        groups.retain(|group| group & bits == 0);
        groups.push(joined);
    }
}

/// Two bits belong together unless flipping both does what flipping each does.
fn group(base: &Words, wordy: u128, others: u128, probe: Probe) -> Result<Vec<u128>, Pending> {
    let singles: Vec<u128> = bits_of(wordy | others).map(|bit| 1 << bit).collect();
    let pairs = singles.iter().flat_map(|&a| singles.iter().filter(move |&&b| a < b).map(move |&b| (a, b)));
    // Two illegal flips that make a legal word are neighbours in one field.
    let pairs: Vec<_> = pairs.filter(|&(a, b)| (a | b) & wordy != 0 || b <= a << 2).collect();
    let together = probe(&pairs.iter().map(|(a, b)| a | b).collect::<Vec<_>>())?;
    let alone: BTreeMap<_, _> = singles.iter().copied().zip(probe(&singles)?).collect();

    let mut groups = bits_of(wordy).map(|bit| 1 << bit).collect();
    let mut exclusive = Vec::new();
    for (&(a, b), both) in pairs.iter().zip(&together) {
        match (&alone[&a], &alone[&b], both) {
            (Some(first), Some(second), Some(both)) if difference(both, first) == difference(second, base) => {}
            (.., Some(_)) => join(&mut groups, a | b, MAX_BITS),
            (Some(_), Some(_), None) => exclusive.push(a | b),
            _ => {}
        }
    }
    exclusive.sort_by_key(|pair| 127 - pair.leading_zeros() - pair.trailing_zeros());
    exclusive.into_iter().for_each(|pair| join(&mut groups, pair, MAX_EXCLUSIVE_BITS));
    Ok(groups)
}

/// `wordy` bits change words when flipped alone, and `others` might together with them.
pub fn find(word: u128, base: &Words, wordy: u128, others: u128, probe: Probe) -> Result<Vec<Switch>, Pending> {
    let mut groups = group(base, wordy, others, probe)?;
    loop {
        groups.sort();
        let enumerate = |&group: &u128| {
            let bits = Field { kind: Kind::Unsigned, runs: fields::runs(bits_of(group).zip(0..)), inverted: 0 };
            let changes: Vec<_> =
                (0..1 << group.count_ones()).map(|value| bits.scatter(value) ^ word & group).collect();
            Ok(Switch { options: probe(&changes)?, bits })
        };
        let switches: Vec<Result<_, Pending>> = groups.iter().map(enumerate).collect();
        let mut switches = switches.into_iter().collect::<Result<Vec<_>, _>>()?;
        let vocabulary = |switch: &Switch| -> BTreeSet<(u8, String)> {
            let legal = switch.options.iter().flatten();
            let changed = legal.clone().flat_map(|words| difference(words, base).into_keys().cloned());
            let mut vocabulary: BTreeSet<_> = changed.collect();
            // Words may also just change places, as in `.F32.F64` and `.F64.F32`.
            for words in legal.filter(|words| difference(words, base).is_empty()) {
                vocabulary.extend(words.iter().zip(base).filter(|(a, b)| a != b).map(|(word, _)| word.clone()));
            }
            vocabulary
        };
        let vocabularies: Vec<_> = switches.iter().map(vocabulary).collect();
        // A word must belong to one switch, or the assembler could not tell whose it is.
        let mut pairs = (0..groups.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        if let Some((a, b)) = pairs.find(|&(a, b)| !vocabularies[a].is_disjoint(&vocabularies[b])) {
            let second = groups.remove(b);
            let first = groups.remove(a);
            groups.push(if (first | second).count_ones() <= MAX_BITS { first | second } else { first });
            continue;
        }
        for (switch, vocabulary) in switches.iter_mut().zip(&vocabularies) {
            switch.options.iter_mut().flatten().for_each(|words| words.retain(|word| vocabulary.contains(word)));
        }
        // A word that never changes makes a switch of no bits.
        let constant: BTreeSet<_> =
            base.iter().filter(|word| vocabularies.iter().all(|it| !it.contains(word))).collect();
        for word in constant {
            let bits = Field { kind: Kind::Unsigned, runs: Vec::new(), inverted: 0 };
            switches
                .push(Switch { bits, options: vec![Some(base.iter().filter(|&it| it == word).cloned().collect())] });
        }
        // Their order decides between words that come either way round, as the two types of a conversion do.
        switches.sort_by_key(|switch| {
            base.iter().position(|word| switch.options.iter().flatten().any(|it| it.contains(word)))
        });
        return Ok(switches);
    }
}
