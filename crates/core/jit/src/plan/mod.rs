//! Plans one basic block, as scalar operations and loops over chunks of lanes.
//!
//! # Model
//!
//! The planner interprets the block abstractly, with a [`Form`] for each live register. An instruction takes the
//! cheapest way that fits it:
//!
//! 1. Constant folding by the host, if its operands are known in every lane.
//! 2. A few scalar instructions, if its result is a scalar plus a table (`affine.rs`).
//! 3. Nodes in the open loop over chunks, so that values pass from one instruction to the next in vector registers
//!    (`integers.rs`, `floats.rs`, `access.rs`).
//! 4. A call to the host, after which the code continues.
//! 5. Deoptimisation, after which the interpreter continues.
//!
//! A block that loops on itself along a row for each lane may become a scalar loop instead (`scalar_loop.rs`).
//!
//! # Invariants
//!
//! - A loop runs all its instructions for one chunk before the next chunk, where the interpreter runs one instruction
//!   for all lanes. So the open loop ends before an access that could see, or be seen by, one that it already has.
//! - Scalar operations and guards come before the open loop. A failing guard therefore finds the registers and memory
//!   as they were when the last loop ended, which is what `snapshot` describes.
//! - Where parked lanes need a register's slot, only the active lanes of it are written.
//!
//! # What is given up
//!
//! Alias analysis goes by address space alone. No value stays in a machine register from one loop to the next.

mod access;
mod affine;
mod floats;
mod integers;
mod pattern;
mod scalar_loop;
mod terminator;
mod vectors;

use std::collections::BTreeMap;
use std::sync::Arc;

use lanescope_ir::{AsyncQueue, BasicBlock, BlockId, Class, Inst, InstId, InstKind, IntOp, Op, Reg, Test};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::CompilationUnit;
use crate::form::{Affine, Form};
use crate::frame::{FrameOffset, Location, MASK_SIZE, Owner, home_size};
use crate::graph::{ChunkAddress, Graph, Kind, Vector};
use crate::item::{BlockEnd, Item, Loop, Plan, Scalar, ScalarOp, Snapshot};
use crate::primitive::Primitive;
use crate::request::HostInst;
use crate::{Host, Mask, Outcome, Target, View};

pub struct Planner<'a, 'u> {
    unit: &'a mut CompilationUnit<'u>,
    host: &'a mut dyn Host,
    target: Target,
    block_id: BlockId,
    block: &'u BasicBlock,
    /// The instruction that is being planned.
    inst_id: InstId,
    /// The lanes that can be active.
    lanes: Mask,
    /// All of `lanes` are active.
    is_exact: bool,
    /// Where the mask of the active lanes is.
    active: Location,
    /// The blocks at which other lanes can be parked.
    parked: Vec<BlockId>,
    /// The slots that parked lanes may need.
    protected: FxHashSet<u32>,
    /// The form of each live register.
    forms: BTreeMap<Reg, Form>,
    /// The instruction that has last written each register.
    written: FxHashMap<Reg, InstId>,
    items: Vec<Item>,
    /// The scalar operations of this block so far, for value numbering.
    scalars: FxHashMap<(ScalarOp, bool, Scalar, Scalar), FrameOffset>,
    guards: Vec<access::GuardItem>,
    /// The body of the open loop.
    graph: Graph,
    /// The state before the open loop.
    snapshot: Arc<Snapshot>,
    /// The address spaces that the open loop reads (0) and writes (1), as bits.
    touched: [u8; 2],
    /// An instruction has run since the snapshot, and the interpreter must not run it again.
    has_stale_snapshot: bool,
    /// The operation that is being planned has used an instruction that the target lacks.
    is_unsupported: bool,
}

