//! Messages about a place in the text.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// The most diagnostics of one severity that are reported.
const MAX_DIAGNOSTICS: usize = 30;
const MAX_SHOWN: usize = 200;
/// Wide enough not to shorten a line further.
const RENDERER: Renderer = Renderer::plain().term_width(10 * MAX_SHOWN);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Reports something that the assembler has done.
    Note,
    Warning,
    Error,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    /// The byte offset in the assembled text.
    pub offset: usize,
    pub message: String,
    pub help: Vec<String>,
}

/// A diagnostic before it is reported. `at` is the slice of the text that is at fault.
pub struct Problem<'t> {
    pub at: &'t str,
    pub message: String,
    pub help: Vec<String>,
}

pub type Outcome<'t, T = ()> = Result<T, Problem<'t>>;

impl<'t> Problem<'t> {
    pub fn new(at: &'t str, message: impl Into<String>) -> Self {
        Problem { at, message: message.into(), help: Vec::new() }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help.push(help.into());
        self
    }

    /// Suggests the one of `names` that is nearest to the text at fault.
    pub fn among<'n>(self, names: impl Iterator<Item = &'n str>) -> Self {
        let distance = |name: &&'n str| (strsim::damerau_levenshtein(self.at, name), *name);
        let close = names.filter(|name| self.at.len() < MAX_SHOWN && name.len().abs_diff(self.at.len()) < 8);
        match close.take(10_000).min_by_key(distance) {
            Some(name) => self.help(format!("the nearest is `{name}`")),
            None => self,
        }
    }

    /// Converts an error that the SASS parser or encoder found in the instruction `text`.
    pub fn in_instruction(text: &'t str, mistake: lanescope_sass::Mistake) -> Self {
        Problem { at: text.get(mistake.at..).unwrap_or(text), message: mistake.message, help: mistake.help }
    }
}

pub struct Report<'t> {
    text: &'t str,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'t> Report<'t> {
    pub fn new(text: &'t str) -> Self {
        Report { text, diagnostics: Vec::new() }
    }

    fn count(&self, severity: Severity) -> usize {
        self.diagnostics.iter().filter(|diagnostic| diagnostic.severity == severity).count()
    }

    pub fn has_errors(&self) -> bool {
        self.count(Severity::Error) > 0
    }

    /// Whether there is no point in looking for more errors.
    pub fn is_full(&self) -> bool {
        self.diagnostics.len() >= MAX_DIAGNOSTICS && self.count(Severity::Error) >= MAX_DIAGNOSTICS
    }

    /// Whether a further diagnostic of this severity would be kept.
    pub fn has_room_for(&self, severity: Severity) -> bool {
        self.count(severity) < MAX_DIAGNOSTICS
    }

    /// The number of the line on which `at`, a slice of the text, starts.
    pub fn line_of(&self, at: &str) -> usize {
        memchr::memchr_iter(b'\n', &self.text.as_bytes()[..self.offset_of(at)]).count() + 1
    }

    fn offset_of(&self, at: &str) -> usize {
        let offset = at.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        if offset <= self.text.len() { offset } else { 0 }
    }

    pub fn add(&mut self, severity: Severity, Problem { at, message, help }: Problem) {
        if self.has_room_for(severity) {
            self.diagnostics.push(Diagnostic { severity, offset: self.offset_of(at), message, help });
        }
    }

    pub fn check<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        outcome.map_err(|problem| self.add(Severity::Error, problem)).ok()
    }
}

impl Diagnostic {
    /// `FILE:LINE:COLUMN: error: ...`, with the line and a caret. `text` is what was assembled.
    pub fn render<'a>(&'a self, file: &'a str, text: &'a str) -> impl fmt::Display + 'a {
        let (before, after) = text.split_at(self.offset);
        let number = memchr::memchr_iter(b'\n', before.as_bytes()).count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default();
        let severity = format!("{:?}", self.severity).to_lowercase();
        let mut out = format!("{file}:{number}:{}: {severity}: {}\n", before.chars().count() + 1, self.message);
        if before.len() < MAX_SHOWN {
            let after = after.lines().next().unwrap_or_default().chars().take(MAX_SHOWN);
            let printable = |c: char| if c.is_control() { ' ' } else { c };
            let mut line: String = before.chars().map(printable).collect();
            let caret = AnnotationKind::Primary.span(line.len()..line.len());
            line += after.map(printable).collect::<String>().trim_end();
            let excerpt = Snippet::source(line).line_start(number).annotation(caret);
            out += &RENDERER.render(&[Group::with_level(Level::ERROR).element(excerpt)]);
            out.push('\n');
        }
        let gutter = number.to_string().len();
        out.extend(self.help.iter().map(|help| format!("{:gutter$} = help: {help}\n", "")));
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(text: &str, offset: usize) -> String {
        let diagnostic = Diagnostic { severity: Severity::Error, offset, message: "m".into(), help: vec!["h".into()] };
        diagnostic.render("k", text).to_string()
    }

    #[test]
    fn the_caret_stands_under_its_column_despite_tabs_wide_characters_and_crlf() {
        let text = "one\r\n\t/*é字*/ x\r\n";
        let expected = "k:2:9: error: m\n  |\n2 |  /*é字*/ x\n  |          ^\n  = help: h\n";
        assert_eq!(render(text, text.find('x').unwrap()), expected);
    }

    #[test]
    fn any_offset_is_rendered_briefly_and_without_control_characters() {
        let text = format!("\r\n{}é\x1b\u{85}x \n{}\n\n{}", "\u{3000}".repeat(40), " ".repeat(90), "字".repeat(1000));
        for offset in (0..=text.len()).filter(|&offset| text.is_char_boundary(offset)) {
            let shown = render(&text, offset);
            assert!(shown.len() < 1200 && !shown.replace('\n', "").contains(char::is_control), "{shown}");
        }
    }
}
