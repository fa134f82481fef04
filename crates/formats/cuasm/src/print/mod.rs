//! The disassembler: prints a cubin as text.

mod code;
mod data;
mod source;
mod tables;

use std::fmt::{self, Write};
use std::path::Path;

use foldhash::HashMap;
use lanescope_cubin::elf::{Cubin, Relocation, Section, Symbol};
use lanescope_debuginfo::demangle;
use lanescope_sass::Table;

use crate::names::{HEADER_SETTINGS, SECTION_SETTINGS, SEGMENT_KINDS, SEGMENT_SETTINGS, Setting, Strings, is_in_label};
use crate::{VERSION, attributes, fingerprint, has_fingerprint};

const STT_SECTION: u8 = 3;

struct Printer<'c> {
    cubin: &'c Cubin,
    /// The encodings of the cubin's target. Without a table, every instruction is printed as a number.
    table: Option<&'static Table>,
    symbols: Vec<Symbol>,
    symbol_names: Vec<&'c [u8]>,
    /// The name of each symbol that an expression can refer to.
    labels: Vec<Option<&'c str>>,
    /// For each section, the indices of the symbols that have a label in it, sorted by value.
    section_symbols: Vec<Vec<usize>>,
    /// For each section, the indices of the relocation sections that apply to it.
    relocation_tables: Vec<Vec<usize>>,
    /// For each relocation section, the relocations that are not printed as an operand.
    relocations: Vec<Option<Vec<Relocation>>>,
    attribute_sections: Vec<Option<usize>>,
    register_counts: HashMap<u32, u32>,
    source: source::Source,
    out: String,
}

/// Prints `cubin` as text that [`assemble`](crate::assemble) reads. `read_source` gives the contents of a source file,
/// whose lines become comments.
pub fn disassemble(cubin: &Cubin, read_source: impl Fn(&Path) -> Option<Vec<u8>>) -> String {
    let mut printer = Printer::new(cubin, &read_source);
    // Writing to a string cannot fail.
    let _ = printer.file();
    printer.out
}

/// Formats `bytes` as a string literal.
fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' | '\n' | '\t' => text.extend(character.escape_default()),
                _ if character.is_control() => {
                    text.extend(character.to_string().bytes().map(|byte| format!("\\x{byte:02x}")))
                }
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text + "\""
}

/// Formats `bytes` for a comment, with spaces in place of control characters.
fn plain(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, " ")
}

/// A comment with the demangled name of `symbol`, if that differs.
fn demangled(symbol: &[u8]) -> Option<String> {
    // A function inside a kernel is called `$kernel$function`.
    let symbol = plain(symbol);
    let last = symbol.rsplit('$').next()?;
    Some(demangle(last)).filter(|name| name != last).map(|name| format!("  // {}", plain(name.as_bytes())))
}

impl<'c> Printer<'c> {
    fn new(cubin: &'c Cubin, read_source: &dyn Fn(&Path) -> Option<Vec<u8>>) -> Self {
        let symbols = cubin.symbols();
        let symbol_names = cubin.symbol_names();
        let count = cubin.sections.len();
        let mut uses = HashMap::<&[u8], usize>::default();
        symbol_names.iter().for_each(|name| *uses.entry(name).or_default() += 1);
        let label = |name: &&'c [u8]| {
            let is_word =
                name.iter().all(|&byte| is_in_label(byte)) && name.first().is_some_and(|first| !first.is_ascii_digit());
            let is_reserved = name.starts_with(b".L_") || name.starts_with(b".CUASM") || *name == b".";
            str::from_utf8(name).ok().filter(|_| is_word && !is_reserved && uses[name] == 1)
        };
        let labels: Vec<_> = symbol_names.iter().map(label).collect();

