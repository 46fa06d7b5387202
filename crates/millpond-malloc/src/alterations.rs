//! Calls that change a block's pages for good. glibc unmaps a large block when it is freed, so programs
//! get away with not undoing them. The heap is told, and does not reuse those pages as they are.

use std::ffi::{c_int, c_uint, c_void};

use millpond::raw;
use millpond_interpose::symbols;

/// These act once, or only on speed. The heap's own advice is among them.
const HARMLESS_ADVICE: [c_int; 12] = [
    libc::MADV_NORMAL,
    libc::MADV_RANDOM,
    libc::MADV_SEQUENTIAL,
    libc::MADV_WILLNEED,
    libc::MADV_DONTNEED,
    libc::MADV_FREE,
    libc::MADV_HUGEPAGE,
    libc::MADV_NOHUGEPAGE,
    libc::MADV_COLD,
    libc::MADV_POPULATE_READ,
    libc::MADV_POPULATE_WRITE,
    raw::MADV_COLLAPSE,
];

macro_rules! pass_on {
    ($($next:ident = $symbol:literal: fn $name:ident($($rest:ident: $type:ty),*) as $call:ident, if $alters:expr;)*) => {
        symbols! {
            fn look_up_symbols;
            $($next = Next($symbol): unsafe extern "C" fn(*mut c_void, usize $(, $type)*) -> c_int;)*
        }
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(start: *mut c_void, len: usize $(, $rest: $type)*) -> c_int {
                // Also if it fails, which it can do halfway.
                if $alters {
                    raw::note_altered(start.addr(), len);
                }
                // SAFETY: the caller's own call, passed on. It can come from inside `malloc` before our
                // constructor has run, where `dlsym` is not safe.
                unsafe {
                    match $next.known() {
                        Some(next) => next(start, len $(, $rest)*),
                        None => libc::syscall(libc::$call, start, len $(, $rest)*) as c_int,
                    }
                }
            }
        )*
    };
}

pass_on! {
    MPROTECT = c"mprotect": fn mprotect(access: c_int) as SYS_mprotect, if true;
    PKEY = c"pkey_mprotect": fn pkey_mprotect(access: c_int, key: c_int) as SYS_pkey_mprotect, if true;
    MLOCK = c"mlock": fn mlock() as SYS_mlock, if true;
    MLOCK2 = c"mlock2": fn mlock2(flags: c_uint) as SYS_mlock2, if true;
    MADVISE = c"madvise": fn madvise(advice: c_int) as SYS_madvise, if !HARMLESS_ADVICE.contains(&advice);
}
