//! Shows `Allocator`'s blocks, which never pass through `malloc`, to `millpond why`.

use std::ffi::c_char;
use std::sync::OnceLock;

use crate::os::{self, Home};

const VERSION: u32 = 1;

/// `struct millpond_tracer` of `millpond.h`.
#[repr(C)]
struct Tracer {
    version: u32,
    allocated: extern "C" fn(*const u8, usize),
    freeing: extern "C" fn(*const u8, usize),
    owns: unsafe extern "C" fn(*const u8, usize, *const c_char),
}

static TRACER: OnceLock<&Tracer> = OnceLock::new();

pub fn find(home: Home) {
    // `dlsym` takes the loader's lock, which an untraced program is spared.
    if os::process::variable(c"MILLPOND_TRACE").is_none() {
        return;
    }
    // SAFETY: the name is a C string, and `millpond.h` gives the function this type.
    let entry: Option<extern "C" fn(u32) -> Option<&'static Tracer>> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"millpond_tracer".as_ptr()))
    };
    if let Some(tracer) = entry.and_then(|entry| entry(VERSION)) {
        let (start, end) = (home.small.start.0, home.large.end.0);
        let start = std::ptr::without_provenance::<u8>(start);
        // SAFETY: the name is a C string.
        unsafe { (tracer.owns)(start, end - start.addr(), c"millpond".as_ptr()) };
        let _ = TRACER.set(tracer);
    }
}

pub fn is_present() -> bool {
    TRACER.get().is_some()
}

#[inline]
pub fn allocated(block: *mut u8, size: usize) -> *mut u8 {
    if let Some(tracer) = TRACER.get().filter(|_| !block.is_null()) {
        (tracer.allocated)(block, size);
    }
    block
}

#[inline]
pub fn freeing(block: *mut u8, size: usize) {
    if let Some(tracer) = TRACER.get() {
        (tracer.freeing)(block, size);
    }
}
