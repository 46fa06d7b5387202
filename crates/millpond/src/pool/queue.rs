use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::shared::Shared;
use super::timeline::Queues;
use super::{Buffer, Pool, PoolError};
use crate::backend::{Backend, Place};

/// One of a device's queues, as its [`Pool`] knows it. Clones are the same queue.
pub struct Queue<B: Backend> {
    pub(super) pool: Pool<B>,
    pub(super) index: usize,
    pub(super) raw: Arc<B::Queue>,
}

impl<B: Backend> Queue<B> {
    pub(super) fn shared(&self) -> &Arc<Shared<B>> {
        self.pool.shared()
    }

    /// The pool that it belongs to.
    pub fn pool(&self) -> &Pool<B> {
        &self.pool
    }

    /// What to enqueue your own commands on.
    pub fn raw(&self) -> &B::Queue {
        &self.raw
    }

    /// A buffer that this queue's next command may use.
    ///
    /// Short of room, the pool evicts its cache, submits pending work and waits for the oldest
    /// fence that frees enough, before it fails.
    #[inline]
    pub fn allocate(&self, len: usize) -> Result<Buffer<B>, PoolError> {
        self.allocate_as("", len)
    }

    /// Like [`Self::allocate`], and counted under a label such as `"weights"` in the
    /// [statistics](crate::PoolStats::labels). Past 256 labels, new ones count as `"other"`.
    #[inline]
    pub fn allocate_as(&self, label: &'static str, len: usize) -> Result<Buffer<B>, PoolError> {
        let grant = self.shared().allocate(self.index, len, label)?;
        Ok(Buffer::new(self.shared().clone(), self.index, len, grant))
    }

    /// Like [`Self::allocate`], but only from what this queue has freed, so it never waits.
    #[inline]
    pub fn reuse(&self, len: usize) -> Option<Buffer<B>> {
        let grant = self.shared().reuse(self.index, len, "")?;
        Some(Buffer::new(self.shared().clone(), self.index, len, grant))
    }

    /// Where the buffer lies, for commands on this queue. The pool notes that use. On another queue
    /// than the buffer's own, the first call waits until its previous owner's work has ended.
    ///
    /// # Safety
    /// Commands that use the memory go on this queue, stay within the buffer, and are enqueued
    /// before the buffer is dropped. Nothing made from the memory is used after that. Ordering your
    /// commands with those of other queues is up to you.
    #[inline]
    pub unsafe fn place<'a>(&self, buffer: &'a Buffer<B>) -> Result<Place<'a, B>, PoolError> {
        self.join(buffer)?;
        Ok(buffer.start())
    }

    /// Returns the other queues that have used the buffer.
    #[inline]
    pub(super) fn join(&self, Buffer(lease): &Buffer<B>) -> Result<Queues, PoolError> {
        if !Arc::ptr_eq(&lease.shared, self.shared()) {
            return Err(PoolError::ForeignBuffer);
        }
        let (users, Queues(own)) = (lease.users.load(Acquire), Queues::only(self.index));
        if users & own == 0 {
            self.shared().wait(lease.home, lease.busy_until, Duration::MAX)?;
            lease.users.fetch_or(own, Release);
        }
        Ok(Queues(users & !own))
    }

    /// Sends the queue's work to the device, with a fence after it. It does not wait.
    pub fn submit(&self) -> Result<(), PoolError> {
        Ok(self.shared().submit(self.index).map(drop)?)
    }

    /// Submits the queue's work, and waits for it.
    pub fn finish(&self) -> Result<(), PoolError> {
        Ok(self.shared().finish(self.index)?)
    }
}

impl<B: Backend> Clone for Queue<B> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), index: self.index, raw: self.raw.clone() }
    }
}

impl<B: Backend> std::fmt::Debug for Queue<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Queue").field(&self.index).finish()
    }
}
