//! The fast path for small objects, and the way to interrupt it.
//!
//! While the gate is open, a small request costs one comparison before it jumps into mimalloc.
//! Code that runs inside mimalloc may not take our locks or start a thread, so it names a [`Need`]
//! and closes the gate; the next call then takes the slow path, which is a safe place to act.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libmimalloc_sys as mi;

use crate::os::KIB;
use crate::placement::{Offset, Span};

/// What C's `malloc` promises for every size, and glibc gives even to the smallest.
pub const MALLOC_ALIGN: usize = 16;
/// Up to this size an object's page is a single slice, of which `small` always keeps some free.
/// A refusal by mimalloc is then final, so the fast path need not wait for the result.
const ONE_SLICE: usize = 8 * KIB;

#[derive(Clone, Copy)]
pub enum Need {
    /// The small objects' arenas or settings need looking after.
    Small = 1,
    Keeper = 2,
    /// The keeper's round, on a thread that may open files.
    Round = 4,
}

/// How far mimalloc's answer to a request for one slice can be trusted.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Supply {
    /// No arena could be added in time, so a refusal is not final.
    RunningOut,
    /// A limit is in force.
    Limited,
    Unlimited,
}

pub struct Needs(u32);

impl Needs {
    pub fn has(&self, need: Need) -> bool {
        self.0 & need as u32 != 0
    }
}

/// The first four are zero while the gate is closed, as it is at first.
#[repr(align(128))]
struct Gate {
    most_tiny: AtomicUsize,
    most_small: AtomicUsize,
    most_certain: AtomicUsize,
    zone_len: AtomicUsize,
    zone_start: AtomicUsize,
    needs: AtomicU32,
}

static GATE: Gate = Gate {
    most_tiny: AtomicUsize::new(0),
    most_small: AtomicUsize::new(0),
    most_certain: AtomicUsize::new(0),
    zone_len: AtomicUsize::new(0),
    zone_start: AtomicUsize::new(0),
    needs: AtomicU32::new(0),
};

/// Allocates with [`MALLOC_ALIGN`], or leaves it to `slow`.
#[inline(always)]
pub fn allocate(size: usize, slow: impl FnOnce() -> *mut u8) -> *mut u8 {
    let last = size.wrapping_sub(1);
    if last < GATE.most_tiny.load(Relaxed) {
        let words = (last / MALLOC_ALIGN + 1) * (MALLOC_ALIGN / size_of::<usize>());
        // SAFETY: the size is at most `MI_SMALL_SIZE_MAX`.
        return unsafe { mi::mi_wmalloc_small(words) }.cast();
    }
    unlikely();
    // SAFETY: no preconditions.
    if admits(size) { unsafe { mi::mi_malloc(size) }.cast() } else { slow() }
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
            if object.addr() & (align - 1) == 0 {
                return object.cast();
            }
            mi::mi_free(object);
        }
    }
    slow()
}

/// Like [`allocate`] for callers that must never get null, and would otherwise have to wait for the
/// result. While any limit is in force, everything is left to `checked`.
#[inline(always)]
pub fn allocate_for_certain(size: usize, checked: impl FnOnce() -> *mut u8) -> *mut u8 {
    unsafe extern "C" {
        safe fn mi_new(size: usize) -> *mut u8;
    }
    let last = size.wrapping_sub(1);
    if last < GATE.most_certain.load(Relaxed) {
        return mi_new(last | (MALLOC_ALIGN - 1));
    }
    unlikely();
    checked()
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
pub fn open(zone: Span, supply: Supply) {
    let from = |least, size| if supply >= least { size } else { 0 };
    GATE.zone_start.store(zone.start.0, SeqCst);
    GATE.most_certain.store(from(Supply::Unlimited, mi::MI_SMALL_SIZE_MAX), SeqCst);
    GATE.most_tiny.store(from(Supply::Limited, mi::MI_SMALL_SIZE_MAX), SeqCst);
    GATE.most_small.store(from(Supply::Limited, ONE_SLICE), SeqCst);
    GATE.zone_len.store(zone.len(), SeqCst);
    if GATE.needs.load(SeqCst) != 0 {
        close();
    }
}

/// Sends every call down the slow path, which then finds no need to meet. No object lies at zero.
pub fn open_to_none() {
    open(Span::at(Offset(0), 1), Supply::RunningOut);
}

/// `zone_len` goes last both ways, so whenever any part is closed, the gate ends up closed.
fn close() {
    for word in [&GATE.most_certain, &GATE.most_tiny, &GATE.most_small, &GATE.zone_len] {
        word.store(0, SeqCst);
    }
}
