//! The probes of the speculative pass, which stops at the first undefined load. So only the registers that can be read
//! before they are written need shadows, and those go no further than arithmetic.

use foldhash::HashMap;
use lanescope_ir::{
    self as ir, Access, AtomicOp, BasicBlock, BlockId, Callee, Collective, Function, Inst, InstKind, Reg, Scope, Space,
    Strength, Terminator,
};

use super::flow::{self, RegisterUses};
use super::rewriter::Rewriter;
use super::{AccessKind, AtomicUse, Checks, Event, LoadUse, Probes};
use crate::Need;

/// How the speculative pass divides one state space into cells.
#[derive(Clone, Copy)]
pub struct Granule {
    /// A cell has `1 << shift` bytes, which is the size of the narrowest store. So a store covers whole cells.
    pub shift: u32,
    pub has_atomics: bool,
}

#[derive(Clone, Copy)]
pub struct Granules {
    pub global: Granule,
    pub shared: Granule,
    pub local: Granule,
}

impl Granules {
    pub fn of(kernel: &ir::Kernel) -> Granules {
        let of = |space: Space| {
            let mut granule = Granule { shift: ir::Unit::B32x4.size().ilog2(), has_atomics: false };
            for inst in kernel.functions.iter().flat_map(|function| &function.blocks).flat_map(|block| &block.body) {
                if let InstKind::Store(access) | InstKind::Atomic(access, _) = inst.kind
                    && (access.space == space || access.space == Space::Generic)
                {
                    granule.shift = granule.shift.min(access.unit.size().ilog2());
                    granule.has_atomics |= matches!(inst.kind, InstKind::Atomic(..));
                }
            }
            granule
        };
        Granules { global: of(Space::Global), shared: of(Space::Shared), local: of(Space::Local) }
    }
}

pub fn instrument(kernel: &mut ir::Kernel, probes: &mut Probes, checks: Checks) {
    // The pass finds accesses between shared variables itself, which lets the engine use machine code.
    kernel.has_shared_gaps = false;
    let needs_stacks: Vec<bool> = kernel.functions.iter().map(needs_stack).collect();
    for (index, function) in kernel.functions.iter_mut().enumerate() {
        let mut unset = function.unset_registers();
        unset.retain(|reg| checks.definedness && !function.parameters.contains(reg));
        let tainted = flow::computed_from(function, unset.clone());
        let uses = RegisterUses::of(function);
        let rewriter = Rewriter::new(function, index, probes, &tainted, index > 0);
        Instrumenter { rewriter, checks, needs_stacks: &needs_stacks, uses, first_loads: HashMap::default() }
            .run(&unset);
    }
}

/// Whether a function, or one that it calls, can add to a footprint, which names the callers.
fn needs_stack(function: &Function) -> bool {
    let is_global = |access: Access| matches!(access.space, Space::Global | Space::Generic);
    function.blocks.iter().any(|block| {
        matches!(block.terminator.kind, Terminator::Call(_))
            || block.body.iter().any(|inst| inst.kind.access().is_some_and(is_global))
    })
}

struct Instrumenter<'a> {
    rewriter: Rewriter<'a>,
    checks: Checks,
    needs_stacks: &'a [bool],
    uses: RegisterUses,
    /// The probe of the first load of each entry in the line table and each size.
    first_loads: HashMap<(u32, u32), u32>,
}

