//! Gives the two sides of a copy one register wherever they can share it, so that loops update values in place.

use foldhash::{HashMap, HashSet};
use lanescope_ir::{Function, Inst, InstKind, Op, Reg, Slots};

/// The target and the source, if the step is a copy.
fn as_copy(step: &Inst<InstKind>) -> Option<[Reg; 2]> {
    matches!(step.kind, InstKind::Compute(Op::Move(_))).then(|| [step.results[0], step.operands[0]])
}

pub fn coalesce(function: &mut Function) {
    let fixed: HashSet<Reg> =
        function.inputs.iter().map(|&(reg, _)| reg).chain(function.parameters.iter().copied()).collect();
    let copies = function.blocks.iter().flat_map(|block| &block.body).filter_map(as_copy);
    let copies: Vec<_> = copies.filter(|sides| !sides.iter().any(|side| fixed.contains(side))).collect();
    let mut conflicts = conflicts(function, copies.iter().flatten().map(|&side| (side, HashSet::default())).collect());

    let mut merged = HashMap::<Reg, Reg>::default();
    let name = |merged: &HashMap<Reg, Reg>, reg| {
        std::iter::successors(Some(reg), |it| merged.get(it).copied()).last().unwrap_or(reg)
    };
    for sides in copies {
        let [kept, dropped] = sides.map(|side| name(&merged, side));
        if kept != dropped && conflicts[&dropped].iter().all(|&other| name(&merged, other) != kept) {
            let inherited = conflicts.remove(&dropped).unwrap_or_default();
            conflicts.entry(kept).or_default().extend(inherited);
            merged.insert(dropped, kept);
        }
    }
    for block in &mut function.blocks {
        let named = block.body.iter_mut().flat_map(|step| step.operands.iter_mut().chain(&mut step.results));
        named
            .chain(&mut block.terminator.operands)
            .chain(&mut block.terminator.results)
            .for_each(|reg| *reg = name(&merged, *reg));
        block.body.retain(|step| as_copy(step).is_none_or(|[target, source]| target != source));
    }
}

/// Notes, for each register in `conflicts`, those others of them that hold another value at the same time.
fn conflicts(function: &Function, mut conflicts: HashMap<Reg, HashSet<Reg>>) -> HashMap<Reg, HashSet<Reg>> {
    let slots = Slots::assign(function);
    let watched: HashSet<Reg> = conflicts.keys().copied().collect();
    for block in &function.blocks {
        let is_watched = |reg: &&Reg| watched.contains(reg);
        let mut live: HashSet<Reg> =
            block.successors.iter().flat_map(|&next| slots.live_registers(next)).filter(is_watched).copied().collect();
        let sources = block.body.iter().map(|step| as_copy(step).map(|[_, source]| source)).chain([None]);
        for ((operands, results), source) in block.registers().zip(sources).collect::<Vec<_>>().into_iter().rev() {
            live.extend(results.iter().filter(is_watched));
            for &result in results.iter().filter(is_watched) {
                for &other in live.iter().filter(|&&other| other != result && Some(other) != source) {
                    conflicts.entry(result).or_default().insert(other);
                    conflicts.entry(other).or_default().insert(result);
                }
            }
            results.iter().for_each(|result| _ = live.remove(result));
            live.extend(operands.iter().filter(is_watched));
        }
    }
    conflicts
}
