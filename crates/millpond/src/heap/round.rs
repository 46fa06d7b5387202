//! One round of upkeep: measure, apply the bounds, and examine the frames on trial.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::bounds::{Bounds, QUIET, Sample};
use super::{HEAP, process, small};
use crate::os::{self, Limits, MIB, Os};

/// A smaller cache is simply kept.
pub const WORTH_A_KEEPER: usize = 8 * MIB;

const PAUSE: Duration = Duration::from_millis(10);
/// A writer fills a frame of small pages in less than this, and each one is time lost.
const PAUSE_WHILE_FILLING: Duration = Duration::from_millis(1);
const FILLING: Duration = Duration::from_millis(50);
/// With fewer faults than this since the last exam, no frame can have filled up.
const FAULTS_BETWEEN_EXAMS: usize = 128;
/// The limits are read less often the further away they are: nothing allocates faster than this.
const FASTEST_GROWTH_PER_MS: usize = 16 * MIB;
const LONGEST_BETWEEN_LIMITS: Duration = Duration::from_millis(250);
/// Free slices go back this often while the program keeps allocating small objects.
const SMALL_UNDER_LOAD: Duration = Duration::from_secs(10);

/// The cache that the limits allowed when they were last read.
static ALLOWANCE: AtomicUsize = AtomicUsize::new(0);
/// The excess over the allowance has left the cache, but may still be mapped.
static SHEDDING: AtomicBool = AtomicBool::new(false);
static NEW_TRIALS: AtomicBool = AtomicBool::new(false);
static ROUNDS: Mutex<Rounds> = Mutex::new(Rounds {
    bounds: Bounds::new(),
    limits: None,
    limits_due: Duration::ZERO,
    large_kept: 0,
    large_active: None,
    last_filling: Duration::ZERO,
    faults: 0,
    small_activity: 0,
    small_active: Duration::ZERO,
    small_purged: Duration::ZERO,
});

pub struct Rounds {
    bounds: Bounds,
    limits: Option<Limits<'static>>,
    limits_due: Duration,
    large_kept: usize,
    /// When the large heap last had memory worth returning.
    large_active: Option<Duration>,
    last_filling: Duration,
    faults: usize,
    small_activity: usize,
    small_active: Duration,
    small_purged: Duration,
}

pub fn lock() -> MutexGuard<'static, Rounds> {
    ROUNDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for a round in progress, unless nobody may be there to finish it.
pub fn await_turn() -> Option<MutexGuard<'static, Rounds>> {
    if process::is_known() && !process::is_exiting() {
        Some(lock())
    } else {
        ROUNDS.try_lock().ok()
    }
}

/// Whether the cache has outgrown what was last known to be safe.
#[inline]
fn is_due() -> bool {
    HEAP.cached() > ALLOWANCE.load(Relaxed).max(WORTH_A_KEEPER)
}

/// Returns only once the cache is within the allowance, since the program's next call may be an `mmap`.
#[inline]
pub fn catch_up() {
    #[cold]
    fn make_in_turn() {
        if let Some(mut rounds) = await_turn().filter(|_| !process::is_exiting()) {
            rounds.make(true);
        }
    }
    let due = is_due();
    fence(Acquire);
    if due || SHEDDING.load(Acquire) {
        make_in_turn();
    }
}

pub fn reread_limits() {
    if await_turn().inspect(|_| ALLOWANCE.store(0, Relaxed)).is_some() {
        catch_up();
    }
}

pub fn note_new_trials() {
    NEW_TRIALS.store(true, Relaxed);
}

/// Prepares for a new keeper.
pub fn restart() {
    let (mut rounds, now) = (lock(), HEAP.os.now());
    rounds.bounds.restart(now, HEAP.cached());
    (rounds.small_active, rounds.small_purged, rounds.large_active) = (now, now, Some(now));
}

/// The pause until the next round, or `None` if there is nothing left to do. It never waits, since
/// a signal handler that interrupted a round may be joining the keeper.
pub fn make(may_open_files: bool) -> Option<Duration> {
    ROUNDS.try_lock().map_or(Some(PAUSE), |mut rounds| rounds.make(may_open_files))
}

impl Rounds {
    fn make(&mut self, may_open_files: bool) -> Option<Duration> {
        let now = HEAP.os.now();
        self.bound_large(now, may_open_files);
        if may_open_files {
            self.keep_clear_of_limits(now);
        }
        self.watch_trials(now, may_open_files);
        let small_quiet = self.bound_small(now);
        if now < self.last_filling + FILLING {
            return Some(PAUSE_WHILE_FILLING);
        }
        let large_quiet = self.large_active.is_none_or(|active| now >= active + QUIET);
        if large_quiet && small_quiet && now >= self.last_filling + QUIET {
            ALLOWANCE.store(0, Relaxed);
            return None;
        }
        Some(PAUSE)
    }

    fn bound_large(&mut self, now: Duration, may_open_files: bool) {
        let (swing, cached) = (HEAP.take_swing(), HEAP.cached());
        let resident = may_open_files.then(os::process::anonymous_resident).flatten();
        let verdict =
            self.bounds.judge(&Sample { now, cached, swing, slack: HEAP.slack(), resident });
        HEAP.release(verdict.release);
        let ended = verdict.quiet && verdict.release == cached;
        if ended {
            HEAP.trim();
        }
        // What is left after a trim cannot be returned, so only more than that is work.
        self.large_kept = if ended { HEAP.cached() } else { self.large_kept.min(cached) };
        if HEAP.cached() > self.large_kept + WORTH_A_KEEPER && !ended {
            self.large_active = Some(now);
        } else if ended {
            self.large_active = None;
        }
    }

    /// Not inlined, so that the rest of a round needs none of its stack.
    #[inline(never)]
    fn keep_clear_of_limits(&mut self, now: Duration) {
        if now < self.limits_due && !is_due() {
            return;
        }
        let cached = HEAP.cached();
        let allowance = self.limits.get_or_insert_with(Limits::of_this_process).allowance(cached);
        ALLOWANCE.store(allowance, Relaxed);
        let distance = allowance.saturating_sub(cached) / FASTEST_GROWTH_PER_MS;
        self.limits_due = now + Duration::from_millis(distance as u64).min(LONGEST_BETWEEN_LIMITS);
        if is_due() {
            SHEDDING.store(true, Relaxed);
            fence(Release);
            HEAP.release(HEAP.cached().saturating_sub(allowance));
            SHEDDING.store(false, Release);
        }
        if allowance < HEAP.ledger.small() / 4 {
            small::purge();
        }
    }

    fn watch_trials(&mut self, now: Duration, may_open_files: bool) {
        if NEW_TRIALS.swap(false, Relaxed) {
            self.last_filling = now;
        }
        let faults = os::process::page_faults();
        let due = now < self.last_filling + FILLING
            || HEAP.huge_pages_are_scarce()
            || faults.abs_diff(self.faults) >= FAULTS_BETWEEN_EXAMS;
        if may_open_files && due {
            self.faults = faults;
            if HEAP.examine_trials() {
                self.last_filling = HEAP.os.now();
            }
        }
    }

    /// True if the small objects need no keeper for now.
    fn bound_small(&mut self, now: Duration) -> bool {
        if std::mem::replace(&mut self.small_activity, small::activity()) != self.small_activity {
            self.small_active = now;
        }
        let quiet = now >= self.small_active + QUIET;
        if !small::is_modest()
            && now >= self.small_purged + if quiet { QUIET } else { SMALL_UNDER_LOAD }
        {
            small::purge();
            self.small_purged = now;
        }
        quiet || small::is_modest()
    }
}
