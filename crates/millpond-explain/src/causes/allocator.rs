//! `allocator`: memory that the program has freed and its allocator has kept.

use millpond_record::{Figures, Kind};

use super::MIB;
use crate::blame::is_python;
use crate::finding::{Cause, Finding};
use crate::history::{History, quantile};
use crate::words::size;

/// Memory that is held for less than this share of the run is on its way to being reused.
const LASTING_SHARE: f64 = 0.1;

pub fn find(history: &History) -> Option<Finding> {
    let held = history.curve(|split| split.held);
    let ending = held.partition_point(|point| point.0 < history.duration_ms() / 10 * 9);
    let at_end = quantile(&held[ending.saturating_sub(1)..], 0.5);
    let bytes = quantile(&held, 1.0 - LASTING_SHARE).max(at_end);
    // Of all moments that show it, the last has had most time to be examined.
    let moment = held.iter().rposition(|point| point.1 >= bytes)?;
    let split = history.moments[moment].split;
    let most_live = history.moments.iter().map(|moment| moment.split.live).max()?;
    let most_heap = history.moments.iter().map(|at| at.split.live + at.split.held).max()?;
    // An allocator that keeps memory only between uses costs nothing: the peak is the program's.
    let is_wasted = most_heap - most_live >= bytes / 2
        || quantile(&held[ending.saturating_sub(1)..], 0.1) >= bytes / 2;
    if bytes < (32 * MIB).max(split.anonymous() / 4) || !is_wasted {
        return None;
    }

    let allocator = &history.run.allocator;
    let mut evidence = format!(
        "The program has freed it, but it stays resident under {allocator}, beside {} of live blocks.",
        size(split.live)
    );
    let pinned = |figures: &Figures| figures.pinned;
    let blocks =
        || history.groups.iter().filter(|group| group.kind == Kind::Blocks && !group.is_import);
    let pinning = blocks().max_by_key(|group| group.most(pinned));
    let (place, in_arenas) = match pinning.filter(|group| group.most(pinned) >= bytes / 16) {
        Some(group) => {
            let pins = group.sites.iter().filter(|(_, site)| site.most(pinned) > 0);
            let survivors =
                pins.map(|(_, site)| site.at(moment).requested).fold(0, u64::saturating_add);
            evidence += &format!(
                " Survivors from this line, {} in all, pin {} of it.",
                size(survivors),
                size(group.most(pinned).min(bytes))
            );
            let place = history.place(group, pinned);
            let in_arenas = place.inside.iter().chain(place.stack.first()).all(is_python);
            (place, in_arenas)
        }
        None => {
            let freed = |at: Figures, most: u64| most.saturating_sub(at.resident);
            let source = blocks().max_by_key(|g| freed(g.at(moment), g.most(|at| at.resident)));
            evidence += " The line shown freed most.";
            if history.is_sampled() {
                evidence += " If small survivors pin it, `--exact` will name them.";
            }
            let place = source.map(|group| history.place(group, |most| most.resident));
            (place.unwrap_or_default(), false)
        }
    };
    let advice = if in_arenas && !place.stack.is_empty() {
        "This is no leak. It lies in Python's own arenas, which one survivor keeps alive, so no \
         other malloc helps. Keep fewer small objects from the busy phase, or run it in a child process."
    } else if allocator == "millpond" {
        "This is no leak. millpond keeps freed memory up to the program's own peak, and returns it \
         when it is idle or memory is short."
    } else {
        "This is no leak. `millpond run` would help: it reuses freed pages wherever they lie, and \
         returns idle ones."
    };
    Some(Finding {
        place,
        estimated: history.is_sampled(),
        // Ahead of the spike that left it behind.
        weight: bytes as f64 * if at_end >= bytes / 2 { 2.0 } else { 1.0 },
        ..Finding::new(Cause::Allocator, bytes, evidence, advice)
    })
}
