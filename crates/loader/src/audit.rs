//! The callbacks of rtld-audit(7).
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_long, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;

use crate::Object;

/// `LA_FLG_BINDTO` and `LA_FLG_BINDFROM`
const BINDINGS_TO: c_uint = 1;
const BINDINGS_FROM: c_uint = 2;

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
    // Only bindings to the compilers are audited, and no calls, so those stay as fast as they were.
    if map.object().is_compiler() { BINDINGS_TO } else { BINDINGS_FROM }
}

/// A cookie is the address of its object's map, as nothing has changed it.
#[unsafe(no_mangle)]
extern "C" fn la_symbind64(
    symbol: &libc::Elf64_Sym,
    _index: c_uint,
    user: &&LinkMap,
    definer: &&LinkMap,
    _flags: *mut c_uint,
    name: *const c_char,
) -> usize {
    // SAFETY: the dynamic linker passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default();
    let wrapper = || {
        let function = crate::compiler_function(name).filter(|_| !user.object().is_core())?;
        let first = std::iter::successors(Some(*definer), |map| map.previous).last();
        let core = std::iter::successors(first, |map| map.next).map(LinkMap::object).find(Object::is_core)?;
        crate::symbols::export(&core, &format!("lanescope_{function}"))
    };
    std::panic::catch_unwind(wrapper).ok().flatten().unwrap_or(symbol.st_value as usize)
}
