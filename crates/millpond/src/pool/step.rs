use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::timeline::Held;
use super::{Buffer, PoolError, Queue};
use crate::backend::Backend;

/// One step of a loop, such as a token or a batch.
///
/// Its temporaries cannot outlive it. When it ends, also by an error or a panic, its work is
/// submitted, and what it [holds](Self::hold) is dropped once that work has completed.
///
/// ```
/// # let queue = millpond::Pool::new(millpond::backend::Host).queue(())?;
/// let mut outputs = Vec::new();
/// for token in 0..3u32 {
///     let step = queue.step()?;
///     let input = step.upload(&token.to_ne_bytes())?;
///     let mut output = step.allocate(4)?;
///     queue.copy((&input, 0), (&mut output, 0), 4)?;
///     outputs.push(output.keep());
/// }
/// assert_eq!(queue.pool().stats().buffers, 3);
/// # Ok::<(), millpond::PoolError>(())
/// ```
///
/// A temporary that is not kept stays inside:
///
/// ```compile_fail,E0597
/// # let queue = millpond::Pool::new(millpond::backend::Host).queue(()).unwrap();
/// let escaped = {
///     let step = queue.step().unwrap();
///     step.allocate(4).unwrap()
/// };
/// ```
#[must_use = "a step ends when it is dropped"]
pub struct Step<'a, B: Backend> {
    queue: &'a Queue<B>,
    held: RefCell<Vec<Box<dyn Any + Send>>>,
}

/// A [`Buffer`] that cannot outlive its [`Step`]. Dropping it earlier lets the step reuse it.
#[derive(Debug)]
pub struct Temporary<'step, B: Backend>(Buffer<B>, PhantomData<&'step ()>);

impl<B: Backend> Queue<B> {
    /// Begins a step. It waits while [too many](crate::PoolOptions::steps_in_flight) are in flight.
    pub fn step(&self) -> Result<Step<'_, B>, PoolError> {
        crate::step();
        loop {
            let mut state = self.shared().lock();
            state.ensure_not_lost()?;
            let timeline = &mut state.queues[self.index];
            let completed = timeline.completed;
            timeline.steps.retain(|&end| end > completed);
            if timeline.steps.len() < self.shared().limits.steps {
                let now = state.now;
                state.frugality.begin_step(now);
                return Ok(Step { queue: self, held: RefCell::default() });
            }
            let oldest = timeline.steps[0];
            drop(state);
            self.shared().wait(self.index, oldest, Duration::MAX)?;
        }
    }
}

impl<B: Backend> Step<'_, B> {
    /// See [`Queue::allocate`].
    pub fn allocate(&self, len: usize) -> Result<Temporary<'_, B>, PoolError> {
        Ok(Temporary(self.queue.allocate_as("temporaries", len)?, PhantomData))
    }

    /// A temporary that holds `data`.
    pub fn upload(&self, data: &[u8]) -> Result<Temporary<'_, B>, PoolError> {
        let mut temporary = self.allocate(data.len())?;
        self.queue.write(&mut temporary, 0, data)?;
        Ok(temporary)
    }

    /// Keeps a single-use object, such as a command buffer or an event, until the step's work has
    /// completed. It may be dropped on any thread.
    pub fn hold(&self, object: impl Any + Send) {
        self.held.borrow_mut().push(Box::new(object));
    }
}

impl<B: Backend> Drop for Step<'_, B> {
    fn drop(&mut self) {
        let (shared, index) = (self.queue.shared(), self.queue.index);
        let mut state = shared.lock();
        let (now, timeline) = (state.tick(), &mut state.queues[index]);
        timeline
            .held
            .extend(self.held.get_mut().drain(..).map(|object| (now, Held::Object(object))));
        timeline.steps.push_back(now);
        let completed = timeline.completed;
        drop(state);
        // After a failure, the next step submits again and reports it.
        if completed >= now || shared.submit(index).is_err() {
            shared.complete(index, completed);
        }
    }
}

impl<B: Backend> Temporary<'_, B> {
    /// Takes the buffer out of its step, on purpose. It is then labelled `"kept"`.
    pub fn keep(self) -> Buffer<B> {
        let Self(mut buffer, _) = self;
        buffer.relabel("kept");
        buffer
    }
}

impl<B: Backend> Deref for Temporary<'_, B> {
    type Target = Buffer<B>;

    fn deref(&self) -> &Buffer<B> {
        &self.0
    }
}

impl<B: Backend> DerefMut for Temporary<'_, B> {
    fn deref_mut(&mut self) -> &mut Buffer<B> {
        &mut self.0
    }
}
