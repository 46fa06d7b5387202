//! The largest process's heap, as a picture with time across and addresses up. Addresses that never
//! had memory are left out.

use millpond_explain::History;
use millpond_explain::record::{Cell, Layout};
use millpond_explain::words;
use serde::Serialize;

use crate::printable;

const ROWS: usize = 220;
const COLUMNS: usize = 300;

#[derive(Serialize)]
pub struct Addresses {
    /// Where each row begins.
    rows: Vec<String>,
    columns: Vec<Column>,
    /// When the last column ends.
    until_ms: u64,
    /// The lines whose survivors pin memory.
    pinners: indexmap::IndexSet<String>,
}

#[derive(Serialize)]
struct Column {
    ms: u64,
    /// Percent of each row.
    resident: Vec<u8>,
    live: Vec<u8>,
    /// Rows, each with the index of a pinner.
    pins: std::collections::BTreeMap<usize, usize>,
}

pub fn of(history: &History) -> Option<Addresses> {
    let all = history.recording.moments.iter();
    let mut layouts = Vec::from_iter(all.filter_map(|at| Some((at.ms, at.layout.as_ref()?))));
    let size = |layout: &Layout| (layout.cells.len() as u128) << layout.shift;
    let process = layouts.iter().max_by_key(|(_, layout)| size(layout))?.1.process;
    layouts.retain(|(_, layout)| layout.process == process);
    let stride = layouts.len().div_ceil(COLUMNS);
    let layouts = Vec::from_iter(layouts.into_iter().rev().step_by(stride).rev());

    let shift = layouts.iter().map(|(_, layout)| layout.shift).max()?;
    let cells = layouts.iter().flat_map(|(_, layout)| layout.placed());
    let mut used = Vec::from_iter(cells.map(|(address, _)| address >> shift));
    used.sort_unstable();
    used.dedup();
    let per_row = used.len().div_ceil(ROWS).max(1);
    let rows =
        Vec::from_iter(used.chunks(per_row).map(|cells| format!("{:#x}", cells[0] << shift)));

    let (mut pinners, mut names) = (indexmap::IndexSet::new(), std::collections::HashMap::new());
    let columns = layouts.iter().map(|&(ms, layout)| {
        let share = 0.5f64.powi((shift - layout.shift) as i32) / per_row as f64;
        let (mut sums, mut pins) = (vec![[0.0; 2]; rows.len()], std::collections::BTreeMap::new());
        for (address, &Cell { resident, live, pinned_by, .. }) in layout.placed() {
            let row = used.partition_point(|&cell| cell < address >> shift) / per_row;
            sums[row][0] += f64::from(resident) * share;
            sums[row][1] += f64::from(live) * share;
            if let Some(site) = pinned_by {
                let pinner = names.entry(site).or_insert_with(|| {
                    let place = history.place_of(site as usize);
                    pinners.insert_full(printable(&words::site(place.stack.first(), ""))).0
                });
                pins.insert(row, *pinner);
            }
        }
        let [resident, live] =
            [0, 1].map(|at| sums.iter().map(|sum| sum[at].ceil() as u8).collect());
        Column { ms, resident, live, pins }
    });
    let columns = columns.collect();
    let ended_ms = history.recording.processes.get(process as usize).and_then(|it| it.ended_ms);
    let until_ms = ended_ms.unwrap_or(u64::MAX).min(history.duration_ms());
    Some(Addresses { rows, columns, until_ms, pinners })
}
