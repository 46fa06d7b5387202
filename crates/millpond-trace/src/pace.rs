//! How many bytes pass between samples.
//!
//! Sampling has two stages. Each size class picks candidates along its bytes, which costs a
//! subtraction for each block. A glance at a candidate's caller then decides whether it is kept.
//! Both intervals follow their own traffic, so a quiet caller is sampled densely however busy the
//! others are, even in one class. That is how a drip shows beside heavy churn.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use millpond_record::wire::CERTAIN;

use crate::tables::TABLES;
use crate::{link, sampled};

/// Half for `malloc`, and half for Python's small objects.
pub const CLASSES: usize = 128;
/// Intervals are powers of two, from 4 KiB.
const MIN_SHIFT: u8 = 12;
/// Gaps are up to one and a half intervals, so a block of `CERTAIN` bytes always ends one.
const MAX_SHIFT: u8 = CERTAIN.ilog2() as u8 - 1;
/// However busy a class is, one of its blocks in about 128 is a candidate.
const BLOCKS_PER_CANDIDATE_SHIFT: u8 = 7;
const CANDIDATES_PER_SECOND: u32 = 4096;
/// Callers share these evenly: past it, what each may take is halved, down to 16.
const SAMPLES_PER_SECOND: u32 = 4096;
const MAX_SQUEEZE: u8 = 7;
/// Each time that this many more samples are alive, the shortest interval doubles.
const SAMPLES_PER_DOUBLING: usize = 1 << 15;

/// Holds events to a rate, by saying how many times to halve it. It starts as zeros.
pub struct Pace {
    window_start: AtomicU32,
    events: AtomicU16,
    halvings: AtomicU8,
}

// SAFETY: zero is a valid value of every atomic.
static OF_CLASSES: [Pace; CLASSES] = unsafe { std::mem::zeroed() };
// SAFETY: as above.
static OF_ALL: Pace = unsafe { std::mem::zeroed() };

impl Pace {
    /// Counts an event. A lost update only delays the next change.
    fn count(&self, per_second: u32, most: u8) -> u8 {
        let window = (per_second / 16).max(4);
        let (now, events) = (link::now_ms() as u32, self.events.load(Relaxed).wrapping_add(1));
        let elapsed = now.wrapping_sub(self.window_start.load(Relaxed));
        let allowed = u64::from(elapsed) * u64::from(per_second) / 1000;
        let mut halvings = self.halvings.load(Relaxed);
        if allowed.max(events.into()) < window.into() {
            self.events.store(events, Relaxed);
            return halvings;
        }
        halvings = match (allowed / u64::from(events.max(1))).checked_ilog2() {
            None => (halvings + 1).min(most),
            Some(spare) => halvings.saturating_sub((spare as u8).saturating_sub(1)),
        };
        self.halvings.store(halvings, Relaxed);
        self.window_start.store(now, Relaxed);
        self.events.store(0, Relaxed);
        halvings
    }
}

/// Steps of 16 bytes up to 512, then two to each doubling.
#[inline(always)]
pub fn class(size: usize) -> usize {
    if size <= 512 {
        size / 16
    } else {
        let order = size.ilog2() as usize;
        (15 + 2 * order + (size >> (order - 1) & 1)).min(CLASSES / 2 - 1)
    }
}

#[inline(always)]
pub fn python_class(size: usize) -> usize {
    CLASSES / 2 + size / 16
}

/// Counts a candidate, and gives the logarithm of the interval until its class's next.
pub fn next_shift(class: usize, size: usize) -> u8 {
    let most = size.max(64).next_power_of_two().ilog2() as u8 + BLOCKS_PER_CANDIDATE_SHIFT;
    let most = most.min(MAX_SHIFT) - MIN_SHIFT;
    MIN_SHIFT + OF_CLASSES[class % CLASSES].count(CANDIDATES_PER_SECOND, most)
}

/// The pace of one caller's samples in one class.
pub struct Caller(&'static Pace);

impl Caller {
    pub fn of(glance: u64) -> Self {
        Self(&TABLES.callers[glance as usize % TABLES.callers.len()])
    }

    pub fn interval(&self) -> u32 {
        let crowding = (sampled::count() / SAMPLES_PER_DOUBLING).min(16) as u8;
        // A flood of new callers, as in an import, is over before any has found its pace.
        let flood = OF_ALL.halvings.load(Relaxed).saturating_sub(MAX_SQUEEZE - 1);
        1 << (MIN_SHIFT + self.0.halvings.load(Relaxed).max(crowding).max(flood)).min(MAX_SHIFT)
    }

    pub fn count_sample(&self) {
        // The others should not pay for a caller that cannot be slowed any further.
        let squeeze = match self.0.halvings.load(Relaxed) < MAX_SHIFT - MIN_SHIFT {
            true => OF_ALL.count(SAMPLES_PER_SECOND, MAX_SQUEEZE),
            false => OF_ALL.halvings.load(Relaxed),
        };
        self.0.count((SAMPLES_PER_SECOND / 2) >> squeeze, MAX_SHIFT - MIN_SHIFT);
    }
}
