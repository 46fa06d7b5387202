//! What to do about a request: reuse, grow, evict, wait or refuse.

use super::frugality::SLACK;
use super::slabs::{self, Piece, Slab, SlabId, Tenure};
use super::state::{Eviction, State};
use super::timeline::Tick;
use crate::backend::Backend;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// How many slabs are looked at for one that fits, which bounds the time under the lock.
const LOOKED_AT: usize = 64;
/// Queues may run this far behind, or as far as the peak of live bytes, before they are waited for.
const LEAST_BACKLOG: usize = 64 * MIB;

pub struct Request {
    pub queue: usize,
    /// As it was asked for.
    pub asked: usize,
    /// In whole units of the alignment.
    pub len: usize,
    /// The driver refused when the pool held this much.
    pub refused_at: Option<usize>,
    /// A wait that was not forced has run out of patience.
    pub is_hurried: bool,
}

pub enum Plan<B: Backend> {
    Use(Piece),
    /// These bytes have been reserved.
    Allocate(usize, Tenure),
    Release(Eviction<B>),
    Wait {
        queue: usize,
        tick: Tick,
        is_forced: bool,
    },
    /// Another thread's call to the driver will change the picture.
    LetOthersFinish,
    Refuse,
}

impl<B: Backend> State<B> {
    /// From what the queue itself has freed.
    #[inline]
    pub fn reuse(&mut self, queue: usize, len: usize) -> Option<Piece> {
        let sole = self.slabs.take_sole(queue, len, len + len / 4);
        sole.or_else(|| self.is_small(len).then(|| self.slabs.take_shared(queue, len))?)
    }

    /// Both this and a shared slab's size follow the pool's, so that a part-filled slab costs little.
    #[inline]
    fn is_small(&self, len: usize) -> bool {
        self.limits.sub_allocates && len <= (self.tally.peak_live / 256).clamp(64 * KIB, 512 * KIB)
    }

    fn slab_for(&self, request: &Request) -> (usize, Tenure) {
        let (len, limits) = (request.len, &self.limits);
        let (roomy, tenure) = if self.is_small(len) {
            let most = (self.tally.peak_live / 64).clamp(256 * KIB, 16 * MIB);
            let len = self.slabs.shared_bytes().max(8 * len).clamp(4 * KIB, most);
            (len.min(limits.budget / 16).next_multiple_of(limits.alignment), Tenure::Shared)
        } else {
            // A buffer that grows a little on each step then mostly fits its last place.
            (len.next_multiple_of((1 << len.ilog2() >> 6).max(limits.alignment)), Tenure::Sole)
        };
        let in_use = self.reserved - self.slabs.empty_bytes();
        let fits = roomy <= limits.largest && roomy <= limits.budget - in_use;
        (if fits && request.refused_at.is_none() { roomy.max(len) } else { len }, tenure)
    }

    pub fn plan(&mut self, request: &Request) -> Plan<B> {
        let &Request { queue, len, .. } = request;
        if let Some(piece) =
            self.reuse(queue, len).or_else(|| self.adopt(queue, len, len + len / 4))
        {
            return Plan::Use(piece);
        }
        let (wanted, tenure) = self.slab_for(request);
        let total = self.reserved + wanted;
        let limit = request
            .refused_at
            .map_or(usize::MAX, |held| held.max(wanted) - 1)
            .min(self.limits.budget);
        let too_many = self.slabs.count() >= slabs::MAX_COUNT - 1024;
        let over_budget = total.saturating_sub(limit).max(too_many.into());
        let over_ceiling = if request.is_hurried { 0 } else { self.over_ceiling(request, total) };
        if over_budget > 0 || over_ceiling > 0 {
            // Room that lies unused in a live buffer's slab cannot be had back at the budget.
            let taken = self.reserved - self.slabs.empty_bytes() - self.pending_bytes;
            let unused = taken.saturating_sub(self.tally.live);
            let most = len + len.min((self.limits.budget / 16).saturating_sub(unused));
            let loosely =
                self.slabs.take_sole(queue, len, most).or_else(|| self.adopt(queue, len, most));
            if let Some(piece) = loosely {
                return Plan::Use(piece);
            }
        }
        if over_budget > 0 {
            if let Some(plan) = self.make_room(over_budget) {
                return plan;
            }
            if let Some(piece) = self.slabs.take_shared(queue, len) {
                return Plan::Use(piece);
            }
            // With less held than at the driver's refusal, it is worth asking again.
            let has_shrunk = request.refused_at.is_some_and(|held| self.reserved < held);
            if !has_shrunk || total > self.limits.budget || too_many {
                return Plan::Refuse;
            }
        } else if let Some(plan) = self.economise(over_ceiling) {
            return plan;
        }
        self.reserved = total;
        self.in_transit += wanted;
        Plan::Allocate(wanted, tenure)
    }

