//! Size classes, with a bitmap that finds the next one in use in constant time.

use super::Id;

const STEPS_LOG: u32 = 4;
const SMALLEST_LOG: u32 = 8;
const LARGEST_LOG: u32 = 48;
pub const COUNT: usize = ((LARGEST_LOG - SMALLEST_LOG) as usize) << STEPS_LOG;

/// The class of a length. It never falls as the length rises; 16 classes span each doubling.
pub fn class(len: usize) -> usize {
    let len = (len as u64).clamp(1 << SMALLEST_LOG, (1 << LARGEST_LOG) - 1);
    let log = len.ilog2();
    let step = (len >> (log - STEPS_LOG)) as usize & ((1 << STEPS_LOG) - 1);
    ((log - SMALLEST_LOG) as usize) << STEPS_LOG | step
}

/// The first extent of each class.
pub struct Bins {
    heads: [Option<Id>; COUNT],
    in_use: [u64; COUNT / 64],
}

impl Bins {
    pub const EMPTY: Self = Self { heads: [None; COUNT], in_use: [0; COUNT / 64] };

    pub fn head(&self, class: usize) -> Option<Id> {
        self.heads[class]
    }

    pub fn set_head(&mut self, class: usize, head: Option<Id>) {
        self.heads[class] = head;
        let word = &mut self.in_use[class / 64];
        *word = *word & !(1 << (class % 64)) | u64::from(head.is_some()) << (class % 64);
    }

    /// The lowest class in use from `class` on.
    pub fn first_from(&self, class: usize) -> Option<usize> {
        let mut mask = u64::MAX << (class % 64);
        (class / 64..self.in_use.len()).find_map(|word| {
            let bits = self.in_use[word] & std::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// The highest class in use below `class`.
    pub fn last_below(&self, class: usize) -> Option<usize> {
        let class = class.checked_sub(1)?;
        let mut mask = u64::MAX >> (63 - class % 64);
        (0..=class / 64).rev().find_map(|word| {
            let bits = self.in_use[word] & std::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| word * 64 + bits.ilog2() as usize)
        })
    }
}
