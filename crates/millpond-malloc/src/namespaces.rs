//! The kernel refuses some namespace changes to a process with a second thread, such as our keeper.

use std::ffi::c_int;

use millpond::raw;
use millpond_interpose::symbols;

// They are often called between `clone` and `exec`, where `dlsym` is not safe.
symbols! {
    fn look_up_symbols;
    UNSHARE = Next(c"unshare"): unsafe extern "C" fn(c_int) -> c_int;
    SETNS = Next(c"setns"): unsafe extern "C" fn(c_int, c_int) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unshare(flags: c_int) -> c_int {
    // SAFETY: the caller's own call, passed on.
    raw::without_keeper(|| unsafe { UNSHARE.get()(flags) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setns(descriptor: c_int, kind: c_int) -> c_int {
    // SAFETY: the caller's own call, passed on.
    raw::without_keeper(|| unsafe { SETNS.get()(descriptor, kind) })
}