    /// Takes over an idle slab of another queue's.
    fn adopt(&mut self, queue: usize, len: usize, most: usize) -> Option<Piece> {
        let others = (0..self.queues.len()).filter(|&other| other != queue);
        let idle = others.flat_map(|other| {
            let completed = self.queues[other].completed;
            self.slabs
                .empties(other)
                .take(LOOKED_AT)
                .take_while(move |(_, slab)| slab.busy_until <= completed)
        });
        let fitting = idle.filter(|(_, slab)| match slab.tenure {
            Tenure::Sole => (len..=most).contains(&slab.len),
            Tenure::Shared => len <= slab.len && self.is_small(len),
        });
        let (id, _) = fitting.min_by_key(|(_, slab)| slab.len)?;
        let slab = self.slabs.remove(id);
        Some(self.slabs.add(slab.memory, slab.len, slab.tenure, queue, len))
    }

    fn over_ceiling(&mut self, request: &Request, total: usize) -> usize {
        let peak = self.tally.peak_live.max(self.tally.live + request.asked);
        let total = total - self.pending_bytes.min(peak.max(LEAST_BACKLOG));
        self.frugality.learn_from(request.asked, total, self.now);
        total.saturating_sub(self.frugality.ceiling(peak, self.limits.headroom))
    }

    fn make_room(&mut self, bytes: usize) -> Option<Plan<B>> {
        let victims = self.enough_of(self.idle_slabs(), bytes);
        if !victims.is_empty() {
            return Some(Plan::Release(self.evict(victims)));
        }
        let wait =
            self.fence_that_frees(bytes, |_| true, true).map(|(queue, tick, _)| (queue, tick));
        // What a step holds may own buffers.
        match wait.or_else(|| self.oldest_held()) {
            Some((queue, tick)) => Some(Plan::Wait { queue, tick, is_forced: true }),
            None => (self.in_transit > 0).then_some(Plan::LetOthersFinish),
        }
    }

    fn economise(&mut self, bytes: usize) -> Option<Plan<B>> {
        if bytes == 0 {
            return None;
        }
        // A large slab that is in regular use is not given up for a little.
        let horizon = self.frugality.horizon(self.now);
        let can_go = |slab: &Slab<_>| slab.left < horizon || slab.len / 4 <= bytes;
        let mut passed_over = 0;
        let looked_at = self.idle_slabs().take_while(|&id| {
            passed_over += usize::from(!can_go(&self.slabs[id]));
            passed_over <= LOOKED_AT
        });
        let victims: Vec<SlabId> =
            self.enough_of(looked_at.filter(|&id| can_go(&self.slabs[id])), bytes);
        if !victims.is_empty() {
            for slab in victims.iter().map(|&id| &self.slabs[id]) {
                self.frugality.note_given_up(slab.last_request, slab.left);
            }
            return Some(Plan::Release(self.evict(victims)));
        }
        let is_far_behind = self.pending_bytes >= self.tally.peak_live.max(LEAST_BACKLOG);
        let (queue, tick, freed) = self.fence_that_frees(bytes, can_go, is_far_behind)?;
        let is_worthwhile = freed.min(bytes) >= SLACK.max(self.tally.peak_live / 64);
        is_worthwhile.then_some(Plan::Wait { queue, tick, is_forced: false })
    }

    /// The queue and the earliest tick that free `bytes`, or else as much as one queue can, with
    /// that amount.
    fn fence_that_frees(
        &self,
        bytes: usize,
        counts: impl Fn(&Slab<std::sync::Arc<B::Memory>>) -> bool,
        with_pending: bool,
    ) -> Option<(usize, Tick, usize)> {
        let of_queue = |queue: usize| {
            let timeline = &self.queues[queue];
            let slabs = self.slabs.empties(queue).map(|(_, slab)| slab);
            let slabs = slabs.filter(|slab| slab.busy_until > timeline.completed && counts(slab));
            let mut slabs = slabs.map(|slab| (slab.busy_until, slab.len)).peekable();
            let pending = timeline.pending.iter().take_while(|_| with_pending);
            let mut pending = pending.map(|pending| (pending.since, pending.piece.len)).peekable();
            let (mut tick, mut freed) = (None, 0);
            while freed < bytes {
                let earlier = slabs.next_if(|slab| pending.peek().is_none_or(|piece| slab < piece));
                let Some((since, len)) = earlier.or_else(|| pending.next()) else { break };
                (tick, freed) = (tick.max(Some(since)), freed + len);
            }
            Some((queue, tick?, freed))
        };
        (0..self.queues.len())
            .filter_map(of_queue)
            .min_by_key(|&(_, tick, freed)| (freed < bytes, tick))
    }
}
