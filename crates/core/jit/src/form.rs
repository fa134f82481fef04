//! Forms: what the compiler knows of a register's value, and where the rest of the value is kept.

use std::sync::{Arc, OnceLock};

use lanescope_ir::Class;
use rustc_hash::FxHashMap;

use crate::frame::FrameOffset;
use crate::graph::Vector;
use crate::{LANES, Mask};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Affine(Affine),
    /// A word for each lane, in the cell of the register's slot.
    InFrame(FrameOffset),
    /// A bit for each lane, in a cell.
    Mask(FrameOffset),
    /// In vector registers, computed by the loop that is being planned.
    InVector(Vector),
}

/// The scalar in `cell`, plus `addend`, plus the lane's entry in `table`, wrapping at the register's width.
///
/// Any function of the thread's index and of constants is a table, and most addresses are a table plus a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    pub cell: Option<FrameOffset>,
    /// How many low bits of the cell are known to be 0.
    pub zero_bits: u32,
    pub addend: u64,
    pub table: TableId,
}

impl Affine {
    pub const fn constant(addend: u64) -> Affine {
        Affine { cell: None, zero_bits: 64, addend, table: ZERO_TABLE }
    }

    pub const fn scalar(cell: FrameOffset) -> Affine {
        Affine { cell: Some(cell), zero_bits: 0, addend: 0, table: ZERO_TABLE }
    }

    pub fn is_uniform(&self) -> bool {
        self.table == ZERO_TABLE
    }

    pub fn as_constant(&self) -> Option<u64> {
        (self.cell.is_none() && self.is_uniform()).then_some(self.addend)
    }

    /// How many low bits of lane 0 are known to be 0.
    pub fn base_zero_bits(&self) -> u32 {
        self.zero_bits.min(self.addend.trailing_zeros())
    }
}

impl Form {
    pub fn affine(self) -> Option<Affine> {
        if let Form::Affine(affine) = self { Some(affine) } else { None }
    }

    pub fn as_constant(self) -> Option<u64> {
        self.affine()?.as_constant()
    }
}

pub type TableId = u32;
/// The table of all zeros, which uniform values have.
pub const ZERO_TABLE: TableId = 0;

/// Each lane's offset from lane 0.
pub struct Table {
    pub offsets: [i64; LANES],
    bit_strides: OnceLock<Option<[i32; 8]>>,
}

impl Table {
    /// What each bit of a lane's number adds, if the table is linear in those bits and each addend is small.
    pub fn bit_strides(&self) -> Option<[i32; 8]> {
        *self.bit_strides.get_or_init(|| {
            let at = |lane: usize| self.offsets[lane];
            let adds_up = |lane: usize| at(lane) == at(lane & (lane - 1)).wrapping_add(at(1 << lane.trailing_zeros()));
            let is_linear = (0..8).all(|bit| at(1 << bit).unsigned_abs() < 1 << 26) && (1..LANES).all(adds_up);
            is_linear.then(|| std::array::from_fn(|bit| at(1 << bit) as i32))
        })
    }

    /// The least and the greatest offset of `lanes`.
    pub fn range(&self, lanes: Mask) -> (i64, i64) {
        let widen = |(low, high): (i64, i64), lane: usize| (low.min(self.offsets[lane]), high.max(self.offsets[lane]));
        lanes.lanes().fold((i64::MAX, i64::MIN), widen)
    }
}

/// Interns tables, so that equal ones have one id.
pub struct Tables {
    all: Vec<Arc<Table>>,
    by_sum: FxHashMap<i64, Vec<TableId>>,
}

impl Tables {
    pub fn new() -> Tables {
        let mut tables = Tables { all: Vec::new(), by_sum: FxHashMap::default() };
        tables.constant_per_lane(Class::B32, |_| 0);
        tables
    }

    pub fn get(&self, id: TableId) -> &Arc<Table> {
        &self.all[id as usize]
    }

    /// The form of a value that is known in each lane.
    pub fn constant_per_lane(&mut self, class: Class, value: impl Fn(usize) -> u64) -> Affine {
        let first = value(0);
        let offsets: [i64; LANES] = std::array::from_fn(|lane| match value(lane).wrapping_sub(first) {
            distance if class == Class::B64 => distance as i64,
            distance => (distance as i32).into(),
        });
        let similar =
            self.by_sum.entry(offsets.iter().fold(0, |sum: i64, &offset| sum.wrapping_add(offset))).or_default();
        let table = similar.iter().copied().find(|&id| self.all[id as usize].offsets == offsets).unwrap_or_else(|| {
            similar.push(self.all.len() as TableId);
            self.all.push(Table { offsets, bit_strides: OnceLock::new() }.into());
            self.all.len() as TableId - 1
        });
        Affine { table, ..Affine::constant(first & class.ones()) }
    }

    /// A function from a lane to its value without the cell, not yet wrapped to the register's width.
    pub fn values(&self, affine: Affine) -> impl Fn(usize) -> u64 + use<> {
        let table = Arc::clone(self.get(affine.table));
        move |lane| affine.addend.wrapping_add_signed(table.offsets[lane])
    }

    /// The lanes in which a known predicate holds.
    pub fn mask(&self, affine: Affine) -> Mask {
        let values = self.values(affine);
        Mask::of(|lane| values(lane) & 1 != 0)
    }
}
