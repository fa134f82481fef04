//! Linux's userfaultfd in minor mode: it stops a thread at a page of shared memory that exists but is not mapped.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

use super::PAGE_SIZE;

// From <linux/userfaultfd.h>. The argument of each request is a struct of 64-bit fields.
const USERFAULTFD_IOC_NEW: u64 = 0xaa00;
const UFFD_API: u64 = 0xaa;
const UFFDIO_API: u64 = 0xc018_aa3f;
const UFFDIO_REGISTER: u64 = 0xc020_aa00;
const UFFDIO_UNREGISTER: u64 = 0x8010_aa01;
const UFFDIO_WAKE: u64 = 0x8010_aa02;
const UFFDIO_CONTINUE: u64 = 0xc020_aa07;
const UFFDIO_REGISTER_MODE_MINOR: u64 = 1 << 2;
const UFFD_FEATURE_THREAD_ID: u64 = 1 << 8;
const UFFD_FEATURE_MINOR_SHMEM: u64 = 1 << 10;
const UFFD_FEATURE_EXACT_ADDRESS: u64 = 1 << 11;
const UFFD_PAGEFAULT_FLAG_WRITE: u64 = 1;

#[derive(Clone, Copy)]
pub struct PageFault {
    pub address: u64,
    pub is_write: bool,
    pub thread: libc::pid_t,
}

pub struct Userfault(File);

impl Userfault {
    pub fn open() -> io::Result<Self> {
        // SAFETY: the call takes only flags.
        let mut descriptor = unsafe { libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC) } as i32;
        if descriptor < 0 {
            let refusal = io::Error::last_os_error();
            let device = File::options().read(true).write(true).open("/dev/userfaultfd").map_err(|_| refusal)?;
            // SAFETY: this request takes only flags.
            descriptor = unsafe { libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW as _, libc::O_CLOEXEC) };
        }
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let faults = Userfault(unsafe { File::from_raw_fd(descriptor) });
        let features = UFFD_FEATURE_THREAD_ID | UFFD_FEATURE_MINOR_SHMEM | UFFD_FEATURE_EXACT_ADDRESS;
        faults.request(UFFDIO_API, [UFFD_API, features, 0, 0]).map(|()| faults)
    }

    fn request(&self, request: u64, mut fields: [u64; 4]) -> io::Result<()> {
        // SAFETY: no request of this module has a longer argument, and none changes the contents of memory.
        let status = unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, fields.as_mut_ptr()) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub fn register(&self, Range { start, end }: Range<u64>) -> io::Result<()> {
        self.request(UFFDIO_REGISTER, [start, end - start, UFFDIO_REGISTER_MODE_MINOR, 0])
    }

    /// Waits for a fault. Its thread stays stopped until [`map_pages`](Self::map_pages) or a signal.
    pub fn next_fault(&self) -> io::Result<PageFault> {
        let mut message = [0; 32];
        (&self.0).read_exact(&mut message)?;
        let field = |index: usize| u64::from_ne_bytes(message.as_chunks().0[index]);
        Ok(PageFault { is_write: field(1) & UFFD_PAGEFAULT_FLAG_WRITE != 0, address: field(2), thread: field(3) as _ })
    }

    /// Maps the pages of a range, as far as the first that is mapped or was never written, and wakes their threads.
    pub fn map_pages(&self, Range { start, end }: Range<u64>) {
        let Err(error) = self.request(UFFDIO_CONTINUE, [start, end - start, 0, 0]) else { return };
        let first_page = [start, PAGE_SIZE, 0, 0];
        // After any other error the page would fault for ever, so Linux gets it back.
        if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EEXIST)) {
            _ = self.request(UFFDIO_UNREGISTER, first_page);
        }
        _ = self.request(UFFDIO_WAKE, first_page);
    }
}
