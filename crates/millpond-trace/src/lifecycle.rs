//! Loading, `fork` and exit.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use millpond_interpose::{at_start_of_exit, operators};
use millpond_record::wire::{Event, StackKey};

use crate::{hooks, link, observe, provider, sampled, stack, tables, thread};

static EXITING: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    thread::current().is_main.set(true);
    provider::is_ready();
    operators::look_up_symbols();
    hooks::look_up_symbols();
    thread::current().enter(link::connect_once);
    if link::is_connected() {
        stack::modules::look_up_symbols();
        stack::python::find();
        thread::current().enter(stack::python::announce);
        hooks::objects::install();
        thread::watch_for_ends();
        at_start_of_exit(at_exit);
        // SAFETY: a preloaded library is never unloaded, so the handler stays callable.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    }
    // SAFETY: no preconditions. The symbols that were not found are no error of the program's.
    unsafe {
        libc::dlerror();
        *libc::__errno_location() = 0;
    }
}

extern "C" fn after_fork() {
    let thread = thread::current();
    thread.enter(|| {
        tables::clear();
        sampled::reset();
        observe::sample_all(false);
        stack::python::forget_readers();
        thread.start_again();
        link::connect_after_fork();
    });
}

extern "C" fn at_exit(_: *mut c_void) {
    EXITING.store(true, Relaxed);
    thread::current().enter(|| exiting_at(stack::of_function(None)));
}

pub fn exit_has_begun() -> bool {
    EXITING.load(Relaxed)
}

/// Only the main thread's teardown holds the process up.
pub fn is_exiting() -> bool {
    if !thread::current().is_main.get() {
        return false;
    }
    if !exit_has_begun() && (stack::python::is_finalizing() || stack::is_in_python_exit_handler()) {
        EXITING.store(true, Relaxed);
    }
    exit_has_begun()
}

pub fn exiting_at(stack: StackKey) {
    link::send(&Event::Exiting { stack, ms: link::now_ms() });
}

/// During teardown, says where the main thread is, once in each tick of the clock.
///
/// A free never looks at Python's frames: greenlet frees memory while they are half switched.
#[inline]
pub fn note_progress_of_exit(in_free: bool) {
    static LAST_MS: AtomicU64 = AtomicU64::new(0);
    if !thread::current().is_main.get() {
        return;
    }
    let has_just_begun = !exit_has_begun() && stack::python::is_finalizing();
    if has_just_begun {
        EXITING.store(true, Relaxed);
    }
    let now = link::now_ms();
    if LAST_MS.load(Relaxed) != now || has_just_begun {
        LAST_MS.store(now, Relaxed);
        if in_free && exit_has_begun() {
            exiting_at(stack::without_python());
        } else if !in_free && is_exiting() {
            exiting_at(stack::here());
        }
    }
}
