//! Takes surveys on another thread, as often as a small share of one core allows.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::family::Family;
use super::survey::{self, Job, Survey};

/// Time is earned at one part in this many, and may be saved up for when memory moves.
const SHARE: u32 = 100;
/// An exact run has far more blocks to look at, and is slow anyway.
const EXACT_SHARE: u32 = 25;
const MAX_SAVED: Duration = Duration::from_millis(150);
/// Savings are spent at one part in this many.
const BURST_SHARE: u32 = 20;
const QUIET_GAP: Duration = Duration::from_millis(200);

pub struct Surveyor {
    jobs: Sender<(u64, Job)>,
    results: Receiver<(u64, Option<Survey>, Duration)>,
    is_busy: bool,
    share: u32,
    /// When all the time that has been spent will have been earned.
    paid_off: Instant,
    /// When the last survey began, and what it cost.
    last: (Instant, Duration),
}

/// Also gives the processor time that it took, which other programs do not inflate.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = spent();
    (work(), spent() - before)
}

impl Surveyor {
    pub fn start(exact: bool) -> Self {
        let ((jobs, inbox), (outbox, results)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            inbox.into_iter().try_for_each(|(serial, job)| {
                let (survey, cost) = timed(|| survey::take(job));
                outbox.send((serial, survey, cost)).ok()
            })
        });
        let now = Instant::now();
        let share = if exact { EXACT_SHARE } else { SHARE };
        Self { jobs, results, is_busy: false, share, paid_off: now, last: (now, Duration::ZERO) }
    }

    pub fn advance(&mut self, family: &mut Family) {
        let now = Instant::now();
        if let Ok((serial, survey, cost)) = self.results.try_recv() {
            self.is_busy = false;
            self.last.1 = cost;
            self.spend(cost + timed(|| family.end_survey(serial, survey)).1);
        }
        let (last, last_cost) = self.last;
        let (gap, credit) = match family.has_moved() {
            true => (last_cost * BURST_SHARE, MAX_SAVED),
            false => (QUIET_GAP, MAX_SAVED / 2),
        };
        // A debt is paid off at half speed, so that the figures never go stale meanwhile.
        let can_afford =
            self.paid_off <= now + credit * SHARE || now >= last + last_cost * self.share * 2;
        if self.is_busy || now < last + gap || !can_afford {
            return;
        }
        let (job, cost) = timed(|| family.begin_survey());
        self.spend(cost);
        self.last.0 = now;
        self.is_busy = job.is_some_and(|job| self.jobs.send(job).is_ok());
    }

    fn spend(&mut self, cost: Duration) {
        self.paid_off = self.paid_off.max(Instant::now()) + cost * self.share;
    }
}
