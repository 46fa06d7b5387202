//! When the cache must shrink. Time and measurements are passed in.
#![forbid(unsafe_code)]

use std::time::Duration;

use super::large::Swing;
use crate::os::MIB;

/// The load has ended when the cache has hardly been drawn on for this long.
pub const QUIET: Duration = Duration::from_secs(3);
/// Under load, memory goes back only when it was not needed for this long, since the biggest input
/// of a service comes rarely, and faulting memory in again is slow in a virtual machine.
const UNNEEDED: Duration = Duration::from_secs(20);
/// "Hardly": by less than one part in this many.
const HARDLY: usize = 16;
/// How far the cache may take the process past its peak, on top of the heap's own slack.
const PEAK_SLACK: usize = 8 * MIB;

struct Window {
    since: Duration,
    swing: Swing,
}

impl Window {
    const fn new(since: Duration, cached: usize) -> Self {
        Self { since, swing: Swing::at(cached) }
    }
}

pub struct Sample {
    pub now: Duration,
    pub cached: usize,
    /// Since the last sample.
    pub swing: Swing,
    /// The part of the cache that is not worth releasing under load.
    pub slack: usize,
    /// The whole process's anonymous memory, if it could be read.
    pub resident: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub release: usize,
    /// The load has ended.
    pub quiet: bool,
}

pub struct Bounds {
    quiet: Window,
    unneeded: Window,
    last_used: Duration,
    /// The least cache since resident memory was last read.
    low_since_reading: usize,
    /// The most that was resident and not cache.
    peak: usize,
}

impl Bounds {
    pub const fn new() -> Self {
        let never = Duration::ZERO;
        Self {
            quiet: Window::new(never, 0),
            unneeded: Window::new(never, 0),
            last_used: never,
            low_since_reading: 0,
            peak: 0,
        }
    }

    /// Forgets how long the cache has been unused, after a time without samples.
    pub fn restart(&mut self, now: Duration, cached: usize) {
        (self.quiet, self.unneeded) = (Window::new(now, cached), Window::new(now, cached));
    }

    pub fn judge(&mut self, sample: &Sample) -> Verdict {
        let idle = self.idle(sample);
        let release = self.past_peak(sample).max(self.unneeded(sample)).max(idle.unwrap_or(0));
        Verdict { release: release.min(sample.cached), quiet: idle.is_some() }
    }

    /// Memory can grow where the heap does not see it: direct mappings, stacks, Python's arenas.
    fn past_peak(&mut self, sample: &Sample) -> usize {
        self.low_since_reading = self.low_since_reading.min(sample.swing.low);
        let Some(resident) = sample.resident else { return 0 };
        self.peak = self.peak.max(resident.saturating_sub(self.low_since_reading));
        self.low_since_reading = sample.cached;
        resident.saturating_sub(self.peak + sample.slack + PEAK_SLACK)
    }

    fn unneeded(&mut self, sample: &Sample) -> usize {
        self.unneeded.swing.include(sample.swing);
        if sample.now < self.unneeded.since + UNNEEDED {
            return 0;
        }
        let window = std::mem::replace(&mut self.unneeded, Window::new(sample.now, sample.cached));
        window.swing.low.saturating_sub(sample.slack)
    }

    fn idle(&mut self, sample: &Sample) -> Option<usize> {
        if sample.swing.low != sample.swing.high {
            self.last_used = sample.now;
        }
        self.quiet.swing.include(sample.swing);
        let Swing { low, high } = self.quiet.swing;
        if high - low > high / HARDLY {
            self.quiet = Window::new(sample.now, sample.cached);
        }
        if sample.now < self.quiet.since + QUIET {
            return None;
        }
        self.quiet = Window::new(sample.now, sample.cached);
        Some(if sample.now >= self.last_used + QUIET / 2 {
            sample.cached
        } else {
            low.saturating_sub(sample.slack)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLACK: usize = 8 * MIB;

    /// Feeds a sample each 100 ms, and returns the time and size in MiB of the first release.
    /// `at` gives the cache's low and high, and the process's resident memory, in MiB.
    fn first_release(at: impl Fn(usize) -> (usize, usize, usize)) -> Option<(u128, usize)> {
        let mut bounds = Bounds::new();
        (0..600).find_map(|step| {
            let (low, high, resident) = at(step);
            let now = Duration::from_millis(100 * step as u64);
            let swing = Swing { low: if step == 0 { 0 } else { low * MIB }, high: high * MIB };
            let resident = Some(resident * MIB);
            let verdict =
                bounds.judge(&Sample { now, cached: high * MIB, swing, slack: SLACK, resident });
            (verdict.release > 0).then_some((now.as_millis(), verdict.release / MIB))
        })
    }

    #[test]
    fn an_idle_cache_goes_back_whole() {
        assert_eq!(first_release(|_| (500, 500, 600)), Some((3000, 500)));
    }

    #[test]
    fn a_trickle_of_requests_does_not_keep_a_large_cache() {
        assert_eq!(first_release(|_| (496, 500, 600)), Some((3000, 488)));
    }

    #[test]
    fn a_cache_in_full_use_is_kept() {
        assert_eq!(first_release(|step| (if step % 25 == 0 { 0 } else { 500 }, 500, 600)), None);
    }

    #[test]
    fn what_a_lighter_load_leaves_unused_goes_back_later() {
        assert_eq!(first_release(|_| (300, 500, 600)), Some((40_000, 292)));
    }

    #[test]
    fn the_cache_gives_way_to_growth_outside_the_heap() {
        assert_eq!(
            first_release(|step| (500, 500, if step < 5 { 600 } else { 700 })),
            Some((500, 84))
        );
    }
}
