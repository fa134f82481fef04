//! One access by many lanes to one window: checked as a whole, then carried out sixteen lanes at a time.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::marker::PhantomData;

use lanescope_ir::Access;

use super::backing::Window;
use crate::lanes::{ActiveLanes, HALF, LANES, Lanes, Linear, Mask, Rows, WARP, Warps, Word, bits};
use crate::simd::{Isa, prefetch};

/// With this many active lanes, reading for a whole warp beats picking them out.
const DENSE: u32 = 10;
/// A window above this size does not fit the caches close to the core.
pub(crate) const LARGE: u64 = 1 << 20;

/// An integer in memory, and the register lane that holds it.
pub(crate) trait Element: Copy + Default + Into<Self::Word> {
    type Word: Word;
    fn from_word(word: Self::Word) -> Self;

    /// Views the registers as 32-bit words, if the element is such a word.
    #[inline(always)]
    fn as_words<'a, 'b, const N: usize>(
        _: &'a mut [&'b mut Lanes<Self::Word>; N],
    ) -> Option<&'a mut [&'b mut Lanes<u32>; N]> {
        None
    }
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

elements!(u8: u32, u16: u32, u64: u64);

impl Element for u32 {
    type Word = u32;

    #[inline(always)]
    fn from_word(word: u32) -> u32 {
        word
    }

    #[inline(always)]
    fn as_words<'a, 'b, const N: usize>(
        lanes: &'a mut [&'b mut Lanes<u32>; N],
    ) -> Option<&'a mut [&'b mut Lanes<u32>; N]> {
        Some(lanes)
    }
}

/// Proof that each active lane has an aligned `[E; N]` inside the window.
pub(crate) struct Batch<'a, E, const N: usize> {
    /// Offsets count from here. It need not lie in the window itself.
    origin: *mut u8,
    offsets: Offsets<'a>,
    active: &'a Mask,
    warps: Warps,
    is_large: bool,
    window: PhantomData<(Window<'a>, E)>,
}

enum Offsets<'a> {
    /// With `all_lanes_fit`, the inactive lanes are inside the window too.
    Linear { linear: &'a Linear, all_lanes_fit: bool },
    /// The inactive lanes of active warps repeat an active one.
    PerLane(&'a Lanes<u32>),
}

/// Where sixteen lanes access memory.
#[derive(Clone, Copy)]
enum Run<'a> {
    Same(*mut u8),
    /// Where lane 0 is or would be.
    Contiguous(*mut u8),
    Scattered(*mut u8, &'a [i32; HALF]),
}

impl Run<'_> {
    #[inline(always)]
    fn pointer<T>(self, lane: usize) -> *mut T {
        match self {
            Run::Same(at) => at.cast(),
            Run::Contiguous(start) => start.cast::<T>().wrapping_add(lane),
            Run::Scattered(base, offsets) => base.wrapping_offset(offsets[lane % HALF] as isize).cast(),
        }
    }
}

impl<'a, E: Element, const N: usize> Batch<'a, E, N> {
    const SIZE: usize = size_of::<[E; N]>();
    const IS_WORD: bool = N == 1 && Self::SIZE == 4;

    /// A batch for addresses that differ from lane 0's, `first`, as `linear` does from its base. Valid addresses may be
    /// refused.
    #[inline(always)]
    pub fn linear(
        window: Window<'a>,
        first: u64,
        linear: &'a Linear,
        alignment: u32,
        ActiveLanes { mask: active, warps }: ActiveLanes<'a>,
    ) -> Option<Self> {
        let origin = first.wrapping_sub(window.address());
        let last = window.len().checked_sub(Self::SIZE as u64)?;
        let fits = |low, high| origin.wrapping_add_signed(low) <= last && origin.wrapping_add_signed(high) <= last;
        let (down, up) = linear.spread();
        let all_lanes_fit = fits(down, up);
        let is_inside = all_lanes_fit
            || linear.ascends_to(active.last()) && fits(linear.offset(active.first()), linear.offset(active.last()));
        let is_aligned =
            linear.bit_strides().iter().fold(first as u32, |bits, &stride| bits | stride as u32) & (alignment - 1) == 0;
        let origin = window.start().wrapping_add(origin as usize);
        let offsets = Offsets::Linear { linear, all_lanes_fit };
        (is_inside && is_aligned).then_some(Batch {
            origin,
            offsets,
            active,
            warps,
            is_large: window.len() > LARGE,
            window: PhantomData,
        })
    }

