//! The cheapest way to load or store a chunk's elements, given the pattern of its addresses.

use lanescope_ir::{Access, Unit};

use super::Planner;
use super::access::AccessKind;
use crate::form::TableId;
use crate::graph::{ChunkAddress, ChunkStride, Kind, NodeId, Vector};
use crate::primitive::Primitive::*;
use crate::{LANES, Target};

/// The most vectors that are shuffled for a chunk's words.
const MAX_ROWS: usize = 4;

/// How the addresses of a chunk lie. The `i32` after a stride is the offset of the first chunk.
pub(super) enum AccessPattern {
    Contiguous(ChunkStride, i32),
    /// All the lanes of a chunk read one element.
    Broadcast(ChunkStride, i32),
    /// In every chunk, each lane's first word is at this index, so a few vectors cover them and are permuted.
    Permuted(ChunkStride, i32, Vec<usize>),
    /// A vector of offsets that are known when compiling.
    Scattered(NodeId),
    /// A vector of offsets that are computed at run time.
    Unknown(NodeId),
}

impl AccessPattern {
    /// Whether the access also reads for lanes that could be active, and are not.
    pub fn touches_all(&self, kind: AccessKind) -> bool {
        kind == AccessKind::Read && matches!(self, AccessPattern::Permuted(..) | AccessPattern::Scattered(_))
    }
}

fn element_size(unit: Unit) -> u8 {
    (unit.size() as usize / unit.registers().1) as u8
}

impl Planner<'_, '_> {
    pub(super) fn pattern_of(&mut self, table: TableId, access: Access, kind: AccessKind) -> Option<AccessPattern> {
        let offsets = self.unit.tables.get(table).offsets.map(|offset| offset as i32);
        let width = self.target.lanes();
        let size = element_size(access.unit);
        let count = access.unit.registers().1;
        let first = self.lanes.ends()?.0;
        let is_native = size >= 4 || self.target == Target::Avx512 || kind == AccessKind::Read && !self.is_partial();
        if kind != AccessKind::Add
            && count == 1
            && is_native
            && let Some((stride, start)) = self.chunk_stride(&offsets, |lane| lane as i32 * i32::from(size))
        {
            return Some(AccessPattern::Contiguous(stride, start));
        }
        if kind == AccessKind::Read
            && size >= 4
            && let Some((stride, start)) = self.chunk_stride(&offsets, |_| 0)
        {
            return Some(AccessPattern::Broadcast(stride, start));
        }
        // Permuting touches the words of all lanes of a chunk, so all must be possible ones, whose addresses are
        // checked.
        let row = &offsets[first / width * width..][..width];
        let least = *row.iter().min()?;
        let words: Vec<usize> = row.iter().map(|offset| offset.wrapping_sub(least) as u32 as usize / 4).collect();
        let is_distinct =
            || (0..width).all(|lane| words[..lane].iter().all(|other| other.abs_diff(words[lane]) >= count));
        if size == 4
            && !self.has_partial_chunks()
            && rows(&words, count, width).len() <= MAX_ROWS
            && (kind == AccessKind::Read || kind == AccessKind::Write && is_distinct())
            && let Some((stride, start)) = self.chunk_stride(&offsets, |lane| 4 * words[lane] as i32)
        {
            return Some(AccessPattern::Permuted(stride, start, words));
        }
        let lanes = self.lanes;
        Some(AccessPattern::Scattered(self.lane_words(|lane| offsets[if lanes.contains(lane) { lane } else { first }])))
    }

