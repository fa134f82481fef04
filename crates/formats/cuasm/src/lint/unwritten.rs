//! A kernel starts with nothing in its registers, so it must write one before it reads it.

use std::collections::BTreeSet;

use lanescope_sass::Value;

use super::{Function, Instruction, Warning};
use crate::operands::{File, Operand, Register, RegisterSet, Role};

pub(super) fn check(function: &Function) -> Vec<Warning> {
    // Any other function gets its arguments, and the registers that it saves, from its caller.
    if !function.is_kernel {
        return Vec::new();
    }
    let anywhere = function.code.iter().fold(RegisterSet::default(), |all, own| all | may_write(own));
    let mut reported = RegisterSet::default();
    let mut warnings = Vec::new();
    for (block, written) in function.graph.blocks.iter().zip(written_on_entry(function, anywhere)) {
        let Some(mut written) = written else { continue };
        for index in block.instructions.clone() {
            let instruction = &function.code[index];
            for operand in instruction.sources().filter(|_| instruction.operands.unit.is_some()) {
                let allowed =
                    reported | if may_be_undefined(instruction, operand) { anywhere | written } else { written };
                let Some(register) = operand.registers().find(|&own| !allowed.contains(own)) else { continue };
                reported = reported | operand.registers().collect();
                let message = match anywhere.contains(register) {
                    true => format!("{register} is read before anything has written it"),
                    false => format!("{register} is read, but never written"),
                };
                let fix = "write it first, or read another register".to_owned();
                warnings.push(Warning { instruction: index, atom: operand.atom, message, cause: None, fix });
            }
            written = written | may_write(instruction);
        }
    }
    warnings
}

/// ptxas copies, spills and merges into values that are still undefined, as when it fills a register by halves.
fn may_be_undefined(instruction: &Instruction, operand: &Operand) -> bool {
    let syntax = &instruction.syntax;
    let is_move = syntax.mnemonic == "IMAD" && syntax.atoms.get(1).is_some_and(|factor| factor.value == Value::Last);
    let merges = ["FSEL", "LOP3", "MOV", "PRMT", "SEL", "STL"].contains(&syntax.mnemonic.trim_start_matches('U'));
    operand.role == Role::Source && (is_move || merges)
}

fn may_write(instruction: &Instruction) -> RegisterSet {
    let leaves_section = instruction.syntax.mnemonic == "CALL" && instruction.syntax.has(".ABS");
    if leaves_section || instruction.operands.unit.is_none() { RegisterSet::ALL } else { instruction.writes }
}

/// For each block, the registers that some path to it writes, or `None` if no path is known. A block is visited again
/// only when its set has grown, which the number of registers limits.
fn written_on_entry(function: &Function, anywhere: RegisterSet) -> Vec<Option<RegisterSet>> {
    let blocks = &function.graph.blocks;
    let mut on_entry = vec![None; blocks.len()];
    let mut stale = BTreeSet::new();
    if let Some(first) = on_entry.first_mut() {
        // On sm_87, every kernel starts by testing UR2.
        let given = (function.target == 87).then_some(Register { file: File::Uniform, number: 2 });
        *first = Some(given.into_iter().collect());
        stale.insert(0);
    }
    while let Some(index) = stale.pop_first() {
        let block = &blocks[index];
        let code = &function.code[block.instructions.clone()];
        let written = code.iter().fold(on_entry[index].unwrap_or_default(), |all, own| all | may_write(own));
        let after_call = (block.is_call && index + 1 < blocks.len()).then_some((index + 1, anywhere));
        for (successor, written) in block.successors.iter().map(|&successor| (successor, written)).chain(after_call) {
            let merged = Some(on_entry[successor].unwrap_or_default() | written);
            if std::mem::replace(&mut on_entry[successor], merged) != merged {
                stale.insert(successor);
            }
        }
    }
    on_entry
}
