//! Flow-insensitive data flow: which registers need shadows, and where undefined bits can have come from. A register's
//! shadow is a second register, whose set bits mark the undefined bits of the first.

use std::collections::VecDeque;

use foldhash::HashSet;
use lanescope_ir::{Function, InstKind, Reg, Terminator, reachable};

/// Facts about each register of a function, by its index.
pub struct RegisterUses {
    /// The register can hold undefined bits.
    pub tainted: Vec<bool>,
    /// The register's value is used for more than deciding branches.
    pub escapes: Vec<bool>,
}

impl RegisterUses {
    /// `unset` lists the registers that can be read before they are written.
    pub fn of(function: &Function, unset: &[Reg]) -> RegisterUses {
        let mut forward = vec![Vec::new(); function.classes.len()];
        let mut backward = forward.clone();
        let mut sources = [&function.parameters, unset].concat();
        let mut sinks = Vec::new();
        for block in &function.blocks {
            for inst in &block.body {
                if let InstKind::Compute(_) = inst.kind {
                    inst.operands.iter().for_each(|operand| forward[operand.index()].push(inst.results[0]));
                    backward[inst.results[0].index()].extend(&inst.operands);
                } else {
                    sinks.extend(&inst.operands);
                }
                if let InstKind::Load(_) | InstKind::AsyncLoad(_) | InstKind::Atomic(..) | InstKind::Mma(_) = inst.kind
                {
                    sources.extend(&inst.results);
                }
            }
            sources.extend(&block.terminator.results);
            sinks.extend(block.terminator.operands.iter().filter(|_| block.terminator.kind != Terminator::Branch));
        }
        RegisterUses { tainted: reachable(&forward, sources), escapes: reachable(&backward, sinks) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// A register, with the index of its function.
    Register(usize, Reg),
    /// All the values that the function with this index returns.
    Results(usize),
    /// A probe, by its id.
    Probe(u32),
}

/// For each node, the nodes that its undefined bits can come from.
#[derive(Default)]
pub struct Flow(foldhash::HashMap<Node, Vec<Node>>);

impl Flow {
    pub fn connect(&mut self, to: Node, from: impl IntoIterator<Item = Node>) {
        self.0.entry(to).or_default().extend(from);
    }

    /// Visits the probes that flow into `probe_id`, nearest first. For a load, `visit` may return the probe of a store,
    /// and the search then continues from that store too.
    pub fn trace(&self, probe_id: u32, mut visit: impl FnMut(u32) -> Option<u32>) {
        let mut queue = VecDeque::from([Node::Probe(probe_id)]);
        let mut seen = HashSet::default();
        while let Some(node) = queue.pop_front() {
            if seen.insert(node) {
                queue.extend(self.0.get(&node).into_iter().flatten());
                if let Node::Probe(probe_id) = node {
                    queue.extend(visit(probe_id).map(Node::Probe));
                }
            }
        }
    }
}
