//! The formatter. It changes only white space: every token and comment comes out, in order.

use std::fmt::Write;

use crate::{Diagnostic, DiagnosticKind, Function, Lexer, Module, Span, Statement, StatementKind, Token, TokenKind};

const INDENT: &str = "    ";
/// Blocks nested deeper than this are not indented further.
const MAX_INDENT: usize = 16;
/// Lists of data wrap at the first comma past this column.
const WRAP_COLUMN: usize = 100;

/// Lays out a module, or bare instructions, with one statement on each line and standard spacing.
///
/// Comments and single blank lines stay where they are. Instructions need not be legal.
///
/// ```
/// let text = lanescope_ptx::format("L:  @ !p add .s32 a,b , 0x10; // step\n\n\nbra L;").unwrap();
/// assert_eq!(text, "L:\n@!p add.s32 a, b, 0x10; // step\n\nbra L;\n");
/// ```
///
/// # Errors
/// The syntax errors, if there are any.
pub fn format(text: &str) -> Result<String, Vec<Diagnostic>> {
    let module = Module::parse_fragment(text);
    let errors: Vec<_> = module.errors().filter(|error| error.kind == DiagnosticKind::Syntax).cloned().collect();
    if !errors.is_empty() {
        return Err(errors);
    }
    let start = text.len() - text.strip_prefix('\u{feff}').unwrap_or(text).len();
    let out = String::with_capacity(text.len());
    let mut printer = Printer { text, out, line_start: 0, read: start as u32, depth: 0, in_comment: false };
    module.statements().for_each(|statement| printer.statement(statement));
    printer.comments_before(text.len() as u32, 0);
    printer.end_line();
    Ok(printer.out)
}

/// What goes before a token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gap {
    None,
    Space,
    /// A new line at this depth.
    Line(usize),
}

struct Printer<'s> {
    text: &'s str,
    out: String,
    /// Where the last line of `out` starts.
    line_start: usize,
    /// How much of `text` has been printed.
    read: u32,
    depth: usize,
    /// Whether `out` ends in a comment that runs to the end of the line.
    in_comment: bool,
}

