//! Writes a cubin. Each part stays where it was, except as far as the parts before it have grown or shrunk.

use object::elf::{self, FileHeader64, Ident, ProgramHeader64, SectionHeader64};
use object::{LittleEndian as LE, U16, U32, U64, pod};

use super::{Cubin, EM_CUDA, HEADER_SIZE, Header, Section, Segment, corrupt};
use crate::{Error, within_limit};

const SECTION_HEADER_SIZE: u64 = size_of::<SectionHeader64<LE>>() as u64;
const SEGMENT_HEADER_SIZE: u64 = size_of::<ProgramHeader64<LE>>() as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Header,
    Section(usize),
    SectionHeaders,
    SegmentHeaders,
    Filler(usize),
}

/// A byte range of the file, with its old and new offset and size.
#[derive(Clone, Copy)]
struct Piece {
    owner: Owner,
    old: u64,
    old_size: u64,
    new: u64,
    new_size: u64,
    alignment: u64,
}

impl Header {
    pub(super) fn bytes(&self) -> [u8; HEADER_SIZE] {
        let half = |value: u64| U16::new(LE, value as u16);
        let raw = FileHeader64 {
            e_ident: Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: self.os_abi as u8,
                abi_version: self.abi_version as u8,
                padding: std::array::from_fn(|at| self.original.to_le_bytes()[at]),
            },
            e_type: half(self.kind),
            e_machine: half(EM_CUDA.into()),
            e_version: U32::new(LE, self.version as u32),
            e_entry: U64::new(LE, self.entry),
            e_phoff: U64::new(LE, self.segments_offset),
            e_shoff: U64::new(LE, self.sections_offset),
            e_flags: U32::new(LE, self.flags as u32),
            e_ehsize: half(HEADER_SIZE as u64),
            e_phentsize: half(self.segment_header_size),
            e_phnum: half(self.segment_count),
            e_shentsize: half(SECTION_HEADER_SIZE),
            e_shnum: half(self.section_count),
            e_shstrndx: half(self.names_section),
        };
        std::array::from_fn(|at| pod::bytes_of(&raw)[at])
    }
}

impl Section {
    fn header(&self, offset: u64) -> SectionHeader64<LE> {
        SectionHeader64 {
            sh_name: U32::new(LE, self.name as u32),
            sh_type: U32::new(LE, self.kind as u32),
            sh_flags: U64::new(LE, self.flags),
            sh_addr: U64::new(LE, self.address),
            sh_offset: U64::new(LE, offset),
            sh_size: U64::new(LE, self.present_size()),
            sh_link: U32::new(LE, self.link as u32),
            sh_info: U32::new(LE, self.info as u32),
            sh_addralign: U64::new(LE, self.alignment),
            sh_entsize: U64::new(LE, self.entry_size),
        }
    }
}

impl Cubin {
    /// The pieces of the file, sorted by their old offsets.
    fn pieces(&self) -> Vec<Piece> {
        let piece =
            |owner, old, old_size, new_size, alignment| Piece { owner, old, old_size, new: old, new_size, alignment };
        let old_size =
            |section: &Section| if section.has_bytes() && section.offset.is_some() { section.size } else { 0 };
        let end = self
            .sections
            .iter()
            .filter_map(|section| Some(section.offset?.saturating_add(old_size(section))))
            .max()
            .unwrap_or(0);
        let sections = self.sections.iter().enumerate().map(|(index, section)| {
            let size = if section.is_dropped { 0 } else { section.data.len() as u64 };
            piece(Owner::Section(index), section.offset.unwrap_or(end), old_size(section), size, section.alignment)
        });
        let fillers = self.fillers.iter().enumerate().map(|(index, (offset, bytes))| {
            piece(Owner::Filler(index), *offset, bytes.len() as u64, bytes.len() as u64, 1)
        });
        let header = &self.header;
        let kept = self.sections.iter().filter(|section| !section.is_dropped).count();
        let table = |owner, old, old_count: u64, count: usize, size| {
            piece(owner, old, old_count * size, count as u64 * size, 8)
        };
        let tables = [
            Some(piece(Owner::Header, 0, HEADER_SIZE as u64, HEADER_SIZE as u64, 1)),
            Some(table(Owner::SectionHeaders, header.sections_offset, header.section_count, kept, SECTION_HEADER_SIZE)),
            (!self.segments.is_empty()).then(|| {
                table(
                    Owner::SegmentHeaders,
                    header.segments_offset,
                    header.segment_count,
                    self.segments.len(),
                    SEGMENT_HEADER_SIZE,
                )
            }),
        ];
        let mut pieces: Vec<_> = sections.chain(fillers).chain(tables.into_iter().flatten()).collect();
        pieces.sort_by_key(|piece| (piece.old, piece.old_size > 0, piece.owner));
        pieces
    }

    pub(super) fn find_fillers(&self, bytes: &[u8]) -> Vec<(u64, Vec<u8>)> {
        let mut fillers = Vec::new();
        let mut covered = 0;
        let ranges = self
            .pieces()
            .into_iter()
            .filter(|piece| piece.old_size > 0)
            .map(|piece| (piece.old as usize, piece.old_size as usize));
        for (start, size) in ranges.chain([(bytes.len(), 0)]) {
            match bytes.get(covered..start).unwrap_or_default() {
                gap if gap.iter().any(|&byte| byte != 0) => fillers.push((covered as u64, gap.to_vec())),
                [_, ..] if size == 0 => fillers.push((start as u64, Vec::new())),
                _ => {}
            }
            covered = covered.max(start + size);
        }
        fillers
    }

