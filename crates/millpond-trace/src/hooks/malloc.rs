//! The malloc family, and C++'s operators, which other allocators define without calling `malloc`.

use std::ffi::c_int;
use std::ptr::null_mut;

use crate::provider::{self, *};
use crate::{observe, thread};

millpond_interpose::export_operators!(allocate_or, release);

/// `block` is null, or has just come from the allocator.
#[inline(always)]
unsafe fn seen(block: *mut u8, size: usize) -> *mut u8 {
    if !block.is_null() {
        // SAFETY: the caller's promise.
        observe::allocated(block.addr(), size, unsafe { footprint(block) });
    }
    block
}

/// Exports functions that pass their arguments to `$next`, and yield `$size` bytes.
macro_rules! allocating {
    ($($name:ident($($parameter:ident),*) $next:ident, $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: usize),*) -> *mut u8 {
            if !provider::is_ready() {
                return null_mut();
            }
            // SAFETY: the caller's own call, passed on.
            unsafe { seen($next.get()($($parameter),*), $size) }
        }
    )*};
}

allocating! {
    malloc(size) MALLOC, size;
    calloc(count, size) CALLOC, count.wrapping_mul(size);
    memalign(align, size) MEMALIGN, size;
    aligned_alloc(align, size) ALIGNED_ALLOC, size;
    valloc(size) VALLOC, size;
    pvalloc(size) PVALLOC, size;
}

#[inline(always)]
fn allocate_or(size: usize, otherwise: impl FnOnce() -> *mut u8) -> *mut u8 {
    // SAFETY: allocating has no preconditions.
    let block = unsafe { seen(MALLOC.get()(size.max(1)), size) };
    if block.is_null() { otherwise() } else { block }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut *mut u8, align: usize, size: usize) -> c_int {
    if !provider::is_ready() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller's own call, passed on, which fills `result` if it succeeds.
    unsafe {
        let error = POSIX_MEMALIGN.get()(result, align, size);
        if error == 0 {
            seen(result.read(), size);
        }
        error
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    if !provider::is_ready() {
        return null_mut();
    }
    // SAFETY: the caller's own call, passed on. If that fails, the old block is still live.
    unsafe {
        if block.is_null() {
            return seen(REALLOC.get()(block, size), size);
        }
        let old = footprint(block);
        observe::freeing(block.addr(), old);
        let resized = REALLOC.get()(block, size);
        if resized.is_null() && size != 0 {
            observe::allocated(block.addr(), old.size, old);
        }
        thread::current().resizing.set(resized == block || old.own_mapping);
        seen(resized, size);
        thread::current().resizing.set(false);
        resized
    }
}

/// It ends in a jump, since millpond's allocator tells the loader's calls by their return address.
#[inline(always)]
unsafe fn release(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: the caller's own call, passed on.
        unsafe {
            observe::freeing(block.addr(), footprint(block));
            FREE.get()(block);
        }
    }
}

/// Exports functions that free their first argument.
macro_rules! freeing {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(block: *mut u8) {
            // SAFETY: C's contract.
            unsafe { release(block) }
        }
    )*};
}

freeing!(free free_sized free_aligned_sized);
