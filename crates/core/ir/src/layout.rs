//! Passes that simplify the control-flow graph, and order its basic blocks.
//!
//! The engine runs the lanes at the lowest basic block first. That reconverges them if every block precedes its
//! successors, back edges aside, and each loop is contiguous with one back edge at its end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{BasicBlock, BlockId, Function, Inst, Terminator};

/// Skips blocks that only jump, and joins each block to its only predecessor.
pub(crate) fn merge_blocks(function: &mut Function) {
    /// Bounds the walk, since empty blocks can form a cycle.
    const LONGEST_SKIP: usize = 16;
    let blocks = &mut function.blocks;
    for index in 0..blocks.len() {
        for edge in 0..blocks[index].successors.len() {
            let skip = |target: &BlockId| {
                let block = &blocks[target.index()];
                (block.body.is_empty() && block.terminator.kind == Terminator::Jump).then(|| block.successors[0])
            };
            let first = blocks[index].successors[edge];
            blocks[index].successors[edge] =
                std::iter::successors(Some(first), skip).take(LONGEST_SKIP).last().unwrap_or(first);
        }
    }
    let search = Search::new(blocks);
    for &index in &search.preorder {
        while let (Terminator::Jump, &[next]) = (&blocks[index].terminator.kind, &blocks[index].successors[..]) {
            if search.predecessors[next.index()].len() != 1 {
                break;
            }
            let absorbed = &mut blocks[next.index()];
            let body = std::mem::take(&mut absorbed.body);
            let successors = std::mem::take(&mut absorbed.successors);
            let unreachable = Inst::new(Terminator::Exit, &[], &[], absorbed.terminator.position);
            blocks[index].terminator = std::mem::replace(&mut absorbed.terminator, unreachable);
            blocks[index].body.extend(body);
            blocks[index].successors = successors;
        }
    }
}

/// Sorts the blocks, and drops the unreachable ones.
pub(crate) fn order_blocks(function: &mut Function) {
    unify_back_edges(&mut function.blocks);
    let blocks = &function.blocks;
    let search = Search::new(blocks);
    let depths = search.enclosing_loops();
    let mut unplaced: Vec<usize> =
        (0..blocks.len()).map(|index| search.predecessors[index].len() - search.latches(index).count()).collect();

    // A topological sort that prefers the deepest block finishes a loop before it leaves it.
    let mut ready = BinaryHeap::from([(0, Reverse(0))]);
    let mut sorted = Vec::new();
    while let Some((_, Reverse(index))) = ready.pop() {
        sorted.push(index);
        for next in blocks[index].successors.iter().map(|next| next.index()) {
            if !search.is_ancestor(next, index) {
                unplaced[next] -= 1;
                if unplaced[next] == 0 {
                    ready.push((depths[next], Reverse(next)));
                }
            }
        }
    }

    let mut renamed = vec![BlockId(0); blocks.len()];
    for (new, &old) in sorted.iter().enumerate() {
        renamed[old] = BlockId(new as u32);
    }
    let mut old: Vec<Option<BasicBlock>> = function.blocks.drain(..).map(Some).collect();
    function.blocks.extend(sorted.iter().filter_map(|&index| old[index].take()));
    for next in function.blocks.iter_mut().flat_map(|block| &mut block.successors) {
        *next = renamed[next.index()];
    }
}

/// Gives each loop one latch, outside its inner loops, so that its lanes start each iteration together. The latch ends
/// with a jump or a branch, which is where the engine looks for lanes that spin.
fn unify_back_edges(blocks: &mut Vec<BasicBlock>) {
    let search = Search::new(blocks);
    let headers = search.enclosing_headers();
    for &header in &search.preorder {
        let latches: Vec<usize> = search.latches(header).collect();
        let is_plain = |latch: usize| matches!(blocks[latch].terminator.kind, Terminator::Jump | Terminator::Branch);
        let innermost_loop = |block: usize| search.latches(block).next().map_or(headers[block], |_| Some(block));
        if latches.is_empty() || matches!(latches[..], [only] if is_plain(only) && innermost_loop(only) == Some(header))
        {
            continue;
        }
        let header = BlockId(header as u32);
        let unified = BlockId(blocks.len() as u32);
        let terminator = Inst::new(Terminator::Jump, &[], &[], blocks[latches[0]].terminator.position);
        for latch in latches {
            blocks[latch].successors.iter_mut().filter(|next| **next == header).for_each(|next| *next = unified);
        }
        blocks.push(BasicBlock { body: Vec::new(), terminator, successors: [header][..].into() });
    }
}

