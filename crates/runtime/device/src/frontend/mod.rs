//! The formats of device code. Each implements [`CodeModule`](crate::code_module::CodeModule), and adds a constructor
//! to [`Library`].

mod amd;
mod hostcall;
mod logging;
mod ptx;
mod usage;

use std::sync::{Arc, OnceLock};

use hostcall::HostcallBuffer;
pub use ptx::{join, link, ptx_in, ptx_of};

use crate::{Library, Result};

/// What front ends keep for a whole device, across modules and contexts.
#[derive(Default)]
pub struct FrontEndState {
    hostcall_buffer: OnceLock<Result<HostcallBuffer>>,
}

impl Library {
    /// Parses an image of any format now, so that its errors are returned by this call.
    pub fn load(image: &[u8]) -> Result<Arc<Self>> {
        let library = if lanescope_amd::is_code(image) {
            let image = image.to_vec();
            Self::deferred_amd(|| Ok(image))
        } else {
            let contents = (ptx_of(image)?, image.to_vec());
            Self::deferred(|| Ok(contents))
        };
        library.module()?;
        Ok(library)
    }
}
