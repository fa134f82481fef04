//! The last error of a thread, and the names of errors.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use lanescope_device::{Code, Result};

use crate::entry::Call;
use crate::handles::Handle;
use crate::pointers::{Out, Text};
use crate::state::{self, THREAD};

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

pub fn name(code: u32, is_runtime: bool) -> Option<&'static CStr> {
    NAMES.get(&code).and_then(|names| if is_runtime { names.runtime.as_deref() } else { names.driver.as_deref() })
}

fn description(code: u32, is_runtime: bool) -> Option<&'static CStr> {
    name(code, is_runtime).map(|name| NAMES[&code].description.as_deref().unwrap_or(name))
}

fn driver_text(out: Out<Text>, text: Option<&CStr>) -> Result<()> {
    out.set(text.map(Text::of).unwrap_or_default())?;
    Code::InvalidValue.unless(text.is_some())
}

fn last_error() -> Option<Code> {
    THREAD.with(|thread| thread.last_error.get())
}

/// Whether the current context holds `code` until it is reset.
fn is_sticky(code: Code) -> bool {
    let context = || Call::new("cuCtxGetCurrent", false).context_named(Handle::NULL);
    state::started().is_some() && context().is_ok_and(|context| context.check() == Err(code.into()))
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
        last_error().map_or(0, |code| code as u32)
    }

    /// A fault shows here only after another call has returned it, so the answer does not depend on timing.
    fn cudaGetLastError() -> u32 {
        let last = last_error();
        THREAD.with(|thread| thread.last_error.set(last.filter(|&code| is_sticky(code))));
        last.map_or(0, |code| code as u32)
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
