//! mimalloc's reports of the slices that it uses. They arrive inside mimalloc, so nothing here
//! waits for a lock or allocates.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::arenas::is_running_out;
use super::{SLICE, zone};
use crate::heap::gate::{self, Need};
use crate::heap::{HEAP, process};
use crate::os::process::keeping_errno;
use crate::os::{FRAME, Home, MIB, Os, Pages, Sparse};
use crate::placement::{Offset, Span};

/// Growth is reported to the large heap in steps of this size.
const GROWTH_STEP: usize = 4 * MIB;
/// Without the keeper, slices are returned as they are freed. After this much it is called in.
const CALLS_THE_KEEPER: usize = MIB;

/// A word for each frame: a bit for each slice in use, and `SPLIT`.
static FRAMES: Sparse<{ Home::MAX_SMALL / FRAME / 4096 }, 4096> = Sparse::new();
const ALL_SLICES: u64 = u32::MAX as u64;
/// Part of the frame was returned, so it is advised small.
const SPLIT: u64 = 1 << 32;

static GROWTH: AtomicUsize = AtomicUsize::new(0);
static RELEASED: AtomicUsize = AtomicUsize::new(0);
static RELEASED_WITHOUT_KEEPER: AtomicUsize = AtomicUsize::new(0);
static REFUSED: AtomicUsize = AtomicUsize::new(0);
pub static RETURNED_AS_FREED: AtomicBool = AtomicBool::new(false);

pub fn released() -> usize {
    RELEASED.load(Relaxed)
}

/// The bytes newly used since the last call.
pub fn take_growth() -> usize {
    GROWTH.swap(0, Relaxed)
}

/// The index of the frame that `part` lies in, and the bits of its slices.
fn locate(part: Span) -> (usize, u64) {
    let slices = (1 << (part.len() / SLICE)) - 1;
    ((part.start - zone().start) / FRAME, slices << (part.start.0 % FRAME / SLICE))
}

fn slices_in_use(part: Span) -> usize {
    let (frame, slices) = locate(part);
    FRAMES.get(frame).map_or(0, |word| (word.load(Relaxed) & slices).count_ones() as usize)
}

fn bytes_in_use(span: Span) -> usize {
    span.pieces(FRAME).map(slices_in_use).sum::<usize>() * SLICE
}

/// Runs inside mimalloc, which owns the slices meanwhile and may hold its own locks.
pub unsafe extern "C" fn on_commit(
    commit: bool,
    start: *mut c_void,
    len: usize,
    is_zero: *mut bool,
    mapped_end: *mut c_void,
) -> bool {
    let span = Span::at(Offset(start.addr()), len).outer(SLICE);
    if span.end.0 > mapped_end.addr() {
        return false;
    }
    // SAFETY: mimalloc passes null or a flag of its own.
    if let Some(is_zero) = unsafe { is_zero.as_mut() } {
        *is_zero = bytes_in_use(span) == 0;
    }
    keeping_errno(|| if commit { start_using(span) } else { stop_using(span) })
}

fn start_using(span: Span) -> bool {
    let added = span.len() - bytes_in_use(span);
    if !span.pieces(FRAME).all(|part| FRAMES.get_or_create(locate(part).0).is_some()) {
        return false;
    }
    if !HEAP.ledger.charge_small(added) {
        REFUSED.store(added, Relaxed);
        gate::request(Need::Small);
        return false;
    }
    HEAP.ledger.note_peak();
    for part in span.pieces(FRAME) {
        let (frame, slices) = locate(part);
        let Some(word) = FRAMES.get(frame) else { continue };
        if word.fetch_or(slices, Relaxed) | slices == ALL_SLICES | SPLIT {
            word.fetch_and(!SPLIT, Relaxed);
            advise(part.outer(FRAME), Pages::Huge);
        }
    }
    if GROWTH.fetch_add(added, Relaxed) + added >= GROWTH_STEP || is_running_out() {
        gate::request(Need::Small);
    }
    true
}

fn stop_using(span: Span) -> bool {
    let removed = bytes_in_use(span);
    if process::is_exiting() || !HEAP.os.discard(span) {
        return false;
    }
    for part in span.pieces(FRAME) {
        let (frame, slices) = locate(part);
        let Some(word) = FRAMES.get(frame) else { continue };
        let left = word.fetch_and(!slices, Relaxed) & !slices;
        if left == SPLIT {
            word.fetch_and(!SPLIT, Relaxed);
            advise(part.outer(FRAME), Pages::Huge);
        } else if left != 0 && left & SPLIT == 0 {
            // Otherwise khugepaged fills it again.
            word.fetch_or(SPLIT, Relaxed);
            advise(part.outer(FRAME), Pages::Small);
        }
    }
    HEAP.ledger.refund_small(removed);
    RELEASED.fetch_add(removed, Relaxed);
    if RETURNED_AS_FREED.load(Relaxed)
        && RELEASED_WITHOUT_KEEPER.fetch_add(removed, Relaxed) + removed >= CALLS_THE_KEEPER
    {
        RELEASED_WITHOUT_KEEPER.store(0, Relaxed);
        gate::request(Need::Keeper);
    }
    true
}

fn advise(frame: Span, pages: Pages) {
    if HEAP.os.has_huge_pages() && HEAP.may_leave_holes() {
        HEAP.spend_mappings();
        HEAP.os.advise(frame, pages);
    }
}

/// mimalloc gives up only after it has returned its free slices and tried again.
pub unsafe extern "C" fn on_error(error: c_int, _: *mut c_void) {
    let refused = REFUSED.swap(0, Relaxed);
    if error == libc::ENOMEM && refused > HEAP.ledger.room() {
        process::report_refusal(refused);
    }
}
