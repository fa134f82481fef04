//! Assembles the `.section` blocks of a module, as a linker would.

use std::collections::HashMap;

use lanescope_ptx::Module;

use crate::code::Labels;

/// Each symbol gets a synthetic address that is a nonzero multiple of this. Code offsets lie below the first.
const SYMBOL_SPACING: u64 = 1 << 32;

pub struct Sections<'m> {
    contents: HashMap<&'m str, Vec<u8>>,
    symbols: Vec<&'m str>,
    /// The offsets in `.debug_info` that hold a label of the code.
    pub code_references: Vec<usize>,
}

impl<'m> Sections<'m> {
    pub fn assemble(module: &'m Module, code: &Labels) -> Self {
        let mut contents = HashMap::<_, Vec<u8>>::new();
        let mut labels = HashMap::new();
        let mut relocations = Vec::new();
        for section in module.sections() {
            let bytes = contents.entry(section.name).or_default();
            let start = bytes.len() as u64;
            labels.extend(section.data.labels().map(|(label, offset)| (label, start + offset)));
            relocations.extend(section.data.relocations().map(|relocation| (section.name, start, relocation)));
            bytes.extend(section.data.bytes());
        }

        let mut symbols = Vec::new();
        let mut code_references = Vec::new();
        let mut address_of = |name: &'m str| match (code.get(name), labels.get(name)) {
            (Some(&offset), _) => offset.into(),
            (_, Some(&offset)) => offset,
            _ if name.starts_with('.') => 0,
            _ => {
                symbols.push(name);
                symbols.len() as u64 * SYMBOL_SPACING
            }
        };
        for (section, start, relocation) in relocations {
            let value = address_of(relocation.symbol).wrapping_sub(relocation.minus.map_or(0, &mut address_of));
            let value = value.wrapping_add_signed(relocation.addend).to_le_bytes();
            let at = (start + relocation.offset) as usize;
            let size = usize::from(relocation.size);
            contents.entry(section).or_default()[at..at + size].copy_from_slice(&value[..size]);
            if section == ".debug_info" && code.contains_key(relocation.symbol) {
                code_references.push(at);
            }
        }
        Sections { contents, symbols, code_references }
    }

    pub fn get(&self, name: &str) -> &[u8] {
        self.contents.get(name).map_or(&[], Vec::as_slice)
    }

    /// The symbol that `address` was assembled from, and the offset in it.
    pub fn symbol_at(&self, address: u64) -> Option<(&'m str, i64)> {
        let index = (address / SYMBOL_SPACING).checked_sub(1)?;
        Some((self.symbols.get(index as usize)?, (address % SYMBOL_SPACING) as i64))
    }
}
