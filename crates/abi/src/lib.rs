//! The entry points of the CUDA driver and runtime.
#![allow(unsafe_code)]

#[unsafe(no_mangle)]
extern "C" fn lanescope_unsupported(name: *const std::ffi::c_char) -> u32 {
    // SAFETY: the forwarders pass a string constant.
    eprintln!("lanescope: error: {:?} is not supported", unsafe { std::ffi::CStr::from_ptr(name) });
    801
}
