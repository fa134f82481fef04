//! A forward dataflow analysis of one thread's bit in `exec` and in the other lane masks, for kernels that do not run
//! in lockstep.
//!
//! Compilers save `exec`, narrow it and restore it. To prove that a thread is active again after the restore, the
//! analysis tracks two cases side by side: the thread is active, and the thread is inactive. The result is
//! conservative: a bit that is unknown here is computed at run time.

use crate::Instruction;
use crate::flow::BasicBlock;
use crate::instruction::{EXEC, Location, Operand, V0};
use crate::table::{Family, Type};

/// Truth tables of bitwise operations on `a` and `b`, as [`truth_table`] returns them.
pub mod truth {
    pub const NOR: u8 = 1;
    pub const AND_NOT_A: u8 = 2;
    pub const NOT_A: u8 = 3;
    pub const AND_NOT_B: u8 = 4;
    pub const XOR: u8 = 6;
    pub const NAND: u8 = 7;
    pub const AND: u8 = 8;
    pub const XNOR: u8 = 9;
    pub const B: u8 = 10;
    pub const OR_NOT_A: u8 = 11;
    pub const A: u8 = 12;
    pub const OR_NOT_B: u8 = 13;
    pub const OR: u8 = 14;
    pub const ALL: u8 = 15;
}

/// The truth table of each bitwise operation. Bit `2a + b` is its result.
pub fn truth_table(stem: &str) -> Option<u8> {
    let tables = [
        ("and", truth::AND),
        ("or", truth::OR),
        ("xor", truth::XOR),
        ("nand", truth::NAND),
        ("nor", truth::NOR),
        ("xnor", truth::XNOR),
        ("and_not1", truth::AND_NOT_B),
        ("or_not1", truth::OR_NOT_B),
        ("and_not0", truth::AND_NOT_A),
        ("or_not0", truth::OR_NOT_A),
        ("not", truth::NOT_A),
    ];
    let stem = stem.trim_end_matches("_saveexec").trim_end_matches("_wrexec");
    tables.into_iter().find(|(name, _)| *name == stem).map(|(_, table)| table)
}

/// The thread's bit of each scalar register, where that is known.
#[derive(Clone, Copy, Default, PartialEq)]
struct KnownBits {
    ones: u128,
    zeros: u128,
}

impl KnownBits {
    fn get(self, location: Location) -> Option<bool> {
        match location {
            Location::Register(number @ ..128) => {
                ((self.ones | self.zeros) >> number & 1 != 0).then_some(self.ones >> number & 1 != 0)
            }
            Location::Constant(bits @ (0 | 0xffff_ffff)) => Some(bits != 0),
            _ => None,
        }
    }

    fn with(self, register: u16, value: Option<bool>) -> Self {
        let bit = 1u128.unbounded_shl(register.into());
        let put = |set: u128, wanted| if value == Some(wanted) { set | bit } else { set & !bit };
        KnownBits { ones: put(self.ones, true), zeros: put(self.zeros, false) }
    }

    /// Splits into one state for each value that the thread's bit of `location` can have.
    fn split(self, location: Location) -> impl Iterator<Item = (KnownBits, bool)> {
        let assume =
            move |value| if let Location::Register(number) = location { self.with(number, Some(value)) } else { self };
        [false, true]
            .into_iter()
            .filter(move |&value| self.get(location) != Some(!value))
            .map(move |value| (assume(value), value))
    }
}

/// What the analysis knows at one program point.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct MaskState {
    /// The known bits if the thread is inactive, and if it is active. An impossible case is `None`.
    cases: [Option<KnownBits>; 2],
    /// The set of scalar registers that hold either all zeros or all ones.
    all_or_none: u128,
    /// The set of scalar registers that hold either 0 or the value of `exec`.
    zero_or_exec: u128,
}

impl MaskState {
    pub fn at_start(is_active: Option<bool>) -> Self {
        let mut mask_state = MaskState::default();
        mask_state.add(KnownBits::default().with(EXEC, is_active));
        mask_state
    }

    pub fn is_active(&self) -> Option<bool> {
        (self.cases[0].is_none() || self.cases[1].is_none()).then_some(self.cases[0].is_none())
    }

    /// The thread's bit of a mask, if it is the same in both cases.
    pub fn bit(&self, location: Location) -> Option<bool> {
        self.cases.iter().flatten().map(|bits| bits.get(location)).reduce(|a, b| a.filter(|_| a == b))?
    }

    /// Whether the thread's own bit tells if a register is 0.
    pub fn bit_decides_zero(&self, location: Location) -> bool {
        self.is_active() == Some(true) && self.is_in(self.all_or_none | self.zero_or_exec, location)
    }

    fn is_in(&self, set: u128, location: Location) -> bool {
        KnownBits { ones: set, zeros: 0 }.get(location).is_some()
    }