impl Instrumenter<'_> {
    fn run(mut self, unset: &[Reg]) {
        self.rewriter.set_shadows(unset, u64::MAX);
        if self.rewriter.index > 0 {
            self.rewriter.function.parameters.insert(0, self.rewriter.caller);
        }
        if self.checks.definedness {
            self.rewriter.enter_frame();
        }
        for id in BlockId::up_to(self.rewriter.function.blocks.len()) {
            let BasicBlock { body, mut terminator, successors } = self.rewriter.start_block(id);
            for inst in body {
                self.rewriter.position = inst.position;
                if let InstKind::Compute(op) = inst.kind {
                    self.rewriter.compute(op, inst.results[0], &inst.operands);
                } else {
                    self.cut_shadows(&inst);
                    self.instrument_inst(&inst);
                }
                self.rewriter.push(inst);
            }
            self.rewriter.position = terminator.position;
            self.cut_shadows(&terminator);
            self.instrument_terminator(&mut terminator);
            self.rewriter.end_block(terminator, &successors);
        }
    }

    /// Makes any undefined operand cancel the pass, so that the results are defined.
    fn cut_shadows<A>(&mut self, inst: &Inst<A>) {
        self.rewriter.require_defined(&inst.operands, Need::Argument);
        self.rewriter.set_shadows(&inst.results, 0);
    }

    fn instrument_inst(&mut self, inst: &Inst<InstKind>) {
        // A strong access to global memory may pass a flag to another stream or to the host.
        let is_private = |access: Access| !access.is_coherent() || access.space == Space::Shared;
        let is_atomic_for_all = |access: Access| {
            access.space == Space::Shared
                || matches!(access.strength, Strength::Legacy(Scope::Device) | Strength::Relaxed(Scope::Device))
        };
        let (access, kind) = match inst.kind {
            InstKind::Load(access) if is_private(access) => (access, AccessKind::Load(LoadUse::Mixed)),
            InstKind::Store(access) if is_private(access) => (access, AccessKind::Store { is_constant: false }),
            InstKind::Atomic(access, op) if is_atomic_for_all(access) && op != AtomicOp::MbarrierUpdate => {
                (access, AccessKind::Atomic(op, AtomicUse::Update))
            }
            InstKind::Mma(_) | InstKind::ActiveLanes | InstKind::Clock | InstKind::Timer | InstKind::Sleep => return,
            InstKind::GrowFrame | InstKind::GridDependencyWait => return,
            _ => return self.rewriter.signal(Event::NeedsExactPass),
        };
        let Checks { races, definedness } = self.checks;
        let is_needed = match access.space {
            Space::Local => definedness,
            Space::Global => races || definedness || kind.writes(),
            Space::Shared | Space::Generic => true,
        };
        if is_needed {
            self.rewriter.probe_with_stack(Event::Access(access, kind), &[], &inst.operands[..1]);
            let size = access.unit.size();
            let stored = if let (InstKind::Store(_), &[_, value]) = (inst.kind, &inst.operands[..]) {
                Some(value)
            } else {
                None
            };
            let probe = self.rewriter.latest_probe();
            probe.stored_constant =
                stored.and_then(|value| self.uses.launch_constant(value)).map(|input| (input, size));
            if let (Some(line), InstKind::Load(_)) = (inst.position.source, inst.kind) {
                probe.site = *self.first_loads.entry((line, size)).or_insert(probe.site);
            }
        }
    }

    fn instrument_terminator(&mut self, terminator: &mut Inst<Terminator>) {
        let operands = &terminator.operands;
        let is = |index: usize, value: u64| self.uses.constant(operands[index]) == Some(value);
        match terminator.kind {
            Terminator::Call(Callee::Direct(callee)) if !self.needs_stacks[callee.index()] => {
                terminator.operands.insert(0, self.rewriter.caller)
            }
            Terminator::Call(Callee::Direct(_) | Callee::Indirect) => {
                terminator.operands.insert(0, self.rewriter.call())
            }
            Terminator::Barrier { wait: true, aligned } if is(0, 0) && is(1, 0) => {
                self.rewriter.signal(Event::ReachBarrier { wait: true, aligned })
            }
            Terminator::Collective(op @ (Collective::Shuffle | Collective::Sync)) => {
                let source = operands[if op == Collective::Shuffle { 2 } else { 0 }];
                self.rewriter.probe_with_stack(Event::JoinWarp(op), &[], &[operands[0], source]);
            }
            Terminator::Collective(_) if is(0, u32::MAX.into()) => {}
            Terminator::Collective(op) => _ = self.rewriter.probe_with_stack(Event::JoinWarp(op), &[], &operands[..1]),
            Terminator::Call(Callee::Host(_)) | Terminator::Barrier { .. } | Terminator::Rendezvous(_) => {
                self.rewriter.signal(Event::NeedsExactPass)
            }
            Terminator::Jump | Terminator::Branch | Terminator::Switch | Terminator::Return | Terminator::Exit => {}
            Terminator::Yield | Terminator::DebugStop | Terminator::Trap(_) => {}
        }
    }
}
