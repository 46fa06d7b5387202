//! Sends each call to the small or the large heap, by size or by address.

use std::ptr;

use libmimalloc_sys as mi;

use super::gate::{self, MALLOC_ALIGN};
use super::large::{NotLive, Refusal, Request, SMALLEST};
use super::process::{self, Caller};
use super::{HEAP, round, small};
use crate::os::process::{abort, keeping_errno};
use crate::os::{MIB, Os};
use crate::placement::{Offset, Span};

/// Growth of the large heap by this much makes the small one return its free slices.
const GROWTH_THAT_PURGES: usize = 16 * MIB;

/// The pointer came from another allocator.
pub struct Foreign;

enum Owner {
    Small,
    Large(Offset),
}

fn owner(object: *mut u8) -> Result<Owner, Foreign> {
    let first_byte = Span::at(Offset(object.addr().min(usize::MAX - 1)), 1);
    if small::zone().contains(first_byte) {
        Ok(Owner::Small)
    } else if HEAP.os.zone().contains(first_byte) {
        Ok(Owner::Large(first_byte.start))
    } else {
        Err(Foreign)
    }
}

fn is_small(request: Request) -> bool {
    request.size < SMALLEST && request.align < SMALLEST
}

/// The fast path of a zeroed allocation with [`MALLOC_ALIGN`].
#[inline(always)]
pub fn allocate_zeroed_or(size: usize, slow: impl FnOnce() -> *mut u8) -> *mut u8 {
    if !gate::admits(size) {
        return slow();
    }
    // SAFETY: no preconditions.
    gate::granted_or(unsafe { mi::mi_zalloc(size.max(MALLOC_ALIGN)) }, slow)
}

/// The fast path of [`free`].
///
/// # Safety
/// As for [`free`].
#[inline(always)]
pub unsafe fn free_or(object: *mut u8, slow: impl FnOnce()) {
    // SAFETY: it is mimalloc's by its address, and live by the caller's promise.
    if gate::admits_object(object) { unsafe { mi::mi_free(object.cast()) } } else { slow() }
}

/// The fast path of [`reallocate`], for [`MALLOC_ALIGN`].
///
/// # Safety
/// As for [`reallocate`].
#[inline(always)]
pub unsafe fn reallocate_or(
    object: *mut u8,
    size: usize,
    slow: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    if gate::admits_object(object) {
        // SAFETY: it is mimalloc's by its address, and live by the caller's promise.
        let resized = unsafe { resize_small(object, size, MALLOC_ALIGN, gate::admits(size)) };
        if !resized.is_null() {
            return resized;
        }
    }
    slow()
}

/// mimalloc copies an object that is in the lower part of its size class, on each call of a slow growth.
///
/// # Safety
/// `object` is mimalloc's, live, and has that alignment.
#[inline(always)]
unsafe fn resize_small(object: *mut u8, size: usize, align: usize, may_move: bool) -> *mut u8 {
    // SAFETY: the caller's promise. After a failure the object is still live.
    unsafe {
        let usable = mi::mi_usable_size(object.cast());
        if size <= usable && size > usable / 2 {
            object
        } else if may_move {
            mi::mi_realloc_aligned(object.cast(), size.max(MALLOC_ALIGN), align).cast()
        } else {
            ptr::null_mut()
        }
    }
}

/// Null if refused.
#[inline]
pub fn allocate(request: Request, caller: Caller) -> *mut u8 {
    process::attend(caller);
    if !is_small(request) {
        return with_large(request.size, caller, || HEAP.allocate(request));
    }
    let size = request.size.max(MALLOC_ALIGN);
    // SAFETY: the alignment is a power of two.
    with_small(|| unsafe {
        match (request.align <= MALLOC_ALIGN, request.zeroed) {
            (true, false) => mi::mi_malloc(size),
            (true, true) => mi::mi_zalloc(size),
            (false, false) => mi::mi_malloc_aligned(size, request.align),
            (false, true) => mi::mi_zalloc_aligned(size, request.align),
        }
    })
}

