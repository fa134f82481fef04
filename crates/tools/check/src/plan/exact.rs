//! The probes of the exact pass: one at each access and each synchronisation, and shadows wherever bits can be
//! undefined.

use lanescope_ir::{
    self as ir, Access, AsyncQueue, AtomicOp, BasicBlock, BlockId, Callee, Class, Collective, Inst, InstKind, Order,
    Reg, Rendezvous, Scope, Space, Terminator,
};

use super::flow::{self, Node, RegisterUses};
use super::rewriter::Rewriter;
use super::{AccessKind, AtomicUse, Checks, Event, JobClaim, Probes};
use crate::Need;

#[derive(Clone, Copy)]
pub struct Settings {
    pub checks: Checks,
    /// The checker may switch blocks, to show races that the usual schedule hides.
    pub steers: bool,
}

/// Gives probes only to the stores that can reach global memory, so that they define what they write.
pub fn instrument_stores(kernel: &mut ir::Kernel, probes: &mut Probes) {
    for (index, function) in kernel.functions.iter_mut().enumerate() {
        let blocks = BlockId::up_to(function.blocks.len());
        let mut rewriter = Rewriter::new(function, index, probes, &[], false);
        for id in blocks {
            let BasicBlock { body, terminator, successors } = rewriter.start_block(id);
            for inst in body {
                if let InstKind::Store(access) | InstKind::Atomic(access, _) = inst.kind
                    && matches!(access.space, Space::Generic | Space::Global)
                {
                    let event = Event::Access(access, AccessKind::Store { is_constant: false });
                    rewriter.probe_with_stack(event, &[], &inst.operands[..1]);
                }
                rewriter.push(inst);
            }
            rewriter.end_block(terminator, &successors);
        }
    }
}

pub fn instrument(kernel: &mut ir::Kernel, probes: &mut Probes, settings: Settings) {
    let parameters: Vec<_> = kernel.functions.iter().map(|function| function.parameters.clone()).collect();
    for (index, function) in kernel.functions.iter_mut().enumerate() {
        let mut unset = function.unset_registers();
        unset.retain(|reg| settings.checks.definedness && !function.parameters.contains(reg));
        // A shuffle of an absent lane gives undefined bits even where memory is not checked for them.
        let mut sources = [&function.parameters[..], &unset].concat();
        for block in &function.blocks {
            let is_source = |inst: &&Inst<InstKind>| {
                matches!(inst.kind, InstKind::Mma(_)) || settings.checks.definedness && inst.kind.access().is_some()
            };
            sources.extend(block.body.iter().filter(is_source).flat_map(|inst| &inst.results));
            sources.extend(&block.terminator.results);
        }
        let tainted = flow::computed_from(function, sources);
        let uses = RegisterUses::of(function);
        let rewriter = Rewriter::new(function, index, probes, &tainted, index > 0);
        Instrumenter { rewriter, settings, parameters: &parameters, uses }.run(&unset);
    }
}

struct Instrumenter<'a> {
    rewriter: Rewriter<'a>,
    settings: Settings,
    /// The parameters of every function, before instrumentation.
    parameters: &'a [Vec<Reg>],
    uses: RegisterUses,
}

/// For each basic block, whether it ends in the bounds check of a local object, and not in a branch of the program's.
fn bounds_checks(function: &lanescope_ir::Function) -> Vec<bool> {
    let is_overrun = |next: &BlockId| {
        matches!(function.blocks[next.index()].terminator.kind, Terminator::Trap(lanescope_ir::Trap::LocalOverrun(_)))
    };
    function.blocks.iter().map(|block| block.successors.iter().any(is_overrun)).collect()
}

