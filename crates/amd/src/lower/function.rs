//! Translates one function. Each result gets a new register of the IR, and values meet where paths do.

use foldhash::{HashMap, HashSet};
use lanescope_ir::address::PARAMETER_WINDOW;
use lanescope_ir::{self as ir, BlockId, Builder, Class, Input, IntOp, Reg, Sign, Terminator, Trap};

use super::values::{Fact, Value, View};
use super::{Linker, PASSED_SCALARS, PASSED_VECTORS};
use crate::Instruction;
use crate::float_mode::FloatMode;
use crate::flow::{self, Block};
use crate::instruction::{EXEC, REGISTERS, V0};
use crate::masks::{self, Knowledge};
use crate::table::Family;

pub struct Lowering<'a, 'o> {
    pub linker: &'a mut Linker<'o>,
    pub b: Builder,
    pub registers: Vec<Value>,
    /// What the instruction in hand has written. It reads all its operands first.
    pub writes: Vec<(u16, Value)>,
    /// Whether that instruction applies to this thread.
    pub enabled: Reg,
    /// Nothing is known in lockstep.
    pub knowledge: Option<Knowledge>,
    /// As the instructions before this one in the code have left it. Compilers restore it before they branch.
    pub float_mode: FloatMode,
    pub facts: HashMap<Reg, Fact>,
    /// The 64-bit values that have been seen, by their halves.
    pub pairs: HashMap<[Reg; 2], Reg>,
    /// Those that all the active lanes of a wave agree on.
    pub uniform: HashSet<Reg>,
    /// The registers in which paths meet at the start of a block, and those of them that no path has set yet.
    pub meetings: HashMap<(u32, View), Reg>,
    pub unset_meetings: Vec<(u32, View, Reg)>,
}

/// One way into a block.
struct Edge {
    from: usize,
    /// The block of the IR that lies on it.
    passage: BlockId,
    /// Each meeting's register, and what it gets.
    moves: Vec<(Reg, Reg)>,
}

impl<'a, 'o> Lowering<'a, 'o> {
    pub fn translate(linker: &'a mut Linker<'o>, start: u64) -> ir::Function {
        let object = linker.object;
        let is_kernel = start == linker.kernel.start.address;
        let address = linker.base + start;
        let blocks = flow::blocks(object, start);
        let known =
            (!linker.is_lockstep).then(|| masks::analyse(&blocks, Knowledge::at_start(is_kernel.then_some(true))));
        let mut b = Builder::new(object.functions.get(&start).map_or("", |function| &function.name));
        let zero = b.constant(0, Class::B32);
        let enabled = b.constant(1, Class::Predicate);
        let (writes, facts, pairs, uniform, meetings, unset_meetings) = Default::default();
        let registers = vec![zero.into(); REGISTERS];
        let mut this = Lowering {
            float_mode: linker.kernel.start.float_mode,
            linker,
            b,
            registers,
            writes,
            enabled,
            knowledge: None,
            facts,
            pairs,
            uniform,
            meetings,
            unset_meetings,
        };
        blocks
            .iter()
            .flat_map(|block| &block.instructions)
            .take(1)
            .for_each(|it| this.b.position = this.linker.lines.position(it));
        if is_kernel {
            this.start_wave()
        } else {
            this.receive_arguments()
        }
        this.commit();

        let starts: Vec<_> =
            [this.b.current()].into_iter().chain(blocks[1..].iter().map(|_| this.b.new_block())).collect();
        let mut ends: Vec<Vec<Value>> = Vec::new();
        let mut edges: Vec<Vec<Edge>> = blocks.iter().map(|_| Vec::new()).collect();
        for (index, block) in blocks.iter().enumerate() {
            this.b.switch_to(starts[index]);
            this.meet(&blocks, index, &ends);
            this.knowledge = known.as_ref().map(|known| known[index]);
            let passages: Vec<_> = block.successors.iter().map(|_| this.b.new_block()).collect();
            this.block(block, &passages);
            for (&next, passage) in block.successors.iter().zip(passages) {
                edges[next].push(Edge { from: index, passage, moves: Vec::new() });
            }
            ends.push(this.registers.clone());
        }
        this.connect(&starts, &ends, edges);
        ir::Function { address, ..this.b.finish() }
    }

    fn start_wave(&mut self) {
        let kernel = self.linker.kernel;
        let mut next = 0;
        let start = &kernel.start;
        let packet = kernel.packet_offset();
        self.b.reserve_frame(start.scratch, 16);
        // A buffer's descriptor, the packet, the queue, the arguments, the dispatch's number, scratch and its size.
        let values = [
            (4, 0),
            (2, PARAMETER_WINDOW + u64::from(packet)),
            (2, 0),
            (2, PARAMETER_WINDOW),
            (2, 0),
            (2, 0),
            (1, start.scratch.into()),
        ];
        for (_, (words, value)) in (0..).zip(values).filter(|(bit, _)| start.user_values >> bit & 1 != 0) {
            let halves = [value, value >> 32].map(|half| self.number(half).into());
            self.writes.extend((next..next + words).zip(halves));
            next += words;
        }
        for (register, axis) in (start.user_registers..).zip((0..3).filter(|axis| start.block_indices >> axis & 1 != 0))
        {
            self.writes.push((register, self.b.input(Input::BlockIndex(axis), Class::B32).into()));
        }
        let mut indices = self.thread_index(0);
        for axis in 1..start.thread_indices {
            let index = self.thread_index(axis);
            let field = self.with(IntOp::ShiftLeft, index, 10 * u64::from(axis));
            indices = self.int(IntOp::Or, indices, field);
            self.facts.insert(indices, Fact::ThreadIndices(axis + 1));
        }
        self.writes.push((V0, indices.into()));

        let mut is_active = self.truth(true);
        if self.linker.is_lockstep {
            let sides = [4, 6, 8].map(|at| self.b.input(Input::Parameter { offset: packet + at, size: 2 }, Class::B32));
            let threads = sides.into_iter().reduce(|a, b| self.int(IntOp::Mul, a, b)).unwrap_or(indices);
            let rank = self.b.input(Input::ThreadRank, Class::B32);
            let first_of_wave = self.with(IntOp::And, rank, !31);
            let exists = self.less(first_of_wave, threads, Sign::Unsigned);
            let is_spare = self.not(exists);
            self.when(is_spare, |this| this.b.terminate(Terminator::Exit, &[], &[]));
            is_active = self.less(rank, threads, Sign::Unsigned);
        }
        let exec = self.mask_of(is_active);
        self.writes.push((EXEC, exec));
    }

