//! Translates one function, in the manner of SSA construction.
//!
//! Basic blocks are visited in reverse postorder, with a symbolic value for each machine register, and each result gets
//! a new IR register. A register whose value differs between predecessors, or may change in a loop, becomes a phi. The
//! IR has no phi instruction, so each phi that was read ends up as copies on the incoming edges.

use foldhash::{HashMap, HashSet};
use lanescope_ir::address::PARAMETER_WINDOW;
use lanescope_ir::{self as ir, BlockId, Builder, Class, Input, IntOp, Reg, Sign, Terminator, Trap};

use super::values::{Fact, Value, View};
use super::{ARGUMENT_SGPRS, ARGUMENT_VGPRS, Linker};
use crate::Instruction;
use crate::dispatch::packet::WORKGROUP_SIZE_X;
use crate::float_mode::FloatMode;
use crate::flow::{self, BasicBlock};
use crate::instruction::{EXEC, REGISTERS, V0};
use crate::masks::{self, MaskState};
use crate::table::Family;

pub struct Lowering<'a, 'o> {
    pub linker: &'a mut Linker<'o>,
    pub b: Builder,
    /// The current value of each machine register.
    pub registers: Vec<Value>,
    /// The current instruction's writes, which are held back until it has read all its operands.
    pub writes: Vec<(u16, Value)>,
    /// The predicate that says whether the current instruction applies to this thread.
    pub enabled: Reg,
    /// What the mask analysis knows before the current instruction. `None` in lockstep mode.
    pub mask_state: Option<MaskState>,
    /// The mode that the instructions lowered so far have set. Compilers restore it before they branch.
    pub float_mode: FloatMode,
    pub facts: HashMap<Reg, Fact>,
    /// The 64-bit values that have been seen, by their halves.
    pub pairs: HashMap<[Reg; 2], Reg>,
    /// The values that are the same in all active lanes of a wave.
    pub uniform: HashSet<Reg>,
    /// The IR register of each phi, by basic block and view.
    pub phis: HashMap<(u32, View), Reg>,
    /// The phis whose copies have not been emitted yet.
    pub pending_phis: Vec<(u32, View, Reg)>,
}

/// An incoming edge of a basic block.
struct Edge {
    from: usize,
    /// The IR block that splits the edge and holds its copies.
    edge_block: BlockId,
    /// The register of each phi, and the value that it gets on this edge.
    moves: Vec<(Reg, Reg)>,
}

impl<'a, 'o> Lowering<'a, 'o> {
    pub fn translate(linker: &'a mut Linker<'o>, start: u64) -> ir::Function {
        let object = linker.object;
        let is_kernel = start == linker.kernel.descriptor.address;
        let address = linker.base + start;
        let blocks = flow::blocks(object, start);
        let mask_states =
            (!linker.is_lockstep).then(|| masks::analyse(&blocks, MaskState::at_start(is_kernel.then_some(true))));
        let mut b = Builder::new(object.functions.get(&start).map_or("", |function| &function.name));
        let zero = b.constant(0, Class::B32);
        let enabled = b.constant(1, Class::Predicate);
        let registers = vec![zero.into(); REGISTERS];
        let mut this = Lowering {
            float_mode: linker.kernel.descriptor.float_mode,
            linker,
            b,
            registers,
            writes: Vec::new(),
            enabled,
            mask_state: None,
            facts: HashMap::default(),
            pairs: HashMap::default(),
            uniform: HashSet::default(),
            phis: HashMap::default(),
            pending_phis: Vec::new(),
        };
        if let Some(first) = blocks.iter().find_map(|block| block.instructions.first()) {
            this.b.position = this.linker.lines.position(first);
        }
        if is_kernel {
            this.initialize_wave()
        } else {
            this.receive_arguments()
        }
        this.commit_writes();

        let starts: Vec<_> =
            [this.b.current()].into_iter().chain(blocks[1..].iter().map(|_| this.b.new_block())).collect();
        let mut exit_values: Vec<Vec<Value>> = Vec::new();
        let mut edges: Vec<Vec<Edge>> = blocks.iter().map(|_| Vec::new()).collect();
        for (index, block) in blocks.iter().enumerate() {
            this.b.switch_to(starts[index]);
            this.merge_predecessors(&blocks, index, &exit_values);
            this.mask_state = mask_states.as_ref().map(|states| states[index]);
            let edge_blocks: Vec<_> = block.successors.iter().map(|_| this.b.new_block()).collect();
            this.block(block, &edge_blocks);
            for (&next, edge_block) in block.successors.iter().zip(edge_blocks) {
                edges[next].push(Edge { from: index, edge_block, moves: Vec::new() });
            }
            exit_values.push(this.registers.clone());
        }
        this.resolve_phis(&starts, &exit_values, edges);
        ir::Function { address, ..this.b.finish() }
    }

