//! From what was asked for to the pages that hold it.

use crate::os::{FRAME, Home, KIB};
use crate::placement::{Offset, Span};

/// No block is smaller, so no two start within this distance.
pub const SMALLEST: usize = 64 * KIB;

const CACHE_LINE: usize = 64;
/// Vector loops may read a little past the end, and the next frame may be unmapped.
pub const OVERREAD: usize = 64;
/// Starts are spread over this many bytes, which is one way of a first-level cache.
const STAGGER: usize = 4 * KIB;
const LENGTHS_PER_DOUBLING: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub size: usize,
    /// A power of two.
    pub align: usize,
    pub zeroed: bool,
}

/// A request in whole pages.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub len: usize,
    pub align: usize,
    pub zeroed: bool,
}

impl Shape {
    /// `None` if no address space could hold it.
    pub fn of(request: Request, page: usize) -> Option<Self> {
        if request.size.max(request.align) > Home::MAX_LARGE {
            return None;
        }
        let mut size = request.size.max(SMALLEST);
        if size < 2 * FRAME {
            // A tensor that grows a little on each step would otherwise never fit its own last
            // hole, and holes this small cannot be moved.
            size = size.next_multiple_of((1 << size.ilog2()) / LENGTHS_PER_DOUBLING);
        }
        // The length does not depend on the stagger, so equal requests fit each other's holes.
        let margin = match request.align {
            align if align > page => 0,
            align if align >= STAGGER => OVERREAD,
            _ => (size / 64).min(STAGGER),
        };
        let len = (size + margin).next_multiple_of(page);
        Some(Self { len, align: request.align.max(page), zeroed: request.zeroed })
    }
}

impl Request {
    /// Where the block starts in its span. Arrays that all began at one page offset would fight
    /// over the same cache sets when they are walked together.
    pub fn start_in(self, span: Span) -> Offset {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let room = (span.len() - self.size.max(SMALLEST)).saturating_sub(OVERREAD);
        let scatter = (span.start.0 as u64 / STAGGER as u64).wrapping_mul(GOLDEN_RATIO) >> 32;
        let stagger = (scatter as usize * (room + 1).min(STAGGER)) >> 32;
        (span.start + stagger).down(self.align.max(CACHE_LINE))
    }
}
