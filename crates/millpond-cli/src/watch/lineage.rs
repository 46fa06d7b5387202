//! The recording's list of processes. One that lives between two moments is not in it.

use std::collections::HashMap;

use millpond_record::Process;
use millpond_report::explain::words::shortened;

use super::kernel::{self, Stat};

const LONGEST_COMMAND: usize = 120;
/// Past this many only large ones are listed, and past twice as many none.
const MANY: usize = 2048;
const LARGE: u64 = 32 << 20;

#[derive(Default)]
pub struct Lineage {
    /// By id, each with its start and its name as the kernel has them.
    living: HashMap<u32, (Process, u64, String)>,
    count: usize,
}

impl Lineage {
    /// Takes each process's id, state and anonymous peak, and returns the records that have changed.
    pub fn update(&mut self, mut all: Vec<(u32, &Stat, u64)>, ms: u64) -> Vec<Process> {
        let (mut before, mut changed) = (std::mem::take(&mut self.living), Vec::new());
        all.sort_by_key(|&(id, stat, _)| (stat.started, id));
        for (id, stat, peak) in all {
            let is_same = before.get(&id).is_some_and(|known| known.1 == stat.started);
            let (mut process, _, name) = match is_same.then(|| before.remove(&id)).flatten() {
                Some(known) => known,
                None if self.count >= if peak < LARGE { MANY } else { 2 * MANY } => continue,
                None => {
                    let parent = self.living.get(&stat.parent).map(|parent| parent.0.index);
                    let index = self.count as u32;
                    self.count += 1;
                    (
                        Process { index, parent, id, began_ms: ms, ..Process::default() },
                        0,
                        String::new(),
                    )
                }
            };
            if !is_same || name != stat.name || peak > process.peak + process.peak / 128 {
                if let Ok(words) = kernel::command_of(id) {
                    process.command = shortened(&words.join(" "), LONGEST_COMMAND);
                }
                process.peak = process.peak.max(peak);
                changed.push(process.clone());
            }
            self.living.insert(id, (process, stat.started, stat.name.clone()));
        }
        changed.extend(
            before.into_values().map(|(process, ..)| Process { ended_ms: Some(ms), ..process }),
        );
        changed
    }

    pub fn index_of(&self, id: u32) -> Option<u32> {
        self.living.get(&id).map(|(process, ..)| process.index)
    }
}
