//! A cubin: an ELF file of machine code, which keeps a copy of its PTX when built with `-lineinfo` or `-G`.

use std::borrow::Cow;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::elf::NO_DATA_SECTION_TYPES;
use crate::{Error, within_limit};

type Header = FileHeader64<LE>;

/// The PTX that `cubin` has kept of each file that went into it, less the `.loc` and `.file` lines.
pub fn embedded_ptx(cubin: &[u8]) -> Result<Vec<String>, Error> {
    let sections = Header::parse(cubin)?.sections(LE, cubin)?;
    let mut texts = Vec::new();
    let mut size = 0;
    for section in sections.iter() {
        if sections.section_name(LE, section)?.starts_with(b".nv_debug_ptx_txt") {
            let bytes = section.data(LE, cubin)?;
            size += bytes.len();
            if size > cubin.len() {
                return Err(Error::CorruptCubin("its sections of PTX overlap".into()));
            }
            texts.push(String::from_utf8_lossy(bytes).replace('\0', "\n"));
        }
    }
    Ok(texts)
}

/// The note in which a cubin of CUDA 13 names the tools that made it, and their options.
pub(crate) fn tool_note(cubin: &[u8]) -> Result<Cow<'_, str>, Error> {
    let note = Header::parse(cubin)?.sections(LE, cubin)?.section_by_name(LE, b".note.nv.tkinfo");
    Ok(String::from_utf8_lossy(note.map_or(Ok(&[][..]), |(_, section)| section.data(LE, cubin))?))
}

/// The size of a cubin. `prefix(n)` returns the cubin's first `n` bytes.
pub(crate) fn size<'a>(prefix: impl Fn(usize) -> &'a [u8]) -> Result<usize, Error> {
    let header = Header::parse(prefix(size_of::<Header>()))?;
    let table = u64::from(header.e_shnum(LE)) * size_of::<SectionHeader64<LE>>() as u64;
    let tables_end = within_limit(header.e_shoff(LE).saturating_add(table))?.max(size_of::<Header>());
    let segments = u64::from(header.e_phnum(LE)) * u64::from(header.e_phentsize(LE));
    let segments_end = if segments == 0 { 0 } else { header.e_phoff(LE).saturating_add(segments) };
    let sections = header.section_headers(LE, prefix(tables_end))?.iter();
    let ranges = sections
        .filter(|section| !NO_DATA_SECTION_TYPES.contains(&section.sh_type(LE)))
        .filter_map(|section| section.file_range(LE));
    let ends = ranges.map(|(offset, size)| offset.saturating_add(size)).chain([segments_end]);
    within_limit(ends.fold(tables_end as u64, u64::max))
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Error::CorruptCubin(error.to_string())
    }
}
