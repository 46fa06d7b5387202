//! How other parts of the process reach this heap. `include/millpond.h` is the contract.

use millpond::{Stats, raw};

const VERSION: u32 = 1;

#[repr(C)]
struct Heap {
    version: u32,
    stats: unsafe extern "C" fn(*mut Stats, usize),
    trim: extern "C" fn() -> usize,
}

static HEAP: Heap = Heap { version: VERSION, stats, trim };

#[unsafe(no_mangle)]
extern "C" fn millpond_heap(version: u32) -> Option<&'static Heap> {
    (1..=VERSION).contains(&version).then_some(&HEAP)
}

unsafe extern "C" fn stats(into: *mut Stats, size: usize) {
    let stats = raw::stats();
    // SAFETY: the caller passes `size` writable bytes.
    unsafe {
        into.cast::<u8>().write_bytes(0, size);
        into.cast::<u8>().copy_from((&raw const stats).cast(), size.min(size_of::<Stats>()));
    }
}

extern "C" fn trim() -> usize {
    raw::keeping_errno(raw::trim)
}
