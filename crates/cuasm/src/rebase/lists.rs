//! The attributes that list instructions.

use lanescope_cubin::elf::Cubin;

use super::{Moves, Rebase};
use crate::attributes::{self, Attribute, BRANCH_TARGETS, EXIT_OFFSETS, LIST};
use crate::build::code::Assembled;
use crate::diagnostic::Problem;
use crate::names::ATTRIBUTES;

/// Each attribute's code, the words in one of its records, and which of them is an instruction's offset.
#[rustfmt::skip]
const RECORDS: [(u8, usize, usize); 18] = [
    (EXIT_OFFSETS, 1, 0), (0x1d, 1, 0), (0x25, 1, 0), (0x27, 1, 0), (GROUP_OFFSETS, 1, 0), (0x2d, 1, 0), (0x31, 1, 0), (0x3a, 1, 0),
    (0x46, 1, 0), (0x47, 1, 0), (0x57, 1, 0), (0x59, 1, 0), (0x65, 1, 0), (0x2e, 2, 0), (0x44, 2, 0), (0x55, 2, 1), (0x40, 3, 0),
    (0x39, 4, 0),
];
const GROUP_OFFSETS: u8 = 0x28;
/// It has one word for each of [`GROUP_OFFSETS`].
const GROUP_MASKS: u8 = 0x29;
const NO_MASK: u32 = u32::MAX;
/// It has offsets in a layout that is not known.
const JUMP_TABLE_RELOCATIONS: u8 = 0x03;

/// Each indirect jump's offset, and its targets. `None` if the attribute is damaged.
pub fn jump_tables(attributes: &[Attribute]) -> Option<Vec<(u32, &[u32])>> {
    let mut tables = Vec::new();
    for mut rest in
        attributes.iter().filter(|attribute| attribute.code == BRANCH_TARGETS).map(|attribute| &attribute.values[..])
    {
        while !rest.is_empty() {
            let (&[jump, _, count], after) = rest.split_first_chunk()?;
            let (targets, after) = after.split_at_checked(count as usize)?;
            tables.push((jump, targets));
            rest = after;
        }
    }
    Some(tables)
}

/// Says whether it could.
fn follow(attribute: &mut Attribute, moves: &Moves) -> bool {
    let new_offsets = |old: u32| moves.instructions(old.into()).map(|offset| offset as u32);
    let mut values = Vec::new();
    match RECORDS.iter().find(|(code, ..)| *code == attribute.code) {
        _ if attribute.format != LIST => return true,
        Some(&(_, size, at))
            if attribute.values.chunks(size).all(|it| it.len() == size && moves.was_instruction(it[at].into())) =>
        {
            for record in attribute.values.chunks(size) {
                values.extend(
                    new_offsets(record[at]).flat_map(|offset| [&record[..at], &[offset], &record[at + 1..]].concat()),
                );
            }
        }
        None if attribute.code == BRANCH_TARGETS => {
            let Some(tables) = jump_tables(std::slice::from_ref(attribute)) else { return false };
            for (jump, targets) in tables {
                let new_targets =
                    targets.iter().map(|&old| moves.target(old.into()).unwrap_or(moves.boundary(old.into())) as u32);
                values.extend(
                    new_offsets(jump)
                        .flat_map(|jump| [jump, 0, targets.len() as u32].into_iter().chain(new_targets.clone())),
                );
            }
        }
        None => return ATTRIBUTES.knows(attribute.code.into()) && attribute.code != JUMP_TABLE_RELOCATIONS,
        Some(_) => return false,
    }
    attribute.values = values;
    true
}

impl<'t> Rebase<'t> {
    /// Notes what the attributes of an edited section must list.
    pub fn list(&mut self, index: usize, code: &[Assembled], mut listed: Vec<(u8, u64)>) {
        listed.extend(code.iter().filter(|it| it.syntax.mnemonic == "EXIT").map(|it| (EXIT_OFFSETS, it.line.offset)));
        self.lists.insert(index, listed);
    }

    pub(super) fn attributes(&mut self, cubin: &mut Cubin) {
        for (index, info) in attributes::owners(cubin).into_iter().enumerate() {
            let (Some(info), Some(listed)) = (info, self.lists.remove(&index)) else { continue };
            let Some(mut own) = attributes::read(&cubin.sections[info]) else {
                self.unproven.push(Problem::new(
                    self.headings[info],
                    "the code has changed, and these attributes of it cannot be read",
                ));
                continue;
            };
            let values_of = |own: &[Attribute], code| {
                own.iter().find(|it| it.code == code).map(|it| it.values.clone()).unwrap_or_default()
            };
            let mut masks: foldhash::HashMap<_, _> =
                values_of(&own, GROUP_OFFSETS).into_iter().zip(values_of(&own, GROUP_MASKS)).collect();
            let was_empty: Vec<_> = own.iter().map(|attribute| attribute.values.is_empty()).collect();
            if let Some(moves) = &self.moves[index] {
                masks = masks
                    .into_iter()
                    .flat_map(|(old, mask)| moves.instructions(old.into()).map(move |new| (new as u32, mask)))
                    .collect();
                for code in own.iter_mut().filter_map(|attribute| (!follow(attribute, moves)).then_some(attribute.code))
                {
                    let message = format!(
                        "code has moved, and the attribute {} may hold offsets in it",
                        ATTRIBUTES.name(code.into())
                    );
                    self.unproven.push(Problem::new(self.headings[info], message));
                }
            }
            own.iter_mut().filter(|attribute| attribute.code == EXIT_OFFSETS).for_each(|exits| exits.values.clear());
            let has_exits = own.iter().any(|attribute| attribute.code == EXIT_OFFSETS);
            add(&mut own, listed.into_iter().filter(|&(code, _)| code != EXIT_OFFSETS || has_exits));
            let offsets = values_of(&own, GROUP_OFFSETS);
            if let Some(attribute) = own.iter_mut().find(|attribute| attribute.code == GROUP_MASKS) {
                attribute.values = offsets.iter().map(|offset| masks.get(offset).copied().unwrap_or(NO_MASK)).collect();
            }
            let mut was_empty = was_empty.into_iter();
            own.retain(|attribute| was_empty.next().unwrap_or(false) || !attribute.values.is_empty());
            attributes::write(&mut cubin.sections[info], &own);
        }
    }
}

/// Adds the offsets that plain lists lack.
fn add(own: &mut Vec<Attribute>, listed: impl Iterator<Item = (u8, u64)>) {
    let present =
        own.iter().flat_map(|attribute| attribute.values.iter().map(|&value| (attribute.code, u64::from(value))));
    let mut present: foldhash::HashSet<_> = present.collect();
    for (code, offset) in listed.filter(|&entry| RECORDS.contains(&(entry.0, 1, 0)) && present.insert(entry)) {
        match own.iter_mut().find(|attribute| attribute.code == code) {
            Some(attribute) => attribute.values.push(offset as u32),
            None => own.push(Attribute { format: LIST, code, values: vec![offset as u32] }),
        }
    }
}