    /// Sets the registers that the hardware preloads when it starts a wave.
    fn initialize_wave(&mut self) {
        let kernel = self.linker.kernel;
        let mut next = 0;
        let descriptor = &kernel.descriptor;
        let packet = kernel.packet_offset();
        self.b.reserve_frame(descriptor.scratch, 16);
        // The size in words and the value of each optional user SGPR: private segment buffer, dispatch pointer, queue
        // pointer, kernarg segment pointer, dispatch id, flat scratch init and private segment size.
        let values = [
            (4, 0),
            (2, PARAMETER_WINDOW + u64::from(packet)),
            (2, 0),
            (2, PARAMETER_WINDOW),
            (2, 0),
            (2, 0),
            (1, descriptor.scratch.into()),
        ];
        for (_, (words, value)) in (0..).zip(values).filter(|(bit, _)| descriptor.user_sgpr_enables >> bit & 1 != 0) {
            let halves = [value, value >> 32].map(|half| self.const_u32(half).into());
            self.writes.extend((next..next + words).zip(halves));
            next += words;
        }
        for (register, axis) in
            (descriptor.user_sgpr_count..).zip((0..3).filter(|axis| descriptor.workgroup_id_enables >> axis & 1 != 0))
        {
            self.writes.push((register, self.b.input(Input::BlockIndex(axis), Class::B32).into()));
        }
        let mut indices = self.thread_index(0);
        for axis in 1..descriptor.workitem_id_count {
            let index = self.thread_index(axis);
            let field = self.int_imm(IntOp::ShiftLeft, index, 10 * u64::from(axis));
            indices = self.int(IntOp::Or, indices, field);
            self.facts.insert(indices, Fact::ThreadIndices(axis + 1));
        }
        self.writes.push((V0, indices.into()));

        let mut is_active = self.const_bool(true);
        if self.linker.is_lockstep {
            let dimensions = [0, 2, 4].map(|at| {
                self.b.input(Input::Parameter { offset: packet + WORKGROUP_SIZE_X + at, size: 2 }, Class::B32)
            });
            let threads = dimensions.into_iter().reduce(|a, b| self.int(IntOp::Mul, a, b)).unwrap_or(indices);
            let rank = self.b.input(Input::ThreadRank, Class::B32);
            let first_of_wave = self.int_imm(IntOp::And, rank, !31);
            let exists = self.less(first_of_wave, threads, Sign::Unsigned);
            let is_spare = self.not(exists);
            self.if_then(is_spare, |this| this.b.terminate(Terminator::Exit, &[], &[]));
            is_active = self.less(rank, threads, Sign::Unsigned);
        }
        let exec = self.ballot(is_active);
        self.writes.push((EXEC, exec));
    }

    pub fn thread_index(&mut self, axis: u8) -> Reg {
        let index = self.b.input(Input::ThreadIndex(axis), Class::B32);
        self.facts.insert(index, Fact::Small);
        index
    }

    fn receive_arguments(&mut self) {
        for number in (0..ARGUMENT_SGPRS).chain(V0..V0 + ARGUMENT_VGPRS).chain([EXEC]) {
            let parameter = self.b.register(if number == EXEC { Class::Predicate } else { Class::B32 });
            self.b.parameter(parameter);
            let value = if number == EXEC { self.ballot(parameter) } else { parameter.into() };
            self.writes.push((number, value));
        }
    }

