//! The formats that a code object lists under `amdhsa.printf` in its metadata.

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::opencl;

/// A little-endian ELF file of 64 bits for the HSA runtime.
const CODE_OBJECT_START: &[u8] = b"\x7fELF\x02\x01\x01\x40";
const NT_AMDGPU_METADATA: u32 = 32;
const MAX_NESTING: usize = 32;

#[derive(Clone, Default)]
pub struct Formats {
    /// HIP's formats, keyed by hash.
    pub(super) hip: HashMap<u64, Vec<u8>>,
    /// OpenCL's formats, keyed by number.
    pub(super) opencl: HashMap<u32, opencl::Format>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.printf", default)]
    printf: Vec<ByteBuf>,
}

impl Formats {
    /// Reads a code object, or all that lie uncompressed in an offload bundle or an executable.
    pub fn from_code_object(file: &[u8]) -> Result<Self, String> {
        let mut formats = Formats::default();
        let mut verdict = Err("it holds no uncompressed AMD code object".to_owned());
        for start in memchr::memmem::find_iter(file, CODE_OBJECT_START) {
            let found = entries(&file[start..]).map_err(|error| format!("its code object is corrupt: {error}"));
            found.iter().flatten().try_for_each(|entry| formats.add(entry))?;
            // In an executable, other data can look like the start of a code object, so one success is enough.
            verdict = verdict.or(found.map(drop));
        }
        verdict.map(|()| formats)
    }

    /// Adds one entry: `0:0:HASH,FORMAT` for HIP, or `NUMBER:COUNT:SIZE:...:FORMAT` for OpenCL.
    pub fn add(&mut self, entry: &[u8]) -> Result<(), String> {
        let added = match entry.strip_prefix(b"0:0:") {
            Some(mut rest) => number(&mut rest, b',', 16).map(|hash| drop(self.hip.insert(hash, rest.to_vec()))),
            None => opencl::Format::parse(entry).map(|(id, format)| drop(self.opencl.insert(id, format))),
        };
        added.ok_or_else(|| format!("`{}` is not an entry of amdhsa.printf", entry.escape_ascii()))
    }

    /// The text of each format, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.hip.values().chain(self.opencl.values().map(|format| &format.text)).map(Vec::as_slice)
    }
}

/// Consumes a number and the byte `end` that follows it.
pub(super) fn number(text: &mut &[u8], end: u8, radix: u32) -> Option<u64> {
    let digits = text.split_off(..memchr::memchr(end, text)?)?;
    text.split_off_first();
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

fn entries(elf: &[u8]) -> Result<Vec<ByteBuf>, Box<dyn std::error::Error>> {
    for section in FileHeader64::<LE>::parse(elf)?.section_headers(LE, elf)? {
        for note in section.notes(LE, elf)?.into_iter().flatten() {
            let note = note?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc());
                reader.set_max_depth(MAX_NESTING);
                return Ok(Metadata::deserialize(&mut reader)?.printf);
            }
        }
    }
    Err("it has no metadata of version 3 or later".into())
}
