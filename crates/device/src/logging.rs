//! Adds the user's log points to each module.

use std::sync::LazyLock;

use lanescope_instrument::Request;
use lanescope_ptx::Module;
use lanescope_supervision::Message;

use crate::{Code, Result};

/// Holds a [`Request`] as JSON.
pub const LOG_VARIABLE: &str = "LANESCOPE_LOG";

/// Modules are read before there is a device, so the process holds this.
static REQUEST: LazyLock<Option<serde_json::Result<Request>>> =
    LazyLock::new(|| Some(serde_json::from_str(&std::env::var(LOG_VARIABLE).ok()?)));

pub fn is_requested() -> bool {
    REQUEST.is_some()
}

pub fn instrument(ptx: String) -> Result<String> {
    let Some(request) = &*REQUEST else { return Ok(ptx) };
    let request = request.as_ref().map_err(|error| Code::NotInitialized.because(format!("{LOG_VARIABLE}: {error}")))?;
    let module = Module::parse(ptx);
    if module.has_errors() {
        // Loading will say what is wrong.
        return Ok(module.into_text());
    }
    let (instrumented, placements) = request.apply(&module).map_err(|reason| Code::InvalidPtx.because(reason))?;
    // A process that outlives its supervisor has nobody to tell.
    let _ = Message::Placed(placements).send();
    Ok(instrumented.into_text())
}
