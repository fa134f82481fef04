//! How far a checked process has got, in memory that `lanescope check` can read however the process ends.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::{OnceLock, mpsc};

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;
use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};

use crate::{CHECK, Connection, Message, os};

const MAX_SYMBOL: usize = 4000;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Progress {
    /// The launches that are queued or running.
    pub unfinished_launches: u64,
    /// The findings that the process had to print itself, because it could not reach the supervisor.
    pub undelivered_findings: u64,
    /// The signal with which the process has crashed, or 0.
    pub crash_signal: u64,
    symbol_length: u64,
    symbol: [u8; MAX_SYMBOL],
}

static SHARED: OnceLock<Mutex<MmapMut>> = OnceLock::new();

impl Progress {
    /// Reads the file that came with a [`Message::Attach`].
    pub fn read(file: &File) -> io::Result<Self> {
        let mut progress = Self::zeroed();
        file.read_exact_at(bytemuck::bytes_of_mut(&mut progress), 0).map(|()| progress)
    }

    /// The symbol of the kernel that was launched last.
    pub fn latest_kernel(&self) -> String {
        String::from_utf8_lossy(&self.symbol[..MAX_SYMBOL.min(self.symbol_length as usize)]).into()
    }
}

fn update(change: impl FnOnce(&mut Progress)) {
    if let Some(shared) = SHARED.get() {
        change(bytemuck::from_bytes_mut(&mut shared.lock()));
    }
}

/// Tells `lanescope check`, if there is one, that this process uses the device. From then on, the process is killed if
/// `check` dies.
pub fn attach() {
    let Some(supervisor) = &*CHECK else { return };
    let (attached, wait_until_attached) = mpsc::channel::<()>();
    // A process that cannot attach goes on alone, and prints its own findings.
    let _ = os::spawn_with_own_descriptors(move || {
        let Ok(mut connection) = share_progress(supervisor) else { return };
        drop(attached);
        if connection.wait_for_close().is_ok() {
            let _ = kill_process(getpid(), Signal::KILL);
        }
    });
    let _ = wait_until_attached.recv();
}

fn share_progress(supervisor: &OsStr) -> io::Result<Connection> {
    let (file, mapping) = os::shared_memory(size_of::<Progress>())?;
    let mut connection = Connection::open(supervisor)?;
    connection.send(&serde_json::to_string(&Message::Attach)?, Some(file.as_fd()))?;
    SHARED.get_or_init(|| mapping.into());
    Ok(connection)
}

pub fn count_undelivered_finding() {
    update(|progress| progress.undelivered_findings += 1);
}

/// Records the signal of a crash. This never blocks, so a signal handler may call it.
pub fn record_crash(signal: i32) {
    if let Some(mut shared) = SHARED.get().and_then(Mutex::try_lock) {
        bytemuck::from_bytes_mut::<Progress>(&mut shared).crash_signal = signal as u64;
    }
}

/// Counts a launch as unfinished until it is dropped.
pub struct UnfinishedLaunch(());

impl UnfinishedLaunch {
    pub fn new(symbol: &str) -> Self {
        update(|progress| {
            let length = symbol.len().min(MAX_SYMBOL);
            progress.symbol[..length].copy_from_slice(&symbol.as_bytes()[..length]);
            progress.symbol_length = length as u64;
            progress.unfinished_launches += 1;
        });
        Self(())
    }
}

impl Drop for UnfinishedLaunch {
    fn drop(&mut self) {
        update(|progress| progress.unfinished_launches -= 1);
    }
}
