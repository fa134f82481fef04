//! Editing. Changes are collected as splices into the text, so whatever they do not touch keeps every byte.

use std::fmt::{self, Display};

use crate::{Function, Instruction, Module, Span, Statement, StatementKind, Type};

/// What every fresh name is built on.
const STEM: &str = "fresh";

/// Something in a module that an edit can refer to: an instruction, a statement, a function or any [`Span`].
pub trait Anchor {
    /// The span of the anchor's text.
    fn anchor(self) -> Span;
}

impl Anchor for Span {
    fn anchor(self) -> Span {
        self
    }
}

impl Anchor for Instruction<'_> {
    fn anchor(self) -> Span {
        self.span()
    }
}

impl Anchor for Statement<'_> {
    fn anchor(self) -> Span {
        self.span()
    }
}

impl Anchor for Function<'_> {
    fn anchor(self) -> Span {
        self.span()
    }
}

/// The error for two edits that change the same text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overlap {
    /// The line of the original text on which the edits overlap.
    pub line: u32,
}

impl Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "two edits change the same text on line {}", self.line)
    }
}

impl std::error::Error for Overlap {}

/// The order of splices that start at the same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SpliceOrder {
    Declaration,
    After,
    Before,
    Replacement,
}

/// A set of changes to a module. They all refer to the original, so they can be made while walking it.
///
/// New text is anything that displays as PTX, such as a string or an [`Instruction`] of any module. It takes on the
/// indentation and line endings around it.
///
/// ```
/// use lanescope_ptx::{Module, Opcode, Type};
///
/// let module = Module::parse(
///     ".version 8.0
/// .target sm_80
/// .entry k() {
///   bar.sync 0;   // wait
///   ret;
/// }",
/// );
/// let kernel = module.function("k").unwrap();
/// let mut editor = module.edit();
/// editor.declare(".global .u64 arrived;");
/// for barrier in kernel.instructions().filter(|instruction| instruction.opcode() == Opcode::Bar) {
///     let time = editor.fresh_register(kernel, Type::U64);
///     editor.insert_before(barrier, format!("mov.u64 {time}, %clock64;\nst.global.u64 [arrived], {time};"));
/// }
/// let edited = editor.finish()?;
/// assert!(edited.check().is_empty());
/// assert_eq!(
///     edited.text(),
///     ".version 8.0
/// .target sm_80
/// .global .u64 arrived;
/// .entry k() {
///   .reg .u64 %fresh_0;
///   mov.u64 %fresh_0, %clock64;
///   st.global.u64 [arrived], %fresh_0;
///   bar.sync 0;   // wait
///   ret;
/// }"
/// );
/// # Ok::<(), lanescope_ptx::Overlap>(())
/// ```
#[derive(Debug)]
pub struct Editor<'m> {
    module: &'m Module,
    splices: Vec<(Span, SpliceOrder, String)>,
    newline: &'static str,
    /// The prefix of fresh names, which occurs nowhere in the module's text.
    prefix: String,
    names_made: usize,
}

impl Module {
    /// Starts a set of changes.
    pub fn edit(&self) -> Editor<'_> {
        let text = self.text();
        let newline = if text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r')) { "\r\n" } else { "\n" };
        let underscores = |(at, _)| text[at + STEM.len()..].bytes().take_while(|&byte| byte == b'_').count();
        let prefix = STEM.to_owned() + &"_".repeat(text.match_indices(STEM).map(underscores).max().unwrap_or(0) + 1);
        Editor { module: self, splices: Vec::new(), newline, prefix, names_made: 0 }
    }
}

impl<'m> Editor<'m> {
    /// Inserts statements before `anchor`, and so after any label that it has.
    pub fn insert_before(&mut self, anchor: impl Anchor, statements: impl Display) {
        let span = anchor.anchor();
        let (at, lead) = self.line_start(span).map_or((span.start, self.newline), |start| (start, ""));
        let text = lead.to_owned() + &self.lines(self.indentation(span), statements);
        self.splices.push((Span::at(at), SpliceOrder::Before, text));
    }

    /// Inserts statements after `anchor`, and after any comment that ends its line.
    pub fn insert_after(&mut self, anchor: impl Anchor, statements: impl Display) {
        let span = anchor.anchor();
        self.after(span, self.indentation(span), SpliceOrder::After, statements);
    }

