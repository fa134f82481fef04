//! Plans one block, as scalar steps and loops over chunks of lanes.
//!
//! A loop takes steps until an access could see, or be seen by, one that it has already. All checks come before their
//! loop, so that a failing one finds the registers as they were when the last loop ended.

mod access;
mod affine;
mod ending;
mod floats;
mod integers;
mod pattern;
mod serial;
mod vectors;

use std::collections::BTreeMap;
use std::sync::Arc;

use lanescope_ir::{AsyncQueue, BasicBlock, Class, Inst, InstKind, IntOp, Op, Reg, Test};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::Unit;
use crate::form::{Affine, Form};
use crate::frame::{Cell, MASK_SIZE, Owner, Place, home_size};
use crate::graph::{Graph, Kind, Route, Vector};
use crate::item::{End, Item, Loop, Plan, Scalar, ScalarOp, Snapshot};
use crate::primitive::Primitive;
use crate::request::Handled;
use crate::{Host, Mask, Outcome, Target, View};

pub struct Planner<'a, 'u> {
    unit: &'a mut Unit<'u>,
    host: &'a mut dyn Host,
    target: Target,
    index: usize,
    block: &'u BasicBlock,
    step: usize,
    /// Those that can be active, whether all of those are, and where the active ones are noted.
    lanes: Mask,
    is_exact: bool,
    active: Place,
    parked: Vec<usize>,
    /// The slots that parked lanes may need.
    protected: FxHashSet<u32>,
    /// Of the registers that are live.
    forms: BTreeMap<Reg, Form>,
    /// The step that has last written each register.
    written: FxHashMap<Reg, usize>,
    items: Vec<Item>,
    scalars: FxHashMap<(ScalarOp, bool, Scalar, Scalar), Cell>,
    guards: Vec<access::Guarded>,
    /// The loop that is under way, the state before it, and the spaces that it reads and writes.
    graph: Graph,
    snapshot: Arc<Snapshot>,
    touched: [u8; 2],
    /// A step has run since, which the interpreter must not run again.
    has_stale_snapshot: bool,
    /// The operation that is being planned has used an instruction that the target lacks.
    is_stuck: bool,
}

impl<'a, 'u> Planner<'a, 'u> {
    pub fn new(unit: &'a mut Unit<'u>, host: &'a mut dyn Host, index: usize) -> Self {
        unit.layout.start_block();
        let setting = unit.setting;
        let (lanes, is_exact) = unit.attendance(index);
        let active = unit.lanes(index);
        let entry = unit.entries[index].as_ref().expect("only a block that is reached gets a plan");
        let forms = entry.forms.clone();
        let parked: Vec<usize> = entry.parked.iter().copied().collect();
        Planner {
            protected: parked.iter().flat_map(|&other| unit.live(other)).map(|&reg| setting.slots.of(reg)).collect(),
            snapshot: Snapshot { block: index, step: 0, forms: forms.clone().into_iter().collect() }.into(),
            unit,
            host,
            target: setting.target,
            index,
            block: &setting.function.blocks[index],
            step: 0,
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
            is_stuck: false,
        }
    }

    /// How the block ends, and the forms that its successors must accept.
    pub fn survey(mut self) -> (BTreeMap<Reg, Form>, End) {
        let end = self.run();
        let is_needed = |reg: &&Reg| self.parked.iter().any(|&other| self.unit.live(other).binary_search(reg).is_ok());
        let diverged: Vec<Reg> = self.written.keys().filter(is_needed).copied().collect();
        for reg in diverged {
            self.forms.insert(reg, self.unit.general(reg));
        }
        (self.forms, end)
    }

    /// For when the successors' entries are final.
    pub fn finish(mut self) -> Plan {
        let end = self.run();
        let end = self.hand_over(end);
        Plan { items: self.items, end }
    }

