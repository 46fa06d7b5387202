//! The libraries that `run` and `why` preload, through `millpond.h`. This module has no heap of its own.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

/// The members of `struct millpond_stats`.
const STATS: [&str; 9] =
    ["live", "peak_live", "large", "small", "cached", "reused", "moved", "released", "limit"];

#[repr(C)]
struct Heap {
    version: u32,
    stats: extern "C" fn(&mut [usize; STATS.len()], usize),
    trim: extern "C" fn() -> usize,
}

#[repr(C)]
struct Tracer {
    version: u32,
    earlier_members: [usize; 5],
    section: unsafe extern "C" fn(*const u8, usize, bool),
    ask: extern "C" fn(u8) -> c_int,
}

/// # Safety
/// That version of that entry point gives a `T`.
unsafe fn find<T>(entry: &CStr, version: u32) -> Option<&'static T> {
    // SAFETY: the name is a C string, and the caller's promise.
    let entry: Option<extern "C" fn(u32) -> Option<&'static T>> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, entry.as_ptr())) };
    entry?(version)
}

fn heap() -> Option<&'static Heap> {
    static HEAP: OnceLock<Option<&Heap>> = OnceLock::new();
    // SAFETY: the header says so.
    *HEAP.get_or_init(|| unsafe { find(c"millpond_heap", 1) })
}

fn tracer() -> Option<&'static Tracer> {
    static TRACER: OnceLock<Option<&Tracer>> = OnceLock::new();
    // SAFETY: the header says so.
    *TRACER.get_or_init(|| unsafe { find(c"millpond_tracer", 3) })
}

/// The figures of the heap of `millpond run`, in bytes. Without that, None.
#[pyfunction]
pub fn stats(py: Python) -> PyResult<Option<Bound<PyDict>>> {
    let Some(heap) = heap() else { return Ok(None) };
    let mut figures = [0; _];
    (heap.stats)(&mut figures, size_of::<usize>() * STATS.len());
    STATS.into_iter().zip(figures).into_py_dict(py).map(Some)
}

/// Returns the freed memory that `millpond run` keeps to the system, and says how many bytes that was.
///
/// Without `run`, this does nothing.
#[pyfunction]
pub fn trim(py: Python) -> usize {
    heap().map_or(0, |heap| py.detach(|| (heap.trim)()))
}

#[pyfunction]
pub fn has_watcher() -> bool {
    tracer().is_some()
}

#[pyfunction]
pub fn section(name: &[u8], exact: bool) {
    if let Some(tracer) = tracer() {
        // SAFETY: the name has that many bytes.
        unsafe { (tracer.section)(name.as_ptr(), name.len(), exact) };
    }
}

/// Not through Python's sockets, which test suites replace or forbid.
#[pyfunction]
pub fn ask(py: Python, question: char) -> io::Result<String> {
    let tracer = tracer().ok_or(io::ErrorKind::NotConnected)?;
    py.detach(|| match (tracer.ask)(question as u8) {
        error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
        descriptor => {
            let mut answer = String::new();
            // SAFETY: the header gives it to the caller.
            unsafe { File::from_raw_fd(descriptor) }.read_to_string(&mut answer)?;
            Ok(answer)
        }
    })
}
