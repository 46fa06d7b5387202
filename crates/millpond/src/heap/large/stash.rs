//! A few blocks just freed on each core, for the next request of their size on that core.
//!
//! Blocks this small are filled in a few microseconds, so the heap's one lock would be the
//! bottleneck of a threaded loop. Nobody ever waits here: a busy shelf is passed over, which also
//! makes a shelf that was locked at `fork` harmless.

use arrayvec::ArrayVec;
use try_lock::TryLock;

use super::blocks::Block;
use super::request::Shape;
use crate::os::{KIB, Os};

const SHELVES: usize = 16;
const SLOTS: usize = 8;
const LARGEST: usize = 576 * KIB;
const SHELF_BYTES: usize = 2 * LARGEST;

struct Shelf {
    /// The oldest first.
    blocks: ArrayVec<Block, SLOTS>,
    bytes: usize,
    reused: usize,
}

#[repr(align(128))]
struct OwnCacheLines(TryLock<Shelf>);

pub struct Stash([OwnCacheLines; SHELVES]);

impl Stash {
    pub const fn new() -> Self {
        const EMPTY: Shelf = Shelf { blocks: ArrayVec::new_const(), bytes: 0, reused: 0 };
        Self([const { OwnCacheLines(TryLock::new(EMPTY)) }; SHELVES])
    }

    pub fn take(&self, os: &impl Os, shape: Shape) -> Option<Block> {
        if shape.len > LARGEST || shape.align > os.page_size() {
            return None;
        }
        let mut shelf = self.0[os.core() % SHELVES].0.try_lock()?;
        let close_enough = shape.len..=shape.len + shape.len / 8;
        let slot =
            shelf.blocks.iter().rposition(|block| close_enough.contains(&block.span.len()))?;
        let block = shelf.blocks.remove(slot);
        shelf.bytes -= block.span.len();
        shelf.reused += block.span.len();
        Some(block)
    }

    /// Keeps `block` if it can. What it does not keep, or no longer keeps, goes to `retire`.
    pub fn put(&self, os: &impl Os, block: Block, retire: impl Fn(Block)) {
        let shelf = (block.span.len() <= LARGEST).then(|| self.0[os.core() % SHELVES].0.try_lock());
        let Some(mut shelf) = shelf.flatten() else { return retire(block) };
        let mut evicted = ArrayVec::<Block, SLOTS>::new();
        shelf.bytes += block.span.len();
        while shelf.blocks.is_full() || shelf.bytes > SHELF_BYTES {
            let oldest = shelf.blocks.remove(0);
            shelf.bytes -= oldest.span.len();
            evicted.push(oldest);
        }
        shelf.blocks.push(block);
        drop(shelf);
        evicted.into_iter().for_each(retire);
    }

    pub fn empty(&self, retire: impl Fn(Block)) {
        for shelf in &self.0 {
            let Some(mut shelf) = shelf.0.try_lock() else { continue };
            let blocks = shelf.blocks.take();
            shelf.bytes = 0;
            drop(shelf);
            blocks.into_iter().for_each(&retire);
        }
    }

    /// The bytes held now, and the bytes ever handed out again.
    pub fn totals(&self) -> (usize, usize) {
        let shelves = self.0.iter().filter_map(|shelf| shelf.0.try_lock());
        shelves.fold((0, 0), |(bytes, reused), shelf| (bytes + shelf.bytes, reused + shelf.reused))
    }
}