impl<'a, 'u> Planner<'a, 'u> {
    pub fn new(unit: &'a mut CompilationUnit<'u>, host: &'a mut dyn Host, block_id: BlockId) -> Self {
        unit.layout.start_block();
        let assumptions = unit.assumptions;
        let (lanes, is_exact) = unit.lanes_in(block_id);
        let active = unit.lanes(block_id);
        let entry = unit.entries[block_id].as_ref().expect("only a block that is reached gets a plan");
        let forms = entry.forms.clone();
        let parked: Vec<BlockId> = entry.parked.iter().copied().collect();
        Planner {
            protected: parked
                .iter()
                .flat_map(|&other| unit.live(other))
                .map(|&reg| assumptions.slots.of(reg))
                .collect(),
            snapshot: Snapshot { block: block_id, inst: InstId::FIRST, forms: forms.clone().into_iter().collect() }
                .into(),
            unit,
            host,
            target: assumptions.target,
            block_id,
            block: &assumptions.function.blocks[block_id],
            inst_id: InstId::FIRST,
            lanes,
            is_exact,
            active,
            parked,
            forms,
            written: FxHashMap::default(),
            items: Vec::new(),
            scalars: FxHashMap::default(),
            guards: Vec::new(),
            graph: Graph::default(),
            touched: [0; 2],
            has_stale_snapshot: false,
            is_unsupported: false,
        }
    }

    /// The transfer function of the analysis: the forms that the block's successors must accept, and how it ends.
    pub fn analyze(mut self) -> (BTreeMap<Reg, Form>, BlockEnd) {
        let end = self.run();
        let is_needed = |reg: &&Reg| self.parked.iter().any(|&other| self.unit.live(other).binary_search(reg).is_ok());
        let diverged: Vec<Reg> = self.written.keys().filter(is_needed).copied().collect();
        for reg in diverged {
            self.forms.insert(reg, self.unit.general(reg));
        }
        (self.forms, end)
    }

    /// Makes the block's plan, once the successors' entries are final.
    pub fn finish(mut self) -> Plan {
        let end = self.run();
        let end = self.move_to_successors(end);
        Plan { items: self.items, end }
    }

    fn run(&mut self) -> BlockEnd {
        if let Some(end) = self.scalar_loop() {
            return end;
        }
        let mut last_uses = self.last_uses();
        for inst in &self.block.body {
            if !self.plan(inst) {
                return self.deoptimize();
            }
            self.inst_id.0 += 1;
            while let Some((_, reg)) = last_uses.pop_if(|(last, _)| *last < self.inst_id) {
                self.forms.remove(&reg);
            }
            if std::mem::take(&mut self.has_stale_snapshot) {
                self.take_snapshot();
            }
        }
        self.terminator()
    }

    /// Each register with an instruction after which it is dead, the last instruction first.
    fn last_uses(&self) -> Vec<(InstId, Reg)> {
        let successors = self.block.successors.iter().flat_map(|&next| self.unit.live(next));
        let mut live: FxHashSet<Reg> = successors.copied().collect();
        for reg in self.block.terminator.results.iter() {
            live.remove(reg);
        }
        live.extend(&self.block.terminator.operands);
        let mut last_uses = Vec::new();
        for (index, inst) in self.block.body.iter().enumerate().rev() {
            let named = inst.results.iter().chain(&inst.operands);
            last_uses.extend(named.filter(|reg| !live.contains(reg)).map(|&reg| (InstId::new(index), reg)));
            for reg in inst.results.iter() {
                live.remove(reg);
            }
            live.extend(&inst.operands);
        }
        last_uses
    }

    /// Plans one instruction. Returns false if the code must deoptimise before it.
    fn plan(&mut self, inst: &Inst<InstKind>) -> bool {
        let is_planned = match inst.kind {
            InstKind::Compute(op) => self.compute(op, inst).map(|form| self.define(inst.results[0], form)),
            InstKind::Load(access) | InstKind::Store(access) | InstKind::Atomic(access, _) => self.access(access, inst),
            InstKind::Probe { guards, .. } => self.skip_probe(inst, guards.into()),
            InstKind::AsyncMmaFence
            | InstKind::AsyncMmaHazard(_)
            | InstKind::ProxyFence
            | InstKind::GridDependencyWait
            | InstKind::CommitGroup(AsyncQueue::Mmas)
            | InstKind::WaitGroup(AsyncQueue::Mmas, _) => Some(()),
            InstKind::BulkCopy(_)
            | InstKind::CommitGroup(AsyncQueue::BulkCopies)
            | InstKind::WaitGroup(AsyncQueue::BulkCopies, _) => return false,
            InstKind::Clock | InstKind::GrowFrame => return false,
            _ => None,
        };
        if is_planned.is_none() {
            self.interpret(inst);
        }
        true
    }

