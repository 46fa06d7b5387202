//! A thread's last native stack. The next one mostly shares its outer frames, and checking a
//! return address where it lay is far cheaper than finding it again.

use std::cell::Cell;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::unwind::{self, Step};
use crate::tables::mix;

const MAX_FRAMES: usize = 64;

/// It starts as zeros.
pub struct Trail {
    /// Outermost first, each with the hash of all up to it.
    steps: [Cell<(Step, u64)>; MAX_FRAMES],
    len: Cell<usize>,
    /// Where the walk was to end.
    end: Cell<usize>,
    /// It was not cut short.
    is_whole: Cell<bool>,
}

impl Trail {
    /// Follows the stack up to a frame within `end`, and returns its hash.
    #[inline(always)]
    pub fn follow(&self, end: Range<usize>) -> u64 {
        let is_comparable = self.is_whole.get() && self.end.get() == end.start;
        let (mut shared, readable) =
            (if is_comparable { self.len.get() } else { 0 }, unwind::readable());
        let (mut new, mut joined) = (ArrayVec::<Step, MAX_FRAMES>::new(), false);
        unwind::walk(|step| {
            while shared > 0 && self.step(shared - 1).slot < step.slot {
                shared -= 1;
            }
            if shared > 0 && self.step(shared - 1) == step && shared + new.len() <= MAX_FRAMES {
                // Outward, so that no word is read that the walk would not come to.
                match (0..shared - 1).rfind(|&index| !self.step(index).is_still_there(&readable)) {
                    Some(changed) => shared = changed,
                    None => joined = true,
                }
            }
            !joined && new.try_push(step).is_ok() && !end.contains(&step.address)
        });
        let shared = if joined { shared } else { 0 };
        let mut hash = shared.checked_sub(1).map_or(1, |last| self.steps[last].get().1);
        for (place, &step) in self.steps[shared..].iter().zip(new.iter().rev()) {
            hash = mix(hash, step.address as u64);
            place.set((step, hash));
        }
        self.len.set(shared + new.len());
        self.end.set(end.start);
        self.is_whole.set(!new.is_full());
        hash
    }

    #[inline(always)]
    fn step(&self, index: usize) -> Step {
        self.steps[index % MAX_FRAMES].get().0
    }

    /// Innermost first, without the one within `end`.
    pub fn frames(&self, end: Range<usize>) -> ArrayVec<u64, MAX_FRAMES> {
        let addresses = (0..self.len.get()).rev().map(|index| self.step(index).address);
        addresses
            .take_while(|address| !end.contains(address))
            .map(|address| address as u64)
            .collect()
    }
}
