//! Whether a run kept within a budget. `docs/check.md` gives the rules.

use millpond_record::{Figures, Split};

use crate::trend::{self, MIN_RISE, Trend};
use crate::words::{self, millis, per_minute, size};
use crate::{Cause, History, Verdict};

/// Growth takes a second to show, and as long again to be told from a load.
const LEAST_JUDGED_MS: u64 = 2000;
/// A heap settles by a little for a long time, so memory that no line explains must rise by this much,
/// or for this long, unless the program could not be traced.
const LEAST_UNEXPLAINED: u64 = 16 << 20;
const LONG_MS: u64 = 60_000;

#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub peak: Option<u64>,
    /// Bytes a second. Without either limit, any growth breaks the budget.
    pub growth: Option<f64>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Kept,
    Unknown,
    Broken,
}

/// Of one limit, with the sentences that say why.
pub type Judgement = (Outcome, String);

impl Budget {
    /// `peak` may know of more than the recording does.
    pub fn judge(&self, history: &History, verdict: &Verdict, peak: u64) -> Vec<Judgement> {
        let growth = self.growth.or(self.peak.is_none().then_some(0.0));
        let peak = self.peak.map(|most| judge_peak(history, peak, most));
        peak.into_iter()
            .chain(growth.map(|most| self.judge_growth(history, verdict, most)))
            .collect()
    }

    fn judge_growth(&self, history: &History, verdict: &Verdict, most: f64) -> Judgement {
        let from_ms = history.warm_up_ms.max(imports_ms(history));
        let judged_ms = history.duration_ms().saturating_sub(from_ms);
        if judged_ms < LEAST_JUDGED_MS {
            let [judged, least] = [judged_ms, LEAST_JUDGED_MS].map(millis);
            let after = if from_ms > 0 { " after its warm-up" } else { "" };
            let said = format!("It worked for {judged}{after}, and growth needs {least} to show.");
            return (Outcome::Unknown, said + " Give it more work.");
        }
        let limit = match most {
            0.0 => "none is allowed".into(),
            _ => format!("the limit is {}", per_minute(most)),
        };
        let growth = self.growth_of(history, verdict);
        if growth.rate > most {
            return (Outcome::Broken, format!("It grows by {growth}, and {limit}."));
        }
        let until = |ms: u64| {
            let earlier = (ms >= from_ms + LEAST_JUDGED_MS).then(|| history.until(ms))?;
            Some(self.growth_of(&earlier, &Verdict::of(&earlier, false)))
                .filter(|it| it.rate > most)
        };
        for ms in exits_ms(history) {
            if let Some(growth) = until(ms) {
                let said = format!(
                    "It grew by {growth}, until a process ended at {}, and {limit}.",
                    millis(ms)
                );
                return (Outcome::Broken, said);
            }
        }
        // A trend outlasts its growth by about a tenth of the run.
        let late_ms = from_ms + judged_ms / 8 * 7;
        if let Some(growth) = until(late_ms).filter(|growth| growth.bytes >= LEAST_UNEXPLAINED) {
            let said = format!("It grew by {growth}, into the last fifth of the run.");
            return (Outcome::Unknown, said + " Run it for longer, to show that this has ended.");
        }
        if verdict.run.events_lost {
            return (Outcome::Unknown, "Tracing stopped early, so growth could be hidden.".into());
        }
        let least_seen = MIN_RISE as f64 * 1000.0 / judged_ms as f64;
        if most > 0.0 && most < least_seen && drift(history, from_ms) > most {
            let needed = words::time(2.0 * MIN_RISE as f64 / most);
            let said =
                format!("Memory still rose, and {limit}. That is too fine for so short a run.");
            return (Outcome::Unknown, format!("{said} Run it for {needed}."));
        }
        let (judged, least_seen) = (millis(judged_ms), per_minute(least_seen));
        let said = match (
            growth.rate,
            Growth::of(history, Split::unreclaimable, LEAST_UNEXPLAINED, IN_ALL),
        ) {
            (0.0, None) => format!("After {judged}, nothing kept growing by {least_seen} or more."),
            (0.0, Some(total)) => {
                format!("No line leaks. It rises by {total}; --max-growth limits that.")
            }
            _ => format!("It grows by {growth}, and {limit}."),
        };
        (Outcome::Kept, said)
    }

