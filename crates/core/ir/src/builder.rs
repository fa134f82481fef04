//! Builds a function, one instruction at a time.

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::{BasicBlock, BlockId, Class, Function, Input, Inst, InstKind, IntOp, Op, Position, Reg, Terminator};

/// Appends instructions to a current basic block. A block that gets no terminator returns nothing.
pub struct Builder {
    function: Function,
    current: BlockId,
    inputs: HashMap<(Input, Class), Reg>,
    constants: HashMap<Reg, u64>,
    /// The origin of the instructions added from now on.
    pub position: Position,
}

impl Builder {
    pub fn new(name: &str) -> Self {
        let mut builder = Builder {
            function: Function { name: name.to_owned(), frame_alignment: 1, ..Function::default() },
            current: BlockId(0),
            inputs: HashMap::new(),
            constants: HashMap::new(),
            position: Position::default(),
        };
        builder.new_block();
        builder
    }

    pub fn finish(self) -> Function {
        self.function
    }

    pub fn register(&mut self, class: Class) -> Reg {
        self.function.add_register(class)
    }

    pub fn class(&self, reg: Reg) -> Class {
        self.function.classes[reg.index()]
    }

    /// Makes `reg` the function's next parameter.
    pub fn parameter(&mut self, reg: Reg) {
        self.function.parameters.push(reg);
    }

    pub fn input(&mut self, input: Input, class: Class) -> Reg {
        if let Some(&reg) = self.inputs.get(&(input, class)) {
            return reg;
        }
        let reg = self.function.add_input(input, class);
        self.inputs.insert((input, class), reg);
        if let Input::Constant(value) = input {
            self.constants.insert(reg, value);
        }
        reg
    }

    /// A register that holds the low bits of `value`.
    pub fn constant(&mut self, value: u64, class: Class) -> Reg {
        self.input(Input::Constant(value & class.ones()), class)
    }

    pub fn constant_value(&self, reg: Reg) -> Option<u64> {
        self.constants.get(&reg).copied()
    }

    pub fn frame_size(&self) -> u32 {
        self.function.frame_size
    }

    /// Takes room in the frame and gives its offset, or `None` past 4 GiB.
    pub fn reserve_frame(&mut self, size: u32, alignment: u32) -> Option<u32> {
        let offset = self.function.frame_size.checked_next_multiple_of(alignment)?;
        self.function.frame_size = offset.checked_add(size)?;
        self.function.frame_alignment = self.function.frame_alignment.max(alignment);
        Some(offset)
    }

    pub fn push(&mut self, kind: InstKind, results: &[Reg], operands: &[Reg]) {
        let inst = Inst::new(kind, results, operands, self.position);
        self.function.blocks[self.current.index()].body.push(inst);
    }

    /// Adds an instruction whose one result is a new register.
    pub fn produce(&mut self, kind: InstKind, class: Class, operands: &[Reg]) -> Reg {
        let result = self.register(class);
        self.push(kind, &[result], operands);
        result
    }

    pub fn compute(&mut self, op: Op, operands: &[Reg]) -> Reg {
        self.produce(InstKind::Compute(op), op.class(), operands)
    }

    /// An integer operation at the width of its first operand.
    pub fn int(&mut self, op: IntOp, operands: &[Reg]) -> Reg {
        self.compute(Op::Int(op, self.class(operands[0])), operands)
    }

    /// An integer operation whose second operand is a constant.
    pub fn int_with(&mut self, op: IntOp, a: Reg, b: u64) -> Reg {
        let is_shift = matches!(op, IntOp::ShiftLeft | IntOp::ShiftRight(_));
        if b == 0 && (is_shift || op == IntOp::Add) {
            return a;
        }
        let b = self.constant(b, if is_shift { Class::B32 } else { self.class(a) });
        self.int(op, &[a, b])
    }

    pub fn not(&mut self, a: Reg) -> Reg {
        self.int_with(IntOp::Xor, a, u64::MAX)
    }

    pub fn select(&mut self, condition: Reg, then: Reg, otherwise: Reg) -> Reg {
        self.compute(Op::Select(self.class(then)), &[then, otherwise, condition])
    }

    pub fn assign(&mut self, target: Reg, value: Reg) {
        self.push(InstKind::Compute(Op::Move(self.class(target))), &[target], &[value]);
    }

    pub fn new_block(&mut self) -> BlockId {
        let terminator = Inst::new(Terminator::Return, &[], &[], self.position);
        self.function.blocks.push(BasicBlock { body: Vec::new(), terminator, successors: SmallVec::new() });
        BlockId(self.function.blocks.len() as u32 - 1)
    }

    pub fn current(&self) -> BlockId {
        self.current
    }

    pub fn switch_to(&mut self, block: BlockId) {
        self.current = block;
    }

    /// Ends the current block. Instructions added before the next [`switch_to`](Self::switch_to) are unreachable.
    pub fn terminate(&mut self, terminator: Terminator, operands: &[Reg], successors: &[BlockId]) {
        let block = &mut self.function.blocks[self.current.index()];
        block.terminator = Inst::new(terminator, &[], operands, self.position);
        block.successors = successors.into();
        self.current = self.new_block();
    }

    /// Ends the current block with a terminator that has one successor, and continues in that new block.
    pub fn split_block(&mut self, terminator: Terminator, results: &[Reg], operands: &[Reg]) {
        let next = self.new_block();
        let block = &mut self.function.blocks[self.current.index()];
        block.terminator = Inst::new(terminator, results, operands, self.position);
        block.successors = [next][..].into();
        self.current = next;
    }
}
