//! The choice of vector instructions, made at run time.
//!
//! Lane loops are plain Rust, compiled once for each instruction set. Only what the auto-vectoriser cannot find is
//! written with intrinsics, and each of those has a portable definition here.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::BitAnd;
use std::str::FromStr;

use lanescope_ir::lanes::{WARP, bits};

/// Half a warp: the lanes that one memory transfer serves.
pub(crate) const HALF: usize = WARP / 2;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

impl Simd {
    /// The widest first.
    pub fn available() -> Vec<Simd> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::is_present().then_some(Level::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::is_present().then_some(Level::Avx2),
            Some(Level::Portable),
        ];
        levels.into_iter().flatten().map(Simd).collect()
    }

    pub fn best() -> Simd {
        Self::available()[0]
    }

    /// Runs `body`, and all that is inlined into it, compiled for this instruction set.
    pub fn accelerate(self, body: impl FnOnce()) {
        struct Body<F>(F);
        impl<F: FnOnce()> Task for Body<F> {
            fn run(self, isa: impl Isa) {
                isa.outline(
                    &mut (),
                    #[inline(always)]
                    |()| self.0(),
                );
            }
        }
        self.perform(Body(body));
    }

    /// The JIT's target for this instruction set, if it has one.
    pub(crate) fn target(self) -> Option<lanescope_jit::Target> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => Some(lanescope_jit::Target::Avx512),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => Some(lanescope_jit::Target::Avx2),
            Level::Portable => None,
        }
    }

    pub(crate) fn perform(self, task: impl Task) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => task.run(x86::Avx512(())),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => task.run(x86::Avx2(())),
            Level::Portable => task.run(Portable),
        }
    }

    pub(crate) fn dispatch<P: Prototype, R: Routine<P>>(self) -> Dispatched<P> {
        Dispatched(match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => x86::Avx512::enter::<P, R>,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => x86::Avx2::enter::<P, R>,
            Level::Portable => Portable::enter::<P, R>,
        })
    }
}

impl fmt::Display for Simd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{:?}", self.0).to_lowercase())
    }
}

impl FromStr for Simd {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let available = Self::available();
        let names: Vec<String> = available.iter().map(Simd::to_string).collect();
        let index = names.iter().position(|known| known == name);
        index
            .map(|index| available[index])
            .ok_or_else(|| format!("this processor has no `{name}`, only {}", names.join(", ")))
    }
}

/// Work that can be done with any instruction set.
pub(crate) trait Task {
    fn run(self, isa: impl Isa);
}

/// The types that a family of [`Routine`]s have in common.
pub(crate) trait Prototype {
    type State<'a>;
    type Operation;
    type Output;
}

