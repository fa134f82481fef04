//! Matrix multiply-accumulate (MMA). Each loop runs over the rows, which fill a vector.

use std::array;

use lanescope_float::dot::{Factors, ROWS};
use lanescope_float::{F16, Float};
use lanescope_ir::{Arithmetic, InstKind, Mma, Rounding, Sign};

use crate::FaultKind;
use crate::context::Context;
use crate::fault::Outcome;
use crate::inst::{Handler, Inst, Operand, Signature, handler};
use crate::lanes::{Lanes, Registers, WARP, WarpMask, Word};
use crate::simd::{Isa, Simd};

/// The most words in the inner dimension, and the most floating-point elements.
const MAX_WORDS: usize = 16;
const MAX_ELEMENTS: usize = 64;

/// One word from each row of A, or from each column of a tile of B.
type Slice<T> = [T; ROWS];

pub(crate) fn handler(mma: Mma, simd: Simd) -> Handler {
    match mma.arithmetic {
        Arithmetic::Double(_) => handler!(simd, |isa, context, inst| run::<u64, Doubles>(isa, context, inst)),
        Arithmetic::Float { .. } => handler!(simd, |isa, context, inst| run::<u32, Floats>(isa, context, inst)),
        _ => handler!(simd, |isa, context, inst| run::<u32, Integers>(isa, context, inst)),
    }
}

/// One kind of arithmetic, with room for A and a tile of B in the form that suits it.
trait Unit<T> {
    fn new(arithmetic: Arithmetic) -> Self;
    fn take_a(&mut self, a: &[Slice<T>]);
    /// Adds the products of A and a tile of B to its columns.
    fn multiply(&mut self, a: &[Slice<T>], b: &[Slice<T>], columns: &mut [Slice<T>; 8]);
}

#[inline(always)]
fn run<T: Word, U: Unit<T>>(isa: impl Isa, context: &mut Context, inst: &Inst) -> Outcome {
    let InstKind::Mma(mma) = inst.kind else { unreachable!("only an MMA gets these handlers") };
    let Signature { operands, results } = context.signature(inst);
    let registers = &mut context.registers;
    if let Some(warp) = registers.warps.into_iter().find(|&warp| registers.active.in_warp(warp) != WarpMask::ALL) {
        let lanes = registers.active.in_warp(warp);
        return Err(FaultKind::PartialWarp { lanes }.in_lane(warp * WARP + lanes.first().unwrap_or(0)));
    }
    let mut outputs: Vec<Box<Lanes<T>>> = results.iter().map(|_| registers.buffers.take()).collect();
    let [height, depth] = [mma.height, mma.depth].map(usize::from);
    let [a_count, b_count, c_count, _] = mma.registers();
    let (a, rest) = operands.split_at(a_count);
    let (b, c) = rest.split_at(b_count);
    let [is_c_packed, is_d_packed] = mma.arithmetic.packs();
    let mut unit = U::new(mma.arithmetic);
    for warp in registers.warps {
        let [mut a_words, mut b_words] = [[[T::default(); ROWS]; MAX_WORDS]; 2];
        transpose(isa, registers, warp, a, height, &mut a_words);
        if let Some(selector) = mma.sparse {
            let positions = row_of::<T>(isa, registers, warp, c[c_count]);
            a_words = expand(&a_words, &positions, depth, selector.into(), mma.arithmetic.bits());
        }
        unit.take_a(&a_words[..4 * depth]);
        for (tile, b) in b.chunks(depth).enumerate() {
            transpose(isa, registers, warp, b, 1, &mut b_words);
            let mut columns = [[T::default(); ROWS]; 8];
            for part in 0..2 * height {
                let (index, shift) = place(2 * height * tile + part, is_c_packed);
                for (lane, word) in row_of::<T>(isa, registers, warp, c[index]).into_iter().enumerate() {
                    columns[lane % 4 * 2 + part % 2][part / 2 % 2 * 8 + lane / 4] = T::truncate(word.into() >> shift);
                }
            }
            unit.multiply(&a_words[..4 * depth], &b_words[..4 * depth], &mut columns);
            for part in 0..2 * height {
                let (index, shift) = place(2 * height * tile + part, is_d_packed);
                for (lane, word) in outputs[index].0[warp].iter_mut().enumerate() {
                    let element: u64 = columns[lane % 4 * 2 + part % 2][part / 2 % 2 * 8 + lane / 4].into();
                    *word = T::truncate(element << shift | if shift > 0 { (*word).into() } else { 0 });
                }
            }
        }
    }
    results.iter().zip(outputs).for_each(|(result, lanes)| registers.set_lanes(isa, result.slot, lanes));
    Ok(())
}

