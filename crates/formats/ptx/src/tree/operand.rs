//! Operands. Each is stored as a node followed by the nodes of its parts.

use std::fmt;

use crate::{Lexer, Span, TokenKind};

#[derive(Clone, Copy)]
pub(crate) struct OperandNode {
    /// For a name, only the identifier.
    pub span: Span,
    pub kind: OperandKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
    Plain,
    Not,
    Minus,
}

/// Compound operands hold the number of nodes that belong to them. Values are byte arrays to keep nodes small.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OperandKind {
    Name {
        sign: Sign,
        suffix: Span,
    },
    Int([u8; 8]),
    F32(u32),
    F64([u8; 8]),
    Sink,
    /// A name and an integer.
    Sum,
    /// A name, an integer, or both.
    Address {
        nodes: u32,
        unified: bool,
    },
    /// An array element: the array's name, then a name, an integer, or both.
    Element(u32),
    Indexed(u32),
    Vector(u32),
    Pair(u32),
    List(u32),
}

impl OperandKind {
    #[inline]
    fn parts(self) -> usize {
        match self {
            Self::Name { .. } | Self::Int(_) | Self::F32(_) | Self::F64(_) | Self::Sink => 0,
            Self::Sum => 2,
            Self::Address { nodes, .. }
            | Self::Element(nodes)
            | Self::Indexed(nodes)
            | Self::Vector(nodes)
            | Self::Pair(nodes)
            | Self::List(nodes) => nodes as usize,
        }
    }
}

/// An operand of an instruction. Constant expressions are already evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand<'m> {
    /// A register, special register, variable, function or label.
    Name(Name<'m>),
    /// An integer.
    Int(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal, which an instruction rounds to its own type.
    F64(u64),
    /// `[base+offset]`
    Address(Address<'m>),
    /// `array[index+offset]`
    Element(Element<'m>),
    /// A texture, surface or tensor map with coordinates: `[image, {x, y}]` or `[image, sampler, {x, y}]`.
    Indexed(Operands<'m>),
    /// `{a, b}`
    Vector(Operands<'m>),
    /// Two results, `d|p`.
    Pair(Operands<'m>),
    /// A call's arguments or results, `(a, b)`.
    List(Operands<'m>),
    /// `_`, which discards a result.
    Sink,
}

/// A name used as an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'m> {
    /// The identifier, such as `%tid`.
    pub text: &'m str,
    /// Whether the name is preceded by `!`, or by `-` in `vmad`.
    pub negated: bool,
    /// A vector component or a video selector, without the dot.
    pub suffix: Option<&'m str>,
    /// The constant in `name+4`.
    pub offset: i64,
}

impl Name<'_> {
    /// The index of the vector component that the suffix selects: `.x` or `.r` is 0, and so on.
    pub fn component(&self) -> Option<usize> {
        let suffix = self.suffix?;
        ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&letter| letter == suffix).map(|index| index % 4)
    }
}

/// A memory address in brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<'m> {
    /// A register or variable. Without one the offset is an absolute address.
    pub base: Option<&'m str>,
    /// The offset in bytes.
    pub offset: i64,
    /// Whether `.unified` follows the brackets.
    pub unified: bool,
}

/// An element of an array variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element<'m> {
    /// The variable.
    pub array: &'m str,
    /// A register that holds the index.
    pub index: Option<&'m str>,
    /// What is added to the index, in elements.
    pub offset: i64,
}

/// A sequence of operands. Displaying it separates them with commas.
#[derive(Clone, Copy)]
pub struct Operands<'m> {
    text: &'m str,
    pub(crate) nodes: &'m [OperandNode],
}

impl<'m> Operands<'m> {
    pub(crate) fn new(text: &'m str, nodes: &'m [OperandNode]) -> Self {
        Self { text, nodes }
    }

    /// The number of operands.
    pub fn len(self) -> usize {
        self.raw().count()
    }

    /// Whether there are no operands.
    pub fn is_empty(self) -> bool {
        self.nodes.is_empty()
    }

    /// The operand at `index`.
    pub fn get(self, index: usize) -> Option<Operand<'m>> {
        self.raw().nth(index).map(RawOperand::operand)
    }

    /// The operand at `index`.
    ///
    /// # Panics
    /// # Panics
    ///
    /// If `index` is out of range. So do [`span`](Self::span) and [`text`](Self::text).
    pub fn at(self, index: usize) -> Operand<'m> {
        self.get(index).expect("the operand index is in range")
    }

    /// Where the operand at `index` is. For a plain name this leaves out any `!` and suffix.
    pub fn span(self, index: usize) -> Span {
        self.raw().nth(index).expect("the operand index is in range").node.span
    }

    /// The text of [`span`](Self::span).
    pub fn text(self, index: usize) -> &'m str {
        &self.text[self.span(index)]
    }

    /// The operands in order.
    pub fn iter(self) -> OperandIter<'m> {
        OperandIter(self)
    }

    #[inline]
    pub(crate) fn raw(mut self) -> impl Iterator<Item = RawOperand<'m>> + Clone {
        std::iter::from_fn(move || self.pop())
    }

    #[inline]
    fn pop(&mut self) -> Option<RawOperand<'m>> {
        let (node, rest) = self.nodes.split_first()?;
        let (parts, rest) = rest.split_at(node.kind.parts());
        self.nodes = rest;
        Some(RawOperand { node, parts: Self::new(self.text, parts) })
    }

    fn write(self, f: &mut fmt::Formatter<'_>, open: &str, separator: &str, close: &str) -> fmt::Result {
        f.write_str(open)?;
        for (index, operand) in self.raw().enumerate() {
            f.write_str(if index == 0 { "" } else { separator })?;
            fmt::Display::fmt(&operand, f)?;
        }
        f.write_str(close)
    }
}

