//! What every entry point shares: exporting its symbol, catching panics, and reporting errors.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use lanescope_device::{Code, HostTrace, Result};
use parking_lot::Mutex;

use crate::handles::Handle;
use crate::thread::THREAD;
use crate::{api, driver, process, python};

/// Defines C functions that return an error code. `fn a | b(call, x: T) { .. }` exports one body under each name.
/// The body returns `Result<()>`, and its first parameter is the [`ApiCall`].
macro_rules! entry_points {
    ($($(#[doc = $doc:literal])* fn $($name:ident)|+ ($($parameters:tt)*) $body:block)*) => {
        $(entry_points!(@function [$($name)+] ($($parameters)*) $body);)*
    };
    (@function [$($name:ident)+] $parameters:tt $body:block) => {
        const _: () = {
            entry_points!(@body $parameters $body);
            $(
                entry_points!(@export $name, "", false, $parameters);
                entry_points!(@export $name, "_per_thread", true, $parameters);
            )+
        };
    };
    (@body ($call:tt $(, $argument:ident: $type:ty)* $(,)?) $body:block) => {
        #[allow(clippy::too_many_arguments)]
        fn body($call: $crate::entry::ApiCall $(, $argument: $type)*) -> lanescope_device::Result<()> $body
    };
    (@export $name:ident, $suffix:literal, $per_thread:literal, ($call:tt $(, $argument:ident: $type:ty)* $(,)?)) => {
        const _: () = {
            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("lanescope_", stringify!($name), $suffix))]
            extern "C" fn export($($argument: $type),*) -> u32 {
                const CALL: $crate::entry::ApiCall = $crate::entry::ApiCall::new(stringify!($name), $per_thread);
                CALL.complete(&mut || body(CALL $(, $argument)*))
            }
        };
    };
}

/// Defines C functions that return something other than an error code. A panic makes them return the default value.
macro_rules! plain_entry_points {
    ($(
        $(#[doc = $doc:literal])*
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    )*) => {$(
        #[allow(unsafe_code)]
        #[unsafe(export_name = concat!("lanescope_", stringify!($name)))]
        extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| $body)).unwrap_or_default()
        }
    )*};
}

/// The API function that the program has called.
#[derive(Clone, Copy)]
pub struct ApiCall {
    pub name: &'static str,
    /// Whether the function belongs to CUDA's runtime or to HIP, and not to CUDA's driver.
    pub is_runtime: bool,
    /// Whether the null stream means the per-thread default stream, and not the legacy one.
    pub per_thread: bool,
}

impl ApiCall {
    pub const fn new(name: &'static str, per_thread: bool) -> Self {
        let is_runtime = matches!(name.as_bytes(), [b'c', b'u', b'd', b'a', ..] | [b'_' | b'h', ..]);
        Self { name, is_runtime, per_thread }
    }

    /// Runs an entry point's body and turns its outcome into CUDA's code.
    pub fn complete(self, body: &mut dyn FnMut() -> Result<()>) -> u32 {
        let mut run_catching = || catch_unwind(AssertUnwindSafe(&mut *body));
        let outcome = match (python::is_present() && self.may_be_reported()).then(python::frames).flatten() {
            Some(frames) => HostTrace::within_script(frames, run_catching),
            None => run_catching(),
        };
        let Err(error) = outcome.unwrap_or_else(|_| Err(Code::Unknown.because("this is a bug in lanescope"))) else {
            return 0;
        };
        let status = api::error_number(self, error.code);
        let _ = catch_unwind(AssertUnwindSafe(|| self.report_failure(&error, status)));
        if error.code == Code::IllegalAddress {
            self.resolve_context(Handle::NULL).iter().for_each(|context| context.acknowledge_failure());
        }
        if self.is_runtime && error.code != Code::NotReady {
            THREAD.with(|thread| thread.last_error.set(Some(error.code)));
        }
        status
    }

    /// Whether a report could name the line that makes this call.
    fn may_be_reported(self) -> bool {
        let is_checked = driver::started().is_some_and(|primary| primary.device().settings().checks.is_some());
        self.name.contains("Launch")
            || is_checked && ["Mem", "lloc", "Free"].iter().any(|part| self.name.contains(part))
    }
}

/// Prints an error once, so that a failing call in a loop does not bury the program's output.
pub fn print_error_once(message: String) {
    const LIMIT: usize = 100;
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut printed = PRINTED.lock();
    if printed.len() < LIMIT && printed.insert(message.clone()) {
        let last = if printed.len() == LIMIT { "lanescope: further failing calls will not be explained\n" } else { "" };
        drop(printed);
        process::write_error(format!("lanescope: error: {message}\n{last}").as_bytes());
    }
}
