//! The parser. It reads each token once, never recurses on the input, and resumes at the next statement after an error.

mod data;
mod declaration;
mod directive;
mod expression;
mod instruction;

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::diagnostic::{self, quoted};
use crate::span::ArenaRange;
use crate::tree::Tree;
use crate::tree::node::{Node, StatementNode};
use crate::{Diagnostic, DiagnosticKind, Lexer, Severity, Span, Token, TokenKind, Version};

/// The deepest nesting of blocks, of an initialiser's braces or of an expression. Deeper is an error.
pub const MAX_NESTING: usize = 2048;

/// The longest text that is parsed. Longer is an error.
pub const MAX_TEXT_BYTES: usize = 1 << 31;

/// The number of diagnostics after which parsing or checking gives up.
pub const MAX_DIAGNOSTICS: usize = 100_000;

/// More than any GPU can address, and small enough that offsets cannot overflow.
const MAX_ARRAY_BYTES: u64 = 1 << 48;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Module,
    Fragment,
}

/// The diagnostic is boxed so that a result fits in registers.
type Result<T> = std::result::Result<T, Box<Diagnostic>>;

fn error<T>(span: Span, message: impl Into<String>) -> Result<T> {
    Err(Box::new(Diagnostic::new(DiagnosticKind::Syntax, span, message)))
}

struct Parser<'s> {
    text: &'s str,
    lexer: Lexer<'s>,
    /// The next token to be consumed.
    token: Token,
    /// The span of the token that was consumed last.
    previous: Span,
    mode: Mode,
    tree: Tree,
    mnemonics: FxHashMap<Cow<'s, str>, u32>,
    /// The braces that are open.
    blocks: Vec<Span>,
    /// The index of the statement of the function being parsed, and the number of open braces around the function.
    function: Option<(usize, usize)>,
}

pub(crate) fn parse(text: &str, mode: Mode) -> Tree {
    let too_long = text.len() > MAX_TEXT_BYTES;
    let mut lexer = Lexer::new(if too_long { "" } else { text });
    let mut parser = Parser {
        text,
        token: lexer.significant(),
        lexer,
        previous: Span::default(),
        mode,
        tree: Tree { mode, ..Tree::default() },
        mnemonics: FxHashMap::default(),
        blocks: Vec::new(),
        function: None,
    };
    let outcome = if too_long { error(Span::default(), "the text is longer than 2 GiB") } else { parser.module() };
    if let Err(fatal) = outcome {
        parser.tree.diagnostics.push(*fatal);
    }
    parser.end_function();
    diagnostic::locate(&mut parser.tree.diagnostics, text);
    parser.tree
}

/// The first `//` comment that runs on past a lone CR, into text that an editor shows on a line of its own.
/// Only LF ends such a comment, here as in ptxas.
fn hidden_by_carriage_return(text: &str) -> Option<Span> {
    memchr::memchr_iter(b'\r', text.as_bytes()).find(|&at| text.as_bytes().get(at + 1) != Some(&b'\n'))?;
    let is_code = |line: &str| !line.trim().is_empty() && !line.trim().starts_with("//");
    let comments = Lexer::new(text).filter(|token| token.kind == TokenKind::Comment).map(|token| token.span);
    comments.filter(|&span| !text[span].starts_with("/*")).find(|&span| text[span].split('\r').skip(1).any(is_code))
}

