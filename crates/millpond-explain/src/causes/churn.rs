//! `churn`: allocation that costs time.

use super::MIB;
use crate::finding::{Cause, Finding};
use crate::history::{Group, History};
use crate::words::{size, time};

/// The most that the kernel is taken to spend on a fault, and on clearing a byte of a huge page.
const FAULT_S: f64 = 3e-6;
const FRESH_BYTE_S: f64 = 0.2e-9;
/// Smaller blocks come from an allocator's free lists, and cause few faults.
const LARGE_BLOCK: u64 = 16 << 10;

pub fn find(history: &History) -> Option<Finding> {
    let end = history.moments.len() - 1;
    let (counts, peak) = (history.moments[end].counts, history.peak_split().anonymous().max(1));
    let fresh: f64 = history.owners().map(|group| group.at(end).fresh as f64).sum();
    // Each page of the peak has to be faulted in once, whatever the program does.
    let repeated = 1.0 - peak as f64 / fresh.max(counts.faults as f64 * 4096.0).max(peak as f64);
    let most = counts.faults as f64 * FAULT_S + fresh * FRESH_BYTE_S;
    let lost = (counts.system_ms as f64 / 1000.0).min(most) * repeated;
    let share = (lost * 1000.0 / history.duration_ms().max(1) as f64).min(1.0);
    let cost = format!(
        "{} page faults took about {}, {:.0}% of the run.",
        counts.faults,
        time(lost),
        share * 100.0
    );

    let (group, evidence, advice, weight) = if let Some(group) = outgrown(history, end) {
        let evidence = format!(
            "A buffer is allocated a little larger on each step, and copied each time. {cost}"
        );
        let advice = "Allocate it once, or double it, and append in place. For a KV cache, stop \
                      concatenating. `millpond run` would spare the faults, but not the copies.";
        (group, evidence, advice, weight_of_outgrown(history, group))
    } else if repeated >= 0.75 && lost >= 0.25 && share >= 0.15 {
        let is_large = |group: &&Group| {
            let at_end = group.at(end);
            at_end.allocated >= peak && at_end.allocated / at_end.calls.max(1) >= LARGE_BLOCK
        };
        let volume = |group: &&Group| (group.at(end).fresh / peak, group.at(end).allocated);
        let group = history.owners().filter(is_large).max_by_key(volume)?;
        let evidence = format!(
            "Memory is given back to the kernel and faulted in again. {cost} This line allocated {}.",
            size(group.at(end).allocated)
        );
        let advice = match &*history.run.allocator {
            "millpond" => "Reuse the buffer from step to step.",
            _ => {
                "`millpond run` would help: it keeps freed pages. Or reuse the buffer from step to step."
            }
        };
        // It costs time and no memory, so any growth goes ahead of it.
        (group, evidence, advice, (peak as f64 * share).min(32.0 * MIB as f64))
    } else {
        return None;
    };
    Some(Finding {
        place: history.place(group, |most| most.allocated),
        estimated: history.is_sampled(),
        seconds_lost: Some(lost),
        weight,
        ..Finding::new(Cause::Churn, group.at(end).allocated, evidence, advice)
    })
}

fn outgrown<'a>(history: &'a History, end: usize) -> Option<&'a Group<'a>> {
    let group = history.owners().max_by_key(|group| group.at(end).outgrown)?;
    let (figures, largest) = (group.at(end), group.most(|at| at.requested));
    let copies_much = figures.outgrown >= (256 * MIB).max(largest.saturating_mul(16));
    (copies_much && figures.outgrown >= figures.allocated / 4).then_some(group)
}

/// It explains its own growth and the holes that it leaves, so it goes ahead of both.
fn weight_of_outgrown(history: &History, group: &Group) -> f64 {
    let per_second =
        group.most(|at| at.requested) as f64 * 1000.0 / history.duration_ms().max(1) as f64;
    2.0 * history.peak_split().anonymous() as f64 + 4.0 * per_second * super::growth::HORIZON_S
}
