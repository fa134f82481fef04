//! The plan of a loop that each lane runs by itself, in scalar registers.

use lanescope_ir::FloatOp;

use crate::frame::{Cell, Place};
use crate::item::ScalarOp;
use crate::request::Guard;

/// How many registers there are of each kind. Those for floats are numbered after those for integers.
pub const INTEGERS: u8 = 10;
pub const FLOATS: u8 = 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Register(u8),
    /// The same for all lanes, with its value if that is known.
    Fixed(Place, Option<u64>),
    Lane {
        home: Cell,
        is_wide: bool,
    },
}

impl Operand {
    /// An integer register that holds nothing from one step to the next.
    pub const SCRATCH: u8 = u8::MAX;
}

pub enum Line {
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
    /// From a kernel's address to the host's. The guard finds the former in `cell`.
    Check {
        to: u8,
        from: Operand,
        guard: Guard,
        cell: Cell,
    },
    /// The host's address of an array's element. An index that is not plainly inside it takes the `general` lines.
    Element {
        to: u8,
        index: u8,
        array: Array,
        general: Vec<Line>,
    },
    /// For a pointer that walks on, into the rows of the next lanes.
    Prefetch(u8),
    Load {
        to: u8,
        pointer: u8,
        offset: i32,
        size: u8,
    },
    Keep {
        from: u8,
        home: Cell,
        is_wide: bool,
    },
}

/// Elements from an address that all lanes share, in the window of a guard.
#[derive(Clone, Copy)]
pub struct Array {
    pub start: Place,
    pub stride: u8,
    pub cache: Cell,
    pub alignment: u32,
    /// Holds how many elements are inside the window, and after that the host's address of the first.
    pub bounds: Cell,
}

/// It changes only temporary cells, so a lane can start again, and so can the interpreter.
pub struct Walk {
    /// Before the loop, in it, and after it.
    pub lines: [Vec<Line>; 3],
    /// A predicate, and the value with which it goes round again.
    pub again: (u8, bool),
    pub lanes: Place,
    /// The lowest lane and the highest that can be among those.
    pub range: (usize, usize),
    /// Counts down the windows that it may look for, and then holds the lane that waits for one.
    pub misses: Cell,
}
