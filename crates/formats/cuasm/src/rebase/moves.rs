//! The map from a code section's old offsets to its new ones.

use foldhash::HashMap;
use lanescope_cubin::elf::Section;
use lanescope_sass::SIZE;

use crate::dialect::Dialect;
use crate::parse::{Instruction, Label};

pub struct Moves {
    old_size: u64,
    new_size: u64,
    /// The origin of each instruction, by its new index. Of several instructions that claim one origin, only one has
    /// it.
    origins: Vec<Option<u64>>,
    /// The origin and the new offset of each instruction that has an origin, sorted by origin.
    survivors: Vec<(u64, u64)>,
    /// The new offsets of `survivors`, in ascending order.
    in_order: Vec<u64>,
    /// Maps a label's origin to its new offset.
    labels: HashMap<u64, u64>,
    /// Maps an origin to the new offsets of the further copies of its instruction.
    copies: HashMap<u64, Vec<u64>>,
}

/// Gives each origin to one instruction. A copied line brings its origin along, so the original is taken to be the one
/// that is in order with the nearest instructions whose origins are undisputed.
fn unique_origins(instructions: &[Instruction], old_size: u64) -> Vec<Option<u64>> {
    let claimed: Vec<_> =
        instructions.iter().map(|inst| inst.origin.filter(|&origin| origin < old_size && origin % SIZE == 0)).collect();
    let mut claims = HashMap::<u64, Vec<usize>>::default();
    claimed
        .iter()
        .enumerate()
        .for_each(|(index, origin)| origin.iter().for_each(|&origin| claims.entry(origin).or_default().push(index)));
    let mut origins: Vec<_> = claimed.iter().map(|origin| origin.filter(|origin| claims[origin].len() == 1)).collect();
    let sure: Vec<_> = origins.iter().enumerate().filter_map(|(index, origin)| Some((index, (*origin)?))).collect();
    for (&origin, indices) in claims.iter().filter(|(_, indices)| indices.len() > 1) {
        let is_in_order = |&&index: &&usize| {
            let (before, after) = sure.split_at(sure.partition_point(|&(other, _)| other < index));
            before.last().is_none_or(|&(_, previous)| previous < origin)
                && after.first().is_none_or(|&(_, next)| next > origin)
        };
        origins[*indices.iter().find(is_in_order).unwrap_or(&indices[0])] = Some(origin);
    }
    // Lines without origins that exactly fill a gap are taken as retyped, and get the gap's origins.
    let mut last = (0, 0);
    for index in 0..=origins.len() {
        let Some(origin) = origins.get(index).copied().unwrap_or(Some(old_size / SIZE * SIZE)) else { continue };
        let gap = (last.1..origin).step_by(SIZE as usize);
        if origin == last.1 + (index - last.0) as u64 * SIZE && gap.clone().all(|old| !claims.contains_key(&old)) {
            origins[last.0..index].iter_mut().zip(gap).for_each(|(slot, origin)| *slot = Some(origin));
        }
        last = (index + 1, origin + SIZE);
    }
    origins
}

impl Moves {
    /// Returns `None` if nothing has moved.
    pub fn of(
        section: &Section,
        instructions: &[Instruction],
        mut labels: Vec<&mut Label>,
        dialect: Dialect,
    ) -> Option<Self> {
        let old_size = section.size;
        let new_size = section.data.len() as u64;
        let is_in_place = |label: &&mut Label| label.origin.is_none_or(|origin| origin == label.offset);
        if old_size == new_size
            && instructions.iter().all(|inst| inst.origin.is_none_or(|origin| origin == inst.offset))
            && labels.iter().all(is_in_place)
        {
            return None;
        }
        let origins = unique_origins(instructions, old_size);
        let index_at = |offset| instructions.partition_point(|instruction| instruction.offset < offset);
        labels.sort_by_key(|label| std::cmp::Reverse(label.offset));
        dialect.infer_label_origins(&mut labels, instructions, &origins, old_size);
        let mut survivors: Vec<_> =
            origins.iter().zip(instructions).filter_map(|(origin, inst)| Some(((*origin)?, inst.offset))).collect();
        let in_order = survivors.iter().map(|&(_, offset)| offset).collect();
        survivors.sort_unstable();
        let labels = labels.iter().filter_map(|label| Some((label.origin?, label.offset))).collect();
        let mut moves = Moves { old_size, new_size, origins, survivors, in_order, labels, copies: HashMap::default() };
        for (copy, _) in instructions.iter().zip(moves.origins.clone()).filter(|(_, origin)| origin.is_none()) {
            let first =
                copy.origin.and_then(|origin| moves.instruction(origin)).map(|offset| &instructions[index_at(offset)]);
            if let Some(origin) = copy.origin.filter(|_| first.is_some_and(|first| first.text == copy.text)) {
                moves.copies.entry(origin).or_default().push(copy.offset);
            }
        }
        Some(moves)
    }

    /// Whether the text has lost all origins, so that no offset can be mapped.
    pub fn has_no_origins(&self) -> bool {
        self.survivors.is_empty() && self.old_size > 0
    }

    pub fn was_instruction(&self, offset: u64) -> bool {
        offset < self.old_size && offset.is_multiple_of(SIZE)
    }

    /// The origin of the instruction at `index`.
    pub fn origin(&self, index: usize) -> Option<u64> {
        self.origins.get(index).copied().flatten()
    }

    /// The offset of the instruction with this origin.
    pub fn instruction(&self, origin: u64) -> Option<u64> {
        self.survivors.binary_search_by_key(&origin, |&(origin, _)| origin).ok().map(|index| self.survivors[index].1)
    }

    /// The offsets of the instruction with this origin and of its copies.
    pub fn instructions(&self, origin: u64) -> impl Iterator<Item = u64> {
        self.instruction(origin).into_iter().chain(self.copies.get(&origin).into_iter().flatten().copied())
    }

    /// The new target of a jump to `old`, if a label or an end of the section determines it.
    pub fn target(&self, old: u64) -> Option<u64> {
        self.labels.get(&old).copied().or((old == 0).then_some(0)).or((old == self.old_size).then_some(self.new_size))
    }

    /// The new offset of `old`, a boundary of a range such as a source line's. Boundaries stay in order, however
    /// instructions are reordered.
    pub fn boundary(&self, old: u64) -> u64 {
        let rank = self.survivors.partition_point(|&(origin, _)| origin < old / SIZE * SIZE);
        let after = self.in_order.get(rank).map_or(self.new_size, |offset| offset + old % SIZE);
        let before = rank.checked_sub(1).map_or(0, |rank| self.in_order[rank] + SIZE);
        // A label says on which side of the boundary new instructions are.
        self.target(old).filter(|target| (before..=after).contains(target)).unwrap_or(after)
    }
}
