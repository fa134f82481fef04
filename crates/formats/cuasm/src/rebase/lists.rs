//! Rebases the attributes that list the offsets of instructions.

use lanescope_cubin::elf::Cubin;

use super::{Moves, Rebase};
use crate::attributes::{self, Attribute, EIATTR_EXIT_INSTR_OFFSETS, EIATTR_INDIRECT_BRANCH_TARGETS, LIST};
use crate::build::code::Assembled;
use crate::diagnostic::Problem;
use crate::names::ATTRIBUTES;

/// Each attribute's code, the words in one of its records, and which of them is an instruction's offset.
const RECORDS: [(u8, usize, usize); 18] = [
    (EIATTR_EXIT_INSTR_OFFSETS, 1, 0),
    (0x1d, 1, 0), // EIATTR_S2RCTAID_INSTR_OFFSETS
    (0x25, 1, 0), // EIATTR_LD_CACHEMOD_INSTR_OFFSETS
    (0x27, 1, 0), // EIATTR_ATOM_SYS_INSTR_OFFSETS
    (EIATTR_COOP_GROUP_INSTR_OFFSETS, 1, 0),
    (0x2d, 1, 0), // EIATTR_ATOMF16_EMUL_INSTR_OFFSETS
    (0x31, 1, 0), // EIATTR_INT_WARP_WIDE_INSTR_OFFSETS
    (0x3a, 1, 0), // EIATTR_COROUTINE_RESUME_ID_OFFSETS
    (0x46, 1, 0), // EIATTR_SYSCALL_OFFSETS
    (0x47, 1, 0), // EIATTR_SW_WAR_MEMBAR_SYS_INSTR_OFFSETS
    (0x57, 1, 0), // EIATTR_STACK_CANARY_TRAP_OFFSETS
    (0x59, 1, 0), // EIATTR_LOCAL_CTA_ASYNC_STORE_OFFSETS
    (0x65, 1, 0), // EIATTR_IGNOREOOB_CP_ASYNC_BULK_INSTR_OFFSETS
    (0x2e, 2, 0), // EIATTR_ATOM16_EMUL_INSTR_REG_MAP
    (0x44, 2, 0), // EIATTR_UNUSED_LOAD_BYTE_OFFSET
    (0x55, 2, 1), // EIATTR_ANNOTATIONS
    (0x40, 3, 0), // EIATTR_INSTR_REG_MAP
    (0x39, 4, 0), // EIATTR_MBARRIER_INSTR_OFFSETS
];
const EIATTR_COOP_GROUP_INSTR_OFFSETS: u8 = 0x28;
/// This attribute has one word for each entry of [`EIATTR_COOP_GROUP_INSTR_OFFSETS`].
const EIATTR_COOP_GROUP_MASK_REGIDS: u8 = 0x29;
const NO_MASK: u32 = u32::MAX;
/// This attribute holds offsets in a layout that is not known.
const EIATTR_JUMPTABLE_RELOCS: u8 = 0x03;

/// A record of `EIATTR_INDIRECT_BRANCH_TARGETS`.
pub struct JumpTable<'a> {
    /// The offset of the indirect jump.
    pub jump: u32,
    /// The record's second word. Its meaning is not known, and ptxas has only been seen to write 0.
    reserved: u32,
    pub targets: &'a [u32],
}

/// Returns `None` if the attribute is damaged.
pub fn jump_tables(attributes: &[Attribute]) -> Option<Vec<JumpTable<'_>>> {
    let mut tables = Vec::new();
    for mut rest in attributes
        .iter()
        .filter(|attribute| attribute.code == EIATTR_INDIRECT_BRANCH_TARGETS)
        .map(|attribute| &attribute.values[..])
    {
        while !rest.is_empty() {
            let (&[jump, reserved, count], after) = rest.split_first_chunk()?;
            let (targets, after) = after.split_at_checked(count as usize)?;
            tables.push(JumpTable { jump, reserved, targets });
            rest = after;
        }
    }
    Some(tables)
}

/// Updates the offsets in `attribute` for `moves`. Returns `false` if it may hold offsets that could not be updated.
fn rebase_attribute(attribute: &mut Attribute, moves: &Moves) -> bool {
    let new_offsets = |old: u32| moves.instructions(old.into()).map(|offset| offset as u32);
    let mut values = Vec::new();
    match RECORDS.iter().find(|(code, ..)| *code == attribute.code) {
        _ if attribute.format != LIST => return true,
        Some(&(_, size, at))
            if attribute
                .values
                .chunks(size)
                .all(|record| record.len() == size && moves.was_instruction(record[at].into())) =>
        {
            for record in attribute.values.chunks(size) {
                values.extend(
                    new_offsets(record[at]).flat_map(|offset| [&record[..at], &[offset], &record[at + 1..]].concat()),
                );
            }
        }
        None if attribute.code == EIATTR_INDIRECT_BRANCH_TARGETS => {
            let Some(tables) = jump_tables(std::slice::from_ref(attribute)) else { return false };
            for JumpTable { jump, reserved, targets } in tables {
                let new_targets =
                    targets.iter().map(|&old| moves.target(old.into()).unwrap_or(moves.boundary(old.into())) as u32);
                values
                    .extend(new_offsets(jump).flat_map(|jump| {
                        [jump, reserved, targets.len() as u32].into_iter().chain(new_targets.clone())
                    }));
            }
        }
        None => return ATTRIBUTES.knows(attribute.code.into()) && attribute.code != EIATTR_JUMPTABLE_RELOCS,
        Some(_) => return false,
    }
    attribute.values = values;
    true
}

