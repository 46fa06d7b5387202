//! Blocks of 64 KiB and more.
//!
//! One lock guards the extents, and is held only for arithmetic. Work on memory follows one
//! pattern: take the extents under the lock, call the system without it, give them back.
//! A frame is mapped exactly when it is not [`Kind::Vacant`].
#![forbid(unsafe_code)]

mod backing;
mod blocks;
mod huge;
mod mappings;
mod release;
mod request;
mod resize;
mod site;
mod slack;
mod stash;
mod state;
mod stranded;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use request::{Request, SMALLEST};
pub use state::{Locked, Swing};

use self::blocks::{Block, Blocks};
use self::huge::Trials;
use self::mappings::MappingBudget;
use self::request::Shape;
use self::slack::Slack;
use self::stash::Stash;
use self::state::State;
use super::ledger::Ledger;
use crate::os::{MIB, Os};
use crate::placement::{Kind, Offset, Span};

/// Zeroed blocks above this size get fresh pages, which cost nothing until written. It is glibc's
/// own highest threshold, so we never clear memory that glibc would leave alone.
const MOST_CLEARED: usize = 32 * MIB;
/// A block above this size may well be a sparse table, where cached frames would lie unused.
const SURELY_DENSE: usize = 512 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The ledger's limit would be passed.
    Limit,
    /// The system has no memory or addresses for it.
    System,
}

/// The pointer is not that of a live block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotLive;

/// Bytes. The last three only ever rise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub live: usize,
    pub cached: usize,
    pub reused: usize,
    pub moved: usize,
    pub released: usize,
}

pub struct Heap<O> {
    pub os: O,
    pub ledger: Ledger,
    state: Mutex<State>,
    /// The warm bytes when the lock was last released.
    cached: AtomicUsize,
    /// Written only under the lock.
    reused: AtomicUsize,
    /// Bytes that had no memory when they were handed out, since [`Self::take_growth`].
    growth: AtomicUsize,
    /// The fewest hollow bytes since the last sweep for stranded gaps.
    least_hollow: AtomicUsize,
    moved: AtomicUsize,
    released: AtomicUsize,
    blocks: Blocks,
    stash: Stash,
    slack: Slack,
    trials: Trials,
    mappings: MappingBudget,
}

impl<O: Os> Heap<O> {
    pub const fn new(os: O) -> Self {
        Self {
            os,
            ledger: Ledger::new(),
            state: Mutex::new(State::new()),
            cached: AtomicUsize::new(0),
            reused: AtomicUsize::new(0),
            growth: AtomicUsize::new(0),
            least_hollow: AtomicUsize::new(0),
            moved: AtomicUsize::new(0),
            released: AtomicUsize::new(0),
            blocks: Blocks::new(),
            stash: Stash::new(),
            slack: Slack::new(),
            trials: Trials::new(),
            mappings: MappingBudget::new(),
        }
    }

    pub fn allocate(&self, request: Request) -> Result<Offset, Refusal> {
        let Some(shape) = Shape::of(request, self.os.page_size()) else {
            return Err(Refusal::System);
        };
        let block = match self.stash.take(&self.os, shape) {
            Some(block) => self.cleared(block, shape),
            None => self.charged(shape.len, || self.place(shape))?,
        };
        self.publish(request.start_in(block.span), block)
    }

    pub fn free(&self, start: Offset) -> Result<(), NotLive> {
        let block = self.blocks.remove(self.os.zone(), start).ok_or(NotLive)?;
        if block.altered {
            self.retire(block);
        } else {
            self.stash.put(&self.os, block, |block| self.retire(block));
        }
        Ok(())
    }

    /// It waits for no lock, since signal handlers change protection too.
    pub fn note_altered(&self, pages: Span) {
        self.blocks.mark_altered(self.os.zone(), pages);
    }

    pub fn usable_size(&self, start: Offset) -> Result<usize, NotLive> {
        Ok(self.blocks.get(self.os.zone(), start).ok_or(NotLive)?.span.end - start)
    }

    pub fn is_locked(&self) -> bool {
        self.state.try_lock().is_err()
    }

    /// Freed memory that is kept for reuse, apart from the little in the stash.
    pub fn cached(&self) -> usize {
        self.cached.load(Relaxed)
    }

    /// Whether the heap has grown by `bytes` since this was last true.
    pub fn take_growth(&self, bytes: usize) -> bool {
        self.growth.load(Relaxed) >= bytes && self.growth.swap(0, Relaxed) >= bytes
    }

    /// It waits for no lock, since `_exit` calls it, also in signal handlers.
    pub fn totals(&self) -> Totals {
        let (stashed, reused_from_stash) = self.stash.totals();
        let reused_in_place = self.reused.load(Relaxed);
        let moved = self.moved.load(Relaxed);
        Totals {
            live: self.ledger.large().saturating_sub(stashed),
            cached: self.cached() + stashed,
            reused: reused_in_place + reused_from_stash + moved,
            moved,
            released: self.released.load(Relaxed),
        }
    }

    /// Runs `obtain` with `len` more bytes on the ledger, and keeps them there if it succeeds.
    fn charged<T>(&self, len: usize, obtain: impl Fn() -> Option<T>) -> Result<T, Refusal> {
        if !self.ledger.charge_large(len) {
            self.empty_stash();
            if !self.ledger.charge_large(len) {
                return Err(Refusal::Limit);
            }
        }
        let obtained = obtain().or_else(|| {
            self.trim();
            obtain()
        });
        match obtained {
            Some(_) => self.ledger.note_peak(),
            None => self.ledger.refund_large(len),
        }
        self.fit_cache_under_limit();
        obtained.ok_or(Refusal::System)
    }

    fn place(&self, shape: Shape) -> Option<Block> {
        let recycle = self.should_recycle(shape.len, shape.zeroed);
        loop {
            let mut state = self.lock_with_room()?;
            if recycle
                && let Some((id, span)) = state.extents.best_fit(Kind::Warm, shape.len, shape.align)
            {
                let id = state.extents.take(id, span);
                state.count_reuse(span.len());
                drop(state);
                return Some(self.cleared(Block { id, span, fresh: false, altered: false }, shape));
            }
            let (first, span) = site::choose(&state.extents, shape, recycle)?;
            let site = site::claim(&mut state.extents, first, span);
            drop(state);
            if let Some(block) = self.back(site, recycle, shape.zeroed).ok()? {
                return Some(block);
            }
        }
    }

    fn should_recycle(&self, len: usize, zeroed: bool) -> bool {
        match zeroed {
            _ if self.os.keeps_all_pages() => true,
            true => len <= MOST_CLEARED,
            false => len <= SURELY_DENSE || self.cached() >= len / 2,
        }
    }

    fn cleared(&self, block: Block, shape: Shape) -> Block {
        if shape.zeroed {
            self.os.zero(block.span);
        }
        block
    }

    fn publish(&self, start: Offset, block: Block) -> Result<Offset, Refusal> {
        if self.blocks.insert(self.os.zone(), start, block) {
            return Ok(start);
        }
        self.retire(block);
        Err(Refusal::System)
    }
}