    /// A batch for arbitrary addresses: each lane's entry in `addresses`, plus the offset of `access`. `anchor` is one
    /// active lane's address, and an address more than 1 GiB from it is refused.
    #[inline(always)]
    pub fn per_lane<A: Word>(
        isa: impl Isa,
        window: Window<'a>,
        anchor: u64,
        addresses: Rows<A>,
        access: &Access,
        ActiveLanes { mask: active, warps }: ActiveLanes<'a>,
        offsets: &'a mut Lanes<u32>,
    ) -> Option<Self> {
        let skipped = anchor.wrapping_sub(window.address()).saturating_sub(1 << 30) & !0xfff;
        let last = window.len().checked_sub(skipped)?.checked_sub(Self::SIZE as u64)?.min(i32::MAX as u64);
        let origin = window.address() + skipped;
        let shift = A::truncate((access.offset as u64).wrapping_sub(origin));
        let beyond = A::truncate(last + 1);
        // One bounds check at the end is cheaper than one for each warp.
        let mut highest = [0; WARP];
        let mut low_bits = [0; WARP];
        for warp in warps {
            let mut narrow = [0; WARP];
            for (narrow, address) in narrow.iter_mut().zip(addresses.row(warp)) {
                *narrow = address.wrapping_add(shift).min(beyond).into() as u32;
            }
            let row = isa.blend(active.0[warp], &narrow, &[anchor.wrapping_sub(origin) as u32; WARP]);
            for lane in 0..WARP {
                highest[lane] = row[lane].max(highest[lane]);
                low_bits[lane] |= row[lane].wrapping_add(origin as u32);
            }
            offsets.0[warp] = row;
        }
        if isa.test(|lane| (highest[lane] > last as u32) | (low_bits[lane] & (access.alignment - 1) != 0)) != 0 {
            return None;
        }
        let origin = window.start().wrapping_add(skipped as usize);
        Some(Batch {
            origin,
            offsets: Offsets::PerLane(offsets),
            active,
            warps,
            is_large: window.len() > LARGE,
            window: PhantomData,
        })
    }

