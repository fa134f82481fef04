//! Directives, other than the declarations of variables and functions.

use super::{Mode, Parser, Result, error};
use crate::diagnostic::{closest, quoted};
use crate::span::ArenaRange;
use crate::tree::node::{InlinedLoc, Node};
use crate::{Diagnostic, DiagnosticKind, Linkage, Position, Space, Span, Target, TokenKind, Version};

/// The words that start a statement, besides linkages and state spaces.
const DIRECTIVES: [&str; 10] =
    ["version", "target", "address_size", "file", "loc", "pragma", "section", "alias", "entry", "func"];

/// Every word that can start a directive or a declaration, without its dot.
pub(super) fn statement_words() -> impl Iterator<Item = &'static str> {
    let linkages = Linkage::ALL.iter().map(|linkage| linkage.name());
    DIRECTIVES.into_iter().chain(linkages).chain(Space::ALL.iter().map(|space| space.name()))
}

impl Parser<'_> {
    pub(super) fn directive(&mut self) -> Result<()> {
        let first = self.token.span;
        let word = self.dotted();
        if self.function.is_some() && matches!(word, "version" | "address_size" | "section") {
            return error(first, format!("`.{word}` cannot stand inside a function"));
        }
        let read = match word {
            "loc" => Self::loc,
            "pragma" => Self::pragma,
            "version" => Self::version,
            "target" => Self::target,
            "address_size" => Self::address_size,
            "file" => Self::file,
            "alias" => Self::alias,
            "section" => Self::section,
            "loc_intermediate" => |parser: &mut Self| parser.position().map(Node::IntermediateLoc),
            "nv_intermediate_source_section" => Self::intermediate_source,
            _ => return self.declaration(),
        };
        self.bump();
        let node = read(self)?;
        self.push(first, node);
        Ok(())
    }

    pub(super) fn unknown_directive<T>(&self) -> Result<T> {
        let span = self.token.span;
        let word = self.dotted();
        if matches!(word, "branchtargets" | "calltargets" | "callprototype") {
            return error(span, format!("`.{word}` needs a label"));
        }
        let help = closest(word, statement_words()).map(|word| format!("did you mean .{word}?"));
        let message = format!("unknown directive {}", quoted(self.current()));
        Err(self.unknown(Diagnostic::new(DiagnosticKind::Syntax, span, message).with_help(help)).into())
    }

    /// Parses the `.branchtargets`, `.calltargets` or `.callprototype` after `label:`. Without one, the label is a
    /// plain label.
    pub(super) fn labelled(&mut self, label: Span) -> Result<Node> {
        let families = self.dotted() == "branchtargets";
        let node = match self.dotted() {
            "branchtargets" => Node::BranchTargets,
            "calltargets" => Node::CallTargets,
            "callprototype" => return self.prototype(label),
            _ => return Ok(Node::Label(label)),
        };
        self.bump();
        let start = self.tree.names.len();
        self.tree.names.push(label);
        self.names(families)?;
        self.expect(b';')?;
        Ok(node(ArenaRange::since(start, &self.tree.names)))
    }

    fn names(&mut self, families: bool) -> Result<ArenaRange<Span>> {
        let start = self.tree.names.len();
        self.commas(|parser| {
            let name = parser.take(TokenKind::Name, "a name")?;
            if families && parser.eat(b'<') {
                parser.number()?;
                parser.expect(b'>')?;
            }
            parser.tree.names.push(name.to(parser.previous));
            Ok(())
        })?;
        Ok(ArenaRange::since(start, &self.tree.names))
    }

    /// The span between a string's quotes.
    pub(super) fn string(&mut self) -> Result<Span> {
        let Span { start, end } = self.take(TokenKind::String, "a string")?;
        Ok(Span { start: start + 1, end: end - 1 })
    }

    fn version(&mut self) -> Result<Node> {
        if self.tree.version.is_some() {
            return error(self.previous, "a module has only one `.version`");
        }
        let Some(version) = Version::parse(self.current()) else { return self.expected("a version such as 8.8") };
        self.bump();
        self.tree.version = Some(version);
        Ok(Node::Version(version))
    }

    fn target(&mut self) -> Result<Node> {
        let first = self.previous;
        let names = self.names(false)?;
        let target = names.of(&self.tree.names).iter().find_map(|&name| Target::parse(&self.text[name]));
        self.tree.target = self.tree.target.or(target);
        if self.tree.target.is_none() {
            return error(first.to(self.previous), "`.target` must name an architecture, such as sm_90");
        }
        Ok(Node::Target(names))
    }

    fn address_size(&mut self) -> Result<Node> {
        let bits = self.number()?;
        if !matches!(bits, 32 | 64) {
            return error(self.previous, "the address size must be 32 or 64");
        }
        if self.tree.address_size.replace(bits).is_some() {
            return error(self.previous, "a module has only one `.address_size`");
        }
        Ok(Node::AddressSize(bits))
    }

    fn file(&mut self) -> Result<Node> {
        let index = self.number()?;
        let name = self.string()?;
        // The modification time and the size.
        for _ in 0..2 {
            if self.eat(b',') {
                self.integer()?;
            }
        }
        Ok(Node::File(index, name))
    }

    fn alias(&mut self) -> Result<Node> {
        let first = self.previous;
        let names = self.names(false)?;
        if names.range().len() != 2 {
            return error(first.to(self.previous), "`.alias` takes two names: the alias and the function");
        }
        self.expect(b';')?;
        Ok(Node::Alias(names))
    }

    pub(super) fn pragma(&mut self) -> Result<Node> {
        let start = self.tree.names.len();
        self.commas(|parser| {
            let string = parser.string()?;
            parser.tree.names.push(string);
            Ok(())
        })?;
        self.expect(b';')?;
        Ok(Node::Pragma(ArenaRange::since(start, &self.tree.names)))
    }

    fn loc(&mut self) -> Result<Node> {
        if self.function.is_none() && self.mode == Mode::Module {
            return error(self.previous, "`.loc` cannot stand outside a function");
        }
        let position = self.position()?;
        if !self.eat(b',') {
            return Ok(Node::Loc(position));
        }
        self.keyword("function_name")?;
        let label =
            if self.token.kind == TokenKind::Dotted { self.bump() } else { self.take(TokenKind::Name, "a label")? };
        let offset = if self.eat(b'+') { self.integer()? } else { 0 };
        self.expect(b',')?;
        self.keyword("inlined_at")?;
        let inlined_at = self.position()?;
        self.tree.inlined.push(InlinedLoc { position, function_name: (label, offset), inlined_at });
        Ok(Node::InlinedLoc(self.tree.inlined.len() as u32 - 1))
    }

    fn intermediate_source(&mut self) -> Result<Node> {
        self.expect(b'{')?;
        while !self.eat(b'}') {
            for word in [".code_block", "{", ".ir_name", ":"] {
                self.keyword(word)?;
            }
            self.string()?;
            self.keyword(".sourceFileName")?;
            self.expect(b':')?;
            self.number()?;
            self.take(TokenKind::Verbatim, "`.source_begin`")?;
            self.expect(b'}')?;
        }
        Ok(Node::IntermediateSource)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { file: self.number()?, line: self.number()?, column: self.number()? })
    }

    fn keyword(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { self.expected(&format!("`{word}`")) }
    }
}