    /// Plans nothing for a probe whose guards are known to be 0. `None` leaves it to the host.
    fn skip_probe(&mut self, inst: &Inst<InstKind>, guards: usize) -> Option<()> {
        let is_idle = guards > 0 && inst.operands[..guards].iter().all(|&reg| self.form(reg).as_constant() == Some(0));
        is_idle.then(|| inst.results.iter().for_each(|&reg| self.define(reg, Form::Affine(Affine::constant(0)))))
    }

    fn form(&self, reg: Reg) -> Form {
        self.forms.get(&reg).copied().unwrap_or_else(|| Form::Affine(self.unit.inputs[&reg]))
    }

    fn define(&mut self, reg: Reg, form: Form) {
        self.forms.insert(reg, form);
        self.written.insert(reg, self.inst_id);
    }

    fn compute(&mut self, op: Op, inst: &Inst<InstKind>) -> Option<Form> {
        let forms: Vec<Form> = inst.operands.iter().map(|&reg| self.form(reg)).collect();
        if let Some(chosen) = self.simplified_operand(op, &forms) {
            return Some(match forms[chosen] {
                Form::InFrame(_) => Form::InVector(self.operand(inst.operands[chosen])),
                form => form,
            });
        }
        let affines: Option<Vec<Affine>> = forms.iter().map(|form| form.affine()).collect();
        if let Some(affine) = affines.as_ref().and_then(|operands| self.plan_affine(op, inst, operands)) {
            return Some(Form::Affine(affine));
        }
        if affines.is_some_and(|operands| operands.iter().all(Affine::is_uniform)) {
            return Some(Form::Affine(self.compute_uniform(op, inst)));
        }
        let whole = self.whole_mask(op, inst, &forms).map(Form::Mask);
        whole.or_else(|| self.vector(op, inst).map(Form::InVector)).or_else(|| self.with_rounding_mode(op, inst))
    }

    /// A predicate that mostly needs no loop: a test of indices against bounds, or logic on those.
    fn whole_mask(&mut self, op: Op, inst: &Inst<InstKind>, forms: &[Form]) -> Option<FrameOffset> {
        let logic = match op {
            Op::Int(IntOp::And, Class::Predicate) => ScalarOp::And,
            Op::Int(IntOp::Or, Class::Predicate) => ScalarOp::Or,
            Op::Int(IntOp::Xor, Class::Predicate) => ScalarOp::Xor,
            Op::Compare { test: Test::Less(class, sign), negate } => {
                let [a, b] = [forms[0].affine()?, forms[1].affine()?].map(|side| self.value_range(class, side));
                let ranges = [a?, b?];
                let outer = std::mem::take(&mut self.graph);
                let result = self.unit.layout.temporary(MASK_SIZE);
                let holds =
                    self.vector(op, inst).map(|holds| self.graph.store_in_frame(Kind::StoreMask(result), holds.low));
                let graph = std::mem::replace(&mut self.graph, outer);
                let each = holds.map(|()| self.over_chunks(graph, self.is_exact))?;
                self.items.push(Item::CompareRanges {
                    result,
                    ranges,
                    sign,
                    is_wide: class == Class::B64,
                    negate,
                    each,
                });
                return Some(result);
            }
            _ => return None,
        };
        if forms.iter().any(|form| matches!(form, Form::InVector(_))) {
            return None;
        }
        let a = self.mask_of(forms[0]);
        let b = self.mask_of(forms[1]);
        let result = self.unit.layout.temporary(MASK_SIZE);
        self.items.push(Item::CombineMasks { op: logic, result, a, b });
        Some(result)
    }