    /// Calls `visit` with the number, the lanes and the addresses of each half warp, in order. The lanes are the active
    /// ones. With `is_reading` they may be all sixteen, if all those addresses are inside the window.
    #[inline(always)]
    fn each_half(&self, isa: impl Isa, is_reading: bool, mut visit: impl FnMut(usize, u16, Run)) {
        macro_rules! visit_warp {
            ($warp:expr, $mask:expr, |$half:ident| $run:expr) => {{
                let mask: u32 = $mask;
                if mask == u32::MAX {
                    for $half in [2 * $warp, 2 * $warp + 1] {
                        visit($half, u16::MAX, $run);
                    }
                } else {
                    for ($half, mask) in [(2 * $warp, mask as u16), (2 * $warp + 1, (mask >> HALF) as u16)] {
                        visit($half, mask, $run);
                    }
                }
            }};
        }
        let size = Self::SIZE as i32;
        let at = |offset: i32| self.origin.wrapping_offset(offset as isize);
        match self.offsets {
            Offsets::Linear { linear, all_lanes_fit } => {
                let strides = linear.bit_strides();
                let halves = linear.half_offsets();
                let spare = if all_lanes_fit && is_reading { u32::MAX } else { 0 };
                if strides[..4] == [size, 2 * size, 4 * size, 8 * size] {
                    // The next block, or the next round of a loop, is likely to want what follows a line of lanes, or
                    // what lies to the right of a tile.
                    let ahead = if strides[7].unsigned_abs() >= 4096 { 3 * HALF } else { 2 * LANES };
                    for warp in self.warps {
                        visit_warp!(warp, self.active.0[warp] | spare, |half| Run::Contiguous(at(halves[half])));
                    }
                    if self.is_large {
                        halves.iter().for_each(|&offset| prefetch(at(offset).wrapping_add(ahead * Self::SIZE)));
                    }
                } else if strides[..4] == [0; 4] {
                    for warp in self.warps {
                        visit_warp!(warp, self.active.0[warp] | spare, |half| Run::Same(at(halves[half])));
                    }
                } else {
                    let lanes = linear.lane_offsets();
                    for warp in self.warps {
                        let mask = self.active.0[warp];
                        let mask = if mask.count_ones() >= DENSE { mask | spare } else { mask };
                        visit_warp!(warp, mask, |half| Run::Scattered(at(halves[half]), &lanes));
                    }
                }
            }
            Offsets::PerLane(offsets) => {
                for warp in self.warps {
                    let row = &offsets.0[warp];
                    let mask = self.active.0[warp];
                    let first = mask.trailing_zeros() as usize % WARP;
                    let last = (mask | 1).ilog2() as usize;
                    let start = row[first].wrapping_sub((first * Self::SIZE) as u32);
                    let is_in_line = |lane: usize| row[lane].wrapping_sub((lane * Self::SIZE) as u32) == start;
                    if is_in_line(last) && isa.test(is_in_line) & mask == mask {
                        let start = |half: usize| at(start as i32).wrapping_add(half % 2 * HALF * Self::SIZE);
                        visit_warp!(warp, mask, |half| Run::Contiguous(start(half)));
                    } else if row[last] == row[first] && isa.test(|lane| row[lane] == row[first]) & mask == mask {
                        visit_warp!(warp, mask, |half| Run::Same(at(row[first] as i32)));
                    } else {
                        let mask = if is_reading && mask.count_ones() >= DENSE { u32::MAX } else { mask };
                        let half = |half: usize| row.as_chunks::<HALF>().0[half % 2].as_ptr().cast::<[i32; HALF]>();
                        // SAFETY: the same integers, signed.
                        visit_warp!(warp, mask, |index| Run::Scattered(self.origin, unsafe { &*half(index) }));
                    }
                }
            }
        }
    }

    /// Reads element `k` of each active lane into `targets[k]`.
    #[inline(always)]
    pub fn load(&self, isa: impl Isa, mut targets: [&mut Lanes<E::Word>; N]) {
        if let Offsets::PerLane(offsets) = self.offsets
            && let Some(words) = E::as_words(&mut targets)
            && isa.can_pack()
            && self.is_worth_packing(offsets)
        {
            return self.load_packed(isa, offsets, words);
        }
        self.each_half(
            isa,
            true,
            #[inline(always)]
            |half, mask, run| {
                let mut set_lane = |lane: usize, unit: [E; N]| {
                    for index in 0..N {
                        targets[index].half_mut(half)[lane % HALF] = unit[index].into();
                    }
                };
                // SAFETY: each address that is read belongs to a lane of `mask`, and words are copied as words.
                unsafe {
                    match run {
                        _ if mask == 0 => {}
                        Run::Same(at) => {
                            let unit = at.cast::<[E; N]>().read_unaligned();
                            for lane in 0..HALF {
                                set_lane(lane, unit);
                            }
                        }
                        Run::Contiguous(start) if mask == u16::MAX => {
                            let units = start.cast::<[[E; N]; HALF]>().read_unaligned();
                            for (lane, &unit) in units.iter().enumerate() {
                                set_lane(lane, unit);
                            }
                        }
                        Run::Contiguous(start) if Self::IS_WORD => {
                            isa.copy_masked(start.cast(), targets[0].half_mut(half).as_mut_ptr().cast(), mask);
                        }
                        // Volatile reads stay scalar. On Zen 4 that is twice as fast as the gather instructions.
                        _ if mask == u16::MAX => {
                            for lane in 0..HALF {
                                set_lane(lane, run.pointer::<[E; N]>(lane).read_volatile());
                            }
                        }
                        _ => {
                            for lane in bits(mask.into()) {
                                set_lane(lane, run.pointer::<[E; N]>(lane).read_unaligned());
                            }
                        }
                    }
                }
            },
        );
    }

