//! The large heap on the fake system.

mod degraded;
mod promises;
mod random;

use std::time::Duration;

use super::*;
use crate::os::fake::{Fake, Machine, ZONE};
use crate::os::{FRAME, KIB};
use crate::placement::Span;

/// What the gaps between the blocks of [`Program::churn`] may add up to.
const SLACK: usize = 24 * MIB;
const SLOW_FAULT: Duration = Duration::from_millis(5);

/// A program that fills its blocks, and checks them and the heap as it goes.
struct Program {
    heap: Box<Heap<Fake>>,
    live: Vec<Live>,
    made: u64,
    random: u64,
    peak: usize,
}

#[derive(Clone, Copy)]
struct Live {
    start: Offset,
    request: Request,
    mark: u64,
}

impl Live {
    fn bytes(self) -> Span {
        Span::at(self.start, self.request.size)
    }
}

fn plain(size: usize) -> Request {
    Request { size, align: 16, zeroed: false }
}

impl Program {
    fn on(machine: Machine) -> Self {
        Self {
            heap: Box::new(Heap::new(Fake::new(machine))),
            live: Vec::new(),
            made: 0,
            random: 1,
            peak: 0,
        }
    }

    fn os(&self) -> &Fake {
        &self.heap.os
    }

    fn allocate(&mut self, request: Request) -> Result<(), Refusal> {
        let start = self.heap.allocate(request)?;
        if request.zeroed {
            assert!(self.os().read(Span::at(start, request.size)).iter().all(|&page| page == 0));
        }
        self.fill(start, request);
        Ok(())
    }

    fn free(&mut self, index: usize) {
        let block = self.live.remove(index);
        self.verify(block, block.request.size);
        self.heap.free(block.start).unwrap();
    }

    fn free_all(&mut self) {
        (0..self.live.len()).rev().for_each(|index| self.free(index));
    }

    fn resize(&mut self, index: usize, size: usize) -> Result<(), Refusal> {
        let old = self.live[index];
        let request = Request { size, zeroed: false, ..old.request };
        let start = self.heap.resize(old.start, request).unwrap()?;
        // A copy to another stagger may cover one page fewer.
        self.verify(Live { start, ..old }, size.min(old.request.size).saturating_sub(4 * KIB));
        self.live.remove(index);
        self.fill(start, request);
        Ok(())
    }

    /// Replaces blocks at random, with each doubling of the size equally likely.
    fn churn(&mut self, slots: usize, steps: usize, mut after_each: impl FnMut(&Self)) {
        for _ in 0..steps {
            if self.live.len() == slots {
                let index = self.draw() % slots;
                self.free(index);
            }
            let size = (128 * KIB + self.draw() % (128 * KIB)) << (self.draw() % 7);
            self.allocate(plain(size)).unwrap();
            after_each(self);
        }
    }

    fn draw(&mut self) -> usize {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.random >> 33) as usize
    }

    fn fill(&mut self, start: Offset, request: Request) {
        assert_eq!(start.0 % request.align, 0);
        assert!(self.heap.usable_size(start).unwrap() >= request.size);
        self.made += 1;
        let block = Live { start, request, mark: self.made << 32 };
        self.os().write(block.bytes(), |page| block.mark + page as u64);
        self.live.push(block);
        self.peak = self.peak.max(self.live.iter().map(|block| block.request.size).sum());
    }

    fn verify(&self, block: Live, len: usize) {
        let pages = self.os().read(Span::at(block.start, len));
        assert!(pages.iter().copied().eq((block.mark..).take(pages.len())), "a live block changed");
    }

    /// The extents agree with the system, the ledger and the live blocks.
    fn check(&self) {
        let extents = self.heap.lock().extents.checked();
        for extent in &extents {
            match extent.kind {
                Some(Kind::Vacant) => {
                    assert_eq!(extent.span, extent.span.inner(FRAME));
                    assert_eq!(self.os().mapped(extent.span), 0);
                }
                Some(Kind::Hollow) => {
                    assert!(self.os().read(extent.span).iter().all(|&page| page == 0))
                }
                Some(Kind::Warm) => {
                    assert_eq!(
                        self.os().mapped(extent.span.outer(FRAME)),
                        extent.span.outer(FRAME).len()
                    );
                }
                None => {}
            }
        }
        let mut live = 0;
        for block in &self.live {
            let Block { id, span, .. } = self.heap.blocks.get(ZONE, block.start).unwrap();
            assert!(span.contains(block.bytes()));
            assert!(extents.contains(&crate::placement::Extent { id, span, kind: None }));
            live += span.len();
        }
        assert_eq!(self.heap.totals().live, live);
    }
}