impl<'s> Parser<'s> {
    /// Reads every statement. An error is returned only if it ends the parse.
    fn module(&mut self) -> Result<()> {
        if let Some(comment) = hidden_by_carriage_return(self.text) {
            return error(comment, "a line ends in CR alone, which does not end this comment; save with LF or CRLF");
        }
        if self.mode == Mode::Module && self.current() != ".version" {
            let missing = self.expected::<()>("`.version`, which starts a PTX module").unwrap_err();
            self.tree.diagnostics.push(*missing);
            self.mode = Mode::Fragment;
        }
        while self.token.kind != TokenKind::End {
            let first = self.token.span;
            if let Err(diagnostic) = self.statement() {
                self.tree.diagnostics.push(*diagnostic);
                self.recover(first);
                self.push(first, Node::Unknown);
            }
            if self.blocks.len() > MAX_NESTING {
                return error(first, format!("blocks are nested more than {MAX_NESTING} deep"));
            }
            if self.tree.diagnostics.len() >= MAX_DIAGNOSTICS {
                return error(self.previous, "too many errors; the rest of the text was not read");
            }
        }
        match self.blocks.last() {
            Some(&open) => error(open, "this `{` is never closed"),
            None if self.mode == Mode::Module && self.tree.target.is_none() && self.tree.diagnostics.is_empty() => {
                error(self.tree.statements[0].span, "`.version` must be followed by `.target`")
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn statement(&mut self) -> Result<()> {
        let first = self.token.span;
        let node = match self.token.kind {
            TokenKind::Name | TokenKind::Punct(b'@') => {
                self.require_function()?;
                self.instruction_or_label()?
            }
            TokenKind::Dotted => return self.directive(),
            TokenKind::Verbatim if self.current().starts_with('@') => {
                self.bump();
                Node::Dwarf
            }
            TokenKind::Punct(b'{') => {
                self.require_function()?;
                let open = self.bump();
                self.blocks.push(open);
                Node::Open
            }
            TokenKind::Punct(b'}') if !self.blocks.is_empty() => {
                self.bump();
                self.blocks.pop();
                if self.function.is_some_and(|(_, depth)| depth == self.blocks.len()) {
                    self.end_function();
                    return Ok(());
                }
                Node::Close
            }
            _ => return error(first, self.unexpected("a statement")),
        };
        self.push(first, node);
        Ok(())
    }

    #[inline]
    fn push(&mut self, first: Span, node: Node) {
        self.tree.statements.push(StatementNode { span: first.to(self.previous), node });
    }

    #[inline]
    fn require_function(&self) -> Result<()> {
        match (self.function, self.mode) {
            (None, Mode::Module) => error(self.token.span, self.unexpected("a directive outside a function")),
            _ => Ok(()),
        }
    }

    /// Gives the function being read, if any, the statements since its opening brace.
    fn end_function(&mut self) {
        let Some((index, _)) = self.function.take() else { return };
        let body = ArenaRange::since(index + 1, &self.tree.statements);
        let statement = &mut self.tree.statements[index];
        statement.span.end = self.previous.end;
        if let Node::Function(id) = statement.node {
            let function = &mut self.tree.functions[id.0 as usize];
            function.span = statement.span;
            function.body = function.body.map(|(open, _)| (open, body));
        }
    }

    /// Skips the statement that starts at `first`: to its semicolon, the end of its block, or the end of the
    /// line on which it failed if the next line looks like a new statement.
    fn recover(&mut self, first: Span) {
        let failed_at = self.token.span.start;
        self.seek(first.start);
        let mut braces = 0_usize;
        let mut parentheses = 0_usize;
        let mut is_function = false;
        loop {
            is_function |= matches!(self.current(), ".entry" | ".func");
            let kind = self.token.kind;
            // A statement that is only warned about must not hide a comment that takes the rest of the text.
            let is_reported = self.tree.diagnostics.last().is_some_and(Diagnostic::is_error);
            if kind == TokenKind::Invalid && self.token.span.end as usize == self.text.len() && !is_reported {
                let unclosed = Diagnostic::new(DiagnosticKind::Syntax, self.token.span, self.unexpected("`;`"));
                self.tree.diagnostics.push(unclosed);
            }
            self.bump();
            match kind {
                TokenKind::Punct(b'{') => braces += 1,
                TokenKind::Punct(b'}') => braces = braces.saturating_sub(1),
                TokenKind::Punct(b'(') => parentheses += 1,
                TokenKind::Punct(b')') => parentheses = parentheses.saturating_sub(1),
                _ => {}
            }
            let may_end = self.token.span.start >= failed_at;
            let ends = match (kind, self.token.kind) {
                (_, TokenKind::End) => true,
                (TokenKind::Punct(b';'), _) => !is_function || braces == 0,
                _ if braces > 0 => false,
                (TokenKind::Punct(b'}'), _) if is_function => true,
                (_, TokenKind::Punct(b'}')) => true,
                (TokenKind::Punct(b','), _) => false,
                (_, TokenKind::Name | TokenKind::Dotted | TokenKind::Punct(b'@')) => {
                    !is_function && parentheses == 0 && self.on_new_line()
                }
                _ => false,
            };
            if ends && may_end {
                return;
            }
        }
    }

    /// Downgrades the diagnostic for an unknown word to a warning if the module's version is newer than the table.
    fn unknown(&self, diagnostic: Diagnostic) -> Diagnostic {
        match self.tree.version {
            Some(version) if version > Version::LATEST => Diagnostic { severity: Severity::Warning, ..diagnostic }
                .with_help(format!("kept as it is: PTX {version} is newer than {}", Version::LATEST)),
            _ => diagnostic,
        }
    }

    /// Consumes the current token and returns its span.
    #[inline]
    fn bump(&mut self) -> Span {
        self.previous = self.token.span;
        self.token = self.lexer.significant();
        self.previous
    }

    /// Continues from `offset`, as if a token had just ended there.
    fn seek(&mut self, offset: u32) {
        self.lexer.seek(offset);
        self.token.span = Span::at(offset);
        self.bump();
    }

    #[inline]
    fn current(&self) -> &'s str {
        &self.text[self.token.span]
    }

    /// The current token without its leading dot. For any other kind of token, `"."`, which matches no word.
    #[inline]
    fn dotted(&self) -> &'s str {
        if self.token.kind == TokenKind::Dotted { &self.current()[1..] } else { "." }
    }

    fn on_new_line(&self) -> bool {
        self.text[self.previous.end as usize..self.token.span.start as usize].contains('\n')
    }

    #[inline]
    fn at(&self, punct: u8) -> bool {
        self.token.kind == TokenKind::Punct(punct)
    }

    #[inline]
    fn eat(&mut self, punct: u8) -> bool {
        let found = self.at(punct);
        if found {
            self.bump();
        }
        found
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.current() == word;
        if found {
            self.bump();
        }
        found
    }

    #[inline]
    fn expect(&mut self, punct: u8) -> Result<()> {
        if self.eat(punct) { Ok(()) } else { self.expected_punct(punct) }
    }

    #[cold]
    fn expected_punct(&self, punct: u8) -> Result<()> {
        self.expected(&format!("`{}`", char::from(punct)))
    }

    #[inline]
    fn take(&mut self, kind: TokenKind, what: &str) -> Result<Span> {
        if self.token.kind == kind { Ok(self.bump()) } else { self.expected(what) }
    }

    /// Reports that `what` was expected. A token that is missing from the end of a line is reported there, not at the
    /// start of the next line.
    #[cold]
    fn expected<T>(&self, what: &str) -> Result<T> {
        let ends_line =
            self.token.kind == TokenKind::End || self.on_new_line() && self.token.kind != TokenKind::Invalid;
        let span = if ends_line && self.previous.end > 0 { Span::at(self.previous.end) } else { self.token.span };
        error(span, self.unexpected(what))
    }

    #[cold]
    fn unexpected(&self, wanted: &str) -> String {
        match (self.token.kind, self.current().as_bytes()) {
            (TokenKind::End, _) => format!("expected {wanted}, found the end of the text"),
            (TokenKind::Invalid, [b'/', ..]) => "this comment is never closed".into(),
            (TokenKind::Invalid, [b'"', ..]) => "this string is never closed".into(),
            (TokenKind::Invalid, [b'.', _, ..]) => "this `.source_begin` has no `.source_end`".into(),
            (TokenKind::Invalid, [0x1b]) => "the text has a terminal's colour codes; save it without them".into(),
            (TokenKind::Invalid, [b'#', ..]) => "PTX has no preprocessor; run `cpp` on the text first".into(),
            _ => format!("expected {wanted}, found {}", quoted(self.current())),
        }
    }

    /// Reads one or more of something, separated by commas.
    #[inline]
    fn commas(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            item(self)?;
            if !self.eat(b',') {
                return Ok(());
            }
        }
    }
}
