//! Statements: the units that a module and a function body are sequences of.

use std::ops::Range;

use super::debug_as;
use super::node::{InstructionNode, VariableNode};
use crate::span::ArenaRange;
use crate::{Data, Function, FunctionId, Instruction, Module, Section, Span, Variables, Version};

#[derive(Clone, Copy)]
pub(crate) struct StatementNode {
    pub span: Span,
    pub node: Node,
}

#[derive(Clone, Copy)]
pub(crate) enum Node {
    Instruction(InstructionNode),
    Label(Span),
    Open,
    Close,
    Variables(ArenaRange<VariableNode>),
    Loc(Position),
    InlinedLoc(u32),
    /// The label, then the targets.
    BranchTargets(ArenaRange<Span>),
    CallTargets(ArenaRange<Span>),
    CallPrototype(FunctionId),
    Function(FunctionId),
    Pragma(ArenaRange<Span>),
    Version(Version),
    Target(ArenaRange<Span>),
    AddressSize(u32),
    File(u32, Span),
    Alias(ArenaRange<Span>),
    Section(Span, u32),
    IntermediateLoc(Position),
    IntermediateSource,
    Dwarf,
    Unknown,
}

#[derive(Clone, Copy)]
pub(crate) struct InlinedLoc {
    pub position: Position,
    pub function_name: (Span, i64),
    pub inlined_at: Position,
}

/// A place in a source file that the module was compiled from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// The index of a [`File`].
    pub file: u32,
    /// The line, from 1, or 0 for none.
    pub line: u32,
    /// The column.
    pub column: u32,
}

/// A `.loc` directive, which applies to the instructions after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loc<'m> {
    /// The source position of the instructions.
    pub position: Position,
    /// For inlined code, the label in `.debug_str` and the offset from it where the function's name is.
    pub function_name: Option<(&'m str, i64)>,
    /// For inlined code, the position of the call.
    pub inlined_at: Option<Position>,
}

/// A `.file` directive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File<'m> {
    /// The number by which `.loc` refers to the file.
    pub index: u32,
    /// Its path, as written between the quotes.
    pub name: &'m str,
}

