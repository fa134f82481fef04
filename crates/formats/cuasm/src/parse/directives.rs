//! The lines that start with a dot.

use lanescope_cubin::SIZE_LIMIT;
use lanescope_cubin::elf::{Section, Segment, Symbol};

use super::text::{self, exactly, items, literal, number};
use super::{Body, Declaration, Source};
use crate::VERSION;
use crate::attributes::{DIRECTIVES, LIST};
use crate::diagnostic::{Outcome, Problem};
use crate::dialect::{self, Dialect};
use crate::names::{
    ATTRIBUTES, BINDINGS, HEADER_SETTINGS, NUMBERS, SECTION_SETTINGS, SEGMENT_KINDS, SEGMENT_SETTINGS, SYMBOL_KINDS,
    Setting,
};

const VALUES: [(&str, usize); 4] = [(".byte", 1), (".short", 2), (".word", 4), (".dword", 8)];
const OTHERS: [&str; 9] =
    [".section", ".sectioninfo", ".align", ".zero", ".string", ".size", ".symbol", ".reloc", ".__segment"];

/// Applies `directive` to `record`. Returns `None` if the directive is not one of `settings`.
fn set<'t, T>(record: &mut T, settings: &[Setting<T>], directive: &str, text: &'t str) -> Option<Outcome<'t>> {
    let (_, field, bits, names) = settings.iter().find(|(known, ..)| *known == directive)?;
    Some(number(text, *bits, names).map(|value| *field(record) = value))
}

/// The number after `key` in a text such as `@"SHI_REGISTERS=24"`.
fn keyed<'t>(text: &'t str, key: &str, bits: u32) -> Outcome<'t, Option<u32>> {
    let digits = text.split_once(key).and_then(|(_, rest)| rest.split([' ', '"']).next());
    digits.map(|digits| number(digits, bits, &NUMBERS).map(|count| count as u32)).transpose()
}

