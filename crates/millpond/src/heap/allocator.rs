use std::alloc::{GlobalAlloc, Layout};
use std::sync::Once;

use super::gate::{self, MALLOC_ALIGN};
use super::large::Request;
use super::process::{self, Caller};
use super::{Stats, route, tracer};
use crate::Settings;

/// The host allocator, for Rust programs on Linux.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: millpond::Allocator = millpond::Allocator;
///
/// drop(vec![1u8; 100 << 20]);
/// assert!(ALLOCATOR.stats().cached >= 96 << 20);
/// ALLOCATOR.trim();
/// assert!(ALLOCATOR.stats().cached < 1 << 20);
/// ```
///
/// All values of this type share one heap. It reads its [`Settings`] from the environment at the
/// first allocation. Memory that C libraries take from `malloc` does not pass through it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocator;

impl Allocator {
    /// The same as `Allocator`.
    pub const fn new() -> Self {
        Self
    }

    /// The heap's figures now.
    pub fn stats(&self) -> Stats {
        super::stats()
    }

    /// Returns the cache to the system without waiting for it to go idle, and says how many bytes
    /// that was.
    pub fn trim(&self) -> usize {
        configure();
        super::trim()
    }
}

fn configure() {
    static CONFIGURED: Once = Once::new();
    CONFIGURED.call_once(|| {
        tracer::find(process::start());
        process::configure(Settings::from_environment());
        crate::os::process::at_exit_or_unload(process::at_unload);
    });
}

#[inline(never)]
fn allocate(layout: Layout, zeroed: bool) -> *mut u8 {
    configure();
    let request = Request { size: layout.size(), align: layout.align(), zeroed };
    tracer::allocated(route::allocate(request, Caller::Program), layout.size())
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`].
#[inline(never)]
unsafe fn free(object: *mut u8, size: usize) {
    tracer::freeing(object, size);
    // SAFETY: the caller gives up a live object.
    let _ = unsafe { route::free(object, Caller::Program) };
}

/// # Safety
/// As for [`GlobalAlloc::realloc`].
#[inline(never)]
unsafe fn reallocate(object: *mut u8, layout: Layout, size: usize) -> *mut u8 {
    let request = Request { size, align: layout.align(), zeroed: false };
    tracer::freeing(object, layout.size());
    // SAFETY: the caller passes a live object, with the alignment that it was made with.
    let resized = unsafe { route::reallocate(object, request, Caller::Program) };
    let resized = resized.unwrap_or(std::ptr::null_mut());
    if resized.is_null() {
        tracer::allocated(object, layout.size());
    }
    tracer::allocated(resized, size)
}

// SAFETY: `route` hands out disjoint blocks of the size and alignment asked for, and never unwinds
// short of a bug. Every pointer that comes back is ours, so none is foreign.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let slow = || allocate(layout, false);
        if layout.align() <= MALLOC_ALIGN {
            gate::allocate(layout.size(), slow)
        } else {
            gate::allocate_aligned(layout.size(), layout.align(), slow)
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let slow = || allocate(layout, true);
        if layout.align() <= MALLOC_ALIGN {
            route::allocate_zeroed_or(layout.size(), slow)
        } else {
            slow()
        }
    }

    #[inline]
    unsafe fn dealloc(&self, object: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live object.
        unsafe { route::free_or(object, || free(object, layout.size())) }
    }

    #[inline]
    unsafe fn realloc(&self, object: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, passed on.
        unsafe {
            let slow = || reallocate(object, layout, size);
            if layout.align() <= MALLOC_ALIGN {
                route::reallocate_or(object, size, slow)
            } else {
                slow()
            }
        }
    }
}
