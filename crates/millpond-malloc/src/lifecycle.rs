//! Loading and exit, with the summary that `--stats` asks for.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use libmimalloc_sys as mi;
use millpond::{Settings, Size, raw};
use millpond_interpose::{at_start_of_exit, operators, symbols};

use crate::{address_limits, alterations, caller, fork_handlers, lone_thread, malloc};

/// Under `millpond run --stats`, other processes than the command's own stay silent below this.
const WORTH_A_SUMMARY: usize = 32 << 20;

static SUMMARY_WANTED: AtomicBool = AtomicBool::new(false);
/// The process that `millpond run` became, or zero.
static COMMAND: AtomicU32 = AtomicU32::new(0);
/// The process that has printed its summary.
static SUMMARISED: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

symbols! {
    EXIT = Next(c"_exit"): unsafe extern "C" fn(c_int) -> !;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = at_load;

/// This runs before libc's own constructor, so `getenv` finds nothing yet.
unsafe extern "C" fn at_load(_: c_int, _: *const *const c_char, environment: *const *const c_char) {
    let variable = |name: &CStr| {
        // SAFETY: glibc passes an array of C strings that ends in null.
        let entries = (0..).map(|index| unsafe { environment.add(index).read() });
        entries.take_while(|entry| !entry.is_null()).find_map(|entry| {
            // SAFETY: as above.
            unsafe { CStr::from_ptr(entry) }
                .to_bytes()
                .strip_prefix(name.to_bytes())?
                .strip_prefix(b"=")
        })
    };
    let settings = Settings::read_or_complain(variable);
    raw::configure(settings);
    SUMMARY_WANTED.store(settings.stats, Relaxed);
    let command =
        variable(c"MILLPOND_COMMAND_PID").and_then(|id| str::from_utf8(id).ok()?.parse().ok());
    COMMAND.store(command.unwrap_or(0), Relaxed);

    fork_handlers::register_ours();
    malloc::look_up_symbols();
    operators::look_up_symbols();
    lone_thread::look_up_symbols();
    address_limits::look_up_symbols();
    alterations::look_up_symbols();
    EXIT.look_up();
    // SAFETY: it has no preconditions. This value turns off mimalloc's walk over its heap at exit.
    unsafe { mi::mi_option_set(mi::mi_option_destroy_on_exit, 2) };
    at_start_of_exit(at_exit);
    caller::find_loader();
    raw::set_errno(0);
}

/// For an `exit` on another thread.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn(*mut c_void) = at_exit;

extern "C" fn at_exit(_: *mut c_void) {
    raw::begin_exit();
    summarise_once();
}

/// Shells and `multiprocessing` workers end this way.
#[unsafe(no_mangle)]
unsafe extern "C" fn _exit(status: c_int) -> ! {
    summarise_once();
    // SAFETY: the caller's own call, passed on.
    unsafe { EXIT.get()(status) }
}

fn summarise_once() {
    if !SUMMARY_WANTED.load(Relaxed) || !raw::is_known() {
        return;
    }
    let id = std::process::id();
    let of_interest =
        [0, id].contains(&COMMAND.load(Relaxed)) || raw::stats().peak_live >= WORTH_A_SUMMARY;
    if of_interest && SUMMARISED.swap(id, Relaxed) != id {
        print_summary();
    }
}

pub fn print_summary() {
    let stats = raw::stats();
    // SAFETY: libc keeps a C string there, which is empty until its constructor has run.
    let name = unsafe { CStr::from_ptr(program_invocation_short_name) }.to_bytes();
    let resident = raw::peak_resident().map(Size);
    let resident: &dyn std::fmt::Display = resident.as_ref().map_or(&"unknown", |size| size);
    raw::say(format_args!(
        "{} (pid {}): peak live {}, peak resident {resident}, reused {}, moved {}",
        name[..name.len().min(64)].escape_ascii(),
        std::process::id(),
        Size(stats.peak_live),
        Size(stats.reused),
        Size(stats.moved),
    ));
}