    fn add(&mut self, bits: KnownBits) {
        for (bits, is_active) in bits.split(Location::Register(EXEC)) {
            let case = &mut self.cases[usize::from(is_active)];
            *case =
                Some(case.map_or(bits, |old| KnownBits { ones: old.ones & bits.ones, zeros: old.zeros & bits.zeros }));
        }
    }

    /// The transfer function: advances the state past `instruction`.
    pub fn apply(&mut self, instruction: &Instruction) {
        let stem = instruction.stem();
        let before = *self;
        let table = if stem == "mov" { Some(truth::A) } else { truth_table(stem) };
        let table = table.filter(|_| instruction.is_scalar() && instruction.opcode.result == Type::WORD);
        let exec = Location::Register(EXEC);
        let location = |index: usize| instruction.sources.get(index).map(|source| source.location);
        let [a, b] = [0, 1].map(|index| location(index).unwrap_or(exec));
        let result = instruction.results.first().map_or(0..0, Operand::registers).next();
        self.cases = [None; 2];
        for (case, is_active) in before.cases.into_iter().zip([false, true]) {
            for (bits, x) in case.into_iter().flat_map(|bits| bits.split(if table.is_some() { a } else { exec })) {
                for (bits, y) in bits.split(if table.is_some() { b } else { exec }) {
                    let value = table.map(|table| table >> (2 * u8::from(x) + u8::from(y)) & 1 != 0);
                    let value = value.or((instruction.opcode.family == Family::Vopc && !is_active).then_some(false));
                    let mut bits = instruction
                        .written()
                        .fold(bits, |bits, register| bits.with(register, value.filter(|_| register == EXEC)));
                    bits = result.map_or(bits, |register| {
                        bits.with(register, if stem.ends_with("saveexec") { value.and(Some(is_active)) } else { value })
                    });
                    self.add(bits);
                }
            }
        }

        let is_all_or_none = |location| before.is_in(before.all_or_none, location);
        let is_zero_or_exec = |location| location == exec || before.is_in(before.zero_or_exec, location);
        let all = |test: &dyn Fn(Location) -> bool| instruction.sources.iter().all(|source| test(source.location));
        let (all_or_none, zero_or_exec) = match table {
            _ if stem.ends_with("exec") => (false, false),
            Some(_) if all(&is_all_or_none) => (true, false),
            Some(table) => {
                // Lanes that are inactive must get 0.
                let operands = [(a, truth::A), (b, truth::B)];
                let possible_rows =
                    operands.iter().fold(
                        truth::ALL,
                        |rows, &(source, ones)| if is_zero_or_exec(source) { rows & !ones } else { rows },
                    );
                let gives_zero = possible_rows & table == 0;
                (false, gives_zero && all(&|source| is_all_or_none(source) || is_zero_or_exec(source)))
            }
            None if stem == "cselect" => (instruction.opcode.result == Type::WORD && all(&is_all_or_none), false),
            None => (
                false,
                instruction.opcode.family == Family::Vopc && all(&|source| !matches!(source, Location::Register(V0..))),
            ),
        };
        let written = instruction.written().fold(0, |set, register| set | 1u128.unbounded_shl(register.into()));
        let own = |holds: bool| result.filter(|_| holds).map_or(0, |register| 1u128.unbounded_shl(register.into()));
        self.all_or_none = before.all_or_none & !written | own(all_or_none);
        self.zero_or_exec =
            if written >> EXEC & 1 != 0 { 0 } else { before.zero_or_exec & !written | own(zero_or_exec) };
    }

    /// Joins `other` into this state, and returns whether the state changed.
    fn merge(&mut self, other: MaskState) -> bool {
        let before = *self;
        other.cases.into_iter().flatten().for_each(|bits| self.add(bits));
        self.all_or_none &= other.all_or_none;
        self.zero_or_exec &= other.zero_or_exec;
        *self != before
    }
}

/// The state at the start of each basic block.
pub fn analyse(blocks: &[BasicBlock], start: MaskState) -> Vec<MaskState> {
    let mut known: Vec<Option<MaskState>> = vec![None; blocks.len()];
    known[0] = Some(start);
    let mut work = std::collections::BTreeSet::from([0]);
    while let Some(index) = work.pop_first() {
        let block = &blocks[index];
        let mut state = known[index].unwrap_or(start);
        block.instructions.iter().for_each(|instruction| state.apply(instruction));
        for (edge, &next) in block.successors.iter().enumerate() {
            let mut state = state;
            match block.instructions.last().map(Instruction::stem) {
                Some("cbranch_execz") => state.cases[1 - edge] = None,
                Some("cbranch_execnz") => state.cases[edge] = None,
                _ => {}
            }
            let is_new = known[next].is_none();
            work.extend((known[next].get_or_insert(state).merge(state) || is_new).then_some(next));
        }
    }
    known.into_iter().map(|state| state.unwrap_or(start)).collect()
}