    /// Has the host fold an instruction whose operands are known in every lane.
    fn fold(&mut self, inst: &Inst<InstKind>, operands: &[Affine]) -> Option<Affine> {
        for (&reg, &affine) in inst.operands.iter().zip(operands) {
            let value = match (affine.is_uniform(), self.unit.class(reg)) {
                (true, _) => View::Uniform(affine.addend),
                (_, Class::Predicate) => View::Mask(self.unit.tables.mask(affine)),
                _ => View::Offset(affine.addend, self.unit.tables.get(affine.table)),
            };
            self.host.set(reg, value);
        }
        let is_uniform = operands.iter().all(Affine::is_uniform);
        let lanes = if is_uniform { Mask([1, 0, 0, 0, 0, 0, 0, 0]) } else { Mask([u32::MAX; 8]) };
        if self.host.run(self.block_id, self.inst_id, lanes, lanes) != Outcome::Done {
            return None;
        }
        let value = self.host.get(inst.results[0]);
        let first = value.at(if is_uniform { 0 } else { self.lanes.ends()?.0 });
        if is_uniform || self.lanes.lanes().all(|lane| value.at(lane) == first) {
            return Some(Affine::constant(first));
        }
        let class = self.unit.class(inst.results[0]);
        Some(self.unit.tables.constant_per_lane(class, |lane| value.at(lane)))
    }

    /// Plans an operation on uniform values that has no scalar code: as a loop over one chunk, or else for the host.
    fn compute_uniform(&mut self, op: Op, inst: &Inst<InstKind>) -> Affine {
        let outer = std::mem::take(&mut self.graph);
        let cell = self.unit.layout.temporary(self.target.bytes());
        let has_code = self.vector(op, inst).map(|value| match op.class() {
            Class::Predicate => self.graph.store_in_frame(Kind::StoreMask(cell), value.low),
            _ => self.store_first_part(ChunkAddress::new(Location::Frame(cell), 0), value),
        });
        let graph = std::mem::replace(&mut self.graph, outer);
        if has_code.is_none() {
            self.call_host(inst, vec![(inst.results[0], Form::Affine(Affine::scalar(cell)), false)]);
            return Affine::scalar(cell);
        }
        self.items.push(Item::Loop(Loop { graph, chunks: 0..1, skip_mask: None }));
        self.scalar(ScalarOp::And, Class::B64, Scalar::InFrame(cell), Scalar::Constant(op.class().ones()))
    }

    /// Ends the open loop, and has the host run `inst`.
    fn interpret<A>(&mut self, inst: &Inst<A>) {
        self.end_loop();
        let result = |&reg: &Reg| match self.unit.class(reg) {
            Class::Predicate => (reg, Form::Mask(self.unit.layout.temporary(MASK_SIZE)), false),
            _ => (reg, self.unit.general(reg), self.protected.contains(&self.unit.assumptions.slots.of(reg))),
        };
        let results: Vec<_> = inst.results.iter().map(result).collect();
        self.call_host(inst, results.clone());
        results.into_iter().for_each(|(reg, form, _)| self.define(reg, form));
        self.has_stale_snapshot = true;
    }

    fn call_host<A>(&mut self, inst: &Inst<A>, results: Vec<(Reg, Form, bool)>) {
        let operands = inst.operands.iter().map(|&reg| (reg, self.unit.class(reg), self.form(reg))).collect();
        let exit = self.unit.exit();
        let needs_live_lanes =
            self.block.body.get(self.inst_id.index()).is_none_or(|inst| matches!(inst.kind, InstKind::Probe { .. }));
        let others = self.parked.iter().filter(|&&other| needs_live_lanes && other != exit);
        let others = others.map(|&other| Location::Frame(self.unit.layout.of(Owner::Lanes(other)))).collect();
        let host_inst =
            HostInst { block: self.block_id, inst: self.inst_id, operands, results, lanes: self.active, others };
        self.items.push(Item::Interpret(host_inst, Arc::clone(&self.snapshot)));
    }