impl File<'_> {
    /// The path without its escapes. nvcc puts a backslash before quotes and backslashes, and writes any byte beyond
    /// ASCII in octal.
    pub fn path(&self) -> String {
        let mut bytes = Vec::new();
        let mut rest = self.name.as_bytes();
        loop {
            let (byte, length) = match *rest {
                [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => (a << 6 | (b & 7) << 3 | c & 7, 4),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte, ..] => (byte, 2),
                [byte, ..] => (byte, 1),
                [] => return String::from_utf8_lossy(&bytes).into_owned(),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }
}

/// What a statement is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StatementKind<'m> {
    /// An instruction.
    Instruction(Instruction<'m>),
    /// `name:`
    Label(&'m str),
    /// `{`, which opens a scope for variables and labels.
    Open,
    /// `}`
    Close,
    /// A declaration of one or more variables.
    Variables(Variables<'m>),
    /// `.loc`
    Loc(Loc<'m>),
    /// `label: .branchtargets a, b;`
    BranchTargets {
        /// The name by which `brx` refers to the list.
        label: &'m str,
        /// The labels that `brx` may branch to. A family stays as written, such as `L<4>` for `L0` to `L3`.
        targets: Names<'m>,
    },
    /// `label: .calltargets f, g;`
    CallTargets {
        /// The name by which `call` refers to the list.
        label: &'m str,
        /// The functions that the call may reach.
        targets: Names<'m>,
    },
    /// `label: .callprototype ...;`, as a function that is named after the label.
    CallPrototype(Function<'m>),
    /// A kernel or device function.
    Function(Function<'m>),
    /// `.pragma`, with its strings unquoted.
    Pragma(Names<'m>),
    /// `.version`
    Version(Version),
    /// `.target`, with the architecture and options such as `debug`.
    Target(Names<'m>),
    /// `.address_size`
    AddressSize(u32),
    /// `.file`
    File(File<'m>),
    /// `.alias`
    Alias {
        /// The new name.
        alias: &'m str,
        /// The function that the alias stands for.
        function: &'m str,
    },
    /// `.section`
    Section(Section<'m>),
    /// `.loc_intermediate`, a position in a compiler's intermediate source.
    IntermediateLoc(Position),
    /// `.nv_intermediate_source_section`, which embeds such sources.
    IntermediateSource,
    /// A `@@DWARF` line, which came before `.section`.
    Dwarf,
    /// Text that was not understood. A diagnostic says why.
    Unknown,
}

/// A statement of a module or a function body.
#[derive(Clone, Copy)]
pub struct Statement<'m> {
    module: &'m Module,
    node: &'m StatementNode,
}

debug_as!(Statement, text);

impl<'m> Statement<'m> {
    pub(super) fn new(module: &'m Module, node: &'m StatementNode) -> Self {
        Self { module, node }
    }

    /// The statement's span, from its first token to its last.
    pub fn span(self) -> Span {
        self.node.span
    }

    /// The line of the PTX text on which the statement starts.
    pub fn line(self) -> u32 {
        self.module.line(self.span())
    }

    /// Its text, as written.
    pub fn text(self) -> &'m str {
        &self.module.text()[self.span()]
    }

    /// The instruction, if the statement is one.
    pub fn instruction(self) -> Option<Instruction<'m>> {
        match &self.node.node {
            Node::Instruction(node) => Some(Instruction::new(self.module, self.span(), node)),
            _ => None,
        }
    }

    /// The variables, if the statement is a declaration.
    pub fn variables(self) -> Option<Variables<'m>> {
        match self.node.node {
            Node::Variables(run) => Some(Variables::new(self.module, run)),
            _ => None,
        }
    }

    /// The statement's kind, with its contents.
    pub fn kind(self) -> StatementKind<'m> {
        let module = self.module;
        let text = self.module.text();
        let names = |run: ArenaRange<Span>| Names { text, spans: run.of(&module.tree.names).iter() };
        let labelled = |run| {
            let mut names = names(run);
            (names.next().unwrap_or_default(), names)
        };
        match self.node.node {
            Node::Instruction(ref node) => StatementKind::Instruction(Instruction::new(module, self.span(), node)),
            Node::Label(name) => StatementKind::Label(&text[name]),
            Node::Open => StatementKind::Open,
            Node::Close => StatementKind::Close,
            Node::Variables(run) => StatementKind::Variables(Variables::new(module, run)),
            Node::Loc(position) => StatementKind::Loc(Loc { position, function_name: None, inlined_at: None }),
            Node::InlinedLoc(index) => {
                let InlinedLoc { position, function_name, inlined_at } = module.tree.inlined[index as usize];
                let function_name = Some((&text[function_name.0], function_name.1));
                StatementKind::Loc(Loc { position, function_name, inlined_at: Some(inlined_at) })
            }
            Node::BranchTargets(run) => {
                let (label, targets) = labelled(run);
                StatementKind::BranchTargets { label, targets }
            }
            Node::CallTargets(run) => {
                let (label, targets) = labelled(run);
                StatementKind::CallTargets { label, targets }
            }
            Node::CallPrototype(id) => StatementKind::CallPrototype(Function::new(module, id)),
            Node::Function(id) => StatementKind::Function(Function::new(module, id)),
            Node::Pragma(run) => StatementKind::Pragma(names(run)),
            Node::Version(version) => StatementKind::Version(version),
            Node::Target(run) => StatementKind::Target(names(run)),
            Node::AddressSize(bits) => StatementKind::AddressSize(bits),
            Node::File(index, name) => StatementKind::File(File { index, name: &text[name] }),
            Node::Alias(run) => {
                let (alias, mut rest) = labelled(run);
                StatementKind::Alias { alias, function: rest.next().unwrap_or_default() }
            }
            Node::Section(name, index) => {
                let data = Data { module, node: &module.tree.data[index as usize] };
                StatementKind::Section(Section { name: &text[name], data })
            }
            Node::IntermediateLoc(position) => StatementKind::IntermediateLoc(position),
            Node::IntermediateSource => StatementKind::IntermediateSource,
            Node::Dwarf => StatementKind::Dwarf,
            Node::Unknown => StatementKind::Unknown,
        }
    }
}

/// An iterator over the statements of a module or a function body.
#[derive(Clone)]
pub struct Statements<'m> {
    module: &'m Module,
    indices: Range<usize>,
}

impl<'m> Statements<'m> {
    pub(super) fn new(module: &'m Module, indices: Range<usize>) -> Self {
        Self { module, indices }
    }
}

impl<'m> Iterator for Statements<'m> {
    type Item = Statement<'m>;

    fn next(&mut self) -> Option<Statement<'m>> {
        let node = &self.module.tree.statements[self.indices.next()?];
        if let Node::Function(id) = node.node
            && let Some((_, body)) = Function::new(self.module, id).node.body
        {
            self.indices.start = body.range().end;
        }
        Some(Statement::new(self.module, node))
    }
}

/// An iterator over the names or strings that a directive lists.
#[derive(Clone)]
pub struct Names<'m> {
    text: &'m str,
    pub(crate) spans: std::slice::Iter<'m, Span>,
}

debug_as!(Names, len);

impl<'m> Iterator for Names<'m> {
    type Item = &'m str;

    fn next(&mut self) -> Option<&'m str> {
        self.spans.next().map(|&span| &self.text[span])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.spans.size_hint()
    }
}

impl ExactSizeIterator for Names<'_> {}
