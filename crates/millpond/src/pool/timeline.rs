//! How far each queue has got, and what waits for it.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use super::slabs::Piece;

/// A count of frees and fences, across all queues. A fence covers every tick up to its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub u64);

impl Tick {
    pub const START: Self = Self(0);
    pub const FOREVER: Self = Self(u64::MAX);
}

/// A set of queues, by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues(pub u64);

impl Queues {
    pub const MAX: usize = 64;

    pub const fn only(queue: usize) -> Self {
        Self(1 << queue)
    }

    /// `count` is above zero.
    pub const fn first(count: usize) -> Self {
        Self(u64::MAX >> (Self::MAX - count))
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let rest = |bits: &u64| Some(bits & (bits - 1)).filter(|&rest| rest != 0);
        let all = std::iter::successors(Some(self.0).filter(|&bits| bits != 0), rest);
        all.map(|bits| bits.trailing_zeros() as usize)
    }
}

/// A freed piece that nobody may have until all of `users` have passed `since`.
pub struct Pending {
    pub piece: Piece,
    pub users: Queues,
    pub since: Tick,
}

/// Kept alive for a queue's work.
pub enum Held {
    Object(#[expect(dead_code, reason = "it is only dropped")] Box<dyn Any + Send>),
    /// An upload of this many bytes, and our copy of it if the back end has none.
    Upload(usize, Vec<u8>),
}

pub struct Timeline<Q, F> {
    pub queue: Arc<Q>,
    pub in_order: bool,
    pub completed: Tick,
    /// These three are in the order of their ticks.
    pub fences: VecDeque<(Tick, Arc<F>)>,
    pub pending: VecDeque<Pending>,
    pub held: VecDeque<(Tick, Held)>,
    /// The ends of the steps that may be in flight.
    pub steps: VecDeque<Tick>,
    /// Bytes that were freed since the last fence and have not been reused.
    pub unfenced: usize,
    pub allocations_since_fence: usize,
}

impl<Q, F> Timeline<Q, F> {
    pub fn new(queue: Arc<Q>, in_order: bool, completed: Tick) -> Self {
        Self {
            queue,
            in_order,
            completed,
            fences: VecDeque::new(),
            pending: VecDeque::new(),
            held: VecDeque::new(),
            steps: VecDeque::new(),
            unfenced: 0,
            allocations_since_fence: 0,
        }
    }

    /// The earliest fence that covers `tick`.
    pub fn fence_for(&self, tick: Tick) -> Option<(Tick, Arc<F>)> {
        self.fences.get(self.fences.partition_point(|&(covered, _)| covered < tick)).cloned()
    }

    pub fn add_fence(&mut self, tick: Tick, fence: Arc<F>) {
        let place = self.fences.partition_point(|&(covered, _)| covered < tick);
        self.fences.insert(place, (tick, fence));
    }

    pub fn add_pending(&mut self, pending: Pending) {
        let place = self.pending.partition_point(|other| other.since < pending.since);
        self.pending.insert(place, pending);
    }
}
