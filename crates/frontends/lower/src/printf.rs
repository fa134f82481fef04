//! Finds the argument bytes of each call of `vprintf`, so that a format string that does not match them can be
//! reported.
//!
//! The arguments lie in the caller's frame with no count and no types. But a compiler stores them just before the call,
//! so the stores since the previous call of `vprintf` show how many there are, and of which sizes.

use lanescope_ir::address::specific;
use lanescope_ir::{BasicBlock, Callee, Class, Function, Input, InstKind, IntOp, Op, Space, Terminator};

/// How many basic blocks before a call are searched for its stores.
const MAX_SEARCH_BLOCKS: usize = 32;
const UNKNOWN: [u64; 2] = [u64::MAX; 2];

/// What a register always holds.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Constant(u64),
    /// The frame's local address plus this.
    InFrame(u64),
}

fn calls_vprintf(block: &BasicBlock) -> bool {
    matches!(&block.terminator.kind, Terminator::Call(Callee::Host(name)) if name == "vprintf")
}

/// Adds two masks to the operands of each `vprintf` call, with a bit for each of the first 64 words of its argument
/// buffer. The first marks words written by a store of up to 4 bytes, and the second the halves of 8-byte values.
pub(crate) fn note_written_arguments(function: &mut Function) {
    if !function.blocks.iter().any(calls_vprintf) {
        return;
    }
    let known = known_registers(function);
    let mut predecessors = vec![Vec::new(); function.blocks.len()];
    for (index, block) in function.blocks.iter().enumerate() {
        block.successors.iter().for_each(|next| predecessors[next.index()].push(index));
    }
    for call in 0..function.blocks.len() {
        let (true, &[_, arguments]) =
            (calls_vprintf(&function.blocks[call]), &function.blocks[call].terminator.operands[..])
        else {
            continue;
        };
        // A parameter is cleared before it is stored to, so it is written twice.
        let last_write = function.blocks[call].body.iter().rfind(|inst| inst.results.contains(&arguments));
        let copy = last_write.filter(|inst| matches!(inst.kind, InstKind::Compute(Op::Move(_))));
        let written = match known[copy.map_or(arguments, |inst| inst.operands[0]).index()] {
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
    for next in 0..=MAX_SEARCH_BLOCKS {
        let Some(&block) = blocks.get(next) else { break };
        for inst in &function.blocks[block].body {
            if let InstKind::Store(access) = inst.kind
                && let Some(Known::InFrame(operand)) = known[inst.operands[0].index()]
                && let (Space::Local, offset) = specific(access.space, access.address(operand))
            {
                let bytes = (offset..offset + u64::from(access.unit.size())).filter_map(|at| at.checked_sub(start));
                let written = if access.unit.registers().0 == Class::B64 { &mut wide } else { &mut narrow };
                *written |= bytes.filter(|&at| at < 256).fold(0, |words, at| words | 1 << (at / 4));
            }
        }
        let earlier = predecessors[block].iter().filter(|&&other| !calls_vprintf(&function.blocks[other]));
        for &other in earlier.take(MAX_SEARCH_BLOCKS + 1) {
            if !blocks.contains(&other) && blocks.len() <= MAX_SEARCH_BLOCKS {
                blocks.push(other);
            }
        }
    }
    // If no store wrote the first word, the buffer was filled in some other way.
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
    for inst in [&function.blocks; 2].into_iter().flatten().flat_map(|block| &block.body) {
        let operand = |index: usize| known[inst.operands[index].index()];
        let value = match inst.kind {
            InstKind::Compute(Op::Move(_) | Op::LowWord) => operand(0),
            // Compilers add with `or` where they know that the bits are clear.
            InstKind::Compute(Op::Int(IntOp::Add | IntOp::Or, _)) => match (operand(0), operand(1)) {
                (Some(Known::InFrame(a)), Some(Known::Constant(b))) => Some(Known::InFrame(a.wrapping_add(b))),
                _ => None,
            },
            _ => None,
        };
        if value.is_some() && writes[inst.results[0].index()] == 1 {
            known[inst.results[0].index()] = value;
        }
    }
    known
}
