//! The source lines of instructions, from a code object's DWARF.

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use foldhash::HashMap;
use lanescope_ir::{LineEntry, Position, Sources};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection};

use crate::{Instruction, Target};

const MAX_INLINED: usize = 200;

pub struct Lines<'a> {
    target: Target,
    dwarf: Option<addr2line::Context<EndianSlice<'a, LittleEndian>>>,
    pub sources: Sources,
    files: HashMap<String, u32>,
    entries: HashMap<LineEntry, u32>,
}

impl<'a> Lines<'a> {
    /// Damaged debug information counts as none.
    pub fn new(file: &'a [u8], target: Target) -> Self {
        let elf = ElfFile64::<object::LittleEndian>::parse(file).ok();
        let section = |id: SectionId| {
            let bytes = elf.as_ref().and_then(|elf| elf.section_by_name(id.name())?.data().ok());
            Ok::<_, ()>(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
        };
        let dwarf = Dwarf::load(section).ok().and_then(|dwarf| addr2line::Context::from_dwarf(dwarf).ok());
        Lines { target, dwarf, sources: Sources::default(), files: HashMap::default(), entries: HashMap::default() }
    }

    /// The source position of `instruction`. Without line information, its address and mnemonic stand in for the file
    /// name.
    pub fn position(&mut self, instruction: &Instruction) -> Position {
        let address = instruction.address;
        let mut chain = Vec::new();
        if let Some(mut frames) = self.dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(address).skip_all_loads().ok())
        {
            let locations =
                std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED).filter_map(|frame| frame.location);
            chain.extend(locations.filter_map(|location| {
                Some((location.file?.to_owned(), location.line.filter(|&line| line > 0)?, location.column.unwrap_or(0)))
            }));
        }
        if chain.is_empty() {
            chain.push((format!("{} code at {address:#x}, {}", self.target, instruction.name()), 0, 0));
        }
        let source = chain.into_iter().rev().fold(None, |inlined_at, (file, line, column)| {
            let Sources { files, lines } = &mut self.sources;
            let file = *self.files.entry(file).or_insert_with_key(|file| {
                files.push(file.clone());
                files.len() as u32 - 1
            });
            Some(*self.entries.entry(LineEntry { file, line, column, inlined_at }).or_insert_with_key(|&entry| {
                lines.push(entry);
                lines.len() as u32 - 1
            }))
        });
        Position { assembly_line: address as u32, offset: address as u32, source }
    }
}
