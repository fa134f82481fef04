//! Declarations of variables, functions and call prototypes.

use super::directive::statement_words;
use super::{MAX_ARRAY_BYTES, MAX_NESTING, Parser, Result, error};
use crate::diagnostic::closest;
use crate::span::ArenaRange;
use crate::tree::node::{FunctionNode, Node, VariableNode};
use crate::{Diagnostic, DiagnosticKind, Directive, FunctionId, Linkage, Qualifier, Space, Span, TokenKind, Type};

/// The names that `.language` takes, with their codes.
const LANGUAGES: [(&str, u32); 9] = [
    ("unknown", 0),
    ("ptx", 3),
    ("nvvm", 4),
    ("cuda c++", 5),
    ("cuda c++ tile", 6),
    ("tile ir", 7),
    ("python-cutile", 8),
    ("fortran", 9),
    ("optix", 10),
];

impl Parser<'_> {
    pub(super) fn declaration(&mut self) -> Result<()> {
        let first = self.token.span;
        let linkage = Linkage::from_name(self.dotted()).unwrap_or(Linkage::Internal);
        if linkage != Linkage::Internal {
            self.bump();
        }
        match self.dotted() {
            "entry" | "func" => return self.function(first, linkage),
            "align" => {}
            word if Space::from_name(word).is_some() => {}
            _ if linkage == Linkage::Internal => return self.unknown_directive(),
            _ => return self.expected("`.entry`, `.func` or a state space"),
        }
        let start = self.tree.variables.len();
        let common = self.variable_type(linkage)?;
        self.commas(|parser| parser.declarator(common))?;
        self.expect(b';')?;
        self.push(first, Node::Variables(ArenaRange::since(start, &self.tree.variables)));
        Ok(())
    }

    /// Parses everything before a variable's name.
    fn variable_type(&mut self, linkage: Linkage) -> Result<VariableNode> {
        let mut space = None;
        let mut align_log2 = None;
        let mut vector_len = 1;
        let mut managed = false;
        let ty = loop {
            let word = self.dotted();
            if space.is_none()
                && let Some(found) = Space::from_name(word)
            {
                space = Some(found);
                self.bump();
            } else if let Some(ty) = Type::from_name(word) {
                break ty;
            } else if word == "align" {
                align_log2 = Some(self.alignment()?);
            } else if word == "attribute" {
                managed |= self.attributes()?;
            } else if let Some(len) = Qualifier::from_name(word).and_then(Qualifier::vector_len) {
                vector_len = len as u8;
                self.bump();
            } else {
                let similar = closest(word, Type::ALL.iter().map(|ty| ty.name()));
                let help = similar.map(|name| format!("did you mean .{name}?"));
                let what = if space.is_some() { "a type" } else { "a state space" };
                return self.expected(what).map_err(|diagnostic| diagnostic.with_help(help).into());
            }
        };
        let Some(space) = space else { return self.expected("a state space") };
        self.bump();
        // What a kernel's pointer parameter points to is only a hint.
        let is_pointer = self.eat_word(".ptr");
        if is_pointer && Space::from_name(self.dotted()).is_some() {
            self.bump();
        }
        if self.dotted() == "align" {
            let declared = self.alignment()?;
            align_log2 = if is_pointer { align_log2 } else { Some(declared) };
        }
        Ok(VariableNode {
            name: Span::default(),
            dimensions: ArenaRange::default(),
            range: None,
            initializer: None,
            align_log2,
            linkage,
            space,
            ty,
            vector_len,
            managed,
            hidden: false,
        })
    }

    fn alignment(&mut self) -> Result<u8> {
        self.bump();
        match self.number()? {
            bytes if bytes.is_power_of_two() => Ok(bytes.ilog2() as u8),
            _ => error(self.previous, "an alignment must be a power of two"),
        }
    }

    /// Reads `.attribute(...)` and says whether it holds `.managed`.
    fn attributes(&mut self) -> Result<bool> {
        self.bump();
        self.expect(b'(')?;
        let mut managed = false;
        self.commas(|parser| {
            if parser.eat_word(".managed") {
                managed = true;
                Ok(())
            } else if parser.eat_word(".unified") {
                parser.expect(b'(')?;
                parser.integer()?;
                parser.expect(b',')?;
                parser.integer()?;
                parser.expect(b')')
            } else {
                parser.expected("`.managed` or `.unified`")
            }
        })?;
        self.expect(b')')?;
        Ok(managed)
    }

    /// Parses a variable's name, and the range, dimensions and initialiser after it.
    fn declarator(&mut self, mut variable: VariableNode) -> Result<()> {
        variable.name = self.take(TokenKind::Name, "a name")?;
        if self.eat(b'<') {
            variable.range = Some(self.number()?);
            self.expect(b'>')?;
        }
        let start = self.tree.dimensions.len();
        let mut size = u64::from(variable.ty.bytes()) * u64::from(variable.vector_len);
        while self.eat(b'[') {
            let rank = self.tree.dimensions.len() - start;
            let length = if rank == 0 && self.at(b']') { 0 } else { self.integer()? as u64 };
            size = size.saturating_mul(length.max(1));
            if size > MAX_ARRAY_BYTES {
                return error(variable.name.to(self.previous), "the array is too large");
            }
            if rank == MAX_NESTING {
                return error(variable.name, format!("the array has more than {MAX_NESTING} dimensions"));
            }
            self.tree.dimensions.push(length);
            self.expect(b']')?;
        }
        variable.dimensions = ArenaRange::since(start, &self.tree.dimensions);
        if self.eat(b'=') {
            variable.initializer = Some(self.initializer(&variable)?);
        }
        self.tree.variables.push(variable);
        Ok(())
    }

    fn parameters(&mut self) -> Result<ArenaRange<VariableNode>> {
        let start = self.tree.variables.len();
        if self.eat(b'(') && !self.eat(b')') {
            self.commas(|parser| {
                let hidden = parser.eat_word(".hidden");
                let variable = parser.variable_type(Linkage::Internal)?;
                parser.declarator(VariableNode { hidden, ..variable })
            })?;
            self.expect(b')')?;
        }
        Ok(ArenaRange::since(start, &self.tree.variables))
    }

    /// Parses everything between `.entry`, `.func` or `.callprototype` and the body or semicolon.
    fn signature(&mut self, first: Span, linkage: Linkage, is_entry: bool) -> Result<FunctionNode> {
        if self.dotted() == "attribute" {
            self.attributes()?;
        }
        let returns = if is_entry { ArenaRange::default() } else { self.parameters()? };
        let name = self.take(TokenKind::Name, "the function's name")?;
        let params = self.parameters()?;
        let mut directives = Vec::new();
        loop {
            if self.eat_word(".pragma") {
                self.pragma()?;
                continue;
            }
            let Some(directive) = Directive::from_name(self.dotted()) else { break };
            let word = self.bump();
            let mut values = Vec::new();
            if directive == Directive::Language {
                self.commas(|parser| parser.language().map(|code| values.push(code)))?;
            } else if self.token.kind == TokenKind::Number {
                self.commas(|parser| parser.number().map(|value| values.push(value)))?;
            }
            directives.push((directive, word.to(self.previous), values));
        }
        let span = first.to(self.previous);
        Ok(FunctionNode { span, name, linkage, is_entry, returns, params, directives, body: None })
    }

    fn language(&mut self) -> Result<u32> {
        if self.token.kind == TokenKind::Number {
            return self.number();
        }
        let name = self.string()?;
        match LANGUAGES.iter().find(|(known, _)| known.eq_ignore_ascii_case(&self.text[name])) {
            Some(&(_, code)) => Ok(code),
            None => {
                let unknown = self.unknown(Diagnostic::new(DiagnosticKind::Semantic, name, "unknown language"));
                self.tree.diagnostics.push(unknown);
                Ok(0)
            }
        }
    }

    fn add_function(&mut self, function: FunctionNode) -> FunctionId {
        self.tree.functions.push(FunctionNode { span: function.span.to(self.previous), ..function });
        FunctionId(self.tree.functions.len() as u32 - 1)
    }

    fn function(&mut self, first: Span, linkage: Linkage) -> Result<()> {
        let is_entry = self.dotted() == "entry";
        self.bump();
        let mut function = self.signature(first, linkage, is_entry)?;
        if self.at(b'{') {
            if self.function.is_some() {
                return error(function.name, "a function cannot be defined inside another; is a `}` missing?");
            }
            let open = self.bump();
            function.body = Some((open, ArenaRange::default()));
            self.function = Some((self.tree.statements.len(), self.blocks.len()));
            self.blocks.push(open);
        } else if !self.eat(b';') && (is_entry || !self.at_module_statement()) {
            let similar = closest(self.dotted(), Directive::ALL.iter().map(|directive| directive.name()));
            let help = similar.map(|name| format!("did you mean .{name}?"));
            return self.expected("`{` or `;`").map_err(|diagnostic| diagnostic.with_help(help).into());
        }
        let id = self.add_function(function);
        self.push(first, Node::Function(id));
        Ok(())
    }

    /// Whether the module's next statement, or its end, comes here. A device function's prototype then needs no `;`.
    fn at_module_statement(&self) -> bool {
        let starts_statement = statement_words().any(|word| word == self.dotted());
        self.function.is_none() && (starts_statement || matches!(self.token.kind, TokenKind::End | TokenKind::Verbatim))
    }

    pub(super) fn prototype(&mut self, label: Span) -> Result<Node> {
        self.bump();
        let signature = self.signature(label, Linkage::Internal, false)?;
        self.expect(b';')?;
        Ok(Node::CallPrototype(self.add_function(FunctionNode { name: label, ..signature })))
    }
}