    /// A guess from the number of active lanes, and from the first warp.
    #[inline(always)]
    fn is_worth_packing(&self, offsets: &Lanes<u32>) -> bool {
        let (first, last) = self.active.ends_of_first_warp();
        let distance = offsets.at(last).wrapping_sub(offsets.at(first)) as usize;
        let is_scattered = first == last || distance != 0 && distance != (last - first) * Self::SIZE;
        is_scattered && (N > 1 || self.active.count() as usize * 8 < self.warps.count() * WARP * 7)
    }

    /// Lines up the active lanes of all warps, so that one loop reads their words and no others.
    #[inline(always)]
    fn load_packed(&self, isa: impl Isa, offsets: &Lanes<u32>, targets: &mut [&mut Lanes<u32>; N]) {
        let packed = targets[0].0.as_flattened_mut();
        let mut count = 0;
        for warp in self.warps {
            isa.pack(&offsets.0[warp], self.active.0[warp], &mut packed[count..]);
            count += self.active.0[warp].count_ones() as usize;
        }
        // What follows the last lane must be a valid offset too.
        let padded = count.next_multiple_of(HALF);
        packed[count..padded].fill(offsets.at(self.active.first()));
        // Volatile reads stay scalar, which is faster than the gather instructions.
        let unit_at = |offset: &u32| {
            // SAFETY: it is a reference.
            self.origin.wrapping_add(unsafe { (&raw const *offset).read_volatile() } as usize)
        };
        for half in 0..padded / HALF {
            if N == 1 {
                for word in targets[0].half_mut(half) {
                    // SAFETY: it is the offset of an active lane.
                    unsafe { (&raw mut *word).write_volatile(unit_at(word).cast::<u32>().read_volatile()) };
                }
                continue;
            }
            let mut units = [[0u32; N]; HALF];
            for (unit, offset) in units.iter_mut().zip(&*targets[0].half_mut(half)) {
                // SAFETY: it is the offset of an active lane.
                unsafe { unit_at(offset).copy_to_nonoverlapping(unit.as_mut_ptr().cast(), size_of_val(unit)) };
            }
            // Hiding the units from the optimiser keeps each one a single read, and turns the transposition into
            // shuffles.
            let units = black_box(&units);
            for (element, target) in targets.iter_mut().enumerate() {
                for (word, unit) in target.half_mut(half).iter_mut().zip(units) {
                    *word = unit[element];
                }
            }
        }
        // Going from the top down, no row overwrites words that have yet to be moved to their lanes.
        for warp in self.warps.rev() {
            count -= self.active.0[warp].count_ones() as usize;
            for target in targets.iter_mut() {
                target.0[warp] = isa.unpack(&target.0.as_flattened()[count..], self.active.0[warp]);
            }
        }
    }

    /// Writes `sources[k]` as element `k` of each active lane. Where addresses clash, the highest lane wins.
    #[inline(always)]
    pub fn store(&self, isa: impl Isa, sources: [Rows<E::Word>; N]) {
        self.each_half(
            isa,
            false,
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
                    Run::Contiguous(start) if mask == u16::MAX => {
                        let mut units = [[E::default(); N]; HALF];
                        for (lane, slot) in units.iter_mut().enumerate() {
                            *slot = unit(lane);
                        }
                        // SAFETY: all sixteen lanes were checked.
                        unsafe { start.cast::<[[E; N]; HALF]>().write_unaligned(units) };
                    }
                    // SAFETY: the active lanes were checked, and the elements are words.
                    Run::Contiguous(start) if Self::IS_WORD => unsafe {
                        isa.copy_masked(sources[0].half(half).as_ptr().cast(), start.cast(), mask);
                    },
                    _ if mask == u16::MAX => {
                        for lane in 0..HALF {
                            // SAFETY: this lane is active. Volatile writes stay scalar, as above.
                            unsafe { run.pointer::<[E; N]>(lane).write_volatile(unit(lane)) };
                        }
                    }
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
