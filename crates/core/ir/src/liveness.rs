//! Liveness analysis: which registers are live on entry to each basic block.

use crate::{Function, Reg};

/// The registers live on entry to each block, inputs aside.
///
/// Each register is followed back from its reads, so the cost is the size of the answer.
pub(crate) fn live_in(function: &Function) -> Vec<Vec<Reg>> {
    let block_count = function.blocks.len();
    let register_count = function.classes.len();
    let mut predecessors = vec![Vec::new(); block_count];
    let mut writers: Vec<Vec<usize>> = vec![Vec::new(); register_count];
    let mut early_readers: Vec<Vec<usize>> = vec![Vec::new(); register_count];
    for (index, block) in function.blocks.iter().enumerate() {
        block.successors.iter().for_each(|next| predecessors[next.index()].push(index));
        for (operands, results) in block.registers() {
            for reg in operands.iter().filter(|reg| writers[reg.index()].last() != Some(&index)) {
                early_readers[reg.index()].push(index);
            }
            results.iter().for_each(|reg| writers[reg.index()].push(index));
        }
    }
    function.inputs.iter().for_each(|(reg, _)| early_readers[reg.index()].clear());

    let mut live: Vec<Vec<Reg>> = vec![Vec::new(); block_count];
    let mut written = vec![None; block_count];
    for ((reg, mut work), writers) in (0..).map(Reg).zip(early_readers).zip(writers) {
        writers.into_iter().for_each(|block| written[block] = Some(reg));
        while let Some(block) = work.pop() {
            if live[block].last() != Some(&reg) {
                live[block].push(reg);
                work.extend(predecessors[block].iter().filter(|&&from| written[from] != Some(reg)));
            }
        }
    }
    live
}
