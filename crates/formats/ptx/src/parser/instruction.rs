//! Instructions, their operands, and labels.

use std::borrow::Cow;

use super::expression::Value;
use super::{Parser, Result, error};
use crate::diagnostic::MAX_SUGGESTIONS;
use crate::isa::Mnemonic;
use crate::span::ArenaRange;
use crate::tree::node::{InstructionNode, Node, OperandKind, OperandNode, Sign};
use crate::{Diagnostic, DiagnosticKind, Lexer, Opcode, Operands, Span, TokenKind};

impl<'s> Parser<'s> {
    #[inline]
    pub(super) fn instruction_or_label(&mut self) -> Result<Node> {
        let start = self.tree.operands.len();
        let guarded = self.eat(b'@');
        if guarded {
            let sign = if self.eat(b'!') { Sign::Not } else { Sign::Plain };
            let name = self.take(TokenKind::Name, "a predicate")?;
            self.leaf(name, OperandKind::Name { sign, suffix: Span::default() });
        }
        if self.token.kind != TokenKind::Name {
            return self.expected("an instruction");
        }
        let word = self.token.span;
        self.token.span.end = self.lexer.skip_qualifiers();
        let first = self.bump();
        if first == word && !guarded && self.eat(b':') {
            return self.labelled(first);
        }
        let index = self.mnemonic(first)?;
        let span = first.to(self.previous);
        let opcode = self.tree.mnemonics[index as usize].opcode;
        let parsed = self.operands(opcode == Opcode::Call);
        let mnemonic = &self.tree.mnemonics[index as usize];
        let mut fits_table = false;
        let explain = self.tree.diagnostics.len() < MAX_SUGGESTIONS;
        if opcode == Opcode::Unknown {
            let unknown = self.unknown(mnemonic.unknown_opcode(first, explain));
            if parsed.is_err() {
                return Err(Diagnostic { kind: DiagnosticKind::Syntax, ..unknown }.into());
            }
            self.tree.diagnostics.push(unknown);
        } else {
            parsed?;
            let operands = Operands::new(self.text, &self.tree.operands[start + usize::from(guarded)..]);
            fits_table = mnemonic.forms_for(operands).next().is_some();
            if !fits_table {
                self.tree.diagnostics.push(mnemonic.mismatch(self.text, span, operands, explain));
            }
        }
        let operands = ArenaRange::since(start, &self.tree.operands);
        Ok(Node::Instruction(InstructionNode { mnemonic: index, operands, guarded, fits_table }))
    }

    /// Parses any qualifiers that white space separates from `first`, and returns the index of the whole mnemonic. Each
    /// distinct mnemonic is decoded once.
    #[inline]
    fn mnemonic(&mut self, first: Span) -> Result<u32> {
        let mut text = Cow::Borrowed(&self.text[first]);
        while self.token.kind == TokenKind::Dotted {
            text.to_mut().push_str(self.current());
            self.bump();
        }
        if let Some(&index) = self.mnemonics.get(&text) {
            return Ok(index);
        }
        // The lexer skipped over `first` without checking that it is made of dotted words.
        if let Some(stray) = Lexer::within(self.text, first).skip(1).find(|token| token.kind != TokenKind::Dotted) {
            return error(stray.span, "expected a qualifier");
        }
        let index = self.tree.mnemonics.len() as u32;
        self.tree.mnemonics.push(Mnemonic::decode(&text));
        self.mnemonics.insert(text, index);
        Ok(index)
    }

    #[inline]
    fn operands(&mut self, is_call: bool) -> Result<()> {
        if !self.at(b';') {
            self.commas(|parser| parser.operand(is_call))?;
        }
        if self.eat(b';') { Ok(()) } else { self.expected("`,` or `;`") }
    }

    #[inline]
    fn operand(&mut self, is_call: bool) -> Result<()> {
        let start = self.tree.operands.len();
        let first = self.token.span;
        match self.token.kind {
            TokenKind::Punct(b'[') => return self.address(),
            TokenKind::Punct(b'(') if is_call => return self.list(b')', OperandKind::List),
            TokenKind::Punct(b'{') => self.list(b'}', OperandKind::Vector)?,
            _ => self.scalar()?,
        }
        if self.eat(b'|') {
            self.scalar()?;
            self.wrap(start, first, OperandKind::Pair);
        }
        Ok(())
    }