        let mut section_symbols = vec![Vec::new(); count];
        let mut relocation_tables = vec![Vec::new(); count];
        for (index, symbol) in
            symbols.iter().enumerate().filter(|(index, symbol)| labels[*index].is_some() && symbol.kind != STT_SECTION)
        {
            section_symbols.get_mut(usize::from(symbol.section)).into_iter().for_each(|list| list.push(index));
        }
        section_symbols.iter_mut().for_each(|list| list.sort_by_key(|&index| symbols[index].value));
        let relocations: Vec<_> = cubin.sections.iter().map(Section::relocations).collect();
        for (index, section) in cubin.sections.iter().enumerate().filter(|(index, _)| relocations[*index].is_some()) {
            relocation_tables.get_mut(section.info as usize).into_iter().for_each(|list| list.push(index));
        }
        Printer {
            cubin,
            table: Table::of(cubin.header.target()),
            source: source::Source::of(cubin, &symbols, read_source),
            symbols,
            symbol_names,
            labels,
            section_symbols,
            relocation_tables,
            relocations,
            attribute_sections: attributes::info_sections(cubin),
            register_counts: attributes::register_counts(cubin),
            out: String::new(),
        }
    }

    fn settings<T>(&mut self, mut record: T, settings: &[Setting<T>]) -> fmt::Result {
        for (directive, field, _, names) in settings {
            if let value @ 1.. = *field(&mut record) {
                writeln!(self.out, "\t{directive} {}", names.name(value))?;
            }
        }
        Ok(())
    }

    fn file(&mut self) -> fmt::Result {
        let cubin = self.cubin;
        writeln!(self.out, "// A cubin for sm_{}. `lanescope asm` builds it from this text.", cubin.header.target())?;
        writeln!(
            self.out,
            "// An offset such as /*0010*/ says where a line was. Keep it when you move the line; a new line has none."
        )?;
        writeln!(self.out, "\t.cuasm_version {VERSION}")?;
        self.settings(cubin.header.clone(), &HEADER_SETTINGS)?;
        if cubin.header.original != 0 {
            writeln!(self.out, "\t.edited_from {:#x}", cubin.header.original)?;
        }

        // Print the code first, because that removes relocations from their sections.
        let mut bodies = HashMap::default();
        for index in (0..cubin.sections.len()).filter(|&index| cubin.sections[index].is_code()) {
            let before = std::mem::take(&mut self.out);
            self.code(index)?;
            bodies.insert(index, std::mem::replace(&mut self.out, before));
        }
        self.out.reserve(bodies.values().map(String::len).sum());
        let names =
            Strings::of(cubin.sections.get(cubin.header.names_section as usize).map_or(&[], |table| &table.data));
        let mut ranges = HashMap::default();
        for (index, section) in cubin.sections.iter().enumerate() {
            self.heading(index, section, &names)?;
            let first = *ranges.entry((section.offset, section.data.len())).or_insert(index);
            match bodies.remove(&index) {
                Some(body) => self.out += &body,
                None if first != index && section.is_mercury() && !section.data.is_empty() => {
                    writeln!(self.out, "\t.same_as {first}")?
                }
                None => {
                    if has_fingerprint(section) {
                        writeln!(self.out, "\t.fingerprint {:#018x}", fingerprint(&section.data))?;
                    }
                    self.contents(index)?
                }
            }
        }
        for segment in &cubin.segments {
            writeln!(self.out, "\n\t.__segment {}, {}", SEGMENT_KINDS.name(segment.kind), segment.flags)?;
            self.settings(segment.clone(), &SEGMENT_SETTINGS)?;
        }
        for (offset, bytes) in &cubin.fillers {
            writeln!(self.out, "\n\t.filler {offset:#x}, {}", quoted(bytes))?;
        }
        Ok(())
    }

    fn heading(&mut self, index: usize, section: &Section, names: &Strings) -> fmt::Result {
        let name = self.cubin.section_name(section);
        let function = name.windows(3).position(|window| window == b"._Z").and_then(|at| demangled(&name[at + 1..]));
        writeln!(
            self.out,
            "\n\t.section {}{}\n\t.__section_index {index}",
            quoted(name),
            function.unwrap_or_default()
        )?;
        if names.find(name) != Some(section.name) {
            writeln!(self.out, "\t.__section_name {:#x}", section.name)?;
        }
        writeln!(self.out, "\t.__section_offset {:#x}", section.offset.unwrap_or_default())?;
        self.settings(Section { data: Vec::new(), ..*section }, &SECTION_SETTINGS)?;
        writeln!(self.out, "\t.align {}", section.alignment)
    }

    fn contents(&mut self, index: usize) -> fmt::Result {
        let section = &self.cubin.sections[index];
        if !section.has_bytes() {
            return if section.reserved > 0 { writeln!(self.out, "\t.zero {}", section.reserved) } else { Ok(()) };
        }
        if let Some(relocations) = self.relocations[index].take() {
            return self.relocation_table(section, &relocations);
        }
        if let Some(attributes) = attributes::read(section) {
            return self.attributes(&attributes);
        }
        if self.cubin.symbol_table() == Some(index) && !self.symbols.is_empty() {
            return self.symbol_table();
        }
        self.data(index)
    }
}

fn label(section: impl std::fmt::Display, offset: u64) -> String {
    format!(".L_{section}_{offset:x}")
}
