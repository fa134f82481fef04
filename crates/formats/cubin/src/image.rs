//! An image is whatever a program hands to the driver: a fatbin, a cubin or PTX text.

use lanescope_ptx::{options_forbid_contraction, without_contraction};

use crate::{EntryKind, Error, Fatbin, cubin, fatbin};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Fatbin,
    Cubin,
    Ptx,
}

impl Format {
    /// Tells the formats apart by their first four bytes.
    pub fn of(image: &[u8]) -> Self {
        match image.first_chunk() {
            Some(&fatbin::MAGIC) => Self::Fatbin,
            Some(&object::elf::ELFMAG) => Self::Cubin,
            _ => Self::Ptx,
        }
    }
}

/// The size of a fatbin or cubin that came as a bare pointer; `None` for PTX, which ends at its NUL.
///
/// `prefix(n)` gives the image's first `n` bytes, and is asked only for bytes that its headers promise.
pub fn measure<'a>(format: Format, prefix: impl Fn(usize) -> &'a [u8]) -> Result<Option<usize>, Error> {
    match format {
        Format::Fatbin => prefix(fatbin::HEADER_SIZE).first_chunk().map(fatbin::size).transpose(),
        Format::Cubin => cubin::size(prefix).map(Some),
        Format::Ptx => Ok(None),
    }
}

/// The PTX in `image` that suits a device of architecture `target`: the newest that is no newer than the device,
/// or else the oldest. A fatbin with no PTX entry is searched for cubins that embed theirs.
///
/// The result has one text, unless it comes from a cubin that was linked from several files. If the image records
/// `--fmad=false`, that is written into the text.
pub fn best_ptx(image: &[u8], target: u32) -> Result<Vec<String>, Error> {
    match Format::of(image) {
        Format::Ptx => Ok(vec![text(image)]),
        Format::Cubin => Some(ptx_of_cubin(image)?).filter(|texts| !texts.is_empty()).ok_or(Error::NoPtx),
        Format::Fatbin => choose_ptx(Fatbin::parse(image)?, target),
    }
}

pub(crate) fn choose_ptx(fatbin: Fatbin, target: u32) -> Result<Vec<String>, Error> {
    let mut entries = fatbin.entries.to_vec();
    entries.sort_by_key(|entry| {
        // An entry such as `sm_90a` has the kernels that matter, so prefer it unless the device is too new to run it.
        let is_second_best = entry.is_specific() == (entry.target < target && target != u32::MAX);
        (entry.kind != EntryKind::Ptx, entry.target > target, entry.target.abs_diff(target), is_second_best)
    });
    for entry in entries {
        let ptx = match entry.kind {
            EntryKind::Ptx => vec![as_compiled(text(&entry.contents()?), entry.ptxas_options().unwrap_or_default())],
            EntryKind::Cubin => ptx_of_cubin(&entry.contents()?)?,
            EntryKind::Other(_) => Vec::new(),
        };
        if !ptx.is_empty() {
            return Ok(ptx);
        }
    }
    Err(Error::NoPtx)
}

fn ptx_of_cubin(image: &[u8]) -> Result<Vec<String>, Error> {
    let texts = cubin::embedded_ptx(image)?;
    let options = cubin::tool_note(image)?;
    Ok(texts.into_iter().map(|text| as_compiled(text, &options)).collect())
}

/// Writes the effect of these ptxas `options` into `ptx`: if they forbid contraction, each `mul` gets a rounding mode.
pub fn as_compiled(ptx: String, options: &str) -> String {
    if options_forbid_contraction(options) { without_contraction(&ptx) } else { ptx }
}

pub(crate) fn text(ptx: &[u8]) -> String {
    String::from_utf8_lossy(ptx).trim_end_matches('\0').to_owned()
}
