//! The plan of a basic block: what `plan` decides and `x86` encodes.

use std::ops::Range;
use std::sync::Arc;

use lanescope_ir::{BlockId, InstId, Reg, Sign};

use crate::Mask;
use crate::form::Form;
use crate::frame::{FrameOffset, Location};
use crate::graph::{ChunkAddress, Graph};
use crate::request::{Guard, HostInst};
use crate::scalar_loop::ScalarLoop;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    InFrame(FrameOffset),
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
    /// A shift, whose count is below the width.
    ShiftLeft,
    ShiftRight(Sign),
    /// Extends the first operand's low word.
    SignExtend,
    Equal,
    Less(Sign),
}

/// The forms of the live registers before an instruction, from which the interpreter can continue.
pub struct Snapshot {
    pub block: BlockId,
    pub inst: InstId,
    pub forms: Vec<(Reg, Form)>,
}

/// One operation of a plan. An item that has a snapshot can deoptimise to it.
pub enum Item {
    /// A scalar operation. A 32-bit result is zero-extended.
    Compute {
        op: ScalarOp,
        is_wide: bool,
        result: FrameOffset,
        a: Scalar,
        b: Scalar,
    },
    Select {
        result: FrameOffset,
        condition: FrameOffset,
        then: Scalar,
        otherwise: Scalar,
    },
    Load {
        result: FrameOffset,
        chunk_address: ChunkAddress,
        size: u8,
    },
    /// Deoptimises if the cell is greater than the limit.
    DeoptIfAbove {
        cell: FrameOffset,
        limit: u64,
        exit: Arc<Snapshot>,
    },
    Guard(Guard, Arc<Snapshot>),
    Interpret(HostInst, Arc<Snapshot>),
    /// Asks the host whether to continue, if the deadline has passed.
    Deadline(Arc<Snapshot>),
    /// Deoptimises if any lanes are parked at this block.
    DeoptIfParked(BlockId, Arc<Snapshot>),
    /// Turns a uniform predicate into a mask.
    BroadcastMask {
        result: FrameOffset,
        condition: FrameOffset,
    },
    /// Copies the bits of all lanes, or only of those in the mask at `under`.
    CopyMask {
        result: FrameOffset,
        source: Location,
        under: Option<Location>,
    },
    /// `And`, `Or` or `Xor`.
    CombineMasks {
        op: ScalarOp,
        result: FrameOffset,
        a: Location,
        b: Location,
    },
    /// A less-than comparison of two affine values. `each` compares lane by lane, if their ranges do not decide it.
    CompareRanges {
        result: FrameOffset,
        ranges: [ValueRange; 2],
        sign: Sign,
        is_wide: bool,
        negate: bool,
        each: Loop,
    },
    Loop(Loop),
    /// Two versions of a loop. The first runs if the active lanes (first mask) are all the possible ones (second mask).
    VersionedLoop([Location; 2], [Loop; 2]),
    ScalarLoop(ScalarLoop, Arc<Snapshot>),
    /// Loads MXCSR, the processor's control word for floats.
    SetFloatMode(Location),
    /// Stores MXCSR.
    SaveFloatMode(FrameOffset),
}

/// The least of the lanes' values, and how far the greatest is above it. Their sum may wrap round.
pub struct ValueRange {
    pub least: Scalar,
    pub spread: i32,
}

/// A loop over chunks.
pub struct Loop {
    pub graph: Graph,
    pub chunks: Range<usize>,
    /// The loop skips the chunks that have no lane in this mask.
    pub skip_mask: Option<Location>,
}

/// An edge of the control-flow graph. A target past the last block means that the lanes exit.
#[derive(Clone, Copy)]
pub struct Edge {
    pub target: BlockId,
    /// The lanes that can take the edge.
    pub lanes: Mask,
    /// Whenever any lane takes the edge, all of `lanes` do.
    pub is_exact: bool,
}

pub enum BlockEnd {
    Jump(Edge),
    /// All lanes go one way, by a uniform predicate.
    UniformBranch(FrameOffset, [Edge; 2]),
    /// Each lane goes by its own bit of a mask.
    DivergentBranch(Location, [Edge; 2]),
    Barrier(Edge),
    Deoptimize(Arc<Snapshot>),
}

impl BlockEnd {
    pub fn edges(&self) -> &[Edge] {
        match self {
            BlockEnd::Jump(edge) | BlockEnd::Barrier(edge) => std::slice::from_ref(edge),
            BlockEnd::UniformBranch(_, edges) | BlockEnd::DivergentBranch(_, edges) => edges,
            BlockEnd::Deoptimize(_) => &[],
        }
    }
}

pub struct Plan {
    pub items: Vec<Item>,
    pub end: BlockEnd,
}