impl Instrumenter<'_> {
    fn run(mut self, unset: &[Reg]) {
        let index = self.rewriter.index;
        self.rewriter.set_shadows(unset, u64::MAX);
        if index > 0 {
            let parameters = self.with_shadows(&self.parameters[index]);
            self.rewriter.function.parameters = [vec![self.rewriter.caller], parameters].concat();
        }
        self.rewriter.enter_frame();
        let bounds_checks = bounds_checks(self.rewriter.function);
        for id in BlockId::up_to(self.rewriter.function.blocks.len()) {
            let BasicBlock { body, mut terminator, successors } = self.rewriter.start_block(id);
            for inst in body {
                self.rewriter.position = inst.position;
                self.instrument_inst(&inst);
                self.rewriter.push(inst);
            }
            self.rewriter.position = terminator.position;
            if bounds_checks[id.index()] {
                self.rewriter.require_defined(&terminator.operands, Need::Address);
            } else if let Some(event) = self.instrument_terminator(&mut terminator) {
                let results = if event == Event::LeaveBarrier { Vec::new() } else { terminator.results.to_vec() };
                let jump = Inst::new(Terminator::Jump, &[], &[], terminator.position);
                self.rewriter.split_block(std::mem::replace(&mut terminator, jump));
                let shadows = self.rewriter.shadows(&results);
                let probe = self.rewriter.probe_with_stack(event, &shadows, &[]);
                self.rewriter.flow_into(&results, probe);
            }
            self.rewriter.end_block(terminator, &successors);
        }
    }

    fn with_shadows(&mut self, registers: &[Reg]) -> Vec<Reg> {
        registers.iter().flat_map(|&reg| [reg, self.rewriter.shadow(reg)]).collect()
    }

    /// Appends the probes and shadow operations that go before `inst`.
    fn instrument_inst(&mut self, inst: &Inst<InstKind>) {
        let Inst { results, operands, .. } = inst;
        let Settings { checks, steers } = self.settings;
        let rewriter = &mut self.rewriter;
        match inst.kind {
            InstKind::Compute(op) => rewriter.compute(op, results[0], operands),
            InstKind::Load(access) => self.access(access, AccessKind::Load(self.uses.of_load(results)), inst),
            InstKind::Store(access) => {
                self.access(access, AccessKind::Store { is_constant: self.uses.are_constant(&operands[1..]) }, inst)
            }
            InstKind::AsyncStore(access) => self.access(access, AccessKind::AsyncStore, inst),
            InstKind::AsyncLoad(access) => self.access(access, AccessKind::AsyncLoad, inst),
            InstKind::Atomic(access, op) => {
                let usage = self.uses.of_atomic(op, inst);
                if let Some(claim) = JobClaim::of(access, op).filter(|_| steers && usage == AtomicUse::Update) {
                    self.add_yield(Event::YieldAtJob(claim), &operands[..1]);
                }
                self.access(access, AccessKind::Atomic(op, usage), inst);
            }
            InstKind::BulkCopy(_) | InstKind::Sample(_) => {
                rewriter.require_defined(operands, Need::Address);
                rewriter.signal(Event::IndirectAccess);
                rewriter.set_shadows(results, 0);
            }
            InstKind::Mma(mma) => {
                let shadows = rewriter.shadows(operands);
                let targets = rewriter.shadows(results);
                let guards = u8::try_from(shadows.len()).unwrap_or(0).into();
                let probe = rewriter.probe(Event::Mma(mma), guards, &targets, &shadows);
                rewriter.flow_from(operands, probe);
                rewriter.flow_into(results, probe);
            }
            _ if !checks.races => rewriter.set_shadows(results, 0),
            InstKind::CommitGroup(AsyncQueue::BulkCopies) | InstKind::WaitGroup(AsyncQueue::BulkCopies, _) => {}
            InstKind::CommitGroup(queue) => rewriter.signal(Event::CommitGroup(queue)),
            InstKind::WaitGroup(queue, pending) => rewriter.signal(Event::WaitGroup(queue, pending)),
            InstKind::AsyncMmaHazard(hazard) => {
                _ = rewriter.probe_with_stack(Event::AsyncMmaHazard(hazard), &[], operands)
            }
            InstKind::Fence(order, scope) => {
                if steers && order != Order::Acquire && scope == Scope::Device {
                    self.add_yield(Event::YieldAtFence, &[]);
                }
                self.rewriter.signal(Event::Fence(order, scope));
            }
            InstKind::ProxyFence => rewriter.signal(Event::ProxyFence),
            InstKind::GridDependencyWait => rewriter.signal(Event::GridDependencyWait),
            _ => rewriter.set_shadows(results, 0),
        }
    }

    /// Appends a probe, and a yield to whom that probe says.
    fn add_yield(&mut self, event: Event, operands: &[Reg]) {
        let rewriter = &mut self.rewriter;
        let answer = rewriter.function.add_register(Class::B32);
        rewriter.probe_with_stack(event, &[answer], operands);
        rewriter.split_block(Inst::new(Terminator::Yield, &[], &[answer], rewriter.position));
    }

    fn access(&mut self, access: Access, kind: AccessKind, Inst { results, operands, .. }: &Inst<InstKind>) {
        let Checks { races, definedness } = self.settings.checks;
        let rewriter = &mut self.rewriter;
        rewriter.require_defined(&operands[..1], Need::Address);
        let is_swap = matches!(kind, AccessKind::Atomic(AtomicOp::CompareExchange, _));
        let stored = &operands[1 + if is_swap { access.unit.registers().1 } else { 0 }..];
        if kind.writes() || definedness || races && access.space != Space::Local {
            let arguments = [&operands[..1], &rewriter.shadows(stored), stored].concat();
            let shadows = if definedness { rewriter.shadows(results) } else { Vec::new() };
            let probe = rewriter.probe_with_stack(Event::Access(access, kind), &shadows, &arguments);
            rewriter.flow_from(stored, probe);
            rewriter.flow_into(results, probe);
        }
        if !definedness {
            rewriter.set_shadows(results, 0);
        }
    }

    /// Appends the probes that go before a terminator. Returns the event to report once the lanes continue, if any.
    fn instrument_terminator(&mut self, terminator: &mut Inst<Terminator>) -> Option<Event> {
        let results = terminator.results.clone();
        let operands = terminator.operands.clone();
        let rewriter = &mut self.rewriter;
        match &terminator.kind {
            Terminator::Branch | Terminator::Switch => rewriter.require_defined(&operands, Need::Branch),
            Terminator::Call(Callee::Host(name)) => {
                rewriter.require_defined(&operands, Need::Argument);
                if name == "vprintf" && operands.len() >= 2 && self.settings.checks.definedness {
                    rewriter.probe_with_stack(Event::Print, &[], &operands[..2]);
                }
                rewriter.set_shadows(&results, 0);
            }
            Terminator::Call(callee) => {
                let (arguments, pointer) = operands.split_at(operands.len() - usize::from(*callee == Callee::Indirect));
                rewriter.require_defined(pointer, Need::Address);
                if let &Callee::Direct(callee) = callee {
                    for (&parameter, &argument) in self.parameters[callee.index()].iter().zip(arguments) {
                        rewriter.flow_from(&[argument], Node::Register(callee.index(), parameter));
                    }
                    rewriter.flow_into(&results, Node::Results(callee.index()));
                }
                let stack_id = rewriter.call();
                terminator.operands = [&[stack_id], &self.with_shadows(arguments)[..], pointer].concat().into();
                terminator.results = self.with_shadows(&results).into();
            }
            Terminator::Return => {
                rewriter.flow_from(&operands, Node::Results(rewriter.index));
                terminator.operands = self.with_shadows(&operands).into();
            }
            &Terminator::Barrier { wait, aligned } => {
                rewriter.require_defined(&operands, Need::Synchronization);
                rewriter.probe_with_stack(Event::ReachBarrier { wait, aligned }, &[], &operands[..2]);
                rewriter.set_shadows(&results, 0);
                return wait.then_some(Event::LeaveBarrier);
            }
            &Terminator::Collective(op) => {
                let members = operands[0];
                let value = operands.get(1..2).unwrap_or_default();
                let source = if op == Collective::Shuffle { operands[2] } else { members };
                rewriter.require_defined(&[members, source], Need::Synchronization);
                let shadow = rewriter.shadow(*value.first().unwrap_or(&members));
                rewriter.probe_with_stack(Event::JoinWarp(op), &[], &[members, source, shadow]);
                results.iter().for_each(|&result| rewriter.flow_from(value, Node::Register(rewriter.index, result)));
                return Some(Event::LeaveWarp(op));
            }
            Terminator::Rendezvous(Rendezvous::Mbarrier) => rewriter.require_defined(&operands, Need::Synchronization),
            &Terminator::Rendezvous(rendezvous) if self.settings.checks.races => {
                if rendezvous != Rendezvous::Cluster {
                    rewriter.signal(Event::Reach(rendezvous));
                }
                return (rendezvous != Rendezvous::ClusterArrival).then_some(Event::Leave(rendezvous));
            }
            Terminator::Rendezvous(_) | Terminator::Yield => {}
            Terminator::Jump | Terminator::Exit | Terminator::DebugStop | Terminator::Trap(_) => {}
        }
        None
    }
}
