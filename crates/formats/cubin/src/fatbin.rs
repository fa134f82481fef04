//! A fatbin: a header, then one entry for each target and kind of code.

use std::borrow::Cow;
use std::io::Read;
use std::rc::Rc;

use crate::{Error, within_limit};

pub(crate) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
pub(crate) const HEADER_SIZE: usize = 16;

/// Where a little-endian number sits in a header.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    size: usize,
}

impl Field {
    fn read(self, header: &[u8]) -> u64 {
        header[self.offset..][..self.size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn write(self, header: &mut [u8], value: u64) {
        header[self.offset..][..self.size].copy_from_slice(&value.to_le_bytes()[..self.size]);
    }
}

const FIRST_ENTRY: Field = Field { offset: 6, size: 2 };
const ENTRIES_SIZE: Field = Field { offset: 8, size: 8 };

const ENTRY_HEADER_SIZE: usize = 64;
const KIND: Field = Field { offset: 0, size: 2 };
const PAYLOAD_OFFSET: Field = Field { offset: 4, size: 4 };
const PAYLOAD_SIZE: Field = Field { offset: 8, size: 8 };
const COMPRESSED_SIZE: Field = Field { offset: 16, size: 4 };
/// The offset in the entry's header of the (offset, length) pair that locates ptxas's options, or 0.
const OPTIONS_LOCATOR: Field = Field { offset: 20, size: 4 };
const TARGET: Field = Field { offset: 28, size: 4 };
const FLAGS: Field = Field { offset: 40, size: 8 };
const DECOMPRESSED_SIZE: Field = Field { offset: 56, size: 8 };

/// The flags that are set when the target ends in `a` or `f`.
const FLAGS_SPECIFIC: u64 = 0x30_0000;
const FLAG_ONE_ARCHITECTURE: u64 = 0x10_0000;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const ZSTD_LEVEL: i32 = 19;

#[derive(Debug, Clone)]
pub struct Fatbin<'a> {
    pub entries: Rc<[Entry<'a>]>,
    /// The fatbin's size in bytes. A program's `.nv_fatbin` section holds several fatbins in a row.
    pub size: usize,
    pub(crate) bytes: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    Other(u16),
}

#[derive(Debug, Clone)]
pub struct Entry<'a> {
    pub kind: EntryKind,
    /// The number in `sm_80` or `compute_80`.
    pub target: u32,
    offset: usize,
    header: &'a [u8],
    payload: &'a [u8],
}

impl<'a> Fatbin<'a> {
    /// Reads the fatbin at the start of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = bytes.first_chunk().filter(|header| header.starts_with(&MAGIC));
        let header = header.ok_or_else(|| corrupt(0, "it does not start with a fatbin header"))?;
        let size = size(header)?;
        let bytes =
            bytes.get(..size).ok_or_else(|| corrupt(bytes.len(), format!("it ends before its {size} bytes")))?;
        let mut offset = FIRST_ENTRY.read(header) as usize;
        let mut entries = Vec::new();
        while offset < size {
            let entry = Entry::parse(bytes, offset).ok_or_else(|| corrupt(offset, "an entry does not fit in it"))?;
            offset += entry.header.len() + entry.payload.len();
            entries.push(entry);
        }
        Ok(Self { entries: entries.into(), size, bytes })
    }

    /// Rebuilds the fatbin at the same size, with `contents` in entry `index`. If room is short, that entry is
    /// compressed first, and then the others.
    pub(crate) fn replace_entry(&self, index: usize, contents: &[u8]) -> Result<Vec<u8>, Error> {
        let whole = |entry: &Entry| [entry.header, entry.payload].concat();
        let mut entries: Vec<_> = self.entries.iter().map(whole).collect();
        let start = self.entries[0].offset;
        let size = |entries: &[Vec<u8>]| start + entries.iter().map(Vec::len).sum::<usize>();
        entries[index] = self.entries[index].with_contents(contents, false)?;
        for other in [index].into_iter().chain((0..entries.len()).filter(|&other| other != index)) {
            if size(&entries) > self.size {
                let entry = &self.entries[other];
                let packed =
                    entry.with_contents(&if other == index { contents.into() } else { entry.contents()? }, true)?;
                entries[other] = std::cmp::min_by_key(packed, std::mem::take(&mut entries[other]), Vec::len);
            }
        }
        let spare = self.size.checked_sub(size(&entries)).ok_or_else(|| Error::NoRoom(size(&entries) - self.size))?;
        // Pad the new entry with the spare bytes, so that the fatbin ends where it did.
        let entry = &mut entries[index];
        let payload = PAYLOAD_SIZE.read(entry) + spare as u64;
        PAYLOAD_SIZE.write(entry, payload);
        entry.resize(entry.len() + spare, 0);
        Ok([&self.bytes[..start], &entries.concat()].concat())
    }
}

/// The size of the whole fatbin that starts with `header`.
pub(crate) fn size(header: &[u8; HEADER_SIZE]) -> Result<usize, Error> {
    match FIRST_ENTRY.read(header) {
        first if first < HEADER_SIZE as u64 => Err(corrupt(FIRST_ENTRY.offset, "its header is too short")),
        first => within_limit(first.saturating_add(ENTRIES_SIZE.read(header))),
    }
}