/// A function that can be compiled for any instruction set. `run` must be `#[inline(always)]`.
pub(crate) trait Routine<P: Prototype> {
    fn run<I: Isa>(isa: I, state: &mut P::State<'_>, operation: &P::Operation) -> P::Output;
}

/// A pointer to a routine that is compiled for an instruction set that this processor has.
pub(crate) struct Dispatched<P: Prototype>(unsafe fn(&mut P::State<'_>, &P::Operation) -> P::Output);

impl<P: Prototype> Dispatched<P> {
    #[inline(always)]
    pub fn run(&self, state: &mut P::State<'_>, operation: &P::Operation) -> P::Output {
        // SAFETY: these pointers come only from a `Simd`, and those only from detection.
        unsafe { (self.0)(state, operation) }
    }
}

/// What one lane of a vector holds: `u32` or `u64`.
pub(crate) trait Unsigned: Copy + Default + PartialEq + From<u32> + BitAnd<Output = Self> {}

impl Unsigned for u32 {}
impl Unsigned for u64 {}

/// Proof that an instruction set is present.
pub(crate) trait Isa: Copy {
    /// Runs `body` in a function of its own that is compiled for this instruction set.
    ///
    /// Outlining keeps large loops out of the scalar paths, and tells the compiler that nothing else points into
    /// `target`.
    fn outline<T: ?Sized, R>(self, target: &mut T, body: impl FnOnce(&mut T) -> R) -> R;

    /// The top bit of each word.
    #[inline(always)]
    fn signs(self, words: &[u32; WARP]) -> u32 {
        (0..WARP).fold(0, |mask, lane| mask | (words[lane] >> 31) << lane)
    }

    /// The mask of a warp's lanes for which `holds` is true.
    #[inline(always)]
    fn test(self, holds: impl Fn(usize) -> bool) -> u32 {
        let mut words = [0; WARP];
        for (lane, word) in words.iter_mut().enumerate() {
            *word = if holds(lane) { u32::MAX } else { 0 };
        }
        self.signs(&words)
    }

    /// Takes the lanes of `mask` from `then`, and the others from `otherwise`.
    #[inline(always)]
    fn blend<T: Unsigned>(self, mask: u32, then: &[T; WARP], otherwise: &[T; WARP]) -> [T; WARP] {
        let mut row = *otherwise;
        for lane in 0..WARP {
            let then = then[lane];
            let otherwise = row[lane];
            row[lane] = if T::from(mask) & T::from(1 << lane) != T::default() { then } else { otherwise };
        }
        row
    }

    /// For each lane, the word that the low five bits of its index choose.
    #[inline(always)]
    fn permute(self, words: &[u32; WARP], indices: &[u32; WARP]) -> [u32; WARP] {
        let mut chosen = *indices;
        for word in &mut chosen {
            *word = words[*word as usize % WARP];
        }
        chosen
    }

    /// Whether compressing and expanding take a few instructions, and not a loop.
    #[inline(always)]
    fn can_pack(self) -> bool {
        false
    }

    /// Puts the words that `mask` selects at the start of `packed`, of which a warp's worth may change.
    #[inline(always)]
    fn pack(self, words: &[u32; WARP], mask: u32, packed: &mut [u32]) {
        packed.iter_mut().zip(bits(mask)).for_each(|(word, lane)| *word = words[lane]);
    }

    /// Distributes the first words of `packed`, which has at least `WARP` words, to the lanes of `mask`.
    #[inline(always)]
    fn unpack(self, packed: &[u32], mask: u32) -> [u32; WARP] {
        let mut words = [0; WARP];
        packed.iter().zip(bits(mask)).for_each(|(&word, lane)| words[lane] = word);
        words
    }

    /// Copies the words that `mask` selects, and touches no others.
    ///
    /// # Safety
    /// The selected words must be valid in both the source and the target.
    #[inline(always)]
    unsafe fn copy_masked(self, from: *const u32, to: *mut u32, mask: u16) {
        // SAFETY: the caller's promise.
        bits(mask.into()).for_each(|lane| unsafe {
            to.wrapping_add(lane).write_unaligned(from.wrapping_add(lane).read_unaligned())
        });
    }
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has it, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    _ = address;
}

/// Prefetches the cache line at `address` into the second-level cache.
#[inline(always)]
pub(crate) fn prefetch_far(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    _ = address;
}

/// The baseline instruction set, which every processor of the target has.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Portable {
    fn enter<P: Prototype, R: Routine<P>>(state: &mut P::State<'_>, operation: &P::Operation) -> P::Output {
        R::run(Portable, state, operation)
    }
}

impl Isa for Portable {
    #[inline(never)]
    fn outline<T: ?Sized, R>(self, target: &mut T, body: impl FnOnce(&mut T) -> R) -> R {
        body(target)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::*;

    /// Defines the proof of a set of features, and its [`Isa`] with these further methods.
    macro_rules! isa {
        ($name:ident: [$($feature:tt)*]; $($method:item)*) => {
            #[derive(Clone, Copy)]
            pub struct $name(pub(super) ());

            impl $name {
                pub fn is_present() -> bool {
                    $(is_x86_feature_detected!($feature))&&*
                }

                $(#[target_feature(enable = $feature)])*
                pub fn enter<P: Prototype, R: Routine<P>>(
                    state: &mut P::State<'_>,
                    operation: &P::Operation,
                ) -> P::Output {
                    R::run($name(()), state, operation)
                }
            }

            impl Isa for $name {
                #[inline(always)]
                fn outline<T: ?Sized, R>(self, target: &mut T, body: impl FnOnce(&mut T) -> R) -> R {
                    #[inline(never)]
                    $(#[target_feature(enable = $feature)])*
                    fn call<T: ?Sized, R>(target: &mut T, body: impl FnOnce(&mut T) -> R) -> R {
                        body(target)
                    }
                    // SAFETY: `self` proves the features.
                    unsafe { call(target, body) }
                }

                $(#[inline(always)] $method)*
            }
        };
    }

    isa! {
        Avx2: ["avx2" "fma" "bmi1" "bmi2" "lzcnt" "popcnt"];

        fn signs(self, words: &[u32; WARP]) -> u32 {
            let mut mask = 0;
            for (index, eight) in words.as_chunks::<8>().0.iter().enumerate() {
                // SAFETY: `self` proves the features, and the load has its eight words.
                mask |= (unsafe { _mm256_movemask_ps(_mm256_loadu_ps(eight.as_ptr().cast())) } as u32) << (8 * index);
            }
            mask
        }
    }

    isa! {
        Avx512: ["avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "fma" "bmi1" "bmi2" "lzcnt" "popcnt"];

        fn signs(self, words: &[u32; WARP]) -> u32 {
            // SAFETY: `self` proves the features, and each load has its sixteen words.
            unsafe {
                let low = _mm512_movepi32_mask(_mm512_loadu_epi32(words.as_ptr().cast()));
                let high = _mm512_movepi32_mask(_mm512_loadu_epi32(words[HALF..].as_ptr().cast()));
                u32::from(low) | u32::from(high) << HALF
            }
        }

        fn blend<T: Unsigned>(self, mask: u32, then: &[T; WARP], otherwise: &[T; WARP]) -> [T; WARP] {
            let mut row = *otherwise;
            for lane in (0..WARP).step_by(size_of::<__m512i>() / size_of::<T>()) {
                let from = then[lane..].as_ptr().cast();
                let to = row[lane..].as_mut_ptr().cast();
                // SAFETY: `self` proves the features, and a row is a whole number of vectors of plain integers.
                unsafe {
                    let then = _mm512_loadu_si512(from);
                    let otherwise = _mm512_loadu_si512(to);
                    _mm512_storeu_si512(to, match size_of::<T>() {
                        4 => _mm512_mask_blend_epi32((mask >> lane) as u16, otherwise, then),
                        _ => _mm512_mask_blend_epi64((mask >> lane) as u8, otherwise, then),
                    });
                }
            }
            row
        }

        fn permute(self, words: &[u32; WARP], indices: &[u32; WARP]) -> [u32; WARP] {
            // SAFETY: `self` proves the features, and the casts are between plain integers of one size.
            unsafe {
                let [low, high] = transmute::<[u32; WARP], [__m512i; 2]>(*words);
                let [first, second] = transmute::<[u32; WARP], [__m512i; 2]>(*indices);
                transmute([_mm512_permutex2var_epi32(low, first, high), _mm512_permutex2var_epi32(low, second, high)])
            }
        }

        fn can_pack(self) -> bool {
            true
        }

        fn pack(self, words: &[u32; WARP], mask: u32, packed: &mut [u32]) {
            let to = packed[..WARP].as_mut_ptr();
            let middle = (mask as u16).count_ones() as usize;
            // SAFETY: `self` proves the features, and both stores end within the warp's worth.
            unsafe {
                let [low, high] = transmute::<[u32; WARP], [__m512i; 2]>(*words);
                _mm512_storeu_epi32(to.cast(), _mm512_mask_compress_epi32(low, mask as u16, low));
                _mm512_storeu_epi32(to.add(middle).cast(), _mm512_mask_compress_epi32(high, (mask >> HALF) as u16, high));
            }
        }

        fn unpack(self, packed: &[u32], mask: u32) -> [u32; WARP] {
            let from = packed[..WARP].as_ptr();
            let middle = (mask as u16).count_ones() as usize;
            // SAFETY: `self` proves the features, and both loads end within the warp's worth.
            unsafe {
                let low = _mm512_loadu_epi32(from.cast());
                let high = _mm512_loadu_epi32(from.add(middle).cast());
                transmute([
                    _mm512_mask_expand_epi32(low, mask as u16, low),
                    _mm512_mask_expand_epi32(high, (mask >> HALF) as u16, high),
                ])
            }
        }

        unsafe fn copy_masked(self, from: *const u32, to: *mut u32, mask: u16) {
            // SAFETY: `self` proves the features, and masked lanes are not accessed.
            unsafe { _mm512_mask_storeu_epi32(to.cast(), mask, _mm512_maskz_loadu_epi32(mask, from.cast())) }
        }
    }
}
