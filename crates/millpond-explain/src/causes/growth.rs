//! `growth` and `plateau`.

use millpond_record::{Kind, Mode, Split};

use super::{MIB, NO_ALLOCATOR_HELPS};
use crate::finding::{Cause, Finding, Place};
use crate::history::{Group, History};
use crate::trend::{self, MIN_RISE, Trend};
use crate::words::{millis, size, time};

/// Growth is ranked by what it will have taken after this long.
pub const HORIZON_S: f64 = 600.0;

pub fn find(history: &History) -> Vec<Finding> {
    if history.run.mode() == Mode::Outside {
        return Vec::from_iter(of_whole_process(history));
    }
    let large = |group: &&Group| !group.is_import && group.most(|at| at.resident) >= MIN_RISE;
    history.owners().filter(large).filter_map(|group| of_group(history, group)).collect()
}

fn of_group(history: &History, group: &Group) -> Option<Finding> {
    let place = || history.place(group, |most| most.resident);
    let resident = history.curve_of(group, |at| at.resident);
    let finding = match trend::of(&history.curve_of(group, |at| at.requested)) {
        // Blocks that are kept but never touched cost nothing.
        Trend::Growing { .. } => {
            let place = place();
            let advice = format!("{} {NO_ALLOCATOR_HELPS}", cure(group, &place));
            Finding { place, ..growing(history, trend::of(&resident), advice)? }
        }
        // One large block that is slowly filled is level from the start: it has an end.
        Trend::Levelled { at_ms, level } => {
            let bytes = resident.iter().map(|point| point.1).max()?.min(level);
            Finding { place: place(), ..levelled(history, at_ms, bytes)? }
        }
        Trend::Neither => return None,
    };
    Some(Finding { estimated: history.is_sampled(), ..finding })
}

fn of_whole_process(history: &History) -> Option<Finding> {
    let curve = history.curve(|split: &Split| split.anonymous().saturating_add(split.swap));
    let advice = "Start it under `millpond why` to learn the line, and whether the memory is live.";
    growing(history, trend::of(&curve), advice.into())
}

fn growing(history: &History, trend: Trend, advice: String) -> Option<Finding> {
    let Trend::Growing { since_ms, until_ms, rise, per_second } = trend else { return None };
    let used = history.moments.last()?.split;
    let room =
        history.run.memory_limit.checked_sub(used.resident() - used.files.min(used.resident()));
    let seconds_to_limit = room.map(|room| room as f64 / per_second);
    let mut evidence = format!(
        "It rose by {} a minute from {} to {}, and no plateau was seen.",
        size((per_second * 60.0) as u64),
        millis(since_ms),
        millis(until_ms),
    );
    if let Some(seconds) = seconds_to_limit {
        let limit = size(history.run.memory_limit);
        evidence += &format!(" At that rate the limit of {limit} is reached in {}.", time(seconds));
    }
    Some(Finding {
        bytes_per_second: Some(per_second),
        seconds_to_limit,
        weight: rise as f64 + per_second * HORIZON_S,
        ..Finding::new(Cause::Growth, rise, evidence, advice)
    })
}

fn cure(group: &Group, place: &Place) -> &'static str {
    let in_torch = place.inside.iter().any(|frame| frame.module.contains("libtorch"));
    if group.kind == Kind::Mapping {
        "Unmap what this line maps, or reuse one mapping."
    } else if in_torch {
        "Tensors from this line are kept. A stored loss or running mean keeps its whole autograd \
         graph: store `.item()` or `.detach()`. If it is a cache, bound it."
    } else if place.stack.first().is_some_and(crate::blame::is_python) {
        "Find the list, dict or cache that keeps what this line makes, and bound or clear it."
    } else {
        "Free what this line allocates, or bound the container that keeps it."
    }
}

fn levelled(history: &History, at_ms: u64, bytes: u64) -> Option<Finding> {
    let evidence = format!(
        "It had levelled off by {}, and stayed for the remaining {}.",
        millis(at_ms),
        millis(history.duration_ms() - at_ms)
    );
    let advice = "This is a cache that has filled, or data that was loaded, and no leak. To use less, \
                  make it smaller.";
    super::matters(history, bytes, 4 * MIB)
        .then(|| Finding::new(Cause::Plateau, bytes, evidence, advice))
}