/// # Safety
/// If `object` is ours, it is live and not used again. A large one that is not live aborts.
pub unsafe fn free(object: *mut u8, caller: Caller) -> Result<(), Foreign> {
    match owner(object)? {
        Owner::Small => {
            // SAFETY: the caller's promise.
            unsafe { mi::mi_free(object.cast()) };
            process::attend(caller);
        }
        Owner::Large(_) if process::is_stuck() => {}
        Owner::Large(start) => keeping_errno(|| {
            live(HEAP.free(start), "free", object);
            process::after_large(caller);
        }),
    }
    Ok(())
}

/// Null if refused, and then `object` is unchanged. `request.align` is the one it was made with.
///
/// # Safety
/// As for [`free`].
pub unsafe fn reallocate(
    object: *mut u8,
    request: Request,
    caller: Caller,
) -> Result<*mut u8, Foreign> {
    process::attend(caller);
    let resized = match owner(object)? {
        Owner::Large(start) if !is_small(request) => with_large(request.size, caller, || {
            live(HEAP.resize(start, request), "realloc", object)
        }),
        Owner::Small if is_small(request) => {
            // SAFETY: the caller's promise.
            with_small(|| unsafe { resize_small(object, request.size, request.align, true) }.cast())
        }
        // SAFETY: the caller's promise, and both objects hold the bytes that are copied.
        _ => unsafe {
            let kept = usable_size(object)?.min(request.size);
            let new = allocate(request, caller);
            if !new.is_null() {
                new.copy_from_nonoverlapping(object, kept);
                free(object, caller)?;
            }
            new
        },
    };
    // SAFETY: after a refusal it is still live. Programs count on shrinking never to fail.
    let stays = resized.is_null() && request.size <= unsafe { usable_size(object)? };
    Ok(if stays { object } else { resized })
}

/// # Safety
/// If `object` is ours, it is live.
pub unsafe fn usable_size(object: *mut u8) -> Result<usize, Foreign> {
    Ok(match owner(object)? {
        // SAFETY: the caller's promise.
        Owner::Small => unsafe { mi::mi_usable_size(object.cast()) },
        Owner::Large(start) => live(HEAP.usable_size(start), "use", object),
    })
}

/// The program is changing the protection, locks or advice of these addresses, whoever's they are.
pub fn note_altered(start: usize, len: usize) {
    HEAP.note_altered(Span::between(Offset(start), Offset(start.saturating_add(len))));
}

#[inline]
fn with_small(attempt: impl Fn() -> *mut std::ffi::c_void) -> *mut u8 {
    loop {
        let (capacity, object) = (small::capacity(), attempt());
        if !object.is_null() || !(small::grow_beyond(capacity) || grows_after_round(capacity)) {
            return object.cast();
        }
    }
}

/// What the keeper is just returning is neither in the cache nor free.
#[cold]
fn grows_after_round(capacity: usize) -> bool {
    drop(round::await_turn());
    small::grow_beyond(capacity)
}

#[inline(never)]
fn with_large(
    size: usize,
    caller: Caller,
    attempt: impl Fn() -> Result<Offset, Refusal>,
) -> *mut u8 {
    keeping_errno(|| {
        let mut outcome = attempt();
        if let Err(refusal) = outcome {
            match refusal {
                Refusal::Limit => _ = super::trim(),
                // As in `grows_after_round`.
                Refusal::System => drop(round::await_turn()),
            }
            outcome = attempt();
        }
        if outcome == Err(Refusal::Limit) {
            process::report_refusal(size);
        }
        if HEAP.take_growth(GROWTH_THAT_PURGES) && !small::is_modest() {
            small::purge();
        }
        process::after_large(caller);
        outcome.map_or(ptr::null_mut(), |start| ptr::with_exposed_provenance_mut(start.0))
    })
}

fn live<T>(outcome: Result<T, NotLive>, action: &str, object: *mut u8) -> T {
    outcome.unwrap_or_else(|NotLive| {
        abort(format_args!(
            "invalid {action} of {object:p}: not the start of a live block (double free, or a wrong \
             pointer). Run the program under Valgrind or AddressSanitizer to find the line."
        ))
    })
}
