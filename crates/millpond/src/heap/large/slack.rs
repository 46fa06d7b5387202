//! How much of the cache may remain while the heap grows.
//!
//! Whole idle frames are moved or returned, so what remains is gaps in frames that are partly
//! live. Dropping a gap splits a huge page, and some gaps are simply what best fit needs: dropped,
//! they are faulted in again at once. So each time that growth presses the gaps down to the slack,
//! the slack gives a little, until it fits the program.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::{FRAME, MIB};

pub const LEAST: usize = 4 * MIB;
const LIVE_PER_SLACK: usize = 64;

pub struct Slack {
    learned: AtomicUsize,
}

impl Slack {
    pub const fn new() -> Self {
        Self { learned: AtomicUsize::new(0) }
    }

    pub fn bytes(&self, resident_live: usize) -> usize {
        LEAST + resident_live / LIVE_PER_SLACK + self.learned.load(Relaxed)
    }

    pub fn give_way(&self, dropped: usize) {
        self.learned.fetch_add((dropped / 2).min(FRAME), Relaxed);
    }

    pub fn forget(&self) {
        self.learned.store(0, Relaxed);
    }
}
