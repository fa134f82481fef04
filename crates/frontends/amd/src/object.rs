//! A code object: an ELF shared library of kernels, which the metadata in an ELF note describes.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    LittleEndian as LE, Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    SymbolKind,
};
use serde::Deserialize;

use crate::bundle::unbundle;
use crate::{Error, Kernel, SIZE_LIMIT, TARGETS, Target, corrupt};

const EF_AMDGPU_MACH: u32 = 0xff;
const NT_AMDGPU_METADATA: u32 = 32;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;
/// The deepest nesting that is accepted in the MessagePack metadata.
const MAX_NESTING: usize = 32;

pub struct CodeObject {
    pub(crate) file: Vec<u8>,
    pub(crate) target: Target,
    /// The load address and file range of each segment. Addresses are relative to the start of the image.
    segments: Vec<(u64, Range<usize>)>,
    size: u64,
    /// The image offset of each pointer, and the image offset that it points to.
    relocations: Vec<(u64, u64)>,
    /// All functions, kernels included, by start address.
    pub(crate) functions: BTreeMap<u64, Function>,
    variables: BTreeMap<String, Range<u64>>,
    kernels: Vec<Kernel>,
}

pub(crate) struct Function {
    pub name: String,
    pub end: u64,
    pub is_kernel: bool,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Kernel>,
    #[serde(rename = "amdhsa.target", default)]
    target: String,
}

impl CodeObject {
    /// Reads a code object. From a Clang offload bundle, reads the one for a target in [`TARGETS`].
    pub fn parse(image: &[u8]) -> Result<Self, Error> {
        let file = unbundle(image)?;
        let elf = ElfFile64::<LE>::parse(file).map_err(corrupt)?;
        let Metadata { mut kernels, target: triple } = metadata(&elf)?;
        let machine = elf.elf_header().e_flags.get(LE) & EF_AMDGPU_MACH;
        let Some(&target) = TARGETS.iter().find(|target| target.elf_machine == machine) else {
            return Err(Error::Target(triple.split_once("--").map_or("another target", |(_, name)| name).into()));
        };
        let mut segments = Vec::new();
        let mut size = 0;
        for segment in elf.segments() {
            let start = segment.file_range().0 as usize;
            let bytes = segment.data().map_err(corrupt)?;
            segments.extend((!bytes.is_empty()).then(|| (segment.address(), start..start + bytes.len())));
            size = segment.address().saturating_add(segment.size().max(bytes.len() as u64)).max(size);
        }
        if size > SIZE_LIMIT {
            return Err(Error::Unsupported(format!("a code object that loads as more than {SIZE_LIMIT} bytes")));
        }
        let mut functions = BTreeMap::new();
        let mut variables = BTreeMap::new();
        for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.is_definition()) {
            let name = symbol.name().map_err(corrupt)?.to_owned();
            let start = symbol.address();
            match (symbol.kind(), start.saturating_add(symbol.size())) {
                (_, end) if end > size => {}
                (SymbolKind::Text, end) => _ = functions.insert(start, Function { name, end, is_kernel: false }),
                (SymbolKind::Data, end) => _ = variables.insert(name, start..end),
                _ => {}
            }
        }
        let relocations = relocations(&elf, size)?;
        let mut this = CodeObject {
            file: file.into(),
            target,
            segments,
            size,
            relocations,
            functions,
            variables,
            kernels: Vec::new(),
        };
        for kernel in &mut kernels {
            let missing = |what| corrupt(format!("`{}` has no {what}", kernel.name));
            let address = this.variable(&kernel.symbol).ok_or_else(|| missing("descriptor"))?.start;
            let descriptor = *this.bytes_at(address).first_chunk().ok_or_else(|| missing("descriptor"))?;
            let no_code = missing("code");
            kernel.read_descriptor(target, address, descriptor)?;
            this.functions.get_mut(&kernel.descriptor.address).ok_or(no_code)?.is_kernel = true;
        }
        Ok(CodeObject { kernels, ..this })
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The file, without any bundle around it.
    pub fn file(&self) -> &[u8] {
        &self.file
    }

    /// The size in bytes of the loaded image, with all its variables.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Where a variable lies in the image.
    pub fn variable(&self, name: &str) -> Option<Range<u64>> {
        self.variables.get(name).cloned()
    }

    /// Calls `write` with each offset and its bytes, to fill a zeroed image that lies at the address `base`.
    pub fn load(&self, base: u64, mut write: impl FnMut(u64, &[u8])) {
        self.segments.iter().for_each(|(address, range)| write(*address, &self.file[range.clone()]));
        self.relocations.iter().for_each(|&(offset, target)| write(offset, &base.wrapping_add(target).to_le_bytes()));
    }

    /// The bytes from `address` to the end of its segment.
    pub(crate) fn bytes_at(&self, address: u64) -> &[u8] {
        let rest = |(start, range): &(u64, Range<usize>)| {
            self.file[range.clone()].get(address.checked_sub(*start)? as usize..)
        };
        self.segments.iter().filter_map(rest).find(|bytes| !bytes.is_empty()).unwrap_or_default()
    }
}

fn metadata(elf: &ElfFile64<LE>) -> Result<Metadata, Error> {
    for segment in elf.elf_program_headers() {
        for note in segment.notes(LE, elf.data()).map_err(corrupt)?.into_iter().flatten() {
            let note = note.map_err(corrupt)?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc());
                reader.set_max_depth(MAX_NESTING);
                return Metadata::deserialize(&mut reader).map_err(corrupt);
            }
        }
    }
    Err(Error::Unsupported("AMD code that is not linked, or is older than version 3 of the format,".into()))
}

fn relocations(elf: &ElfFile64<LE>, size: u64) -> Result<Vec<(u64, u64)>, Error> {
    let resolve = |(offset, relocation): (u64, object::Relocation)| {
        let base = match (relocation.flags(), relocation.target(), elf.dynamic_symbol_table()) {
            _ if offset.saturating_add(8) > size => return Err(corrupt("a relocation lies outside it")),
            (RelocationFlags::Elf { r_type: R_AMDGPU_RELATIVE64 }, ..) => 0,
            (RelocationFlags::Elf { r_type: R_AMDGPU_ABS64 }, RelocationTarget::Symbol(index), Some(table)) => {
                let symbol = table.symbol_by_index(index).map_err(corrupt)?;
                if symbol.is_undefined() && !symbol.is_weak() {
                    return Err(Error::Unsupported(format!(
                        "the undefined symbol `{}`",
                        symbol.name().map_err(corrupt)?
                    )));
                }
                symbol.address()
            }
            (flags, ..) => return Err(Error::Unsupported(format!("the relocation {flags:?}"))),
        };
        Ok((offset, base.wrapping_add_signed(relocation.addend())))
    };
    elf.dynamic_relocations().into_iter().flatten().map(resolve).collect()
}
