//! What every hook does with a block: count it, and now and then sample it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use millpond_record::wire::{Block, CERTAIN, Event, Family, Totals};

use crate::provider::Footprint;
use crate::thread::{self, Thread};
use crate::{lifecycle, link, pace, sampled, stack};

static SAMPLES_ALL: AtomicBool = AtomicBool::new(false);

/// Makes a sampled run exact for a while. Other threads follow from their next sample of each class.
pub fn sample_all(all: bool) {
    SAMPLES_ALL.store(all, Relaxed);
    if all {
        thread::current().left.iter().for_each(|left| left.set(0));
    }
}

fn samples_all() -> bool {
    link::is_exact() || SAMPLES_ALL.load(Relaxed)
}

impl Footprint {
    #[inline(always)]
    fn is_large(self) -> bool {
        self.own_mapping || self.size >= CERTAIN
    }

    #[inline(always)]
    fn tallied(self) -> i64 {
        if self.is_large() { 0 } else { self.size as i64 }
    }
}

#[inline(always)]
pub fn allocated(address: usize, size: usize, footprint: Footprint) {
    let thread = thread::current();
    thread.count(Totals { calls: 1, bytes: size as u64, live: footprint.tallied() });
    if footprint.is_large() {
        let family = if footprint.own_mapping { Family::OwnMapping } else { Family::Large };
        record_for_certain(address, size, family);
    } else if is_due(thread, pace::class(size), size) {
        let family = if footprint.size == 0 { Family::Large } else { Family::Tallied };
        sample(address, size, pace::class(size), family);
    }
}

#[inline(always)]
pub fn object_allocated(address: usize, size: usize) {
    if is_due(thread::current(), pace::python_class(size), size) {
        sample(address, size, pace::python_class(size), Family::Python);
    }
}

#[inline(always)]
fn is_due(thread: &Thread, class: usize, size: usize) -> bool {
    let left = &thread.left[class % pace::CLASSES];
    left.set(left.get().wrapping_sub(size.min(CERTAIN) as i32));
    left.get() <= 0
}

/// Candidates' points lie along each class's bytes, an interval apart on average. A block stands for an
/// interval for each point that falls in it, and for more if it was kept by chance, which makes
/// every sum of weights unbiased.
#[cold]
#[inline(never)]
fn sample(address: usize, size: usize, class: usize, family: Family) {
    let thread = thread::current();
    let (left, shift) = (&thread.left[class % pace::CLASSES], &thread.shift[class % pace::CLASSES]);
    if !link::is_connected() {
        return left.set(if link::has_tried() { i32::MAX } else { 0 });
    }
    if samples_all() {
        left.set(0);
        shift.set(0);
        return record_for_certain(address, size, family);
    }
    let (old, new) = (1 << shift.get(), 1 << pace::next_shift(class, size));
    let mut weight = size;
    if shift.get() == 0 || size >= 2 * old as usize {
        // Nothing was left to chance.
        left.set(1 + thread.random_below(new) as i32);
    } else {
        weight = 0;
        while left.get() <= 0 {
            weight += if weight == 0 { old } else { new } as usize;
            left.set(left.get() + (new / 2 + thread.random_below(new)) as i32);
        }
    }
    shift.set(new.ilog2() as u8);
    thread.enter(|| {
        let caller = pace::Caller::of(stack::glance(class, family == Family::Python));
        let interval = caller.interval();
        if (thread.random_below(interval) as usize) < weight {
            caller.count_sample();
            record(address, size, weight.max(interval as usize), family);
        }
    });
}

#[inline(never)]
fn record_for_certain(address: usize, size: usize, family: Family) {
    if link::is_connected() {
        thread::current().enter(|| record(address, size, size, family));
    }
}

#[inline(always)]
fn record(address: usize, size: usize, weight: usize, family: Family) {
    if link::is_exact() || !sampled::insert(address) {
        if !samples_all() {
            return;
        }
        sampled::mark_for_good(address);
    }
    let stack = if family == Family::Python { stack::of_object() } else { stack::here() };
    let (address, size, weight) = (address as u64, size as u64, weight as u64);
    let resized = thread::current().resizing.get();
    link::send(&Event::Allocated(Block { address, size, weight, family, resized, stack }));
    lifecycle::note_progress_of_exit(false);
}

#[inline(always)]
pub fn freeing(address: usize, footprint: Footprint) {
    thread::current().count(Totals { calls: 0, bytes: 0, live: -footprint.tallied() });
    forgetting(address);
}

#[inline(always)]
pub fn forgetting(address: usize) {
    if sampled::may_hold(address) {
        forget(address);
    }
}

#[cold]
#[inline(never)]
extern "C" fn forget(address: usize) {
    thread::current().enter(|| {
        if link::is_exact() || sampled::remove(address) || sampled::may_have_overflowed(address) {
            link::send(&Event::Freeing { address: address as u64 });
            lifecycle::note_progress_of_exit(true);
        }
    });
}