    fn run(&mut self) -> End {
        if let Some(end) = self.walk() {
            return end;
        }
        let mut deaths = self.deaths();
        for step in &self.block.body {
            if !self.plan(step) {
                return self.leave();
            }
            self.step += 1;
            while let Some((_, reg)) = deaths.pop_if(|(last, _)| *last < self.step) {
                self.forms.remove(&reg);
            }
            if std::mem::take(&mut self.has_stale_snapshot) {
                self.take_snapshot();
            }
        }
        self.end()
    }

    /// Each register with a step after which nothing reads it. The latest come first.
    fn deaths(&self) -> Vec<(usize, Reg)> {
        let successors = self.block.successors.iter().flat_map(|next| self.unit.live(next.index()));
        let mut live: FxHashSet<Reg> = successors.copied().collect();
        self.block.terminator.results.iter().for_each(|reg| _ = live.remove(reg));
        live.extend(&self.block.terminator.operands);
        let mut deaths = Vec::new();
        for (index, step) in self.block.body.iter().enumerate().rev() {
            let named = step.results.iter().chain(&step.operands);
            deaths.extend(named.filter(|reg| !live.contains(reg)).map(|&reg| (index, reg)));
            step.results.iter().for_each(|reg| _ = live.remove(reg));
            live.extend(&step.operands);
        }
        deaths
    }

    /// Says whether the code can get past the step.
    fn plan(&mut self, step: &Inst<InstKind>) -> bool {
        let is_planned = match step.kind {
            InstKind::Compute(op) => self.compute(op, step).map(|form| self.define(step.results[0], form)),
            InstKind::Load(access) | InstKind::Store(access) | InstKind::Atomic(access, _) => self.access(access, step),
            InstKind::AsyncMmaHazard
            | InstKind::CommitGroup(AsyncQueue::Mmas)
            | InstKind::WaitGroup(AsyncQueue::Mmas, _) => Some(()),
            InstKind::BulkCopy(_)
            | InstKind::CommitGroup(AsyncQueue::BulkCopies)
            | InstKind::WaitGroup(AsyncQueue::BulkCopies, _) => return false,
            InstKind::Clock | InstKind::GrowFrame | InstKind::Probe { .. } => return false,
            _ => None,
        };
        if is_planned.is_none() {
            self.hand_to_host(step);
        }
        true
    }

    fn form(&self, reg: Reg) -> Form {
        self.forms.get(&reg).copied().unwrap_or_else(|| Form::Affine(self.unit.inputs[&reg]))
    }

    fn define(&mut self, reg: Reg, form: Form) {
        self.forms.insert(reg, form);
        self.written.insert(reg, self.step);
    }

    fn compute(&mut self, op: Op, step: &Inst<InstKind>) -> Option<Form> {
        let forms: Vec<Form> = step.operands.iter().map(|&reg| self.form(reg)).collect();
        if let Some(chosen) = self.chosen_operand(op, &forms) {
            return Some(match forms[chosen] {
                Form::Home(_) => Form::Fresh(self.operand(step.operands[chosen])),
                form => form,
            });
        }
        let affines: Option<Vec<Affine>> = forms.iter().map(|form| form.affine()).collect();
        if let Some(affine) = affines.as_ref().and_then(|operands| self.affine(op, step, operands)) {
            return Some(Form::Affine(affine));
        }
        if affines.is_some_and(|operands| operands.iter().all(Affine::is_uniform)) {
            return Some(Form::Affine(self.once(op, step)));
        }
        let whole = self.whole_mask(op, step, &forms).map(Form::Mask);
        whole.or_else(|| self.vector(op, step).map(Form::Fresh)).or_else(|| self.in_own_mode(op, step))
    }

