use std::ops::{Index, Range};

/// A range of bytes in a module's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// The offset just past the last byte.
    pub end: u32,
}

impl Span {
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub(crate) fn at(offset: u32) -> Self {
        Self { start: offset, end: offset }
    }

    /// The span from the start of this one to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    /// The span as a range that can slice the text.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Whether the span covers no bytes.
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

impl Index<Span> for str {
    type Output = str;

    #[inline]
    fn index(&self, span: Span) -> &str {
        &self[span.range()]
    }
}

/// A run of consecutive entries in one of a module's arenas.
#[derive(Debug)]
pub(crate) struct ArenaRange<T> {
    start: u32,
    end: u32,
    of: std::marker::PhantomData<fn() -> T>,
}

impl<T> ArenaRange<T> {
    /// Everything that `arena` gained since it had `start` entries.
    pub fn since(start: usize, arena: &[T]) -> Self {
        Self { start: start as u32, end: arena.len() as u32, of: std::marker::PhantomData }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn of(self, arena: &[T]) -> &[T] {
        &arena[self.range()]
    }
}

impl<T> Default for ArenaRange<T> {
    fn default() -> Self {
        Self::since(0, &[])
    }
}

impl<T> Clone for ArenaRange<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for ArenaRange<T> {}