impl fmt::Display for Operands<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, "", ", ", "")
    }
}

impl fmt::Debug for Operands<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}

impl PartialEq for Operands<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(*other)
    }
}

impl Eq for Operands<'_> {}

impl<'m> IntoIterator for Operands<'m> {
    type Item = Operand<'m>;
    type IntoIter = OperandIter<'m>;

    fn into_iter(self) -> OperandIter<'m> {
        self.iter()
    }
}

/// An iterator over [`Operands`].
#[derive(Clone, Debug)]
pub struct OperandIter<'m>(Operands<'m>);

impl<'m> Iterator for OperandIter<'m> {
    type Item = Operand<'m>;

    fn next(&mut self) -> Option<Operand<'m>> {
        self.0.pop().map(RawOperand::operand)
    }
}

/// An operand as it is stored, which unlike [`Operand`] knows where it is and how it was spelled.
#[derive(Clone, Copy)]
pub(crate) struct RawOperand<'m> {
    pub node: &'m OperandNode,
    pub parts: Operands<'m>,
}

impl<'m> RawOperand<'m> {
    pub fn text(self) -> &'m str {
        &self.parts.text[self.node.span]
    }

    pub fn operand(self) -> Operand<'m> {
        let Self { node, parts } = self;
        let text = parts.text;
        let base_and_offset = |nodes: &[OperandNode]| {
            nodes.iter().fold((None, 0), |(base, offset), node| match node.kind {
                OperandKind::Int(value) => (base, i64::from_le_bytes(value)),
                _ => (Some(&text[node.span]), offset),
            })
        };
        let name = |node: &OperandNode, offset| match node.kind {
            OperandKind::Name { sign, suffix } => {
                let suffix = text[suffix].strip_prefix('.');
                Name { text: &text[node.span], negated: sign != Sign::Plain, suffix, offset }
            }
            _ => unreachable!("the parser starts a sum with a name"),
        };
        match node.kind {
            OperandKind::Name { .. } => Operand::Name(name(node, 0)),
            OperandKind::Sum => Operand::Name(name(&parts.nodes[0], base_and_offset(parts.nodes).1)),
            OperandKind::Int(value) => Operand::Int(i64::from_le_bytes(value)),
            OperandKind::F32(bits) => Operand::F32(bits),
            OperandKind::F64(bits) => Operand::F64(u64::from_le_bytes(bits)),
            OperandKind::Sink => Operand::Sink,
            OperandKind::Address { unified, .. } => {
                let (base, offset) = base_and_offset(parts.nodes);
                Operand::Address(Address { base, offset, unified })
            }
            OperandKind::Element(_) => {
                let (index, offset) = base_and_offset(&parts.nodes[1..]);
                Operand::Element(Element { array: &text[parts.nodes[0].span], index, offset })
            }
            OperandKind::Indexed(_) => Operand::Indexed(parts),
            OperandKind::Vector(_) => Operand::Vector(parts),
            OperandKind::Pair(_) => Operand::Pair(parts),
            OperandKind::List(_) => Operand::List(parts),
        }
    }
}

impl fmt::Display for RawOperand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, parts } = *self;
        let text = parts.text;
        match node.kind {
            OperandKind::Name { sign, suffix } => {
                let sign = match sign {
                    Sign::Plain => "",
                    Sign::Not => "!",
                    Sign::Minus => "-",
                };
                write!(f, "{sign}{}{}", self.text(), &text[suffix])
            }
            // A constant keeps its spelling. `%` needs spaces, or it would start a name.
            OperandKind::Int(_) | OperandKind::F32(_) | OperandKind::F64(_) => Lexer::within(text, node.span)
                .try_for_each(|token| match token.kind {
                    TokenKind::Comment => Ok(()),
                    TokenKind::Punct(b'%') => f.write_str(" % "),
                    _ => f.write_str(&text[token.span]),
                }),
            OperandKind::Sink => f.write_str("_"),
            OperandKind::Sum => parts.write(f, "", "+", ""),
            OperandKind::Address { unified, .. } => parts.write(f, "[", "+", if unified { "].unified" } else { "]" }),
            OperandKind::Element(_) => {
                f.write_str(&text[parts.nodes[0].span])?;
                Operands::new(text, &parts.nodes[1..]).write(f, "[", "+", "]")
            }
            OperandKind::Indexed(_) => parts.write(f, "[", ", ", "]"),
            OperandKind::Vector(_) => parts.write(f, "{", ", ", "}"),
            OperandKind::Pair(_) => parts.write(f, "", "|", ""),
            OperandKind::List(_) => parts.write(f, "(", ", ", ")"),
        }
    }
}
