//! Keeps the heap's fork handlers innermost, so that the program's own may allocate.
//!
//! They must be registered first. `-z initfirst` sees to that, unless another library has that flag
//! too, as libpthread does before glibc 2.34.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, PoisonError};

use arrayvec::ArrayVec;
use millpond::raw;
use millpond_interpose::{symbols, this_library};

type Handler = Option<unsafe extern "C" fn()>;

symbols! {
    REGISTER = Next(c"__register_atfork"): unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;
}

/// Ours and mimalloc's. They come from inside `malloc`, where `dlsym` is not safe.
static WAITING: Mutex<ArrayVec<[Handler; 3], 4>> = Mutex::new(ArrayVec::new_const());

pub fn register_ours() {
    raw::start();
    let register = REGISTER.get();
    for [before, parent, child] in WAITING.lock().unwrap_or_else(PoisonError::into_inner).take() {
        // SAFETY: a preloaded library is never unloaded.
        unsafe { register(before, parent, child, std::ptr::null_mut()) };
    }
}

/// What `pthread_atfork` calls.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    before: Handler,
    parent: Handler,
    child: Handler,
    library: *mut c_void,
) -> c_int {
    if !this_library().contains(&library.addr()) {
        register_ours();
    } else if REGISTER.known().is_none() {
        WAITING.lock().unwrap_or_else(PoisonError::into_inner).push([before, parent, child]);
        return 0;
    }
    // SAFETY: the caller's own call, passed on.
    unsafe { REGISTER.get()(before, parent, child, library) }
}
