//! Removes all that has no effect, values that only feed each other round a loop included.

use crate::{Action, Collective, Function, Reg, Step, Transfer, layout};

fn is_vote(end: &Step<Transfer>) -> bool {
    matches!(end.action, Transfer::Collective(Collective::Ballot | Collective::Shuffle))
}

impl Function {
    /// For a front end that works out more than it needs. A ballot or a shuffle counts as having no effect, so nothing
    /// may rely on its wait.
    pub fn sweep(&mut self) {
        layout::order(self);
        let (mut sources, mut work) = (vec![Vec::<Reg>::new(); self.classes.len()], Vec::<Reg>::new());
        for block in &self.blocks {
            let are_pure = block.body.iter().map(|step| step.action.is_pure()).chain([is_vote(&block.end)]);
            for ((operands, results), is_pure) in block.registers().zip(are_pure) {
                results.iter().for_each(|result| sources[result.index()].extend(operands));
                work.extend(operands.iter().filter(|_| !is_pure));
            }
        }
        let mut is_needed = vec![false; self.classes.len()];
        while let Some(register) = work.pop() {
            is_needed[register.index()] = true;
            work.append(&mut sources[register.index()]);
        }
        let is_unread = |results: &[Reg]| !results.iter().any(|result| is_needed[result.index()]);
        for block in &mut self.blocks {
            block.body.retain(|step: &Step<Action>| !step.action.is_pure() || !is_unread(&step.results));
            if is_vote(&block.end) && is_unread(&block.end.results) {
                block.end = Step::new(Transfer::Jump, &[], &[], block.end.position);
            }
        }
    }
}