impl<'t> Source<'t> {
    pub(super) fn directive(&mut self, name: &'t str, rest: &'t str) -> Outcome<'t> {
        if let Some(&(_, size)) = VALUES.iter().find(|(known, _)| *known == name) {
            return items(rest).try_for_each(|item| self.value(item, size));
        }
        if let Some(format) = DIRECTIVES.iter().position(|known| *known == name) {
            return self.attribute(format as u8 + 1, rest);
        }
        if name == ".__elf_flags" {
            self.flags_line = Some(rest);
        }
        let plain = |bits| number(rest, bits, &NUMBERS);
        match name {
            ".cuasm_version" if plain(64)? > VERSION => {
                return Err(Problem::new(
                    rest,
                    format!("this text needs a later lanescope: this one reads up to version {VERSION}"),
                ));
            }
            ".cuasm_version" => self.dialect = Dialect::Lanescope,
            ".section" => {
                let first = items(rest).next().unwrap_or(rest);
                let own = if first.starts_with('"') { text::string(first)? } else { first.into() };
                self.is_in_segments = false;
                self.cubin.sections.push(Section::default());
                self.bodies.push(Body { heading: name, name: own, ..Body::default() });
            }
            ".__section_index" if plain(32)? != self.here(name)?.section as u64 => {
                let help = "sections are referred to by number, so none can be removed, and new ones come last";
                return Err(Problem::new(rest, format!("this is section {}", self.bodies.len() - 1)).help(help));
            }
            ".__section_index" => {}
            ".__section_offset" => self.current(name)?.0.offset = Some(plain(64)?),
            ".__section_name" => {
                let (section, body) = self.current(name)?;
                section.name = plain(32)?;
                body.has_name_offset = true;
            }
            ".__segment" => {
                let [kind, flags] = exactly(rest, "a type and flags")?;
                let kind = number(kind, 32, &SEGMENT_KINDS)?;
                let flags = number(flags, 32, &NUMBERS)?;
                self.cubin.segments.push(Segment { kind, flags, ..Segment::default() });
                self.is_in_segments = true;
            }
            ".filler" => {
                let [offset, bytes] = exactly(rest, "an offset and a string")?;
                self.cubin.fillers.push((number(offset, 32, &NUMBERS)?, text::string(bytes)?));
            }
            ".same_as" if plain(32)? >= self.here(name)?.section as u64 => {
                return Err(Problem::new(rest, "this is not an earlier section"));
            }
            ".same_as" => self.current(name)?.1.same_as = Some(plain(32)? as usize),
            ".fingerprint" => self.current(name)?.1.fingerprint = Some(plain(64)?),
            ".edited_from" => self.cubin.header.original = plain(56)?,
            ".sectioninfo" => self.current(name)?.1.registers = keyed(rest, "SHI_REGISTERS=", 8)?,
            ".sectionflags" => self.current(name)?.1.barriers = keyed(rest, "SHF_BARRIERS=", 5)?,
            ".align" => self.align(name, plain(64)?)?,
            ".zero" => self.zeros(rest, plain(64)?)?,
            ".string" => self.append(rest, &[&text::string(rest)?[..], &[0]].concat())?,
            ".size" => {
                let (symbol, size) =
                    rest.split_once(',').ok_or_else(|| Problem::new(rest, "this takes a symbol and its size"))?;
                let site = self.here(size.trim_ascii())?;
                self.sizes.push((symbol.trim_ascii(), site));
            }
            ".symbol" => self.symbol(rest)?,
            ".reloc" => {
                self.current(name)?.1.relocations.push(items(rest).chain(rest.is_empty().then_some(rest)).collect())
            }
            _ if self.dialect.ignores_directive(name) => {}
            _ => return self.setting(name, rest),
        }
        Ok(())
    }

    fn setting(&mut self, name: &'t str, rest: &'t str) -> Outcome<'t> {
        let cubin = &mut self.cubin;
        let outcome = set(&mut cubin.header, &HEADER_SETTINGS, name, rest)
            .or_else(|| set(cubin.sections.last_mut()?, &SECTION_SETTINGS, name, rest))
            .or_else(|| set(cubin.segments.last_mut()?, &SEGMENT_SETTINGS, name, rest));
        outcome.unwrap_or_else(|| {
            let known = OTHERS
                .into_iter()
                .chain(DIRECTIVES)
                .chain(VALUES.map(|(name, ..)| name))
                .chain(SECTION_SETTINGS.map(|(name, ..)| name));
            let problem = Problem::new(name, format!("there is no directive `{name}` here"));
            Err(if dialect::is_redundant(name) {
                problem.help("declare a symbol with `.symbol`, at the end of .symtab")
            } else {
                problem.among(known)
            })
        })
    }

    fn append(&mut self, at: &'t str, bytes: &[u8]) -> Outcome<'t> {
        match self.current(at)? {
            (section, _) if section.has_bytes() => section.data.extend(bytes),
            _ => return Err(Problem::new(at, "a section of this type holds no bytes, and takes only `.zero`")),
        }
        Ok(())
    }

    fn zeros(&mut self, at: &'t str, count: u64) -> Outcome<'t> {
        self.zeros_so_far = self.zeros_so_far.saturating_add(if self.current(at)?.0.has_bytes() { count } else { 0 });
        if self.zeros_so_far > SIZE_LIMIT as u64 {
            return Err(Problem::new(at, format!("a cubin can have at most {SIZE_LIMIT} bytes")));
        }
        match self.current(at)?.0 {
            section if section.has_bytes() => section.data.resize(section.data.len() + count as usize, 0),
            section => section.reserved = section.reserved.saturating_add(count),
        }
        Ok(())
    }

    /// Pads the current section to `alignment`. A section's first `.align` also sets the section's own alignment.
    fn align(&mut self, at: &'t str, alignment: u64) -> Outcome<'t> {
        let (section, body) = self.current(at)?;
        if !std::mem::replace(&mut body.has_alignment, true) {
            section.alignment = alignment;
        }
        let size = section.present_size();
        self.zeros(at, size.checked_next_multiple_of(alignment).unwrap_or(size) - size)
    }

    fn value(&mut self, text: &'t str, size: usize) -> Outcome<'t> {
        let known = literal(text).filter(|number| number >> (8 * size) == 0);
        if known.is_none() {
            let site = self.here(text)?;
            self.bodies[site.section].values.push((site, size));
        }
        self.append(text, &known.unwrap_or(0).to_le_bytes()[..size])
    }

    fn attribute(&mut self, format: u8, rest: &'t str) -> Outcome<'t> {
        let mut items = items(rest);
        let code = number(items.next().unwrap_or(rest), 8, &ATTRIBUTES)? as u8;
        let values: Vec<_> = items.collect();
        self.append(rest, &[format, code])?;
        match (format, &values[..], u16::try_from(4 * values.len())) {
            (LIST, _, Ok(size)) => self
                .append(rest, &size.to_le_bytes())
                .and_then(|()| values.iter().try_for_each(|value| self.value(value, 4))),
            (..LIST, [], _) => self.append(rest, &[0, 0]),
            (..LIST, [value], _) => self.value(value, 2),
            _ => Err(Problem::new(rest, "this attribute has too many values")),
        }
    }

    fn symbol(&mut self, rest: &'t str) -> Outcome<'t> {
        let [name, kind, binding, ref options @ ..] = items(rest).collect::<Vec<_>>()[..] else {
            return Err(Problem::new(rest, "this takes a name, a type and a binding")
                .help(r#"as in .symbol "vprintf", STT_FUNC, STB_GLOBAL"#));
        };
        let kind = number(kind, 4, &SYMBOL_KINDS)? as u8;
        let binding = number(binding, 4, &BINDINGS)? as u8;
        let mut symbol = Symbol { kind, binding, ..Symbol::default() };
        let body = self.current(rest)?.1;
        let mut has_name_offset = false;
        let mut is_new = true;
        for option in options {
            let (key, value) = option.split_once('=').unwrap_or((option, option));
            let value = |bits| number(value.trim_ascii(), bits, &NUMBERS);
            match key.trim_ascii() {
                "index" if value(32)? != body.symbols.len() as u64 => {
                    let help = "symbols are referred to by number, so none can be removed, and new ones come last";
                    return Err(Problem::new(option, format!("this is symbol {}", body.symbols.len())).help(help));
                }
                "index" => is_new = false,
                "section" => symbol.section = value(16)? as u16,
                "value" => symbol.value = value(64)?,
                "size" => symbol.size = value(64)?,
                "other" => symbol.other = value(8)? as u8,
                "name" => (symbol.name, has_name_offset) = (value(32)? as u32, true),
                _ => return Err(Problem::new(option, "the options are index, section, value, size, other and name")),
            }
        }
        body.symbols.push(Declaration { at: name, name: text::string(name)?, symbol, has_name_offset, is_new });
        Ok(())
    }
}