impl<'t> Rebase<'t> {
    /// Notes what the attributes of an edited section must list.
    pub fn list(&mut self, index: usize, code: &[Assembled], mut listed: Vec<(u8, u64)>) {
        listed.extend(
            code.iter()
                .filter(|inst| inst.syntax.mnemonic == "EXIT")
                .map(|inst| (EIATTR_EXIT_INSTR_OFFSETS, inst.line.offset)),
        );
        self.lists.insert(index, listed);
    }

    pub(super) fn attributes(&mut self, cubin: &mut Cubin) {
        for (index, info) in attributes::info_sections(cubin).into_iter().enumerate() {
            let (Some(info), Some(listed)) = (info, self.lists.remove(&index)) else { continue };
            let Some(mut attrs) = attributes::read(&cubin.sections[info]) else {
                self.unproven.push(Problem::new(
                    self.headings[info],
                    "the code has changed, and these attributes of it cannot be read",
                ));
                continue;
            };
            let values_of = |attrs: &[Attribute], code| {
                attrs
                    .iter()
                    .find(|attribute| attribute.code == code)
                    .map(|attribute| attribute.values.clone())
                    .unwrap_or_default()
            };
            let mut masks: foldhash::HashMap<_, _> = values_of(&attrs, EIATTR_COOP_GROUP_INSTR_OFFSETS)
                .into_iter()
                .zip(values_of(&attrs, EIATTR_COOP_GROUP_MASK_REGIDS))
                .collect();
            let was_empty: Vec<_> = attrs.iter().map(|attribute| attribute.values.is_empty()).collect();
            if let Some(moves) = &self.moves[index] {
                masks = masks
                    .into_iter()
                    .flat_map(|(old, mask)| moves.instructions(old.into()).map(move |new| (new as u32, mask)))
                    .collect();
                for code in attrs
                    .iter_mut()
                    .filter_map(|attribute| (!rebase_attribute(attribute, moves)).then_some(attribute.code))
                {
                    let message = format!(
                        "code has moved, and the attribute {} may hold offsets in it",
                        ATTRIBUTES.name(code.into())
                    );
                    self.unproven.push(Problem::new(self.headings[info], message));
                }
            }
            attrs
                .iter_mut()
                .filter(|attribute| attribute.code == EIATTR_EXIT_INSTR_OFFSETS)
                .for_each(|exits| exits.values.clear());
            let has_exits = attrs.iter().any(|attribute| attribute.code == EIATTR_EXIT_INSTR_OFFSETS);
            add(&mut attrs, listed.into_iter().filter(|&(code, _)| code != EIATTR_EXIT_INSTR_OFFSETS || has_exits));
            let offsets = values_of(&attrs, EIATTR_COOP_GROUP_INSTR_OFFSETS);
            if let Some(attribute) = attrs.iter_mut().find(|attribute| attribute.code == EIATTR_COOP_GROUP_MASK_REGIDS)
            {
                attribute.values = offsets.iter().map(|offset| masks.get(offset).copied().unwrap_or(NO_MASK)).collect();
            }
            let mut was_empty = was_empty.into_iter();
            attrs.retain(|attribute| was_empty.next().unwrap_or(false) || !attribute.values.is_empty());
            attributes::write(&mut cubin.sections[info], &attrs);
        }
    }
}

/// Adds each offset in `listed` that its attribute lacks, for the attributes that are plain lists of offsets.
fn add(attrs: &mut Vec<Attribute>, listed: impl Iterator<Item = (u8, u64)>) {
    let present =
        attrs.iter().flat_map(|attribute| attribute.values.iter().map(|&value| (attribute.code, u64::from(value))));
    let mut present: foldhash::HashSet<_> = present.collect();
    for (code, offset) in listed.filter(|&entry| RECORDS.contains(&(entry.0, 1, 0)) && present.insert(entry)) {
        match attrs.iter_mut().find(|attribute| attribute.code == code) {
            Some(attribute) => attribute.values.push(offset as u32),
            None => attrs.push(Attribute { format: LIST, code, values: vec![offset as u32] }),
        }
    }
}
