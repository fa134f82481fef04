//! Computes the shadows of the results of arithmetic, for both passes.

use lanescope_engine::{LANES, Probe};
use lanescope_ir::{IntOp, Op, WordOp};

use crate::plan::rules::{self, Bits};

/// Sets the probe's result, and says whether any lane has undefined bits in it.
fn map_lanes(probe: &mut Probe, rule: impl Fn(&Probe, usize) -> u64) -> bool {
    let mut results = [0; LANES];
    probe.active.lanes().for_each(|lane| results[lane] = rule(probe, lane));
    probe.set(0, &results);
    results != [0; LANES]
}

/// Handles [`Event::Rule`](crate::plan::Event::Rule), and says whether the result has undefined bits.
pub fn apply_rule(probe: &mut Probe, op: Op) -> bool {
    let count = probe.operand_count() / 2;
    if (0..count).all(|operand| probe.nonzero(operand).is_empty()) {
        probe.set_uniform(0, 0);
        return false;
    }
    map_lanes(probe, |probe, lane| {
        let bits = |at| Bits { undefined: probe.at(at, lane), value: probe.at(count + at, lane) };
        rules::undefined(op, std::array::from_fn(|at| if at < count { bits(at) } else { Bits::default() }))
    })
}

/// Whether a [`Rule`](crate::plan::Event::Rule) makes a new value of undefined operands. Bitwise operations also serve
/// to pack and copy fields with their padding, and then the operand has defined bits too, or the other is a constant.
pub fn is_arithmetic(probe: &Probe, op: Op) -> bool {
    let is_unset =
        |operand: usize| probe.nonzero(operand).lanes().any(|lane| probe.at(operand, lane) == op.class().ones());
    match op {
        Op::Select(_) | Op::Int(IntOp::And, _) | Op::Word(WordOp::Logic3) => false,
        Op::Int(IntOp::Xor, _) => is_unset(0) || is_unset(1),
        Op::Int(IntOp::Or, _) => is_unset(0) && probe.uniform(3).is_none() || is_unset(1) && probe.uniform(2).is_none(),
        _ => true,
    }
}

/// Handles [`Event::Poison`](crate::plan::Event::Poison).
pub fn poison(probe: &mut Probe) {
    let poisoned =
        (1..probe.operand_count()).map(|operand| probe.nonzero(operand)).reduce(|a, b| a | b).unwrap_or_default();
    if poisoned.is_empty() && probe.nonzero(0).is_empty() {
        return probe.set_uniform(0, 0);
    }
    map_lanes(probe, |probe, lane| if poisoned.contains(lane) { u64::MAX } else { probe.at(0, lane) });
}
