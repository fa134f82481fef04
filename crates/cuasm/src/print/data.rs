//! The text of a section of data.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::{Printer, demangled, label, quoted};

const STRING_TABLE: u64 = 3;
const PROGRAM_DATA: u64 = 1;
const BYTES_TO_A_LINE: usize = 16;
/// Shorter runs of zeros or of text, among other bytes, are not set apart.
const SHORTEST_RUN: usize = 8;

fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| text.chars().all(|c| !c.is_control() || c == '\n' || c == '\t'))
}

impl Printer<'_> {
    /// Whether a section's relocations have labels, so that they follow an edit to its data.
    pub(super) fn has_slot(&self, index: u64, offset: u64) -> bool {
        self.cubin
            .sections
            .get(index as usize)
            .is_some_and(|it| self.is_plain(it) && it.is_loaded() && offset <= it.data.len() as u64)
    }

    fn is_plain(&self, section: &lanescope_cubin::elf::Section) -> bool {
        section.has_bytes()
            && !section.is_code()
            && !section.is_mercury()
            && (section.kind == PROGRAM_DATA || section.kind > crate::names::INFO_SECTION)
    }

    pub(super) fn data(&mut self, index: usize) -> fmt::Result {
        let section = &self.cubin.sections[index];
        let mut marks = BTreeMap::<u64, String>::new();
        let size = section.data.len() as u64;
        let residents =
            self.residents[index].iter().filter_map(|&symbol| Some((self.symbols[symbol], self.labels[symbol]?)));
        let residents: Vec<_> =
            residents.filter(|(it, _)| it.value.checked_add(it.size).is_some_and(|end| end <= size)).collect();
        for (symbol, name) in residents.iter().filter(|(symbol, _)| symbol.size > 0) {
            writeln!(marks.entry(symbol.value + symbol.size).or_default(), "\t.size {name}, . - {name}")?;
        }
        for (symbol, name) in residents {
            writeln!(
                marks.entry(symbol.value).or_default(),
                "{name}:{}",
                demangled(name.as_bytes()).unwrap_or_default()
            )?;
        }
        let relocations =
            self.relocation_tables[index].iter().flat_map(|&table| self.cubin.sections[table].relocations()).flatten();
        let slots: BTreeMap<_, _> =
            relocations.filter(|it| self.has_slot(index as u64, it.offset)).map(|it| (it.offset, it)).collect();
        for (offset, relocation) in slots {
            writeln!(
                marks.entry(offset).or_default(),
                "{}:  // {}",
                label(index as u64, offset),
                self.relocation_target(&relocation)
            )?;
        }

        let all_strings = section.kind == STRING_TABLE || self.cubin.section_name(section).ends_with(b"_ptx_txt");
        let mut done = 0;
        for (offset, mark) in marks.into_iter().chain([(size, String::new())]) {
            self.mixed(&section.data[done..offset as usize], all_strings)?;
            self.out += &mark;
            done = offset as usize;
        }
        Ok(())
    }

    /// Bytes, of which some may be strings or runs of zeros.
    fn mixed(&mut self, bytes: &[u8], all_strings: bool) -> fmt::Result {
        // `bytes[done..at]` are neither, and have yet to be written.
        let mut done = 0;
        let mut at = 0;
        while at < bytes.len() {
            let zeros = bytes[at..].iter().take_while(|&&byte| byte == 0).count();
            let length = memchr::memchr(0, &bytes[at..]);
            let is_long =
                |length: usize| all_strings || length >= SHORTEST_RUN || length > 1 && length + 1 == bytes.len();
            let string = length
                .filter(|&length| is_long(length))
                .map(|length| &bytes[at..at + length])
                .filter(|text| is_text(text));
            let (line, length) = match string {
                _ if zeros >= 2 * SHORTEST_RUN => (format!(".zero {zeros}"), zeros),
                Some(text) => (format!(".string {}", quoted(text)), text.len() + 1),
                None => {
                    at += length.map_or(bytes.len() - at, |length| length.max(zeros));
                    continue;
                }
            };
            self.bytes(&bytes[done..at])?;
            writeln!(self.out, "\t{line}")?;
            done = at + length;
            at = at + length;
        }
        self.bytes(&bytes[done..])
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) -> fmt::Result {
        for line in bytes.chunks(BYTES_TO_A_LINE) {
            self.out.push_str("\t.byte");
            for (index, byte) in line.iter().enumerate() {
                self.out.push_str(if index == 0 { " 0x" } else { ", 0x" });
                self.out
                    .extend([byte >> 4, byte & 15].map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
            }
            self.out.push('\n');
        }
        Ok(())
    }
}
