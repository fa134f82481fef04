//! Variables, registers and parameters.

use super::debug_as;
use crate::isa::words;
use crate::span::ArenaRange;
use crate::{Data, Module, Space, Span, Type};

words! {
    /// Who can see a variable or function.
    pub enum Linkage {
        Internal "" "Only this module.",
        Visible "visible" "Defined here, for any module.",
        Extern "extern" "Defined in another module.",
        Weak "weak" "Defined here, unless another module has a visible definition.",
        Common "common" "Defined by any number of modules, and as large as the largest.",
    }
}

#[derive(Clone, Copy)]
pub(crate) struct VariableNode {
    pub name: Span,
    pub dimensions: ArenaRange<u64>,
    pub range: Option<u32>,
    pub initializer: Option<u32>,
    pub align_log2: Option<u8>,
    pub linkage: Linkage,
    pub space: Space,
    pub ty: Type,
    pub vector_len: u8,
    pub managed: bool,
    pub hidden: bool,
}

/// A declared variable, register or parameter, or a numbered family of them such as `%r<10>`.
#[derive(Clone, Copy)]
pub struct Variable<'m> {
    module: &'m Module,
    node: &'m VariableNode,
}

debug_as!(Variable, name);

impl<'m> Variable<'m> {
    /// Splits a name into the stem and the number that a `stem<N>` declaration would give it.
    ///
    /// ```
    /// assert_eq!(lanescope_ptx::Variable::split_index("%rd12"), Some(("%rd", 12)));
    /// ```
    pub fn split_index(name: &str) -> Option<(&str, u32)> {
        let (stem, digits) = name.split_at(name.len() - name.bytes().rev().take_while(u8::is_ascii_digit).count());
        Some((stem, digits.parse().ok()?))
    }

    /// Its name, or the stem of a family's names.
    pub fn name(self) -> &'m str {
        &self.module.text()[self.node.name]
    }

    /// The span of the variable's name.
    pub fn span(self) -> Span {
        self.node.name
    }

    /// Whether this is a kernel's `.hidden` parameter, which a launch does not pass.
    pub fn is_hidden(self) -> bool {
        self.node.hidden
    }

    /// The variable's linkage.
    pub fn linkage(self) -> Linkage {
        self.node.linkage
    }

    /// Its state space.
    pub fn space(self) -> Space {
        self.node.space
    }

    /// The variable's scalar type.
    pub fn ty(self) -> Type {
        self.node.ty
    }

    /// The `N` of `.vN`, or 1.
    pub fn vector_len(self) -> u32 {
        self.node.vector_len.into()
    }

    /// Its alignment in bytes: the declared one, or else the size of an element.
    pub fn align(self) -> u32 {
        self.node.align_log2.map_or(self.ty().bytes() * self.vector_len(), |log2| 1 << log2)
    }

    /// An array's dimensions, outermost first. A dimension left open is the initialiser's length, or 0 without an
    /// initialiser.
    pub fn dimensions(self) -> &'m [u64] {
        self.node.dimensions.of(&self.module.tree.dimensions)
    }

    /// The `N` of a family `name<N>`, which declares `name0` up to but not including `nameN`.
    pub fn range(self) -> Option<u32> {
        self.node.range
    }

    /// Whether the variable has `.attribute(.managed)`.
    pub fn is_managed(self) -> bool {
        self.node.managed
    }

    /// Its size in bytes, or for a family the size of one member.
    pub fn size(self) -> u64 {
        let element = u64::from(self.ty().bytes() * self.vector_len());
        self.dimensions().iter().fold(element, |size, &dimension| size.saturating_mul(dimension))
    }

    /// Its initial value, converted to its type.
    pub fn initializer(self) -> Option<Data<'m>> {
        self.node.initializer.map(|index| Data { module: self.module, node: &self.module.tree.data[index as usize] })
    }
}

/// The variables of one declaration or parameter list.
#[derive(Clone)]
pub struct Variables<'m> {
    module: &'m Module,
    nodes: std::slice::Iter<'m, VariableNode>,
}

debug_as!(Variables, len);

impl<'m> Variables<'m> {
    pub(super) fn new(module: &'m Module, run: ArenaRange<VariableNode>) -> Self {
        Self { module, nodes: run.of(&module.tree.variables).iter() }
    }
}

impl<'m> Iterator for Variables<'m> {
    type Item = Variable<'m>;

    fn next(&mut self) -> Option<Variable<'m>> {
        self.nodes.next().map(|node| Variable { module: self.module, node })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.nodes.size_hint()
    }
}

impl ExactSizeIterator for Variables<'_> {}
