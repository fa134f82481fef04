//! Flow-insensitive data flow: which registers need shadows, what values are used for, and where undefined bits can
//! have come from.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use lanescope_ir::{AtomicOp, Function, Input, Inst, InstKind, Reg, Space, Terminator, reachable};

use super::{AtomicUse, JobClaim, LoadUse};

fn computations(function: &Function) -> impl Iterator<Item = &Inst<InstKind>> {
    function.blocks.iter().flat_map(|block| &block.body).filter(|inst| matches!(inst.kind, InstKind::Compute(_)))
}

/// For each register, whether it is among `sources` or is computed from one of them.
pub fn computed_from(function: &Function, sources: Vec<Reg>) -> Vec<bool> {
    let mut users = vec![Vec::new(); function.classes.len()];
    for inst in computations(function) {
        inst.operands.iter().for_each(|&operand| users[operand].push(inst.results[0]));
    }
    reachable(&users, sources)
}

/// Whether `function` claims jobs by atomics and branches on what it gets, in a loop or in one that has been unrolled.
/// A function that returns what it gets counts too, since its caller may do the rest.
pub fn may_drain_queue(function: &Function) -> bool {
    let mut operands_of = vec![Vec::new(); function.classes.len()];
    computations(function).for_each(|inst| operands_of[inst.results[0]].extend(&inst.operands));
    let branches = function.blocks.iter().map(|block| &block.terminator).filter(|it| it.kind == Terminator::Branch);
    let decides = reachable(&operands_of, branches.map(|branch| branch.operands[0]).collect());
    let claims_for = |uses: &[bool], inst: &Inst<InstKind>| {
        matches!(inst.kind, InstKind::Atomic(access, op) if JobClaim::of(access, op).is_some())
            && inst.results.iter().any(|reg| uses[reg.index()])
    };
    let returns = function.blocks.iter().map(|block| &block.terminator).filter(|it| it.kind == Terminator::Return);
    let is_returned = reachable(&operands_of, returns.flat_map(|it| it.operands.iter().copied()).collect());
    if function.blocks.iter().flat_map(|block| &block.body).any(|inst| claims_for(&is_returned, inst)) {
        return true;
    }
    // The blocks of a loop lie together, and end with its back edge.
    let mut lowest_header = usize::MAX;
    let mut claims = 0;
    for (index, block) in function.blocks.iter().enumerate().rev() {
        lowest_header = block.successors.iter().map(|next| next.index()).fold(lowest_header, usize::min);
        let repeats = if lowest_header <= index { 2 } else { 1 };
        claims += repeats * block.body.iter().filter(|inst| claims_for(&decides, inst)).count();
    }
    claims > 1
}

/// Facts about each register of a function.
pub struct RegisterUses {
    /// The value is used for more than deciding branches.
    escapes: Vec<bool>,
    /// The value is used for more than writing it to global memory.
    may_steer: Vec<bool>,
    /// The value can depend on the thread's index or on memory.
    varies: Vec<bool>,
    inputs: HashMap<Reg, Input>,
}

impl RegisterUses {
    pub fn of(function: &Function) -> RegisterUses {
        let mut operands_of = vec![Vec::new(); function.classes.len()];
        computations(function).for_each(|inst| operands_of[inst.results[0]].extend(&inst.operands));
        let mut escaping = Vec::new();
        let mut steering = Vec::new();
        let mut varying = function.parameters.clone();
        for block in &function.blocks {
            for inst in block.body.iter().filter(|inst| !matches!(inst.kind, InstKind::Compute(_))) {
                let is_global = inst.kind.access().is_some_and(|access| access.space == Space::Global);
                escaping.extend(&inst.operands);
                steering.extend(if is_global { &inst.operands[..1] } else { &inst.operands[..] });
                varying.extend(&inst.results);
            }
            let terminator = &block.terminator;
            escaping.extend(terminator.operands.iter().filter(|_| terminator.kind != Terminator::Branch));
            steering.extend(&terminator.operands);
            varying.extend(&terminator.results);
        }
        let is_of_thread = |input| {
            matches!(input, Input::ThreadIndex(_) | Input::ThreadRank | Input::BlockIndex(_) | Input::FrameBase)
        };
        varying.extend(function.inputs.iter().filter(|&&(_, input)| is_of_thread(input)).map(|&(reg, _)| reg));
        RegisterUses {
            escapes: reachable(&operands_of, escaping),
            may_steer: reachable(&operands_of, steering),
            varies: computed_from(function, varying),
            inputs: function.inputs.iter().copied().collect(),
        }
    }

    pub fn constant(&self, reg: Reg) -> Option<u64> {
        if let Some(&Input::Constant(value)) = self.inputs.get(&reg) { Some(value) } else { None }
    }

    /// The constant or the parameter that `reg` holds, if it is one.
    pub fn launch_constant(&self, reg: Reg) -> Option<Input> {
        self.inputs.get(&reg).copied().filter(|input| matches!(input, Input::Constant(_) | Input::Parameter { .. }))
    }

    pub fn are_constant(&self, registers: &[Reg]) -> bool {
        registers.iter().all(|&reg| !self.varies[reg])
    }

    pub fn of_load(&self, results: &[Reg]) -> LoadUse {
        if results.iter().all(|&reg| !self.escapes[reg]) {
            LoadUse::Branches
        } else if results.iter().any(|&reg| self.may_steer[reg]) {
            LoadUse::Mixed
        } else {
            LoadUse::Data
        }
    }

    pub fn of_atomic(&self, op: AtomicOp, inst: &Inst<InstKind>) -> AtomicUse {
        let are_equal = |a: Reg, b: Reg| a == b || self.constant(a).is_some_and(|a| self.constant(b) == Some(a));
        match (op, &inst.operands[1..]) {
            _ if inst.results.is_empty() => AtomicUse::Reduction,
            (AtomicOp::Add | AtomicOp::Or | AtomicOp::Xor, &[value]) if self.constant(value) == Some(0) => {
                AtomicUse::Poll
            }
            (AtomicOp::CompareExchange, &[expected, new]) if are_equal(expected, new) => AtomicUse::Poll,
            _ => AtomicUse::Update,
        }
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
pub struct Flow(HashMap<Node, Vec<Node>>);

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
