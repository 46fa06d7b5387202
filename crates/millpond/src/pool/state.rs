//! All that the pool's lock guards. Nothing here calls the back end, or drops what is the back end's.

use std::ptr::NonNull;
use std::sync::Arc;

use super::frugality::Frugality;
use super::slabs::{Piece, SlabId, Slabs};
use super::timeline::{Held, Pending, Queues, Tick, Timeline};
use super::{Limits, PoolStats};
use crate::backend::{Backend, DeviceError};

const MAX_LABELS: usize = 256;
const OTHER_LABELS: &str = "other";
/// Beyond this many outstanding, a fence is made only when something must wait.
pub const MAX_SPARE_FENCES: usize = 64;
const ALLOCATIONS_BETWEEN_FENCES: usize = 32;
const MAX_SPARE_STAGING: usize = 8;

pub struct State<B: Backend> {
    pub limits: Limits,
    pub slabs: Slabs<Arc<B::Memory>>,
    pub queues: Vec<Timeline<B::Queue, B::Fence>>,
    pub frugality: Frugality,
    pub now: Tick,
    /// What the driver has given or is being asked for. This is what the budget bounds.
    pub reserved: usize,
    /// The part of it that another thread is allocating or releasing.
    pub in_transit: usize,
    pub pending_bytes: usize,
    pub staged_bytes: usize,
    pub spare_staging: Vec<Vec<u8>>,
    pub lost: Option<DeviceError>,
    /// Its counters. The other figures are worked out when asked for.
    pub tally: PoolStats,
}

/// What a buffer is made from.
pub struct Grant<B: Backend> {
    pub piece: Piece,
    pub memory: NonNull<B::Memory>,
    pub busy_until: Tick,
    pub label: u16,
}

/// To be dropped after the lock.
pub struct Garbage<B: Backend> {
    pub fences: Vec<Arc<B::Fence>>,
    pub held: Vec<Held>,
}

/// Slabs on their way back to the driver, which count until they are there.
pub struct Eviction<B: Backend> {
    pub memories: Vec<Arc<B::Memory>>,
    pub bytes: usize,
}

