//! `growth` and `plateau`.

use std::cell::LazyCell;

use millpond_record::{Counts, Figures, Kind, Mode, Split};

use super::{MIB, NO_ALLOCATOR_HELPS};
use crate::finding::{Cause, Finding, Place};
use crate::history::{Group, History, Series};
use crate::trend::{self, MIN_RISE, Trend};
use crate::words::{millis, size, time};

/// Growth is ranked by what it will have taken after this long.
pub const HORIZON_S: f64 = 600.0;
const SHORT_MS: u64 = 15_000;
const LONGEST_IMPORT_MS: u64 = 60_000;

pub fn find(history: &History) -> Vec<Finding> {
    if history.run.mode() == Mode::Outside {
        return Vec::from_iter(of_whole_process(history));
    }
    let is_start_up = |group: &Group| group.is_import && history.duration_ms() < LONGEST_IMPORT_MS;
    let large = |group: &&Group| !is_start_up(group) && group.most(|at| at.resident) >= MIN_RISE;
    let lines = history.owners().filter(large).filter_map(|group| of_group(history, group));
    let mut all = Vec::from_iter(lines.chain(of_threads(history)));
    let others = Vec::from_iter(history.owners().filter(|group| !group.is_import));
    all.extend(of_many_lines(history, &others, &all));
    all
}

/// Growth that passes from line to line, or is too little in each.
fn of_many_lines(history: &History, groups: &[&Group], found: &[Finding]) -> Option<Finding> {
    let together = |figure: fn(&Figures) -> u64| {
        let mut changes = vec![0u64; history.recording.moments.len()];
        for group in groups {
            group.changes().fold(0, |before, (moment, figures)| {
                changes[moment] =
                    changes[moment].wrapping_add(figure(figures).wrapping_sub(before));
                figure(figures)
            });
        }
        let curve = history.moments.iter().zip(changes).scan(0u64, |sum, (moment, change)| {
            *sum = sum.wrapping_add(change);
            Some((moment.ms, (*sum).min(1 << 60)))
        });
        history.trend(&Vec::from_iter(curve))
    };
    let Trend::Growing { .. } = together(|at| at.requested) else { return None };
    let trend @ Trend::Growing { since_ms, until_ms, rise, per_second } =
        together(|at| at.resident)
    else {
        return None;
    };
    let named: f64 = found.iter().filter_map(|finding| finding.bytes_per_second).sum();
    if rise < 32 * MIB || named > per_second / 4.0 {
        return None;
    }
    let [first, last] = [since_ms, until_ms].map(|ms| history.index_at(ms));
    let most = groups
        .iter()
        .max_by_key(|group| group.at(last).resident.saturating_sub(group.at(first).resident))?;
    let advice = format!(
        "It is spread over many lines, and this one made most. Find what keeps it all. {NO_ALLOCATOR_HELPS}"
    );
    let (place, estimated) = (history.place(most, |at| at.resident), history.is_sampled());
    Some(Finding { place, estimated, ..growing(history, trend, advice)? })
}

fn starts_threads(place: &Place) -> bool {
    place.inside.iter().any(|frame| frame.function.starts_with("pthread_create"))
}

/// Stacks are no blocks, but each thread has a small block that tells who started it.
fn of_threads(history: &History) -> Option<Finding> {
    let advice =
        "Threads are started and never end, or are never joined. Join them, or use a pool.";
    let finding =
        growing(history, history.trend(&history.curve(|split| split.stacks)), advice.into())?;
    // More processes bring more stacks too.
    let each =
        history.moments.iter().map(|at| (at.ms, at.split.stacks / u64::from(at.processes.max(1))));
    let place = history.largest_place(starts_threads);
    let has_threads = !place.stack.is_empty()
        || matches!(history.trend(&Vec::from_iter(each)), Trend::Growing { .. });
    has_threads.then_some(Finding { place, ..finding })
}

