//! The text of symbols, relocations and attributes.

use std::fmt::{self, Write};

use lanescope_cubin::elf::{Relocation, Section};

use super::label;
use super::{Printer, demangled, plain, quoted};
use crate::attributes::{Attribute, DIRECTIVES, EIATTR_REGCOUNT, LIST};
use crate::names::{ATTRIBUTES, BINDINGS, RELOCATIONS, SYMBOL_KINDS, Strings};

/// The attributes whose first value is a symbol: the parameters' bank, the sizes of frames and stacks, and the
/// registers.
const ABOUT_A_SYMBOL: [u8; 5] = [0x0a, 0x11, 0x12, 0x23, EIATTR_REGCOUNT];
const EIATTR_EXTERNS: u8 = 0x0f;

impl Printer<'_> {
    fn symbol_index(&self, index: u32) -> String {
        let label = self.labels.get(index as usize).copied().flatten();
        label.map_or_else(|| index.to_string(), |name| format!("index@({name})"))
    }

    pub(super) fn relocation_target(&self, relocation: &Relocation) -> String {
        let name = plain(self.symbol_names.get(relocation.symbol as usize).copied().unwrap_or_default());
        if relocation.addend == 0 { name } else { format!("{name} + {:#x}", relocation.addend) }
    }

    pub(super) fn symbol_table(&mut self) -> fmt::Result {
        let strings = Strings::of(self.cubin.symbol_strings());
        for (index, (symbol, name)) in self.symbols.iter().zip(&self.symbol_names).enumerate() {
            let kind = SYMBOL_KINDS.name(symbol.kind.into());
            let binding = BINDINGS.name(symbol.binding.into());
            write!(self.out, "\t.symbol {}, {kind}, {binding}, index={index}", quoted(name))?;
            if symbol.section > 0 {
                write!(self.out, ", section={}", symbol.section)?;
            }
            for (key, value) in [("value", symbol.value), ("size", symbol.size), ("other", symbol.other.into())] {
                if value > 0 {
                    write!(self.out, ", {key}={value:#x}")?;
                }
            }
            if strings.find(name) != Some(symbol.name.into()) {
                write!(self.out, ", name={:#x}", symbol.name)?;
            }
            writeln!(self.out, "{}", demangled(name).unwrap_or_default())?;
        }
        Ok(())
    }

    pub(super) fn relocation_table(&mut self, table: &Section, relocations: &[Relocation]) -> fmt::Result {
        for &Relocation { offset, kind, symbol, addend } in relocations {
            let place = if self.has_relocation_label(table.info, offset) {
                label(table.info, offset)
            } else {
                format!("{offset:#x}")
            };
            let kind = RELOCATIONS.name(kind.into());
            let symbol = self.symbol_index(symbol);
            let addend = if table.has_addends() { format!(", {addend:#x}") } else { String::new() };
            writeln!(self.out, "\t.reloc {place}, {kind}, {symbol}{addend}")?;
        }
        Ok(())
    }

    pub(super) fn attributes(&mut self, attributes: &[Attribute]) -> fmt::Result {
        for &Attribute { format, code, ref values } in attributes {
            let mut line = format!("\t{} {}", DIRECTIVES[usize::from(format) - 1], ATTRIBUTES.name(code.into()));
            for (index, &value) in values.iter().enumerate().filter(|(_, value)| format > 1 || **value != 0) {
                let is_symbol =
                    format == LIST && (code == EIATTR_EXTERNS || index == 0 && ABOUT_A_SYMBOL.contains(&code));
                write!(line, ", {}", if is_symbol { self.symbol_index(value) } else { format!("{value:#x}") })?;
            }
            let remark = if code == EIATTR_REGCOUNT { "  // the code's SHI_REGISTERS overrides this" } else { "" };
            writeln!(self.out, "{line}{remark}")?;
        }
        Ok(())
    }
}