    fn list(&mut self, close: u8, kind: fn(u32) -> OperandKind) -> Result<()> {
        let start = self.tree.operands.len();
        let first = self.bump();
        if close == b'}' || !self.at(close) {
            self.commas(Self::scalar)?;
        }
        self.expect(close)?;
        self.wrap(start, first, kind);
        Ok(())
    }

    fn address(&mut self) -> Result<()> {
        let start = self.tree.operands.len();
        let first = self.bump();
        self.base_and_offset()?;
        if self.at(b',') {
            if self.tree.operands.len() == start + 2 {
                self.wrap(start, self.tree.operands[start].span, |_| OperandKind::Sum);
            }
            self.bump();
            self.commas(
                |parser| if parser.at(b'{') { parser.list(b'}', OperandKind::Vector) } else { parser.scalar() },
            )?;
            self.expect(b']')?;
            self.wrap(start, first, OperandKind::Indexed);
            return Ok(());
        }
        self.expect(b']')?;
        let unified = self.token.kind == TokenKind::Dotted && self.eat_word(".unified");
        self.wrap(start, first, |nodes| OperandKind::Address { nodes, unified });
        Ok(())
    }

    fn base_and_offset(&mut self) -> Result<()> {
        if self.at_name() {
            let base = self.bump();
            self.leaf(base, OperandKind::Name { sign: Sign::Plain, suffix: Span::default() });
            if self.at(b'-') {
                let help = "a negative offset is written `+-`".to_owned();
                return self.expected("`+` or `]`").map_err(|diagnostic| diagnostic.with_help(help).into());
            }
            if !self.eat(b'+') {
                return Ok(());
            }
        }
        self.offset()
    }

    fn offset(&mut self) -> Result<()> {
        let first = self.token.span;
        let value = self.integer()?;
        self.leaf(first.to(self.previous), OperandKind::Int(value.to_le_bytes()));
        Ok(())
    }

    #[inline]
    fn scalar(&mut self) -> Result<()> {
        let first = self.token.span;
        match self.token.kind {
            TokenKind::Name if self.at_name() => return self.name(Sign::Plain),
            TokenKind::Punct(sign @ (b'!' | b'-')) => {
                self.bump();
                if self.at_name() {
                    return self.name(if sign == b'!' { Sign::Not } else { Sign::Minus });
                }
                self.seek(first.start);
            }
            TokenKind::Name | TokenKind::Number | TokenKind::Punct(b'(' | b'+' | b'~') => {}
            _ => return self.expected("an operand"),
        }
        let kind = match self.constant()? {
            Value::Signed(value) => OperandKind::Int(value.to_le_bytes()),
            Value::Unsigned(value) => OperandKind::Int(value.to_le_bytes()),
            Value::F32(bits) => OperandKind::F32(bits),
            Value::F64(value) => OperandKind::F64(value.to_le_bytes()),
        };
        self.leaf(first.to(self.previous), kind);
        Ok(())
    }

    #[inline]
    fn name(&mut self, sign: Sign) -> Result<()> {
        let start = self.tree.operands.len();
        let name = self.bump();
        if sign == Sign::Plain && &self.text.as_bytes()[name.range()] == b"_" {
            self.leaf(name, OperandKind::Sink);
            return Ok(());
        }
        let has_suffix = self.token.kind == TokenKind::Dotted && !self.on_new_line();
        let suffix = if has_suffix { self.bump() } else { Span::default() };
        self.leaf(name, OperandKind::Name { sign, suffix });
        if sign == Sign::Plain && !has_suffix {
            if self.eat(b'+') {
                self.offset()?;
                self.wrap(start, name, |_| OperandKind::Sum);
            } else if self.eat(b'[') {
                self.base_and_offset()?;
                self.expect(b']')?;
                self.wrap(start, name, OperandKind::Element);
            }
        }
        Ok(())
    }

    /// Whether the current token is a name other than `WARP_SZ`, which is a constant.
    #[inline]
    pub(super) fn at_name(&self) -> bool {
        self.token.kind == TokenKind::Name && &self.text.as_bytes()[self.token.span.range()] != b"WARP_SZ"
    }

    #[inline]
    fn leaf(&mut self, span: Span, kind: OperandKind) {
        self.tree.operands.push(OperandNode { span, kind });
    }

    /// Inserts a compound operand node whose parts are the nodes from `start` on.
    fn wrap(&mut self, start: usize, first: Span, kind: impl FnOnce(u32) -> OperandKind) {
        let kind = kind((self.tree.operands.len() - start) as u32);
        self.tree.operands.insert(start, OperandNode { span: first.to(self.previous), kind });
    }
}
