//! The typed form of an instruction.

use std::fmt;

use super::debug_as;
use super::node::OperandNode;
use crate::isa::Mnemonic;
use crate::span::ArenaRange;
use crate::{Modifier, Module, Name, Opcode, Operand, Operands, Qualifier, Shape, Space, Span, Type};

#[derive(Clone, Copy)]
pub(crate) struct InstructionNode {
    pub mnemonic: u32,
    /// The guard, if there is one, and then the operands.
    pub operands: ArenaRange<OperandNode>,
    pub guarded: bool,
    pub fits_table: bool,
}

/// An instruction: a guard, an opcode, modifiers and operands.
///
/// Displaying one prints this typed form, which has the same tokens as the source in standard spacing. Two are
/// equal if their typed forms are, wherever they came from.
///
/// ```
/// use lanescope_ptx::{Address, Module, Opcode, Operand, Qualifier, Space, Type};
///
/// let fragment = Module::parse_fragment("atom.global.gpu.acq_rel.add.u32 old, [p + 4*2], 1;");
/// let atom = fragment.instructions().next().unwrap();
/// assert_eq!((atom.opcode(), atom.space(), atom.types()), (Opcode::Atom, Some(Space::Global), &[Type::U32][..]));
/// assert!(atom.has(Qualifier::AcqRel));
/// assert_eq!(atom.operands().at(1), Operand::Address(Address { base: Some("p"), offset: 8, unified: false }));
/// ```
#[derive(Clone, Copy)]
pub struct Instruction<'m> {
    module: &'m Module,
    span: Span,
    pub(crate) node: &'m InstructionNode,
    pub(crate) decoded: &'m Mnemonic,
}

debug_as!(Instruction, text);

impl<'m> Instruction<'m> {
    pub(super) fn new(module: &'m Module, span: Span, node: &'m InstructionNode) -> Self {
        Self { module, span, node, decoded: &module.tree.mnemonics[node.mnemonic as usize] }
    }

    /// The operation.
    pub fn opcode(self) -> Opcode {
        self.decoded.opcode
    }

    /// The opcode and modifiers as one word, such as `ld.global.u32`.
    pub fn mnemonic(self) -> &'m str {
        &self.decoded.text
    }

    /// Everything between the opcode and the operands, in the order written.
    pub fn modifiers(self) -> &'m [Modifier] {
        &self.decoded.modifiers
    }

    /// The modifiers that are neither types nor matrix shapes, in the order written.
    pub fn qualifiers(self) -> impl Iterator<Item = Qualifier> + Clone + 'm {
        self.decoded.qualifiers()
    }

    /// Whether `qualifier` is among the modifiers.
    pub fn has(self, qualifier: Qualifier) -> bool {
        self.decoded.has(qualifier)
    }

    /// The types among the modifiers, in the order written.
    pub fn types(self) -> &'m [Type] {
        &self.decoded.types
    }

    /// The first state space named. A memory access without one is generic.
    pub fn space(self) -> Option<Space> {
        self.qualifiers().find_map(Qualifier::space)
    }

    /// The `N` of `.vN`, or 1.
    pub fn vector_len(self) -> u32 {
        self.decoded.vector_len()
    }

    /// The shape of a matrix instruction.
    pub fn shape(self) -> Option<Shape> {
        self.decoded.shape()
    }

    /// The predicate after `@`.
    pub fn guard(self) -> Option<Name<'m>> {
        match self.parts().0.get(0) {
            Some(Operand::Name(name)) => Some(name),
            _ => None,
        }
    }

    /// The operands, destinations first.
    pub fn operands(self) -> Operands<'m> {
        self.parts().1
    }

    /// The guard, as a list of none or one, and the operands.
    pub(crate) fn parts(self) -> (Operands<'m>, Operands<'m>) {
        let (guard, operands) = self.node.operands.of(&self.module.tree.operands).split_at(self.node.guarded.into());
        (Operands::new(self.module.text(), guard), Operands::new(self.module.text(), operands))
    }

    /// Whether the modifiers, and the number and shape of the operands, match a row of the instruction table.
    pub fn fits_table(self) -> bool {
        self.node.fits_table
    }

    /// The instruction's span, from the guard to the semicolon.
    pub fn span(self) -> Span {
        self.span
    }

    /// The line of the PTX text on which the instruction starts.
    pub fn line(self) -> u32 {
        self.module.line(self.span)
    }

    /// Its text, as written.
    pub fn text(self) -> &'m str {
        &self.module.text()[self.span]
    }
}

impl fmt::Display for Instruction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (guard, operands) = self.parts();
        if !guard.is_empty() {
            write!(f, "@{guard} ")?;
        }
        write!(f, "{}{}{operands};", self.decoded, if operands.is_empty() { "" } else { " " })
    }
}

impl PartialEq for Instruction<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.mnemonic() == other.mnemonic() && self.parts() == other.parts()
    }
}

impl Eq for Instruction<'_> {}