    fn commit_writes(&mut self) {
        self.writes.drain(..).for_each(|(number, value)| self.registers[usize::from(number)] = value);
    }

    /// Sets the registers at the start of a basic block from the `exit_values` of the blocks lowered before it.
    fn merge_predecessors(&mut self, blocks: &[BasicBlock], index: usize, exit_values: &[Vec<Value>]) {
        let earlier: Vec<_> = blocks[index].predecessors.iter().filter_map(|&from| exit_values.get(from)).collect();
        let (Some(first), changed) = (earlier.first(), flow::changed_in_loop(blocks, index)) else { return };
        for (number, value) in self.registers.iter_mut().enumerate() {
            let differs = changed[number] || earlier.iter().any(|other| other[number] != first[number]);
            *value = if differs { Value::Phi { block: index as u32, number: number as u16 } } else { first[number] };
        }
    }

    /// Emits the copies for each phi on all its incoming edges, and terminates the edge blocks.
    fn resolve_phis(&mut self, starts: &[BlockId], exit_values: &[Vec<Value>], mut edges: Vec<Vec<Edge>>) {
        while let Some((block, view, register)) = self.pending_phis.pop() {
            for Edge { from, edge_block, moves } in &mut edges[block as usize] {
                self.b.switch_to(*edge_block);
                let value = self.view(view, &exit_values[*from]);
                // One phi can feed another, so all are read before any is written.
                let copy = self.b.register(self.b.class(value));
                self.b.assign(copy, value);
                moves.push((register, copy));
            }
        }
        for (&start, Edge { edge_block, moves, .. }) in
            starts.iter().zip(edges).flat_map(|(start, edges)| std::iter::repeat(start).zip(edges))
        {
            self.b.switch_to(edge_block);
            moves.into_iter().for_each(|(register, copy)| self.b.assign(register, copy));
            self.b.terminate(Terminator::Jump, &[], &[start]);
        }
    }

    fn block(&mut self, block: &BasicBlock, edge_blocks: &[BlockId]) {
        for (index, instruction) in block.instructions.iter().enumerate() {
            self.b.position = self.linker.lines.position(instruction);
            if self.linker.has_debug_stops {
                self.b.split_block(Terminator::DebugStop, &[], &[]);
            }
            // Fences near a barrier are dropped, since the barrier orders all that they would.
            let mut near = block.instructions[index.saturating_sub(4)..].iter().take(9);
            let is_redundant =
                matches!(instruction.stem(), "waitcnt_vscnt" | "gl0_inv") && near.any(|inst| inst.stem() == "barrier");
            for half in [instruction].into_iter().chain(instruction.dual_half.as_deref()).filter(|_| !is_redundant) {
                self.enabled = self.is_active();
                if self.instruction(half).is_none() {
                    self.trap(half.is_scalar(), Trap::Unsupported(half.name()));
                }
            }
            self.commit_writes();
            self.mask_state.iter_mut().for_each(|mask_state| mask_state.apply(instruction));
        }
        match (&block.failure, edge_blocks, block.instructions.last()) {
            (Some(what), ..) => self.b.terminate(Terminator::Trap(Trap::Unsupported(what.clone())), &[], &[]),
            (_, [_, _], Some(last)) => match self.condition(last) {
                Some(is_taken) => self.branch(is_taken, edge_blocks),
                None => self.trap(true, Trap::Unsupported(last.name())),
            },
            (_, [_], _) => self.b.terminate(Terminator::Jump, &[], edge_blocks),
            _ => self.b.terminate(Terminator::Exit, &[], &[]),
        }
    }

    /// Lowers one instruction. Returns `None` if it is not supported.
    fn instruction(&mut self, inst: &Instruction) -> Option<()> {
        match inst.opcode.family {
            Family::Sopp | Family::Buffer => self.control(inst),
            Family::Sop1 | Family::Sop2 | Family::Sopk | Family::Sopc => self.scalar(inst),
            Family::Smem => self.scalar_load(inst),
            Family::Ds => self.lds(inst),
            Family::Flat => self.flat(inst),
            _ => self.vector(inst),
        }
    }
}
