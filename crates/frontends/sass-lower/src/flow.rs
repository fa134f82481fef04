//! Decodes one function, and divides it into basic blocks.
//!
//! A guarded instruction that only computes stays in its block, and becomes a select. Any other is branched around,
//! together with the instructions after it that have the same guard.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use lanescope_cubin::elf::Relocation;
use lanescope_sass::SIZE;
use smallvec::SmallVec;

use crate::instruction::{Instruction, Place};
use crate::mnemonics;
use crate::module::{CodeAttributes, Module, SymbolId};

const STEP: u32 = SIZE as u32;

/// A code section, with what is needed to decode it.
pub struct Code<'m> {
    pub module: &'m Module,
    pub section: usize,
    pub attributes: CodeAttributes,
    relocations: HashMap<u64, Relocation>,
    addresses: &'m [u64],
}

/// Where control goes after an instruction, if its guard holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transfer {
    Next,
    Jump(u32),
    /// To this offset, or to the next instruction.
    Branch(u32),
    /// To one of these offsets, which are in order.
    Table(Vec<u32>),
    Call(Callee),
    /// The thread returns, exits or traps.
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    Direct(SymbolId),
    /// Through an offset in the caller's section.
    Relative,
    /// Through an address.
    Absolute,
}

pub struct Block {
    /// Indices into the function's instructions.
    pub instructions: Range<usize>,
    /// The guard of the instructions has been tested already.
    pub is_guarded: bool,
    pub end: End,
    pub successors: SmallVec<[usize; 2]>,
    pub predecessors: SmallVec<[usize; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// What the last instruction does. The successors are its targets, and then the next instruction.
    Transfer(Transfer),
    /// Tests the guard of the instruction after the block's own, and goes to the first successor if that holds.
    Guard,
}

pub struct Function<'m> {
    pub symbol: SymbolId,
    pub code: Rc<Code<'m>>,
    /// The reachable instructions, in the order of their offsets.
    pub instructions: Vec<Instruction>,
    /// In reverse postorder.
    pub blocks: Vec<Block>,
}

impl<'m> Code<'m> {
    pub fn new(module: &'m Module, section: usize, addresses: &'m [u64]) -> Self {
        let relocations = module.relocations(section).map(|relocation| (relocation.offset, relocation)).collect();
        Code { module, section, attributes: module.code_attributes(section), relocations, addresses }
    }

    fn decode(&self, offset: u32) -> Instruction {
        // No opcode is 0, so a jump out of the section finds nothing that decodes.
        let word = self.module.word(self.section, offset).unwrap_or(0);
        let mut instruction = Instruction::decode(self.module.table, word, offset);
        if let Some(&relocation) = self.relocations.get(&offset.into()) {
            let relocate = |operand: &mut crate::instruction::Operand| {
                let value = self.module.relocated_immediate(relocation, operand.immediate()?, self.addresses)?;
                operand.place = Place::Immediate(value);
                Some(())
            };
            if instruction.operands.iter_mut().find_map(relocate).is_none() && instruction.mnemonic != "YIELD" {
                instruction.mnemonic = "";
            }
        }
        instruction
    }

    pub fn transfer(&self, instruction: &Instruction) -> Transfer {
        let Instruction { operands, offset, .. } = instruction;
        let target = operands.last().and_then(|operand| operand.immediate());
        let local_target = target.map_or(u32::MAX, |target| u32::try_from(target).unwrap_or(u32::MAX));
        let has_register = operands.iter().any(|operand| operand.register().is_some_and(|it| !it.is_predicate()));
        match instruction.mnemonic {
            "BRA" if operands.len() > 1 || instruction.has(".DIV") || instruction.has(".CONV") => {
                Transfer::Branch(local_target)
            }
            "BRA" => Transfer::Jump(local_target),
            "BRX" | "BRXU" => {
                let mut targets = self.attributes.jump_tables.get(offset).cloned().unwrap_or_default();
                targets.sort_unstable();
                targets.dedup();
                Transfer::Table(targets)
            }
            "CALL" if has_register && instruction.has(".REL") => Transfer::Call(Callee::Relative),
            "CALL" if has_register => Transfer::Call(Callee::Absolute),
            "CALL" if instruction.has(".REL") => {
                let start = self.module.code_start(self.section).saturating_add(local_target);
                // ptxas also uses `CALL.REL` for a plain jump out of a long loop.
                let callee = self.module.functions.get(&start).filter(|&&callee| !self.module.is_kernel(callee));
                callee.map_or(Transfer::Jump(local_target), |&callee| Transfer::Call(Callee::Direct(callee)))
            }
            "CALL" => {
                let callee = target.and_then(|address| self.module.function_at(address));
                let callee = callee.filter(|&callee| !self.module.is_kernel(callee));
                callee.map_or(Transfer::Leave, |callee| Transfer::Call(Callee::Direct(callee)))
            }
            "EXIT" if !operands.is_empty() => Transfer::Next,
            "" | "EXIT" | "RET" | "BPT" | "JMP" | "JMX" | "JMXU" => Transfer::Leave,
            _ => Transfer::Next,
        }
    }
}

impl Transfer {
    /// The offsets that can follow an instruction at `offset`.
    fn successors(&self, offset: u32) -> SmallVec<[u32; 2]> {
        let next = offset.saturating_add(STEP);
        match *self {
            Transfer::Next | Transfer::Call(_) => [next][..].into(),
            Transfer::Jump(target) => [target][..].into(),
            Transfer::Branch(target) => [target, next].into(),
            Transfer::Table(ref targets) => targets[..].into(),
            Transfer::Leave => SmallVec::new(),
        }
    }
}

