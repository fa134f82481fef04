//! Initialisers and the contents of sections.

use super::expression::Value;
use super::{MAX_ARRAY_BYTES, Parser, Result, error};
use crate::tree::node::{DataNode, Node, RelocationNode, VariableNode};
use crate::{Diagnostic, DiagnosticKind, Severity, Span, TokenKind, Type, TypeKind};

/// One dimension of the array or vector being initialised.
struct Level {
    /// The number of elements, or 0 if the initialiser decides.
    length: u64,
    /// The size of an element, in bytes.
    stride: u64,
    /// The index of the element being parsed.
    index: u64,
}

impl Parser<'_> {
    /// Reads what follows `=`, and returns its index among the module's data.
    pub(super) fn initializer(&mut self, variable: &VariableNode) -> Result<u32> {
        let mut data = DataNode::default();
        if variable.ty.kind() == TypeKind::Opaque {
            self.opaque_fields()?;
            return Ok(self.add_data(data));
        }
        let vector = Some(u64::from(variable.vector_len)).filter(|&length| length > 1);
        let lengths = variable.dimensions.of(&self.tree.dimensions).iter().copied().chain(vector);
        let mut levels: Vec<_> = lengths.map(|length| Level { length, stride: 0, index: 0 }).collect();
        let mut stride = u64::from(variable.ty.bytes());
        for level in levels.iter_mut().rev() {
            level.stride = stride;
            stride *= level.length;
        }
        let mut depth = 0;
        let mut offset = 0_u64;
        loop {
            let mut is_empty = false;
            while depth < levels.len() && !is_empty {
                self.expect(b'{')?;
                levels[depth].index = 0;
                depth += 1;
                is_empty = self.at(b'}');
            }
            if !is_empty {
                self.element(&mut data, offset, variable.ty)?;
            }
            while depth > 0 && !self.eat(b',') {
                self.expect(b'}')?;
                depth -= 1;
                offset -= levels[depth].index * levels[depth].stride;
            }
            let Some(level) = levels[..depth].last_mut() else { break };
            level.index += 1;
            offset += level.stride;
            if level.index == level.length || offset > MAX_ARRAY_BYTES {
                return error(self.token.span, "the initialiser has more elements than the variable");
            }
        }
        if let Some(outer @ 0) = self.tree.dimensions[variable.dimensions.range()].first_mut() {
            *outer = levels[0].index + u64::from(!data.bytes.is_empty());
        }
        Ok(self.add_data(data))
    }

    fn add_data(&mut self, mut data: DataNode) -> u32 {
        data.bytes.shrink_to_fit();
        data.chunks.shrink_to_fit();
        data.relocations.shrink_to_fit();
        self.tree.data.push(data);
        self.tree.data.len() as u32 - 1
    }

    /// Parses the `{ name = value, ... }` of a texture, sampler or surface.
    fn opaque_fields(&mut self) -> Result<()> {
        self.expect(b'{')?;
        self.commas(|parser| {
            parser.take(TokenKind::Name, "a field")?;
            parser.expect(b'=')?;
            if parser.at_name() {
                parser.take(TokenKind::Name, "a value").map(drop)
            } else {
                parser.integer().map(drop)
            }
        })?;
        self.expect(b'}')
    }

    #[inline]
    fn element(&mut self, data: &mut DataNode, offset: u64, ty: Type) -> Result<()> {
        let first = self.token.span;
        let size = ty.bytes() as u8;
        let mut relocation = None;
        let mut bits = 0;
        if self.at_name() {
            relocation = Some(self.symbol_address()?);
        } else {
            let value = self.constant()?;
            if self.eat(b'(') {
                let is_mask = |byte: &u8| value.integer() == Some(0xff << (8 * byte));
                let Some(byte) = (0..8).find(is_mask) else { return error(first, "a mask must select one whole byte") };
                if self.at_name() {
                    relocation = Some(RelocationNode { byte: Some(byte), ..self.symbol_address()? });
                } else {
                    bits = i128::from(self.integer()? >> (8 * byte) & 0xff);
                }
                self.expect(b')')?;
            } else if let Some(converted) = convert(value, ty) {
                bits = converted;
            } else {
                return error(first.to(self.previous), format!("this constant cannot initialise a {ty}"));
            }
        }
        data.relocations.extend(relocation.map(|relocation| RelocationNode { offset, size, ..relocation }));
        data.write(offset, bits, size);
        Ok(())
    }

    /// Parses `name` or `generic(name)`, with an optional offset.
    fn symbol_address(&mut self) -> Result<RelocationNode> {
        let mut symbol = self.bump();
        let generic = &self.text[symbol] == "generic" && self.eat(b'(');
        if generic {
            symbol = self.take(TokenKind::Name, "a variable")?;
            self.expect(b')')?;
        }
        let addend = if self.eat(b'+') { self.integer()? } else { 0 };
        Ok(RelocationNode { symbol, generic, addend, ..Default::default() })
    }

    pub(super) fn section(&mut self) -> Result<Node> {
        let name = self.section_symbol()?;
        self.expect(b'{')?;
        let mut data = DataNode::default();
        while !self.eat(b'}') {
            let size = match self.dotted() {
                "b8" => 1,
                "b16" => 2,
                "b32" => 4,
                "b64" => 8,
                _ if self.token.kind == TokenKind::Name => {
                    data.labels.push((self.bump(), data.end()));
                    self.expect(b':')?;
                    continue;
                }
                _ => return error(self.token.span, self.unexpected("`.b8`, `.b16`, `.b32`, `.b64`, a label or `}`")),
            };
            self.bump();
            self.commas(|parser| parser.section_value(&mut data, size))?;
        }
        Ok(Node::Section(name, self.add_data(data)))
    }

    #[inline]
    fn section_value(&mut self, data: &mut DataNode, size: u8) -> Result<()> {
        let offset = data.end();
        let mut value = 0;
        if matches!(self.token.kind, TokenKind::Name | TokenKind::Dotted) {
            let symbol = self.bump();
            let minus = if self.eat(b'-') { self.section_symbol()? } else { Span::default() };
            let addend = if self.eat(b'+') { self.integer()? } else { 0 };
            data.relocations.push(RelocationNode { offset, size, symbol, minus, addend, ..Default::default() });
        } else {
            let first = self.token.span;
            value = self.integer()?;
            // ptxas keeps only the low 32 bits of anything narrower than `.b64`.
            let kept = if value < 0 { value } else { value & 0xffff_ffff };
            let bits = 8 * u32::from(size);
            if size < 8 && !(-1 << (bits - 1)..1 << bits).contains(&kept) {
                let message = format!("{value} does not fit in {bits} bits");
                let overflow = Diagnostic::new(DiagnosticKind::Syntax, first.to(self.previous), message);
                // The manual's own example has `.b16 -65535`.
                if kept.unsigned_abs() >> bits != 0 {
                    return Err(overflow.into());
                }
                let help = "its low bits are kept here, but ptxas 13.2 refuses it".to_owned();
                self.tree.diagnostics.push(Diagnostic { severity: Severity::Warning, ..overflow.with_help(help) });
            }
        }
        data.write(offset, value.into(), size);
        Ok(())
    }

    fn section_symbol(&mut self) -> Result<Span> {
        if self.token.kind == TokenKind::Dotted { Ok(self.bump()) } else { self.take(TokenKind::Name, "a name") }
    }
}

/// The bits of `value` as an element of type `ty`.
#[inline]
fn convert(value: Value, ty: Type) -> Option<i128> {
    Some(match (value, ty) {
        (Value::F32(bits), Type::F32 | Type::B32) => bits.into(),
        (Value::F32(bits), Type::F64 | Type::B64) => f64::from(f32::from_bits(bits)).to_bits().into(),
        (Value::F64(value), Type::F32 | Type::B32) => (value as f32).to_bits().into(),
        (Value::F64(value), Type::F64 | Type::B64) => value.to_bits().into(),
        _ if matches!(ty.kind(), TypeKind::Float | TypeKind::Pred) => return None,
        (Value::Signed(value), _) => value.into(),
        (Value::Unsigned(value), _) => value.into(),
        _ => return None,
    })
}
