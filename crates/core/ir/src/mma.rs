//! Matrix multiply-accumulate (MMA), on matrices that are spread over the lanes of a warp.

use lanescope_float::dot::Accumulation;

use crate::{Class, Encoding, Format, Rounding, Sign};

/// `D = A * B + C`, for each warp.
///
/// A register holds 8 rows of 4 words: lane `l` has word `l % 4` of row `l / 4`. The operands are:
/// - A, with the upper 8 rows before the lower ones, for each 4 words of the inner dimension;
/// - B transposed, with the whole inner dimension for each tile of 8 columns;
/// - C, for each tile and each 8 rows. A lane has columns `2 * (l % 4)` and the next, in one register if they fit;
/// - if A is sparse, the positions of its elements.
///
/// The results are D, laid out as C is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mma {
    /// The number of rows, of columns, and of words in the inner dimension, over 8, 8 and 4.
    pub height: u8,
    pub tiles: u8,
    pub depth: u8,
    pub arithmetic: Arithmetic,
    /// For a sparse A, which holds two of every four elements: which lanes of each four supply the metadata.
    pub sparse: Option<u8>,
    /// The results may be used only once they are [awaited](crate::AsyncQueue::Mmas).
    pub is_async: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// C and D are `F16` or `F32`.
    Float {
        a: Encoding,
        b: Encoding,
        c: Format,
        d: Format,
        accumulation: Accumulation,
    },
    /// A chain of fused multiply-adds, on words of 64 bits.
    Double(Rounding),
    Integer {
        bits: u8,
        a: Sign,
        b: Sign,
        saturates: bool,
    },
    /// A population count of the AND or the XOR of single bits.
    Bits {
        is_exclusive: bool,
    },
}

impl Arithmetic {
    /// The width of an element of A or B.
    pub fn bits(self) -> u32 {
        match self {
            Arithmetic::Float { a, .. } => a.width(),
            Arithmetic::Double(_) => 64,
            Arithmetic::Integer { bits, .. } => bits.into(),
            Arithmetic::Bits { .. } => 1,
        }
    }

    pub fn class(self) -> Class {
        if self.bits() == 64 { Class::B64 } else { Class::B32 }
    }

    /// Whether two elements of C share a register, and of D.
    pub fn packs(self) -> [bool; 2] {
        if let Arithmetic::Float { c, d, .. } = self { [c, d].map(|format| format == Format::F16) } else { [false; 2] }
    }
}

impl Mma {
    /// The number of registers in A, B, C and D.
    pub fn registers(self) -> [usize; 4] {
        let [height, tiles, depth] = [self.height, self.tiles, self.depth].map(usize::from);
        let [c, d] = self.arithmetic.packs().map(|packs| height * tiles * if packs { 1 } else { 2 });
        [height * depth / if self.sparse.is_some() { 2 } else { 1 }, tiles * depth, c, d]
    }
}
