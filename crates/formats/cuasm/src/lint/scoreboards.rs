//! An instruction of variable latency reads its sources and writes its results some time after it issues. Until a wait
//! for its scoreboard, its results must not be touched and its sources must not be overwritten.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_sass::{Control, Value};

use super::{Cause, Function, Instruction, Warning};
use crate::operands::{File, Operand, RegisterSet, Unit};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Read,
    Write,
}

/// An access that may not have happened yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    instruction: usize,
    access: Access,
    /// The scoreboards, one bit each, any of which is released only after the access.
    covered_by: u8,
    /// Whether the instruction's guard has been written since.
    has_stale_guard: bool,
}

/// Whether `later` makes its access of the kind `access` only after `earlier` has made its own.
fn is_in_order(earlier: &Instruction, access: Access, later: &Instruction) -> bool {
    use Unit::*;
    match (access, earlier.operands.unit, later.operands.unit) {
        // Accesses to memory leave through one queue, though their results come back by different ways.
        (Access::Read, Some(Shared | Global), Some(Shared | Global)) => true,
        (Access::Write, Some(Global | Texture | Constant | Other), _) => {
            earlier.syntax.mnemonic == later.syntax.mnemonic && ["LDTM", "S2UR"].contains(&later.syntax.mnemonic)
        }
        (_, earlier, later) => earlier == later,
    }
}

/// Whether `barrier` is one that ptxas relies on to wait until `earlier` has read its sources.
fn drains(barrier: &Instruction, earlier: &Instruction, target: u32) -> bool {
    target == 75
        && barrier.syntax.mnemonic == "BAR"
        && matches!(earlier.operands.unit, Some(Unit::Shared | Unit::Global))
}

fn bit(scoreboard: Option<u8>) -> u8 {
    scoreboard.map_or(0, |number| 1 << number) & 0x3f
}

/// The scoreboards that an instruction waits for. `DEPBAR` waits for a count to fall, which is taken for a full wait.
fn awaited(instruction: &Instruction) -> u8 {
    let syntax = &instruction.syntax;
    let mut waits = instruction.control.waits;
    if syntax.mnemonic == "DEPBAR" {
        if let Some(Value::Register(number)) = syntax.atoms.first().map(|atom| atom.value) {
            waits |= bit(Some(number as u8));
        }
        let listed = syntax.words.iter().filter(|word| word.text.starts_with('{')).flat_map(|word| word.text.chars());
        listed.filter_map(|digit| digit.to_digit(6)).for_each(|number| waits |= 1 << number);
    }
    waits
}

/// The registers that an instruction of variable latency accesses after it has issued.
struct Late {
    reads: RegisterSet,
    writes: RegisterSet,
}

impl Late {
    fn of(instruction: &Instruction) -> Self {
        let reads = instruction.sources().filter(|operand| operand.first.file == File::General);
        // The predicate of `ATOM` says only whether it accepts the address, and does not wait for memory.
        let is_early = |operand: &&Operand| instruction.syntax.mnemonic == "ATOM" && operand.first.file.is_predicate();
        let writes = instruction.results().filter(|operand| !is_early(operand));
        Late {
            reads: reads.flat_map(Operand::registers).collect(),
            writes: writes.flat_map(Operand::registers).collect(),
        }
    }

    fn registers(&self, access: Access) -> &RegisterSet {
        if access == Access::Read { &self.reads } else { &self.writes }
    }
}

/// The scoreboards that an instruction holds until it has made its accesses of this kind.
fn held(control: Control, access: Access) -> u8 {
    bit(control.write) | bit(control.read.filter(|_| access == Access::Read))
}

/// The access of `current` that must not overtake the one to `registers` that `earlier` has `pending`.
fn conflict(
    earlier: &Instruction,
    pending: &Pending,
    registers: &RegisterSet,
    current: &Instruction,
) -> Option<Access> {
    if !pending.has_stale_guard && current.has_opposite_guard(earlier) {
        None
    } else if pending.access == Access::Write && registers.intersects(&current.reads) {
        Some(Access::Read)
    } else {
        (registers.intersects(&current.writes) && !is_in_order(earlier, pending.access, current))
            .then_some(Access::Write)
    }
}

pub(super) fn check(function: &Function) -> Vec<Warning> {
    let code = &function.code;
    let late: Vec<_> = code.iter().map(Late::of).collect();
    // One mistake makes every later use wrong, so each pending access is reported once.
    let mut warnings = BTreeMap::new();
    function.graph.propagate(|index, facts: &mut Vec<Pending>| {
        let current = &code[index];
        if current.operands.unit.is_none() {
            return facts.clear();
        }
        let waits = awaited(current);
        facts.retain_mut(|pending| {
            let earlier = &code[pending.instruction];
            let is_drained = pending.access == Access::Read && drains(current, earlier, function.target);
            if pending.covered_by & waits != 0 || is_drained {
                return false;
            }
            let registers = late[pending.instruction].registers(pending.access);
            if let Some(access) = conflict(earlier, pending, registers, current) {
                let key = (pending.instruction, Reverse(pending.access));
                warnings.entry(key).or_insert_with(|| warning(code, pending, registers, index, access));
                return false;
            }
            if is_in_order(earlier, pending.access, current) {
                pending.covered_by |= held(current.control, pending.access);
            }
            pending.has_stale_guard |= current.changes_guard_of(earlier);
            true
        });
        for access in [Access::Write, Access::Read] {
            if current.has_variable_latency(function.target) && !late[index].registers(access).is_empty() {
                let covered_by = held(current.control, access);
                let has_stale_guard = current.changes_guard_of(current);
                facts.push(Pending { instruction: index, access, covered_by, has_stale_guard });
            }
        }
    });
    // A wait for an instruction's results also covers its sources, so that warning is enough where both apply.
    let mut warnings: Vec<_> = warnings.into_values().flatten().collect();
    warnings.dedup_by_key(|warning| (warning.instruction, warning.cause.as_ref().map(|cause| cause.instruction)));
    warnings
}

/// The warning for instruction `index`, which makes an `access` to one of the `registers` that are `pending`.
fn warning(
    code: &[Instruction],
    pending: &Pending,
    registers: &RegisterSet,
    index: usize,
    access: Access,
) -> Option<Warning> {
    let touched = |operand: &Operand| Some((operand.atom, operand.registers().find(|&own| registers.contains(own))?));
    let (verb, (atom, register)) = match access {
        Access::Read => ("read", code[index].sources().find_map(touched)?),
        Access::Write => ("overwritten", code[index].results().find_map(touched)?),
    };
    let control = code[pending.instruction].control;
    let (action, field, own) = match pending.access {
        Access::Read => ("may not have read it yet", 'R', control.read.or(control.write)),
        Access::Write => ("may not have written it yet", 'W', control.write),
    };
    let covering = (0..6).find(|number| pending.covered_by >> number & 1 == 1);
    let (message, fix) = match own.filter(|&number| number < 6).or(covering) {
        Some(number) => (
            format!("{register} is {verb} without a wait for scoreboard {number}"),
            format!("put {number} in the B field here"),
        ),
        None => (
            format!("{register} is {verb} after an instruction of variable latency that has no scoreboard for it"),
            format!("put a scoreboard in that instruction's {field} field, and the same one in the B field here"),
        ),
    };
    Some(Warning {
        instruction: index,
        atom,
        message,
        cause: Some(Cause { instruction: pending.instruction, action }),
        fix,
    })
}
