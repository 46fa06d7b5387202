//! Takes surveys on another thread, as often as a small share of one core allows.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::family::Family;
use super::survey::{self, Job, Survey};

/// Time is earned at one part in this many, and may be saved up for when memory moves.
const SHARE: u32 = 100;
const MAX_SAVED: Duration = Duration::from_millis(60);
const MIN_GAP: Duration = Duration::from_millis(20);
const QUIET_GAP: Duration = Duration::from_millis(200);

pub struct Surveyor {
    jobs: Sender<(u64, Job)>,
    results: Receiver<(u64, Option<Survey>, Duration)>,
    is_busy: bool,
    /// When all the time that has been spent will have been earned.
    paid_off: Instant,
    last: (Instant, u64),
}

/// Also gives the processor time that it took, which other programs do not inflate.
fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = spent();
    (work(), spent() - before)
}

impl Surveyor {
    pub fn start() -> Self {
        let ((jobs, inbox), (outbox, results)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            inbox.into_iter().try_for_each(|(serial, job)| {
                let (survey, cost) = timed(|| survey::take(job));
                outbox.send((serial, survey, cost)).ok()
            })
        });
        let now = Instant::now();
        Self { jobs, results, is_busy: false, paid_off: now, last: (now, 0) }
    }

    pub fn advance(&mut self, family: &mut Family, resident: u64) {
        let now = Instant::now();
        if let Ok((serial, survey, cost)) = self.results.try_recv() {
            self.is_busy = false;
            self.spend(cost + timed(|| family.end_survey(serial, survey)).1);
        }
        let (last, resident_then) = self.last;
        let has_moved =
            resident.abs_diff(resident_then) > resident_then / 8 || family.has_unsurveyed();
        let (gap, credit) =
            if has_moved { (MIN_GAP, MAX_SAVED) } else { (QUIET_GAP, MAX_SAVED / 2) };
        if self.is_busy || now < last + gap || self.paid_off > now + credit * SHARE {
            return;
        }
        let (job, cost) = timed(|| family.begin_survey());
        self.spend(cost);
        self.last = (now, resident);
        self.is_busy = job.is_some_and(|job| self.jobs.send(job).is_ok());
    }

    fn spend(&mut self, cost: Duration) {
        self.paid_off = self.paid_off.max(Instant::now()) + cost * SHARE;
    }
}
