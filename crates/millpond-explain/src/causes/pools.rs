//! `backlog`, and `growth` inside a device pool. A pool's own figures tell the two apart, where its
//! allocations from the driver look alike.

use millpond_record::{Pool, PoolFigures};

use super::{MIB, growth};
use crate::finding::{Cause, Finding, Place};
use crate::history::History;
use crate::words::size;

pub fn is_inside_one(place: &Place) -> bool {
    place.inside.iter().any(|frame| frame.function.contains("millpond::pool::"))
}

pub fn find(history: &History) -> Vec<Finding> {
    let pools = history.pools_at_their_peaks();
    let findings =
        pools.iter().flat_map(|pool| [backlog(history, &pool.name), kept(history, &pool.name)]);
    let mut place = None;
    // Known only where the device's memory is the host's.
    let mut place = || place.get_or_insert_with(|| history.largest_place(is_inside_one)).clone();
    findings.flatten().map(|finding| Finding { place: place(), ..finding }).collect()
}

fn course<'a>(history: &'a History, name: &'a str) -> impl Iterator<Item = (u64, &'a Pool)> {
    history.moments.iter().filter_map(move |moment| {
        Some((moment.ms, moment.pools.iter().find(|pool| pool.name == name)?))
    })
}

fn backlog(history: &History, name: &str) -> Option<Finding> {
    let worst = course(history, name)
        .map(|(_, pool)| pool.figures)
        .max_by_key(|figures| figures.backlog)?;
    let PoolFigures { backlog, reserved, live, .. } = worst;
    let evidence = format!(
        "Freed buffers of the pool on {name} were waiting for queued work, beside {} of live ones.",
        size(live)
    );
    let advice = "This is no leak: the program enqueues faster than the device works. Put each \
                  iteration in a step, use one in-order queue, or lower the pool's budget.";
    (backlog >= (32 * MIB).max(reserved / 4))
        .then(|| Finding::new(Cause::Backlog, backlog, evidence, advice))
}

fn kept(history: &History, name: &str) -> Option<Finding> {
    let curve = Vec::from_iter(course(history, name).map(|(ms, pool)| (ms, pool.figures.live)));
    let (_, early) = course(history, name).nth(curve.len() / 3)?;
    let (_, late) = course(history, name).max_by_key(|(_, pool)| pool.figures.live)?;
    let rise = |&(label, bytes): &(&String, &u64)| {
        bytes.saturating_sub(early.labels.get(label).copied().unwrap_or(0))
    };
    let which = match late.labels.iter().max_by_key(rise) {
        Some((label, _)) if !label.is_empty() => format!("Those labelled \"{label}\" rose most."),
        _ => "Label them with `allocate_as` to learn which.".into(),
    };
    let advice =
        format!("Buffers of the pool on {name} are never dropped, and this is no backlog. {which}");
    let PoolFigures { budget, live, .. } = late.figures;
    growth::growing_towards(budget, live, history.trend(&curve), advice)
}