/// The register of a lane's `element` of C or D, and its lowest bit there.
#[inline(always)]
fn place(element: usize, is_packed: bool) -> (usize, usize) {
    if is_packed { (element / 2, element % 2 * 16) } else { (element, 0) }
}

#[inline(always)]
fn row_of<T: Word>(isa: impl Isa, registers: &mut Registers, warp: usize, operand: Operand) -> [T; WARP] {
    let [rows] = registers.rows::<T, 1>(isa, [operand.slot]);
    *rows.row(warp)
}

/// Sorts a matrix of `height` times 8 rows by the words of its inner dimension.
#[inline(always)]
fn transpose<T: Word>(
    isa: impl Isa,
    registers: &mut Registers,
    warp: usize,
    operands: &[Operand],
    height: usize,
    slices: &mut [Slice<T>; MAX_WORDS],
) {
    for (index, &operand) in operands.iter().enumerate() {
        let slices = &mut slices[index / height * 4..][..4];
        let first_row = index % height % 2 * 8;
        for (lane, word) in row_of(isa, registers, warp, operand).into_iter().enumerate() {
            slices[lane % 4][first_row + lane / 4] = word;
        }
    }
}

/// Puts the zeros back into a sparse A. Two bits give the place of each half of a word, or of each byte, among four.
fn expand<T: Word>(
    packed: &[Slice<T>; MAX_WORDS],
    positions: &[T; WARP],
    depth: usize,
    selector: usize,
    bits: u32,
) -> [Slice<T>; MAX_WORDS] {
    let mut dense = [[T::default(); ROWS]; MAX_WORDS];
    let width = if bits >= 16 { 16 } else { 8 };
    for (word, row) in (0..2 * depth).flat_map(|word| (0..ROWS).map(move |row| (word, row))) {
        let (owner, shift) = match width {
            16 => (selector * depth / 2 + word / 4, row / 8 * 16 + word % 4 * 4),
            _ => (selector * 2 + row / 8 + word / 4 * 2, word % 4 * 8),
        };
        let places = positions[row % 8 * 4 + owner % 4].into() >> shift;
        let pair = (0..32 / width).fold(0, |pair, part| {
            let value = packed[word][row].into() >> (part * width) & ((1 << width) - 1);
            pair | value << ((part / 2 * 4 + (places >> (2 * part) & 3)) * width)
        });
        dense[2 * word][row] = T::truncate(pair);
        dense[2 * word + 1][row] = T::truncate(pair >> 32);
    }
    dense
}

struct Floats {
    arithmetic: Arithmetic,
    a: Vec<Factors>,
    b: Vec<Factors>,
}

impl Floats {
    #[inline(always)]
    fn split(encoding: lanescope_ir::Encoding, slices: &[Slice<u32>], factors: &mut Vec<Factors>) {
        factors.clear();
        for words in slices {
            for element in 0..32 / encoding.width() {
                factors.push(Factors::new(encoding, words, element * encoding.width()));
            }
        }
    }
}

impl Unit<u32> for Floats {
    #[inline(always)]
    fn new(arithmetic: Arithmetic) -> Self {
        Floats { arithmetic, a: Vec::with_capacity(MAX_ELEMENTS), b: Vec::with_capacity(MAX_ELEMENTS) }
    }

