//! Allocations and events that other processes use. Each is a file in memory, which they open through `/proc`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use lanescope_engine::{FilePart, Kind, Permissions, Protection};

use crate::mapping::blank_file;
use crate::{Code, Context, Region, Result};

const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// What another process needs to find a file. This is the content of `cudaIpcMemHandle_t` and `cudaIpcEventHandle_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle {
    process: u64,
    descriptor: u64,
    /// Distinguishes the file from a later one with the same descriptor.
    inode: u64,
    unused: [u64; 5],
}

impl IpcHandle {
    fn of(file: &File) -> Result<IpcHandle> {
        let inode = file.metadata().map_err(|_| Code::Unknown)?.ino();
        Ok(IpcHandle { process: std::process::id().into(), descriptor: file.as_raw_fd() as u64, inode, unused: [0; 5] })
    }

    fn open(self) -> Result<(File, u64)> {
        if self.process == u64::from(std::process::id()) {
            return Err(Code::InvalidContext.because("a process cannot open its own handle"));
        }
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let metadata =
            std::fs::metadata(&path).ok().filter(|metadata| metadata.is_file() && metadata.ino() == self.inode);
        let opened = metadata
            .and_then(|metadata| Some((File::options().read(true).write(true).open(path).ok()?, metadata.len())));
        opened.ok_or_else(|| Code::InvalidHandle.because("the handle is not valid, or what it names is gone"))
    }
}

impl Context {
    /// Moves the allocation that holds `address` into a file, unless it is in one already, and returns the file's handle.
    pub fn export(&self, address: u64) -> Result<IpcHandle> {
        let device = &*self.device;
        device.drain_unseen();
        let mut exports = device.exports.lock();
        let old = device.memory.find(address).filter(|found| found.kind() == Kind::Device).ok_or(Code::InvalidValue)?;
        let address = old.address();
        let size = old.size();
        if device.is_pooled(address) {
            return Err(Code::InvalidValue.because("memory from a pool or a graph has no IPC handle"));
        }
        if let Some(file) = exports.get(&address) {
            return IpcHandle::of(file);
        }
        let file = blank_file(size)?;
        device.memory.move_to_file(&old, &file).map_err(|_| Code::OutOfMemory)?;
        // From now on another process can write the memory without the checker seeing that.
        let extent = Region { kind: Kind::Mapped, ..old.extent() };
        device.checker().inspect(|checker| checker.allocated(extent, device.caller()));
        IpcHandle::of(exports.entry(address).or_insert(file))
    }

    pub fn import(&self, handle: IpcHandle) -> Result<u64> {
        let (file, size) = handle.open()?;
        // Opening a handle enables whatever peer access it needs.
        let permissions = Permissions::new(self.ordinal() as u8, Protection::ReadWrite).into();
        let mapped = self.device.memory.map(FilePart { file: &file, size, permissions: &permissions });
        Ok(mapped.inspect(|allocation| self.adopt(allocation)).map_err(|_| Code::OutOfMemory)?.address())
    }
}

/// Counts how often an event has been recorded in any process, and how many of those records have completed.
pub(crate) struct Counters(File);

impl Counters {
    const RECORDED: u64 = 0;
    const PASSED: u64 = 8;
    const SIZE: u64 = 16;

    pub fn new() -> Result<Counters> {
        blank_file(Self::SIZE).map(Counters)
    }

    pub fn open(handle: IpcHandle) -> Result<Counters> {
        let (file, size) = handle.open()?;
        Code::InvalidHandle.unless(size == Self::SIZE).map(|()| Counters(file))
    }

    pub fn ipc_handle(&self) -> Result<IpcHandle> {
        IpcHandle::of(&self.0)
    }

    /// The file is in memory and long enough, so reading and writing it cannot fail.
    fn get(&self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        let _ = self.0.read_at(&mut bytes, offset);
        u64::from_ne_bytes(bytes)
    }

    fn raise(&self, offset: u64, count: u64) {
        let _ = self.0.write_at(&count.max(self.get(offset)).to_ne_bytes(), offset);
    }

    /// The number of the latest record.
    pub fn latest(&self) -> u64 {
        self.get(Self::RECORDED)
    }

    pub fn record(&self) -> u64 {
        let number = self.latest() + 1;
        self.raise(Self::RECORDED, number);
        number
    }

    pub fn pass(&self, number: u64) {
        self.raise(Self::PASSED, number);
    }

    pub fn has_passed(&self, number: u64) -> bool {
        self.get(Self::PASSED) >= number
    }

    /// Waits until record `number` has completed, or `context` has failed.
    pub fn wait(&self, number: u64, context: &Context) {
        while !self.has_passed(number) && context.check().is_ok() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