/// For a program that marks its steps.
pub fn count_in_steps(history: &History, finding: &mut Finding) {
    let (Some(rate), Some(during)) = (finding.bytes_per_second, &finding.during_ms) else { return };
    finding.bytes_per_step = history.per_step(rate, during.clone());
    if let Some(each) = finding.bytes_per_step {
        finding.evidence += &format!(" It keeps {} in each step.", size(each.round() as u64));
    }
}

fn of_group(history: &History, group: &Group) -> Option<Finding> {
    let place = || history.place(group, |most| most.resident);
    let requested = trend_of(history, group, |at| at.requested);
    // A line's temporaries can hide the little that it keeps, which has a stack of its own.
    let by_site = || {
        let sites = group.sites.iter().filter(|(_, own)| own.most(|at| at.resident) >= MIN_RISE);
        let mut growing = sites.filter_map(|(site, own)| {
            let place = || history.place_of(*site);
            kept(history, group, own, trend_of(history, own, |at| at.requested), place)
        });
        // Otherwise the line's memory has only passed from one of its stacks to another.
        let falls = LazyCell::new(|| falls(history, group));
        let is_stable = |finding: &Finding| {
            let large = falls.iter().filter(|&&(most, _)| most >= finding.bytes / 16);
            large.map(|&(_, fall)| fall).fold(0, u64::saturating_add) < finding.bytes / 2
        };
        growing.find(is_stable)
    };
    let level = || {
        // One large block that is slowly filled is level from the start: it has an end.
        let Trend::Levelled { at_ms, level } = requested else { return None };
        let bytes = Some(group.most(|at| at.resident).min(level)).filter(|_| !group.is_import)?;
        let mut finding = Finding { place: place(), ..levelled(history, at_ms, bytes)? };
        if let Trend::Growing { .. } = trend_of(history, group, |at| at.resident) {
            finding.evidence = format!(
                "It had reserved {} by {}, and is still filling that.",
                size(level),
                millis(at_ms)
            );
            finding.advice = "It cannot grow past that. To use less, reserve less.".into();
        }
        Some(finding)
    };
    let finding = kept(history, group, group, requested, place).or_else(by_site).or_else(level)?;
    Some(Finding { estimated: history.is_sampled(), ..finding })
}

/// A full cache that replaces its entries gets other samples, and its estimate wanders.
fn trend_of(history: &History, series: &Series, figure: fn(&Figures) -> u64) -> Trend {
    let error = |from, to, rise| {
        let (from, to) = (series.at(history.index_at(from)), series.at(history.index_at(to)));
        let replaced = to.turnover.saturating_sub(from.turnover).min(to.variance);
        let added = to.variance as f64 * rise as f64 / to.requested.max(1) as f64;
        (2.0 * replaced as f64 + added).sqrt() * 1024.0
    };
    let work = |ms| history.moments[history.index_at(ms)].counts.allocations;
    trend::of_estimate(history.after_warm_up(&history.curve_of(series, figure)), error, work)
}

/// The most that each site of the group has had, and what it has lastingly given up.
fn falls(history: &History, group: &Group) -> Vec<(u64, u64)> {
    let sites = group.sites.iter().map(|(_, own)| (own.most(|at| at.requested), own));
    let large = sites.filter(|&(most, _)| most >= MIN_RISE / 16);
    large
        .map(|(most, own)| (most, trend::fall(&history.curve_of(own, |at| at.requested))))
        .collect()
}

/// Blocks that are kept but never touched cost nothing, so resident bytes must rise too.
fn kept(
    history: &History,
    group: &Group,
    series: &Series,
    requested: Trend,
    place: impl Fn() -> Place,
) -> Option<Finding> {
    let resident = || trend_of(history, series, |at| at.resident);
    let resident = match requested {
        Trend::Growing { .. } => resident(),
        _ => Some(resident())
            .filter(|resident| is_endless(history, series) || doubles(history, series, resident))?,
    };
    let place = Some(place()).filter(|place| !starts_threads(place))?;
    let advice = format!("{} {NO_ALLOCATOR_HELPS}", cure(group, &place));
    Some(Finding { place, ..growing(history, resident, advice)? })
}

