//! Calls that can lower `ulimit -v` or `-d`. The cache must fit before the program's next `mmap`.

use std::ffi::{c_int, c_uint};

use libc::{pid_t, rlimit};
use millpond::raw;
use millpond_interpose::pass_on;

fn setting<F: FnOnce() -> c_int>(resource: c_uint, new: *const rlimit) -> impl FnOnce(F) -> c_int {
    move |call| {
        let result = call();
        if result == 0 && !new.is_null() && [libc::RLIMIT_AS, libc::RLIMIT_DATA].contains(&resource)
        {
            raw::keeping_errno(raw::reread_limits);
        }
        result
    }
}

pass_on! {
    SET = c"setrlimit": setting(resource, new), fn setrlimit(resource: c_uint, new: *const rlimit);
    SET64 = c"setrlimit64": setting(resource, new), fn setrlimit64(resource: c_uint, new: *const rlimit);
    SWAP = c"prlimit": setting(resource, new),
        fn prlimit(process: pid_t, resource: c_uint, new: *const rlimit, old: *mut rlimit);
    SWAP64 = c"prlimit64": setting(resource, new),
        fn prlimit64(process: pid_t, resource: c_uint, new: *const rlimit, old: *mut rlimit);
}
