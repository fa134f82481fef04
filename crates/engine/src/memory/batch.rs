//! One access by many lanes to one window: checked as a whole, then carried out sixteen lanes at a time.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::backing::Window;
use crate::lanes::{HALF, Lanes, Linear, Mask, Rows, WARP, Warps, Word, bits};
use crate::simd::Isa;

/// An integer in memory, and the register lane that holds it.
pub(crate) trait Element: Copy + Default + Into<Self::Word> {
    type Word: Word;
    fn from_word(word: Self::Word) -> Self;
}

macro_rules! elements {
    ($($type:ty: $word:ty),*) => {$(
        impl Element for $type {
            type Word = $word;

            #[inline(always)]
            fn from_word(word: $word) -> Self {
                word as Self
            }
        }
    )*};
}

elements!(u8: u32, u16: u32, u32: u32, u64: u64);

/// Proof that each active lane has an `[E; N]` inside the window.
pub(crate) struct Batch<'a, E, const N: usize> {
    /// Offsets count from here. It need not lie in the window itself.
    origin: *mut u8,
    offsets: Offsets<'a>,
    active: &'a Mask,
    warps: Warps,
    window: PhantomData<(Window<'a>, E)>,
}

enum Offsets<'a> {
    /// With `roomy`, the inactive lanes are inside the window too.
    Linear {
        linear: &'a Linear,
        roomy: bool,
    },
    Listed(&'a Lanes<u32>),
}

/// Where sixteen lanes access memory.
#[derive(Clone, Copy)]
enum Run<'a> {
    Same(*mut u8),
    /// Where lane 0 is or would be.
    Contiguous {
        start: *mut u8,
        roomy: bool,
    },
    Scattered(*mut u8, &'a [i32; HALF]),
}

impl Run<'_> {
    #[inline(always)]
    fn pointer<T>(self, lane: usize) -> *mut T {
        match self {
            Run::Same(at) => at.cast(),
            Run::Contiguous { start, .. } => start.cast::<T>().wrapping_add(lane),
            Run::Scattered(base, offsets) => base.wrapping_offset(offsets[lane % HALF] as isize).cast(),
        }
    }
}

impl<'a, E: Element, const N: usize> Batch<'a, E, N> {
    const SIZE: usize = size_of::<[E; N]>();
    const IS_WORD: bool = N == 1 && Self::SIZE == 4;

