//! The callbacks of rtld-audit(7).
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_long, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;

use crate::Object;

/// The public part of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: *const c_void,
    next: Option<&'static LinkMap>,
    previous: Option<&'static LinkMap>,
}

impl LinkMap {
    fn object(&self) -> Object {
        // SAFETY: the dynamic linker gives every map a NUL-terminated name, empty for the executable.
        let name = unsafe { CStr::from_ptr(self.name) }.to_bytes();
        let path = if name.is_empty() { b"/proc/self/exe" } else { name };
        Object { path: OsStr::from_bytes(path).into(), bias: self.bias }
    }
}

#[unsafe(no_mangle)]
extern "C" fn la_version(_newest: c_uint) -> c_uint {
    1
}

/// Called with the dynamic linker's lock held, so the list of maps stands still.
#[unsafe(no_mangle)]
extern "C" fn la_objopen(map: &LinkMap, _namespace: c_long, _cookie: *mut usize) -> c_uint {
    let _ = std::panic::catch_unwind(|| {
        let earlier: Vec<_> = std::iter::successors(map.previous, |map| map.previous).map(LinkMap::object).collect();
        crate::on_load(&map.object(), &earlier);
    });
    // No auditing of symbol bindings, so calls between libraries stay as fast as they were.
    0
}
