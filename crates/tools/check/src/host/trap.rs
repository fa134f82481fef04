//! Has a thread that is stopped in a page fault take its own backtrace, or run a single instruction.
//!
//! Both go through `SIGTRAP`, and only while the program neither handles nor blocks it and no debugger is attached. The
//! handler acts only at the faulting instruction. That is an access to managed or pinned memory, so the thread is not
//! inside `malloc`, and the handler may allocate.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{mem, ptr};

use lanescope_debuginfo::HostTrace;
use parking_lot::{Condvar, Mutex};

use super::{PAGE, threads};

/// Tells our signals from any other.
const MAGIC: u64 = u64::from_le_bytes(*b"lanescop");
const BACKTRACE_TIMEOUT: Duration = Duration::from_secs(5);

/// The latest backtrace that a thread has taken.
static BACKTRACE: Mutex<Option<HostTrace>> = Mutex::new(None);
static BACKTRACE_TAKEN: Condvar = Condvar::new();

thread_local! {
    /// The pages to close after this thread's step, or 0. An instruction that touches more leaves the rest open.
    static OPEN_PAGES: Cell<[u64; 4]> = const { Cell::new([0; 4]) };
}

/// A `siginfo_t` of `SI_QUEUE`, of which Linux delivers the first 48 bytes.
#[repr(C)]
struct Request {
    signal: c_int,
    errno: c_int,
    code: c_int,
    sender: u64,
    magic: u64,
    instruction: u64,
    /// The page to close after a step, or 0 for a backtrace.
    page: u64,
    padding: [u64; 10],
}

/// Keeps the program's signal handlers off this thread, where they could fault with nobody to serve them.
pub fn block_all_signals() {
    // SAFETY: all zeroes is a valid `sigset_t`.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}

/// Closes `page` again once `thread` has run `instruction`. The page must belong to memory that is mapped twice.
pub fn close_after_step(thread: libc::pid_t, instruction: u64, page: u64) {
    send(thread, instruction, page);
}

pub fn backtrace(thread: libc::pid_t, instruction: u64) -> Option<HostTrace> {
    let mut trace = BACKTRACE.lock();
    *trace = None;
    if send(thread, instruction, 0) {
        BACKTRACE_TAKEN.wait_while_for(&mut trace, |trace| trace.is_none(), BACKTRACE_TIMEOUT);
    }
    trace.take()
}

/// Returns whether the request is on its way.
fn send(thread: libc::pid_t, instruction: u64, page: u64) -> bool {
    let signal = libc::SIGTRAP;
    let code = libc::SI_QUEUE;
    let request = Request { signal, errno: 0, code, sender: 0, magic: MAGIC, instruction, page, padding: [0; 10] };
    // SAFETY: `request` has the size of a `siginfo_t`.
    let queue = || unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, libc::getpid(), thread, signal, &request) };
    cfg!(target_arch = "x86_64") && threads::takes_signal(thread, signal) && install_handler() && queue() == 0
}

/// Returns whether the handler is ours.
fn install_handler() -> bool {
    let ours = on_trap as *const () as usize;
    // SAFETY: all zeroes is a valid `sigaction`, and `on_trap` has the signature that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGTRAP, ptr::null(), &mut action);
        if action.sa_sigaction != libc::SIG_DFL {
            return action.sa_sigaction == ours;
        }
        action.sa_sigaction = ours;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigfillset(&mut action.sa_mask);
        libc::sigaction(libc::SIGTRAP, &action, ptr::null_mut()) == 0
    }
}

/// The registers of the interrupted thread.
struct Interrupted<'a>(&'a mut libc::ucontext_t);

#[cfg(target_arch = "x86_64")]
impl Interrupted<'_> {
    fn is_at(&self, instruction: u64) -> bool {
        self.0.uc_mcontext.gregs[libc::REG_RIP as usize] as u64 == instruction
    }

    fn set_stepping(&mut self, is_stepping: bool) {
        const TRAP_FLAG: i64 = 1 << 8;
        let flags = &mut self.0.uc_mcontext.gregs[libc::REG_EFL as usize];
        *flags = if is_stepping { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }
}

/// No request is sent on other processors.
#[cfg(not(target_arch = "x86_64"))]
impl Interrupted<'_> {
    fn is_at(&self, _: u64) -> bool {
        false
    }

    fn set_stepping(&mut self, _: bool) {}
}

extern "C" fn on_trap(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passes a whole `siginfo_t` and a `ucontext_t`, and `errno` is this thread's.
    let (request, context, errno) =
        unsafe { (&*info.cast::<Request>(), &mut *context.cast(), *libc::__errno_location()) };
    let mut thread = Interrupted(context);
    if request.code == libc::TRAP_TRACE {
        thread.set_stepping(false);
        for page in OPEN_PAGES.take().into_iter().filter(|&page| page != 0) {
            // SAFETY: the page is shared memory, so it keeps its contents. If it has just been freed, its addresses are
            // still reserved.
            unsafe { libc::madvise(page as *mut c_void, PAGE, libc::MADV_DONTNEED) };
        }
    } else if request.code != libc::SI_QUEUE || request.magic != MAGIC {
        // SAFETY: both calls are async-signal-safe. They do what the signal would have done without us.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    } else if request.page == 0 {
        let is_at_fault = thread.is_at(request.instruction);
        *BACKTRACE.lock() = Some(if is_at_fault { HostTrace::capture_in_handler() } else { HostTrace::default() });
        BACKTRACE_TAKEN.notify_one();
    } else if thread.is_at(request.instruction) {
        let [first, second, third, _] = OPEN_PAGES.get();
        OPEN_PAGES.set([request.page, first, second, third]);
        thread.set_stepping(true);
    }
    // SAFETY: `errno` is this thread's.
    unsafe { *libc::__errno_location() = errno };
}