/// Memory runs out before such a reservation is full.
fn is_endless(history: &History, series: &Series) -> bool {
    series.most(|at| at.requested) > history.run.memory_limit / 2
}

/// A vector asks for more in a few large steps, and fills each steadily.
fn doubles(history: &History, series: &Series, resident: &Trend) -> bool {
    let &Trend::Growing { since_ms, until_ms, .. } = resident else { return false };
    let at = |ms| series.at(history.index_at(ms));
    let (early, late) = (at(since_ms + (until_ms - since_ms) / 3), at(until_ms));
    late.requested / 3 >= early.requested / 2 && late.calls - early.calls.min(late.calls) < 16
}

fn of_whole_process(history: &History) -> Option<Finding> {
    let curve = history.curve(|split: &Split| split.anonymous().saturating_add(split.swap));
    let advice = "Start it under `millpond why` to learn the line, and whether the memory is live.";
    growing(history, history.trend(&curve), advice.into())
}

fn growing(history: &History, trend: Trend, advice: String) -> Option<Finding> {
    let used = history.moments.last()?.split;
    growing_towards(history.run.memory_limit, used.anonymous() + used.shared, trend, advice)
}

pub fn growing_towards(limit: u64, used: u64, trend: Trend, advice: String) -> Option<Finding> {
    let Trend::Growing { since_ms, until_ms, rise, per_second } = trend else { return None };
    let room = limit.checked_sub(used);
    let seconds_to_limit = room.map(|room| room as f64 / per_second);
    let mut evidence = format!(
        "It rose by {} a minute from {} to {}, and no plateau was seen.",
        size((per_second * 60.0) as u64),
        millis(since_ms),
        millis(until_ms),
    );
    if until_ms - since_ms < SHORT_MS {
        evidence += " In so short a run, a load that has not finished looks the same.";
    }
    if let Some(seconds) = seconds_to_limit {
        let limit = size(limit);
        evidence += &format!(" At that rate the limit of {limit} is reached in {}.", time(seconds));
    }
    Some(Finding {
        bytes_per_second: Some(per_second),
        during_ms: Some(since_ms..until_ms),
        seconds_to_limit,
        weight: rise as f64 + per_second * HORIZON_S,
        ..Finding::new(Cause::Growth, rise, evidence, advice)
    })
}

fn cure(group: &Group, place: &Place) -> &'static str {
    let in_torch = place.inside.iter().any(|frame| frame.module.contains("libtorch"));
    let in_onednn = place.inside.first().is_some_and(|frame| frame.function.contains("dnnl"));
    if super::is_runtime_heap(place) {
        super::ASK_THE_RUNTIME
    } else if in_onednn {
        "oneDNN keeps a kernel for each input shape, up to 1,024. Pad inputs to a few shapes, or lower \
         ONEDNN_PRIMITIVE_CACHE_CAPACITY and LRU_CACHE_CAPACITY."
    } else if group.kind == Kind::Mapping {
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
    let mut evidence = format!(
        "It had levelled off by {}, and stayed for the remaining {}.",
        millis(at_ms),
        millis(history.duration_ms() - at_ms)
    );
    let calls = |ms| history.moments[history.index_at(ms)].counts;
    let busy_ms = |counts: Counts| counts.user_ms + counts.system_ms;
    let after = calls(u64::MAX).combine(calls(at_ms), u64::saturating_sub);
    if busy_ms(after) < busy_ms(calls(at_ms)) / 20 {
        evidence += " The program was idle in that time, so more work may raise it again.";
    }
    let advice = "This is a cache that has filled, or data that was loaded, and no leak. To use less, \
                  make it smaller.";
    super::matters(history, bytes, 4 * MIB)
        .then(|| Finding::new(Cause::Plateau, bytes, evidence, advice))
}
