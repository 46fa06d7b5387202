//! Holds every lock across `fork`, so that the child finds the heap whole.
//!
//! The keeper returns the cache as it ends, so neither side is left with copy-on-write frames.
//! Extents that other threads have taken just then stay taken in the child, which is harmless.

use std::cell::Cell;
use std::sync::MutexGuard;

use super::large::Locked;
use super::{HEAP, gate, keeper, process, round, small};
use crate::os::process::{keeping_errno, stream_list};

/// In the order in which they nest.
type AllLocks = (
    Option<MutexGuard<'static, keeper::Control>>,
    Option<MutexGuard<'static, round::Rounds>>,
    MutexGuard<'static, small::Arenas>,
    Locked<'static>,
);

struct Held(Cell<Option<AllLocks>>);

// SAFETY: only the thread that holds the heap's lock touches it, and that thread, or its copy in
// the child, is the one that releases the locks.
unsafe impl Sync for Held {}

static HELD: Held = Held(Cell::new(None));

pub extern "C" fn before() {
    keeping_errno(|| {
        stream_list::lock();
        // A child of a raw `clone` may have inherited the rounds as locked by a keeper that it lacks.
        let locks =
            (keeper::stop(), process::is_known().then(round::lock), small::lock(), HEAP.lock());
        HELD.0.set(Some(locks));
    });
}

pub extern "C" fn after_in_parent() {
    // No keeper is to start just now, since Python warns if it finds a second thread.
    gate::take_needs();
    drop(HELD.0.take());
    stream_list::unlock();
    keeper::return_what_nobody_will();
}

pub extern "C" fn after_in_child() {
    gate::take_needs();
    let control = HELD.0.take().and_then(|(control, ..)| control);
    stream_list::reset();
    if let Some(mut control) = control {
        process::become_known();
        control.watch_main_thread();
    }
    keeper::return_what_nobody_will();
}
