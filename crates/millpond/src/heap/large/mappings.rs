//! Keeps the process away from `vm.max_map_count`. Moved frames do not merge with their new
//! neighbours, so each move can add mappings, and so can each hole.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU8};

use crate::os::{MappingCount, Os};

/// A call can split one mapping in three and cut another.
const MOST_PER_CALL: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mappings {
    Plenty,
    /// Half are used: no more moves. Unmapping goes on, and wins mappings back.
    Short,
    /// Seven eighths are used: nothing that could add one.
    Exhausted,
}

pub struct MappingBudget {
    /// Counting reads a line per mapping, so it is put off for as many calls as are surely safe.
    calls_until_count: AtomicIsize,
    supply: AtomicU8,
}

impl MappingBudget {
    pub const fn new() -> Self {
        Self { calls_until_count: AtomicIsize::new(0), supply: AtomicU8::new(0) }
    }

    pub fn spend(&self) {
        self.calls_until_count.fetch_sub(1, Relaxed);
    }

    pub fn supply(&self, os: &impl Os) -> Mappings {
        if self.calls_until_count.load(Relaxed) <= 0 {
            let (supply, calls) = os.mappings().map_or((Mappings::Short, 64), judge);
            self.supply.store(supply as u8, Relaxed);
            self.calls_until_count.store(calls as isize, Relaxed);
        }
        match self.supply.load(Relaxed) {
            0 => Mappings::Plenty,
            1 => Mappings::Short,
            _ => {
                // Nothing is spent in this state, and it must still be left some day.
                self.spend();
                Mappings::Exhausted
            }
        }
    }
}

fn judge(MappingCount { used, limit }: MappingCount) -> (Mappings, usize) {
    let (short, exhausted) = (limit / 2, limit / 8 * 7);
    let calls_until = |level: usize| ((level - used) / MOST_PER_CALL).max(limit / 64);
    if used < short {
        (Mappings::Plenty, calls_until(short + limit / 8))
    } else if used < exhausted {
        (Mappings::Short, calls_until(exhausted))
    } else {
        (Mappings::Exhausted, limit)
    }
}
