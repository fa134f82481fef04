//! Puts probes into a kernel, and gives each register that can be undefined a shadow that says which bits are.
//!
//! A probe on shadows is skipped while they are 0 in all lanes, so defined values cost one dispatch for a whole group.

use foldhash::HashMap;
use lanescope_ir::{
    self as ir, Access, AsyncQueue, AtomicOp, BasicBlock, BlockId, Callee, Class, Collective, Function, Input, Inst,
    InstKind, Op, Position, Reg, Rendezvous, Space, Terminator,
};

use super::flow::{Flow, Node, Roles};
use super::{Event, Motive, Plan, Spot, rules};
use crate::Need;

pub fn instrument(kernel: &mut ir::Kernel, is_checked: bool) -> (Vec<Spot>, Flow) {
    let mut spots = Vec::new();
    let mut flow = Flow::default();
    let parameters: Vec<_> = kernel.functions.iter().map(|function| function.parameters.clone()).collect();
    for (index, function) in kernel.functions.iter_mut().enumerate() {
        let unset = function.unset_registers();
        let Roles { tainted, escapes } = Roles::of(function, &unset);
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
            spots: &mut spots,
            flow: &mut flow,
            shadows,
            escapes,
            constants: HashMap::default(),
            caller,
            body: Vec::new(),
            position: Position::default(),
        };
        if is_checked { rewriter.check(&unset) } else { rewriter.follow_stores() }
    }
    (spots, flow)
}

struct Rewriter<'a> {
    function: &'a mut Function,
    index: usize,
    /// Of every function, as they were.
    parameters: &'a [Vec<Reg>],
    spots: &'a mut Vec<Spot>,
    flow: &'a mut Flow,
    shadows: Vec<Option<Reg>>,
    escapes: Vec<bool>,
    constants: HashMap<(u64, Class), Reg>,
    /// Holds the site of the call of this function.
    caller: Reg,
    body: Vec<Inst<InstKind>>,
    position: Position,
}

