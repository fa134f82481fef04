//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Duration;
use std::{io, mem, ptr};

use memmap2::MmapMut;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Has the kernel kill the process that `command` starts when the thread that starts it dies.
pub fn kill_with_parent(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the death signal was set.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
    };
    // SAFETY: `arm` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}

/// Starts the process of `command` with every signal blocked.
pub(crate) fn block_signals_in(command: &mut Command) {
    // SAFETY: the function is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            block_all_signals();
            Ok(())
        })
    };
}

fn block_all_signals() {
    // SAFETY: all zeroes is a valid `sigset_t`.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigfillset(&mut signals);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
    }
}

/// Consumes the blocked `signal`, and says whether it was pending or came within `timeout`.
pub(crate) fn take_pending_signal(signal: i32, timeout: Duration) -> bool {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: all zeroes is a valid, empty `sigset_t`, and the signal's details may go unread.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigaddset(&mut signals, signal);
        libc::sigtimedwait(&signals, ptr::null_mut(), &timeout) == signal
    }
}

/// Points every descriptor that this process inherited, except stderr, at `/dev/null`. The other end of a pipe then sees
/// it close when the program closes it.
pub fn release_inherited_files() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in descriptors.filter(|&descriptor| descriptor != libc::STDERR_FILENO) {
        // SAFETY: whatever this process has opened itself has FD_CLOEXEC, so nothing owns a descriptor without it.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), descriptor);
            }
        }
    }
    Ok(())
}

/// Runs `action` on a new thread that has an empty descriptor table of its own, so it can open files although the program
/// has used up its descriptors, and the program can neither close those files nor hand them on. Before Linux 5.9, the
/// thread shares the program's table.
///
/// The caller may wait for the thread in a library's constructor, with the dynamic linker's lock held. Registering the
/// destructor of a thread-local takes that lock, so `action` must not register one. `std`'s threads do, which is why
/// this is a bare pthread.
pub(crate) fn spawn_with_own_descriptors<Action: FnOnce() + Send + 'static>(action: Action) -> io::Result<()> {
    extern "C" fn start<Action: FnOnce()>(action: *mut c_void) -> *mut c_void {
        block_all_signals();
        // SAFETY: only this thread's copies of the descriptors are closed, and with every signal blocked, none of the
        // program's handlers can run here and miss them. The box is this thread's.
        let action = unsafe {
            libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE);
            Box::from_raw(action.cast::<Action>())
        };
        let _ = catch_unwind(AssertUnwindSafe(action));
        ptr::null_mut()
    }
    let action = Box::into_raw(Box::new(action));
    let mut thread = 0;
    // SAFETY: `start` is given a box of the type that it expects, and owns it if the thread is created.
    unsafe {
        let status = libc::pthread_create(&mut thread, ptr::null(), start::<Action>, action.cast());
        if status != 0 {
            drop(Box::from_raw(action));
            return Err(io::Error::from_raw_os_error(status));
        }
        libc::pthread_detach(thread);
    }
    Ok(())
}

/// An anonymous file of `size` zeroes, and a shared mapping of it.
pub(crate) fn shared_memory(size: usize) -> io::Result<(File, MmapMut)> {
    let file = File::from(memfd_create("lanescope-progress", MemfdFlags::CLOEXEC)?);
    file.set_len(size as u64)?;
    // SAFETY: the file has no name, and the supervisor, which alone is given it, only reads it.
    let mapping = unsafe { MmapMut::map_mut(&file) }?;
    Ok((file, mapping))
}

/// The peer's `SO_PEERCRED`. The process id is 0 if the peer is outside our PID namespace, which rustix's wrapper
/// cannot express.
pub(crate) fn peer_credentials(stream: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `size` is that of `peer`, which has the type that SO_PEERCRED writes.
    let status = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}
