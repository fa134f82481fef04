//! What the rewrites of both passes share: appending probes, and shadow registers.
//!
//! A register that can be undefined gets a shadow register, whose set bits mark the undefined ones. A probe on shadows
//! is skipped while they are 0 in all lanes, so defined values cost one dispatch for a whole group.

use foldhash::HashMap;
use lanescope_ir::{BasicBlock, BlockId, Class, Function, Input, Inst, InstKind, Op, Position, Reg, Terminator};

use super::flow::Node;
use super::{Event, Plan, ProbeInfo, Probes, rules};
use crate::Need;

/// Rewrites one function, one basic block at a time.
pub struct Rewriter<'a> {
    pub function: &'a mut Function,
    /// The function's index in its kernel.
    pub index: usize,
    probes: &'a mut Probes,
    shadows: Vec<Option<Reg>>,
    constants: HashMap<(u64, Class), Reg>,
    /// The register that holds the stack id of the call to this function.
    pub caller: Reg,
    /// The basic block that `body` will become.
    current: BlockId,
    body: Vec<Inst<InstKind>>,
    /// The position of the instruction that is being rewritten.
    pub position: Position,
}

impl<'a> Rewriter<'a> {
    /// `tainted` says which registers get shadows. With `takes_caller`, [`caller`](Self::caller) must become a parameter.
    pub fn new(
        function: &'a mut Function,
        index: usize,
        probes: &'a mut Probes,
        tainted: &[bool],
        takes_caller: bool,
    ) -> Self {
        let shadow_of =
            |(reg, &is_tainted): (usize, &bool)| is_tainted.then(|| function.add_register(function.classes[reg]));
        let mut shadows: Vec<Option<Reg>> = tainted.iter().enumerate().map(shadow_of).collect();
        shadows.resize(function.classes.len(), None);
        let caller = match takes_caller {
            true => function.add_register(Class::B32),
            false => function.add_input(Input::Constant(0), Class::B32),
        };
        Rewriter {
            function,
            index,
            probes,
            shadows,
            constants: HashMap::default(),
            caller,
            current: BlockId::ENTRY,
            body: Vec::new(),
            position: Position::default(),
        }
    }

    /// Takes a basic block apart, to be put together again by [`push`](Self::push) and [`end_block`](Self::end_block).
    pub fn start_block(&mut self, id: BlockId) -> BasicBlock {
        self.current = id;
        let block = &mut self.function.blocks[id];
        BasicBlock { body: std::mem::take(&mut block.body), ..block.clone() }
    }

    pub fn push(&mut self, inst: Inst<InstKind>) {
        self.body.push(inst);
    }

    pub fn end_block(&mut self, terminator: Inst<Terminator>, successors: &[BlockId]) {
        let body = std::mem::take(&mut self.body);
        self.function.blocks[self.current] = BasicBlock { body, terminator, successors: successors.into() };
    }

    /// Ends the basic block with `terminator`, and continues in a new one that is its only successor.
    pub fn split_block(&mut self, terminator: Inst<Terminator>) {
        let next = BlockId::new(self.function.blocks.len());
        self.end_block(terminator, &[next]);
        let placeholder = Inst::new(Terminator::Exit, &[], &[], self.position);
        self.function.blocks.push(BasicBlock { body: Vec::new(), terminator: placeholder, successors: [][..].into() });
        self.current = next;
    }

    fn constant(&mut self, value: u64, class: Class) -> Reg {
        let value = value & class.ones();
        *self.constants.entry((value, class)).or_insert_with(|| self.function.add_input(Input::Constant(value), class))
    }

    pub fn shadow(&mut self, reg: Reg) -> Reg {
        self.shadows[reg].unwrap_or_else(|| self.constant(0, self.function.classes[reg]))
    }

    pub fn shadows(&mut self, registers: &[Reg]) -> Vec<Reg> {
        registers.iter().map(|&reg| self.shadow(reg)).collect()
    }

    pub fn is_tainted(&self, registers: &[Reg]) -> bool {
        registers.iter().any(|&reg| self.shadows[reg].is_some())
    }

    /// Gives each of `registers` that has a shadow these undefined bits.
    pub fn set_shadows(&mut self, registers: &[Reg], bits: u64) {
        for &reg in registers {
            let Some(shadow) = self.shadows[reg] else { continue };
            let class = self.function.classes[reg];
            let bits = self.constant(bits, class);
            self.push(Inst::new(InstKind::Compute(Op::Move(class)), &[shadow], &[bits], self.position));
        }
    }

