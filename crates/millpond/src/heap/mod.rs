//! The host allocator: one heap for the process, of mimalloc's small objects and our large blocks.

mod allocator;
mod bounds;
mod fork;
mod gate;
mod keeper;
mod large;
mod ledger;
mod process;
mod round;
mod route;
mod small;
mod tracer;

pub use allocator::Allocator;

use crate::os::Linux;

static HEAP: large::Heap<Linux> = large::Heap::new(Linux::new());

/// The heap's figures, in bytes. This is also `struct millpond_stats` of `millpond.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct Stats {
    /// What counts toward the limit: `large` plus `small`.
    pub live: usize,
    /// The most that `live` has been.
    pub peak_live: usize,
    /// Live blocks of 64 KiB and more, in whole pages, whether written or not.
    pub large: usize,
    /// The pages that hold smaller objects, with the free space in them.
    pub small: usize,
    /// Freed large blocks that are kept for reuse.
    pub cached: usize,
    /// All that was ever served from the cache, or kept by `realloc` without copying.
    pub reused: usize,
    /// The part of `reused` that was moved to other addresses.
    pub moved: usize,
    /// All that was ever returned to the system.
    pub released: usize,
    /// The limit, or zero for none.
    pub limit: usize,
}

pub fn stats() -> Stats {
    let large::Totals { live: large, cached, reused, moved, released } = HEAP.totals();
    let small = HEAP.ledger.small();
    Stats {
        live: large + small,
        peak_live: HEAP.ledger.peak().max(large + small),
        large,
        small,
        cached,
        reused,
        moved,
        released: released + small::released(),
        limit: HEAP.ledger.limit().unwrap_or(0),
    }
}

/// Returns how many bytes went back to the system.
pub fn trim() -> usize {
    let released = || HEAP.totals().released + small::released();
    let before = released();
    small::collect();
    HEAP.trim();
    released() - before
}

/// What `millpond-malloc` and the command build on. It may change in any release.
pub mod raw {
    pub use super::gate::{
        MALLOC_ALIGN, allocate as allocate_or, allocate_aligned as allocate_aligned_or,
    };
    pub use super::large::Request;
    pub use super::process::{
        Caller, begin_exit, configure, is_known, keep_all_pages, start, without_keeper,
    };
    pub use super::round::reread_limits;
    pub use super::route::*;
    pub use super::{stats, trim};
    pub use crate::os::process::{
        abort, errno, keeping_errno, page_size, peak_resident, say, set_errno,
    };
    pub use crate::os::{Limits, MADV_COLLAPSE};
}
