//! Decides when the output of kernels reaches the program's standard streams.
//!
//! As on a GPU, output is held until the host synchronises, so it follows whatever the host printed after the launch.
//! Unlike on a GPU, none is lost: output is written while the host waits, and whenever too much is held.

use std::sync::atomic::{AtomicBool, Ordering};

use lanescope_engine::Channel;
use parking_lot::Mutex;

const MAX_HELD: usize = 1 << 20;

/// The program's standard output and standard error.
pub trait Console: Send + Sync {
    fn write_output(&self, bytes: &[u8]);
    fn write_error(&self, bytes: &[u8]);
}

pub struct Output {
    console: Box<dyn Console>,
    held: Mutex<Held>,
    /// Whether anything is held, for a signal handler, which cannot lock.
    holds_any: AtomicBool,
}

#[derive(Default)]
struct Held {
    runs: Vec<(Channel, Vec<u8>)>,
    size: usize,
    /// The host threads that are synchronising now.
    waiters: usize,
}

impl Output {
    pub fn new(console: Box<dyn Console>) -> Self {
        Self { console, held: Mutex::default(), holds_any: AtomicBool::new(false) }
    }

    pub fn write(&self, channel: Channel, bytes: &[u8]) {
        let mut held = self.held.lock();
        match held.runs.last_mut() {
            Some((last, run)) if *last == channel => run.extend_from_slice(bytes),
            _ => held.runs.push((channel, bytes.to_vec())),
        }
        held.size += bytes.len();
        self.holds_any.store(true, Ordering::Relaxed);
        if held.waiters > 0 || held.size >= MAX_HELD {
            self.deliver(&mut held);
        }
    }

    /// Prints a message of ours at once, after everything that is held.
    pub fn report(&self, message: &str) {
        self.write(Channel::Error, message.as_bytes());
        self.flush();
    }

    pub fn flush(&self) {
        self.deliver(&mut self.held.lock());
    }

    /// As [`report`](Self::report), for a thread that has crashed with any lock held. Another thread may be delivering
    /// output while it waits for that lock, so held output is skipped unless it can be taken at once.
    pub fn report_in_crash(&self, message: &str) {
        if let Some(mut held) = self.held.try_lock() {
            self.deliver(&mut held);
        }
        self.console.write_error(message.as_bytes());
    }

    /// Whether a host thread is blocked until some work of the device ends.
    pub fn is_host_waiting(&self) -> bool {
        self.held.lock().waiters > 0
    }

    /// Calls `wait`, and writes output as it arrives until that returns.
    pub fn flowing<T>(&self, wait: impl FnOnce() -> T) -> T {
        let mut held = self.held.lock();
        held.waiters += 1;
        self.deliver(&mut held);
        drop(held);
        let result = wait();
        self.held.lock().waiters -= 1;
        result
    }

    pub fn holds_any(&self) -> bool {
        self.holds_any.load(Ordering::Relaxed)
    }

    fn deliver(&self, held: &mut Held) {
        for (channel, bytes) in held.runs.drain(..) {
            match channel {
                Channel::Output => self.console.write_output(&bytes),
                Channel::Error => self.console.write_error(&bytes),
            }
        }
        held.size = 0;
        self.holds_any.store(false, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    type Screen = Arc<Mutex<Vec<u8>>>;

    impl Console for Screen {
        fn write_output(&self, bytes: &[u8]) {
            self.lock().extend(bytes);
        }

        fn write_error(&self, bytes: &[u8]) {
            self.lock().extend(bytes.to_ascii_uppercase());
        }
    }

    #[test]
    fn output_waits_for_a_waiter_a_report_or_the_limit() {
        let screen = Screen::default();
        let output = Output::new(Box::new(Arc::clone(&screen)));
        output.write(Channel::Output, b"a");
        assert_eq!(*screen.lock(), b"");
        output.flowing(|| {
            output.write(Channel::Output, b"b");
            assert_eq!(*screen.lock(), b"ab");
        });
        output.write(Channel::Output, b"c");
        assert_eq!(*screen.lock(), b"ab");
        output.report("fault");
        assert_eq!(*screen.lock(), b"abcFAULT");
        output.write(Channel::Output, &vec![b'x'; MAX_HELD]);
        assert_eq!(screen.lock().len(), 8 + MAX_HELD);
    }
}
