//! What a thread that runs by itself knows of its own bit in `exec` and in the other masks.
//!
//! Compilers save `exec`, narrow it and restore it. To see that it is whole again, this follows two cases side by side:
//! that the thread is active, and that it is not.

use crate::Instruction;
use crate::flow::Block;
use crate::instruction::{EXEC, Operand, Place, V0};
use crate::table::{Family, Type};

/// The truth table of each bitwise operation. Bit `2a + b` is its result.
pub fn truth_table(stem: &str) -> Option<u8> {
    let tables = [
        ("and", 8),
        ("or", 14),
        ("xor", 6),
        ("nand", 7),
        ("nor", 1),
        ("xnor", 9),
        ("and_not1", 4),
        ("or_not1", 13),
        ("and_not0", 2),
        ("or_not0", 11),
        ("not", 3),
    ];
    let stem = stem.trim_end_matches("_saveexec").trim_end_matches("_wrexec");
    tables.into_iter().find(|(name, _)| *name == stem).map(|(_, table)| table)
}

/// The thread's bit of each scalar register, where that is known.
#[derive(Clone, Copy, Default, PartialEq)]
struct Bits {
    ones: u128,
    zeros: u128,
}

impl Bits {
    fn get(self, place: Place) -> Option<bool> {
        match place {
            Place::Register(number @ ..128) => {
                ((self.ones | self.zeros) >> number & 1 != 0).then_some(self.ones >> number & 1 != 0)
            }
            Place::Constant(bits @ (0 | 0xffff_ffff)) => Some(bits != 0),
            _ => None,
        }
    }

    fn with(self, register: u16, value: Option<bool>) -> Self {
        let bit = 1u128.unbounded_shl(register.into());
        let put = |set: u128, wanted| if value == Some(wanted) { set | bit } else { set & !bit };
        Bits { ones: put(self.ones, true), zeros: put(self.zeros, false) }
    }

    /// Itself, once for each value that `place` can have.
    fn split(self, place: Place) -> impl Iterator<Item = (Bits, bool)> {
        let assume =
            move |value| if let Place::Register(number) = place { self.with(number, Some(value)) } else { self };
        [false, true]
            .into_iter()
            .filter(move |&value| self.get(place) != Some(!value))
            .map(move |value| (assume(value), value))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Knowledge {
    /// If the thread is inactive, and if it is active, unless that cannot be.
    cases: [Option<Bits>; 2],
    /// The registers whose bits are all alike, and those that are either 0 or the same as `exec`.
    whole: u128,
    unanimous: u128,
}

impl Knowledge {
    pub fn at_start(is_active: Option<bool>) -> Self {
        let mut knowledge = Knowledge::default();
        knowledge.add(Bits::default().with(EXEC, is_active));
        knowledge
    }

    pub fn is_active(&self) -> Option<bool> {
        (self.cases[0].is_none() || self.cases[1].is_none()).then_some(self.cases[0].is_none())
    }

    /// The thread's bit of a mask, if it is the same in both cases.
    pub fn bit(&self, place: Place) -> Option<bool> {
        self.cases.iter().flatten().map(|bits| bits.get(place)).reduce(|a, b| a.filter(|_| a == b))?
    }

    /// Whether the thread's own bit tells if a register is 0.
    pub fn is_unanimous(&self, place: Place) -> bool {
        self.is_active() == Some(true) && self.is_in(self.whole | self.unanimous, place)
    }

    fn is_in(&self, set: u128, place: Place) -> bool {
        Bits { ones: set, zeros: 0 }.get(place).is_some()
    }

    fn add(&mut self, bits: Bits) {
        for (bits, is_active) in bits.split(Place::Register(EXEC)) {
            let case = &mut self.cases[usize::from(is_active)];
            *case = Some(case.map_or(bits, |old| Bits { ones: old.ones & bits.ones, zeros: old.zeros & bits.zeros }));
        }
    }

    pub fn pass(&mut self, instruction: &Instruction) {
        let stem = instruction.stem();
        let before = *self;
        let table = if stem == "mov" { Some(12) } else { truth_table(stem) };
        let table = table.filter(|_| instruction.is_scalar() && instruction.opcode.result == Type::WORD);
        let exec = Place::Register(EXEC);
        let place = |index: usize| instruction.sources.get(index).map(|it| it.place);
        let [a, b] = [0, 1].map(|index| place(index).unwrap_or(exec));
        let result = instruction.results.first().map_or(0..0, Operand::registers).next();
        self.cases = [None; 2];
        for (case, is_active) in before.cases.into_iter().zip([false, true]) {
            for (bits, x) in case.into_iter().flat_map(|bits| bits.split(if table.is_some() { a } else { exec })) {
                for (bits, y) in bits.split(if table.is_some() { b } else { exec }) {
                    let value = table.map(|table| table >> (2 * u8::from(x) + u8::from(y)) & 1 != 0);
                    let value = value.or((instruction.opcode.family == Family::Vopc && !is_active).then_some(false));
                    let mut bits =
                        instruction.written().fold(bits, |bits, it| bits.with(it, value.filter(|_| it == EXEC)));
                    bits = result.map_or(bits, |it| {
                        bits.with(it, if stem.ends_with("saveexec") { value.and(Some(is_active)) } else { value })
                    });
                    self.add(bits);
                }
            }
        }

        let is_whole = |place| before.is_in(before.whole, place);
        let is_narrowed = |place| place == exec || before.is_in(before.unanimous, place);
        let all = |test: &dyn Fn(Place) -> bool| instruction.sources.iter().all(|source| test(source.place));
        let (whole, unanimous) = match table {
            _ if stem.ends_with("exec") => (false, false),
            Some(_) if all(&is_whole) => (true, false),
            Some(table) => {
                // Lanes that are inactive must get 0.
                let gives_zero = [(a, 12), (b, 10)]
                    .iter()
                    .fold(15, |rows, &(it, ones)| if is_narrowed(it) { rows & !ones } else { rows })
                    & table
                    == 0;
                (false, gives_zero && all(&|it| is_whole(it) || is_narrowed(it)))
            }
            None if stem == "cselect" => (instruction.opcode.result == Type::WORD && all(&is_whole), false),
            None => {
                (false, instruction.opcode.family == Family::Vopc && all(&|it| !matches!(it, Place::Register(V0..))))
            }
        };
        let written = instruction.written().fold(0, |set, it| set | 1u128.unbounded_shl(it.into()));
        let own = |holds: bool| result.filter(|_| holds).map_or(0, |it| 1u128.unbounded_shl(it.into()));
        self.whole = before.whole & !written | own(whole);
        self.unanimous = if written >> EXEC & 1 != 0 { 0 } else { before.unanimous & !written | own(unanimous) };
    }

    /// Says whether anything was lost.
    fn merge(&mut self, other: Knowledge) -> bool {
        let before = *self;
        other.cases.into_iter().flatten().for_each(|bits| self.add(bits));
        self.whole = self.whole & other.whole;
        self.unanimous = self.unanimous & other.unanimous;
        *self != before
    }
}

/// What is known at the start of each block.
pub fn analyse(blocks: &[Block], start: Knowledge) -> Vec<Knowledge> {
    let mut known: Vec<Option<Knowledge>> = vec![None; blocks.len()];
    known[0] = Some(start);
    let mut work = std::collections::BTreeSet::from([0]);
    while let Some(index) = work.pop_first() {
        let block = &blocks[index];
        let mut state = known[index].unwrap_or(start);
        block.instructions.iter().for_each(|instruction| state.pass(instruction));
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
