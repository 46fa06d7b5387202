//! All of the tracer's tables, in one zeroed static. Only the parts in use become resident.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use millpond_record::wire::Ring;
use rustix::mm::{Advice, madvise};

use crate::pace::Pace;

/// No page is larger.
pub const PAGE_ALIGN: usize = 64 << 10;

#[repr(C, align(64))]
pub struct Tables {
    /// Page edges fall in the margins, whatever the page size.
    _margin_before: [AtomicU8; PAGE_ALIGN],
    /// Here, so that it is wiped in a forked child even before any handler has run, or if none does.
    pub is_connected: AtomicBool,
    _rest_of_line: [AtomicU8; 63],
    pub filter: [AtomicU8; 1 << 20],
    pub sampled: [AtomicU64; 1 << 19],
    pub rules: [[AtomicU64; 2]; 1 << 15],
    pub callers: [Pace; 1 << 14],
    /// Keys of the stacks, lines and modules that the watcher has been told of.
    announced: [AtomicU64; 1 << 17],
    pub tally_taken: [AtomicBool; Ring::TALLIES],
    _margin_after: [AtomicU8; PAGE_ALIGN],
}

// SAFETY: zero is a valid value of every atomic.
pub static TABLES: Tables = unsafe { std::mem::zeroed() };

pub fn addresses() -> Range<usize> {
    let start = (&raw const TABLES).expose_provenance();
    start.next_multiple_of(PAGE_ALIGN)..(start + size_of::<Tables>()) / PAGE_ALIGN * PAGE_ALIGN
}

pub fn wipe_on_fork() {
    let range = addresses();
    let start = std::ptr::with_exposed_provenance_mut(range.start);
    // SAFETY: the range lies inside the static, for all of which zero is valid.
    let _ = unsafe { madvise(start, range.len(), Advice::LinuxWipeOnFork) };
}

/// For a forked child, which has one thread and a new watcher's ear.
pub fn clear() {
    let range = addresses();
    let start = std::ptr::with_exposed_provenance_mut::<u8>(range.start);
    // SAFETY: the range lies inside the static, all of which is atomics that no thread is using.
    unsafe {
        if madvise(start.cast(), range.len(), Advice::LinuxDontNeed).is_err() {
            start.write_bytes(0, range.len());
        }
    }
}

#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    let product = u128::from(hash ^ value) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
fn slot_of(key: u64) -> &'static AtomicU64 {
    &TABLES.announced[key as usize % TABLES.announced.len()]
}

#[inline(always)]
pub fn is_announced(key: u64) -> bool {
    slot_of(key).load(Acquire) == key
}

/// Calls `announce` unless it has run for `key`. A key can be crowded out, and then runs again.
#[inline(always)]
pub fn announce_once(key: u64, announce: impl FnOnce()) {
    if !is_announced(key) {
        announce();
        slot_of(key).store(key, Release);
    }
}

pub fn forget_rules() {
    for [check, _] in &TABLES.rules {
        if check.load(Relaxed) != 0 {
            check.store(0, Relaxed);
        }
    }
}