impl Printer<'_> {
    fn statement(&mut self, statement: Statement<'_>) {
        let span = statement.span();
        let depth = self.depth;
        match statement.kind() {
            StatementKind::Instruction(instruction) if !statement.text().contains(['/', '#']) => {
                self.begin(span, Gap::Line(depth), depth);
                write!(self.out, "{instruction}").expect("writing to a string cannot fail");
            }
            StatementKind::Instruction(instruction) => {
                let first = instruction.operands().nodes.first().map(|_| instruction.operands().span(0).start);
                let mut in_mnemonic = true;
                self.tokens(span, depth, |_, before, token| {
                    let starts_operands = in_mnemonic && before.kind == TokenKind::Dotted && token.kind != before.kind;
                    in_mnemonic &= !starts_operands;
                    match token.kind {
                        TokenKind::Dotted => Some(Gap::None),
                        TokenKind::Punct(b';') => None,
                        _ if starts_operands || Some(token.span.start) == first && before.kind == TokenKind::Name => {
                            Some(Gap::Space)
                        }
                        _ => None,
                    }
                });
            }
            StatementKind::Function(function) => self.function(function),
            StatementKind::Label(_) => self.tokens(span, depth.saturating_sub(1), |_, _, _| None),
            StatementKind::CallPrototype(_) => {
                self.tokens(span, depth, |_, _, token| (token.kind == TokenKind::Punct(b'(')).then_some(Gap::Space));
            }
            StatementKind::Open => self.open(span),
            StatementKind::Close => self.close(span),
            StatementKind::Section(_) | StatementKind::IntermediateSource => self.block(span),
            StatementKind::Unknown | StatementKind::Dwarf => self.token(span, Gap::Line(depth), depth),
            _ => self.tokens(span, depth, |column, before, _| wrapped(column, before, depth + 1)),
        }
    }

    fn function(&mut self, function: Function<'_>) {
        let span = function.span();
        let name = function.node.name;
        let depth = self.depth;
        let text = self.text;
        let brace = function.node.body.map(|(brace, _)| brace);
        let header = Span { start: span.start, end: brace.map_or(span.end, |brace| brace.start) };
        let has_params = function.params().len() > 0;
        let mut parentheses = 0;
        self.tokens(header, depth, |_, before, token| {
            if token.span.start < name.end {
                return (token.kind == TokenKind::Punct(b'(')
                    && !matches!(&text[before.span], ".attribute" | ".unified"))
                .then_some(Gap::Space);
            }
            parentheses += usize::from(before.kind == TokenKind::Punct(b'('));
            parentheses -= usize::from(token.kind == TokenKind::Punct(b')'));
            match (before.kind, token.kind, parentheses) {
                (_, TokenKind::Punct(b')'), 0) if has_params => Some(Gap::Line(depth)),
                (_, TokenKind::Dotted, 0) => Some(Gap::Line(depth)),
                (TokenKind::Punct(b'(' | b','), _, 1) => Some(Gap::Line(depth + 1)),
                _ => None,
            }
        });
        if let Some(brace) = brace {
            self.open(brace);
            function.body().for_each(|statement| self.statement(statement));
            self.close(Span { start: span.end - 1, end: span.end });
        }
    }

    /// Prints a directive with braces, whose contents are lines that start with a dotted word or a label.
    fn block(&mut self, span: Span) {
        let mut depth = self.depth;
        let text = self.text;
        self.tokens(span, depth, |column, before, token| {
            depth += usize::from(before.kind == TokenKind::Punct(b'{'));
            depth -= usize::from(token.kind == TokenKind::Punct(b'}'));
            match (before.kind, token.kind) {
                (_, TokenKind::Punct(b'{' | b'}') | TokenKind::Verbatim) => Some(Gap::Line(depth)),
                (TokenKind::Dotted, _)
                    if matches!(&text[before.span], ".section" | ".b8" | ".b16" | ".b32" | ".b64") =>
                {
                    Some(Gap::Space)
                }
                (TokenKind::Punct(b',' | b'-' | b'+' | b'('), _) => wrapped(column, before, depth + 1),
                (_, TokenKind::Dotted | TokenKind::Name) => Some(Gap::Line(depth)),
                _ => None,
            }
        });
    }

    fn open(&mut self, brace: Span) {
        self.token(brace, Gap::Line(self.depth), self.depth);
        self.depth += 1;
    }

    fn close(&mut self, brace: Span) {
        self.depth -= 1;
        self.token(brace, Gap::Line(self.depth), self.depth + 1);
    }

    /// Prints the tokens of `span` on a new line. Given the column and two neighbours, `special` may override the
    /// usual gap between them.
    fn tokens(&mut self, span: Span, depth: usize, mut special: impl FnMut(usize, Token, Token) -> Option<Gap>) {
        let mut previous = None;
        for token in Lexer::within(self.text, span).filter(|token| token.kind != TokenKind::Comment) {
            match previous.replace(token) {
                None => self.token(token.span, Gap::Line(depth), self.depth),
                Some(before) => {
                    let column = self.out.len() - self.line_start;
                    let gap = special(column, before, token).unwrap_or_else(|| usual_gap(before.kind, token.kind));
                    self.token(token.span, gap, depth + 1);
                }
            }
        }
    }

    fn token(&mut self, span: Span, gap: Gap, comment_depth: usize) {
        self.begin(span, gap, comment_depth);
        self.copy(&self.text[span]);
    }

    /// Prints the comments and white space that come before `span`, which then counts as printed.
    fn begin(&mut self, span: Span, gap: Gap, comment_depth: usize) {
        let commented = self.comments_before(span.start, comment_depth);
        match gap {
            Gap::Line(depth) => self.new_line(span.start, depth),
            _ if self.in_comment => self.new_line(span.start, comment_depth),
            Gap::None if !commented => {}
            _ => self.out.push(' '),
        }
        self.read = span.end;
    }

    /// Prints any comments up to `end`, each on a line of its own unless it followed something on its line.
    fn comments_before(&mut self, end: u32, depth: usize) -> bool {
        let start = self.read;
        for Token { span, .. } in Lexer::within(self.text, Span { start, end }) {
            let comment = self.text[span].trim_end();
            if comment.starts_with('#') {
                self.new_line(span.start, 0);
            } else if self.out.is_empty() || self.line_breaks_before(span.start) > 0 {
                self.new_line(span.start, depth);
            } else {
                self.out.push(' ');
            }
            self.copy(comment);
            self.read = span.end;
            self.in_comment = !comment.starts_with("/*");
        }
        self.read != start
    }

    fn line_breaks_before(&self, end: u32) -> usize {
        self.text[Span { start: self.read, end }].matches('\n').count()
    }

    fn new_line(&mut self, next: u32, depth: usize) {
        if !self.out.is_empty() && self.line_breaks_before(next) > 1 {
            self.out.push('\n');
        }
        self.end_line();
        self.out.extend(std::iter::repeat_n(INDENT, depth.min(MAX_INDENT)));
    }

    fn end_line(&mut self) {
        if !self.out.is_empty() {
            self.out.push('\n');
        }
        self.line_start = self.out.len();
        self.in_comment = false;
    }

    /// Copies text that may span lines, dropping the carriage returns at their ends.
    fn copy(&mut self, text: &str) {
        for (index, line) in text.split('\n').enumerate() {
            if index > 0 {
                self.end_line();
            }
            self.out.push_str(line.trim_end_matches('\r'));
        }
    }
}

fn wrapped(column: usize, before: Token, depth: usize) -> Option<Gap> {
    (before.kind == TokenKind::Punct(b',') && column > WRAP_COLUMN).then_some(Gap::Line(depth))
}

fn usual_gap(before: TokenKind, after: TokenKind) -> Gap {
    use TokenKind::{Dotted, Name, Operator, Punct};
    match (before, after) {
        (_, Punct(b',' | b';' | b')' | b']' | b'}' | b':')) => Gap::None,
        // Next to a word, `%` would start a name.
        (Punct(b',' | b';' | b'=' | b'%' | b':'), _) | (_, Punct(b'=' | b'%')) => Gap::Space,
        (Punct(b')'), Name | Dotted) | (Dotted, Punct(b'-' | b'{')) | (Name, Punct(b'{')) => Gap::Space,
        (Punct(_) | Operator, _) | (_, Punct(_) | Operator) => Gap::None,
        _ => Gap::Space,
    }
}
