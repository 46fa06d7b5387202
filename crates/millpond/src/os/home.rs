//! Where in the address space the allocator lives.
//!
//! Nothing is reserved, so `ulimit -v`, strict overcommit and `mlockall` see only what is in use.
//! The home starts halfway up the address space, which the kernel never picks by itself: programs
//! and `brk` lie at two thirds, and mappings grow down from the top or up from a third at most.

use super::GIB;
use crate::placement::{Offset, Span};

#[derive(Clone, Copy)]
pub struct Home {
    pub small: Span,
    pub large: Span,
}

impl Home {
    pub const MAX_SMALL: usize = 1024 * GIB;
    pub const MAX_LARGE: usize = 4096 * GIB;

    pub fn choose() -> Self {
        // SAFETY: `getauxval` has no preconditions. The entry points into the main thread's stack.
        let stack = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
        let mut random = [0; size_of::<usize>()];
        // Without entropy the home is merely predictable.
        let _ = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::NONBLOCK);
        Self::within(stack.next_power_of_two(), usize::from_ne_bytes(random))
    }

    fn within(space: usize, random: usize) -> Self {
        let start = Offset(space / 2 + random % (space / 128)).down(GIB / 4);
        let small = Span::at(start, Self::MAX_SMALL.min(space / 32));
        Self { small, large: Span::at(small.end, Self::MAX_LARGE.min(space / 8)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_home_ends_below_the_program_in_every_address_space() {
        for bits in [39, 42, 47, 48] {
            let space = 1usize << bits;
            let home = Home::within(space, usize::MAX);
            assert!(home.small.start.0 >= space / 2 && home.large.end.0 < space / 3 * 2);
            assert!(home.large.len() >= 64 * GIB);
        }
    }
}
