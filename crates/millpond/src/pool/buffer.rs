use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::shared::Shared;
use super::slabs::Piece;
use super::state::Grant;
use super::timeline::{Queues, Tick};
use crate::backend::{Backend, Place};

/// Device memory that returns to its [`Pool`](crate::Pool) when dropped. Drop it as soon as its last
/// command has been enqueued: the pool knows what may still be running.
///
/// Its contents at first are whatever was there.
// Boxed, so that a leak checker finds the box of a buffer that is leaked, with the leaker's stack.
pub struct Buffer<B: Backend>(pub(super) Box<Lease<B>>);

pub(super) struct Lease<B: Backend> {
    /// The slab's, uncounted: that would be a quarter of an allocation's time.
    memory: NonNull<B::Memory>,
    pub shared: Arc<Shared<B>>,
    piece: Piece,
    len: usize,
    label: u16,
    is_given_up: bool,
    /// The queue that it was allocated on, whose work up to `busy_until` may be its last owner's.
    pub home: usize,
    pub busy_until: Tick,
    /// The bits of [`Queues`] that it has been used on.
    pub users: AtomicU64,
}

// SAFETY: the pointer stands for a shared reference to a `Memory`, which is `Sync`.
unsafe impl<B: Backend> Send for Lease<B> {}
// SAFETY: as above.
unsafe impl<B: Backend> Sync for Lease<B> {}

impl<B: Backend> Buffer<B> {
    #[inline]
    pub(super) fn new(shared: Arc<Shared<B>>, home: usize, len: usize, grant: Grant<B>) -> Self {
        let Grant { piece, memory, busy_until, label } = grant;
        let users = AtomicU64::new(Queues::only(home).0);
        Self(Box::new(Lease {
            memory,
            shared,
            piece,
            len,
            label,
            is_given_up: false,
            home,
            busy_until,
            users,
        }))
    }

    /// The bytes that were asked for.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether no bytes were asked for.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Counts it under another label from now on.
    pub fn relabel(&mut self, label: &'static str) {
        let lease = &mut *self.0;
        lease.label = lease.shared.lock().relabel(lease.len, lease.label, label);
    }

    /// Gives its memory back to the driver now, if no other buffer shares that, so that it is not reused.
    /// This is for memory that other objects of the driver's still refer to.
    ///
    /// # Safety
    /// The driver keeps released memory for the work that uses it, as OpenCL and wgpu do.
    pub unsafe fn give_up(mut self) {
        self.0.is_given_up = self.is_alone();
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.0.piece.is_whole
    }

    /// For a back end's own use. [`Queue::place`](crate::Queue::place) also keeps the order.
    pub(crate) fn start(&self) -> Place<'_, B> {
        // SAFETY: a slab is released only when it is empty, and `shared` keeps the pool alive.
        Place { memory: unsafe { self.0.memory.as_ref() }, offset: self.0.piece.offset }
    }
}

impl<B: Backend> Drop for Lease<B> {
    #[inline]
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        if self.is_given_up {
            let eviction = state.give_up(self.piece, self.len, self.label);
            drop(state);
            self.shared.release(eviction);
            return;
        }
        state.free(self.piece, self.len, self.label, Queues(*self.users.get_mut()));
        if state.is_over_cache_limit() {
            let eviction = state.evict_down_to_cache_limit();
            drop(state);
            self.shared.release(eviction);
        }
    }
}

impl<B: Backend> std::fmt::Debug for Buffer<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).finish_non_exhaustive()
    }
}
