//! The floating-point mode of a thread that runs kernels.
#![allow(unsafe_code)]

/// Gives this thread IEEE arithmetic until it is dropped. A host program built with fast math flushes subnormals, and
/// any program may have set a rounding mode.
pub(super) struct StandardFloats(FloatEnvironment);

/// Larger than `fenv_t` on every target.
#[repr(C, align(16))]
struct FloatEnvironment([u8; 64]);

unsafe extern "C" {
    fn fegetenv(environment: *mut FloatEnvironment) -> libc::c_int;
    fn fesetenv(environment: *const FloatEnvironment) -> libc::c_int;
}

impl StandardFloats {
    pub fn enter() -> Self {
        /// `FE_DFL_ENV`.
        const DEFAULT: *const FloatEnvironment = std::ptr::without_provenance(usize::MAX);
        let mut saved = FloatEnvironment([0; 64]);
        // SAFETY: `saved` has room, and the default environment is the one that Rust assumes.
        unsafe {
            fegetenv(&mut saved);
            fesetenv(DEFAULT);
        }
        StandardFloats(saved)
    }
}

impl Drop for StandardFloats {
    fn drop(&mut self) {
        // SAFETY: the environment came from `fegetenv`.
        unsafe { fesetenv(&self.0) };
    }
}
