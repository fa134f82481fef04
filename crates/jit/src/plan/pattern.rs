//! The cheapest way to move a chunk's elements, given how its addresses lie.

use lanescope_ir::{Access, Unit};

use super::Planner;
use super::access::Verb;
use crate::form::TableId;
use crate::graph::{Id, Kind, Route, Spacing, Vector};
use crate::primitive::Primitive::*;
use crate::{LANES, Target};

/// The most vectors that are shuffled for a chunk's words.
const MAX_ROWS: usize = 4;

/// With a spacing comes the offset of the first chunk.
pub(super) enum Layout {
    Neighbours(Spacing, i32),
    /// All the lanes of a chunk read one element.
    Same(Spacing, i32),
    /// In every chunk, each lane's first word is so many words on.
    Close(Spacing, i32, Vec<usize>),
    /// Offsets that are known, and those that are not.
    Scattered(Id),
    Unknown(Id),
}

impl Layout {
    /// Whether it reads for lanes that could be active, and are not.
    pub fn touches_all(&self, verb: Verb) -> bool {
        verb == Verb::Read && matches!(self, Layout::Close(..) | Layout::Scattered(_))
    }
}

fn element_size(unit: Unit) -> u8 {
    (unit.size() as usize / unit.registers().1) as u8
}

impl Planner<'_, '_> {
    pub(super) fn layout_of(&mut self, table: TableId, access: Access, verb: Verb) -> Option<Layout> {
        let offsets = self.unit.tables.get(table).offsets.map(|offset| offset as i32);
        let width = self.target.lanes();
        let size = element_size(access.unit);
        let count = access.unit.registers().1;
        let first = self.lanes.ends()?.0;
        let is_native = size >= 4 || self.target == Target::Avx512 || verb == Verb::Read && !self.is_partial();
        if verb != Verb::Add
            && count == 1
            && is_native
            && let Some((spacing, start)) = self.spacing(&offsets, |lane| lane as i32 * i32::from(size))
        {
            return Some(Layout::Neighbours(spacing, start));
        }
        if verb == Verb::Read
            && size >= 4
            && let Some((spacing, start)) = self.spacing(&offsets, |_| 0)
        {
            return Some(Layout::Same(spacing, start));
        }
        // Every lane of a chunk must be a possible one, for its address to be checked.
        let row = &offsets[first / width * width..][..width];
        let least = *row.iter().min()?;
        let words: Vec<usize> = row.iter().map(|offset| offset.wrapping_sub(least) as u32 as usize / 4).collect();
        let is_distinct =
            || (0..width).all(|lane| words[..lane].iter().all(|other| other.abs_diff(words[lane]) >= count));
        if size == 4
            && !self.has_partial_chunks()
            && rows(&words, count, width).len() <= MAX_ROWS
            && (verb == Verb::Read || verb == Verb::Write && is_distinct())
            && let Some((spacing, start)) = self.spacing(&offsets, |lane| 4 * words[lane] as i32)
        {
            return Some(Layout::Close(spacing, start, words));
        }
        let lanes = self.lanes;
        Some(Layout::Scattered(self.lane_words(|lane| offsets[if lanes.contains(lane) { lane } else { first }])))
    }

    /// Where each chunk starts, if the offset of every lane is that plus `within`.
    fn spacing(&mut self, offsets: &[i32; LANES], within: impl Fn(usize) -> i32) -> Option<(Spacing, i32)> {
        let width = self.target.lanes();
        let bytes = self.target.bytes();
        let mut starts = vec![0; LANES / width];
        let mut used = Vec::new();
        for (chunk, bits) in self.target.chunks(self.lanes) {
            let lanes = (0..width).filter(|lane| bits >> lane & 1 != 0);
            let mut each = lanes.map(|lane| offsets[chunk * width + lane].wrapping_sub(within(lane)));
            starts[chunk] = each.next()?;
            each.all(|start| start == starts[chunk]).then(|| used.push(chunk))?;
        }
        let even = [0, 1, 2, 4, 8].into_iter().find_map(|vectors: u8| {
            let origin = |&chunk: &usize| starts[chunk].wrapping_sub(chunk as i32 * i32::from(vectors) * bytes);
            used.iter()
                .all(|chunk| origin(chunk) == origin(&used[0]))
                .then(|| (Spacing::Vectors(vectors), origin(&used[0])))
        });
        even.or_else(|| Some((Spacing::Listed(self.unit.pool.add(&starts)), 0)))
    }

    /// The gate of the active lanes for each part, unless all lanes are.
    fn gates(&mut self, is_wide: bool) -> [Option<Id>; 2] {
        let gate = self.is_partial().then(|| self.gate());
        let parts = gate.filter(|_| is_wide).map(|gate| self.part_gates(gate));
        [gate.filter(|_| !is_wide).or(parts.map(|it| it.low)), parts.and_then(|it| it.high)]
    }

