//! The plan of a block: what `plan` decides and `x86` encodes.

use std::ops::Range;
use std::sync::Arc;

use lanescope_ir::{Reg, Sign};

use crate::Mask;
use crate::form::Form;
use crate::frame::{Cell, Place};
use crate::graph::{Graph, Route};
use crate::request::{Guard, Handled};
use crate::walk::Walk;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Cell(Cell),
    Constant(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarOp {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    /// The count is below the width.
    Left,
    Right(Sign),
    /// Of the first operand's low word.
    SignExtend,
    Equal,
    Less(Sign),
}

/// The registers at a step of a block, from which the interpreter can go on.
pub struct Snapshot {
    pub block: usize,
    pub step: usize,
    pub forms: Vec<(Reg, Form)>,
}

pub enum Item {
    /// A 32-bit result is zero-extended.
    Compute {
        op: ScalarOp,
        is_wide: bool,
        result: Cell,
        a: Scalar,
        b: Scalar,
    },
    Select {
        result: Cell,
        condition: Cell,
        then: Scalar,
        otherwise: Scalar,
    },
    Load {
        result: Cell,
        route: Route,
        size: u8,
    },
    /// Leaves if the cell is greater than the limit.
    Limit {
        cell: Cell,
        limit: u64,
        exit: Arc<Snapshot>,
    },
    Guard(Guard, Arc<Snapshot>),
    Handled(Handled, Arc<Snapshot>),
    /// Asks the host, if the deadline has passed.
    Deadline(Arc<Snapshot>),
    /// Leaves if any lanes are parked at this block.
    NoneAt(usize, Arc<Snapshot>),
    /// A uniform predicate as a mask.
    Spread {
        result: Cell,
        condition: Cell,
    },
    /// Of all lanes, or only those at `under`.
    CopyMask {
        result: Cell,
        source: Place,
        under: Option<Place>,
    },
    /// `And`, `Or` or `Xor`.
    CombineMasks {
        op: ScalarOp,
        result: Cell,
        a: Place,
        b: Place,
    },
    /// Whether the first is less than the second. `each` finds out lane by lane, if their ranges do not tell.
    Order {
        result: Cell,
        sides: [Span; 2],
        sign: Sign,
        is_wide: bool,
        negate: bool,
        each: Loop,
    },
    Loop(Loop),
    /// The first if the lanes at one place are all those at the other.
    Either([Place; 2], [Loop; 2]),
    Walk(Walk, Arc<Snapshot>),
    /// Sets the processor's control word for floats from the place, or saves it in the cell.
    SetFloatMode(Place),
    SaveFloatMode(Cell),
}

/// The least of the lanes' values, and how far the greatest is above it, unless that wraps round.
pub struct Span {
    pub least: Scalar,
    pub spread: i32,
}

pub struct Loop {
    pub graph: Graph,
    pub chunks: Range<usize>,
    /// It skips the chunks that have none of these lanes.
    pub skips: Option<Place>,
}

/// Lanes that go on to a block. Past the last block, they exit.
#[derive(Clone, Copy)]
pub struct Edge {
    pub target: usize,
    /// Those that can.
    pub lanes: Mask,
    /// They are these whenever any go.
    pub is_exact: bool,
}

pub enum End {
    Jump(Edge),
    /// All lanes go one way, by a uniform predicate.
    Choose(Cell, [Edge; 2]),
    Split(Place, [Edge; 2]),
    Barrier(Edge),
    Leave(Arc<Snapshot>),
}

impl End {
    pub fn edges(&self) -> &[Edge] {
        match self {
            End::Jump(edge) | End::Barrier(edge) => std::slice::from_ref(edge),
            End::Choose(_, edges) | End::Split(_, edges) => edges,
            End::Leave(_) => &[],
        }
    }
}

pub struct Plan {
    pub items: Vec<Item>,
    pub end: End,
}
