//! Allocations and events that other processes use. Each is a file in memory, which they open through `/proc`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use lanescope_engine::{FilePart, Kind, Permissions, Protection};

use crate::mapping::blank_file;
use crate::{Code, Context, Region, Result};

const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// What another process needs to find a file. It fills CUDA's opaque handles.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ticket {
    process: u64,
    descriptor: u64,
    /// Tells the file from a later one with the same descriptor.
    inode: u64,
    unused: [u64; 5],
}

impl Ticket {
    fn of(file: &File) -> Result<Ticket> {
        let inode = file.metadata().map_err(|_| Code::Unknown)?.ino();
        Ok(Ticket { process: std::process::id().into(), descriptor: file.as_raw_fd() as u64, inode, unused: [0; 5] })
    }

    fn open(self) -> Result<(File, u64)> {
        if self.process == u64::from(std::process::id()) {
            return Err(Code::InvalidContext.because("a process cannot open its own handle"));
        }
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let facts = std::fs::metadata(&path).ok().filter(|facts| facts.is_file() && facts.ino() == self.inode);
        let opened =
            facts.and_then(|facts| Some((File::options().read(true).write(true).open(path).ok()?, facts.len())));
        opened.ok_or_else(|| Code::InvalidHandle.because("the handle is not valid, or what it names is gone"))
    }
}

impl Context {
    /// Moves the allocation that holds `address` into a file, unless it is in one.
    pub fn export(&self, address: u64) -> Result<Ticket> {
        let device = &*self.device;
        device.drain_unseen();
        let mut exports = device.exports.lock();
        let old = device.memory.find(address).filter(|it| it.kind() == Kind::Device).ok_or(Code::InvalidValue)?;
        let address = old.address();
        let size = old.size();
        if device.is_pooled(address) {
            return Err(Code::InvalidValue.because("memory from a pool or a graph has no IPC handle"));
        }
        if let Some(file) = exports.get(&address) {
            return Ticket::of(file);
        }
        let file = blank_file(size)?;
        device.memory.move_to_file(&old, &file).map_err(|_| Code::OutOfMemory)?;
        // From now on it can be written unseen.
        let extent = Region { kind: Kind::Mapped, ..old.extent() };
        device.checker().inspect(|checker| checker.allocated(extent, device.caller()));
        Ticket::of(exports.entry(address).or_insert(file))
    }

    pub fn import(&self, ticket: Ticket) -> Result<u64> {
        let (file, size) = ticket.open()?;
        // Opening a handle enables whatever peer access it needs.
        let permissions = Permissions::new(self.ordinal() as u8, Protection::ReadWrite).into();
        let mapped = self.device.memory.map(FilePart { file: &file, size, permissions: &permissions });
        Ok(mapped.inspect(|it| self.adopt(it)).map_err(|_| Code::OutOfMemory)?.address())
    }
}

/// Counts the records of an event in all processes, and those of them that have been passed.
pub(crate) struct Counters(File);

impl Counters {
    const RECORDED: u64 = 0;
    const PASSED: u64 = 8;
    const SIZE: u64 = 16;

    pub fn new() -> Result<Counters> {
        blank_file(Self::SIZE).map(Counters)
    }

    pub fn open(ticket: Ticket) -> Result<Counters> {
        let (file, size) = ticket.open()?;
        Code::InvalidHandle.unless(size == Self::SIZE).map(|()| Counters(file))
    }

    pub fn ticket(&self) -> Result<Ticket> {
        Ticket::of(&self.0)
    }

    /// The file is in memory and long enough, so reading and writing it cannot fail.
    fn get(&self, place: u64) -> u64 {
        let mut bytes = [0; 8];
        let _ = self.0.read_at(&mut bytes, place);
        u64::from_ne_bytes(bytes)
    }

    fn raise(&self, place: u64, count: u64) {
        let _ = self.0.write_at(&count.max(self.get(place)).to_ne_bytes(), place);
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

    /// It gives up when `context` fails.
    pub fn wait(&self, number: u64, context: &Context) {
        while !self.has_passed(number) && context.check().is_ok() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
