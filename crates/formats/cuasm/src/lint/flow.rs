//! A function's control-flow graph, and a forward analysis over it.

use std::ops::Range;

use foldhash::HashMap;
use lanescope_sass::{SIZE, Value};

use super::Instruction;
use crate::attributes::Attribute;
use crate::rebase::jump_tables;

/// The limits that keep [`Graph::propagate`] linear in the size of the code. Reaching one can only lose a warning.
const MAX_SWEEPS: usize = 8;
const MAX_FACTS: usize = 256;

pub struct Graph {
    /// The basic blocks, in the order of the code.
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub instructions: Range<usize>,
    /// The blocks that can run next. For a call, that is the callee, if it is in this section.
    pub successors: Vec<usize>,
    /// Whether the block ends in a call, which returns to the next block.
    pub is_call: bool,
}

/// Where control goes after an instruction that ends a block.
struct Exit {
    /// Offsets in the section.
    targets: Vec<u64>,
    falls_through: bool,
}

fn exit(instruction: &Instruction, table: Option<&[u32]>) -> Option<Exit> {
    let syntax = &instruction.syntax;
    let target = || match syntax.atoms.last()?.value {
        Value::Hex(target) if !syntax.has(".ABS") => u64::try_from(target).ok(),
        _ => None,
    };
    let targets = match syntax.mnemonic {
        "BRA" => target().into_iter().collect(),
        "CALL" if !syntax.shape.iter().any(|letter| b"RU".contains(letter)) => target().into_iter().collect(),
        "BRX" | "BRXU" => table.unwrap_or_default().iter().map(|&target| target.into()).collect(),
        "BPT" if syntax.has(".TRAP") => Vec::new(),
        "CALL" | "EXIT" | "JMP" | "JMX" | "JMXU" | "KILL" | "RET" => Vec::new(),
        _ => return None,
    };
    let has_condition = syntax.shape.iter().any(|letter| b"PQ".contains(letter));
    let tests_convergence = syntax.has(".DIV") || syntax.has(".CONV");
    Some(Exit { targets, falls_through: syntax.guard.is_some() || has_condition || tests_convergence })
}

impl Graph {
    pub fn of(code: &[Instruction], attributes: &[Attribute]) -> Self {
        let tables = jump_tables(attributes).unwrap_or_default();
        let tables: HashMap<_, _> = tables.iter().map(|table| (u64::from(table.jump) / SIZE, table.targets)).collect();
        let exits: Vec<_> = code.iter().zip(0..).map(|(own, index)| exit(own, tables.get(&index).copied())).collect();
        let targets = |index: usize| {
            let offsets = exits[index].iter().flat_map(|exit| &exit.targets);
            offsets.map(|offset| (offset / SIZE) as usize).filter(|&target| target < code.len())
        };

        let mut is_start = vec![false; code.len() + 1];
        is_start[0] = true;
        is_start[code.len()] = true;
        for index in (0..code.len()).filter(|&index| exits[index].is_some()) {
            targets(index).chain([index + 1]).for_each(|start| is_start[start] = true);
        }
        let starts: Vec<_> = (0..=code.len()).filter(|&index| is_start[index]).collect();
        let block_at: HashMap<_, _> = starts.iter().copied().zip(0..).collect();

        let block = |bounds: &[usize]| {
            let last = bounds[1] - 1;
            let falls_through = bounds[1] < code.len() && exits[last].as_ref().is_none_or(|exit| exit.falls_through);
            let next = targets(last).chain(falls_through.then_some(bounds[1]));
            Block {
                instructions: bounds[0]..bounds[1],
                successors: next.map(|start| block_at[&start]).collect(),
                is_call: code[last].syntax.mnemonic == "CALL",
            }
        };
        Graph { blocks: starts.windows(2).map(block).collect() }
    }

    /// Carries facts along every path. `step` updates the facts that hold before an instruction to those that hold
    /// after it, and may see an instruction several times. Where paths join, a fact of either holds. No fact survives
    /// the return from a call.
    pub fn propagate<Fact: Copy + Ord>(&self, mut step: impl FnMut(usize, &mut Vec<Fact>)) {
        let mut on_entry = vec![Vec::new(); self.blocks.len()];
        let mut is_stale = vec![true; self.blocks.len()];
        let mut facts = Vec::new();
        for (index, block) in (0..MAX_SWEEPS).flat_map(|_| self.blocks.iter().enumerate()) {
            if !std::mem::take(&mut is_stale[index]) {
                continue;
            }
            facts.clone_from(&on_entry[index]);
            for instruction in block.instructions.clone() {
                step(instruction, &mut facts);
                facts.drain(..facts.len().saturating_sub(MAX_FACTS));
            }
            for &successor in &block.successors {
                let known = &mut on_entry[successor];
                for fact in &facts {
                    if let Err(place) = known.binary_search(fact)
                        && known.len() < MAX_FACTS
                    {
                        known.insert(place, *fact);
                        is_stale[successor] = true;
                    }
                }
            }
        }
    }
}