    /// A predicate that mostly needs no loop: a test of indices against bounds, or logic on those.
    fn whole_mask(&mut self, op: Op, step: &Inst<InstKind>, forms: &[Form]) -> Option<Cell> {
        let logic = match op {
            Op::Int(IntOp::And, Class::Predicate) => ScalarOp::And,
            Op::Int(IntOp::Or, Class::Predicate) => ScalarOp::Or,
            Op::Int(IntOp::Xor, Class::Predicate) => ScalarOp::Xor,
            Op::Compare { test: Test::Less(class, sign), negate } => {
                let [a, b] = [forms[0].affine()?, forms[1].affine()?].map(|side| self.span(class, side));
                let sides = [a?, b?];
                let outer = std::mem::take(&mut self.graph);
                let result = self.unit.layout.temporary(MASK_SIZE);
                let holds = self.vector(op, step).map(|holds| self.graph.keep(Kind::SetBits(result), holds.low));
                let graph = std::mem::replace(&mut self.graph, outer);
                let each = holds.map(|()| self.over_chunks(graph, self.is_exact))?;
                self.items.push(Item::Order { result, sides, sign, is_wide: class == Class::B64, negate, each });
                return Some(result);
            }
            _ => return None,
        };
        forms.iter().all(|form| !matches!(form, Form::Fresh(_))).then_some(())?;
        let a = self.mask_of(forms[0]);
        let b = self.mask_of(forms[1]);
        let result = self.unit.layout.temporary(MASK_SIZE);
        self.items.push(Item::CombineMasks { op: logic, result, a, b });
        Some(result)
    }

    /// Has the host work out a step whose operands are known.
    fn fold(&mut self, step: &Inst<InstKind>, operands: &[Affine]) -> Option<Affine> {
        for (&reg, &affine) in step.operands.iter().zip(operands) {
            let value = match (affine.is_uniform(), self.unit.class(reg)) {
                (true, _) => View::Uniform(affine.addend),
                (_, Class::Predicate) => View::Mask(self.unit.tables.mask(affine)),
                _ => View::Offset(affine.addend, self.unit.tables.get(affine.table)),
            };
            self.host.set(reg, value);
        }
        let is_uniform = operands.iter().all(Affine::is_uniform);
        let lanes = if is_uniform { Mask([1, 0, 0, 0, 0, 0, 0, 0]) } else { Mask([u32::MAX; 8]) };
        (self.host.run(self.index, self.step, lanes, lanes) == Outcome::Done).then_some(())?;
        let value = self.host.get(step.results[0]);
        let first = value.at(if is_uniform { 0 } else { self.lanes.ends()?.0 });
        if is_uniform || self.lanes.lanes().all(|lane| value.at(lane) == first) {
            return Some(Affine::constant(first));
        }
        let class = self.unit.class(step.results[0]);
        Some(self.unit.tables.known(class, |lane| value.at(lane)))
    }

    /// An operation on uniform values that has no scalar code: a loop over one chunk, or else the host's.
    fn once(&mut self, op: Op, step: &Inst<InstKind>) -> Affine {
        let outer = std::mem::take(&mut self.graph);
        let cell = self.unit.layout.temporary(self.target.bytes());
        let has_code = self.vector(op, step).map(|value| match op.class() {
            Class::Predicate => self.graph.keep(Kind::SetBits(cell), value.low),
            _ => self.keep(Route::to(Place::Frame(cell), 0), value),
        });
        let graph = std::mem::replace(&mut self.graph, outer);
        if has_code.is_none() {
            self.call_host(step, vec![(step.results[0], Form::Affine(Affine::scalar(cell)), false)]);
            return Affine::scalar(cell);
        }
        self.items.push(Item::Loop(Loop { graph, chunks: 0..1, skips: None }));
        self.scalar(ScalarOp::And, Class::B64, Scalar::Cell(cell), Scalar::Constant(op.class().ones()))
    }

    fn hand_to_host<A>(&mut self, step: &Inst<A>) {
        self.flush();
        let result = |&reg: &Reg| match self.unit.class(reg) {
            Class::Predicate => (reg, Form::Mask(self.unit.layout.temporary(MASK_SIZE)), false),
            _ => (reg, self.unit.general(reg), self.protected.contains(&self.unit.setting.slots.of(reg))),
        };
        let results: Vec<_> = step.results.iter().map(result).collect();
        self.call_host(step, results.clone());
        results.into_iter().for_each(|(reg, form, _)| self.define(reg, form));
        self.has_stale_snapshot = true;
    }

