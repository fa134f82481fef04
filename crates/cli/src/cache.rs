//! The user's cache. Its entries appear whole or not at all, so any number of runs can share it.

use std::fs::{self, DirBuilder, Permissions};
use std::hash::{Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;
use twox_hash::XxHash64;

const HELP: &str = "= help: set LANESCOPE_CACHE to a writable folder";

/// The contents of a file that is embedded in this binary.
#[derive(Clone, Copy, Hash)]
pub enum Contents {
    Data(&'static [u8]),
    Script(&'static str),
    Link(&'static str),
}

pub fn root() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = variable("LANESCOPE_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("lanescope")))
        .or_else(|| Some(env::home_dir()?.join(".cache/lanescope")))
        .with_context(|| format!("there is no home folder to keep a cache in\n  {HELP}"))?;
    let root = std::path::absolute(root)?;
    if !is_noexec(&root) {
        return Ok(root);
    }
    temporary_root()
        .with_context(|| format!("the cache, {}, is on a file system that is mounted noexec", root.display()))
}

/// Whether no library can be loaded from `folder`, which need not exist yet.
fn is_noexec(folder: &Path) -> bool {
    let mount = folder.ancestors().find_map(|folder| statvfs(folder).ok());
    mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// A private folder in the temporary directory, for when the cache cannot hold programs.
fn temporary_root() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let root = std::path::absolute(env::temp_dir())?.join(format!("lanescope-{user}"));
    // The folder may exist already and belong to someone else, so its owner and mode are checked.
    let _ = DirBuilder::new().mode(0o700).create(&root);
    let is_private = fs::symlink_metadata(&root)
        .is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o77 == 0);
    ensure!(
        is_private && !is_noexec(&root),
        "{} cannot take its place\n  {HELP} that can hold programs",
        root.display()
    );
    Ok(root)
}

/// A folder in `parent` whose contents can be renamed into place. It is removed when dropped.
pub fn scratch(parent: &Path) -> Result<TempDir> {
    fs::create_dir_all(parent)
        .and_then(|()| tempfile::tempdir_in(parent))
        .map_err(|error| anyhow::anyhow!("cannot write to the cache, {}: {error}\n  {HELP}", parent.display()))
}

/// The folder `name` in the cache, which `fill` creates if it is missing.
pub fn folder(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let root = root()?;
    let folder = root.join(name);
    if !folder.exists() {
        let scratch = scratch(&root)?;
        let draft = scratch.path().join(name);
        fs::create_dir(&draft)?;
        fill(&draft)?;
        // Losing the race to another run is fine: it made the same folder.
        fs::rename(&draft, &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}

/// The folder `name` in the cache, with `files` in it. A file that has been removed or truncated is written again.
pub fn unpack(name: &str, files: impl IntoIterator<Item = (&'static str, Contents)>) -> Result<PathBuf> {
    let folder = root()?.join(name);
    for (name, contents) in files {
        let path = folder.join(name);
        if !contents.is_at(&path) {
            let scratch = scratch(path.parent().unwrap_or(&folder))?;
            let draft = scratch.path().join("draft");
            let written = contents.write(&draft).and_then(|()| fs::rename(&draft, &path));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(folder)
}

impl Contents {
    /// Whether `path` holds these contents. The folder's name is a hash of the contents, so comparing sizes is enough.
    fn is_at(self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|file| match self {
            Contents::Data(bytes) => file.len() == bytes.len() as u64,
            Contents::Script(text) => file.len() == text.len() as u64 && file.mode() & 0o100 != 0,
            Contents::Link(_) => true,
        })
    }

    fn write(self, path: &Path) -> io::Result<()> {
        match self {
            Contents::Data(bytes) => fs::write(path, bytes),
            Contents::Script(text) => {
                fs::write(path, text).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
            }
            Contents::Link(target) => std::os::unix::fs::symlink(target, path),
        }
    }
}

/// A hash of `value`, for naming a cache entry.
pub fn hash(value: impl Hash) -> String {
    let mut hasher = XxHash64::default();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
