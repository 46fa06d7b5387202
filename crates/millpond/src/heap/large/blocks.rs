//! Finds a live block from its pointer, without a lock and without touching the block.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::SMALLEST;
use crate::os::{Home, Sparse};
use crate::placement::{Id, Offset, Span};

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub id: Id,
    pub span: Span,
    /// Some of it had no memory when it was handed out, and may still have none.
    pub fresh: bool,
    /// The program has changed the protection, locks or advice of some of its pages.
    pub altered: bool,
}

const LEAF: usize = 1 << 17;
const LEAVES: usize = 2 * Home::MAX_LARGE / SMALLEST / LEAF;
const FRESH: u64 = 1 << 31;
const ALTERED: u64 = 1 << 30;
/// Spans start on a page, and the pointer lies in its first 4 KiB.
const SPAN_ALIGN: usize = 4096;

/// Two words for each 64 KiB of the zone. The first is zero unless a block starts there, and then
/// holds its id, its flags and the low bits of its pointer. The second is the end of its span.
pub struct Blocks(Sparse<LEAVES, LEAF>);

impl Blocks {
    pub const fn new() -> Self {
        Self(Sparse::new())
    }

    /// Makes sure that [`Self::insert`] will succeed for this pointer.
    pub fn prepare(&self, zone: Span, start: Offset) -> bool {
        self.0.get_or_create(index(zone, start)).is_some()
    }

    pub fn insert(&self, zone: Span, start: Offset, block: Block) -> bool {
        let words = self.prepare(zone, start).then(|| self.words(zone, start));
        let Some((head, end)) = words.flatten() else { return false };
        end.store(block.span.end.0 as u64, Relaxed);
        let flags = (u64::from(block.fresh) * FRESH) | (u64::from(block.altered) * ALTERED);
        head.store(
            u64::from(block.id.0.get()) << 32 | flags | (start.0 % SMALLEST) as u64,
            Release,
        );
        true
    }

    pub fn get(&self, zone: Span, start: Offset) -> Option<Block> {
        let (head, end) = self.words(zone, start)?;
        decode(start, head.load(Acquire), end)
    }

    /// Of two threads that free one block, only one gets it.
    pub fn remove(&self, zone: Span, start: Offset) -> Option<Block> {
        let (head, end) = self.words(zone, start)?;
        let seen = head.load(Acquire);
        let block = decode(start, seen, end)?;
        head.compare_exchange(seen, 0, Relaxed, Relaxed).ok().map(|_| block)
    }

    /// Flags each live block that has some of these pages.
    pub fn mark_altered(&self, zone: Span, pages: Span) {
        if pages.is_empty() || !zone.contains(pages) {
            return;
        }
        for place in (zone.start.0..pages.end.0).step_by(SMALLEST).rev().map(Offset) {
            let Some((head, end)) = self.words(zone, place) else { continue };
            let start = place + head.load(Acquire) as usize % SMALLEST;
            let Some(Block { span, .. }) = decode(start, head.load(Acquire), end) else { continue };
            if span.start < pages.end && pages.start < span.end {
                let flagged = |seen| (seen != 0).then_some(seen | ALTERED);
                let _ = head.fetch_update(Relaxed, Relaxed, flagged);
            }
            if span.start <= pages.start {
                return;
            }
        }
    }

    fn words(&self, zone: Span, start: Offset) -> Option<(&AtomicU64, &AtomicU64)> {
        let index = index(zone, start);
        self.0.get(index).zip(self.0.get(index + 1))
    }
}

fn index(zone: Span, start: Offset) -> usize {
    (start - zone.start) / SMALLEST * 2
}

fn decode(start: Offset, head: u64, end: &AtomicU64) -> Option<Block> {
    let id = Id(NonZeroU32::new((head >> 32) as u32)?);
    let span = Span::between(start.down(SPAN_ALIGN), Offset(end.load(Relaxed) as usize));
    let block = Block { id, span, fresh: head & FRESH != 0, altered: head & ALTERED != 0 };
    (head as usize % SMALLEST == start.0 % SMALLEST).then_some(block)
}
