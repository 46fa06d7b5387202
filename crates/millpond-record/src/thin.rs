//! Makes a long history short.

use std::collections::BTreeMap;

use crate::Moment;

/// Cuts the run into `spans` of equal length, and keeps the lowest and the highest moment of each,
/// with the run's first and last. A peak and a floor then survive any number of rounds.
pub fn thin(moments: Vec<Moment>, spans: u64) -> Vec<Moment> {
    let Some(last) = moments.last() else { return moments };
    let span_ms = last.ms / spans + 1;
    let mut kept = vec![0, last.ms];
    for span in moments.chunk_by(|a, b| a.ms / span_ms == b.ms / span_ms) {
        let lowest = span.iter().min_by_key(|moment| moment.split.live);
        let highest = span.iter().max_by_key(|moment| moment.split.resident());
        kept.extend(lowest.into_iter().chain(highest).map(|moment| moment.ms));
    }
    kept[0] = moments[0].ms;
    kept.sort_unstable();

    // A moment lists only changes, so those of a dropped one pass to the next.
    let mut changes = BTreeMap::new();
    let keep = |mut moment: Moment| {
        changes.extend(moment.rows.drain(..).map(|row| (row.site, row)));
        kept.binary_search(&moment.ms).ok()?;
        moment.rows = std::mem::take(&mut changes).into_values().collect();
        Some(moment)
    };
    moments.into_iter().filter_map(keep).collect()
}
