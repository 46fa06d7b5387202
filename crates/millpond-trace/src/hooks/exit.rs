//! Finds where teardown spends its time: in which exit handler, and in which wait.

use std::ffi::{c_int, c_uint, c_void};

use millpond_interpose::{pass_on, symbols};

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

fn noted(wait: impl FnOnce() -> c_int) -> c_int {
    waiting();
    wait()
}

pass_on! {
    SLEEP = c"sleep": noted, fn sleep(seconds: c_uint);
    USLEEP = c"usleep": noted, fn usleep(microseconds: c_uint);
    NANOSLEEP = c"nanosleep": noted, fn nanosleep(time: Pointer, left: Pointer);
    CLOCK_NANOSLEEP = c"clock_nanosleep":
        noted, fn clock_nanosleep(clock: c_int, flags: c_int, time: Pointer, left: Pointer);
    SELECT = c"select":
        noted, fn select(count: c_int, read: Pointer, write: Pointer, fault: Pointer, time: Pointer);
}