    /// Where each chunk starts, if the offset of every lane is that plus `within`.
    fn chunk_stride(&mut self, offsets: &[i32; LANES], within: impl Fn(usize) -> i32) -> Option<(ChunkStride, i32)> {
        let width = self.target.lanes();
        let bytes = self.target.bytes();
        let mut starts = vec![0; LANES / width];
        let mut used = Vec::new();
        for (chunk, bits) in self.target.chunks(self.lanes) {
            let lanes = (0..width).filter(|lane| bits >> lane & 1 != 0);
            let mut each = lanes.map(|lane| offsets[chunk * width + lane].wrapping_sub(within(lane)));
            starts[chunk] = each.next()?;
            if !each.all(|start| start == starts[chunk]) {
                return None;
            }
            used.push(chunk);
        }
        let even = [0, 1, 2, 4, 8].into_iter().find_map(|vectors: u8| {
            let origin = |&chunk: &usize| starts[chunk].wrapping_sub(chunk as i32 * i32::from(vectors) * bytes);
            used.iter()
                .all(|chunk| origin(chunk) == origin(&used[0]))
                .then(|| (ChunkStride::Vectors(vectors), origin(&used[0])))
        });
        even.or_else(|| Some((ChunkStride::Table(self.unit.pool.add(&starts)), 0)))
    }

    /// The vector mask of the active lanes for each part, or `None`s if all lanes are active.
    fn active_vmasks(&mut self, is_wide: bool) -> [Option<NodeId>; 2] {
        let vmask = self.is_partial().then(|| self.active_vmask());
        let parts = vmask.filter(|_| is_wide).map(|vmask| self.split_vmask(vmask));
        [vmask.filter(|_| !is_wide).or(parts.map(|vector| vector.low)), parts.and_then(|vector| vector.high)]
    }

    /// Makes a value by calling `part` with the index of each of its parts.
    fn parts(&mut self, size: u8, mut part: impl FnMut(&mut Self, usize) -> NodeId) -> Vector {
        Vector { low: part(self, 0), high: (size == 8).then(|| part(self, 1)) }
    }

    pub(super) fn load(&mut self, chunk_address: ChunkAddress, pattern: &AccessPattern, unit: Unit) -> Vec<Vector> {
        let size = element_size(unit);
        let width = self.target.lanes();
        let bytes = self.target.bytes();
        let element = |index: usize| {
            let chunk_address = chunk_address.plus(index as i32 * i32::from(size));
            match *pattern {
                AccessPattern::Contiguous(stride, start) => {
                    let chunk_address = ChunkAddress { stride, ..chunk_address.plus(start) };
                    let vmasks = self.active_vmasks(size == 8);
                    self.parts(size, |this, part| {
                        this.graph.add(
                            Kind::Load { chunk_address: chunk_address.plus(part as i32 * bytes), size },
                            vmasks[part].as_slice(),
                        )
                    })
                }
                AccessPattern::Broadcast(stride, start) => self.parts(size, |this, _| {
                    this.graph.add(
                        Kind::Splat { chunk_address: ChunkAddress { stride, ..chunk_address.plus(start) }, size },
                        &[],
                    )
                }),
                AccessPattern::Permuted(stride, start, ref words) => {
                    let chunk_address = ChunkAddress { stride, ..chunk_address.plus(start - 4 * index as i32) };
                    self.load_permuted(chunk_address, words, index, unit.registers().1)
                }
                AccessPattern::Scattered(offsets) | AccessPattern::Unknown(offsets) => {
                    let mut arguments = vec![offsets];
                    if let AccessPattern::Unknown(_) = pattern {
                        // Inactive lanes read the window's first element.
                        let vmask = self.active_vmask();
                        let zero = self.word(0);
                        arguments[0] =
                            if self.is_partial() { self.select(vmask, offsets.into(), zero).low } else { offsets };
                        arguments.extend((unit == Unit::B32).then_some(vmask));
                    }
                    self.parts(size, |this, part| {
                        this.graph
                            .add(Kind::Gather { chunk_address, size, first: (part * width / 2) as u8 }, &arguments)
                    })
                }
            }
        };
        (0..unit.registers().1).map(element).collect()
    }

