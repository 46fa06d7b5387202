//! `slow_exit`.

use millpond_record::Kind;

use crate::blame::is_runtime;
use crate::finding::{Cause, Finding, Place};
use crate::history::History;
use crate::words::millis;

const SLOW_MS: u64 = 1000;
/// Large frameworks take about a second to unload, spread over thousands of destructors.
const SPREAD_OUT_MS: u64 = 4000;

pub fn find(history: &History) -> Option<Finding> {
    let ms =
        Some(history.run.exit_ms.saturating_add(history.release_ms)).filter(|&ms| ms >= SLOW_MS)?;
    let end = history.moments.len() - 1;
    let exits = history.groups.iter().filter(|group| group.kind == Kind::Exit);
    let slowest = exits.max_by_key(|group| group.last().exit_ms);
    let slowest = slowest.filter(|group| group.last().exit_ms >= (ms / 4).max(SLOW_MS / 10 * 9));
    let mut evidence = format!("Teardown took {} after the program's work was done.", millis(ms));
    let place = if let Some(group) = slowest {
        let (place, spent) =
            (history.place(group, |most| most.exit_ms), millis(group.last().exit_ms.min(ms)));
        if place.stack.iter().all(is_runtime) {
            evidence += &format!(
                " {spent} of that was in code that neither allocates nor sleeps, so its line is unknown."
            );
            Place::default()
        } else {
            evidence += &format!(" {spent} of that was spent here.");
            place
        }
    } else if history.release_ms > 0 || ms >= SPREAD_OUT_MS {
        evidence += " This line made most of what was freed.";
        let largest = history.owners().max_by_key(|group| group.at(end).resident);
        largest.map(|group| history.place(group, |most| most.resident)).unwrap_or_default()
    } else {
        return None;
    };
    let advice = "If this only releases memory, skip it: the kernel does that at once. Leak the object \
                  on purpose, or flush your files and call `_exit`.";
    let bytes = history.moments.last()?.split.live;
    Some(Finding {
        place,
        seconds_lost: Some(ms as f64 / 1000.0),
        weight: history.peak_split().resident() as f64 * ms as f64
            / history.duration_ms().max(1) as f64,
        ..Finding::new(Cause::SlowExit, bytes, evidence, advice)
    })
}
