//! The way to `millpond why`, if the program runs under it.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;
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

/// `struct millpond_tracer` from version 2 on.
#[repr(C)]
struct TracerWithSteps(Tracer, unsafe extern "C" fn(*const u8, usize));

pub fn find() -> Option<&'static Tracer> {
    // SAFETY: it lasts as long as the process, and every version begins so.
    unsafe { of_version(1)?.as_ref() }
}

#[cfg(target_os = "linux")]
fn of_version(version: u32) -> Option<*const Tracer> {
    // `dlsym` takes the loader's lock, which an untraced program is spared.
    crate::os::process::variable(c"MILLPOND_TRACE")?;
    // SAFETY: the name is a C string, and `millpond.h` gives the function this type.
    let entry: Option<extern "C" fn(u32) -> *const Tracer> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"millpond_tracer".as_ptr()))
    };
    Some(entry?(version))
}

#[cfg(not(target_os = "linux"))]
fn of_version(_: u32) -> Option<*const Tracer> {
    None
}

/// Marks one step of the program's loop, such as a token or a batch. `millpond why` then gives growth
/// in bytes a step, and its page shows the marks. Without it, this does nothing.
///
/// [`Queue::step`](crate::Queue::step) makes a mark too.
pub fn step() {
    step_as("");
}

/// Like [`step`], with a label for the phase, such as `"validation"`. 56 bytes of it are kept.
pub fn step_as(label: &str) {
    static TRACER: OnceLock<Option<&TracerWithSteps>> = OnceLock::new();
    // SAFETY: it lasts as long as the process, and that version has this form.
    let find = || unsafe { of_version(2)?.cast::<TracerWithSteps>().as_ref() };
    if let Some(TracerWithSteps(_, step)) = TRACER.get_or_init(find) {
        // SAFETY: the label has that many bytes.
        unsafe { step(label.as_ptr(), label.len()) };
    }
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