    fn take_snapshot(&mut self) {
        let forms = self.forms.iter().map(|(&reg, &form)| (reg, form)).collect();
        self.snapshot = Snapshot { block: self.block_id, inst: self.inst_id, forms }.into();
    }

    fn deoptimize(&mut self) -> BlockEnd {
        self.end_loop();
        BlockEnd::Deoptimize(Arc::clone(&self.snapshot))
    }

    /// Ends the open loop before the current instruction, with its live values stored in the frame.
    fn end_loop(&mut self) {
        let in_vectors = self.forms.iter().filter_map(|(&reg, form)| match *form {
            Form::InVector(value) => Some((reg, value)),
            _ => None,
        });
        let mut stores = Vec::new();
        for (reg, value) in in_vectors.collect::<Vec<_>>() {
            let class = self.unit.class(reg);
            if class == Class::Predicate {
                let cell = self.unit.layout.temporary(MASK_SIZE);
                stores.push((Kind::StoreMask(cell), value.low));
                self.forms.insert(reg, Form::Mask(cell));
                continue;
            }
            let form @ Form::InFrame(home) = self.unit.general(reg) else { continue };
            let mut value = self.canonicalize(value);
            if self.protected.contains(&self.unit.assumptions.slots.of(reg)) && self.is_partial() {
                let vmask = self.active_vmask();
                let old = self.read(Location::Frame(home), class);
                value = self.select(vmask, value, old);
            }
            for (chunk_address, part) in self.part_addresses(Location::Frame(home), class).zip(value.parts()) {
                // A leaf is read where it is used, and by then another register may have been stored over it.
                let part = if self.graph.nodes[part as usize].is_rematerializable() {
                    self.op(Primitive::Copy, &[part])
                } else {
                    part
                };
                stores.push((Kind::Store { chunk_address, size: 4 }, part));
            }
            self.forms.insert(reg, form);
        }
        stores.into_iter().for_each(|(kind, value)| self.graph.store_in_frame(kind, value));
        let graph = std::mem::take(&mut self.graph);
        if graph.nodes.iter().any(|node| node.has_effect()) {
            let is_dynamic = !self.is_exact && !self.has_partial_chunks();
            let whole = (is_dynamic && self.target == Target::Avx2).then(|| graph.unmasked(self.active)).flatten();
            self.items.push(match whole {
                Some(whole) => {
                    let loops = [self.over_chunks(whole, true), self.over_chunks(graph, false)];
                    Item::VersionedLoop([self.active, self.unit.pool.mask(self.lanes)], loops)
                }
                None => Item::Loop(self.over_chunks(graph, self.is_exact)),
            });
        }
        self.touched = [0; 2];
        self.take_snapshot();
    }

    fn over_chunks(&self, graph: Graph, is_exact: bool) -> Loop {
        let (first, last) = self.lanes.ends().unwrap_or_default();
        let chunks = first / self.target.lanes()..last / self.target.lanes() + 1;
        let has_gaps = self.target.chunks(self.lanes).count() < chunks.len();
        Loop { graph, skip_mask: (has_gaps || !is_exact && chunks.len() > 1).then_some(self.active), chunks }
    }

    /// Whether a chunk can have both active and other lanes.
    fn is_partial(&self) -> bool {
        !self.is_exact || self.has_partial_chunks()
    }

    fn has_partial_chunks(&self) -> bool {
        self.target.chunks(self.lanes).any(|(_, bits)| bits.count_ones() < self.target.lanes() as u32)
    }

    /// The address of each part of a value that has a word for each lane at `location`.
    fn part_addresses(&self, location: Location, class: Class) -> impl Iterator<Item = ChunkAddress> + use<> {
        let vectors = home_size(class) / home_size(Class::B32);
        let bytes = self.target.bytes();
        (0..vectors).map(move |part| ChunkAddress::new(location, vectors as u8).plus(part * bytes))
    }

    /// Stores the first vector of `value` in the frame.
    fn store_first_part(&mut self, chunk_address: ChunkAddress, value: Vector) {
        let value = self.canonicalize(value);
        self.graph.add(Kind::Store { chunk_address, size: 4 }, &[value.low]);
    }
}