impl Rewriter<'_> {
    fn follow_stores(mut self) {
        for block in 0..self.function.blocks.len() {
            for step in std::mem::take(&mut self.function.blocks[block].body) {
                if let InstKind::Store(access) | InstKind::Atomic(access, _) = step.kind
                    && matches!(access.space, Space::Generic | Space::Global)
                {
                    self.report(Event::Access(access, Motive::Store), &[], &step.operands[..1]);
                }
                self.body.push(step);
            }
            self.function.blocks[block].body = std::mem::take(&mut self.body);
        }
    }

    fn check(mut self, unset: &[Reg]) {
        self.enter(unset);
        for block in 0..self.function.blocks.len() {
            for step in std::mem::take(&mut self.function.blocks[block].body) {
                self.position = step.position;
                self.step(&step);
                self.body.push(step);
            }
            let mut end = self.function.blocks[block].terminator.clone();
            self.position = end.position;
            let sequel = self.transfer(&mut end);
            self.function.blocks[block].body = std::mem::take(&mut self.body);
            if let Some(event) = sequel {
                self.add_sequel(block, event, &end);
            }
            self.function.blocks[block].terminator = end;
        }
    }

    fn enter(&mut self, unset: &[Reg]) {
        let parameters = &self.parameters[self.index];
        for &reg in unset.iter().filter(|reg| !parameters.contains(reg)) {
            self.set_shadow(reg, u64::MAX);
        }
        if self.index > 0 {
            self.function.parameters = [vec![self.caller], self.with_shadows(parameters)].concat();
            if self.function.frame_size > 0 {
                let base = self.function.add_input(Input::FrameBase, Class::B32);
                self.report(Event::Enter, &[], &[base]);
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

    fn probe(&mut self, event: Event, guards: usize, results: &[Reg], operands: &[Reg]) -> Node {
        let spot = self.spots.len() as u32;
        self.spots.push(Spot { event, function: self.index, position: self.position });
        let action = InstKind::Probe { id: Plan::PROBE | spot, guards: guards as u8 };
        self.body.push(Inst::new(action, results, operands, self.position));
        Node::Spot(spot)
    }

    fn report(&mut self, event: Event, results: &[Reg], operands: &[Reg]) -> Node {
        self.probe(
            event,
            matches!(event, Event::Use(_) | Event::Premature).into(),
            results,
            &[operands, &[self.caller]].concat(),
        )
    }

    fn need(&mut self, registers: &[Reg], need: Need) {
        for &reg in registers {
            if let Some(shadow) = self.shadows[reg.index()] {
                let spot = self.report(Event::Use(need), &[], &[shadow]);
                self.flow.connect(spot, self.nodes(&[reg]));
            }
        }
    }

    fn step(&mut self, step @ Inst { kind: action, results, operands, .. }: &Inst<InstKind>) {
        match *action {
            InstKind::Compute(op) if self.is_tainted(operands) => self.compute(op, results[0], operands),
            InstKind::Load(access) => {
                let is_test = !results.iter().any(|reg| self.escapes[reg.index()]);
                self.access(access, Motive::Load { is_test }, step);
            }
            InstKind::Store(access) => self.access(access, Motive::Store, step),
            InstKind::AsyncStore(access) => self.access(access, Motive::DeferredStore, step),
            InstKind::Atomic(access, op) => self.access(access, Motive::Atomic(op), step),
            InstKind::AsyncLoad(access) => self.access(access, Motive::DeferredLoad, step),
            InstKind::CommitGroup(AsyncQueue::BulkCopies) | InstKind::WaitGroup(AsyncQueue::BulkCopies, _) => {}
            InstKind::CommitGroup(queue) => _ = self.report(Event::Commit(queue), &[], &[]),
            InstKind::WaitGroup(queue, pending) => _ = self.report(Event::Await(queue, pending), &[], &[]),
            InstKind::BulkCopy(_) => {
                self.need(operands, Need::Address);
                self.report(Event::Copy, &[], &[]);
            }
            InstKind::Sample(_) => {
                self.need(operands, Need::Address);
                results.iter().for_each(|&reg| self.set_shadow(reg, 0));
            }
            InstKind::Mma(product) => {
                let shadows = self.shadows(operands);
                let targets = self.shadows(results);
                let guards = u8::try_from(shadows.len()).unwrap_or(0).into();
                let spot = self.probe(Event::Product(product), guards, &targets, &shadows);
                self.flow.connect(spot, self.nodes(operands));
                self.connect(results, &[spot]);
            }
            InstKind::AsyncMmaHazard => _ = self.report(Event::Premature, &[], operands),
            InstKind::Fence(order, scope) => _ = self.report(Event::Fence(order, scope), &[], &[]),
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
            self.probe(Event::Spoil, 1 + controls.len(), &[target], &[&[moved], &shadows[count..]].concat());
        }
    }

    fn access(&mut self, access: Access, motive: Motive, Inst { results, operands, .. }: &Inst<InstKind>) {
        self.need(&operands[..1], Need::Address);
        let compared = if motive == Motive::Atomic(AtomicOp::CompareExchange) { access.unit.registers().1 } else { 0 };
        let stored = &operands[1 + compared..];
        let arguments = [&operands[..1], &self.shadows(stored), stored].concat();
        let shadows = self.shadows(results);
        let spot = self.report(Event::Access(access, motive), &shadows, &arguments);
        self.flow.connect(spot, self.nodes(stored));
        self.connect(results, &[spot]);
    }

    /// Gives the event for when the lanes go on, if there is one.
    fn transfer(&mut self, end: &mut Inst<Terminator>) -> Option<Event> {
        let results = end.results.clone();
        let operands = end.operands.clone();
        match &end.kind {
            Terminator::Branch | Terminator::Switch => self.need(&operands, Need::Branch),
            Terminator::Call(Callee::Host(name)) => {
                self.need(&operands, Need::Argument);
                if name == "vprintf" && operands.len() >= 2 {
                    self.report(Event::Print, &[], &operands[..2]);
                }
                results.iter().for_each(|&reg| self.set_shadow(reg, 0));
            }
            Terminator::Call(callee) => {
                let (arguments, pointer) = operands.split_at(operands.len() - usize::from(*callee == Callee::Indirect));
                self.need(pointer, Need::Address);
                if let &Callee::Direct(callee) = callee {
                    for (&parameter, &argument) in self.parameters[callee.index()].iter().zip(arguments) {
                        self.flow.connect(Node::Register(callee.index(), parameter), self.nodes(&[argument]));
                    }
                    self.connect(&results, &[Node::Results(callee.index())]);
                }
                let site = self.function.add_register(Class::B32);
                self.report(Event::Call, &[site], &[]);
                end.operands = [&[site], &self.with_shadows(arguments)[..], pointer].concat().into();
                end.results = self.with_shadows(&results).into();
            }
            Terminator::Return => {
                self.flow.connect(Node::Results(self.index), self.nodes(&operands));
                end.operands = self.with_shadows(&operands).into();
            }
            &Terminator::Barrier { wait, aligned } => {
                self.need(&operands, Need::Synchronization);
                self.report(Event::ReachBarrier { wait, aligned }, &[], &operands[..2]);
                results.iter().for_each(|&reg| self.set_shadow(reg, 0));
                return wait.then_some(Event::LeaveBarrier);
            }
            &Terminator::Collective(op) => {
                let members = operands[0];
                let value = operands.get(1..2).unwrap_or_default();
                let source = if op == Collective::Shuffle { operands[2] } else { members };
                self.need(&[members, source], Need::Synchronization);
                let shadow = self.shadow(*value.first().unwrap_or(&members));
                self.report(Event::JoinWarp(op), &[], &[members, shadow, source]);
                self.connect(&results, &self.nodes(value));
                return Some(Event::LeaveWarp(op));
            }
            Terminator::Rendezvous(Rendezvous::Mbarrier) => self.need(&operands, Need::Synchronization),
            &Terminator::Rendezvous(rendezvous) => {
                if rendezvous != Rendezvous::Cluster {
                    self.report(Event::Reach(rendezvous), &[], &[]);
                }
                return (rendezvous != Rendezvous::ClusterArrival).then_some(Event::Leave(rendezvous));
            }
            Terminator::Jump | Terminator::Exit | Terminator::DebugStop | Terminator::Trap(_) => {}
        }
        None
    }

    /// Puts a block with one probe on the way out of `block`.
    fn add_sequel(&mut self, block: usize, event: Event, end: &Inst<Terminator>) {
        let results = if event == Event::LeaveBarrier { &[] } else { &end.results[..] };
        let shadows = self.shadows(results);
        let spot = self.report(event, &shadows, &[]);
        self.connect(results, &[spot]);
        let blocks = &mut self.function.blocks;
        let sequel = [BlockId(blocks.len() as u32)][..].into();
        let successors = std::mem::replace(&mut blocks[block].successors, sequel);
        let end = Inst::new(Terminator::Jump, &[], &[], self.position);
        blocks.push(BasicBlock { body: std::mem::take(&mut self.body), terminator: end, successors });
    }
}
