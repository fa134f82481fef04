//! Finds all the PTX in a file.

use memchr::memmem;

use crate::elf::Cubin;
use crate::{EntryKind, Error, Fatbin, embedded_ptx, fatbin};

/// What follows the magic number in a fatbin's header: version 1, and a header of 16 bytes.
const AFTER_MAGIC: [u8; 4] = [1, 0, 16, 0];

/// The text of every PTX module in a cubin, or in the fatbins anywhere in an executable, library, archive or object.
///
/// A cubin inside a fatbin is searched only if that fatbin has no PTX of its own. Each module is decompressed when the
/// iterator reaches it. A corrupt fatbin gives an error and ends the search.
pub fn all_ptx(file: &[u8]) -> impl Iterator<Item = Result<String, Error>> {
    let each = |texts: Result<Vec<_>, _>| {
        texts.map_or_else(|error| vec![Err(error)], |texts| texts.into_iter().map(Ok).collect())
    };
    let own = Cubin::is_in(file).then(|| each(embedded_ptx(file)));
    own.into_iter().flatten().chain(fatbins(file).flat_map(move |fatbin| {
        let (entries, error) =
            fatbin.map_or_else(|error| (Vec::new(), Some(Err(error))), |fatbin| (fatbin.entries.to_vec(), None));
        let has_ptx = entries.iter().any(|entry| entry.kind == EntryKind::Ptx);
        let modules = entries.into_iter().flat_map(move |entry| match entry.kind {
            EntryKind::Ptx => vec![entry.contents().map(|bytes| crate::image::text(&bytes))],
            EntryKind::Cubin if !has_ptx => each(entry.contents().and_then(|cubin| embedded_ptx(&cubin))),
            _ => Vec::new(),
        });
        modules.chain(error)
    }))
}

/// For each fatbin in a file, the PTX that a device of architecture `target` would run, if it has any.
pub fn runnable_ptx(file: &[u8], target: u32) -> impl Iterator<Item = Result<Vec<String>, Error>> {
    fatbins(file).map(move |fatbin| crate::image::choose_ptx(fatbin?, target)).filter(|ptx| *ptx != Err(Error::NoPtx))
}

/// The fatbins in `file`. Searching for headers, rather than sections, also finds those that a program keeps as plain
/// data.
///
/// Other data can look like a header, so a header that claims an impossible size is skipped, unless it starts the file.
pub(crate) fn fatbins(file: &[u8]) -> impl Iterator<Item = Result<Fatbin<'_>, Error>> {
    let signature = [fatbin::MAGIC, AFTER_MAGIC].concat();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            at += memmem::find(&file[at..], &signature)?;
            let rest = &file[at..];
            if at == 0 || rest.first_chunk().is_some_and(|header| fatbin::size(header).is_ok()) {
                let fatbin = Fatbin::parse(rest);
                at += fatbin.as_ref().map_or(rest.len(), |fatbin| fatbin.size);
                return Some(fatbin);
            }
            at += signature.len();
        }
    })
}
