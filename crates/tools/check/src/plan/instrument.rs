//! Puts probes into a kernel, and gives each register that can be undefined a shadow register, whose set bits mark
//! the undefined ones.
//!
//! A probe on shadows is skipped while they are 0 in all lanes, so defined values cost one dispatch for a whole group.

use foldhash::HashMap;
use lanescope_ir::{
    self as ir, Access, AsyncQueue, AtomicOp, BasicBlock, BlockId, Callee, Class, Collective, Function, Input, Inst,
    InstKind, Op, Position, Reg, Rendezvous, Space, Terminator,
};

use super::flow::{Flow, Node, RegisterUses};
use super::{AccessKind, Event, Plan, ProbeInfo, rules};
use crate::Need;

/// Unless `is_checked`, only the stores that can reach global memory get probes, so that they define what they write.
pub fn instrument(kernel: &mut ir::Kernel, is_checked: bool) -> (Vec<ProbeInfo>, Flow) {
    let mut probes = Vec::new();
    let mut flow = Flow::default();
    let parameters: Vec<_> = kernel.functions.iter().map(|function| function.parameters.clone()).collect();
    for (index, function) in kernel.functions.iter_mut().enumerate() {
        let unset = function.unset_registers();
        let RegisterUses { tainted, escapes } = RegisterUses::of(function, &unset);
        let shadow_of = |reg| (is_checked && tainted[reg]).then(|| function.add_register(function.classes[reg]));
        let shadows = (0..tainted.len()).map(shadow_of).collect();
        let caller = if is_checked && index > 0 {
            function.add_register(Class::B32)
        } else {
            function.add_input(Input::Constant(0), Class::B32)
        };
        let rewriter = Rewriter {
            function,
            index,
            parameters: &parameters,
            probes: &mut probes,
            flow: &mut flow,
            shadows,
            escapes,
            constants: HashMap::default(),
            caller,
            body: Vec::new(),
            position: Position::default(),
        };
        if is_checked { rewriter.instrument_all(&unset) } else { rewriter.instrument_stores() }
    }
    (probes, flow)
}

struct Rewriter<'a> {
    function: &'a mut Function,
    index: usize,
    /// The parameters of every function, before instrumentation.
    parameters: &'a [Vec<Reg>],
    probes: &'a mut Vec<ProbeInfo>,
    flow: &'a mut Flow,
    shadows: Vec<Option<Reg>>,
    escapes: Vec<bool>,
    constants: HashMap<(u64, Class), Reg>,
    /// The register that holds the stack id of the call to this function.
    caller: Reg,
    body: Vec<Inst<InstKind>>,
    position: Position,
}

