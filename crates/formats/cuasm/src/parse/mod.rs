//! Reads the text, in either [`Dialect`]. Whatever needs a label or a symbol is left for later.

mod directives;
pub mod text;

use foldhash::HashMap;
use lanescope_cubin::elf::{Cubin, Section, Symbol};
use lanescope_sass::{Control, SIZE};

use crate::diagnostic::{Outcome, Problem, Report};
use crate::dialect::{self, Dialect};
use crate::names::{ATTRIBUTES, is_in_label};

#[derive(Default)]
pub struct Source<'t> {
    /// The cubin so far, with zeros in place of instructions and expressions.
    pub cubin: Cubin,
    /// The unresolved contents of each section.
    pub bodies: Vec<Body<'t>>,
    pub labels: HashMap<&'t str, Label>,
    /// Each `.size` directive: the symbol's name and the expression for its size.
    pub sizes: Vec<(&'t str, Site<'t>)>,
    pub dialect: Dialect,
    /// The operand of `.__elf_flags`, which names the target.
    flags_line: Option<&'t str>,
    /// Whether a `.__segment` directive has ended the last section.
    is_in_segments: bool,
    zeros_so_far: u64,
}

#[derive(Default)]
pub struct Body<'t> {
    /// The `.section` line.
    pub heading: &'t str,
    pub name: Vec<u8>,
    pub has_name_offset: bool,
    has_alignment: bool,
    pub instructions: Vec<Instruction<'t>>,
    /// The data that is given as expressions, each with its size in bytes.
    pub values: Vec<(Site<'t>, usize)>,
    /// The operands of each `.reloc`: offset, type, symbol and perhaps addend.
    pub relocations: Vec<Vec<&'t str>>,
    pub symbols: Vec<Declaration<'t>>,
    /// The instructions that an attribute must list: the attribute's code and the instruction's offset.
    pub listed: Vec<(u8, u64)>,
    pub same_as: Option<usize>,
    pub fingerprint: Option<u64>,
    pub registers: Option<u32>,
    pub barriers: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub section: usize,
    pub offset: u64,
    pub origin: Option<u64>,
}

/// An expression with its location, which is the value of `.` in it.
#[derive(Clone, Copy)]
pub struct Site<'t> {
    pub text: &'t str,
    pub section: usize,
    pub offset: u64,
}

#[derive(Clone, Copy)]
pub struct Instruction<'t> {
    pub offset: u64,
    pub origin: Option<u64>,
    pub control: Control,
    pub text: &'t str,
    /// What follows the semicolon.
    pub extras: &'t str,
}

pub struct Declaration<'t> {
    pub at: &'t str,
    pub name: Vec<u8>,
    pub symbol: Symbol,
    pub has_name_offset: bool,
    pub is_new: bool,
}

pub fn parse<'t>(text: &'t str, report: &mut Report) -> Source<'t> {
    let mut source = Source::default();
    for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']) {
        let outcome = source.line(line);
        // Code for an older target has other control codes, so each of its lines would be an error.
        if outcome.is_err()
            && let Some(flags) = source.flags_line
            && let Err(unsupported) = source.cubin.header.require_supported_target()
        {
            report.check::<()>(Err(Problem::new(flags, unsupported.to_string())));
            break;
        }
        if report.check(outcome).is_none() && (report.is_full() || source.bodies.is_empty()) {
            break;
        }
    }
    if source.bodies.is_empty() && !report.has_errors() {
        report.check::<()>(Err(
            Problem::new(text, "there is no section here").help("`lanescope disasm` writes a text to start from")
        ));
    }
    source
}

impl<'t> Source<'t> {
    /// The section that is being filled.
    fn current(&mut self, at: &'t str) -> Outcome<'t, (&mut Section, &mut Body<'t>)> {
        let current = self.cubin.sections.last_mut().zip(self.bodies.last_mut()).filter(|_| !self.is_in_segments);
        current.ok_or_else(|| Problem::new(at, "this belongs in a section"))
    }

    fn here(&mut self, text: &'t str) -> Outcome<'t, Site<'t>> {
        let offset = self.current(text)?.0.present_size();
        Ok(Site { text, section: self.bodies.len() - 1, offset })
    }

    fn line(&mut self, line: &'t str) -> Outcome<'t> {
        let (mut origin, mut rest) = text::skip_comments(line)?;
        loop {
            let (word, after) = rest.split_at(rest.bytes().take_while(|&byte| is_in_label(byte)).count());
            match after.strip_prefix(':') {
                _ if rest.is_empty() || rest.starts_with("//") => return Ok(()),
                _ if rest.starts_with('[') => return self.instruction(rest, origin),
                Some(after) if !word.is_empty() => {
                    (origin, rest) = text::skip_comments(after)?;
                    self.label(word, origin.filter(|_| !rest.starts_with(['[', '.'])))?;
                }
                _ if after.starts_with('\x1b') => {
                    return Err(Problem::new(after, "the text has a terminal's colour codes; save it without them"));
                }
                _ if word.starts_with('.') => {
                    return self.directive(word, text::without_comment(after.trim_ascii_start()));
                }
                _ => {
                    let help = "an instruction starts with a control code, such as [B------:R-:W-:-:S01]";
                    return Err(Problem::new(rest, "this is not a directive, a label or an instruction").help(help));
                }
            }
        }
    }

    fn label(&mut self, name: &'t str, origin: Option<u64>) -> Outcome<'t> {
        let Site { section, offset, .. } = self.here(name)?;
        if let Some(attribute) = dialect::listing_attribute(name) {
            self.bodies[section].listed.push((text::number(attribute, 8, &ATTRIBUTES)? as u8, offset));
        } else if self.labels.insert(name, Label { section, offset, origin }).is_some() {
            return Err(Problem::new(name, format!("the label `{name}` is defined already")));
        }
        Ok(())
    }

    fn instruction(&mut self, line: &'t str, early_origin: Option<u64>) -> Outcome<'t> {
        let control = Control::parse(line).map_err(|mistake| Problem::in_instruction(line, mistake))?;
        let (origin, rest) = text::skip_comments(&line[Control::LENGTH..])?;
        let rest = text::without_comment(rest);
        let (text, extras) = rest
            .split_once(';')
            .ok_or_else(|| Problem::new(&rest[rest.len()..], "an instruction ends with a semicolon"))?;
        let (section, body) = self.current(line)?;
        let offset = section.data.len() as u64;
        if !section.is_code() || !offset.is_multiple_of(SIZE) {
            return Err(Problem::new(line, "an instruction must be in a section of code, at a multiple of 16 bytes"));
        }
        section.data.extend([0; SIZE as usize]);
        // nvdisasm adds notes such as (*"BRANCH_TARGETS .L_1"*).
        let text = if text.contains('*') { text.split("(*").next().unwrap_or(text) } else { text };
        body.instructions.push(Instruction {
            offset,
            origin: origin.or(early_origin),
            control,
            text,
            extras: extras.trim_ascii(),
        });
        Ok(())
    }
}