    /// Loads word `index` of the `count` words that each lane has.
    fn load_permuted(&mut self, chunk_address: ChunkAddress, words: &[usize], index: usize, count: usize) -> Vector {
        let width = self.target.lanes();
        let end = words.iter().max().map_or(0, |last| last + count);
        let mut result: Option<Vector> = None;
        for row in rows(words, count, width) {
            let vmask = (end - row < width).then(|| self.fixed_vmask(|word| row + word < end));
            let loaded = self
                .graph
                .add(Kind::Load { chunk_address: chunk_address.plus(4 * row as i32), size: 4 }, vmask.as_slice());
            let indices = self.words(|lane| (words[lane] + index).wrapping_sub(row) as u32);
            let chosen = self.op(Permute, &[indices, loaded]).into();
            let is_here = self.fixed_vmask(|lane| words[lane] + index >= row);
            result = Some(result.map_or(chosen, |earlier| self.select(is_here, chosen, earlier)));
        }
        result.unwrap_or_else(|| self.word(0))
    }

    pub(super) fn store(
        &mut self,
        chunk_address: ChunkAddress,
        pattern: &AccessPattern,
        unit: Unit,
        values: &[Vector],
        kind: AccessKind,
    ) {
        let size = element_size(unit);
        match *pattern {
            AccessPattern::Contiguous(stride, start) | AccessPattern::Broadcast(stride, start) => {
                for (part, (value, vmask)) in (0..).zip(values[0].parts().zip(self.active_vmasks(size == 8))) {
                    let chunk_address =
                        ChunkAddress { stride, ..chunk_address.plus(start + part * self.target.bytes()) };
                    self.graph.add(Kind::Store { chunk_address, size }, &[&[value], vmask.as_slice()].concat());
                }
            }
            AccessPattern::Permuted(stride, start, ref words) => {
                self.store_permuted(ChunkAddress { stride, ..chunk_address.plus(start) }, words, values)
            }
            AccessPattern::Scattered(offsets) | AccessPattern::Unknown(offsets) => {
                for (index, value) in (0..).zip(values) {
                    let arguments: Vec<NodeId> =
                        [offsets, self.active_vmask()].into_iter().chain(value.parts()).collect();
                    let chunk_address = chunk_address.plus(index * i32::from(size));
                    self.graph.add(Kind::Scatter { chunk_address, size, adds: kind == AccessKind::Add }, &arguments);
                }
            }
        }
    }

    fn store_permuted(&mut self, chunk_address: ChunkAddress, words: &[usize], values: &[Vector]) {
        let width = self.target.lanes();
        let count = values.len();
        for row in rows(words, count, width) {
            // The lane that has each word of the row, and which of its words that is.
            let owner = |word| words.iter().position(|&first| (first..first + count).contains(&(row + word)));
            let owners: Vec<_> =
                (0..width).map(|word| owner(word).map(|lane| (lane, row + word - words[lane]))).collect();
            let indices = self.words(|word| owners[word].map_or(0, |(lane, _)| lane as u32));
            let mut result: Option<Vector> = None;
            for (index, value) in values.iter().enumerate() {
                let moved = self.op(Permute, &[indices, value.low]).into();
                let is_here = self.fixed_vmask(|word| owners[word].is_some_and(|(_, own)| own == index));
                result = Some(result.map_or(moved, |others| self.select(is_here, moved, others)));
            }
            let mut vmask = owners.contains(&None).then(|| self.fixed_vmask(|word| owners[word].is_some()));
            if self.is_partial() {
                let active = self.active_vmask();
                let one = self.word(1);
                let zero = self.word(0);
                let flags = self.select(active, one, zero);
                let flags = self.op(Permute, &[indices, flags.low]).into();
                let active = self.equal(flags, one).low;
                vmask = Some(vmask.map_or(active, |owned| self.op(MaskAnd, &[owned, active])));
            }
            let arguments: Vec<NodeId> = result.map(|vector| vector.low).into_iter().chain(vmask).collect();
            self.graph.add(Kind::Store { chunk_address: chunk_address.plus(4 * row as i32), size: 4 }, &arguments);
        }
    }
}

/// The first words of the fewest vectors that cover `count` words from each of `words` on.
fn rows(words: &[usize], count: usize, width: usize) -> Vec<usize> {
    let mut all: Vec<usize> = words.iter().flat_map(|&first| first..first + count).collect();
    all.sort_unstable();
    all.dedup_by(|word, row| *word < *row + width);
    all
}
