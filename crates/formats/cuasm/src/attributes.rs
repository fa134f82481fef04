//! The records of a `.nv.info` section.

use lanescope_cubin::elf::{Cubin, Section, Symbol};

use crate::names::SHT_CUDA_INFO;
use crate::number_at;

pub const EIATTR_CTAIDZ_USED: u8 = 0x04;
pub const EIATTR_PARAM_CBANK: u8 = 0x0a;
pub const EIATTR_EXIT_INSTR_OFFSETS: u8 = 0x1c;
pub const EIATTR_REGCOUNT: u8 = 0x2f;
pub const EIATTR_INDIRECT_BRANCH_TARGETS: u8 = 0x34;
pub const EIATTR_NUM_BARRIERS: u8 = 0x4c;
/// The directive for each record format, from 1 to 4: no value, one byte, two bytes, and a list of words.
pub const DIRECTIVES: [&str; 4] = [".attribute_flag", ".attribute_byte", ".attribute_short", ".attribute"];
pub const LIST: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    pub format: u8,
    pub code: u8,
    /// The record's single value, or its list.
    pub values: Vec<u32>,
}

impl Attribute {
    pub fn write(&self, out: &mut Vec<u8>) {
        let short =
            if self.format == LIST { 4 * self.values.len() as u32 } else { self.values.first().copied().unwrap_or(0) };
        out.extend([self.format, self.code].into_iter().chain((short as u16).to_le_bytes()));
        out.extend(self.values.iter().filter(|_| self.format == LIST).flat_map(|value| value.to_le_bytes()));
    }
}

/// Parses the attributes of `section`. Returns `None` if it is not an info section, or is malformed.
pub fn read(section: &Section) -> Option<Vec<Attribute>> {
    let mut rest = (section.kind == SHT_CUDA_INFO).then_some(&section.data[..])?;
    let mut attributes = Vec::new();
    while let [format, code, ..] = *rest {
        let short = number_at(rest, 2, 2)? as usize;
        let (list, after) = rest[4..].split_at_checked(if format == LIST { short } else { 0 })?;
        let values = match (format, list.as_chunks()) {
            (1..LIST, _) => vec![short as u32],
            (LIST, (words, [])) => words.iter().map(|&word| u32::from_le_bytes(word)).collect(),
            _ => return None,
        };
        attributes.push(Attribute { format, code, values });
        rest = after;
    }
    rest.is_empty().then_some(attributes)
}

/// Replaces the contents of `section` with `attributes`. A list that is too long for one record is split into several.
pub fn write(section: &mut Section, attributes: &[Attribute]) {
    const MAX_VALUES: usize = 0x3ffc;
    section.data.clear();
    for attribute in attributes {
        let is_long = attribute.values.len() > u16::MAX as usize / 4;
        let parts = if is_long { attribute.values.chunks(MAX_VALUES).collect() } else { vec![&attribute.values[..]] };
        parts.into_iter().for_each(|part| Attribute { values: part.to_vec(), ..*attribute }.write(&mut section.data));
    }
}

/// For each section, the index of the info section that holds its attributes, if any.
pub fn info_sections(cubin: &Cubin) -> Vec<Option<usize>> {
    let mut found = vec![None; cubin.sections.len()];
    for (index, section) in
        cubin.sections.iter().enumerate().filter(|(_, section)| section.kind == SHT_CUDA_INFO && section.info > 0)
    {
        found.get_mut(section.info as usize).into_iter().for_each(|slot| *slot = Some(index));
    }
    found
}

/// The symbol of the function that a code section holds.
pub fn function_of(code: &Section) -> u32 {
    code.info as u32 & 0xff_ffff
}

/// Whether the function that a code section holds is a kernel.
pub fn is_kernel(code: &Section, symbols: &[Symbol]) -> bool {
    const STO_CUDA_ENTRY: u8 = 0x10;
    symbols.get(function_of(code) as usize).is_some_and(|symbol| symbol.other & STO_CUDA_ENTRY != 0)
}

/// Each function's register count, keyed by its symbol's index.
pub fn register_counts(cubin: &Cubin) -> foldhash::HashMap<u32, u32> {
    let all = cubin.sections.iter().filter_map(read).flatten().filter(|attribute| attribute.code == EIATTR_REGCOUNT);
    let listed: Vec<[u32; 2]> = all.filter_map(|attribute| attribute.values.first_chunk().copied()).collect();
    let mut counts: foldhash::HashMap<_, _> = listed.iter().map(|&[symbol, count]| (symbol, count)).collect();
    // A function that is given two different counts has none.
    for [symbol, count] in listed {
        if counts.get(&symbol) != Some(&count) {
            counts.remove(&symbol);
        }
    }
    counts
}
