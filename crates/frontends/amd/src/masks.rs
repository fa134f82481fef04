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

/// The truth table of `instruction`, if it is a scalar move or bitwise operation on 32 bits, the size of a lane mask.
fn mask_truth_table(instruction: &Instruction) -> Option<u8> {
    let stem = instruction.stem();
    let table = if stem == "mov" { Some(truth::A) } else { truth_table(stem) };
    table.filter(|_| instruction.is_scalar() && instruction.opcode.result == Type::WORD)
}

/// The operands `a` and `b` of a truth table. One that the instruction does not name is `exec`.
fn mask_operands(instruction: &Instruction) -> [Location; 2] {
    [0, 1].map(|index| instruction.sources.get(index).map_or(Location::Register(EXEC), |source| source.location))
}

fn first_result(instruction: &Instruction) -> Option<u16> {
    instruction.results.first().map_or(0..0, Operand::registers).next()
}

/// The set of scalar registers that holds only `register`. It is empty for any other kind of register.
fn singleton(register: u16) -> u128 {
    1u128.unbounded_shl(register.into())
}

/// What is known of all the bits of a lane mask.
enum Shape {
    AllOrNone,
    ZeroOrExec,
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
        let bit = singleton(register);
        let updated = |set: u128, wanted| if value == Some(wanted) { set | bit } else { set & !bit };
        KnownBits { ones: updated(self.ones, true), zeros: updated(self.zeros, false) }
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
        mask_state.join_case(KnownBits::default().with(EXEC, is_active));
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
        self.is_active() == Some(true) && Self::is_constant_or_in(self.all_or_none | self.zero_or_exec, location)
    }

    /// Whether `location` is a register of `set`, or a constant of all zeros or all ones.
    fn is_constant_or_in(set: u128, location: Location) -> bool {
        KnownBits { ones: set, zeros: 0 }.get(location).is_some()
    }

    /// Joins `bits` into the active case, the inactive case or both, as its bit of `exec` allows.
    fn join_case(&mut self, bits: KnownBits) {
        for (bits, is_active) in bits.split(Location::Register(EXEC)) {
            let case = &mut self.cases[usize::from(is_active)];
            *case =
                Some(case.map_or(bits, |old| KnownBits { ones: old.ones & bits.ones, zeros: old.zeros & bits.zeros }));
        }
    }

    /// The transfer function: advances the state past `instruction`.
    pub fn apply(&mut self, instruction: &Instruction) {
        let before = *self;
        self.cases = [None; 2];
        for (case, is_active) in before.cases.into_iter().zip([false, true]) {
            if let Some(bits) = case {
                self.join_outcomes(instruction, bits, is_active);
            }
        }

        let written = instruction.written().fold(0, |set, register| set | singleton(register));
        self.all_or_none &= !written;
        self.zero_or_exec &= !written;
        let result = first_result(instruction).map_or(0, singleton);
        match before.result_shape(instruction) {
            Some(Shape::AllOrNone) => self.all_or_none |= result,
            Some(Shape::ZeroOrExec) => self.zero_or_exec |= result,
            None => {}
        }
        if written & singleton(EXEC) != 0 {
            self.zero_or_exec = 0;
        }
    }

    /// Joins in the known bits after `instruction`, for each value that the thread's bits of its operands can have.
    fn join_outcomes(&mut self, instruction: &Instruction, bits: KnownBits, is_active: bool) {
        let table = mask_truth_table(instruction);
        let [a, b] = if table.is_some() { mask_operands(instruction) } else { [Location::Register(EXEC); 2] };
        // A vector comparison gives 0 in an inactive lane.
        let is_inactive_comparison = instruction.opcode.family == Family::Vopc && !is_active;
        for (bits, a_bit) in bits.split(a) {
            for (mut bits, b_bit) in bits.split(b) {
                let row = 2 * u8::from(a_bit) + u8::from(b_bit);
                let value = table.map(|table| table >> row & 1 != 0).or(is_inactive_comparison.then_some(false));
                for register in instruction.written() {
                    bits = bits.with(register, value.filter(|_| register == EXEC));
                }
                if let Some(register) = first_result(instruction) {
                    // The result of a `saveexec` is the old `exec`.
                    let saves_exec = instruction.stem().ends_with("saveexec");
                    bits = bits.with(register, if saves_exec { value.and(Some(is_active)) } else { value });
                }
                self.join_case(bits);
            }
        }
    }

    /// What is known of the whole result of `instruction`, when it runs in this state.
    fn result_shape(&self, instruction: &Instruction) -> Option<Shape> {
        let stem = instruction.stem();
        let is_all_or_none = |location| Self::is_constant_or_in(self.all_or_none, location);
        let is_zero_or_exec =
            |location| location == Location::Register(EXEC) || Self::is_constant_or_in(self.zero_or_exec, location);
        let all = |test: &dyn Fn(Location) -> bool| instruction.sources.iter().all(|source| test(source.location));
        match mask_truth_table(instruction) {
            _ if stem.ends_with("exec") => None,
            Some(_) if all(&is_all_or_none) => Some(Shape::AllOrNone),
            Some(table) => {
                // Each row of the truth table that an inactive lane can select must give 0.
                let mut possible_rows = truth::ALL;
                for (source, rows_where_set) in mask_operands(instruction).into_iter().zip([truth::A, truth::B]) {
                    if is_zero_or_exec(source) {
                        possible_rows &= !rows_where_set;
                    }
                }
                let gives_zero = possible_rows & table == 0;
                (gives_zero && all(&|source| is_all_or_none(source) || is_zero_or_exec(source)))
                    .then_some(Shape::ZeroOrExec)
            }
            None if stem == "cselect" => {
                (instruction.opcode.result == Type::WORD && all(&is_all_or_none)).then_some(Shape::AllOrNone)
            }
            None => {
                // A comparison that reads no vector register gives the same answer in all active lanes.
                let is_uniform = all(&|source| !matches!(source, Location::Register(V0..)));
                (instruction.opcode.family == Family::Vopc && is_uniform).then_some(Shape::ZeroOrExec)
            }
        }
    }

    /// Joins `other` into this state, and returns whether the state changed.
    fn merge(&mut self, other: MaskState) -> bool {
        let before = *self;
        other.cases.into_iter().flatten().for_each(|bits| self.join_case(bits));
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
            // Edge 0 is the branch taken. The thread branches on its own bit of `exec`, so each edge rules out a case.
            match block.instructions.last().map(Instruction::stem) {
                Some("cbranch_execz") => state.cases[1 - edge] = None,
                Some("cbranch_execnz") => state.cases[edge] = None,
                _ => {}
            }
            let is_new = known[next].is_none();
            let has_changed = known[next].get_or_insert(state).merge(state);
            if is_new || has_changed {
                work.insert(next);
            }
        }
    }
    known.into_iter().map(|state| state.unwrap_or(start)).collect()
}
