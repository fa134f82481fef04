//! The user's cache. Its entries appear whole or not at all, so any number of runs can share it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub fn root() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = variable("LANESCOPE_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("lanescope")))
        .or_else(|| Some(env::home_dir()?.join(".cache/lanescope")))
        .context("there is no home folder to keep a cache in\n  = help: set LANESCOPE_CACHE to a writable folder")?;
    Ok(std::path::absolute(root)?)
}

/// A folder in `parent` whose contents can be renamed into place. It is removed when dropped.
pub fn scratch(parent: &Path) -> Result<TempDir> {
    fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent)).map_err(|error| {
        anyhow::anyhow!(
            "cannot write to the cache, {}: {error}\n  = help: set LANESCOPE_CACHE to a writable folder",
            parent.display()
        )
    })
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

/// A name for an entry.
pub fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