    #[inline(always)]
    fn take_a(&mut self, slices: &[Slice<u32>]) {
        if let Arithmetic::Float { a, .. } = self.arithmetic {
            Self::split(a, slices, &mut self.a);
        }
    }

    #[inline(always)]
    fn multiply(&mut self, _: &[Slice<u32>], slices: &[Slice<u32>], columns: &mut [Slice<u32>; 8]) {
        let Arithmetic::Float { b, accumulation, .. } = self.arithmetic else { return };
        let [is_c_half, is_d_half] = self.arithmetic.packs();
        Self::split(b, slices, &mut self.b);
        for (index, column) in columns.iter_mut().enumerate() {
            let mut sums = [0.0; ROWS];
            for (sum, &bits) in sums.iter_mut().zip(&*column) {
                *sum = if is_c_half { F16(bits as u16).widen() as f32 } else { f32::from_bits(bits) };
            }
            accumulation.add(&self.a, &self.b, index, &mut sums, is_d_half);
            for (bits, sum) in column.iter_mut().zip(sums) {
                *bits = if is_d_half { F16::narrow(sum.into(), Rounding::Nearest).0.into() } else { sum.to_bits() };
            }
        }
    }
}

struct Doubles(Arithmetic);

impl Unit<u64> for Doubles {
    fn new(arithmetic: Arithmetic) -> Self {
        Doubles(arithmetic)
    }

    fn take_a(&mut self, _: &[Slice<u64>]) {}

    #[inline(always)]
    fn multiply(&mut self, a: &[Slice<u64>], b: &[Slice<u64>], columns: &mut [Slice<u64>; 8]) {
        let Arithmetic::Double(rounding) = self.0 else { return };
        for (index, column) in columns.iter_mut().enumerate() {
            for (a, b) in a.iter().zip(b) {
                for (sum, &a) in column.iter_mut().zip(a) {
                    *sum = f64::from_bits(a).fma(f64::from_bits(b[index]), f64::from_bits(*sum), rounding).to_bits();
                }
            }
        }
    }
}

struct Integers(Arithmetic);

impl Unit<u32> for Integers {
    fn new(arithmetic: Arithmetic) -> Self {
        Integers(arithmetic)
    }

    fn take_a(&mut self, _: &[Slice<u32>]) {}

    #[inline(always)]
    fn multiply(&mut self, a: &[Slice<u32>], b: &[Slice<u32>], columns: &mut [Slice<u32>; 8]) {
        let saturates = matches!(self.0, Arithmetic::Integer { saturates: true, .. });
        for (index, column) in columns.iter_mut().enumerate() {
            let mut sums = [0; ROWS];
            for (a, b) in a.iter().zip(b) {
                self.add_words(a, b[index], &mut sums);
            }
            let add = |old: i32, sum| if saturates { old.saturating_add(sum) } else { old.wrapping_add(sum) };
            *column = array::from_fn(|row| add(column[row] as i32, sums[row]) as u32);
        }
    }
}

impl Integers {
    #[inline(always)]
    fn add_words(&self, a: &Slice<u32>, b: u32, sums: &mut [i32; ROWS]) {
        let Arithmetic::Integer { bits, a: a_sign, b: b_sign, .. } = self.0 else {
            let is_exclusive = self.0 == Arithmetic::Bits { is_exclusive: true };
            for (sum, a) in sums.iter_mut().zip(a) {
                *sum += if is_exclusive { a ^ b } else { a & b }.count_ones() as i32;
            }
            return;
        };
        for shift in (0..32).step_by(bits.into()) {
            let element = |word: u32, sign| match sign {
                Sign::Signed => (word << shift) as i32 >> (32 - bits),
                Sign::Unsigned => (word << shift >> (32 - bits)) as i32,
            };
            for (sum, &a) in sums.iter_mut().zip(a) {
                *sum += element(a, a_sign) * element(b, b_sign);
            }
        }
    }
}
