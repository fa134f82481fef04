//! Plans the blocks again and again, until what each takes for granted at its start holds for all that lead there.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_ir::{BlockId, Class, Input, Reg};
use rustc_hash::FxHashMap;

use crate::form::{Affine, Form, Tables};
use crate::frame::{Cell, Layout, Owner, Place, Pool};
use crate::item::{Edge, End, Item, Plan};
use crate::plan::Planner;
use crate::{Assumptions, Host, Mask};

/// What holds at the start of a block.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub forms: BTreeMap<Reg, Form>,
    /// The lanes that can be here.
    pub lanes: Mask,
    /// All of those are.
    pub is_exact: bool,
    /// The blocks at which other lanes can be waiting meanwhile.
    pub parked: BTreeSet<usize>,
}

/// All that is known of the function.
pub struct Unit<'a> {
    pub setting: &'a Assumptions<'a>,
    pub tables: Tables,
    pub layout: Layout,
    pub pool: Pool,
    pub inputs: FxHashMap<Reg, Affine>,
    /// The inputs that are not fixed.
    pub variables: Vec<(Input, Cell)>,
    pub everyone: Mask,
    /// `None` for a block that no lane reaches.
    pub entries: Vec<Option<Entry>>,
    pub plans: Vec<Option<Plan>>,
}

/// Planning takes the cube of the number of places where lanes can wait at once.
const MAX_PARKED: usize = 128;

pub fn plan<'a>(setting: &'a Assumptions, host: &mut dyn Host) -> Option<Unit<'a>> {
    let mut unit = Unit::new(setting);
    let mut work = BTreeSet::from([0]);
    while let Some(block) = work.pop_first() {
        (unit.entries[block].as_ref()?.parked.len() <= MAX_PARKED).then_some(())?;
        let (forms, end) = Planner::new(&mut unit, host, block).survey();
        unit.propagate(block, &forms, &end, &mut work);
    }
    let plans = (0..unit.exit())
        .map(|block| unit.entries[block].is_some().then(|| Planner::new(&mut unit, host, block).finish()));
    unit.plans = plans.collect();
    Some(unit)
}

impl<'a> Unit<'a> {
    fn new(setting: &'a Assumptions) -> Self {
        let mut tables = Tables::new();
        let mut layout = Layout::new();
        let mut variables = Vec::new();
        let function = setting.function;
        let form = |&(reg, input): &(Reg, Input)| {
            let affine = match ((setting.input)(input, 0), input) {
                (Some(_), Input::ThreadIndex(_) | Input::ThreadRank) => {
                    tables.known(Class::B32, |lane| (setting.input)(input, lane).unwrap_or(0))
                }
                (Some(value), _) => Affine::constant(value & function.classes[reg.index()].ones()),
                (None, _) => {
                    variables.push((input, layout.of(Owner::Scalar(reg))));
                    Affine::scalar(layout.of(Owner::Scalar(reg)))
                }
            };
            (reg, affine)
        };
        let inputs = function.inputs.iter().map(form).collect();
        let everyone = Mask::of(|lane| lane < setting.threads);
        let unset =
            setting.slots.live_registers(BlockId(0)).iter().map(|&reg| (reg, Form::Affine(Affine::constant(0))));
        let mut entries = vec![None; function.blocks.len()];
        entries[0] = Some(Entry { forms: unset.collect(), lanes: everyone, is_exact: true, parked: BTreeSet::new() });
        Unit { setting, tables, layout, pool: Pool::default(), inputs, variables, everyone, entries, plans: Vec::new() }
    }

    /// What stands for the block of lanes that have exited.
    pub fn exit(&self) -> usize {
        self.entries.len()
    }

    pub fn class(&self, reg: Reg) -> Class {
        self.setting.function.classes[reg.index()]
    }

    pub fn live(&self, block: usize) -> &'a [Reg] {
        if block == self.exit() { &[] } else { self.setting.slots.live_registers(BlockId(block as u32)) }
    }

    /// Where the lanes of a block are while it runs.
    pub fn lanes(&mut self, block: usize) -> Place {
        match self.attendance(block) {
            (lanes, true) => self.pool.mask(lanes),
            (_, false) => Place::Frame(self.layout.of(Owner::Lanes(block))),
        }
    }

    /// The form in which a register can hold anything.
    pub fn general(&mut self, reg: Reg) -> Form {
        match self.class(reg) {
            Class::Predicate => Form::Mask(self.layout.of(Owner::Predicate(reg))),
            class => Form::Home(self.layout.of(Owner::Slot(self.setting.slots.of(reg), class))),
        }
    }

    /// The form at a block's start that covers both `old` and `new`.
    fn join(&mut self, reg: Reg, old: Form, new: Form) -> Form {
        match old.affine().zip(new.affine()) {
            Some((old, new)) if old == new && old.cell.is_none() => Form::Affine(old),
            Some((old, new)) if old.table == new.table && (old.is_uniform() || self.class(reg) != Class::Predicate) => {
                let cell = Some(self.layout.of(Owner::Scalar(reg)));
                let zeros = old.base_zeros().min(new.base_zeros());
                Form::Affine(Affine { cell, zeros, addend: 0, table: old.table })
            }
            _ => self.general(reg),
        }
    }

    fn propagate(&mut self, block: usize, forms: &BTreeMap<Reg, Form>, end: &End, work: &mut BTreeSet<usize>) {
        let mut waiting = self.entries[block].as_ref().map(|entry| entry.parked.clone()).unwrap_or_default();
        if let End::Barrier(..) = end {
            waiting.retain(|&other| other == self.exit());
        }
        for edge in end.edges() {
            if edge.target != self.exit() && self.arrive(edge, forms) {
                work.insert(edge.target);
            }
        }
        // Lanes that take one of two edges together never wait for each other.
        for together in end.edges().chunks(if let End::Split(..) = end { 2 } else { 1 }) {
            let all: BTreeSet<usize> = waiting.iter().copied().chain(together.iter().map(|edge| edge.target)).collect();
            for &next in &all {
                let Some(Some(entry)) = self.entries.get_mut(next) else { continue };
                let before = entry.parked.len();
                entry.parked.extend(all.range(next + 1..));
                work.extend((entry.parked.len() > before).then_some(next));
            }
        }
    }

    /// Says whether that has changed the target's entry.
    fn arrive(&mut self, edge: &Edge, forms: &BTreeMap<Reg, Form>) -> bool {
        let old = self.entries[edge.target].take();
        let mut entry = old.clone().unwrap_or(Entry {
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
    pub fn attendance(&self, block: usize) -> (Mask, bool) {
        let among_others = self.entries[block].as_ref().filter(|entry| !entry.parked.is_empty());
        among_others.map_or((self.everyone, true), |entry| (entry.lanes, entry.is_exact))
    }

    /// A step that the host runs costs about twice what it does in the interpreter.
    pub fn is_worth_while(&self) -> bool {
        let plans = self.plans.iter().zip(&self.setting.function.blocks);
        let mut steps = 0;
        let mut handled = 0;
        for (plan, block) in plans.filter_map(|(plan, block)| Some((plan.as_ref()?, block))) {
            steps += block.body.len();
            handled += plan.items.iter().filter(|item| matches!(item, Item::Handled(..))).count();
        }
        3 * handled <= steps
    }
}
