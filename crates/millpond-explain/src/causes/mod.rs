//! One rule for each cause, and their ranking.

mod allocator;
mod churn;
mod exit;
mod growth;
mod libraries;
mod outside_heap;
mod peak;
mod pools;

use std::collections::HashMap;

use crate::finding::{Finding, Place};
use crate::history::History;

const MIB: u64 = 1 << 20;
const MAX_OF_ONE_CAUSE: usize = 3;
/// For advice about live memory.
const NO_ALLOCATOR_HELPS: &str = "This memory is live, so no allocator can help.";

const ASK_THE_RUNTIME: &str = "This is the heap of a Java or JavaScript runtime, whose objects millpond \
     cannot see. Take a heap dump: `jcmd PID GC.heap_dump`, or `node --heapsnapshot-signal`.";

fn is_runtime_heap(place: &Place) -> bool {
    let innermost = place.inside.first().or(place.stack.first());
    innermost.is_some_and(|frame| {
        frame.module.ends_with("/libjvm.so") || frame.function.starts_with("v8::")
    })
}

pub fn find(history: &History) -> Vec<Finding> {
    if history.moments.is_empty() {
        return Vec::new();
    }
    let mut all = growth::find(history);
    all.extend(peak::find(history, &all));
    if history.moments.iter().any(|moment| !moment.pools.is_empty()) {
        all.retain(|finding| !pools::is_inside_one(&finding.place));
        all.extend(pools::find(history));
    }
    all.extend(allocator::find(history));
    all.extend(churn::find(history));
    all.extend(outside_heap::find(history));
    all.extend(exit::find(history));
    all.sort_by_key(|finding| std::cmp::Reverse(finding.rank()));
    all.iter_mut().for_each(|finding| growth::count_in_steps(history, finding));
    all.iter_mut().for_each(libraries::advise);
    all
}

pub fn keep_the_first_of_each(findings: &mut Vec<Finding>) {
    let mut counts = HashMap::new();
    findings.retain(|finding| {
        let count = counts.entry(finding.cause).or_insert(0);
        *count += 1;
        *count <= MAX_OF_ONE_CAUSE
    });
}

/// Whether `bytes` is worth a finding in this run.
fn matters(history: &History, bytes: u64, least: u64) -> bool {
    let peak = history.peak_split();
    bytes >= least.max((peak.anonymous() + peak.shared) / 8)
}
