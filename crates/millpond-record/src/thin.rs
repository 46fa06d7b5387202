//! Makes a long history short.

use std::collections::BTreeMap;

use crate::Moment;

/// Cuts the run into `spans` of equal length, and gives the indices of the lowest and the highest
/// moment of each, and of the run's first and last, in order.
pub fn extremes(moments: &[Moment], spans: u64) -> Vec<usize> {
    let Some(last) = moments.last() else { return Vec::new() };
    let span_ms = last.ms / spans + 1;
    let (mut kept, mut start) = (vec![0, moments.len() - 1], 0);
    for span in moments.chunk_by(|a, b| a.ms / span_ms == b.ms / span_ms) {
        let span = start..start + span.len();
        start = span.end;
        kept.extend(span.clone().min_by_key(|&at| moments[at].split.live));
        kept.extend(span.max_by_key(|&at| moments[at].split.resident()));
    }
    kept.sort_unstable();
    kept
}

/// Keeps the [`extremes`]. A peak and a floor then survive any number of rounds.
pub fn thin(moments: Vec<Moment>, spans: u64) -> Vec<Moment> {
    let (kept, mut layout) = (extremes(&moments, spans), None);
    // A moment lists only changes, so those of a dropped one pass to the next.
    let mut changes = BTreeMap::new();
    let keep = |(index, mut moment): (usize, Moment)| {
        changes.extend(moment.rows.drain(..).map(|row| (row.site, row)));
        layout = moment.layout.take().or(layout.take());
        kept.binary_search(&index).ok()?;
        moment.layout = layout.take();
        moment.rows = std::mem::take(&mut changes).into_values().collect();
        Some(moment)
    };
    moments.into_iter().enumerate().filter_map(keep).collect()
}
