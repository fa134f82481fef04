//! clang's offload bundles, which hold a code object for each target.

use crate::{Error, SIZE_LIMIT, TARGETS, Target, corrupt};

/// The magic bytes of a plain bundle and of a compressed one.
pub const BUNDLE_START: [&[u8]; 2] = [b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"];
const MAX_ENTRIES: u64 = 1024;
const MAX_NAME: u64 = 1024;
/// The ELF header's `e_machine` for AMD GPUs, in little-endian order, and the offset of that field.
const EM_AMDGPU: [u8; 2] = [224, 0];
const E_MACHINE_OFFSET: usize = 18;

struct Entry {
    /// Such as `hipv4-amdgcn-amd-amdhsa--gfx1100`.
    name: String,
    start: usize,
    end: usize,
}

/// Whether `image` is a bundle, or a code object of AMD's.
pub fn is_code(image: &[u8]) -> bool {
    let is_object = image.starts_with(&object::elf::ELFMAG)
        && image.get(E_MACHINE_OFFSET..E_MACHINE_OFFSET + 2) == Some(&EM_AMDGPU);
    is_object || BUNDLE_START.iter().any(|start| image.starts_with(start))
}

/// Reads a bundle's entries. `prefix(n)` returns its first `n` bytes, or as many as there are.
fn entries<'a>(prefix: impl Fn(usize) -> &'a [u8]) -> Result<Vec<Entry>, Error> {
    if prefix(BUNDLE_START[1].len()) == BUNDLE_START[1] {
        return Err(Error::Compressed);
    }
    let bytes = |at: usize, size| prefix(at + size).get(at..at + size).ok_or(corrupt("its bundle ends early"));
    let number = |at, limit| {
        let number = u64::from_le_bytes(bytes(at, 8)?.try_into().map_err(corrupt)?);
        if number <= limit {
            Ok(number as usize)
        } else {
            Err(corrupt(format!("its bundle has {number} where the limit is {limit}")))
        }
    };
    let mut at = BUNDLE_START[0].len() + 8;
    let entry = |_| {
        let start = number(at, SIZE_LIMIT)?;
        let size = number(at + 8, SIZE_LIMIT)?;
        let length = number(at + 16, MAX_NAME)?;
        let name = String::from_utf8_lossy(bytes(at + 24, length)?).into_owned();
        at += 24 + length;
        Ok(Entry { name, start, end: start + size })
    };
    (0..number(BUNDLE_START[0].len(), MAX_ENTRIES)?).map(entry).collect()
}

/// The size of a bundle that came as a bare pointer. `prefix(n)` is asked only for bytes that its header promises.
pub fn bundle_size<'a>(prefix: impl Fn(usize) -> &'a [u8]) -> Result<usize, Error> {
    Ok(entries(prefix)?.iter().map(|entry| entry.end).max().unwrap_or(0))
}

/// The code object for a target that can run, or `image` itself if it is no bundle.
pub fn unbundle(image: &[u8]) -> Result<&[u8], Error> {
    if !BUNDLE_START.iter().any(|start| image.starts_with(start)) {
        return Ok(image);
    }
    let entries = entries(|size| &image[..size.min(image.len())])?;
    let targets =
        entries.iter().filter_map(|entry| Some((entry.name.split_once("amdhsa-")?.1.trim_start_matches('-'), entry)));
    let entry_for = |known: &Target| targets.clone().find(|(target, _)| *target == known.name);
    let Some((_, ours)) = TARGETS.iter().find_map(entry_for) else {
        return Err(Error::Target(targets.map(|(target, _)| target).collect::<Vec<_>>().join(", ")));
    };
    image.get(ours.start..ours.end).ok_or(corrupt("its bundle ends early"))
}
