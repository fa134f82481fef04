//! The typed tree: flat arenas of small nodes that point into the text, read through views that borrow the module.

mod data;
mod function;
mod instruction;
mod operand;
mod statement;
mod variable;

use std::fmt;
use std::sync::OnceLock;

pub use data::{Data, Relocation, Section};
pub use function::{Directive, Function, FunctionId};
pub use instruction::Instruction;
pub use operand::{Address, Element, Name, Operand, OperandIter, Operands};
pub use statement::{File, Loc, Names, Position, Statement, StatementKind, Statements};
pub use variable::{Linkage, Variable, Variables};

/// The stored form of the tree, which the parser writes.
pub(crate) mod node {
    pub(crate) use super::data::{DataNode, RelocationNode};
    pub(crate) use super::function::FunctionNode;
    pub(crate) use super::instruction::InstructionNode;
    pub(crate) use super::operand::{OperandKind, OperandNode, RawOperand, Sign};
    pub(crate) use super::statement::{InlinedLoc, Node, StatementNode};
    pub(crate) use super::variable::VariableNode;
}

use crate::isa::Mnemonic;
use crate::{Diagnostic, Span, Target, Version, parser};
use node::{DataNode, FunctionNode, InlinedLoc, OperandNode, StatementNode, VariableNode};

/// A PTX module: its text, the tree of that text, and whatever was wrong with it.
///
/// Displaying a module gives its text back, byte for byte.
#[derive(Clone)]
pub struct Module {
    text: String,
    pub(crate) tree: Tree,
    line_ends: OnceLock<Vec<u32>>,
}

#[derive(Clone, Default)]
pub(crate) struct Tree {
    pub mode: parser::Mode,
    pub version: Option<Version>,
    pub target: Option<Target>,
    pub address_size: Option<u32>,
    /// Every statement in the order of the text, a function's body directly after the function.
    pub statements: Vec<StatementNode>,
    pub operands: Vec<OperandNode>,
    /// Each distinct spelling of an opcode with its qualifiers, decoded once.
    pub mnemonics: Vec<Mnemonic>,
    pub functions: Vec<FunctionNode>,
    pub variables: Vec<VariableNode>,
    pub dimensions: Vec<u64>,
    pub names: Vec<Span>,
    pub data: Vec<DataNode>,
    pub inlined: Vec<InlinedLoc>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Module {
    /// Parses a whole module. This never fails: see [`errors`](Self::errors) for what could not be read.
    pub fn parse(text: impl Into<String>) -> Self {
        Self::new(text.into(), parser::Mode::Module)
    }

    /// Parses any sequence of statements, such as bare instructions with no header or function around them.
    ///
    /// ```
    /// use lanescope_ptx::{Module, Opcode};
    ///
    /// let fragment = Module::parse_fragment("@!p add .s32 x,y,0x10;");
    /// let add = fragment.instructions().next().unwrap();
    /// assert_eq!(add.opcode(), Opcode::Add);
    /// assert_eq!(add.to_string(), "@!p add.s32 x, y, 0x10;");
    /// ```
    pub fn parse_fragment(text: impl Into<String>) -> Self {
        Self::new(text.into(), parser::Mode::Fragment)
    }

    pub(crate) fn new(text: String, mode: parser::Mode) -> Self {
        Self { tree: parser::parse(&text, mode), text, line_ends: OnceLock::new() }
    }

    /// The text that was parsed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Gives the text back.
    pub fn into_text(self) -> String {
        self.text
    }

    /// The errors and warnings found while parsing, in the order of the text.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.tree.diagnostics
    }

    /// The errors found while parsing.
    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics().iter().filter(|diagnostic| diagnostic.is_error())
    }

    /// Whether parsing found an error. If not, every instruction with a known opcode fits a row of the table.
    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    /// The `.version` directive's value.
    pub fn version(&self) -> Option<Version> {
        self.tree.version
    }

    /// The architecture named by the `.target` directive.
    pub fn target(&self) -> Option<Target> {
        self.tree.target
    }

    /// Whether the target has the option `debug`, as after `-G`. Neither the compiler nor ptxas optimises such code.
    pub fn is_unoptimised(&self) -> bool {
        let options = self.statements().find_map(|statement| match statement.kind() {
            StatementKind::Target(options) => Some(options),
            _ => None,
        });
        options.into_iter().flatten().any(|option| option == "debug")
    }

    /// The width of an address in bits, which is 64 unless `.address_size` says otherwise.
    ///
    /// The manual still gives 32 as the default, but ptxas takes 64.
    pub fn address_size(&self) -> u32 {
        self.tree.address_size.unwrap_or(64)
    }

    /// The statements outside of any function. A function counts as one statement.
    pub fn statements(&self) -> Statements<'_> {
        Statements::new(self, 0..self.tree.statements.len())
    }

    /// Every instruction, inside a function or not.
    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.all_statements().filter_map(Statement::instruction)
    }

    pub(crate) fn all_statements(&self) -> impl Iterator<Item = Statement<'_>> {
        self.tree.statements.iter().map(|node| Statement::new(self, node))
    }

    /// The kernels and device functions, declarations as well as definitions.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        self.statements().filter_map(|statement| match statement.kind() {
            StatementKind::Function(function) => Some(function),
            _ => None,
        })
    }

    /// Searches for the definition of the function `name`, or failing that a declaration.
    pub fn function(&self, name: &str) -> Option<Function<'_>> {
        self.functions().filter(|function| function.name() == name).min_by_key(|function| !function.has_body())
    }

    /// The function that gave `id`.
    ///
    /// # Panics
    /// May panic if `id` came from another module.
    pub fn function_by_id(&self, id: FunctionId) -> Function<'_> {
        Function::new(self, id)
    }

    /// The variables declared outside of any function.
    pub fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        self.statements().filter_map(Statement::variables).flatten()
    }

    /// The source files that `.loc` directives refer to.
    pub fn files(&self) -> impl Iterator<Item = File<'_>> {
        self.statements().filter_map(|statement| match statement.kind() {
            StatementKind::File(file) => Some(file),
            _ => None,
        })
    }

    /// Each `.alias` directive, as the alias and the function it stands for.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.statements().filter_map(|statement| match statement.kind() {
            StatementKind::Alias { alias, function } => Some((alias, function)),
            _ => None,
        })
    }

    /// The `.section` blocks, which hold DWARF. Several may have the same name.
    pub fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        self.statements().filter_map(|statement| match statement.kind() {
            StatementKind::Section(section) => Some(section),
            _ => None,
        })
    }

    /// The line, counted from 1, on which `span` starts. The first call indexes the text.
    pub fn line(&self, span: Span) -> u32 {
        let ends = || memchr::memchr_iter(b'\n', self.text.as_bytes()).map(|end| end as u32).collect();
        self.line_ends.get_or_init(ends).partition_point(|&end| end < span.start) as u32 + 1
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("version", &self.version())
            .field("target", &self.target())
            .field("diagnostics", &self.diagnostics())
            .finish_non_exhaustive()
    }
}

/// Makes a view's `Debug` output one identifying property, rather than the whole module that it borrows.
macro_rules! debug_as {
    ($view:ident, $property:ident) => {
        impl std::fmt::Debug for $view<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($view)).field(&self.$property()).finish()
            }
        }
    };
}
use debug_as;