    /// The fastest of what counts.
    fn growth_of(&self, history: &History, verdict: &Verdict) -> Growth {
        let first = verdict.findings.iter().find(|finding| finding.cause == Cause::Growth);
        let line = first.and_then(|finding| finding.place.stack.first());
        let named = Growth {
            per_step: history.per_step(verdict.growth_per_second, verdict.growth_ms.clone()),
            rate: verdict.growth_per_second,
            bytes: first.map_or(0, |finding| finding.bytes),
            source: line
                .map(|frame| format!(", most at {}", words::frame(frame)))
                .unwrap_or_default(),
        };
        let last = verdict.end.split;
        let least = if last.unattributed > last.live { 0 } else { LEAST_UNEXPLAINED };
        let unseen = |split: &Split| split.shared + split.unattributed;
        let others = [
            Growth::of(history, unseen, least, " in shared or unattributed memory"),
            self.growth.and_then(|_| Growth::of(history, Split::unreclaimable, least, IN_ALL)),
        ];
        // Each is vaguer than the one before, so it is the source only if it is much faster.
        others.into_iter().flatten().fold(named, |known, other| {
            match other.rate > 2.0 * known.rate {
                true => other,
                false if other.rate > known.rate => {
                    Growth { bytes: known.bytes, source: known.source, ..other }
                }
                false => known,
            }
        })
    }
}

const IN_ALL: &str =
    " in all (a reservation that is being filled, what its allocator holds, or many small lines)";

struct Growth {
    /// Bytes a second.
    rate: f64,
    per_step: Option<f64>,
    bytes: u64,
    source: String,
}

impl Growth {
    fn of(history: &History, part: fn(&Split) -> u64, least: u64, source: &str) -> Option<Self> {
        let Trend::Growing { since_ms, until_ms, rise, per_second } =
            history.trend(&history.curve(part))
        else {
            return None;
        };
        let counts = rise >= least || until_ms - since_ms >= LONG_MS;
        counts.then(|| Self {
            rate: per_second,
            per_step: history.per_step(per_second, since_ms..until_ms),
            bytes: rise,
            source: source.into(),
        })
    }
}

impl std::fmt::Display for Growth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let per_step =
            self.per_step.map(|bytes| format!(" ({} a step)", size(bytes.round() as u64)));
        write!(f, "{}{}{}", per_minute(self.rate), per_step.unwrap_or_default(), self.source)
    }
}

/// A leak stops with its process, which may be before the run ends.
fn exits_ms(history: &History) -> Vec<u64> {
    const MOST_PROCESSES: usize = 4;
    let (mut processes, end) =
        (Vec::from_iter(&history.recording.processes), history.duration_ms());
    processes.sort_by_key(|process| std::cmp::Reverse(process.peak));
    let exits = processes.into_iter().filter_map(|process| {
        process.ended_ms.filter(|&ms| ms < end && ms.saturating_sub(process.began_ms) >= end / 3)
    });
    exits.take(MOST_PROCESSES).collect()
}

fn judge_peak(history: &History, peak: u64, most: u64) -> Judgement {
    let mut said = format!("Its peak was {}, and the limit is {}.", size(peak), size(most));
    if peak <= most {
        return (Outcome::Kept, said);
    }
    let held = history.memory_groups().map(|group| (group.at(history.fullest).resident, group));
    if let Some((bytes, group)) =
        held.max_by_key(|&(bytes, _)| bytes).filter(|&(bytes, _)| bytes > peak / 50)
    {
        let place = words::site(group.frame, group.name);
        said += &format!(" The largest part of what it used, {}, was at {place}.", size(bytes));
    }
    (Outcome::Broken, said)
}

/// When nearly all that libraries allocate while being imported was there.
fn imports_ms(history: &History) -> u64 {
    let resident = |at: &Figures| at.resident;
    let imports = || history.owners().filter(|group| group.is_import);
    let imported = |moment| imports().map(|group| group.at(moment).resident as f64).sum::<f64>();
    let last = history.moments.len().saturating_sub(1);
    let is_notable = imports().any(|group| group.most(resident) >= MIN_RISE);
    let nearly_all = imported(last) * 0.8;
    let moments = Vec::from_iter(0..last);
    let done = moments.partition_point(|&moment| imported(moment) < nearly_all);
    history.moments.get(done).filter(|_| is_notable).map_or(0, |moment| moment.ms)
}

/// The bytes a second by which the kernel's exact total rose, from the middle third to the last.
fn drift(history: &History, from_ms: u64) -> f64 {
    const SETTLING: u64 = 64 << 10;
    let curve = history.curve(Split::unreclaimable);
    let curve = trend::without_final_release(&curve);
    let third = curve.last().map_or(0, |point| point.0).saturating_sub(from_ms) / 3;
    let [middle, last] = [1, 2].map(|n| {
        let later = curve.iter().filter(|point| point.0 >= from_ms + n * third);
        later.map(|point| point.1).min().unwrap_or(0)
    });
    (last - middle).saturating_sub(SETTLING) as f64 * 1000.0 / third.max(1) as f64
}