    /// Makes a value from its parts, given the number of each.
    fn parts(&mut self, size: u8, mut part: impl FnMut(&mut Self, usize) -> Id) -> Vector {
        Vector { low: part(self, 0), high: (size == 8).then(|| part(self, 1)) }
    }

    pub(super) fn load(&mut self, route: Route, layout: &Layout, unit: Unit) -> Vec<Vector> {
        let size = element_size(unit);
        let width = self.target.lanes();
        let bytes = self.target.bytes();
        let element = |index: usize| {
            let route = route.plus(index as i32 * i32::from(size));
            match *layout {
                Layout::Neighbours(spacing, start) => {
                    let route = Route { spacing, ..route.plus(start) };
                    let gates = self.gates(size == 8);
                    self.parts(size, |this, part| {
                        this.graph.add(Kind::Load(route.plus(part as i32 * bytes), size), gates[part].as_slice())
                    })
                }
                Layout::Same(spacing, start) => self.parts(size, |this, _| {
                    this.graph.add(Kind::Splat(Route { spacing, ..route.plus(start) }, size), &[])
                }),
                Layout::Close(spacing, start, ref words) => {
                    let route = Route { spacing, ..route.plus(start - 4 * index as i32) };
                    self.load_close(route, words, index, unit.registers().1)
                }
                Layout::Scattered(offsets) | Layout::Unknown(offsets) => {
                    let mut arguments = vec![offsets];
                    if let Layout::Unknown(_) = layout {
                        // The other lanes read the window's first element.
                        let gate = self.gate();
                        let zero = self.word(0);
                        arguments[0] =
                            if self.is_partial() { self.select(gate, offsets.into(), zero).low } else { offsets };
                        arguments.extend((unit == Unit::B32).then_some(gate));
                    }
                    self.parts(size, |this, part| {
                        this.graph.add(Kind::Gather { route, size, first: (part * width / 2) as u8 }, &arguments)
                    })
                }
            }
        };
        (0..unit.registers().1).map(element).collect()
    }

    /// Word `index` of the `count` that each lane has.
    fn load_close(&mut self, route: Route, words: &[usize], index: usize, count: usize) -> Vector {
        let width = self.target.lanes();
        let end = words.iter().max().map_or(0, |last| last + count);
        let mut result: Option<Vector> = None;
        for row in rows(words, count, width) {
            let gate = (end - row < width).then(|| self.fixed_gate(|word| row + word < end));
            let loaded = self.graph.add(Kind::Load(route.plus(4 * row as i32), 4), gate.as_slice());
            let indices = self.words(|lane| (words[lane] + index).wrapping_sub(row) as u32);
            let chosen = self.op(Permute, &[indices, loaded]).into();
            let is_here = self.fixed_gate(|lane| words[lane] + index >= row);
            result = Some(result.map_or(chosen, |earlier| self.select(is_here, chosen, earlier)));
        }
        result.unwrap_or_else(|| self.word(0))
    }

    pub(super) fn store(&mut self, route: Route, layout: &Layout, unit: Unit, values: &[Vector], verb: Verb) {
        let size = element_size(unit);
        match *layout {
            Layout::Neighbours(spacing, start) | Layout::Same(spacing, start) => {
                for (part, (value, gate)) in (0..).zip(values[0].parts().zip(self.gates(size == 8))) {
                    let route = Route { spacing, ..route.plus(start + part * self.target.bytes()) };
                    self.graph.add(Kind::Store(route, size), &[&[value], gate.as_slice()].concat());
                }
            }
            Layout::Close(spacing, start, ref words) => {
                self.store_close(Route { spacing, ..route.plus(start) }, words, values)
            }
            Layout::Scattered(offsets) | Layout::Unknown(offsets) => {
                for (index, value) in (0..).zip(values) {
                    let arguments: Vec<Id> = [offsets, self.gate()].into_iter().chain(value.parts()).collect();
                    let route = route.plus(index * i32::from(size));
                    self.graph.add(Kind::Scatter { route, size, adds: verb == Verb::Add }, &arguments);
                }
            }
        }
    }

    fn store_close(&mut self, route: Route, words: &[usize], values: &[Vector]) {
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
                let is_here = self.fixed_gate(|word| owners[word].is_some_and(|(_, own)| own == index));
                result = Some(result.map_or(moved, |others| self.select(is_here, moved, others)));
            }
            let mut gate = owners.contains(&None).then(|| self.fixed_gate(|word| owners[word].is_some()));
            if self.is_partial() {
                let active = self.gate();
                let one = self.word(1);
                let zero = self.word(0);
                let flags = self.select(active, one, zero);
                let flags = self.op(Permute, &[indices, flags.low]).into();
                let active = self.equal(flags, one).low;
                gate = Some(gate.map_or(active, |owned| self.op(GateAnd, &[owned, active])));
            }
            let arguments: Vec<Id> = result.map(|it| it.low).into_iter().chain(gate).collect();
            self.graph.add(Kind::Store(route.plus(4 * row as i32), 4), &arguments);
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
