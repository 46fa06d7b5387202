//! The fast path for small objects, and the way to interrupt it.
//!
//! While the gate is open, a small request costs one comparison before it goes to mimalloc.
//! Code that runs inside mimalloc may not take our locks or start a thread, so it names a [`Need`]
//! and closes the gate; the next call then takes the slow path, which is a safe place to act.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libmimalloc_sys as mi;

use super::large::SMALLEST;
use crate::placement::{Offset, Span};

/// What C's `malloc` promises for every size, and glibc gives even to the smallest.
pub const MALLOC_ALIGN: usize = 16;

#[derive(Clone, Copy)]
pub enum Need {
    /// The small objects' arenas or settings need looking after.
    Small = 1,
    Keeper = 2,
    /// The keeper's round, on a thread that may open files.
    Round = 4,
}

pub struct Needs(u32);

impl Needs {
    pub fn has(&self, need: Need) -> bool {
        self.0 & need as u32 != 0
    }
}

/// The first three are zero while the gate is closed, as it is at first.
#[repr(align(128))]
struct Gate {
    most_tiny: AtomicUsize,
    most_small: AtomicUsize,
    zone_len: AtomicUsize,
    zone_start: AtomicUsize,
    needs: AtomicU32,
}

static GATE: Gate = Gate {
    most_tiny: AtomicUsize::new(0),
    most_small: AtomicUsize::new(0),
    zone_len: AtomicUsize::new(0),
    zone_start: AtomicUsize::new(0),
    needs: AtomicU32::new(0),
};

/// Allocates with [`MALLOC_ALIGN`], or leaves it to `slow`.
#[inline(always)]
pub fn allocate(size: usize, slow: impl FnOnce() -> *mut u8) -> *mut u8 {
    let last = size.wrapping_sub(1);
    // SAFETY: a tiny size is at most `MI_SMALL_SIZE_MAX`.
    let object = unsafe {
        if last < GATE.most_tiny.load(Relaxed) {
            mi::mi_wmalloc_small((last / MALLOC_ALIGN + 1) * (MALLOC_ALIGN / size_of::<usize>()))
        } else {
            unlikely();
            if admits(size) { mi::mi_malloc(size) } else { return slow() }
        }
    };
    granted_or(object, slow)
}

/// A refusal on the fast path is never final: other threads may just have filled the arenas.
#[inline(always)]
pub fn granted_or(object: *mut c_void, slow: impl FnOnce() -> *mut u8) -> *mut u8 {
    if object.is_null() {
        unlikely();
        return slow();
    }
    object.cast()
}

/// Like [`allocate`], for any power of two. PyTorch asks for 64 with every tensor.
#[inline(always)]
pub fn allocate_aligned(size: usize, align: usize, slow: impl FnOnce() -> *mut u8) -> *mut u8 {
    let last = size.wrapping_sub(1) | (align.max(MALLOC_ALIGN) - 1);
    if last < GATE.most_tiny.load(Relaxed) {
        // SAFETY: the size is at most `MI_SMALL_SIZE_MAX`, and only our own object is freed.
        unsafe {
            // mimalloc puts these on a multiple of their size, though it does not promise to.
            let object = mi::mi_wmalloc_small(last / size_of::<usize>() + 1);
            if !object.is_null() && object.addr() & (align - 1) == 0 {
                return object.cast();
            }
            mi::mi_free(object);
        }
    }
    slow()
}

/// Whether a request of this size may go straight to mimalloc.
#[inline(always)]
pub fn admits(size: usize) -> bool {
    size.wrapping_sub(1) < GATE.most_small.load(Relaxed)
}

/// Whether this is a small object that may go straight back to mimalloc.
#[inline(always)]
pub fn admits_object(object: *mut u8) -> bool {
    let admitted =
        object.addr().wrapping_sub(GATE.zone_start.load(Relaxed)) < GATE.zone_len.load(Relaxed);
    if !admitted {
        unlikely();
    }
    admitted
}

#[cold]
#[inline(always)]
fn unlikely() {}

#[inline]
pub fn is_open() -> bool {
    GATE.zone_len.load(Relaxed) != 0
}

pub fn request(need: Need) {
    GATE.needs.fetch_or(need as u32, SeqCst);
    close();
}

pub fn take_needs() -> Needs {
    Needs(GATE.needs.swap(0, SeqCst))
}

/// Opens the gate for objects in `zone`, unless a need has come up meanwhile.
pub fn open(zone: Span) {
    open_up_to(SMALLEST - 1, zone);
}

fn open_up_to(size: usize, zone: Span) {
    GATE.zone_start.store(zone.start.0, SeqCst);
    GATE.most_tiny.store(size.min(mi::MI_SMALL_SIZE_MAX), SeqCst);
    GATE.most_small.store(size, SeqCst);
    GATE.zone_len.store(zone.len(), SeqCst);
    if GATE.needs.load(SeqCst) != 0 {
        close();
    }
}

/// Sends every call down the slow path, which then finds no need to meet. No object lies at zero.
pub fn open_to_none() {
    open_up_to(0, Span::at(Offset(0), 1));
}

/// `zone_len` goes last both ways, so whenever any part is closed, the gate ends up closed.
fn close() {
    for word in [&GATE.most_tiny, &GATE.most_small, &GATE.zone_len] {
        word.store(0, SeqCst);
    }
}
