//! Decides which failing calls keep a kernel from running. Such a call is a finding under `check`, and also fails `run`
//! if the cause is a limitation of lanescope.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_device::{Code, Error, HostTrace, Reporter, report_limitation};

use crate::entry::{ApiCall, print_error_once};
use crate::handles::Handle;
use crate::{api, driver, process, python};

/// Parts of the names of the functions that launch a kernel, or prepare a graph to launch one.
const LAUNCH_NAME_PARTS: [&str; 6] =
    ["Launch", "EndCapture", "AddKernelNode", "KernelNodeSetParams", "GraphAddNode", "GraphInstantiate"];
/// Parts of the names of the functions that take device code from the program.
const LOAD_NAME_PARTS: [&str; 2] = ["Load", "Link"];

static REPORTER: LazyLock<Option<Reporter>> = LazyLock::new(Reporter::from_environment);
/// Set once a load has rejected device code. A test may load invalid code on purpose, but a program that goes on to
/// launch the code believed it valid, so the rejection then counts as our limitation.
static HAS_REJECTED_CODE: AtomicBool = AtomicBool::new(false);

fn is_launch(function: &str) -> bool {
    LAUNCH_NAME_PARTS.iter().any(|part| function.contains(part)) && !function.contains("HostFunc")
}

impl ApiCall {
    /// Explains why the call has failed, if that needs explaining. The program is given `status`.
    pub fn report_failure(self, error: &Error, status: u32) {
        let is_launch = is_launch(self.name);
        if error.explanation.is_none() && (!is_launch || self.repeats_fault(error)) {
            return;
        }
        let is_load = LOAD_NAME_PARTS.iter().any(|part| self.name.contains(part));
        let is_invalid_code = matches!(error.code, Code::InvalidPtx | Code::InvalidImage);
        let is_limitation = match error.code {
            _ if is_invalid_code && is_load => {
                HAS_REJECTED_CODE.store(true, Relaxed);
                false
            }
            Code::InvalidHandle | Code::InvalidFunction => is_launch && HAS_REJECTED_CODE.load(Relaxed),
            // Only a runtime that the loader could not redirect asks for the table, and none of its kernels will run.
            Code::NotSupported => error.is_limitation && (is_launch || is_load || self.name == "cuGetExportTable"),
            _ => error.is_limitation,
        };
        let message = self.describe(error, status);
        if is_limitation {
            cannot_run(message);
        } else if is_launch {
            report_refusal(message);
        } else {
            print_error_once(message);
        }
    }

    /// Whether `error` is the sticky error of an earlier fault, which has been reported.
    fn repeats_fault(self, error: &Error) -> bool {
        driver::started().is_some()
            && self.resolve_context(Handle::NULL).is_ok_and(|context| context.check().as_ref() == Err(error))
    }

    fn describe(self, error: &Error, status: u32) -> String {
        let name = self.name.trim_start_matches('_');
        let name = name.strip_suffix("_12").or(name.strip_suffix("_13")).unwrap_or(name);
        let explanation = error.explanation.clone().unwrap_or_else(|| {
            let status = api::error_name(self, status);
            match error.code {
                Code::InvalidHandle => format!("its stream or graph was destroyed, or never created ({status})"),
                _ => format!("the call is refused with {status}"),
            }
        });
        format!("{name}: {explanation}")
    }
}

/// Reports a call of a function that we lack.
pub fn report_missing_function(function: &str) {
    let message = format!("{function} is not supported");
    if is_launch(function) { cannot_run(message) } else { print_error_once(message) }
}

/// Reports device code that lanescope cannot run, although a GPU might.
pub fn cannot_run(message: String) {
    report_limitation();
    report_refusal(message);
}

/// Submits a finding if the program is being checked, and otherwise prints an error.
fn report_refusal(message: String) {
    let Some(reporter) = &*REPORTER else { return print_error_once(message) };
    process::write_error(b"");
    let submit = || reporter.submit_refusal(message);
    let text = match python::is_present().then(python::frames).flatten() {
        Some(frames) => HostTrace::within_script(frames, submit),
        None => submit(),
    };
    process::write_error(text.as_bytes());
}
