//! Which launches get machine code, and which of their parameters that code treats as constants.
//!
//! A specialisation is compiled once the interpreter has spent, or is about to spend, twenty times what compiling
//! costs. The first few milliseconds of an engine's compiling have a lower threshold.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lanescope_ir::{self as ir, Input, InstKind, Op, Slots, Test};
use lanescope_jit::{Code, Target};
use parking_lot::Mutex;

/// The cost of compiling, in interpreted instructions: a fixed part, and a part for each instruction of the function.
const FIXED_COST: u64 = 6_000;
const INST_COST: u64 = 400;
/// Past `ALLOWANCE`, a kernel is compiled once interpreting it has cost this many times as much as compiling.
const THRESHOLD_FACTOR: u64 = 20;
/// How much an engine may compile at the lower threshold: about 3 ms.
const ALLOWANCE: u64 = 200_000;
/// Past this many specialisations, more general ones are compiled too, and one for fixed parameters must run longer
/// first.
const FEW_SPECIALIZATIONS: usize = 4;
const MAX_SPECIALIZATIONS: usize = 256;
/// Planning a larger function would take too much memory.
const MAX_INSTS: usize = 50_000;
/// This many registers that are live across basic blocks cost as much to plan as one instruction.
const LIVE_PER_INST: usize = 64;

/// When kernels are compiled to machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Jit {
    Never,
    #[default]
    Hot,
    /// Before a kernel's first block runs. This is for tests.
    Always,
}

impl FromStr for Jit {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let all = [("never", Jit::Never), ("hot", Jit::Hot), ("always", Jit::Always)];
        all.into_iter().find(|&(known, _)| known == name).map(|(_, jit)| jit).ok_or("it can be never, hot or always")
    }
}

/// How many blocks have run as machine code.
#[derive(Debug, Default)]
pub struct JitCounts {
    /// The blocks that ran to their ends as machine code.
    pub finished: AtomicU64,
    /// The blocks that the interpreter took over.
    pub deoptimised: AtomicU64,
}

/// What an engine has spent on compiling, in interpreted instructions. All its kernels share the `ALLOWANCE`.
#[derive(Default)]
pub(crate) struct Budget {
    spent: AtomicU64,
}

impl Budget {
    fn covers(&self, cost: u64) -> bool {
        self.spent.load(Relaxed) + cost < ALLOWANCE
    }

    fn spend(&self, cost: u64) {
        self.spent.fetch_add(cost, Relaxed);
    }
}

/// The code of each group of a block.
pub(crate) type Specialization = Arc<[Code]>;

/// What a specialisation assumes about a launch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub constants: Vec<(Input, u64)>,
}

enum State {
    /// Not compiled yet. Holds how many instructions the specialisation would have run so far.
    Wanted(u64),
    /// Compiled, or `None` if the interpreter does better or the compiler is still at work.
    Settled(Option<Specialization>),
}

pub(crate) struct Specializations {
    pub function: ir::Function,
    pub slots: Slots,
    pub target: Target,
    pub is_eager: bool,
    /// The inputs that enter integer arithmetic, as opposed to those that only enter floating-point arithmetic.
    pub counts: Vec<Input>,
    /// The inputs that addresses are computed from.
    strides: Vec<Input>,
    insts: u64,
    states: Mutex<HashMap<Key, State>>,
}

impl Specializations {
    pub fn new(function: ir::Function, slots: Slots, target: Target, is_eager: bool) -> Option<Specializations> {
        let insts = || function.blocks.iter().flat_map(|block| &block.body);
        let size = insts().count() + function.blocks.len() + slots.live_count() / LIVE_PER_INST;
        (size <= MAX_INSTS).then_some(())?;
        let mut is_counted = vec![false; function.classes.len()];
        for inst in insts() {
            let is_float =
                |op| matches!(op, Op::Float { .. } | Op::Approx { .. } | Op::Compare { test: Test::Float(..), .. });
            if matches!(inst.kind, InstKind::Compute(op) if !is_float(op)) {
                inst.operands.iter().for_each(|reg| is_counted[reg.index()] = true);
            }
        }
        let can_vary = |input| matches!(input, Input::Parameter { .. } | Input::GridSize(_));
        let counts = function.inputs.iter().filter(|&&(reg, input)| is_counted[reg.index()] && can_vary(input));
        let counts = counts.map(|&(_, input)| input).collect();
        let strides = inputs_of_addresses(&function);
        Some(Specializations {
            function,
            slots,
            target,
            is_eager,
            counts,
            strides,
            insts: size as u64,
            states: Mutex::default(),
        })
    }

    /// The keys that also serve `key`'s launches: with the constants that shape its addresses, and with none.
    fn looser(&self, key: &Key) -> [Key; 2] {
        let strides = key.constants.iter().filter(|(input, _)| self.strides.contains(input)).copied().collect();
        [strides, Vec::new()].map(|constants| Key { constants, ..*key })
    }

    /// The code that there is for `key`, and whether it is the best that there will be.
    pub fn find(&self, key: &Key) -> (Option<Specialization>, bool) {
        let states = self.states.lock();
        let settled =
            |key: &Key| if let Some(State::Settled(code)) = states.get(key) { Some(code.clone()) } else { None };
        settled(key).map_or_else(|| (self.looser(key).iter().find_map(|key| settled(key)?), false), |code| (code, true))
    }

    /// Credits `insts` more instructions to `key`'s launches, and says which specialisation to compile now, if any.
    pub fn credit(&self, budget: &Budget, key: &Key, groups: u64, insts: u64) -> Option<Key> {
        let mut states = self.states.lock();
        let cost = groups * (FIXED_COST + INST_COST * self.insts);
        let threshold = if budget.covers(cost) { 2 * cost } else { THRESHOLD_FACTOR * cost };
        let [shaped, general] = self.looser(key);
        let candidates = match states.len() {
            ..=FEW_SPECIALIZATIONS => vec![(key.clone(), threshold)],
            _ if shaped == general || shaped == *key => vec![(key.clone(), 4 * threshold), (general, threshold)],
            _ => vec![(key.clone(), 4 * threshold), (general, threshold), (shaped, 2 * threshold)],
        };
        candidates.into_iter().find_map(|(key, threshold)| {
            // Half of the room is kept for the specialisations that serve any parameters.
            let room = if key.constants.is_empty() { MAX_SPECIALIZATIONS } else { MAX_SPECIALIZATIONS / 2 };
            (states.len() < room || states.contains_key(&key)).then_some(())?;
            let state = states.entry(key.clone()).or_insert(State::Wanted(0));
            let State::Wanted(credit) = state else { return None };
            *credit = credit.saturating_add(insts);
            (*credit >= threshold).then(|| {
                *state = State::Settled(None);
                budget.spend(cost);
                key
            })
        })
    }

    pub fn settle(&self, key: Key, code: Option<Specialization>) {
        self.states.lock().insert(key, State::Settled(code));
    }
}

fn inputs_of_addresses(function: &ir::Function) -> Vec<Input> {
    let mut sources = vec![Vec::new(); function.classes.len()];
    let mut addresses = Vec::new();
    for inst in function.blocks.iter().flat_map(|block| &block.body) {
        match inst.kind {
            InstKind::Load(_) | InstKind::Store(_) | InstKind::Atomic(..) => addresses.push(inst.operands[0]),
            InstKind::Compute(_) => sources[inst.results[0].index()].extend(&inst.operands),
            _ => {}
        }
    }
    let is_needed = ir::reachable(&sources, addresses);
    function.inputs.iter().filter(|(reg, _)| is_needed[reg.index()]).map(|&(_, input)| input).collect()
}
