//! Writes the engine's dumps of kernels to the folder that `--dump` names.

use std::fs;
use std::path::PathBuf;

use lanescope_engine::DumpSink;

use crate::{Code, Result};

/// Mangled names can be longer than a file's name may be. The kernel's number keeps shortened names apart.
const MAX_STEM_LENGTH: usize = 120;

#[derive(Clone, Debug)]
pub struct DumpFolder(PathBuf);

impl DumpFolder {
    pub(crate) fn create(path: PathBuf) -> Result<Self> {
        let folder = fs::create_dir_all(&path).and_then(|()| path.canonicalize());
        folder.map(Self).map_err(|error| Code::NotInitialized.because(format!("{}: {error}", path.display())))
    }
}

impl DumpSink for DumpFolder {
    fn write(&self, stem: &str, extension: &str, text: &str) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let stem: String = stem.chars().take(MAX_STEM_LENGTH).map(|c| if is_plain(c) { c } else { '_' }).collect();
        let path = self.0.join(format!("{stem}.{extension}"));
        if let Err(error) = fs::write(&path, text) {
            eprintln!("lanescope: warning: cannot write {}: {error}", path.display());
        }
    }
}
