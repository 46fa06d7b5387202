//! Finds where teardown spends its time: in which exit handler, and in which wait.

use std::ffi::{c_int, c_uint, c_void};

use millpond_interpose::symbols;

use crate::{lifecycle, link, stack, thread};

type Pointer = *mut c_void;
type Handler = unsafe extern "C" fn(Pointer);

symbols! {
    fn look_up_at_exit;
    AT_EXIT = Next(c"__cxa_atexit"): unsafe extern "C" fn(Option<Handler>, Pointer, Pointer) -> c_int;
}

/// Handlers run in reverse order, so a second one announces each of the program's.
#[unsafe(no_mangle)]
unsafe extern "C" fn __cxa_atexit(run: Option<Handler>, value: Pointer, library: Pointer) -> c_int {
    extern "C" fn announce(run: Pointer) {
        if lifecycle::exit_has_begun() {
            thread::current().enter(|| lifecycle::exiting_at(stack::of_function(Some(run.addr()))));
        }
    }
    // SAFETY: the caller's own call, passed on. Ours goes with the same library.
    unsafe {
        let error = AT_EXIT.get()(run, value, library);
        if let Some(run) = run.filter(|_| error == 0 && link::is_connected()) {
            AT_EXIT.get()(Some(announce), run as Pointer, library);
        }
        error
    }
}

#[inline(never)]
fn waiting() {
    thread::current().enter(|| {
        if link::is_connected() && lifecycle::is_exiting() {
            lifecycle::exiting_at(stack::here());
        }
    });
}

/// These are cancellation points, so a thread may unwind through them.
macro_rules! waits {
    ($($static:ident = $symbol:literal $name:ident($($parameter:ident: $type:ty),*);)*) => {
        symbols! {
            fn look_up_symbols;
            $($static = Next($symbol): unsafe extern "C-unwind" fn($($type),*) -> c_int;)*
        }
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> c_int {
                waiting();
                // SAFETY: the caller's own call, passed on.
                unsafe { $static.get()($($parameter),*) }
            }
        )*
    };
}

waits! {
    SLEEP = c"sleep" sleep(seconds: c_uint);
    USLEEP = c"usleep" usleep(microseconds: c_uint);
    NANOSLEEP = c"nanosleep" nanosleep(time: Pointer, left: Pointer);
    CLOCK_NANOSLEEP = c"clock_nanosleep"
        clock_nanosleep(clock: c_int, flags: c_int, time: Pointer, left: Pointer);
    SELECT = c"select"
        select(count: c_int, read: Pointer, write: Pointer, fault: Pointer, time: Pointer);
}
