//! What the heap's lock guards.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, PoisonError};

use super::Heap;
use crate::os::{Os, Table};
use crate::placement::{self, Kind, Node};

pub type Extents = placement::Extents<Table<Node>>;

/// The nodes that one turn under the lock may use.
const NEEDED: usize = 16;
/// The table grows this early, so that memory can still be released when growing fails.
const COMFORTABLE: usize = 64;

/// How the cache has moved over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Swing {
    pub low: usize,
    pub high: usize,
}

impl Swing {
    pub const fn at(cached: usize) -> Self {
        Self { low: cached, high: cached }
    }

    pub fn include(&mut self, other: Self) {
        *self = Self { low: self.low.min(other.low), high: self.high.max(other.high) };
    }
}

pub struct State {
    pub extents: Extents,
    swing: Swing,
}

impl State {
    pub const fn new() -> Self {
        Self { extents: Extents::new(Table::EMPTY), swing: Swing::at(0) }
    }
}

pub struct Locked<'a> {
    state: MutexGuard<'a, State>,
    cached: &'a AtomicUsize,
    reused: &'a AtomicUsize,
}

impl Locked<'_> {
    pub fn count_reuse(&mut self, bytes: usize) {
        self.reused.store(self.reused.load(Relaxed) + bytes, Relaxed);
    }
}

impl<O: Os> Heap<O> {
    pub fn lock(&self) -> Locked<'_> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        #[cfg(test)]
        crate::os::fake::LOCK_HELD.set(true);
        Locked { state, cached: &self.cached, reused: &self.reused }
    }

    /// The lock, with enough spare nodes to take extents.
    pub(super) fn lock_with_room(&self) -> Option<Locked<'_>> {
        let state = self.lock();
        if state.extents.spare() >= COMFORTABLE {
            return Some(state);
        }
        let capacity = state.extents.capacity();
        drop(state);
        self.grow_table((2 * capacity).max(4 * COMFORTABLE));
        Some(self.lock()).filter(|state| state.extents.spare() >= NEEDED)
    }

    #[cold]
    fn grow_table(&self, capacity: usize) {
        let Some(larger) = self.os.table(capacity) else { return };
        let mut state = self.lock();
        let unused = state.extents.adopt(larger);
        if unused.is_empty() {
            state.extents.seed(self.os.zone(), Kind::Vacant);
        }
        drop(state);
        drop(unused);
    }

    /// The cache's swing since the last call.
    pub fn take_swing(&self) -> Swing {
        let mut state = self.lock();
        let now = Swing::at(state.extents.total(Kind::Warm));
        std::mem::replace(&mut state.swing, now)
    }
}

impl Deref for Locked<'_> {
    type Target = State;
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let cached = self.state.extents.total(Kind::Warm);
        self.state.swing.include(Swing::at(cached));
        self.cached.store(cached, Relaxed);
        #[cfg(test)]
        crate::os::fake::LOCK_HELD.set(false);
    }
}
