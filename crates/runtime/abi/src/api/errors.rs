//! The last error of a thread, and the names of errors.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use lanescope_device::{Code, Result};

use crate::entry::ApiCall;
use crate::pointers::{Out, Text};
use crate::thread::THREAD;

struct Names {
    runtime: Option<CString>,
    driver: Option<CString>,
    description: Option<CString>,
}

static NAMES: LazyLock<BTreeMap<u32, Names>> = LazyLock::new(|| {
    let row = |words: Vec<&str>| {
        let word = |column| CString::new(*words.get(column).filter(|&&word| word != "-")?).ok();
        Some((words[0].parse().ok()?, Names { runtime: word(1), driver: word(2), description: word(3) }))
    };
    super::rows(include_str!("../../exports/errors.txt"), 4).filter_map(row).collect()
});

fn name(code: u32, is_runtime: bool) -> Option<&'static CStr> {
    NAMES.get(&code).and_then(|names| if is_runtime { names.runtime.as_deref() } else { names.driver.as_deref() })
}

/// The errors whose names in HIP are not CUDA's with another prefix.
const HIP_NAMES: [(u32, &str); 10] = [
    (2, "OutOfMemory"),
    (3, "NotInitialized"),
    (4, "Deinitialized"),
    (200, "InvalidImage"),
    (201, "InvalidContext"),
    (209, "NoBinaryForGpu"),
    (218, "InvalidKernelFile"),
    (400, "InvalidHandle"),
    (500, "NotFound"),
    (702, "LaunchTimeOut"),
];

pub fn hip_name(code: u32) -> String {
    let hip_specific = HIP_NAMES.iter().find(|(known, _)| *known == code).map(|(_, name)| format!("hipError{name}"));
    let from_cuda = || name(code, true).map(|name| name.to_string_lossy().replacen("cuda", "hip", 1));
    hip_specific.or_else(from_cuda).unwrap_or("hipErrorUnknown".into())
}

/// The name of `code` in the API that was called.
pub fn error_name(call: ApiCall, code: u32) -> String {
    if call.is_hip() {
        hip_name(code)
    } else {
        name(code, call.is_runtime).unwrap_or_default().to_string_lossy().into()
    }
}

fn description(code: u32, is_runtime: bool) -> Option<&'static CStr> {
    name(code, is_runtime).map(|name| NAMES[&code].description.as_deref().unwrap_or(name))
}

fn driver_text(out: Out<Text>, text: Option<&'static CStr>) -> Result<()> {
    out.set(text.map(Text::of).unwrap_or_default())?;
    Code::InvalidValue.unless(text.is_some())
}

/// The number that a call returns for `code`. The driver and HIP lack some of the runtime's errors.
pub fn error_number(call: ApiCall, code: Code) -> u32 {
    use Code::*;
    (match code {
        InvalidConfiguration | InvalidPitch | InvalidDirection | InvalidFilter if !call.is_runtime => InvalidValue,
        InvalidFunction if !call.is_runtime => InvalidHandle,
        IllegalInstruction | MisalignedAddress | InvalidAddressSpace | InvalidPc if call.is_hip() => LaunchFailure,
        NotPermitted if call.is_hip() => IllegalState,
        code => code,
    }) as u32
}

/// The thread's last error. A fault becomes the last error only after another call has returned it, so the answer does
/// not depend on timing. `clears` removes even a sticky error, until the next call fails with it again.
fn last_error(name: &'static str, clears: bool) -> u32 {
    let last = THREAD.with(|thread| if clears { thread.last_error.take() } else { thread.last_error.get() });
    last.map_or(0, |code| error_number(ApiCall::new(name, false), code))
}

const UNRECOGNIZED: &CStr = c"unrecognized error code";

plain_entry_points! {
    fn cudaGetErrorName(code: u32) -> Text {
        Text::of(name(code, true).unwrap_or(UNRECOGNIZED))
    }

    fn cudaGetErrorString(code: u32) -> Text {
        Text::of(description(code, true).unwrap_or(UNRECOGNIZED))
    }

    fn cudaPeekAtLastError() -> u32 {
        last_error("cudaPeekAtLastError", false)
    }

    fn cudaGetLastError() -> u32 {
        last_error("cudaGetLastError", true)
    }

    fn hipPeekAtLastError() -> u32 {
        last_error("hipPeekAtLastError", false)
    }

    fn hipGetLastError() -> u32 {
        last_error("hipGetLastError", true)
    }
}

entry_points! {
    fn cuGetErrorName(_, code: u32, text: Out<Text>) {
        driver_text(text, name(code, false))
    }

    fn cuGetErrorString(_, code: u32, text: Out<Text>) {
        driver_text(text, description(code, false))
    }
}
