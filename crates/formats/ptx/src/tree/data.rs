//! Initialisers and sections, kept as packed bytes and relocations.

use super::debug_as;
use crate::{Module, Span};

#[derive(Clone, Default)]
pub(crate) struct DataNode {
    pub bytes: Vec<u8>,
    /// Where each chunk lies in the object, and where it starts in `bytes`.
    pub chunks: Vec<(u64, usize)>,
    pub relocations: Vec<RelocationNode>,
    pub labels: Vec<(Span, u64)>,
}

impl DataNode {
    /// The offset just past the last byte written.
    pub fn end(&self) -> u64 {
        self.chunks.last().map_or(0, |&(offset, start)| offset + (self.bytes.len() - start) as u64)
    }

    /// Writes the low `size` bytes of `value` at `offset`, which is at or past the end.
    #[inline]
    pub fn write(&mut self, offset: u64, value: i128, size: u8) {
        if self.chunks.is_empty() || offset != self.end() {
            self.chunks.push((offset, self.bytes.len()));
        }
        match size {
            1 => self.bytes.push(value as u8),
            _ => self.bytes.extend_from_slice(&value.to_le_bytes()[..usize::from(size)]),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RelocationNode {
    pub offset: u64,
    pub addend: i64,
    pub symbol: Span,
    pub minus: Span,
    pub size: u8,
    pub generic: bool,
    pub byte: Option<u8>,
}

/// The contents of an initialiser or a section.
///
/// ```
/// let module = lanescope_ptx::Module::parse_fragment(".global .u16 grid[2][4] = {{1, 2}, {0x304}};");
/// let data = module.variables().next().unwrap().initializer().unwrap();
/// assert_eq!(data.chunks().collect::<Vec<_>>(), [(0, &[1, 0, 2, 0][..]), (8, &[4, 3][..])]);
/// ```
#[derive(Clone, Copy)]
pub struct Data<'m> {
    pub(super) module: &'m Module,
    pub(crate) node: &'m DataNode,
}

debug_as!(Data, bytes);

/// A place in [`Data`] that holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation<'m> {
    /// The byte offset of the place.
    pub offset: u64,
    /// Its size in bytes.
    pub size: u8,
    /// The variable, function, label or section whose address it holds.
    pub symbol: &'m str,
    /// What is added to the address.
    pub addend: i64,
    /// Whether the address is generic, as in `generic(x)`, rather than an offset into its state space.
    pub generic: bool,
    /// For a mask such as `0xFF00(x)`, the one byte of the address to store, from 0 for the lowest.
    pub byte: Option<u8>,
    /// In a section, a label whose address is subtracted.
    pub minus: Option<&'m str>,
}

impl<'m> Data<'m> {
    /// The byte ranges that were given a value, each with its offset. Values are little-endian. Everything between and
    /// after the ranges is zero, and so are the bytes under a relocation.
    pub fn chunks(self) -> impl Iterator<Item = (u64, &'m [u8])> {
        let DataNode { bytes, chunks, .. } = self.node;
        let ends = chunks.iter().skip(1).map(|&(_, start)| start).chain([bytes.len()]);
        chunks.iter().zip(ends).map(|(&(offset, start), end)| (offset, &bytes[start..end]))
    }

    /// The chunks end to end. For a section, which has no gaps, this is its contents.
    pub fn bytes(self) -> &'m [u8] {
        &self.node.bytes
    }

    /// The places that hold addresses, in order.
    pub fn relocations(self) -> impl Iterator<Item = Relocation<'m>> {
        let text = self.module.text();
        self.node.relocations.iter().map(|&RelocationNode { offset, addend, symbol, minus, size, generic, byte }| {
            let minus = (!minus.is_empty()).then(|| &text[minus]);
            Relocation { offset, size, symbol: &text[symbol], addend, generic, byte, minus }
        })
    }

    /// The labels defined inside a section, with their byte offsets.
    pub fn labels(self) -> impl Iterator<Item = (&'m str, u64)> {
        self.node.labels.iter().map(|&(name, offset)| (&self.module.text()[name], offset))
    }
}

/// A `.section` block.
#[derive(Clone, Copy, Debug)]
pub struct Section<'m> {
    /// Its name, such as `.debug_info`.
    pub name: &'m str,
    /// Its contents.
    pub data: Data<'m>,
}
