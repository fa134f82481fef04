//! The entries of symbol tables and relocation sections.

use object::elf::{self, Rel64, Rela64, Sym64};
use object::{I64, LittleEndian as LE, U16, U32, U64, pod};

use super::{Cubin, Section, string_at};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    pub name: u32,
    pub kind: u8,
    pub binding: u8,
    pub other: u8,
    pub section: u16,
    pub value: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u64,
    pub kind: u32,
    pub symbol: u32,
    /// Always zero in a section of type `SHT_REL`.
    pub addend: i64,
}

impl Symbol {
    pub fn is_function(&self) -> bool {
        self.kind == elf::STT_FUNC
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(pod::bytes_of(&Sym64 {
            st_name: U32::new(LE, self.name),
            st_info: self.binding << 4 | self.kind,
            st_other: self.other,
            st_shndx: U16::new(LE, self.section),
            st_value: U64::new(LE, self.value),
            st_size: U64::new(LE, self.size),
        }));
    }
}

impl Section {
    /// The section's symbols, or `None` if it is not a complete symbol table.
    pub fn symbols(&self) -> Option<Vec<Symbol>> {
        let symbol = |raw: &Sym64<LE>| Symbol {
            name: raw.st_name.get(LE),
            kind: raw.st_type(),
            binding: raw.st_bind(),
            other: raw.st_other,
            section: raw.st_shndx.get(LE),
            value: raw.st_value.get(LE),
            size: raw.st_size.get(LE),
        };
        if self.kind != elf::SHT_SYMTAB.into() {
            return None;
        }
        let entries = pod::slice_from_all_bytes(&self.data).ok()?;
        Some(entries.iter().map(symbol).collect())
    }

    pub fn has_addends(&self) -> bool {
        self.kind == elf::SHT_RELA.into()
    }

    /// The section's relocations, or `None` if it is not a complete relocation section.
    pub fn relocations(&self) -> Option<Vec<Relocation>> {
        let relocation = |raw: Rela64<LE>| Relocation {
            offset: raw.r_offset.get(LE),
            kind: raw.r_type(LE, false),
            symbol: raw.r_sym(LE, false),
            addend: raw.r_addend.get(LE),
        };
        Some(match u32::try_from(self.kind) {
            Ok(elf::SHT_RELA) => pod::slice_from_all_bytes(&self.data).ok()?.iter().copied().map(relocation).collect(),
            Ok(elf::SHT_REL) => pod::slice_from_all_bytes::<Rel64<LE>>(&self.data)
                .ok()?
                .iter()
                .map(|&raw| relocation(raw.into()))
                .collect(),
            _ => return None,
        })
    }

    pub fn push_relocation(&mut self, Relocation { offset, kind, symbol, addend }: Relocation) {
        let raw = Rela64 {
            r_offset: U64::new(LE, offset),
            r_info: Rela64::r_info(LE, false, symbol, kind),
            r_addend: I64::new(LE, addend),
        };
        let size = if self.has_addends() { size_of::<Rela64<LE>>() } else { size_of::<Rel64<LE>>() };
        self.data.extend(&pod::bytes_of(&raw)[..size]);
    }

    pub fn set_relocations(&mut self, relocations: impl IntoIterator<Item = Relocation>) {
        self.data.clear();
        relocations.into_iter().for_each(|relocation| self.push_relocation(relocation));
    }
}

impl Cubin {
    /// The index of the symbol table.
    pub fn symbol_table(&self) -> Option<usize> {
        self.sections.iter().position(|section| section.kind == elf::SHT_SYMTAB.into())
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        self.symbol_table().and_then(|index| self.sections[index].symbols()).unwrap_or_default()
    }

    pub fn set_symbols(&mut self, symbols: &[Symbol]) {
        if let Some(index) = self.symbol_table().filter(|_| !symbols.is_empty()) {
            self.sections[index].data.clear();
            symbols.iter().for_each(|symbol| symbol.write(&mut self.sections[index].data));
        }
    }

    pub fn symbol_strings(&self) -> &[u8] {
        let strings = self.symbol_table().and_then(|index| self.sections.get(self.sections[index].link as usize));
        strings.map_or(&[], |strings| &strings.data)
    }

    /// The name of each of [`symbols`](Self::symbols).
    pub fn symbol_names(&self) -> Vec<&[u8]> {
        let strings = self.symbol_strings();
        self.symbols().iter().map(|symbol| string_at(strings, symbol.name.into())).collect()
    }
}
