//! Shows `Allocator`'s blocks, which never pass through `malloc`, to `millpond why`.

use std::sync::OnceLock;

use crate::os::Home;
use crate::tracer::Tracer;

static TRACER: OnceLock<&Tracer> = OnceLock::new();

pub fn find(home: Home) {
    if let Some(tracer) = crate::tracer::find() {
        let (start, end) = (home.small.start.0, home.large.end.0);
        let start = std::ptr::without_provenance::<u8>(start);
        // SAFETY: the name is a C string.
        unsafe { (tracer.owns)(start, end - start.addr(), c"millpond".as_ptr()) };
        let _ = TRACER.set(tracer);
    }
}

pub fn is_present() -> bool {
    TRACER.get().is_some()
}

#[inline]
pub fn allocated(block: *mut u8, size: usize) -> *mut u8 {
    if let Some(tracer) = TRACER.get().filter(|_| !block.is_null()) {
        (tracer.allocated)(block, size);
    }
    block
}

#[inline]
pub fn freeing(block: *mut u8, size: usize) {
    if let Some(tracer) = TRACER.get() {
        (tracer.freeing)(block, size);
    }
}
