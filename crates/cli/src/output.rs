//! Messages, and output files, which are written whole or not at all.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// The mode of a file that is not executable.
pub const FILE_MODE: u32 = 0o666;

/// Writes a line to stderr. If that fails, there is nobody to tell.
pub fn print_message(message: impl Display) {
    let _ = writeln!(io::stderr(), "lanescope: {message}");
}

/// Whether a reader such as `head` has closed our output, which is not worth a message.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Creates a temporary file beside the file that `path` resolves to, and returns both. Returns `None` if `path` is a
/// device, a pipe or one of our own streams.
fn draft(path: &Path, mode: u32) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let old = fs::metadata(path).ok();
    let is_stream =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|prefix| path.starts_with(prefix));
    match &old {
        Some(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Some(old) if is_stream || !old.is_file() => return Ok(None),
        _ => {}
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    old.map(|old| draft.as_file().set_permissions(old.permissions())).transpose()?;
    Ok(Some((draft, path)))
}

/// Writes `parts` to `path`, atomically if it is a regular file. A new file gets `mode`, and an existing file keeps its
/// own.
pub fn write(path: &Path, parts: &[&[u8]], mode: u32) -> Result<()> {
    let fill = |mut file: &File| parts.iter().try_for_each(|part| file.write_all(part));
    let replace = || match draft(path, mode)? {
        Some((draft, path)) => fill(draft.as_file()).and_then(|()| Ok(draft.persist(path).map(drop)?)),
        None => fill(&File::options().append(true).open(path)?),
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Fails now if [`write()`] is bound to fail later.
pub fn check_writable(path: &Path) -> Result<()> {
    draft(path, FILE_MODE).map(drop).with_context(|| format!("cannot write {}", path.display()))
}
