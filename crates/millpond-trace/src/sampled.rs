//! The addresses of live samples. Every `free` asks, so a small filter answers first.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use crate::tables::{TABLES, mix};

const BUCKET: usize = 16;
/// A count that has reached this stays.
const SATURATED: u8 = u8::MAX;

static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Neighbouring blocks share a cache line here, so the filter costs little cache.
#[inline(always)]
fn counter(address: usize) -> &'static AtomicU8 {
    &TABLES.filter[((address >> 4) ^ (address >> 24) ^ (address >> 18)) % TABLES.filter.len()]
}

/// Those of one page of blocks are neighbours, for a section that records every block.
fn bucket(address: usize) -> &'static [AtomicU64] {
    let place = (mix(0, address as u64 >> 12) as usize).wrapping_add(address >> 7 & 31);
    let first = place % (TABLES.sampled.len() / BUCKET) * BUCKET;
    &TABLES.sampled[first..first + BUCKET]
}

#[inline(always)]
pub fn may_hold(address: usize) -> bool {
    counter(address).load(Relaxed) != 0
}

/// For `--exact`, which keeps no set, and for a sample that must be kept and has no room.
pub fn mark_for_good(address: usize) {
    if !may_have_overflowed(address) {
        counter(address).store(SATURATED, Relaxed);
    }
}

pub fn may_have_overflowed(address: usize) -> bool {
    counter(address).load(Relaxed) == SATURATED
}

pub fn count() -> usize {
    COUNT.load(Relaxed)
}

pub fn reset() {
    COUNT.store(0, Relaxed);
}

/// False if there is no room.
pub fn insert(address: usize) -> bool {
    let (bucket, key) = (bucket(address), address as u64);
    if bucket.iter().any(|slot| slot.load(Relaxed) == key) {
        return true;
    }
    let mut empty = bucket.iter().filter(|slot| slot.load(Relaxed) == 0);
    let inserted = empty.any(|slot| slot.compare_exchange(0, key, Relaxed, Relaxed).is_ok());
    if inserted {
        let _ = counter(address).fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
        COUNT.fetch_add(1, Relaxed);
    }
    inserted
}

/// Only a block's owner frees it, so no other thread removes the same address.
pub fn remove(address: usize) -> bool {
    let found = bucket(address).iter().find(|slot| slot.load(Relaxed) == address as u64);
    let Some(slot) = found else { return false };
    slot.store(0, Relaxed);
    let lower = |count: u8| count.checked_sub(1).filter(|_| count != SATURATED);
    let _ = counter(address).fetch_update(Relaxed, Relaxed, lower);
    COUNT.fetch_sub(1, Relaxed);
    true
}
