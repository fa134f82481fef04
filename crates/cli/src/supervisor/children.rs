//! This process's children, including the orphans that it has adopted.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, wait, waitid};

/// Reaps one child that has ended, if there is any.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let (process, status) = wait(WaitOptions::NOHANG).ok().flatten()?;
    Some((process, ExitStatus::from_raw(status.as_raw())))
}

/// A description of each child, keyed by its process id.
pub fn list() -> BTreeMap<i32, String> {
    // Usually there are no children, which one system call can tell.
    if waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_err() {
        return BTreeMap::new();
    }
    let own_id = std::process::id().to_string();
    let child = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        // The file starts with `id (name) state parent`.
        let stat = String::from_utf8_lossy(&fs::read(entry.path().join("stat")).ok()?).into_owned();
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        (fields.split(' ').nth(1)? == own_id).then(|| (id, format!("{name} (process {id})")))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
