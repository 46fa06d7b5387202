//! Device buffers under one budget, reused in the order of their queues.

mod buffer;
mod error;
mod frugality;
mod janitor;
mod options;
mod plan;
mod queue;
mod shared;
mod slabs;
mod state;
mod stats;
mod step;
#[cfg(test)]
mod tests;
mod timeline;
mod transfer;

/// This crate's own tests run the pool under a model checker.
mod sync {
    #[cfg(test)]
    pub use shuttle::sync::{Condvar, Mutex, MutexGuard};
    #[cfg(not(test))]
    pub use std::sync::{Condvar, Mutex, MutexGuard};
}

use std::any::Any;
use std::sync::{Arc, PoisonError};

pub use buffer::Buffer;
pub use error::PoolError;
use options::Limits;
pub use options::PoolOptions;
pub use queue::Queue;
use shared::Shared;
pub use stats::PoolStats;
pub use step::{Step, Temporary};
use timeline::{Queues, Tick, Timeline};

use crate::backend::{Backend, DeviceError};

/// Buffers of one device, under one hard budget over live, cached and in-flight bytes.
///
/// ```
/// let pool = millpond::Pool::new(millpond::backend::Host);
/// let queue = pool.queue(())?;
/// let mut buffer = queue.allocate(1 << 20)?;
/// queue.write(&mut buffer, 0, b"tensor")?;
/// drop(buffer);
/// let _again = queue.allocate(1 << 20)?;
/// assert_eq!(pool.stats().hits, 1);
/// # Ok::<(), millpond::PoolError>(())
/// ```
///
/// Clones share the pool. When the last of them and of its queues is dropped, it waits for its work
/// and returns everything; buffers that are still alive keep theirs until they go.
pub struct Pool<B: Backend>(Arc<Owner<B>>);

/// Buffers that a step holds refer back to the pool, so its end cannot wait for the last reference.
struct Owner<B: Backend>(Arc<Shared<B>>);

impl<B: Backend> Drop for Owner<B> {
    fn drop(&mut self) {
        self.0.lock().limits.cache = 0;
        // There is nobody to tell, and `Shared` keeps what may still be in use.
        let _ = self.0.finish_all();
    }
}

impl<B: Backend> Pool<B> {
    /// A pool with the default [`PoolOptions`].
    pub fn new(backend: B) -> Self {
        Self::with_options(backend, PoolOptions::new())
    }

    /// # Panics
    /// If the back end's [`Properties`](crate::backend::Properties) break their own rules.
    pub fn with_options(backend: B, options: PoolOptions) -> Self {
        let properties = backend.properties();
        let limits = Limits::new(&options, &properties);
        let shared = Arc::new(Shared::new(backend, properties, limits));
        janitor::employ(&shared, options.idle);
        Self(Arc::new(Owner(shared)))
    }

    /// Keeps the pool until the process ends. It releases nothing then, which the driver does faster
    /// by itself, and leak checkers do not count it as lost.
    pub fn process_wide(self) -> Self {
        static KEPT: std::sync::Mutex<Vec<Arc<dyn Any + Send + Sync>>> =
            std::sync::Mutex::new(Vec::new());
        KEPT.lock().unwrap_or_else(PoisonError::into_inner).push(self.0.clone());
        self
    }

    fn shared(&self) -> &Arc<Shared<B>> {
        &self.0.0
    }

    /// The device.
    pub fn backend(&self) -> &B {
        &self.shared().backend
    }

    /// Registers one of the device's queues for the life of the pool. Do that once, and clone the
    /// result. A pool has at most 64.
    pub fn queue(&self, raw: B::Queue) -> Result<Queue<B>, PoolError> {
        let shared = self.shared();
        let (in_order, raw) = (shared.backend.is_in_order(&raw), Arc::new(raw));
        let mut state = shared.lock();
        let index = state.queues.len();
        if index == Queues::MAX {
            return Err(PoolError::TooManyQueues);
        }
        let completed = if shared.properties.is_synchronous { Tick::FOREVER } else { Tick::START };
        state.queues.push(Timeline::new(raw.clone(), in_order, completed));
        state.slabs.add_queue();
        Ok(Queue { pool: self.clone(), index, raw })
    }

    /// The figures now, after a look at which work has ended.
    pub fn stats(&self) -> PoolStats {
        // The next allocation reports a failure.
        let _ = self.shared().poll();
        self.shared().lock().stats()
    }

    /// Releases the cache without waiting, and says how many bytes that was. To release what is in
    /// flight too, call [`Self::finish`] first.
    pub fn trim(&self) -> Result<usize, PoolError> {
        Ok(self.shared().release_older(Tick::FOREVER)?)
    }

    /// Submits the work of all queues, and waits for it.
    pub fn finish(&self) -> Result<(), PoolError> {
        Ok(self.shared().finish_all()?)
    }

    /// Ends the pool's use of its device: later requests fail, and dropping it waits for no work.
    ///
    /// # Safety
    /// The driver keeps released memory for the work that uses it, as OpenCL and wgpu do. No upload
    /// is in flight, and no work needs what a step holds.
    pub unsafe fn abandon(&self) {
        let _ = self.shared().check::<()>(Err(DeviceError::Lost("it was abandoned".into())));
    }
}

impl<B: Backend> Clone for Pool<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Backend> std::fmt::Debug for Pool<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let stats = self.shared().lock().stats();
        f.debug_tuple("Pool").field(&self.shared().properties.name).field(&stats).finish()
    }
}
