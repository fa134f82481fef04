//! Sets of lanes.

use std::ops::{BitAnd, BitOr, Sub};

use crate::{LANES, Target, WARP};

/// A word for each warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mask(pub [u32; LANES / WARP]);

impl Mask {
    pub(crate) fn of(holds: impl Fn(usize) -> bool) -> Mask {
        let word = |warp| (0..WARP).fold(0, |word, lane| word | u32::from(holds(warp * WARP + lane)) << lane);
        Mask(std::array::from_fn(word))
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Mask::default()
    }

    pub(crate) fn contains(&self, lane: usize) -> bool {
        self.0[lane / WARP] >> (lane % WARP) & 1 != 0
    }

    pub(crate) fn lanes(self) -> impl Iterator<Item = usize> + Clone {
        (0..LANES).filter(move |&lane| self.contains(lane))
    }

    /// The lowest lane and the highest.
    pub(crate) fn ends(&self) -> Option<(usize, usize)> {
        let (first, last) = (self.0.iter().position(|&it| it != 0)?, self.0.iter().rposition(|&it| it != 0)?);
        Some((first * WARP + self.0[first].trailing_zeros() as usize, last * WARP + self.0[last].ilog2() as usize))
    }

    /// The chunks that have a lane in the set, each with the bits of its lanes.
    pub(crate) fn chunks(self, target: Target) -> impl Iterator<Item = (usize, u32)> + Clone {
        let width = target.lanes();
        let bits = move |chunk: usize| self.0[chunk * width / WARP] >> (chunk * width % WARP) & ((1 << width) - 1);
        (0..LANES / width).map(move |chunk| (chunk, bits(chunk))).filter(|&(_, bits)| bits != 0)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $word:expr;)*) => {$(
        impl $trait for Mask {
            type Output = Mask;

            fn $method(self, other: Mask) -> Mask {
                Mask(std::array::from_fn(|warp| {
                    let ($a, $b) = (self.0[warp], other.0[warp]);
                    $word
                }))
            }
        }
    )*};
}

operators! {
    BitAnd bitand |a, b| a & b;
    BitOr bitor |a, b| a | b;
    Sub sub |a, b| a & !b;
}
