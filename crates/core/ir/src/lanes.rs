//! The lanes that run together, and sets of them.

use std::ops::{BitAnd, BitOr, BitOrAssign, BitXor, Not, Sub, SubAssign};
use std::{array, fmt};

/// The lanes in a warp of the engine. A [`Kernel`](crate::Kernel) declares its own, and runs only if that is the same.
pub const WARP_SIZE: u32 = WarpMask::BITS;
/// [`WARP_SIZE`], for indices and lengths.
pub const WARP: usize = WARP_SIZE as usize;
/// The warps in a group. With more, a kernel's registers no longer fit the first-level cache.
pub const WARPS: usize = 8;
/// The lanes in a group.
pub const LANES: usize = WARP * WARPS;

/// The positions of the set bits, lowest first.
#[inline(always)]
pub fn bits(word: u32) -> Bits {
    Bits(word)
}

#[derive(Clone)]
pub struct Bits(u32);

impl Iterator for Bits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let word = self.0;
        self.0 &= word.wrapping_sub(1);
        (word != 0).then_some(word.trailing_zeros() as usize)
    }
}

/// A set of the lanes of one warp, with lane 0 in the lowest bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct WarpMask(pub u32);

impl WarpMask {
    const BITS: u32 = u32::BITS;
    pub const NONE: WarpMask = WarpMask(0);
    pub const ALL: WarpMask = WarpMask(u32::MAX);

    #[inline(always)]
    pub fn only(lane: usize) -> WarpMask {
        WarpMask(1 << lane)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self == WarpMask::NONE
    }

    /// The lowest lane.
    #[inline(always)]
    pub fn first(self) -> Option<usize> {
        self.lanes().next()
    }

    /// The lanes, lowest first.
    #[inline(always)]
    pub fn lanes(self) -> Bits {
        bits(self.0)
    }

    /// The lanes that pass `test`.
    #[inline(always)]
    pub fn filter(self, mut test: impl FnMut(usize) -> bool) -> WarpMask {
        self.lanes().filter(|&lane| test(lane)).fold(WarpMask::NONE, |passed, lane| passed | WarpMask::only(lane))
    }
}

/// As a member mask is written in CUDA, such as `0x0000ffff`.
impl fmt::Display for WarpMask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

/// A set of the warps of a group.
#[derive(Clone, Copy)]
pub struct Warps(u8);

impl Iterator for Warps {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let set = self.0;
        self.0 &= set.wrapping_sub(1);
        (set != 0).then_some(set.trailing_zeros() as usize % WARPS)
    }
}

impl DoubleEndedIterator for Warps {
    #[inline(always)]
    fn next_back(&mut self) -> Option<usize> {
        let warp = self.0.checked_ilog2()?;
        self.0 ^= 1 << warp;
        Some(warp as usize)
    }
}

/// A set of the lanes of a group. The field has the bits of each warp's [`WarpMask`], for vector code to use directly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mask(pub [u32; WARPS]);

impl Mask {
    pub const NONE: Mask = Mask([0; WARPS]);
    pub const ALL: Mask = Mask([u32::MAX; WARPS]);

    pub fn of(holds: impl FnMut(usize) -> bool) -> Mask {
        Mask::ALL.filter(holds)
    }

    /// The lanes below `count`.
    #[inline]
    pub fn first_lanes(count: usize) -> Mask {
        Mask(array::from_fn(|warp| ((1u64 << count.saturating_sub(warp * WARP).min(WARP)) - 1) as u32))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self == Mask::NONE
    }

    #[inline(always)]
    pub fn contains(&self, lane: usize) -> bool {
        self.0[lane / WARP] >> (lane % WARP) & 1 != 0
    }

    #[inline(always)]
    pub fn insert(&mut self, lane: usize) {
        self.0[lane / WARP] |= 1 << (lane % WARP);
    }

    #[inline(always)]
    pub fn remove(&mut self, lane: usize) {
        self.0[lane / WARP] &= !(1 << (lane % WARP));
    }

    /// The set's lanes in one warp.
    #[inline(always)]
    pub fn in_warp(&self, warp: usize) -> WarpMask {
        WarpMask(self.0[warp])
    }

    #[inline(always)]
    pub fn insert_in_warp(&mut self, warp: usize, lanes: WarpMask) {
        self.0[warp] |= lanes.0;
    }

    #[inline(always)]
    pub fn count(self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// The warps that have a lane in the set.
    #[inline(always)]
    pub fn warps(self) -> Warps {
        Warps((0..WARPS).fold(0, |set, warp| set | u8::from(self.0[warp] != 0) << warp))
    }

    /// Every lane of the warps that have a lane in the set.
    pub fn whole_warps(self) -> Mask {
        Mask(self.0.map(|word| if word == 0 { 0 } else { u32::MAX }))
    }

    /// The lowest lane, of a set that has one.
    #[inline(always)]
    pub fn first(&self) -> usize {
        let warp = self.0.iter().position(|&word| word != 0).unwrap_or(0);
        warp * WARP + self.0[warp].trailing_zeros() as usize % WARP
    }

    /// The highest lane, of a set that has one.
    #[inline(always)]
    pub fn last(&self) -> usize {
        let warp = self.0.iter().rposition(|&word| word != 0).unwrap_or(0);
        warp * WARP + (self.0[warp] | 1).ilog2() as usize
    }

    /// The lowest lane and the highest.
    #[inline]
    pub fn ends(&self) -> Option<(usize, usize)> {
        (!self.is_empty()).then(|| (self.first(), self.last()))
    }

    /// The lowest and the highest lane of the lowest warp, of a set that has one.
    #[inline(always)]
    pub fn ends_of_first_warp(&self) -> (usize, usize) {
        let first = self.first();
        (first, first / WARP * WARP + (self.0[first / WARP] | 1).ilog2() as usize)
    }

    #[inline(always)]
    pub fn lanes(self) -> impl Iterator<Item = usize> + Clone {
        self.warps().flat_map(move |warp| bits(self.0[warp]).map(move |lane| warp * WARP + lane))
    }

    /// The lanes that pass `test`.
    pub fn filter(self, mut test: impl FnMut(usize) -> bool) -> Mask {
        let mut passed = Mask::NONE;
        self.lanes().filter(|&lane| test(lane)).for_each(|lane| passed.insert(lane));
        passed
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $word:expr;)*) => {$(
        impl $trait for Mask {
            type Output = Mask;

            #[inline(always)]
            fn $method(mut self, other: Mask) -> Mask {
                for warp in 0..WARPS {
                    let $a = self.0[warp];
                    let $b = other.0[warp];
                    self.0[warp] = $word;
                }
                self
            }
        }

        impl $trait for WarpMask {
            type Output = WarpMask;

            #[inline(always)]
            fn $method(self, other: WarpMask) -> WarpMask {
                let $a = self.0;
                let $b = other.0;
                WarpMask($word)
            }
        }
    )*};
}

operators! {
    BitAnd bitand |a, b| a & b;
    BitOr bitor |a, b| a | b;
    BitXor bitxor |a, b| a ^ b;
    Sub sub |a, b| a & !b;
}

impl Not for Mask {
    type Output = Mask;

    #[inline(always)]
    fn not(self) -> Mask {
        Mask::ALL - self
    }
}

impl BitOrAssign for Mask {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Mask) {
        *self = *self | other;
    }
}

impl SubAssign for Mask {
    #[inline(always)]
    fn sub_assign(&mut self, other: Mask) {
        *self = *self - other;
    }
}
