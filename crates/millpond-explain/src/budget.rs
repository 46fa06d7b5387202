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
        let (rate, source) = self.growth_of(history, verdict);
        if rate > most {
            return (
                Outcome::Broken,
                format!("It grows by {}{source}, and {limit}.", per_minute(rate)),
            );
        }
        if verdict.run.events_lost {
            return (Outcome::Unknown, "Tracing stopped early, so growth could be hidden.".into());
        }
        let least_seen = MIN_RISE as f64 * 1000.0 / judged_ms as f64;
        if self.growth.is_some()
            && most > 0.0
            && most < least_seen
            && drift(history, from_ms) > most
        {
            let needed = words::time(2.0 * MIN_RISE as f64 / most);
            let said =
                format!("Memory rose a little, and {limit}. That is too fine for so short a run.");
            return (Outcome::Unknown, format!("{said} Run it for {needed}."));
        }
        let said = match rate {
            0.0 => format!(
                "Nothing grew in {}, by {} or more.",
                millis(judged_ms),
                per_minute(least_seen)
            ),
            _ => format!("It grows by {}{source}, and {limit}.", per_minute(rate)),
        };
        (Outcome::Kept, said)
    }

    /// In bytes a second, with the words for where.
    fn growth_of(&self, history: &History, verdict: &Verdict) -> (f64, String) {
        let last = verdict.end.split;
        let least = if last.unattributed > last.live { 0 } else { LEAST_UNEXPLAINED };
        let rate = |part: fn(&Split) -> u64| match history.trend(&history.curve(part)) {
            Trend::Growing { since_ms, until_ms, rise, per_second }
                if rise >= least || until_ms - since_ms >= LONG_MS =>
            {
                per_second
            }
            _ => 0.0,
        };
        let first = verdict.findings.iter().find(|finding| finding.cause == Cause::Growth);
        let line = first.and_then(|finding| finding.place.stack.first());
        let line = line.map(|frame| format!(", most at {}", words::frame(frame)));
        let unseen = rate(|split| split.shared + split.unattributed);
        let all = self.growth.map_or(0.0, |_| rate(|split| unreclaimable(split) + split.swap));
        match verdict.growth_per_second {
            named if first.is_some() && named >= unseen.max(all) / 2.0 => {
                (named.max(unseen).max(all), line.unwrap_or_default())
            }
            _ if unseen > all / 2.0 => {
                (unseen.max(all), " in shared or unattributed memory".into())
            }
            _ => (all, " in all, by what its allocator holds or by many small lines".into()),
        }
    }
}

fn unreclaimable(split: &Split) -> u64 {
    split.anonymous() + split.shared
}

fn judge_peak(history: &History, peak: u64, most: u64) -> Judgement {
    let mut said = format!("Its peak was {}, and the limit is {}.", size(peak), size(most));
    if peak <= most {
        return (Outcome::Kept, said);
    }
    let held = history.memory_groups().map(|group| (group.at(history.fullest).resident, group));
    if let Some((bytes, group)) = held.max_by_key(|&(bytes, _)| bytes) {
        let place = words::site(group.frame, group.name);
        said += &format!(" The largest part of what it used, {}, was at {place}.", size(bytes));
    }
    (Outcome::Broken, said)
}

/// When nearly all that libraries allocate while being imported was there.
fn imports_ms(history: &History) -> u64 {
    let resident = |at: &Figures| at.resident;
    let imports = || history.owners().filter(|group| group.is_import);
    let total = |moment| imports().map(|group| group.at(moment).resident as f64).sum::<f64>();
    let last = history.moments.len().saturating_sub(1);
    let is_notable = imports().any(|group| group.most(resident) >= MIN_RISE);
    let nearly_all = total(last) * 0.8;
    let moments = Vec::from_iter(0..last);
    let done = moments.partition_point(|&moment| total(moment) < nearly_all);
    history.moments.get(done).filter(|_| is_notable).map_or(0, |moment| moment.ms)
}

/// The bytes a second by which the kernel's exact total rose, from the middle third to the last.
fn drift(history: &History, from_ms: u64) -> f64 {
    const SETTLING: u64 = 64 << 10;
    let curve = history.curve(unreclaimable);
    let curve = trend::without_final_release(&curve);
    let third = curve.last().map_or(0, |point| point.0).saturating_sub(from_ms) / 3;
    let [middle, last] = [1, 2].map(|n| {
        let later = curve.iter().filter(|point| point.0 >= from_ms + n * third);
        later.map(|point| point.1).min().unwrap_or(0)
    });
    (last - middle).saturating_sub(SETTLING) as f64 * 1000.0 / third.max(1) as f64
}
