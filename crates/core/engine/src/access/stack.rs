//! The local memory of a group's threads.
//!
//! The threads' words are interleaved, so lanes that use the same local address touch one row for each warp.

use crate::FaultKind;
use crate::lanes::{ActiveLanes, Lanes, Rows, WARP, Warps, Word};
use crate::simd::Isa;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Row([u32; WARP]);

/// The stacks of a group's threads. Offsets given to the methods must be aligned, and reserved.
#[derive(Clone)]
pub(crate) struct Stack {
    rows: Vec<Row>,
    warps: usize,
    limit: u32,
    /// The word that new local memory holds.
    blank: u32,
}

/// The bits that `size` bytes take in a word.
#[inline(always)]
fn field(size: u32) -> u32 {
    u32::MAX >> (32 - 8 * size.min(4))
}

impl Stack {
    pub fn new(warps: usize, limit: u32, blank: u32) -> Self {
        Stack { rows: Vec::new(), warps, limit, blank }
    }

    /// Leaves only the first `top` bytes, and blanks them, whatever block ran before.
    #[inline]
    pub fn restart(&mut self, top: u32) {
        self.rows.clear();
        self.rows.resize(top.div_ceil(4) as usize * self.warps, Row([self.blank; WARP]));
    }

    /// The host address of the first lane's first word. It changes when the stack grows.
    #[inline]
    pub fn start(&mut self) -> *mut u8 {
        self.rows.as_mut_ptr().cast()
    }

    /// Makes room up to the address `top` for a call that is `depth` deep.
    #[inline]
    pub fn reserve(&mut self, top: u64, depth: u32) -> Result<u32, FaultKind> {
        /// What a call takes besides its frame, which bounds a recursion that has no locals.
        const CALL_SIZE: u64 = 16;
        let bytes = top.saturating_add(u64::from(depth) * CALL_SIZE);
        if bytes > self.limit.into() {
            return Err(FaultKind::StackOverflow { depth, bytes });
        }
        let rows = top.div_ceil(4) as usize * self.warps;
        if rows > self.rows.len() {
            self.rows.resize(rows, Row([self.blank; WARP]));
        }
        Ok(top as u32)
    }

    #[inline(always)]
    fn index(&self, offset: u32, warp: usize) -> usize {
        offset as usize / 4 * self.warps + warp
    }

    #[inline]
    pub fn load(&self, lane: usize, offset: u32, size: u32) -> u128 {
        let word = |index| u128::from(self.rows[self.index(offset + 4 * index, lane / WARP)].0[lane % WARP]);
        if size <= 4 {
            return word(0) >> (offset % 4 * 8) & u128::from(field(size));
        }
        (0..size / 4).fold(0, |value, index| value | word(index) << (32 * index))
    }

    #[inline]
    pub fn store(&mut self, lane: usize, offset: u32, size: u32, value: u128) {
        let shift = offset % 4 * 8;
        for index in 0..size.div_ceil(4) {
            let row = self.index(offset + 4 * index, lane / WARP);
            let word = &mut self.rows[row].0[lane % WARP];
            *word = *word & !(field(size) << shift) | ((value >> (32 * index)) as u32 & field(size)) << shift;
        }
    }

    /// Reads `size` bytes, at most a `T`, at one offset for every lane of `warps`.
    #[inline(always)]
    pub fn load_rows<T: Word>(&self, offset: u32, size: u32, warps: Warps, target: &mut Lanes<T>) {
        for warp in warps {
            let low = self.rows[self.index(offset, warp)].0;
            let high = if size == 8 { self.rows[self.index(offset + 4, warp)].0 } else { [0; WARP] };
            for lane in 0..WARP {
                let low = if size < 4 { low[lane] >> (offset % 4 * 8) & field(size) } else { low[lane] };
                target.0[warp][lane] = T::truncate(u64::from(high[lane]) << 32 | u64::from(low));
            }
        }
    }

    /// Writes `size` bytes, at most a `T`, at one offset for each active lane.
    #[inline(always)]
    pub fn store_rows<T: Word>(
        &mut self,
        isa: impl Isa,
        offset: u32,
        size: u32,
        ActiveLanes { mask: active, warps }: ActiveLanes,
        source: Rows<T>,
    ) {
        let shift = if size < 4 { offset % 4 * 8 } else { 0 };
        for warp in warps {
            for word in 0..size.div_ceil(4) {
                let index = self.index(offset + 4 * word, warp);
                let old = self.rows[index].0;
                let mut new = old;
                for (new, &value) in new.iter_mut().zip(source.row(warp)) {
                    let value = (value.into() >> (32 * word)) as u32;
                    *new = *new & !(field(size) << shift) | (value & field(size)) << shift;
                }
                self.rows[index].0 = isa.blend(active.0[warp], &new, &old);
            }
        }
    }
}
