//! While a program is checked: explains its crash when it follows a device pointer on the host.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{mem, ptr, thread};

use lanescope_device::{Device, HostTrace};

use crate::{interrupt, state};

/// The program may have a stack of its own for this signal, to survive an overflow.
const FLAGS: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK;
/// For reading debug information. The handler's own stack may be a few pages.
const REPORT_STACK: usize = 2 << 20;
/// How long the report may take before it counts as deadlocked.
const REPORT_PATIENCE: Duration = Duration::from_secs(20);

static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

pub fn watch() {
    // SAFETY: all zeroes is a valid `sigaction`, and `on_fault` has the signature that SA_SIGINFO asks for.
    PREVIOUS.get_or_init(|| unsafe {
        let (mut action, mut previous): (libc::sigaction, _) = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, FLAGS);
        libc::sigaction(libc::SIGSEGV, &action, &mut previous);
        previous
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which for this signal has an address.
    let address = unsafe { (*info).si_addr() } as u64;
    if let Some(primary) = state::started().filter(|_| lanescope_device::address::is_on_device(address)) {
        let _ = catch_unwind(AssertUnwindSafe(|| report(primary.device(), address)));
    }
    match PREVIOUS.get().filter(|previous| ![libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction)) {
        Some(handler) => interrupt::call_handler(handler, signal, info, context),
        // SAFETY: all zeroes is the default action, and the signal stays blocked until this returns.
        None => unsafe {
            libc::sigaction(signal, &mem::zeroed(), ptr::null_mut());
            libc::raise(signal);
        },
    }
}

/// This is not async-signal-safe. It stays on the thread that faulted, because that thread may hold the lock of a C
/// stream or of the dynamic linker, and those are recursive. A watchdog ends the process if another lock is in the way.
fn report(device: &Device, address: u64) {
    let trace = HostTrace::capture_in_handler();
    let (_reporting, reported) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        if reported.recv_timeout(REPORT_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            interrupt::die_of(libc::SIGSEGV);
        }
    });
    stacker::grow(REPORT_STACK, || device.publish_segfault(address, &trace));
}
