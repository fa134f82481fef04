//! Finds all the PTX in a file.

use memchr::memmem;

use crate::elf::Cubin;
use crate::{EntryKind, Error, Fatbin, embedded_ptx, fatbin};

/// What follows the magic number in a fatbin's header: version 1, and a header of 16 bytes.
const AFTER_MAGIC: [u8; 4] = [1, 0, 16, 0];

/// The text of every PTX module in a cubin, or in the fatbins anywhere in an executable, library, archive or object.
///
/// A cubin inside a fatbin is looked into only if that fatbin has no PTX of its own. Each module is decompressed
/// when the iterator reaches it. A corrupt fatbin gives an error and ends the search.
pub fn all_ptx(file: &[u8]) -> impl Iterator<Item = Result<String, Error>> {
    let is_cubin = Cubin::is_in(file);
    let own = is_cubin.then(|| embedded_ptx(file).transpose()).flatten();
    own.into_iter().chain(fatbins(file).flat_map(|fatbin| {
        let (entries, error) =
            fatbin.map_or_else(|error| (Vec::new(), Some(Err(error))), |fatbin| (fatbin.entries.to_vec(), None));
        let has_ptx = entries.iter().any(|entry| entry.kind == EntryKind::Ptx);
        let modules = entries.into_iter().filter_map(move |entry| match entry.kind {
            EntryKind::Ptx => Some(entry.contents().map(|bytes| crate::image::text(&bytes))),
            EntryKind::Cubin if !has_ptx => entry.contents().and_then(|cubin| embedded_ptx(&cubin)).transpose(),
            _ => None,
        });
        modules.chain(error)
    }))
}

/// For each fatbin in a file, the PTX that a device of architecture `target` would run, if it has any.
pub fn runnable_ptx(file: &[u8], target: u32) -> impl Iterator<Item = String> {
    fatbins(file).filter_map(move |fatbin| crate::image::choose_ptx(fatbin.ok()?, target).ok())
}

/// Searching for headers, rather than sections, also finds fatbins that a program keeps as plain data.
pub(crate) fn fatbins(mut rest: &[u8]) -> impl Iterator<Item = Result<Fatbin<'_>, Error>> {
    let signature = [fatbin::MAGIC, AFTER_MAGIC].concat();
    std::iter::from_fn(move || {
        rest = &rest[memmem::find(rest, &signature)?..];
        let fatbin = Fatbin::parse(rest);
        rest = fatbin.as_ref().map_or(&[], |fatbin| &rest[fatbin.size..]);
        Some(fatbin)
    })
}
