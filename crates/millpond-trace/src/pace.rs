//! How many bytes pass between samples.
//!
//! Each size class has an interval of its own, which follows its traffic. A quiet class is sampled
//! densely however busy the others are, which is how a drip shows beside heavy churn.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use millpond_record::wire::CERTAIN;

use crate::{link, sampled};

/// Half for `malloc`, and half for Python's small objects.
pub const CLASSES: usize = 128;
/// Intervals are powers of two, from 4 KiB.
const MIN_SHIFT: u8 = 12;
/// Gaps are up to one and a half intervals, so a block of `CERTAIN` bytes always ends one.
const MAX_SHIFT: u8 = CERTAIN.ilog2() as u8 - 1;
/// Small objects stop at 128 KiB. They are sampled in numbers only when they come in floods.
const MAX_SMALL_SHIFT: u8 = 17;
const WINDOW_MS: u32 = 64;
const SAMPLES_PER_WINDOW: u32 = 32;
/// Each time that this many more samples are alive, the shortest interval doubles.
const SAMPLES_PER_DOUBLING: usize = 1 << 15;

struct Pace {
    shift: AtomicU8,
    window_start: AtomicU32,
    samples: AtomicU32,
}

// SAFETY: zero is a valid value of every atomic.
static PACES: [Pace; CLASSES] = unsafe { std::mem::zeroed() };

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

/// Counts a sample of this class, and gives the logarithm of the interval until its next.
pub fn next_shift(class_of_sample: usize) -> u8 {
    let pace = &PACES[class_of_sample % CLASSES];
    let now = link::now_ms() as u32;
    let elapsed = now.wrapping_sub(pace.window_start.load(Relaxed));
    // A lost update only delays the next change.
    let samples = pace.samples.load(Relaxed) + 1;
    let mut shift = pace.shift.load(Relaxed);
    if elapsed >= WINDOW_MS || samples >= SAMPLES_PER_WINDOW {
        let allowed = u64::from(elapsed) * u64::from(SAMPLES_PER_WINDOW) / u64::from(WINDOW_MS);
        shift = match (allowed / u64::from(samples)).checked_ilog2() {
            None => shift + 1,
            Some(spare) => shift.saturating_sub((spare as u8).saturating_sub(1)),
        };
        pace.window_start.store(now, Relaxed);
        pace.samples.store(0, Relaxed);
    } else {
        pace.samples.store(samples, Relaxed);
    }
    let crowding = (sampled::count() / SAMPLES_PER_DOUBLING).min(16) as u8;
    let small = class_of_sample % (CLASSES / 2) <= class(512);
    let most = if small { MAX_SMALL_SHIFT } else { MAX_SHIFT };
    shift = shift.min(most).max(MIN_SHIFT + crowding).min(MAX_SHIFT);
    pace.shift.store(shift, Relaxed);
    shift
}