impl<'a> Entry<'a> {
    fn parse(fatbin: &'a [u8], offset: usize) -> Option<Self> {
        let rest = &fatbin[offset..];
        let fixed = rest.get(..ENTRY_HEADER_SIZE)?;
        let (header, rest) = rest.split_at_checked(PAYLOAD_OFFSET.read(fixed) as usize)?;
        let payload = rest.get(..usize::try_from(PAYLOAD_SIZE.read(fixed)).ok()?)?;
        let kind = match KIND.read(fixed) as u16 {
            1 => EntryKind::Ptx,
            2 => EntryKind::Cubin,
            other => EntryKind::Other(other),
        };
        let target = TARGET.read(fixed) as u32;
        (header.len() >= ENTRY_HEADER_SIZE).then_some(Self { kind, target, offset, header, payload })
    }

    /// Whether the entry is for one architecture or family alone, as `sm_90a` is.
    pub(crate) fn is_specific(&self) -> bool {
        FLAGS.read(self.header) & FLAGS_SPECIFIC != 0
    }

    /// Whether the entry's target ends in `a`.
    pub(crate) fn is_for_one_architecture(&self) -> bool {
        FLAGS.read(self.header) & FLAG_ONE_ARCHITECTURE != 0
    }

    /// At least the first `size` bytes of the [contents](Self::contents). zstd can stop there.
    pub(crate) fn prefix(&self, size: usize) -> Result<Cow<'a, [u8]>, Error> {
        if FLAGS.read(self.header) & FLAG_ZSTD == 0 {
            return self.contents();
        }
        unzstd(self.payload, size).map(Cow::Owned).map_err(|cause| corrupt(self.offset, cause.to_string()))
    }

    /// The options that ptxas is to compile a PTX entry with.
    pub(crate) fn ptxas_options(&self) -> Option<&'a str> {
        let place = Some(OPTIONS_LOCATOR.read(self.header) as usize).filter(|&place| place > 0)?;
        let place = self.header.get(place..)?.get(..8)?;
        let [offset, length] = [0, 4].map(|offset| Field { offset, size: 4 }.read(place) as usize);
        str::from_utf8(self.header.get(offset..)?.get(..length)?).ok()
    }

    /// The bytes of an entry that has this entry's header and `contents` as its payload.
    fn with_contents(&self, contents: &[u8], compresses: bool) -> Result<Vec<u8>, Error> {
        let mut bytes = self.header.to_vec();
        let flags = FLAGS.read(self.header);
        // Older drivers read only LZ4, but an entry that was compressed already needs the stronger method.
        let (payload, flag) = match (compresses, flags & FLAG_ZSTD) {
            (false, _) => (contents.to_vec(), 0),
            (true, 0) if flags & FLAG_LZ4 == 0 => (lz4_flex::compress(contents), FLAG_LZ4),
            (true, _) => (
                zstd::bulk::compress(contents, ZSTD_LEVEL).map_err(|error| corrupt(self.offset, error.to_string()))?,
                FLAG_ZSTD,
            ),
        };
        let padded = payload.len().next_multiple_of(8);
        FLAGS.write(&mut bytes, flags & !(FLAG_LZ4 | FLAG_ZSTD) | flag);
        PAYLOAD_SIZE.write(&mut bytes, padded as u64);
        COMPRESSED_SIZE.write(&mut bytes, if compresses { payload.len() as u64 } else { 0 });
        DECOMPRESSED_SIZE.write(&mut bytes, if compresses { contents.len() as u64 } else { 0 });
        bytes.extend(payload);
        bytes.resize(self.header.len() + padded, 0);
        Ok(bytes)
    }

    /// The entry's bytes, decompressed. PTX ends with one or more NULs.
    pub fn contents(&self) -> Result<Cow<'a, [u8]>, Error> {
        let flags = FLAGS.read(self.header);
        if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(Cow::Borrowed(self.payload));
        }
        let size = within_limit(DECOMPRESSED_SIZE.read(self.header))?;
        let compressed = self.payload.get(..COMPRESSED_SIZE.read(self.header) as usize);
        let compressed = compressed.ok_or_else(|| corrupt(self.offset, "compressed data runs past its entry"))?;
        let contents = if flags & FLAG_LZ4 != 0 { lz4(compressed, size) } else { unzstd(compressed, size) };
        match contents {
            Ok(contents) if contents.len() == size => Ok(Cow::Owned(contents)),
            Ok(_) => Err(corrupt(self.offset, format!("an entry does not decompress to its stated {size} bytes"))),
            Err(cause) => Err(corrupt(self.offset, format!("an entry does not decompress: {cause}"))),
        }
    }
}

type Decompressed = Result<Vec<u8>, Box<dyn std::error::Error>>;

fn lz4(compressed: &[u8], size: usize) -> Decompressed {
    // No input byte stands for more than 255 output bytes, so a lying header cannot cause a large allocation.
    let capacity = size.min(compressed.len().saturating_mul(255));
    Ok(lz4_flex::decompress(compressed, capacity).map_err(|error| error.to_string())?)
}

fn unzstd(compressed: &[u8], size: usize) -> Decompressed {
    let mut contents = Vec::new();
    zstd::Decoder::with_buffer(compressed)?.single_frame().take(size as u64 + 1).read_to_end(&mut contents)?;
    Ok(contents)
}

fn corrupt(offset: usize, cause: impl Into<String>) -> Error {
    Error::CorruptFatbin { offset, cause: cause.into() }
}
