//! A recording goes in, and findings come out. `docs/findings.md` gives each rule and threshold.
#![forbid(unsafe_code)]

mod blame;
mod budget;
mod causes;
mod change;
mod contest;
mod finding;
mod history;
mod job;
mod measure;
mod notes;
mod standstill;
mod trend;
pub mod words;

use std::ops::Range;

pub use blame::{is_own, is_python, is_runtime, package_of};
pub use budget::{Budget, Judgement, Outcome};
pub use change::{Amounts, Change, Changes, Origin, changes};
pub use contest::{Advice, Contest, Entrant, Figure, Spread, Trial};
pub use finding::{Cause, Finding, Place};
pub use history::{Group, History, Series};
pub use job::{Job, Member, Shared};
pub use measure::Measure;
pub use millpond_record as record;
use millpond_record::{Counts, Moment, Pool, Run, Split};
pub use standstill::{Holder, Standstill, lines};

pub struct Verdict {
    pub run: Run,
    pub duration_ms: u64,
    pub peak: Snapshot,
    /// The last moment before teardown.
    pub end: Snapshot,
    pub counts: Counts,
    /// The most processes at one time.
    pub processes: u32,
    /// Device pools, each when it held most.
    pub pools: Vec<Pool>,
    /// The most important first.
    pub findings: Vec<Finding>,
    /// Of all growth together, also of that past the findings.
    pub growth_per_second: f64,
    /// The time of the worst growth, or else the run after its first third.
    pub growth_ms: Range<u64>,
    pub standstills: Vec<Standstill>,
    /// What was not or could not be seen.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Snapshot {
    pub ms: u64,
    pub split: Split,
}

impl Verdict {
    pub fn is_healthy(&self) -> bool {
        self.findings.iter().all(|finding| finding.cause.is_harmless())
    }

    /// `cut` says that the end of the file could not be read.
    pub fn of(history: &History, cut: bool) -> Self {
        let recording = history.recording;
        let snapshot = |moment: Option<&Moment>| {
            moment.map_or_else(Snapshot::default, |moment| Snapshot {
                ms: moment.ms,
                split: moment.split,
            })
        };
        // Teardown reads in code that never ran, which is no peak of the program's.
        let working = history.moments.get(history.peak);
        let most = working.map_or(0, |moment| moment.split.anonymous() / 8 * 9);
        let late = recording.moments[history.moments.len()..]
            .iter()
            .filter(|at| at.split.anonymous() > most);
        let peak = late.chain(working).max_by_key(|moment| moment.split.resident());
        let last = recording.moments.last();
        let mut findings = causes::find(history);
        let growth_per_second = findings
            .iter()
            .filter_map(|finding| finding.bytes_per_second)
            .fold(0.0, |sum, rate| sum + rate);
        let growth_ms = findings.iter().find_map(|finding| finding.during_ms.clone());
        causes::keep_the_first_of_each(&mut findings);
        Self {
            duration_ms: last.map_or(0, |moment| moment.ms),
            peak: snapshot(peak),
            end: snapshot(history.moments.last()),
            counts: last.map(|moment| moment.counts).unwrap_or_default(),
            processes: recording.moments.iter().map(|moment| moment.processes).max().unwrap_or(0),
            pools: history.pools_at_their_peaks(),
            findings,
            growth_per_second,
            growth_ms: growth_ms.unwrap_or(history.duration_ms() / 3..history.duration_ms()),
            standstills: Standstill::all(history),
            notes: notes::about(history, cut),
            run: history.run.clone(),
        }
    }
}
