//! The functions that allocate and free, with glibc's behaviour at the edges.
//!
//! Their safety contracts are C's: a pointer passed in is null or live, and a freed one is not
//! used again.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use millpond::raw::{self, Caller, Foreign, MALLOC_ALIGN, Request};
use millpond_interpose::operators::FIRST_FREE;
use millpond_interpose::symbols;

use crate::caller::{ReturnAddress, passing_return_address};

symbols! {
    fn look_up_symbols;
    NEXT_FREE = Next(c"free"): unsafe extern "C" fn(*mut u8);
    NEXT_REALLOC = Next(c"realloc"): unsafe extern "C" fn(*mut u8, usize) -> *mut u8;
    NEXT_USABLE_SIZE = Next(c"malloc_usable_size"): unsafe extern "C" fn(*mut u8) -> usize;
    FIRST_REALLOC = First(c"realloc"): unsafe extern "C" fn(*mut u8, usize) -> *mut u8;
}

fn fail(error: c_int) -> *mut u8 {
    raw::set_errno(error);
    null_mut()
}

fn or_no_memory(object: *mut u8) -> *mut u8 {
    if object.is_null() { fail(libc::ENOMEM) } else { object }
}

#[inline(always)]
fn allocate(size: usize, align: usize) -> *mut u8 {
    let slow = || raw::allocate(Request { size, align, zeroed: false }, Caller::Program);
    or_no_memory(raw::allocate_aligned_or(size, align, slow))
}

passing_return_address!(allocate_slowly(usize, bool) -> *mut u8 => allocate_for);
extern "C" fn allocate_for(size: usize, zeroed: bool, from: ReturnAddress) -> *mut u8 {
    or_no_memory(raw::allocate(Request { size, align: MALLOC_ALIGN, zeroed }, from.caller()))
}

passing_return_address!(free_slowly(*mut u8) => free_for);
unsafe extern "C" fn free_for(
    object: *mut u8,
    _: std::mem::MaybeUninit<usize>,
    from: ReturnAddress,
) {
    // SAFETY: C's contract. What is not ours came from the allocator that we hide, as it does in a
    // library loaded with `RTLD_DEEPBIND`.
    unsafe {
        if let Err(Foreign) = raw::free(object, from.caller()) {
            raw::keeping_errno(|| NEXT_FREE.get()(object));
        }
    }
}

passing_return_address!(reallocate_slowly(*mut u8, usize) -> *mut u8 => reallocate_for);
unsafe extern "C" fn reallocate_for(object: *mut u8, size: usize, from: ReturnAddress) -> *mut u8 {
    if object.is_null() {
        return allocate_for(size, false, from);
    }
    let request = Request { size, align: MALLOC_ALIGN, zeroed: false };
    // SAFETY: as in `free_for`.
    unsafe {
        let ours = match size {
            0 => raw::free(object, from.caller()).map(|()| null_mut()),
            _ => raw::reallocate(object, request, from.caller()).map(or_no_memory),
        };
        ours.unwrap_or_else(|Foreign| NEXT_REALLOC.get()(object, size))
    }
}

/// `free`, for callers inside this library.
#[inline(always)]
pub unsafe fn release(object: *mut u8) {
    // SAFETY: C's contract.
    unsafe {
        raw::free_or(object, || {
            if !object.is_null() {
                free_slowly(object);
            }
        });
    }
}

/// Exports a function under each of several names. glibc's own `__libc_` names are among them, or
/// a program that wraps `free` around `__libc_free` would hand our blocks to glibc.
macro_rules! export {
    ([$($name:ident),+] $parameters:tt -> $result:ty $body:block) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> $result $body
    )+};
}

export!([malloc, __libc_malloc] (size: usize) -> *mut u8 {
    // SAFETY: it only adds an argument.
    raw::allocate_or(size, || unsafe { allocate_slowly(size, false) })
});

export!([calloc, __libc_calloc] (count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    // SAFETY: it only adds an argument.
    raw::allocate_zeroed_or(size, || unsafe { allocate_slowly(size, true) })
});

export!([realloc, __libc_realloc] (object: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: C's contract.
    unsafe { raw::reallocate_or(object, size, || reallocate_slowly(object, size)) }
});

export!([free, __libc_free] (object: *mut u8) -> () {
    // SAFETY: C's contract.
    unsafe { release(object) }
});

// A program with its own malloc rarely defines these, so like glibc's they call whichever is first.
export!([cfree, free_sized, free_aligned_sized] (object: *mut u8) -> () {
    // SAFETY: C's contract.
    unsafe { FIRST_FREE.get()(object) }
});

export!([reallocarray] (object: *mut u8, count: usize, size: usize) -> *mut u8 {
    let Some(size) = count.checked_mul(size) else { return fail(libc::ENOMEM) };
    // SAFETY: C's contract.
    unsafe { FIRST_REALLOC.get()(object, size) }
});

// Until 2.38 glibc rounded the alignment up in `aligned_alloc` too, and programs may count on it.
export!([memalign, __libc_memalign, aligned_alloc] (align: usize, size: usize) -> *mut u8 {
    match align.checked_next_power_of_two() {
        Some(align) => allocate(size, align),
        None => fail(libc::EINVAL),
    }
});

export!([posix_memalign] (result: *mut *mut u8, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<*mut c_void>() {
        return libc::EINVAL;
    }
    let object = allocate(size, align);
    if object.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller passes a place for the result.
    unsafe { result.write(object) };
    0
});

export!([valloc, __libc_valloc] (size: usize) -> *mut u8 {
    allocate(size, raw::page_size())
});

export!([pvalloc, __libc_pvalloc] (size: usize) -> *mut u8 {
    let page = raw::page_size();
    allocate(size.max(1).checked_next_multiple_of(page).unwrap_or(usize::MAX), page)
});

export!([malloc_usable_size] (object: *mut u8) -> usize {
    if object.is_null() {
        return 0;
    }
    // SAFETY: as in `free_for`.
    unsafe { raw::usable_size(object).unwrap_or_else(|Foreign| NEXT_USABLE_SIZE.get()(object)) }
});
