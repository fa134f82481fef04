//! Adds the user's log points to each module.

use lanescope_ptx::Module;
use lanescope_supervision::Message;

use crate::settings::{LOG_VARIABLE, ProcessSettings};
use crate::{Code, Result};

pub fn instrument(ptx: String, settings: &ProcessSettings) -> Result<String> {
    let Some(request) = &settings.log_request else { return Ok(ptx) };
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
