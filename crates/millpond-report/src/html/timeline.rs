//! The curves of the whole program. Their points are the page's *columns*, and sizes are KiB.

use millpond_explain::record::{Moment, PoolFigures, extremes};
use millpond_explain::{History, Verdict};
use serde::Serialize;

use crate::phrases::PARTS;
use crate::printable;

/// Two columns each, for about a screen's pixels.
const SPANS: u64 = 750;

#[derive(Serialize)]
pub struct Timeline {
    /// Each column's index in the recording.
    #[serde(skip)]
    pub moments: Vec<usize>,
    ms: Vec<u64>,
    parts: Vec<Curve>,
    pools: Vec<(String, [Curve; 3])>,
    /// Both since the start.
    faults: Vec<u64>,
    steps: Vec<u64>,
    /// The columns at which the steps' label changes, each with the new one.
    labels: Vec<(usize, String)>,
    /// Columns.
    fullest: usize,
    end: usize,
    growth: [usize; 2],
}

#[derive(Serialize)]
struct Curve {
    name: &'static str,
    values: Vec<u64>,
}

impl Timeline {
    pub fn of(history: &History, verdict: &Verdict) -> Self {
        let all = &history.recording.moments;
        let growth = &verdict.growth_ms;
        let [end, from, to] = [u64::MAX, growth.start, growth.end].map(|ms| history.index_at(ms));
        let mut moments = extremes(all, SPANS);
        moments.extend([history.fullest, end, from, to].into_iter().filter(|&at| at < all.len()));
        moments.sort_unstable();
        moments.dedup();

        let column = |moment| moments.partition_point(|&other| other < moment);
        let each =
            |of: &dyn Fn(&Moment) -> u64| Vec::from_iter(moments.iter().map(|&at| of(&all[at])));
        let curve =
            |name, of: &dyn Fn(&Moment) -> u64| Curve { name, values: each(&|at| of(at) >> 10) };
        let pools = verdict.pools.iter().map(|pool| {
            let figures = |at: &Moment| -> PoolFigures {
                at.pools
                    .iter()
                    .find(|other| other.name == pool.name)
                    .map(|it| it.figures)
                    .unwrap_or_default()
            };
            let curves = [
                curve("live", &|at| figures(at).live),
                curve("cached", &|at| figures(at).cached),
                curve("in flight", &|at| figures(at).in_flight),
            ];
            (printable(&pool.name), curves)
        });
        let mut labels =
            Vec::from_iter(moments.iter().map(|&at| printable(&all[at].step_label)).enumerate());
        labels.dedup_by(|later, earlier| later.1 == earlier.1);
        Self {
            ms: each(&|at| at.ms),
            parts: PARTS.iter().map(|part| curve(part.name, &|at| (part.of)(&at.split))).collect(),
            pools: pools.collect(),
            faults: each(&|at| at.counts.faults),
            steps: each(&|at| at.counts.steps),
            labels,
            fullest: column(history.fullest),
            end: column(end),
            growth: [from, to].map(column),
            moments,
        }
    }
}
