//! The pool's dealings with its back end. The lock is never held across a call to that, nor while
//! anything of its own is dropped: wgpu, for one, runs callbacks inside such calls.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::plan::{Plan, Request};
use super::slabs::Tenure;
use super::state::{Eviction, Garbage, Grant, MAX_SPARE_FENCES, State};
use super::sync::{Condvar, Mutex, MutexGuard};
use super::timeline::{Queues, Tick};
use super::{Limits, PoolError};
use crate::backend::{Backend, DeviceError, Properties};

/// Work may be waiting for the very thread that asks. A wait that only saves memory gives up then.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Shared<B: Backend> {
    state: Mutex<State<B>>,
    /// Signalled when bytes are no longer in transit.
    settled: Condvar,
    pub properties: Properties,
    pub limits: Limits,
    pub backend: B,
}

/// Bytes in a call to the driver. They are written off if that call fails or panics.
struct Transit<'a, B: Backend>(&'a Shared<B>, usize);

impl<B: Backend> Drop for Transit<'_, B> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.in_transit -= self.1;
        state.reserved -= self.1;
        self.0.settled.notify_all();
    }
}

impl<B: Backend> Shared<B> {
    pub fn new(backend: B, properties: Properties, limits: Limits) -> Self {
        Self {
            state: Mutex::new(State::new(limits)),
            settled: Condvar::new(),
            properties,
            limits,
            backend,
        }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State<B>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn allocate(
        &self,
        queue: usize,
        asked: usize,
        label: &'static str,
    ) -> Result<Grant<B>, PoolError> {
        if let Some(grant) = self.reuse(queue, asked, label) {
            return Ok(grant);
        }
        let len = self.padded(asked).ok_or_else(|| self.too_large(asked))?;
        let request = Request { queue, asked, len, refused_at: None, is_hurried: false };
        let grant = self.allocate_slowly(request, label)?;
        self.fence_if_due(queue, self.lock());
        Ok(grant)
    }

    #[inline]
    pub fn reuse(&self, queue: usize, asked: usize, label: &'static str) -> Option<Grant<B>> {
        let (len, mut state) = (self.padded(asked)?, self.lock());
        let piece = state.lost.is_none().then(|| state.reuse(queue, len))??;
        state.tally.hits += 1;
        let grant = state.grant(piece, asked, label);
        self.fence_if_due(queue, state);
        Some(grant)
    }

    /// None if it is too large.
    #[inline]
    fn padded(&self, asked: usize) -> Option<usize> {
        let Limits { largest, alignment, budget, .. } = self.limits;
        (asked <= largest.min(budget)).then(|| (asked.max(1) + alignment - 1) & !(alignment - 1))
    }

    #[inline]
    fn fence_if_due(&self, queue: usize, state: MutexGuard<'_, State<B>>) {
        if state.deserves_fence(queue) {
            // The other queues may never allocate.
            let queues = match self.limits.any_queue {
                true => Queues::first(state.queues.len()),
                false => Queues::only(queue),
            };
            let is_free = |&other: &usize| state.queues[other].fences.len() < MAX_SPARE_FENCES;
            let queues = Queues(queues.iter().filter(is_free).map(|one| Queues::only(one).0).sum());
            drop(state);
            // The buffer is good either way, and a fence that is needed will report the failure.
            queues.iter().for_each(|queue| _ = self.submit(queue));
        }
    }

    #[cold]
    fn too_large(&self, requested: usize) -> PoolError {
        match requested > self.limits.budget {
            true => PoolError::OverBudget { requested, stats: Box::new(self.lock().stats()) },
            false => PoolError::TooLarge { requested, largest: self.limits.largest },
        }
    }

    #[inline(never)]
    fn allocate_slowly(
        &self,
        mut request: Request,
        label: &'static str,
    ) -> Result<Grant<B>, PoolError> {
        self.poll()?;
        let (mut refusal, requested) = (None, request.asked);
        loop {
            let mut state = self.lock();
            state.ensure_not_lost()?;
            match state.plan(&request) {
                Plan::Use(piece) => {
                    state.tally.hits += 1;
                    return Ok(state.grant(piece, requested, label));
                }
                Plan::Allocate(len, tenure) => {
                    let held = state.reserved - len;
                    drop(state);
                    match self.grow(&request, len, tenure, label) {
                        // A slab with room to spare may be too much where the request is not.
                        Err(error @ DeviceError::OutOfMemory(_)) => {
                            request.refused_at = Some(held + usize::from(len > request.len));
                            refusal = Some(error);
                        }
                        result => return Ok(self.check(result)?),
                    }
                }
                Plan::Release(eviction) => {
                    drop(state);
                    self.release(eviction);
                }
                Plan::Wait { queue, tick, is_forced } => {
                    drop(state);
                    let patience = if is_forced { Duration::MAX } else { PATIENCE };
                    request.is_hurried |= !self.wait_for_room(queue, tick, patience)?;
                }
                Plan::LetOthersFinish => drop(self.settled.wait(state)),
                Plan::Refuse => {
                    let stats = Box::new(state.stats());
                    return Err(match refusal {
                        Some(cause) => PoolError::Refused { requested, cause, stats },
                        None => PoolError::OverBudget { requested, stats },
                    });
                }
            }
        }
    }

    fn grow(
        &self,
        request: &Request,
        len: usize,
        tenure: Tenure,
        label: &'static str,
    ) -> Result<Grant<B>, DeviceError> {
        let transit = Transit(self, len);
        let memory = Arc::new(self.backend.allocate(len)?);
        std::mem::forget(transit);
        let mut state = self.lock();
        state.in_transit -= len;
        self.settled.notify_all();
        state.tally.misses += 1;
        state.tally.peak_reserved = state.tally.peak_reserved.max(state.reserved);
        let piece = state.slabs.add(memory, len, tenure, request.queue, request.len);
        Ok(state.grant(piece, request.asked, label))
    }

    /// Says how many bytes that was.
    pub fn release(&self, Eviction { memories, bytes }: Eviction<B>) -> usize {
        if bytes > 0 {
            let _transit = Transit(self, bytes);
            drop(memories);
        }
        bytes
    }

    /// Once the device is lost, nothing is in flight any more.
    pub fn check<T>(&self, result: Result<T, DeviceError>) -> Result<T, DeviceError> {
        if let Err(lost @ DeviceError::Lost(_)) = &result {
            self.lock().lost = Some(lost.clone());
            (0..self.queue_count()).for_each(|queue| self.complete(queue, Tick::FOREVER));
        }
        result
    }

    pub fn queue_count(&self) -> usize {
        self.lock().queues.len()
    }

    pub fn complete(&self, queue: usize, tick: Tick) {
        let mut state = self.lock();
        let Garbage { fences, held } = state.complete(queue, tick);
        let eviction = state.evict_down_to_cache_limit();
        drop(state);
        self.release(eviction);
        drop((fences, held));
    }

    /// Returns the tick that the new fence covers. That is taken first, so whatever was freed up to
    /// it had its work in the queue before the fence.
    pub fn submit(&self, queue: usize) -> Result<Tick, DeviceError> {
        let mut state = self.lock();
        state.ensure_not_lost()?;
        let (tick, timeline) = (state.tick(), &mut state.queues[queue]);
        (timeline.unfenced, timeline.allocations_since_fence) = (0, 0);
        let raw = timeline.queue.clone();
        drop(state);
        let fence = Arc::new(self.check(self.backend.submit(&raw))?);
        self.lock().queues[queue].add_fence(tick, fence);
        self.poll_queue(queue).map(|()| tick)
    }

    fn poll_queue(&self, queue: usize) -> Result<(), DeviceError> {
        loop {
            let oldest = self.lock().queues[queue].fence_for(Tick::START);
            match oldest {
                Some((tick, fence)) if self.check(self.backend.wait(&fence, Duration::ZERO))? => {
                    self.complete(queue, tick);
                }
                _ => return Ok(()),
            }
        }
    }

    pub fn poll(&self) -> Result<(), DeviceError> {
        (0..self.queue_count()).try_for_each(|queue| self.poll_queue(queue))
    }

    /// Submits first, unless a fence covers `tick` already.
    pub fn wait(&self, queue: usize, tick: Tick, patience: Duration) -> Result<bool, DeviceError> {
        loop {
            let state = self.lock();
            state.ensure_not_lost()?;
            let timeline = &state.queues[queue];
            let (has_passed, fence) = (timeline.completed >= tick, timeline.fence_for(tick));
            drop(state);
            match fence {
                _ if has_passed => return Ok(true),
                Some((covered, fence)) if self.check(self.backend.wait(&fence, patience))? => {
                    self.complete(queue, covered);
                }
                Some(_) if patience == Duration::MAX => {}
                Some(_) => return Ok(false),
                None => _ = self.submit(queue)?,
            }
        }
    }

    /// Like `wait`, and counted as a stall unless the work had ended already.
    fn wait_for_room(
        &self,
        queue: usize,
        tick: Tick,
        patience: Duration,
    ) -> Result<bool, DeviceError> {
        if self.wait(queue, tick, Duration::ZERO)? {
            return Ok(true);
        }
        self.lock().tally.waits += 1;
        self.wait(queue, tick, patience)
    }

    pub fn finish(&self, queue: usize) -> Result<(), DeviceError> {
        let tick = self.lock().tick();
        self.wait(queue, tick, Duration::MAX).map(drop)
    }

    pub fn finish_all(&self) -> Result<(), DeviceError> {
        // What steps hold may own buffers, which are freed only after the first round.
        let holds = self.lock().queues.iter().any(|timeline| !timeline.held.is_empty());
        let queues = (0..=usize::from(holds)).flat_map(|_| 0..self.queue_count());
        Vec::from_iter(queues.map(|queue| self.finish(queue))).into_iter().collect()
    }

    /// Releases what has been empty since before `tick` and is idle. It does not wait.
    pub fn release_older(&self, tick: Tick) -> Result<usize, DeviceError> {
        let awaited = |queue| {
            let state = self.lock();
            let empties = state.slabs.empties(queue).filter(|(_, slab)| slab.left <= tick);
            let timeline = &state.queues[queue];
            let pending = timeline.pending.iter().map(|pending| pending.since);
            let others = pending.chain(timeline.held.iter().map(|&(since, _)| since));
            empties
                .map(|(_, slab)| slab.busy_until)
                .chain(others.filter(|&since| since <= tick))
                .max()
        };
        let mut awaited =
            (0..self.queue_count()).filter_map(|queue| Some((queue, awaited(queue)?)));
        let polled =
            awaited.try_for_each(|(queue, tick)| self.wait(queue, tick, Duration::ZERO).map(drop));
        let mut state = self.lock();
        let old = state.idle_slabs().filter(|&id| state.slabs[id].left <= tick).collect();
        let eviction = state.evict(old);
        if state.now <= tick || tick == Tick::FOREVER {
            state.spare_staging.clear();
        }
        drop(state);
        let bytes = self.release(eviction);
        polled.map(|()| bytes)
    }
}

impl<B: Backend> Drop for Shared<B> {
    fn drop(&mut self) {
        let is_idle = {
            let state = self.lock();
            state.slabs.count() == 0 && state.queues.iter().all(|timeline| timeline.held.is_empty())
        };
        if !is_idle && self.finish_all().is_err() && self.lock().lost.is_none() {
            // Work may still be running, and would write to freed memory.
            std::mem::forget(std::mem::replace(&mut *self.lock(), State::new(self.limits)));
        }
    }
}
