//! Nothing in the hardware waits for a result of fixed latency. The stall counts from its producer up to its consumer
//! must add up to that latency.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::latencies::{Latencies, MAX_LATENCY, Pairing};
use super::{Cause, Function, Instruction, Warning};
use crate::operands::{Operand, Register, Unit};

/// A register that was written a few cycles ago.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Recent {
    producer: usize,
    register: Register,
    cycles: u8,
}

/// A read of a result of fixed latency.
pub struct Dependency {
    pub producer: usize,
    pub consumer: usize,
    pub pairing: Pairing,
    /// The sum of the stall counts on one path, from the producer's up to but not including the consumer's.
    pub cycles: u8,
    /// Whether the consumer reads no recent result of any other instruction.
    pub is_alone: bool,
    register: Register,
    atom: Option<usize>,
}

/// Visits each dependency that is shorter than [`MAX_LATENCY`], perhaps several times.
pub(super) fn dependencies(function: &Function, mut visit: impl FnMut(Dependency)) {
    let code = &function.code;
    function.graph.propagate(|index, recent: &mut Vec<Recent>| {
        let current = &code[index];
        let read = recent.iter().filter(|own| current.reads.contains(own.register));
        for &Recent { producer, register, cycles } in read.clone() {
            if current.has_opposite_guard(&code[producer]) {
                continue;
            }
            let is_alone = read.clone().all(|own| own.producer == producer);
            for operand in current.sources().filter(|operand| operand.registers().any(|own| own == register)) {
                let Some(pairing) = Pairing::of(&code[producer], current, operand, register) else { continue };
                visit(Dependency {
                    producer,
                    consumer: index,
                    pairing,
                    cycles,
                    is_alone,
                    register,
                    atom: operand.atom,
                });
            }
        }
        recent.retain(|own| !current.writes.contains(own.register));
        if !current.has_variable_latency(function.target) && current.operands.unit != Some(Unit::Warpgroup) {
            let written = current.results().flat_map(Operand::registers);
            recent.extend(written.map(|register| Recent { producer: index, register, cycles: 0 }));
        }
        // ptxas uses a stall of 0 as if it waited for every result of fixed latency.
        if current.control.stall == 0 || current.operands.unit.is_none() {
            recent.clear();
        }
        recent.iter_mut().for_each(|own| own.cycles += current.control.stall);
        recent.retain(|own| own.cycles < MAX_LATENCY);
    });
}

pub(super) fn check(function: &Function) -> Vec<Warning> {
    let waits = function.code.windows(2).enumerate().filter_map(|(index, pair)| early_wait(index, &pair[0], &pair[1]));
    early_reads(function).into_iter().chain(waits).collect()
}

fn early_reads(function: &Function) -> Vec<Warning> {
    let Some(table) = Latencies::of(function.target) else { return Vec::new() };
    let mut known = HashMap::default();
    // For each consumer, the dependency that lacks the most cycles, with their number.
    let mut worst = BTreeMap::<usize, (u8, Dependency)>::new();
    dependencies(function, |dependency| {
        let needed = *known.entry(dependency.pairing).or_insert_with(|| table.least(dependency.pairing));
        let missing = needed.saturating_sub(dependency.cycles);
        if missing > worst.get(&dependency.consumer).map_or(0, |(most, _)| *most) {
            worst.insert(dependency.consumer, (missing, dependency));
        }
    });
    let warning = |(missing, Dependency { producer, consumer, register, atom, cycles, .. })| Warning {
        instruction: consumer,
        atom,
        message: format!("{register} is read after a stall of {cycles}, and needs at least {}", cycles + missing),
        cause: Some(Cause { instruction: producer, action: "writes it" }),
        fix: format!("add {missing} to the S fields from that instruction up to the one before this"),
    };
    worst.into_values().map(warning).collect()
}

/// A scoreboard is taken a cycle after its instruction issues, so a wait in that cycle would find it free.
fn early_wait(index: usize, first: &Instruction, second: &Instruction) -> Option<Warning> {
    let mut taken = [first.control.write, first.control.read].into_iter().flatten();
    let number = taken.find(|number| first.control.stall == 1 && second.control.waits >> number & 1 == 1)?;
    Some(Warning {
        instruction: index + 1,
        atom: None,
        message: format!("scoreboard {number} is waited for after a stall of 1, and needs at least 2"),
        cause: Some(Cause { instruction: index, action: "takes it" }),
        fix: "give that instruction S02".to_owned(),
    })
}
