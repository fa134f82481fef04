//! Where each operation came from.

/// The origin of an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The line in the module's assembly text, from 1.
    pub assembly_line: u32,
    /// The byte of that text at which the instruction starts.
    pub offset: u32,
    /// An index into [`Sources::lines`].
    pub source: Option<u32>,
}

/// One entry of the line table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LineEntry {
    /// An index into [`Sources::files`].
    pub file: u32,
    pub line: u32,
    pub column: u32,
    /// The entry of the call that this line was inlined into. It always has a lower index.
    pub inlined_at: Option<u32>,
}

/// A kernel's line table.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub files: Vec<String>,
    pub lines: Vec<LineEntry>,
}

/// A place in a source file. A column of 0 is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl Sources {
    /// The source line of `position`, then each call that it was inlined into.
    pub fn resolve(&self, position: Position) -> Vec<SourceLine> {
        std::iter::successors(position.source, |&index| self.lines[index as usize].inlined_at)
            .map(|index| self.lines[index as usize])
            .map(|LineEntry { file, line, column, .. }| SourceLine {
                file: self.files[file as usize].clone(),
                line,
                column,
            })
            .collect()
    }
}
