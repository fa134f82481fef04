//! Forward data-flow analysis over the basic blocks, to a fixed point.
//!
//! Each block has an [`BlockEntry`]: the form of each live register, the lanes that can be there, and the blocks at
//! which other lanes can be parked. The planner itself is the transfer function. A block is planned from its entry, and
//! the forms and edges that result are joined into its successors' entries, until no entry changes. Then each block is
//! planned once more, with the moves that put its registers where its successors expect them.
//!
//! Entries only become more general, so the iteration ends. A form goes from a known table, to that table plus a scalar
//! with ever fewer known zeros, to a word for each lane. The sets of lanes and of parked blocks only grow.
//!
//! The code runs the lowest block that has lanes, as the interpreter does. So lanes are only ever parked at blocks
//! above the running one. A register that is written while parked lanes need it takes its general form.
//!
//! A block has one entry for all its predecessors, so what holds on only some paths is given up.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_ir::{BlockId, Class, Input, Inst, InstKind, Reg};
use rustc_hash::FxHashMap;

use crate::form::{Affine, Form, Tables};
use crate::frame::{FrameLayout, FrameOffset, Location, Owner, Pool};
use crate::item::{BlockEnd, Edge, Item, Plan};
use crate::plan::Planner;
use crate::{Assumptions, Host, Mask};

/// What holds at the start of a block.
#[derive(Clone, PartialEq)]
pub struct BlockEntry {
    pub forms: BTreeMap<Reg, Form>,
    /// The lanes that can be here.
    pub lanes: Mask,
    /// All of `lanes` are here whenever the block runs.
    pub is_exact: bool,
    /// The blocks at which other lanes can be parked while this one runs.
    pub parked: BTreeSet<BlockId>,
}

/// The function being compiled, with all that is known of it.
pub struct CompilationUnit<'a> {
    pub assumptions: &'a Assumptions<'a>,
    pub tables: Tables,
    pub layout: FrameLayout,
    pub pool: Pool,
    pub inputs: FxHashMap<Reg, Affine>,
    /// The inputs that are not fixed, each with the cell that it is given in.
    pub variable_inputs: Vec<(Input, FrameOffset)>,
    pub all_lanes: Mask,
    /// `None` for a block that no lane reaches.
    pub entries: Vec<Option<BlockEntry>>,
    pub plans: Vec<Option<Plan>>,
}

/// Planning takes time in the cube of the number of blocks at which lanes can be parked at once.
const MAX_PARKED: usize = 128;

pub fn plan<'a>(assumptions: &'a Assumptions, host: &mut dyn Host) -> Option<CompilationUnit<'a>> {
    let mut unit = CompilationUnit::new(assumptions);
    let mut worklist = BTreeSet::from([BlockId::ENTRY]);
    while let Some(block) = worklist.pop_first() {
        if unit.entries[block].as_ref()?.parked.len() > MAX_PARKED {
            return None;
        }
        let (forms, end) = Planner::new(&mut unit, host, block).analyze();
        unit.propagate(block, &forms, &end, &mut worklist);
    }
    let plans = BlockId::up_to(unit.entries.len())
        .map(|block| unit.entries[block].is_some().then(|| Planner::new(&mut unit, host, block).finish()));
    unit.plans = plans.collect();
    Some(unit)
}

impl<'a> CompilationUnit<'a> {
    fn new(assumptions: &'a Assumptions) -> Self {
        let mut tables = Tables::new();
        let mut layout = FrameLayout::new();
        let mut variable_inputs = Vec::new();
        let function = assumptions.function;
        let form = |&(reg, input): &(Reg, Input)| {
            let affine = match ((assumptions.input)(input, 0), input) {
                (Some(_), Input::ThreadIndex(_) | Input::ThreadRank) => {
                    tables.constant_per_lane(Class::B32, |lane| (assumptions.input)(input, lane).unwrap_or(0))
                }
                (Some(value), _) => Affine::constant(value & function.classes[reg.index()].ones()),
                (None, _) => {
                    variable_inputs.push((input, layout.of(Owner::Scalar(reg))));
                    Affine::scalar(layout.of(Owner::Scalar(reg)))
                }
            };
            (reg, affine)
        };
        let inputs = function.inputs.iter().map(form).collect();
        let all_lanes = Mask::of(|lane| lane < assumptions.threads);
        let unset = assumptions
            .slots
            .live_registers(BlockId::ENTRY)
            .iter()
            .map(|&reg| (reg, Form::Affine(Affine::constant(0))));
        let mut entries = vec![None; function.blocks.len()];
        entries[BlockId::ENTRY] =
            Some(BlockEntry { forms: unset.collect(), lanes: all_lanes, is_exact: true, parked: BTreeSet::new() });
        CompilationUnit {
            assumptions,
            tables,
            layout,
            pool: Pool::default(),
            inputs,
            variable_inputs,
            all_lanes,
            entries,
            plans: Vec::new(),
        }
    }

    /// The index past the last block, which stands for the lanes that have exited.
    pub fn exit(&self) -> BlockId {
        BlockId::new(self.entries.len())
    }

