//! A function's basic blocks.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::instruction::REGISTERS;
use crate::{CodeObject, Instruction};

pub struct BasicBlock {
    pub instructions: Vec<Instruction>,
    /// The error, if the code after `instructions` cannot be decoded.
    pub failure: Option<String>,
    /// A branch's target comes first.
    pub successors: Vec<usize>,
    pub predecessors: Vec<usize>,
}

/// The reachable basic blocks of the function at `start`, in reverse postorder. The first is an empty entry block,
/// which has no predecessors.
pub fn blocks(object: &CodeObject, start: u64) -> Vec<BasicBlock> {
    let code = start..object.functions.get(&start).map_or(start, |function| function.end);
    let mut decoded = BTreeMap::new();
    let mut leaders = BTreeSet::from([start]);
    let mut work = vec![start];
    while let Some(address) = work.pop() {
        decoded.entry(address).or_insert_with(|| {
            let outside = || "a jump out of its function".to_owned();
            let found = code.contains(&address).then(|| object.bytes_at(address)).ok_or_else(outside);
            found.and_then(|bytes| Instruction::decode(bytes, address)).inspect(|instruction| {
                work.extend(next_addresses(instruction));
                leaders.extend(next_addresses(instruction).filter(|_| instruction.target().is_some()));
            })
        });
    }
    let indices: HashMap<u64, usize> = leaders.iter().copied().zip(1..).collect();
    let empty =
        |successors| BasicBlock { instructions: Vec::new(), failure: None, successors, predecessors: Vec::new() };
    let mut blocks = vec![empty(vec![indices[&start]])];
    for &(mut address) in &leaders {
        let mut block = empty(Vec::new());
        // Damaged code can jump into the middle of an instruction, and so reach a later one twice.
        while let Ok(instruction) = decoded
            .remove(&address)
            .unwrap_or(Err("overlapping code".into()))
            .map_err(|error| block.failure = Some(error))
        {
            let next: Option<Vec<usize>> =
                next_addresses(&instruction).map(|next| indices.get(&next).copied()).collect();
            address = instruction.end();
            block.instructions.push(instruction);
            if let Some(successors) = next {
                block.successors = successors;
                break;
            }
        }
        blocks.push(block);
    }
    in_reverse_postorder(blocks)
}

fn next_addresses(instruction: &Instruction) -> impl Iterator<Item = u64> + use<> {
    instruction.target().into_iter().chain(instruction.can_fall_through().then_some(instruction.end()))
}

fn in_reverse_postorder(blocks: Vec<BasicBlock>) -> Vec<BasicBlock> {
    let mut order = Vec::new();
    let mut is_seen = vec![false; blocks.len()];
    let mut stack = vec![(0, 0)];
    while let Some((index, edge)) = stack.pop() {
        let Some(&next) = blocks[index].successors.get(edge) else {
            order.push(index);
            continue;
        };
        stack.push((index, edge + 1));
        stack.extend((!std::mem::replace(&mut is_seen[next], true)).then_some((next, 0)));
    }
    let numbers: HashMap<usize, usize> = order.iter().rev().copied().zip(0..).collect();
    let mut numbered: Vec<_> =
        blocks.into_iter().enumerate().filter_map(|(old, block)| Some((*numbers.get(&old)?, block))).collect();
    numbered.sort_by_key(|(number, _)| *number);
    let mut blocks: Vec<_> = numbered.into_iter().map(|(_, block)| block).collect();
    for index in 0..blocks.len() {
        blocks[index].successors.iter_mut().for_each(|next| *next = numbers[next]);
        blocks[index].successors.clone().into_iter().for_each(|next| blocks[next].predecessors.push(index));
    }
    blocks
}

/// For each register, whether the loop with this `header` may write it. All are false if no back edge leads there.
pub fn changed_in_loop(blocks: &[BasicBlock], header: usize) -> [bool; REGISTERS] {
    let mut work: Vec<_> = blocks[header].predecessors.iter().copied().filter(|&from| from >= header).collect();
    let mut changed = [false; REGISTERS];
    let mut seen = BTreeSet::new();
    while let Some(index) = work.pop() {
        if index < header {
            // The loop has a second entry.
            return [true; REGISTERS];
        }
        if seen.insert(index) {
            blocks[index]
                .instructions
                .iter()
                .flat_map(Instruction::written)
                .for_each(|register| changed[usize::from(register)] = true);
            work.extend(blocks[index].predecessors.iter().filter(|_| index != header));
        }
    }
    changed
}