    fn call_host<A>(&mut self, step: &Inst<A>, results: Vec<(Reg, Form, bool)>) {
        let operands = step.operands.iter().map(|&reg| (reg, self.unit.class(reg), self.form(reg))).collect();
        let exit = self.unit.exit();
        let is_collective = self.step == self.block.body.len();
        let others = self.parked.iter().filter(|&&other| is_collective && other != exit);
        let others = others.map(|&other| Place::Frame(self.unit.layout.of(Owner::Lanes(other)))).collect();
        let handled = Handled { block: self.index, step: self.step, operands, results, lanes: self.active, others };
        self.items.push(Item::Handled(handled, Arc::clone(&self.snapshot)));
    }

    fn take_snapshot(&mut self) {
        let forms = self.forms.iter().map(|(&reg, &form)| (reg, form)).collect();
        self.snapshot = Snapshot { block: self.index, step: self.step, forms }.into();
    }

    fn leave(&mut self) -> End {
        self.flush();
        End::Leave(Arc::clone(&self.snapshot))
    }

    /// Ends the loop that is under way, before the current step.
    fn flush(&mut self) {
        let fresh = self.forms.iter().filter_map(|(&reg, form)| match *form {
            Form::Fresh(value) => Some((reg, value)),
            _ => None,
        });
        let mut kept = Vec::new();
        for (reg, value) in fresh.collect::<Vec<_>>() {
            let class = self.unit.class(reg);
            if class == Class::Predicate {
                let cell = self.unit.layout.temporary(MASK_SIZE);
                kept.push((Kind::SetBits(cell), value.low));
                self.forms.insert(reg, Form::Mask(cell));
                continue;
            }
            let form @ Form::Home(home) = self.unit.general(reg) else { continue };
            let mut value = self.clean(value);
            if self.protected.contains(&self.unit.setting.slots.of(reg)) && self.is_partial() {
                let gate = self.gate();
                let old = self.read(Place::Frame(home), class);
                value = self.select(gate, value, old);
            }
            for (route, part) in self.routes(Place::Frame(home), class).zip(value.parts()) {
                // A leaf is read where it is used, and by then another register may have been put there.
                let part =
                    if self.graph.nodes[part as usize].is_leaf() { self.op(Primitive::Copy, &[part]) } else { part };
                kept.push((Kind::Store(route, 4), part));
            }
            self.forms.insert(reg, form);
        }
        kept.into_iter().for_each(|(kind, value)| self.graph.keep(kind, value));
        let graph = std::mem::take(&mut self.graph);
        if graph.nodes.iter().any(|node| node.has_effect()) {
            let is_dynamic = !self.is_exact && !self.has_partial_chunks();
            let whole = (is_dynamic && self.target == Target::Avx2).then(|| graph.unmasked(self.active)).flatten();
            self.items.push(match whole {
                Some(whole) => {
                    let loops = [self.over_chunks(whole, true), self.over_chunks(graph, false)];
                    Item::Either([self.active, self.unit.pool.mask(self.lanes)], loops)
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
        Loop { graph, skips: (has_gaps || !is_exact && chunks.len() > 1).then_some(self.active), chunks }
    }

    /// Whether a chunk can have both active and other lanes.
    fn is_partial(&self) -> bool {
        !self.is_exact || self.has_partial_chunks()
    }

    fn has_partial_chunks(&self) -> bool {
        self.target.chunks(self.lanes).any(|(_, bits)| bits.count_ones() < self.target.lanes() as u32)
    }

    /// Of the parts of a value that has a word for each lane at `place`.
    fn routes(&self, place: Place, class: Class) -> impl Iterator<Item = Route> + use<> {
        let vectors = home_size(class) / home_size(Class::B32);
        let bytes = self.target.bytes();
        (0..vectors).map(move |part| Route::to(place, vectors as u8).plus(part * bytes))
    }

    /// Stores the first vector of `value` in the frame.
    fn keep(&mut self, route: Route, value: Vector) {
        let value = self.clean(value);
        self.graph.add(Kind::Store(route, 4), &[value.low]);
    }
}
