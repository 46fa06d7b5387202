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
    } else if is_large(usual) && (is_brief || piles_up(&live, highest)) {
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

/// Passes that follow one another closely are not brief. Each climbs step by step and is dropped at once,
/// which tells them from a loop's ups and downs.
fn piles_up(live: &[(u64, u64)], highest: u64) -> bool {
    let changes = |from: usize, to: usize| {
        live.windows(2)
            .filter(|pair| pair[to].1.saturating_sub(pair[from].1) > highest / 256)
            .count()
    };
    let extremes = live.iter().filter(|point| point.1 < highest / 2 || point.1 > highest / 4 * 3);
    let is_high = Vec::from_iter(extremes.map(|point| point.1 >= highest / 2));
    let climbs = is_high.windows(2).filter(|pair| !pair[0] && pair[1]).count();
    climbs >= 2 && changes(0, 1) >= 3 * changes(1, 0).max(climbs)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twenty seconds of a function from seconds to a share of 1 GiB.
    fn is_a_pile(share: impl Fn(f64) -> f64) -> bool {
        let point = |ms| (ms, (share(ms as f64 / 1000.0) * 1024.0) as u64 * MIB);
        let live = Vec::from_iter((0..20_000).step_by(100).map(point));
        piles_up(&live, quantile(&live, 1.0))
    }

    #[test]
    fn only_passes_that_climb_and_drop_pile_up() {
        for seconds in [1.0, 2.5, 10.0] {
            assert!(is_a_pile(|t| 0.15 + (t / seconds).fract()));
        }
        assert!(!is_a_pile(|t| t), "a leak");
        assert!(!is_a_pile(|t| t.min(19.0) % 19.0), "a leak, freed at the end");
        assert!(!is_a_pile(|t| 3.0 + t.fract()), "garbage beside a large heap");
        assert!(!is_a_pile(|t| (t % 4.0 - 2.0).abs()), "forward and backward passes");
        assert!(!is_a_pile(|t| (t % 4.0 / 2.0).floor()), "work and rest");
        assert!(!is_a_pile(|t| (t * t * 977.0).fract()), "steps faster than the samples");
    }
}
