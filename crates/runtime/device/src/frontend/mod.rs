//! The formats of device code. Each implements [`CodeModule`](crate::code_module::CodeModule), and adds a constructor
//! to [`Library`].

mod amd;
mod hostcall;
mod logging;
mod ptx;
pub mod state;
mod usage;

use std::sync::Arc;

pub use ptx::{DEVICE_RUNTIME_PREFIX, join, link, ptx_in, ptx_of};

use crate::{Library, Result};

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
