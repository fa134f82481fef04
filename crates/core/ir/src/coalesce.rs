//! Copy coalescing: gives the source and target of a copy one register if they do not interfere, so that loops update
//! values in place.

use foldhash::{HashMap, HashSet};

use crate::{Function, Inst, InstKind, Op, Reg, Slots};

/// The target and the source, if `inst` is a copy.
fn as_copy(inst: &Inst<InstKind>) -> Option<[Reg; 2]> {
    matches!(inst.kind, InstKind::Compute(Op::Move(_))).then(|| [inst.results[0], inst.operands[0]])
}

impl Function {
    /// For a front end that turns phis into copies.
    pub fn coalesce_registers(&mut self) {
        coalesce(self)
    }
}

fn coalesce(function: &mut Function) {
    let fixed: HashSet<Reg> =
        function.inputs.iter().map(|&(reg, _)| reg).chain(function.parameters.iter().copied()).collect();
    let copies = function.blocks.iter().flat_map(|block| &block.body).filter_map(as_copy);
    let copies: Vec<_> = copies.filter(|copy| !copy.iter().any(|reg| fixed.contains(reg))).collect();
    let mut interference =
        interference(function, copies.iter().flatten().map(|&reg| (reg, HashSet::default())).collect());

    let mut merged = HashMap::<Reg, Reg>::default();
    let representative = |merged: &HashMap<Reg, Reg>, reg| {
        std::iter::successors(Some(reg), |reg| merged.get(reg).copied()).last().unwrap_or(reg)
    };
    for copy in copies {
        let [kept, dropped] = copy.map(|reg| representative(&merged, reg));
        if kept != dropped && interference[&dropped].iter().all(|&other| representative(&merged, other) != kept) {
            let inherited = interference.remove(&dropped).unwrap_or_default();
            interference.entry(kept).or_default().extend(inherited);
            merged.insert(dropped, kept);
        }
    }
    for block in &mut function.blocks {
        let named = block.body.iter_mut().flat_map(|inst| inst.operands.iter_mut().chain(&mut inst.results));
        named
            .chain(&mut block.terminator.operands)
            .chain(&mut block.terminator.results)
            .for_each(|reg| *reg = representative(&merged, *reg));
        block.body.retain(|inst| as_copy(inst).is_none_or(|[target, source]| target != source));
    }
}

/// Fills in the interference graph of the registers that are keys of `interference`. Two registers interfere if one is
/// written while the other is live, except by a copy of that other.
fn interference(function: &Function, mut interference: HashMap<Reg, HashSet<Reg>>) -> HashMap<Reg, HashSet<Reg>> {
    let slots = Slots::assign(function);
    let candidates: HashSet<Reg> = interference.keys().copied().collect();
    for block in &function.blocks {
        let is_candidate = |reg: &&Reg| candidates.contains(reg);
        let mut live: HashSet<Reg> = block
            .successors
            .iter()
            .flat_map(|&next| slots.live_registers(next))
            .filter(is_candidate)
            .copied()
            .collect();
        let sources = block.body.iter().map(|inst| as_copy(inst).map(|[_, source]| source)).chain([None]);
        for ((operands, results), source) in block.registers().zip(sources).collect::<Vec<_>>().into_iter().rev() {
            live.extend(results.iter().filter(is_candidate));
            for &result in results.iter().filter(is_candidate) {
                for &other in live.iter().filter(|&&other| other != result && Some(other) != source) {
                    interference.entry(result).or_default().insert(other);
                    interference.entry(other).or_default().insert(result);
                }
            }
            for result in results.iter() {
                live.remove(result);
            }
            live.extend(operands.iter().filter(is_candidate));
        }
    }
    interference
}
