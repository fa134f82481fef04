//! Finds which bytes each call of `vprintf` was passed, so that a format which does not suit them can be told.
//!
//! The arguments lie in the caller's frame with no count and no types. But a compiler stores them just before the call,
//! so the stores since the previous call of `vprintf` show how many there are, and of which sizes.

use lanescope_ir::address::specific;
use lanescope_ir::{BasicBlock, Callee, Class, Function, Input, InstKind, IntOp, Op, Space, Terminator};

/// How many blocks before a call are searched for its stores.
const REACH: usize = 32;
const UNKNOWN: [u64; 2] = [u64::MAX; 2];

/// What a register always holds.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Constant(u64),
    /// The frame's local address plus this.
    InFrame(u64),
}

fn is_call(block: &BasicBlock) -> bool {
    matches!(&block.terminator.kind, Terminator::Call(Callee::Host(name)) if name == "vprintf")
}

/// Gives each call two more arguments, with a bit for each of the first 64 words of its arguments: set in the first if a
/// value of up to 4 bytes was stored there, and in the second if half of an 8-byte one was.
pub(crate) fn note_written_arguments(function: &mut Function) {
    if !function.blocks.iter().any(is_call) {
        return;
    }
    let known = known_registers(function);
    let mut predecessors = vec![Vec::new(); function.blocks.len()];
    for (index, block) in function.blocks.iter().enumerate() {
        block.successors.iter().for_each(|next| predecessors[next.index()].push(index));
    }
    for call in 0..function.blocks.len() {
        let (true, &[_, arguments]) = (is_call(&function.blocks[call]), &function.blocks[call].terminator.operands[..])
        else {
            continue;
        };
        // A parameter is cleared before it is stored to, so it is written twice.
        let last_write = function.blocks[call].body.iter().rfind(|step| step.results.contains(&arguments));
        let copy = last_write.filter(|step| matches!(step.kind, InstKind::Compute(Op::Move(_))));
        let written = match known[copy.map_or(arguments, |step| step.operands[0]).index()] {
            Some(Known::InFrame(address)) => written_words(function, &known, &predecessors, call, address),
            _ => UNKNOWN,
        };
        for mask in written {
            let reg = function.add_input(Input::Constant(mask), Class::B64);
            function.blocks[call].terminator.operands.push(reg);
        }
    }
}

fn written_words(
    function: &Function,
    known: &[Option<Known>],
    predecessors: &[Vec<usize>],
    call: usize,
    address: u64,
) -> [u64; 2] {
    let (_, start) = specific(Space::Generic, address);
    let mut blocks = vec![call];
    let [mut narrow, mut wide] = [0, 0];
    for next in 0..=REACH {
        let Some(&block) = blocks.get(next) else { break };
        for step in &function.blocks[block].body {
            if let InstKind::Store(access) = step.kind
                && let Some(Known::InFrame(operand)) = known[step.operands[0].index()]
                && let (Space::Local, offset) = specific(access.space, access.address(operand))
            {
                let bytes = (offset..offset + u64::from(access.unit.size())).filter_map(|at| at.checked_sub(start));
                let written = if access.unit.registers().0 == Class::B64 { &mut wide } else { &mut narrow };
                *written |= bytes.filter(|&at| at < 256).fold(0, |words, at| words | 1 << (at / 4));
            }
        }
        let earlier = predecessors[block].iter().filter(|&&other| !is_call(&function.blocks[other]));
        for &other in earlier.take(REACH + 1) {
            if !blocks.contains(&other) && blocks.len() <= REACH {
                blocks.push(other);
            }
        }
    }
    // Without even a first argument, the block was filled in some other way.
    if (narrow | wide) & 1 == 0 { UNKNOWN } else { [narrow, wide] }
}

/// The registers that are written once, with a constant or an address in the frame.
fn known_registers(function: &Function) -> Vec<Option<Known>> {
    let mut writes = vec![0u32; function.classes.len()];
    let results = function.blocks.iter().flat_map(BasicBlock::registers).flat_map(|(_, results)| results);
    results.chain(&function.parameters).for_each(|reg| writes[reg.index()] += 1);

    let mut known = vec![None; function.classes.len()];
    for &(reg, input) in &function.inputs {
        known[reg.index()] = match input {
            Input::Constant(value) => Some(Known::Constant(value)),
            Input::FrameBase => Some(Known::InFrame(0)),
            _ => None,
        };
    }
    // Blocks are in the order in which they were first named, so a use can come before its definition.
    for step in [&function.blocks; 2].into_iter().flatten().flat_map(|block| &block.body) {
        let operand = |index: usize| known[step.operands[index].index()];
        let value = match step.kind {
            InstKind::Compute(Op::Move(_) | Op::LowWord) => operand(0),
            // Compilers add with `or` where they know that the bits are clear.
            InstKind::Compute(Op::Int(IntOp::Add | IntOp::Or, _)) => match (operand(0), operand(1)) {
                (Some(Known::InFrame(a)), Some(Known::Constant(b))) => Some(Known::InFrame(a.wrapping_add(b))),
                _ => None,
            },
            _ => None,
        };
        if value.is_some() && writes[step.results[0].index()] == 1 {
            known[step.results[0].index()] = value;
        }
    }
    known
}
