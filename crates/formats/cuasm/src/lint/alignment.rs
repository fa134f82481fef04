//! A pair of registers must start at an even one, and anything wider at a multiple of four.

use super::{Function, Warning};
use crate::operands::{Operand, Register};

pub(super) fn check(function: &Function) -> Vec<Warning> {
    let each = function.code.iter().enumerate().flat_map(|(index, instruction)| {
        instruction.operands.registers.iter().filter_map(move |operand| misaligned(index, operand))
    });
    each.collect()
}

fn misaligned(instruction: usize, &Operand { first, count, atom, .. }: &Operand) -> Option<Warning> {
    let alignment = count.next_power_of_two().min(4);
    if first.number.is_multiple_of(alignment) {
        return None;
    }
    let message = match count {
        2 => format!("{first} starts a pair of registers, so it must be even"),
        _ => format!("{first} starts a group of {count} registers, so it must be a multiple of 4"),
    };
    let below = Register { number: first.number / alignment * alignment, ..first };
    let above = Register { number: below.number + alignment, ..first };
    Some(Warning { instruction, atom, message, cause: None, fix: format!("move the value to {below} or {above}") })
}