    pub fn class(&self, reg: Reg) -> Class {
        self.assumptions.function.classes[reg.index()]
    }

    pub fn live(&self, block: BlockId) -> &'a [Reg] {
        if block == self.exit() { &[] } else { self.assumptions.slots.live_registers(block) }
    }

    /// Where the mask of a block's active lanes is while it runs.
    pub fn lanes(&mut self, block: BlockId) -> Location {
        match self.lanes_in(block) {
            (lanes, true) => self.pool.mask(lanes),
            (_, false) => Location::Frame(self.layout.of(Owner::Lanes(block))),
        }
    }

    /// The form in which a register can hold anything.
    pub fn general(&mut self, reg: Reg) -> Form {
        match self.class(reg) {
            Class::Predicate => Form::Mask(self.layout.of(Owner::Predicate(reg))),
            class => Form::InFrame(self.layout.of(Owner::Slot(self.assumptions.slots.of(reg), class))),
        }
    }

    /// The form at a block's start that covers both `old` and `new`.
    fn join(&mut self, reg: Reg, old: Form, new: Form) -> Form {
        match old.affine().zip(new.affine()) {
            Some((old, new)) if old == new && old.cell.is_none() => Form::Affine(old),
            Some((old, new)) if old.table == new.table && (old.is_uniform() || self.class(reg) != Class::Predicate) => {
                let cell = Some(self.layout.of(Owner::Scalar(reg)));
                let zero_bits = old.base_zero_bits().min(new.base_zero_bits());
                Form::Affine(Affine { cell, zero_bits, addend: 0, table: old.table })
            }
            _ => self.general(reg),
        }
    }

    /// Joins the state at the end of `block` into its successors, and adds those that have changed to `worklist`.
    fn propagate(
        &mut self,
        block: BlockId,
        forms: &BTreeMap<Reg, Form>,
        end: &BlockEnd,
        worklist: &mut BTreeSet<BlockId>,
    ) {
        let mut waiting = self.entries[block].as_ref().map(|entry| entry.parked.clone()).unwrap_or_default();
        if let BlockEnd::Barrier(..) = end {
            waiting.retain(|&other| other == self.exit());
        }
        for edge in end.edges() {
            if edge.target != self.exit() && self.join_entry(edge, forms) {
                worklist.insert(edge.target);
            }
        }
        // Only a divergent branch parks lanes at one successor while the other runs.
        for together in end.edges().chunks(if let BlockEnd::DivergentBranch(..) = end { 2 } else { 1 }) {
            let all: BTreeSet<BlockId> =
                waiting.iter().copied().chain(together.iter().map(|edge| edge.target)).collect();
            for &next in &all {
                let Some(Some(entry)) = self.entries.get_mut(next.index()) else { continue };
                let before = entry.parked.len();
                entry.parked.extend(all.range(next..).skip(1));
                worklist.extend((entry.parked.len() > before).then_some(next));
            }
        }
    }

    /// Joins `forms` and the edge's lanes into the entry of its target. Returns whether the entry has changed.
    fn join_entry(&mut self, edge: &Edge, forms: &BTreeMap<Reg, Form>) -> bool {
        let old = self.entries[edge.target].take();
        let mut entry = old.clone().unwrap_or(BlockEntry {
            forms: BTreeMap::new(),
            lanes: edge.lanes,
            is_exact: true,
            parked: BTreeSet::new(),
        });
        entry.is_exact &= edge.is_exact && entry.lanes == edge.lanes;
        entry.lanes |= edge.lanes;
        for &reg in self.live(edge.target) {
            let joined = self.join(reg, entry.forms.get(&reg).copied().unwrap_or(forms[&reg]), forms[&reg]);
            entry.forms.insert(reg, joined);
        }
        let has_changed = old.as_ref() != Some(&entry);
        self.entries[edge.target] = Some(entry);
        has_changed
    }

    /// The lanes that can be in a block, and whether all of them are. With none parked, every lane is there.
    pub fn lanes_in(&self, block: BlockId) -> (Mask, bool) {
        let among_others = self.entries[block].as_ref().filter(|entry| !entry.parked.is_empty());
        among_others.map_or((self.all_lanes, true), |entry| (entry.lanes, entry.is_exact))
    }

    /// Whether at most a third of the instructions go to the host, where each costs about twice what it does in the
    /// interpreter.
    pub fn is_worthwhile(&self) -> bool {
        let plans = self.plans.iter().zip(&self.assumptions.function.blocks);
        let mut total = 0;
        let mut interpreted = 0;
        for (plan, block) in plans.filter_map(|(plan, block)| Some((plan.as_ref()?, block))) {
            // A probe is a call in the interpreter too.
            let is_probe = |inst: &Inst<InstKind>| matches!(inst.kind, InstKind::Probe { .. });
            let is_interpreted = |item: &&Item| match item {
                Item::Interpret(request, _) => !block.body.get(request.inst.index()).is_some_and(is_probe),
                _ => false,
            };
            total += block.body.iter().filter(|inst| !is_probe(inst)).count();
            interpreted += plan.items.iter().filter(is_interpreted).count();
        }
        3 * interpreted <= total
    }
}