impl Rewriter<'_> {
    fn instrument_stores(mut self) {
        for block in 0..self.function.blocks.len() {
            for inst in std::mem::take(&mut self.function.blocks[block].body) {
                if let InstKind::Store(access) | InstKind::Atomic(access, _) = inst.kind
                    && matches!(access.space, Space::Generic | Space::Global)
                {
                    self.probe_with_stack(Event::Access(access, AccessKind::Store), &[], &inst.operands[..1]);
                }
                self.body.push(inst);
            }
            self.function.blocks[block].body = std::mem::take(&mut self.body);
        }
    }

    fn instrument_all(mut self, unset: &[Reg]) {
        self.add_prologue(unset);
        for block in 0..self.function.blocks.len() {
            for inst in std::mem::take(&mut self.function.blocks[block].body) {
                self.position = inst.position;
                self.instrument_inst(&inst);
                self.body.push(inst);
            }
            let mut terminator = self.function.blocks[block].terminator.clone();
            self.position = terminator.position;
            let event_after = self.instrument_terminator(&mut terminator);
            self.function.blocks[block].body = std::mem::take(&mut self.body);
            if let Some(event) = event_after {
                self.add_probe_after(block, event, &terminator);
            }
            self.function.blocks[block].terminator = terminator;
        }
    }

    /// The prologue: marks unset registers and the new frame as undefined, and adds the shadow parameters.
    fn add_prologue(&mut self, unset: &[Reg]) {
        let parameters = &self.parameters[self.index];
        for &reg in unset.iter().filter(|reg| !parameters.contains(reg)) {
            self.set_shadow(reg, u64::MAX);
        }
        if self.index > 0 {
            self.function.parameters = [vec![self.caller], self.with_shadows(parameters)].concat();
            if self.function.frame_size > 0 {
                let base = self.function.add_input(Input::FrameBase, Class::B32);
                self.probe_with_stack(Event::Enter, &[], &[base]);
            }
        }
    }

    fn constant(&mut self, value: u64, class: Class) -> Reg {
        let value = value & class.ones();
        *self.constants.entry((value, class)).or_insert_with(|| self.function.add_input(Input::Constant(value), class))
    }

    fn class(&self, reg: Reg) -> Class {
        self.function.classes[reg.index()]
    }

    fn shadow(&mut self, reg: Reg) -> Reg {
        self.shadows[reg.index()].unwrap_or_else(|| self.constant(0, self.class(reg)))
    }

    fn shadows(&mut self, registers: &[Reg]) -> Vec<Reg> {
        registers.iter().map(|&reg| self.shadow(reg)).collect()
    }

    fn with_shadows(&mut self, registers: &[Reg]) -> Vec<Reg> {
        registers.iter().flat_map(|&reg| [reg, self.shadow(reg)]).collect()
    }

    fn is_tainted(&self, registers: &[Reg]) -> bool {
        registers.iter().any(|reg| self.shadows[reg.index()].is_some())
    }

    fn set_shadow(&mut self, reg: Reg, bits: u64) {
        if let Some(shadow) = self.shadows[reg.index()] {
            let class = self.class(reg);
            let bits = self.constant(bits, self.class(reg));
            self.body.push(Inst::new(InstKind::Compute(Op::Move(class)), &[shadow], &[bits], self.position));
        }
    }

    fn nodes(&self, registers: &[Reg]) -> Vec<Node> {
        let tainted = registers.iter().filter(|reg| self.shadows[reg.index()].is_some());
        tainted.map(|&reg| Node::Register(self.index, reg)).collect()
    }

    fn connect(&mut self, results: &[Reg], sources: &[Node]) {
        self.nodes(results).into_iter().for_each(|result| self.flow.connect(result, sources.iter().copied()));
    }

    /// Appends a probe, which the engine skips while its first `guards` operands, if any, are 0 in all lanes.
    fn probe(&mut self, event: Event, guards: usize, results: &[Reg], operands: &[Reg]) -> Node {
        let probe_id = self.probes.len() as u32;
        self.probes.push(ProbeInfo { event, function: self.index, position: self.position });
        let kind = InstKind::Probe { id: Plan::PROBE | probe_id, guards: guards as u8 };
        self.body.push(Inst::new(kind, results, operands, self.position));
        Node::Probe(probe_id)
    }

    /// Appends a probe that takes the caller's stack id as its last operand.
    fn probe_with_stack(&mut self, event: Event, results: &[Reg], operands: &[Reg]) -> Node {
        let guards = usize::from(matches!(event, Event::Use(_) | Event::AsyncMmaHazard));
        self.probe(event, guards, results, &[operands, &[self.caller]].concat())
    }

    /// Appends probes that report a use if any of `registers` has undefined bits.
    fn require_defined(&mut self, registers: &[Reg], need: Need) {
        for &reg in registers {
            if let Some(shadow) = self.shadows[reg.index()] {
                let probe_id = self.probe_with_stack(Event::Use(need), &[], &[shadow]);
                self.flow.connect(probe_id, self.nodes(&[reg]));
            }
        }
    }

    /// Appends the probes and shadow operations that go before `inst`.
    fn instrument_inst(&mut self, inst: &Inst<InstKind>) {
        let Inst { results, operands, .. } = inst;
        match inst.kind {
            InstKind::Compute(op) if self.is_tainted(operands) => self.compute(op, results[0], operands),
            InstKind::Load(access) => {
                let only_decides_branches = !results.iter().any(|reg| self.escapes[reg.index()]);
                self.access(access, AccessKind::Load { only_decides_branches }, inst);
            }
            InstKind::Store(access) => self.access(access, AccessKind::Store, inst),
            InstKind::AsyncStore(access) => self.access(access, AccessKind::AsyncStore, inst),
            InstKind::Atomic(access, op) => self.access(access, AccessKind::Atomic(op), inst),
            InstKind::AsyncLoad(access) => self.access(access, AccessKind::AsyncLoad, inst),
            InstKind::CommitGroup(AsyncQueue::BulkCopies) | InstKind::WaitGroup(AsyncQueue::BulkCopies, _) => {}
            InstKind::CommitGroup(queue) => _ = self.probe_with_stack(Event::CommitGroup(queue), &[], &[]),
            InstKind::WaitGroup(queue, pending) => {
                _ = self.probe_with_stack(Event::WaitGroup(queue, pending), &[], &[])
            }
            InstKind::BulkCopy(_) => {
                self.require_defined(operands, Need::Address);
                self.probe_with_stack(Event::Copy, &[], &[]);
            }
            InstKind::Sample(_) => {
                self.require_defined(operands, Need::Address);
                results.iter().for_each(|&reg| self.set_shadow(reg, 0));
            }
            InstKind::Mma(mma) => {
                let shadows = self.shadows(operands);
                let targets = self.shadows(results);
                let guards = u8::try_from(shadows.len()).unwrap_or(0).into();
                let probe_id = self.probe(Event::Mma(mma), guards, &targets, &shadows);
                self.flow.connect(probe_id, self.nodes(operands));
                self.connect(results, &[probe_id]);
            }
            InstKind::AsyncMmaHazard => _ = self.probe_with_stack(Event::AsyncMmaHazard, &[], operands),
            InstKind::Fence(order, scope) => _ = self.probe_with_stack(Event::Fence(order, scope), &[], &[]),
            _ => results.iter().for_each(|&reg| self.set_shadow(reg, 0)),
        }
    }

    fn compute(&mut self, op: Op, result: Reg, operands: &[Reg]) {
        self.connect(&[result], &self.nodes(operands));
        let target = self.shadow(result);
        let shadows = self.shadows(operands);
        let Some(count) = rules::moved_operands(op) else {
            self.probe(Event::Rule(op), shadows.len(), &[target], &[&shadows, operands].concat());
            return;
        };
        let controls = &operands[count..];
        let moved = if self.is_tainted(controls) { self.function.add_register(op.class()) } else { target };
        self.body.push(Inst::new(
            InstKind::Compute(op),
            &[moved],
            &[&shadows[..count], controls].concat(),
            self.position,
        ));
        if moved != target {
            self.probe(Event::Poison, 1 + controls.len(), &[target], &[&[moved], &shadows[count..]].concat());
        }
    }

    fn access(&mut self, access: Access, kind: AccessKind, Inst { results, operands, .. }: &Inst<InstKind>) {
        self.require_defined(&operands[..1], Need::Address);
        let compared =
            if kind == AccessKind::Atomic(AtomicOp::CompareExchange) { access.unit.registers().1 } else { 0 };
        let stored = &operands[1 + compared..];
        let arguments = [&operands[..1], &self.shadows(stored), stored].concat();
        let shadows = self.shadows(results);
        let probe_id = self.probe_with_stack(Event::Access(access, kind), &shadows, &arguments);
        self.flow.connect(probe_id, self.nodes(stored));
        self.connect(results, &[probe_id]);
    }

    /// Appends the probes that go before a terminator. Returns the event to report once the lanes continue, if any.
    fn instrument_terminator(&mut self, terminator: &mut Inst<Terminator>) -> Option<Event> {
        let results = terminator.results.clone();
        let operands = terminator.operands.clone();
        match &terminator.kind {
            Terminator::Branch | Terminator::Switch => self.require_defined(&operands, Need::Branch),
            Terminator::Call(Callee::Host(name)) => {
                self.require_defined(&operands, Need::Argument);
                if name == "vprintf" && operands.len() >= 2 {
                    self.probe_with_stack(Event::Print, &[], &operands[..2]);
                }
                results.iter().for_each(|&reg| self.set_shadow(reg, 0));
            }
            Terminator::Call(callee) => {
                let (arguments, pointer) = operands.split_at(operands.len() - usize::from(*callee == Callee::Indirect));
                self.require_defined(pointer, Need::Address);
                if let &Callee::Direct(callee) = callee {
                    for (&parameter, &argument) in self.parameters[callee.index()].iter().zip(arguments) {
                        self.flow.connect(Node::Register(callee.index(), parameter), self.nodes(&[argument]));
                    }
                    self.connect(&results, &[Node::Results(callee.index())]);
                }
                let stack_id = self.function.add_register(Class::B32);
                self.probe_with_stack(Event::Call, &[stack_id], &[]);
                terminator.operands = [&[stack_id], &self.with_shadows(arguments)[..], pointer].concat().into();
                terminator.results = self.with_shadows(&results).into();
            }
            Terminator::Return => {
                self.flow.connect(Node::Results(self.index), self.nodes(&operands));
                terminator.operands = self.with_shadows(&operands).into();
            }
            &Terminator::Barrier { wait, aligned } => {
                self.require_defined(&operands, Need::Synchronization);
                self.probe_with_stack(Event::ReachBarrier { wait, aligned }, &[], &operands[..2]);
                results.iter().for_each(|&reg| self.set_shadow(reg, 0));
                return wait.then_some(Event::LeaveBarrier);
            }
            &Terminator::Collective(op) => {
                let members = operands[0];
                let value = operands.get(1..2).unwrap_or_default();
                let source = if op == Collective::Shuffle { operands[2] } else { members };
                self.require_defined(&[members, source], Need::Synchronization);
                let shadow = self.shadow(*value.first().unwrap_or(&members));
                self.probe_with_stack(Event::JoinWarp(op), &[], &[members, shadow, source]);
                self.connect(&results, &self.nodes(value));
                return Some(Event::LeaveWarp(op));
            }
            Terminator::Rendezvous(Rendezvous::Mbarrier) => self.require_defined(&operands, Need::Synchronization),
            &Terminator::Rendezvous(rendezvous) => {
                if rendezvous != Rendezvous::Cluster {
                    self.probe_with_stack(Event::Reach(rendezvous), &[], &[]);
                }
                return (rendezvous != Rendezvous::ClusterArrival).then_some(Event::Leave(rendezvous));
            }
            Terminator::Jump | Terminator::Exit | Terminator::DebugStop | Terminator::Trap(_) => {}
        }
        None
    }

    /// Puts a basic block with one probe on the edge that leaves `block`.
    fn add_probe_after(&mut self, block: usize, event: Event, terminator: &Inst<Terminator>) {
        let results = if event == Event::LeaveBarrier { &[] } else { &terminator.results[..] };
        let shadows = self.shadows(results);
        let probe_id = self.probe_with_stack(event, &shadows, &[]);
        self.connect(results, &[probe_id]);
        let blocks = &mut self.function.blocks;
        let edge = [BlockId(blocks.len() as u32)][..].into();
        let successors = std::mem::replace(&mut blocks[block].successors, edge);
        let terminator = Inst::new(Terminator::Jump, &[], &[], self.position);
        blocks.push(BasicBlock { body: std::mem::take(&mut self.body), terminator, successors });
    }
}