/// A depth-first search from the entry.
struct Search {
    preorder: Vec<usize>,
    /// For each block, the places in `preorder` of itself and its descendants. Empty if it is unreachable.
    subtrees: Vec<std::ops::Range<usize>>,
    /// One entry for each edge from a reachable block.
    predecessors: Vec<Vec<usize>>,
}

impl Search {
    fn new(blocks: &[BasicBlock]) -> Self {
        let mut search = Search {
            preorder: vec![0],
            subtrees: vec![0..0; blocks.len()],
            predecessors: vec![Vec::new(); blocks.len()],
        };
        let mut stack = vec![(0, blocks[0].successors.iter())];
        while let Some((index, edges)) = stack.last_mut() {
            let Some(next) = edges.next().map(|next| next.index()) else {
                search.subtrees[*index].end = search.preorder.len();
                stack.pop();
                continue;
            };
            search.predecessors[next].push(*index);
            if search.predecessors[next].len() == 1 {
                search.subtrees[next].start = search.preorder.len();
                search.preorder.push(next);
                stack.push((next, blocks[next].successors.iter()));
            }
        }
        search
    }

    fn is_ancestor(&self, ancestor: usize, block: usize) -> bool {
        self.subtrees[ancestor].contains(&self.subtrees[block].start)
    }

    /// The sources of the back edges to `header`.
    fn latches(&self, header: usize) -> impl Iterator<Item = usize> {
        self.predecessors[header].iter().copied().filter(move |&from| self.is_ancestor(header, from))
    }

    /// The header of the innermost loop around each block, not counting the one that it heads.
    fn enclosing_headers(&self) -> Vec<Option<usize>> {
        // Inner loops come first. Each block leads to the header of the outermost loop found so far that holds it.
        let mut outermost: Vec<usize> = (0..self.subtrees.len()).collect();
        let mut headers = vec![None; self.subtrees.len()];
        for &header in self.preorder.iter().rev() {
            let mut work: Vec<usize> = self.latches(header).collect();
            while let Some(mut block) = work.pop() {
                while outermost[block] != block {
                    outermost[block] = outermost[outermost[block]];
                    block = outermost[block];
                }
                if block != header && self.is_ancestor(header, block) {
                    outermost[block] = header;
                    headers[block] = Some(header);
                    work.extend(&self.predecessors[block]);
                }
            }
        }
        headers
    }

    /// How many loops surround each block, not counting the one that it heads.
    fn enclosing_loops(&self) -> Vec<u32> {
        let headers = self.enclosing_headers();
        let mut depths = vec![0; self.subtrees.len()];
        for &block in &self.preorder {
            depths[block] = headers[block].map_or(0, |header: usize| depths[header] + 1);
        }
        depths
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Position;

    /// Orders the graph with these successors, and gives each block's old number. A new latch has its first source's.
    fn ordered(graph: &[&[u32]]) -> Vec<u32> {
        let block = |(line, successors): (u32, &&[u32])| BasicBlock {
            body: Vec::new(),
            terminator: Inst::new(
                Terminator::Branch,
                &[],
                &[],
                Position { assembly_line: line, ..Position::default() },
            ),
            successors: successors.iter().map(|&next| BlockId(next)).collect(),
        };
        let mut function = Function { blocks: (0..).zip(graph).map(block).collect(), ..Function::default() };
        order_blocks(&mut function);
        function.blocks.iter().map(|block| block.terminator.position.assembly_line).collect()
    }

    #[test]
    fn a_join_follows_an_arm_that_was_written_after_it() {
        assert_eq!(ordered(&[&[1, 3], &[2], &[], &[2]]), [0, 1, 3, 2]);
    }

    #[test]
    fn a_loop_is_finished_before_its_exit() {
        assert_eq!(ordered(&[&[1], &[2, 3], &[], &[1]]), [0, 1, 3, 2]);
    }

    #[test]
    fn two_back_edges_share_a_latch_and_dead_blocks_go() {
        assert_eq!(ordered(&[&[1], &[1, 2], &[1, 4], &[4], &[]]), [0, 1, 2, 1, 4]);
    }

    #[test]
    fn an_inner_loop_is_finished_before_the_outer_one_goes_round() {
        assert_eq!(ordered(&[&[1], &[2, 3], &[2, 1], &[]]), [0, 1, 2, 2, 3]);
    }

    #[test]
    fn a_loop_with_two_entries_keeps_every_block() {
        assert_eq!(ordered(&[&[1, 2], &[2], &[1, 3], &[]]), [0, 1, 2, 3]);
    }
}
