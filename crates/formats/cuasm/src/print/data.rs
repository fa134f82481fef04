//! The text of a section of data.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::{Printer, demangled, label, quoted};

const SHT_STRTAB: u64 = 3;
const SHT_PROGBITS: u64 = 1;
const BYTES_TO_A_LINE: usize = 16;
/// Among other bytes, a shorter run of zeros or of text does not get a directive of its own.
const SHORTEST_RUN: usize = 8;

fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| text.chars().all(|c| !c.is_control() || c == '\n' || c == '\t'))
}

impl Printer<'_> {
    /// Whether a relocation at `offset` of section `index` gets a label, so that it follows an edit to the data.
    pub(super) fn has_relocation_label(&self, index: u64, offset: u64) -> bool {
        self.cubin
            .sections
            .get(index as usize)
            .is_some_and(|section| self.is_plain(section) && section.is_loaded() && offset <= section.data.len() as u64)
    }

    fn is_plain(&self, section: &lanescope_cubin::elf::Section) -> bool {
        section.has_bytes()
            && !section.is_code()
            && !section.is_mercury()
            && (section.kind == SHT_PROGBITS || section.kind > crate::names::SHT_CUDA_INFO)
    }

    pub(super) fn data(&mut self, index: usize) -> fmt::Result {
        let section = &self.cubin.sections[index];
        let mut marks = BTreeMap::<u64, String>::new();
        let size = section.data.len() as u64;
        let section_symbols =
            self.section_symbols[index].iter().filter_map(|&symbol| Some((self.symbols[symbol], self.labels[symbol]?)));
        let section_symbols: Vec<_> = section_symbols
            .filter(|(symbol, _)| symbol.value.checked_add(symbol.size).is_some_and(|end| end <= size))
            .collect();
        for (symbol, name) in section_symbols.iter().filter(|(symbol, _)| symbol.size > 0) {
            writeln!(marks.entry(symbol.value + symbol.size).or_default(), "\t.size {name}, . - {name}")?;
        }
        for (symbol, name) in section_symbols {
            writeln!(
                marks.entry(symbol.value).or_default(),
                "{name}:{}",
                demangled(name.as_bytes()).unwrap_or_default()
            )?;
        }
        let relocations =
            self.relocation_tables[index].iter().flat_map(|&table| self.cubin.sections[table].relocations()).flatten();
        let slots: BTreeMap<_, _> = relocations
            .filter(|entry| self.has_relocation_label(index as u64, entry.offset))
            .map(|entry| (entry.offset, entry))
            .collect();
        for (offset, relocation) in slots {
            writeln!(
                marks.entry(offset).or_default(),
                "{}:  // {}",
                label(index as u64, offset),
                self.relocation_target(&relocation)
            )?;
        }

        let all_strings = section.kind == SHT_STRTAB || self.cubin.section_name(section).ends_with(b"_ptx_txt");
        let mut done = 0;
        for (offset, mark) in marks.into_iter().chain([(size, String::new())]) {
            self.mixed(&section.data[done..offset as usize], all_strings)?;
            self.out += &mark;
            done = offset as usize;
        }
        Ok(())
    }

    /// Prints `bytes`, with `.string` for strings and `.zero` for runs of zeros.
    fn mixed(&mut self, bytes: &[u8], all_strings: bool) -> fmt::Result {
        // `bytes[done..at]` are plain bytes that have yet to be printed.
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
            at += length;
            done = at;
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