    pub fn nodes(&self, registers: &[Reg]) -> Vec<Node> {
        let tainted = registers.iter().filter(|&&reg| self.shadows[reg].is_some());
        tainted.map(|&reg| Node::Register(self.index, reg)).collect()
    }

    /// Records that the undefined bits of `registers` flow into `node`.
    pub fn flow_from(&mut self, registers: &[Reg], node: Node) {
        let sources = self.nodes(registers);
        self.probes.flow.connect(node, sources);
    }

    /// Records that the undefined bits of `node` flow into `registers`.
    pub fn flow_into(&mut self, registers: &[Reg], node: Node) {
        self.nodes(registers).into_iter().for_each(|result| self.probes.flow.connect(result, [node]));
    }

    /// Appends a probe, which the engine skips while its first `guards` operands, if any, are 0 in all lanes.
    pub fn probe(&mut self, event: Event, guards: usize, results: &[Reg], operands: &[Reg]) -> Node {
        let probe_id = self.probes.infos.len() as u32;
        let info = ProbeInfo {
            event,
            function: self.index,
            position: self.position,
            is_tracked: false.into(),
            site: probe_id,
            stored_constant: None,
        };
        self.probes.infos.push(info);
        let kind = InstKind::Probe { id: Plan::PROBE | probe_id, guards: guards as u8 };
        self.push(Inst::new(kind, results, operands, self.position));
        Node::Probe(probe_id)
    }

    /// Appends a probe that takes the caller's stack id as its last operand.
    pub fn probe_with_stack(&mut self, event: Event, results: &[Reg], operands: &[Reg]) -> Node {
        let guards = usize::from(matches!(event, Event::Use(_) | Event::AsyncMmaHazard(_)));
        self.probe(event, guards, results, &[operands, &[self.caller]].concat())
    }

    /// The probe that was appended last.
    pub fn latest_probe(&mut self) -> &mut ProbeInfo {
        self.probes.infos.last_mut().expect("a probe has been appended")
    }

    /// Appends a probe that has no result and no operand of its own.
    pub fn signal(&mut self, event: Event) {
        self.probe_with_stack(event, &[], &[]);
    }

    /// Appends the probe that marks a new frame as undefined, if the function has a frame.
    pub fn enter_frame(&mut self) {
        if self.index > 0 && self.function.frame_size > 0 {
            let base = self.function.add_input(Input::FrameBase, Class::B32);
            self.probe_with_stack(Event::Enter, &[], &[base]);
        }
    }

    /// Appends the probe before a call, and returns the register of the call's stack id.
    pub fn call(&mut self) -> Reg {
        let stack_id = self.function.add_register(Class::B32);
        self.probe_with_stack(Event::Call, &[stack_id], &[]);
        stack_id
    }

    /// Appends probes that report a use if any of `registers` has undefined bits.
    pub fn require_defined(&mut self, registers: &[Reg], need: Need) {
        for &reg in registers {
            if let Some(shadow) = self.shadows[reg] {
                let probe = self.probe_with_stack(Event::Use(need), &[], &[shadow]);
                self.flow_from(&[reg], probe);
            }
        }
    }

    /// Appends what computes the shadow of an operation's result.
    pub fn compute(&mut self, op: Op, result: Reg, operands: &[Reg]) {
        if !self.is_tainted(operands) {
            return self.set_shadows(&[result], 0);
        }
        let target = self.shadow(result);
        let shadows = self.shadows(operands);
        let Some(count) = rules::moved_operands(op) else {
            let probe = self.probe(Event::Rule(op), shadows.len(), &[target], &[&shadows, operands].concat());
            self.flow_from(operands, probe);
            return self.flow_into(&[result], probe);
        };
        self.flow_from(operands, Node::Register(self.index, result));
        let controls = &operands[count..];
        let moved = if self.is_tainted(controls) { self.function.add_register(op.class()) } else { target };
        self.push(Inst::new(InstKind::Compute(op), &[moved], &[&shadows[..count], controls].concat(), self.position));
        if moved != target {
            self.probe(Event::Poison, 1 + controls.len(), &[target], &[&[moved], &shadows[count..]].concat());
        }
    }
}
