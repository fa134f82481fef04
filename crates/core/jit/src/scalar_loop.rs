//! The plan of a loop that each lane runs by itself, in scalar registers.

use lanescope_ir::FloatOp;

use crate::frame::{FrameOffset, Location};
use crate::item::ScalarOp;
use crate::request::Guard;

/// How many registers there are of each kind. Those for floats are numbered after those for integers.
pub const INTEGER_REGISTERS: u8 = 10;
pub const FLOAT_REGISTERS: u8 = 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    /// A scalar register, by its number.
    Register(u8),
    /// A value that is the same for all lanes, and the constant if it is known.
    Fixed(Location, Option<u64>),
    /// The lane's word in a home.
    Lane { home: FrameOffset, is_wide: bool },
}

impl Operand {
    /// An integer register that holds nothing from one IR instruction to the next.
    pub const SCRATCH: u8 = u8::MAX;
}

/// An instruction of the loop. `to` is the register of its result.
pub enum ScalarInst {
    Move {
        to: u8,
        from: Operand,
        is_wide: bool,
    },
    SignExtend {
        to: u8,
        from: Operand,
    },
    Integer {
        op: ScalarOp,
        is_wide: bool,
        to: u8,
        by: Operand,
    },
    Compare {
        op: ScalarOp,
        negate: bool,
        is_wide: bool,
        to: u8,
        a: Operand,
        b: Operand,
    },
    Float {
        op: FloatOp,
        is_wide: bool,
        to: u8,
        operands: Vec<Operand>,
    },
    /// Checks and translates a kernel's address to the host's. After a miss, the guard finds the former in `cell`.
    Check {
        to: u8,
        from: Operand,
        guard: Guard,
        cell: FrameOffset,
    },
    /// The host's address of an array's element. An index that is not plainly inside the array runs `general` instead.
    Element {
        to: u8,
        index: u8,
        array: Array,
        general: Vec<ScalarInst>,
    },
    /// Prefetches ahead of an advancing pointer, into the rows of the next lanes.
    Prefetch(u8),
    Load {
        to: u8,
        pointer: u8,
        offset: i32,
        size: u8,
    },
    /// Stores a register in the lane's word of a home.
    StoreLane {
        from: u8,
        home: FrameOffset,
        is_wide: bool,
    },
}

/// Elements from an address that all lanes share, in the window of a guard.
#[derive(Clone, Copy)]
pub struct Array {
    pub start: Location,
    pub stride: u8,
    pub cache: FrameOffset,
    pub alignment: u32,
    /// Holds how many elements are inside the window, and 8 bytes on, the host's address of the first.
    pub bounds: FrameOffset,
}

/// The loop changes only temporary cells, so a lane can start again, and so can the interpreter.
pub struct ScalarLoop {
    /// The instructions before the loop, in it, and after it.
    pub insts: [Vec<ScalarInst>; 3],
    /// The register of a predicate, and the value with which the loop goes round again.
    pub again: (u8, bool),
    pub lanes: Location,
    /// The lowest and the highest lane that can be active.
    pub range: (usize, usize),
    /// The first word counts down the cache misses that are still allowed. The second holds the lane that has missed.
    pub misses: FrameOffset,
}