impl<B: Backend> State<B> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            slabs: Slabs::new(),
            queues: Vec::new(),
            frugality: Frugality::default(),
            now: Tick::START,
            reserved: 0,
            in_transit: 0,
            pending_bytes: 0,
            staged_bytes: 0,
            spare_staging: Vec::new(),
            lost: None,
            tally: PoolStats::default(),
        }
    }

    #[inline]
    pub fn tick(&mut self) -> Tick {
        self.now.0 += 1;
        self.now
    }

    #[inline]
    pub fn grant(&mut self, piece: Piece, len: usize, label: &'static str) -> Grant<B> {
        let label = self.index_of(label);
        let tally = &mut self.tally;
        tally.labels[label].1 += len;
        tally.buffers += 1;
        tally.live += len;
        tally.peak_live = tally.peak_live.max(tally.live);
        let slab = &mut self.slabs[piece.slab];
        slab.last_request = len;
        let timeline = &mut self.queues[slab.queue];
        timeline.allocations_since_fence += 1;
        // What waits for a fence is not reused before it.
        if timeline.in_order && self.pending_bytes == 0 {
            timeline.unfenced = timeline.unfenced.saturating_sub(piece.len);
        }
        Grant {
            piece,
            memory: NonNull::from(&*slab.memory),
            busy_until: slab.busy_until,
            label: label as u16,
        }
    }

    pub fn relabel(&mut self, len: usize, old: u16, new: &'static str) -> u16 {
        let new = self.index_of(new);
        self.tally.labels[usize::from(old)].1 -= len;
        self.tally.labels[new].1 += len;
        new as u16
    }

    #[inline]
    fn index_of(&mut self, label: &'static str) -> usize {
        let labels = &mut self.tally.labels;
        let same = labels.iter().position(|&(known, _)| std::ptr::eq(known, label));
        same.unwrap_or_else(|| {
            let find = |label| labels.iter().position(|&(known, _)| known == label);
            let label = if labels.len() < MAX_LABELS || find(label).is_some() {
                label
            } else {
                OTHER_LABELS
            };
            find(label).unwrap_or_else(|| {
                labels.push((label, 0));
                labels.len() - 1
            })
        })
    }

    #[inline]
    fn uncount(&mut self, len: usize, label: u16) {
        self.tally.labels[usize::from(label)].1 -= len;
        self.tally.buffers -= 1;
        self.tally.live -= len;
    }

    /// The piece is a whole slab.
    #[cold]
    pub fn give_up(&mut self, piece: Piece, len: usize, label: u16) -> Eviction<B> {
        self.uncount(len, label);
        self.slabs.give(piece, self.now, false, Tick::FOREVER);
        self.evict(vec![piece.slab])
    }

    #[inline]
    pub fn free(&mut self, piece: Piece, len: usize, label: u16, users: Queues) {
        self.uncount(len, label);
        let (now, home) = (self.tick(), self.slabs[piece.slab].queue);
        let users = if self.limits.any_queue { Queues::first(self.queues.len()) } else { users };
        let timeline = &mut self.queues[home];
        if users == Queues::only(home) && timeline.in_order {
            timeline.unfenced += piece.len;
            self.slabs.give(piece, now, true, timeline.completed);
        } else {
            users.iter().for_each(|queue| self.queues[queue].unfenced += piece.len);
            self.pending_bytes += piece.len;
            self.file(Pending { piece, users, since: now });
        }
    }

    /// Under a queue that it still waits for, or back in its slab.
    fn file(&mut self, pending: Pending) {
        match pending.users.iter().find(|&queue| self.queues[queue].completed < pending.since) {
            Some(queue) => self.queues[queue].add_pending(pending),
            None => {
                self.pending_bytes -= pending.piece.len;
                let completed = self.queues[self.slabs[pending.piece.slab].queue].completed;
                self.slabs.give(pending.piece, self.now, false, completed);
            }
        }
    }

    /// A fence now lets a later wait end here, and not at the end of the queue.
    #[inline]
    pub fn deserves_fence(&self, queue: usize) -> bool {
        let timeline = &self.queues[queue];
        let is_spaced = timeline.allocations_since_fence >= ALLOCATIONS_BETWEEN_FENCES;
        let least = match is_spaced || !timeline.pending.is_empty() {
            true => self.limits.cache.min(self.reserved / 8).max(1 << 20),
            false => self.limits.cache.max(1 << 20),
        };
        timeline.unfenced >= least.min(self.limits.budget / 16 + 1)
            && timeline.completed != Tick::FOREVER
            && timeline.fences.len() < MAX_SPARE_FENCES
    }

    pub fn complete(&mut self, queue: usize, tick: Tick) -> Garbage<B> {
        let timeline = &mut self.queues[queue];
        timeline.completed = timeline.completed.max(tick);
        let tick = timeline.completed;
        let passed = timeline.fences.partition_point(|&(covered, _)| covered <= tick);
        let fences = timeline.fences.drain(..passed).map(|(_, fence)| fence).collect();
        let passed = timeline.held.partition_point(|&(since, _)| since <= tick);
        let mut held = Vec::from_iter(timeline.held.drain(..passed).map(|(_, held)| held));
        for held in &mut held {
            let Held::Upload(len, copy) = held else { continue };
            self.staged_bytes -= *len;
            if copy.capacity() > 0 && self.spare_staging.len() < MAX_SPARE_STAGING {
                self.spare_staging.push(std::mem::take(copy));
            }
        }
        while self.queues[queue].pending.front().is_some_and(|pending| pending.since <= tick) {
            let pending = self.queues[queue].pending.pop_front().expect("it was just seen");
            self.file(pending);
        }
        Garbage { fences, held }
    }

    /// Empty slabs that no work is using, queue by queue.
    pub fn idle_slabs(&self) -> impl Iterator<Item = SlabId> {
        self.queues.iter().enumerate().flat_map(|(queue, timeline)| {
            let idle = self
                .slabs
                .empties(queue)
                .take_while(|(_, slab)| slab.busy_until <= timeline.completed);
            idle.map(|(id, _)| id)
        })
    }

    /// The first of `slabs` that come to `bytes`, or all of them.
    pub fn enough_of(&self, slabs: impl Iterator<Item = SlabId>, mut bytes: usize) -> Vec<SlabId> {
        let is_needed = |&id: &SlabId| {
            let rest = bytes.saturating_sub(self.slabs[id].len);
            std::mem::replace(&mut bytes, rest) > 0
        };
        slabs.take_while(is_needed).collect()
    }

    pub fn evict(&mut self, victims: Vec<SlabId>) -> Eviction<B> {
        let mut eviction = Eviction { memories: Vec::new(), bytes: 0 };
        for slab in victims.into_iter().map(|id| self.slabs.remove(id)) {
            eviction.bytes += slab.len;
            eviction.memories.push(slab.memory);
        }
        self.in_transit += eviction.bytes;
        eviction
    }

    #[inline]
    pub fn is_over_cache_limit(&self) -> bool {
        self.slabs.empty_bytes() > self.limits.cache
    }

    pub fn evict_down_to_cache_limit(&mut self) -> Eviction<B> {
        let excess = self.slabs.empty_bytes().saturating_sub(self.limits.cache);
        self.evict(self.enough_of(self.idle_slabs(), excess))
    }

    pub fn ensure_not_lost(&self) -> Result<(), DeviceError> {
        self.lost.clone().map_or(Ok(()), Err)
    }

    /// The queue and the tick that the oldest held object or upload waits for.
    pub fn oldest_held(&self) -> Option<(usize, Tick)> {
        let oldest = |queue: usize| Some((queue, self.queues[queue].held.front()?.0));
        (0..self.queues.len()).filter_map(oldest).min_by_key(|&(_, tick)| tick)
    }

    pub fn stats(&self) -> PoolStats {
        let (mut cached, mut in_flight) = (0, self.pending_bytes);
        for slab in self.slabs.iter() {
            let is_busy = slab.busy_until > self.queues[slab.queue].completed;
            *if is_busy { &mut in_flight } else { &mut cached } += slab.len - slab.taken;
        }
        let mut stats = PoolStats {
            budget: self.limits.budget,
            reserved: self.reserved,
            cached,
            in_flight,
            backlog: self.pending_bytes,
            staged: self.staged_bytes,
            allocations: self.slabs.count(),
            fences: self.queues.iter().map(|timeline| timeline.fences.len()).sum(),
            held: self.queues.iter().map(|timeline| timeline.held.len()).sum(),
            ..self.tally.clone()
        };
        stats.labels.retain(|&(_, bytes)| bytes > 0);
        stats.labels.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        stats
    }
}
