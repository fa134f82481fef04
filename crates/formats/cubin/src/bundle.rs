//! The cubins inside an executable, a library or a fatbin.

use crate::elf::Cubin;
use crate::extract::fatbins;
use crate::{Entry, EntryKind, Error, Fatbin};

/// One of a file's cubins.
pub struct Bundled<'a> {
    fatbin: Fatbin<'a>,
    index: usize,
}

pub fn bundled_cubins(file: &[u8]) -> Result<Vec<Bundled<'_>>, Error> {
    let mut cubins = Vec::new();
    for fatbin in fatbins(file) {
        let fatbin = fatbin?;
        let indices = (0..fatbin.entries.len()).filter(|&index| fatbin.entries[index].kind == EntryKind::Cubin);
        cubins.extend(indices.map(|index| Bundled { fatbin: fatbin.clone(), index }));
    }
    Ok(cubins)
}

impl<'a> Bundled<'a> {
    pub fn entry(&self) -> &Entry<'a> {
        &self.fatbin.entries[self.index]
    }

    /// Returns a copy of `file`, which must be the file that holds this cubin, with `cubin` in its place. Nothing
    /// outside the cubin's fatbin moves. If `cubin` is another than the old one, it is marked as edited, since the fatbin's
    /// PTX is not its source.
    pub fn replace(&self, file: &[u8], cubin: &[u8]) -> Result<Vec<u8>, Error> {
        let start = self.fatbin.bytes.as_ptr().addr() - file.as_ptr().addr();
        let mut cubin = cubin.to_vec();
        if cubin != *self.entry().contents()? {
            Cubin::mark_edited(&mut cubin);
        }
        let mut copy = file.to_vec();
        copy[start..start + self.fatbin.size].copy_from_slice(&self.fatbin.replace_entry(self.index, &cubin)?);
        Ok(copy)
    }
}
