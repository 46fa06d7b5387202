//! What a library needs to stand in front of another's functions.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

pub mod operators;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod sanitizers;
mod symbol;

use std::ffi::c_void;
use std::ops::Range;

pub use symbol::{Scope, Symbol};

unsafe extern "C" {
    /// The linker's marks for the start of this library and the end of its data.
    static __ehdr_start: u8;
    static _end: u8;
    static __dso_handle: u8;
    fn __cxa_thread_atexit_impl(
        run: extern "C" fn(*mut c_void),
        argument: *mut c_void,
        library: *const u8,
    ) -> i32;
}

#[inline]
pub fn this_library() -> Range<usize> {
    (&raw const __ehdr_start).addr()..(&raw const _end).addr()
}

/// Call it on the main thread. `exit` runs that thread's destructors first of all: before handlers
/// that close standard error, and before libraries are torn down.
pub fn at_start_of_exit(run: extern "C" fn(*mut c_void)) {
    // SAFETY: a preloaded library is never unloaded, so `run` stays callable.
    unsafe { __cxa_thread_atexit_impl(run, std::ptr::null_mut(), &raw const __dso_handle) };
}

/// Allocates nothing.
fn abort(parts: &[&[u8]]) -> ! {
    for part in [&b"millpond: "[..]].iter().chain(parts).chain(&[&b"\n"[..]]) {
        // SAFETY: the pointer and the length are a slice's.
        unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
    }
    std::process::abort()
}