    fn place(&self) -> Result<Vec<Piece>, Error> {
        let mut pieces = self.pieces();
        // `shift` is how far the next piece moves. `last_shift` is how far the last piece with bytes moved.
        let mut shift = 0_u64;
        let mut last_shift = 0;
        let mut old_end = 0;
        for piece in &mut pieces {
            within_limit(piece.old.saturating_add(piece.old_size))?;
            let is_new = matches!(piece.owner, Owner::Section(index) if self.sections[index].offset.is_none());
            if piece.old < old_end {
                piece.new = piece.old.wrapping_add(last_shift);
                if piece.new_size > piece.old_size && piece.old_size == 0 {
                    return Err(corrupt("a section that has grown lies inside another"));
                }
                continue;
            }
            piece.new = piece.old.wrapping_add(shift);
            if shift != 0 || is_new {
                piece.new = piece.new.checked_next_multiple_of(piece.alignment.max(1)).unwrap_or(u64::MAX);
            }
            within_limit(piece.new.saturating_add(piece.new_size))?;
            last_shift = piece.new.wrapping_sub(piece.old);
            old_end = piece.old + piece.old_size;
            shift = (piece.new + piece.new_size).wrapping_sub(old_end);
        }
        Ok(pieces)
    }

    fn moved(&self, segment: &Segment, pieces: &[Piece]) -> ProgramHeader64<LE> {
        let start = segment.offset;
        let end = segment.offset.saturating_add(segment.file_size);
        let from = |offset| pieces.partition_point(|piece: &Piece| piece.old < offset);
        let inside = &pieces[from(start)..from(end.saturating_add(1)).max(from(start))];
        let is_kept = |piece: &&Piece| !matches!(piece.owner, Owner::Section(index) if self.sections[index].is_dropped);
        let mut full = inside.iter().filter(|piece| piece.old_size > 0 && piece.old < end).filter(is_kept);
        let first = full.clone().next().or(inside.first());
        let offset = first.map_or(start, |piece| piece.new.wrapping_sub(piece.old - start));
        let new_end = full
            .next_back()
            .map(|piece| (piece.new + piece.new_size).wrapping_add(end.wrapping_sub(piece.old + piece.old_size)));
        let file_size = new_end.map_or(segment.file_size, |end| end.wrapping_sub(offset));
        let growth = inside.iter().filter(|_| segment.memory_size > segment.file_size).map(|piece| match piece.owner {
            Owner::Section(index) if !self.sections[index].has_bytes() => {
                self.sections[index].reserved.wrapping_sub(self.sections[index].size)
            }
            _ => 0,
        });
        let memory_size =
            growth.fold(segment.memory_size.wrapping_add(file_size).wrapping_sub(segment.file_size), u64::wrapping_add);
        ProgramHeader64 {
            p_type: U32::new(LE, segment.kind as u32),
            p_flags: U32::new(LE, segment.flags as u32),
            p_offset: U64::new(LE, offset),
            p_vaddr: U64::new(LE, segment.address),
            p_paddr: U64::new(LE, segment.physical_address),
            p_filesz: U64::new(LE, file_size),
            p_memsz: U64::new(LE, memory_size),
            p_align: U64::new(LE, segment.alignment),
        }
    }

    /// Renumbers the sections to close the gaps that dropped sections leave.
    fn renumber(&mut self) {
        let dropped: Vec<_> =
            (0..).zip(&self.sections).filter(|(_, section)| section.is_dropped).map(|(index, _)| index).collect();
        let count = self.sections.len() as u64;
        let mut symbols = self.symbols();
        let number =
            |old: u64| if old < count { old - dropped.partition_point(|&index| index < old) as u64 } else { old };
        symbols.iter_mut().for_each(|symbol| symbol.section = number(symbol.section.into()) as u16);
        self.set_symbols(&symbols);
        for section in &mut self.sections {
            section.link = number(section.link);
            if section.flags & u64::from(elf::SHF_INFO_LINK) != 0 {
                section.info = number(section.info);
            }
        }
    }

    pub fn write(mut self) -> Result<Vec<u8>, Error> {
        if self.sections.len().max(self.segments.len()) >= elf::SHN_LORESERVE.into() {
            return Err(corrupt("it has more than 65,279 sections or segments"));
        }
        self.renumber();
        let pieces = self.place()?;
        let mut header = self.header.clone();
        let mut offsets = vec![0; self.sections.len()];
        for piece in &pieces {
            match piece.owner {
                Owner::Section(index) => offsets[index] = piece.new,
                Owner::SectionHeaders => {
                    (header.sections_offset, header.section_count) = (piece.new, piece.new_size / SECTION_HEADER_SIZE)
                }
                Owner::SegmentHeaders => {
                    (header.segments_offset, header.segment_count) = (piece.new, self.segments.len() as u64)
                }
                Owner::Header | Owner::Filler(_) => {}
            }
        }
        let sections: Vec<_> = self
            .sections
            .iter()
            .zip(offsets)
            .filter(|(section, _)| !section.is_dropped)
            .map(|(section, at)| section.header(at))
            .collect();
        let segments: Vec<_> = self.segments.iter().map(|segment| self.moved(segment, &pieces)).collect();
        let header = header.bytes();
        let mut bytes = Vec::new();
        for piece in pieces {
            let data = match piece.owner {
                Owner::Header => &header[..],
                Owner::Section(_) if piece.new_size == 0 => continue,
                Owner::Section(index) => &self.sections[index].data,
                Owner::SectionHeaders => pod::bytes_of_slice(&sections),
                Owner::SegmentHeaders => pod::bytes_of_slice(&segments),
                Owner::Filler(index) => &self.fillers[index].1,
            };
            let end = within_limit(piece.new.saturating_add(piece.new_size))?;
            bytes.resize(bytes.len().max(end), 0);
            bytes[end - data.len()..end].copy_from_slice(data);
        }
        Ok(bytes)
    }
}
