//! `struct millpond_tracer` of `millpond.h`: for allocators that never call `malloc`, for steps and for
//! sections.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::IntoRawFd;

use arrayvec::ArrayVec;
use millpond_record::wire::{Event, Owner, POOL_FIGURES};

use crate::provider::Footprint;
use crate::{link, observe, thread};

#[repr(C)]
struct Tracer {
    version: u32,
    allocated: extern "C" fn(*const u8, usize),
    freeing: extern "C" fn(*const u8, usize),
    owns: unsafe extern "C" fn(*const u8, usize, *const c_char),
    pool: unsafe extern "C" fn(&Pool),
    step: unsafe extern "C" fn(*const u8, usize),
    section: unsafe extern "C" fn(*const u8, usize, bool),
    ask: extern "C" fn(u8) -> c_int,
}

#[repr(C)]
struct Pool {
    id: u64,
    name: *const c_char,
    figures: [u64; POOL_FIGURES],
    label_count: usize,
    labels: *const Label,
}

#[repr(C)]
struct Label(*const c_char, u64);

const MAX_LABELS: usize = 8;
const MAX_NAME: usize = 63;
const MAX_SECTION_NAME: usize = 512;

static TRACER: Tracer = Tracer { version: 3, allocated, freeing, owns, pool, step, section, ask };

#[unsafe(no_mangle)]
extern "C" fn millpond_tracer(version: u32) -> Option<&'static Tracer> {
    (version <= TRACER.version).then_some(&TRACER)
}

extern "C" fn allocated(block: *const u8, size: usize) {
    observe::allocated(block.addr(), size, Footprint { size, own_mapping: false });
}

extern "C" fn freeing(block: *const u8, size: usize) {
    observe::freeing(block.addr(), Footprint { size, own_mapping: false });
}

unsafe extern "C" fn owns(start: *const u8, len: usize, name: *const c_char) {
    let event = Event::Mapped { start: start.addr() as u64, len: len as u64, owner: Owner::Home };
    // SAFETY: the header asks for null or a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes());
    thread::current().enter(|| {
        link::connect_once();
        link::send(&event);
        name.inspect(|path| link::send(&Event::Allocator { path }));
    });
}

/// # Safety
/// There are that many bytes.
unsafe fn text<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

unsafe extern "C" fn step(label: *const u8, len: usize) {
    if link::is_connected() {
        // SAFETY: the header asks for that many bytes.
        link::ring().mark_step(unsafe { text(label, len) });
    }
}

unsafe extern "C" fn section(name: *const u8, len: usize, exact: bool) {
    // SAFETY: the header asks for that many bytes.
    let name = unsafe { text(name, len.min(MAX_SECTION_NAME)) };
    let exact = exact || link::is_exact();
    thread::current().enter(|| link::send(&Event::Section { exact, name }));
    observe::sample_all(exact && len > 0);
}

extern "C" fn ask(question: u8) -> c_int {
    link::ask(question).map_or_else(|error| -error.raw_os_error(), IntoRawFd::into_raw_fd)
}

unsafe extern "C" fn pool(pool: &Pool) {
    let mut numbers = ArrayVec::<u64, { 1 + POOL_FIGURES + MAX_LABELS }>::new();
    let mut names = ArrayVec::<u8, { (1 + MAX_LABELS) * (MAX_NAME + 1) }>::new();
    // SAFETY: the header asks for that many labels, and for C strings.
    unsafe {
        let labels = || (0..pool.label_count.min(MAX_LABELS)).map(|index| &*pool.labels.add(index));
        numbers
            .extend([pool.id].into_iter().chain(pool.figures).chain(labels().map(|label| label.1)));
        for name in [pool.name].into_iter().chain(labels().map(|label| label.0)) {
            names.extend(CStr::from_ptr(name).to_bytes().iter().copied().take(MAX_NAME).chain([0]));
        }
    }
    thread::current().enter(|| link::send(&Event::Pool { numbers: &numbers, names: &names }));
}
