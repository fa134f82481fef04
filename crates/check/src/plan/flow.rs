//! Which values flow into which, whatever the path.

use std::collections::VecDeque;

use foldhash::HashSet;
use lanescope_ir::{Function, InstKind, Reg, Terminator, reachable};

/// Which of a function's registers can be undefined, and which do more than decide branches.
pub struct Roles {
    pub tainted: Vec<bool>,
    pub escapes: Vec<bool>,
}

impl Roles {
    pub fn of(function: &Function, unset: &[Reg]) -> Roles {
        let (mut forward, mut backward) = [(); 2].map(|()| vec![Vec::new(); function.classes.len()]).into();
        let mut sources = [&function.parameters, unset].concat();
        let mut sinks = Vec::new();
        for block in &function.blocks {
            for step in &block.body {
                if let InstKind::Compute(_) = step.kind {
                    step.operands.iter().for_each(|operand| forward[operand.index()].push(step.results[0]));
                    backward[step.results[0].index()].extend(&step.operands);
                } else {
                    sinks.extend(&step.operands);
                }
                if let InstKind::Load(_) | InstKind::AsyncLoad(_) | InstKind::Atomic(..) | InstKind::Mma(_) = step.kind
                {
                    sources.extend(&step.results);
                }
            }
            sources.extend(&block.terminator.results);
            sinks.extend(block.terminator.operands.iter().filter(|_| block.terminator.kind != Terminator::Branch));
        }
        Roles { tainted: reachable(&forward, sources), escapes: reachable(&backward, sinks) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Register(usize, Reg),
    /// All that a function returns.
    Results(usize),
    Spot(u32),
}

/// For each node, those that its undefined bits can come from.
#[derive(Default)]
pub struct Flow(foldhash::HashMap<Node, Vec<Node>>);

impl Flow {
    pub fn connect(&mut self, to: Node, from: impl IntoIterator<Item = Node>) {
        self.0.entry(to).or_default().extend(from);
    }

    /// Visits the spots that lead to `spot`, nearest first. For a load, `visit` may name a store to go on from.
    pub fn trace(&self, spot: u32, mut visit: impl FnMut(u32) -> Option<u32>) {
        let mut queue = VecDeque::from([Node::Spot(spot)]);
        let mut seen = HashSet::default();
        while let Some(node) = queue.pop_front() {
            if seen.insert(node) {
                queue.extend(self.0.get(&node).into_iter().flatten());
                if let Node::Spot(spot) = node {
                    queue.extend(visit(spot).map(Node::Spot));
                }
            }
        }
    }
}
