//! Values that are linear in the bits of the lane's number.
//!
//! That covers what is affine in the thread's x, y and z when the block's dimensions are powers of two, and also `tid /
//! 32`, `tid % 32` and `tid ^ k`: nearly all index arithmetic, at the cost of one short vector.

use std::array;

use lanescope_ir::{Class, Sign};

use super::{HALF, LANES};

/// The bits in a lane's number.
const BITS: usize = LANES.ilog2() as usize;
/// Values that spread wider are not kept in this form, so that no sum of strides overflows.
const MAX_SPREAD: i64 = 1 << 29;

/// `base`, plus `strides[k]` for each bit `k` that is set in the lane's number, wrapping at the register's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Linear {
    strides: [i32; BITS],
    base: u64,
    /// The sum of the negative strides.
    down: i32,
    /// The sum of the positive strides.
    up: i32,
}

impl Linear {
    #[inline(always)]
    pub fn uniform(base: u64) -> Linear {
        Linear { strides: [0; BITS], base, down: 0, up: 0 }
    }

    /// The magnitudes of the strides must add up to less than 2^31.
    #[inline(always)]
    pub fn new(base: u64, strides: [i32; BITS]) -> Option<Linear> {
        let mut down = 0;
        let mut up = 0;
        for stride in strides {
            down += stride.min(0);
            up += stride.max(0);
        }
        (i64::from(up - down) <= MAX_SPREAD).then_some(Linear { strides, base, down, up })
    }

    /// `first` plus the lane's number, in a group of `count` lanes.
    pub fn counting(first: u32, count: u32) -> Linear {
        let strides = array::from_fn(|bit| if 1 << bit < count { 1 << bit } else { 0 });
        Linear { strides, base: first.into(), down: 0, up: strides.iter().sum() }
    }

    #[inline(always)]
    pub fn base(&self) -> u64 {
        self.base
    }

    #[inline(always)]
    pub fn bit_strides(&self) -> &[i32; BITS] {
        &self.strides
    }

    #[inline(always)]
    pub fn is_uniform(&self) -> bool {
        self.down == self.up
    }

    /// The least and the greatest difference of a lane from the base.
    #[inline(always)]
    pub fn spread(&self) -> (i64, i64) {
        (self.down.into(), self.up.into())
    }

    /// The difference of one lane from the base.
    #[inline(always)]
    pub fn offset(&self, lane: usize) -> i64 {
        (0..BITS).map(|bit| if lane as u32 & 1 << bit != 0 { self.strides[bit] } else { 0 }).sum::<i32>().into()
    }

    /// One lane's value, not yet wrapped to 32 bits.
    #[inline(always)]
    pub fn at(&self, lane: usize) -> u64 {
        self.base.wrapping_add_signed(self.offset(lane))
    }

    /// The differences of the first sixteen lanes from the base.
    #[inline(always)]
    pub fn lane_offsets(&self) -> [i32; HALF] {
        self.sums(0)
    }

    /// The differences of every sixteenth lane from the base.
    #[inline(always)]
    pub fn half_offsets(&self) -> [i32; HALF] {
        self.sums(BITS / 2)
    }

    #[inline(always)]
    fn sums(&self, first: usize) -> [i32; HALF] {
        const SELECTORS: [[i32; HALF]; BITS / 2] = [
            [0, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0, -1],
            [0, 0, -1, -1, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0, -1, -1],
            [0, 0, 0, 0, -1, -1, -1, -1, 0, 0, 0, 0, -1, -1, -1, -1],
            [0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1],
        ];
        // Seeing the zeros, the compiler would specialise each lane and lose the vectors.
        let selectors = std::hint::black_box(&SELECTORS);
        let mut sums = [0; HALF];
        for (selector, stride) in selectors.iter().zip(&self.strides[first..]) {
            for index in 0..HALF {
                sums[index] += selector[index] & stride;
            }
        }
        sums
    }

    /// Whether the values never decrease from lane 0 up to lane `last`.
    #[inline(always)]
    pub fn ascends_to(&self, last: usize) -> bool {
        let mut below = 0;
        self.strides.iter().take((2 * last + 1).ilog2() as usize).all(|&stride| {
            let ascends = stride >= below;
            below += stride;
            ascends
        })
    }

    /// The least and the greatest value as numbers, unless the lanes wrap round.
    #[inline(always)]
    pub fn range(&self, class: Class, sign: Sign) -> Option<(i64, i64)> {
        let (base, least, greatest) = match (class, sign) {
            (Class::B64, Sign::Signed) => (self.base as i64, i64::MIN, i64::MAX),
            (Class::B64, Sign::Unsigned) => (self.base as i64, 0, i64::MAX),
            (_, Sign::Signed) => ((self.base as i32).into(), i32::MIN.into(), i32::MAX.into()),
            (_, Sign::Unsigned) => (self.base as i64, 0, u32::MAX.into()),
        };
        let low = base.checked_add(self.down.into())?;
        let high = base.checked_add(self.up.into())?;
        (low >= least && high <= greatest).then_some((low, high))
    }

    #[inline(always)]
    pub fn plus(&self, amount: u64, class: Class) -> Linear {
        Linear { base: self.base.wrapping_add(amount) & class.ones(), ..*self }
    }

    #[inline(always)]
    pub fn add(&self, other: &Linear, class: Class) -> Option<Linear> {
        let mut strides = self.strides;
        for (stride, other) in strides.iter_mut().zip(other.strides) {
            *stride += other;
        }
        Linear::new(self.base.wrapping_add(other.base) & class.ones(), strides)
    }

    #[inline(always)]
    pub fn times(&self, factor: u64, class: Class) -> Option<Linear> {
        let small = if class == Class::B64 { i32::try_from(factor as i64).ok()? } else { factor as i32 };
        if i64::from(self.up - self.down) * i64::from(small).abs() > MAX_SPREAD {
            return None;
        }
        let mut strides = self.strides;
        for stride in &mut strides {
            *stride *= small;
        }
        let (down, up) = if small < 0 { (self.up, self.down) } else { (self.down, self.up) };
        Some(Linear {
            strides,
            base: self.base.wrapping_mul(factor) & class.ones(),
            down: down * small,
            up: up * small,
        })
    }

    /// Extends the value from 32 bits to 64.
    #[inline(always)]
    pub fn extend(&self, sign: Sign) -> Option<Linear> {
        let (low, _) = self.range(Class::B32, sign)?;
        Some(Linear { base: (low - i64::from(self.down)) as u64, ..*self })
    }

    /// Applies `f`, in which each bit of the result depends on at most one bit of the operand: a right shift, or a
    /// bitwise operation with a constant. That stays linear if each stride flips bits of its own, without a carry.
    #[inline(always)]
    pub fn map_bits(&self, class: Class, f: impl Fn(u64) -> u64) -> Option<Linear> {
        let low = self.base as u32;
        let mut flipped = 0;
        let mut flips = [0; BITS];
        for (flip, stride) in flips.iter_mut().zip(self.strides) {
            *flip = low ^ low.wrapping_add_signed(stride);
            flipped |= *flip;
        }
        // The sum is the union only if no bit is flipped twice.
        if flipped >= MAX_SPREAD as u32 || flips.iter().sum::<u32>() != flipped {
            return None;
        }
        let base = f(self.base) & class.ones();
        let mut strides = [0; BITS];
        for (stride, flip) in strides.iter_mut().zip(flips) {
            *stride = (f(self.base ^ u64::from(flip)) as u32).wrapping_sub(base as u32) as i32;
        }
        Linear::new(base, strides)
    }
}
