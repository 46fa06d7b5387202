//! The way to `millpond why`, if the program runs under it.

use std::ffi::{CString, c_char};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::PoolStats;

/// `struct millpond_tracer` of `millpond.h`.
#[repr(C)]
pub struct Tracer {
    version: u32,
    pub allocated: extern "C" fn(*const u8, usize),
    pub freeing: extern "C" fn(*const u8, usize),
    pub owns: unsafe extern "C" fn(*const u8, usize, *const c_char),
    pool: unsafe extern "C" fn(*const PoolReport),
}

/// `struct millpond_pool`.
#[repr(C)]
struct PoolReport {
    id: u64,
    name: *const c_char,
    figures: [u64; 9],
    label_count: usize,
    labels: *const Label,
}

#[repr(C)]
struct Label(*const c_char, u64);

#[cfg(target_os = "linux")]
pub fn find() -> Option<&'static Tracer> {
    const VERSION: u32 = 1;
    // `dlsym` takes the loader's lock, which an untraced program is spared.
    crate::os::process::variable(c"MILLPOND_TRACE")?;
    // SAFETY: the name is a C string, and `millpond.h` gives the function this type.
    let entry: Option<extern "C" fn(u32) -> Option<&'static Tracer>> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"millpond_tracer".as_ptr()))
    };
    entry?(VERSION)
}

#[cfg(not(target_os = "linux"))]
pub fn find() -> Option<&'static Tracer> {
    None
}

pub struct PoolReporter {
    tracer: &'static Tracer,
    id: u64,
}

impl PoolReporter {
    pub fn new() -> Option<Self> {
        static POOLS: AtomicU64 = AtomicU64::new(0);
        // Each library that links this crate counts for itself.
        let id = (&raw const POOLS).addr() as u64 ^ POOLS.fetch_add(1, Relaxed) << 48;
        Some(Self { tracer: find()?, id })
    }

    pub fn report(&self, name: &str, stats: &PoolStats) {
        let text = |text: &str| CString::new(text).unwrap_or_default();
        let (name, names) =
            (text(name), Vec::from_iter(stats.labels.iter().map(|label| text(label.0))));
        let labels = names
            .iter()
            .zip(&stats.labels)
            .map(|(name, label)| Label(name.as_ptr(), label.1 as u64));
        let labels = Vec::from_iter(labels);
        let [budget, reserved, live, cached, in_flight, backlog] = [
            stats.budget,
            stats.reserved,
            stats.live,
            stats.cached,
            stats.in_flight,
            stats.backlog,
        ]
        .map(|bytes| bytes as u64);
        let report = PoolReport {
            id: self.id,
            name: name.as_ptr(),
            figures: [
                budget,
                reserved,
                live,
                cached,
                in_flight,
                backlog,
                stats.hits,
                stats.misses,
                stats.waits,
            ],
            label_count: labels.len(),
            labels: labels.as_ptr(),
        };
        // SAFETY: all that it points to outlives the call.
        unsafe { (self.tracer.pool)(&report) };
    }
}

impl Drop for PoolReporter {
    fn drop(&mut self) {
        self.report("", &PoolStats::default());
    }
}
