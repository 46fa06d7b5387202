//! Keeps the pool near its peak of live bytes, long before the budget forces it to.
//!
//! Memory of the wrong size is given up before more is taken. If the very size that was given up is
//! asked for again by the next step, the shapes are fixed and do need both, and the ceiling rises.

use std::collections::VecDeque;

use super::timeline::Tick;

/// Small pools are not worth a wait.
pub const SLACK: usize = 1 << 20;
/// Without steps, this many frees stand for one.
const TICKS_PER_STEP: u64 = 256;
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Frugality {
    learned: usize,
    /// What evicted slabs were last asked for, and when that was freed.
    given_up: VecDeque<(usize, Tick)>,
    /// When the previous step began, and this one.
    step_starts: [Option<Tick>; 2],
}

impl Frugality {
    pub fn begin_step(&mut self, now: Tick) {
        self.step_starts = [self.step_starts[1].or(Some(now)), Some(now)];
    }

    /// What has been freed since then is likely to be wanted again.
    pub fn horizon(&self, now: Tick) -> Tick {
        self.step_starts[0].unwrap_or(Tick(now.0.saturating_sub(TICKS_PER_STEP)))
    }

    pub fn ceiling(&self, peak_live: usize, headroom: f64) -> usize {
        let lean = (peak_live as f64 * (1.0 + headroom)) as usize;
        lean.saturating_add(SLACK).max(self.learned.min(peak_live.saturating_mul(2)))
    }

    pub fn note_given_up(&mut self, request: usize, freed: Tick) {
        if self.given_up.len() == MAX_REMEMBERED {
            self.given_up.pop_front();
        }
        self.given_up.push_back((request, freed));
    }

    /// `total` is what the pool would hold with this request served afresh.
    pub fn learn_from(&mut self, request: usize, total: usize, now: Tick) {
        let horizon = self.horizon(now);
        let regret =
            self.given_up.iter().position(|&(len, freed)| len == request && freed >= horizon);
        if let Some(index) = regret {
            self.given_up.remove(index);
            self.learned = self.learned.max(total);
        }
    }
}
