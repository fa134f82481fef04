//! The memory that compiled code works in: a frame for each group, and a pool of constants.

use bytemuck::{Pod, Zeroable};
use lanescope_ir::{BlockId, Class, InstId, Reg};
use rustc_hash::FxHashMap;

use crate::{LANES, Mask};

/// An offset from the middle of a frame, which names a cell. Cells below the middle are temporaries of one block.
pub type FrameOffset = i32;

/// The count of instructions run.
pub const INST_COUNT: FrameOffset = 0;
/// The count of instructions at which a loop asks whether it may continue.
pub const DEADLINE: FrameOffset = 8;
/// The host address of the group's local memory.
pub const STACK: FrameOffset = 16;
const HEADER: i32 = 24;
pub const MASK_SIZE: i32 = size_of::<Mask>() as i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Frame(FrameOffset),
    Pool(i32),
}

/// What a lasting cell of the frame is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Scalar(Reg),
    Predicate(Reg),
    Slot(u32, Class),
    /// The lanes that are at the start of a block, or running it.
    Lanes(BlockId),
    /// The [window](crate::request::WindowCache) that an instruction has last used.
    WindowCache(BlockId, InstId),
    /// A spill slot for one vector.
    Spill(usize),
    /// Three vectors, through which gathers and scatters take lanes one by one.
    Scratch,
}

pub const fn home_size(class: Class) -> i32 {
    LANES as i32 * if matches!(class, Class::B64) { 8 } else { 4 }
}

pub struct FrameLayout {
    cells: FxHashMap<Owner, FrameOffset>,
    top: i32,
    bottom: i32,
    lowest: i32,
}

impl FrameLayout {
    pub fn new() -> FrameLayout {
        FrameLayout { cells: FxHashMap::default(), top: HEADER, bottom: 0, lowest: 0 }
    }

    /// The cell of `owner`, which is allocated on first use.
    pub fn of(&mut self, owner: Owner) -> FrameOffset {
        let size = match owner {
            Owner::Scalar(_) => 8,
            Owner::Predicate(_) | Owner::Lanes(_) => MASK_SIZE,
            Owner::Slot(_, class) => home_size(class),
            Owner::WindowCache(..) | Owner::Spill(_) => CACHE_LINE,
            Owner::Scratch => 3 * CACHE_LINE,
        };
        *self.cells.entry(owner).or_insert_with(|| {
            let cell = (self.top as u32).next_multiple_of(size.min(CACHE_LINE) as u32) as i32;
            self.top = cell + size;
            cell
        })
    }

    pub fn start_block(&mut self) {
        self.bottom = 0;
    }

    /// A cell that lasts until the block ends.
    pub fn temporary(&mut self, size: i32) -> FrameOffset {
        self.bottom = (self.bottom - size) & -size.min(CACHE_LINE);
        self.lowest = self.lowest.min(self.bottom);
        self.bottom
    }

    /// The cells that must be zero when the code starts afresh: the masks of lanes, and the caches of windows.
    pub fn bookkeeping(&self) -> [Vec<FrameOffset>; 2] {
        let cells = |is_wanted: fn(&Owner) -> bool| {
            self.cells.iter().filter(|(owner, _)| is_wanted(owner)).map(|(_, &cell)| cell).collect()
        };
        [cells(|owner| matches!(owner, Owner::Lanes(_))), cells(|owner| matches!(owner, Owner::WindowCache(..)))]
    }

    pub fn frame(&self) -> Frame {
        let lines = |bytes: i32| (bytes as usize).div_ceil(CACHE_LINE as usize);
        let below = lines(-self.lowest);
        Frame { lines: vec![CacheLine::zeroed(); below + lines(self.top)], middle: below * CACHE_LINE as usize }
    }
}

const CACHE_LINE: i32 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u64; 8]);

/// The state of one group.
pub struct Frame {
    lines: Vec<CacheLine>,
    middle: usize,
}

impl Frame {
    pub(crate) fn at<T: Pod>(&self, cell: FrameOffset) -> &T {
        let bytes = &bytemuck::cast_slice::<_, u8>(&self.lines)[self.middle.wrapping_add_signed(cell as isize)..];
        bytemuck::from_bytes(&bytes[..size_of::<T>()])
    }

    pub(crate) fn at_mut<T: Pod>(&mut self, cell: FrameOffset) -> &mut T {
        let bytes = bytemuck::cast_slice_mut::<_, u8>(&mut self.lines);
        bytemuck::from_bytes_mut(&mut bytes[self.middle.wrapping_add_signed(cell as isize)..][..size_of::<T>()])
    }

    pub(crate) fn middle(&mut self) -> *mut u8 {
        self.lines.as_mut_ptr().cast::<u8>().wrapping_add(self.middle)
    }

    /// Gives a value to one of the [inputs](crate::Code::inputs).
    #[inline]
    pub fn set_input(&mut self, cell: FrameOffset, value: u64) {
        *self.at_mut(cell) = value;
    }

    /// `rows` has, for each word of local memory, that word of every lane.
    #[inline]
    pub fn set_stack(&mut self, rows: *mut u8) {
        *self.at_mut(STACK) = rows.expose_provenance();
    }

    /// About how many instructions have run since the start.
    #[inline]
    pub fn inst_count(&self) -> u64 {
        *self.at(INST_COUNT)
    }
}

/// Constants that the code reads, each stored once.
#[derive(Default)]
pub struct Pool {
    lines: Vec<CacheLine>,
    size: usize,
    offsets: FxHashMap<Box<[u8]>, i32>,
}

impl Pool {
    /// Returns the offset of `values` in the pool.
    pub fn add<T: Pod>(&mut self, values: &[T]) -> i32 {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if let Some(&offset) = self.offsets.get(bytes) {
            return offset;
        }
        let offset = self.size.next_multiple_of(bytes.len().next_power_of_two().min(CACHE_LINE as usize));
        self.size = offset + bytes.len();
        self.lines.resize(self.size.div_ceil(CACHE_LINE as usize), CacheLine::zeroed());
        bytemuck::cast_slice_mut(&mut self.lines)[offset..self.size].copy_from_slice(bytes);
        self.offsets.insert(bytes.into(), offset as i32);
        offset as i32
    }

    pub fn mask(&mut self, mask: Mask) -> Location {
        Location::Pool(self.add(&mask.0))
    }

    pub fn start(&self) -> *const u8 {
        self.lines.as_ptr().cast()
    }

    /// The mask of lanes at `location`.
    pub fn lanes(&self, location: Location, frame: &Frame) -> Mask {
        Mask(match location {
            Location::Frame(cell) => *frame.at(cell),
            Location::Pool(offset) => {
                *bytemuck::from_bytes(&bytemuck::cast_slice(&self.lines)[offset as usize..][..MASK_SIZE as usize])
            }
        })
    }
}