    /// For addresses that differ from lane 0's, `first`, as `linear` does from its base. It may refuse valid ones.
    #[inline(always)]
    pub fn linear(
        window: Window<'a>,
        first: u64,
        linear: &'a Linear,
        alignment: u32,
        (active, warps): (&'a Mask, Warps),
    ) -> Option<Self> {
        let (origin, last) = (first.wrapping_sub(window.address), window.len.checked_sub(Self::SIZE as u64)?);
        let fits = |low, high| origin.wrapping_add_signed(low) <= last && origin.wrapping_add_signed(high) <= last;
        let (down, up) = linear.spread();
        let roomy = fits(down, up);
        let is_inside = roomy
            || linear.ascends_to(active.last()) && fits(linear.offset(active.first()), linear.offset(active.last()));
        let is_aligned =
            linear.steps().iter().fold(first as u32, |bits, &step| bits | step as u32) & (alignment - 1) == 0;
        let (origin, offsets) = (window.start.wrapping_add(origin as usize), Offsets::Linear { linear, roomy });
        (is_inside && is_aligned).then_some(Batch { origin, offsets, active, warps, window: PhantomData })
    }

    /// For `addresses` plus `displacement`, of which one is `near`. It refuses those over 1 GiB from that one.
    #[inline(always)]
    pub fn listed<A: Word>(
        isa: impl Isa,
        (window, near): (Window<'a>, u64),
        (addresses, displacement): (Rows<A>, i64),
        alignment: u32,
        (active, warps): (&'a Mask, Warps),
        offsets: &'a mut Lanes<u32>,
    ) -> Option<Self> {
        let skipped = near.wrapping_sub(window.address).saturating_sub(1 << 30) & !0xfff;
        let last = window.len.checked_sub(skipped)?.checked_sub(Self::SIZE as u64)?.min(i32::MAX as u64);
        let origin = window.address + skipped;
        let (shift, last) = (A::truncate((displacement as u64).wrapping_sub(origin)), A::truncate(last));
        for warp in warps {
            let mut row = *addresses.row(warp);
            let mut narrow = [0; WARP];
            for (offset, narrow) in row.iter_mut().zip(&mut narrow) {
                *offset = offset.wrapping_add(shift);
                *narrow = (*offset).into() as u32;
            }
            let is_bad =
                |lane: usize| (row[lane] > last) | (narrow[lane].wrapping_add(origin as u32) & (alignment - 1) != 0);
            if isa.test(is_bad) & active.0[warp] != 0 {
                return None;
            }
            offsets.0[warp] = narrow;
        }
        let origin = window.start.wrapping_add(skipped as usize);
        Some(Batch { origin, offsets: Offsets::Listed(offsets), active, warps, window: PhantomData })
    }

    /// Calls `visit` with the number, the active lanes and the addresses of each half warp, in order.
    #[inline(always)]
    fn each_half(&self, isa: impl Isa, mut visit: impl FnMut(usize, u16, Run)) {
        macro_rules! visit_warp {
            ($warp:expr, |$half:ident| $run:expr) => {{
                let mask = self.active.0[$warp];
                for ($half, mask) in [(2 * $warp, mask as u16), (2 * $warp + 1, (mask >> HALF) as u16)] {
                    if mask != 0 {
                        visit($half, mask, $run);
                    }
                }
            }};
        }
        let size = Self::SIZE as i32;
        let at = |offset: i32| self.origin.wrapping_offset(offset as isize);
        match self.offsets {
            Offsets::Linear { linear, roomy } => {
                let (steps, halves) = (linear.steps(), linear.half_offsets());
                if steps[..4] == [size, 2 * size, 4 * size, 8 * size] {
                    for warp in self.warps {
                        visit_warp!(warp, |half| Run::Contiguous { start: at(halves[half]), roomy });
                    }
                } else if steps[..4] == [0; 4] {
                    for warp in self.warps {
                        visit_warp!(warp, |half| Run::Same(at(halves[half])));
                    }
                } else {
                    let lanes = linear.lane_offsets();
                    for warp in self.warps {
                        visit_warp!(warp, |half| Run::Scattered(at(halves[half]), &lanes));
                    }
                }
            }
            Offsets::Listed(offsets) => {
                for warp in self.warps {
                    let (row, mask) = (offsets.0[warp].map(|offset| offset as i32), self.active.0[warp]);
                    let leader = mask.trailing_zeros() as usize % WARP;
                    let start = row[leader].wrapping_sub(leader as i32 * size);
                    if isa.test(|lane| row[lane] != start.wrapping_add(lane as i32 * size)) & mask == 0 {
                        let start = |half: usize| at(start).wrapping_add(half % 2 * HALF * Self::SIZE);
                        visit_warp!(warp, |half| Run::Contiguous { start: start(half), roomy: false });
                    } else if isa.test(|lane| row[lane] != row[leader]) & mask == 0 {
                        visit_warp!(warp, |half| Run::Same(at(row[leader])));
                    } else {
                        visit_warp!(warp, |half| Run::Scattered(self.origin, &row.as_chunks().0[half % 2]));
                    }
                }
            }
        }
    }

    /// Reads element `k` of each active lane into `targets[k]`.
    #[inline(always)]
    pub fn load(&self, isa: impl Isa, mut targets: [&mut Lanes<E::Word>; N]) {
        self.each_half(
            isa,
            #[inline(always)]
            |half, mask, run| match run {
                Run::Same(at) => {
                    // SAFETY: this is the address of an active lane.
                    let unit = unsafe { at.cast::<[E; N]>().read_unaligned() };
                    for (target, element) in targets.iter_mut().zip(unit) {
                        *target.half_mut(half) = [element.into(); HALF];
                    }
                }
                Run::Contiguous { start, roomy } if roomy || mask == u16::MAX => {
                    // SAFETY: all sixteen lanes were checked.
                    let units = unsafe { start.cast::<[[E; N]; HALF]>().read_unaligned() };
                    for (index, target) in targets.iter_mut().enumerate() {
                        for (lane, unit) in target.half_mut(half).iter_mut().zip(&units) {
                            *lane = unit[index].into();
                        }
                    }
                }
                // SAFETY: the active lanes were checked, and the elements are words.
                Run::Contiguous { start, .. } if Self::IS_WORD => unsafe {
                    isa.copy_masked(start.cast(), targets[0].half_mut(half).as_mut_ptr().cast(), mask);
                },
                // SAFETY: as above.
                Run::Scattered(base, offsets) if Self::IS_WORD => unsafe {
                    isa.gather(base, offsets, mask, &mut *targets[0].half_mut(half).as_mut_ptr().cast());
                },
                _ => {
                    for lane in bits(mask.into()) {
                        // SAFETY: this lane is active.
                        let unit = unsafe { run.pointer::<[E; N]>(lane).read_unaligned() };
                        for (target, element) in targets.iter_mut().zip(unit) {
                            target.half_mut(half)[lane % HALF] = element.into();
                        }
                    }
                }
            },
        );
    }

    /// Writes `sources[k]` as element `k` of each active lane. Where addresses clash, the highest lane wins.
    #[inline(always)]
    pub fn store(&self, isa: impl Isa, sources: [Rows<E::Word>; N]) {
        self.each_half(
            isa,
            #[inline(always)]
            |half, mask, run| {
                let unit = |lane: usize| {
                    let mut unit = [E::default(); N];
                    for (element, source) in unit.iter_mut().zip(sources) {
                        *element = E::from_word(source.half(half)[lane % HALF]);
                    }
                    unit
                };
                match run {
                    Run::Contiguous { start, .. } if mask == u16::MAX => {
                        let mut units = [[E::default(); N]; HALF];
                        for (lane, slot) in units.iter_mut().enumerate() {
                            *slot = unit(lane);
                        }
                        // SAFETY: all sixteen lanes were checked.
                        unsafe { start.cast::<[[E; N]; HALF]>().write_unaligned(units) };
                    }
                    // SAFETY: the active lanes were checked, and the elements are words.
                    Run::Contiguous { start, .. } if Self::IS_WORD => unsafe {
                        isa.copy_masked(sources[0].half(half).as_ptr().cast(), start.cast(), mask);
                    },
                    _ => {
                        for lane in bits(mask.into()) {
                            // SAFETY: this lane is active.
                            unsafe { run.pointer::<[E; N]>(lane).write_unaligned(unit(lane)) };
                        }
                    }
                }
            },
        );
    }
}
