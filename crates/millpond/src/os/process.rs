//! Facts about this process, and its standard error.

use std::ffi::{CStr, c_int};
use std::fmt::{self, Write};

use arrayvec::ArrayString;
use rustix::process::{Resource, getrlimit};

use super::files;

pub fn page_size() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

pub fn id() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

pub fn errno() -> c_int {
    // SAFETY: the location is this thread's own, and always valid.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: as in `errno`.
    unsafe { *libc::__errno_location() = value }
}

/// Runs `work` and leaves `errno` as it was.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let before = errno();
    let result = work();
    set_errno(before);
    result
}

/// Whether `ulimit -v` or `ulimit -d` is in force.
pub fn has_address_limit() -> bool {
    [Resource::As, Resource::Data].into_iter().any(|resource| getrlimit(resource).current.is_some())
}

/// Resident memory that no file stands behind.
pub fn anonymous_resident() -> Option<usize> {
    files::find("/proc/self/statm", |line| {
        let mut pages = line.split(' ').skip(1).map(|pages| pages.parse::<usize>().ok());
        let (resident, files_and_shared) = (pages.next()??, pages.next()??);
        Some(resident.saturating_sub(files_and_shared) * page_size())
    })
}

/// The most that was ever resident, mapped files included.
pub fn peak_resident() -> Option<usize> {
    files::field("/proc/self/status", "VmHWM")
}

/// The page faults of all threads so far.
pub fn page_faults() -> usize {
    // SAFETY: zero is a valid `rusage`, and it is valid for writing.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_minflt as usize
    }
}

/// The value of an environment variable, to be read at once.
pub fn variable<'a>(name: &CStr) -> Option<&'a [u8]> {
    // SAFETY: `getenv` gives null or a C string, which stays until the environment is changed.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value).to_bytes())
    }
}

/// Writes one line to standard error, in one piece, cut short if it is very long.
pub fn say(message: fmt::Arguments) {
    let mut line = ArrayString::<512>::new();
    let _ = write!(line, "millpond: {message}");
    if line.is_full() {
        line.pop();
    }
    line.push('\n');
    // Nobody can be told of a failure to tell.
    let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
}

pub fn abort(message: fmt::Arguments) -> ! {
    say(message);
    std::process::abort()
}

pub fn at_exit_or_unload(run: extern "C" fn()) {
    // SAFETY: libc runs the handler, and forgets it, when the code that holds it is unloaded.
    unsafe { libc::atexit(run) };
}

/// glibc's lock on its list of streams, which `fork` takes only after the handlers have run. A
/// thread that holds it may be waiting for one that is in `malloc`, so it must come before ours.
pub mod stream_list {
    #[cfg(target_env = "gnu")]
    unsafe extern "C" {
        #[link_name = "_IO_list_lock"]
        pub safe fn lock();
        #[link_name = "_IO_list_unlock"]
        pub safe fn unlock();
        #[link_name = "_IO_list_resetlock"]
        pub safe fn reset();
    }

    #[cfg(not(target_env = "gnu"))]
    pub use self::{nothing as lock, nothing as unlock, nothing as reset};
    #[cfg(not(target_env = "gnu"))]
    pub fn nothing() {}
}

/// Has these run around every `fork`: before it, and after it in the parent and in the child.
pub fn around_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: libc forgets the handlers when the code that holds them is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}