    pub fn thread_index(&mut self, axis: u8) -> Reg {
        let index = self.b.input(Input::ThreadIndex(axis), Class::B32);
        self.facts.insert(index, Fact::Small);
        index
    }

    fn receive_arguments(&mut self) {
        for number in (0..PASSED_SCALARS).chain(V0..V0 + PASSED_VECTORS).chain([EXEC]) {
            let parameter = self.b.register(if number == EXEC { Class::Predicate } else { Class::B32 });
            self.b.parameter(parameter);
            let value = if number == EXEC { self.mask_of(parameter) } else { parameter.into() };
            self.writes.push((number, value));
        }
    }

    fn commit(&mut self) {
        self.writes.drain(..).for_each(|(number, value)| self.registers[usize::from(number)] = value);
    }

    /// Sets the registers for the start of a block, given those at the `ends` of the blocks before it.
    fn meet(&mut self, blocks: &[Block], index: usize, ends: &[Vec<Value>]) {
        let earlier: Vec<_> = blocks[index].predecessors.iter().filter_map(|&from| ends.get(from)).collect();
        let (Some(first), changed) = (earlier.first(), flow::changed_in_loop(blocks, index)) else { return };
        for (number, value) in self.registers.iter_mut().enumerate() {
            let differs = changed[number] || earlier.iter().any(|other| other[number] != first[number]);
            *value =
                if differs { Value::Meeting { block: index as u32, number: number as u16 } } else { first[number] };
        }
    }

    /// Sets each meeting's register on every edge that leads to it.
    fn connect(&mut self, starts: &[BlockId], ends: &[Vec<Value>], mut edges: Vec<Vec<Edge>>) {
        while let Some((block, view, register)) = self.unset_meetings.pop() {
            for Edge { from, passage, moves } in &mut edges[block as usize] {
                self.b.switch_to(*passage);
                let value = self.view(view, &ends[*from]);
                // One meeting can feed another, so all are read before any is set.
                let copy = self.b.register(self.b.class(value));
                self.b.assign(copy, value);
                moves.push((register, copy));
            }
        }
        for (&start, Edge { passage, moves, .. }) in
            starts.iter().zip(edges).flat_map(|(start, edges)| std::iter::repeat(start).zip(edges))
        {
            self.b.switch_to(passage);
            moves.into_iter().for_each(|(register, copy)| self.b.assign(register, copy));
            self.b.terminate(Terminator::Jump, &[], &[start]);
        }
    }

    fn block(&mut self, block: &Block, passages: &[BlockId]) {
        for (index, instruction) in block.instructions.iter().enumerate() {
            self.b.position = self.linker.lines.position(instruction);
            if self.linker.has_points {
                self.b.split_block(Terminator::DebugStop, &[], &[]);
            }
            // A barrier orders all that the fences around it would.
            let mut near = block.instructions[index.saturating_sub(4)..].iter().take(9);
            let is_needless =
                matches!(instruction.stem(), "waitcnt_vscnt" | "gl0_inv") && near.any(|it| it.stem() == "barrier");
            for half in [instruction].into_iter().chain(instruction.twin.as_deref()).filter(|_| !is_needless) {
                self.enabled = self.is_active();
                if self.instruction(half).is_none() {
                    self.trap(half.is_scalar(), Trap::Unsupported(half.name()));
                }
            }
            self.commit();
            self.knowledge.iter_mut().for_each(|knowledge| knowledge.pass(instruction));
        }
        match (&block.failure, passages, block.instructions.last()) {
            (Some(what), ..) => self.b.terminate(Terminator::Trap(Trap::Unsupported(what.clone())), &[], &[]),
            (_, [_, _], Some(last)) => match self.condition(last) {
                Some(is_taken) => self.branch(is_taken, passages),
                None => self.trap(true, Trap::Unsupported(last.name())),
            },
            (_, [_], _) => self.b.terminate(Terminator::Jump, &[], passages),
            _ => self.b.terminate(Terminator::Exit, &[], &[]),
        }
    }

    /// Gives `None` if it is not supported.
    fn instruction(&mut self, it: &Instruction) -> Option<()> {
        match it.opcode.family {
            Family::Sopp | Family::Buffer => self.control(it),
            Family::Sop1 | Family::Sop2 | Family::Sopk | Family::Sopc => self.scalar(it),
            Family::Smem => self.scalar_load(it),
            Family::Ds => self.shared(it),
            Family::Flat => self.flat(it),
            _ => self.vector(it),
        }
    }
}