    /// Replaces `anchor` with other text. With [`Operands::span`](crate::Operands::span) it replaces one operand.
    pub fn replace(&mut self, anchor: impl Anchor, replacement: impl Display) {
        let span = anchor.anchor();
        let indentation = self.indentation(span);
        let replacement = replacement.to_string();
        let mut text = replacement.lines().collect::<Vec<_>>().join(&format!("{}{indentation}", self.newline));
        // A comment at the end of the new text must not swallow the rest of the line.
        if replacement.lines().last().is_some_and(|last| last.contains("//")) && self.next_line(span, true).is_none() {
            text += self.newline;
        }
        self.splices.push((span, SpliceOrder::Replacement, text));
    }

    /// Removes `anchor`, and its line too if nothing else is on it.
    pub fn remove(&mut self, anchor: impl Anchor) {
        let span = anchor.anchor();
        let line = self.line_start(span).zip(self.next_line(span, false)).map(|(start, end)| Span { start, end });
        self.splices.push((line.unwrap_or(span), SpliceOrder::Replacement, String::new()));
    }

    /// Adds declarations to the module, directly after its header, where every function can see them.
    pub fn declare(&mut self, declarations: impl Display) {
        let is_header = |statement: &Statement<'_>| {
            matches!(
                statement.kind(),
                StatementKind::Version(_) | StatementKind::Target(_) | StatementKind::AddressSize(_)
            )
        };
        match self.module.statements().take_while(is_header).last() {
            Some(header) => self.after(header.span(), "", SpliceOrder::Declaration, declarations),
            None => self.splices.push((Span::at(0), SpliceOrder::Declaration, self.lines("", declarations))),
        }
    }

    /// Adds declarations at the start of a function's body.
    ///
    /// # Panics
    /// If the function has no body.
    pub fn declare_in(&mut self, function: Function<'m>, declarations: impl Display) {
        let (brace, _) = function.node.body.expect("the function has a body");
        let indentation = function.body().next().map_or("\t", |first| self.indentation(first.span()));
        self.after(brace, indentation, SpliceOrder::Declaration, declarations);
    }

    /// Declares a register that nothing else uses, and returns its name.
    ///
    /// # Panics
    /// If the function has no body.
    pub fn fresh_register(&mut self, function: Function<'m>, ty: Type) -> String {
        let name = format!("%{}", self.fresh_name());
        self.declare_in(function, format_args!(".reg {ty} {name};"));
        name
    }

    /// A name for a new label, variable or function, unlike any in the module and any given out before.
    pub fn fresh_name(&mut self) -> String {
        self.names_made += 1;
        format!("{}{}", self.prefix, self.names_made - 1)
    }

    /// Applies the changes and parses the result. Mistakes in the new text show in its diagnostics.
    ///
    /// # Errors
    /// If two changes overlap, such as replacing an instruction and also removing it.
    pub fn finish(mut self) -> Result<Module, Overlap> {
        let old = self.module.text();
        self.splices.sort_by_key(|(span, order, _)| (span.start, *order));
        let mut new =
            String::with_capacity(old.len() + self.splices.iter().map(|(.., text)| text.len()).sum::<usize>());
        let mut copied = 0;
        for (span, _, text) in &self.splices {
            new += old.get(copied..span.start as usize).ok_or_else(|| Overlap { line: self.module.line(*span) })?;
            new += text;
            copied = span.end as usize;
        }
        Ok(Module::new(new + &old[copied..], self.module.tree.mode))
    }

    fn after(&mut self, span: Span, indentation: &str, order: SpliceOrder, statements: impl Display) {
        let (at, lead) = self.next_line(span, true).map_or((span.end, self.newline), |start| (start, ""));
        self.splices.push((Span::at(at), order, lead.to_owned() + &self.lines(indentation, statements)));
    }

    fn lines(&self, indentation: &str, text: impl Display) -> String {
        text.to_string().lines().flat_map(|line| [indentation, line, self.newline]).collect()
    }

    fn indentation(&self, span: Span) -> &'m str {
        self.line_start(span).map_or("", |start| &self.module.text()[Span { start, end: span.start }])
    }

    /// The start of the line, if `span` is the first thing on it.
    fn line_start(&self, span: Span) -> Option<u32> {
        let before = self.module.text()[..span.start as usize].trim_end_matches([' ', '\t']);
        (before.is_empty() || before.ends_with('\n')).then_some(before.len() as u32)
    }

    /// The start of the next line, if nothing follows `span` on its line. With `past_comment`, a `//` comment may.
    fn next_line(&self, span: Span, past_comment: bool) -> Option<u32> {
        let text = self.module.text();
        let rest = text[span.end as usize..].trim_start_matches([' ', '\t', '\r']);
        let ends_line = rest.starts_with('\n') || past_comment && rest.starts_with("//");
        let newline = if ends_line { rest.find('\n') } else { None }?;
        Some((text.len() - rest.len() + newline + 1) as u32)
    }
}
