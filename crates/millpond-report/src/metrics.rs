//! Prometheus's text format. `docs/services.md` lists the metrics.

use millpond_explain::record::{Counts, Moment, PoolFigures};
use millpond_explain::{Verdict, words};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use crate::phrases::PARTS;
use crate::printable;

pub const METRICS_TYPE: &str = prometheus::TEXT_FORMAT;

type Sample<const N: usize> = ([String; N], f64);

struct Metrics(Registry);

impl Metrics {
    /// Samples with the same labels are added up.
    fn add<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = Sample<N>>,
    ) {
        const FIXED: &str = "the names are fixed, and each is used once";
        let options = Opts::new(name, help).namespace("millpond");
        let samples = samples
            .into_iter()
            .map(|(labels, value)| (labels.map(|label| printable(&label)), value));
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &labels).expect(FIXED);
            samples.for_each(|(labels, value)| family.with_label_values(&labels).inc_by(value));
            self.0.register(Box::new(family)).expect(FIXED);
        } else {
            let family = GaugeVec::new(options, &labels).expect(FIXED);
            samples.for_each(|(labels, value)| family.with_label_values(&labels).add(value));
            self.0.register(Box::new(family)).expect(FIXED);
        }
    }

    fn add_one(&self, name: &str, help: &str, value: u64) {
        self.add(name, help, [], [([], value as f64)]);
    }
}

/// The verdict may be older than the moment.
pub fn metrics(
    Moment { split, counts, processes, pools, .. }: &Moment,
    verdict: &Verdict,
) -> String {
    let metrics = Metrics(Registry::new());
    let Counts { allocated, faults, steps, .. } = *counts;
    let parts = PARTS.iter().map(|part| ([part.key.into()], (part.of)(split) as f64));
    metrics.add("memory_bytes", "Resident memory by cause.", ["cause"], parts);
    metrics.add_one("swap_bytes", "Memory in swap.", split.swap);
    metrics.add_one(
        "memory_limit_bytes",
        "The cgroup's limit, or the machine's memory.",
        verdict.run.memory_limit,
    );
    metrics.add_one("processes", "Processes that are watched.", (*processes).into());
    metrics.add_one("allocated_bytes_total", "Bytes allocated.", allocated);
    metrics.add_one("page_faults_total", "Page faults.", faults);
    metrics.add_one("steps_total", "Step marks.", steps);
    metrics.add(
        "growth_bytes_per_second",
        "All growth that has not levelled off.",
        [],
        [([], verdict.growth_per_second)],
    );
    let findings = verdict.findings.iter().map(|finding| {
        let line = finding.place.stack.first().map(words::frame).unwrap_or_default();
        ([finding.cause.name().into(), line], finding.bytes as f64)
    });
    metrics.add("finding_bytes", "The findings so far.", ["cause", "line"], findings);

    let of_pools = |figures: fn(&PoolFigures) -> [(&'static str, u64); 3]| {
        pools.iter().flat_map(move |pool| {
            figures(&pool.figures)
                .map(|(kind, value)| ([pool.name.clone(), kind.into()], value as f64))
        })
    };
    let states = of_pools(|pool| {
        [("live", pool.live), ("cached", pool.cached), ("in_flight", pool.in_flight)]
    });
    metrics.add("pool_bytes", "A device pool's memory by state.", ["pool", "state"], states);
    let events = of_pools(|pool| [("hit", pool.hits), ("miss", pool.misses), ("wait", pool.waits)]);
    metrics.add(
        "pool_events_total",
        "A device pool's hits, misses and waits.",
        ["pool", "event"],
        events,
    );
    let budgets = pools.iter().map(|pool| ([pool.name.clone()], pool.figures.budget as f64));
    metrics.add("pool_budget_bytes", "A device pool's budget.", ["pool"], budgets);
    TextEncoder::new().encode_to_string(&metrics.0.gather()).expect("empty families are left out")
}
