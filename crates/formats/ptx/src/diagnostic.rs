//! Errors and warnings, and their rendering as plain text.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::Span;

/// How many characters of a long source line are shown on each side of a diagnostic's start.
const CONTEXT: usize = 100;
/// Wide enough not to shorten an excerpt further.
const RENDERER: Renderer = Renderer::plain().term_width(20 * CONTEXT);

/// A suggestion takes a search through all names or forms, so only this many errors get one.
pub(crate) const MAX_SUGGESTIONS: usize = 200;

/// Whether a diagnostic makes the module invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The text is not valid PTX.
    Error,
    /// The text may be valid, but could not be checked.
    Warning,
}

/// The stage that found a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosticKind {
    /// The text does not follow PTX's grammar.
    Syntax,
    /// An instruction is well formed, but fits no row of the instruction table.
    Instruction,
    /// A name, a type, the version or the target does not fit.
    Semantic,
}

/// An error or a warning about a piece of PTX text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Error or warning.
    pub severity: Severity,
    /// The stage that found the problem.
    pub kind: DiagnosticKind,
    /// The text at fault.
    pub span: Span,
    /// The line on which `span` starts, from 1.
    pub line: u32,
    /// The column at which `span` starts, in characters, from 1.
    pub column: u32,
    /// What is wrong.
    pub message: String,
    /// A suggested fix.
    pub help: Option<String>,
}

impl Diagnostic {
    pub(crate) fn new(kind: DiagnosticKind, span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, kind, span, line: 0, column: 0, message: message.into(), help: None }
    }

    pub(crate) fn with_help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }

    /// Whether this is an error rather than a warning.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Shows the diagnostic as `FILE:LINE:COLUMN: error: ...`, followed by the line of `text` that it is about.
    ///
    /// ```
    /// let module = lanescope_ptx::Module::parse_fragment("add.s33 a, b, c;");
    /// assert_eq!(
    ///     module.diagnostics()[0].render("k.ptx", module.text()).to_string(),
    ///     "k.ptx:1:4: error: `add` has no qualifier `.s33`
    ///   |
    /// 1 | add.s33 a, b, c;
    ///   |    ^^^^ did you mean .s32?"
    /// );
    /// ```
    pub fn render<'a>(&'a self, file: &'a str, text: &'a str) -> impl fmt::Display + 'a {
        Rendered { diagnostic: self, file, text }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_error() { "error" } else { "warning" };
        write!(f, "{}:{}: {severity}: {}", self.line, self.column, self.message)
    }
}

impl std::error::Error for Diagnostic {}

struct Rendered<'a> {
    diagnostic: &'a Diagnostic,
    file: &'a str,
    text: &'a str,
}

impl fmt::Display for Rendered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Diagnostic { span, line, help, .. } = self.diagnostic;
        write!(f, "{}:{}", self.file, self.diagnostic)?;
        let Some((before, after)) = self.text.split_at_checked(span.start as usize) else { return Ok(()) };
        let in_line = |c: &char| !matches!(c, '\n' | '\r');
        let lead: usize = before.chars().rev().take_while(in_line).take(CONTEXT).map(char::len_utf8).sum();
        let rest: usize = after.chars().take_while(in_line).take(CONTEXT).map(char::len_utf8).sum();
        let before = printable(&before[before.len() - lead..]);
        let after = &after[..rest];
        let (marked, after) = after.split_at_checked(span.range().len()).unwrap_or((after, ""));
        let marked = printable(marked);
        let annotation = AnnotationKind::Primary.span(before.len()..before.len() + marked.len()).label(help.as_deref());
        // The excerpt is given no path, since the renderer would count its column from the start of the excerpt.
        let excerpt = Snippet::source(before + &marked + &printable(after)).line_start(*line as usize);
        let report = [Group::with_level(Level::ERROR).element(excerpt.annotation(annotation))];
        write!(f, "\n{}", RENDERER.render(&report))
    }
}

/// Source text made safe for a terminal, with tabs of a known width.
fn printable(text: &str) -> String {
    text.replace('\t', "    ").replace(char::is_control, "\u{fffd}")
}

/// A piece of the source, shortened and in backquotes, for use in a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(CONTEXT) {
        Some((end, _)) => format!("`{}...`", printable(&text[..end])),
        None => format!("`{}`", printable(text)),
    }
}

/// Sorts diagnostics by position and fills in their lines and columns, in one pass over the text.
pub(crate) fn locate(diagnostics: &mut [Diagnostic], text: &str) {
    diagnostics.sort_by_key(|diagnostic| diagnostic.span.start);
    let mut offset = 0;
    let mut line = 1;
    let mut column = 1;
    for diagnostic in diagnostics {
        let mut passed = &text[offset..diagnostic.span.start as usize];
        if let Some(last) = passed.rfind('\n') {
            line += memchr::memchr_iter(b'\n', passed.as_bytes()).count() as u32;
            passed = &passed[last + 1..];
            column = 1;
        }
        column += passed.chars().count() as u32;
        offset = diagnostic.span.start as usize;
        diagnostic.line = line;
        diagnostic.column = column;
    }
}

/// The candidate that `word` is most likely a misspelling of. Among equals, the longest shared prefix wins.
pub(crate) fn closest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let limit = (word.len() / 3).clamp(1, 3);
    let rank = |candidate: &str| {
        if word.len() > CONTEXT || candidate.len().abs_diff(word.len()) > limit || candidate == word {
            return None;
        }
        let distance = if candidate.eq_ignore_ascii_case(word) { 0 } else { strsim::osa_distance(word, candidate) };
        let prefix = word.bytes().zip(candidate.bytes()).take_while(|(a, b)| a == b).count();
        (distance <= limit).then_some((distance, std::cmp::Reverse(prefix)))
    };
    let ranked = candidates.into_iter().filter_map(|candidate| Some((rank(candidate.as_ref())?, candidate)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, candidate)| candidate)
}

/// Joins words as in "a, b or c".
pub(crate) fn either(words: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let words: Vec<String> = words.into_iter().map(|word| word.to_string()).collect();
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}
