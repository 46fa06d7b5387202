//! The figures that device pools report.

use std::collections::BTreeMap;

use millpond_record::wire::POOL_FIGURES;
use millpond_record::{Pool, PoolFigures};

const MAX_IN_A_PROCESS: usize = 256;
const MAX_RECORDED: usize = 8;
/// A budget may be as good as none, and sums must still fit in a recording.
const MAX_FIGURE: u64 = 1 << 56;

/// One process's, by id.
#[derive(Default)]
pub struct Pools(BTreeMap<u64, Pool>);

impl Pools {
    pub fn update(&mut self, numbers: &[u64], names: &str) -> Option<()> {
        let (id, numbers) = numbers.split_first()?;
        let (figures, label_bytes) = numbers.split_first_chunk::<POOL_FIGURES>()?;
        let [budget, reserved, live, cached, in_flight, backlog, hits, misses, waits] = *figures;
        let figures =
            PoolFigures { budget, reserved, live, cached, in_flight, backlog, hits, misses, waits };
        self.0.remove(id);
        if figures != PoolFigures::default() && self.0.len() < MAX_IN_A_PROCESS {
            let mut names = names.split('\0').map(String::from);
            let name = names.next()?;
            let labels = names.zip(label_bytes.iter().copied()).collect();
            self.0.insert(*id, Pool { name, figures, labels });
        }
        Some(())
    }
}

/// Adds up pools of one name, and keeps the largest.
pub fn together<'a>(processes: impl Iterator<Item = &'a Pools>) -> Vec<Pool> {
    let add = |sum: u64, more: u64| sum.saturating_add(more).min(MAX_FIGURE);
    let mut by_name = BTreeMap::new();
    for pool in processes.flat_map(|pools| pools.0.values()) {
        let sum = by_name
            .entry(&pool.name)
            .or_insert_with(|| Pool { name: pool.name.clone(), ..Pool::default() });
        sum.figures = sum.figures.combine(pool.figures, add);
        for (label, &bytes) in &pool.labels {
            let total = sum.labels.entry(label.clone()).or_default();
            *total = add(*total, bytes);
        }
    }
    let mut all = Vec::from_iter(by_name.into_values());
    all.sort_by_key(|pool| std::cmp::Reverse(pool.figures.reserved));
    all.truncate(MAX_RECORDED);
    all
}