/// The start of a basic block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Label {
    offset: u32,
    is_guarded: bool,
}

impl Label {
    fn at(offset: u32) -> Label {
        Label { offset, is_guarded: false }
    }
}

impl<'m> Function<'m> {
    /// With `joins_guards`, neighbouring instructions with one guard share a test of it.
    pub fn decode(code: Rc<Code<'m>>, symbol: SymbolId, joins_guards: bool) -> Self {
        let start = code.module.symbols[symbol].value as u32;
        let mut decoded = BTreeMap::new();
        let mut leaders = HashSet::from_iter([start]);
        let mut work = vec![start];
        while let Some(offset) = work.pop() {
            decoded.entry(offset).or_insert_with(|| {
                let instruction = code.decode(offset);
                let transfer = code.transfer(&instruction);
                let mut successors = transfer.successors(offset);
                successors.extend(instruction.guard.map(|_| offset.saturating_add(STEP)));
                leaders.extend(successors.iter().filter(|_| transfer != Transfer::Next));
                work.extend(successors);
                instruction
            });
        }
        let mut function = Function { symbol, code, instructions: decoded.into_values().collect(), blocks: Vec::new() };
        function.find_blocks(start, &leaders, joins_guards);
        function
    }

    /// Visits the blocks depth first, and leaves them in reverse postorder.
    fn find_blocks(&mut self, start: u32, leaders: &HashSet<u32>, joins_guards: bool) {
        let mut seen = HashSet::from_iter([Label::at(start)]);
        let mut finished = Vec::new();
        let visit = |label| (label, self.block(label, leaders, joins_guards), 0);
        let mut stack = vec![visit(Label::at(start))];
        while let Some((_, (_, labels), edge)) = stack.last_mut() {
            let next = labels.get(*edge).copied();
            *edge += 1;
            match next {
                Some(label) => stack.extend(seen.insert(label).then(|| visit(label))),
                None => finished.extend(stack.pop()),
            }
        }
        finished.reverse();
        let numbers: HashMap<Label, usize> = finished.iter().map(|&(label, ..)| label).zip(0..).collect();
        for (_, (block, labels), _) in finished {
            self.blocks.push(Block { successors: labels.iter().map(|label| numbers[label]).collect(), ..block });
        }
        for index in 0..self.blocks.len() {
            for next in self.blocks[index].successors.clone() {
                self.blocks[next].predecessors.push(index);
            }
        }
    }

    /// The block that starts at `label`, and the labels of its successors.
    fn block(&self, label: Label, leaders: &HashSet<u32>, joins_guards: bool) -> (Block, SmallVec<[Label; 2]>) {
        let first = self.instructions.partition_point(|instruction| instruction.offset < label.offset);
        let block = |end_index, end| Block {
            instructions: first..end_index,
            is_guarded: label.is_guarded,
            end,
            successors: SmallVec::new(),
            predecessors: SmallVec::new(),
        };
        let guarded_end = label.is_guarded.then(|| self.end_of_guarded_run(first, leaders, joins_guards));
        let mut index = first;
        loop {
            let instruction = &self.instructions[index];
            if !label.is_guarded && instruction.guard.is_some() && !mnemonics::only_computes(instruction) {
                let last = &self.instructions[self.end_of_guarded_run(index, leaders, joins_guards) - 1];
                let inside = Label { offset: instruction.offset, is_guarded: true };
                return (block(index, End::Guard), [inside, Label::at(last.offset.saturating_add(STEP))].into());
            }
            index += 1;
            let transfer = self.code.transfer(instruction);
            let is_before_leader = leaders.contains(&instruction.offset.saturating_add(STEP));
            if transfer != Transfer::Next || is_before_leader || guarded_end == Some(index) {
                let successors = transfer.successors(instruction.offset).into_iter().map(Label::at).collect();
                return (block(index, End::Transfer(transfer)), successors);
            }
        }
    }

    /// The index after the last instruction that one test of the guard of instruction `first` covers.
    fn end_of_guarded_run(&self, first: usize, leaders: &HashSet<u32>, joins_guards: bool) -> usize {
        let continues = |pair: &&[Instruction]| {
            let [earlier, later] = pair else { return false };
            let is_guard = |operand: &crate::instruction::Operand| {
                matches!(operand.place, Place::Name("PR" | "UPR"))
                    || operand.register() == earlier.guard.map(|guard| guard.predicate)
            };
            joins_guards
                && later.guard == earlier.guard
                && !leaders.contains(&later.offset)
                && self.code.transfer(earlier) == Transfer::Next
                && !earlier.operands.iter().any(is_guard)
        };
        first + 1 + self.instructions[first..].windows(2).take_while(continues).count()
    }

    /// The blocks of the loop that `header` starts, which is empty if no back edge leads there. `None` if the loop has
    /// a second entry.
    pub fn loop_body(&self, header: usize) -> Option<Vec<usize>> {
        let mut work: Vec<usize> =
            self.blocks[header].predecessors.iter().copied().filter(|&from| from >= header).collect();
        let mut body = HashSet::default();
        while let Some(index) = work.pop() {
            if index < header {
                return None;
            }
            if body.insert(index) && index != header {
                work.extend(&self.blocks[index].predecessors);
            }
        }
        Some(body.into_iter().collect())
    }
}

impl Block {
    pub fn callee(&self) -> Option<Callee> {
        if let End::Transfer(Transfer::Call(callee)) = self.end { Some(callee) } else { None }
    }
}
