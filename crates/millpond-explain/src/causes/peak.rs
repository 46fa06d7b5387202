//! `peak`: a spike of live memory that sets the high-water mark.

use millpond_record::{Ending, Mode, Split};

use super::{MIB, NO_ALLOCATOR_HELPS};
use crate::finding::{Cause, Finding};
use crate::history::{Group, History, quantile};
use crate::words::{millis, size};

/// A spike lasts less than this share of the run.
const BRIEF_SHARE: f64 = 0.35;
/// A short script may be little else than its spike.
const BRIEF_MS: u64 = 3000;

pub fn find(history: &History, kept: &[Finding]) -> Option<Finding> {
    let outside = history.run.mode() == Mode::Outside;
    let live = history.curve(|split: &Split| match outside {
        true => split.anonymous(),
        false => (split.live + split.mappings).saturating_sub(split.copied),
    });
    let top = (0..live.len()).max_by_key(|&index| live[index].1)?;
    let (ms, highest) = live[top];
    let is_high = |level: u64| move |point: &&(u64, u64)| point.1 > level.midpoint(highest);
    let time_above = |level| -> u64 {
        let high = live.windows(2).filter(|pair| is_high(level)(&&pair[1]));
        high.map(|pair| pair[1].0 - pair[0].0).sum()
    };

    let after = live[top..].iter().map(|point| point.1).min()?;
    let usual = quantile(&live, 0.5);
    let once = |level| {
        let crossings = live.chunk_by(|a, b| is_high(level)(&a) == is_high(level)(&b));
        crossings.count() <= 3 && time_above(level) <= BRIEF_MS
    };
    let is_large = |level: u64| highest - level >= (32 * MIB).max(highest / 4);
    let is_brief = time_above(usual) as f64 <= history.duration_ms() as f64 * BRIEF_SHARE / 2.0
        || time_above(quantile(&live, 0.25)) as f64 <= history.duration_ms() as f64 * BRIEF_SHARE;
    let killed = history.run.ending() == Ending::OutOfMemory;
    let before = quantile(&live, 0.0).min(live[0].1);
    let level = if is_large(after) && once(after) {
        after
    } else if is_large(usual) && is_brief {
        usual
    } else if (killed || history.duration_ms() < BRIEF_MS && once(before))
        && is_large(before)
        && kept.is_empty()
    {
        before
    } else {
        return None;
    };

    let excess = |group: &Group| {
        let at_top = group.at(top).resident;
        if at_top < (highest - level) / 64 || group.is_import {
            return 0;
        }
        let curve = history.curve_of(group, |at| at.resident);
        let later = curve[top..].iter().map(|point| point.1).min().unwrap_or(0);
        at_top.saturating_sub(if level == before { 0 } else { later.min(quantile(&curve, 0.5)) })
    };
    let mut shares: Vec<_> = history.owners().map(|group| (excess(group), group)).collect();
    shares.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
    let bytes = match outside {
        true => highest - level,
        false => {
            shares.iter().map(|share| share.0).fold(0, u64::saturating_add).min(highest - level)
        }
    };
    let place = shares.first().map(|(_, group)| history.place(group, |most| most.resident));
    let place = place.unwrap_or_default();
    let is_kept = kept.iter().any(|other| other.place.stack.first() == place.stack.first());
    if bytes < 32 * MIB || is_kept && after > level.midpoint(highest) {
        return None;
    }

    let mut evidence = format!(
        "Memory in use reached {} at {}, against {} otherwise, and was that high for up to {}.",
        size(highest),
        millis(ms),
        size(level),
        millis(time_above(level).max(100))
    );
    if let Some((share, _)) = shares.first() {
        evidence += &format!(" This line held {} of the spike.", size((*share).min(bytes)));
    }
    let cure = match super::is_runtime_heap(&place) {
        true => super::ASK_THE_RUNTIME,
        false => "Work in pieces or in place, so that these temporaries never exist all at once.",
    };
    let advice = format!("{cure} {NO_ALLOCATOR_HELPS}");
    let estimated = history.is_sampled();
    Some(Finding { place, estimated, ..Finding::new(Cause::Peak, bytes, evidence, advice) })
}
