//! Overwrites the start of functions that have not run yet.
#![allow(unsafe_code)]

use std::io;

/// Functions start on this boundary, so a shorter one is followed by padding that a jump may spill into.
const FUNCTION_ALIGNMENT: usize = 16;

pub struct Jump {
    pub from: usize,
    pub function_size: usize,
    pub to: usize,
}

impl Jump {
    /// `movabs r11, to; jmp r11`
    #[cfg(target_arch = "x86_64")]
    fn code(&self) -> Vec<u8> {
        [&[0x49, 0xbb][..], &self.to.to_le_bytes(), &[0x41, 0xff, 0xe3]].concat()
    }

    /// `ldr x16, 8; br x16; .quad to`
    #[cfg(target_arch = "aarch64")]
    fn code(&self) -> Vec<u8> {
        [0xd61f_0200_5800_0050_usize.to_le_bytes(), self.to.to_le_bytes()].concat()
    }

    fn fits(&self) -> bool {
        self.function_size >= FUNCTION_ALIGNMENT || self.from.is_multiple_of(FUNCTION_ALIGNMENT)
    }
}

/// Writes all of `jumps`, which lie in one object's code, or none of them.
pub fn write_jumps(jumps: &[Jump]) -> io::Result<()> {
    let starts = jumps.iter().map(|jump| jump.from);
    let (Some(first), Some(last)) = (starts.clone().min(), starts.max()) else { return Ok(()) };
    if !jumps.iter().all(Jump::fits) {
        return Err(io::Error::other("one of its functions is too short to hold a jump"));
    }
    // SAFETY: sysconf has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let pages = first / page * page..last + FUNCTION_ALIGNMENT;
    let protect = |access| {
        // SAFETY: the pages are code of an object that no thread has entered yet.
        let status = unsafe { libc::mprotect(pages.start as *mut _, pages.len(), libc::PROT_READ | access) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    protect(libc::PROT_WRITE)?;
    for jump in jumps {
        let code = jump.code();
        // SAFETY: the pages are writable now, and the code fits in the function and its padding.
        unsafe { std::ptr::copy_nonoverlapping(code.as_ptr(), jump.from as *mut u8, code.len()) };
    }
    // Making the pages executable also makes the instruction cache see them.
    protect(libc::PROT_EXEC)
}
