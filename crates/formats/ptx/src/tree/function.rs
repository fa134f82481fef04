//! Kernels, device functions and call prototypes.

use super::debug_as;
use super::node::{StatementNode, VariableNode};
use crate::isa::words;
use crate::span::ArenaRange;
use crate::{Instruction, Linkage, Module, Span, Statement, Statements, Variables};

words! {
    /// A directive between a function's parameters and its body.
    #[non_exhaustive]
    pub enum Directive {
        Maxnreg "maxnreg", Maxntid "maxntid", Reqntid "reqntid", Minnctapersm "minnctapersm",
        Maxnctapersm "maxnctapersm", Noreturn "noreturn", AbiPreserve "abi_preserve",
        AbiPreserveControl "abi_preserve_control", Reqnctapercluster "reqnctapercluster",
        Explicitcluster "explicitcluster", Maxclusterrank "maxclusterrank", Blocksareclusters "blocksareclusters",
        Minperctamemory "minperctamemory", Language "language" "Its values are the codes of the languages.",
    }
}

#[derive(Clone)]
pub(crate) struct FunctionNode {
    pub span: Span,
    pub name: Span,
    pub linkage: Linkage,
    pub is_entry: bool,
    pub returns: ArenaRange<VariableNode>,
    pub params: ArenaRange<VariableNode>,
    pub directives: Vec<(Directive, Span, Vec<u32>)>,
    /// The opening brace, and the statements up to the closing one.
    pub body: Option<(Span, ArenaRange<StatementNode>)>,
}

/// Identifies a function within its module, without borrowing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub(crate) u32);

/// A kernel (`.entry`), a device function (`.func`) or a `.callprototype`.
#[derive(Clone, Copy)]
pub struct Function<'m> {
    module: &'m Module,
    id: FunctionId,
    pub(crate) node: &'m FunctionNode,
}

debug_as!(Function, name);

impl<'m> Function<'m> {
    pub(super) fn new(module: &'m Module, id: FunctionId) -> Self {
        Self { module, id, node: &module.tree.functions[id.0 as usize] }
    }

    /// A handle for [`Module::function_by_id`].
    pub fn id(self) -> FunctionId {
        self.id
    }

    /// The module that contains the function.
    pub fn module(self) -> &'m Module {
        self.module
    }

    /// Its name, or a prototype's label.
    pub fn name(self) -> &'m str {
        &self.module.text()[self.node.name]
    }

    /// The span of the whole function, body included.
    pub fn span(self) -> Span {
        self.node.span
    }

    /// The function's linkage.
    pub fn linkage(self) -> Linkage {
        self.node.linkage
    }

    /// Whether the function is a kernel.
    pub fn is_entry(self) -> bool {
        self.node.is_entry
    }

    /// Its return parameters.
    pub fn returns(self) -> Variables<'m> {
        Variables::new(self.module, self.node.returns)
    }

    /// Its input parameters.
    pub fn params(self) -> Variables<'m> {
        Variables::new(self.module, self.node.params)
    }

    /// The numbers that follow `directive`, if the function has it.
    pub fn directive(self, directive: Directive) -> Option<&'m [u32]> {
        self.node.directives.iter().rfind(|(kind, ..)| *kind == directive).map(|(.., values)| &values[..])
    }

    /// Whether this is a definition rather than a declaration.
    pub fn has_body(self) -> bool {
        self.node.body.is_some()
    }

    /// The statements between its outermost braces, as a flat sequence.
    pub fn body(self) -> Statements<'m> {
        Statements::new(self.module, self.node.body.map_or(0..0, |(_, run)| run.range()))
    }

    /// The instructions of its body.
    pub fn instructions(self) -> impl Iterator<Item = Instruction<'m>> {
        self.body().filter_map(Statement::instruction)
    }
}
