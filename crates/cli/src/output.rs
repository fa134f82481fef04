//! Output files, which are written whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// For a file that is not a program.
pub const PLAIN: u32 = 0o666;

/// A draft beside the file that `path` leads to, unless that is a device or a pipe.
fn draft(path: &Path, mode: u32) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) || path.starts_with("/dev/fd") || path == Path::new("/dev/stdout")
    {
        return Ok(None);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    old.map(|old| draft.as_file().set_permissions(old.permissions())).transpose()?;
    Ok(Some((draft, path)))
}

/// A new file gets `mode`, and an old one keeps its own.
pub fn write(path: &Path, parts: &[&[u8]], mode: u32) -> Result<()> {
    let fill = |mut file: &File| parts.iter().try_for_each(|part| file.write_all(part));
    let replace = || match draft(path, mode)? {
        Some((draft, path)) => fill(draft.as_file()).and_then(|()| Ok(draft.persist(path).map(drop)?)),
        None => fill(&File::create(path)?),
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Fails now if [`write()`] is bound to fail later.
pub fn rehearse(path: &Path) -> Result<()> {
    draft(path, PLAIN).map(drop).with_context(|| format!("cannot write {}", path.display()))
}
