//! Which threads of a block have written each granule of their local memory.

use lanescope_engine::{Cancel, LANES, MAX_BLOCK_THREADS, MAX_STACK, Mask};

const GROUPS: usize = MAX_BLOCK_THREADS as usize / LANES;

pub struct LocalWrites {
    /// A granule has `1 << shift` bytes.
    shift: u32,
    /// For each group, the lanes that have written each granule.
    groups: [Vec<Mask>; GROUPS],
}

impl LocalWrites {
    pub fn new(shift: u32) -> Self {
        LocalWrites { shift, groups: Default::default() }
    }

    pub fn clear(&mut self) {
        self.groups.iter_mut().for_each(Vec::clear);
    }

    /// Makes the memory of `lanes` undefined from `offset` on, for a new frame.
    pub fn forget_from(&mut self, group: usize, lanes: Mask, offset: usize) {
        self.groups[group].iter_mut().skip(offset >> self.shift).for_each(|written| *written -= lanes);
    }

    /// The granules of an access. A store adds those that are missing, and for a load they are undefined.
    #[inline(always)]
    pub fn granules(&mut self, group: usize, offset: u64, size: usize, writes: bool) -> Result<&mut [Mask], Cancel> {
        if offset > u64::from(MAX_STACK) {
            return Err(Cancel);
        }
        let granules = &mut self.groups[group];
        let end = ((offset as usize + size - 1) >> self.shift) + 1;
        if writes && granules.len() < end {
            granules.resize(end, Mask::NONE);
        }
        granules.get_mut(offset as usize >> self.shift..end).ok_or(Cancel)
    }
}
